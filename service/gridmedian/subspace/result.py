"""What the subspace engine publishes. schemas/subspace_result.avsc documents each field."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class SubspaceCluster:
    id: int
    ranges: dict[str, tuple[float, float]]
    support: float
    velocity: float
    lift: float
    units: int
    mean: dict[str, float]
    deviation: dict[str, float]

    def to_record(self) -> dict[str, Any]:
        return vars(self) | {
            "ranges": {name: list(ends) for name, ends in self.ranges.items()},
            "mean": dict(self.mean),
            "deviation": dict(self.deviation),
        }


@dataclass(frozen=True)
class EmergingCluster(SubspaceCluster):
    expected_in: int
    """Rows from this result until it is a cluster, if its velocity holds."""


@dataclass(frozen=True)
class SubspaceResult:
    key: str | None
    rows: int
    final: bool
    warming_up: bool
    clusters: tuple[SubspaceCluster, ...]
    emerging: tuple[EmergingCluster, ...]
    clusters_omitted: int
    emerging_omitted: int
    budget_reached: bool
    min_support: float
    cells: int
    tree_bytes: int

    def to_record(self) -> dict[str, Any]:
        """The Avro record, which is also the JSON line."""
        return vars(self) | {
            "clusters": [cluster.to_record() for cluster in self.clusters],
            "emerging": [cluster.to_record() for cluster in self.emerging],
        }
