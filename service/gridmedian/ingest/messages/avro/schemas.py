"""Avro schemas: the project's own, and users'."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib import resources
from io import BytesIO
from itertools import islice
from typing import Any

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from gridmedian.errors import InputError
from gridmedian.ingest.messages.framing import SINGLE_OBJECT_MARKER
from gridmedian.ingest.messages.registry import MAX_SCHEMA_BYTES, Registered

RECORD_TYPES = ("record", "error")
LOGICAL_TYPE = "gridmedian.logicalType"


@dataclass(frozen=True, eq=False)
class AvroSchema:
    text: str
    root: Any
    """As fastavro parses it: a named type is spelt out once, and is its full name after that."""
    named: dict[str, Any]

    @cached_property
    def single_object_prefix(self) -> bytes:
        checksum = fingerprint(to_parsing_canonical_form(self.root), "CRC-64-AVRO")
        return SINGLE_OBJECT_MARKER + bytes.fromhex(checksum)

    def resolve(self, node: Any) -> Any:
        """A union as a list, and any other type as a dict."""
        return self.named.get(node, {"type": node}) if isinstance(node, str) else node

    def read(self, body: bytes) -> Any:
        """One datum, slowly, with timestamps left as numbers."""
        stream = BytesIO(body)
        try:
            datum = fastavro.schemaless_reader(stream, self.root, handle_unicode_errors="replace")
        except (EOFError, IndexError, ValueError, OverflowError, MemoryError, RecursionError) as error:
            raise InputError("the message does not fit its Avro schema") from error
        if stream.tell() < len(body):
            raise InputError("the message has bytes left over after its Avro record")
        return datum

    def paths(self, most: int) -> list[str]:
        """The first few fields, as users would name them."""
        return list(dict.fromkeys(islice(self._paths(self.root, "", 0), most)))

    def _paths(self, node: Any, path: str, depth: int) -> Iterator[str]:
        node = self.resolve(node)
        if isinstance(node, list):
            for branch in node:
                if branch != "null":
                    yield from self._paths(branch, path, depth)
        elif node["type"] in RECORD_TYPES and node["fields"] and depth < 4:
            for field in node["fields"]:
                yield from self._paths(field["type"], f"{path}.{field['name']}", depth + 1)
        else:
            yield (f"{path}.*" if node["type"] == "map" else path)[1:]


def _hide_logical_type(node: dict[str, Any]) -> dict[str, Any]:
    """From fastavro, which would convert the values, and refuse an invalid one that the specification ignores."""
    return {LOGICAL_TYPE if name == "logicalType" else name: value for name, value in node.items()}


def parse(text: str, references: Sequence[str] = ()) -> AvroSchema:
    """`references` define the named types that `text` uses, each before its own users."""
    if len(text) + sum(map(len, references)) > MAX_SCHEMA_BYTES:
        raise InputError(f"the schema is over the limit of {MAX_SCHEMA_BYTES:,} bytes")
    named: dict[str, Any] = {}
    try:
        for part in (*references, text):
            root = fastavro.parse_schema(
                json.loads(part, object_hook=_hide_logical_type), named, _ignore_default_error=True
            )
    except Exception as error:  # fastavro lets whatever a malformed schema causes through.
        raise InputError(f"not a valid Avro schema ({type(error).__name__}: {error!s:.200})") from error
    return AvroSchema(text, root, named)


@cache
def own_schema(name: str) -> AvroSchema:
    return parse((resources.files("gridmedian") / "schemas" / f"{name}.avsc").read_text(encoding="utf-8"))


def own_schemas() -> list[AvroSchema]:
    """Also those of earlier releases, which have a folder each."""
    entries = list((resources.files("gridmedian") / "schemas").iterdir())
    entries += [file for folder in entries if folder.is_dir() for file in folder.iterdir()]
    return [parse(file.read_text(encoding="utf-8")) for file in entries if file.name.endswith(".avsc")]


def default_event(schema: AvroSchema) -> AvroSchema | None:
    """The default event or batch event that this is a copy of, if any."""
    for own in (own_schema("event"), own_schema("batch")):
        same_name = isinstance(schema.root, dict) and schema.root.get("name") == own.root["name"]
        if same_name and schema.single_object_prefix == own.single_object_prefix:
            return own
    return None


@lru_cache(maxsize=1024)
def parse_registered(registered: Registered) -> AvroSchema:
    registered.require("avro")
    return parse(registered.text, [text for _, text in registered.references])
