"""All the bounds of a solved window."""

from typing import NamedTuple

from gridmedian.grid.cells import total_weight
from gridmedian.kmedian import draws
from gridmedian.kmedian.bounds import mean_magnitude, widen
from gridmedian.kmedian.certificate import effort, sampled
from gridmedian.kmedian.certificate.certain import Certificate, certify
from gridmedian.kmedian.certificate.markups import Markups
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
    markups: Markups | None
    """For the next window, in the input's units."""


def prove(plan: Plan, contents: Contents, fit: Fit, window: int, last: Markups | None) -> Bounds:
    solved, (lower, markups) = fit.solved, _certain(plan, contents.tuples, fit, last)
    lower = max(lower, solved.solution.lower)
    magnitude = mean_magnitude(solved.cells, solved.points.shares, fit.origin, fit.frame.scale)
    rounding = solved.upper, magnitude, contents.poolings + 1, contents.tuples, plan.d
    lower, upper = widen(lower, *rounding)
    if not plan.keeps_draws or _BEST_SAMPLED_RATIO * lower >= solved.upper:
        return Bounds(lower, None, upper, markups)
    from_sample, _ = widen(_from_sample(contents, fit, window), *rounding)
    return Bounds(lower, from_sample if from_sample > lower else None, upper, markups)


def _certain(plan: Plan, tuples: int, fit: Fit, last: Markups | None) -> Certificate:
    if plan.parameters.certify is False:
        return Certificate(0.0)
    features, points, centers = 2 if plan.radius else plan.d, fit.solved.points, fit.solved.solution.centers
    if plan.parameters.certify:
        return Certificate(certify(points, centers, fit.k, effort.tight(features, fit.k, tuples)).lower)
    start = last and last.scaled(fit.origin, fit.frame.scale)
    lower, markups = certify(points, centers, fit.k, effort.quick(features, fit.k, tuples), start)
    # Beside a small window's own state, they would be too much to store.
    if markups is None or tuples < effort.SMALL_WINDOW:
        return Certificate(lower)
    return Certificate(lower, markups.unscaled(fit.origin, fit.frame.scale))


def _from_sample(contents: Contents, fit: Fit, window: int) -> float:
    if (sample := draws.of_window(contents.strata, contents.rows, window)) is None:
        return 0.0
    (points, shares), solved = sample, fit.solved
    scaled = ((points - fit.origin) / fit.frame.scale).T.copy()
    cap = sampled.choose_cap(solved.points.shares, solved.distances, draws.DRAWS)
    stray_share = 1 - total_weight(solved.cells) / total_weight(fit.grid.cells)
    return sampled.sampled_lower(scaled, shares, solved.solution.centers, fit.k, cap, stray_share)
