"""Subspace clustering as the pipeline drives it."""

from collections.abc import Iterator, Mapping, Sequence

from gridmedian.arrays import Floats, Ints
from gridmedian.batch import Batch, Scores
from gridmedian.stream.calendar import Calendar
from gridmedian.stream.engine import Pace
from gridmedian.subspace.model import SubspaceModel
from gridmedian.subspace.result import SubspaceResult
from gridmedian.subspace.settings import SubspaceParameters
from gridmedian.subspace.transformed import Transformed


class KeyedModel(SubspaceModel):
    transformed: Transformed

    @property
    def room(self) -> int:
        return self.step - self.rows % self.step - 1

    def add(self, points: Floats, rows: Ints, scores: Scores | None) -> Iterator[tuple[int, SubspaceResult]]:
        before = self.rows
        for result in self.update(points.take(rows, axis=0)):
            yield int(rows[result.rows - before - 1]), self.transformed.restore(result)

    def preview(self, until: int = 0) -> list[SubspaceResult]:
        return [self.transformed.restore(result)] if (result := self.so_far()) else []

    def retire(self) -> list[SubspaceResult]:
        return self.preview()


class SubspaceEngine:
    name = "subspace"
    has_windows = False
    pace = Pace.TUPLES

    def __init__(
        self,
        parameters: SubspaceParameters,
        features: tuple[str, ...],
        step: int,
        bounds: Mapping[str, tuple[float, float]],
        transforms: Sequence[str | None],
    ) -> None:
        self._transformed = Transformed(features, transforms)
        self._parameters, self._features, self._bounds = parameters, features, self._transformed.bounds(bounds)
        self.tuples_per_result = step

    def read(self, batch: Batch, watermarks: Ints | None) -> Floats:
        return self._transformed.embed(batch.points)

    def new_model(self, key: str | None, first_id: int, calendar: Calendar | None) -> KeyedModel:
        model = KeyedModel(self._parameters, self._features, self.tuples_per_result, self._bounds, key, first_id)
        model.transformed = self._transformed
        return model
