"""Window arithmetic over an integer position: a tuple's number, or its time.

Window j covers [j·step, j·step + length): its start is inclusive and its end exclusive.
The stream is cut into *panes* at every window start and end, so a tuple is in exactly one pane.
"""

from collections.abc import Iterator

import numpy as np

from gridmedian.arrays import Floats, Ints, kernel

FANOUT = 16
BlockId = tuple[int, int]
"""(level, index): the aligned run of FANOUT**level panes that starts at pane index · FANOUT**level."""


class Windows:
    def __init__(self, length: int, step: int, has_levels: bool = True) -> None:
        self.length, self.step = length, step
        steps, self._overhang = divmod(length, step)
        self._panes_per_step = 2 if self._overhang else 1
        self.panes = 2 * steps + 1 if self._overhang else steps
        # Long windows are merged from blocks of panes, so that a step's work does not grow with their number.
        self.levels = 1
        while has_levels and self.panes > 2 * FANOUT**self.levels:
            self.levels += 1

    def start(self, window: int) -> int:
        return window * self.step

    def end(self, window: int) -> int:
        return window * self.step + self.length

    def first_pane(self, window: int) -> int:
        return window * self._panes_per_step

    def block_end(self, block_id: BlockId) -> int:
        """The end of the step that the block's last pane is in."""
        level, index = block_id
        return int(((index + 1) * FANOUT**level - 1) // self._panes_per_step + 1) * self.step

    def steps_back(self, window: int, pane: int) -> int:
        """How many whole steps lie between the pane and the window's end."""
        return (self.first_pane(window) + self.panes - 1 - pane) // self._panes_per_step

    def newest_panes(self, window: int) -> range:
        """Those that the window before did not hold."""
        stop = self.first_pane(window) + self.panes
        return range(stop - self._panes_per_step, stop)

    def first_holding(self, pane: int) -> int:
        return (pane - self.panes) // self._panes_per_step + 1

    def panes_between(self, low: float, high: float) -> int:
        """The most that positions in this range can lie in."""
        return int(high // self.step - low // self.step + 1) * self._panes_per_step

    def cover(self, window: int) -> Iterator[BlockId]:
        """The fewest blocks that make up a window."""
        low = self.first_pane(window)
        high = low + self.panes
        for level in range(self.levels):
            inner_low, inner_high = -(-low // FANOUT), high // FANOUT
            if level == self.levels - 1 or inner_low >= inner_high:
                yield from ((level, index) for index in range(low, high))
                return
            yield from ((level, index) for index in range(low, inner_low * FANOUT))
            yield from ((level, index) for index in range(inner_high * FANOUT, high))
            low, high = inner_low, inner_high

    def split(self, rows: Floats, is_sorted: bool) -> Iterator[tuple[BlockId, Floats]]:
        """The rows of each block, at every level."""
        ends = rows[:: len(rows) - 1 or 1].copy()
        is_one_pane = is_sorted and len(_runs(ends, self.step, self._overhang)[0]) == 1
        panes, starts, ordered = _runs(ends if is_one_pane else rows, self.step, self._overhang)
        if not ordered:
            each = np.repeat(panes, np.diff(starts))
            rows = rows.take(np.argsort(each, kind="stable"), axis=0)
            panes, starts, _ = _runs(rows, self.step, self._overhang)
        runs = list(zip(panes.tolist(), starts.tolist(), strict=False))
        for level in range(self.levels):
            size = FANOUT**level
            firsts = {pane // size: start for pane, start in reversed(runs)}
            stop = len(rows)
            for index, start in firsts.items():
                yield (level, index), rows[start:stop]
                stop = start


@kernel
def widened(low: float, high: float, rows: Floats, is_sorted: bool) -> tuple[float, float]:
    """A range of positions, made to hold those of these rows."""
    last = np.uint64(rows.shape[1] - 1)
    for i in range(0, len(rows), max(len(rows) - 1, 1) if is_sorted else 1):
        low, high = min(low, rows[i, last]), max(high, rows[i, last])
    return low, high


@kernel
def _runs(rows: Floats, step: int, overhang: int) -> tuple[Ints, Ints, bool]:
    """Runs of rows in one pane: their panes, their starts followed by the end, and whether the panes rise."""
    panes, starts = np.empty(len(rows), np.int64), np.empty(len(rows) + 1, np.int64)
    count, low, high, ordered, last = 0, 0.0, 0.0, True, np.uint64(rows.shape[1] - 1)
    for i in range(len(rows)):
        if not low <= rows[i, last] < high:
            steps, within = divmod(np.int64(rows[i, last]), step)
            pane, low, high = steps, float(steps * step), float((steps + 1) * step)
            if overhang and within < overhang:
                pane, high = 2 * steps, low + overhang
            elif overhang:
                pane, low = 2 * steps + 1, low + overhang
            ordered &= count == 0 or pane > panes[count - 1]
            panes[count], starts[count] = pane, i
            count += 1
    starts[count] = len(rows)
    return panes[:count], starts[: count + 1], ordered
