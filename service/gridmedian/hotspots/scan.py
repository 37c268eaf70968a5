"""Tallying each box's recent and usual weight, tick by tick, and weighing the evidence that it is hot."""

import math
from typing import NamedTuple

import numpy as np

from gridmedian.arrays import Floats, Ints, byte_step, kernel, unsigned, variable
from gridmedian.hotspots.log import Entries
from gridmedian.hotspots.tree import NONE, ROOT, Records

TICKS = 360
"""In the recent span."""
NEVER = 2**62
NO_PATCH = -1
# The columns of a tally.
RECENT, SQUARES, BASELINE = range(3)

# A place's rate varies by itself, by about a quarter, so no number of tuples makes a small rise surprising.
_OWN_VARIANCE = 1 / 16
# A baseline of few recent spans has not shown how much more it varies.
_VARIANCE_OF_ONE_SPAN = 2.0
_LEAST_SPANS = 3
_LEAST_RATIO = 2.0
# A box with more of the baseline than this is as good as everywhere.
_MOST_SHARE = 0.75
# A spot is looked at again when its count has changed by one of these factors.
NOTABLE_FALL, NOTABLE_RISE = 0.5, 1.25


class Test(NamedTuple):
    to_start: float
    """The evidence that starts a spot, as a log-likelihood ratio."""
    to_belong: float
    """What a box needs to join a spot, or to keep one going."""
    grain: float
    origin: float
    """The baseline holds about as much as all the ticks since this one."""


class Board(NamedTuple):
    """A leaf of a spot counts in that spot's row instead of its own, so the root holds the rest of the stream."""

    nodes: Records
    tallies: Floats
    """A row for each node, and then one for each spot."""
    rows: Ints
    """Where each leaf counts."""
    above: Ints
    """For each row, the next that a tuple counts in. Between recounts, boxes that this skips are out of date."""
    baselines: Floats
    """Each leaf's own."""


class Norm(NamedTuple):
    """What the whole stream shows at one moment. Its spots are left out."""

    recent: float
    baseline: float
    steady_rate: float
    """Recent weight per unit of baseline, if nothing has changed. Infinite while there is too little baseline."""
    least_baseline: float
    variance: float


@byte_step
def _norm(tallies: Floats, test: Test, now: int) -> Norm:
    spans, baseline = (now - test.origin) / TICKS, tallies[ROOT, BASELINE]
    steady_rate = 1 / spans if spans >= _LEAST_SPANS else np.inf
    variance = _OWN_VARIANCE + _VARIANCE_OF_ONE_SPAN * steady_rate
    return Norm(tallies[ROOT, RECENT], baseline, steady_rate, test.grain * baseline / 2, variance)


@byte_step
def _usual(tallies: Floats, row: int, norm: Norm) -> float:
    """A box's baseline, with one more tuple's or leaf's worth, so that no place is ever thought impossible."""
    return float(tallies[row, BASELINE] + max(tallies[row, SQUARES] / tallies[row, RECENT], norm.least_baseline))


@byte_step
def _rate(tallies: Floats, row: int, norm: Norm) -> float:
    """What to expect per unit of a box's baseline. It rises with the rest of the stream, and does not fall with it."""
    rest = (norm.recent - tallies[row, RECENT]) / (norm.baseline - tallies[row, BASELINE])
    return float(max(norm.steady_rate, rest))


@byte_step
def _evidence(tallies: Floats, row: int, norm: Norm) -> float:
    """The log-likelihood ratio of a box's recent count, under a negative binomial with the expected mean.

    Weights are counted in units of the box's own typical tuple, so their unit is immaterial and one heavy tuple is one.
    """
    recent, baseline = tallies[row, RECENT], tallies[row, BASELINE]
    if not recent > _LEAST_RATIO * norm.steady_rate * (baseline + norm.least_baseline):
        return 0.0
    if baseline >= _MOST_SHARE * norm.baseline:
        return 0.0
    unit, usual = tallies[row, SQUARES] / recent, _usual(tallies, row, norm)
    count, expected = recent / unit, _rate(tallies, row, norm) * usual / unit
    if not count > _LEAST_RATIO * expected > 0:
        return 0.0
    shape = 1 / (unit / usual + unit / (norm.baseline - baseline) + norm.variance)
    return float(count * math.log(count / expected) - (count + shape) * math.log((count + shape) / (expected + shape)))


@byte_step
def _sum_children(tallies: Floats, node: int, child: int) -> None:
    for column in range(3):
        tallies[node, column] = tallies[child, column] + tallies[unsigned(child + 1), column]


@kernel
def recount(board: Board, entries: Entries, expired: int, arrived: int) -> None:
    nodes, tallies, rows, _, baselines = board
    tallies[:] = 0.0
    for leaf in range(len(nodes)):
        tallies[rows[leaf], BASELINE] += baselines[leaf]
    for place in entries.order[expired:arrived]:
        row = rows[entries.leaves[place]]
        tallies[row, RECENT] += entries.cells[place, 0]
        tallies[row, SQUARES] += entries.cells[place, -1]
    for child in range(len(nodes) - 2, ROOT, -2):
        _sum_children(tallies, unsigned(nodes[child].parent), unsigned(child))


@byte_step
def _may_start(tallies: Floats, row: int, norm: Norm, least: float) -> bool:
    """Evidence is at most half of chi-squared, which takes no logarithm or division and rules out nearly every box."""
    recent, expected = tallies[row, RECENT], norm.steady_rate * (tallies[row, BASELINE] + norm.least_baseline)
    excess, variance = recent - expected, expected * (tallies[row, SQUARES] + recent * expected * norm.variance)
    return bool(excess * abs(excess) * recent >= 2 * least * variance)


