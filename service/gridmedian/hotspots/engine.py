"""Hot spots as the pipeline drives them."""

import sys

import numpy as np

from gridmedian.arrays import Ints
from gridmedian.batch import Batch
from gridmedian.grid.space import FeatureSpace
from gridmedian.hotspots.model import HotspotModel, Tuples
from gridmedian.hotspots.plan import Plan
from gridmedian.hotspots.settings import HotspotParameters
from gridmedian.stream.calendar import Calendar
from gridmedian.stream.engine import Pace

_NO_WEIGHTS = np.empty(0)


class HotspotEngine:
    name = "hotspots"
    has_windows = False
    pace = Pace.WATERMARK
    tuples_per_result = sys.maxsize

    def __init__(self, parameters: HotspotParameters, features: tuple[str, ...], space: FeatureSpace) -> None:
        self._plan = Plan(parameters, features, space)

    def read(self, batch: Batch, watermarks: Ints | None) -> Tuples:
        assert batch.time is not None and watermarks is not None
        weights = _NO_WEIGHTS if batch.weight is None else batch.weight
        return Tuples(self._plan.space.embed(batch.points), weights, batch.time, watermarks)

    def new_model(self, key: str | None, first_id: int, calendar: Calendar | None) -> HotspotModel:
        return HotspotModel(self._plan, key, first_id)
