"""Lengths as users write them: `60000` counts tuples, `5m` is time."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from fractions import Fraction
from typing import Annotated

from pydantic import AfterValidator, PlainSerializer, PlainValidator

_DAY = 86_400_000
_MILLISECONDS = {"y": 365 * _DAY + _DAY // 4, "w": 7 * _DAY, "d": _DAY, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_SPAN = re.compile(r"(\d{1,20}(?:\.\d{1,9})?) ?(ms|[smhdwy])?")
# Positions ride in float64 columns, which count exactly up to 2**53.
MAX_POSITION = 2**50


@dataclass(frozen=True)
class Span:
    length: int
    """In milliseconds if timed, else in tuples."""
    timed: bool

    def __str__(self) -> str:
        if not self.timed:
            return str(self.length)
        if self.length == 0:
            return "0s"
        return next(f"{self.length // ms}{unit}" for unit, ms in _MILLISECONDS.items() if self.length % ms == 0)

    @property
    def seconds(self) -> float:
        return self.length / 1000


def parse_span(value: object) -> Span:
    if isinstance(value, timedelta):
        value = f"{value // timedelta(milliseconds=1)}ms"
    match = _SPAN.fullmatch(str(value).strip().replace("_", ""))
    length = Fraction(match[1]) * _MILLISECONDS.get(match[2], 1) if match else None
    if match is None or length is None or length.denominator != 1 or length > MAX_POSITION:
        raise ValueError(f"{value!r} is neither a whole number of tuples nor a duration such as 30s, 5m, 1h or 7d")
    return Span(int(length), timed=match[2] is not None)


def format_time(epoch_ms: int) -> str:
    """UTC, to the precision that it has."""
    try:
        moment = datetime(1970, 1, 1) + timedelta(milliseconds=epoch_ms)
    except OverflowError:
        return f"{epoch_ms} ms"
    precision = "milliseconds" if epoch_ms % 1000 else "seconds" if epoch_ms % 60_000 else "minutes"
    return moment.isoformat(" ", precision)


def format_length(milliseconds: int) -> str:
    """Roughly, as 20m or 1.5d."""
    unit = next((unit for unit in "dhms" if milliseconds >= _MILLISECONDS[unit]), "ms")
    return f"{round(milliseconds / _MILLISECONDS[unit], 1):g}{unit}"


def duration_or(word: str) -> Callable[[object], object]:
    """A validator for a duration that may also be this word."""
    return lambda value: value if value == word else _timed(parse_span(value))


def _positive(span: Span) -> Span:
    if span.length == 0:
        raise ValueError("must be above zero")
    return span


def _timed(span: Span) -> Span:
    if not span.timed and span.length:
        raise ValueError(f"needs a unit, as in {span}s")
    return Span(span.length, timed=True)


_AnySpan = Annotated[Span, PlainValidator(parse_span), PlainSerializer(str)]
Extent = Annotated[_AnySpan, AfterValidator(_positive)]
Duration = Annotated[_AnySpan, AfterValidator(_timed)]
