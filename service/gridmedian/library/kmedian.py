"""k-median over a stream, as a Python class."""

import copy
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from gridmedian.arrays import Ints
from gridmedian.batch import Scores
from gridmedian.errors import InputError, SettingsError
from gridmedian.ingest.frames import Call
from gridmedian.job import Job
from gridmedian.kmedian.engine import KMedianEngine
from gridmedian.kmedian.model import Model
from gridmedian.kmedian.nearest import CenterMap
from gridmedian.kmedian.result import Result
from gridmedian.kmedian.settings import KMedianParameters
from gridmedian.kmedian.solver import Solver
from gridmedian.library.base import StreamModel, split_settings
from gridmedian.library.buffer import Buffer
from gridmedian.saved import describe
from gridmedian.stream.checks import check
from gridmedian.stream.clock.state import Silence
from gridmedian.stream.output import Output
from gridmedian.stream.pipeline import Pipeline

_ENGINE = KMedianEngine.name
# Before a key's first result, `predict_one` solves again each time its tuples have grown by this share.
_PREVIEW_GROWTH = 0.1


class _Guide(NamedTuple):
    """What `predict_one` answers from."""

    ids: Ints
    centers: CenterMap
    good_until: float
    """Counts the tuples passed."""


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

    _supervised = False  # River's pipelines ask.
    _pickled = (*StreamModel._pickled, "scores", "_overdue")
    scores: Scores | None
    """With score=True: the tuples that the last call accepted, each against its key's last final result."""

    def __init__(self, k: int = 5, *, score: bool = False, solver: Solver | None = None, **settings: Any) -> None:
        stream, parameters = split_settings({"k": k, **settings}, KMedianParameters)
        super().__init__(Job(stream, parameters, scoring=score, solver=solver))
        self.scores = None
        self._buffer: Buffer | None = None
        self._overdue = Output()
        self._guides: dict[str | None, _Guide] = {}
        self._learnt = 0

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
            self._learnt += len(points)  # type: ignore[arg-type]
            return []
        self._unbuffer()
        call = Call(points, time, weight, key)
        out = self._note(self._with_overdue(self._run(call)))
        self._learnt += call.rows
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

    def learn_one(self, x: Mapping[Any, Any], *, time: Any = None, weight: Any = None, key: Any = None) -> None:
        """Add one point, as River does. The first one's names are the features, unless `features` chose them.

        >>> model = StreamingKMedian(k=2, window=100)
        >>> for height in (1, 1, 1, 9):
        ...     model.learn_one({"height": height})
        >>> model.predict_one({"height": 2}), model.predict_one({"height": 8})
        (0, 1)
        """
        if self._pipeline and not self._job.stream.where:
            time, weight, key = (x.get(one, one) if isinstance(one, str) else one for one in (time, weight, key))
            self.update([_values(x, self._pipeline.names)], time=time, weight=weight, key=key)
        else:
            import polars as pl

            self.update(pl.DataFrame([{str(name): x[name] for name in x}]), time=time, weight=weight, key=key)

    def predict_one(self, x: Mapping[Any, Any], *, key: str | int | None = None) -> int | None:
        """The id of the nearest center, or None before there are any. `learn_one` has an example."""
        if self._pipeline is None:
            return None
        own = None if key is None else str(key)
        if own not in self._pipeline:  # It may be another spelling of one that is.
            with suppress(InputError):
                return int(self.predict([_values(x, self._pipeline.names)], key)[0])
            return None
        if own not in self._guides or self._learnt > self._guides[own].good_until:
            self._unbuffer()
            model: Model | None = self._pipeline.model(_ENGINE, own)
            if model is None or (centers := model.current_centers()) is None:
                return None
            good_until = math.inf if model.last else self._learnt + _PREVIEW_GROWTH * model.tuples
            self._guides[own] = _Guide(*centers, good_until)
        ids, center_map, _ = self._guides[own]
        distances = center_map.distances(np.array([_values(x, self._pipeline.names)], float))[0]
        if not math.isfinite(distances[nearest := distances.argmin()]):
            raise InputError(f"the point needs a valid number for each of {', '.join(self._pipeline.names)}")
        return int(ids[nearest])

    def clone(self, new_params: Mapping[str, Any] | None = None, include_attributes: bool = False) -> Self:
        """As River's: a new model with these settings, but for `new_params`, or with `include_attributes` a copy.

        >>> StreamingKMedian(k=1, window=2).clone({"k": 2}).update([[0], [1]])[0].centers.shape
        (2, 1)
        """
        changes = {"solver": self._job.solver, **(new_params or {})}
        if include_attributes:
            return self._from_bytes(self._to_bytes(), "the model", changes)
        return type(self)(**describe(self._job, 0, None).keywords | changes)

    def merge(self, other: "StreamingKMedian") -> Self:
        """Add the open time windows of a model with the same settings, which does not change. Returns this one.

        Later results cover the tuples of both, and so do their bounds. A window that just one of the two has
        closed is solved for the other's tuples alone, and the next `update` or `flush` returns it.

        >>> east, west = StreamingKMedian(k=2, window="1h"), StreamingKMedian(k=2, window="1h")
        >>> east.update([[9], [9]], time="2024-05-01T08:10") + west.update([[1]], time="2024-05-01T08:20")
        []
        >>> [result] = east.merge(west).flush()
        >>> result.count, result.centers.tolist()
        (3, [[9.0], [1.0]])
        """
        self._unbuffer()
        other._unbuffer()
        self._check_mergeable(other)
        other = copy.deepcopy(other)
        if other._pipeline and other._reader:
            if self._pipeline is None:
                self._pipeline, self._keyed = Pipeline(self._job, other._pipeline.names), other._keyed
                self._reader = self._new_reader(other._reader.layout.fields, other._reader.schema)
            self._overdue = self._with_overdue(other._with_overdue(self._pipeline.merge(other._pipeline)))
            self._guides.clear()
        return self

    def _check_mergeable(self, other: "StreamingKMedian") -> None:
        if other is self:
            raise SettingsError("a model cannot be merged with itself")
        if not (self._job.timed and other._job.timed):
            raise SettingsError("only time windows can be merged: two streams' tuples have no common order")
        own, theirs = self._job.binding_settings(), other._job.binding_settings()
        if self._pipeline and other._pipeline:
            own |= {"names": self._pipeline.names, "keyed": self._keyed}
            theirs |= {"names": other._pipeline.names, "keyed": other._keyed}
        if name := next((name for name in own if own[name] != theirs[name]), None):
            raise SettingsError(f"the models cannot be merged: {name} is {own[name]!r} and {theirs[name]!r}")

    def save(self, path: str | os.PathLike[str]) -> None:
        self._unbuffer()
        if self._overdue.results[_ENGINE]:
            raise InputError("a merge has closed windows, which a file does not hold: take them with update([]) first")
        super().save(path)

    save.__doc__ = StreamModel.save.__doc__

    def _to_bytes(self) -> bytes:
        self._unbuffer()
        return super()._to_bytes()

    def _unbuffer(self) -> None:
        if self._buffer:
            self._overdue = self._with_overdue(self._run(self._buffer.take()))

    def _with_overdue(self, out: Output) -> Output:
        """Buffered tuples yield nothing, unless they take the clock back. The next call then returns it."""
        overdue, self._overdue = self._overdue, Output()
        out.results[_ENGINE][:0], out.rejects[:0] = overdue.results[_ENGINE], overdue.rejects
        for result in out.results[_ENGINE] if self._guides else ():
            self._guides.pop(result.key, None)
        return out


with suppress(ImportError):  # River's pipelines take only what it knows as an estimator.
    from river.base import Clusterer

    Clusterer.register(StreamingKMedian)


def _values(x: Mapping[Any, Any], names: tuple[str, ...]) -> list[Any]:
    """River's names may be numbers."""
    if names[0] not in x:
        x = {str(name): value for name, value in x.items()}
    return [x.get(name, math.nan) for name in names]
