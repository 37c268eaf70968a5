"""The certain lower bound. For any prices λ, optimum ≥ Σ wᵢ λᵢ − k · (the largest gain of one center)."""

import math
from typing import NamedTuple

import numpy as np

from gridmedian.arrays import Floats, Ints, kernel
from gridmedian.kmedian.certificate.boxes import bound_gain, largest_gain_on_means
from gridmedian.kmedian.certificate.effort import Effort
from gridmedian.kmedian.certificate.groups import ALONG, INNER, PRICE, REACH, SHARE, regroup
from gridmedian.kmedian.certificate.markups import Markups
from gridmedian.kmedian.certificate.prices import MAX_PRICE, raise_prices
from gridmedian.kmedian.points import Points
from gridmedian.kmedian.search import assign

# Below this, the squares of distances that matter could underflow.
_LEAST_COST = 1e-100
_EPSILON = float(np.finfo(np.float64).eps)
_CAPPED_STEPS = 25
# Later rounds start this far along from bold steps to careful ones.
_RESUMED = 0.5


class Certificate(NamedTuple):
    lower: float
    markups: Markups | None = None


def certify(points: Points, centers: Floats, k: int, effort: Effort, last: Markups | None = None) -> Certificate:
    """A proven lower bound on the weighted mean distance from the cells' tuples to any k centers.

    The `centers` (m, d) and the `last` markups only guide it: poor ones loosen the bound, and never make it false.
    """
    if len(points.shares) <= k:
        return Certificate(0.0)
    groups = regroup(points, effort.groups)
    owners, squared = assign(groups.means, centers)
    cost, of_means, spread = _costs(groups.shares, squared, groups.deviations)
    hope_on_means = of_means / math.sqrt(2) - spread
    if not _LEAST_COST <= cost < np.inf or (hope_on_means <= 0 and not effort.box_work):
        return Certificate(0.0)
    terms = _first_terms(groups.shares, groups.along, groups.inner, groups.reach, owners, squared, cost, k)
    places, lower = _in_costs(np.hstack([groups.means, centers.T]), cost), 0.0
    guesses, markups = terms[PRICE].copy(), None
    if last:
        terms[PRICE] = np.minimum(guesses * last.at(groups.means), MAX_PRICE)
    if effort.box_work:
        deviations = np.minimum(groups.deviations, MAX_PRICE * cost) / cost
        lower = cost * _bound_anywhere(_turned(places, groups.shares), terms, deviations, k, effort)
        markups = Markups(groups.means.T.copy(), terms[PRICE] / guesses)
    if hope_on_means > lower:
        on_means = _bound_on_means(places, terms, k, effort.steps[0], MAX_PRICE)
        lower = max(lower, cost * on_means / math.sqrt(2) - spread)
    return Certificate(max(lower - groups.drift - groups.rounding * (lower + spread), 0.0), markups)


def capped_lower_on_points(points: Floats, shares: Floats, centers: Floats, k: int, cap: float) -> float:
    """A bound on the cost of any k of these points (d, n) as centers, if no distance counts for more than `cap`."""
    if cap < _LEAST_COST:
        return 0.0
    (owners, squared), nothing = assign(points, centers), np.zeros(len(shares))
    terms = _first_terms(shares, nothing, nothing, nothing, owners, squared, cap, k)
    terms[PRICE] = np.minimum(terms[PRICE], 1.0)
    return cap * _bound_on_means(_in_costs(points, cap), terms, k, _CAPPED_STEPS, 1.0)


@kernel
def _costs(shares: Floats, squared: Floats, deviations: Floats) -> tuple[float, float, float]:
    """About that of the tuples; that of the means; and the mean deviation."""
    cost, of_means, spread = 0.0, 0.0, 0.0
    for i in range(len(shares)):
        cost += shares[i] * math.sqrt(squared[i] + deviations[i] ** 2)
        of_means += shares[i] * math.sqrt(squared[i])
        spread += shares[i] * deviations[i]
    return cost, of_means, spread


@kernel
def _first_terms(
    shares: Floats, along: Floats, inner: Floats, reach: Floats, owners: Ints, squared: Floats, cost: float, k: int
) -> Floats:
    """In units of the cost. Each center starts by gaining about half of cost / k, and no group alone much more."""
    terms, weights = np.empty((5, len(shares))), np.zeros(owners.max() + 1)
    for i in range(len(shares)):
        weights[owners[i]] += shares[i]
    for i in range(len(shares)):
        terms[SHARE, i], terms[ALONG, i] = shares[i], along[i] / cost
        terms[INNER, i], terms[REACH, i] = inner[i] / cost, reach[i] / cost
        if not terms[REACH, i] <= MAX_PRICE:  # Then the plain form must serve everywhere.
            terms[INNER, i], terms[REACH, i] = terms[ALONG, i], 0.0
        price = math.sqrt(squared[i] + along[i] ** 2) / cost + 1 / (2 * k * weights[owners[i]])
        terms[PRICE, i] = min(price, 2 / (k * shares[i]), MAX_PRICE)
    return terms


