"""Pooling tuples and cells on a lattice.

A *row* is a tuple: [weight, x₁ … x_d, position].
A *cell* is [weight, mean₁ … mean_d, squares₁ … squares_d, count], where squares are weighted sums of squared
deviations from the mean. Both are in the input's units.

A lattice's *depth* counts how often a side has been halved, one feature at a time in the order of `rank`:
at depth q·d, every feature has ω = 2^q cells per `unit`.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gridmedian.arrays import Floats, Ints, inlined, kernel, summing_kernel, variable

MAX_HALVINGS = 44
NO_FINER = -(2**40)
# An unsplit feature still has edges, 8 units away, so that a wild value gets a cell of its own.
_UNSPLIT_HALVINGS = -4
_EDGE = 4e18
# A cell is heavy with this many times the weight that an even use of the budget would give it.
_HEAVY_CELLS_WORTH = 24
_HEAVY_HALVINGS = 8
_LABEL_BITS = np.uint64(24)
_LABEL_MASK = np.uint64(2**24 - 1)
_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=65, dtype=np.uint64) * np.uint64(2) + np.uint64(1)
_EPSILON = float(np.finfo(np.float64).eps)

Labels = NDArray[np.uint32]


@kernel
def pack(points: Floats, weights: Floats, times: Ints, chosen: Ints, first_position: int) -> Floats:
    """Rows for the chosen tuples. Empty `weights` mean 1; empty `times` mean counting from first_position."""
    d = points.shape[1]
    rows = np.empty((len(chosen), d + 2))
    for row in range(len(chosen)):
        i = np.uint64(chosen[row])
        rows[row, 0] = weights[i] if len(weights) else 1.0
        if d == 2:
            rows[row, 1], rows[row, 2] = points[i, 0], points[i, 1]
        else:
            for j in range(d):
                rows[row, 1 + j] = points[i, j]
        rows[row, np.uint64(d + 1)] = times[i] if len(times) else first_position + row
    return rows


@kernel
def survey_weights(rows: Floats) -> tuple[int, int, float]:
    """How many rows weigh 0, how many other than 1, and the sum of the squares of their weights."""
    weightless, weighted, squares = 0, 0, 0.0
    for i in range(len(rows)):
        weightless += rows[i, 0] == 0
        weighted += rows[i, 0] != 1
    for i in range(len(rows) if weighted else 0):
        squares += rows[i, 0] ** 2
    return weightless, weighted, squares if weighted else float(len(rows))


@summing_kernel
def total_weight(items: Floats) -> float:
    total = 0.0
    for i in range(len(items)):
        total += items[i, 0]
    return total


@kernel
def reweigh(items: Floats, factor: float, squares: int) -> Floats:
    """Rows or cells with their weights multiplied. Cells also have so many `squares`, which are weighted."""
    scaled = items.copy()
    for i in range(len(items)):
        scaled[i, 0] *= factor
        for j in range(squares):
            scaled[i, 1 + squares + j] *= factor
    return scaled


@kernel
def as_cells(rows: Floats) -> Floats:
    """A cell for each row."""
    d = rows.shape[1] - 2
    cells = np.zeros((len(rows), 2 + 2 * d))
    for i in range(len(rows)):
        for j in range(1 + d):
            cells[i, j] = rows[i, j]
        cells[i, 1 + 2 * d] = 1.0
    return cells


@inlined
def _hash(items: Floats, start: int, lattice: Floats, d: int, hashes: NDArray[np.uint64]) -> None:
    for i in range(len(hashes)):
        code = np.uint64(0)
        for j in range(d):
            place = (items[np.uint64(start + i), 1 + j] - lattice[0, j]) * lattice[1, j] + lattice[2, j]
            code += np.uint64(np.int64(np.floor(min(max(place, -_EDGE), _EDGE)))) * _MULTIPLIERS[j]
        hashes[i] = (code ^ (code >> np.uint64(29))) * _MULTIPLIERS[64]


@kernel
def _label(items: Floats, lattice: Floats, table: NDArray[np.uint64], labels: Labels, count: int, budget: int) -> int:
    """Number each item's lattice cell. Returns the new count of cells, stopping soon after it tops the budget.

    A cell is known by its hash alone. A collision would only merge two cells, and the bounds hold for that.
    """
    d = lattice.shape[1]
    mask = np.uint64(len(table) - 1)
    shift = np.uint64(64 - round(math.log2(len(table))))
    block = np.empty(256, np.uint64)
    for start in range(0, len(items), len(block)):
        hashes = block[: len(items) - start]
        if d == 2:
            _hash(items, start, lattice, 2, hashes)
        elif d == 3:
            _hash(items, start, lattice, 3, hashes)
        else:
            _hash(items, start, lattice, d, hashes)
        for i in range(len(hashes)):
            slot = hashes[i] >> shift
            tag = (hashes[i] | np.uint64(1)) << _LABEL_BITS
            while table[slot] & ~_LABEL_MASK != tag:
                if table[slot] == 0:
                    table[slot] = tag | np.uint64(count)
                    count += 1
                else:
                    slot = (slot + np.uint64(1)) & mask
            labels[np.uint64(start + i)] = table[slot] & _LABEL_MASK
        if count > budget:
            break
    return count


@inlined
def _add(items: Floats, labels: Labels, d: int, anchors: Floats, sums: Floats) -> None:
    are_cells = items.shape[1] == sums.shape[1]
    for i in range(len(items)):
        cell, weight = labels[i], items[i, 0]
        sums[cell, 0] += weight
        sums[cell, np.uint64(1 + 2 * d)] += items[i, np.uint64(1 + 2 * d)] if are_cells else 1.0
        for j in range(d):
            offset = items[i, 1 + j] - anchors[cell, j]
            sums[cell, 1 + j] += weight * offset
            sums[cell, np.uint64(1 + d + j)] += weight * offset * offset


@kernel
def _add_all(items: Floats, labels: Labels, anchors: Floats, sums: Floats) -> None:
    d = anchors.shape[1]
    if d == 2:
        _add(items, labels, 2, anchors, sums)
    elif d == 3:
        _add(items, labels, 3, anchors, sums)
    else:
        _add(items, labels, d, anchors, sums)


@kernel
def _combine(cells: Floats, rows: Floats, labels: Labels, count: int) -> Floats:
    """Sum each label's members, relative to one of them so that 1e9 ± 1 does not cancel."""
    d = rows.shape[1] - 2
    members = np.empty(count, np.uint64)
    for i in range(len(labels)):
        members[labels[i]] = i
    anchors = np.empty((count, d))
    for cell in range(count):
        member = np.int64(members[cell]) - len(cells)
        for j in range(d):
            anchors[cell, j] = cells[members[cell], 1 + j] if member < 0 else rows[member, 1 + j]
    sums = np.zeros((count, 2 + 2 * d))
    _add_all(cells, labels, anchors, sums)
    _add_all(rows, labels[len(cells) :], anchors, sums)
    # Rounding may overstate a cell's squares but never understate them: the bounds rely on it.
    inflation = 1 + 4 * (len(labels) + 2) * _EPSILON
    for cell in range(count):
        for j in range(d):
            shift = sums[cell, 1 + j] / sums[cell, 0]
            sums[cell, 1 + d + j] = max(sums[cell, 1 + d + j] * inflation - shift * sums[cell, 1 + j], 0.0)
            sums[cell, 1 + j] = anchors[cell, j] + shift
    for i in range(len(cells)):
        for j in range(d):
            sums[labels[i], np.uint64(1 + d + j)] += cells[i, np.uint64(1 + d + j)]
    return sums


