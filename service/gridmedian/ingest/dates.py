"""Dates as people and spreadsheets write them, and which of day and month comes first."""

import re
from collections.abc import Sequence
from datetime import date
from functools import lru_cache

ORDERS = ("dmy", "mdy", "ymd")
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:letters]: number for number, name in enumerate(_MONTHS, 1) for letters in (3, 4, 9)}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_PART = r"([0-9]{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
DATE = rf"{_WEEKDAY}{_PART}[-/., ]+{_PART}[-/., ]+([0-9]{{1,4}})"
_EPOCH = date(1970, 1, 1).toordinal()
_CENTURY_PIVOT = 69
# Fewer dates than this that rule an order out may be strays, unless they lie this close to the others.
_WITNESSES, _NEAR_DAYS = 3, 62

Readings = dict[str, int | None]
"""A date's days since 1970 in each order. None where that is impossible."""


@lru_cache(maxsize=65_536)
def read_date(text: str) -> Readings:
    """A month's name or a leading full year overrules the order."""
    if not (match := re.fullmatch(DATE, text.strip().lower())):
        return dict.fromkeys(ORDERS)
    first, second, third = match.groups()
    if len(first) == 4 and first.isdigit():
        return dict.fromkeys(ORDERS, _days(first, second, third))
    if first.isalpha():
        return dict.fromkeys(ORDERS, _days(third, first, second))
    if second.isalpha():
        return dict.fromkeys(ORDERS, _days(third, second, first))
    return {"dmy": _days(third, second, first), "mdy": _days(third, first, second), "ymd": _days(first, second, third)}


def _days(year: str, month: str, day: str) -> int | None:
    if len(year) not in (2, 4) or len(day) > 2 or not (year + day).isdigit():
        return None
    century = 1900 if int(year) >= _CENTURY_PIVOT else 2000
    try:
        number = _MONTH_NUMBERS.get(month) or int(month)
        return date(int(year) + (century if len(year) == 2 else 0), number, int(day)).toordinal() - _EPOCH
    except ValueError:
        return None


def needs_order(readings: Readings) -> bool:
    return len(set(readings.values())) > 1


def likeliest_orders(dates: Sequence[Readings]) -> list[str]:
    return sorted(ORDERS, key=lambda order: sum(readings[order] is None for readings in dates))


def rules_out(dates: Sequence[Readings], order: str, rival: str) -> bool:
    """Whether these distinct dates show that `rival` is wrong, rather than `order`."""
    witnesses = [day for readings in dates if (day := readings[order]) is not None and readings[rival] is None]
    against = sum(readings[order] is None and readings[rival] is not None for readings in dates)
    shared = [(own, other) for r in dates if (own := r[order]) is not None and (other := r[rival]) is not None]
    if len(witnesses) >= _WITNESSES:
        return len(witnesses) > 2 * against
    if against or not witnesses:
        return False
    if not shared:
        return True
    ours, theirs = zip(*shared, strict=True)
    is_near = any(abs(witness - day) <= _NEAR_DAYS for witness in witnesses for day in ours)
    return is_near and max(ours) - min(ours) <= max(theirs) - min(theirs)
