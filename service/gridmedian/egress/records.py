"""Results to output messages and back, one at a time."""

from copy import copy
from functools import lru_cache
from io import BytesIO
from typing import Any

import fastavro
import msgspec

from gridmedian.egress.framing import output_prefix
from gridmedian.egress.tables import engine_of
from gridmedian.errors import InputError
from gridmedian.ingest.messages import framing
from gridmedian.ingest.messages.avro.schemas import AvroSchema, own_schema, own_schemas, parse_registered
from gridmedian.ingest.messages.registry import Registry

SCHEMAS = {"kmedian": "result", "subspace": "subspace_result", "hotspots": "hotspot"}
"""By engine."""


class RecordEncoder:
    """With a registry, making one registers the schema, and may raise UnavailableError."""

    def __init__(self, schema_name: str, format: str, topic: str, registry: Registry | None = None) -> None:
        self._schema = own_schema(schema_name)
        self._prefix = output_prefix(schema_name, topic, registry) if format == "avro" else None
        self._json = msgspec.json.Encoder(enc_hook=lambda numpy_value: numpy_value.tolist())

    def encode(self, record: dict[str, Any]) -> bytes:
        if self._prefix is None:
            return self._json.encode(record)
        stream = BytesIO()
        stream.write(self._prefix)
        fastavro.schemaless_writer(stream, self._schema.root, record)
        return stream.getvalue()


class Heading(msgspec.Struct):
    key: str | None
    final: bool


class RecordDecoder:
    """Reads any of the project's outputs. Times are epoch milliseconds in every format."""

    def __init__(self, registry: Registry | None = None) -> None:
        self._registry = registry
        self._schemas = {schema.single_object_prefix: schema for schema in own_schemas()}

    def glance(self, value: bytes) -> Heading:
        """Of a k-median or subspace result, without reading the rest of it."""
        if (found := self._avro(value)) is None:
            heading: Heading = _json(value, Heading)
            return heading
        schema, body = found
        try:
            start: Any = fastavro.schemaless_reader(
                BytesIO(body), _up_to_final(schema), handle_unicode_errors="replace"
            )
            return Heading(start["key"], start["final"])
        except (EOFError, LookupError, ValueError, TypeError, OverflowError, MemoryError) as error:
            raise InputError("the message is not a result") from error

    def decode(self, value: bytes) -> dict[str, Any]:
        found = self._avro(value)
        record = found[0].read(found[1]) if found else _json(value, Any)
        if not isinstance(record, dict):
            raise InputError("the message is not a record")
        if engine := engine_of(record):
            _fill_defaults(record, own_schema(SCHEMAS[engine]).root)
        return record

    def _avro(self, value: bytes) -> tuple[AvroSchema, bytes] | None:
        """The schema and the body, unless the message has no framing."""
        if value.startswith(framing.SINGLE_OBJECT_MARKER):
            schema = self._schemas.get(value[: framing.SINGLE_OBJECT_PREFIX_BYTES])
            if schema is None:
                raise InputError("the message is Avro of a schema that this version of gridmedian lacks")
            return schema, value[framing.SINGLE_OBJECT_PREFIX_BYTES :]
        if (schema_id := framing.prefix_id(value)) is None:
            return None
        if self._registry is None:
            raise InputError(f"the message is Confluent-framed (schema id {schema_id}): give --registry URL")
        return parse_registered(self._registry.schema(schema_id)), value[framing.CONFLUENT_PREFIX_BYTES :]


def _json(value: bytes, kind: Any) -> Any:
    try:
        return msgspec.json.decode(value, type=kind)
    except (ValueError, RecursionError) as error:
        raise InputError("the message is neither framed Avro nor a result in JSON") from error


@lru_cache(16)
def _up_to_final(schema: AvroSchema) -> Any:
    fields = schema.root["fields"]
    count = [field["name"] for field in fields].index("final") + 1
    return fastavro.parse_schema({"type": "record", "name": "Start", "fields": fields[:count]})


def _fill_defaults(record: dict[str, Any], schema: Any) -> None:
    """An earlier release's result lacks the later fields."""
    for field in schema["fields"]:
        if "default" in field:
            record.setdefault(field["name"], copy(field["default"]))
        items = field["type"].get("items") if isinstance(field["type"], dict) else None
        for entry in record.get(field["name"], ()) if isinstance(items, dict) else ():
            _fill_defaults(entry, items)
