"""Strays: tuples far beyond a gap that are too few to be a cluster, or that repeat a code for "no data".

docs/results.md states the rules.
"""

from typing import NamedTuple

import numpy as np

from gridmedian.arrays import Flags, Floats, Ints, inlined, kernel
from gridmedian.kmedian.members import COUNT, P90, WEIGHT

KEPT = -1
"""The label of a cell that is in no group of strays."""
GAP = 2.0
"""A value is far if this many times the width of all the others lies between it and them."""
FLAT_WIDTH = 10.0
"""Of a feature that has one value, in that value."""
MAX_REPORTED = 8

# Far cells are one group if they lie this close together, relative to how far out they are.
_SAME_GROUP = 0.25
_MAX_GROUPS = 256
# What lies between so many deviations from a group is around it. The limits are for the group, then a wider one.
_INSIDE, _AROUND, _MOST_AROUND = 2.5, 8.0, (0.15, 0.08)
# Junk can be alone by chance. So a small group must also be this tight, or have this much of the far weight.
_BEYOND_CHANCE, _TIGHT, _DOMINANT = 5, 0.02, 0.8
# An appliance is on for whole readings, and for parts of some. So a group may also be a peak amid the far weight.
_PEAK_WIDTH, _PEAK_SHARE = 0.06, 0.45
_NOWHERE = 1e120  # How far 0°, 0° counts as.
_ONE_VALUE, _TWO_VALUES = 0.75, 0.99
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
    return max(min(max(0.02 * tuples, 3.0), 8.0), 0.001 * tuples)


def label_far(cells: Floats, low: Floats, high: Floats, rules: Rules, tuples: int) -> Ints | None:
    """Each cell's group of strays, farthest first, or None if there are none. `low` to `high` is known to be sound."""
    labels = _label_far(cells, low, high, rules.scale, rules.least_width, rules.radius, least_cluster(tuples))
    return labels if len(labels) else None


def far_within_budget(cells: Floats, low: Floats, high: Floats, rules: Rules, tuples: int) -> Ints | None:
    if not rules.budget or (labels := label_far(cells, low, high, rules, tuples)) is None:
        return None
    labels, has_any = within_budget(labels, cells, rules.budget)
    return labels if has_any else None


@kernel
def within_budget(labels: Ints, cells: Floats, budget: float) -> tuple[Ints, bool]:
    """Groups are set aside in their order, as far as they fit. Also whether any does."""
    weights, left = np.zeros(labels.max() + 2), 0.0  # The last is that of the cells that are kept.
    for i in range(len(labels)):
        weights[labels[i]] += cells[i, 0]
        left += budget * (1 + 1e-9) * cells[i, 0]
    fits = np.zeros(len(weights), np.bool_)
    for group in range(len(weights) - 1):
        fits[group] = 0 < weights[group] <= left
        left -= weights[group] if fits[group] else 0.0
    fitting = np.empty(len(labels), np.int64)
    for i in range(len(labels)):
        fitting[i] = labels[i] if fits[labels[i]] else KEPT
    return fitting, bool(fits.any())


def pool_groups(cells: Floats, labels: Ints) -> Floats:
    """A row for each group, heaviest first: its weight, its mean, and its count."""
    groups = _sum_groups(cells, labels)
    return groups[np.argsort(-groups[:, 0], kind="stable")[: np.count_nonzero(groups[:, 0])]]


@kernel
def _sum_groups(cells: Floats, labels: Ints) -> Floats:
    """With running means, so that a code comes out to its last digit."""
    d = cells.shape[1] // 2 - 1
    groups = np.zeros((labels.max() + 1, d + 2))
    for i in range(len(cells)):
        if labels[i] != KEPT:
            group = groups[labels[i]]
            group[0], group[d + 1] = group[0] + cells[i, 0], group[d + 1] + cells[i, 1 + 2 * d]
            for j in range(1, d + 1):
                group[j] += (cells[i, j] - group[j]) * (cells[i, 0] / group[0])
    return groups


@kernel
def _label_far(
    cells: Floats, low: Floats, high: Floats, scale: Floats, least: Floats, radius: float, few: float
) -> Ints:
    """A far cluster widens the box of what is sound, and then the rest are judged again."""
    low, high = low.copy(), high.copy()
    while True:
        far = beyond_gap(cells, low, high, scale, least, radius)
        if not len(far):
            return far
        excess = _excess(cells, far, low, high, _widths(low, high, scale, least), radius)
        groups, lengths = _group(excess)
        is_cluster = _clusters(cells, far, excess, groups, len(lengths), radius, few)
        if not is_cluster.any():
            break
        for member in range(len(far)):
            if is_cluster[groups[member]]:
                _include(cells, far[member], low, high)
    ranks, labels = np.empty(len(lengths), np.int64), np.full(len(cells), KEPT)
    for rank in range(len(lengths)):
        farthest = np.argmax(lengths)
        ranks[farthest], lengths[farthest] = rank, -1.0
    for member in range(len(far)):
        labels[far[member]] = ranks[groups[member]]
    return labels


