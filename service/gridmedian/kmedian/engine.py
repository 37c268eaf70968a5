"""k-median as the pipeline drives it, over count windows or time windows."""

import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from gridmedian.arrays import Floats, Ints
from gridmedian.batch import Batch, Scores
from gridmedian.grid.cells import pack
from gridmedian.kmedian.model import Model
from gridmedian.kmedian.panes import Pooled
from gridmedian.kmedian.plan import Plan
from gridmedian.kmedian.result import Result
from gridmedian.kmedian.summary import summarise_empty
from gridmedian.stream.calendar import Calendar
from gridmedian.stream.engine import Pace
from gridmedian.stream.parts import Parts, encode_part
from gridmedian.zones import local_times

_NO_WEIGHTS, _NO_TIMES = np.empty(0), np.empty(0, np.int64)


class Columns(NamedTuple):
    """A batch as `pack` takes it."""

    points: Floats
    weights: Floats
    times: Ints


class Share(msgspec.Struct):
    panes: Pooled
    tuples: int
    kept_from: int


class CountWindows(Model):
    """A window closes on its key's own last tuple."""

    __slots__ = ()

    @property
    def first_open(self) -> int:
        windows = self._plan.windows
        window = (self.tuples - windows.length) // windows.step + 1
        # A key that has had results goes on with them, also if its window has been made longer than its life.
        return window if self.last else max(window, 0)

    def _first_open_before(self, added_steps: int) -> int:
        windows = self._plan.windows
        return max((self.tuples - windows.length) // windows.step + 1 + added_steps, 0)

    @property
    def room(self) -> int:
        return self._plan.windows.end(self.first_open) - self.tuples - 1

    def add(self, columns: Columns, rows: Ints, scores: Scores | None) -> Iterator[tuple[int, Result]]:
        while len(rows):
            window = self.first_open
            missing = self._plan.windows.end(window) - self.tuples
            piece, rows = rows[:missing], rows[missing:]
            if scores:
                self._score(columns.points, piece, scores)
            self.panes.add(pack(*columns, piece, self.tuples), window)
            self.tuples += len(piece)
            if len(piece) == missing and (result := self._publish(window)):
                yield int(piece[-1]), result

    def retire(self) -> list[Result]:
        """What is unpublished, then an empty result that ends the ids."""
        results = list(self.preview())
        next_id = max([self.next_id, *(center_id + 1 for result in results for center_id in result.appeared)])
        self.memory = self.memory._replace(next_id=next_id)
        heading = self._heading(self.first_open + len(results), final=True, tuples=0)
        return [*results, summarise_empty(self._plan, heading, self.last)]

    def _windows_with_news(self) -> list[int]:
        published = self._plan.windows.end(self.first_open - 1) if self.first_open or self.last else 0
        return [self.first_open] if self.tuples > published else []


class TimeWindows(Model):
    """A window closes when the calendar says so."""

    __slots__ = ("_calendar",)
    room = sys.maxsize

    def __init__(self, plan: Plan, key: str | None, next_id: int, timer: Callable[[], float], calendar: Calendar):
        super().__init__(plan, key, next_id, timer)
        self._calendar = calendar

    @property
    def first_open(self) -> int:
        return self._calendar.first_open

    def add(self, columns: Columns, rows: Ints, scores: Scores | None) -> tuple[()]:
        if scores:
            self._score(columns.points, rows, scores)
        self.panes.add(pack(*columns, rows, 0), self._calendar.first_open)
        self.tuples += len(rows)
        return ()

    def close(self, window: int) -> Result | None:
        return self._publish(window)

    def share(self) -> bytes:
        return encode_part(Share(self.panes.pooled(self.first_open), self.tuples, self.kept_from))

    def absorb(self, share: bytes) -> int:
        theirs = Parts({("share",): share}).take(("share",), Share)
        self.panes.absorb(theirs.panes, self.first_open)
        self.tuples, self.kept_from = self.tuples + theirs.tuples, max(self.kept_from, theirs.kept_from)
        by_pane = theirs.panes.tuples_by_pane(self._plan.windows)
        return sum(tuples for pane, tuples in by_pane if self._first_open_holding(pane, self.first_open) is None)

    def next_due(self, window: int) -> int | None:
        window = self._calendar.first_unpublished(window)
        if self._follows_last(window):
            return window
        due = self._first_windows_of_panes(window)
        if self.last:  # The clock has gone back from it.
            due.add(self._calendar.first_unpublished(self._calendar.first_ending_after(self.last.window_end)))
        return min(due, default=None)

    def _windows_with_news(self) -> list[int]:
        return sorted(self._first_windows_of_panes(self.first_open))

    def _first_windows_of_panes(self, first_open: int) -> set[int]:
        """For each pane that has tuples, the first open window that holds it."""
        windows = (self._first_open_holding(pane, first_open) for pane in self.panes.occupied_panes(first_open))
        return {window for window in windows if window is not None}

    def _first_open_holding(self, pane: int, first_open: int) -> int | None:
        windows = self._plan.windows
        window = self._calendar.first_unpublished(max(windows.first_holding(pane), first_open))
        return window if windows.first_pane(window) <= pane else None


class KMedianEngine:
    name = "kmedian"
    has_windows = True

    def __init__(self, plan: Plan, timer: Callable[[], float]) -> None:
        self._plan, self._timer = plan, timer
        self.pace = Pace.WINDOWS if plan.timed else Pace.TUPLES
        self.tuples_per_result = sys.maxsize if plan.timed else plan.windows.step

    def read(self, batch: Batch, watermarks: Ints | None) -> Columns:
        weights = _NO_WEIGHTS if batch.weight is None else batch.weight
        times = batch.time if self._plan.timed and batch.time is not None else _NO_TIMES
        times = local_times(times, self._plan.day_zone) if self._plan.day_zone else times
        return Columns(self._plan.space.embed(batch.points), weights, times)

    def new_model(self, key: str | None, first_id: int, calendar: Calendar | None) -> CountWindows | TimeWindows:
        if self._plan.timed and calendar:
            return TimeWindows(self._plan, key, first_id, self._timer, calendar)
        return CountWindows(self._plan, key, first_id, self._timer)
