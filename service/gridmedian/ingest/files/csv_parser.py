"""CSV to a table. Regular blocks go straight to polars; any other is tidied first."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import numpy as np
import polars as pl

from gridmedian.arrays import Ints
from gridmedian.batch import Fields, Reason, Reject
from gridmedian.errors import InputError
from gridmedian.ingest.files import csv_rows
from gridmedian.ingest.files.columns import Columns
from gridmedian.ingest.files.csv_header import ONE_COLUMN, find_header
from gridmedian.ingest.files.options import FileOptions
from gridmedian.ingest.files.sample import SAMPLE_ROWS, check_time_column, is_numeric, marks_shown
from gridmedian.ingest.files.source import MAX_LINE_BYTES, Block, count_bytes
from gridmedian.ingest.files.totals import labelled_total
from gridmedian.ingest.layout import Layout, Role
from gridmedian.ingest.reader import wanted
from gridmedian.ingest.series import from_series
from gridmedian.ingest.table import ARRAY, Column, Table

_SAMPLE_BYTES = 128 << 10
_FAULTS = {
    csv_rows.BROKEN_QUOTE: "a quoted field does not end at a separator",
    csv_rows.RESERVED_BYTE: "a field holds the control character 0x1E or 0x1F",
}

Types = dict[int, type[pl.DataType]]


class CsvFile:
    def __init__(self, head: Block, blocks: Iterator[Block], fields: Fields, options: FileOptions) -> None:
        self._separator, skipped, names = find_header(head.data, fields, options)
        self._columns, self._width = Columns(names), len(names)
        head = head._replace(
            data=head.data.split(b"\n", skipped)[-1], first_line=skipped + 1, lines=head.lines - skipped
        )
        # A small first block settles the decimal mark, after which polars can parse the numbers itself.
        start, rest = head.cut(_SAMPLE_BYTES)
        self.chunks = chain([start, rest] if rest.data else [head], blocks)
        self.leftover: Block | None = None
        self.total_line: int | None = None
        sample, origin = self._sample(start)
        self._may_be_regular = self._separator != " " and not sample.to_series(-1).has_nulls()
        if sample.is_empty() and not head.last:
            raise InputError(f"no row below line {skipped} has the header's {self._width} fields")
        if sample.is_empty() and not fields.features:
            raise InputError(f"there are no rows below the header on line {skipped}")
        self.fields = self._columns.choose(fields, self._numeric(sample, head, fields))
        self._columns.require(self.fields)
        first_line = int(origin[0]) if len(origin) else skipped + 1
        check_time_column(self._columns, sample.get_columns(), fields, first_line)
        self.usual_mark = self._usual_mark(sample, first_line)

    def parse(self, block: Block, layout: Layout, mark: str | None) -> Table:
        places = {slot: self._columns.place(slot.path) for slot in layout.slots}
        textual = {place for slot, place in places.items() if slot.role not in (Role.FEATURE, Role.WEIGHT)}
        # Told of a decimal comma, polars would still read 1.234 as a fraction.
        number = {".": pl.Float64, None: pl.Int64, ",": pl.String}[mark]
        used = sorted({place for place in places.values() if place is not None}) or [0]
        types: Types = {place: pl.String if place in textual else number for place in used}
        table, self.leftover = Table({}, np.arange(block.first_line, block.first_line + block.lines)), None
        self.total_line = labelled_total(block)
        columns = self._read_regular(block, types)
        if columns is None:
            text, table.origin, table.rejects, self.leftover = self._tidy(block, types)
            columns = _columns(text, *_tidied(types))
        by_place = dict(zip(types, columns, strict=True))
        for slot, place in places.items():
            if place is not None:
                table.columns[slot] = by_place[place]
            elif elements := self._columns.elements(slot.path):
                table.columns[slot] = Column.of_kind(ARRAY, np.full(len(table), elements))
            else:
                table.columns[slot] = Column.absent(len(table))
        return table

    def _sample(self, block: Block) -> tuple[pl.DataFrame, Ints]:
        """Every column as text, and the rows' lines."""
        everything: Types = dict.fromkeys(range(self._width), pl.String)
        text, origin, _, _ = self._tidy(block._replace(last=True), everything)
        return _read(text, *_tidied(everything)), origin

    def _numeric(self, sample: pl.DataFrame, head: Block, fields: Fields) -> Iterator[int]:
        verdicts = [is_numeric(column, fields.missing) for column in self._wanted(sample, fields)]
        if None in verdicts:  # A numeric column may start out empty.
            verdicts = [is_numeric(column, fields.missing) for column in self._wanted(self._sample(head)[0], fields)]
        yield from (place for place, verdict in enumerate(verdicts) if verdict)

    def _wanted(self, sample: pl.DataFrame, fields: Fields) -> pl.DataFrame:
        """The rows that meet the conditions, or all if none does."""
        layout = Layout(Fields((), where=fields.where))
        self._columns.require(layout.fields)
        columns = {slot: from_series(sample.to_series(self._columns.place(slot.path) or 0)) for slot in layout.slots}
        rows = wanted(Table(columns, np.arange(len(sample))), layout)[0].origin
        return sample[rows] if len(rows) else sample

    def _usual_mark(self, sample: pl.DataFrame, first_line: int) -> str | None:
        """Which mark may make a fraction of 1.234 or 1,234 when the columns in use do not show it."""
        if self._separator == ONE_COLUMN and not self.fields.decimal and marks_shown(sample) == {","}:
            raise InputError(
                f"from line {first_line} the rows have commas, and the header has none; "
                "give --decimal ',' if they are decimal commas, or else --header-line"
            )
        if self._separator not in ";\t|":
            return "."
        # Spreadsheets of both kinds write these separators. Other columns can never make thousands of a fraction.
        shown = marks_shown(sample.head(SAMPLE_ROWS))
        if self._separator == "|":  # Databases write it, mostly with a point.
            return None if "," in shown else "."
        return shown.pop() if len(shown) == 1 else None

    def _read_regular(self, block: Block, types: Types) -> list[Column] | None:
        """None if the block has a quote, or may have a ragged or empty row."""
        last = self._width - 1
        if (
            not self._may_be_regular
            or b'"' in block.data
            or count_bytes(block.data, self._separator) != block.lines * last
        ):
            return None
        # polars takes a block that starts with certain characters for compressed data.
        with suppress(pl.exceptions.PolarsError, OSError):
            columns = _columns(
                block.data, self._separator, "\n", self._width, {**types, last: types.get(last, pl.String)}
            )
            # No row is short if each has its last field, and then by the count above none is long.
            if len(columns[-1].kinds) == block.lines and columns[-1].kinds.all():
                return columns[: len(types)]
        return None

    def _tidy(self, block: Block, types: Types) -> tuple[bytes, Ints, list[Reject], Block | None]:
        """The good rows' text and lines, the others as rejects, and what has to wait for the next block."""
        data, width = np.frombuffer(block.data, dtype=np.uint8), self._width
        ends = np.flatnonzero(data == ord("\n"))
        is_used = np.isin(np.arange(width), list(types))
        text, counts, taken = csv_rows.tidy(data, ends, ord(self._separator), is_used, MAX_LINE_BYTES, block.last)
        bad = np.flatnonzero((counts != width) & (counts != 0))
        rejects = [
            Reject(
                block.first_line + line, Reason.UNDECODABLE, _FAULTS.get(n) or f"the row has {n} fields, not {width}"
            )
            for line, n in zip(bad.tolist(), counts[bad].tolist(), strict=True)
        ]
        rest = block.data[ends[taken - 1] + 1 if taken else 0 :]
        unfinished = Block(rest, block.first_line + taken, len(ends) - taken, False, None) if rest else None
        return text.tobytes(), block.first_line + np.flatnonzero(counts == width), rejects, unfinished


