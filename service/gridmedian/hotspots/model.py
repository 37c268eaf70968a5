"""One key's hot spots: its tuples wait in the log for the watermark, and are then scanned in the order of time."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from gridmedian.arrays import Floats, Ints
from gridmedian.batch import Scores
from gridmedian.hotspots import scan, tree
from gridmedian.hotspots.history import History
from gridmedian.hotspots.log import Log
from gridmedian.hotspots.plan import Plan
from gridmedian.hotspots.result import Hotspot
from gridmedian.hotspots.review import TICKS_BETWEEN_REVIEWS, Change, Review
from gridmedian.hotspots.scan import NEVER, TICKS, Board, Cursor
from gridmedian.hotspots.settings import LEAST_CELLS
from gridmedian.hotspots.spots import Spot
from gridmedian.stream.parts import Name, Part, Parts, from_columns

_NO_LEAVES = np.empty(0, np.int64)
_EARLY_STRAYS = 9
_FIRST_REGRID = 16
_TUPLES_PER_CELL_AND_REGRID = 32
_REGRIDS_PER_BASELINE = 4
_MOST_WAITING_PER_CELL = 16
# Python's objects for a model, and for a spot.
_OVERHEAD_BYTES, _SPOT_BYTES = 3000, 1000


class Tuples(NamedTuple):
    """A batch as a model takes it. With no `weights`, each is 1."""

    points: Floats
    weights: Floats
    times: Ints
    watermarks: Ints


class Head(msgspec.Struct):
    """Times are in ticks."""

    next_id: int
    tuples: int = 0
    cell_budget: int | None = None
    """Where a lack of memory has lowered it."""
    now: int = -NEVER
    history: History | None = None
    regrid_after: int = _FIRST_REGRID
    """Counts tuples."""
    review_at: int = NEVER
    spots: list[Spot] = []
    watched: list[float] = []
    """The recent weight of each spot's leaves, at the last review."""


