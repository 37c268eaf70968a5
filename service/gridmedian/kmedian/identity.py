"""Which cluster each center stands for: one of the last result, one from before that, or a new one.

Each cluster has a *home*, which is where it has lately been on average. docs/results.md states the rules.
"""

from typing import NamedTuple

import msgspec
import numpy as np

from gridmedian.arrays import Floats, Ints, inlined, kernel

NEW = -1
# Less overlap than this is a border that shifted, not a cluster that lived on.
_LEAST_SHARED = 0.25
# Distances are in radii. A step is a glide or a leap, and beyond that it leads to another cluster.
_GLIDE, _LEAP = 0.5, 4.5
# A cluster is at home this near to it. A leap may end further off, by a multiple of its usual distance from home.
_HOME_REACH, _ROAMING_FACTOR, _FIRST_ROAMING = 2.5, 2.25, 1.6
# What home and the distance from it are averaged over. These were tuned on taxi pickups in hourly windows.
_HOME_STEPS, _ROAMING_STEPS = 256, 32
_INCUMBENCY = 2.0
_REMEMBERED_PER_CENTER, _LEAST_REMEMBERED = 24, 32
# When the catalogue is full, each step that a cluster lived keeps it for so many more, up to a limit.
_STEPS_PER_STEP_LIVED, _LONGEST_LIFE = 8, 500

# A cluster is a row of these, then its home, and then its usual radius in the units of each feature.
ID, LIVED, ROAMING, LAST_WINDOW = range(4)
_HOME = 4


class Catalogue(msgspec.Struct, frozen=True, gc=False):
    """Clusters that have ended."""

    clusters: Floats


class Names(NamedTuple):
    clusters: Floats
    """A row for each center."""
    catalogue: Floats
    matches: Ints
    """The row of the last result's clusters that each center continues, or NEW."""
    next_id: int


class Sighting(NamedTuple):
    """One result's centers, as embedded by the plan and not scaled."""

    centers: Floats
    radii: Floats
    """For each center, in the units of each feature."""
    window: int


def no_clusters(d: int) -> Floats:
    return np.empty((0, _HOME + 2 * d))


def newborn(ids: Ints, seen: Sighting) -> Floats:
    return np.column_stack((ids, np.tile([1, _FIRST_ROAMING, seen.window], (len(ids), 1)), seen.centers, seen.radii))


def name(seen: Sighting, shared: Floats, before: Floats, last: Floats, catalogue: Floats, next_id: int) -> Names:
    """`last` are the last result's clusters, `before` their centers, and `shared` their overlap with the new ones."""
    matches, is_contested = _best_overlaps(seen.centers, seen.radii, before, last, shared)
    if is_contested:
        from scipy.optimize import linear_sum_assignment  # a slow import that many runs never need

        centers, olds = linear_sum_assignment(shared, maximize=True)
        matches[:] = NEW
        matches[centers] = np.where(shared[centers, olds] > 0, olds, NEW)
    returns = _recognise(seen.centers, seen.radii, last, catalogue, matches)
    clusters, next_id = _follow(*seen, last, catalogue, matches, returns, next_id)
    return Names(clusters, revised(catalogue, last, clusters), matches, next_id)


def revised(catalogue: Floats, last: Floats, current: Floats) -> Floats:
    """With the clusters that have ended, and without those that have returned. The same array if there are none."""
    if set(last[:, ID].tolist()) == set(current[:, ID].tolist()):
        return catalogue
    most = max(_REMEMBERED_PER_CENTER * max(len(last), len(current)), _LEAST_REMEMBERED)
    return _worth_keeping(np.concatenate((catalogue, last)), current, most)


@kernel
def _worth_keeping(known: Floats, current: Floats, most: int) -> Floats:
    dues, count = np.empty(len(known)), len(known)
    for row in range(len(known)):
        dues[row] = known[row, LAST_WINDOW] + _STEPS_PER_STEP_LIVED * min(known[row, LIVED], _LONGEST_LIFE)
        for center in range(len(current)):
            if current[center, ID] == known[row, ID]:
                dues[row], count = np.inf, count - 1
    for _ in range(count - most):
        dues[np.argmin(dues)] = np.inf
    kept, place = np.empty((min(count, most), known.shape[1])), 0
    for row in range(len(known)):
        if dues[row] < np.inf:
            for column in range(known.shape[1]):
                kept[place, column] = known[row, column]
            place += 1
    return kept


@inlined
def _apart(centers: Floats, radii: Floats, center: int, places: Floats, first: int, known: Floats, row: int) -> float:
    """From a center to places[row, first:], by the geometric mean of the two radii, or a third of the larger."""
    squared, d = 0.0, centers.shape[1]
    for j in range(d):
        offset, one, other = centers[center, j] - places[row, first + j], radii[center, j], known[row, _HOME + d + j]
        squared += offset**2 / max(one * other, (max(one, other) / 3) ** 2) if offset else 0.0
    return float(np.sqrt(squared))


