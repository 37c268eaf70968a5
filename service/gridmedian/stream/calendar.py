"""Which time windows are open. Window j covers [j·step, j·step + length), on a zone's clocks if it has one."""

import msgspec
import numpy as np

from gridmedian.arrays import Flags, Ints
from gridmedian.stream.clock.state import UNSET
from gridmedian.zones import instant_of, local_time

# Of the empty stretches between published windows, this many of the latest and as many of the longest can reopen.
_REMEMBERED_STRETCHES = 16


class Run(msgspec.Struct):
    """Consecutive windows, from `start` up to but without `stop`."""

    start: int
    stop: int


class Calendar:
    """A window is open if it is not before `first_open` and has not been published.

    The two differ only after the clock has gone back, which reopens the empty windows that it had skipped.
    """

    def __init__(self, length: int, step: int, zone: str | None = None) -> None:
        self.length, self.step, self._zone = length, step, zone
        self.first_open = self.first_ending_after(UNSET)
        self.published: list[Run] = []

    def start(self, window: int) -> int:
        return instant_of(window * self.step, self._zone)

    def end(self, window: int) -> int:
        return instant_of(window * self.step + self.length, self._zone)

    def first_ending_after(self, time: int) -> int:
        return (local_time(time, self._zone) - self.length) // self.step + 1

    def first_unpublished(self, window: int) -> int:
        """From this one on."""
        for run in reversed(self.published):
            if window >= run.start:
                return max(window, run.stop)
        return window

    def calm_watermarks(self) -> tuple[int, int]:
        """While the watermark is in this range, no window closes and none reopens."""
        before = next((run.start for run in self.published if run.stop == self.first_open), self.first_open)
        return self.end(before - 1), self.end(self.first_open)

    def renumber(self, added_steps: int) -> None:
        """For windows that are so many steps longer. Those with the same ends stay closed."""
        self.first_open -= added_steps
        self.published = [Run(run.start - added_steps, run.stop - added_steps) for run in self.published]

    def note_published(self, window: int) -> None:
        if self.published and self.published[-1].stop == window:
            self.published[-1].stop += 1
            return
        runs: list[Run] = []
        for run in sorted([*self.published, Run(window, window + 1)], key=lambda run: run.start):
            if runs and runs[-1].stop == run.start:
                runs[-1].stop = run.stop
            else:
                runs.append(run)
        if len(runs) > 2 * _REMEMBERED_STRETCHES:
            earlier = range(1, len(runs) - _REMEMBERED_STRETCHES)
            passed = [place for place in earlier if runs[place].start <= window]
            if passed:
                shortest = min(passed, key=lambda place: runs[place].start - runs[place - 1].stop)
                runs[shortest - 1].stop = runs.pop(shortest).stop
        self.published = runs

    def lateness(self, times: Ints) -> tuple[Flags, Flags] | None:
        """Which times are in a closed window, and which in closed windows only. None if there are none."""
        missed = times < self.end(self.first_open - 1)
        later_runs = [run for run in self.published if run.start > self.first_open]
        if not (later_runs or np.count_nonzero(missed)):
            return None
        late = times < self.start(self.first_open)
        for run in later_runs:
            missed |= (times >= self.start(run.start)) & (times < self.end(run.stop - 1))
            late |= (times >= self.end(run.start - 1)) & (times < self.start(run.stop))
        return missed, late

    def lateness_behind(self, times: Ints, watermarks: Ints) -> tuple[Flags, Flags] | None:
        """The same for one window that slides along with the watermark."""
        missed = times < watermarks
        return (missed, times < watermarks - self.length) if missed.any() else None
