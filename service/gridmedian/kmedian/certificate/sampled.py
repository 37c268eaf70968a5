"""A lower bound from a random sample of the window, for when cells are too wide to prove anything."""

import math

import numpy as np

from gridmedian.arrays import Floats
from gridmedian.kmedian.certificate.certain import capped_lower_on_points

FAILURE = 1e-6
# In costs. A low cap makes the sample's mean steadier, and hides the cost of the tuples beyond it.
_CAPS = (1.05, 1.15, 1.3, 1.5, 2, 3, 5, 8, 16)
_BISECTIONS = 50


def choose_cap(shares: Floats, distances: Floats, draws: int) -> float:
    """The one that the cells predict the best bound for. The sample must have no say in it."""
    cost = float(shares @ distances)

    def predicted(cap: float) -> float:
        return cap * least_mean(float(shares @ np.minimum(distances, cap)) / cap, draws)

    return max((cost * factor for factor in _CAPS), key=predicted)


def sampled_lower(points: Floats, shares: Floats, centers: Floats, k: int, cap: float, stray_share: float) -> float:
    """`points` (d, n) are independent draws, whose mean by `shares` is unbiased for the window's, strays included."""
    # Centers anywhere, with distances capped at T, cost at least 1/√2 of centers on the points, capped at √2·T.
    in_sample = capped_lower_on_points(points, shares, centers, k, math.sqrt(2) * cap) / math.sqrt(2)
    # Each draw's term is at most this, and so many terms at most this much together.
    most = float(shares.max()) * cap * len(shares)
    in_window = most * least_mean(in_sample / most, len(shares))
    return (in_window - stray_share * cap) / (1 - stray_share)


def least_mean(observed: float, count: int) -> float:
    """Independent terms from 0 to 1, whose expected mean is any less, reach this mean with probability under FAILURE.

    That probability is at most exp(−count × the relative entropy), by Hoeffding's first theorem.
    """
    low, high = 0.0, min(observed, 1 - 1e-12)
    mean, surprise = high, math.log(1 / FAILURE) / count
    for _ in range(_BISECTIONS if mean > 1e-100 else 0):
        middle = (low + high) / 2
        entropy = mean * math.log(mean / middle) + (1 - mean) * math.log((1 - mean) / (1 - middle))
        low, high = (middle, high) if entropy > surprise else (low, middle)
    return low
