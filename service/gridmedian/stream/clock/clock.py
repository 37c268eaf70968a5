"""The clock as the pipeline uses it: how far each partition has got, and so the stream."""

from collections.abc import Callable, Mapping
from typing import NamedTuple
from zlib import crc32

import msgspec
import numpy as np

from gridmedian.arrays import Ints
from gridmedian.batch import Batch
from gridmedian.spans import MAX_POSITION, Span
from gridmedian.stream.clock import kernels
from gridmedian.stream.clock.state import (
    HOUR,
    NEW_JUMP,
    NEW_PARTITION,
    NEW_STREAM,
    SECOND,
    UNSET,
    Records,
    Rules,
    Silence,
    State,
)
from gridmedian.stream.parts import Columns, from_columns
from gridmedian.stream.settings import StreamParameters

AUTO_GRACE = 30 * SECOND, HOUR
"""The least and the most."""
_ABSENT = np.empty(0, np.int64)


class Reading(NamedTuple):
    """A batch as the clock reads it, with room for what it finds."""

    tuples: kernels.Tuples
    rules: Rules
    findings: Ints

    @property
    def verdicts(self) -> Ints:
        return self.findings[0]  # type: ignore[no-any-return]

    @property
    def jumps(self) -> Ints:
        return self.findings[1]  # type: ignore[no-any-return]

    @property
    def watermarks(self) -> Ints:
        """As each row met it."""
        return self.findings[2]  # type: ignore[no-any-return]


class Progress(NamedTuple):
    time: int
    arrival: int

    def is_ahead_of(self, other: "Progress") -> bool:
        """By both, since either alone may come of a wrong clock."""
        return self.time > other.time and self.arrival > other.arrival


class StoredClock(msgspec.Struct):
    stream: Columns
    partitions: Columns
    ahead: Columns
    back: Columns


