"""One key's k-median model: its panes, and what it remembers from one result to the next."""

import copy
import weakref
from collections.abc import Callable, Iterable, Iterator

import msgspec
import numpy as np

from gridmedian.arrays import Floats, Ints
from gridmedian.batch import Scores
from gridmedian.kmedian import change, scoring
from gridmedian.kmedian.choose_k import Stance
from gridmedian.kmedian.fit import Start, fit
from gridmedian.kmedian.frame import Frame
from gridmedian.kmedian.identity import Catalogue
from gridmedian.kmedian.nearest import CenterMap
from gridmedian.kmedian.panes import Panes
from gridmedian.kmedian.plan import Plan
from gridmedian.kmedian.result import Result
from gridmedian.kmedian.summary import Heading, Memory, Published, after_empty, summarise, summarise_empty
from gridmedian.spans import MAX_POSITION
from gridmedian.stream.parts import Name, Part, Parts

# Python's objects for a model with its frame and last result.
_OVERHEAD_BYTES = 4000


class StoredModel(msgspec.Struct):
    tuples: int
    next_id: int
    wanted_halvings: int | None
    depths: list[int]
    is_uneven: bool
    coarseness: int
    stance: Stance | None = None
    kept_from: int = -MAX_POSITION


class Model:
    """What count windows and time windows have in common. engine.py says when each kind closes."""

    __slots__ = (
        "_key",
        "_outliers",
        "_plan",
        "_shown",
        "_stance",
        "_timer",
        "_wanted",
        "kept_from",
        "memory",
        "panes",
        "tuples",
    )

    def __init__(self, plan: Plan, key: str | None, next_id: int, timer: Callable[[], float]) -> None:
        self._plan, self._key, self._timer = plan, key, timer
        self.tuples = 0
        self.panes = Panes(plan)
        self.memory = Memory(None, None, next_id)
        self._wanted: int | None = None
        self._stance: Stance | None = None
        self._outliers: scoring.Outliers | None = None
        self._shown: weakref.ref[Result] | None = None
        """The last final result, while its receiver keeps it."""
        self.kept_from = -MAX_POSITION
        """Where a window was lengthened, the tuples before this position had already gone."""

    @property
    def last(self) -> Published | None:
        return self.memory.last

    @property
    def next_id(self) -> int:
        return self.memory.next_id

    @property
    def first_open(self) -> int:
        raise NotImplementedError

    @property
    def nbytes(self) -> int:
        last, catalogue, _ = self.memory
        clusters = (last.nbytes if last else 0) + (catalogue.clusters.nbytes if catalogue else 0)
        return self.panes.nbytes + _OVERHEAD_BYTES + clusters + (self._outliers.nbytes if self._outliers else 0)

    @property
    def written_bytes(self) -> int:
        return self.panes.written_bytes

    def coarsen(self) -> bool:
        return self.panes.coarsen(self.first_open)

    def refine(self) -> None:
        self.panes.coarseness = max(self.panes.coarseness - 1, 0)

    def resize(self, added_steps: int) -> None:
        """The window is so many steps longer than it was when the model was stored, or shorter."""
        if added_steps > 0:
            self.kept_from = max(self.kept_from, self._plan.window_span(self._first_open_before(added_steps))[0])
        self.panes.relevel(self.first_open)

    def _first_open_before(self, added_steps: int) -> int:
        return self.first_open + added_steps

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

    def current_centers(self) -> tuple[Ints, CenterMap] | None:
        """Those of the last final result or, before one, of the first open window, with their ids."""
        space = self._plan.space
        if last := self.last:
            return last.ids, CenterMap(space, space.restore(last.centers), space.feature_scale(last.scale))
        result = next((result for result in self.preview() if len(result.ids)), None)
        return (result.ids, CenterMap(space, result.centers, result.scale)) if result else None

    def _windows_with_news(self) -> Iterable[int]:
        raise NotImplementedError

    def _publish(self, window: int) -> Result | None:
        """The final result of the first open window. Of a run of empty ones, only the first has one."""
        self.panes.drain(window)
        before = self.last
        result = self._solve(window, final=True)
        self.panes.expire(window + 1)
        if result:
            if earlier := self._shown and self._shown():
                earlier.window_cells = None
            self._shown = weakref.ref(result)
        if result and self._outliers:
            is_rescaled = bool(before and self.last and not np.array_equal(before.scale, self.last.scale))
            if is_rescaled and result.count >= self.tuples / 2:  # The key's first scales came of too few tuples.
                self._outliers.forget()
            self._outliers.follow(
                result.cost and result.cost_upper, result.count, is_rescaled, self._plan.parameters.outlier_rate
            )
        return result

    def _heading(self, window: int, final: bool, tuples: int) -> Heading:
        unit = "milliseconds" if self._plan.timed else "tuples"
        start, end = self._plan.window_span(window)
        return Heading(self._key, max(start, self.kept_from), end, unit, final, tuples)

    def _solve(self, window: int, final: bool) -> Result | None:
        plan, last, started = self._plan, self.last, self._timer()
        contents = self.panes.contents(window)
        if contents is None and not self._follows_last(window):
            return None
        heading = self._heading(window, final, contents.tuples if contents else 0)
        if contents is None or not (len(contents.cells) or len(contents.rows)):
            self.memory = after_empty(plan, self.memory, window)
            return summarise_empty(plan, heading, last)
        step, arrivals = self.panes.newest(window), None
        if last and len(step.cells):
            arrivals = change.measure(step, last.centers, last.scale, last.territories)
        centers, has_shifted = last.centers if last else plan.no_centers, bool(arrivals and arrivals.shift)
        start = Start(self.panes.frame, centers, self._wanted, self._stance if last else None, has_shifted)
        fitted = fit(plan, contents, start, window)
        self.panes.frame, self._wanted, self._stance = fitted.frame, fitted.wanted, fitted.stance
        result, self.memory = summarise(plan, heading, window, contents, arrivals, fitted, self.memory)
        result.solve_seconds = self._timer() - started
        return result

    def _follows_last(self, window: int) -> bool:
        """Whether, if it is empty, it must say so and end the last result's ids."""
        return self.last is not None and self._plan.window_span(window)[1] > self.last.window_end

    def _score(self, points: Floats, rows: Ints, scores: Scores) -> None:
        """Fill these rows of `scores`, once there is a final result."""
        if (last := self.last) is None:
            return
        own = points.take(rows, axis=0)
        nearest, distances, axes = scoring.locate(own, last.centers, last.scale, bool(self._plan.radius))
        self._outliers = self._outliers or scoring.Outliers()
        scores.center[rows], scores.distance[rows] = last.ids[nearest], distances
        scores.feature[rows] = self._plan.space.features_of(axes)
        scores.outlier[rows] = self._outliers.flag(distances, last.stray_distance)
        scores.window_end[rows] = last.window_end

    def parts(self) -> dict[Name, Part]:
        panes, parts = self.panes, self.panes.parts()
        parts["head",] = StoredModel(
            self.tuples,
            self.next_id,
            self._wanted,
            panes.depths.copy(),
            panes.is_uneven,
            panes.coarseness,
            self._stance,
            self.kept_from,
        )
        if panes.frame:
            parts["frame",] = panes.frame
        if self.last:
            parts["last",] = self.last
        if self.memory.catalogue:
            parts["catalogue",] = self.memory.catalogue
        if self._outliers:
            parts["distances",] = self._outliers.store()
        return parts

    def load(self, parts: Parts) -> None:
        panes, head = self.panes, parts.take(("head",), StoredModel)
        self.tuples, self._wanted, self._stance = head.tuples, head.wanted_halvings, head.stance
        panes.depths, panes.is_uneven, self.kept_from = head.depths, head.is_uneven, head.kept_from
        panes.coarseness = min(head.coarseness, len(self._plan.details) - 1)
        panes.frame, last = parts.take_if_there(("frame",), Frame), parts.take_if_there(("last",), Published)
        self.memory = Memory(last, parts.take_if_there(("catalogue",), Catalogue), head.next_id)
        if distances := parts.take_if_there(("distances",), scoring.StoredDistances):
            self._outliers = scoring.Outliers(distances)
        panes.load(parts)
