"""From a solved window to its result: ids, radii, shares, bounds and change."""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from gridmedian.arrays import Floats, Ints, kernel
from gridmedian.grid import geo
from gridmedian.kmedian import change, identity, members
from gridmedian.kmedian.certificate.markups import Markups
from gridmedian.kmedian.certificate.window import prove
from gridmedian.kmedian.change import Occupancy, Territories
from gridmedian.kmedian.fit import Fit
from gridmedian.kmedian.identity import NEW, Catalogue
from gridmedian.kmedian.members import COUNT, EXACT_CELL, MEDIAN, P90, WEIGHT
from gridmedian.kmedian.panes import Contents
from gridmedian.kmedian.plan import Plan
from gridmedian.kmedian.points import standardise
from gridmedian.kmedian.result import Result, Stray
from gridmedian.kmedian.search import assign
from gridmedian.kmedian.strays import MAX_REPORTED

_FEW_MEMBERS = 50


class Published(msgspec.Struct, frozen=True):
    """What a model remembers of its last final result."""

    window_end: int
    centers: Floats
    ids: Ints
    scale: Floats
    clusters: Floats | None = None
    """As identity.py describes them."""
    territories: Territories | None = None
    stray_distance: float = math.inf
    """Half of that from the centers to the nearest strays."""
    markups: Markups | None = None

    @property
    def nbytes(self) -> int:
        """Its clusters have two more rows of positions, and all else comes to eight numbers a center."""
        markups = self.markups.places.nbytes + self.markups.factors.nbytes if self.markups else 0
        return 3 * self.centers.nbytes + 8 * self.ids.nbytes + markups


class Memory(NamedTuple):
    """What one result leaves to the next."""

    last: Published | None
    catalogue: Catalogue | None
    next_id: int


class Heading(NamedTuple):
    """The first fields of a result."""

    key: str | None
    window_start: int
    window_end: int
    window_unit: str
    final: bool
    tuples: int


def summarise(
    plan: Plan,
    heading: Heading,
    window: int,
    contents: Contents,
    arrivals: change.Arrivals | None,
    fit: Fit,
    memory: Memory,
) -> tuple[Result, Memory]:
    solved, scale, last = fit.solved, fit.frame.scale, memory.last
    lower, sampled, upper, markups = prove(plan, contents, fit, window, last.markups if last else None)
    arranged = _Arranged(
        *_arrange(solved.members, solved.solution.centers, solved.nearest, solved.cells, fit.origin, scale)
    )
    holdout_cost = _holdout_cost(fit, arrivals) if arrivals else None
    # With a tuple or so for each center, only the holdout cost shows how wide clusters are.
    least_radius = max(upper, holdout_cost or 0.0) if contents.tuples < 2 * fit.k else upper
    table, names = arranged.members, _name(plan, fit, arranged, least_radius, window, memory)
    ids = names.clusters[:, identity.ID].astype(np.int64)
    last_ids = set(last.ids.tolist() if last else ())
    appeared = [own for own in ids.tolist() if own not in last_ids]
    stray_weight = 0.0 if fit.strays is None else float(fit.strays[:, 0].sum())
    weight = sum(table[WEIGHT].tolist()) + stray_weight
    result = Result(
        *heading,
        cells=len(fit.grid.cells),
        omega=fit.grid.omega,
        capped=fit.grid.capped,
        features=plan.features,
        centers=plan.space.restore(arranged.centers),
        ids=ids.copy(),
        weights=table[WEIGHT],
        radii=table[MEDIAN],
        radii_p90=table[P90],
        drifts=_drifts(arranged.scaled, fit.start, names.matches),
        appeared=appeared,
        ended=sorted(last_ids.difference(ids.tolist())),
        scale=plan.space.feature_scale(scale),
        cost_shares=_cost_shares(plan, fit),
        cost=solved.cost,
        cost_upper=upper,
        optimum_lower=lower,
        strays=[] if fit.strays is None else _reported(plan, fit.strays, scale, weight),
        optimum_lower_sampled=sampled,
        holdout_cost=holdout_cost,
        shift=arrivals.shift if arrivals else 0.0,
        returned=[own for own in appeared if own < memory.next_id],
        space=plan.space,
        window_cells=solved.cells,
    )
    limits, (_, shares, variances) = change.far_limits(table[P90], upper), solved.points
    spread = change.occupy(
        shares, variances, arranged.nearest, solved.distances, arranged.scaled, limits, stray_weight / weight
    )
    occupancy = Occupancy(*spread, weight**2 / contents.squared_weight)
    published = Published(
        heading.window_end,
        arranged.centers,
        ids,
        scale,
        names.clusters,
        Territories(limits, occupancy),
        _stray_distance(fit),
        markups,
    )
    return result, Memory(published, _catalogue_of(names.catalogue, memory), names.next_id)


def _name(plan: Plan, fit: Fit, arranged: "_Arranged", cost: float, window: int, memory: Memory) -> identity.Names:
    # A center with few members has no radius to speak of, so the cost stands in for it.
    least = cost * _FEW_MEMBERS / np.maximum(arranged.members[COUNT], _FEW_MEMBERS)
    radii = np.maximum(arranged.members[MEDIAN], least)[:, None] * fit.frame.scale
    if len(plan.features) > 2:  # Radii grow with every feature, and the distance that parts two clusters does not.
        radii *= math.sqrt(2 / len(plan.features))
    points, seen = fit.solved.points, identity.Sighting(arranged.centers, radii, window)
    nearest_before, _ = assign(points.means, fit.start)
    shared = identity.shared_weights(points.shares, arranged.nearest, nearest_before, len(radii), len(fit.start))
    before = memory.last.centers if memory.last else plan.no_centers
    return identity.name(seen, shared, before, *_known(plan, memory, window), memory.next_id)


