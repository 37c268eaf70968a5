"""A binary tree of boxes whose leaves hold about equal weight, so that busy places get small ones.

A box is cut at the roundest binary number between its cells. That needs no bounds, and lets one tree's cuts
recur in the next.
"""

import math
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from gridmedian.arrays import Floats, Ints, inlined, kernel, unsigned, variable
from gridmedian.grid.cells import Labels, pool_by_label
from gridmedian.stream.parts import Columns

Records = NDArray[Any]
ROOT = 0
# Children are `child` and `child + 1`, and come after their parent. A leaf is its own child, with an infinite cut.
# So is a *fence*, whose children are one busy point, `atoms[fence]`, and the rest of its box.
# `above` is the nearest ancestor that is watched. A heavy one that is most of the box above it shows little new.
NODE = np.dtype(
    [("cut", "f8"), ("axis", "i4"), ("child", "i4"), ("parent", "i4"), ("above", "i4"), ("fence", "i4")], align=True
)
NONE = -1
_TUPLES_OF_AN_ATOM = 8
# Each round splits the leaves that are heavier than this share of the last round's limit.
_NEXT_LIMIT = 0.7
_ROWS_AT_ONCE = 256
_MOST_SHARE_IF_WATCHED, _LEAST_TUPLES_IF_SKIPPED = 0.6, 50
_TRUNK_SHARE = 0.9


class Tree(msgspec.Struct, frozen=True):
    nodes: Columns
    atoms: Floats
    """Rows of the first child's number, and the point."""
    scale: Floats
    grain: float
    """The share of the weight that a leaf may have without being split."""
    trunk: int
    """The smallest box that holds nearly all the weight. A search can mostly start there."""
    trunk_box: Floats

    def locate(self, cells: Floats, leaves: Ints) -> None:
        """Fill in each cell's leaf."""
        _locate(self.nodes, self.atoms, self.trunk, self.trunk_box, cells, leaves)


def single_leaf(d: int) -> Tree:
    nodes = np.array([(np.inf, 0, ROOT, ROOT, NONE, NONE)], NODE)
    return Tree(nodes, np.empty((0, 1 + d)), np.ones(d), 0.0, ROOT, np.zeros((2, d)))


