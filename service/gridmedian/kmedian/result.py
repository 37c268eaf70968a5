"""What one window yields. schemas/result.avsc describes each field."""

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from gridmedian.arrays import Floats, Ints
from gridmedian.grid.space import FeatureSpace
from gridmedian.kmedian.proof import certified_ratio

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(slots=True, eq=False)
class Stray:
    """A group of tuples that were set aside."""

    position: Floats
    count: int
    share: float


@dataclass(slots=True, eq=False, weakref_slot=True)
class Result:
    """The centers of one window. Per-center arrays are heaviest first, and per-feature arrays follow `features`.

    >>> from gridmedian import StreamingKMedian
    >>> [result] = StreamingKMedian(k=2, window=4).update([[0], [0], [0], [5]])
    >>> result.centers.tolist(), result.shares.tolist(), result.to_record()["count"]
    ([[0.0], [5.0]], [0.75, 0.25], 4)
    """

    key: str | None
    window_start: int
    window_end: int
    window_unit: str
    final: bool
    count: int
    cells: int
    omega: int
    capped: bool
    features: tuple[str, ...]
    centers: Floats
    """(at most k, d), in the input's units."""
    ids: Ints
    weights: Floats
    radii: Floats
    radii_p90: Floats
    drifts: Floats
    appeared: list[int]
    ended: list[int]
    scale: Floats
    cost_shares: Floats
    cost: float
    cost_upper: float
    optimum_lower: float
    strays: list[Stray] = field(default_factory=list)
    holdout_cost: float | None = None
    shift: float = 0.0
    returned: list[int] = field(default_factory=list)
    optimum_lower_sampled: float | None = None
    solve_seconds: float = 0.0
    """For monitoring. It is no part of the record, and nor are the next two, which are for pictures."""
    space: FeatureSpace | None = field(default=None, repr=False)
    window_cells: Floats | None = field(default=None, repr=False)
    """Only until the key's next final result, so that a long list of results stays small."""

    @property
    def shares(self) -> Floats:
        """Of the window's weight. The strays have the rest."""
        return self.weights / float(self.weights.sum()) * (1 - sum(stray.share for stray in self.strays))

    @property
    def certified_ratio(self) -> float | None:
        """By the better of the two lower bounds. `certified_by` says which."""
        return certified_ratio(self.cost_upper, self.optimum_lower, self.optimum_lower_sampled)

    @property
    def certified_by(self) -> Literal["optimum_lower", "optimum_lower_sampled"]:
        return "optimum_lower" if self.optimum_lower_sampled is None else "optimum_lower_sampled"

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw the centers and strays, and save that if a path is given. A key's latest result also shows its cells.

        >>> from gridmedian import StreamingKMedian
        >>> [result] = StreamingKMedian(k=2, window=4, features="x,y").update([[0, 0], [0, 1], [1, 0], [5, 5]])
        >>> result.plot().axes[0].get_xlabel()
        'x'
        """
        from gridmedian.egress.center_picture import plot_result

        return plot_result(self, path)

    def to_record(self) -> dict[str, Any]:
        """The Avro record, which is also the JSON line."""
        columns = self.ids, self.centers, self.weights, self.shares, self.radii, self.radii_p90, self.drifts
        return {
            "key": self.key,
            "window_start": self.window_start,
            "window_end": self.window_end,
            "window_unit": self.window_unit,
            "final": self.final,
            "count": self.count,
            "cells": self.cells,
            "omega": self.omega,
            "capped": self.capped,
            "centers": [
                {
                    "id": center_id,
                    "position": self._by_feature(position),
                    "weight": weight,
                    "share": share,
                    "radius": radius,
                    "radius_p90": radius_p90,
                    "drift": drift,
                }
                for center_id, position, weight, share, radius, radius_p90, drift in zip(
                    *(column.tolist() for column in columns), strict=True
                )
            ],
            "appeared": self.appeared,
            "ended": self.ended,
            "scale": self._by_feature(self.scale.tolist()),
            "cost_shares": self._by_feature(self.cost_shares.tolist()),
            "cost": self.cost,
            "cost_upper": self.cost_upper,
            "optimum_lower": self.optimum_lower,
            "strays": [
                {"position": self._by_feature(stray.position.tolist()), "count": stray.count, "share": stray.share}
                for stray in self.strays
            ],
            "holdout_cost": self.holdout_cost,
            "shift": self.shift,
            "returned": self.returned,
            "optimum_lower_sampled": self.optimum_lower_sampled,
        }

    def _by_feature(self, values: list[float]) -> dict[str, float]:
        return dict(zip(self.features, values, strict=True))
