"""Cells to times in epoch milliseconds: typed, numeric or in text."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridmedian.arrays import Flags, Ints
from gridmedian.batch import Fields
from gridmedian.errors import SettingsError
from gridmedian.ingest import dates, time_units
from gridmedian.ingest import table as cell
from gridmedian.ingest.keys import Keys, distinct_texts, to_keys
from gridmedian.ingest.numbers import MISSING, with_plain_numbers
from gridmedian.ingest.packing import Packed, pack
from gridmedian.ingest.schema import LEAD, QUORUM, Finding, Question, Schema
from gridmedian.ingest.table import ABSENT, INTEGER, LOCAL_DAYS, LOCAL_MILLIS, MILLIS, REAL, TEXT, TIME_UNITS, Column
from gridmedian.ingest.time_text import join_texts, read_texts
from gridmedian.zones import DAY

# Where a time does not fit 64 bits, readers and databases put the nearest value that does.
_SATURATED = 2**63 - 1
_NO_ROWS = np.empty(0, np.int64)


class Resolved(NamedTuple):
    milliseconds: Ints
    is_local: Flags
    """It names no zone, and counts as if its clock showed UTC."""
    is_bad: Flags


class Times:
    """A column, read as far as it can be without the schema."""

    def __init__(self, written: Column, fields: Fields) -> None:
        self._written, self._name, self._format = written, fields.time, fields.time_format or ""
        self._stated_unit = fields.time_unit or ("ms" if self._format == "number" else None)
        self._spelt_rows, self._spelt = _NO_ROWS, Keys(_NO_ROWS, [])
        column = written
        if "%" in self._format:
            column = _by_pattern(written, self._format)
        elif self._format == "excel":
            column = _from_excel(with_plain_numbers(with_plain_numbers(written, "."), ","))
        elif TEXT in written.kinds_held():
            kinds, values, spans = read_texts(*with_plain_numbers(written, "."))
            column, self._spelt_rows = Column(kinds, values, written.buffer), np.flatnonzero(spans)
            if len(self._spelt_rows):
                self._spelt = distinct_texts(Column(kinds, spans, written.buffer).take(self._spelt_rows).spans())
        self._column, self._kinds = column, column.kinds_held()

    def resolve(self, schema: Schema) -> Resolved:
        kinds, values, _ = self._column
        milliseconds, is_bad = np.zeros(len(kinds), np.int64), np.ones(len(kinds), np.bool_)
        for kind in self._kinds:
            rows = kinds == kind if len(self._kinds) > 1 else slice(None)
            own: NDArray[Any] = values[rows].view(np.float64) if kind == REAL else values[rows]
            if kind in TIME_UNITS:
                unit = TIME_UNITS[kind]
                is_bad[rows] = ~time_units.within(own, unit, time_units.CALENDAR) | (np.abs(own) == _SATURATED)
                is_bad[rows] |= own < -_SATURATED
            elif kind in (INTEGER, REAL):
                known = self._stated_unit or schema.time_unit
                unit, is_bad[rows] = known or "ms", time_units.misfits(own, known, schema.passes_1970)
            else:
                continue
            milliseconds[rows] = time_units.to_milliseconds(own, unit, is_bad[rows])
        if len(self._spelt_rows):
            days = np.array([self._day(text, schema) for text in self._spelt.texts], np.float64)[self._spelt.codes]
            is_bad[self._spelt_rows] |= np.isnan(days)
            milliseconds[self._spelt_rows] += np.nan_to_num(days).astype(np.int64) * DAY
        is_local = kinds >= LOCAL_DAYS
        if (self._stated_unit or schema.time_unit) == "d":
            is_local |= kinds == INTEGER
        return Resolved(milliseconds, is_local, is_bad)

    def _day(self, text: str, schema: Schema) -> int | None:
        readings = dates.read_date(text)
        order = self._format if self._format in dates.ORDERS else schema.date_order
        return readings[order or "dmy"] if order or not dates.needs_order(readings) else None

    def is_missing(self, rows: Ints) -> Flags:
        """Of rows that are bad."""
        kinds, values, _ = column = self._written.take(rows)
        is_missing: Flags = (kinds == ABSENT) | ((kinds == REAL) & np.isnan(values.view(np.float64)))
        is_missing[kinds == TEXT] = [text.strip().lower() in MISSING for text in column.take(kinds == TEXT).texts()]
        return is_missing

    def explain(self, row: int, schema: Schema) -> str:
        shown, kind = self._written.describe(row), self._column.kinds[row]
        if "%" in self._format or self._format == "excel":
            return f"{shown} does not fit --time-format {self._format!r}"
        if kind in (INTEGER, REAL):
            [number] = self._numbers(np.array([row])).tolist()
            return f"{shown} {time_units.explain(number, self._stated_unit or schema.time_unit)}"
        place = int(np.searchsorted(self._spelt_rows, row))
        if row in self._spelt_rows[place : place + 1]:
            readings = dates.read_date(self._spelt.texts[self._spelt.codes[place]])
            if fits := [f"--time-format {order}" for order in dates.ORDERS if readings[order] is not None]:
                return f"{shown} is a time only with {' or '.join(fits)}"
        if self._written.kinds[row] == TEXT:
            return f"{shown} is not a time such as 2024-05-01T12:00:00Z; other spellings need a --time-format"
        return f"the timestamp {shown} is out of range" if kind in TIME_UNITS else f"{shown} is not a time"

    def questions(self, schema: Schema) -> list[Question]:
        questions, kinds = [], self._column.kinds
        if schema.time_unit is None and (INTEGER in self._kinds or REAL in self._kinds):
            rows = np.flatnonzero((kinds == INTEGER) | (kinds == REAL))
            questions.append(Question(rows, kinds >= MILLIS, self._judge_unit, tolerates_strays=True))
        if schema.date_order is None and self._format not in dates.ORDERS and len(self._spelt_rows):
            readings = [dates.read_date(text) for text in self._spelt.texts]
            bears = np.array(list(map(dates.needs_order, readings)))[self._spelt.codes]
            is_clear = kinds != TEXT
            is_clear[self._spelt_rows[bears]] = False
            questions.append(Question(self._spelt_rows[bears], is_clear, partial(self._judge_order, readings)))
        return questions

    def _numbers(self, rows: Ints) -> NDArray[np.float64]:
        kinds, values, _ = self._column.take(rows)
        return np.where(kinds == REAL, values.view(np.float64), values)

    def _judge_unit(self, rows: Ints) -> Finding:
        rows = rows[np.isfinite(self._numbers(rows))]
        numbers, unit = self._numbers(rows), self._stated_unit
        if unit:
            is_doubtful = time_units.is_in_another_unit(numbers, unit)
            support = int(np.count_nonzero(~is_doubtful))
        else:
            distinct, places = np.unique(numbers, return_inverse=True)
            units = np.array(list(map(time_units.evident_unit, distinct.tolist())), object)[places]
            is_doubtful = (units != "ms") & time_units.within(numbers, "ns", time_units.ANY_UNIT)
            unit, support = max(Counter(units.tolist()).items(), key=lambda pair: pair[1], default=(None, 0))
        answer = {}
        # Beside times that are spelt out, a few numbers are strays.
        spelt_out = (
            0 if self._stated_unit else np.count_nonzero(self._column.kinds[: rows.max(initial=0) + LEAD] >= MILLIS)
        )
        if unit and 2 * support > len(rows) + spelt_out:
            answer = {"time_unit": unit, "passes_1970": time_units.may_pass_1970(numbers, unit)}
        if not is_doubtful.any():
            return Finding(answer, QUORUM if self._stated_unit else support)  # What is stated is no guess.
        first = int(is_doubtful.argmax())
        cause = time_units.explain(float(numbers[first]), self._stated_unit)
        return Finding(answer, support, rows[is_doubtful], f"{self._place(int(rows[first]))} {cause}")

    def _judge_order(self, readings: Sequence[dates.Readings], rows: Ints) -> Finding:
        codes = self._spelt.codes[np.searchsorted(self._spelt_rows, rows)]
        distinct = [readings[code] for code in np.unique(codes).tolist()]
        order, *rivals = dates.likeliest_orders(distinct)
        rivals = [rival for rival in rivals if not dates.rules_out(distinct, order, rival)]
        if not rivals:
            return Finding({"date_order": order}, len(rows), rows, self._doubt(int(rows[0]), order, "another order"))
        differs = np.array([any(day[rival] not in (None, day[order]) for rival in rivals) for day in readings])[codes]
        if not differs.any():  # As with 03/03/2024: these can be read, and show nothing about any others.
            return Finding({"date_order": order}, 0, rows, self._doubt(int(rows[0]), order, rivals[0]))
        rows = np.roll(rows, -int(differs.argmax()))
        return Finding({}, 0, rows, self._doubt(int(rows[0]), order, rivals[0]))

    def _doubt(self, row: int, order: str, rival: str) -> str:
        fixes = " or ".join(f"--time-format {name}" for name in (order, rival) if name in dates.ORDERS)
        return f"{self._place(row)} may be {order} or {rival}, and the other dates don't settle it; give {fixes}"

    def _place(self, row: int) -> str:
        return f"{self._written.describe(row)} in {self._name!r}"


def joined(whole: Column, day: Column, clock: Column, has_pattern: bool) -> Column:
    """A date and a time of day as one text, in the rows that have both. The others have what `whole` has."""
    # Only a pattern can say that the number 120000 is noon.
    day, clock = _as_text(day), _as_text(clock) if has_pattern else clock
    rows = np.flatnonzero((day.kinds == TEXT) & (clock.kinds == TEXT))
    if not len(rows):
        return whole
    first, second = day.take(rows).spans(), clock.take(rows).spans()
    starts = np.column_stack((first.starts, second.starts + len(first.buffer)))
    ends = np.column_stack((first.ends, second.ends + len(first.buffer)))
    buffer, starts, ends = join_texts(starts, ends, np.concatenate((first.buffer, second.buffer)))
    shift = len(whole.buffer)
    texts = Column.of_texts(Packed(buffer, starts + shift, ends + shift))
    kinds, values = whole.kinds.copy(), whole.values.copy()
    kinds[rows], values[rows] = texts.kinds, texts.values
    return Column(kinds, values, np.concatenate((whole.buffer, buffer)))


def _as_text(column: Column) -> Column:
    if set(column.kinds_held()) <= {TEXT, ABSENT}:
        return column
    codes, texts = to_keys(column)
    return Column.of_texts(pack([*map(str.encode, texts), None])).take(np.maximum(codes, -1))


def _from_excel(column: Column) -> Column:
    kinds, values, _ = column
    days = np.where(kinds == REAL, values.view(np.float64), values) - time_units.EXCEL_DAYS_AT_1970
    is_day = np.isin(kinds, (INTEGER, REAL)) & time_units.within(days, "d", time_units.CALENDAR)
    milliseconds = np.round(np.where(is_day, days, 0) * DAY).astype(np.int64)
    return _or_unmistakable(column, is_day, LOCAL_MILLIS, milliseconds)


def _by_pattern(column: Column, pattern: str) -> Column:
    import polars as pl  # Slow to import, and the service needs it for this alone.

    texts = np.full(len(column.kinds), None, object)
    is_text, is_integer = column.kinds == TEXT, column.kinds == INTEGER
    texts[is_text] = [text.strip().encode(errors="replace").decode() for text in column.take(is_text).texts()]
    texts[is_integer] = list(map(str, column.values[is_integer].tolist()))
    codes, values = _completion(pattern)
    try:
        stamps = (pl.Series(texts.tolist(), dtype=pl.String) + values).str.to_datetime(
            pattern + codes, time_unit="ms", strict=False
        )
    except pl.exceptions.PolarsError as error:
        raise SettingsError(f"--time-format {pattern!r}: {str(error).splitlines()[0]}") from None
    has_zone = bool(getattr(stamps.dtype, "time_zone", None)) or "%s" in pattern
    milliseconds = stamps.to_physical().fill_null(0).to_numpy()
    # %Y also takes 24 for a year.
    fits = stamps.is_not_null().to_numpy() & time_units.within(milliseconds, "ms", (time_units.PLAUSIBLE[0], 2**62))
    return _or_unmistakable(column, fits, MILLIS if has_zone else LOCAL_MILLIS, milliseconds)


def _completion(pattern: str) -> tuple[str, str]:
    """polars wants a whole date, and minutes with an hour. What a short pattern lacks, and text for it."""
    used = set(re.findall(r"%[-_0]?(.)", pattern))
    lacking = []
    if used.isdisjoint("dejFDs+cxvuw"):
        lacking += ["%m", "%d"] if used.isdisjoint("mbBh") else ["%d"]
    if not used.isdisjoint("HIkl") and "M" not in used:
        lacking.append("%M")
    return "".join(f" {code}" for code in lacking), "".join(" 00" if code == "%M" else " 1" for code in lacking)


def _or_unmistakable(column: Column, fits: Flags, kind: int, milliseconds: Ints) -> Column:
    """What does not fit a format is still a time if it is typed, or is ISO 8601 with a zone."""
    kinds, values, spans = read_texts(*column)
    is_time = (column.kinds >= MILLIS) | ((kinds == MILLIS) & (spans == 0))
    kinds = np.where(fits, np.uint8(kind), np.where(is_time, kinds, np.uint8(cell.OTHER)))
    return Column(kinds, np.where(fits, milliseconds, values))
