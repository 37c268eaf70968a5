"""What each center's members look like, estimated from the cells."""

import math

import numpy as np

from gridmedian.arrays import Floats, Ints, kernel, summing_kernel

WEIGHT, MEDIAN, P90, COUNT, EXACT_CELL = range(5)


@summing_kernel
def costs(shares: Floats, variances: Floats, squared: Floats) -> tuple[float, float, Floats]:
    """Equation 5; its bound on the raw tuples, by Jensen's inequality; and each cell's term of that bound."""
    cost, upper, distances = 0.0, 0.0, np.empty(len(shares))
    for i in range(len(shares)):
        distances[i] = math.sqrt(squared[i] + variances[i])
        cost += shares[i] * math.sqrt(squared[i])
        upper += shares[i] * distances[i]
    return cost, upper, distances


@kernel
def _quantile(values: Floats, weights: Floats, start: int, stop: int, below: float) -> float:
    """The least value with at least `below` weight at or under it, by quickselect. Reorders both arrays."""
    low, high = np.uint64(start), np.uint64(stop)
    while high - low > 1:
        pivot, split, lesser = values[(low + high) >> np.uint64(1)], low, 0.0
        for i in range(low, high):
            value, weight = values[i], weights[i]
            values[i], weights[i] = values[split], weights[split]
            values[split], weights[split] = value, weight
            lesser += weight * (value < pivot)
            split += np.uint64(value < pivot)
        if lesser >= below and split > low:
            high = split
            continue
        for i in range(split, high):
            if values[i] == pivot:
                lesser += weights[i]
                values[i], weights[i] = values[split], weights[split]
                split += np.uint64(1)
        if lesser >= below or split == high:
            return float(pivot)
        low, below = split, below - lesser
    return float(values[low])


@kernel
def describe(cells: Floats, nearest: Ints, distances: Floats, k: int) -> Floats:
    """Per center: WEIGHT, the MEDIAN and P90 distance, the COUNT, and the EXACT_CELL that it sits on, or -1."""
    table, ends = np.zeros((5, k)), np.zeros(k + 1, np.int64)
    table[EXACT_CELL, :] = -1.0
    for center in nearest:
        ends[center + 1] += 1
    for center in range(k):
        ends[center + 1] += ends[center]
    values, weights, filled = np.empty(len(cells)), np.empty(len(cells)), ends.copy()
    for i in range(len(cells)):
        center = nearest[i]
        values[filled[center]], weights[filled[center]] = distances[i], cells[i, 0]
        filled[center] += 1
        table[WEIGHT, center] += cells[i, 0]
        table[COUNT, center] += cells[i, np.uint64(cells.shape[1] - 1)]
        if distances[i] == 0:
            table[EXACT_CELL, center] = i
    for center in range(k):
        weight = table[WEIGHT, center]
        if weight > 0:
            table[MEDIAN, center] = _quantile(values, weights, ends[center], ends[center + 1], 0.5 * weight)
            table[P90, center] = _quantile(values, weights, ends[center], ends[center + 1], 0.9 * weight)
    return table


@summing_kernel
def cost_by_feature(
    cells: Floats, means: Floats, scale: Floats, centers: Floats, nearest: Ints, distances: Floats
) -> Floats:
    """Each cell's weighted distance, divided among the features by their part in its square."""
    d, n = means.shape
    parts, inverses = np.zeros(d), np.empty(n)
    for i in range(n):
        inverses[i] = 1 / distances[i] if distances[i] > 0 else 0.0
    for j in range(d):
        part, unit = 0.0, 1 / scale[j]
        for i in range(n):
            offset = means[j, i] - centers[np.uint64(nearest[i]), j]
            own = cells[i, np.uint64(1 + d + j)] * inverses[i] * unit * unit
            part += cells[i, 0] * (offset * inverses[i]) * offset + own
        parts[j] = part
    return parts
