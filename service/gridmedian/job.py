"""Which engines a pipeline runs, and with which settings."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gridmedian.arrays import Floats
from gridmedian.batch import MAX_FEATURES, Condition, Fields
from gridmedian.errors import SettingsError
from gridmedian.grid.space import FeatureSpace, Globe
from gridmedian.hotspots.settings import MAX_HOTSPOT_FEATURES, HotspotParameters
from gridmedian.ingest.layout import POINT_NAMES
from gridmedian.ingest.schema import LEAD
from gridmedian.ingest.settings import read_condition
from gridmedian.kmedian.engine import KMedianEngine
from gridmedian.kmedian.plan import Plan
from gridmedian.kmedian.settings import KMedianParameters
from gridmedian.kmedian.solver import Solver
from gridmedian.logarithms import LOGARITHMS
from gridmedian.stream.checks import value_limits
from gridmedian.stream.engine import Engine
from gridmedian.stream.settings import StreamParameters
from gridmedian.subspace.settings import SubspaceParameters
from gridmedian.transforms import transforms_of
from gridmedian.zones import DAY

ENGINES = ("kmedian", "subspace", "hotspots")
_LEAST_LEAD, _TIMED_LEAD = 10, 100


@dataclass(frozen=True)
class Job:
    stream: StreamParameters
    kmedian: KMedianParameters | None = None
    subspace: SubspaceParameters | None = None
    subspace_step: int = 10_000
    hotspots: HotspotParameters | None = None
    scoring: bool = False
    solver: Solver | None = None
    timer: Callable[[], float] = time.perf_counter
    """What measures how long a window takes to solve."""

    def __post_init__(self) -> None:
        if self.stream.geo and self.kmedian and self.kmedian.scale != "auto":
            raise SettingsError("scale does not apply to geo, where distance is in metres")
        if self.scoring and not self.kmedian:
            raise SettingsError("scoring needs the kmedian engine")

    @property
    def timed(self) -> bool:
        """Whether it follows event time."""
        return bool(self.time_windows or self.hotspots)

    @property
    def time_windows(self) -> tuple[int, int] | None:
        kmedian = self.kmedian
        return (kmedian.window.length, kmedian.stride.length) if kmedian and kmedian.window.timed else None

    @property
    def recent(self) -> int | None:
        return self.hotspots.recent.length if self.hotspots else None

    @property
    def allows_missing(self) -> bool:
        return not (self.kmedian or self.hotspots)

    @property
    def fields(self) -> Fields:
        stream = self.stream
        point = stream.geo[0] if len(stream.geo) == 1 else None
        same = (
            "time",
            "key",
            "weight",
            "time_unit",
            "time_format",
            "time_zone",
            "decimal",
            "missing",
            "fill",
            "max_keys",
        )
        return Fields(
            POINT_NAMES if point else stream.geo or stream.features,
            allow_missing=self.allows_missing,
            point=point,
            where=tuple(Condition(*read_condition(text)) for text in stream.where),
            **{name: getattr(stream, name) for name in same},
        )

    @property
    def lead(self) -> int:
        """How many records a live stream may wait for to settle its schema: if it can, no more than a result does."""
        if self.timed:
            return _TIMED_LEAD
        first_results = [self.kmedian.window.length] if self.kmedian else []
        first_results += [self.subspace_step] if self.subspace else []
        return max(min([LEAD, *first_results]), _LEAST_LEAD)

    @property
    def day_zone(self) -> str | None:
        """The zone whose midnights the windows follow, if they are whole days."""
        is_daily = self.time_windows is not None and not any(length % DAY for length in self.time_windows)
        return self.stream.time_zone if is_daily else None

    def limits(self, names: tuple[str, ...]) -> Floats:
        return value_limits(transforms_of(names, self.stream.features), bool(self.stream.geo))

    def check_width(self, features: int) -> None:
        if not 1 <= features <= MAX_FEATURES:
            raise SettingsError(f"there are {features} features, and 1 to {MAX_FEATURES} are possible")
        if self.hotspots and features > MAX_HOTSPOT_FEATURES:
            raise SettingsError(
                f"there are {features} features, and hot spots take 1 to {MAX_HOTSPOT_FEATURES}: "
                "name them with features, or with geo"
            )

    def check_features(self, names: tuple[str, ...]) -> None:
        self.check_width(len(names))
        if unknown := sorted(self.stream.bounds.keys() - names):
            raise SettingsError(f"bounds names {unknown[0]!r}, but the features are {', '.join(names)}")

    def _bounds(self, names: tuple[str, ...]) -> dict[str, tuple[float, float]]:
        """They are given in the input's units, and an engine sees logarithms."""
        bounds = dict(self.stream.bounds)
        for name, transform in zip(names, transforms_of(names, self.stream.features), strict=True):
            if name in bounds and transform:
                logarithm, (low, high) = LOGARITHMS.get(transform), bounds[name]
                if logarithm is None or low < logarithm.least:
                    raise SettingsError(f"bounds: {transform}({name}) cannot have the bounds {low:g}:{high:g}")
                bounds[name] = float(logarithm.apply(low)), float(logarithm.apply(high))
        return bounds

    def engines(self, features: tuple[str, ...]) -> list[Engine]:
        self.check_features(features)
        engines: list[Engine] = []
        if self.kmedian:
            engines.append(KMedianEngine(self.plan(features), self.timer))
        if self.subspace:
            from gridmedian.subspace.engine import SubspaceEngine  # its kernels load only if it runs

            transforms = transforms_of(features, self.stream.features)
            engines.append(
                SubspaceEngine(self.subspace, features, self.subspace_step, self._bounds(features), transforms)
            )
        if self.hotspots:
            from gridmedian.hotspots.engine import HotspotEngine

            engines.append(HotspotEngine(self.hotspots, features, self.space(features)))
        return engines

    def space(self, features: tuple[str, ...]) -> FeatureSpace:
        transforms, bounds = transforms_of(features, self.stream.features), self._bounds(features)
        return Globe() if self.stream.geo else FeatureSpace(features, transforms, bounds)

    def plan(self, features: tuple[str, ...]) -> Plan:
        assert self.kmedian is not None
        return Plan(self.kmedian, features, self.space(features), self.solver, self.day_zone)

    def binding_settings(self) -> dict[str, Any]:
        binding = self.stream.model_dump(mode="json", include={"features", "geo", "time", "key", "weight", "bounds"})
        binding["engines"] = [name for name in ENGINES if getattr(self, name)]
        if self.kmedian:
            binding |= self.kmedian.model_dump(mode="json", include={"window", "scale", "fade", "season"})
            binding["step"], binding["time_zone"] = str(self.kmedian.stride), self.day_zone
        if self.subspace:
            binding |= self.subspace.model_dump(mode="json", include={"units", "half_life", "min_support"})
            binding["subspace_step"] = self.subspace_step
        if self.hotspots:
            binding["recent"] = str(self.hotspots.recent)
        return binding
