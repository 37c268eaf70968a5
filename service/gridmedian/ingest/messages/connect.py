"""What Kafka Connect and Debezium add to a record: envelopes, declared types and marks for deletes."""

import binascii
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

import msgspec
import numpy as np

from gridmedian.arrays import Flags
from gridmedian.ingest import table as cell
from gridmedian.ingest.keys import to_keys
from gridmedian.ingest.table import ABSENT, TIME_UNITS, Column

DECIMAL = "org.apache.kafka.connect.data.Decimal"
TIME_KINDS = {
    "io.debezium.time.Date": cell.LOCAL_DAYS,
    "io.debezium.time.Timestamp": cell.LOCAL_MILLIS,
    "io.debezium.time.MicroTimestamp": cell.LOCAL_MICROS,
    "io.debezium.time.NanoTimestamp": cell.LOCAL_NANOS,
    "org.apache.kafka.connect.data.Date": cell.LOCAL_DAYS,
    "org.apache.kafka.connect.data.Timestamp": cell.MILLIS,
}
DELETED = "__deleted"
"""The field that marks a delete once a change event has been flattened."""
ROWLESS_OPERATIONS = ("d", "t", "m")
"""Delete, truncate, and a message in the database's log."""
_ENVELOPE = {"after", "op"}
_MAX_DECIMAL_BYTES, _MAX_SCALE = 128, 308

Route = tuple[str | int, ...]
"""Names of fields, and places in arrays."""


class Declared(NamedTuple):
    name: str
    scale: int


class _Type(msgspec.Struct):
    field: str = ""
    name: str | None = None
    parameters: dict[str, str] | None = None
    fields: list["_Type"] = []
    items: "_Type | None" = None


def path_in(path: str, names: Collection[str]) -> str:
    """In a record with these fields. A change event has the row under `after`."""
    first = path.partition(".")[0].partition("[")[0]
    return f"after.{path}" if first not in names and _ENVELOPE.issubset(names) else path


def delete_mark_in(names: Collection[str]) -> str:
    return "op" if _ENVELOPE.issubset(names) else DELETED


def are_deletes(marks: Column) -> Flags | None:
    if marks.holds_only(ABSENT):
        return None
    codes, texts = to_keys(marks)
    return np.isin(codes, [code for code, text in enumerate(texts) if text in (*ROWLESS_OPERATIONS, "true")])


def decimal(unscaled: Any, scale: Any) -> float | None:
    """Of big-endian bytes, which JSON has in base 64. A whole one stays exact. None if it is no such thing."""
    try:
        digits = binascii.a2b_base64(unscaled, strict_mode=True) if isinstance(unscaled, str) else unscaled
        if not isinstance(digits, bytes) or len(digits) > _MAX_DECIMAL_BYTES or abs(scale) > _MAX_SCALE:
            return None
        number = int.from_bytes(digits, signed=True)
        return cast(float, number / 10 ** int(scale) if scale > 0 else number * 10 ** -int(scale))
    except (TypeError, ValueError, OverflowError):
        return None


@lru_cache(maxsize=64)
def declared_types(schema: bytes) -> dict[Route, Declared]:
    """Those of a JSON message's schema that say how to read a value. Every place in an array is 0."""
    try:
        return dict(_declared(msgspec.json.decode(schema, type=_Type), ()))
    except (ValueError, RecursionError):
        return {}


def _declared(node: _Type, route: Route) -> Iterator[tuple[Route, Declared]]:
    if node.name == DECIMAL or node.name in TIME_KINDS:
        yield route, Declared(node.name, int((node.parameters or {}).get("scale", 0)))
    for field in node.fields:
        yield from _declared(field, (*route, field.field))
    if node.items:
        yield from _declared(node.items, (*route, 0))


def as_declared(values: Sequence[Any], declared: Declared, is_time: bool) -> Sequence[Any]:
    """Decimals as numbers and, if `is_time`, times as ISO 8601 text."""
    if declared.name == DECIMAL:
        return [value if (number := decimal(value, declared.scale)) is None else number for value in values]
    if not is_time:
        return values
    kind = TIME_KINDS[declared.name]
    is_count = [type(value) is int and abs(value) < 2**63 - 1 for value in values]
    counts = np.array([value if fits else 0 for value, fits in zip(values, is_count, strict=True)], np.int64)
    stamps = counts.view(f"datetime64[{TIME_UNITS[kind].replace('d', 'D')}]")
    texts = np.datetime_as_string(stamps, timezone="UTC" if kind == cell.MILLIS else "naive").tolist()
    return [text if fits else value for text, value, fits in zip(texts, values, is_count, strict=True)]
