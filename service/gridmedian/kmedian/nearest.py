"""Which of a result's centers is nearest to a point, for a few points at a time and with nothing to compile."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from gridmedian.arrays import Floats, Ints
from gridmedian.grid.space import FeatureSpace


class CenterMap:
    def __init__(self, space: FeatureSpace, centers: Floats, scale: Floats) -> None:
        """`centers` (k, d) and `scale` are by feature, as results state them."""
        self._space, self._centers, self._scale = space, space.embed(centers), space.axis_scale(scale)

    @classmethod
    def of_record(cls, space: FeatureSpace, record: Mapping[str, Any]) -> Self:
        scale = record["scale"]
        centers = [[center["position"][name] for name in scale] for center in record["centers"]]
        return cls(space, np.array(centers, float), np.array([*scale.values()], float))

    def distances(self, points: Floats) -> Floats:
        """(n, k), in the result's scale."""
        offsets = (self._space.embed(points)[:, None] - self._centers) / self._scale
        distances: Floats = np.sqrt(np.einsum("nkd,nkd->nk", offsets, offsets))
        return distances

    def nearest(self, points: Floats) -> Ints:
        """Each point's center, by its place in the result."""
        rows_at_once = 1 + 1_000_000 // self._centers.size
        parts = np.array_split(points, 1 + len(points) // rows_at_once)
        return np.concatenate([self.distances(part).argmin(axis=1) for part in parts])
