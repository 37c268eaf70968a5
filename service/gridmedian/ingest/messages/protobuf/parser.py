"""Protobuf messages to a table."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.descriptor import Descriptor, FileDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet

from gridmedian.arrays import Ints
from gridmedian.batch import Reason, Reject
from gridmedian.errors import InputError, SettingsError
from gridmedian.ingest.layout import Layout, Slot
from gridmedian.ingest.messages import connect
from gridmedian.ingest.messages.connect import Route
from gridmedian.ingest.messages.framing import TOMBSTONE, UNKNOWN, Framed, Framing, Headers, Values, likely_cause
from gridmedian.ingest.messages.protobuf.fields import Messages, paths_in, route_in
from gridmedian.ingest.messages.protobuf.schemas import all_messages, load_file, load_registered, message_at
from gridmedian.ingest.messages.registry import Registered, Registry
from gridmedian.ingest.packing import Packed, unpack
from gridmedian.ingest.table import Table, concatenate_tables, listing


class _Type(NamedTuple):
    descriptor: Descriptor
    parse: Callable[[bytes], Any]
    routes: dict[Slot, Route | None]
    delete_mark: Route | None
    field_list: str


class ProtobufParser:
    def __init__(
        self, layout: Layout, schema_file: Path | None, message: str | None, registry: Registry | None
    ) -> None:
        if not (schema_file or registry):
            raise SettingsError("--format protobuf needs the schema: give --registry URL, or --schema FILE.proto")
        self._layout, self._has_registry = layout, registry is not None
        self._types: list[_Type] = []
        self._entries: dict[Descriptor, int] = {}
        entry = self._plan(_load(schema_file, message, layout)) if schema_file else UNKNOWN
        self._framing = Framing(registry, self._plan_registered, UNKNOWN if registry else entry, has_indexes=True)

    def parse(self, values: Values, headers: Headers | None) -> Table:
        framed = self._framing.split(values, headers)
        entries = framed.entries
        tables = [
            self._parse_type(self._types[entry], np.flatnonzero(entries == entry), framed, values)
            for entry in np.flatnonzero(np.bincount(entries[entries >= 0])).tolist()
        ]
        table = concatenate_tables(tables, self._layout.slots)
        table.tombstones = int(np.count_nonzero(entries == TOMBSTONE))
        for index in np.flatnonzero(entries < TOMBSTONE).tolist():
            table.rejects.append(framed.reject(index, values[index] or b"", "protobuf", self._has_registry))
        table.list_fields = lambda index: self._types[entries[index]].field_list
        return table

    def _plan_registered(self, registered: Registered, indexes: tuple[int, ...]) -> int:
        if isinstance(file := _loaded(registered), str):
            raise InputError(file)
        return self._plan(message_at(file, indexes))

    def _plan(self, descriptor: Descriptor) -> int:
        if descriptor not in self._entries:
            routes = {slot: route_in(descriptor, slot.path) for slot in self._layout.slots}
            mark = route_in(descriptor, connect.delete_mark_in(descriptor.fields_by_name))
            field_list = f"the schema has {listing(paths_in(descriptor))}"
            self._entries[descriptor] = len(self._types)
            self._types.append(_Type(descriptor, GetMessageClass(descriptor).FromString, routes, mark, field_list))
        return self._entries[descriptor]

    def _parse_type(self, own: _Type, origin: Ints, framed: Framed, values: Values) -> Table:
        buffer, starts, ends = framed.bodies
        bodies = unpack(Packed(buffer, starts[origin], ends[origin]))
        messages: list[Any] = []
        parsed, faults = map(own.parse, bodies), {}
        while len(messages) < len(bodies):
            try:
                messages.extend(parsed)  # Keeps what it has got when a message fails, and resumes after it.
            except DecodeError:
                faults[len(messages)] = "it is malformed"
                messages.append(own.parse(b""))
        fields = Messages(own.descriptor, messages)
        table = Table({slot: fields.column(route) for slot, route in own.routes.items()}, origin)
        table.is_delete = connect.are_deletes(fields.column(own.delete_mark))
        # Fields that do not fit the schema are passed over, and would read as zeros.
        has_zero = np.logical_or.reduce([table.columns[slot].values == 0 for slot in self._layout.features])
        for row in np.flatnonzero(has_zero).tolist():
            if _is_stranger(messages[row]):
                faults[row] = "its fields are not the schema's"
        for row, fault in faults.items():
            hint = likely_cause(values[origin[row]] or b"", "protobuf", self._has_registry)
            cause = f"not Protobuf of the type {own.descriptor.full_name[:100]!r}: {fault}{hint}"
            table.rejects.append(Reject(int(origin[row]), Reason.UNDECODABLE, cause))
        return table.take(np.delete(np.arange(len(table)), list(faults))) if faults else table


def _is_stranger(message: Any) -> bool:
    """It has a known field with the wrong wire type, or only unknown ones."""
    unknown = {field.field_number for field in UnknownFieldSet(message)}  # type: ignore[attr-defined]
    return bool(unknown) and not (message.ListFields() and unknown.isdisjoint(message.DESCRIPTOR.fields_by_number))


@lru_cache(maxsize=1024)
def _loaded(registered: Registered) -> FileDescriptor | str:
    """Or why it cannot be: compiling it again for each batch would be slow."""
    try:
        return load_registered(registered)
    except InputError as error:
        return str(error)


def _load(path: Path, name: str | None, layout: Layout) -> Descriptor:
    """The message of that name or, with none, the only one that has every field."""
    try:
        messages = list(all_messages(load_file(path).message_types_by_name.values()))
    except (OSError, UnicodeError, InputError) as error:
        raise SettingsError(f"cannot read --schema {path}: {error}") from error
    names = listing(message.full_name for message in messages)
    if not (named := [message for message in messages if name in (None, message.name, message.full_name)]):
        raise SettingsError(f"--schema {path} has no message {name or 'at all'!r}; it has {names}")
    absent = {m: layout.first_absent(lambda slot: route_in(m, slot.path) is not None) for m in named}  # noqa: B023
    if not (fitting := [message for message in named if absent[message] is None]):
        fields = listing(paths_in(named[0]))
        raise SettingsError(f"--schema {path} has no field {absent[named[0]]!r}; {named[0].name} has {fields}")
    if len(fitting) > 1:
        options = " or ".join(f"--message {message.full_name}" for message in fitting[:5])
        raise SettingsError(f"several messages of --schema {path} have these fields; give {options}")
    return fitting[0]
