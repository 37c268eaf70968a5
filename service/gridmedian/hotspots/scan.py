"""Tallying each box's recent and usual weight, tick by tick, and weighing the evidence that it is hot."""

import math
from typing import NamedTuple

import numpy as np

from gridmedian.arrays import Flags, Floats, Ints, byte_step, kernel, unsigned, variable
from gridmedian.hotspots.log import Entries
from gridmedian.hotspots.tree import NONE, ROOT, Records

TICKS = 360
"""In the recent span."""
_ONSET_TICKS = TICKS // 12
NEVER = 2**62
# A box that is hot enough to be part of a spot.
PATCH = np.dtype([("node", "i8"), ("expected", "f8"), ("variance", "f8"), ("can_start", "?")], align=True)
NO_PATCH = -1
# The columns of a tally.
RECENT, SQUARES, BASELINE = range(3)

# A place's rate varies by itself, by about a sixth, so no number of tuples makes a small rise surprising.
_OWN_VARIANCE = 1 / 36
# A baseline of few recent spans has not shown how much more it varies.
_VARIANCE_OF_ONE_SPAN = 1.0
_LEAST_SPANS = 3
_LEAST_RATIO = 2.0
# A box with more of the baseline than this is as good as everywhere.
_MOST_SHARE = 0.75
# A spot is looked at again when its count has changed by one of these factors.
NOTABLE_FALL, NOTABLE_RISE = 0.5, 1.2


class Test(NamedTuple):
    """Evidence is a log-likelihood ratio."""

    to_start: float
    """What a box needs to start a spot: with its neighbours, or in its last few ticks."""
    to_look: float
    """What it needs by itself for those to be looked at."""
    to_belong: float
    """What a box needs to join a spot, or to keep one going."""
    grain: float
    origin: float
    """The baseline has seen as much time as lies since this tick."""
    faded_origin: float
    """And it weighs as much as the time since this one would."""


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
    is_taken: Flags
    """For each node, whether it is in a spot or a patch, and so left out of the boxes above it."""


class Cursor(NamedTuple):
    now: int
    """The ticks before this one have been seen."""
    expired: int
    """How many of the log's cells are in the baseline; and how many are there or in the recent span."""
    arrived: int


class Norm(NamedTuple):
    """What the whole stream shows at one moment. Its spots are left out."""

    recent: float
    """Less one standard error, so that one heavy tuple is no rise."""
    baseline: float
    inverse_baseline: float
    steady_rate: float
    """Recent weight per unit of baseline, if nothing has changed. Infinite while there is too little baseline."""
    least_baseline: float
    variance: float


@byte_step
def _norm(tallies: Floats, test: Test, now: int) -> Norm:
    spans, baseline = (now - test.origin) / TICKS, tallies[ROOT, BASELINE]
    steady_rate = TICKS / (now - test.faded_origin) if spans >= _LEAST_SPANS else np.inf
    variance = _OWN_VARIANCE + _VARIANCE_OF_ONE_SPAN / max(spans, 1.0)
    recent = tallies[ROOT, RECENT] - math.sqrt(max(tallies[ROOT, SQUARES], 0.0))
    return Norm(recent, baseline, 1 / baseline, steady_rate, test.grain * baseline / 2, variance)


@byte_step
def _usual(tallies: Floats, row: int, norm: Norm) -> float:
    """A box's baseline, with one more tuple's or leaf's worth, so that no place is ever thought impossible."""
    return float(tallies[row, BASELINE] + max(tallies[row, SQUARES] / tallies[row, RECENT], norm.least_baseline))


@byte_step
def _expected(tallies: Floats, row: int, norm: Norm) -> float:
    """In the recent span. It rises with the rest of the stream, and does not fall with it."""
    rest_rate = (norm.recent - tallies[row, RECENT]) / (norm.baseline - tallies[row, BASELINE])
    return float(max(norm.steady_rate, rest_rate) * _usual(tallies, row, norm))


@byte_step
def _variance(tallies: Floats, row: int, norm: Norm) -> float:
    """Of a box's true rate, relative to the expected one. It rests on two baselines: the box's, and the rest's."""
    unit = tallies[row, SQUARES] / tallies[row, RECENT]
    return float(norm.variance + unit / _usual(tallies, row, norm) + unit / (norm.baseline - tallies[row, BASELINE]))


