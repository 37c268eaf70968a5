"""Weights that halve with age.

A tuple fades in two parts: until the end of its block when it is stored, and with the whole block after that.
So each tuple's weight is exact, however it has been pooled.
"""

import numpy as np

from gridmedian.arrays import Floats
from gridmedian.kmedian.settings import MAX_HALF_LIVES
from gridmedian.kmedian.windows import BlockId, Windows

# An earlier season starts at a quarter of the weight of what is new. On taxi pickups, half or twice that did as well.
_SEASON_HALF_LIVES = 2


class Fading:
    def __init__(self, windows: Windows, half_life: int, season: int) -> None:
        self._windows, self._half_life, self._season = windows, half_life, season
        # Of an earlier season, what came next matters most, so it counts from this far ahead.
        self._lead = -(-half_life // windows.step) * windows.step

    def to_block_end(self, rows: Floats, block_id: BlockId) -> Floats:
        faded, ages = rows.copy(), self._windows.block_end(block_id) - rows[:, -1]
        faded[:, 0] *= np.exp2(-np.minimum(ages / self._half_life, MAX_HALF_LIVES))
        return faded

    def between(self, pane_id: BlockId, block_id: BlockId) -> float:
        """From a pane's end to that of a block that holds it."""
        age = self._windows.block_end(block_id) - self._windows.block_end(pane_id)
        return float(2.0 ** -min(age / self._half_life, MAX_HALF_LIVES))

    def factor(self, block_id: BlockId, window: int) -> float:
        """From the block's end to the window's. With a season, every block is one pane."""
        windows = self._windows
        age = windows.end(window) - windows.block_end(block_id)
        if self._season:
            seasons = (windows.steps_back(window, block_id[1]) * windows.step + self._lead) // self._season
            if seasons:
                age += self._lead - seasons * self._season + _SEASON_HALF_LIVES * self._half_life
        return float(2.0 ** -min(age / self._half_life, MAX_HALF_LIVES))
