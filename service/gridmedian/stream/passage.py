"""One batch on its way through the pipeline: how far it has got, and which tuples were turned away."""

from dataclasses import replace

import numpy as np

from gridmedian.arrays import Flags, Ints
from gridmedian.batch import NO_CENTER, UNKNOWN, Batch, Reason, Scores
from gridmedian.spans import format_time
from gridmedian.stream.clock.clock import Reading
from gridmedian.stream.clock.state import Verdict
from gridmedian.stream.doubts import Doubt
from gridmedian.stream.output import Limit, Output


class Passage:
    def __init__(self, batch: Batch, is_scored: bool, out: Output) -> None:
        self.batch, self.out = batch, out
        self.done = 0
        """How many rows have been accepted or rejected."""
        self.scores = _blank_scores(batch) if is_scored else None
        self._refused = np.zeros(len(batch), np.bool_)
        self._any_refused, self._refused_lately, self._handed_over = False, 0, 0

    def refuse(self, rows: Ints, reason: Reason, details: list[str]) -> None:
        self.out.rejects += map(self.batch.reject, rows.tolist(), [reason] * len(rows), details)
        self._refused[rows] = True
        self._any_refused |= len(rows) > 0
        self._refused_lately += len(rows)

    def not_refused(self, rows: Ints) -> Ints:
        return rows[~self._refused[rows]] if self._any_refused else rows

    def note_verdicts(self, reading: Reading, stop: int) -> None:
        """For the rows from `done` to `stop`."""
        verdicts = reading.verdicts[self.done : stop]
        if not np.count_nonzero(verdicts):
            return

        def doubt(row: int) -> Doubt:
            return Doubt.of(self.batch, row, int(reading.verdicts[row]), int(reading.jumps[row]))

        for verdict in np.unique(verdicts[verdicts != Verdict.PLAIN]).tolist():
            rows = self.done + np.flatnonzero(verdicts == verdict)
            self.out.doubts.append(doubt(int(rows[np.abs(reading.jumps[rows]).argmax()])))
            if verdict in (Verdict.FAR_AHEAD, Verdict.STRAY):
                self.refuse(rows, Reason.FAR_AHEAD, [doubt(row).detail for row in rows.tolist()])

    def refuse_late(self, has_missed: Flags, is_late: Flags) -> None:
        """Of the rows from `done` on: which have missed a window, and which have missed all of theirs."""
        times = self.batch.time
        assert times is not None
        missed, late = (self.not_refused(self.done + np.flatnonzero(flags)) for flags in (has_missed, is_late))
        wording = "its time, {}, is in no window that is still open"
        self.refuse(late, Reason.LATE, [wording.format(format_time(time)) for time in times[late].tolist()])
        self.out.stragglers += len(missed) - len(late)

    def has_reached(self, limit: Limit) -> bool:
        results = sum(map(len, self.out.results.values()))
        listed = self.done - self._handed_over if self.scores else 0
        return results >= limit.results or max(listed, self._refused_lately) >= limit.tuples

    def hand_over(self, is_last: bool = True) -> Output:
        """All that has come of the batch since the last call."""
        out, self.out = self.out, Output()
        if self.scores and (self._any_refused or self.done - self._handed_over < len(self.batch)):
            out.scores = _take_scores(self.scores, self.not_refused(np.arange(self._handed_over, self.done)))
        else:
            out.scores = self.scores
        if self.done < len(self.batch):
            out.remaining = self.batch.take(slice(self.done, None))
        self._handed_over, self._refused_lately, out.is_last = self.done, 0, is_last
        return out


def _blank_scores(batch: Batch) -> Scores:
    n = len(batch)
    blank = np.zeros(n, np.int64)
    return Scores(batch, np.full(n, NO_CENTER), np.full(n, np.nan), blank, np.full(n, UNKNOWN), blank.copy())


def _take_scores(scores: Scores, rows: Ints) -> Scores:
    columns = {name: getattr(scores, name)[rows] for name in Scores.__slots__ if name != "batch"}
    return replace(scores, batch=scores.batch.take(rows), **columns)
