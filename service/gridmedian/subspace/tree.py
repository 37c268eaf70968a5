"""The monitoring tree (section 2 of the paper) as a value, and its memory budget."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from gridmedian.stream.parts import Columns, from_columns
from gridmedian.subspace.cells import BLOCK, CELL, LEVEL, NODE, NONE, PARTS, Records, Rules
from gridmedian.subspace.forecast import Forecaster, Weights
from gridmedian.subspace.growth import MAX_WAITING, walk
from gridmedian.subspace.lattice import Located
from gridmedian.subspace.masks import Masks, all_rows, masks_of
from gridmedian.subspace.settings import SubspaceParameters

# As shares of min_support: the paper's S_par and S_mer, and how near its parent a covering child is.
SPLIT, MERGE, COVER = 0.75, 0.5, 0.1
MEGABYTE = 1_000_000
_COVER_STEPS = 4  # The gap doubles with each, and stays too small to hold a dense unit.
_EVICTION_FACTOR = 1.25
_EPOCHS_PER_RELIEF = 5
_LEAST_ROOM = 1 << 18
_MORE_THAN_ONE_ROW = 1.5


class StoredTree(msgspec.Struct):
    blocks: Columns
    nodes: Columns
    slow_weight: float
    fast_weight: float
    fast_squared: float
    epochs: int
    pressure: int
    budget_reached: bool


@dataclass(frozen=True)
class Tree:
    parameters: SubspaceParameters
    blocks: Records
    nodes: Records
    weights: Weights
    epochs: int = 0
    pressure: int = 0
    """0: the tree fits. From 1, covered lists are freed. Past _COVER_STEPS, the thresholds rise too."""
    budget_reached: bool = False

    @classmethod
    def empty(cls, parameters: SubspaceParameters) -> Self:
        root = np.zeros(1, NODE)
        root["feature"] = root["parent"] = root["first_list"] = NONE
        return cls(parameters, np.empty(0, BLOCK), root, Weights())

    @property
    def forecaster(self) -> Forecaster:
        return Forecaster(self.parameters.half_life, self.parameters.horizon)

    @property
    def cells(self) -> int:
        return PARTS * len(self.blocks)

    @property
    def nbytes(self) -> int:
        return self.blocks.nbytes + self.nodes.nbytes

    @property
    def min_support(self) -> float:
        """The least support of a dense unit that the tree is sure to look for."""
        return max(self.threshold(self.weights), SPLIT * self._raised(self.weights, self.pressure))

    def threshold(self, weights: Weights) -> float:
        """A row on its own is no cluster, however short the stream."""
        return max(self.parameters.min_support, _MORE_THAN_ONE_ROW / weights.slow)

    def advanced(self, epoch: Located) -> "Tree":
        """The tree after one more epoch, under the least pressure that keeps it within its budget."""
        weights = self.forecaster.after(self.weights, epoch.rows)
        pressure = self.pressure
        if pressure and self.epochs % _EPOCHS_PER_RELIEF == 0:
            pressure -= 1
        masks = masks_of(epoch, self.parameters.units)
        while not (grown := _grow(self.blocks, self.nodes, epoch, masks, self._rules(epoch.rows, pressure))):
            pressure += 1
        return Tree(self.parameters, *grown, weights, self.epochs + 1, pressure, pressure + self.pressure > 0)

    def without(self, features: list[int]) -> "Tree":
        """The next epoch starts these features' lists afresh, since it passes over lists of no feature."""
        if not features:
            return self
        blocks = _copy(self.blocks)
        blocks["feature"][np.isin(blocks["feature"], features)] = NONE
        return replace(self, blocks=blocks)

    @cached_property
    def stored(self) -> StoredTree:
        return StoredTree(self.blocks, self.nodes, *self.weights, self.epochs, self.pressure, self.budget_reached)

    @classmethod
    def load(cls, parameters: SubspaceParameters, stored: StoredTree) -> Self:
        blocks, nodes = from_columns(stored.blocks, BLOCK), from_columns(stored.nodes, NODE)
        weights = Weights(stored.slow_weight, stored.fast_weight, stored.fast_squared)
        return cls(parameters, blocks, nodes, weights, stored.epochs, stored.pressure, stored.budget_reached)

    def _raised(self, weights: Weights, pressure: int) -> float:
        return self.threshold(weights) * _EVICTION_FACTOR ** max(0, pressure - _COVER_STEPS)

    def _rules(self, rows: int, pressure: int) -> Rules:
        forecaster = self.forecaster
        weights = forecaster.after(self.weights, rows)
        threshold = self.threshold(weights)
        raised = self._raised(weights, pressure) * weights.slow
        return Rules(
            units=self.parameters.units,
            budget=int(self.parameters.tree_memory * MEGABYTE),
            kept=forecaster.slow.kept(rows),
            hit=forecaster.slow.gained(rows) / rows,
            fast_kept=forecaster.fast.kept(rows),
            fast_hit=forecaster.fast.gained(rows) / rows,
            gained=forecaster.slow.gained(rows),
            weight=weights.slow,
            fast_weight=weights.fast,
            margin=forecaster.margin(weights, min(threshold, 1.0)),
            future_share=forecaster.future_share(weights),
            dense=raised,
            split=SPLIT * raised,
            merge=MERGE * raised,
            cover_gap=COVER * raised * 2 ** (min(pressure, _COVER_STEPS) - 1) if pressure else -1.0,
        )


def _grow(
    blocks: Records, nodes: Records, located: Located, masks: Masks, rules: Rules
) -> tuple[Records, Records] | None:
    """The blocks and nodes after one more epoch, or None if they exceed the budget."""
    features, _, words = masks.bits.shape
    # The rows of each node on the path, and two spare sets.
    members = np.empty((features + 3, words), np.uint64)
    members[0] = all_rows(located.rows)
    waiting, path = np.empty(MAX_WAITING, CELL), np.empty(features + 2, LEVEL)
    # Most epochs change the tree little, and a large allocation is slow to touch.
    for room in sorted({min(rules.budget, 2 * (blocks.nbytes + nodes.nbytes) + _LEAST_ROOM), rules.budget}):
        sizes = (room // BLOCK.itemsize + 1) * BLOCK.itemsize, (room // NODE.itemsize + 1) * NODE.itemsize
        space = np.empty(sum(sizes), np.uint8)
        grown = space[: sizes[0]].view(BLOCK), space[sizes[0] :].view(NODE)
        counts = walk(blocks, nodes, *grown, located, masks, members, waiting, path, rules, room)
        if NONE not in counts:
            return _copy(grown[0][: counts[0]]), _copy(grown[1][: counts[1]])
    return None


def _copy(records: Records) -> Records:
    # NumPy would copy field by field.
    return records.view(np.uint8).copy().view(records.dtype)
