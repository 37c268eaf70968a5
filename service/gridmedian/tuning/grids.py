"""All of a history as one window: the paper's findOmega, and cost against k."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from gridmedian.batch import Batch
from gridmedian.errors import InputError
from gridmedian.grid.cells import pack
from gridmedian.job import Job
from gridmedian.kmedian.result import Result
from gridmedian.kmedian.scoring import locate
from gridmedian.spans import Span
from gridmedian.stream.pipeline import Pipeline
from gridmedian.transforms import transforms_of

SIMILAR = 0.005
"""A grid is fine enough when its centers cost at most this much more than those of a very fine one."""
_HEADROOM = 4
_MAX_HALVINGS = 24


@dataclass(frozen=True)
class Trial:
    k: int
    omega: int
    cells: int
    cost: float
    """On the raw tuples, but for as many of the farthest as there are strays."""
    capped: bool


class Tuner:
    """All of the history is one window, measured in one scale."""

    def __init__(self, job: Job, history: Batch) -> None:
        job.check_features(history.names)
        self._history = history
        self.bounds = {} if job.stream.geo else _usual_ranges(job, history) | job.stream.bounds
        self._job = replace(job, stream=job.stream.model_copy(update={"bounds": self.bounds}))

    def find_omega(self) -> tuple[Trial, list[Trial]]:
        """A very fine grid's trial, and those of ever finer fixed grids up to the first of similar cost."""
        reference, trials = self._trial(eta=0.05, effort=4), []
        for halvings in range(1, _MAX_HALVINGS):
            trials.append(self._trial(omega=2**halvings, effort=4))
            if trials[-1].cost <= (1 + SIMILAR) * reference.cost or trials[-1].capped:
                break
        return reference, trials

    def max_omega(self, omega: int) -> int:
        """Room for a stream whose clusters get tighter than they have been."""
        return _HEADROOM * max(omega, self._trial().omega)

    def cost_by_k(self, k: int) -> Iterator[Trial]:
        wider = {round(factor * k) for factor in (0.5, 0.75, 1, 1.5, 2, 3)}
        for candidate in sorted({1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, *wider} - {0}):
            if candidate <= min(1000, len(self._history)):
                yield self._trial(k=candidate)

    def _trial(self, **changes: Any) -> Trial:
        history, job = self._history, with_parameters(self._job, **changes)
        assert job.kmedian is not None
        result, plan = whole_result(self._job, history, **changes), job.plan(history.names)
        if not len(result.centers):
            raise InputError("every row has weight 0")
        points, centers = plan.space.embed(history.points), plan.space.embed(result.centers)
        _, distances, _ = locate(points, centers, plan.space.axis_scale(result.scale), bool(plan.radius))
        nearest = np.argsort(distances)[: len(distances) - sum(stray.count for stray in result.strays)]
        cost = float(
            np.average(distances[nearest], weights=None if history.weight is None else history.weight[nearest])
        )
        return Trial(job.kmedian.most_centers, changes.get("omega", result.omega), result.cells, cost, result.capped)


def with_parameters(job: Job, **changes: Any) -> Job:
    assert job.kmedian is not None
    return replace(job, kmedian=job.kmedian.model_copy(update=changes))


def whole_result(job: Job, history: Batch, **changes: Any) -> Result:
    """Of all these tuples as one window."""
    unset = dict.fromkeys(("step", "fade", "season", "omega", "max_omega")) | {"certify": False}
    job = with_parameters(job, **unset | {"window": Span(len(history), timed=False)} | changes)
    [result] = Pipeline(job, history.names).update(history).results["kmedian"]
    return cast(Result, result)


def _usual_ranges(job: Job, history: Batch) -> dict[str, tuple[float, float]]:
    """As automatic scaling learns them. A flat feature has none, and one with a transform goes on learning."""
    rows = pack(history.points, np.empty(0), np.empty(0, np.int64), np.arange(len(history)), 0)
    plain = replace(job, stream=job.stream.model_copy(update={"features": ()}))
    usual, transforms = plain.plan(history.names).sound_range(rows), transforms_of(history.names, job.stream.features)
    ranges = zip(history.names, *(ends.tolist() for ends in usual), transforms, strict=True)
    return {name: (low, low + span) for name, low, span, transform in ranges if span and not transform}
