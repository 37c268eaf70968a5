"""Times in text. Library parsers take one spelling a pass, and a millisecond a call to try them all."""

import numpy as np

from gridmedian.arrays import Bytes, Ints, byte_step, kernel
from gridmedian.ingest.table import LOCAL_MILLIS, MILLIS, SPAN_BITS, SPAN_LENGTH, TEXT
from gridmedian.zones import DAY

_SPACE, _PLUS, _COMMA, _MINUS, _DOT, _ZERO, _COLON, _BRACKET = b" +,-.0:["
_A, _C, _G, _M, _P, _T, _U, _Z = b"acgmptuz"
_NO_BYTE = _UNREADABLE = -1
_LOWER_CASE = 0x20
_LONGEST = 128


@kernel
def read_texts(kinds: Bytes, values: Ints, buffer: Bytes) -> tuple[Bytes, Ints, Ints]:
    """Text that is a time becomes MILLIS, or LOCAL_MILLIS if it names no zone.

    A date that is not ISO 8601 is left out of the value, and its span is returned beside it. Other spans are 0.
    """
    kinds, values, dates = kinds.copy(), values.copy(), np.zeros(len(kinds), np.int64)
    for row in range(len(kinds)):
        start = values[row] >> SPAN_BITS
        end = start + (values[row] & SPAN_LENGTH)
        if kinds[row] != TEXT or end - start > _LONGEST:
            continue
        days, date_end = _iso_date(buffer, start, end)
        if date_end == _UNREADABLE:
            date_end = _spelt_date_end(buffer, start, end)
            dates[row] = start << SPAN_BITS | date_end - start
        position = date_end
        while _is_separator(_byte(buffer, position, end)):
            position += 1
        clock, kind = (0, LOCAL_MILLIS) if date_end == end else _clock(buffer, position, end)
        if kind == _UNREADABLE or date_end == start:
            dates[row] = 0
        else:
            kinds[row], values[row] = kind, days * DAY + clock
    return kinds, values, dates


@byte_step
def _byte(buffer: Bytes, position: int, end: int) -> int:
    return int(np.int64(buffer[np.uint64(position)])) if position < end else _NO_BYTE


@byte_step
def _letter(buffer: Bytes, position: int, end: int) -> int:
    return _byte(buffer, position, end) | _LOWER_CASE


@byte_step
def _is_digit(byte: int) -> bool:
    return 0 <= byte - _ZERO <= 9


@byte_step
def _is_separator(byte: int) -> bool:
    return byte in (_SPACE, _COMMA) or byte | _LOWER_CASE == _T


@byte_step
def _after(buffer: Bytes, position: int, end: int, optional: int) -> int:
    return position + 1 if _byte(buffer, position, end) == optional else position


@byte_step
def _pair(buffer: Bytes, position: int, end: int) -> int:
    tens, ones = _byte(buffer, position, end), _byte(buffer, position + 1, end)
    return 10 * (tens - _ZERO) + ones - _ZERO if _is_digit(tens) and _is_digit(ones) else _UNREADABLE


@byte_step
def _days_before(year: int, month: int) -> int:
    """From 1970 to the first of the month, which may be the 13th. Counting from March puts leap days last."""
    year, month = (year - 1, month + 9) if month < 3 else (year, month - 3)
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - 719_468


@byte_step
def _iso_date(buffer: Bytes, start: int, end: int) -> tuple[int, int]:
    """Read 2024-05-01, or 20240501 before a time: its days since 1970, and where it ends."""
    dash = 1 if _byte(buffer, start + 4, end) == _MINUS and _byte(buffer, start + 7, end) == _MINUS else 0
    century, year = _pair(buffer, start, end), _pair(buffer, start + 2, end)
    month, day = _pair(buffer, start + 4 + dash, end), _pair(buffer, start + 6 + 2 * dash, end)
    after = start + 8 + 2 * dash
    is_whole = _is_separator(_byte(buffer, after, end)) or (after == end and dash == 1)
    if century < 0 or year < 0 or century + year == 0 or not 1 <= month <= 12 or day < 1 or not is_whole:
        return 0, _UNREADABLE
    days = _days_before(100 * century + year, month) + day - 1
    return (days, after) if days < _days_before(100 * century + year, month + 1) else (0, _UNREADABLE)


@byte_step
def _spelt_date_end(buffer: Bytes, start: int, end: int) -> int:
    """Before the hour, which is before the first colon."""
    position = start
    while position < end and buffer[np.uint64(position)] != _COLON:
        position += 1
    if position == end:
        return end
    while position > start and _is_digit(_byte(buffer, position - 1, end)):
        position -= 1
    while position > start and _is_separator(_byte(buffer, position - 1, end)):
        position -= 1
    return position


