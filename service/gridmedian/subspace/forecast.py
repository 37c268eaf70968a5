"""Decay, and the prediction of support (section 3 of the paper).

Support s is a share of the stream's weight W. Velocity r is the same share under a much shorter half-life.
If r holds, support after v more rows is (τ^v·s·W + r·G(v)) / (τ^v·W + G(v)),
where G(v) = 1 + τ + ... + τ^(v−1).
"""

import math
from typing import NamedTuple

import numpy as np

from gridmedian.arrays import Floats

VELOCITY_HALF_LIFE = 5_000
MARGIN_DEVIATIONS = 3
# Of a normal variable, in deviations.
_MEDIAN_DISTANCE = 0.6745
# Tuned on the real sets of benchmarks/subspace_data.py, for over half of the announcements to come true.
_USUAL_SWING, _DISTRUST = 1.25, 1.7


class Decay(NamedTuple):
    rate: float
    """−ln τ. Zero for no decay."""

    def kept(self, rows: int) -> float:
        """τ^rows"""
        return math.exp(-self.rate * rows)

    def gained(self, rows: int) -> float:
        """G(rows)"""
        return math.expm1(-self.rate * rows) / math.expm1(-self.rate) if self.rate else float(rows)

    def rows_to_gain(self, weight: Floats) -> Floats:
        """The v for which G(v) / τ^v is `weight`."""
        return np.log1p(-math.expm1(-self.rate) * weight) / self.rate if self.rate else weight


class Weights(NamedTuple):
    """Sums over the stream's rows."""

    slow: float = 0.0
    fast: float = 0.0
    fast_squared: float = 0.0


class Forecaster:
    def __init__(self, half_life: int | None, horizon: int) -> None:
        self.horizon = horizon
        self.slow = Decay(math.log(2) / half_life if half_life else 0.0)
        self.fast = Decay(math.log(2) / min(VELOCITY_HALF_LIFE, (half_life or math.inf) / 10))

    def after(self, weights: Weights, rows: int) -> Weights:
        """The weights one epoch later. The rows of an epoch share its weight equally."""
        kept, gained = self.fast.kept(rows), self.fast.gained(rows)
        return Weights(
            self.slow.kept(rows) * weights.slow + self.slow.gained(rows),
            kept * weights.fast + gained,
            kept**2 * weights.fast_squared + gained**2 / rows,
        )

    def margin(self, weights: Weights, min_support: float) -> float:
        """How far the velocity of a steady cell at the threshold may stray by chance."""
        effective_rows = weights.fast**2 / weights.fast_squared
        return MARGIN_DEVIATIONS * math.sqrt(min_support * (1 - min_support) / effective_rows)

    def trusted_rows(self, weights: Weights, totals: Floats, fast_totals: Floats) -> float:
        """How far ahead a velocity can be expected to hold, given these of the dense units.

        In a real stream velocities swing far more than chance would make them, and swing back.
        """
        support, velocity = totals / weights.slow, fast_totals / weights.fast
        chance = np.sqrt(support * weights.fast_squared) / weights.fast
        swing = np.median(np.abs(velocity - support) / chance) / _MEDIAN_DISTANCE if len(support) else 1.0
        return float(self.horizon / max(swing / _USUAL_SWING, 1.0) ** _DISTRUST)

    def future_share(self, weights: Weights) -> float:
        """The part of the weight at the horizon that is yet to come: the forecast is s + this × (r − s)."""
        gained = self.slow.gained(self.horizon)
        return gained / (self.slow.kept(self.horizon) * weights.slow + gained)

    def arrival(self, weights: Weights, min_support: float, support: Floats, velocity: Floats) -> Floats:
        """Rows until the threshold is reached, for support < min_support < velocity."""
        return self.slow.rows_to_gain(weights.slow * (min_support - support) / (velocity - min_support))
