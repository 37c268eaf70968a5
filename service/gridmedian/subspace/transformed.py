"""Features with a transform. The tree sees logarithms, and angles from 0 to 360; results are in the input's units."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from gridmedian.arrays import Floats
from gridmedian.logarithms import LOGARITHMS
from gridmedian.subspace.result import SubspaceCluster, SubspaceResult

Cluster = TypeVar("Cluster", bound=SubspaceCluster)


class Transformed:
    def __init__(self, features: Sequence[str], transforms: Sequence[str | None]) -> None:
        self._transforms = {place: name for place, name in enumerate(transforms) if name}
        self._logarithms = {features[p]: LOGARITHMS[name] for p, name in self._transforms.items() if name in LOGARITHMS}
        self._angles = [features[place] for place, name in self._transforms.items() if name == "angle"]

    def bounds(self, given: Mapping[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        return {**given, **dict.fromkeys(self._angles, (0.0, 360.0))}

    def embed(self, points: Floats) -> Floats:
        points = points.copy() if self._transforms else points
        for place, name in self._transforms.items():
            points[:, place] = (
                LOGARITHMS[name].apply(points[:, place]) if name in LOGARITHMS else points[:, place] % 360
            )
        return points

    def restore(self, result: SubspaceResult) -> SubspaceResult:
        if not self._logarithms:
            return result
        clusters, emerging = tuple(map(self._restore, result.clusters)), tuple(map(self._restore, result.emerging))
        return replace(result, clusters=clusters, emerging=emerging)

    def _restore(self, cluster: Cluster) -> Cluster:
        ranges, mean, deviation = dict(cluster.ranges), dict(cluster.mean), dict(cluster.deviation)
        for name in ranges.keys() & self._logarithms.keys():
            middle, spread = mean[name], deviation[name]
            low, high, below, mean[name], above = (
                self._logarithms[name].undo([*ranges[name], middle - spread, middle, middle + spread]).tolist()
            )
            ranges[name], deviation[name] = (low, high), (above - below) / 2
        return replace(cluster, ranges=ranges, mean=mean, deviation=deviation)
