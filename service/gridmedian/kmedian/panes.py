"""The tuples of one model's open windows, summarised as finely as its budget allows.

Tuples wait in an inbox, and move to their blocks only when it is full or a window closes. The tuples fix
both moments, so batching changes nothing. Arrays are replaced, never changed: a shallow copy is a snapshot.
"""

import copy
import heapq
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Self

import msgspec
import numpy as np

from gridmedian.arrays import Floats
from gridmedian.grid.cells import NO_FINER, as_cells, pool, reweigh, survey_weights, total_weight
from gridmedian.kmedian.draws import DRAWS, Stratum, mix, redraw
from gridmedian.kmedian.frame import Frame
from gridmedian.kmedian.plan import Plan
from gridmedian.kmedian.samples import SAMPLE, thin
from gridmedian.kmedian.windows import FANOUT, BlockId, Windows, widened
from gridmedian.stream.parts import Name, Part, Parts

_SMALL_CHUNK = 1024
_NO_RANGE = math.inf, -math.inf
# Python's objects for a block or a chunk of the inbox, and what is remembered of its stored record.
_BLOCK_OVERHEAD_BYTES, _CHUNK_OVERHEAD_BYTES = 750, 450


class Block(msgspec.Struct, frozen=True, gc=False):
    cells: Floats
    rows: Floats
    """Tuples too few to be worth pooling yet."""
    sample: Floats
    """Of the pooled tuples."""
    tuples: int
    density: float
    """log₂ of the lattice's cells per volume, which unlike a depth outlasts a change of frame."""
    poolings: int
    squared_weight: float = 0.0
    """The sum of the squares of its tuples' weights."""
    draws: Floats | None = None
    """From the pooled tuples, for the sampled bound."""

    @property
    def nbytes(self) -> int:
        drawn = 0 if self.draws is None else self.draws.nbytes
        return self.cells.nbytes + self.rows.nbytes + self.sample.nbytes + drawn + _BLOCK_OVERHEAD_BYTES


class Chunk(msgspec.Struct, frozen=True, gc=False):
    """Of the inbox."""

    rows: Floats


class Pooled(msgspec.Struct, frozen=True):
    """All that one model's panes hold, for another's."""

    blocks: list[tuple[BlockId, Block]]
    rows: Floats
    """Too few to be worth pooling."""
    is_uneven: bool

    def tuples_by_pane(self, windows: Windows) -> Iterator[tuple[int, int]]:
        """A pane may come twice."""
        yield from ((index, block.tuples) for (level, index), block in self.blocks if level == 0)
        if len(self.rows):
            yield from ((index, len(rows)) for (level, index), rows in windows.split(self.rows, False) if level == 0)


class Contents(NamedTuple):
    """Everything in one window."""

    cells: Floats
    rows: Floats
    sample: Floats
    tuples: int
    density: float
    """At least half of the tuples are kept this finely."""
    poolings: int
    is_uneven: bool
    """Whether heavy cells are worth splitting further."""
    squared_weight: float
    strata: list[Stratum]
    """Empty unless draws are kept."""


class Step(NamedTuple):
    """The tuples of a window that the one before it did not hold."""

    cells: Floats
    tuples: float
    """How many of equal weight would tell as much."""


