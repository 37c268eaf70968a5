"""How many clusters a window has. docs/algorithm.md describes the method."""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from gridmedian.arrays import Flags, Floats, Ints, kernel, summing_kernel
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
_FEW_LEVELS, _MANY_LEVELS, _TAPERED = 4, 12, 0.1
_MOST_NEIGHBOURS, _NEIGHBOURHOOD = 4, 2.0
# A small cluster of its own outlasts a second center in a large one, unless that saves this many times more.
_WORTH_OF_APART = 4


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
_PATIENCE = 8  # turnovers
_SILHOUETTE_MARGIN = 0.02
# One more center must raise the silhouette by this over k. A true one raises it by several times that.
_PRICE = 0.03


class _Trial(NamedTuple):
    centers: Floats
    silhouette: float
    """The mean of 1 − d₁/d₂, of the distances to the nearest and the second-nearest center."""
    pairs: Ints
    """Of neighbouring centers."""
    peaks: Floats
    dips: Floats
    """Per pair, in tuples."""
    losses: Floats
    """What the cost would rise by without each center."""

    def are_parted(self, evidence: _Evidence) -> Flags:
        """Which pairs have a dip between them."""
        is_deep = self.dips <= evidence.depth * self.peaks
        is_sure = self.peaks - self.dips > evidence.deviations * np.sqrt(self.peaks + self.dips)
        return is_deep & is_sure

    def are_apart(self, evidence: _Evidence) -> Flags:
        """Which centers a dip parts from each of their neighbours."""
        are_apart = np.ones(len(self.centers), np.bool_)
        are_apart[self.pairs[~self.are_parted(evidence)]] = False
        return are_apart

    def apart(self, evidence: _Evidence) -> float:
        return np.count_nonzero(self.are_apart(evidence)) / len(self.centers)

    def is_plausible(self) -> bool:
        """Half of the pairs are clearly parted, and half of the centers have some dip on every side."""
        return bool(self.are_parted(_TO_CHOOSE).mean() >= 0.5 and self.apart(_TO_KEEP) >= 0.5)

    def least_missed(self) -> int:
        return int((self.losses * np.where(self.are_apart(_TO_CHOOSE), _WORTH_OF_APART, 1)).argmin())


