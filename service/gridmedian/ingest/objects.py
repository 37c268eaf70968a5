"""Python values to a column of cells. msgspec writes them as MessagePack, and a kernel reads that."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import msgspec
import numpy as np

from gridmedian.arrays import Bytes, Ints, byte_step, kernel
from gridmedian.ingest.keys import NOT_TEXT
from gridmedian.ingest.packing import to_msgpack
from gridmedian.ingest.table import ABSENT, ARRAY, BINARY, BOOLEAN, INTEGER, OTHER, REAL, SPAN_BITS, TEXT, Column

_PLAIN = {float, bool, bytes, type(None)}
_INTEGERS = range(-(2**63), 2**63)
_MOST_DIGITS = 309  # of a float
_NOT_PLAIN = 255
_NO_NAMES = np.zeros(1, np.int64)
_EMPTY_MAP: dict[str, Any] = {}


def column_of(values: Sequence[Any]) -> Column:
    return plain_column_of(values) or any_column_of(values)


def plain_column_of(values: Sequence[Any]) -> Column | None:
    """None unless all are numbers, booleans, text, bytes or None."""
    if len(values) and type(values[0]) in (list, Decimal):
        return None
    columns = _plain_columns(values, _NO_NAMES)
    return columns[0] if columns else None


def plain_columns_of(structs: Sequence[msgspec.Struct]) -> list[Column] | None:
    """The same for every field of structs of one type, which is quicker than picking each field first."""
    names = structs[0].__struct_encode_fields__
    gaps = np.array([len(msgspec.msgpack.encode(name)) for name in names])
    gaps[0] += 1 if len(names) < 16 else 3  # the map's own tag
    return _plain_columns(structs, gaps)


def _plain_columns(items: Sequence[Any], gaps: Ints) -> list[Column] | None:
    with suppress(TypeError, OverflowError, UnicodeError, RecursionError):
        buffer, first = to_msgpack(items)
        kinds, values = np.empty((len(gaps), len(items)), np.uint8), np.empty((len(gaps), len(items)), np.int64)
        if _read_items(buffer, first, gaps, kinds, values):
            return [Column(own_kinds, own_values, buffer) for own_kinds, own_values in zip(kinds, values, strict=True)]
    return None


def any_column_of(values: Sequence[Any]) -> Column:
    if all(type(value) is list for value in values):
        return Column.of_kind(ARRAY, np.fromiter(map(len, values), np.int64, len(values)))
    column = plain_column_of([value if type(value) in _PLAIN else _plain(value) for value in values])
    assert column is not None
    for row in np.flatnonzero(column.kinds == OTHER).tolist():
        if isinstance(values[row], list | tuple | np.ndarray):
            column.kinds[row], column.values[row] = ARRAY, len(values[row])
    return column


def _plain(value: Any) -> Any:
    pandas = sys.modules.get("pandas")
    if value is np.ma.masked or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return None
    if isinstance(value, str):
        return str(value) if value.isascii() or value.encode(errors="ignore").decode() == value else NOT_TEXT
    if isinstance(value, np.timedelta64):  # which NumPy counts among the integers
        return _EMPTY_MAP
    if isinstance(value, np.bool_):
        return bool(value)
    if pandas and isinstance(value, pandas.Period):
        value = value.start_time
    if isinstance(value, Integral) or (isinstance(value, Decimal) and _is_whole(value)):
        return int(value) if int(value) in _INTEGERS else str(int(value))
    if isinstance(value, Real | Decimal):
        return float(value)
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    return value.isoformat() if isinstance(value, date | time) else _EMPTY_MAP


def _is_whole(number: Decimal) -> bool:
    return number.is_finite() and number.adjusted() < _MOST_DIGITS and number == number.to_integral_value()


@byte_step
def _big_endian(buffer: Bytes, position: int, size: int) -> int:
    number = 0
    for byte in range(8):
        number |= int(np.int64(buffer[np.uint64(position + byte)])) << (56 - 8 * byte)
    return number if size == 8 else number >> (64 - 8 * size) & (1 << 8 * size) - 1


@byte_step
def _item(buffer: Bytes, position: int) -> tuple[int, int, int]:
    """A MessagePack item's kind and value, and where the next one starts. The numbers are the format's tags."""
    tag = int(np.int64(buffer[np.uint64(position)]))
    position += 1
    if tag == 0xCB:
        return REAL, _big_endian(buffer, position, 8), position + 8
    if tag == 0xC0:
        return ABSENT, 0, position
    if tag < 0x80 or tag >= 0xE0:
        return INTEGER, tag if tag < 0x80 else tag - 256, position
    if 0xA0 <= tag < 0xC0:
        return TEXT, position << SPAN_BITS | tag & 0x1F, position + (tag & 0x1F)
    if 0xC2 <= tag <= 0xC3:
        return BOOLEAN, tag & 1, position
    if 0xCC <= tag <= 0xD3:
        size = 1 << (tag & 3)
        unused = 64 - 8 * size if tag >= 0xD0 else 0  # Signed, so its top bit spreads.
        number = _big_endian(buffer, position, size) << unused >> unused
        return _NOT_PLAIN if tag == 0xCF and number < 0 else INTEGER, number, position + size
    is_text = 0xD9 <= tag <= 0xDB
    if is_text or 0xC4 <= tag <= 0xC6:
        size = 1 << (tag - (0xD9 if is_text else 0xC4))
        length, start = _big_endian(buffer, position, size), position + size
        return TEXT if is_text else BINARY, start << SPAN_BITS | min(length, (1 << SPAN_BITS) - 1), start + length
    return OTHER if tag == 0x80 else _NOT_PLAIN, 0, position


@kernel
def _read_items(buffer: Bytes, position: int, gaps: Ints, kinds: Bytes, values: Ints) -> bool:
    """Each row has an item for each column, after so many bytes of its name."""
    for row in range(kinds.shape[1]):
        for column in range(len(gaps)):
            kind, value, position = _item(buffer, position + gaps[column])
            if kind == _NOT_PLAIN:
                return False
            kinds[column, row], values[column, row] = kind, value
    return True