def pool_by_label(cells: Floats, labels: Labels, count: int) -> Floats:
    """Every label below `count` must occur."""
    return _combine(cells, np.empty((0, cells.shape[1] // 2 + 1)), labels, count)


@kernel
def _lattice(origin: Floats, unit: Floats, rank: Ints, depth: int) -> Floats:
    """Per feature: origin, cells per input unit, and offset in cells."""
    d = len(origin)
    lattice = np.empty((3, d))
    for j in range(d):
        halvings = (depth - rank[j] + d - 1) // d
        lattice[0, j] = origin[j]
        lattice[1, j] = 2.0 ** float(halvings if halvings > 0 else halvings + _UNSPLIT_HALVINGS) / unit[j]
        lattice[2, j] = 0.0 if halvings > 0 else 0.5
    return lattice


@kernel
def _table(items: int, budget: int) -> NDArray[np.uint64]:
    slots = 64
    while slots < min(3 * items, 4 * budget + 512):
        slots *= 2
    return np.zeros(slots, np.uint64)


@kernel
def _split_heavy(
    cells: Floats, rows: Floats, lattice: Floats, labels: Labels, count: int, budget: int
) -> tuple[int, float]:
    """Relabel the members of heavy cells on a finer lattice.

    Returns the new count, or -1 if the budget forbids it, and the heavy cells' share of the weight.
    """
    weights, total, d = np.zeros(count), 0.0, lattice.shape[1]
    for i in range(len(labels)):
        weight = cells[i, 0] if i < len(cells) else rows[i - len(cells), 0]
        weights[labels[i]] += weight
        total += weight
    least = total * _HEAVY_CELLS_WORTH / budget
    members, size = np.empty(len(labels) + 1, np.int64), 0
    for i in range(len(labels)):
        members[size] = i
        size += weights[labels[i]] > least
    items, finer = np.empty((size, 1 + d)), np.empty(size, np.uint32)
    for place in range(size):
        i = members[place]
        for j in range(1, 1 + d):
            items[place, j] = cells[i, j] if i < len(cells) else rows[i - len(cells), j]
    freed, heavy, share = np.empty(count, np.uint32), 0, 0.0
    for cell in range(count):
        if weights[cell] > least:
            freed[heavy] = cell
            heavy, share = heavy + 1, share + weights[cell] / total
    room = budget - count + heavy
    parts = _label(items, lattice, _table(size, room), finer, variable(0), room)
    if not heavy <= parts <= room:
        return -1, share
    for place in range(size):
        labels[members[place]] = freed[finer[place]] if finer[place] < heavy else count + finer[place] - heavy
    return count + parts - heavy, share


@kernel
def pool(
    cells: Floats,
    rows: Floats,
    origin: Floats,
    unit: Floats,
    rank: Ints,
    guess: int,
    ceiling: int,
    finest: int,
    budget: int,
) -> tuple[Floats, int]:
    """Pool cells (by their means) and rows into at most `budget` cells. Returns them and their depth.

    The search starts at `guess`, and ends at `ceiling` or wherever the budget is well used. With many
    features or uneven weights, most cells hold next to nothing; the few heavy ones may go on to `finest`.
    """
    total = len(cells) + len(rows)
    labels, best_labels = np.empty(total, np.uint32), np.empty(total, np.uint32)
    depth, stride = min(guess, ceiling), 1
    best_depth, best_count, too_deep = 0, -1, ceiling + 1
    while True:
        lattice, table = _lattice(origin, unit, rank, depth), _table(total, budget)
        limit = budget * 5 // 8 if depth < finest and budget >= 8 else budget
        count = _label(cells, lattice, table, labels, variable(0), limit)
        if count <= limit:
            count = _label(rows, lattice, table, labels[len(cells) :], count, limit)
        if count > limit:
            too_deep = depth
        else:
            best_depth, best_count, labels, best_labels = depth, count, best_labels, labels
        if best_count < 0:
            depth -= stride
        elif best_depth + 1 == too_deep or 5 * best_count > 2 * limit:
            break
        elif too_deep > ceiling:
            depth = min(depth + stride, ceiling)
        else:
            depth = (best_depth + too_deep) // 2
        stride *= 2
    depth, stride, share = best_depth, _HEAVY_HALVINGS, 1.0
    while depth < finest and stride >= 2 and share > 0.75:
        lattice = _lattice(origin, unit, rank, min(depth + stride, finest))
        count, share = _split_heavy(cells, rows, lattice, best_labels, best_count, budget)
        if count < 0:
            stride //= 2
        else:
            best_count, depth = count, depth + stride
    return _combine(cells, rows, best_labels, best_count), best_depth


@kernel
def extent(cells: Floats, rows: Floats, unit: Floats, low: Floats, span: Floats) -> tuple[Floats, float]:
    """Each feature's least value, and the widest range in units, but for values far outside the usual range."""
    lows, usual, widest = low.copy(), 0.0, 0.0
    for j in range(len(unit)):
        usual = max(usual, span[j] / unit[j])
    for j in range(len(unit)):
        least, most, margin = low[j], low[j] + span[j], usual * unit[j] if usual > 0 else np.inf
        floor, ceiling = least - margin, most + margin
        for items in (cells, rows):
            for i in range(len(items)):
                if floor <= items[i, 1 + j] <= ceiling:
                    least, most = min(least, items[i, 1 + j]), max(most, items[i, 1 + j])
        lows[j], widest = least, max(widest, (most - least) / unit[j])
    return lows, widest
