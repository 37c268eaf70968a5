"""Batches in, results out: check, follow event time, route by key, and run the engines."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import itemgetter
from typing import Any, Self

import msgspec
import numpy as np

from gridmedian.batch import Batch, Reason
from gridmedian.spans import MAX_POSITION
from gridmedian.stream.calendar import Calendar
from gridmedian.stream.checks import check
from gridmedian.stream.clock.clock import Clock
from gridmedian.stream.clock.state import Silence
from gridmedian.stream.engine import CountingModel, Key, Model, Pace, Result, TimedModel, WindowedModel
from gridmedian.stream.event_time import EventTime, StoredTime
from gridmedian.stream.grouping import group_by_key
from gridmedian.stream.keys import Entry, KeyTable
from gridmedian.stream.memory import MemoryGuard
from gridmedian.stream.output import NO_LIMIT, Limit, Output, Parcel, Status, TurnedAway
from gridmedian.stream.parts import Name, Part, Parts, blaming
from gridmedian.stream.passage import Passage
from gridmedian.stream.task import Task, added_steps, check_unchanged

HEAD = ("stream",)
# Longer runs of rows would no longer fit the processor's cache.
_MAX_SEGMENT = 131_072
Steps = Iterator[None]
"""Work that pauses wherever the pipeline's state is whole, and so can be stored."""


class Head(msgspec.Struct):
    settings: dict[str, Any]
    features: tuple[str, ...]
    tuples: int
    first_free_id: int
    retire_before: int | None
    time: StoredTime | None


def wall_clock() -> int:
    return int(1000 * time.time())


