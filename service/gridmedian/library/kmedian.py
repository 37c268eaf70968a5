"""k-median over a stream, as a Python class."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gridmedian.arrays import Ints
from gridmedian.batch import Scores
from gridmedian.errors import InputError
from gridmedian.ingest.frames import Call
from gridmedian.job import Job
from gridmedian.kmedian.engine import KMedianEngine
from gridmedian.kmedian.model import Model
from gridmedian.kmedian.result import Result
from gridmedian.kmedian.settings import KMedianParameters
from gridmedian.kmedian.solver import Solver
from gridmedian.library.base import StreamModel, split_settings
from gridmedian.library.buffer import Buffer
from gridmedian.stream.checks import check
from gridmedian.stream.clock.state import Silence
from gridmedian.stream.output import Output

_ENGINE = KMedianEngine.name


class StreamingKMedian(StreamModel):
    """Sliding-window k-median with proven bounds, after Cao, Zhou and Wu, "Adaptive Grid-Based k-median
    Clustering of Streaming Data with Accuracy Guarantee".

    Keywords are the settings of docs/settings.md. `features` names the columns; `geo=True` says that they
    are latitude and longitude; `score=True` fills `scores`; `solver` replaces local search.

    >>> model = StreamingKMedian(k=2, window=4)
    >>> [result] = model.update([[0, 0], [0, 0], [0, 0], [5, 5]])
    >>> result.centers.tolist(), result.cost
    ([[0.0, 0.0], [5.0, 5.0]], 0.0)
    >>> model.predict([[4, 4], [1, 0]]).tolist()
    [1, 0]
    """

    scores: Scores | None
    """With score=True: the tuples that the last call accepted, each against its key's last final result."""

    def __init__(self, k: int = 5, *, score: bool = False, solver: Solver | None = None, **settings: Any) -> None:
        stream, self._parameters = split_settings({"k": k, **settings}, KMedianParameters)
        super().__init__(Job(stream, self._parameters, scoring=score, solver=solver))
        self.scores = None
        self._buffer: Buffer | None = None
        self._overdue = Output()

    def update(
        self,
        points: ArrayLike,
        *,
        time: ArrayLike | None = None,
        weight: ArrayLike | None = None,
        key: ArrayLike | None = None,
    ) -> list[Result]:
        """Add (n, d) points, or a data frame. Returns the final result of each window that they close.

        `time` holds datetimes, ISO text or epoch numbers. `key` holds text or integers, and each value has its
        own model. With a data frame, any of the three may be a column's name.
        A tuple that cannot be used is left out, with a warning, and listed in `rejects`.
        """
        if self._buffer is not None and self._buffer.offer(points, time, weight, key):
            self.rejects = []
            return []
        self._unbuffer()
        out = self._note(self._with_overdue(self._run(Call(points, time, weight, key))))
        self.scores = out.scores
        if self._buffer is None and self._pipeline and self._reader and Buffer.suits(self._job):
            self._buffer = Buffer(self._pipeline, self._reader, self._job)
        return out.results[_ENGINE]

    def preview(self) -> list[Result]:
        """The open windows as they stand, marked not final. Changes nothing."""
        self._unbuffer()
        return next(self._pipeline.preview()).results[_ENGINE] if self._pipeline else []

    def flush(self) -> list[Result]:
        """At the end of a stream: whatever has not been published yet, with open windows marked not final."""
        self._unbuffer()
        if self._pipeline is None:
            return []
        out = self._note(self._with_overdue(next(self._pipeline.settle(Silence.END))))
        self.scores = out.scores
        return out.results[_ENGINE] + self.preview()

    def predict(self, points: ArrayLike, key: str | int | None = None) -> Ints:
        """The id of each point's nearest center in the last final result or, before one, in the open window."""
        self._unbuffer()
        pipeline, reader, ids = self._pipeline, self._reader, None
        if pipeline and reader and not Call(points).rows:
            return np.empty(0, np.int64)
        if pipeline and reader:
            # The points are read as `update` would, but leave no trace, and none is filtered out.
            fields = replace(reader.layout.fields, time=None, weight=None, key=None if key is None else "key", where=())
            own = self._new_reader(fields, reader.schema)
            decoded = own.read(partial(Call(points, key=key).parse, first=0), at_end=True)
            batch = check(decoded.batch, self._job.limits(pipeline.names), False, decoded.rejects)
            if decoded.rejects:
                raise InputError(f"point {decoded.rejects[0].origin} cannot be used: {decoded.rejects[0].detail}")
            model: Model | None = pipeline.model(_ENGINE, None if key is None else batch.keys[0])
            ids = model.nearest_ids(batch.points) if model else None
        if ids is None:
            raise InputError("there are no centers yet" + (f" for key {key!r}" if self._keyed else ""))
        return ids

    def save(self, path: str | os.PathLike[str]) -> None:
        self._unbuffer()
        super().save(path)

    def _keywords(self) -> dict[str, Any]:
        return self._parameters.model_dump(mode="json") | {"score": self._job.scoring}

    def _unbuffer(self) -> None:
        if self._buffer:
            self._overdue = self._with_overdue(self._run(self._buffer.take()))

    def _with_overdue(self, out: Output) -> Output:
        """Buffered tuples yield nothing, unless they take the clock back. The next call then returns it."""
        overdue, self._overdue = self._overdue, Output()
        out.results[_ENGINE][:0], out.rejects[:0] = overdue.results[_ENGINE], overdue.rejects
        return out
