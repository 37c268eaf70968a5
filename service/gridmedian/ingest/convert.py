"""From a table to a batch. Every row ends up in the batch, or among the rejects with its first fault."""

from collections.abc import Callable, Iterator

import numpy as np

from gridmedian.arrays import Flags, Floats, Ints
from gridmedian.batch import KAFKA_KEY, MAX_KEY_BYTES, Batch, Reason, Reject
from gridmedian.ingest import numbers
from gridmedian.ingest.carry import Carry
from gridmedian.ingest.keys import NO_KEY, TOO_LONG, Keys, to_keys
from gridmedian.ingest.layout import Layout, Slot, split_index
from gridmedian.ingest.points import read_points
from gridmedian.ingest.schema import Question, Schema
from gridmedian.ingest.table import ABSENT, ARRAY, SPAN_LENGTH, Table
from gridmedian.ingest.times import Times, joined


class Conversion:
    """Of one table. It asks what its values leave open, and is then run under the schema that answers."""

    def __init__(self, table: Table, layout: Layout, usual_mark: str | None, carry: Carry) -> None:
        self._table, self._layout, self._fields = table, layout, layout.fields
        self._usual_mark, self._carry = usual_mark, carry
        self._numeric = [slot for slot in (*layout.features, layout.weight) if slot and slot in table.columns]
        self._times: Times | None = None
        if parts := [table.columns[slot] for slot in layout.times]:
            has_pattern = "%" in (self._fields.time_format or "")
            written = joined(parts[0], parts[1], parts[2], has_pattern) if len(parts) > 1 else parts[0]
            self._times = Times(written, self._fields)
        self._rejects, self._is_rejected = list(table.rejects), np.zeros(len(table), np.bool_)

    def questions(self, schema: Schema) -> Iterator[Question]:
        if not (self._fields.decimal or schema.decimal) and self._numeric:
            columns = {slot.path: self._table.columns[slot] for slot in self._numeric}
            yield numbers.ask_decimal_mark(columns, self._usual_mark, len(self._table))
        if self._times:
            yield from self._times.questions(schema)

    def run(self, schema: Schema) -> tuple[Batch, list[Reject]]:
        table, layout = self._table, self._layout
        self._check_lengths()
        batch = Batch(layout.names, self._points(schema), table.origin, table.item)
        batch.partition, batch.arrival = table.partition, table.arrival
        if self._times:
            batch.time = self._time(self._times, schema)
        if layout.key:
            batch.key, batch.keys = self._keys(layout.key, schema)
        self._fill(batch)
        if layout.weight:
            batch.weight = self._weights(layout.weight, schema)
        self._rejects.sort(key=lambda reject: (reject.origin, reject.item))
        has_rejects = len(self._rejects) > len(table.rejects)
        return batch.without(self._is_rejected) if has_rejects else batch, self._rejects

    def _reject(self, is_faulty: Flags, reason: Reason, explain: Callable[[int], str]) -> None:
        if not np.count_nonzero(is_faulty):
            return
        table, rows = self._table, np.flatnonzero(is_faulty & ~self._is_rejected)
        self._is_rejected[rows] = True
        items = [0] * len(rows) if table.item is None else table.item[rows].tolist()
        for row, origin, item in zip(rows.tolist(), table.origin[rows].tolist(), items, strict=True):
            self._rejects.append(Reject(origin, reason, explain(row), item))

    def _reject_missing(self, is_missing: Flags, name: str, fix: str = "") -> None:
        def explain(row: int) -> str:
            list_fields = self._table.list_fields
            has = f"; {list_fields(int(self._table.origin[row]))}" if list_fields else ""
            return f"{name!r} has no value{has}{fix}"

        self._reject(is_missing, Reason.MISSING_FIELD, explain)

    def _check_lengths(self) -> None:
        for slot, width in self._layout.arrays.items():
            column = self._table.columns[slot]
            fits = (column.kinds == ABSENT) | ((column.kinds == ARRAY) & (column.values & SPAN_LENGTH == width))
            cause = f"{slot.path!r} is {{}}, not an array of {width} numbers"
            self._reject(~fits, Reason.BAD_VALUE, lambda row: cause.replace("{}", column.describe(row)))  # noqa: B023

    def _numbers(self, slot: Slot, name: str, schema: Schema) -> Floats:
        column, mark = self._table.columns[slot], self._fields.decimal or schema.decimal
        values, is_bad = numbers.to_numbers(column, mark, self._usual_mark, self._fields.missing)
        self._reject(is_bad, Reason.BAD_VALUE, lambda row: f"{name!r}: {numbers.explain(column, row)}")
        return values

    def _without_codes(self, values: Floats) -> Floats:
        """With NaN for the numbers that mean "no data"."""
        codes = []
        for text in self._fields.missing:
            codes += numbers.as_stored(text.replace(",", ".") if self._fields.decimal == "," else text)
        return np.where(np.isin(values, codes), np.nan, values) if codes else values

    def _points(self, schema: Schema) -> Floats:
        table, layout = self._table, self._layout
        if table.points is not None:
            return self._without_codes(table.points)
        points = np.empty((len(table), len(layout.names)))
        for place, (slot, name) in enumerate(zip(layout.features, layout.names, strict=True)):
            points[:, place] = self._numbers(slot, name, schema)
        if layout.point:
            column = table.columns[layout.point]
            is_written, places = read_points(column)
            points[is_written] = places
            is_bad = np.isnan(points[:, 0]) & (column.kinds != ABSENT)
            cause = "is not a point in degrees, such as POINT (10.75 59.91)"
            self._reject(
                is_bad, Reason.BAD_VALUE, lambda row: f"{self._fields.point!r}: {column.describe(row)} {cause}"
            )
        return self._without_codes(points)

    def _fill(self, batch: Batch) -> None:
        fill = self._fields.fill
        stand_ins = [fill.get(name, fill.get(split_index(name)[0])) for name in batch.names] if fill else []
        if constants := [place for place, stand_in in enumerate(stand_ins) if stand_in not in (None, "last")]:
            batch.points, own = batch.points.copy(), batch.points[:, constants]
            batch.points[:, constants] = np.where(
                np.isnan(own), np.array([stand_ins[place] for place in constants]), own
            )
        if carried := [place for place, stand_in in enumerate(stand_ins) if stand_in == "last"]:
            codes, texts = (0, [""]) if batch.key is None else (batch.key, list(batch.keys))
            keys, names = Keys(np.where(self._is_rejected, NO_KEY, codes), texts), [batch.names[p] for p in carried]
            batch.points, own = batch.points.copy(), batch.points.take(carried, axis=1)
            batch.points[:, carried] = self._carry.fill(self._table, names, own, keys)
        if not self._fields.allow_missing and np.count_nonzero(is_missing := np.isnan(batch.points)):
            for place, name in enumerate(batch.names):
                fix = f". --fill '{name}=0' or '{name}=last' stands in for it"
                fix += ", and --where FIELD=VALUE skips other kinds of record" if self._table.list_fields else ""
                is_filled = bool(stand_ins) and stand_ins[place] is not None
                self._reject_missing(is_missing[:, place], self._fields.point or name, "" if is_filled else fix)

    def _weights(self, slot: Slot, schema: Schema) -> Floats:
        weights = self._without_codes(self._numbers(slot, slot.path, schema))
        if isinstance(stand_in := self._fields.fill.get(slot.path), float | int):
            return np.where(np.isnan(weights), stand_in, weights)
        self._reject_missing(np.isnan(weights), slot.path)
        return weights

    def _time(self, times: Times, schema: Schema) -> Ints:
        (milliseconds, is_local, is_bad), name = times.resolve(schema), self._fields.time or ""
        if np.count_nonzero(is_bad):
            is_missing = is_bad.copy()
            is_missing[is_bad] = times.is_missing(np.flatnonzero(is_bad))
            self._reject_missing(is_missing, name)
            self._reject(is_bad, Reason.BAD_TIME, lambda row: f"{name!r}: {times.explain(row, schema)}")
        if self._fields.time_zone and np.count_nonzero(is_local):
            return self._carry.place(self._table, milliseconds, is_local, ~is_bad, self._fields.time_zone)
        return milliseconds

    def _keys(self, slot: Slot, schema: Schema) -> Keys:
        column, name = self._table.columns[slot], slot.path
        keys = to_keys(column, schema.has_exact_keys, is_bytes=name == KAFKA_KEY)
        if np.count_nonzero(is_bad := keys.codes < 0):
            self._reject_missing(keys.codes == NO_KEY, name)
            too_long = f"{name!r} is longer than {MAX_KEY_BYTES:,} bytes"
            self._reject(keys.codes == TOO_LONG, Reason.TOO_LARGE, lambda _: too_long)
            cause = "is neither an exact number nor sound text; a file may need its --encoding"
            self._reject(is_bad, Reason.BAD_VALUE, lambda row: f"{name!r}: {column.describe(row)} {cause}")
        return keys
