"""What a file's first rows say about its columns."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence

import polars as pl

from gridmedian.batch import Fields
from gridmedian.errors import InputError
from gridmedian.ingest.dates import DATE
from gridmedian.ingest.files.columns import Columns
from gridmedian.ingest.keys import NOT_TEXT
from gridmedian.ingest.numbers import MISSING, read_number

SAMPLE_ROWS = 1000
_TELLING_VALUES = 100
_CLOCK = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?\s*(?:[ap]\.?m\.?)?\s*(?:z|utc|gmt)?(?:[-+][0-9:]{2,5})?"


def _present(column: pl.Series, missing: Sequence[str] = ()) -> list[str]:
    """Some values from all over the sample, as text."""
    text = column.cast(pl.String, strict=False).str.strip_chars().str.to_lowercase().drop_nulls()
    text = text.filter(~text.is_in([*MISSING, *map(str.lower, missing)])).head(SAMPLE_ROWS)
    return [value[:400] for value in text.gather_every(len(text) // _TELLING_VALUES + 1)]


def spells_number(text: str) -> bool:
    text = text.replace(NOT_TEXT, "")  # Such a column must be refused for its encoding, not passed over.
    return text.lower() not in ("true", "false") and any(read_number(text, mark) is not None for mark in ".,")


def is_numeric(column: pl.Series, missing: Sequence[str]) -> bool | None:
    """Whether at least half of the values that are there are numbers. None if there are none."""
    present = _present(column, [word for word in missing if not spells_number(word)])
    return 2 * sum(map(spells_number, present)) >= len(present) if present else None


def is_one_width(lengths: Sequence[int]) -> bool:
    """Whether most of these arrays have one length, as a vector has and a list of things has not."""
    return all(length > 0 and 3 * count > 2 * len(lengths) for length, count in Counter(lengths).most_common(1))


def marks_shown(sample: Iterable[pl.Series]) -> set[str]:
    """The decimal marks that values need in order to be numbers, in the columns that hold numbers."""
    shown = set()
    for column in sample:
        if is_numeric(column, ()):
            for text in column.drop_nulls().unique():
                marks = [mark for mark in ".," if read_number(text[:400], mark) is not None]
                shown |= set(marks) if len(marks) == 1 else set()
    return shown


def check_time_column(columns: Columns, sample: Sequence[pl.Series], fields: Fields, first_line: int) -> None:
    """Refuse a date or a time of day that most likely needs the other, from another column."""
    if not fields.time or fields.time_format or (place := columns.place(fields.time)) is None:
        return

    def holding(pattern: str, places: Iterable[int]) -> list[str]:
        present = {own: _present(sample[own]) for own in places if not sample[own].dtype.is_nested()}
        fitting = {own: sum(bool(re.fullmatch(pattern, text)) for text in texts) for own, texts in present.items()}
        return [
            columns.names[own] or str(own + 1) for own, count in fitting.items() if 0 < 0.9 * len(present[own]) <= count
        ]

    name, everywhere = fields.time, range(len(sample))
    found = f"line {first_line}: {''.join(_present(sample[place])[:1])[:60]!r} in {name!r}"
    if own := holding(_CLOCK, [place]):
        dates = holding(DATE, everywhere)
        fix = f"join two columns: --time {shlex.quote(f'{dates[0]}+{own[0]}')}" if dates else "no column has one"
        raise InputError(f"{found} is a time of day with no date; {fix}")
    if (own := holding(DATE, [place])) and (clocks := holding(_CLOCK, everywhere)):
        both = shlex.quote(f"{own[0]}+{clocks[0]}")
        raise InputError(
            f"{found} is a date, and {clocks[0]!r} holds times of day; give --time {both}, "
            "or --time-format dmy, mdy or ymd to use the date alone"
        )
