"""Made-up streams, and what their windows must count."""

from collections import Counter
from itertools import count

import numpy as np
from confluent_kafka import murmur2

from gridmedian import StreamingKMedian
from tests.service.harness import event

START = 1_700_000_040_000
"""A whole minute."""
MINUTE = 60_000
# The clock believes any jump after 10,000 tuples in a row, and these are of two keys.
_WITNESSES = 5001


def blobs(n, seed=0):
    """Three clusters that drift."""
    rng = np.random.default_rng(seed)
    centers = np.array([[0, 0], [10, 0], [0, 1000]])[rng.integers(3, size=n)]
    return centers + (rng.normal(size=(n, 2)) + np.linspace(0, 3, n)[:, None]) * [1, 100]


def window_counts(keys, times, window, step):
    """Tuples per (key, window start), by plain counting."""
    counts = Counter()
    for (key, pane), tuples in Counter(zip(keys, (int(time) // step for time in times), strict=True)).items():
        for back in range(window // step):
            counts[key, (pane - back) * step] += tuples
    return dict(counts)


def published_counts(results):
    """The same, as the results say. Fails if a window comes twice."""
    windows = Counter((result["key"], result["window_start"]) for result in results)
    assert not (repeated := [window for window, times in windows.items() if times > 1]), repeated[:5]
    return {(result["key"], result["window_start"]): result["count"] for result in results if result["count"]}


def key_on(partition, partitions, stem="key"):
    """A key that Java's partitioner puts on this partition."""
    return next(key for n in count() if murmur2((key := f"{stem}-{n}").encode(), partitions) == partition)


def close_windows(deployment, time, encode=lambda time, key: event((0, 0), time, key)):
    """Move every partition's clock to `time`, with tuples whose own windows stay open."""
    partitions = len(deployment.partitions(deployment.input))
    keys = [key_on(partition, partitions, stem) for partition in range(partitions) for stem in ("end", "fin")]
    keys *= _WITNESSES
    deployment.send([encode(time, key) for key in keys], key=keys)


def library_records(points, **settings):
    """What the library makes of the same tuples, in one call."""
    columns = {name: settings.pop(name) for name in ("time", "key", "weight") if name in settings}
    model = StreamingKMedian(**{"k": 3, "features": ("x", "y")} | settings)
    return [result.to_record() for result in model.update(points, **columns)]