def _known(plan: Plan, memory: Memory, window: int) -> tuple[Floats, Floats]:
    """The last result's clusters, and the catalogue's."""
    last, catalogue = memory.last, memory.catalogue.clusters if memory.catalogue else plan.no_clusters
    if last is None:
        return plan.no_clusters, catalogue
    if last.clusters is not None:
        return last.clusters, catalogue
    # It was stored without radii. Wide ones let its ids go on.
    width = np.ptp(last.centers / last.scale, axis=0).max() / len(last.ids) or 1.0
    radii = np.tile(width * last.scale, (len(last.ids), 1))
    return identity.newborn(last.ids, identity.Sighting(last.centers, radii, window)), catalogue


def _catalogue_of(clusters: Floats, memory: Memory) -> Catalogue | None:
    """The same object while it is unchanged, so that it is not stored again."""
    if memory.catalogue and memory.catalogue.clusters is clusters:
        return memory.catalogue
    return Catalogue(clusters) if len(clusters) else None


def after_empty(plan: Plan, memory: Memory, window: int) -> Memory:
    last, catalogue = _known(plan, memory, window)
    return Memory(None, _catalogue_of(identity.revised(catalogue, last, plan.no_clusters), memory), memory.next_id)


def _stray_distance(fit: Fit) -> float:
    if fit.strays is None:
        return math.inf
    return math.sqrt(assign(_scaled_means(fit.strays, fit).T.copy(), fit.solved.solution.centers)[1].min()) / 2


def _scaled_means(groups: Floats, fit: Fit) -> Floats:
    return (groups[:, 1:-1] - fit.origin) / fit.frame.scale


def _holdout_cost(fit: Fit, arrivals: change.Arrivals) -> float | None:
    """In this result's scale, and without its strays."""
    origin, scale = fit.origin, fit.frame.scale
    if fit.strays is None and scale.tolist() == arrivals.scale.tolist():
        return arrivals.cost
    means, shares, variances = standardise(arrivals.cells, origin, scale)
    _, cost, distances = members.costs(shares, variances, assign(means, fit.start)[1])
    if fit.strays is None:
        return cost
    own = fit.solved.solution.centers
    is_kept = assign(means, np.vstack((own, _scaled_means(fit.strays, fit))))[0] < len(own)
    return float(np.average(distances[is_kept], weights=shares[is_kept])) if is_kept.any() else None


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
        space=plan.space,
    )


class _Arranged(NamedTuple):
    """The centers that have members, heaviest first."""

    centers: Floats
    scaled: Floats
    members: Floats
    nearest: Ints
    """For each cell."""


@kernel
def _arrange(
    table: Floats, scaled: Floats, nearest: Ints, cells: Floats, origin: Floats, scale: Floats
) -> tuple[Floats, Floats, Floats, Ints]:
    weights, d = table[WEIGHT].copy(), len(origin)
    count, places = np.count_nonzero(weights), np.zeros(len(scaled), np.int64)
    centers, ordered, columns = np.empty((count, d)), np.empty((count, d)), np.empty((len(table), count))
    for place in range(count):
        center = np.argmax(weights)
        weights[center], places[center] = 0.0, place
        for row in range(len(table)):
            columns[row, place] = table[row, center]
        cell = int(table[EXACT_CELL, center])
        for j in range(d):
            ordered[place, j] = scaled[center, j]
            # A center on a tuple is published as that tuple, to the last digit.
            centers[place, j] = cells[cell, 1 + j] if cell >= 0 else origin[j] + scaled[center, j] * scale[j]
    renumbered = np.empty(len(nearest), np.int64)
    for i in range(len(nearest)):
        renumbered[i] = places[np.uint64(nearest[i])]
    return centers, ordered, columns, renumbered


@kernel
def _drifts(centers: Floats, before: Floats, matches: Ints) -> Floats:
    drifts = np.zeros(len(centers))
    for center in range(len(centers)):
        for j in range(0 if matches[center] == NEW else centers.shape[1]):
            drifts[center] += (centers[center, j] - before[matches[center], j]) ** 2
        drifts[center] **= 0.5
    return drifts


def _reported(plan: Plan, groups: Floats, scale: Floats, weight: float) -> list[Stray]:
    """The heaviest groups. Any others are counted with the nearest of those."""
    means = groups[:, 1:-1]
    nearest, _ = assign((means / scale).T.copy(), means[:MAX_REPORTED] / scale)
    nearest[:MAX_REPORTED] = np.arange(min(len(means), MAX_REPORTED))
    counts, weights = np.bincount(nearest, groups[:, -1]).tolist(), np.bincount(nearest, groups[:, 0]).tolist()
    positions = plan.space.restore(means[:MAX_REPORTED].copy())
    strays = [Stray(place, round(n), own / weight) for place, n, own in zip(positions, counts, weights, strict=True)]
    return sorted(strays, key=lambda stray: -stray.share)


def _cost_shares(plan: Plan, fit: Fit) -> Floats:
    solved, centers = fit.solved, fit.solved.solution.centers
    if plan.radius:
        parts = geo.cost_by_direction(*solved.points, centers, solved.nearest, solved.distances)
    else:
        parts = members.cost_by_feature(
            solved.cells, solved.points.means, fit.frame.scale, centers, solved.nearest, solved.distances
        )
        parts = plan.space.sum_by_feature(parts)
    return parts / (sum(parts.tolist()) or 1.0)