@byte_step
def _sexagesimal(buffer: Bytes, position: int, end: int) -> tuple[int, int, int]:
    """Read `h:mm[:ss]` or `hh[:mm[:ss]]`, with or without colons: its seconds, its parts, and where it ends."""
    seconds = parts = 0
    if _is_digit(_byte(buffer, position, end)) and _byte(buffer, position + 1, end) == _COLON:
        seconds, parts, position = 3600 * (_byte(buffer, position, end) - _ZERO), 1, position + 1
    while parts < 3:
        start = _after(buffer, position, end, _COLON) if parts else position
        number = _pair(buffer, start, end)
        if not 0 <= number <= (60 if parts == 2 else 59):
            break
        seconds += number * (3600, 60, 1)[parts]
        parts, position = parts + 1, start + 2
    return seconds, parts, position


@byte_step
def _clock(buffer: Bytes, position: int, end: int) -> tuple[int, int]:
    """Read a time of day and its zone: the milliseconds after midnight, and their kind."""
    seconds, parts, position = _sexagesimal(buffer, position, end)
    clock, mark = 1000 * seconds, _byte(buffer, position, end)
    if parts == 3 and mark in (_DOT, _COMMA) and _is_digit(_byte(buffer, position + 1, end)):
        position, worth = position + 1, 100
        while _is_digit(_byte(buffer, position, end)):
            clock += worth * (_byte(buffer, position, end) - _ZERO)
            position, worth = position + 1, worth // 10
    if parts == 0 or clock >= DAY + 1000:  # 24:00 and a leap second are times too.
        return 0, _UNREADABLE
    position = _after_spaces(buffer, position, end)
    half, second_letter = _letter(buffer, position, end), _after(buffer, position + 1, end, _DOT)
    if half in (_A, _P) and _letter(buffer, second_letter, end) == _M and seconds < 13 * 3600:
        clock = clock % (DAY // 2) + (DAY // 2 if half == _P else 0)
        position = _after_spaces(buffer, _after(buffer, second_letter + 1, end, _DOT), end)
    if position == end:
        return clock, LOCAL_MILLIS
    offset, is_zone = _zone(buffer, position, end)
    return clock - offset, MILLIS if is_zone else _UNREADABLE


@byte_step
def _after_spaces(buffer: Bytes, position: int, end: int) -> int:
    """Also the narrow one that newer locales put before AM and PM."""
    while _byte(buffer, position, end) == _SPACE:
        position += 1
    is_narrow = _byte(buffer, position, end) == 0xE2 and _byte(buffer, position + 2, end) == 0xAF
    return position + 3 if is_narrow else position


@byte_step
def _zone(buffer: Bytes, start: int, end: int) -> tuple[int, bool]:
    """Read Z, UTC, GMT, +hh[:mm] or both, and pass over a name after it: `[Europe/Oslo]`, ` CET` or ` (CET)`."""
    letters = _letter(buffer, start, end), _letter(buffer, start + 1, end), _letter(buffer, start + 2, end)
    position = start
    if letters[0] == _Z:
        position += 1
    elif letters == (_U, _T, _C) or letters == (_G, _M, _T):
        position += 3
    sign = _byte(buffer, position, end)
    if sign not in (_PLUS, _MINUS):
        return 0, position > start and sign in (_NO_BYTE, _BRACKET)
    seconds, parts, position = _sexagesimal(buffer, position + 1, end)
    is_whole = parts > 0 and 1000 * seconds < DAY and _byte(buffer, position, end) in (_NO_BYTE, _BRACKET, _SPACE)
    return 1000 * (seconds if sign == _PLUS else -seconds), is_whole


@kernel
def join_texts(starts: Ints, ends: Ints, buffer: Bytes) -> tuple[Bytes, Ints, Ints]:
    """Each row of spans as one text, with spaces between: a new buffer, and the starts and ends in it."""
    joined = np.zeros(1 + (ends - starts + 1).sum() + 64, np.uint8)
    firsts, lasts, size = np.empty(len(starts), np.int64), np.empty(len(starts), np.int64), 1
    for row in range(len(starts)):
        firsts[row] = size
        for part in range(starts.shape[1]):
            for position in range(starts[row, part], ends[row, part]):
                joined[np.uint64(size)] = buffer[np.uint64(position)]
                size += 1
            joined[size], lasts[row] = _SPACE, size
            size += 1
    return joined, firsts, lasts