def _tidied(types: Types) -> tuple[str, str, int, Types]:
    return chr(csv_rows.FIELD_END), chr(csv_rows.ROW_END), len(types) + 1, dict(enumerate(types.values(), start=1))


def _columns(text: bytes, separator: str, row_end: str, width: int, types: Types) -> list[Column]:
    """Those in `types`. A cell that is not a plain number comes as text."""
    frame = _read(text, separator, row_end, width, types)
    columns = dict(zip(types, map(from_series, frame), strict=True))
    if unread := [int(series.name) for series in frame if series.dtype != pl.String and series.has_nulls()]:
        for series in _read(text, separator, row_end, width, dict.fromkeys(unread, pl.String)):
            place, rows = int(series.name), np.flatnonzero(frame.get_column(series.name).is_null().to_numpy())
            (kinds, values, _), texts = columns[place], from_series(series.gather(rows))
            kinds[rows], values[rows] = texts.kinds, texts.values
            columns[place] = Column(kinds, values, texts.buffer)
    return list(columns.values())


def _read(text: bytes, separator: str, row_end: str, width: int, types: Types) -> pl.DataFrame:
    if not text:
        return pl.DataFrame(schema={str(place): dtype for place, dtype in types.items()})
    frame = pl.read_csv(
        text,
        has_header=False,
        separator=separator,
        eol_char=row_end,
        quote_char=None,
        schema={str(place): types.get(place, pl.String) for place in range(width)},
        columns=list(types),
        ignore_errors=True,
    )
    stripped = pl.col(pl.String).str.strip_chars()
    return frame.with_columns(pl.when(stripped != "").then(stripped)) if pl.String in frame.dtypes else frame
