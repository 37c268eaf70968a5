"""Each tuple against a result: its nearest center, and whether it is unusually far from it."""

import math

import msgspec
import numpy as np

from gridmedian.arrays import Flags, Floats, Ints, kernel
from gridmedian.batch import UNKNOWN
from gridmedian.grid import geo
from gridmedian.grid.space import UNMEASURED
from gridmedian.kmedian.search import assign

_BINS_PER_OCTAVE = 16
_OCTAVES = 32
BINS = 2 * _OCTAVES * _BINS_PER_OCTAVE
# Old distances fade once the history holds this many outliers' worth.
_REMEMBERED_OUTLIERS = 40
# The cost of a window of this many tuples moves the yardstick halfway.
_YARDSTICK_TUPLES = 200
_NO_COMPASS = np.empty((0, 2, 3))


class StoredDistances(msgspec.Struct):
    threshold: float
    bins: Ints
    counts: Ints
    yardstick: float | None = None


class Outliers:
    """What one key's distances have been like. They are kept in units of its usual cost, which no scale changes."""

    __slots__ = ("_history", "_threshold", "_yardstick")
    nbytes = 8 * BINS

    def __init__(self, stored: StoredDistances | None = None) -> None:
        self._history = np.zeros(BINS, np.int64)
        self._threshold, self._yardstick = (stored.threshold, stored.yardstick) if stored else (math.nan, None)
        if stored:
            self._history[stored.bins] = stored.counts

    def store(self) -> StoredDistances:
        bins = np.flatnonzero(self._history)
        return StoredDistances(self._threshold, bins, self._history[bins], self._yardstick)

    def flag(self, distances: Floats, stray_distance: float) -> Flags | int:
        """Strays are no part of what is usual. If they were, a common code would hide every other outlier."""
        relative = distances / (self._yardstick or 1.0)
        _remember(self._history, relative[distances < stray_distance], self._threshold)
        return UNKNOWN if math.isnan(self._threshold) else relative > self._threshold

    def forget(self) -> None:
        """The threshold stays until there is enough for another."""
        self._history[:] = 0

    def follow(self, cost: float, tuples: int, is_rescaled: bool, rate: float) -> None:
        """After a result. A cost of 0 says nothing."""
        if cost and self._yardstick is None:
            bins = np.arange(BINS) - round(_BINS_PER_OCTAVE * math.log2(cost))
            self._history = np.bincount(bins.clip(0, BINS - 1), self._history, BINS).astype(np.int64)
            self._threshold, self._yardstick = self._threshold / cost, cost
        elif cost and self._yardstick and not is_rescaled:
            change = (cost - self._yardstick) * tuples / (tuples + _YARDSTICK_TUPLES)
            self._yardstick += min(change, self._yardstick)
        elif cost:
            self._yardstick = cost
        self._threshold = _outlier_threshold(self._history, rate, self._threshold)


def locate(points: Floats, centers: Floats, scale: Floats, is_geo: bool) -> tuple[Ints, Floats, Ints]:
    """Each point's nearest center, its distance, and the feature that adds most to it."""
    nearest, _ = assign(*_scaled(points, centers, scale))
    return nearest, *_deviations(points, centers, scale, nearest, geo.compass(centers) if is_geo else _NO_COMPASS)


@kernel
def _scaled(points: Floats, centers: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """Feature-major points, and centers, relative to the first center so that a large offset costs no digits."""
    columns, scaled = np.empty(points.shape[::-1]), np.empty(centers.shape)
    for j in range(len(scale)):
        origin, inverse = centers[0, j], 0.0 if scale[j] == UNMEASURED else 1 / scale[j]
        for i in range(len(points)):
            columns[j, i] = (points[i, j] - origin) * inverse
        for center in range(len(centers)):
            scaled[center, j] = (centers[center, j] - origin) * inverse
    return columns, scaled


@kernel
def _deviations(points: Floats, centers: Floats, scale: Floats, nearest: Ints, compass: Floats) -> tuple[Floats, Ints]:
    distances, features, inverses = np.empty(len(points)), np.empty(len(points), np.int64), 1 / scale
    for i in range(len(points)):
        center, total, largest, feature, north, east = np.uint64(nearest[i]), 0.0, 0.0, 0, 0.0, 0.0
        for j in range(len(scale)):
            offset = (points[i, j] - centers[center, j]) * inverses[j]
            if scale[j] == UNMEASURED and offset != 0:  # It will be the feature's whole range.
                offset = 1.0
            total += offset**2
            feature, largest = j if offset**2 > largest else feature, max(largest, offset**2)
            if len(compass):
                north, east = north + offset * compass[center, 0, j], east + offset * compass[center, 1, j]
        distances[i], features[i] = math.sqrt(total), abs(east) > abs(north) if len(compass) else feature
    return distances, features


@kernel
def _remember(history: Ints, distances: Floats, threshold: float) -> None:
    """Count distances in a histogram with logarithmic bins."""
    # A burst of wild readings may only double the threshold, or it would hide the next ones.
    most = 2 * threshold if threshold > 2.0 ** (1 - _OCTAVES) else np.inf
    for i in range(len(distances)):
        distance = min(distances[i], most)
        history[int(min(max(BINS / 2 + _BINS_PER_OCTAVE * np.log2(distance), 0.0), BINS - 1.0))] += 1


@kernel
def _outlier_threshold(history: Ints, rate: float, otherwise: float) -> float:
    """The distance that at most `rate` of the history exceeds, or `otherwise` if it is too short to say. Fades it."""
    total = history.sum()
    if total * rate < 1:
        return otherwise
    top, above = BINS - 1, history[BINS - 1]
    while above <= total * rate:
        top -= 1
        above += history[top]
    while total * rate > _REMEMBERED_OUTLIERS:
        total, carry = total // 2, 0
        for place in range(BINS):
            history[place], carry = divmod(history[place] + carry, 2)
    return np.inf if top == BINS - 1 else float(2.0 ** ((top + 1 - BINS / 2) / _BINS_PER_OCTAVE))