@byte_step
def _surprise(weight: float, squares: float, expected_weight: float, variance: float) -> float:
    """The log-likelihood ratio of a count, under a negative binomial with the expected mean.

    Weights are counted in units of the typical tuple among them, so that one heavy tuple is still one.
    """
    unit, shape = squares / weight, 1 / variance
    count, expected = weight / unit, expected_weight / unit
    if not count > _LEAST_RATIO * expected > 0:
        return 0.0
    return count * math.log(count / expected) - (count + shape) * math.log((count + shape) / (expected + shape))


@kernel
def surprise(weight: float, squares: float, expected_weight: float, variance: float) -> float:
    return _surprise(weight, squares, expected_weight, variance)


@byte_step
def _may_reach(tallies: Floats, row: int, norm: Norm, least: float) -> bool:
    """Evidence is at most half of chi-squared, which takes no logarithm or division and rules out nearly every box."""
    recent = tallies[row, RECENT]
    least_rate = max(norm.steady_rate, (norm.recent - recent) * norm.inverse_baseline)
    expected = least_rate * (tallies[row, BASELINE] + norm.least_baseline)
    excess, variance = recent - expected, expected * (tallies[row, SQUARES] + recent * expected * norm.variance)
    return bool(excess * abs(excess) * recent > 2 * least * variance)


@byte_step
def _evidence(tallies: Floats, row: int, norm: Norm, least: float) -> float:
    """That a box is hot. Below `least` it may be given as 0."""
    if not _may_reach(tallies, row, norm, least) or tallies[row, BASELINE] >= _MOST_SHARE * norm.baseline:
        return 0.0
    expected = _expected(tallies, row, norm)
    return _surprise(tallies[row, RECENT], tallies[row, SQUARES], expected, _variance(tallies, row, norm))


@byte_step
def _lies_in(nodes: Records, node: int, box: int) -> bool:
    while node > box:
        node = nodes[unsigned(node)].parent
    return node == box


@byte_step
def _onset_evidence(board: Board, entries: Entries, cursor: Cursor, box: int, norm: Norm) -> float:
    """A box's tuples are the more surprising if they all came just now, unless the rest of the stream's did too."""
    tallies, row, weight, squares, elsewhere = board.tallies, unsigned(box), 0.0, 0.0, 0.0
    for i in range(cursor.arrived - 1, cursor.expired - 1, -1):
        place = entries.order[i]
        if entries.ticks[place] < cursor.now - _ONSET_TICKS:
            break
        if board.is_taken[entries.leaves[place]]:
            continue
        if _lies_in(board.nodes, entries.leaves[place], box):
            weight, squares = weight + entries.cells[place, 0], squares + entries.cells[place, -1]
        else:
            elsewhere += entries.cells[place, 0]
    share = max(_ONSET_TICKS / TICKS, elsewhere / (tallies[ROOT, RECENT] - tallies[row, RECENT]) if elsewhere else 0.0)
    return _surprise(weight, squares, share * _expected(tallies, row, norm), _variance(tallies, row, norm))


@byte_step
def _hottest_towards(board: Board, node: int, cell: Floats, norm: Norm, least: float) -> int:
    """Of the watched boxes on the way down from this node towards the cell. NONE if none has `least`."""
    nodes, hottest = board.nodes, NONE
    while True:
        child = nodes[node].child
        if (child == node or nodes[child].above == node) and not board.is_taken[node]:
            evidence = _evidence(board.tallies, unsigned(node), norm, least)
            if evidence >= least:
                hottest, least = node, evidence
        if child == node:
            return hottest
        node = child + (cell[1 + nodes[node].axis] >= nodes[node].cut)


