"""From the tree's units to regions: face-adjacent units of one subspace that hold a maximal unit."""

from typing import Any, NamedTuple

import numpy as np

from gridmedian.arrays import Flags, Floats, Ints, inlined, kernel
from gridmedian.subspace.cells import NONE, Records
from gridmedian.subspace.tree import Tree

MIN_SEEN_TO_ANNOUNCE = 100
_MOST_LIFT = 1e300
_ROUNDING = 1e-12
_BUCKETS = 1 << 14


class Regions(NamedTuple):
    """Highest lift first. The (n, d) arrays count in units, and are NaN outside a region's subspace."""

    found: int
    """How many there are, including those past the limit."""
    units: Ints
    support: Floats
    velocity: Floats
    lift: Floats
    arrival: Floats
    """Rows until the first of its units is dense. Infinite for a cluster."""
    low: Floats
    high: Floats
    mean: Floats
    deviation: Floats


def dense_units(tree: Tree) -> Flags:
    dense: Flags = tree.nodes["total"] >= tree.threshold(tree.weights) * tree.weights.slow * (1 - _ROUNDING)
    dense[0] = False
    return dense


def arrivals(tree: Tree) -> Floats:
    """Per node, the rows until it is dense. Infinite unless that is within the horizon and beyond chance."""
    nodes, weights, threshold = tree.nodes, tree.weights, min(tree.threshold(tree.weights), 1.0)
    support, velocity = nodes["total"] / weights.slow, nodes["fast_total"] / weights.fast
    rising = (
        ~dense_units(tree)
        & (velocity - tree.forecaster.margin(weights, threshold) > threshold)
        & (nodes["seen"] >= np.minimum(MIN_SEEN_TO_ANNOUNCE, 4 * nodes["unseen"]))
    )
    rising[0] = False
    rows = np.full(len(nodes), np.inf)
    rows[rising] = tree.forecaster.arrival(weights, threshold, support[rising], velocity[rising])
    return np.where(rows <= tree.parameters.horizon, rows, np.inf)


def maximal_units(tree: Tree, chosen: Flags) -> Ints:
    """The chosen nodes, of enough dimensions, that are not a projection of another chosen node."""
    return _maximal(tree.nodes, chosen, tree.parameters.min_dimensions)


def find_regions(tree: Tree, features: int, limit: int) -> tuple[Regions, Regions]:
    """The clusters and the emerging regions, at most `limit` of each."""
    dense, arrival = dense_units(tree), arrivals(tree)
    rising = np.isfinite(arrival)
    seeds = maximal_units(tree, dense | rising) if rising.any() else np.empty(0, np.int64)
    clusters = _connect(tree.nodes, dense, maximal_units(tree, dense), features)
    trusted = tree.forecaster.trusted_rows(tree.weights, tree.nodes["total"][dense], tree.nodes["fast_total"][dense])
    members, labels = _connect(tree.nodes, dense | rising, seeds[arrival[seeds] <= trusted], features)
    # Units that rise beside dense ones will widen a cluster, and make no new one.
    is_new = np.bincount(labels, dense[members])[labels] == 0
    emerging = members[is_new], np.unique(labels[is_new], return_inverse=True)[1]
    return (
        _regions(tree, *clusters, _lifts(tree, *clusters, "total", features), arrival, features, limit),
        _regions(tree, *emerging, _lifts(tree, *emerging, "fast_total", features), arrival, features, limit),
    )


