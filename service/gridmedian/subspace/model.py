"""One stream's subspace clusters: cuts its rows into epochs for the tree, and answers at each step."""

from collections.abc import Mapping
from dataclasses import replace

import msgspec
import numpy as np

from gridmedian.arrays import Floats, Ints
from gridmedian.batch import MAX_FEATURES
from gridmedian.errors import InputError, SettingsError
from gridmedian.stream.parts import Name, Part, Parts
from gridmedian.subspace.identity import Identities
from gridmedian.subspace.lattice import Lattice
from gridmedian.subspace.report import report
from gridmedian.subspace.result import SubspaceResult
from gridmedian.subspace.settings import LEAST_TREE_MEMORY, SubspaceParameters
from gridmedian.subspace.tree import MEGABYTE, StoredTree, Tree

WARM_UP_ROWS = 10_000  # One epoch, and the walk counts an epoch's hits in 16 bits.
EPOCH_ROWS = 2_500
# Waiting rows are stored in slices, so that a commit writes only the last one again.
_SLICE_ROWS = 256
# Python's objects for a model.
_OVERHEAD_BYTES = 3000


class StoredSubspace(msgspec.Struct):
    rows: int
    next_id: int
    tree_memory: float | None
    """Where a lack of memory has lowered it."""
    ranges: Floats
    ids: Ints
    boxes: Floats
    last_seen: Ints
    credit: Floats | None = None


class StoredRows(msgspec.Struct):
    rows: Floats


def waiting_parts(rows: Floats) -> dict[Name, Part]:
    starts = range(0, len(rows), _SLICE_ROWS)
    return {("waiting", place): StoredRows(rows[start : start + _SLICE_ROWS]) for place, start in enumerate(starts)}


