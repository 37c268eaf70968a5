"""Tuples in columns: what every reader yields and every engine takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Literal, NamedTuple, Self

import numpy as np

from gridmedian.arrays import Flags, Floats, Ints

MAX_FEATURES = 64
MAX_KEY_BYTES = 1024
KAFKA_KEY, KAFKA_TIME = "@key", "Kafka timestamp"
"""In place of a field's path."""
_OPTIONAL_COLUMNS = ("item", "time", "weight", "key", "partition", "arrival")


class Condition(NamedTuple):
    path: str
    values: tuple[str, ...]
    is_negated: bool = False


@dataclass(frozen=True)
class Fields:
    """What to read of each record, and how. docs/settings.md describes those of the same name."""

    features: tuple[str, ...]
    """An array field `v` stands for the features `v[0]`, `v[1]`, ... Empty: a file's numeric columns."""
    time: str | None = None
    key: str | None = None
    weight: str | None = None
    time_unit: str | None = None
    allow_missing: bool = False
    """Read an absent feature as NaN instead of rejecting its record."""
    point: str | None = None
    """A field that holds a place. The features are then its latitude and longitude."""
    time_format: str | None = None
    time_zone: str | None = None
    decimal: str | None = None
    missing: tuple[str, ...] = ()
    fill: Mapping[str, float | Literal["last"]] = field(default_factory=dict)
    where: tuple[Condition, ...] = ()
    max_keys: int = 100_000
    """For how many keys a last value is remembered."""


class Reason(StrEnum):
    """Why a tuple was rejected. These are metric labels, so the set stays small."""

    UNDECODABLE = "undecodable"
    TOO_LARGE = "too_large"
    MISSING_FIELD = "missing_field"
    BAD_VALUE = "bad_value"
    BAD_TIME = "bad_time"
    LATE = "late"
    FAR_AHEAD = "far_ahead"
    KEY_LIMIT = "key_limit"
    WRONG_PARTITION = "wrong_partition"


class Reject(NamedTuple):
    origin: int
    reason: Reason
    detail: str
    """For people: names the field and the cause."""
    item: int = 0


@dataclass(slots=True)
class Batch:
    """n tuples of d features. Arrays are C-contiguous and writable; values are not yet checked."""

    names: tuple[str, ...]
    points: Floats
    """(n, d)"""
    origin: Ints
    """The number of each tuple's message, or of its row in a file."""
    item: Ints | None = None
    """Each tuple's place in its message, where a message holds many."""
    time: Ints | None = None
    """Epoch milliseconds."""
    weight: Floats | None = None
    key: Ints | None = None
    """Indices into `keys`."""
    keys: Sequence[str] = ()
    """Distinct. Some may be unused."""
    partition: Ints | None = None
    """Which of the stream's partitions each tuple came from, where there are several."""
    arrival: Ints | None = None
    """When each tuple reached Kafka, in epoch milliseconds; -1, or no column, for now."""

    def __len__(self) -> int:
        return len(self.origin)

    def take(self, rows: Ints | slice) -> Self:
        columns = {name: c[rows] for name in _OPTIONAL_COLUMNS if (c := getattr(self, name)) is not None}
        points = self.points[rows] if isinstance(rows, slice) else self.points.take(rows, axis=0)
        return replace(self, points=points, origin=self.origin[rows], **columns)

    def without(self, dropped: Flags) -> Self:
        return self.take(np.flatnonzero(~dropped))

    def reject(self, row: int, reason: Reason, detail: str) -> Reject:
        return Reject(int(self.origin[row]), reason, detail, 0 if self.item is None else int(self.item[row]))


def concatenate(batches: Sequence[Batch]) -> Batch:
    """Join batches of the same features. A column that only some have is 0 in the others, or 1 for weight."""
    if len(batches) == 1:
        return batches[0]
    codes: dict[str, int] = {}
    recoded = []
    for batch in batches:
        new_codes = np.array([codes.setdefault(key, len(codes)) for key in batch.keys], dtype=np.int64)
        recoded.append(batch if batch.key is None else replace(batch, key=new_codes[batch.key]))
    joined = Batch(
        batches[0].names,
        np.concatenate([batch.points for batch in batches]),
        np.concatenate([batch.origin for batch in batches]),
        keys=list(codes),
    )
    for name in _OPTIONAL_COLUMNS:
        columns = [getattr(batch, name) for batch in recoded]
        if any(column is not None for column in columns):
            default = 1.0 if name == "weight" else 0
            filled = [np.full(len(b), default) if c is None else c for b, c in zip(batches, columns, strict=True)]
            setattr(joined, name, np.concatenate(filled))
    return joined


@dataclass(slots=True)
class Decoded:
    """What a reader made of some messages or rows. Each is in the batch, a reject, or counted as skipped."""

    batch: Batch
    rejects: list[Reject] = field(default_factory=list)
    tombstones: int = 0
    deletes: int = 0
    """Change events that remove a row."""
    filtered: int = 0
    """Tuples that `where` leaves out."""


NO_CENTER = -1
UNKNOWN = -1


@dataclass(slots=True)
class Scores:
    """Each tuple of `batch` against the last final result of its key."""

    batch: Batch
    center: Ints
    """The nearest center's id, or NO_CENTER before the first result; then the columns below mean nothing."""
    distance: Floats
    feature: Ints
    """The most deviant feature, as an index into `batch.names`."""
    outlier: Ints
    """1, 0, or UNKNOWN until there is enough history."""
    window_end: Ints
    """Of the result that was scored against."""
