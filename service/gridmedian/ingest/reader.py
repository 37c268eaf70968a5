"""The one way in: parse, leave out what is not wanted, settle the schema, convert."""

from collections import Counter
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from gridmedian.arrays import Flags
from gridmedian.batch import MAX_FEATURES, Condition, Decoded, Fields
from gridmedian.errors import InputError, SettingsError, UnsettledError
from gridmedian.ingest.carry import Carry
from gridmedian.ingest.convert import Conversion
from gridmedian.ingest.keys import to_keys
from gridmedian.ingest.layout import SCALAR, Layout, layout_of, split_index
from gridmedian.ingest.numbers import as_stored, to_numbers
from gridmedian.ingest.schema import QUORUM, DoubtError, Finding, Patience, Question, Schema, settle
from gridmedian.ingest.table import ABSENT, ARRAY, EXEMPT, OTHER, REAL, SPAN_LENGTH, Column, Table

Parse = Callable[[Layout], Table]
_NO_VOTE = -1


class Reader:
    """Reads one stream. Until a tuple has come of it, nothing is settled, and batches may have no names."""

    def __init__(
        self,
        fields: Fields,
        patience: Patience,
        schema: Schema | None = None,
        usual_mark: str | None = ".",
        is_typed: bool = False,
    ) -> None:
        """`usual_mark` makes 1.234 a fraction unless numbers show otherwise. A typed format declares its arrays."""
        self.schema, self.carry = schema or Schema(), Carry(fields.max_keys)
        self._patience, self._usual_mark, self._is_typed = patience, usual_mark, is_typed
        self.layout = layout_of(fields, self.schema.names) if self.schema.names else Layout(fields)
        self._support = Counter[tuple[Any, ...]]()
        known = {*self.layout.names, *fields.features, fields.weight}
        if unknown := [name for name in fields.fill if name not in known and split_index(name)[0] not in known]:
            raise SettingsError(f"fill names {unknown[0]!r}, but the features are {', '.join(self.layout.names)}")

    def change_fields(self, fields: Fields) -> None:
        """To others with the same features."""
        self.layout = Layout(fields, self.layout.widths)

    def read(self, parse: Parse, at_end: bool = False) -> Decoded:
        """After UnsettledError, nothing has been taken: call again with more records, or `at_end`."""
        self.carry.advance()
        layout, is_new = self.layout, self.schema.names is None
        table, deletes, filtered = wanted(parse(layout), layout)
        if is_new and (widths := self._widths(table, at_end)) != layout.widths:
            layout = Layout(layout.fields, widths)
            if len(layout.names) > MAX_FEATURES:
                raise SettingsError(f"the arrays make {len(layout.names)} features; the limit is {MAX_FEATURES}")
            table = wanted(parse(layout), layout)[0]
        conversion = Conversion(table, layout, self._usual_mark, self.carry)
        is_asking = self.schema.tuples < QUORUM or not self._patience.asks_once
        findings = (
            [self._settle(one, table, layout, at_end) for one in conversion.questions(self.schema)] if is_asking else []
        )
        for_now = self.schema
        for finding in findings:
            for_now = msgspec.structs.replace(for_now, **finding.answer)
        batch, rejects = conversion.run(for_now)
        if len(batch) and is_asking:
            self.layout = layout
            self._adopt(findings, len(batch))
        return Decoded(batch, rejects, table.tombstones, deletes, filtered)

    def _settle(self, question: Question, table: Table, layout: Layout, at_end: bool) -> Finding:
        """Heartbeats and other records that lack a feature have no say."""
        has_say = np.ones(len(table), np.bool_)
        for slot in layout.features if table.points is None and not layout.point else ():
            if _is_required(slot.path, layout.fields):
                has_say &= table.columns[slot].kinds != ABSENT
        question = question._replace(rows=question.rows[has_say[question.rows]], is_clear=question.is_clear & has_say)
        try:
            return settle(question, self._patience, at_end, self.schema.tuples)
        except DoubtError as doubt:
            line = f"line {table.origin[doubt.row]}: " if self._patience.is_file else ""
            raise InputError(f"{line}{doubt}") from None

    def _adopt(self, findings: list[Finding], tuples: int) -> None:
        """An answer holds for its own batch only, until enough records have borne it out."""
        changes: dict[str, Any] = {"names": self.layout.names}
        for finding in filter(attrgetter("answer"), findings):
            self._support[answer := tuple(finding.answer.items())] += finding.support
            if self._support[answer] >= QUORUM:
                changes |= finding.answer
            else:
                tuples = 0
        self.schema = msgspec.structs.replace(self.schema, tuples=min(self.schema.tuples + tuples, QUORUM), **changes)

    def _widths(self, table: Table, at_end: bool) -> tuple[int, ...]:
        """Each feature's most common width in the leading records, from the first that could be a tuple."""
        layout, fields = self.layout, self.layout.fields
        if fields.point or table.points is not None:
            return layout.widths
        votes = np.array([_votes(table.columns[slot], fields) for slot in layout.features])
        votes = votes.reshape(len(layout.widths), -1)
        is_required = np.array([_is_required(path, fields) for path in fields.features])
        could_be_tuple = (votes[is_required] != _NO_VOTE).all(axis=0)
        if not could_be_tuple.any():
            return layout.widths
        lead, first, widths = self._patience.horizons[0], int(could_be_tuple.argmax()), []
        for path, own in zip(fields.features, votes[:, first : first + lead], strict=True):
            cast, enough = own[own != _NO_VOTE], 1 if self._is_typed else QUORUM
            if len(cast) >= enough and (cast[: lead if self._patience.is_file else enough] == SCALAR).all():
                widths.append(SCALAR)
            elif len(own) < lead and not at_end:
                raise UnsettledError(f"{len(own):,} records are too few to show how many numbers {path!r} holds")
            else:
                widths.append(int(np.bincount(cast, minlength=1).argmax()))
        return tuple(widths)


