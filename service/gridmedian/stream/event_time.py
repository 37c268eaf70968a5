"""All that time windows add to a pipeline: the clock, the calendar that it moves, and their stored form."""

from collections.abc import Iterator, Sequence

import msgspec

from gridmedian.stream.calendar import Calendar, Run
from gridmedian.stream.clock.clock import Clock, StoredClock
from gridmedian.stream.closing import Closer
from gridmedian.stream.engine import Result
from gridmedian.stream.keys import KeyTable


class StoredTime(msgspec.Struct):
    clock: StoredClock
    first_open: int
    published: list[Run]
    closed_up_to: tuple[str, str] | None = None
    has_published: bool = False


class EventTime:
    def __init__(self, clock: Clock, calendar: Calendar, keys: KeyTable, engines: Sequence[str]) -> None:
        self.clock, self.calendar = clock, calendar
        self._closer = Closer(calendar, keys, engines)

    def close_windows(self) -> Iterator[tuple[str, Result | None]]:
        """Bring the calendar to the watermark, which may have gone back."""
        low, high = self.calendar.calm_watermarks()
        if self._closer.closed_up_to or not low <= self.clock.watermark < high:
            yield from self._closer.close_until(self.clock.watermark)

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
