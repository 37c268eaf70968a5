"""All that a model remembers of its tuples: cells, each with the tick of event time at which it counts.

The cells are those of grid/cells.py, but their last column sums squared weights, in place of counting tuples.
A new tuple gets a cell of its own, until the log is pooled.
"""

from typing import NamedTuple

import msgspec
import numpy as np

from gridmedian.arrays import Floats, Ints, kernel, unsigned
from gridmedian.grid.cells import Labels, pool_by_label
from gridmedian.stream.parts import Name, Part, Parts

LONG_AGO = -(2**60)
"""The tick of the pooled baseline."""
# Pooled cells leave the recent span in steps of this many ticks.
_TICKS_PER_SLOT = 30
# Cells are stored in slices, so that a commit writes only the last one again.
_SLICE = 256


class Entries(NamedTuple):
    """The log as kernels take it. The arrays are longer than the log."""

    cells: Floats
    ticks: Ints
    leaves: Ints
    order: Ints
    """The cells' places, by tick."""


class StoredCells(msgspec.Struct):
    cells: Floats
    ticks: Ints
    leaves: Ints


class Log:
    def __init__(self, cells: Floats, ticks: Ints, leaves: Ints) -> None:
        self.entries, self.size = Entries(cells, ticks, leaves, ticks.argsort(kind="stable")), len(cells)
        self._sorted = self.size
        """How much of `order` is in order."""
        self._slices: list[StoredCells] = []

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.entries)

    @property
    def cells(self) -> Floats:
        return self.entries.cells[: self.size]

    @property
    def ticks(self) -> Ints:
        return self.entries.ticks[: self.size]

    @property
    def leaves(self) -> Ints:
        return self.entries.leaves[: self.size]

    def append(self, points: Floats, weights: Floats, ticks: Ints, rows: Ints) -> slice:
        """Returns where they are, for their leaves to be filled in."""
        start, self.size = self.size, self.size + len(rows)
        if self.size > len(self.entries.cells):
            self.entries = Entries(*(_lengthened(array[:start], self.size + start // 2) for array in self.entries))
        del self._slices[start // _SLICE :]
        if _append(self.entries, start, points, weights, ticks, rows) and self._sorted == start:
            self._sorted = self.size
        return slice(start, self.size)

    def sort(self, start: int) -> None:
        """Put `order` right. No new cell belongs before `start`."""
        if self._sorted < self.size:
            order = self.entries.order[start : self.size]
            order[:], self._sorted = order[np.argsort(self.entries.ticks[order], kind="stable")], self.size

    def count_before(self, tick: int) -> int:
        return int(np.count_nonzero(self.ticks < tick))

    def pooled(self, leaves: Ints, expired: int, arrived: int, most_waiting: int) -> "Log":
        """One cell for each leaf: in the baseline, in each slot of the recent span, and in each tick to come.

        If that leaves too many waiting, those go by slots too.
        """
        self.sort(arrived)
        for waiting_width in (1, _TICKS_PER_SLOT):
            labels, ticks, new_leaves = _label(self.entries, leaves, expired, arrived, waiting_width)
            if arrived == self.size or len(ticks) - labels[self.entries.order[arrived]] <= most_waiting:
                break
        return Log(pool_by_label(self.cells, labels, len(ticks)), ticks, new_leaves)

    def fade_baseline(self, factor: float) -> None:
        """Of a log that has just been pooled."""
        baseline, d = self.cells[: self.count_before(LONG_AGO + 1)], self.cells.shape[1] // 2 - 1
        baseline[:, 0] *= factor
        baseline[:, 1 + d :] *= factor

    def bytes_to_store(self, added: int) -> int:
        return (added + self.size % _SLICE) * (self.entries.cells.strides[0] + 2 * self.entries.ticks.itemsize)

    def parts(self) -> dict[Name, Part]:
        for start in range(len(self._slices) * _SLICE, self.size, _SLICE):
            place = slice(start, start + _SLICE)
            self._slices.append(StoredCells(self.cells[place], self.ticks[place], self.leaves[place]))
        return {("cells", number): part for number, part in enumerate(self._slices)}

    @classmethod
    def load(cls, parts: Parts, d: int) -> "Log":
        slices = [StoredCells(np.empty((0, 2 + 2 * d)), np.empty(0, np.int64), np.empty(0, np.int64))]
        while stored := parts.take_if_there(("cells", len(slices) - 1), StoredCells):
            slices.append(stored)
        return cls(*map(np.concatenate, zip(*map(msgspec.structs.astuple, slices), strict=True)))


def _lengthened(array: np.ndarray, length: int) -> np.ndarray:
    longer = np.empty((length, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


@kernel
def _append(entries: Entries, start: int, points: Floats, weights: Floats, ticks: Ints, rows: Ints) -> bool:
    """Returns whether the ticks go on in order."""
    d, in_order = points.shape[1], True
    last = entries.ticks[entries.order[start - 1]] if start else LONG_AGO
    for i in range(len(rows)):
        place, row = unsigned(start + i), unsigned(rows[i])
        weight = weights[row] if len(weights) else 1.0
        entries.cells[place, 0], entries.cells[place, unsigned(1 + 2 * d)] = weight, weight * weight
        for j in range(unsigned(d)):
            entries.cells[place, j + unsigned(1)], entries.cells[place, j + unsigned(1 + d)] = points[row, j], 0.0
        entries.ticks[place], entries.order[place] = ticks[i], start + i
        in_order &= ticks[i] >= last
        last = ticks[i]
    return in_order


@kernel
def _label(entries: Entries, leaves: Ints, expired: int, arrived: int, waiting_width: int) -> tuple[Labels, Ints, Ints]:
    """Each cell's number among the pooled ones, and their ticks and leaves."""
    size, ticks, order = len(leaves), entries.ticks, entries.order
    labels, new_ticks, new_leaves = np.empty(size, np.uint32), np.empty(size, np.int64), np.empty(size, np.int64)
    label_of_leaf, count, start = np.full(leaves.max() + 1, -1), 0, 0
    while start < size:
        stop, tick = expired, LONG_AGO
        if start >= expired:
            width, end = (_TICKS_PER_SLOT, arrived) if start < arrived else (waiting_width, size)
            stop, slot = start, ticks[order[start]] // width
            while stop < end and ticks[order[stop]] < (slot + 1) * width:
                stop += 1
            tick = ticks[order[(start + stop) // 2]]
        first = count
        for place in order[start:stop]:
            leaf = leaves[place]
            if label_of_leaf[leaf] < first:
                label_of_leaf[leaf], new_ticks[count], new_leaves[count] = count, tick, leaf
                count += 1
            labels[place] = label_of_leaf[leaf]
        start = stop
    return labels, new_ticks[:count].copy(), new_leaves[:count].copy()
