"""Weighted k-median on cells: single-swap local search (Arya et al.) and Weiszfeld steps.

A cell's distance to a center is √(‖mean − center‖² + variance) throughout. So the search minimises
`cost_upper` itself, and gains nothing by sitting on the mean of a wide cell.
"""

import math

import numpy as np

from gridmedian.arrays import Floats, Ints, inlined, kernel, summing_kernel, unsigned, variable

_BLOCK = 512
_CANDIDATES = 64
_MAX_PASSES = 20
_TRIAL_STEPS = 12


@inlined
def _squared_distances(means: Floats, start: int, point: Floats, row: int, base: float, out: Floats) -> None:
    """out[i] = base + ‖means[:, start + i] − point[row]‖²"""
    d = len(means)
    last = point[row, d - 1]
    if d % 2:
        for i in range(len(out)):
            out[i] = base + (means[d - 1, np.uint64(start + i)] - last) ** 2
    else:
        before = point[row, d - 2]
        for i in range(len(out)):
            at = np.uint64(start + i)
            out[i] = base + (means[d - 1, at] - last) ** 2 + (means[d - 2, at] - before) ** 2
    for j in range(0, d - 2, 2):
        a, b = point[row, j], point[row, j + 1]
        for i in range(len(out)):
            at = np.uint64(start + i)
            out[i] += (means[j, at] - a) ** 2 + (means[j + 1, at] - b) ** 2


@summing_kernel
def assign(means: Floats, centers: Floats) -> tuple[Ints, Floats]:
    """Each column's nearest center, and the squared distance to it."""
    n = means.shape[1]
    nearest, squared, block = np.zeros(n, np.int64), np.full(n, np.inf), np.empty(min(n, _BLOCK))
    for start in range(0, n, _BLOCK):
        distances = block[: n - start]
        for center in range(len(centers)):
            _squared_distances(means, start, centers, center, 0.0, distances)
            for i in range(len(distances)):
                at = np.uint64(start + i)
                nearest[at] = center if distances[i] < squared[at] else nearest[at]
                squared[at] = min(distances[i], squared[at])
    return nearest, squared


@summing_kernel
def _two_nearest(means: Floats, variances: Floats, centers: Floats) -> tuple[Ints, Floats, Floats]:
    n = means.shape[1]
    nearest, first, second, distances = (np.zeros(n, np.int64), np.full(n, np.inf), np.full(n, np.inf), np.empty(n))
    for center in range(len(centers)):
        _squared_distances(means, 0, centers, center, 0.0, distances)
        for i in range(n):
            nearest[i] = center if distances[i] < first[i] else nearest[i]
            second[i] = min(second[i], max(distances[i], first[i]))
            first[i] = min(distances[i], first[i])
    for i in range(n):
        first[i], second[i] = math.sqrt(first[i] + variances[i]), math.sqrt(second[i] + variances[i])
    return nearest, first, second


@kernel
def _move_centers(
    means: Floats, variances: Floats, shares: Floats, nearest: Ints, pulls: Floats, centers: Floats, bold: bool
) -> Floats:
    """One Weiszfeld step. Each center's strongest cell, its anchor, is treated exactly rather than by its
    pull, which lets a center land on a heavy point and leave a light one."""
    k, d = centers.shape
    anchors, strongest, sums = np.full(k, -1), np.zeros(k), np.zeros((k, d + 1))
    for i in range(len(nearest)):
        center, cell = unsigned(nearest[i]), i
        if pulls[i] > strongest[center]:
            cell, anchors[center], strongest[center] = anchors[center], i, pulls[i]
            if cell < 0:
                continue
        at = np.uint64(cell)
        sums[center, 0] += pulls[at]
        for j in range(d):
            sums[center, 1 + j] += pulls[at] * (means[j, at] - centers[center, j])
    moved = centers.copy()
    for center in range(k):
        anchor, pull = anchors[center], sums[center, 0]
        if anchor < 0:
            continue
        # Overshooting speeds up the slow, smooth case; a factor below 2 still descends.
        overshoot = 1.0 if not bold or strongest[center] > pull / 4 else 1.8 if d <= 3 else 1.4
        gap = 0.0
        for j in range(d if pull > 0 else 0):
            moved[center, j] += overshoot * sums[center, 1 + j] / pull
            gap += (moved[center, j] - means[j, anchor]) ** 2
        gap, reach = math.sqrt(gap), 0.0
        if gap > 0:
            reach = max(gap - shares[anchor] / pull, 0.0)
            for _ in range(3 if variances[anchor] > 0 else 0):
                reach = pull * gap / (pull + shares[anchor] / math.sqrt(reach**2 + variances[anchor]))
            reach /= gap
        for j in range(d):
            moved[center, j] = means[j, anchor] + reach * (moved[center, j] - means[j, anchor])
    return moved