@kernel
def _from_home(centers: Floats, radii: Floats, center: int, known: Floats, row: int) -> float:
    return _apart(centers, radii, center, known, _HOME, known, row)


@kernel
def _may_continue(
    centers: Floats, radii: Floats, center: int, before: Floats, last: Floats, old: int, overlap: float
) -> bool:
    """A center may glide anywhere, and leap to its home. Further off, a leap must take its members along."""
    step, away = _apart(centers, radii, center, before, 0, last, old), _from_home(centers, radii, center, last, old)
    reach = max(_HOME_REACH, 1 + _ROAMING_FACTOR * last[old, ROAMING])
    is_short_leap = step <= _LEAP and overlap >= _LEAST_SHARED and away <= reach
    return bool(step <= _GLIDE or away <= _HOME_REACH / 2 or is_short_leap)


@kernel
def shared_weights(shares: Floats, nearest: Ints, nearest_before: Ints, k: int, k_before: int) -> Floats:
    shared = np.zeros((k, k_before))
    for i in range(len(shares) if k_before else 0):
        shared[np.uint64(nearest[i]), np.uint64(nearest_before[i])] += shares[i]
    return shared


@kernel
def _best_overlaps(centers: Floats, radii: Floats, before: Floats, last: Floats, shared: Floats) -> tuple[Ints, bool]:
    """Each center's best match, and whether two want the same one. Pairs that cannot match are zeroed in `shared`.

    Some old center is nearest to a new cluster however far off that is, so a pair must also be within reach.
    """
    k, k_before = shared.shape
    weights, old_weights = np.zeros(k), np.zeros(k_before)
    for center in range(k):
        for old in range(k_before):
            weights[center] += shared[center, old]
            old_weights[old] += shared[center, old]
    matches, taken, is_contested = np.full(k, NEW), np.zeros(k_before, np.bool_), False
    for center in range(k):
        most = 0.0
        for old in range(k_before):
            overlap = shared[center, old] / max(weights[center], old_weights[old])
            if not (overlap > 0 and _may_continue(centers, radii, center, before, last, old, overlap)):
                shared[center, old] = 0.0
            elif shared[center, old] > most:
                most, matches[center] = shared[center, old], old
        if matches[center] != NEW:
            is_contested |= taken[matches[center]]
            taken[matches[center]] = True
    return matches, is_contested


@kernel
def _recognise(centers: Floats, radii: Floats, last: Floats, catalogue: Floats, matches: Ints) -> Ints:
    """The row of the catalogue that each center is, or NEW. Heavier centers choose first.

    The longer a cluster lived and the nearer its home, the stronger its claim. It even overrules `matches`, where a
    much younger center has come into its home.
    """
    returns, taken = np.full(len(centers), NEW), np.zeros(len(catalogue), np.bool_)
    for center in range(len(centers)):
        strongest = 0.0 if matches[center] == NEW else _INCUMBENCY * np.sqrt(last[matches[center], LIVED])
        for row in range(len(catalogue)):
            if catalogue[row, LIVED] > strongest**2 and not taken[row]:
                away = _from_home(centers, radii, center, catalogue, row)
                claim = np.sqrt(catalogue[row, LIVED]) * (1 - away / _HOME_REACH)
                if claim > strongest:
                    strongest, returns[center] = claim, row
        if returns[center] != NEW:
            taken[returns[center]], matches[center] = True, NEW
    return returns


@kernel
def _follow(
    centers: Floats,
    radii: Floats,
    window: int,
    last: Floats,
    catalogue: Floats,
    matches: Ints,
    returns: Ints,
    next_id: int,
) -> tuple[Floats, int]:
    """The centers' clusters, brought up to date, and the next free id."""
    k, d = centers.shape
    clusters = np.zeros((k, _HOME + 2 * d))
    for center in range(k):
        known, row = (catalogue, returns[center]) if matches[center] == NEW else (last, matches[center])
        away = _FIRST_ROAMING
        if row == NEW:
            clusters[center, ID], next_id = next_id, next_id + 1
        else:
            away = _from_home(centers, radii, center, known, row)
            for column in range(_HOME + 2 * d):
                clusters[center, column] = known[row, column]
        own = clusters[center]
        own[LIVED], own[LAST_WINDOW] = own[LIVED] + 1, window
        rate = 1 / min(own[LIVED], _HOME_STEPS)
        own[ROAMING] += (away - own[ROAMING]) / min(own[LIVED], _ROAMING_STEPS)
        for j in range(d):
            own[_HOME + j] += rate * (centers[center, j] - own[_HOME + j])
            own[_HOME + d + j] += rate * (radii[center, j] - own[_HOME + d + j])
    return clusters, next_id
