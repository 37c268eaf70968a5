"""The rows of each key in a batch."""

from collections.abc import Iterator

import numpy as np

from gridmedian.arrays import Ints, kernel
from gridmedian.batch import Batch
from gridmedian.stream.engine import Key


def group_by_key(batch: Batch, start: int, stop: int) -> Iterator[tuple[Key, Ints]]:
    """Each key's rows from start to stop, in order. Keys come in the order of their first row."""
    if batch.key is None:
        yield None, np.arange(start, stop)
        return
    rows, codes, ends = _group(batch.key, start, stop, len(batch.keys))
    begin = 0
    for code, end in zip(codes.tolist(), ends.tolist(), strict=True):
        yield batch.keys[code], rows[begin:end]
        begin = end


@kernel
def _group(codes: Ints, start: int, stop: int, distinct: int) -> tuple[Ints, Ints, Ints]:
    places, used, count = np.zeros(distinct, np.int64), np.empty(distinct, np.int64), 0
    for i in range(start, stop):
        if places[codes[i]] == 0:
            used[count] = codes[i]
            count += 1
        places[codes[i]] += 1
    ends, end = np.empty(count, np.int64), 0
    for group in range(count):
        places[used[group]], end = end, end + places[used[group]]
        ends[group] = end
    rows = np.empty(stop - start, np.int64)
    for i in range(start, stop):
        rows[places[codes[i]]] = i
        places[codes[i]] += 1
    return rows, used[:count], ends