@byte_step
def _joint_evidence(board: Board, cell: Floats, box: int, norm: Norm, test: Test) -> float:
    """Of a box with its hot neighbours next to this cell, since a cut may run through a crowd."""
    nodes, tallies, row, node, faces = board.nodes, board.tallies, unsigned(box), box, 0
    weight, squares, expected = tallies[row, RECENT], tallies[row, SQUARES], _expected(tallies, row, norm)
    while node != ROOT:
        parent = nodes[nodes[node].parent]
        is_above = node != parent.child
        face = 1 << (2 * parent.axis + is_above)
        if parent.fence == NONE and not faces & face:
            faces |= face
            other = _hottest_towards(board, parent.child + (not is_above), cell, norm, test.to_belong)
            if other != NONE:
                weight, squares = weight + tallies[other, RECENT], squares + tallies[other, SQUARES]
                expected += _expected(tallies, unsigned(other), norm)
        node = nodes[node].parent
    return _surprise(weight, squares, expected, _variance(tallies, row, norm))


@byte_step
def _can_start(board: Board, entries: Entries, cursor: Cursor, box: int, test: Test) -> bool:
    norm = _norm(board.tallies, test, cursor.now)
    if _evidence(board.tallies, unsigned(box), norm, test.to_look) < test.to_look:
        return False
    latest = cursor.arrived - 1
    while latest > cursor.expired and not _lies_in(board.nodes, entries.leaves[entries.order[latest]], box):
        latest -= 1
    if _joint_evidence(board, entries.cells[entries.order[latest]], box, norm, test) >= test.to_start:
        return True
    return _onset_evidence(board, entries, cursor, box, norm) >= test.to_start


@byte_step
def _sum_children(tallies: Floats, node: int, child: int) -> None:
    for column in range(3):
        tallies[node, column] = tallies[child, column] + tallies[unsigned(child + 1), column]


@kernel
def recount(
    nodes: Records, baselines: Floats, leaves: Ints, owners: Ints, spots: int, entries: Entries, cursor: Cursor
) -> Board:
    """`leaves` are those of the spots, and `owners` their spots' places among the `spots`."""
    size = len(nodes) + spots
    tallies, rows, above = np.zeros((size, 3)), np.arange(len(nodes)), np.full(size, NONE)
    is_taken = np.zeros(len(nodes), np.bool_)
    for i in range(len(owners)):
        rows[leaves[i]], is_taken[leaves[i]] = len(nodes) + owners[i], True
    for node in range(len(nodes)):
        tallies[unsigned(rows[node]), BASELINE] += baselines[node]
        above[node] = nodes[node].above
    for place in entries.order[cursor.expired : cursor.arrived]:
        row = rows[entries.leaves[place]]
        tallies[row, RECENT] += entries.cells[place, 0]
        tallies[row, SQUARES] += entries.cells[place, -1]
    for child in range(len(nodes) - 2, ROOT, -2):
        _sum_children(tallies, unsigned(nodes[child].parent), unsigned(child))
    return Board(nodes, tallies, rows, above, baselines, is_taken)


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
def _arrive(board: Board, entries: Entries, start: int, stop: int, now: int, test: Test) -> tuple[int, int]:
    """Tally the cells that are before `now`. Returns where they end, and the hottest box that they are in, or ROOT."""
    tallies, norm, hottest, most = board.tallies, _norm(board.tallies, test, now), ROOT, test.to_look
    for i in range(start, stop):
        place = unsigned(entries.order[unsigned(i)])
        if entries.ticks[place] >= now:
            return i, hottest
        weight, squares = entries.cells[place, 0], entries.cells[place, -1]
        row = board.rows[unsigned(entries.leaves[place])]
        while row != NONE:
            tallies[unsigned(row), RECENT] += weight
            tallies[unsigned(row), SQUARES] += squares
            if _may_reach(tallies, unsigned(row), norm, most) and row < len(board.nodes):
                evidence = _evidence(tallies, unsigned(row), norm, most)
                if evidence >= most:
                    hottest, most = row, evidence
            row = board.above[unsigned(row)]
    return stop, hottest


class Watch(NamedTuple):
    """What calls for a review of the spots, beside a new one."""

    counts: Floats
    """What each spot's row held at the last review."""
    surroundings: Floats
    """(spots, 2, d): a tuple that is in a spot's leaves and beyond these corners may be of another crowd."""
    review_at: int


