"""Parquet to a table, streamed by polars."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gridmedian.batch import Fields
from gridmedian.ingest.files.columns import MAX_COLUMNS, Columns
from gridmedian.ingest.files.sample import SAMPLE_ROWS, check_time_column, is_one_width
from gridmedian.ingest.layout import Layout, Slot
from gridmedian.ingest.messages.routes import routes_of
from gridmedian.ingest.series import from_series
from gridmedian.ingest.table import ARRAY, Column, Table

_CHUNK_ROWS = 1 << 16


class Rows(NamedTuple):
    frame: pl.DataFrame
    first: int
    last: bool
    done: float

    def followed_by(self, other: "Rows") -> "Rows":
        return other._replace(frame=pl.concat([self.frame, other.frame]), first=self.first)


class ParquetFile:
    usual_mark, leftover, total_line = None, None, None

    def __init__(self, path: Path, fields: Fields) -> None:
        self._scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        head = self._scan.head(SAMPLE_ROWS).collect()
        leaves = dict(islice((leaf for column in head for leaf in _leaves(column, (column.name,))), MAX_COLUMNS))
        self._routes = {".".join(route): route for route in leaves}
        self._columns, sample = Columns([".".join(route) for route in leaves]), list(leaves.values())
        self.fields = self._columns.choose(fields, (place for place, own in enumerate(sample) if _is_numeric(own)))
        self._columns.require(self.fields)
        textual = [own if own.dtype in (pl.String, pl.Date, pl.Time) else pl.Series(dtype=pl.String) for own in sample]
        check_time_column(self._columns, textual, fields, 1)
        slots = Layout(self.fields, [self._columns.elements(path) for path in self.fields.features]).slots
        needed = {route[0] for slot in slots if (route := self._route(slot))}
        self.chunks = self._read([place for place, name in enumerate(head.columns) if name in needed])

    def _read(self, places: list[int]) -> Iterator[Rows]:
        total, done = self._scan.select(pl.len()).collect().item(), 0
        for frame in self._scan.select(pl.nth(places)).collect_batches(chunk_size=_CHUNK_ROWS):
            yield Rows(frame, done + 1, done + len(frame) >= total, (done + len(frame)) / max(total, 1))
            done += len(frame)

    def _route(self, slot: Slot) -> tuple[Any, ...] | None:
        if (path := self._columns.spelling(slot.path)) is None:
            return None
        leaf = max((name for name in self._routes if path == name or path.startswith(f"{name}[")), key=len)
        return self._routes[leaf] + routes_of(path[len(leaf) :])[0][1:]

    def parse(self, rows: Rows, layout: Layout, mark: str | None) -> Table:
        table = Table({}, np.arange(rows.first, rows.first + len(rows.frame)))
        for slot in layout.slots:
            series = _descend(rows.frame, route) if (route := self._route(slot)) else None
            if series is not None:
                table.columns[slot] = from_series(_as_used(series, slot, layout))
            elif elements := self._columns.elements(slot.path):
                table.columns[slot] = Column.of_kind(ARRAY, np.full(len(table), elements))
            else:
                table.columns[slot] = Column.absent(len(table))
        return table


def _as_used(series: pl.Series, slot: Slot, layout: Layout) -> pl.Series:
    """A spreadsheet's dates are often stored as midnights."""
    return series.dt.date() if slot in layout.times[1:] and series.dtype == pl.Datetime else series


def _leaves(column: pl.Series, route: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], pl.Series]]:
    if column.dtype != pl.Struct:
        yield route, column.alias("")
        return
    for member in column.struct.unnest():
        yield from _leaves(member, (*route, member.name))


def _is_numeric(column: pl.Series) -> bool:
    dtype: Any = column.dtype
    if dtype == pl.List and not is_one_width(column.list.len().drop_nulls().to_list()):
        return False
    return bool((dtype.inner if dtype in (pl.List, pl.Array) else dtype).is_numeric())


def _descend(frame: pl.DataFrame, route: tuple[Any, ...]) -> pl.Series | None:
    column = frame.get_column(route[0]).alias("")
    for step in route[1:]:
        column = column.arr.to_list() if column.dtype == pl.Array else column
        if isinstance(step, int) and column.dtype == pl.List:
            column = column.list.get(step, null_on_oob=True)
        elif column.dtype == pl.Struct and step in column.struct.fields:
            column = column.struct.unnest().get_column(step)
        else:
            return None
    return column
