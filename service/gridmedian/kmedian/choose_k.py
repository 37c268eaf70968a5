"""How many clusters a window has. docs/algorithm.md describes the method."""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from gridmedian.arrays import Floats, inlined, summing_kernel
from gridmedian.kmedian.points import Points, coarsen
from gridmedian.kmedian.search import relax, search

_GROUPS_PER_CENTER, _MOST_GROUPS = 32, 8000
_TUPLES_PER_CENTER = 6
# The sweep starts this much above the most that may be chosen, so that every cluster has a center.
_SURPLUS = 1.25
_STEPS, _TRIALS = 12, 4
# Density is read at these places on the way from a center to its neighbour, each this far to either side.
_PLACES, _BAND = (0.0, 0.35, 0.5, 0.65, 1.0), 0.2
_CYLINDER_RADII = 1.5
# A parabola's variance is a fifth of its half width squared. Half as much again keeps uniform noise smooth.
_SMEAR = 7.5
_LEAST_STEPS = 6


class Window(NamedTuple):
    points: Points
    tuples: float
    """How many of equal weight would tell as much."""
    resolution: Floats
    """Of each feature, scaled."""


class Stance(msgspec.Struct, frozen=True, gc=False):
    """How ready a key is to change its k. Both are numbers of windows."""

    open_until: int
    """The stream's start, or its last shift, is still in view up to here."""
    doubted_since: int | None = None


class Pace(NamedTuple):
    window: int
    turnover: int
    """How many steps it takes to replace what a window holds."""


class _Evidence(NamedTuple):
    """What makes a dip between two centers."""

    depth: float
    """Its density is at most this share of that at the lesser center,"""
    deviations: float
    """and lower by this many standard deviations of their counts."""


# A k needs more to be chosen than to be kept, so that noise does not flip it.
_BEYOND_DOUBT, _TO_CHOOSE, _TO_KEEP = _Evidence(0.2, 4.0), _Evidence(0.65, 3.3), _Evidence(0.8, 2.0)
_PATIENCE = 4  # turnovers
_SILHOUETTE_MARGIN = 0.02
# One more center must raise the silhouette by this over k. A true one raises it by several times that.
_PRICE = 0.03


class _Trial(NamedTuple):
    centers: Floats
    silhouette: float
    """The mean of 1 − d₁/d₂, of the distances to the nearest and the second-nearest center."""
    peaks: Floats
    dips: Floats
    """Per center, in tuples."""
    cheapest: int
    """The center that would be missed least."""

    def apart(self, evidence: _Evidence) -> float:
        """The share of the centers that a dip parts from their nearest neighbour."""
        is_deep = self.dips <= evidence.depth * self.peaks
        is_sure = self.peaks - self.dips > evidence.deviations * np.sqrt(self.peaks + self.dips)
        return float(np.count_nonzero(is_deep & is_sure) / len(self.centers))


def resolution_of(values: Floats) -> float:
    """The step of a feature that is read in whole steps, or else 0. A few distinct values are modes, not steps."""
    gaps = np.diff(np.unique(values))
    return float(gaps.min()) if len(gaps) >= _LEAST_STEPS and np.median(gaps) < 1.01 * gaps.min() else 0.0


def choose_centers(window: Window, last: Floats, most: int, stance: Stance, pace: Pace) -> tuple[Floats, Stance]:
    """One center for each cluster. In a stream that has not changed, k changes only for strong or lasting reasons."""
    sweep = _Sweep(window, most, pace.window)
    best = sweep.best()
    if 0 < len(last) <= most:
        if sweep.bears_out(last, best):
            return last, Stance(stance.open_until)
        doubted_since = pace.window if stance.doubted_since is None else stance.doubted_since
        has_lasted = pace.window - doubted_since >= _PATIENCE * pace.turnover
        is_plain = sweep.most_apart(_BEYOND_DOUBT) > len(last)
        if not (has_lasted or is_plain or pace.window <= stance.open_until):
            return last, Stance(stance.open_until, doubted_since)
    return best.centers if best else sweep.one_center, Stance(stance.open_until)


class _Sweep:
    """Centers for every k, found by taking them away one at a time."""

    def __init__(self, window: Window, most: int, seed: int) -> None:
        first = max(min(math.ceil(_SURPLUS * most) + 1, int(window.tuples / _TUPLES_PER_CENTER)), 1)
        groups = Points(*coarsen(*window.points, min(64 + _GROUPS_PER_CENTER * first, _MOST_GROUPS)))
        self._window, self._trials = window._replace(points=groups), list[_Trial]()
        centers = search(*groups, np.empty((0, len(groups.means))), first, 1e-3, _TRIALS, seed)[0]
        while len(centers) > 1:
            trial = _try(self._window, centers)
            if len(centers) <= most:
                self._trials.append(trial)
            centers = _settled(groups, np.delete(centers, trial.cheapest, axis=0))
        self.one_center = centers

    def most_apart(self, evidence: _Evidence) -> int:
        """The largest k at which every center is parted from its neighbour."""
        return max((len(trial.centers) for trial in self._trials if trial.apart(evidence) == 1), default=1)

    def best(self) -> _Trial | None:
        """None if it is all one cluster."""
        # The silhouette alone would merge two clusters for the sake of a third that is far from both.
        least = self.most_apart(_TO_CHOOSE)
        plausible = [one for one in self._trials if len(one.centers) >= least and one.apart(_TO_CHOOSE) >= 0.5]
        return max(plausible, key=lambda one: one.silhouette - _PRICE * math.log(len(one.centers)), default=None)

    def bears_out(self, last: Floats, best: _Trial | None) -> bool:
        """Whether their number will still do."""
        k, best_k = len(last), len(best.centers) if best else 1
        if k == best_k or k < max(self.most_apart(_TO_CHOOSE), 2):
            return k == best_k
        own = _try(self._window, _settled(self._window.points, last))
        for trial in (own, *(one for one in self._trials if len(one.centers) == k)):
            is_as_good = best is None or trial.silhouette >= best.silhouette - _SILHOUETTE_MARGIN
            apart = trial.apart(_TO_KEEP)
            if k < best_k and is_as_good and apart >= 0.5:
                return True
            # More centers than the best need more clusters to show for them.
            has_more = best is None or round(apart * k) > round(best.apart(_TO_CHOOSE) * best_k)
            if k > best_k and has_more and (apart == 1 or (is_as_good and apart >= 0.5)):
                return True
        return False