class Panes:
    __slots__ = (
        "_block_bytes",
        "_expiries",
        "_inbox",
        "_inbox_panes",
        "_inbox_range",
        "_plan",
        "_waiting",
        "blocks",
        "coarseness",
        "depths",
        "frame",
        "is_uneven",
        "written_bytes",
    )

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.frame: Frame | None = None
        self.is_uneven = len(plan.features) > 2
        self.depths = [4 * plan.d] * plan.windows.levels
        """Per level, the depth that last fitted."""
        self.blocks: dict[BlockId, Block] = {}
        self._expiries: list[tuple[int, BlockId]] = []
        self._inbox: list[Chunk] = []
        self._waiting = self._block_bytes = self.written_bytes = 0
        self._inbox_range, self._inbox_panes = _NO_RANGE, 0
        self.coarseness = 0
        """Which of the plan's details it keeps."""

    @property
    def nbytes(self) -> int:
        """The inbox counts for the blocks that it may become, so that no drain takes more memory."""
        inbox_bytes = self._waiting * 8 * (self._plan.d + 2) + _CHUNK_OVERHEAD_BYTES * len(self._inbox)
        return self._block_bytes + inbox_bytes + _BLOCK_OVERHEAD_BYTES * min(self._inbox_panes, self._waiting)

    def snapshot(self) -> Self:
        twin = copy.copy(self)
        twin.depths, twin.blocks = self.depths.copy(), self.blocks.copy()
        twin._expiries, twin._inbox = self._expiries.copy(), self._inbox.copy()
        return twin

    def add(self, rows: Floats, first_open: int) -> None:
        """Takes ownership of the rows."""
        capacity, is_view = self._plan.details[self.coarseness].inbox_rows, False
        while len(rows) >= (room := max(capacity - self._waiting, 1)):
            self._inbox.append(Chunk(rows[:room]))
            self.drain(first_open)
            rows, is_view = rows[room:], True
        if len(rows):
            self._note_waiting(rows)
            rows = rows.copy() if is_view else rows  # A view would keep the drained rows in memory.
            while self._inbox and len(self._inbox[-1].rows) < min(2 * len(rows), _SMALL_CHUNK):
                rows = np.concatenate((self._inbox.pop().rows, rows))
            self._inbox.append(Chunk(rows))
            self.written_bytes += rows.nbytes

    def _note_waiting(self, rows: Floats) -> None:
        self._waiting += len(rows)
        self._inbox_range = widened(*self._inbox_range, rows, not self._plan.timed)
        self._inbox_panes = self._plan.windows.panes_between(*self._inbox_range)

    def drain(self, first_open: int) -> None:
        """Move the inbox into the blocks that windows from `first_open` on can use."""
        if not self._inbox:
            return
        waiting = _joined([chunk.rows for chunk in self._inbox])
        self._inbox, self._waiting, self._inbox_range = [], 0, _NO_RANGE
        first_pane = self._plan.windows.first_pane(first_open)
        for block_id, rows in self._plan.windows.split(waiting, is_sorted=not self._plan.timed):
            if _first_pane(block_id) >= first_pane:
                self._store(block_id, self._extended(block_id, rows))

    def coarsen(self, first_open: int) -> bool:
        """Halve the budgets, and pool again whatever is over them. At their least, only the inbox can go."""
        if self.coarseness + 1 == len(self._plan.details):
            had_inbox = bool(self._inbox)
            self.drain(first_open)
            return had_inbox
        self.coarseness += 1
        detail = self._plan.details[self.coarseness]
        if self._waiting >= detail.inbox_rows:
            self.drain(first_open)
        for block_id, block in list(self.blocks.items()):
            level = block_id[0]
            too_many_cells = len(block.cells) + len(block.rows) > detail.block_budgets[level]
            if too_many_cells or len(block.sample) > detail.sample_sizes[level]:
                self._store(block_id, self._pooled(block_id, block, block.rows, block.tuples, block.squared_weight))
        return True

    def pooled(self, first_open: int) -> Pooled:
        """Changes nothing."""
        panes = self.snapshot()
        if self._waiting > self._plan.details[self.coarseness].block_budgets[-1]:
            panes.drain(first_open)
        rows = _joined([chunk.rows for chunk in panes._inbox] or [self._plan.no_rows])
        return Pooled(list(panes.blocks.items()), rows, panes.is_uneven)

    def absorb(self, other: Pooled, first_open: int) -> None:
        """Add the panes of another model with the same steps."""
        self.is_uneven |= other.is_uneven
        self._join_all({block_id: self._checked(block) for block_id, block in other.blocks}, first_open)
        self.add(_shaped(other.rows, self._plan.no_rows), first_open)

    def relevel(self, first_open: int) -> None:
        """For a window of another length, which may need more levels of blocks, or fewer."""
        levels, old = self._plan.windows.levels, dict(sorted(self.blocks.items()))
        self.depths = (self.depths + self.depths[-1:] * levels)[:levels]
        self.blocks, self._expiries, self._block_bytes = {}, [], 0
        self._join_all(old, first_open)

    def _join_all(self, blocks: Mapping[BlockId, Block], first_open: int) -> None:
        """Those of a shorter window lack the upper levels, which are then made of their panes."""
        plan, first_pane = self._plan, self._plan.windows.first_pane(first_open)
        for block_id, block in blocks.items():
            level, index = block_id
            if level < plan.windows.levels and _first_pane(block_id) >= first_pane:
                self._join(block_id, block)
            for upper in range(1, plan.windows.levels if level == 0 else 0):
                upper_id = upper, index // FANOUT**upper
                if upper_id not in blocks and _first_pane(upper_id) >= first_pane:
                    self._join(
                        upper_id, _scaled(block, plan.fading.between(block_id, upper_id) if plan.fading else 1.0)
                    )

    def _join(self, block_id: BlockId, other: Block) -> None:
        plan = self._plan
        own, detail = self.blocks.get(block_id) or _empty_block(plan), plan.details[self.coarseness]
        poolings = max(own.poolings, other.poolings)
        block = Block(
            cells=np.concatenate((own.cells, other.cells)),
            rows=np.concatenate((own.rows, other.rows)),
            sample=np.concatenate((own.sample, other.sample)),
            tuples=own.tuples + other.tuples,
            density=min(own.density, other.density),
            poolings=poolings,
            squared_weight=own.squared_weight + other.squared_weight,
            draws=mix(_stratum(own), _stratum(other), (*block_id, own.tuples, other.tuples)),
        )
        if len(block.cells) + len(block.rows) > detail.block_budgets[block_id[0]] or len(block.sample) > SAMPLE:
            block = self._pooled(block_id, block, block.rows, block.tuples, block.squared_weight)
        self._store(block_id, block)

    def _extended(self, block_id: BlockId, rows: Floats) -> Block:
        plan, level = self._plan, block_id[0]
        block = self.blocks.get(block_id) or _empty_block(plan)
        tuples, detail = block.tuples + len(rows), plan.details[self.coarseness]
        weightless, weighted, squared = survey_weights(rows)
        rows, self.is_uneven = rows[rows[:, 0] > 0] if weightless else rows, self.is_uneven or weighted > 0
        if plan.fading:
            rows = plan.fading.to_block_end(rows, block_id)
            squared = survey_weights(rows)[2]
        squared += block.squared_weight
        if len(block.rows) + len(rows) <= min(detail.block_budgets[level], detail.most_unpooled):
            rows = np.concatenate((block.rows, rows))
            return Block(block.cells, rows, block.sample, tuples, block.density, block.poolings, squared, block.draws)
        return self._pooled(block_id, block, _joined([block.rows, rows]) if len(block.rows) else rows, tuples, squared)

    def _pooled(self, block_id: BlockId, block: Block, rows: Floats, tuples: int, squared_weight: float) -> Block:
        """The block's cells and these rows, within the level's budget."""
        plan, detail, level = self._plan, self._plan.details[self.coarseness], block_id[0]
        recent = thin(plan.no_rows, 0, rows, SAMPLE) if len(rows) else block.sample
        self.frame = self.frame or plan.scaling.revise(None, *plan.sound_range(recent))
        lattice = plan.scaling.pane_lattice(self.frame, recent, plan.sound_range)
        finest = plan.pane_ceiling if self.is_uneven else NO_FINER
        cells, self.depths[level] = pool(
            block.cells, rows, *lattice, self.depths[level], plan.pane_ceiling, finest, detail.block_budgets[level]
        )
        pooled = tuples - len(rows) if block.poolings else 0
        sample = thin(block.sample, pooled, rows, detail.sample_sizes[level])
        density = self.depths[level] - log_volume(lattice.unit)
        draws = None
        if plan.keeps_draws:
            size = min(DRAWS, detail.block_budgets[level])
            draws = redraw(_stratum(block), rows, size, (*block_id, block.poolings))
        return Block(cells, plan.no_rows, sample, tuples, density, block.poolings + 1, squared_weight, draws)

    def _store(self, block_id: BlockId, block: Block) -> None:
        if (old := self.blocks.get(block_id)) is None:
            heapq.heappush(self._expiries, (_first_pane(block_id), block_id))
        self._block_bytes += block.nbytes - (old.nbytes if old else 0)
        self.blocks[block_id] = block
        self.written_bytes += block.nbytes

    def expire(self, first_open: int) -> None:
        first_pane = self._plan.windows.first_pane(first_open)
        while self._expiries and self._expiries[0][0] < first_pane:
            self._block_bytes -= self.blocks.pop(heapq.heappop(self._expiries)[1]).nbytes

    def occupied_panes(self, first_open: int) -> list[int]:
        first_pane = self._plan.windows.first_pane(first_open)
        return [index for level, index in self.blocks if level == 0 and index >= first_pane]

    def _seen_from(self, window: int, block_ids: Iterable[BlockId]) -> list[Block]:
        """Those that exist, with the weights that they have in this window."""
        if (fading := self._plan.fading) is None:
            return [block for block in map(self.blocks.get, block_ids) if block]
        found = filter(self.blocks.__contains__, block_ids)
        return [_scaled(self.blocks[block_id], fading.factor(block_id, window)) for block_id in found]

    def newest(self, window: int) -> Step:
        blocks = self._seen_from(window, [(0, pane) for pane in self._plan.windows.newest_panes(window)])
        cells = [block.cells for block in blocks if len(block.cells)]
        cells += [as_cells(block.rows) for block in blocks if len(block.rows)]
        joined, squared = _joined(cells or [self._plan.no_cells]), sum([block.squared_weight for block in blocks])
        return Step(joined, total_weight(joined) ** 2 / (squared or 1))

    def contents(self, window: int) -> Contents | None:
        plan = self._plan
        if not (blocks := self._seen_from(window, plan.windows.cover(window))):
            return None
        squared = sum([block.squared_weight for block in blocks])
        rows, count = _joined([block.rows for block in blocks]), sum([block.tuples for block in blocks])
        sample = rows if len(rows) <= 4 * SAMPLE else thin(plan.no_rows, 0, rows, 2 * SAMPLE)
        if not (pooled := [block for block in blocks if block.poolings]):
            return Contents(plan.no_cells, rows, sample, count, math.inf, 0, self.is_uneven, squared, [])
        coarser, density = 0, math.inf
        for block in sorted(pooled, key=lambda block: block.density):
            coarser += block.tuples
            if 2 * coarser > count:
                density = block.density
                break
        cells, samples, poolings = zip(*((block.cells, block.sample, block.poolings) for block in pooled), strict=True)
        sample = _joined([*samples, sample])
        strata = list(map(_stratum, pooled)) if plan.keeps_draws else []
        return Contents(_joined([*cells]), rows, sample, count, density, max(poolings), self.is_uneven, squared, strata)

    def parts(self) -> dict[Name, Part]:
        """A block's name is its level and index."""
        parts: dict[Name, Part] = {("inbox", place): chunk for place, chunk in enumerate(self._inbox)}
        parts.update(self.blocks.items())
        return parts

    def load(self, parts: Parts) -> None:
        plan = self._plan
        for name in parts.names():
            if isinstance(name[0], int):
                self._store((name[0], name[1]), self._checked(_with_counts(parts.take(name, Block), plan.d)))
        while chunk := parts.take_if_there(("inbox", len(self._inbox)), Chunk):
            self._note_waiting(_shaped(chunk.rows, plan.no_rows))
            self._inbox.append(chunk)

    def _checked(self, block: Block) -> Block:
        """One that comes from outside."""
        plan = self._plan
        if block.draws is not None:
            _shaped(block.draws, plan.no_centers)
        rows, sample = _shaped(block.rows, plan.no_rows), _shaped(block.sample, plan.no_rows)
        return msgspec.structs.replace(block, cells=_shaped(block.cells, plan.no_cells), rows=rows, sample=sample)