class Clock:
    def __init__(self, settings: StreamParameters, window: int, wall: Callable[[], int]) -> None:
        grace, max_ahead = settings.grace, settings.max_ahead
        self._graces = (grace.length, grace.length) if isinstance(grace, Span) else AUTO_GRACE
        self._max_ahead = max_ahead.length if isinstance(max_ahead, Span) else MAX_POSITION
        self._window, self._wall = window, wall
        self._state = State(NEW_STREAM.copy(), NEW_PARTITION.copy(), NEW_JUMP.copy(), NEW_JUMP.copy())
        self._state.stream["grace"] = self._graces[0]

    @property
    def time(self) -> int | None:
        time = self._stream("time")
        return None if time == UNSET else time

    @property
    def watermark(self) -> int:
        """Windows that end by then are closed. It goes back only when the clock does."""
        return self._stream("watermark")

    @property
    def grace(self) -> int:
        return self._stream("grace")

    def add_partitions(self, count: int) -> None:
        """Up to this many in all."""
        stream, partitions, ahead, back = self._state
        if (added := count - len(partitions)) > 0:
            partitions = _extended(partitions, NEW_PARTITION, added)
            self._state = State(stream, partitions, _extended(ahead, NEW_JUMP, added), _extended(back, NEW_JUMP, added))

    def set_partitions(self, active: Mapping[int, bool]) -> None:
        """Say which partitions there are, and which of them are not idle."""
        self.add_partitions(max(active) + 1)
        self._state.partitions["is_active"] = False
        self.update_partitions(active)

    def update_partitions(self, active: Mapping[int, bool]) -> None:
        """Any others stay as they are."""
        self._state.partitions["is_active"][list(active)] = list(active.values())

    def set_watermark(self, watermark: int) -> None:
        """Where other clocks decide it."""
        self._state.stream["watermark"] = watermark

    def forget_arrivals(self) -> None:
        """For a clock from a file, whose tuples arrived when it was read."""
        stream, partitions = self._state.stream, self._state.partitions
        stream["arrival"] = stream["moved_at"] = partitions["heard_at"] = partitions["in_step_at"] = UNSET

    def excuse_early_readers(self) -> None:
        """Shards read at their own pace. A partition whose arrivals are as far ahead as its times is not astray."""
        partitions = self._state.partitions
        is_known = (partitions["time"] != UNSET) & (partitions["heard_at"] != UNSET)
        if is_known.any():
            leads = partitions["time"] - partitions["heard_at"]
            is_in_step = is_known & (leads <= leads[is_known].min() + self._rules().horizon)
            partitions["in_step_at"][is_in_step] = self._stream("arrival")

    def partition_rows(self, numbers: list[int]) -> Records:
        return self._state.partitions[numbers]

    def copy_partitions(self, numbers: list[int], rows: Columns) -> None:
        """From the clock that reads them. `settle` then acts on it."""
        self.add_partitions(max(numbers) + 1)
        copied = from_columns(rows, NEW_PARTITION.dtype)
        copied["is_heard"] |= self._state.partitions["is_heard"][numbers]
        self._state.partitions[numbers] = copied

    def slowest(self, numbers: list[int]) -> Progress | None:
        """Of those partitions that are not idle."""
        rows = self._state.partitions[numbers]
        rows = rows[rows["is_active"]]
        return Progress(int(rows["time"].min()), int(rows["heard_at"].min())) if len(rows) else None

    def last_heard(self) -> set[int]:
        """The partitions of the latest arrival."""
        arrivals = self._state.partitions["heard_at"]
        return set(np.flatnonzero(arrivals == arrivals.max()).tolist())

    def take_heard(self) -> set[int]:
        """The partitions whose tuples have counted for the clock since the last call."""
        heard = set(np.flatnonzero(self._state.partitions["is_heard"]).tolist())
        self._state.partitions["is_heard"] = False
        return heard

    def read(self, batch: Batch) -> Reading:
        digests = np.array([crc32(key.encode(errors="replace")) for key in batch.keys], np.int64)
        times, arrivals, partitions, keys = (
            _ABSENT if column is None else column for column in (batch.time, batch.arrival, batch.partition, batch.key)
        )
        if len(partitions) and partitions.max() >= len(self._state.partitions):
            raise ValueError("a tuple is from a partition that set_partitions did not name")
        findings = np.zeros((3, len(batch)), np.int64)
        return Reading(kernels.Tuples(times, arrivals, partitions, keys, digests), self._rules(), findings)

    def advance(self, reading: Reading, start: int, stop: int, calm: tuple[int, int]) -> int:
        """Judge rows until the watermark leaves the range `calm`. Returns the row after the last one judged."""
        return kernels.advance(self._state, reading.rules, reading.tuples, start, stop, calm, reading.findings)

    def settle(self, silence: Silence) -> None:
        kernels.settle(self._state, self._rules(), int(silence))

    def reaches(self, watermark: int) -> int:
        """No tuple before this time takes the watermark that far, or is ahead of its arrival."""
        partitions = self._state.partitions
        if (self._state.ahead["support"] > 0).any():
            return UNSET
        grace_may_fall_at = max(self._stream("grace_period_end"), watermark + self._graces[0])
        unwitnessed = self._max_ahead == MAX_POSITION or partitions["runs_ahead"].all()
        return min(watermark + self.grace, grace_may_fall_at, MAX_POSITION if unwitnessed else self._wall())

    def latest_plausible(self) -> int:
        """Only strays lie beyond: the end of the furthest jump that nothing opposes, or a window past the clock."""
        partitions, ahead = self._state.partitions, self._state.ahead
        unopposed = ahead["last"][(ahead["support"] > 0) & (ahead["in_a_row"] > 0)]
        return int(max([partitions["time"].max(), *unopposed]) + self._rules().horizon)

    def store(self) -> StoredClock:
        return StoredClock(*(rows.copy() for rows in self._state))

    def load(self, stored: StoredClock) -> None:
        self._state = State(
            from_columns(stored.stream, NEW_STREAM.dtype),
            from_columns(stored.partitions, NEW_PARTITION.dtype),
            from_columns(stored.ahead, NEW_JUMP.dtype),
            from_columns(stored.back, NEW_JUMP.dtype),
        )
        # The setting may have changed.
        self._state.stream["grace"] = np.clip(self.grace, *self._graces)

    def _stream(self, name: str) -> int:
        return int(self._state.stream[name][0])

    def _rules(self) -> Rules:
        (least, most), max_ahead = self._graces, self._max_ahead
        return Rules(least, most, max_ahead < MAX_POSITION, max_ahead, self._window, self._window + least, self._wall())


def _extended(rows: Records, new: Records, count: int) -> Records:
    return np.concatenate((rows, new.repeat(count)), dtype=rows.dtype)
