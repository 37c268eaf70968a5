"""Flat rows as messages that Kafka Connect's sinks can put in a table."""

import json
from collections.abc import Callable, Iterator
from functools import cache
from io import BytesIO
from typing import Any

import fastavro
import msgspec

from gridmedian.egress.framing import confluent_prefix
from gridmedian.egress.rows import Column, RowShape, features_of
from gridmedian.egress.tables import Record
from gridmedian.ingest.messages.registry import Registry

_NAME = "gridmedian.CenterRow"
_AVRO_TYPES: dict[str, Any] = {
    "text": "string",
    "integer": "long",
    "number": "double",
    "boolean": "boolean",
    "time": {"type": "long", "logicalType": "timestamp-millis"},
}
_CONNECT_TYPES: dict[str, Record] = {
    "text": {"type": "string"},
    "integer": {"type": "int64"},
    "number": {"type": "double"},
    "boolean": {"type": "boolean"},
    "time": {"type": "int64", "name": "org.apache.kafka.connect.data.Timestamp", "version": 1},
}
Encode = Callable[[Record], bytes]


class FlatEncoder:
    """A sink needs a schema: from the registry if there is one, or else in each message, as Connect's JSON has it.

    The columns follow the features, so the first result registers the schema, which may raise UnavailableError.
    """

    def __init__(self, topic: str, registry: Registry | None) -> None:
        self._topic, self._registry = topic, registry
        self._prepared = cache(self._prepare)

    def encode(self, record: Record) -> Iterator[bytes]:
        shape, encode = self._prepared(features_of(record))
        names = [column.name for column in shape.columns]
        # A table's primary key cannot hold a null.
        return (encode(dict(zip(names, row, strict=True))) for row in shape.rows(record | {"key": record["key"] or ""}))

    def _prepare(self, features: tuple[str, ...]) -> tuple[RowShape, Encode]:
        shape = RowShape("kmedian", features, plain_names=True)
        columns = [column._replace(may_be_null=False) if column.name == "key" else column for column in shape.columns]
        return shape, _avro(columns, self._topic, self._registry) if self._registry else _connect_json(columns)


def _avro(columns: list[Column], topic: str, registry: Registry) -> Encode:
    fields = [
        {"name": name, "type": ["null", _AVRO_TYPES[kind]], "default": None}
        if may_be_null
        else {"name": name, "type": _AVRO_TYPES[kind]}
        for name, kind, may_be_null in columns
    ]
    schema = {"type": "record", "name": _NAME, "fields": fields}
    prefix, parsed = confluent_prefix(json.dumps(schema), topic, registry), fastavro.parse_schema(schema)

    def encode(row: Record) -> bytes:
        stream = BytesIO()
        fastavro.schemaless_writer(stream, parsed, row)
        return prefix + stream.getvalue()

    return encode


def _connect_json(columns: list[Column]) -> Encode:
    fields = [_CONNECT_TYPES[kind] | {"field": name, "optional": may_be_null} for name, kind, may_be_null in columns]
    schema = msgspec.Raw(msgspec.json.encode({"type": "struct", "name": _NAME, "optional": False, "fields": fields}))
    return lambda row: msgspec.json.encode({"schema": schema, "payload": row})