@kernel
def onto_sphere(centers: Floats, radius: float) -> Floats:
    """Project centers onto the sphere about the origin. Radius 0 means that there is none."""
    placed = centers.copy()
    for center in range(len(centers) if radius else 0):
        norm = math.sqrt(placed[center, 0] ** 2 + placed[center, 1] ** 2 + placed[center, 2] ** 2)
        if norm == 0:
            placed[center, 0] = radius
        elif abs(norm - radius) > 1e-15 * radius:
            for j in range(3):
                placed[center, j] *= radius / norm
    return placed


@summing_kernel
def relax(
    means: Floats,
    shares: Floats,
    variances: Floats,
    centers: Floats,
    radius: float,
    steps: int,
    tolerance: float,
    to_beat: float,
) -> tuple[Floats, float]:
    """Weiszfeld steps until one gains under `tolerance` of the cost, or `to_beat` is clearly out of reach."""
    best, best_cost = centers, np.inf
    for _ in range(steps):
        centers = onto_sphere(centers, radius)
        nearest, pulls = assign(means, centers)
        cost = 0.0
        for i in range(len(shares)):
            distance = math.sqrt(pulls[i] + variances[i])
            cost += shares[i] * distance
            pulls[i] = shares[i] / max(distance, 1e-150)
        gain = best_cost - cost
        if gain > 0:
            best, best_cost = centers, cost
        if gain <= 0 or cost - 5 * gain > to_beat:
            break
        # The last step is a plain one, which undoes any overshoot in features that the cost hardly feels.
        centers = _move_centers(means, variances, shares, nearest, pulls, centers, gain > tolerance * cost)
        if gain <= tolerance * cost:
            return onto_sphere(centers, radius), cost
    return best, best_cost


@inlined
def _uniform(state: Ints) -> float:
    """A linear congruential generator: repeatable, and it leaves numba's own generator alone."""
    state[0] = state[0] * 6364136223846793005 + 1442695040888963407
    return float(((state[0] >> 11) & (2**53 - 1)) / 2**53)


@kernel
def _draw(odds: Floats, state: Ints) -> int:
    """An index with probability in proportion to its odds, or -1 if all are zero."""
    left, drawn = _uniform(state) * odds.sum(), -1
    for i in range(len(odds)):
        if odds[i] > 0:
            drawn, left = i, left - odds[i]
            if left < 0:
                break
    return drawn


@inlined
def _place(centers: Floats, center: int, means: Floats, cell: int) -> None:
    for j in range(len(means)):
        centers[center, j] = means[j, cell]


@kernel
def _fill(means: Floats, shares: Floats, start: Floats, k: int, state: Ints) -> Floats:
    """Keep the starting centers that have members, and draw the rest by share × distance."""
    d, n = means.shape
    centers, count = np.empty((k, d)), 0
    nearest, squared = assign(means, start[:k])
    used = np.zeros(k, np.bool_)
    for i in range(n):
        used[nearest[i]] = True
    for center in range(min(len(start), k)):
        if used[center]:
            for j in range(d):
                centers[count, j] = start[center, j]
            count += 1
    odds = shares.copy()
    while count < k:
        for i in range(n if count else 0):
            odds[i] = shares[i] * math.sqrt(squared[i])
        cell = _draw(odds, state)
        if cell < 0:
            break
        _place(centers, count, means, cell)
        _, to_new = assign(means, centers[count : count + 1])
        for i in range(n):
            squared[i] = min(squared[i], to_new[i])
        count += 1
    return centers[:count]


@summing_kernel
def _price_swaps(
    means: Floats,
    rows: Floats,
    shares: Floats,
    variances: Floats,
    nearest: Ints,
    first: Floats,
    second: Floats,
    start: int,
    change: Floats,
) -> None:
    """change[c, i]: what replacing center c by cell start + i adds to the cost. As in FasterPAM, one visit
    to each cell prices every c."""
    (k, size), (d, n) = change.shape, means.shape
    size = min(size, n - start)
    low, high = np.full(d, np.inf), np.full(d, -np.inf)
    for j in range(d):
        for i in range(start, start + size):
            low[j], high[j] = min(low[j], means[j, i]), max(high[j], means[j, i])
    change[:] = 0.0
    gained, orphaned, distances = np.zeros(size), np.zeros(k), np.empty(size)
    for cell in range(n):
        center, share, near, next_near = unsigned(nearest[cell]), shares[cell], first[cell], second[cell]
        to_box = variances[cell]
        for j in range(d):
            to_box += max(low[j] - rows[cell, j], rows[cell, j] - high[j], 0.0) ** 2
        if to_box >= next_near**2:
            orphaned[center] += share * (next_near - near)
            continue
        _squared_distances(means, start, rows, cell, variances[cell], distances)
        for i in range(size):
            distance = math.sqrt(distances[i])
            gained[i] += share * (min(distance, near) - near)
            change[center, i] += share * (min(distance, next_near) - min(distance, near))
    for center in range(k):
        for i in range(size):
            change[center, i] += gained[i] + orphaned[center]


