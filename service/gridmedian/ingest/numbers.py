"""Cells to numbers, also from text as people write it: either decimal mark, grouped thousands, words for none."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from gridmedian.arrays import Bytes, Flags, Floats, Ints, kernel
from gridmedian.ingest.keys import NOT_TEXT, distinct_texts
from gridmedian.ingest.schema import Finding, Question
from gridmedian.ingest.table import (
    ABSENT,
    ARRAY,
    BOOLEAN,
    INTEGER,
    REAL,
    SPAN_BITS,
    SPAN_LENGTH,
    TEXT,
    TIME_UNITS,
    Column,
)

MISSING = frozenset(["", "?", "-", "--", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "nil", r"\n"])
OTHER_MARK = {".": ",", ",": "."}
_WORDS = {"true": 1.0, "false": 0.0} | {
    sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")
}
_WRITTEN_WITH = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?[0-9])(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{other}'’ \xa0\u202f][0-9]{{3}})+)"
        rf"(?:[{mark}][0-9]*)?(?:[eE][-+]?[0-9]+)?"
    )
    for mark, other in OTHER_MARK.items()
}
_TO_PLAIN = {mark: str.maketrans(mark, ".", f"{other}'’ \xa0\u202f") for mark, other in OTHER_MARK.items()}
_OTHER_MINUS = re.compile(r"−([0-9.,].*)|\(([0-9].*)\)|([0-9].*)-")
# To read 1.234 as thousands, this many numbers must show the mark for each that shows the other, or is in doubt.
_EVIDENCE = 10
_NUMERIC = np.isin(np.arange(256), [INTEGER, BOOLEAN, *TIME_UNITS])
_MINUS, _PLUS, _ZERO = b"-+0"
_NO_MARK = -1
# A quotient of two doubles that are exact is rounded correctly.
_EXACT_DIGITS = 15
_INTEGER_DIGITS, _LONGEST_PLAIN = 19, 40


def to_numbers(
    column: Column, mark: str | None, usual_mark: str | None, missing: Sequence[str]
) -> tuple[Floats, Flags]:
    """The values, NaN where there is none, and which of those are bad rather than missing.

    With no mark, a number is read if it needs none, or has only the usual one.
    """
    is_bad = np.zeros(len(column.kinds), np.bool_)
    if column.holds_only(REAL):
        return column.values.view(np.float64), is_bad
    kinds, values, _ = column = with_plain_numbers(column, mark or usual_mark)
    numbers = np.where(kinds == REAL, values.view(np.float64), np.where(_NUMERIC[kinds], values, np.nan))
    is_bad = ~_NUMERIC[kinds] & (kinds != REAL) & (kinds != ABSENT)
    if len(rows := np.flatnonzero(kinds == TEXT)):
        codes, texts = distinct_texts(column.take(rows).spans())
        absent = MISSING.union(word.lower() for word in missing)
        read = [math.nan if text.strip().lower() in absent else _read(text, mark, usual_mark) for text in texts]
        read += [None] * 3  # for the codes of texts that are too long
        numbers[rows] = np.array(read, np.float64)[codes]
        is_bad[rows] = np.array([number is None for number in read])[codes]
    return numbers, is_bad


def read_number(text: str, mark: str) -> float | None:
    text = text.strip()
    if not _WRITTEN_WITH[mark].fullmatch(text):
        if match := _OTHER_MINUS.fullmatch(text):
            text = "-" + match[match.lastindex or 0]
        if not _WRITTEN_WITH[mark].fullmatch(text):
            return _WORDS.get(text.lower())
    return float(text.translate(_TO_PLAIN[mark]))


def as_stored(text: str) -> list[float]:
    """What the number in a setting becomes with 64 bits, and with 32. Nothing if it is a word."""
    with suppress(ValueError), np.errstate(over="ignore"):
        return [float(text), float(np.float32(text))]
    return []


def _read(text: str, mark: str | None, usual_mark: str | None) -> float | None:
    if mark:
        return read_number(text, mark)
    if any(other in text for other in OTHER_MARK if other != usual_mark):
        return None
    return read_number(text, usual_mark or ".")


def explain(column: Column, row: int) -> str:
    shown = column.describe(row)
    if column.kinds[row] == TEXT:
        [text] = column.take(slice(row, row + 1)).texts()
        if marks := [f"--decimal '{mark}'" for mark in OTHER_MARK if read_number(text[:400], mark) is not None]:
            return f"{shown} is a number only with {' or '.join(marks)}"
        if NOT_TEXT in text:
            return f"{shown} is not a number; the file may need its --encoding"
    if column.kinds[row] == ARRAY:
        return f"{shown} is not a number; to read it, name its elements, as v[0],v[1]"
    return f"{shown} is not a number"


def ask_decimal_mark(columns: dict[str, Column], usual_mark: str | None, rows: int) -> Question:
    bears = np.zeros(rows, np.bool_)
    for column in columns.values():
        bears |= _has_mark(*column)
    return Question(np.flatnonzero(bears), ~bears, partial(_judge_marks, columns, usual_mark))


def _judge_marks(columns: dict[str, Column], usual_mark: str | None, rows: Ints) -> Finding:
    """0,5 shows its mark. 1,234 shows nothing: it is a fraction under one mark, and thousands under the other."""
    shown, ambiguous, doubts = Counter[str](), Counter[str](), dict[int, tuple[bool, str]]()
    for name, whole in columns.items():
        column = whole.take(rows)
        shown["."] += int(np.count_nonzero(_has_mark(*column) & (column.kinds == REAL)))
        is_text = column.kinds == TEXT
        for row, text in zip(rows[is_text].tolist(), column.take(is_text).texts(), strict=True):
            point, comma = (read_number(text[:400], mark) for mark in ".,")
            if point == comma:
                continue
            if point is None or comma is None:
                shown[mark := "." if comma is None else ","] += 1
            else:
                ambiguous[mark := "." if "." in text else ","] += 1
            if mark != usual_mark or None not in (point, comma):
                doubts.setdefault(row, (None in (point, comma), f"{text[:60]!r} in {name!r}"))
    doubtful = np.array(sorted(doubts, key=lambda row: (doubts[row][0], row)), np.int64)  # the ambiguous ones first
    doubt = (
        f"{doubts[int(doubtful[0])][1] if doubts else ''} may have a decimal point or a decimal comma, and the other "
        "numbers don't settle it; give --decimal '.' or --decimal ','"
    )
    for mark, other in OTHER_MARK.items():
        may_group = _EVIDENCE * shown[other] < shown[mark] and ambiguous[other] <= _EVIDENCE * shown[mark]
        is_usual = mark == usual_mark and _EVIDENCE * shown[other] < ambiguous[mark]
        is_shown = shown[mark] > shown[other]
        if (is_shown or is_usual) and (may_group or not ambiguous[other]):
            return Finding({"decimal": mark}, shown[mark] + ambiguous.total(), doubtful, doubt)
    return Finding({}, 0, doubtful, doubt)


def with_plain_numbers(column: Column, mark: str | None) -> Column:
    """Text such as -12 and 3.25 becomes numbers. All other text is left for Python, which is slow."""
    if TEXT not in column.kinds_held():
        return column
    kinds, values, is_long = _read_plain(*column, ord(mark) if mark else _NO_MARK)
    if mark and is_long.any():
        digits = " ".join(column.take(is_long).texts()).replace(mark, ".").split()
        kinds[is_long], values[is_long] = REAL, np.fromiter(map(float, digits), np.float64).view(np.int64)
    return Column(kinds, values, column.buffer)


@kernel
def _read_plain(kinds: Bytes, values: Ints, buffer: Bytes, mark: int) -> tuple[Bytes, Ints, Flags]:
    """Also which are plain numbers that cannot be read exactly here, for their length or an exponent."""
    kinds, values, is_long = kinds.copy(), values.copy(), np.zeros(len(kinds), np.bool_)
    for row in range(len(kinds)):
        start, length = values[row] >> SPAN_BITS, values[row] & SPAN_LENGTH
        if kinds[row] != TEXT or not 0 < length <= _LONGEST_PLAIN:
            continue
        sign = -1 if buffer[start] == _MINUS else 1
        whole, digits, divisor = 0, 0, 0.0  # The divisor is 0 before the mark.
        for position in range(start + 1 if sign < 0 or buffer[start] == _PLUS else start, start + length):
            byte = np.int64(buffer[np.uint64(position)])
            if 0 <= byte - _ZERO <= 9:
                whole, digits, divisor = 10 * whole + int(byte - _ZERO), digits + 1, 10 * divisor
            elif byte == mark and divisor == 0:
                divisor = 1.0
            else:
                is_long[row] = digits > 0 and _is_exponent(buffer, position, start + length)
                digits = 0
                break
        if divisor == 0 and 0 < digits <= _INTEGER_DIGITS and whole >= 0:
            kinds[row], values[row] = INTEGER, sign * whole
        elif divisor and 0 < digits <= _EXACT_DIGITS:
            kinds[row], values[row] = REAL, np.float64(sign * (whole / divisor)).view(np.int64)
        elif divisor and digits:
            is_long[row] = True
    return kinds, values, is_long


@kernel
def _is_exponent(buffer: Bytes, start: int, end: int) -> bool:
    first = start + 2 if buffer[start + 1] == _PLUS or buffer[start + 1] == _MINUS else start + 1
    is_exponent = first < end and (buffer[start] == ord("e") or buffer[start] == ord("E"))
    for position in range(first, end):
        is_exponent &= _ZERO <= buffer[position] <= _ZERO + 9
    return bool(is_exponent)


@kernel
def _has_mark(kinds: Bytes, values: Ints, buffer: Bytes) -> Flags:
    """Text with a point or a comma, and fractions."""
    found = np.zeros(len(kinds), np.bool_)
    for row in range(len(kinds)):
        if kinds[row] == REAL:
            found[row] = np.int64(values[row]).view(np.float64) % 1 > 0
        elif kinds[row] == TEXT:
            start = values[row] >> SPAN_BITS
            for position in range(start, start + (values[row] & SPAN_LENGTH)):
                found[row] |= buffer[position] == ord(".") or buffer[position] == ord(",")
    return found
