"""A polars column as a column of cells."""

import numpy as np
import polars as pl

from gridmedian.ingest import table as cell
from gridmedian.ingest.packing import PADDING, Packed, pack
from gridmedian.ingest.table import Column

_INSTANTS = {"ms": cell.MILLIS, "us": cell.MICROS, "ns": cell.NANOS}
_LOCAL_TIMES = {"ms": cell.LOCAL_MILLIS, "us": cell.LOCAL_MICROS, "ns": cell.LOCAL_NANOS}


def from_series(series: pl.Series) -> Column:
    column = _cells(series.alias(""))  # polars takes some names for patterns.
    if series.has_nulls():
        column.kinds[series.is_null().to_numpy()] = cell.ABSENT
    return column


def _cells(series: pl.Series) -> Column:
    dtype = series.dtype
    if isinstance(dtype, pl.Datetime):
        return _integers((_INSTANTS if dtype.time_zone else _LOCAL_TIMES)[dtype.time_unit], series)
    if dtype == pl.Date or dtype == pl.Boolean:
        return _integers(cell.LOCAL_DAYS if dtype == pl.Date else cell.BOOLEAN, series)
    is_whole = dtype.is_integer() or (isinstance(dtype, pl.Decimal) and not dtype.scale)
    if is_whole and series.cast(pl.Int64, strict=False).null_count() == series.null_count():
        return _integers(cell.INTEGER, series)
    if dtype.is_numeric() and not is_whole:
        return Column.of_kind(cell.REAL, series.cast(pl.Float64).to_numpy())
    if dtype in (pl.List, pl.Array):
        return _integers(cell.ARRAY, series.arr.len() if dtype == pl.Array else series.list.len())
    if dtype == pl.Binary:
        spans = Column.of_texts(pack(series.to_list()))
        return Column.of_kind(cell.BINARY, spans.values, spans.buffer)
    if dtype.is_nested() or dtype in (pl.Duration, pl.Object):
        return Column.of_kind(cell.OTHER, np.zeros(len(series), np.int64))
    text = series.cast(pl.String).fill_null("")
    lengths = text.str.len_bytes().to_numpy().astype(np.int64)
    ends = 1 + np.cumsum(lengths)
    buffer = bytearray(b"\0") + text.str.join("").cast(pl.Binary).item() + bytes(PADDING)
    return Column.of_texts(Packed(np.frombuffer(buffer, np.uint8), ends - lengths, ends))


def _integers(kind: int, series: pl.Series) -> Column:
    return Column.of_kind(kind, series.to_physical().cast(pl.Int64).fill_null(0).to_numpy())
