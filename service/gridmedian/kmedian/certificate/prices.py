"""Good Lagrange multipliers λ, called prices. Any prices give a true bound, so single precision is enough."""

import math

import numpy as np
from numpy.typing import NDArray

from gridmedian.arrays import Floats, Ints, summing_kernel
from gridmedian.kmedian.certificate.groups import ALONG, INNER, PRICE, REACH, SHARE

Singles = NDArray[np.float32]

# In units of the cost. A cell with a smaller share than the inverse of this may be undercounted.
MAX_PRICE = 2.0**23

# Each falls geometrically from the first value to the second, as progress goes from 0 to 1.
_TEMPERATURE = (0.2, 0.005)
_STEP = (0.3, 0.03)
_MOMENTUM = 0.6
_LEAST_OPENING = math.log(1e-3)
# Groups are taken in tiles of neighbours. A site ignores a tile that is out of reach even at this times the prices.
_TILE, _HEADROOM = 16, 1.3


def raise_prices(sites: Floats, means: Floats, terms: Floats, k: int, steps: int, start: float, most: float) -> float:
    """Set the PRICE row of `terms` to the best prices for centers on these sites. Returns the largest gain there.

    A group served less than once by k centers bids more, and one served more often bids less, up to `most`. The
    steps go from bold to careful, as their progress goes from `start` to 1.
    """
    return _bid(*_table(sites, means, terms), terms, k, steps, start, most)