def _empty_block(plan: Plan) -> Block:
    return Block(plan.no_cells, plan.no_rows, plan.no_rows, 0, math.inf, 0)


def _stratum(block: Block) -> Stratum:
    return Stratum(total_weight(block.cells), block.draws)


def _scaled(block: Block, factor: float) -> Block:
    """With its weights multiplied."""
    d = block.rows.shape[1] - 2
    cells, rows, sample = block.cells, reweigh(block.rows, factor, 0), block.sample
    if block.poolings:
        cells, sample = reweigh(cells, factor, d), reweigh(sample, factor, 0)
    squared = block.squared_weight * factor**2
    return Block(cells, rows, sample, block.tuples, block.density, block.poolings, squared, block.draws)


def _with_counts(block: Block, d: int) -> Block:
    """Blocks that were stored without counts get those of even weights."""
    if block.cells.shape[1:] != (1 + 2 * d,):
        return block
    weights, pooled = block.cells[:, 0], block.tuples - len(block.rows)
    counts = np.maximum(np.round(weights * pooled / (weights.sum() or 1)), 1)
    squared = float((weights**2 / counts).sum() + (block.rows[:, 0] ** 2).sum())
    return msgspec.structs.replace(block, cells=np.column_stack((block.cells, counts)), squared_weight=squared)


def _shaped(stored: Floats, empty: Floats) -> Floats:
    """Kernels trust their arrays. All empty ones are the same object, which saves memory."""
    if stored.shape[1:] != empty.shape[1:] or stored.dtype != empty.dtype:
        raise ValueError("an array of the wrong shape")
    return stored if len(stored) else empty


def log_volume(unit: Floats) -> float:
    return sum(map(math.log2, unit.tolist()))


def _first_pane(block_id: BlockId) -> int:
    level, index = block_id
    return index * int(FANOUT**level)


def _joined(arrays: list[Floats]) -> Floats:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