def _settled(groups: Points, centers: Floats) -> Floats:
    return relax(*groups, centers, 0.0, _STEPS, 1e-3 / len(centers), np.inf)[0]


def _try(window: Window, centers: Floats) -> _Trial:
    groups, tuples, resolution = window
    table = _squared_distances(groups.means, centers)
    silhouette, radii, losses = _describe(table, groups.shares, groups.variances)
    peaks, dips = _densities(table, groups.shares, groups.variances, centers, radii, resolution)
    return _Trial(centers, silhouette, tuples * peaks, tuples * dips, int(losses.argmin()))


@summing_kernel
def _squared_distances(means: Floats, centers: Floats) -> Floats:
    table = np.zeros((len(centers), means.shape[1]))
    for center in range(len(centers)):
        for j in range(len(means)):
            position = centers[center, j]
            for i in range(means.shape[1]):
                table[center, i] += (means[j, i] - position) ** 2
    return table


@summing_kernel
def _describe(table: Floats, shares: Floats, variances: Floats) -> tuple[float, Floats, Floats]:
    """The silhouette; and per center, its members' mean distance and what they would lose without it."""
    k, n = table.shape
    nearest, first, second = np.zeros(n, np.int64), np.full(n, np.inf), np.full(n, np.inf)
    for center in range(k):
        for i in range(n):
            nearest[i] = center if table[center, i] < first[i] else nearest[i]
            second[i] = min(second[i], max(table[center, i], first[i]))
            first[i] = min(table[center, i], first[i])
    silhouette, weights, radii, losses = 0.0, np.zeros(k), np.zeros(k), np.zeros(k)
    for i in range(n):
        near, next_near = math.sqrt(first[i] + variances[i]), math.sqrt(second[i] + variances[i])
        silhouette += shares[i] * (1 - near / next_near) if next_near > 0 else 0.0
        weights[nearest[i]] += shares[i]
        radii[nearest[i]] += shares[i] * near
        losses[nearest[i]] += shares[i] * (next_near - near)
    for center in range(k):
        radii[center] /= max(weights[center], 1e-300)
    return silhouette, radii, losses


@summing_kernel
def _densities(
    table: Floats, shares: Floats, variances: Floats, centers: Floats, radii: Floats, resolution: Floats
) -> tuple[Floats, Floats]:
    """Along a cylinder from each center to its nearest neighbour: the weight at the lighter end, and the least between.

    Within one blob or a uniform cloud there is no dip along any cylinder, however many features there are.
    Each group is smeared over its own width and the resolution, or the gaps between means would pass for dips.
    """
    (k, n), d = table.shape, centers.shape[1]
    peaks, dips, bands = np.zeros(k), np.zeros(k), np.empty(len(_PLACES))
    along, heights, narrowness = np.empty(n), np.empty(n), np.empty(n)
    for center in range(k):
        neighbour, squared_length = _neighbour(centers, center)
        if squared_length == 0:
            continue
        inverse, blur = 1 / squared_length, 0.0
        for j in range(d):
            blur += (resolution[j] * (centers[center, j] - centers[neighbour, j])) ** 2 * inverse
        squared_radius = (_CYLINDER_RADII * max(radii[center], radii[neighbour])) ** 2 + 1e-9 * squared_length
        lengthwise, in_all = 0.0, 1e-300
        for i in range(n):
            along[i] = 0.5 + 0.5 * (table[center, i] - table[neighbour, i]) * inverse
            is_inside = table[center, i] - along[i] ** 2 * squared_length <= squared_radius
            heights[i] = shares[i] * _BAND if is_inside and -0.5 < along[i] < 1.5 else 0.0
            lengthwise += heights[i] * min(along[i] ** 2, (along[i] - 1) ** 2) * squared_length
            in_all += heights[i] * min(table[center, i], table[neighbour, i])
        # Groups are taken to be as long in this direction as the clusters are.
        smear = _SMEAR * max(lengthwise / in_all, 1 / d)
        for i in range(n):
            narrowness[i] = 1 / (_BAND**2 + (smear * variances[i] + 2 * blur) * inverse)
            heights[i] *= math.sqrt(narrowness[i])
        for band in range(len(_PLACES)):
            weight, place = 0.0, _PLACES[band]
            for i in range(n):
                weight += heights[i] * max(1 - (along[i] - place) ** 2 * narrowness[i], 0.0)
            bands[band] = weight
        peaks[center], dips[center] = min(bands[0], bands[4]), min(bands[1], bands[2], bands[3])
    return peaks, dips


@inlined
def _neighbour(centers: Floats, center: int) -> tuple[int, float]:
    """The nearest other center, and the squared distance to it."""
    neighbour, least = 0, np.inf
    for other in range(len(centers)):
        squared = 0.0
        for j in range(centers.shape[1]):
            squared += (centers[center, j] - centers[other, j]) ** 2
        if other != center and squared < least:
            neighbour, least = other, squared
    return neighbour, least
