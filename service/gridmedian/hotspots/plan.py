"""What all the models of one stream have in common: ticks, thresholds, and the way back to the input's features."""

import numpy as np

from gridmedian.arrays import Floats, Ints, kernel
from gridmedian.grid.space import FeatureSpace
from gridmedian.hotspots.result import Hotspot, Patch
from gridmedian.hotspots.review import Change
from gridmedian.hotspots.scan import TICKS
from gridmedian.hotspots.settings import HotspotParameters

# Log-likelihood ratios, tuned on the earthquakes and pickups of benchmarks/hotspots.py.
_TO_START = 37.0
_SHARE_TO_LOOK, _SHARE_TO_BELONG = 0.5, 0.2
MAX_PATCHES = 32


class Plan:
    def __init__(self, parameters: HotspotParameters, features: tuple[str, ...], space: FeatureSpace) -> None:
        self._features, self.space = features, space
        self.d, self.is_geo, self.cell_budget = space.d, bool(space.radius), parameters.hotspot_cells
        self._recent = parameters.recent.length
        self.baseline_ticks = self.tick_of(parameters.baseline.length)
        self.mean_age = self.baseline_ticks / 2
        """The baseline fades smoothly, and its tuples are on average as old as those of a window would be."""
        self.to_start = _TO_START / parameters.sensitivity
        self.to_look, self.to_belong = _SHARE_TO_LOOK * self.to_start, _SHARE_TO_BELONG * self.to_start

    def tick_of(self, time: int) -> int:
        return time * TICKS // self._recent

    def time_of(self, tick: int) -> int:
        """Its first millisecond."""
        return -(-tick * self._recent // TICKS)

    def place(self, weights: Floats, times: Ints, watermarks: Ints, rows: Ints) -> tuple[Ints, Ints]:
        """The rows that count, and their ticks. One that is behind the watermark counts as if it were at it."""
        return _place(weights, times, watermarks, rows, self._recent)

    def event(self, change: Change, key: str | None, now: int, final: bool) -> Hotspot:
        spot, d = change.spot, self.d
        cells = spot.patches[(-spot.patches[:, 0]).argsort()[:MAX_PATCHES]]
        places = self.space.restore(np.vstack((spot.extent.position, cells[:, 1 : 1 + d]))).tolist()
        position, *positions = (dict(zip(self._features, place, strict=True)) for place in places)
        radii = np.sqrt(cells[:, 1 + d : -1].sum(axis=1) / cells[:, 0])
        return Hotspot(
            event=change.event,
            id=spot.id,
            key=key,
            time=self.time_of(now),
            final=final,
            position=position,
            radius=spot.extent.radius,
            count=spot.extent.count,
            expected=spot.expected,
            started=self.time_of(spot.started),
            patches=tuple(map(Patch, positions, radii.tolist(), cells[:, 0].tolist())),
            merged_into=change.merged_into,
        )


@kernel
def _place(weights: Floats, times: Ints, watermarks: Ints, rows: Ints, recent: int) -> tuple[Ints, Ints]:
    kept, ticks, count = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64), 0
    for row in rows:
        if times[row] >= watermarks[row] - recent and not (len(weights) and weights[row] == 0):
            kept[count], ticks[count] = row, max(times[row], watermarks[row]) * TICKS // recent
            count += 1
    return kept[:count], ticks[:count]
