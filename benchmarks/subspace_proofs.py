"""The measurements that both the tests and the benchmark make of the subspace engine."""

import math

import numpy as np

from benchmarks import subspace_clique as clique
from benchmarks.subspace_streams import model_for, noise, ramp_stream, steady_stream, unbounded_model
from gridmedian.subspace import regions

HALF_LIFE = 50_000


def unit_of(tree, node):
    unit = ()
    while node:
        record = tree.nodes[node]
        unit, node = ((int(record["feature"]), int(record["unit"])), *unit), record["parent"]
    return unit


def supports(tree, nodes):
    return {unit_of(tree, node): tree.nodes["total"][node] / tree.weights.slow for node in nodes}


def dense_units(model):
    tree, _ = model.current()
    return supports(tree, np.flatnonzero(regions.dense_units(tree)))


def maximal_units(model):
    tree, _ = model.current()
    return supports(tree, regions.maximal_units(tree, regions.dense_units(tree)))


def exact_units(model, points, decays=True):
    """CLIQUE's dense units on the model's own grid, with each row's exact decay if it `decays`."""
    parameters, (_, lattice) = model.parameters, model.current()
    weights = 0.5 ** (np.arange(len(points))[::-1] / parameters.half_life) if parameters.half_life and decays else None
    intervals = clique.intervals_of(points, *lattice.ranges.T, parameters.units)
    return clique.dense_units(intervals, parameters.min_support, weights)


def agreement(model, points, decays=True):
    """Of the model's maximal units with CLIQUE's, after it has taken `points`."""
    dense = exact_units(model, points, decays)
    exact, found = clique.maximal_units(dense, model.parameters.min_dimensions), maximal_units(model)
    both = exact & found.keys()
    return {
        "maximal units": len(exact),
        "precision": len(both) / len(found) if found else float(not exact),
        "recall": len(both) / len(exact) if exact else 1.0,
        "support error": max((abs(found[unit] / dense[unit] - 1) for unit in both), default=0.0),
    }


def ramp(seed, step=2_500):
    """When the rising unit was announced and published, against when its exact support reached 1%."""
    points, box = ramp_stream(seed)
    hits, growth = box.holds(points), np.exp(np.arange(len(points)) * math.log(2) / HALF_LIFE)
    crossed = int(np.argmax((np.cumsum(hits * growth) >= 0.01 * np.cumsum(growth))[200_000:])) + 200_001
    results = model_for(20, step, half_life=HALF_LIFE).update(points)
    announced, warning = next((r.rows, e) for r in results for e in r.emerging if e.ranges == box.ranges())
    published, cluster = next((r.rows, c) for r in results for c in r.clusters if c.ranges == box.ranges())
    return {
        "announced at": announced,
        "expected at": announced + warning.expected_in,
        "dense at": crossed,
        "published at": published,
        "rows early": crossed - announced,
        "kept its id": warning.id == cluster.id,
    }


def false_alarms(seed, half_life, rows=1_000_000):
    """The share of steady units at 0.9% support that are ever announced, looking after every epoch."""
    points, boxes = steady_stream(seed, rows)
    results = model_for(20, 2_500, half_life=half_life).update(points)
    announced = {tuple(entry.ranges.items()) for result in results for entry in result.emerging}
    return sum(tuple(box.ranges().items()) in announced for box in boxes) / len(boxes)


def surprises(points, half_life):
    """With defaults: what the real rows give, and what is left once each column is shuffled by itself."""
    model = unbounded_model(points.shape[1], half_life=half_life)
    results, horizon, fates = model.update(points), model.parameters.horizon, {}
    for place, result in enumerate(results):
        ahead = {c.id for later in results[place:] if later.rows <= result.rows + horizon for c in later.clusters}
        for entry in result.emerging if result.rows + horizon <= len(points) else ():
            fates.setdefault(entry.id, entry.id in ahead)
    shuffled = np.random.default_rng(0).permuted(points, axis=0)
    by_chance = unbounded_model(points.shape[1], half_life=half_life).update(shuffled)
    return {
        "clusters": len(results[-1].clusters),
        "most when shuffled": max(len(result.clusters) + len(result.emerging) for result in by_chance),
        "announced": len(fates),
        "came true": np.mean(list(fates.values())),
    }


def off_the_grid(seed, rows=200_000, dimensions=(2, 2, 3, 3, 4), width=3.0, share=0.15):
    """Boxes a unit and a half wide, anywhere in 20 features, for a model that has no bounds.

    A box is found if a cluster in exactly its features overlaps it.
    """
    rng, boxes = np.random.default_rng(seed), []
    points, owners = noise(rng, rows, 20), (rng.random(rows) / share).astype(int)
    for owner, features in enumerate(np.split(rng.permutation(20), np.cumsum(dimensions))[:-1]):
        members, lows = np.flatnonzero(owners == owner), rng.uniform(0, 100 - width, len(features))
        points[np.ix_(members, features)] = lows + width * rng.random((len(members), len(features)))
        boxes.append((members, {f"d{feature}" for feature in features}))
    clusters = unbounded_model(20).update(points)[-1].clusters

    def rows_of(cluster):
        low, high = np.array(list(cluster.ranges.values())).T
        values = points[:, [int(name[1:]) for name in cluster.ranges]]
        return np.flatnonzero(((low <= values) & (values < high)).all(axis=1))

    scores = np.zeros((len(boxes), len(clusters)))
    for column, cluster in enumerate(clusters):
        for row, (members, features) in enumerate(boxes):
            if features == cluster.ranges.keys():
                scores[row, column] = (
                    2 * len(np.intersect1d(members, own := rows_of(cluster))) / (len(members) + len(own))
                )
    return {
        "found": np.mean(scores.max(axis=1) > 0),
        "F1 of their rows": scores.max(axis=1).mean(),
        "other clusters": int(np.sum(scores.max(axis=0) == 0)),
    }
