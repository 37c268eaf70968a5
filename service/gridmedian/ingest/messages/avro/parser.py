"""Avro messages to a table: find each one's schema, run the machine, and say what went wrong."""

from functools import partial
from pathlib import Path

import numpy as np

from gridmedian.arrays import Flags, Ints
from gridmedian.batch import Reason, Reject
from gridmedian.errors import InputError, SettingsError
from gridmedian.ingest import table as cell
from gridmedian.ingest.layout import Layout, Role
from gridmedian.ingest.messages import connect
from gridmedian.ingest.messages.avro import machine
from gridmedian.ingest.messages.avro.planner import Program
from gridmedian.ingest.messages.avro.schemas import AvroSchema, default_event, own_schema, parse, parse_registered
from gridmedian.ingest.messages.framing import (
    SINGLE_OBJECT_PREFIX_BYTES,
    TOMBSTONE,
    UNKNOWN,
    Framed,
    Framing,
    Headers,
    Values,
    likely_cause,
    schema_header,
)
from gridmedian.ingest.messages.registry import Registered, Registry
from gridmedian.ingest.packing import pack
from gridmedian.ingest.table import MAX_LISTED, SPAN_BITS, SPAN_LENGTH, Column, Table, items_of, listing

_FAULTS = {
    machine.CUT_SHORT: (Reason.UNDECODABLE, "it ends too soon"),
    machine.TRAILING: (Reason.UNDECODABLE, "it has trailing bytes"),
    machine.MALFORMED: (Reason.UNDECODABLE, "it has an impossible length, index or number"),
    machine.TOO_DEEP: (Reason.TOO_LARGE, f"it nests over {machine.MAX_DEPTH} deep"),
    machine.TOO_MANY: (Reason.TOO_LARGE, f"it claims over {machine.MAX_ITEMS:,} array and map items"),
}
_UNUSABLE = {cell.OTHER, cell.BINARY}
# Rows a power of two apart would compete for one place in the processor's cache.
_ROW_PADDING = 72