class SubspaceModel:
    """Epochs end at fixed row numbers, so neither batching nor `step` changes what the tree learns."""

    def __init__(
        self,
        parameters: SubspaceParameters,
        names: tuple[str, ...],
        step: int,
        bounds: Mapping[str, tuple[float, float]],
        key: str | None = None,
        first_id: int = 0,
    ) -> None:
        if not 1 <= len(names) <= MAX_FEATURES:
            raise SettingsError(f"subspace clustering takes 1 to {MAX_FEATURES} features, not {len(names)}")
        if len(names) < parameters.min_dimensions:
            raise SettingsError(
                f"min_dimensions is {parameters.min_dimensions}, so no cluster can be found in {len(names)}"
                " feature(s): lower it, or name more features"
            )
        if step < 1:
            raise SettingsError(f"step must be at least 1 row, not {step}")
        self.parameters, self.names, self.step, self.key = parameters, names, step, key
        self._lattice = Lattice.from_bounds(parameters.units, names, bounds)
        self._tree = Tree.empty(parameters)
        self._identities = Identities.empty(len(names), first_id)
        self._rows = 0
        # The rows that wait for the end of the warm-up or of an epoch.
        self._buffer: Floats = np.empty((0, len(names)))
        self._waiting = self.written_bytes = 0

    @property
    def rows(self) -> int:
        return self._rows

    @property
    def next_id(self) -> int:
        return self._identities.next_id

    @property
    def nbytes(self) -> int:
        arrays = self._buffer, self._lattice.ranges, *self._identities[:3]
        return self._tree.nbytes + sum(array.nbytes for array in arrays) + _OVERHEAD_BYTES

    def update(self, points: Floats) -> list[SubspaceResult]:
        """Take (n, d) rows, with NaN for a missing value. Returns a result for each step completed."""
        if points.ndim != 2 or points.shape[1] != len(self.names):
            raise InputError(f"expected rows of {len(self.names)} features, got an array of shape {points.shape}")
        results = []
        while len(points):
            full = self._epoch_rows(EPOCH_ROWS, 10) if self._tree.epochs else WARM_UP_ROWS
            count = min(len(points), full - self._waiting, self.step - self._rows % self.step)
            self._hold(points[:count], full)
            points = points[count:]
            if self._waiting == full:
                self._end_epoch()
            if self._rows % self.step == 0:
                result, self._identities = self._result(final=True)
                results.append(result)
        return results

    def so_far(self) -> SubspaceResult | None:
        """The answer, if rows came since the last result. Changes nothing."""
        return self._result(final=False)[0] if self._rows % self.step else None

    def current(self) -> tuple[Tree, Lattice]:
        """The tree and its units with the waiting rows counted. Changes nothing."""
        points = self._buffer[: self._waiting]
        lattice, changed = self._lattice.fitted(points)
        tree = self._tree.without(changed)
        rows = self._epoch_rows(WARM_UP_ROWS, 5)
        for start in range(0, len(points), rows):
            tree = tree.advanced(lattice.locate(points[start : start + rows]))
        return tree, lattice

    def coarsen(self) -> bool:
        """End an epoch early, with half the room for the tree. The warm-up is never cut short: it fixes the units."""
        if not (self._tree.epochs and self._waiting):
            return False
        self._set_tree_memory(max(self._tree.nbytes / MEGABYTE / 2, LEAST_TREE_MEMORY))
        # A tree shrinks only by counting rows, so half of them wait for the next time.
        rest = self._buffer[(self._waiting + 1) // 2 : self._waiting].copy()
        self._waiting -= len(rest)
        self._end_epoch()
        self._buffer, self._waiting = rest, len(rest)
        return True

    def refine(self) -> None:
        self._set_tree_memory(2 * self._tree.parameters.tree_memory)

    def parts(self) -> dict[Name, Part]:
        """All that is needed to continue with identical results."""
        lattice, identities, tree_memory = self._lattice, self._identities, self._tree.parameters.tree_memory
        head = StoredSubspace(
            rows=self._rows,
            next_id=identities.next_id,
            tree_memory=tree_memory if tree_memory < self.parameters.tree_memory else None,
            ranges=lattice.ranges,
            credit=lattice.credit,
            ids=identities.ids,
            boxes=identities.boxes,
            last_seen=identities.last_seen,
        )
        return {("head",): head, ("tree",): self._tree.stored, **waiting_parts(self._buffer[: self._waiting])}

    def load(self, parts: Parts) -> None:
        """Continue from the parts of a model with the same settings."""
        head = parts.take(("head",), StoredSubspace)
        credit = np.maximum(self._lattice.credit, WARM_UP_ROWS if head.credit is None else head.credit)  # Bounds stay.
        self._rows, self._lattice = head.rows, Lattice(self.parameters.units, head.ranges, credit)
        self._identities = Identities(head.ids, head.boxes, head.last_seen, head.next_id)
        self._tree = Tree.load(self.parameters, parts.take(("tree",), StoredTree))
        self._set_tree_memory(head.tree_memory or self.parameters.tree_memory)
        slices = [self._buffer]
        while stored := parts.take_if_there(("waiting", len(slices) - 1), StoredRows):
            slices.append(stored.rows)
        self._buffer = np.concatenate(slices)
        self._waiting = len(self._buffer)

    def _set_tree_memory(self, megabytes: float) -> None:
        megabytes = min(megabytes, self.parameters.tree_memory)
        if megabytes != self._tree.parameters.tree_memory:
            self._tree = replace(self._tree, parameters=self.parameters.model_copy(update={"tree_memory": megabytes}))

    def _end_epoch(self) -> None:
        self._tree, self._lattice = self.current()
        self._buffer, self._waiting = np.empty((0, len(self.names))), 0
        self.written_bytes += self._tree.nbytes

    def _epoch_rows(self, most: int, per_half_life: int) -> int:
        """An epoch's rows weigh the same, so it must be short beside the half-life."""
        half_life = self.parameters.half_life
        return min(most, half_life // per_half_life) if half_life else most

    def _hold(self, points: Floats, most: int) -> None:
        end = self._waiting + len(points)
        if end > len(self._buffer):
            larger = np.empty((min(most, max(end, 2 * self._waiting)), len(self.names)))
            larger[: self._waiting] = self._buffer[: self._waiting]
            self._buffer = larger
        self._buffer[self._waiting : end] = points
        self._waiting = end
        self.written_bytes += (end % _SLICE_ROWS + len(points)) * self._buffer[0].nbytes
        self._rows += len(points)

    def _result(self, final: bool) -> tuple[SubspaceResult, Identities]:
        tree, lattice = self.current()
        found = report(tree, lattice, self.names, self._identities, self._rows)
        result = SubspaceResult(
            key=self.key,
            rows=self._rows,
            final=final,
            warming_up=self._rows < WARM_UP_ROWS,
            clusters=found.clusters,
            emerging=found.emerging,
            clusters_omitted=found.clusters_omitted,
            emerging_omitted=found.emerging_omitted,
            budget_reached=tree.budget_reached,
            min_support=min(tree.min_support, 1.0),
            cells=tree.cells,
            tree_bytes=tree.nbytes,
        )
        return result, found.identities
