"""JSON messages to a table. A message is a record, an array of records, or a record in Connect's envelopes."""

import json
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import msgspec
import numpy as np

from gridmedian.arrays import Flags
from gridmedian.batch import Reason, Reject
from gridmedian.ingest.layout import Layout, Role, Slot
from gridmedian.ingest.messages import connect
from gridmedian.ingest.messages.connect import Route
from gridmedian.ingest.messages.framing import (
    CONFLUENT_PREFIX_BYTES,
    MAX_MESSAGE_BYTES,
    Headers,
    Values,
    likely_cause,
    prefix_id,
    too_large,
)
from gridmedian.ingest.messages.json_fields import PAYLOAD, SCHEMA, Node, Records
from gridmedian.ingest.messages.routes import routes_of
from gridmedian.ingest.packing import Packed, holds, pack, unpack
from gridmedian.ingest.table import ABSENT, Column, Table, items_of, listing

MAX_RECORDS = 2**20
"""In one message."""
_UNREADABLE = (ValueError, RecursionError)
_EVENTS: tuple[Route, ...] = ((), (PAYLOAD,))
_ROWS: tuple[Route, ...] = (*_EVENTS, ("after",), (PAYLOAD, "after"))
_INEXACT = (Role.FEATURE, Role.ARRAY, Role.WEIGHT)
_LISTED_DEPTH = 4
_SIGNS = (b'"payload"', b'"after"', b'"op"')


class _Shape:
    """Where the slots may be in a record, and a parser that builds just those places."""

    def __init__(self, paths: dict[Slot, str], has_envelopes: bool) -> None:
        rows = _ROWS if has_envelopes else _ROWS[:1]
        self.has_envelopes, self.root = has_envelopes, Node()
        self.routes = {slot: [row + route for row in rows for route in routes_of(path)] for slot, path in paths.items()}
        for slot, routes in self.routes.items():
            for route in routes:
                self.root.want(route, is_exact=slot.role not in _INEXACT)
        self.root.want((connect.DELETED,))
        for event in _EVENTS if has_envelopes else ():
            for name in ("op", "source", "before", connect.DELETED):
                self.root.want((*event, name))
        self.parse = msgspec.json.Decoder(self.root.struct(**{SCHEMA: msgspec.Raw} if has_envelopes else {})).decode