def _lifts(tree: Tree, members: Ints, labels: Ints, column: str, features: int) -> Floats:
    """Each region's share over what independent features would give its units. NaN if they explain it."""
    parameters, totals = tree.parameters, np.ascontiguousarray(tree.nodes[column])
    weight = totals[0]
    by_unit, unit_dimensions = _if_independent(tree.nodes, totals, members)
    share, expected = np.bincount(labels, totals[members]) / weight, np.bincount(labels, by_unit)
    lift: Floats = share / np.maximum(expected, 1 / _MOST_LIFT)
    if not parameters.min_lift:
        return lift
    dimensions = np.bincount(labels, unit_dimensions) / np.bincount(labels)
    # Among so many units, a few rows will agree somewhere. A region's log-likelihood ratio must outweigh their number.
    is_beyond_chance = weight * (share * np.log(lift) - share + expected) >= dimensions * np.log(
        parameters.units * features
    )
    return np.where((dimensions == 1) | ((lift >= parameters.min_lift) & is_beyond_chance), lift, np.nan)


def _regions(
    tree: Tree, members: Ints, labels: Ints, lift: Floats, arrival: Floats, features: int, limit: int
) -> Regions:
    totals, found = np.bincount(labels, tree.nodes["total"][members]), int(np.count_nonzero(~np.isnan(lift)))
    order = np.lexsort((-totals, -lift))[: min(found, limit)]
    rank = np.full(len(totals), NONE)
    rank[order] = np.arange(len(order))
    members, labels = members[rank[labels] != NONE], rank[labels][rank[labels] != NONE]
    soonest = np.full(len(order), np.inf)
    np.minimum.at(soonest, labels, arrival[members])
    low, high, sums, squares = (np.full((len(order), features), np.nan) for _ in range(4))
    _measure(tree.nodes, members, labels, low, high, sums, squares)
    total = totals[order, None]
    return Regions(
        found=found,
        units=np.bincount(labels),
        support=np.minimum(totals[order] / tree.weights.slow, 1.0),
        velocity=np.minimum(np.bincount(labels, tree.nodes["fast_total"][members]) / tree.weights.fast, 1.0),
        lift=lift[order],
        arrival=soonest,
        low=low,
        high=high,
        mean=low + sums / total,
        deviation=np.sqrt(np.maximum(squares / total - (sums / total) ** 2, 0.0)),
    )


@inlined
def _bucket(node: Any) -> int:
    return int(node.unit * 67 + node.feature) & (_BUCKETS - 1)


@inlined
def _is_projection(nodes: Records, part: int, whole: int) -> bool:
    while part and nodes[whole].feature >= nodes[part].feature:
        if nodes[whole].feature == nodes[part].feature:
            if nodes[whole].unit != nodes[part].unit:
                return False
            part = nodes[part].parent
        whole = nodes[whole].parent
    return part == 0


@kernel
def _maximal(nodes: Records, chosen: Flags, min_dimensions: int) -> Ints:
    """From the most dimensions down, compare a unit with the maximal ones that share its rarest side."""
    depth = np.zeros(len(nodes), np.int64)
    signature = np.zeros(len(nodes), np.int64)  # A projection has no bit that the whole lacks.
    candidate = chosen.copy()
    entries = 0
    for index in range(1, len(nodes)):
        parent = nodes[index].parent
        depth[index] = depth[parent] + 1
        signature[index] = signature[parent] | 1 << _bucket(nodes[index]) % 61
        if chosen[index]:
            candidate[parent] = False
            entries += depth[index]
    sizes, heads = np.zeros(_BUCKETS, np.int64), np.zeros(_BUCKETS, np.int64)
    owner, following = np.empty(entries + 1, np.int64), np.empty(entries + 1, np.int64)
    maximal, count, entries = np.empty(len(nodes), np.int64), 0, 0
    for dimensions in range(depth.max(), min_dimensions - 1, -1):
        first = count
        for index in range(len(nodes)):
            if depth[index] != dimensions or not candidate[index]:
                continue
            rarest, step = _bucket(nodes[index]), index
            while step:
                if sizes[_bucket(nodes[step])] < sizes[rarest]:
                    rarest = _bucket(nodes[step])
                step = nodes[step].parent
            entry = heads[rarest]
            while entry and (
                signature[index] & ~signature[owner[entry]] or not _is_projection(nodes, index, owner[entry])
            ):
                entry = following[entry]
            if not entry:
                maximal[count] = index
                count += 1
        for index in maximal[first:count]:
            step = index
            while step:
                bucket = _bucket(nodes[step])
                entries += 1
                owner[entries], following[entries], heads[bucket] = index, heads[bucket], entries
                sizes[bucket] += 1
                step = nodes[step].parent
    return maximal[:count]