class Pipeline:
    """A method that takes a limit yields outputs of about that size, the last one when it is done.

    The state can be stored after any output. A pipeline restored from it goes on with the work that was left,
    given the output's `remaining` tuples.
    """

    def __init__(self, task: Task, names: tuple[str, ...], wall: Callable[[], int] = wall_clock) -> None:
        self.names, self._task = names, task
        self._engines = task.engines(names)
        self._limits = task.limits(names)
        calendar = Calendar(*task.time_windows, task.day_zone) if task.time_windows else None
        self._keys = KeyTable(self._engines, calendar)
        self._memory = MemoryGuard(task.stream, self._keys)
        self._timed = [engine.name for engine in self._engines if engine.pace is Pace.WINDOWS]
        self._time: EventTime | None = None
        if calendar := calendar or (Calendar(task.recent, task.recent) if task.recent else None):
            self._time = EventTime(Clock(task.stream, calendar.length, wall), calendar, self._keys, self._engines)
        self._tuples = 0
        self._retire_before: int | None = None

    def process(self, batch: Batch, limit: Limit) -> Iterator[Output]:
        """Every tuple is accepted or rejected."""
        passage = self._passage(batch)
        return self._outputs(self._process(passage, limit), passage, limit)

    def update(self, batch: Batch) -> Output:
        [out] = self.process(batch, NO_LIMIT)
        return out

    def settle(self, silence: Silence, limit: Limit = NO_LIMIT) -> Iterator[Output]:
        """With no new tuples: close what silence bears out, and what idle partitions no longer hold back."""
        if self._time:
            self._time.clock.settle(silence)
        passage = self._passage(None)
        return self._outputs(self._catch_up(passage), passage, limit)

    def preview(self, limit: Limit = NO_LIMIT) -> Iterator[Output]:
        """The open windows, as results that are not final. Changes no model."""
        passage = self._passage(None)
        return self._outputs(self._preview(self._keys.in_order(), MAX_POSITION, passage), passage, limit)

    def preview_news(self, limit: Limit, until: int | None = None) -> Iterator[Output]:
        """The same for the keys that have changed since the last call, without the windows of strays in time."""
        entries = [entry for entry in self._keys.in_order() if entry.key in self._keys.unpreviewed]
        self._keys.unpreviewed.clear()
        if until is None:
            until = self._time.clock.latest_plausible() if self._time else MAX_POSITION
        passage = self._passage(None)
        return self._outputs(self._preview(entries, until, passage), passage, limit)

    def add_untimed(self, batch: Batch) -> Output:
        """Put tuples in their windows without the clock's hearing of them, so that none closes."""
        passage = self._passage(batch)
        self._insert(passage, [engine.read(passage.batch, None) for engine in self._engines], len(passage.batch))
        return passage.hand_over()

    def set_partitions(self, active: Mapping[int, bool]) -> None:
        """Say which partitions there are, and which are not idle. `settle` then acts on it."""
        if self._time:
            self._time.clock.set_partitions(active)

    def take_heard_partitions(self) -> set[int]:
        """Those whose tuples have counted for event time since the last call."""
        return self._time.clock.take_heard() if self._time else set()

    def _passage(self, batch: Batch | None) -> Passage:
        out = Output()
        if batch is None:
            return Passage(Batch(self.names, np.empty((0, len(self.names))), np.empty(0, np.int64)), False, out)
        return Passage(check(batch, self._limits, self._task.allows_missing, out.rejects), self._task.scoring, out)

    def _outputs(self, steps: Steps, passage: Passage, limit: Limit) -> Iterator[Output]:
        for _ in steps:
            if passage.has_reached(limit) or self._keys.unsaved_bytes >= limit.unsaved_bytes:
                yield passage.hand_over(is_last=False)
        yield passage.hand_over()

    def _process(self, passage: Passage, limit: Limit) -> Steps:
        """Segment by segment. Within one, no time window closes and no key retires."""
        batch, event_time = passage.batch, self._time
        reading = event_time.clock.read(batch) if event_time else None
        columns = [engine.read(batch, reading.watermarks if reading else None) for engine in self._engines]
        yield from self._catch_up(passage)
        while passage.done < len(batch):
            stop = min(len(batch), passage.done + self._segment_length(limit))
            if event_time and reading:
                stop = event_time.judge(passage, reading, stop)
            self._insert(passage, columns, stop)
            if event_time and reading and (highest := int(reading.watermarks[stop - 1])) > event_time.clock.watermark:
                # The clock has gone back. With other batching, every model would have come this far first.
                for engine, results in event_time.follower.follow(highest):
                    passage.out.results[engine] += results
            yield
            yield from self._catch_up(passage)

    def _segment_length(self, limit: Limit) -> int:
        lengths = [_MAX_SEGMENT, limit.tuples, self._memory.safe_tuples]
        lengths += [limit.results * engine.tuples_per_result for engine in self._engines]
        if period := self._task.stream.retire_after:
            lengths.append(period - self._tuples % period)
        return min(lengths)

    def _insert(self, passage: Passage, columns: list[Any], stop: int) -> None:
        completed: list[tuple[int, str, Result]] = []
        for key, all_rows in group_by_key(passage.batch, passage.done, stop):
            if not len(rows := passage.not_refused(all_rows)):
                continue
            if refusal := self._memory.refusal(self._keys.entries.get(key), bool(self._timed)):
                passage.refuse(rows, Reason.KEY_LIMIT, [refusal] * len(rows))
                continue
            entry = self._keys.open(key)
            for engine, own in zip(self._engines, columns, strict=True):
                model: Model = entry.models[engine.name]
                for row, result in model.add(own, rows, passage.scores):
                    completed.append((row, engine.name, result))
                    self._refine(model)
            entry.last_seen = self._tuples + int(rows[-1]) - passage.done
            self._keys.touch(entry)
            if self._time:
                self._time.follower.wake(key)
            passage.out.accepted += len(rows)
        # In the order of the tuples that completed them, as they would be with any other batching.
        for _, name, result in sorted(completed, key=itemgetter(0)):
            passage.out.results[name].append(result)
        self._tuples += stop - passage.done
        passage.done = stop
        if (period := self._task.stream.retire_after) and self._tuples % period == 0:
            self._retire_before = self._tuples - period

    def _catch_up(self, passage: Passage) -> Steps:
        """All that is due between two segments. The state shows what that is, also after a restart."""
        if self._retire_before is not None:
            for entry in self._keys.in_order():
                if entry.last_seen < self._retire_before and entry.models.keys().isdisjoint(self._timed):
                    self._retire(entry, passage)
                    yield
            self._retire_before = None
        for engine, results in self._time.catch_up() if self._time else ():
            for result in results:
                passage.out.results[engine].append(result)
                self._refine(self.model(engine, result.key))
            yield
        yield from self._memory.coarsen()
        for entry in self._memory.keys_to_retire(self._counting_engines):
            self._retire(entry, passage)
            yield

    def _counting_engines(self, entry: Entry) -> list[str]:
        return [engine for engine in entry.models if engine not in self._timed]

    def _retire(self, entry: Entry, passage: Passage) -> None:
        """Its counting models. Time windows empty by themselves."""
        for engine in self._counting_engines(entry):
            model: CountingModel = entry.models[engine]
            passage.out.results[engine] += model.retire()
            self._keys.drop(entry, engine)

    def _refine(self, model: Model | None) -> None:
        if model and self._memory.has_plenty:
            model.refine()

    def _preview(self, entries: list[Entry], until: int, passage: Passage) -> Steps:
        for entry in entries:
            for engine, model in entry.models.items():
                for result in model.preview(until):
                    passage.out.results[engine].append(result)
                    yield

    def __contains__(self, key: Key) -> bool:
        return key in self._keys.entries

    def __iter__(self) -> Iterator[Key]:
        return iter(self._keys.entries)

    def model(self, engine: str, key: Key) -> Any:
        """For questions that only one engine can answer. None if the key has no such model."""
        entry = self._keys.entries.get(key)
        return entry.models.get(engine) if entry else None

    def awake_models(self, engine: str) -> list[Any]:
        """An engine's following models that have something under way, by key."""
        keys = sorted(self._time.follower.awake, key=lambda key: key or "") if self._time else []
        return [model for key in keys if (model := self.model(engine, key))]

    def status(self) -> Status:
        status = Status(len(self._keys.entries), self._keys.nbytes)
        return status._replace(event_time=self._time.clock.time, grace=self._time.clock.grace) if self._time else status

    @property
    def unsaved_bytes(self) -> int:
        """About how much `changes` would hold."""
        return self._keys.unsaved_bytes

    def uneventful_times(self) -> tuple[int, int]:
        """A tuple with a time in this range, for a live key, yields nothing and is not rejected."""
        return self._time.uneventful_times() if self._time else (0, 0)

    def uneventful_tuples(self, key: Key) -> int:
        """How many valid tuples the key can take without anything coming of them."""
        entry, task = self._keys.entries.get(key), self._task
        if not entry or len(entry.models) < len(self._engines) or task.scoring or task.stream.retire_after:
            return 0
        return min(model.room for model in entry.models.values()) if self._memory.has_plenty else 0

    def parts(self) -> dict[Name, Part]:
        """The whole state."""
        return {HEAD: self._head(), **self._keys.parts()}

    def changes(self) -> dict[Name, Part | None]:
        """The parts that changed since the last call, with None for those that are gone."""
        return {HEAD: self._head(), **self._keys.changes()}

    def _head(self) -> Head:
        return Head(
            settings=self._task.binding_settings(),
            features=self.names,
            tuples=self._tuples,
            first_free_id=self._keys.first_free_id,
            retire_before=self._retire_before,
            time=self._time.store() if self._time else None,
        )

    @classmethod
    def restore(cls, task: Task, parts: Parts, wall: Callable[[], int] = wall_clock, is_stored: bool = False) -> Self:
        """If the parts stay stored as they are, `changes` leaves them out."""
        head = parts.take(HEAD, Head)
        check_unchanged(head.settings, task.binding_settings())
        pipeline = cls(task, head.features, wall)
        pipeline._tuples, pipeline._retire_before = head.tuples, head.retire_before
        pipeline._keys.first_free_id = head.first_free_id
        if pipeline._time and head.time:
            with blaming(HEAD):
                pipeline._time.load(head.time)
        pipeline._keys.load(parts)
        if is_stored:
            pipeline._keys.note_stored()
        if steps := added_steps(head.settings, task.binding_settings()):
            pipeline._resize(steps)
        return pipeline

    def _resize(self, added_steps: int) -> None:
        if self._time and self._timed:
            self._time.calendar.renumber(added_steps)
        for entry in self._keys.in_order():
            for engine in self._engines:
                if engine.has_windows and engine.name in entry.models:
                    model: WindowedModel = entry.models[engine.name]
                    model.resize(added_steps)
            self._keys.touch(entry)

    def keep_only(self, is_wanted: Callable[[Key], bool]) -> None:
        for entry in self._keys.in_order():
            for engine in [] if is_wanted(entry.key) else list(entry.models):
                self._keys.drop(entry, engine)

    @property
    def clock(self) -> Clock:
        assert self._time is not None
        return self._time.clock

    def close_until(self, watermark: int, limit: Limit) -> Iterator[Output]:
        """For a pipeline that is fed with parcels, and so follows the clocks of those who made them."""
        self.clock.set_watermark(watermark)
        passage = self._passage(None)
        return self._outputs(self._catch_up(passage), passage, limit)

    def absorb(self, parcels: Iterable[Parcel]) -> list[TurnedAway]:
        turned_away = []
        for parcel in parcels:
            if refusal := self._memory.refusal(self._keys.entries.get(parcel.key), is_timed=True):
                turned_away.append(TurnedAway(parcel, parcel.tuples, Reason.KEY_LIMIT, refusal))
            elif late := self._absorb(parcel.key, parcel.share):
                cause = "the clock went back to windows that had been published"
                turned_away.append(TurnedAway(parcel, late, Reason.LATE, cause))
        return turned_away

    def _absorb(self, key: Key, share: bytes) -> int:
        entry, [engine] = self._keys.open(key), self._timed
        model: TimedModel = entry.models[engine]
        late = model.absorb(share)
        self._keys.touch(entry)
        return late

    def merge(self, other: "Pipeline") -> Output:
        """Add the other's open time windows, which uses it up. The one that is behind catches up first."""
        [behind, ahead], [engine] = sorted((self, other), key=lambda one: one.clock.watermark), self._timed
        if behind.clock.watermark < ahead.clock.watermark:
            behind.clock.load(ahead.clock.store())
        [out] = behind.settle(Silence.NONE)
        for theirs in other._keys.in_order():
            self._absorb(theirs.key, theirs.models[engine].share())
        list(self._memory.coarsen())
        return out
