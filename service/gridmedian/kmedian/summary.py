"""From a solved window to its result: ids, radii, shares and bounds."""

from typing import NamedTuple

import msgspec
import numpy as np

from gridmedian.arrays import Floats, Ints, kernel
from gridmedian.kmedian import geo, members
from gridmedian.kmedian.bounds import mean_magnitude, widen
from gridmedian.kmedian.certify import certified_lower
from gridmedian.kmedian.fit import Fit
from gridmedian.kmedian.identity import NEW, match_centers, within_reach
from gridmedian.kmedian.members import EXACT_CELL, MEDIAN, P90, WEIGHT
from gridmedian.kmedian.panes import Contents
from gridmedian.kmedian.plan import Plan
from gridmedian.kmedian.result import Result
from gridmedian.kmedian.search import assign


class Published(msgspec.Struct, frozen=True):
    """What a model remembers of its last final result."""

    window_end: int
    centers: Floats
    """As embedded by the plan, and not scaled."""
    ids: Ints
    scale: Floats


class Heading(NamedTuple):
    """The first fields of a result."""

    key: str | None
    window_start: int
    window_end: int
    window_unit: str
    final: bool
    tuples: int


def summarise(
    plan: Plan, heading: Heading, contents: Contents, fit: Fit, last: Published | None, next_id: int
) -> tuple[Result, Published]:
    scaled, scale, points = fit.solution.centers, fit.frame.scale, fit.points
    table = members.describe(fit.cells, fit.nearest, fit.distances, len(scaled))
    if last is None:
        matches, old_ids = np.full(len(scaled), NEW), np.empty(0, np.int64)
    else:
        (before, _), reachable = assign(points.means, fit.start), within_reach(scaled, table[P90], fit.start)
        matches, old_ids = match_centers(points.shares, fit.nearest, before, reachable), last.ids
    centers, ids, columns = _arrange(table, scaled, fit.start, matches, old_ids, next_id, fit.cells, fit.origin, scale)
    lower = fit.solution.lower
    if plan.parameters.certify:
        lower = max(lower, certified_lower(*points, scaled, plan.parameters.k))
    magnitude = mean_magnitude(fit.cells, points.shares, fit.origin, scale)
    lower, upper = widen(lower, fit.upper, magnitude, contents.poolings + 1, contents.tuples, plan.d)
    current = ids.tolist()
    result = Result(
        *heading,
        cells=len(fit.cells),
        omega=fit.omega,
        capped=fit.capped,
        features=plan.features,
        centers=plan.space.restore(centers),
        ids=ids.copy(),
        weights=columns[WEIGHT],
        radii=columns[MEDIAN],
        radii_p90=columns[P90],
        drifts=columns[_DRIFT],
        appeared=[center_id for center_id in current if center_id >= next_id],
        ended=sorted(set(old_ids.tolist()).difference(current)),
        scale=plan.space.feature_scale(scale),
        cost_shares=_cost_shares(plan, fit),
        cost=fit.cost,
        cost_upper=upper,
        optimum_lower=lower,
    )
    return result, Published(heading.window_end, centers, ids, scale)


def summarise_empty(plan: Plan, heading: Heading, last: Published | None) -> Result:
    d, nothing = len(plan.features), np.empty(0)
    return Result(
        *heading,
        cells=0,
        omega=1,
        capped=False,
        features=plan.features,
        centers=np.empty((0, d)),
        ids=np.empty(0, np.int64),
        weights=nothing,
        radii=nothing,
        radii_p90=nothing,
        drifts=nothing,
        appeared=[],
        ended=sorted(last.ids.tolist()) if last else [],
        scale=plan.space.feature_scale(last.scale) if last else np.ones(d),
        cost_shares=np.zeros(d),
        cost=0.0,
        cost_upper=0.0,
        optimum_lower=0.0,
    )


_DRIFT = 3


@kernel
def _arrange(
    table: Floats,
    scaled: Floats,
    start: Floats,
    matches: Ints,
    old_ids: Ints,
    next_id: int,
    cells: Floats,
    origin: Floats,
    scale: Floats,
) -> tuple[Floats, Ints, Floats]:
    """The centers that have members, heaviest first: unscaled positions, ids, and weight, radii and drift."""
    weights, d = table[WEIGHT].copy(), len(origin)
    count = np.count_nonzero(weights)
    centers, ids, columns = np.empty((count, d)), np.empty(count, np.int64), np.zeros((4, count))
    for place in range(count):
        center = np.argmax(weights)
        weights[center] = 0.0
        for row in (WEIGHT, MEDIAN, P90):
            columns[row, place] = table[row, center]
        cell, old = int(table[EXACT_CELL, center]), matches[center]
        for j in range(d):
            # A center on a tuple is published as that tuple, to the last digit.
            centers[place, j] = cells[cell, 1 + j] if cell >= 0 else origin[j] + scaled[center, j] * scale[j]
            columns[_DRIFT, place] += 0.0 if old == NEW else (scaled[center, j] - start[old, j]) ** 2
        columns[_DRIFT, place] **= 0.5
        ids[place] = next_id if old == NEW else old_ids[old]
        next_id += old == NEW
    return centers, ids, columns


def _cost_shares(plan: Plan, fit: Fit) -> Floats:
    centers = fit.solution.centers
    if plan.radius:
        parts = geo.cost_by_direction(*fit.points, centers, fit.nearest, fit.distances)
    else:
        parts = members.cost_by_feature(
            fit.cells, fit.points.means, fit.frame.scale, centers, fit.nearest, fit.distances
        )
        parts = plan.space.sum_by_feature(parts)
    return parts / (sum(parts.tolist()) or 1.0)
