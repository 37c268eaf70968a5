"""Generated streams whose subspace clusters are known. Every feature spans [0, 100), in 50 units."""

from typing import NamedTuple

import numpy as np

from gridmedian.subspace.model import SubspaceModel
from gridmedian.subspace.settings import SubspaceParameters

UNITS, WIDTH = 50, 2.0
# The sides of each region that are longer than one unit: 52 units in all.
SIDES = [(4, 2), (3, 2), (2, 2, 2), (3, 2), (2, 2), (3, 2), (2, 2), (5,), (3,), (2,)]
DIMENSIONS = [2, 3, 3, 4, 4, 5, 6, 7, 8, 10]
SHARE_PER_UNIT = 0.015


class Box(NamedTuple):
    features: np.ndarray
    low: np.ndarray
    """In units."""
    sides: np.ndarray

    def ranges(self):
        ends = zip(self.features, self.low * WIDTH, (self.low + self.sides) * WIDTH, strict=True)
        return {f"d{feature}": (low, high) for feature, low, high in ends}

    def fill(self, points, chosen, rng):
        rows = np.flatnonzero(chosen)
        inside = self.low + self.sides * rng.random((len(rows), len(self.features)))
        points[np.ix_(rows, self.features)] = inside * WIDTH

    def holds(self, points):
        units = points[:, self.features] / WIDTH
        return ((units >= self.low) & (units < self.low + self.sides)).all(axis=1)

    def touches(self, other):
        """In any feature that they share."""
        _, mine, theirs = np.intersect1d(self.features, other.features, return_indices=True)
        high, other_high = (self.low + self.sides)[mine], (other.low + other.sides)[theirs]
        return ((self.low[mine] <= other_high) & (other.low[theirs] <= high)).any()


def unit_box(features, low):
    return Box(np.array(features), np.array(low), np.ones(len(features), int))


def model_for(features, step=10_000, **parameters):
    names = tuple(f"d{feature}" for feature in range(features))
    return SubspaceModel(SubspaceParameters(**parameters), names, step, dict.fromkeys(names, (0, 100)))


def unbounded_model(features, **parameters):
    return SubspaceModel(SubspaceParameters(**parameters), tuple(f"d{f}" for f in range(features)), 10_000, {})


def noise(rng, rows, features):
    return rng.random((rows, features)) * (UNITS * WIDTH)


def random_box(rng, features, dimensions, long_sides=()):
    sides = rng.permutation([*long_sides, *[1] * (dimensions - len(long_sides))])
    return Box(np.sort(rng.choice(features, dimensions, replace=False)), rng.integers(0, UNITS + 1 - sides), sides)


def planted(rng, rows, features, boxes, shares):
    """Noise in which each box takes its share of the rows: a number, or one for each row."""
    points, draw, taken = noise(rng, rows, features), rng.random(rows), 0.0
    for box, share in zip(boxes, shares, strict=True):
        box.fill(points, (draw >= taken) & (draw < taken + share), rng)
        taken = taken + share
    return points


def paper_boxes(rng):
    boxes = []
    for dimensions, long_sides in zip(DIMENSIONS, SIDES, strict=True):
        box = random_box(rng, 20, dimensions, long_sides)
        while any(box.touches(other) for other in boxes):
            box = random_box(rng, 20, dimensions, long_sides)
        boxes.append(box)
    return boxes, [SHARE_PER_UNIT * box.sides.prod() for box in boxes]


def paper_stream(seed, rows=1_000_000):
    """The paper's experiment: ten regions in 20 features, and 22% noise."""
    rng = np.random.default_rng(seed)
    boxes, shares = paper_boxes(rng)
    return planted(rng, rows, 20, boxes, shares), boxes


def ramp_stream(seed, rows=400_000):
    """The paper's stream, with a 4-dimensional unit that rises from 0 at row 200,000 to 3% at 400,000."""
    rng = np.random.default_rng(seed)
    boxes, shares = paper_boxes(rng)
    ramp = random_box(rng, 20, 4)
    while any(ramp.touches(box) for box in boxes):
        ramp = random_box(rng, 20, 4)
    share = 0.03 * np.clip(np.arange(rows) / 200_000 - 1, 0, 1)
    return planted(rng, rows, 20, [*boxes, ramp], [*shares, share]), ramp


def hard_streams(seed, rows):
    """Streams whose dense projections are too many for any budget, each with the cluster to be found."""
    rng = np.random.default_rng(seed)
    deep, wide, small = random_box(rng, 20, 20), random_box(rng, 50, 30), unit_box([1, 30, 48], [5, 6, 7])
    constant = planted(rng, rows, 50, [small], [0.05])
    constant[:, 0:24:2] = 41.0
    return {
        "a 20-dimensional cluster": (planted(rng, rows, 20, [deep], [0.1]), deep),
        "a 30-dimensional cluster in 50": (planted(rng, rows, 50, [wide], [0.1]), wide),
        "12 constant columns in 50": (constant, unit_box([1, 30, 48, *range(0, 24, 2)], [5, 6, 7, *[20] * 12])),
    }


def steady_stream(seed, rows=1_000_000):
    """100 two-dimensional units in 20 features, each with a support of 0.9% throughout."""
    rng = np.random.default_rng(seed)
    points, boxes = noise(rng, rows, 20), []
    for first in range(0, 20, 2):
        # The rest of the noise falls into a unit too, once in 2,500 times.
        share = (0.009 - 1 / 2500) / (1 - 10 / 2500)
        pair = [unit_box([0, 1], low) for low in zip(range(2, 50, 5), rng.permutation(10) * 5 + 2, strict=True)]
        points[:, first : first + 2] = planted(rng, rows, 2, pair, [share] * 10)
        boxes += [box._replace(features=box.features + first) for box in pair]
    return points, boxes