def rebuild(old: Tree, cells: Floats, old_leaves: Ints, is_isotropic: bool, leaves: int) -> tuple[Tree, Ints]:
    """A tree of at most so many leaves, and each cell's leaf."""
    groups, count = _group_light(cells, old_leaves, len(old.nodes), old.grain)
    cells = pool_by_label(cells, groups, count)
    d = cells.shape[1] // 2 - 1
    sample = np.sort(cells[:: 1 + len(cells) // 256, 1 : 1 + d], axis=0)
    tail = len(sample) // 20
    scale = sample[-1 - tail] - sample[tail]
    scale = np.where(scale > 0, scale, sample[-1] - sample[0])
    scale = np.full(d, scale.max() or 1.0) if is_isotropic else np.where(scale > 0, scale, 1.0)
    nodes, labels = np.empty(2 * min(leaves, 2 * len(cells)) - 1, NODE), np.empty(len(cells), np.int64)
    count, atoms, grain, trunk = _grow(cells, scale, nodes, labels)
    trunk_box = boxes_of(nodes, np.array([trunk]), d)[0]
    return Tree(nodes[:count].copy(), atoms, scale, grain, trunk, trunk_box), labels[groups]


@kernel
def _group_light(cells: Floats, leaves: Ints, nodes: int, grain: float) -> tuple[Labels, int]:
    """The cells of a leaf that will not be split go as one, which saves most of the work."""
    weights, groups, group_of_leaf, count = np.zeros(nodes), np.empty(len(cells), np.uint32), np.full(nodes, NONE), 0
    for i in range(len(cells)):
        weights[unsigned(leaves[i])] += cells[i, 0]
    limit = grain * _sum(weights, 0, nodes)
    for i in range(len(cells)):
        leaf = unsigned(leaves[i])
        if group_of_leaf[leaf] == NONE or weights[leaf] > limit:
            group_of_leaf[leaf] = count
            count += 1
        groups[i] = group_of_leaf[leaf]
    return groups, count


@inlined
def _roundest(low: float, high: float) -> tuple[float, float]:
    """The number in (low, high] that is a multiple of the largest power of two, and that power."""
    if low < 0 <= high:
        return 0.0, 2 * max(-low, high)
    step = math.ldexp(0.5, math.frexp(high - low)[1])
    while math.floor(high / (2 * step)) * 2 * step > low:
        step *= 2
    return min(math.floor(high / step) * step, high), step


@inlined
def _choose_cut(table: Floats, start: int, stop: int, scale: Floats) -> tuple[int, float]:
    """On the axis where it parts the largest cells of the lattice. Infinite if all are at one point."""
    best_axis, best_cut, largest = 0, np.inf, 0.0
    for axis in range(len(scale)):
        low = high = table[1 + axis, start]
        for i in range(unsigned(start), unsigned(stop)):
            low, high = min(low, table[1 + axis, i]), max(high, table[1 + axis, i])
        if high > low:
            cut, step = _roundest(low, high)
            if step / scale[axis] >= largest:
                best_axis, best_cut, largest = axis, cut, step / scale[axis]
    return best_axis, best_cut


@inlined
def _partition(table: Floats, start: int, stop: int, axis: int, cut: float, misplaced: Ints) -> int:
    """Move the columns below the cut to the front. Returns where the others start."""
    values, middle, count = table[1 + axis], start, 0
    for i in range(unsigned(start), unsigned(stop)):
        middle += values[i] < cut
    for i in range(unsigned(start), unsigned(stop)):
        misplaced[unsigned(count)] = i
        count += (values[i] < cut) != (variable(i) < middle)
    for row in table:
        for pair in range(count // 2):
            first, second = unsigned(misplaced[pair]), unsigned(misplaced[count // 2 + pair])
            row[first], row[second] = row[second], row[first]
    return middle


@inlined
def _sum(values: Floats, start: int, stop: int) -> float:
    total = 0.0
    for i in range(unsigned(start), unsigned(stop)):
        total += values[i]
    return total


@inlined
def _open_leaf(nodes: Records, index: int, parent: int) -> None:
    node = nodes[index]
    node.cut, node.axis, node.child, node.parent, node.fence = np.inf, 0, index, parent, NONE


@kernel
def _grow(cells: Floats, scale: Floats, nodes: Records, labels: Ints) -> tuple[int, Floats, float, int]:
    """Split the heaviest leaves until `nodes` is full. Returns how many nodes, the atoms, grain and trunk."""
    n, d = len(cells), len(scale)
    table, misplaced = np.empty((d + 2, n)), np.empty(n + 1, np.int64)  # A column: weight, mean and the cell's number.
    for i in range(n):
        for j in range(1 + d):
            table[j, i] = cells[i, j]
        table[1 + d, i] = i
    starts, stops, weights = np.zeros(len(nodes), np.int64), np.zeros(len(nodes), np.int64), np.zeros(len(nodes))
    atoms, is_done, count, fences = np.empty((len(nodes) // 2, 1 + d)), np.zeros(len(nodes), np.bool_), 1, 0
    _open_leaf(nodes, ROOT, ROOT)
    stops[ROOT] = n
    weights[ROOT] = total = heaviest = _sum(table[0], 0, n)
    while heaviest > 0 and count + 2 <= len(nodes):
        limit, heaviest, index = _NEXT_LIMIT * heaviest, 0.0, 0
        while index < count:
            if not is_done[index] and weights[index] >= limit and count + 2 <= len(nodes):
                node, start, stop = nodes[index], starts[index], stops[index]
                node.axis, node.cut = _choose_cut(table, start, stop, scale)
                if node.cut < np.inf:
                    middle, node.child = _partition(table, start, stop, node.axis, node.cut, misplaced), count
                    weights[count], weights[count + 1] = _sum(table[0], start, middle), _sum(table[0], middle, stop)
                elif _is_atom(cells, table[1 + d, start:stop], weights[index]):
                    middle, node.fence, atoms[fences, 0] = stop, fences, count
                    for j in range(d):
                        atoms[fences, 1 + j] = table[1 + j, start]
                    fences += 1
                if node.cut < np.inf or node.fence != NONE:
                    _open_leaf(nodes, count, index)
                    _open_leaf(nodes, count + 1, index)
                    starts[count], stops[count], starts[count + 1], stops[count + 1] = start, middle, middle, stop
                    stops[index] = start
                    count += 2
                is_done[index] = True
            if not is_done[index]:
                heaviest = max(heaviest, weights[index])
            index += 1
    for index in range(count):
        for i in range(starts[index], stops[index]):
            labels[int(table[1 + d, i])] = index
    _link_watched(nodes[:count], weights, _LEAST_TUPLES_IF_SKIPPED * cells[:, -1].sum() / total)
    trunk = ROOT
    for index in range(count):
        if weights[index] >= _TRUNK_SHARE * total and nodes[nodes[index].parent].fence == NONE:
            trunk = index
    return count, atoms[:fences].copy(), heaviest / total, trunk


@inlined
def _link_watched(nodes: Records, weights: Floats, heavy: float) -> None:
    nodes[ROOT].above = NONE
    for index in range(ROOT + 1, len(nodes)):
        parent = nodes[index].parent
        above = nodes[parent].above
        limit = max(_MOST_SHARE_IF_WATCHED * weights[above], heavy)
        nodes[index].above = parent if parent == ROOT or weights[parent] <= limit else above


@inlined
def _is_atom(cells: Floats, members: Floats, weight: float) -> bool:
    """Many tuples at the very same point, such as a station. They say nothing of what is usual around it."""
    d, spread, squared_weight = cells.shape[1] // 2 - 1, 0.0, 0.0
    for member in members:
        spread += _sum(cells[int(member)], 1 + d, 1 + 2 * d)
        squared_weight += cells[int(member), 1 + 2 * d]
    return spread == 0 and weight * weight >= _TUPLES_OF_AN_ATOM * squared_weight


@kernel
def _locate(nodes: Records, atoms: Floats, trunk: int, trunk_box: Floats, cells: Floats, leaves: Ints) -> None:
    """Many cells go down together, since one alone would wait for each node in turn."""
    moving = np.empty(_ROWS_AT_ONCE, np.uint64)
    for start in range(0, len(cells), _ROWS_AT_ONCE):
        count = min(_ROWS_AT_ONCE, len(cells) - start)
        for place in range(count):
            i, is_inside = unsigned(start + place), True
            for j in range(trunk_box.shape[1]):
                is_inside &= (trunk_box[0, j] <= cells[i, unsigned(1 + j)]) & (
                    cells[i, unsigned(1 + j)] < trunk_box[1, j]
                )
            moving[place], leaves[i] = i, trunk if is_inside else ROOT
        while count:
            before, count = count, 0
            for place in range(before):
                i = moving[place]
                node = nodes[unsigned(leaves[i])]
                below = node.child + (cells[i, unsigned(1 + node.axis)] >= node.cut)
                moving[unsigned(count)] = i
                count += below != leaves[i]
                leaves[i] = below
    for i in range(len(cells) if len(atoms) else 0):
        fence = nodes[leaves[i]].fence
        if fence != NONE:
            is_elsewhere = False
            for j in range(1, atoms.shape[1]):
                is_elsewhere |= cells[i, j] != atoms[fence, j]
            leaves[i] = int(atoms[fence, 0]) + is_elsewhere


@kernel
def boxes_of(nodes: Records, chosen: Ints, d: int) -> Floats:
    """(n, 2, d): low and high corners. A fence's children both have its box."""
    boxes = np.empty((len(chosen), 2, d))
    for place, index in enumerate(chosen):
        low, high = boxes[place, 0], boxes[place, 1]
        low[:], high[:] = -np.inf, np.inf
        while index != ROOT:
            parent = nodes[nodes[index].parent]
            if parent.fence == NONE and index == parent.child:
                high[parent.axis] = min(high[parent.axis], parent.cut)
            elif parent.fence == NONE:
                low[parent.axis] = max(low[parent.axis], parent.cut)
            index = nodes[index].parent
    return boxes