@byte_step
def _has_changed(board: Board, entries: Entries, start: int, stop: int, watch: Watch) -> bool:
    """After these cells have arrived."""
    first_row = len(board.nodes)
    for spot in range(len(watch.counts)):
        count, before = board.tallies[first_row + spot, RECENT], watch.counts[spot]
        if not before * NOTABLE_FALL <= count <= before * NOTABLE_RISE:
            return True
    for i in range(start, stop if len(watch.counts) else start):
        place = entries.order[i]
        spot = board.rows[entries.leaves[place]] - first_row
        for j in range(watch.surroundings.shape[2] if spot >= 0 else 0):
            if not watch.surroundings[spot, 0, j] <= entries.cells[place, 1 + j] <= watch.surroundings[spot, 1, j]:
                return True
    return False


@byte_step
def _next_tick(entries: Entries, size: int, expired: int, arrived: int, has_spots: bool) -> int:
    tick = entries.ticks[entries.order[arrived]] if arrived < size else NEVER
    if has_spots and expired < arrived:
        tick = min(tick, entries.ticks[entries.order[expired]] + TICKS)
    return int(tick)


@kernel
def run(
    board: Board, entries: Entries, size: int, cursor: Cursor, until: int, test: Test, watch: Watch
) -> tuple[int, int, int, int]:
    """Go through the ticks before `until`, or to one that calls for a review of the spots.

    Returns the new cursor, and the next tick at which anything happens. After a tick for review, that is the same one.
    """
    now, expired, arrived = cursor
    while True:
        tick = _next_tick(entries, size, expired, arrived, len(watch.counts) > 0)
        if tick >= until:
            return until, expired, arrived, tick
        now, first_new = tick + 1, arrived
        expired = _expire(board, entries, expired, arrived, now - TICKS)
        arrived, hottest = _arrive(board, entries, arrived, size, now, test)
        is_hot = hottest != ROOT and _can_start(board, entries, Cursor(now, expired, arrived), hottest, test)
        if is_hot or now >= watch.review_at or _has_changed(board, entries, first_new, arrived, watch):
            return now, expired, arrived, tick


@byte_step
def _belongs(board: Board, node: int, norm: Norm, least: float) -> bool:
    return _evidence(board.tallies, unsigned(node), norm, least) >= least and not board.is_taken[node]


@byte_step
def _take(board: Board, patches: Ints, box: int, patch: int) -> None:
    nodes = board.nodes
    patches[box], board.is_taken[box], board.tallies[box] = patch, True, 0.0
    for node in range(unsigned(box + 1), unsigned(len(nodes))):
        if patches[unsigned(nodes[node].parent)] == patch and not board.is_taken[node]:
            patches[node], board.is_taken[node] = patch, True
    while box != ROOT:
        _sum_children(board.tallies, unsigned(nodes[box].parent), unsigned((box - 1) | 1))
        box = variable(nodes[box].parent)


@kernel
def pick_patches(board: Board, entries: Entries, cursor: Cursor, test: Test) -> tuple[Records, Ints]:
    """Take the box with the most evidence out of the tallies, again and again, while one has enough to belong.

    Returns them as PATCH records, and each node's patch.
    """
    nodes, tallies, now = board.nodes, board.tallies, cursor.now
    patches, candidates = np.full(len(nodes), NO_PATCH), np.empty(len(nodes), np.int64)
    picked, count = np.empty(len(nodes), PATCH), 0
    while True:
        norm, found = _norm(tallies, test, now), 0
        for node in range(ROOT + 1, len(nodes)):
            if _belongs(board, node, norm, test.to_belong):
                candidates[found] = node
                found += 1
        if not found:
            break
        while True:
            norm, best, most = _norm(tallies, test, now), ROOT, test.to_belong
            for node in candidates[:found]:
                if _belongs(board, node, norm, most):
                    best, most = node, _evidence(tallies, unsigned(node), norm, most)
            if best == ROOT:
                break
            patch, row = picked[count], unsigned(best)
            patch.node, patch.can_start = best, _can_start(board, entries, cursor, best, test)
            patch.expected, patch.variance = _expected(tallies, row, norm), _variance(tallies, row, norm)
            _take(board, patches, best, count)
            count += 1
    return picked[:count], patches
