"""Closing the time windows that the watermark has passed: by window, then by key, one model a step."""

import heapq
from collections.abc import Iterator, Sequence

from gridmedian.stream.calendar import Calendar
from gridmedian.stream.engine import Result, TimedModel
from gridmedian.stream.keys import KeyTable


class Closer:
    """A restart may come after any step, and goes on with the next."""

    def __init__(self, calendar: Calendar, keys: KeyTable, engines: Sequence[str]) -> None:
        self._calendar, self._keys, self._engines = calendar, keys, engines
        self.closed_up_to: tuple[str, str] | None = None
        """The last key and engine to have closed the first open window, while others have yet to."""
        self.has_published = False
        """Whether any of them had a result."""

    def close_until(self, watermark: int) -> Iterator[tuple[str, Result | None]]:
        """Yields each engine's name, and its result if it has one."""
        calendar, keys = self._calendar, self._keys
        target = calendar.first_unpublished(calendar.first_ending_after(watermark))
        if self.closed_up_to:
            target = max(target, calendar.first_unpublished(calendar.first_open + 1))
        due = self._all_due() if target > calendar.first_open else []
        while due and due[0][0] < target:
            window, place, key = heapq.heappop(due)
            entry, engine = keys.entries[key], place[1]
            model: TimedModel = entry.models[engine]
            result = None
            if self.closed_up_to is None or place > self.closed_up_to:
                result = model.close(window)
                self.closed_up_to, self.has_published = place, self.has_published or result is not None
            if (later := model.next_due(window + 1)) is None:
                keys.drop(entry, engine)
            else:
                keys.touch(entry)
                heapq.heappush(due, (later, place, key))
            if not due or due[0][0] > window:
                self._finish(window, min(due[0][0], target) if due else target)
            yield engine, result
        self._finish(calendar.first_open, target)

    def _all_due(self) -> list[tuple[int, tuple[str, str], str | None]]:
        window = self._calendar.first_open
        return sorted(
            (window, (key or "", engine), key)
            for key, entry in self._keys.entries.items()
            for engine in self._engines
            if engine in entry.models
        )

    def _finish(self, window: int, next_window: int) -> None:
        if self.has_published:
            self._calendar.note_published(window)
        self._calendar.first_open = self._calendar.first_unpublished(next_window)
        self.closed_up_to, self.has_published = None, False
