"""Replaying history to find the window or fade whose centers do best on the tuples that come next."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gridmedian.arrays import Floats, Ints
from gridmedian.batch import Batch
from gridmedian.grid.cells import as_cells, pack
from gridmedian.job import Job
from gridmedian.kmedian import strays
from gridmedian.kmedian.result import Result
from gridmedian.kmedian.scoring import locate
from gridmedian.spans import Span, parse_span
from gridmedian.stream.clock.state import Silence
from gridmedian.stream.pipeline import Pipeline
from gridmedian.tuning.grids import whole_result, with_parameters
from gridmedian.zones import DAY

AS_GOOD = 0.0025
"""A plainer setting is preferred if it costs at most this much more than the best."""
_SCORED_RESULTS, _LEAST_STEPS = 1000, 4
_TUPLES_PER_CENTER, _LEAST_STEP_TUPLES = 10, 100
_MOST_DEFAULT_STEPS = 2000
_WINDOW_STEPS, _FADE_STEPS, _SEASON_FADE_STEPS = (1, 4, 16, 64, 256), (1, 3, 9, 27, 81), (2, 6)
_DURATIONS = "1ms 10ms 100ms 1s 2s 5s 10s 30s 1m 2m 5m 10m 30m 1h 2h 3h 6h 12h 1d 2d 4d 7d 14d 28d 91d 364d"
_ROUND_TIMES = [parse_span(text).length for text in _DURATIONS.split()]
_ROUND_COUNTS = [digit * 10**power for power in range(12) for digit in (1, 2, 5)]
_LEAST_SEASONS, _MOST_SEASONS = 3, 7


@dataclass(frozen=True)
class Candidate:
    window: Span
    fade: Span | None = None
    season: Span | None = None

    def settings(self) -> dict[str, str]:
        return {name: str(span) for name, span in vars(self).items() if span}


class Outcome(NamedTuple):
    candidate: Candidate | None
    """None for centers that never move."""
    holdout_cost: float
    by_key: dict[str | None, float]


class KeyHistory:
    """One key's tuples in order, and one scale and one set of strays for judging every candidate on them."""

    def __init__(self, job: Job, key: str | None, batch: Batch) -> None:
        self.key, self.batch, self._plan = key, batch, job.plan(batch.names)
        self.positions: Ints = np.arange(len(batch)) if batch.time is None else batch.time
        self._points, plan = self._plan.space.embed(batch.points), self._plan
        weights = np.ones(len(batch)) if batch.weight is None else batch.weight
        rows = pack(self._points, weights, np.empty(0, np.int64), np.arange(len(batch)), 0)
        low, span = plan.sound_range(rows)
        self._scale = plan.scaling.revise(None, low, span).scale
        labels = strays.far_within_budget(as_cells(rows), low, low + span, plan.stray_rules, len(rows))
        self._weights = weights if labels is None else np.where(labels == strays.KEPT, weights, 0.0)

    def weight_from(self, start: int) -> float:
        return float(self._weights[self.positions >= start].sum())

    def total_distance(self, start: int, fixed: Result, results: Sequence[Result]) -> float:
        """From each tuple from `start` on to the latest centers before it, or to the `fixed` ones."""
        results = [result for result in results if len(result.ids)]
        ends = np.searchsorted(self.positions, [start, *(max(result.window_end, start) for result in results)]).tolist()
        total = 0.0
        for result, first, stop in zip([fixed, *results], ends, [*ends[1:], len(self.batch)], strict=True):
            if first < stop:
                total += float(self._distances(result, first, stop) @ self._weights[first:stop])
        return total

    def _distances(self, result: Result, first: int, stop: int) -> Floats:
        centers = self._plan.space.embed(result.centers)
        return locate(self._points[first:stop], centers, self._scale, bool(self._plan.radius))[1]