@kernel
def _swap_pass(
    means: Floats, shares: Floats, variances: Floats, centers: Floats, needed: float, prices: Floats, cells: Ints
) -> float:
    """Offer every cell as a center, taking at once each swap that saves more than `needed`.

    Returns the best saving that was seen. prices[a, b] and cells[a, b] get the cheapest move of center b
    into the cluster of a.
    """
    k, n = len(centers), means.shape[1]
    rows = np.ascontiguousarray(means.T)
    nearest, first, second = _two_nearest(means, variances, centers)
    change, best_saving, start = np.empty((k, _CANDIDATES)), 0.0, variable(0)
    prices[:] = np.inf
    while start < n:
        _price_swaps(means, rows, shares, variances, nearest, first, second, start, change)
        saving, leaving, entering = 0.0, 0, 0
        for center in range(k):
            for cell in range(start, min(start + _CANDIDATES, n)):
                price, host = change[center, cell - start], nearest[cell]
                if -price > saving:
                    saving, leaving, entering = -price, center, cell
                if price < prices[host, center] and host != center:
                    prices[host, center], cells[host, center] = price, cell
        best_saving = max(best_saving, saving)
        if saving > needed:
            _place(centers, leaving, means, entering)
            nearest, first, second = _two_nearest(means, variances, centers)
        else:
            start += _CANDIDATES
    return best_saving


@kernel
def _next_move(prices: Floats, state: Ints) -> tuple[int, int]:
    """A cheap move not yet tried, or (-1, -1). Noise lets later windows try others."""
    best, host, center = np.inf, -1, -1
    for a in range(len(prices)):
        for b in range(len(prices)):
            if prices[a, b] < best:
                price = max(prices[a, b], 0.0) * (1 + _uniform(state))
                if price < best:
                    best, host, center = price, a, b
    if host >= 0:
        for other in range(len(prices)):
            prices[host, other] *= 1.2
            prices[other, center] *= 1.2
        prices[host, center] = np.inf
    return host, center


@kernel
def search(
    means: Floats, shares: Floats, variances: Floats, start: Floats, k: int, stability: float, trials: int, seed: int
) -> tuple[Floats, float, bool, float]:
    """Returns centers, their cost, whether any left its place in `start`, and a floor under any k means' cost.

    A swap must save `stability` of the cost. Once none does, `trials` swaps that look slightly worse get a
    few Weiszfeld steps each to prove themselves.
    """
    state, steps, tolerance = np.full(1, seed), variable(_TRIAL_STEPS), 1e-3 / k
    centers = _fill(means, shares, start, k, state)
    swapped, floor, count = False, 0.0, len(centers)
    prices, cells = np.empty((count, count)), np.zeros((count, count), np.int64)
    centers, cost = relax(means, shares, variances, centers, 0.0, steps, tolerance, np.inf)
    for _ in range(_MAX_PASSES + trials):
        if cost == 0 or count < k:
            break
        needed = max(stability, 1e-6) * cost
        saving = _swap_pass(means, shares, variances, centers, needed, prices, cells)
        if saving > needed:
            swapped = True
            centers, cost = relax(means, shares, variances, centers, 0.0, steps, tolerance, np.inf)
            continue
        # Arya et al. name k swaps whose savings sum to at least cost − 5 × optimum.
        # `cost` is from before the centers' last step, which may have saved much, so it is measured again.
        exact = (shares * _two_nearest(means, variances, centers)[1]).sum()
        floor, improved = max(floor, (exact - k * saving) / 5), False
        while trials > 0 and k > 1 and not (improved and trials % 16 == 0):
            trials -= 1
            trial = centers.copy()
            host, center = _next_move(prices, state)
            if host >= 0:
                _place(trial, center, means, cells[host, center])
            for _ in range(1 + int(3 * _uniform(state)) if host < 0 or trials % 4 == 3 else 0):
                _place(trial, int(k * _uniform(state)), means, _draw(shares, state))
            to_beat = cost - max(needed, tolerance * cost / 4)
            trial, trial_cost = relax(means, shares, variances, trial, 0.0, steps, tolerance, to_beat)
            if trial_cost < to_beat:
                centers, cost = relax(means, shares, variances, trial, 0.0, steps, tolerance / 4, np.inf)
                swapped = improved = True
        if not improved or trials == 0:
            break
    return centers, cost, swapped, floor
