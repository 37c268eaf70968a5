"""What a pipeline hands back, and how much of it at a time."""

import sys
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from gridmedian.batch import Batch, Reason, Reject, Scores
from gridmedian.stream.doubts import Doubt


class Limit(NamedTuple):
    """An output ends once it has reached one of these."""

    results: int = sys.maxsize
    tuples: int = sys.maxsize
    """That are scored or rejected. No more than these are added at once, either."""
    unsaved_bytes: int = sys.maxsize


NO_LIMIT = Limit()


class Parcel(msgspec.Struct):
    """Some of a key's tuples, pooled, on their way to another model."""

    key: str | None
    tuples: int
    share: bytes


class TurnedAway(NamedTuple):
    """Tuples that were rejected only after they had been pooled."""

    parcel: Parcel
    tuples: int
    reason: Reason
    cause: str


@dataclass(slots=True)
class Output:
    results: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    """By the engine's name."""
    scores: Scores | None = None
    rejects: list[Reject] = field(default_factory=list)
    turned_away: list[TurnedAway] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    """A few examples."""
    accepted: int = 0
    stragglers: int = 0
    """Accepted tuples that came too late for some of their windows."""
    remaining: Batch | None = None
    """The batch's tuples that later outputs will cover."""
    is_last: bool = True


class Status(NamedTuple):
    keys: int = 0
    state_bytes: int = 0
    event_time: int | None = None
    grace: int | None = None
