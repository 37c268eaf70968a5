"""All that event time adds to a pipeline: the clock, the models that it moves, and their stored form."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from gridmedian.stream.calendar import Calendar, Run
from gridmedian.stream.clock.clock import Clock, Reading, StoredClock
from gridmedian.stream.clock.state import UNSET
from gridmedian.stream.closing import Closer
from gridmedian.stream.engine import Engine, Pace, Result
from gridmedian.stream.following import Follower
from gridmedian.stream.keys import KeyTable
from gridmedian.stream.passage import Passage


class StoredTime(msgspec.Struct):
    clock: StoredClock
    first_open: int
    published: list[Run]
    closed_up_to: tuple[str, str] | None = None
    has_published: bool = False


class EventTime:
    """With no engine that has time windows, the calendar's one window ends at the watermark."""

    def __init__(self, clock: Clock, calendar: Calendar, keys: KeyTable, engines: Sequence[Engine]) -> None:
        self.clock, self.calendar = clock, calendar
        windowed = [engine.name for engine in engines if engine.pace is Pace.WINDOWS]
        self._has_windows = bool(windowed)
        self._closer = Closer(calendar, keys, windowed)
        self.follower = Follower(keys, [engine.name for engine in engines if engine.pace is Pace.WATERMARK])

    def judge(self, passage: Passage, reading: Reading, stop: int) -> int:
        """Move the clock by the next rows, and refuse those that are too early or late. Returns where it stopped."""
        calendar = self.calendar
        calm = calendar.calm_watermarks() if self._has_windows else (UNSET, -UNSET)
        stop = self.clock.advance(reading, passage.done, stop, calm)
        passage.note_verdicts(reading, stop)
        rows = slice(passage.done, stop)
        if self._has_windows:
            lateness = calendar.lateness(reading.tuples.times[rows])
        else:
            lateness = calendar.lateness_behind(reading.tuples.times[rows], reading.watermarks[rows])
        if lateness:
            passage.refuse_late(*lateness)
        return stop

    def catch_up(self) -> Iterator[tuple[str, Iterable[Result]]]:
        """Bring all models to the watermark, which may have gone back. Yields an engine's name and some results."""
        low, high = self.calendar.calm_watermarks()
        watermark = self.clock.watermark
        if self._has_windows and (self._closer.closed_up_to or not low <= watermark < high):
            for engine, result in self._closer.close_until(watermark):
                yield engine, [result] if result else []
        yield from self.follower.follow(watermark)

    def uneventful_times(self) -> tuple[int, int]:
        """A tuple with a time in this range closes no window and is not rejected."""
        calendar = self.calendar
        if calendar.published and calendar.published[-1].start > calendar.first_open:
            return 0, 0
        return calendar.start(calendar.first_open), self.clock.reaches(calendar.end(calendar.first_open))

    def store(self) -> StoredTime:
        calendar, closer = self.calendar, self._closer
        return StoredTime(
            self.clock.store(), calendar.first_open, calendar.published, closer.closed_up_to, closer.has_published
        )

    def load(self, stored: StoredTime) -> None:
        self.clock.load(stored.clock)
        self.calendar.first_open, self.calendar.published = stored.first_open, stored.published
        self._closer.closed_up_to, self._closer.has_published = stored.closed_up_to, stored.has_published