@inlined
def _include(cells: Floats, cell: int, low: Floats, high: Floats) -> None:
    for j in range(len(low)):
        low[j], high[j] = min(low[j], cells[cell, 1 + j]), max(high[j], cells[cell, 1 + j])


@kernel
def _excess(cells: Floats, far: Ints, low: Floats, high: Floats, widths: Floats, radius: float) -> Floats:
    """How many widths each far cell is beyond the box, in the features that it is far in."""
    excess = np.zeros((len(far), len(low)))
    for member in range(len(far)):
        for j in range(len(low)):
            value = cells[far[member], 1 + j]
            beyond = (value - min(max(value, low[j]), high[j])) / widths[j]
            excess[member, j] = beyond if abs(beyond) > GAP / 2 else 0.0
        if radius and cells[far[member], 1] == radius:
            excess[member, 0] = _NOWHERE
    return excess


@kernel
def _clusters(cells: Floats, far: Ints, excess: Floats, groups: Ints, count: int, radius: float, few: float) -> Flags:
    """Which groups are neither a few tuples, nor a code, nor scattered."""
    d, total = excess.shape[1], 0.0
    for cell in range(len(cells)):
        total += cells[cell, 0]
    shares, tuples, is_code = np.zeros(count), np.zeros(count), np.zeros(count, np.bool_)
    for member in range(len(far)):
        shares[groups[member]] += cells[far[member], 0] / total
        tuples[groups[member]] += cells[far[member], 1 + 2 * d]
    for group in range(count):
        is_code[group] = tuples[group] >= few and _is_code(cells, far, excess, groups, group, shares[group], radius)
    weights, is_cluster = np.empty(len(far)), np.zeros(count, np.bool_)
    for member in range(len(far)):
        weights[member] = 0.0 if is_code[groups[member]] else cells[far[member], 0]
    for group in range(count):
        if tuples[group] >= few and not is_code[group]:
            is_cluster[group] = _stands_out(excess, weights, groups == group, tuples[group] >= _BEYOND_CHANCE * few)
    return is_cluster


@kernel
def _stands_out(excess: Floats, weights: Floats, is_member: Flags, is_large: bool) -> bool:
    """Whether a group, or a wider one in its place, is a peak or has next to nothing around it. Junk has more junk."""
    for most_around in _MOST_AROUND:
        middle, weight, squares = np.zeros(excess.shape[1]), 0.0, np.zeros(len(excess))
        for i in range(len(excess)):
            weight += weights[i] * is_member[i]
            for j in range(len(middle) if is_member[i] and weight else 0):
                middle[j] += (excess[i, j] - middle[j]) * (weights[i] / weight)
        variance, length = 0.0, 0.0
        for j in range(len(middle)):
            length += middle[j] ** 2
            for i in range(len(excess)):
                squares[i] += (excess[i, j] - middle[j]) ** 2
        for i in range(len(excess)):
            variance += weights[i] / weight * squares[i] if is_member[i] else 0.0
        around, peak = 0.0, 0.0
        for i in range(len(excess)):
            peak += weights[i] if squares[i] <= _PEAK_WIDTH**2 * length else 0.0
            around += weights[i] if _INSIDE**2 * variance < squares[i] <= _AROUND**2 * variance else 0.0
            is_member[i] = squares[i] <= (2 * _SAME_GROUP) ** 2 * length
        if peak >= _PEAK_SHARE * weights.sum():
            return True
        is_alone = around <= most_around * weight and variance <= _SAME_GROUP**2 * length
        if is_alone and (is_large or variance <= _TIGHT**2 * length or weight >= _DOMINANT * weights.sum()):
            return True
    return False


@kernel
def _is_code(cells: Floats, far: Ints, excess: Floats, groups: Ints, group: int, share: float, radius: float) -> bool:
    """Whether most of a group has one and the same value."""
    d, members = excess.shape[1], [member for member in range(len(far)) if groups[member] == group]
    leader, repeated, total = _most_repeated(cells, far, excess, members)
    others = [member for member in members if not _is_same(cells, far, excess, member, leader)]
    # Devices may have two codes side by side, such as 32766 and 32767.
    second = _most_repeated(cells, far, excess, others)[1] if len(others) else 0.0
    has_zero, farthest = False, 0.0
    for j in range(0 if radius else d):
        has_zero |= excess[leader, j] != 0 and cells[far[leader], 1 + j] == 0
        farthest = max(farthest, abs(excess[leader, j]))
    if has_zero and (share >= _COMMON_ZERO or farthest < _ABSURD_ZERO):
        return False
    is_repeated = repeated >= _ONE_VALUE * total or repeated + second >= _TWO_VALUES * total
    return bool(is_repeated or excess[leader, 0] == _NOWHERE)


