"""All the bounds of a solved window."""

from typing import NamedTuple

from gridmedian.kmedian import draws
from gridmedian.kmedian.bounds import mean_magnitude, widen
from gridmedian.kmedian.cells import total_weight
from gridmedian.kmedian.certificate import effort, sampled
from gridmedian.kmedian.certificate.certain import certified_lower
from gridmedian.kmedian.fit import Fit
from gridmedian.kmedian.panes import Contents
from gridmedian.kmedian.plan import Plan

# A sample rarely proves a lower ratio than this.
_BEST_SAMPLED_RATIO = 1.3


class Bounds(NamedTuple):
    lower: float
    sampled: float | None
    """Only if it is above `lower`."""
    upper: float


def prove(plan: Plan, contents: Contents, fit: Fit, window: int) -> Bounds:
    solved, lower, certify = fit.solved, fit.solved.solution.lower, plan.parameters.certify
    if certify is not False:
        budget = (effort.tight if certify else effort.quick)(2 if plan.radius else plan.d, fit.k, contents.tuples)
        lower = max(lower, certified_lower(solved.points, solved.solution.centers, fit.k, budget))
    magnitude = mean_magnitude(solved.cells, solved.points.shares, fit.origin, fit.frame.scale)
    rounding = solved.upper, magnitude, contents.poolings + 1, contents.tuples, plan.d
    lower, upper = widen(lower, *rounding)
    if not plan.keeps_draws or _BEST_SAMPLED_RATIO * lower >= solved.upper:
        return Bounds(lower, None, upper)
    from_sample, _ = widen(_from_sample(contents, fit, window), *rounding)
    return Bounds(lower, from_sample if from_sample > lower else None, upper)


def _from_sample(contents: Contents, fit: Fit, window: int) -> float:
    if (sample := draws.of_window(contents.strata, contents.rows, window)) is None:
        return 0.0
    (points, shares), solved = sample, fit.solved
    scaled = ((points - fit.origin) / fit.frame.scale).T.copy()
    cap = sampled.choose_cap(solved.points.shares, solved.distances, draws.DRAWS)
    stray_share = 1 - total_weight(solved.cells) / total_weight(fit.grid.cells)
    return sampled.sampled_lower(scaled, shares, solved.solution.centers, fit.k, cap, stray_share)