@inlined
def _child(nodes: Records, parent: int, feature: int, unit: int) -> int:
    low, high = nodes[parent].first_child + 0, nodes[parent].end_child + 0
    while low < high:
        middle: int = (low + high) // 2
        node = nodes[middle]
        if node.feature == feature and node.unit == unit:
            return middle
        if node.feature < feature or (node.feature == feature and node.unit < unit):
            low = middle + 1
        else:
            high = middle
    return NONE


@kernel
def _if_independent(nodes: Records, totals: Floats, members: Ints) -> tuple[Floats, Floats]:
    """For each of these units, the product of its features' own shares; and how many features it has."""
    shares, dimensions = np.ones(len(members)), np.zeros(len(members))
    for member in range(len(members)):
        step = members[member]
        while step:
            alone = _child(nodes, 0, nodes[step].feature, nodes[step].unit)
            # Young cells' totals are estimates, and a projection cannot hold less than the unit.
            shares[member] *= max(totals[alone] if alone != NONE else 0.0, totals[members[member]]) / totals[0]
            dimensions[member] += 1
            step = nodes[step].parent
    return shares, dimensions


@kernel
def _connect(nodes: Records, chosen: Flags, seeds: Ints, features: int) -> tuple[Ints, Ints]:
    """Flood through the chosen nodes from each seed. Returns the nodes reached and their regions' numbers."""
    free = chosen.copy()
    members, labels = np.empty(len(nodes), np.int64), np.empty(len(nodes), np.int64)
    path = np.empty(features, np.int64)
    count = visited = regions = 0
    for seed in seeds:
        if not free[seed]:
            continue
        free[seed], members[count] = False, seed
        count += 1
        while visited < count:
            labels[visited] = regions
            step, depth = members[visited], 0
            visited += 1
            while step:
                path[depth], step = step, nodes[step].parent
                depth += 1
                for shift in (-1, 1):
                    moved = nodes[path[depth - 1]]
                    other = _child(nodes, step, moved.feature, moved.unit + shift)
                    for level in range(depth - 2, -1, -1):
                        if other != NONE:
                            other = _child(nodes, other, nodes[path[level]].feature, nodes[path[level]].unit)
                    if other != NONE and free[other]:
                        free[other], members[count] = False, other
                        count += 1
        regions += 1
    return members[:count], labels[:count]


@kernel
def _measure(
    nodes: Records, members: Ints, labels: Ints, low: Floats, high: Floats, sums: Floats, squares: Floats
) -> None:
    """Each region's box, and its moments about the box's low corner.

    A node has moments for its own feature only; its ancestors' stand in for the others.
    """
    for member in range(len(members)):
        region, node = labels[member], nodes[members[member]]
        while node.feature != NONE:
            at = region, node.feature
            if np.isnan(low[at]):
                low[at], high[at], sums[at], squares[at] = node.unit, node.unit, 0.0, 0.0
            low[at], high[at] = min(low[at], node.unit), max(high[at], node.unit + 1.0)
            node = nodes[node.parent]
    for member in range(len(members)):
        region, node = labels[member], nodes[members[member]]
        total = node.total
        while node.feature != NONE:
            at = region, node.feature
            mean = node.offsets / node.weight if node.weight > 0 else 0.5
            square = node.squares / node.weight if node.weight > 0 else 1 / 3
            start = node.unit - low[at]
            sums[at] += total * (start + mean)
            squares[at] += total * (start * start + 2 * start * mean + square)
            node = nodes[node.parent]
