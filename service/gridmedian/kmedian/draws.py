"""Independent random draws from a window's tuples, each in proportion to its weight.

The generators are seeded by the place in the stream, never by the tuples' values, so results repeat.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gridmedian.arrays import Floats

DRAWS = 2000


class Stratum(NamedTuple):
    """The pooled tuples of a block."""

    weight: float
    draws: Floats | None
    """None if they were pooled while no draws were kept."""


def redraw(earlier: Stratum, rows: Floats, size: int, seed: Sequence[int]) -> Floats | None:
    """Draws from the earlier tuples and these rows together."""
    if not earlier.weight:
        return _draw(rows, size, _generator(seed))
    if earlier.draws is None:
        return None
    draws, random, weight = earlier.draws[:size].copy(), _generator(seed), float(rows[:, 0].sum())
    if len(rows):
        is_replaced = random.random(len(draws)) * (earlier.weight + weight) < weight
        draws[is_replaced] = _draw(rows, int(is_replaced.sum()), random)
    return draws


def mix(first: Stratum, second: Stratum, seed: Sequence[int]) -> Floats | None:
    """Draws from the tuples of both."""
    if not (first.weight and second.weight):
        return first.draws if first.weight else second.draws
    if first.draws is None or second.draws is None:
        return None
    size = min(len(first.draws), len(second.draws))
    is_first = _generator(seed).random((size, 1)) * (first.weight + second.weight) < first.weight
    return np.where(is_first, first.draws[:size], second.draws[:size])


def of_window(strata: Sequence[Stratum], rows: Floats, window: int) -> tuple[Floats, Floats] | None:
    """About DRAWS points, and the share of the weight that each stands for. Each stratum has its share of them."""
    weight = float(rows[:, 0].sum())
    total = weight + sum(stratum.weight for stratum in strata)
    if weight:
        strata = [*strata, Stratum(weight, _draw(rows, DRAWS, _generator([window])))]
    points, shares = [], []
    for stratum in strata:
        if stratum.draws is None:
            return None
        points.append(own := stratum.draws[: max(math.ceil(DRAWS * stratum.weight / total), 1)])
        shares.append(np.full(len(own), stratum.weight / total / len(own)))
    return np.concatenate(points), np.concatenate(shares)


def _generator(seed: Sequence[int]) -> np.random.Generator:
    return np.random.default_rng([len(seed), *(part % 2**64 for part in seed)])


def _draw(rows: Floats, count: int, random: np.random.Generator) -> Floats:
    passed = rows[:, 0].cumsum()
    chosen = np.searchsorted(passed[:-1], random.random(count) * passed[-1], side="right")
    return np.ascontiguousarray(rows[chosen, 1:-1])
