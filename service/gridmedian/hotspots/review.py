"""A fresh look at where a stream is hot: the spots that follow from the earlier ones, and the events between."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gridmedian.arrays import Ints
from gridmedian.grid.cells import pool_by_label
from gridmedian.hotspots import scan
from gridmedian.hotspots.clumps import label_clumps
from gridmedian.hotspots.log import Entries
from gridmedian.hotspots.result import Event
from gridmedian.hotspots.scan import NO_PATCH, NOTABLE_FALL, NOTABLE_RISE, TICKS, Board, Cursor, Test
from gridmedian.hotspots.spots import Extent, Spot, extent_of, group, reaches_of
from gridmedian.hotspots.tree import Tree

_MOST_OF_A_PATCH = 0.7
TICKS_BETWEEN_REVIEWS = TICKS // 2
"""At most, while there are spots. Each is then published again, changed or not."""


class Change(NamedTuple):
    event: Event
    spot: Spot
    merged_into: int | None = None


class Review:
    """It takes a board without spots, and uses it up. What users see as a spot's patches are its clumps."""

    def __init__(self, tree: Tree, board: Board, entries: Entries, cursor: Cursor, test: Test) -> None:
        self._tree, self._now, self._test = tree, cursor.now, test
        self._picked, self._patch_of_node = scan.pick_patches(board, entries, cursor, test)
        recent = entries.order[cursor.expired : cursor.arrived]
        patches = self._patch_of_node[entries.leaves[recent]]
        members = np.flatnonzero(patches != NO_PATCH)
        self._cells = entries.cells.take(recent[members], axis=0)
        self._clump_of_cell, self._patch_of_clump = label_clumps(
            self._cells, patches[members], len(self._picked), tree.scale
        )
        self._clumps = pool_by_label(self._cells, self._clump_of_cell, len(self._patch_of_clump))
        self._reaches = reaches_of(self._clumps, tree, self._picked["node"][self._patch_of_clump])
        self._patch_weights = np.bincount(self._patch_of_clump, self._clumps[:, 0])
        self.spots: list[Spot] = []

    def changes(self, earlier: list[Spot], next_id: int) -> Iterator[Change]:
        """Fills `spots`, oldest first. Where spots have met, the oldest goes on."""
        hot = np.flatnonzero([self._is_hot(clump) for clump in range(len(self._clumps))])
        for spots, places in group(earlier, self._reaches[hot], self._clumps[hot, 0]):
            clumps = hot[places]
            evidence = self._evidence(clumps)
            if spots and evidence >= self._test.to_belong:
                spot = self._keep(spots[0].id, spots[0].started, clumps, spots[0].published)
                yield from (Change("ended", other, merged_into=spot.id) for other in spots[1:])
                if spot.published is not spots[0].published:
                    yield Change("updated", spot)
            elif spots:
                yield from (Change("ended", spot) for spot in spots)
            elif evidence >= self._test.to_start:
                yield Change("started", self._keep(next_id, self._now, clumps, None))
                next_id += 1

    def _is_hot(self, clump: int) -> bool:
        """What is left of a box beside its crowds may be its usual traffic. Exact points are judged together."""
        is_point = not self._clumps[clump, 1 + len(self._tree.scale) : -1].any()
        return is_point or self._evidence(np.array([clump])) >= self._test.to_belong

    def _evidence(self, clumps: Ints) -> float:
        """Clumps that are most of a patch have what it was picked for. Others must be a surprise for the whole box."""
        best, patches = 0.0, self._patch_of_clump[clumps]
        for patch in set(patches.tolist()):
            picked, (weight, *_, squares) = self._picked[patch], self._clumps[clumps[patches == patch]].sum(axis=0)
            if weight >= _MOST_OF_A_PATCH * self._patch_weights[patch]:
                best = max(best, self._test.to_start if picked["can_start"] else self._test.to_belong)
            else:
                best = max(best, scan.surprise(weight, squares, picked["expected"], picked["variance"]))
        return best

    def _keep(self, spot_id: int, started: int, clumps: Ints, published: Extent | None) -> Spot:
        has_clump = np.zeros(len(self._clumps), np.bool_)
        has_patch = np.zeros(len(self._picked) + 1, np.bool_)  # The last one stands for NO_PATCH.
        has_clump[clumps] = has_patch[self._patch_of_clump[clumps]] = True
        extent = extent_of(self._cells.compress(has_clump[self._clump_of_cell], axis=0), self._tree.scale, self._now)
        if published is None or _differs(extent, published):
            published = extent
        leaves, expected = np.flatnonzero(has_patch[self._patch_of_node]), self._picked["expected"] @ has_patch[:-1]
        spot = Spot(
            spot_id, started, self._reaches[clumps], self._clumps[clumps], leaves, float(expected), extent, published
        )
        self.spots.append(spot)
        return spot


def _differs(now: Extent, before: Extent) -> bool:
    has_moved = math.dist(now.position, before.position) > min(now.radius, before.radius) / 2 > 0
    is_stale = now.tick - before.tick >= TICKS_BETWEEN_REVIEWS
    return has_moved or is_stale or not before.count * NOTABLE_FALL < now.count < before.count * NOTABLE_RISE
