"""One shard of a merged stream. It gathers its own partitions, and solves the windows of the keys that it owns.

Every dispatch ends with a promise: its sender takes no more tuples for the windows that end by its watermark.
A window is solved once every shard has promised that, so a late tuple is rejected where it was read,
unless its clock has gone back.
"""

import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from gridmedian.batch import Batch
from gridmedian.stream.clock.clock import AUTO_GRACE, Progress, StoredClock
from gridmedian.stream.clock.state import Silence
from gridmedian.stream.engine import Key
from gridmedian.stream.gatherer import Gathered, Gatherer
from gridmedian.stream.output import NO_LIMIT, Limit, Output, Parcel
from gridmedian.stream.parts import Columns, Name, Part, Parts, blaming, encode_part
from gridmedian.stream.pipeline import Pipeline, wall_clock
from gridmedian.stream.task import Task

RELAY = ("relay",)
# Of max_memory, what all shards together may send ahead of the slowest.
_SHARE_SENT_AHEAD = 0.25
# Roughly what a parcel takes in its owner's memory, beyond its own bytes.
_PARCEL_OVERHEAD_BYTES = 750


class Seat(NamedTuple):
    shard: int
    shards: int
    partitions: int
    """Of the whole input."""


class Dispatch(msgspec.Struct):
    """From one shard to one, with one commit."""

    gathered: Gathered
    watermark: int
    partitions: list[int]
    """The sender's."""
    times: Columns
    """Their rows of its clock."""


class StoredRelay(msgspec.Struct):
    clock: StoredClock
    promises: list[int]
    """By shard."""


class _Sent(NamedTuple):
    progress: Progress | None
    watermark: int
    nbytes: int


def owner_of(key: Key, shards: int) -> int:
    return zlib.crc32((key or "").encode(errors="replace")) % shards


class Relay:
    """It takes tuples as a pipeline does."""

    def __init__(self, task: Task, owned: Pipeline, seat: Seat, parts: Parts) -> None:
        """`owned` has the models of this shard's keys."""
        self._owned, self._seat, self._own = owned, seat, list(range(seat.shard, seat.partitions, seat.shards))
        self._others = [number for number in range(seat.partitions) if number not in self._own]
        self._gatherer = Gatherer(task, owned.names, wall_clock)
        self._clock = self._gatherer.clock
        stored = parts.take_if_there(RELAY, StoredRelay)
        with blaming(RELAY):
            self._clock.load(stored.clock if stored else owned.clock.store())
        if not stored:
            self._clock.forget_arrivals()
        self._clock.add_partitions(seat.partitions)
        self._gatherer.catch_up()
        self._promises = stored.promises if stored else [self._clock.watermark] * seat.shards
        self._heard: set[int] = set()
        self._told_times, self._told_first_open = b"", self._gatherer.calendar.first_open
        self._sent_ahead: deque[_Sent] = deque()
        self._bytes_ahead, self._most_ahead = 0, _SHARE_SENT_AHEAD * task.stream.max_memory * 1e6 / seat.shards

    @property
    def unsaved_bytes(self) -> int:
        return self._gatherer.nbytes + self._owned.unsaved_bytes

    @property
    def has_new_promise(self) -> bool:
        """Whether a window may be waiting for the next dispatch."""
        return self._gatherer.calendar.first_open != self._told_first_open

    def process(self, batch: Batch, limit: Limit) -> Iterator[Output]:
        return self._gatherer.process(batch, limit)

    def settle(self, silence: Silence, limit: Limit = NO_LIMIT) -> Iterator[Output]:
        self._clock.excuse_early_readers()
        self._clock.settle(silence)
        self._gatherer.catch_up()
        return self._owned.close_until(min(self._promises), limit)

    def preview_news(self, limit: Limit) -> Iterator[Output]:
        return self._owned.preview_news(limit, self._clock.latest_plausible())

    def set_partitions(self, active: Mapping[int, bool]) -> None:
        """This shard's. The others' owners say whether theirs are idle."""
        self._clock.update_partitions(active)

    def take_heard_partitions(self) -> set[int]:
        """Of the whole input."""
        heard = self._clock.take_heard()
        self._heard |= heard
        return heard

    def last_heard_partitions(self) -> set[int]:
        return self._clock.last_heard()

    def event_time(self) -> tuple[int | None, int]:
        """The clock and the grace."""
        return self._clock.time, self._clock.grace

    def receive(self, sender: int, dispatch: Dispatch, limit: Limit) -> Iterator[Output]:
        """The dispatch is in the state before the first output. `settle` then follows the sender's partitions."""
        out, gathered = Output(), dispatch.gathered
        if gathered.parcels:
            if gathered.lowest_watermark < min(self._promises):  # The sender's clock has gone back.
                [out] = self._owned.close_until(gathered.lowest_watermark, NO_LIMIT)
            out.turned_away += self._owned.absorb(gathered.parcels)
        self._promises[sender] = dispatch.watermark
        if sender != self._seat.shard:
            self._clock.copy_partitions(dispatch.partitions, dispatch.times)
        out.is_last = False
        yield out
        yield from self._owned.close_until(min(self._promises), limit)

    def dispatches(self) -> list[Dispatch]:
        """One for each shard, or none if there is no news. If they are not committed, this relay is spent."""
        gathered, times = self._gatherer.hand_over(), self._clock.partition_rows(self._own)
        times["is_heard"] |= [number in self._heard for number in self._own]
        self._heard.clear()
        encoded_times = encode_part(times)
        if not (gathered.parcels or self.has_new_promise or encoded_times != self._told_times):
            return []
        self._told_times, self._told_first_open = encoded_times, self._gatherer.calendar.first_open
        by_owner: list[list[Parcel]] = [[] for _ in range(self._seat.shards)]
        for parcel in gathered.parcels:
            by_owner[owner_of(parcel.key, self._seat.shards)].append(parcel)
        lowest, watermark = gathered.lowest_watermark, self._clock.watermark
        nbytes = sum(len(parcel.share) + _PARCEL_OVERHEAD_BYTES for parcel in gathered.parcels)
        self._sent_ahead.append(_Sent(self._clock.slowest(self._own), watermark, nbytes))
        self._bytes_ahead += nbytes
        return [Dispatch(Gathered(parcels, lowest), watermark, self._own, times) for parcels in by_owner]

    def must_wait(self) -> bool:
        """Whether it has sent as much as the owners can hold for it while a slower shard catches up."""
        now = _Sent(self._clock.slowest(self._own), self._clock.watermark, 0) if self._sent_ahead else None
        while now and self._sent_ahead and not (self._is_ahead(now) and self._is_ahead(self._sent_ahead[0])):
            self._bytes_ahead -= self._sent_ahead.popleft().nbytes
        return self._bytes_ahead > self._most_ahead

    def _is_ahead(self, sent: _Sent) -> bool:
        """Of another shard's partitions, or of the promise of one that has stopped while they were idle."""
        # A running shard's promise lags by less: it may have a longer grace, and it promises once a step.
        if sent.watermark > min(self._promises) + AUTO_GRACE[1] + 2 * self._gatherer.calendar.step:
            return True
        others = self._clock.slowest(self._others)
        return bool(sent.progress and others and sent.progress.is_ahead_of(others))

    def changes(self) -> dict[Name, Part | None]:
        return {RELAY: StoredRelay(self._clock.store(), self._promises.copy()), **self._owned.changes()}
