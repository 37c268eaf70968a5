"""Strays: tuples far beyond a gap that are too few to be a cluster, or that repeat a code for "no data".

docs/results.md states the rules. They work on cells, and a sample's rows can stand in for those.
"""

from typing import NamedTuple

import numpy as np

from gridmedian.arrays import Flags, Floats, Ints, kernel
from gridmedian.kmedian.members import COUNT, P90, WEIGHT

KEPT = -1
"""The label of a cell that is in no group of strays."""
GAP = 2.0
"""A value is far if this many times the width of all the others lies between it and them."""
MAX_REPORTED = 8

# Far cells are one group if they lie this close together, relative to how far out they are.
_SAME_GROUP = 0.25
_MAX_GROUPS = 256
# A group is a cluster if it is this tight, or has this much of the far weight. Scattered junk is neither.
_TIGHT, _DOMINANT = 0.05, 1 / 3
_REPEATED = 0.75
# Zero is what a machine reads when it is off. It is a code only if it is rare and absurdly far, in widths.
_COMMON_ZERO, _ABSURD_ZERO = 0.02, 100


class Rules(NamedTuple):
    budget: float
    """The most weight that may be set aside."""
    scale: Floats
    """NaN where it is learnt. Features with a fixed scale share one yardstick: the widest of them."""
    least_width: Floats
    """Of the bounds that were given."""
    radius: float


def least_cluster(tuples: int) -> float:
    """Fewer tuples than this are "a few": 8, but 2% of a small window and 0.1% of a large one."""
    return max(min(max(0.02 * tuples, 3), 8), 0.001 * tuples)


def label_far(cells: Floats, low: Floats, high: Floats, rules: Rules, tuples: int) -> Ints | None:
    """Each cell's group of strays, farthest first, or None if there are none. `low` to `high` is known to be sound."""
    d = len(low)
    while True:
        low, high, widths, far = _beyond_gap(cells, low, high, rules.scale, rules.least_width, rules.radius)
        if not len(far):
            return None
        own = cells[far]
        values, weights = own[:, 1 : 1 + d], own[:, 0] / cells[:, 0].sum()
        excess = (values - np.clip(values, low, high)) / widths
        groups = _group(excess)
        is_code, is_cluster = np.zeros((2, groups.max() + 1), np.bool_)
        crowded = np.flatnonzero(np.bincount(groups, own[:, -1]) >= least_cluster(tuples)).tolist()
        for group in crowded:
            members = groups == group
            is_code[group] = _is_code(own[members], excess[members], weights[members], rules)
        for group in crowded:
            members, rivals = groups == group, weights[~is_code[groups]].sum()
            is_cluster[group] = not is_code[group] and _is_compact(excess[members], weights[members], rivals)
        if not is_cluster.any():
            labels = np.full(len(cells), KEPT)
            farthest = np.zeros(len(is_code))
            np.maximum.at(farthest, groups, np.abs(excess).max(axis=1))
            labels[far] = np.argsort(-farthest, kind="stable").argsort()[groups]
            return labels
        sound = values[is_cluster[groups]]
        low, high = np.minimum(low, sound.min(axis=0)), np.maximum(high, sound.max(axis=0))


def within_budget(labels: Ints, weights: Floats, budget: float) -> Ints:
    """Groups are set aside in their order, as far as they fit."""
    left = budget * (1 + 1e-9) * float(weights.sum())
    is_stray, fitting = labels != KEPT, []
    for group, weight in enumerate(np.bincount(labels[is_stray], weights[is_stray]).tolist()):
        if weight <= left:
            left -= weight
            fitting.append(group)
    return np.where(np.isin(labels, fitting), labels, KEPT)


def pool_groups(cells: Floats, labels: Ints) -> Floats:
    """A row for each group, heaviest first: its weight, its mean, and its count."""
    d, own = cells.shape[1] // 2 - 1, cells[labels != KEPT]
    _, firsts, groups = np.unique(labels[labels != KEPT], return_index=True, return_inverse=True)
    weights, means = np.bincount(groups, own[:, 0]), own[firsts, 1 : 1 + d]
    # Offsets from a member, so that a code comes out to its last digit.
    np.add.at(means, groups, (own[:, 1 : 1 + d] - means[groups]) * (own[:, 0] / weights[groups])[:, None])
    return np.column_stack((weights, means, np.bincount(groups, own[:, -1])))[np.argsort(-weights, kind="stable")]