def resolution_of(values: Floats) -> float:
    """The step of a feature that is read in whole steps, or else 0. A few values that are all common are modes."""
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < _FEW_LEVELS or (len(levels) < _MANY_LEVELS and counts[[0, -1]].min() > _TAPERED * counts.max()):
        return 0.0
    gaps = np.diff(levels)
    # A change of unit, rounded again, makes some steps half as long.
    return float(np.median(gaps)) if np.median(gaps) < 2.01 * gaps.min() else 0.0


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
        self._joined: set[int] = set()
        centers = search(*groups, np.empty((0, len(groups.means))), first, 1e-3, _TRIALS, seed)[0]
        while len(centers) > 1:
            trial = _try(self._window, centers)
            if len(centers) <= most:
                self._trials.append(trial)
            self._add_joined(trial, most)
            centers = _settled(groups, np.delete(centers, trial.least_missed(), axis=0))
        self.one_center = centers

    def _add_joined(self, trial: _Trial, most: int) -> None:
        """Long clusters side by side are cheaper to cut across than to keep whole, so no step of the sweep has them."""
        are_parted = trial.are_parted(_BEYOND_DOUBT)
        if not are_parted.any():
            return
        labels = _components(len(trial.centers), trial.pairs[~are_parted])
        sizes = np.bincount(labels)
        if 1 < len(sizes) <= min(most, len(labels) // 2) and len(sizes) not in self._joined:
            centers = np.column_stack([np.bincount(labels, column) / sizes for column in trial.centers.T])
            self._joined.add(len(sizes))
            if (joined := _try(self._window, centers)).apart(_BEYOND_DOUBT) == 1:
                self._trials.append(joined)

    def most_apart(self, evidence: _Evidence) -> int:
        """The largest k at which every center is parted from its neighbours."""
        return max((len(trial.centers) for trial in self._trials if trial.apart(evidence) == 1), default=1)

    def best(self) -> _Trial | None:
        """None if it is all one cluster."""
        # The silhouette alone would merge two clusters for the sake of a third that is far from both.
        least = self.most_apart(_TO_CHOOSE)
        plausible = [one for one in self._trials if len(one.centers) >= least and one.is_plausible()]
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


def _components(count: int, links: Ints) -> Ints:
    labels = list(range(count))
    for one, other in links.tolist():
        old, new = labels[one], labels[other]
        labels = [new if label == old else label for label in labels]
    return np.unique(labels, return_inverse=True)[1]


def _settled(groups: Points, centers: Floats) -> Floats:
    return relax(*groups, centers, 0.0, _STEPS, 1e-3 / len(centers), np.inf)[0]


def _try(window: Window, centers: Floats) -> _Trial:
    groups, tuples, resolution = window
    table = _squared_distances(groups.means, centers)
    silhouette, radii, losses = _describe(table, groups.shares, groups.variances)
    pairs = np.ascontiguousarray(_neighbours(_squared_distances(centers.T.copy(), centers)))
    peaks, dips = _densities(table, groups.shares, groups.variances, centers, pairs, radii, resolution)
    return _Trial(centers, silhouette, pairs, tuples * peaks, tuples * dips, losses)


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
    table: Floats, shares: Floats, variances: Floats, centers: Floats, pairs: Ints, radii: Floats, resolution: Floats
) -> tuple[Floats, Floats]:
    """Along a cylinder between each pair of centers: the weight at the lighter end, and the least between.

    Within one blob or a uniform cloud there is no dip along any cylinder, however many features there are.
    Each group is smeared over its own width and the resolution, or the gaps between means would pass for dips.
    """
    n, d = table.shape[1], centers.shape[1]
    peaks, dips, bands = np.zeros(len(pairs)), np.zeros(len(pairs)), np.empty(len(_PLACES))
    along, heights, narrowness = np.empty(n), np.empty(n), np.empty(n)
    for pair in range(len(pairs)):
        one, other, squared_length, blur = pairs[pair, 0], pairs[pair, 1], 0.0, 0.0
        for j in range(d):
            squared_length += (centers[one, j] - centers[other, j]) ** 2
            blur += (resolution[j] * (centers[one, j] - centers[other, j])) ** 2
        if squared_length == 0:
            continue
        inverse, lengthwise, in_all = 1 / squared_length, 0.0, 1e-300
        squared_radius = (_CYLINDER_RADII * max(radii[one], radii[other])) ** 2 + 1e-9 * squared_length
        for i in range(n):
            along[i] = 0.5 + 0.5 * (table[one, i] - table[other, i]) * inverse
            is_inside = table[one, i] - along[i] ** 2 * squared_length <= squared_radius
            heights[i] = shares[i] * _BAND * (is_inside & (abs(along[i] - 0.5) < 1))
            lengthwise += heights[i] * min(along[i] ** 2, (along[i] - 1) ** 2) * squared_length
            in_all += heights[i] * min(table[one, i], table[other, i])
        # Groups are taken to be as long in this direction as the clusters are.
        smear = _SMEAR * max(lengthwise / in_all, 1 / d)
        for i in range(n):
            narrowness[i] = 1 / (_BAND**2 + (smear * variances[i] + 2 * blur * inverse) * inverse)
            heights[i] *= math.sqrt(narrowness[i])
        for band in range(len(_PLACES)):
            weight, place = 0.0, _PLACES[band]
            for i in range(n):
                weight += heights[i] * max(1 - (along[i] - place) ** 2 * narrowness[i], 0.0)
            bands[band] = weight
        peaks[pair], dips[pair] = min(bands[0], bands[4]), min(bands[1], bands[2], bands[3])
    return peaks, dips


@kernel
def _neighbours(squared: Floats) -> Ints:
    """Pairs of centers: each with its nearest few, unless a third lies between them or they are much farther."""
    k = len(squared)
    is_pair = np.zeros((k, k), np.bool_)
    for one in range(k):
        left = squared[one].copy()
        left[one] = np.inf
        limit = _NEIGHBOURHOOD**2 * left.min()
        for _ in range(min(_MOST_NEIGHBOURS, k - 1)):
            other, is_clear = int(np.argmin(left)), True
            for third in range(k):
                is_clear &= squared[one, third] + squared[other, third] >= squared[one, other]
            is_pair[min(one, other), max(one, other)] |= is_clear and left[other] <= limit
            left[other] = np.inf
    return np.argwhere(is_pair)
