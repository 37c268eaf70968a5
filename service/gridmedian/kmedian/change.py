"""How a step's new tuples fit the last result: their cost, and how much weight has shifted.

A result's *territories* are its centers' members, and one more for all that is far from every center.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from gridmedian.arrays import Floats, Ints, kernel, unsigned
from gridmedian.kmedian.members import costs
from gridmedian.kmedian.panes import Step
from gridmedian.kmedian.points import standardise
from gridmedian.kmedian.search import assign

# Far is this many times a center's radius_p90, or the cost if that is more.
_FAR = 1.5
# Noise exceeds this many standard deviations in 0.7% of the steps.
_DEVIATIONS = 2.45
# Centers were fitted to the old tuples, which makes about this many for each center look nearer than new ones are.
_FITTED_TUPLES = 2.0


class Occupancy(msgspec.Struct, frozen=True, gc=False):
    """How some tuples are spread over the territories."""

    shares: Floats
    blur: Floats
    """The variance of each share that comes of cells which lie across a border."""
    tuples: float
    """How many of equal weight would tell as much."""


class Territories(msgspec.Struct, frozen=True, gc=False):
    limits: Floats
    """For each center, the distance beyond which a tuple is far."""
    occupancy: Occupancy


class Arrivals(NamedTuple):
    """A step's new tuples, measured against the last result and in its scale."""

    cells: Floats
    scale: Floats
    cost: float
    shift: float
    """The share of the weight that has moved between territories, or 0 if noise would explain that."""


def measure(step: Step, centers: Floats, scale: Floats, territories: Territories | None) -> Arrivals:
    means, shares, variances = standardise(step.cells, centers[0], scale)
    scaled = (centers - centers[0]) * (1 / scale)
    nearest, squared = assign(means, scaled)
    _, cost, distances = costs(shares, variances, squared)
    if territories is None:
        return Arrivals(step.cells, scale, cost, 0.0)
    old = territories.occupancy
    new, blur = occupy(shares, variances, nearest, distances, scaled, territories.limits, 0.0)
    return Arrivals(step.cells, scale, cost, _shift(old.shares, new, old.blur + blur, old.tuples, step.tuples))


def far_limits(radii_p90: Floats, cost: float) -> Floats:
    return _FAR * np.maximum(radii_p90, cost)


@kernel
def occupy(
    shares: Floats, variances: Floats, nearest: Ints, distances: Floats, centers: Floats, limits: Floats, stray: float
) -> tuple[Floats, Floats]:
    """The shares and blur of cells at these distances from their nearest centers, beside a `stray` share."""
    k = len(centers)
    borders = np.full(k, np.inf)  # No cell nearer than this can be another center's.
    for center in range(k):
        for other in range(center):
            squared = 0.0
            for j in range(centers.shape[1]):
                squared += (centers[center, j] - centers[other, j]) ** 2
            half = math.sqrt(squared) / 2
            borders[center], borders[other] = min(borders[center], half), min(borders[other], half)
    totals, blur, far_blur = np.zeros(k + 1), np.zeros(k + 1), 0.0
    for i in range(len(shares)):
        center, distance, share = unsigned(nearest[i]), distances[i], shares[i] * (1 - stray)
        totals[center if distance <= limits[center] else unsigned(k)] += share
        width, doubt = 2 * math.sqrt(variances[i]), (share / 2) ** 2
        # The chance that it lies across a border, and 0 where it cannot.
        chance = min(width / (distance + 1e-300), 1.0) * (distance + width > borders[center])
        blur[center] += doubt * chance
        far_blur += doubt * (abs(distance - limits[center]) < width)
    blur[k] = far_blur
    totals[k] += stray
    return totals, blur


@kernel
def _shift(old: Floats, new: Floats, blur: Floats, old_tuples: float, new_tuples: float) -> float:
    """A χ² test on the square roots of the shares, whose noise is the same whether they are large or small."""
    noise, far = 1 / old_tuples + 1 / new_tuples, len(old) - 1
    moved, statistic, freedom = 0.0, 0.0, -1.0
    for territory in range(len(old)):
        before, after = old[territory], new[territory]
        moved += abs(after - before) / 2
        if territory == far and after > before:
            before = min(before + _FITTED_TUPLES * far / old_tuples, after)
        # Anscombe's 3/8 of a tuple steadies small counts.
        root_before, root_after = math.sqrt(before + 0.375 * noise), math.sqrt(after + 0.375 * noise)
        variance = noise / 4 + blur[territory] / (root_before + root_after) ** 2
        statistic += (root_after - root_before) ** 2 / variance
        freedom += min((before + after) / 2 / noise, 1.0)
    # Wilson and Hilferty's approximation of the χ² quantile.
    freedom = max(freedom, 1.0)
    critical = freedom * (1 - 2 / (9 * freedom) + _DEVIATIONS * math.sqrt(2 / (9 * freedom))) ** 3
    return moved if statistic > critical else 0.0
