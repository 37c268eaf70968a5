"""How a stream writes its values, and the one rule by which that is settled where no setting states it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from gridmedian.arrays import Flags, Ints
from gridmedian.errors import InputError, UnsettledError

QUORUM = 3
"""So many records that need no guess are enough to go on with, and fewer settle nothing for good."""
LEAD = 1000
"""The most records that a stream waits for."""
# A file's dates can take many rows to pass the 12th of a month.
_FILE_HORIZONS = tuple(LEAD * 4**times for times in range(5))
_TOLERATED_DOUBT = 0.1


class Schema(msgspec.Struct, frozen=True):
    """None is open: nothing has shown it yet."""

    names: tuple[str, ...] | None = None
    tuples: int = 0
    """How many have been read under it, up to the quorum."""
    decimal: str | None = None
    date_order: str | None = None
    time_unit: str | None = None
    passes_1970: bool = False
    """It began before 1970 or counts from about zero, so a small number is a time and not a fault."""
    has_exact_keys: bool = False
    """Keys that differ only in how their accents are composed are kept apart."""


class Patience(NamedTuple):
    horizons: tuple[int, ...]
    """How many records to look at, from the first that raises a question. The next is tried if it stays open."""
    is_file: bool = False
    """A file is refused for a single value in doubt. Elsewhere, a few such values are only rejected."""
    asks_once: bool = False
    """Only the start raises questions, so that no stray message can stop a running service."""


FILE = Patience(_FILE_HORIZONS, is_file=True)


class Finding(NamedTuple):
    """What some records show."""

    answer: dict[str, Any]
    """Fields of the schema. Empty if they leave it open."""
    support: int = 0
    """How many of the records bear it out."""
    doubtful: Ints = np.empty(0, np.int64)
    """The rows that cannot be read without an answer."""
    doubt: str = ""
    """About the first of those, with the setting that answers it."""


class Question(NamedTuple):
    rows: Ints
    """Those that bear on it."""
    is_clear: Flags
    """For each row of the table, whether it reads the same under any answer."""
    judge: Callable[[Ints], Finding]
    tolerates_strays: bool = False
    """Whether, in a file too, a few doubtful values are mere junk."""


class DoubtError(InputError):
    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.doubt)
        self.row = int(finding.doubtful[0])


def settle(question: Question, patience: Patience, at_end: bool, tuples_before: int) -> Finding:
    """Only leading rows have a say, so batching has none. Raises UnsettledError to ask for more of them."""
    rows, total = question.rows, len(question.is_clear)
    if not len(rows):
        return Finding({})
    finding = question.judge(rows[rows < rows[0] + LEAD] if patience.is_file else rows[:QUORUM])
    if not len(finding.doubtful) and (finding.support >= QUORUM or len(rows) <= QUORUM):
        return finding
    if patience.asks_once and tuples_before + np.count_nonzero(question.is_clear[: rows[0]]) >= QUORUM:
        return Finding({})
    for horizon in patience.horizons:
        seen = int(rows[0]) + horizon
        finding = question.judge(rows[rows < seen])
        if total < seen and not at_end and len(finding.doubtful):
            raise UnsettledError(finding.doubt)
        if finding.answer and finding.support >= QUORUM:
            return finding
        if total <= seen:
            break
    # Little support will do only for input that has been seen whole.
    if (finding.answer and at_end and total <= seen) or not len(finding.doubtful):
        return finding
    seen = min(seen, total)
    tolerated = min(max(QUORUM, _TOLERATED_DOUBT * seen), seen / 2)
    if len(finding.doubtful) >= tolerated or (patience.is_file and not question.tolerates_strays):
        raise DoubtError(finding)
    return Finding({})
