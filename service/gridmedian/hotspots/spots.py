"""From hot patches to spots: which patches are neighbours, which spot they carry on, and where that is."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from gridmedian.arrays import Floats, Ints, kernel
from gridmedian.hotspots.tree import Tree, boxes_of

# Two boxes that are filled evenly meet at √3 deviations, so this also bridges a small gap.
_REACH_IN_DEVIATIONS, _OVERHANG_IN_DEVIATIONS = 2.5, 0.3
# Where most tuples are on exact points, each reaches within its box over this share of the stream's width.
_LEAST_REACH = 0.02
_FAR_IN_WIDTHS = 3
_SHARE_IN_RADIUS = 0.9
_MEDIAN_STEPS, _NEGLIGIBLE = 12, 1e-9


class Extent(msgspec.Struct, frozen=True):
    position: Floats
    radius: float
    count: float
    tick: int


class Spot(msgspec.Struct, frozen=True):
    """As it was at the last review."""

    id: int
    started: int
    """As a tick."""
    reaches: Floats
    """(patches, 2, d): low and high corners."""
    patches: Floats
    """As a cell each."""
    leaves: Ints
    expected: float
    extent: Extent
    published: Extent


class Group(NamedTuple):
    spots: list[Spot]
    """Oldest first."""
    patches: Ints


def reaches_of(pooled: Floats, tree: Tree, nodes: Ints) -> Floats:
    """(patches, 2, d): patches whose reaches overlap are neighbours."""
    return _reaches(pooled, boxes_of(tree.nodes, nodes, len(tree.scale)), _LEAST_REACH * tree.scale)


@kernel
def _reaches(pooled: Floats, boxes: Floats, least: Floats) -> Floats:
    d, reaches, on_points = len(least), np.empty(boxes.shape), 0.0
    for patch in range(len(pooled)):
        if not pooled[patch, 1 + d : -1].any():
            on_points += pooled[patch, 0]
    if 2 * on_points < pooled[:, 0].sum():
        least = np.zeros(d)
    for patch in range(len(pooled)):
        for j in range(d):
            mean = pooled[patch, 1 + j]
            deviation = np.sqrt(pooled[patch, 1 + d + j] / pooled[patch, 0])
            reach = _REACH_IN_DEVIATIONS * deviation if deviation else least[j]
            overhang = _OVERHANG_IN_DEVIATIONS * deviation
            reaches[patch, 0, j] = max(mean - reach, boxes[patch, 0, j] - overhang)
            reaches[patch, 1, j] = min(mean + reach, boxes[patch, 1, j] + overhang)
    return reaches


def group(spots: list[Spot], reaches: Floats, weights: Floats) -> Iterator[Group]:
    """Patches and earlier spots that are joined through neighbours. Those with the oldest spots come first."""
    owners = [place for place, spot in enumerate(spots) for _ in spot.reaches]
    owners += range(len(spots), len(spots) + len(reaches))
    everything = np.concatenate([*(spot.reaches for spot in spots), reaches])
    roots = _join(everything, np.array(owners, np.int64), len(everything) - len(reaches), len(spots) + len(reaches))
    of_spots, of_patches = roots[: len(spots)].tolist(), roots[len(spots) :]
    for root in sorted(set(roots.tolist())):
        heaviest, *others = _far_apart(np.flatnonzero(of_patches == root), reaches, weights)
        yield Group([spot for spot, own in zip(spots, of_spots, strict=True) if own == root], heaviest)
        yield from (Group([], patches) for patches in others)


def _far_apart(patches: Ints, reaches: Floats, weights: Floats) -> list[Ints]:
    """Heaviest first. A spot that was vague at first may prove to be several, and only one of them carries it on."""
    if len(patches) < 2:
        return [patches]
    own = reaches[patches]
    margins = _FAR_IN_WIDTHS * (own[:, 1] - own[:, 0])[:, None] * np.array([[-1.0], [1.0]])
    roots = _join(own + margins, np.arange(len(patches)), 0, len(patches))
    return sorted((patches[roots == root] for root in set(roots.tolist())), key=lambda part: -weights[part].sum())


@kernel
def _join(reaches: Floats, owners: Ints, first_new: int, count: int) -> Ints:
    """For each owner, the lowest one that it is joined to. Only a new reach joins anything."""
    roots = np.arange(count)
    for new in range(first_new, len(reaches)):
        for other in range(new):
            first, second = roots[owners[new]], roots[owners[other]]
            are_joined = first != second
            for j in range(reaches.shape[2]):
                are_joined &= reaches[new, 0, j] <= reaches[other, 1, j] and reaches[other, 0, j] <= reaches[new, 1, j]
            for owner in range(count if are_joined else 0):
                if roots[owner] == max(first, second):
                    roots[owner] = min(first, second)
    return roots


def extent_of(cells: Floats, scale: Floats, tick: int) -> Extent:
    """The geometric median of their weight, and the distance from it that holds nine tenths."""
    position, distances = _median(cells, scale)
    order = distances.argsort()
    weights = cells[order, 0].cumsum()
    radius = distances[order[weights.searchsorted(_SHARE_IN_RADIUS * weights[-1])]]
    return Extent(position, float(radius), float(weights[-1]), tick)


@kernel
def _median(cells: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """By Weiszfeld's steps. Also each cell's root mean square distance from it, in the input's units."""
    n, d = len(cells), len(scale)
    position, pulls, distances = np.empty(d), cells[:, 0].copy(), np.empty(n)
    for _ in range(_MEDIAN_STEPS):
        anchor, total = cells[pulls.argmax(), 1 : 1 + d], pulls.sum()
        for j in range(d):
            shift = 0.0
            for i in range(n):
                shift += pulls[i] / total * (cells[i, 1 + j] - anchor[j])
            # A median on a busy point is that point, to the last digit.
            position[j] = anchor[j] + shift if abs(shift) > _NEGLIGIBLE * scale[j] else anchor[j]
        for i in range(n):
            scaled, plain = 1e-24, 0.0
            for j in range(d):
                squared = (cells[i, 1 + j] - position[j]) ** 2 + cells[i, 1 + d + j] / cells[i, 0]
                scaled, plain = scaled + squared / scale[j] ** 2, plain + squared
            pulls[i], distances[i] = cells[i, 0] / np.sqrt(scaled), np.sqrt(plain)
    return position, distances
