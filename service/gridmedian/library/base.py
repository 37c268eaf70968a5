"""What the library classes share: settings from keywords, batches from arrays, and saving."""

import os
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ValidationError

from gridmedian.batch import Fields, Reason, Reject
from gridmedian.errors import InputError, SettingsError
from gridmedian.ingest.frames import Call
from gridmedian.ingest.layout import plain_features
from gridmedian.ingest.reader import Reader
from gridmedian.ingest.schema import LEAD, QUORUM, Patience, Schema
from gridmedian.job import Job
from gridmedian.migration import schema_of_format_1
from gridmedian.saved import PER_CALL, SAVED, describe, open_saved
from gridmedian.stream.output import Output
from gridmedian.stream.pipeline import HEAD, Pipeline
from gridmedian.stream.settings import StreamParameters, explain
from gridmedian.stream.state_file import to_bytes, write_file

# A call cannot wait for the next, so the whole of it has a say.
_PATIENCE = Patience((LEAD, 2**62), asks_once=True)
_FLAG = re.compile(r"--(time-unit|time-format|decimal|fill)(?: '?((?<=')[^']*|\w+)'?)?")
Parameters = TypeVar("Parameters", bound=BaseModel)


class RejectedTuplesWarning(UserWarning):
    """Some tuples were left out. The model's `rejects` says which, and why."""


def split_settings(settings: Mapping[str, Any], engine: type[Parameters]) -> tuple[StreamParameters, Parameters]:
    if misplaced := [name for name in PER_CALL if name in settings]:
        raise SettingsError(f"{misplaced[0]}: pass its values to update(), as {misplaced[0]}=...")
    if isinstance(settings.get("geo"), bool):
        settings = dict(settings)
        settings["geo"] = settings.pop("features", ("lat", "lon")) if settings["geo"] else ()
    shared = {name: value for name, value in settings.items() if name in StreamParameters.model_fields}
    try:
        return StreamParameters(**shared), engine(**{name: settings[name] for name in settings.keys() - shared})
    except ValidationError as error:
        raise explain(error) from None


def _as_keywords(message: str) -> str:
    return _FLAG.sub(lambda match: f"{match[1].replace('-', '_')}={repr(match[2]) if match[2] else '...'}", message)


class StreamModel:
    _pickled: tuple[str, ...] = ("rejects", "skipped")
    """The attributes that a pickle has beside the saved state."""
    rejects: list[Reject]
    """The tuples that the last call left out. `origin` counts from the first tuple ever passed."""
    skipped: int
    """How many tuples `where` has left out since the model was made or loaded."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._pipeline: Pipeline | None = None
        self._reader: Reader | None = None
        self._tuples = 0
        self._keyed: bool | None = None
        self.rejects, self.skipped = [], 0

    @property
    def nbytes(self) -> int:
        """The memory that the models hold, which `max_memory` limits."""
        return self._pipeline.status().state_bytes if self._pipeline else 0

    def _run(self, call: Call) -> Output:
        if not (rows := call.rows):
            return Output()
        if self._job.timed and call.time is None:
            raise InputError("time windows and hot spots need each tuple's time: pass time=")
        if self._keyed == (call.key is None):
            raise InputError("pass key= in every call or in none")
        reader = self._reader_for(call)
        try:
            decoded = reader.read(partial(call.parse, first=self._tuples), at_end=True)
        except InputError as error:
            raise InputError(_as_keywords(str(error))) from None
        rejects = [reject._replace(detail=_as_keywords(reject.detail)) for reject in decoded.rejects]
        if self._pipeline is None and len(decoded.batch):
            self._pipeline, self._reader = Pipeline(self._job, decoded.batch.names), reader
        if self._pipeline is None and sum(r.reason != Reason.MISSING_FIELD for r in rejects) == rows >= QUORUM:
            raise InputError(f"none of the points can be used: {rejects[0].detail}")
        self._tuples, self._keyed = self._tuples + rows, call.key is not None
        self.skipped += decoded.filtered
        out = self._pipeline.update(decoded.batch) if self._pipeline and len(decoded.batch) else Output()
        if rejects:
            out.rejects = sorted(rejects + out.rejects)
        return out

    def _reader_for(self, call: Call) -> Reader:
        """Time and weight may come with some calls and not with others."""
        time, weight = None if call.time is None else "time", None if call.weight is None else "weight"
        key = None if call.key is None else "key"
        if self._reader is None:
            fields = self._job.fields
            features = plain_features(fields.features, list(call.columns))
            features = features or call.default_features([condition.path for condition in fields.where])
            self._job.check_width(len(features))
            return self._new_reader(replace(fields, features=features, time=time, weight=weight, key=key), None)
        fields = self._reader.layout.fields
        if (fields.time, fields.weight, fields.key) != (time, weight, key):
            self._reader.change_fields(replace(fields, time=time, weight=weight, key=key))
        return self._reader

    def _new_reader(self, fields: Fields, schema: Schema | None) -> Reader:
        return Reader(fields, _PATIENCE, schema, is_typed=True)

    def _note(self, out: Output) -> Output:
        self.rejects = out.rejects
        if out.rejects:
            first = out.rejects[0]
            message = f"{len(out.rejects)} rejected, listed in .rejects; tuple {first.origin}: {first.detail}"
            warnings.warn(message, RejectedTuplesWarning, stacklevel=3)
        return out

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole model, in the service's state format. Models also pickle.

        >>> import tempfile
        >>> from gridmedian import StreamingKMedian
        >>> model = StreamingKMedian(k=1, window=3)
        >>> model.update([[1], [2]])
        []
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(f"{folder}/model")
        ...     StreamingKMedian.load(f"{folder}/model").update([[9]])[0].count
        3
        """
        write_file(Path(path), self._to_bytes())

    def _to_bytes(self) -> bytes:
        own, parts = describe(self._job, self._tuples, self._keyed), {}
        if self._pipeline and self._reader:
            self._reader.carry.advance()
            own.schema, own.features = self._reader.schema, self._reader.layout.fields.features
            parts = self._pipeline.parts() | self._reader.carry.parts()
        return to_bytes({SAVED: own, **parts})

    @classmethod
    def load(cls, path: str | os.PathLike[str], **changes: Any) -> Self:
        """Go on where a saved model stopped. `changes` are settings that the state can outlive, such as k.

        `save` has an example.
        """
        return cls._from_bytes(Path(path).read_bytes(), os.fspath(path), changes)

    @classmethod
    def _from_bytes(cls, content: bytes, name: str, changes: dict[str, Any]) -> Self:
        own, parts, held = open_saved(content, name)
        if own.kind not in [base.__name__ for base in cls.__mro__]:
            raise InputError(f"{name} holds a {own.kind}, not a {cls.__name__}")
        model = cls(**own.keywords | changes)
        model._tuples, model._keyed = own.tuples, own.keyed
        if HEAD in parts:
            model._pipeline = pipeline = Pipeline.restore(model._job, parts)
            schema = own.schema or schema_of_format_1(pipeline)
            fields = replace(model._job.fields, features=own.features or pipeline.names)
            model._reader = model._new_reader(fields, schema)
            model._reader.carry.load(parts)
            if held:
                model._note(pipeline.add_untimed(held))
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        changes = {"solver": self._job.solver} if self._job.solver else {}
        arguments = self._to_bytes(), "the pickle", changes
        return self._from_bytes, arguments, {name: getattr(self, name) for name in self._pickled}