class AvroParser:
    def __init__(self, layout: Layout, schema_file: Path | None, registry: Registry | None) -> None:
        self._layout, self._has_registry, self._program = layout, registry is not None, Program(layout)
        self._schemas: dict[int, AvroSchema] = {}
        self._field_lists: dict[int, str] = {}
        self._planned: dict[Registered, int | str] = {}
        self._batch_entries: list[int] = []
        own = [_load(schema_file, layout)] if schema_file else []
        schemas = [] if registry else [*own, own_schema("event"), own_schema("batch")]
        entries = list(map(self._plan, schemas))
        self._framing = Framing(registry, self._plan_registered, entries[0] if entries else UNKNOWN)
        for schema, entry in zip(schemas, entries, strict=True):
            self._framing.trust(schema.single_object_prefix, entry)

    def parse(self, values: Values, headers: Headers | None) -> Table:
        framing, program, layout = self._framing, self._program, self._layout
        headers_came_first, framed = framing.has_seen_header, framing.split(values, headers)
        shape = len(layout.slots) + 1, len(values) + _ROW_PADDING
        cells, kinds = np.empty(shape, np.int64), np.zeros(shape, np.uint8)
        origin, faults = np.empty(len(values), np.int64), np.empty(len(values), np.uint8)
        rows = machine.run(
            *framed.bodies, framed.entries, program.instructions, program.tables, cells, kinds, origin, faults
        )
        failed = []
        if rows < len(values):
            failed = np.flatnonzero((faults != machine.READ) & (framed.entries != TOMBSTONE)).tolist()
        if self._has_registry and headers and not headers_came_first:
            framing.has_seen_header |= any(schema_header(headers(i)) for i in failed if framed.entries[i] >= 0)
            if framing.has_seen_header:
                return self.parse(values, headers)
        *columns, marks = (
            self._with_symbols(Column(own_kinds[:rows], own_cells[:rows], framed.bodies.buffer))
            for own_kinds, own_cells in zip(kinds, cells, strict=True)
        )
        table = Table(dict(zip(layout.slots, columns, strict=True)), origin[:rows])
        table.rejects = [self._reject(framed, i, values[i] or b"", int(faults[i])) for i in failed]
        table.tombstones, table.is_delete = len(values) - rows - len(failed), connect.are_deletes(marks)
        table.list_fields = partial(self._list_fields, framed, values, {})
        if any(entry in framed.entries for entry in self._batch_entries):
            _spread(table, np.isin(framed.entries[table.origin], self._batch_entries))
        return table

    def _plan_registered(self, registered: Registered, _indexes: tuple[int, ...]) -> int:
        if registered not in self._planned:
            try:
                self._planned[registered] = self._plan(parse_registered(registered))
            except InputError as error:
                self._planned[registered] = str(error)
        if isinstance(planned := self._planned[registered], str):
            raise InputError(planned)
        return planned

    def _plan(self, schema: AvroSchema) -> int:
        entry, event = self._program.add(schema), default_event(schema)
        self._schemas[entry] = event or schema
        if event is None:
            self._field_lists[entry] = f"the schema has {listing(schema.paths(MAX_LISTED + 1))}"
        elif event is own_schema("batch"):
            self._batch_entries.append(entry)
        return entry

    def _with_symbols(self, column: Column) -> Column:
        """With each enum's symbol as text."""
        if self._program.symbols and (is_symbol := column.kinds == machine.SYMBOL).any():
            symbols = Column.of_texts(pack(self._program.symbols)).take(column.values[is_symbol])
            column.kinds[is_symbol] = cell.TEXT
            column.values[is_symbol] = symbols.values + (len(column.buffer) << SPAN_BITS)
            return column._replace(buffer=np.concatenate((column.buffer, symbols.buffer)))
        return column

    def _list_fields(self, framed: Framed, values: Values, known: dict[int, str], index: int) -> str:
        entry = int(framed.entries[index])
        if entry not in self._field_lists and index not in known:
            body = (values[index] or b"")[framed.bodies.starts[index] - framed.bodies.ends[index] :]
            event = self._schemas[entry].read(body)
            present = [name for name in ("time", "key", "weight") if event[name] is not None]
            known[index] = f"the event has {listing([*event['features'], *present])}"
        return self._field_lists.get(entry) or known[index]

    def _reject(self, framed: Framed, index: int, value: bytes, fault: int) -> Reject:
        if (entry := int(framed.entries[index])) < 0:
            return framed.reject(index, value, "avro", self._has_registry)
        (reason, cause), root = _FAULTS[fault], self._schemas[entry].root
        hint = likely_cause(value, "avro", self._has_registry)
        if framed.bodies.ends[index] - framed.bodies.starts[index] == len(value) - SINGLE_OBJECT_PREFIX_BYTES:
            hint = ""
        elif not hint and not self._has_registry and entry not in self._field_lists:
            hint = "; if it has a schema of its own, give --schema FILE or --registry URL"
        name = root.get("name", "") if isinstance(root, dict) else ""
        return Reject(
            index, Reason.UNDECODABLE if hint else reason, f"not Avro of the schema {name[:100]!r}: {cause}{hint}"
        )


def _spread(table: Table, is_batch_event: Flags) -> None:
    """Give each tuple of a batch event a row of its own."""
    lengths = np.array(
        [np.where(c.kinds >= machine.COLUMN, c.values & SPAN_LENGTH, -1) for c in table.columns.values()]
    )
    counts: Ints = np.where(is_batch_event, lengths.max(axis=0), 1)
    is_faulty = (counts <= 0) | ((lengths >= 0) & (lengths != counts)).any(axis=0)
    for origin, count in zip(table.origin[is_faulty].tolist(), counts[is_faulty].tolist(), strict=True):
        cause = "columns of unequal length" if count > 0 else "no values for the fields asked for"
        table.rejects.append(Reject(origin, Reason.BAD_VALUE, f"the batch event has {cause}"))
    counts[is_faulty] = 0
    for slot, column in table.columns.items():
        table.columns[slot] = Column(*machine.spread(*column, counts), column.buffer)
    table.origin, table.item = items_of(table.origin, counts)
    if table.is_delete is not None:
        table.is_delete = table.is_delete.repeat(counts)


def _load(path: Path, layout: Layout) -> AvroSchema:
    """The schema, once it is known to have every field."""
    program = Program(layout)
    try:
        schema = parse(path.read_text(encoding="utf-8-sig"))
        program.add(schema)
    except (OSError, UnicodeError, InputError) as error:
        raise SettingsError(f"cannot read --schema {path}: {error}") from error
    kinds = {} if default_event(schema) else program.kinds()
    if kinds and (absent := layout.first_absent(lambda slot: bool(kinds[slot]))):
        raise SettingsError(f"--schema {path} has no field {absent!r}; it has {listing(schema.paths(MAX_LISTED + 1))}")
    for slot, own in kinds.items():
        if own and own <= _UNUSABLE and slot.role is not Role.POINT:
            use = slot.role.name.lower()
            raise SettingsError(f"field {slot.path!r} of --schema {path} has a type that cannot be a {use}")
    return schema