def default_step(histories: Sequence[KeyHistory], k: int, is_timed: bool) -> Span:
    """A round one that gives the busiest key enough tuples to judge by."""
    busiest = histories[0]
    length = int(busiest.positions[-1] - busiest.positions[0]) + 1
    tuples = max(_TUPLES_PER_CENTER * k, _LEAST_STEP_TUPLES)
    least = max(length * tuples / len(busiest.batch), length / _MOST_DEFAULT_STEPS)
    rounds = _ROUND_TIMES if is_timed else _ROUND_COUNTS
    return Span(min(rounds, key=lambda own: abs(np.log(own / least))), is_timed)


class Replay:
    """The later half of each key's history is scored, or less if that is long. Fixed centers learn from the rest."""

    def __init__(self, job: Job, histories: Sequence[KeyHistory], step: Span) -> None:
        assert job.kmedian is not None
        self._job, self._step, self.k = job, step, job.kmedian.k
        self._keys: list[tuple[KeyHistory, int, Result]] = []
        self._steps_before = 0
        for history in histories:
            first, last = (int(position) // step.length for position in history.positions[[0, -1]])
            start = max((first + last + 1) // 2, last + 1 - _SCORED_RESULTS // len(histories)) * step.length
            earlier = history.batch.take(slice(int(np.searchsorted(history.positions, start))))
            if last - first + 1 >= _LEAST_STEPS and history.weight_from(start):
                fixed = whole_result(job, earlier, effort=10)
                self._keys += [(history, start, fixed)] if len(fixed.ids) else []
                self._steps_before = max(self._steps_before, start // step.length - first)

    @property
    def is_possible(self) -> bool:
        return bool(self._keys)

    def candidates(self) -> Iterator[Candidate]:
        """The plainest first."""
        step, before = self._step, self._steps_before * self._step.length

        def steps(count: int) -> Span:
            """About so many, and a round length if that is whole steps."""
            rounds = [own for own in (_ROUND_TIMES if step.timed else _ROUND_COUNTS) if own % step.length == 0]
            near = [own for own in rounds if 2 / 3 <= own / (count * step.length) <= 3 / 2]
            return Span(
                min(near, key=lambda own: abs(own - count * step.length), default=count * step.length), step.timed
            )

        yield from (Candidate(window) for window in map(steps, _WINDOW_STEPS) if window.length <= before)
        for fade in map(steps, _FADE_STEPS):
            if 2 * fade.length <= before:
                yield Candidate(Span(10 * fade.length, step.timed), fade)
        days = min(before // DAY, _MOST_SEASONS)
        if step.timed and DAY % step.length == 0 and days >= _LEAST_SEASONS and days * DAY <= 1500 * step.length:
            fades = [fade for fade in map(steps, _SEASON_FADE_STEPS) if 4 * fade.length <= DAY]
            yield from (Candidate(Span(days * DAY, True), fade, Span(DAY, True)) for fade in fades)

    def outcome(self, candidate: Candidate | None) -> Outcome:
        totals, weights = {}, {}
        for history, start, fixed in self._keys:
            results = self._results(history, start, candidate) if candidate else []
            totals[history.key], weights[history.key] = (
                history.total_distance(start, fixed, results),
                history.weight_from(start),
            )
        by_key = {key: total / weights[key] for key, total in totals.items()}
        return Outcome(candidate, sum(totals.values()) / sum(weights.values()), by_key)

    def _results(self, history: KeyHistory, start: int, candidate: Candidate) -> list[Result]:
        changes: dict[str, Any] = vars(candidate) | {"step": self._step, "certify": False}
        job = with_parameters(self._job, **changes)
        job = replace(job, stream=job.stream.model_copy(update={"max_ahead": "none"}))
        begin = (start - candidate.window.length) // self._step.length * self._step.length
        first = int(np.searchsorted(history.positions, begin))
        pipeline = Pipeline(job, history.batch.names)
        outputs = [pipeline.update(history.batch.take(slice(first, None))), *pipeline.settle(Silence.END)]
        results: list[Result] = [result for out in outputs for result in out.results["kmedian"]]
        for result in () if job.timed else results:
            result.window_end += first
        return results


def recommended(outcomes: Sequence[Outcome]) -> Outcome:
    least = min(outcome.holdout_cost for outcome in outcomes)
    return next(outcome for outcome in outcomes if outcome.holdout_cost <= (1 + AS_GOOD) * least)
