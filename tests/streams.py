"""Generated streams, and plain references to check results against."""

from collections import Counter

import numpy as np

from gridmedian.stream.parts import Parts, encode_part

T0 = 1_700_000_040_000  # a whole minute


def blobs(n, d=2, k=3, seed=0, spread=0.03):
    random = np.random.default_rng(seed)
    return random.uniform(0, 1, (k, d))[random.integers(k, size=n)] + random.normal(0, spread, (n, d))


def true_cost(points, centers, scale=1.0, weights=None):
    distances = np.linalg.norm((np.asarray(points)[:, None] - np.asarray(centers)) / scale, axis=2).min(axis=1)
    return np.average(distances, weights=weights)


def window_counts(times, window, step, keys=None):
    """{(key, start): count} by visiting every window of every tuple."""
    counts = Counter()
    for place, time in enumerate(np.asarray(times).tolist()):
        for start in range(time // step * step, time - window, -step):
            counts[None if keys is None else str(keys[place]), start] += 1
    return counts


def records(results):
    return [result.to_record() for result in results]


def encoded(parts):
    return Parts({name: encode_part(part) for name, part in parts.items()})


def in_pieces(model, points, sizes, between=None, **columns):
    """Feed the points in pieces of the given sizes, in turn. `between` may swap the model."""
    results, start, turn = [], 0, 0
    while start < len(points):
        rows = slice(start, start + sizes[turn % len(sizes)])
        results += model.update(points[rows], **{name: column[rows] for name, column in columns.items()})
        start, turn = rows.stop, turn + 1
        model = between(model) if between else model
    return results + model.flush()
