"""One shard's part of a merged stream: it follows event time and pools its tuples, but solves no window."""

from collections.abc import Callable, Iterator, Sequence

import msgspec

from gridmedian.batch import Batch
from gridmedian.stream.calendar import Calendar
from gridmedian.stream.checks import check
from gridmedian.stream.clock.clock import Clock
from gridmedian.stream.engine import Engine, Key, TimedModel
from gridmedian.stream.event_time import EventTime
from gridmedian.stream.grouping import group_by_key
from gridmedian.stream.keys import KeyTable
from gridmedian.stream.output import Limit, Output, Parcel
from gridmedian.stream.passage import Passage
from gridmedian.stream.task import Task


class Gathered(msgspec.Struct):
    parcels: list[Parcel]
    lowest_watermark: int
    """That any of their tuples met."""


class Gatherer:
    """Its panes are handed over at every commit, so the clock is all that it stores."""

    def __init__(self, task: Task, names: tuple[str, ...], wall: Callable[[], int]) -> None:
        assert task.time_windows is not None
        engines: Sequence[Engine] = task.engines(names)
        [self._engine], self._limits = engines, task.limits(names)
        self.calendar = Calendar(*task.time_windows, task.day_zone)
        self.clock = Clock(task.stream, self.calendar.length, wall)
        self._time = EventTime(self.clock, self.calendar, KeyTable(engines, self.calendar), engines)
        # The models get a calendar that never moves, since a key's owner may have yet to close what has closed here.
        self._all_open = Calendar(*task.time_windows, task.day_zone)
        self._models: dict[Key, TimedModel] = {}
        self._lowest_watermark = self.clock.watermark
        self.nbytes = 0

    def process(self, batch: Batch, limit: Limit) -> Iterator[Output]:
        """As a pipeline's."""
        out = Output()
        passage = Passage(check(batch, self._limits, False, out.rejects), False, out)
        reading = self.clock.read(passage.batch)
        columns = self._engine.read(passage.batch, None)
        while (start := passage.done) < len(passage.batch):
            stop = min(start + limit.tuples, len(passage.batch))
            while passage.done < stop:
                passage.done = self._time.judge(passage, reading, stop)
                self.catch_up()
            self._lowest_watermark = min(self._lowest_watermark, int(reading.watermarks[start:stop].min()))
            for key, rows in group_by_key(passage.batch, start, stop):
                if len(accepted := passage.not_refused(rows)):
                    model = self._model(key)
                    before = model.nbytes
                    model.add(columns, accepted, None)
                    self.nbytes += model.nbytes - before
                    passage.out.accepted += len(accepted)
            if stop < len(passage.batch):
                yield passage.hand_over(is_last=False)
        yield passage.hand_over()

    def _model(self, key: Key) -> TimedModel:
        if key not in self._models:
            self._models[key] = self._engine.new_model(key, 0, self._all_open)  # type: ignore[assignment]
            self.nbytes += self._models[key].nbytes
        return self._models[key]

    def catch_up(self) -> None:
        """From now on, take no tuple whose windows have all ended by the watermark."""
        self.calendar.first_open = self.calendar.first_ending_after(self.clock.watermark)

    def hand_over(self) -> Gathered:
        parcels = [Parcel(key, model.tuples, model.share()) for key, model in self._models.items()]
        gathered = Gathered(parcels, self._lowest_watermark)
        self._models, self.nbytes, self._lowest_watermark = {}, 0, self.clock.watermark
        return gathered
