"""Budgets of work. They count operations, not seconds, so that results repeat exactly.

The numbers were tuned on the real sets of benchmarks/guarantee.py, for its ratios at the least time.
"""

from typing import NamedTuple

MAX_SEARCH_DIMENSIONS = 12
# In many dimensions, less work than this proves nothing.
_LEAST_USEFUL_WORK = 100_000
SMALL_WINDOW = 10_000


class Effort(NamedTuple):
    groups: int
    sites: int
    steps: tuple[int, ...]
    """Of pricing, in each round."""
    tolerance: float
    """As a share of the cost: less than this is not worth more boxes."""
    box_work: int
    """Evaluations of a group, in each round. With none, only the bound on means is tried."""


def quick(features: int, k: int, tuples: int) -> Effort:
    """About as much as the step itself takes."""
    if features <= 2:
        groups, work = min(64 + 20 * k, 4096), min(40_000 * k, 500 * tuples, 2_000_000)
        return Effort(groups, groups // 2, (20,), 0.02, work)
    if features == 3:
        groups, work = min(240 + 70 * k, 4096), min(200_000 * k, 500 * tuples, 4_000_000)
        return Effort(groups, groups // 3 + 32, (20,), 0.02, work)
    work = min(20 * tuples, 1_000_000)
    if features > MAX_SEARCH_DIMENSIONS or work < _LEAST_USEFUL_WORK:
        return Effort(384, 384, (12,), 0.0, 0)
    groups = min(100 + 25 * k, 1024)
    return Effort(groups, groups // 2, (20,), 0.05, work)


def tight(features: int, k: int, tuples: int) -> Effort:
    steps = (25 + k, 15) if k <= 20 else (60, 25, 25)
    if features <= 2 and k <= 10 and tuples < SMALL_WINDOW:
        return Effort(100 + 75 * k, 60 + 20 * k, steps, 0.01, k * 400_000)
    if features <= 2:
        return Effort(min(200 + 100 * k, 16_384), min(100 + 25 * k, 4096), steps, 0.008, min(k, 100) * 400_000)
    if features == 3:
        tolerance = 0.012 if k <= 10 else 0.006  # More centers lose more to their groups, which leaves less for this.
        return Effort(
            min(200 + 150 * k + 25 * k * k, 16_384), min(100 + 60 * k, 4096), steps, tolerance, min(k, 40) * 2_500_000
        )
    work = 0 if features > MAX_SEARCH_DIMENSIONS else min(10_000 * tuples, 30_000_000)
    return Effort(2000, 1000, (30,), 0.02, work)
