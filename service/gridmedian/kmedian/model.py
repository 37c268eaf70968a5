"""One key's k-median model: its panes, and what it remembers from one result to the next."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator

import msgspec
import numpy as np

from gridmedian.arrays import Floats, Ints
from gridmedian.batch import UNKNOWN, Scores
from gridmedian.kmedian import scoring
from gridmedian.kmedian.fit import fit
from gridmedian.kmedian.frame import Frame
from gridmedian.kmedian.panes import Panes
from gridmedian.kmedian.plan import Plan
from gridmedian.kmedian.result import Result
from gridmedian.kmedian.summary import Heading, Published, summarise, summarise_empty
from gridmedian.spans import MAX_POSITION
from gridmedian.stream.parts import Name, Part, Parts

# Python's objects for a model with its frame and last result.
_OVERHEAD_BYTES = 2500


class StoredModel(msgspec.Struct):
    tuples: int
    next_id: int
    wanted_halvings: int | None
    depths: list[int]
    is_uneven: bool
    coarseness: int


class StoredDistances(msgspec.Struct):
    threshold: float
    bins: Ints
    counts: Ints


class Model:
    """What count windows and time windows have in common. engine.py says when each kind closes."""

    __slots__ = ("_history", "_key", "_plan", "_threshold", "_timer", "_wanted", "last", "next_id", "panes", "tuples")

    def __init__(self, plan: Plan, key: str | None, next_id: int, timer: Callable[[], float]) -> None:
        self._plan, self._key, self._timer = plan, key, timer
        self.next_id = next_id
        self.tuples = 0
        self.panes = Panes(plan)
        self.last: Published | None = None
        self._wanted: int | None = None
        self._history: Ints | None = None
        self._threshold = math.nan

    @property
    def first_open(self) -> int:
        raise NotImplementedError

    @property
    def nbytes(self) -> int:
        last = 0 if self.last is None else self.last.centers.nbytes + self.last.ids.nbytes
        return self.panes.nbytes + _OVERHEAD_BYTES + last + (0 if self._history is None else self._history.nbytes)

    @property
    def written_bytes(self) -> int:
        return self.panes.written_bytes

    def coarsen(self) -> bool:
        return self.panes.coarsen(self.first_open)

    def refine(self) -> None:
        self.panes.coarseness = max(self.panes.coarseness - 1, 0)

    def preview(self, until: int = MAX_POSITION) -> Iterator[Result]:
        """Results that are not final, for the open windows that cover every unpublished tuple. Changes nothing."""
        twin = copy.copy(self)
        twin.panes = self.panes.snapshot()
        twin.panes.drain(self.first_open)
        for window in twin._windows_with_news():
            if self._plan.window_span(window)[0] <= until and (result := twin._solve(window, final=False)):
                yield result

    def nearest_ids(self, points: Floats) -> Ints | None:
        """Of the centers in the last final result or, before one, in the first open window."""
        plan = self._plan
        if self.last:
            centers, ids, scale = self.last.centers, self.last.ids, self.last.scale
        elif result := next((result for result in self.preview() if len(result.ids)), None):
            centers, ids, scale = plan.space.embed(result.centers), result.ids, plan.space.axis_scale(result.scale)
        else:
            return None
        return ids[scoring.locate(plan.space.embed(points), centers, scale, bool(plan.radius))[0]]

    def _windows_with_news(self) -> Iterable[int]:
        raise NotImplementedError

    def _publish(self, window: int) -> Result | None:
        """The final result of the first open window. Of a run of empty ones, only the first has one."""
        self.panes.drain(window)
        result = self._solve(window, final=True)
        self.panes.expire(window + 1)
        if result and self._history is not None:
            rate = self._plan.parameters.outlier_rate
            self._threshold = scoring.outlier_threshold(self._history, rate, self._threshold)
        return result

    def _heading(self, window: int, final: bool, tuples: int) -> Heading:
        unit = "milliseconds" if self._plan.timed else "tuples"
        return Heading(self._key, *self._plan.window_span(window), unit, final, tuples)

    def _solve(self, window: int, final: bool) -> Result | None:
        plan, last, started = self._plan, self.last, self._timer()
        contents = self.panes.contents(window)
        if contents is None and not self._follows_last(window):
            return None
        heading = self._heading(window, final, contents.tuples if contents else 0)
        if contents is None or not (len(contents.cells) or len(contents.rows)):
            self.last = None
            return summarise_empty(plan, heading, last)
        fitted = fit(plan, contents, self.panes.frame, last.centers if last else plan.no_centers, self._wanted, window)
        self.panes.frame, self._wanted = fitted.frame, fitted.wanted
        result, self.last = summarise(plan, heading, contents, fitted, last, self.next_id)
        self.next_id += len(result.appeared)
        if last and self._history is not None and last.scale is not fitted.frame.scale:
            self._forget_distances(fitted.frame.scale / last.scale)
        result.solve_seconds = self._timer() - started
        return result

    def _follows_last(self, window: int) -> bool:
        """Whether, if it is empty, it must say so and end the last result's ids."""
        return self.last is not None and self._plan.window_span(window)[1] > self.last.window_end

    def _forget_distances(self, stretch: Floats) -> None:
        """Distances in another scale no longer say what is unusual."""
        if stretch.max() > 2 or stretch.min() < 0.5:
            self._history = np.zeros(scoring.BINS, np.int64)
        # While distances have only shrunk, the old threshold raises no false alarms.
        if stretch.min() < 0.5:
            self._threshold = math.nan

    def _score(self, points: Floats, rows: Ints, scores: Scores) -> None:
        """Fill these rows of `scores`, once there is a final result."""
        if (last := self.last) is None:
            return
        own = points.take(rows, axis=0)
        nearest, distances, axes = scoring.locate(own, last.centers, last.scale, bool(self._plan.radius))
        if self._history is None:
            self._history = np.zeros(scoring.BINS, np.int64)
        scoring.remember(self._history, distances, self._threshold)
        scores.center[rows], scores.distance[rows] = last.ids[nearest], distances
        scores.feature[rows] = self._plan.space.features_of(axes)
        scores.outlier[rows] = UNKNOWN if math.isnan(self._threshold) else distances > self._threshold
        scores.window_end[rows] = last.window_end

    def parts(self) -> dict[Name, Part]:
        panes, parts = self.panes, self.panes.parts()
        parts["head",] = StoredModel(
            self.tuples, self.next_id, self._wanted, panes.depths.copy(), panes.is_uneven, panes.coarseness
        )
        if panes.frame:
            parts["frame",] = panes.frame
        if self.last:
            parts["last",] = self.last
        if self._history is not None:
            bins = np.flatnonzero(self._history)
            parts["distances",] = StoredDistances(self._threshold, bins, self._history[bins])
        return parts

    def load(self, parts: Parts) -> None:
        panes, head = self.panes, parts.take(("head",), StoredModel)
        self.tuples, self.next_id, self._wanted = head.tuples, head.next_id, head.wanted_halvings
        panes.depths, panes.is_uneven = head.depths, head.is_uneven
        panes.coarseness = min(head.coarseness, len(self._plan.details) - 1)
        panes.frame, self.last = parts.take_if_there(("frame",), Frame), parts.take_if_there(("last",), Published)
        if distances := parts.take_if_there(("distances",), StoredDistances):
            self._threshold, self._history = distances.threshold, np.zeros(scoring.BINS, np.int64)
            self._history[distances.bins] = distances.counts
        panes.load(parts)
