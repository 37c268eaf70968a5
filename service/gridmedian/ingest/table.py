"""What every parser hands over: for each slot a column of cells, which hold values as they were written."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from gridmedian.arrays import Bytes, Flags, Floats, Ints, for_kernels, kernel
from gridmedian.batch import Reject
from gridmedian.ingest.layout import Slot
from gridmedian.ingest.packing import PADDING, Packed, unpack_text

# What a cell holds.
(
    ABSENT,
    REAL,  # A double's bits.
    INTEGER,
    BOOLEAN,
    TEXT,  # A span of the buffer: start << SPAN_BITS | length.
    BINARY,  # Likewise.
    ARRAY,  # Its length, in the place of a span's.
    OTHER,
    EXEMPT,  # A field that this kind of record cannot have, so that no condition on it applies.
    MILLIS,  # These count since 1970 in UTC,
    MICROS,
    NANOS,
    LOCAL_DAYS,  # and these on the clocks of no particular zone.
    LOCAL_MILLIS,
    LOCAL_MICROS,
    LOCAL_NANOS,
) = range(16)
TIME_UNITS = {
    MILLIS: "ms",
    MICROS: "us",
    NANOS: "ns",
    LOCAL_DAYS: "d",
    LOCAL_MILLIS: "ms",
    LOCAL_MICROS: "us",
    LOCAL_NANOS: "ns",
}
SPAN_BITS = 25
SPAN_LENGTH = (1 << SPAN_BITS) - 1
NO_TEXT = np.zeros(PADDING, np.uint8)
MAX_LISTED = 40

_DESCRIPTIONS = {BINARY: "binary data", OTHER: "a record or a map"}


class Column(NamedTuple):
    kinds: Bytes
    values: Ints
    buffer: Bytes = NO_TEXT
    """What spans point into. It ends in padding."""

    @classmethod
    def of_kind(cls, kind: int, values: Ints | Floats, buffer: Bytes = NO_TEXT) -> Self:
        kinds = np.empty(len(values), np.uint8)
        kinds.fill(kind)
        return cls(kinds, for_kernels(values).view(np.int64), buffer)

    @classmethod
    def absent(cls, rows: int) -> Self:
        return cls.of_kind(ABSENT, np.zeros(rows, np.int64))

    @classmethod
    def of_texts(cls, texts: Packed) -> Self:
        kinds = np.where(texts.starts > 0, np.uint8(TEXT), np.uint8(ABSENT))
        return cls(kinds, texts.starts << SPAN_BITS | texts.ends - texts.starts, texts.buffer)

    def take(self, rows: Ints | Flags | slice) -> Self:
        return self._replace(kinds=self.kinds[rows], values=self.values[rows])

    def kinds_held(self) -> tuple[int, ...]:
        return _kinds_in(_kind_mask(self.kinds))

    def holds_only(self, kind: int) -> bool:
        return _kind_mask(self.kinds) | 1 << kind == 1 << kind

    def spans(self) -> Packed:
        """Of a column of text."""
        starts = self.values >> SPAN_BITS
        return Packed(self.buffer, starts, starts + (self.values & SPAN_LENGTH))

    def texts(self) -> list[str]:
        return unpack_text(self.spans())

    def describe(self, row: int) -> str:
        """A cell's value, for a message."""
        kind, value = self.kinds[row], self.values[row]
        if kind == TEXT:
            start = self.buffer[value >> SPAN_BITS :][: min(value & SPAN_LENGTH, 240)]
            return repr(start.tobytes().decode(errors="replace")[:60])
        if kind == ARRAY:
            return f"an array of {value & SPAN_LENGTH}"
        if kind == BOOLEAN:
            return "true" if value else "false"
        return _DESCRIPTIONS.get(int(kind)) or str(value.view(np.float64) if kind == REAL else value)


@dataclass(slots=True)
class Table:
    """A row for each record, or for each tuple where a message holds many."""

    columns: dict[Slot, Column]
    origin: Ints
    item: Ints | None = None
    rejects: list[Reject] = field(default_factory=list)
    """The records that could not be parsed."""
    tombstones: int = 0
    is_delete: Flags | None = None
    points: Floats | None = None
    """In place of the features' columns, where they are an array of floats already."""
    partition: Ints | None = None
    arrival: Ints | None = None
    list_fields: Callable[[int], str] | None = None
    """Says which fields the record of an origin has."""

    def __len__(self) -> int:
        return len(self.origin)

    def take(self, rows: Ints) -> Self:
        names = ("origin", "item", "is_delete", "points", "partition", "arrival")
        arrays = {name: array[rows] for name in names if (array := getattr(self, name)) is not None}
        return replace(self, columns={slot: column.take(rows) for slot, column in self.columns.items()}, **arrays)


def concatenate_tables(tables: Sequence[Table], slots: Sequence[Slot]) -> Table:
    """Of one record a row, in the order of their origins."""
    if len(tables) == 1:
        return tables[0]
    if not tables:
        return Table({slot: Column.absent(0) for slot in slots}, np.empty(0, np.int64))
    columns = {slot: _concatenate([table.columns[slot] for table in tables]) for slot in slots}
    joined = Table(columns, np.concatenate([table.origin for table in tables]))
    joined.rejects = [reject for table in tables for reject in table.rejects]
    joined.is_delete = np.concatenate(
        [np.zeros(len(t), np.bool_) if t.is_delete is None else t.is_delete for t in tables]
    )
    return joined.take(np.argsort(joined.origin))


def _concatenate(columns: Sequence[Column]) -> Column:
    values, shift = [], 0
    for column in columns:
        values.append(
            np.where(np.isin(column.kinds, (TEXT, BINARY)), column.values + (shift << SPAN_BITS), column.values)
        )
        shift += len(column.buffer)
    kinds, buffers = [column.kinds for column in columns], [column.buffer for column in columns]
    return Column(np.concatenate(kinds), np.concatenate(values), np.concatenate(buffers))


def listing(names: Iterable[str]) -> str:
    """Quoted, so that no name can pass for anything but text."""
    shown = [repr(name[:60]) for name in islice(filter(None, names), MAX_LISTED + 1)]
    if len(shown) > MAX_LISTED:
        shown[-1] = "..."
    return ", ".join(shown) or "no fields"


@cache
def _kinds_in(mask: int) -> tuple[int, ...]:
    return tuple(kind for kind in range(mask.bit_length()) if mask >> kind & 1)


@kernel
def _kind_mask(kinds: Bytes) -> int:
    differences = np.uint8(0)
    for row in range(len(kinds)):
        differences |= kinds[row] ^ kinds[0]
    mask = 0
    for row in range(len(kinds) if differences else min(len(kinds), 1)):
        mask |= 1 << kinds[row]
    return mask


@kernel
def items_of(origin: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """Each tuple's origin and item, where records hold so many each."""
    origins, items = np.empty(counts.sum(), np.int64), np.empty(counts.sum(), np.int64)
    first = 0
    for record in range(len(counts)):
        for item in range(counts[record]):
            origins[np.uint64(first + item)], items[np.uint64(first + item)] = origin[record], item
        first += counts[record]
    return origins, items
