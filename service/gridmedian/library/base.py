"""What the two library classes share: settings from keywords, batches from arrays, and saving."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ValidationError

from gridmedian.arrays import Ints
from gridmedian.batch import Batch, Reject
from gridmedian.errors import InputError, SettingsError
from gridmedian.job import Job
from gridmedian.library.columns import to_keys, to_points, to_times, to_weights
from gridmedian.migration import is_format_1, migrate
from gridmedian.stream.ledger import Ledger
from gridmedian.stream.output import Output
from gridmedian.stream.parts import Parts
from gridmedian.stream.pipeline import HEAD, Pipeline, wall_clock
from gridmedian.stream.settings import StreamParameters, explain
from gridmedian.stream.state_file import load_records, save_parts

_SAVED = ("saved",)
_PER_CALL = ("time", "key", "weight")
Parameters = TypeVar("Parameters", bound=BaseModel)


class Saved(msgspec.Struct):
    """What a file holds beside the pipeline's parts."""

    kind: str = msgspec.field(name="class")
    keywords: dict[str, Any]
    tuples: int
    keyed: bool | None


class RejectedTuplesWarning(UserWarning):
    """Some tuples were left out. The model's `rejects` says which, and why."""


def split_settings(settings: Mapping[str, Any], engine: type[Parameters]) -> tuple[StreamParameters, Parameters]:
    if misplaced := [name for name in _PER_CALL if name in settings]:
        raise SettingsError(f"{misplaced[0]}: pass its values to update(), as {misplaced[0]}=...")
    shared = {name: value for name, value in settings.items() if name in StreamParameters.model_fields}
    try:
        return StreamParameters(**shared), engine(**{name: settings[name] for name in settings.keys() - shared})
    except ValidationError as error:
        raise explain(error) from None


class StreamModel(ABC):
    rejects: list[Reject]
    """The tuples that the last call left out. `origin` counts from the first tuple ever passed."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._pipeline: Pipeline | None = None
        self._tuples = 0
        self._keyed: bool | None = None
        self.rejects = []

    @property
    def nbytes(self) -> int:
        """The memory that the models hold, which `max_memory` limits."""
        return self._pipeline.status().state_bytes if self._pipeline else 0

    @abstractmethod
    def _keywords(self) -> dict[str, Any]:
        """What the constructor needs to make this model again."""

    def _run(
        self,
        points: Any,
        time: ArrayLike | None,
        weight: ArrayLike | None,
        key: ArrayLike | None,
        arrival: Ints | None = None,
    ) -> Output:
        array, names = to_points(points, self._pipeline.names if self._pipeline else self._job.fields.features)
        n = len(array)
        if n == 0:
            return Output()
        if self._job.timed and time is None:
            raise InputError("time windows need each tuple's time: pass time=")
        if self._keyed == (key is None):
            raise InputError("pass key= in every call or in none")
        batch = Batch(names, array, np.arange(self._tuples, self._tuples + n), arrival=arrival)
        if time is not None:
            batch.time = to_times(time, n, self._job.stream.time_unit, first=self._pipeline is None)
        if weight is not None:
            batch.weight = to_weights(weight, n)
        if key is not None:
            batch.key, batch.keys = to_keys(key, n)
        self._pipeline = self._pipeline or Pipeline(self._job, names)
        self._tuples, self._keyed = self._tuples + n, key is not None
        return self._pipeline.update(batch)

    def _note(self, out: Output) -> Output:
        self.rejects = out.rejects
        if out.rejects:
            first = out.rejects[0]
            message = f"{len(out.rejects)} rejected, listed in .rejects; tuple {first.origin}: {first.detail}"
            warnings.warn(message, RejectedTuplesWarning, stacklevel=3)
        return out

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole model, in the service's state format."""
        shared = self._job.stream.model_dump(mode="json", exclude=set(_PER_CALL))
        own = Saved(type(self).__name__, shared | self._keywords(), self._tuples, self._keyed)
        save_parts(Path(path), {_SAVED: own, **(self._pipeline.parts() if self._pipeline else {})})

    @classmethod
    def load(cls, path: str | os.PathLike[str], **changes: Any) -> Self:
        """Go on where a saved model stopped. `changes` are settings that the state can outlive, such as k."""
        records, held = load_records(Path(path)), None
        if any(map(is_format_1, records)):
            old = migrate(records, wall_clock())
            parts, own, held = Parts(old.encoded), msgspec.convert(old.owner, Saved), old.held
        else:
            parts = Ledger().read(records)
            own = parts.take(_SAVED, Saved)
        if own.kind != cls.__name__:
            raise InputError(f"{path} holds a {own.kind}, not a {cls.__name__}")
        model = cls(**own.keywords | changes)
        model._tuples, model._keyed = own.tuples, own.keyed
        if HEAD in parts:
            model._pipeline = Pipeline.restore(model._job, parts)
            if held:
                model._note(model._pipeline.add_untimed(held))
        return model