@byte_step
def _expire(board: Board, entries: Entries, start: int, stop: int, before: int) -> int:
    """Move the cells that are before this tick to the baseline. Returns where they end."""
    tallies = board.tallies
    for i in range(start, stop):
        place = unsigned(entries.order[unsigned(i)])
        if entries.ticks[place] >= before:
            return i
        leaf, weight, squares = unsigned(entries.leaves[place]), entries.cells[place, 0], entries.cells[place, -1]
        board.baselines[leaf] += weight
        row = board.rows[leaf]
        while row != NONE:
            tallies[unsigned(row), RECENT] -= weight
            tallies[unsigned(row), SQUARES] -= squares
            tallies[unsigned(row), BASELINE] += weight
            row = board.above[unsigned(row)]
    return stop


@byte_step
def _arrive(board: Board, entries: Entries, start: int, stop: int, now: int, test: Test) -> tuple[int, bool]:
    """Tally the cells that are before `now`. Returns where they end, and whether a box outside the spots seems hot."""
    tallies, norm, is_hot = board.tallies, _norm(board.tallies, test, now), False
    for i in range(start, stop):
        place = unsigned(entries.order[unsigned(i)])
        if entries.ticks[place] >= now:
            return i, is_hot
        weight, squares = entries.cells[place, 0], entries.cells[place, -1]
        row = board.rows[unsigned(entries.leaves[place])]
        while row != NONE:
            tallies[unsigned(row), RECENT] += weight
            tallies[unsigned(row), SQUARES] += squares
            if _may_start(tallies, unsigned(row), norm, test.to_start) and row < len(board.nodes) and not is_hot:
                is_hot = _evidence(tallies, unsigned(row), norm) >= test.to_start
            row = board.above[unsigned(row)]
    return stop, is_hot


@byte_step
def _has_changed(spot_tallies: Floats, counts: Floats) -> bool:
    for spot in range(len(counts)):
        if not counts[spot] * NOTABLE_FALL < spot_tallies[spot, RECENT] < counts[spot] * NOTABLE_RISE:
            return True
    return False


class Cursor(NamedTuple):
    now: int
    """The ticks before this one have been seen."""
    expired: int
    """How many of the log's cells are in the baseline; and how many are there or in the recent span."""
    arrived: int


@byte_step
def _next_tick(entries: Entries, size: int, expired: int, arrived: int, has_spots: bool) -> int:
    tick = entries.ticks[entries.order[arrived]] if arrived < size else NEVER
    if has_spots and expired < arrived:
        tick = min(tick, entries.ticks[entries.order[expired]] + TICKS)
    return int(tick)


@kernel
def run(
    board: Board, entries: Entries, size: int, cursor: Cursor, until: int, test: Test, counts: Floats, review_at: int
) -> tuple[int, int, int, int]:
    """Go through the ticks before `until`, or to one that calls for a review of the spots, which have these `counts`.

    Returns the new cursor, and the next tick at which anything happens. After a tick for review, that is the same one.
    """
    now, expired, arrived = cursor
    spot_tallies = board.tallies[len(board.nodes) :]
    while True:
        tick = _next_tick(entries, size, expired, arrived, len(counts) > 0)
        if tick >= until:
            return until, expired, arrived, tick
        now = tick + 1
        expired = _expire(board, entries, expired, arrived, now - TICKS)
        arrived, is_hot = _arrive(board, entries, arrived, size, now, test)
        if is_hot or now >= review_at or _has_changed(spot_tallies, counts):
            return now, expired, arrived, tick


@byte_step
def _is_taken(nodes: Records, patches: Ints, node: int) -> bool:
    while node != ROOT and patches[node] == NO_PATCH:
        node = nodes[node].parent
    return bool(patches[node] != NO_PATCH)


@kernel
def pick_patches(nodes: Records, tallies: Floats, test: Test, now: int) -> tuple[Ints, Floats, Floats, Ints]:
    """Take the box with the most evidence out of the tallies, again and again, while one has enough to belong.

    Returns the boxes' nodes, evidence and expected weights, and each node's patch.
    """
    patches, candidates = np.full(len(nodes), NO_PATCH), np.empty(len(nodes), np.int64)
    taken, evidence, expected, count = np.empty(len(nodes), np.int64), np.empty(len(nodes)), np.empty(len(nodes)), 0
    while True:
        norm, found = _norm(tallies, test, now), 0
        for node in range(ROOT + 1, len(nodes)):
            if _evidence(tallies, unsigned(node), norm) >= test.to_belong and not _is_taken(nodes, patches, node):
                candidates[found] = node
                found += 1
        if not found:
            break
        while True:
            norm, best, most = _norm(tallies, test, now), ROOT, test.to_belong
            for node in candidates[:found]:
                own = _evidence(tallies, unsigned(node), norm)
                if own >= most and not _is_taken(nodes, patches, node):
                    best, most = node, own
            if best == ROOT:
                break
            taken[count], evidence[count] = best, most
            expected[count] = _usual(tallies, unsigned(best), norm) * _rate(tallies, unsigned(best), norm)
            patches[best], tallies[best] = count, 0.0
            count += 1
            while best != ROOT:
                _sum_children(tallies, unsigned(nodes[best].parent), unsigned((best - 1) | 1))
                best = variable(nodes[best].parent)
    for node in range(ROOT + 1, len(nodes)):
        if patches[node] == NO_PATCH:
            patches[node] = patches[nodes[node].parent]
    return taken[:count], evidence[:count], expected[:count], patches
