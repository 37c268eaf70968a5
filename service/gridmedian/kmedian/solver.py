"""The built-in solver, and the protocol for plugging in another."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from gridmedian.arrays import Floats
from gridmedian.errors import SettingsError
from gridmedian.kmedian.bounds import local_search_lower, theorem_1_lower
from gridmedian.kmedian.points import Points, coarsen
from gridmedian.kmedian.search import assign, onto_sphere, relax, search
from gridmedian.kmedian.settings import KMedianParameters

_WARM_TRIALS = 6
_COLD_TRIALS = 32
_RESTART_TRIALS = 4
_COLD_RESTARTS = 8
_COLD_DISTANCES = 20_000_000
_POLISH_STEPS = 200


class Solver(Protocol):
    """Any (α, β)-approximation of weighted k-median.

    >>> class Heaviest:
    ...     alpha, beta = math.inf, 1
    ...     def solve(self, points, weights, k, start):
    ...         return points[np.argsort(-weights)[:k]]
    >>> from gridmedian import StreamingKMedian
    >>> StreamingKMedian(k=1, window=3, solver=Heaviest()).update([[2], [2], [7]])[0].centers.tolist()
    [[2.0]]
    """

    alpha: float
    """Its cost is at most α times that of the best k centers anywhere."""
    beta: float
    """It returns at most β·k centers."""

    def solve(self, points: Floats, weights: Floats, k: int, start: Floats | None) -> Floats:
        """Centers (m, d) for scaled points (n, d). `start` holds the last window's centers."""


class Solution(NamedTuple):
    centers: Floats
    lower: float
    """A bound on the raw tuples' optimum that came free, before any allowance for rounding."""


def solve_by_local_search(
    points: Points, start: Floats, k: int, parameters: KMedianParameters, radius: float, count: int, seed: int
) -> Solution:
    """Swap on a few hundred groups of cells, then polish on all of them."""
    effort, cells = parameters.effort, len(points.shares)
    groups = int(min(64 + 20 * k, 3264 + 4 * k) * math.sqrt(effort)) if parameters.grid else cells
    coarse = Points(*coarsen(*points, groups))
    warm = len(start) == k
    stability = _stability(parameters, k, count) if len(start) else 0.0
    affordable = _COLD_DISTANCES // (k * len(coarse.shares))
    trials = effort * (_WARM_TRIALS if warm else max(min(_COLD_TRIALS + k, affordable), _WARM_TRIALS))
    centers, cost, swapped, floor = search(*coarse, start, k, stability, trials, seed)
    for restart in range(1, 1 + _restarts(k, len(coarse.shares), count, warm) * math.isqrt(effort)):
        # Some better answers are several swaps away, and only a fresh start finds them.
        fresh, fresh_cost, _, _ = search(*coarse, start[:0], k, 1e-3 / k, _RESTART_TRIALS, seed + (restart << 32))
        if fresh_cost < cost * (1 - max(stability, 1e-4)):
            centers, cost, swapped = fresh, fresh_cost, True
    # Few cells make steps cheap, so small windows get more digits.
    tolerance = min(2e-4, 2e-7 * cells) / effort
    centers, cost = relax(*points, centers, radius, _POLISH_STEPS, tolerance, np.inf)
    if warm and swapped and coarse.shares is not points.shares:
        # A swap that only paid on the groups would change ids for nothing.
        kept, kept_cost = relax(*points, start, radius, _POLISH_STEPS, tolerance, cost / (1 - stability))
        if kept_cost * (1 - stability) <= cost and len(np.unique(assign(points.means, kept)[0])) == k:
            centers = kept
    return Solution(centers, local_search_lower(floor, coarse.spread))


def _restarts(k: int, groups: int, count: int, warm: bool) -> int:
    """A warm window gets one if that is cheap beside inserting its tuples."""
    if k == 1:
        return 0
    return int(groups**2 <= 2 * count) if warm else min(_COLD_RESTARTS, _COLD_DISTANCES // groups**2)


def _stability(parameters: KMedianParameters, k: int, count: int) -> float:
    if parameters.stability is not None:
        return parameters.stability
    # A cluster of count/k tuples holds 1/k of the cost, and is known to within √(k/count) of that.
    return min(2 / math.sqrt(count * k), 0.02)


def solve_by_plugin(solver: Solver, points: Points, start: Floats, k: int, radius: float) -> Solution:
    answer = solver.solve(points.means.T.copy(), points.shares.copy(), k, start.copy() if len(start) else None)
    centers = np.array(answer, dtype=np.float64, order="C")
    most, d = math.floor(solver.beta * k), len(points.means)
    if centers.shape[1:] != (d,) or not 1 <= len(centers) <= most or not np.isfinite(centers).all():
        raise SettingsError(f"solver must return 1 to {most} finite rows of {d}, not shape {centers.shape}")
    cost = float(points.shares @ np.sqrt(assign(points.means, centers)[1]))
    return Solution(onto_sphere(centers, radius), theorem_1_lower(cost, solver.alpha, points.spread))
