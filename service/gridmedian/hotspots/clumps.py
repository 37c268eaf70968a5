"""Parting a hot box's tuples where wide gaps lie between them. In a quiet region one box can span several towns."""

import numpy as np

from gridmedian.arrays import Floats, Ints, inlined, kernel
from gridmedian.grid.cells import Labels

# A clump has at least so many cells, and the next one is so many times as far from its middle as its last.
_LEAST_CELLS, _GAP = 5, 8.0
_TRIED_MIDDLES, _SAMPLE = 8, 64
_MOST_CLUMPS_PER_PATCH = 8
# Squared distances are counted in bins of this ratio. No gap fits inside one.
_BINS, _BIN_RATIO = 128, _GAP ** (2 / 3)


@kernel
def label_clumps(cells: Floats, patches: Ints, count: int, scale: Floats) -> tuple[Labels, Ints]:
    """Each cell's clump, and each clump's patch."""
    labels, patch_of_clump = np.empty(len(cells), np.uint32), np.empty(count * _MOST_CLUMPS_PER_PATCH, np.int64)
    rest, clumps = np.empty(len(cells), np.int64), 0
    for patch in range(count):
        size = 0
        for i in range(len(cells)):
            rest[size] = i
            size += patches[i] == patch
        for turn in range(_MOST_CLUMPS_PER_PATCH):
            middle, limit = 0, np.inf
            if size >= _LEAST_CELLS and turn + 1 < _MOST_CLUMPS_PER_PATCH:
                middle = _densest(cells, rest[:size], scale)
                limit = _before_gap(cells, rest[:size], middle, scale)
            before, size = size, 0
            for i in rest[:before]:
                labels[i], rest[size] = clumps, i
                size += _squared(cells, i, middle, scale) > limit
            patch_of_clump[clumps] = patch
            clumps += 1
            if not size:
                break
    return labels, patch_of_clump[:clumps]


@inlined
def _squared(cells: Floats, first: int, second: int, scale: Floats) -> float:
    total, d = 0.0, len(scale)
    for j in range(d):
        spread = cells[first, 1 + d + j] / cells[first, 0]
        total += ((cells[first, 1 + j] - cells[second, 1 + j]) ** 2 + spread) / scale[j] ** 2
    return total


@inlined
def _densest(cells: Floats, members: Ints, scale: Floats) -> int:
    """Of a few members, the one whose nearest others are nearest."""
    best, least, nearest = members[0], np.inf, np.empty(_LEAST_CELLS)
    for middle in members[:: 1 + len(members) // _TRIED_MIDDLES]:
        nearest[:] = np.inf
        for other in members[:: 1 + len(members) // _SAMPLE]:
            farthest = nearest.argmax()
            nearest[farthest] = min(nearest[farthest], _squared(cells, other, middle, scale))
        if nearest.max() < least:
            best, least = middle, nearest.max()
    return int(best)


@inlined
def _before_gap(cells: Floats, members: Ints, middle: int, scale: Floats) -> float:
    """The squared distance from the middle at which a gap starts. Infinite if there is none."""
    counts, lows, highs = np.zeros(_BINS, np.int64), np.full(_BINS, np.inf), np.zeros(_BINS)
    for i in members:
        squared = _squared(cells, i, middle, scale)
        place = int(min(max(_BINS / 2 + np.log(squared) / np.log(_BIN_RATIO), 0.0), _BINS - 1.0))
        counts[place], lows[place], highs[place] = (
            counts[place] + 1,
            min(lows[place], squared),
            max(highs[place], squared),
        )
    inside, last = 0, 0.0
    for place in range(_BINS):
        if counts[place]:
            if inside >= _LEAST_CELLS and lows[place] > _GAP**2 * last:
                return last
            inside, last = inside + counts[place], highs[place]
    return np.inf
