"""Which engines a pipeline runs, and with which settings."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gridmedian.batch import MAX_FEATURES, Fields
from gridmedian.errors import SettingsError
from gridmedian.kmedian.engine import KMedianEngine
from gridmedian.kmedian.plan import Plan
from gridmedian.kmedian.settings import KMedianParameters
from gridmedian.kmedian.solver import Solver
from gridmedian.stream.engine import Engine
from gridmedian.stream.settings import StreamParameters
from gridmedian.subspace.settings import SubspaceParameters


@dataclass(frozen=True)
class Job:
    stream: StreamParameters
    kmedian: KMedianParameters | None = None
    subspace: SubspaceParameters | None = None
    subspace_step: int = 10_000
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
        return self.kmedian is not None and self.kmedian.window.timed

    @property
    def time_windows(self) -> tuple[int, int] | None:
        return (self.kmedian.window.length, self.kmedian.stride.length) if self.kmedian and self.timed else None

    @property
    def allows_missing(self) -> bool:
        return self.kmedian is None

    @property
    def fields(self) -> Fields:
        stream = self.stream
        features = stream.geo or stream.features
        return Fields(features, stream.time, stream.key, stream.weight, stream.time_unit, self.allows_missing)

    def check_features(self, names: tuple[str, ...]) -> None:
        if not 1 <= len(names) <= MAX_FEATURES:
            raise SettingsError(f"there are {len(names)} features, and 1 to {MAX_FEATURES} are possible")
        if unknown := sorted(self.stream.bounds.keys() - names):
            raise SettingsError(f"bounds names {unknown[0]!r}, but the features are {', '.join(names)}")

    def engines(self, features: tuple[str, ...]) -> list[Engine]:
        self.check_features(features)
        engines: list[Engine] = []
        if self.kmedian:
            engines.append(KMedianEngine(self.plan(features), self.timer))
        if self.subspace:
            from gridmedian.subspace.engine import SubspaceEngine  # its kernels load only if it runs

            engines.append(SubspaceEngine(self.subspace, features, self.subspace_step, self.stream.bounds))
        return engines

    def plan(self, features: tuple[str, ...]) -> Plan:
        assert self.kmedian is not None
        return Plan(self.kmedian, features, self.stream.bounds, bool(self.stream.geo), self.solver)

    def binding_settings(self) -> dict[str, Any]:
        binding = self.stream.model_dump(mode="json", include={"features", "geo", "time", "key", "weight", "bounds"})
        binding["engines"] = [name for name in ("kmedian", "subspace") if getattr(self, name)]
        if self.kmedian:
            binding |= self.kmedian.model_dump(mode="json", include={"window", "scale"})
            binding["step"] = str(self.kmedian.stride)
        if self.subspace:
            binding |= self.subspace.model_dump(mode="json", include={"units", "half_life", "min_support"})
            binding["subspace_step"] = self.subspace_step
        return binding