@summing_kernel
def _table(sites: Floats, means: Floats, terms: Floats) -> tuple[Singles, Ints, Ints, Ints]:
    """The distances from each site to the groups near it, which come in runs of neighbours.

    Also each run's first group and the group after its last, and where each site's runs and distances start.
    """
    (d, n), count = means.shape, sites.shape[1]
    tiles = -(-n // _TILE)
    low, high, limits = np.full((d, tiles), np.inf), np.full((d, tiles), -np.inf), np.zeros(tiles)
    for i in range(n):
        limits[i // _TILE] = max(
            limits[i // _TILE], _HEADROOM * terms[PRICE, i] + terms[REACH, i] + 4 * terms[INNER, i]
        )
        for j in range(d):
            low[j, i // _TILE], high[j, i // _TILE] = (
                min(low[j, i // _TILE], means[j, i]),
                max(high[j, i // _TILE], means[j, i]),
            )
    runs, squares = np.empty((count * (tiles + 1) // 2, 2), np.int64), np.zeros(n)
    first_runs, offsets = np.zeros(count + 1, np.int64), np.zeros(count + 1, np.int64)
    run, size = 0, 0
    for site in range(count):
        for j in range(d):
            for tile in range(tiles):
                squares[tile] += max(low[j, tile] - sites[j, site], sites[j, site] - high[j, tile], 0.0) ** 2
        for tile in range(tiles):
            if squares[tile] <= limits[tile] ** 2:
                start, stop = tile * _TILE, min((tile + 1) * _TILE, n)
                if run == first_runs[site] or runs[run - 1, 1] != start:
                    runs[run, 0], run = start, run + 1
                runs[run - 1, 1], size = stop, size + stop - start
            squares[tile] = 0.0
        first_runs[site + 1], offsets[site + 1] = run, size
    distances, at = np.empty(size, np.float32), np.uint64(0)
    for site in range(count):
        for run in range(first_runs[site], first_runs[site + 1]):
            first, length = np.uint64(runs[run, 0]), np.uint64(runs[run, 1] - runs[run, 0])
            for j in range(d):
                position = sites[j, site]
                for i in range(length):
                    squares[i] += (means[j, first + i] - position) ** 2
            for i in range(length):
                distances[at + i], squares[i] = math.sqrt(np.float32(squares[i])), 0.0
            at += length
    return distances, runs, first_runs, offsets


@summing_kernel
def _bid(
    distances: Singles,
    runs: Ints,
    first_runs: Ints,
    offsets: Ints,
    terms: Floats,
    k: int,
    steps: int,
    start: float,
    most: float,
) -> float:
    n, count = terms.shape[1], len(offsets) - 1
    singles, velocity, served = np.empty(terms.shape, np.float32), np.zeros(n), np.empty(n, np.float32)
    for i in range(n):
        singles[SHARE, i], singles[PRICE, i], singles[REACH, i] = terms[SHARE, i], terms[PRICE, i], terms[REACH, i]
        singles[ALONG, i], singles[INNER, i] = terms[ALONG, i] ** 2 + 1e-20, terms[INNER, i] ** 2 + 1e-20
    gains, best_bound, best_top = np.empty(count), -np.inf, 0.0
    for step in range(steps):
        top, paid = _site_gains(distances, runs, first_runs, singles, gains), 0.0
        for i in range(n):
            paid += singles[SHARE, i] * singles[PRICE, i]
        if paid - k * top > best_bound:
            best_bound, best_top = paid - k * top, top
            for i in range(n):
                terms[PRICE, i] = min(singles[PRICE, i], most)
        if step + 1 == steps:
            break
        progress = start + (1 - start) * step / (steps - 1)
        temperature = _TEMPERATURE[0] * (_TEMPERATURE[1] / _TEMPERATURE[0]) ** progress
        stride = _STEP[0] * (_STEP[1] / _STEP[0]) ** progress
        opened = _serve(distances, runs, first_runs, offsets, singles, gains, top, temperature, served)
        for i in range(n):
            times = k * max(served[i], 0.0) / max(opened, 1.0)
            velocity[i] = _MOMENTUM * velocity[i] + (1 - _MOMENTUM) * (1 - times) / (1 + times)
            singles[PRICE, i] = min(singles[PRICE, i] * (1 + stride * velocity[i]), most)
    return best_top


@summing_kernel
def _site_gains(distances: Singles, runs: Ints, first_runs: Ints, singles: Singles, gains: Floats) -> float:
    """Fills `gains` and returns the largest. Beyond its reach, a group counts with its inner variance alone."""
    top, at = 1e-30, np.uint64(0)
    shares, prices, along, inner, reach = singles[SHARE], singles[PRICE], singles[ALONG], singles[INNER], singles[REACH]
    for site in range(len(gains)):
        total = np.float32(0)
        for run in range(first_runs[site], first_runs[site + 1]):
            first, length = np.uint64(runs[run, 0]), np.uint64(runs[run, 1] - runs[run, 0])
            for member in range(length):
                i = first + member
                z, wide, narrow = prices[i] - distances[at + member], along[i], inner[i]
                total += shares[i] * (z + np.sqrt(z * z + (wide if z > -reach[i] else narrow)))
            at += length
        gains[site] = total / 2
        top = max(top, float(gains[site]))
    return top


@summing_kernel
def _serve(
    distances: Singles,
    runs: Ints,
    first_runs: Ints,
    offsets: Ints,
    singles: Singles,
    gains: Floats,
    top: float,
    temperature: float,
    served: Singles,
) -> float:
    """Open the sites by a softmax of their gains. Fills in how far each group is served; returns the openings."""
    served[:], opened, prices, along = 0, 0.0, singles[PRICE], singles[ALONG]
    for site in range(len(gains)):
        exponent = (gains[site] / top - 1) / temperature
        if exponent > _LEAST_OPENING:
            half, at = np.float32(math.exp(exponent) / 2), np.uint64(offsets[site])
            opened += 2 * float(half)
            for run in range(first_runs[site], first_runs[site + 1]):
                first, length = np.uint64(runs[run, 0]), np.uint64(runs[run, 1] - runs[run, 0])
                for member in range(length):
                    i = first + member
                    z = prices[i] - distances[at + member]
                    served[i] += half + half * z / np.sqrt(z * z + along[i])
                at += length
    return opened