def _is_code(cells: Floats, excess: Floats, shares: Floats, rules: Rules) -> bool:
    """Whether most of a group has one and the same value, in the features that it is far in."""
    d, heaviest = excess.shape[1], int(shares.argmax())
    if rules.radius and cells[heaviest, 1] == rules.radius:
        return True
    features = np.flatnonzero(np.abs(excess[heaviest]) > GAP)
    values = cells[:, 1 + features]
    # A value that most of the weight has is also the median.
    order = np.argsort(values[:, 0], kind="stable")
    middle = order[np.searchsorted(shares[order].cumsum(), shares.sum() / 2)]
    is_same = ((values == values[middle]) & (cells[:, 1 + d + features] == 0)).all(axis=1)
    is_off = not rules.radius and (values[middle] == 0).any()
    is_off = is_off and (shares.sum() >= _COMMON_ZERO or np.abs(excess[middle]).max() < _ABSURD_ZERO)
    return bool(shares[is_same].sum() >= _REPEATED * shares.sum() and not is_off)


def _is_compact(excess: Floats, shares: Floats, far_share: float) -> bool:
    middle = np.average(excess, axis=0, weights=shares)
    spread = np.average(((excess - middle) ** 2).sum(axis=1), weights=shares)
    return bool(spread <= _TIGHT**2 * (middle @ middle) or shares.sum() >= _DOMINANT * far_share)


@kernel
def _widths(low: Floats, high: Floats, scale: Floats, least: Floats) -> Floats:
    """Infinite for a flat feature, where nothing says what is far."""
    widths, widest = np.empty(len(low)), 0.0
    for j in range(len(low)):
        widths[j] = max(high[j] - low[j], least[j])
        if not np.isnan(scale[j]):
            widest = max(widest, widths[j] / scale[j])
    for j in range(len(low)):
        width = widths[j] if np.isnan(scale[j]) else widest * scale[j]
        widths[j] = width if width > 0 else np.inf
    return widths


@kernel
def _beyond_gap(
    cells: Floats, low: Floats, high: Floats, scale: Floats, least: Floats, radius: float
) -> tuple[Floats, Floats, Floats, Ints]:
    """Grow the box over every cell that is not far from it. Returns the box, its widths, and the cells left over.

    On the globe, 0°, 0° is always far.
    """
    low, high, d = low.copy(), high.copy(), len(low)
    far, count = np.empty(len(cells), np.int64), 0
    for i in range(len(cells)):
        is_outside = radius > 0 and cells[i, 1] == radius
        for j in range(d):
            is_outside |= (cells[i, 1 + j] < low[j]) | (cells[i, 1 + j] > high[j])
        far[count] = i
        count += is_outside
    while True:
        widths, left = _widths(low, high, scale, least), 0
        floor, ceiling = low - GAP * widths, high + GAP * widths
        for i in far[:count]:
            is_far = radius > 0 and cells[i, 1] == radius
            for j in range(d):
                is_far |= not floor[j] <= cells[i, 1 + j] <= ceiling[j]
            far[left] = i
            left += is_far
            for j in range(0 if is_far else d):
                low[j], high[j] = min(low[j], cells[i, 1 + j]), max(high[j], cells[i, 1 + j])
        if left == count:
            return low, high, widths, far[:count]
        count = left


@kernel
def _group(excess: Floats) -> Ints:
    """Each row joins the nearest earlier one that leads a group, or leads its own."""
    groups, leaders, count = np.empty(len(excess), np.int64), np.empty(_MAX_GROUPS, np.int64), 0
    for i in range(len(excess)):
        nearest, least, length = 0, np.inf, 0.0
        for j in range(excess.shape[1]):
            length += excess[i, j] ** 2
        for group in range(count):
            squared = 0.0
            for j in range(excess.shape[1]):
                squared += (excess[i, j] - excess[leaders[group], j]) ** 2
            if squared < least:
                nearest, least = group, squared
        if count == 0 or (least > _SAME_GROUP**2 * length and count < _MAX_GROUPS):
            leaders[count], nearest = i, count
            count += 1
        groups[i] = nearest
    return groups


# A center is lonely if every other is this many of its own radii, or of the cost, away.
_LONELY = 8.0


@kernel
def lonely_centers(centers: Floats, members: Floats, cost: float, few: float) -> Flags | None:
    """Those that a few tuples have taken, far from every cluster though perhaps between them; or None."""
    weights, counts, radii = members[WEIGHT], members[COUNT], members[P90]
    is_small = (counts > 0) & (counts < few) & (weights < weights.sum() / (10 * len(centers)))
    is_lonely = is_small.copy()
    for center in range(len(centers)):
        for other in range(len(centers) if is_small[center] else 0):
            squared = 0.0
            for j in range(centers.shape[1]):
                squared += (centers[center, j] - centers[other, j]) ** 2
            if not is_small[other] and squared < (_LONELY * max(radii[other], cost)) ** 2:
                is_lonely[center] = False
    return is_lonely if is_lonely.any() else None
