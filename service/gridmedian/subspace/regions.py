"""From the tree's units to regions: face-adjacent units of one subspace that hold a maximal unit."""

from typing import Any, NamedTuple

import numpy as np

from gridmedian.arrays import Flags, Floats, Ints, inlined, kernel
from gridmedian.subspace.cells import NONE, Records
from gridmedian.subspace.tree import Tree

MIN_SEEN_TO_ANNOUNCE = 100
_LEAST_WEIGHT = 1e-200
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
    """The clusters and the emerging regions, at most `limit` of each. They hold only units that have enough lift."""
    nodes, is_dense, arrival = tree.nodes, dense_units(tree), arrivals(tree)
    slow, fast = (_compare(tree, column, features) for column in ("total", "fast_total"))
    dense, rising = is_dense & slow.is_surprising, np.isfinite(arrival) & fast.is_surprising
    seeds = maximal_units(tree, dense | rising) if rising.any() else np.empty(0, np.int64)
    trusted = tree.forecaster.trusted_rows(tree.weights, nodes["total"][is_dense], nodes["fast_total"][is_dense])
    members, labels = _connect(nodes, dense | rising, seeds[arrival[seeds] <= trusted], features)
    # Units that rise beside dense ones will widen a cluster, and make no new one.
    is_new = np.bincount(labels, dense[members])[labels] == 0
    emerging = members[is_new], np.unique(labels[is_new], return_inverse=True)[1]
    clusters = _connect(nodes, dense, maximal_units(tree, dense), features)
    return _regions(tree, *clusters, slow, arrival, features, limit), _regions(
        tree, *emerging, fast, arrival, features, limit
    )


class _Comparison(NamedTuple):
    """Of each node's weight with what it would be if its features were independent."""

    weights: Floats
    expected: Floats
    is_surprising: Flags


def _compare(tree: Tree, column: str, features: int) -> _Comparison:
    parameters, weights = tree.parameters, np.ascontiguousarray(tree.nodes[column])
    expected, dimensions = _if_independent(tree.nodes, tree.blocks, weights)
    lift = np.maximum(weights, _LEAST_WEIGHT) / expected
    # Among so many units, a few rows will agree somewhere. A unit's log-likelihood ratio must outweigh their number.
    is_beyond_chance = weights * np.log(lift) - weights + expected >= dimensions * np.log(parameters.units * features)
    is_exempt = (dimensions == 1) | (parameters.min_lift == 0)
    return _Comparison(weights, expected, is_exempt | ((lift >= parameters.min_lift) & is_beyond_chance))


def _regions(
    tree: Tree, members: Ints, labels: Ints, compared: _Comparison, arrival: Floats, features: int, limit: int
) -> Regions:
    totals = np.bincount(labels, tree.nodes["total"][members])
    lift = np.bincount(labels, compared.weights[members]) / np.bincount(labels, compared.expected[members])
    order = np.lexsort((-totals, -lift))[:limit]
    rank = np.full(len(totals), NONE)
    rank[order] = np.arange(len(order))
    members, labels = members[rank[labels] != NONE], rank[labels][rank[labels] != NONE]
    soonest = np.full(len(order), np.inf)
    np.minimum.at(soonest, labels, arrival[members])
    low, high, sums, squares = (np.full((len(order), features), np.nan) for _ in range(4))
    _measure(tree.nodes, members, labels, low, high, sums, squares)
    total = totals[order, None]
    return Regions(
        found=len(totals),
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


@inlined
def _share_with_value(nodes: Records, blocks: Records, node: int, feature: int) -> float:
    """Of the node's rows."""
    head = nodes[node].first_list + 0
    while head != NONE and blocks[head].feature != feature:
        head = blocks[head].next_list
    present = blocks[head].count.sum() if head != NONE else 0.0
    return float(min(present / blocks[head].seen, 1.0)) if present > 0 else 1.0


@kernel
def _if_independent(nodes: Records, blocks: Records, weights: Floats) -> tuple[Floats, Ints]:
    """For each node, the weight that its features' own shares predict; and how many features it has.

    Features that are missing together are not dependent for that, so shares are of the rows that have a value.
    """
    expected, dimensions = weights.copy(), np.zeros(len(nodes), np.int64)
    for index in range(1, len(nodes)):
        node = nodes[index]
        alone = _child(nodes, 0, node.feature, node.unit)
        # Young cells' weights are estimates, and a projection cannot hold less than the unit.
        share = max(weights[alone] if alone != NONE else 0.0, weights[index]) / weights[0]
        share *= _share_with_value(nodes, blocks, node.parent, node.feature)
        share /= _share_with_value(nodes, blocks, 0, node.feature)
        expected[index] = max(expected[node.parent] * share, _LEAST_WEIGHT)
        dimensions[index] = dimensions[node.parent] + 1
    return expected, dimensions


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