def _in_costs(points: Floats, cost: float) -> Floats:
    """The points (d, n) near the origin and in units of `cost`, with gaps that no price spans shortened on each axis.

    That puts no two places further apart, so it only raises gains. It removes offsets and wild values, which
    would swamp the rounding allowance and cost the search hundreds of halvings.
    """
    if np.abs(offsets := points - points[:, :1]).max() <= MAX_PRICE * cost:
        return offsets / cost
    order = np.argsort(points, axis=1)
    ranked = np.take_along_axis(points, order, axis=1)
    gaps = np.minimum(np.diff(ranked, axis=1, prepend=ranked[:, :1]), 2 * MAX_PRICE * cost) / cost
    closed = np.empty(points.shape)
    np.put_along_axis(closed, order, gaps.cumsum(axis=1), axis=1)
    return closed


def _turned(places: Floats, shares: Floats) -> Floats:
    """To the principal axes of the groups. Boxes fit a flat cloud, such as a patch of the globe, only along those."""
    if len(places) < 3:
        return places
    means = places[:, : len(shares)]
    offsets = means - (means @ shares)[:, None]
    return np.asarray(np.linalg.eigh((offsets * shares) @ offsets.T)[1].T @ places)


def _bound_anywhere(places: Floats, terms: Floats, deviations: Floats, k: int, effort: Effort) -> float:
    """A bound on the tuples' optimum. Places where the search finds high gains become further sites."""
    n = terms.shape[1]
    means, site_count = places[:, :n].copy(), min(effort.sites, n)
    sites = np.hstack([means.take(np.arange(site_count) * n // site_count, axis=1), places[:, n:]])
    charges, lower = _charge_wide_groups(places, terms, deviations), 0.0
    for turn, steps in enumerate(effort.steps):
        top = raise_prices(sites, means, terms, k, steps, _RESUMED if turn else 0.0, MAX_PRICE)
        paid = float(terms[SHARE] @ np.maximum(terms[PRICE] - charges, 0))
        if paid <= k * top:
            break
        bound, middles, gains = bound_gain(means, terms, top, effort.tolerance / k, effort.box_work)
        lower = max(lower, paid - k * bound - _allowance(places, terms, k))
        if turn + 1 == len(effort.steps) or k * (gains.max() - top) < effort.tolerance:
            break
        found = np.flatnonzero(gains > top)
        sites = np.hstack([sites, middles[found[:: 1 + 2 * len(found) // site_count]].T]).copy()
    return lower


@kernel
def _charge_wide_groups(places: Floats, terms: Floats, deviations: Floats) -> Floats:
    """A group that is wide, or near many centers, loses less as a point that is charged its deviation."""
    n = len(deviations)
    charges = np.zeros(n)
    for i in range(n):
        loss = 0.0
        for center in range(n, places.shape[1] if terms[ALONG, i] > 0 else n):
            squared = 0.0
            for j in range(len(places)):
                squared += (places[j, i] - places[j, center]) ** 2
            z = terms[PRICE, i] - math.sqrt(squared)
            deviation = terms[ALONG, i] if z > -terms[REACH, i] else terms[INNER, i]
            loss += (math.sqrt(z * z + deviation**2) - abs(z)) / 2
        if loss > deviations[i] or max(deviations[i], terms[ALONG, i]) >= terms[PRICE, i]:
            charges[i], terms[ALONG, i], terms[INNER, i], terms[REACH, i] = deviations[i], 0.0, 0.0, 0.0
    return charges


def _bound_on_means(places: Floats, terms: Floats, k: int, steps: int, most: float) -> float:
    """A bound on the optimum of the groups' means, with centers on those means and distances capped at `most`."""
    means, exact = places[:, : terms.shape[1]].copy(), terms.copy()
    exact[[ALONG, INNER, REACH]] = 0.0
    raise_prices(means, means, exact, k, steps, 0.0, most)
    shares, prices = exact[SHARE], exact[PRICE]
    return float(shares @ prices) - k * largest_gain_on_means(means, shares, prices) - _allowance(places, exact, k)


@kernel
def _allowance(places: Floats, terms: Floats, k: int) -> float:
    """More than the rounding error in Σ wᵢ λᵢ and k gains, at ε/2 a rounding.

    Nothing in a group's term exceeds its share of λ + σ + reach + twice the diagonal. Sums of n terms, in any order,
    come twice into a gain and once into the closed gaps. A term, and the turn to the principal axes, take under 20d²
    roundings. Nested boxes and their planes stray by a rounding of the diagonal at each of under 60 halvings an axis.
    """
    d, n = places.shape
    magnitude = 4 * math.sqrt(d) * np.abs(places).max()
    for i in range(terms.shape[1]):
        magnitude += terms[SHARE, i] * (terms[PRICE, i] + terms[ALONG, i] + terms[REACH, i])
    return float((k + 1) * (3 * n + 20 * d * d + 120 * d + 80) * _EPSILON * magnitude)