class JsonParser:
    """Looking into envelopes costs time, so it starts only when a message shows signs of one."""

    def __init__(self, layout: Layout, has_registry: bool, spell: Callable[[str], str] = str) -> None:
        """`spell` gives a path as the records write it."""
        self._layout, self._has_registry = layout, has_registry
        self._paths = {slot: spell(slot.path) for slot in layout.slots}
        self._shape = _Shape(self._paths, any(path.startswith((PAYLOAD, "before.")) for path in self._paths.values()))
        self._parse_array = msgspec.json.Decoder(list[msgspec.Raw]).decode

    def parse(self, values: Values, headers: Headers | None = None) -> Table:
        """JSON describes itself, so a schema id is passed over, and `headers` is not needed."""
        buffer, starts, ends = pack(values)
        texts: list[Any] = values
        if self._has_registry:
            is_framed = (buffer[starts] == 0) & (ends - starts >= CONFLUENT_PREFIX_BYTES)
            texts = unpack(Packed(buffer, starts + is_framed * CONFLUENT_PREFIX_BYTES, ends))
        table = Table({}, np.flatnonzero((starts > 0) & (ends - starts <= MAX_MESSAGE_BYTES)))
        if len(table) < len(values):
            oversized = np.flatnonzero(ends - starts > MAX_MESSAGE_BYTES).tolist()
            table.rejects = [too_large(index, values[index] or b"") for index in oversized]
            table.tombstones = len(values) - len(table) - len(oversized)
            texts = list(map(texts.__getitem__, table.origin.tolist()))
        shape = self._shape
        records = Records(shape.root, self._read_all(texts, values, table))
        table.columns = {slot: records.column(routes, slot.role is Role.TIME) for slot, routes in shape.routes.items()}
        lacks_fields = any(ABSENT in column.kinds_held() for column in table.columns.values())
        if shape.has_envelopes:
            table.is_delete = _deletes(records, self._lacks_row(table))
        elif lacks_fields and any(holds(buffer, sign) for sign in _SIGNS):
            self._shape = _Shape(self._paths, has_envelopes=True)
            return self.parse(values)
        else:
            table.is_delete = connect.are_deletes(records.column([(connect.DELETED,)]))
        table.list_fields = cache(partial(_list_fields, values))
        return table

    def _read_all(self, texts: list[bytes], values: Values, table: Table) -> list[Any]:
        """Sets the table's origins and items to those of the records."""
        records: list[Any] = []
        counts, surplus, parsed = np.ones(len(texts), np.int64), 0, map(self._shape.parse, texts)
        while len(records) - surplus < len(texts):
            try:
                records.extend(parsed)  # Keeps what it has got when a message fails, and resumes after it.
            except _UNREADABLE as error:
                place = len(records) - surplus
                index, own = int(table.origin[place]), []
                try:
                    own = self._read_unusual(texts[place], error)
                except _UNREADABLE as cause:
                    table.rejects.append(self._reject(index, values[index] or b"", cause))
                records += own
                counts[place], surplus = len(own), surplus + len(own) - 1
        if (counts != 1).any():
            table.origin, item = items_of(table.origin, counts)
            table.item = item if counts.max() > 1 else None
        return records

    def _read_unusual(self, text: bytes, error: Exception) -> list[Any]:
        """An array of records, or JSON with NaN or Infinity in it, as Python writes by default."""
        if b"NaN" in text or b"Infinity" in text:
            text = json.dumps(json.loads(text.decode(errors="replace"), parse_constant=str)).encode()
        elif not text[:64].lstrip().startswith(b"["):
            raise error
        if not text[:64].lstrip().startswith(b"["):
            return [self._shape.parse(text)]
        if not (items := self._parse_array(text)):
            raise ValueError("the array is empty")
        if len(items) > MAX_RECORDS:
            raise RecursionError
        return list(map(self._shape.parse, items))

    def _lacks_row(self, table: Table) -> Flags:
        """Whether none of a record's features is there, but for those of the row as it was before."""
        after = [slot for slot in self._layout.features if "before" not in self._paths[slot].split(".")[:2]]
        lacks_row = np.ones(len(table), np.bool_)
        for slot in after:
            lacks_row &= table.columns[slot].kinds == ABSENT
        return lacks_row

    def _reject(self, index: int, value: bytes, error: Exception) -> Reject:
        if isinstance(error, RecursionError):
            return Reject(index, Reason.TOO_LARGE, f"the JSON nests too deeply, or has over {MAX_RECORDS:,} records")
        problem, _, path = str(error).partition(" - at `$.")
        if path:
            reason = Reason.BAD_TIME if path[:-1] == self._layout.fields.time else Reason.BAD_VALUE
            return Reject(index, reason, f"{path[:-1]!r}: {problem}")
        if isinstance(error, msgspec.ValidationError):
            return Reject(index, Reason.UNDECODABLE, f"it is not a JSON object, or an array of them ({problem})")
        return Reject(index, Reason.UNDECODABLE, f"{error!s:.200}{likely_cause(value, 'json', self._has_registry)}")


def _deletes(records: Records, lacks_row: Flags) -> Flags | None:
    def column(*names: str) -> Column:
        return records.column((*event, name) for event in _EVENTS for name in names)

    is_flattened, is_rowless = connect.are_deletes(column(connect.DELETED)), connect.are_deletes(column("op"))
    if is_rowless is None:
        return is_flattened
    # Any record may have a field called op.
    is_rowless &= (column("source", "before").kinds != ABSENT) & lacks_row
    return is_rowless if is_flattened is None else is_rowless | is_flattened


def _list_fields(values: Values, index: int) -> str:
    value = values[index] or b""
    return _listed(value if prefix_id(value) is None else value[CONFLUENT_PREFIX_BYTES:])


def _listed(text: bytes) -> str:
    try:
        record = msgspec.json.decode(text)
    except _UNREADABLE:
        return "the record has other fields"
    record = record[0] if isinstance(record, list) else record
    if record.keys() == {SCHEMA, PAYLOAD}:
        del record[SCHEMA]
    return f"the record has {listing(_paths(record, '', 0))}"


def _paths(record: dict[str, Any], prefix: str, depth: int) -> Iterator[str]:
    for name, value in record.items():
        if isinstance(value, dict) and value and depth < _LISTED_DEPTH:
            yield from _paths(value, f"{prefix}{name[:60]}.", depth + 1)
        elif value is not None:
            yield prefix + name
