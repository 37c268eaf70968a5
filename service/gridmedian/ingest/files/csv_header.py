"""A CSV file's separator and header, found from its first lines."""

import csv
import re
from collections import Counter
from itertools import dropwhile
from typing import NamedTuple

from gridmedian.batch import Fields
from gridmedian.errors import InputError
from gridmedian.ingest.files.columns import MAX_COLUMNS, fold
from gridmedian.ingest.files.options import FileOptions
from gridmedian.ingest.layout import plain_features
from gridmedian.ingest.numbers import MISSING

ONE_COLUMN = "\x1f"
"""Stands in for the separator of a file that has none."""
# Commas and spaces come late, because numbers and text contain them too.
_SEPARATORS = ("\t", ";", "|", ",", " ", ONE_COLUMN)
_HEAD_LINES = 100
_COMMENTS = re.compile(rb"(?:#[^\n]*\n){1,1000}")
_NUMBER = re.compile(r"[-+−(]?[0-9.,'’ \xa0\u202f]*[0-9][.,]?(?:[eE][-+]?[0-9]+)?[-)]?$")
"""Whatever could be a number under one decimal mark or the other, or a date."""


class Header(NamedTuple):
    separator: str
    header_lines: int
    """How many lines come before the data."""
    names: list[str]
    """One for each field of a row; empty where the header gives none."""


class _Row(NamedTuple):
    line: int
    last_line: int
    cells: list[str]

    @property
    def used(self) -> int:
        return max((i + 1 for i, cell in enumerate(self.cells) if cell), default=0)

    @property
    def numbers(self) -> int:
        return sum(len(cell) < 100 and _NUMBER.match(cell) is not None for cell in self.cells)


def find_header(data: bytes, fields: Fields, options: FileOptions) -> Header:
    count = (options.header_line or 0) + _HEAD_LINES
    preamble = _COMMENTS.match(data)
    count += preamble[0].count(b"\n") if preamble else 0
    lines = [line.decode() + "\n" for line in data.split(b"\n", count)[:-1]]
    separators = [options.separator] if options.separator else _SEPARATORS
    tables = {separator: rows for separator in separators if (rows := _rows(lines, separator))}
    if not tables:
        raise InputError("it is empty")
    if options.header_line is not None:
        return _stated(tables, options.header_line)
    # Where text holds a rival separator, the true one is the one that sets free the most numbers.
    ranked = sorted(tables, key=lambda s: 0 if s in (" ", ONE_COLUMN) else -sum(r.numbers for r in tables[s]))
    for find in (_named, _evident):
        for separator in ranked:
            rows = tables[separator]
            width = _usual_width(rows)
            if (width > 1 or separator == separators[-1]) and (header := find(rows, width, fields)):
                return _header(separator, header, rows)
    separator = _likeliest(tables)
    rows = tables[separator]
    first = next(row for row in rows if len(row.cells) == _usual_width(rows))
    if not any(row.numbers for row in rows):
        return _header(separator, first, rows)
    raise InputError(
        f"line {first.line}: {lines[first.line - 1].strip()[:60]!r} looks like data, and no header fits it; "
        "give --header-line 0 if there is none, or the header's line and the --separator"
    )


def _rows(lines: list[str], separator: str) -> list[_Row]:
    """Without the empty ones."""
    trimmed = (line.strip(" \n") + "\n" for line in lines) if separator == " " else lines
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                rows.append(_Row(line, reader.line_num, cells))
            line = reader.line_num + 1
    except csv.Error:  # A huge field. The rows before it will do.
        pass
    return rows


def _usual_width(rows: list[_Row]) -> int:
    """On a tie the later rows win, since titles come first. Leading comments have no say, if a table follows."""
    table = list(dropwhile(lambda row: row.cells[0].startswith("#"), rows))
    rows = table if len(table) > 1 else rows
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def _likeliest(tables: dict[str, list[_Row]]) -> str:
    return next((separator for separator, rows in tables.items() if _usual_width(rows) > 1), list(tables)[-1])


def _named(rows: list[_Row], width: int, fields: Fields) -> _Row | None:
    """The first row that has the fields asked for."""
    wanted = {fold(name) for name in (*plain_features(fields.features), fields.key, fields.weight) if name}
    if not fields.features:
        return None
    for row in rows:
        # A number may be a column's name, but is more likely a value.
        if row.numbers == sum(map(bool, row.cells)):
            continue
        if wanted <= set(map(fold, row.cells)) and row.used <= width and _is_full(row, width):
            return row
    return None


def _evident(rows: list[_Row], width: int, _: Fields) -> _Row | None:
    """The row of words that spans the table, above the first row of numbers."""
    used = max(row.used for row in rows if len(row.cells) == width)
    found: list[_Row] = []
    for row in rows:
        if not _is_full(row, used) or row.used > width or len(row.cells) < used:
            continue
        if row.numbers:
            break
        if not any(cell.lower() in MISSING for cell in row.cells if cell):
            found.append(row)
    else:
        return None
    # A row of group names has gaps, and so does one of units. An empty row sets off a title.
    most = max((sum(map(bool, row.cells)) for row in found), default=0)
    found = [row for row in found if sum(map(bool, row.cells)) == most]
    filled = {row.line for row in rows}
    found = [row for row in found if row.last_line + 1 in filled] or found
    if len(found) > 1 and found[0].cells != found[1].cells:
        raise InputError(
            f"line {found[0].line} ({found[0].cells[0][:60]!r}) and line {found[1].line} "
            f"({found[1].cells[0][:60]!r}) both look like the header; give --header-line"
        )
    return found[0] if found else None


def _is_full(row: _Row, width: int) -> bool:
    # The first cell counts either way: an index column has no name.
    return 2 * (1 + sum(map(bool, row.cells[1:]))) > width


def _stated(tables: dict[str, list[_Row]], line: int) -> Header:
    tables = {s: below for s, rows in tables.items() if (below := [row for row in rows if row.line >= line])}
    fitting = {s: rows for s, rows in tables.items() if rows[0].line == line and rows[0].used > 1}
    if line == 0:
        separator = _likeliest(tables)
        names = [str(i + 1) for i in range(_usual_width(tables[separator]))]
        return _header(separator, _Row(0, 0, names), tables[separator])
    if not any(rows[0].line == line for rows in tables.values()):
        raise InputError(f"--header-line is {line}, but there is nothing on that line")
    separator = _likeliest(fitting) if fitting else list(tables)[-1]
    return _header(separator, tables[separator][0], tables[separator])


def _header(separator: str, header: _Row, rows: list[_Row]) -> Header:
    below = [row for row in rows if row.line > header.line] or [header]
    width, names = _usual_width(below), header.cells
    # The header and the rows may differ in a separator at the end of the line.
    if header.used <= width and not any(any(row.cells[len(names) :]) for row in below if len(row.cells) == width):
        names = (names + [""] * width)[:width]
    if len(names) > MAX_COLUMNS:
        raise InputError(f"it has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}")
    return Header(separator, header.last_line, names)