class HotspotModel:
    room = 0

    def __init__(self, plan: Plan, key: str | None, first_id: int) -> None:
        self._plan, self._key, self._head = plan, key, Head(first_id)
        self.written_bytes = 0
        self._tree, self._log = tree.single_leaf(plan.d), Log.load(Parts({}), plan.d)
        # The rest follows from those, and is not stored.
        self._board: Board
        self._baselines: Floats
        self._expired = self._arrived = 0
        self._next_tick = NEVER
        """Nothing happens before it."""
        self._derive()

    @property
    def next_id(self) -> int:
        return self._head.next_id

    @property
    def nbytes(self) -> int:
        arrays = *self._board, self._tree.atoms
        spots = sum(spot.leaves.nbytes + 2 * spot.patches.nbytes + _SPOT_BYTES for spot in self._head.spots)
        return self._log.nbytes + sum(array.nbytes for array in arrays) + spots + _OVERHEAD_BYTES

    @property
    def spot_count(self) -> int:
        return len(self._head.spots)

    @property
    def due(self) -> int | None:
        return None if self._next_tick == NEVER else self._plan.time_of(self._next_tick + 1)

    def add(self, tuples: Tuples, rows: Ints, scores: Scores | None) -> Iterator[tuple[int, Hotspot]]:
        head, plan = self._head, self._plan
        rows, ticks = plan.place(tuples.weights, tuples.times, tuples.watermarks, rows)
        while len(rows):
            count = min(head.regrid_after - head.tuples, self._rows_until_stale(tuples.watermarks, rows))
            piece, rows, own_ticks, ticks = rows[:count], rows[count:], ticks[:count], ticks[count:]
            self._append(tuples, piece, own_ticks)
            if len(piece) == count:
                last = int(piece[-1])
                yield from ((last, event) for event in self.follow(int(tuples.watermarks[last])))
                self._regrid()

    def _rows_until_stale(self, watermarks: Ints, rows: Ints) -> int:
        """Up to the first that meets a watermark by which the baseline needs ageing. More than all if none does."""
        if (history := self._head.history) is None:
            return len(rows) + 1
        stale_at = self._plan.time_of(history.aged_at + self._plan.baseline_ticks // _REGRIDS_PER_BASELINE)
        first = rows[0] + watermarks[rows[0] : rows[-1] + 1].searchsorted(stale_at)
        return int(rows.searchsorted(first)) + 1

    def _append(self, tuples: Tuples, rows: Ints, ticks: Ints) -> None:
        log = self._log
        added = log.append(tuples.points, tuples.weights, ticks, rows)
        self._tree.locate(log.entries.cells[added], log.entries.leaves[added])
        self._head.tuples += len(rows)
        self._next_tick = min(self._next_tick, int(ticks.min()))
        self.written_bytes += log.bytes_to_store(len(rows))

    def follow(self, watermark: int) -> list[Hotspot]:
        return self._advance(self._plan.tick_of(watermark), final=True)

    def _advance(self, until: int, final: bool) -> list[Hotspot]:
        head, log, events = self._head, self._log, []
        if until < head.now:
            self._rewind(until)
        if self._next_tick < until:
            log.sort(self._arrived)
            head.history = head.history or self._first_history(until)
        while self._next_tick < until:
            head.now, self._expired, self._arrived, self._next_tick = scan.run(
                self._board, log.entries, log.size, self._cursor(), until, self._test(), self._watch()
            )
            if self._next_tick < head.now:
                events += [self._plan.event(change, self._key, head.now, final) for change in self._review()]
        head.now = until
        return events

    def _first_history(self, until: int) -> History | None:
        """It does not start with the first tuple, or one stray from long before would make a new stream look old."""
        entries = self._log.entries
        tick = int(entries.ticks[entries.order[_EARLY_STRAYS]]) if self._log.size > _EARLY_STRAYS else NEVER
        return History(tick, -TICKS, -TICKS) if tick < until else None

    def _cursor(self) -> Cursor:
        return Cursor(self._head.now, self._expired, self._arrived)

    def _test(self) -> scan.Test:
        plan, history = self._plan, self._head.history or History(NEVER, 0, 0)
        origins = float(history.aged_at - history.length), float(history.aged_at - history.faded_length)
        return scan.Test(plan.to_start, plan.to_look, plan.to_belong, self._tree.grain, *origins)

    def _watch(self) -> scan.Watch:
        head = self._head
        surroundings = np.empty((len(head.spots), 2, self._plan.d))
        for place, spot in enumerate(head.spots):
            low, high = spot.reaches[:, 0].min(axis=0), spot.reaches[:, 1].max(axis=0)
            surroundings[place] = 2 * low - high, 2 * high - low
        return scan.Watch(np.array(head.watched, float), surroundings, head.review_at)

    def _review(self) -> list[Change]:
        head = self._head
        review = Review(self._tree, self._recounted([]), self._log.entries, self._cursor(), self._test())
        changes = list(review.changes(head.spots, head.next_id))
        head.spots, head.review_at = review.spots, head.now + TICKS_BETWEEN_REVIEWS if review.spots else NEVER
        head.next_id += sum(change.event == "started" for change in changes)
        self._board = self._recounted(head.spots)
        head.watched = self._board.tallies[len(self._tree.nodes) :, scan.RECENT].tolist()
        return changes

    def _recounted(self, spots: list[Spot]) -> Board:
        leaves = np.concatenate([_NO_LEAVES, *(spot.leaves for spot in spots)])
        owners = np.repeat(np.arange(len(spots)), [len(spot.leaves) for spot in spots] or 0)
        return scan.recount(
            self._tree.nodes, self._baselines, leaves, owners, len(spots), self._log.entries, self._cursor()
        )

    def _derive(self) -> None:
        now, own, log = self._head.now, self._tree, self._log
        log.sort(0)
        self._expired, self._arrived = log.count_before(now - TICKS), log.count_before(now)
        past = log.entries.order[: self._expired]
        self._baselines = np.zeros(len(own.nodes))
        self._baselines += np.bincount(log.leaves[past], log.cells[past, 0], len(own.nodes))
        self._board = self._recounted(self._head.spots)
        self._next_tick = now if self._head.spots else NEVER
        if self._arrived < log.size:
            self._next_tick = min(self._next_tick, int(log.entries.ticks[log.entries.order[self._arrived]]))

    def _rewind(self, now: int) -> None:
        """The clock has gone back, so what came after this tick is yet to come."""
        head = self._head
        head.now, head.review_at, head.history = now, now, head.history and head.history.rewound(now)
        self._derive()

    def _regrid(self) -> None:
        """Fit the tree to the tuples so far, pool them in its leaves, and age the baseline."""
        head, plan = self._head, self._plan
        budget = min(head.cell_budget or plan.cell_budget, plan.cell_budget)
        own, leaves = tree.rebuild(self._tree, self._log.cells, self._log.leaves, plan.is_geo, budget)
        expired = self._log.count_before(head.now - TICKS)
        log = self._log.pooled(leaves, expired, self._arrived, _MOST_WAITING_PER_CELL * budget)
        if head.history:
            head.history, kept = head.history.aged(head.now, plan.mean_age)
            log.fade_baseline(kept)
        head.regrid_after = head.tuples + max(min(head.tuples, _TUPLES_PER_CELL_AND_REGRID * budget), log.size)
        if head.spots:  # They need their leaves in the new tree.
            head.spots = [msgspec.structs.replace(spot, leaves=_NO_LEAVES) for spot in head.spots]
        self._tree, self._log = own, log
        self._derive()
        self.written_bytes += log.bytes_to_store(log.size) + own.nodes.nbytes

    def current(self) -> list[Hotspot]:
        """Each spot that has not ended, as an update at its last review."""
        return [
            self._plan.event(Change("updated", spot), self._key, spot.extent.tick, True) for spot in self._head.spots
        ]

    def preview(self, until: int) -> list[Hotspot]:
        """What the waiting tuples would lead to if no more came."""
        return self._twin()._run_ahead(self._plan.tick_of(until), final=False) if self._arrived < self._log.size else []

    def _twin(self) -> "HotspotModel":
        twin = copy.copy(self)
        twin._head, twin._baselines = copy.copy(self._head), self._baselines.copy()
        twin._board = self._board._replace(tallies=self._board.tallies.copy(), baselines=twin._baselines)
        return twin

    def _run_ahead(self, limit: int, final: bool) -> list[Hotspot]:
        """Through the last waiting tuple, of those up to this tick."""
        ticks = self._log.ticks
        last = ticks.max(where=ticks <= limit, initial=self._head.now - 1)
        return self._advance(max(int(last) + 1, self._head.now), final)

    def retire(self) -> list[Hotspot]:
        """What is unpublished, and then the end of every spot."""
        events = self._run_ahead(self._head.now + TICKS, final=True)
        ends = (Change("ended", spot) for spot in self._head.spots)
        return events + [self._plan.event(change, self._key, self._head.now, True) for change in ends]

    def coarsen(self) -> bool:
        leaves = (len(self._tree.nodes) + 1) // 2
        if leaves <= LEAST_CELLS:
            return False
        self._head.cell_budget = max(leaves // 2, LEAST_CELLS)
        self._regrid()
        return True

    def refine(self) -> None:
        self._head.cell_budget = None

    def parts(self) -> dict[Name, Part]:
        return {("head",): copy.copy(self._head), ("tree",): self._tree, **self._log.parts()}

    def load(self, parts: Parts) -> None:
        self._head, stored = parts.take(("head",), Head), parts.take(("tree",), tree.Tree)
        self._tree = msgspec.structs.replace(stored, nodes=from_columns(stored.nodes, tree.NODE))
        self._log = Log.load(parts, self._plan.d)
        self._derive()