def _is_required(path: str, fields: Fields) -> bool:
    return not (fields.allow_missing or path in fields.fill or split_index(path)[0] in fields.fill)


def _votes(column: Column, fields: Fields) -> np.ndarray:
    lengths = column.values & SPAN_LENGTH
    widths = np.where((lengths > 0) & (lengths <= MAX_FEATURES), lengths, _NO_VOTE)
    numbers, is_bad = to_numbers(column, None, ".", fields.missing)
    is_scalar = (is_bad | ~np.isnan(numbers)) & (column.kinds != OTHER)
    return np.where(column.kinds == ARRAY, widths, np.where(is_scalar, SCALAR, _NO_VOTE))


def wanted(table: Table, layout: Layout) -> tuple[Table, int, int]:
    """Without the deletes and the records that fail a condition, and how many there were of each."""
    if table.is_delete is None and not layout.conditions:
        return table, 0, 0
    is_wanted = np.ones(len(table), np.bool_) if table.is_delete is None else ~table.is_delete
    deletes = len(table) - np.count_nonzero(is_wanted)
    for condition, slot in zip(layout.fields.where, layout.conditions, strict=True):
        is_wanted &= _meets(table.columns[slot], condition)
    rows = np.flatnonzero(is_wanted)
    return table.take(rows) if len(rows) < len(table) else table, int(deletes), len(table) - len(rows) - int(deletes)


def _meets(column: Column, condition: Condition) -> Flags:
    codes, texts = to_keys(column)
    values = set(map(_plain_spelling, condition.values))
    matches: Flags = np.isin(codes, [code for code, text in enumerate(texts) if _plain_spelling(text) in values])
    if REAL in column.kinds_held():
        numbers = [number for value in values for number in as_stored(value)]
        matches |= (column.kinds == REAL) & np.isin(column.values.view(np.float64), numbers)
    return (matches != condition.is_negated) | (column.kinds == EXEMPT)  # type: ignore[no-any-return]


def _plain_spelling(text: str) -> str:
    """Programs write one value as 1 or 1.0, and as true, True or TRUE."""
    if text in ("True", "TRUE", "False", "FALSE"):
        return text.lower()
    return text[:-2] if text.endswith(".0") and text[:-2].removeprefix("-").isdigit() else text
