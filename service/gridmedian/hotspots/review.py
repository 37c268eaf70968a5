"""A fresh look at where a stream is hot: the spots that follow from the earlier ones, and the events between."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gridmedian.arrays import Ints
from gridmedian.grid.cells import pool_by_label
from gridmedian.hotspots import scan
from gridmedian.hotspots.log import Entries
from gridmedian.hotspots.result import Event
from gridmedian.hotspots.scan import NO_PATCH, NOTABLE_FALL, NOTABLE_RISE, TICKS, Board, Cursor, Test
from gridmedian.hotspots.spots import Extent, Spot, extent_of, group, reaches_of
from gridmedian.hotspots.tree import Tree

TICKS_BETWEEN_REVIEWS = TICKS // 2
"""At most, while there are spots. Each is then published again, changed or not."""


class Change(NamedTuple):
    event: Event
    spot: Spot
    merged_into: int | None = None


class Review:
    """It takes a board without spots, and uses it up."""

    def __init__(self, tree: Tree, board: Board, entries: Entries, cursor: Cursor, test: Test) -> None:
        self._tree, self._now = tree, cursor.now
        picked, self._patch_of_node = scan.pick_patches(board, entries, cursor, test)
        self._picked, nodes = picked, picked["node"].copy()
        recent = entries.order[cursor.expired : cursor.arrived]
        patches = self._patch_of_node[entries.leaves[recent]]
        members = np.flatnonzero(patches != NO_PATCH)
        self._cells, self._patch_of_cell = entries.cells.take(recent[members], axis=0), patches[members]
        self._pooled = pool_by_label(self._cells, self._patch_of_cell.astype(np.uint32), len(nodes))
        self._reaches = reaches_of(self._pooled, tree, nodes)
        self.spots: list[Spot] = []

    def changes(self, earlier: list[Spot], next_id: int) -> Iterator[Change]:
        """Fills `spots`, oldest first. Where spots have met, the oldest goes on."""
        for spots, patches in group(earlier, self._reaches):
            if not len(patches):
                yield Change("ended", spots[0])
            elif spots:
                spot = self._keep(spots[0].id, spots[0].started, patches, spots[0].published)
                yield from (Change("ended", other, merged_into=spot.id) for other in spots[1:])
                if spot.published is not spots[0].published:
                    yield Change("updated", spot)
            elif self._picked["can_start"][patches].any():
                yield Change("started", self._keep(next_id, self._now, patches, None))
                next_id += 1

    def _keep(self, spot_id: int, started: int, patches: Ints, published: Extent | None) -> Spot:
        is_own = np.zeros(len(self._picked) + 1, np.bool_)  # The last one stands for NO_PATCH.
        is_own[patches] = True
        extent = extent_of(self._cells.compress(is_own[self._patch_of_cell], axis=0), self._tree.scale, self._now)
        if published is None or _differs(extent, published):
            published = extent
        leaves, expected = np.flatnonzero(is_own[self._patch_of_node]), float(self._picked["expected"][patches].sum())
        self.spots.append(
            Spot(spot_id, started, self._reaches[patches], self._pooled[patches], leaves, expected, extent, published)
        )
        return self.spots[-1]


def _differs(now: Extent, before: Extent) -> bool:
    has_moved = math.dist(now.position, before.position) > min(now.radius, before.radius) / 2 > 0
    is_stale = now.tick - before.tick >= TICKS_BETWEEN_REVIEWS
    return has_moved or is_stale or not before.count * NOTABLE_FALL < now.count < before.count * NOTABLE_RISE
