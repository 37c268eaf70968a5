"""Ids that follow a region from step to step, and from emerging to cluster."""

from typing import NamedTuple, Self

import numpy as np

from gridmedian.arrays import Floats, Ints

# A region near the threshold comes and goes. It keeps its id if it is back within this many rows, or the horizon.
_LEAST_REMEMBERED_ROWS = 20_000
_MOST_REMEMBERED = 2_000


class Identities(NamedTuple):
    """The regions of the last result in its order, then those of earlier ones, the latest first."""

    ids: Ints
    boxes: Floats
    """(n, 2, d): low and high corners in the input's units, NaN outside the subspace."""
    last_seen: Ints
    next_id: int

    @classmethod
    def empty(cls, features: int, first_id: int) -> Self:
        return cls(np.empty(0, np.int64), np.empty((0, 2, features)), np.empty(0, np.int64), first_id)

    def passed_to(self, boxes: Floats, clusters: int, rows: int, horizon: int) -> "Identities":
        """Each box takes the id of the earlier box in its subspace that it overlaps most, or else a new one.

        The first `clusters` boxes choose before the rest.
        """
        new, old = np.nonzero(_subspaces(boxes)[:, None] == _subspaces(self.boxes))
        lows = boxes[new, 0], self.boxes[old, 0]
        highs = boxes[new, 1], self.boxes[old, 1]
        shared = np.maximum(np.minimum(*highs) - np.maximum(*lows), 0.0)
        with np.errstate(invalid="ignore"):  # Units too narrow for their magnitude are points.
            overlap = np.nanprod(shared / (np.maximum(*highs) - np.minimum(*lows)), axis=1)
        order = np.lexsort((self.ids[old], -overlap, -self.last_seen[old], new >= clusters))
        order = order[overlap[order] > 0]
        heirs: dict[int, int] = {}
        taken = set()
        for heir, earlier in zip(new[order].tolist(), self.ids[old[order]].tolist(), strict=True):
            if heir not in heirs and earlier not in taken:
                heirs[heir] = earlier
                taken.add(earlier)
        fresh = iter(range(self.next_id, self.next_id + len(boxes) + 1))
        ids = [heirs[box] if box in heirs else next(fresh) for box in range(len(boxes))]
        absent = ~np.isin(self.ids, ids) & (rows - self.last_seen <= max(_LEAST_REMEMBERED_ROWS, horizon))
        kept = np.flatnonzero(absent)[: _MOST_REMEMBERED - len(ids)]
        return Identities(
            np.concatenate([np.array(ids, np.int64), self.ids[kept]]),
            np.concatenate([boxes, self.boxes[kept]]),
            np.concatenate([np.full(len(ids), rows), self.last_seen[kept]]),
            next(fresh),
        )


def _subspaces(boxes: Floats) -> Ints:
    """One bit per feature."""
    subspaces: Ints = ~np.isnan(boxes[:, 0]) @ (1 << np.arange(boxes.shape[2]))
    return subspaces