@kernel
def _most_repeated(cells: Floats, far: Ints, excess: Floats, members: list[int]) -> tuple[int, float, float]:
    """By Boyer and Moore's vote, the member whose value most of the weight has, if any; that weight; and all of it."""
    leader, lead = members[0], 0.0
    for member in members:
        weight = cells[far[member], 0]
        lead += weight if _is_same(cells, far, excess, member, leader) else -weight
        if lead < 0:
            leader, lead = member, -lead
    repeated, total = 0.0, 0.0
    for member in members:
        total += cells[far[member], 0]
        repeated += cells[far[member], 0] if _is_same(cells, far, excess, member, leader) else 0.0
    return leader, repeated, total


@kernel
def _is_same(cells: Floats, far: Ints, excess: Floats, member: int, other: int) -> bool:
    """Whether all of a cell's tuples have the other's value, in the features that it is far in."""
    d = excess.shape[1]
    for j in range(d):
        has_spread = excess[member, j] != 0 and cells[far[member], 1 + d + j] != 0
        if has_spread or excess[member, j] != excess[other, j]:
            return False
    return True


@kernel
def _widths(low: Floats, high: Floats, scale: Floats, least: Floats) -> Floats:
    """A flat feature has only its value to say what is far, and if that is 0, nothing is."""
    widths, widest = np.empty(len(low)), 0.0
    for j in range(len(low)):
        widths[j] = max(high[j] - low[j], least[j])
        if not np.isnan(scale[j]):
            widest = max(widest, widths[j] / scale[j])
    for j in range(len(low)):
        width = widths[j] if np.isnan(scale[j]) else widest * scale[j]
        widths[j] = width or FLAT_WIDTH * abs(low[j]) or np.inf
    return widths


@kernel
def beyond_gap(cells: Floats, low: Floats, high: Floats, scale: Floats, least: Floats, radius: float) -> Ints:
    """Grow the box, in place, over every cell that is not far from it. Returns the others.

    On the globe, 0°, 0° is always far.
    """
    d = len(low)
    far, count = np.empty(len(cells), np.int64), 0
    for i in range(len(cells)):
        is_outside = radius > 0 and cells[i, 1] == radius
        for j in range(d):
            is_outside |= (cells[i, 1 + j] < low[j]) | (cells[i, 1 + j] > high[j])
        far[count] = i
        count += is_outside
    while True:
        widths, left = _widths(low, high, scale, least), 0
        floor, ceiling = np.empty(d), np.empty(d)
        for j in range(d):
            floor[j], ceiling[j] = low[j] - GAP * widths[j], high[j] + GAP * widths[j]
        for i in far[:count]:
            is_far = radius > 0 and cells[i, 1] == radius
            for j in range(d):
                is_far |= not floor[j] <= cells[i, 1 + j] <= ceiling[j]
            far[left] = i
            left += is_far
            if not is_far:
                _include(cells, i, low, high)
        if left == count or left == 0:
            return far[:left]
        count = left


@kernel
def _group(excess: Floats) -> tuple[Ints, Floats]:
    """Each row joins the nearest earlier one that leads a group, or leads its own. Also the leaders' squared sizes."""
    lengths = np.empty(_MAX_GROUPS)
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
            leaders[count], lengths[count], nearest = i, length, count
            count += 1
        groups[i] = nearest
    return groups, lengths[:count]


# A center is lonely if every other is this many of its own radii, or of the cost, away.
_LONELY = 8.0
# It must also have under a part in this many of a center's usual weight. With a large k, small clusters are usual.
_SMALL = 25


@kernel
def lonely_centers(centers: Floats, members: Floats, cost: float, few: float) -> Flags | None:
    """Those that a few tuples have taken, far from every cluster though perhaps between them; or None."""
    weights, counts, radii = members[WEIGHT], members[COUNT], members[P90]
    is_small = (counts > 0) & (counts < few) & (weights < weights.sum() / (_SMALL * len(centers)))
    is_lonely = is_small.copy()
    for center in range(len(centers)):
        for other in range(len(centers) if is_small[center] else 0):
            squared = 0.0
            for j in range(centers.shape[1]):
                squared += (centers[center, j] - centers[other, j]) ** 2
            if not is_small[other] and squared < (_LONELY * max(radii[other], cost)) ** 2:
                is_lonely[center] = False
    return is_lonely if is_lonely.any() else None
