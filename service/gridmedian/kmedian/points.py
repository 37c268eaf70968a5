"""Cells as the solver sees them: in scaled units and feature-major, so that its loops vectorise."""

import heapq
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridmedian.arrays import Floats, Ints, kernel, summing_kernel, variable


class Points(NamedTuple):
    means: Floats
    """(d, n)"""
    shares: Floats
    """Of the total weight."""
    variances: Floats
    """Mean squared distance of each cell's tuples from its mean."""

    @property
    def spread(self) -> float:
        """At least the mean distance from a tuple to its cell's mean, the paper's D/N."""
        return _spread(self.shares, self.variances)


@summing_kernel
def _spread(shares: Floats, variances: Floats) -> float:
    total = 0.0
    for i in range(len(shares)):
        total += shares[i] * math.sqrt(variances[i])
    return total


@kernel
def standardise(cells: Floats, origin: Floats, scale: Floats) -> tuple[Floats, Floats, Floats]:
    n, d = len(cells), len(origin)
    means, shares, variances = np.empty((d, n)), np.empty(n), np.zeros(n)
    total = 0.0
    for i in range(n):
        shares[i] = cells[i, 0]
        total += shares[i]
    for j in range(d):
        inverse = 1 / scale[j]
        for i in range(n):
            means[j, i] = (cells[i, 1 + j] - origin[j]) * inverse
            variances[i] += cells[i, np.uint64(1 + d + j)] / shares[i] * inverse * inverse
    for i in range(n):
        shares[i] /= total
    return means, shares, variances


@summing_kernel
def _describe(table: Floats, start: int, stop: int, group: Floats) -> tuple[float, int]:
    """Fill `group` like a column of `table`. Returns how badly it needs a split, and on which feature."""
    d = len(table) - 2
    members = range(np.uint64(start), np.uint64(stop))
    share, inner = 0.0, 0.0
    for i in members:
        share += table[d, i]
        inner += table[d, i] * table[d + 1, i]
    between, widest, feature = 0.0, -1.0, 0
    for j in range(d):
        anchor, offset, squares = table[j, start], 0.0, 0.0
        for i in members:
            offset += table[d, i] * (table[j, i] - anchor)
        mean = anchor + offset / share
        for i in members:
            squares += table[d, i] * (table[j, i] - mean) ** 2
        group[j] = mean
        between += squares
        if squares > widest:
            widest, feature = squares, j
    group[d], group[d + 1] = share, (inner + between) / share
    return math.sqrt(share * between), feature


@kernel
def _partition(table: Floats, start: int, stop: int, feature: int, cut: float, misplaced: NDArray[np.uint32]) -> int:
    """Move the columns at or below the cut to the front, without a branch on the data."""
    middle = start
    for i in range(np.uint64(start), np.uint64(stop)):
        middle += table[feature, i] <= cut
    left, right = np.uint64(0), np.uint64(len(misplaced) // 2)
    for i in range(np.uint64(start), np.uint64(middle)):
        misplaced[left] = i
        left += np.uint64(table[feature, i] > cut)
    for i in range(np.uint64(middle), np.uint64(stop)):
        misplaced[right] = i
        right += np.uint64(table[feature, i] <= cut)
    for j in range(len(table)):
        for pair in range(np.int64(left)):
            a, b = misplaced[pair], misplaced[np.uint64(len(misplaced) // 2 + pair)]
            table[j, a], table[j, b] = table[j, b], table[j, a]
    return middle


@kernel
def coarsen(means: Floats, shares: Floats, variances: Floats, size: int) -> tuple[Floats, Floats, Floats]:
    """Regroup into at most `size` cells."""
    if len(shares) <= size:
        return means, shares, variances
    _, _, means, shares, variances = split(means, shares, variances, size)
    return means, shares, variances


@kernel
def split(means: Floats, shares: Floats, variances: Floats, size: int) -> tuple[Floats, Ints, Floats, Floats, Floats]:
    """Into at most `size` groups, always splitting the one with the most share × deviation.

    Unlike a lattice, this spends groups where the weight is. Neighbours stay close in the output's order.
    Returns the cells in that order, as rows of means, shares and variances; where each group starts, and the last
    ends; and the groups as points.
    """
    d, n = means.shape
    table = np.empty((d + 2, n))
    for i in range(n):
        for j in range(d):
            table[j, i] = means[j, i]
        table[d, i], table[d + 1, i] = shares[i], variances[i]
    groups, misplaced = np.empty((size, d + 2)), np.empty(2 * n + 2, np.uint32)
    starting_at = np.full(n, -1)
    starting_at[0], count = 0, 1
    first = variable(0)
    need, feature = _describe(table, first, n, groups[0])
    queue = [(-need, first, n, feature)]
    while count < size and len(queue) and queue[0][0] < 0:
        _, start, stop, feature = heapq.heappop(queue)
        middle = _partition(table, start, stop, feature, groups[starting_at[start], feature], misplaced)
        if start < middle < stop:
            starting_at[middle] = count
            count += 1
            for low, high in ((start, middle), (middle, stop)):
                need, feature = _describe(table, low, high, groups[starting_at[low]])
                if need > 0:
                    heapq.heappush(queue, (-need, low, high, feature))
    means, shares, variances = np.empty((d, count)), np.empty(count), np.empty(count)
    starts, place = np.full(count + 1, n), 0
    for start in range(n):
        group = starting_at[start]
        if group >= 0:
            for j in range(d):
                means[j, place] = groups[group, j]
            starts[place], shares[place], variances[place] = start, groups[group, d], groups[group, d + 1]
            place += 1
    return table, starts, means, shares, variances
