"""Cells pooled into the groups that get a price each, with what is known of how their tuples lie."""

import math
from typing import NamedTuple

import numpy as np

from gridmedian.arrays import Floats, Ints, summing_kernel
from gridmedian.kmedian.points import Points, split

_EPSILON = float(np.finfo(np.float64).eps)

# The rows of a table of terms, which has a column for each group.
SHARE, PRICE, ALONG, INNER, REACH = range(5)


class Groups(NamedTuple):
    means: Floats
    """(d, n)"""
    shares: Floats
    deviations: Floats
    """At least the mean distance from a group's tuples to its mean."""
    along: Floats
    """At least their standard deviation along any one direction."""
    inner: Floats
    """At least their root mean square distance to their own cells' means."""
    reach: Floats
    """At least the distance to the farthest of those."""
    drift: float
    """How far rounding can have misplaced the means, on average."""
    rounding: float
    """The relative error of a sum over the cells."""


def regroup(points: Points, size: int) -> Groups:
    d, n = points.means.shape
    table, starts, means, shares, _ = split(*points, size)
    rounding = 2 * (n + d * d + 8) * _EPSILON
    return Groups(means, shares, *_measure(table, starts, means, shares, rounding), rounding)


@summing_kernel
def _measure(
    table: Floats, starts: Ints, means: Floats, shares: Floats, rounding: float
) -> tuple[Floats, Floats, Floats, Floats, float]:
    d, count = means.shape
    offsets, squares = np.empty((d, table.shape[1])), np.zeros(table.shape[1])
    deviations, along, inner, reach, drift = np.empty(count), np.empty(count), np.empty(count), np.empty(count), 0.0
    for group in range(count):
        members, size = range(np.uint64(starts[group]), np.uint64(starts[group + 1])), 0.0
        for j in range(d):
            size += abs(means[j, group])
            for i in members:
                offsets[j, i] = table[j, i] - means[j, group]
                squares[i] += offsets[j, i] ** 2
        between, within, distance, farthest, least_share = 0.0, 0.0, 0.0, 0.0, 1.0
        for i in members:
            share = table[d, i] / shares[group]
            between, within = between + share * squares[i], within + share * table[d + 1, i]
            distance += share * math.sqrt(squares[i] + table[d + 1, i])
            farthest, least_share = max(farthest, squares[i]), min(least_share, share)
        # No direction has more variance than the Frobenius norm of the covariance, here as a share of its trace.
        norm = 0.0
        for j in range(d if between > 0 else 0):
            for other in range(j + 1):
                product = 0.0
                for i in members:
                    product += table[d, i] * offsets[j, i] * offsets[other, i]
                norm += (product / shares[group] / between) ** 2 * (1 if other == j else 2)
        # A mean is one member plus a sum of offsets. The distances are from the rounded mean, so they bound its error.
        error = min(_EPSILON * size + 2 * rounding * math.sqrt(between / least_share), distance * (1 + rounding))
        deviations[group] = distance * (1 + rounding) + error
        along[group] = math.sqrt(between * min(math.sqrt(norm) + rounding, 1.0) + within) * (1 + rounding)
        inner[group], reach[group] = math.sqrt(within) * (1 + rounding), math.sqrt(farthest) * (1 + rounding) + error
        drift += shares[group] * error
    return deviations, along, inner, reach, drift
