"""Plain numbers as times: what they count, and when they look like something else."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridmedian.arrays import Flags, Ints

NANOSECONDS = {"d": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
EXCEL_DAYS_AT_1970 = 25_569
_SECOND, _MILLISECOND = NANOSECONDS["s"], NANOSECONDS["ms"]

# Spans of years, in epoch seconds.
CALENDAR = (-62_135_596_800, 253_402_300_800)  # 1 to 9999
PLAUSIBLE = (-30_610_224_000, 32_503_680_000)  # 1000 to 2999
_PRESENT = (946_684_800, 2_208_988_800)  # 2000 to 2039
ANY_UNIT = (-2 * _PRESENT[1], 2 * _PRESENT[1])  # as nanoseconds, beyond which a number is mere junk
_AROUND_1970 = (-100_000_000, 100_000_000)  # where seconds, days, years and timers land as milliseconds
_START_OF_1970 = (0, _PRESENT[1] // 1000)  # where an unset time lands, or one of today in a coarser unit
_EXCEL_DAYS = (25_000, 60_000)
_PACKED = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:[0-2]\d(?:[0-5]\d){0,2})?")
_PACKED_PATTERN = "%Y%m%d%H%M%S"


def within(values: Any, unit: str, seconds: tuple[int, int]) -> Any:
    size = NANOSECONDS[unit]
    return (values >= seconds[0] * _SECOND // size) & (values < seconds[1] * _SECOND // size)


def to_milliseconds(values: NDArray[Any], unit: str, is_bad: Flags) -> Ints:
    """Rounded down, and 0 where they are bad."""
    values, size = np.where(is_bad, 0, values) if np.count_nonzero(is_bad) else values, NANOSECONDS[unit]
    if values.dtype.kind == "f":
        # 1700000000.123 is stored just below itself, and must not lose a millisecond.
        scaled = values * (size // _MILLISECOND) if size >= _MILLISECOND else values / (_MILLISECOND // size)
        return np.asarray(np.floor(scaled + 5e-4), np.int64)
    return np.asarray(values * (size // _MILLISECOND) if size >= _MILLISECOND else values // (_MILLISECOND // size))


def misfits(values: NDArray[Any], unit: str | None, passes_1970: bool) -> Flags:
    """Which are no likely time in this unit. With none, only what can be nothing but milliseconds is."""
    is_bad: Flags = ~within(values, unit or "ms", PLAUSIBLE)
    if unit is None:
        is_bad |= within(values, "ms", _AROUND_1970)
    elif not passes_1970:
        is_bad |= within(values, unit, _START_OF_1970)
    return is_bad


def is_in_another_unit(values: NDArray[Any], unit: str) -> Flags:
    """Out of range, or a present-day time in a coarser unit."""
    is_other: Flags = ~within(values, unit, PLAUSIBLE)
    for coarser in ("s", "ms", "us"):
        if NANOSECONDS[coarser] > NANOSECONDS[unit]:
            is_other |= within(values, coarser, _PRESENT)
    return is_other


def may_pass_1970(times: NDArray[Any], unit: str) -> bool:
    """Whether a stream that starts with these is history, or counts from about zero."""
    times = np.unique(times)  # An unset time may be common, but it is always the same.
    return bool(2 * np.count_nonzero(within(times, unit, (CALENDAR[0], _AROUND_1970[1]))) > len(times))


def evident_unit(value: float) -> str | None:
    if value % 1 == 0 and _PACKED.fullmatch(str(int(value))):
        return None
    if not misfits(np.array(value), None, False):
        return "ms"
    return next((unit for unit in ("s", "us", "ns") if within(value, unit, _PRESENT)), None)


def explain(value: float, unit: str | None) -> str:
    """What a number that is no likely time may be instead, each with the setting that reads it so."""
    whole = int(value) if value % 1 == 0 else None
    if whole and _PACKED.fullmatch(str(whole)):
        return f"may be a date; give --time-format '{_PACKED_PATTERN[: len(str(whole)) - 2]}', or --time-unit"
    options = ["a year (--time-format '%Y')"] if whole and 1000 <= whole <= 2999 else []
    if _EXCEL_DAYS[0] <= value < _EXCEL_DAYS[1]:
        options.append(f"a spreadsheet's {_date(value - EXCEL_DAYS_AT_1970, 'd')} (--time-format excel)")
    for other in NANOSECONDS:
        if other != unit and within(abs(value), other, (_AROUND_1970[1], 2 * _PRESENT[1])):
            options.append(f"{_date(value, other)} (--time-unit {other})")
    if unit is None and within(value, "ms", _AROUND_1970):
        options.append("milliseconds from some start (--time-unit ms)")
        options += ["seconds from some start (--time-unit s)"] if abs(value) < _AROUND_1970[1] else []
    unlikely = f"is no likely time in {unit} since 1970" if unit else "does not show what it counts"
    return f"{unlikely}; it may be {', or '.join(options)}" if options else "is out of range for a time"


def _date(value: float, unit: str) -> str:
    return str(np.datetime64(int(value * NANOSECONDS[unit] // NANOSECONDS["d"]), "D"))
