"""Batches of tuples to input messages."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from gridmedian.batch import Batch, Fields
from gridmedian.egress.avro_writer import Writer
from gridmedian.egress.framing import output_prefix
from gridmedian.egress.json_writer import write_objects
from gridmedian.errors import SettingsError
from gridmedian.ingest.layout import coordinates_of, plain_features, split_index
from gridmedian.ingest.messages.registry import Registry
from gridmedian.ingest.time_units import misfits


class EventEncoder:
    """Writes messages that a Decoder of the same `fields` reads back."""

    def __init__(self, fields: Fields, format: str, topic: str, registry: Registry | None = None) -> None:
        if format not in ("avro", "json"):
            raise SettingsError(f"events are written as avro or json, not {format}")
        self._fields, self._format, self._topic, self._registry = fields, format, topic, registry
        self._prefixes: dict[str, bytes] = {}

    def encode(self, batch: Batch, per_message: int = 1) -> list[bytes]:
        """With a registry, the first call registers the schema, and may raise UnavailableError."""
        if per_message < 1 or (per_message > 1 and self._format == "json"):
            raise SettingsError("a message holds one tuple or, with --format avro only, more")
        batch = replace(batch, names=tuple(coordinates_of(self._fields.point)) or batch.names)
        if self._format == "json":
            return write_objects(self._json_columns(batch)) if len(batch) else []
        name = "event" if per_message == 1 else "batch"
        if name not in self._prefixes:
            self._prefixes[name] = output_prefix(name, self._topic, self._registry)
        if per_message == 1:
            return _events(batch, self._prefixes[name])
        return _batch_events(batch, self._prefixes[name], per_message)

    def _json_columns(self, batch: Batch) -> dict[str, Iterable[Any]]:
        fields = replace(self._fields, features=plain_features(self._fields.features))
        places: dict[str, list[int]] = {}
        for place, name in enumerate(batch.names):
            stem = split_index(name)[0]
            places.setdefault(stem if name not in fields.features and stem in fields.features else name, []).append(
                place
            )
        columns: dict[str, Iterable[Any]] = {
            name: batch.points[:, own[0] if name in batch.names else own].tolist() for name, own in places.items()
        }
        if fields.weight and batch.weight is not None:
            columns.setdefault(fields.weight, batch.weight.tolist())
        if fields.key and batch.key is not None:
            columns.setdefault(fields.key, map(batch.keys.__getitem__, batch.key.tolist()))
        if fields.time and batch.time is not None:
            time: Any = batch.time
            if fields.time_unit not in (None, "ms") or fields.time_format or misfits(time, None, False).any():
                time = np.datetime_as_string(time.view("datetime64[ms]"), timezone="UTC")
            columns.setdefault(fields.time, time.tolist())
        for condition in fields.where:  # which the batch has met, and must meet again when it is read
            if not condition.is_negated:
                columns.setdefault(condition.path, repeat(condition.values[0]))
        return columns


def _events(batch: Batch, prefix: bytes) -> list[bytes]:
    writer = Writer(len(batch))
    writer.literal(prefix)
    present = ~np.isnan(batch.points)
    is_complete = bool(present.all())
    if is_complete:
        writer.long(len(batch.names))
    else:
        counts = present.sum(axis=1)
        writer.long(counts, counts > 0)
    for place, name in enumerate(batch.names):
        where = is_complete or present[:, place]
        writer.string([name], where=where)
        writer.double(batch.points[:, place], where)
    writer.long(0)
    writer.branch(batch.time is not None)
    if batch.time is not None:
        writer.long(batch.time)
    writer.branch(batch.key is not None)
    if batch.key is not None:
        writer.string(batch.keys, batch.key)
    writer.branch(batch.weight is not None)
    if batch.weight is not None:
        writer.double(batch.weight)
    return writer.messages()


def _batch_events(batch: Batch, prefix: bytes, per_message: int) -> list[bytes]:
    once = np.zeros(len(batch), np.bool_)
    once[::per_message] = True
    length = np.minimum(per_message, np.arange(len(batch), 0, -1))
    writer = Writer(len(batch))
    writer.literal(prefix, once)
    writer.long(len(batch.names), once)
    for place, name in enumerate(batch.names):
        writer.string([name], where=once)
        writer.long(length, once)
        writer.double(batch.points[:, place])
        writer.long(0, once)
    writer.long(0, once)
    for column in (batch.time, batch.key, batch.weight):
        writer.branch(column is not None, once)
        if column is None:
            continue
        writer.long(length, once)
        if column is batch.weight:
            writer.double(batch.weight)
        elif column is batch.key:
            writer.string(batch.keys, batch.key)
        else:
            writer.long(np.asarray(column, np.int64))
        writer.long(0, once)
    return writer.messages(per_message)
