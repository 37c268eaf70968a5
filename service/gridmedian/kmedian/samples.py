"""Small samples of raw rows, and what they show: each feature's usual range, and which features matter.

Cells cannot show these, since a lattice in the wrong scale hides the very spread that would correct it.
"""

import numpy as np

from gridmedian.arrays import Floats, inlined, kernel, summing_kernel
from gridmedian.grid.cells import as_cells
from gridmedian.kmedian import strays

SAMPLE = 1024
_TRIMMED_SHARE = 0.005
_ROWS_PER_TRIMMED, _FEW_TRIMMED = 32, 3
_LEAST_TO_TRIM = 8
# A value this many times farther than any other is no position of a switch.
_NO_SWITCH = 100
_CORE_SAMPLE = 128
# A sample may show more strays than the window has.
_SAMPLING_MARGIN = 0.075
_PICKS = np.arange(2 * SAMPLE)
# Each somewhere in [pick, pick + 1), irregularly, so that a stream that takes turns cannot fool a sample.
_JITTERED = _PICKS + (_PICKS * _PICKS * 40503 + _PICKS * 7919) % 65521 / 65521


@kernel
def thin(earlier: Floats, earlier_count: int, rows: Floats, size: int) -> Floats:
    """A sample of the rows and of the tuples behind an earlier sample, weighted to stand for them all."""
    total = earlier_count + len(rows)
    sample = np.empty((min(size, total), rows.shape[1]))
    stride = total / len(sample)
    for pick in range(len(sample)):
        place = int(_JITTERED[pick] * stride) - earlier_count
        old = (place + earlier_count) * len(earlier) // earlier_count if place < 0 else 0
        for j in range(rows.shape[1]):
            sample[pick, j] = earlier[old, j] if place < 0 else rows[place, j]
        sample[pick, 0] *= stride * len(earlier) / earlier_count if place < 0 else stride
    return sample


@summing_kernel
def _by_weight(rows: Floats) -> Floats:
    """(d, size): rows in proportion to their weight."""
    d, size, total = rows.shape[1] - 2, min(len(rows), SAMPLE), 0.0
    for i in range(len(rows)):
        total += rows[i, 0]
    sample, i, passed = np.empty((d, size)), -1, 0.0
    stride = total / size
    for pick in range(size):
        while passed <= stride * _JITTERED[pick] and i + 1 < len(rows):
            i += 1
            passed += rows[i, 0]
        for j in range(d):
            sample[j, pick] = rows[i, 1 + j]
    return sample


@kernel
def _least(values: Floats, sign: float, rank: int) -> float:
    """The least of sign × values once `rank` lesser ones are set aside."""
    least, worst = np.full(rank + 1, np.inf), np.inf
    for i in range(len(values)):
        value = sign * values[i]
        if value < worst:
            place = rank
            while place > 0 and value < least[place - 1]:
                least[place] = least[place - 1]
                place -= 1
            least[place] = value
            worst = least[rank]
    return float(worst)


def usual_range(rows: Floats) -> tuple[Floats, Floats]:
    """Each feature's low end and span, leaving out values that are more than the bulk's width beyond it."""
    return _range(_by_weight(rows), rows)


def sound_range(sample: Floats, rules: strays.Rules, cells: Floats, rows: Floats, tuples: int) -> tuple[Floats, Floats]:
    """The usual range of these cells and rows, without their strays.

    The sample shows where there may be strays. Only all the tuples can tell those from a small cluster.
    """
    picks = _by_weight(sample)
    low, span = _range(picks, sample)
    if not rules.budget:
        return low, span
    core_low, core_high = _core(picks, rules.budget + _SAMPLING_MARGIN)
    if not _has_tails(low, span, core_low, core_high):
        return low, span
    # The core grows over all that no gap parts from it.
    strays.beyond_gap(_as_cells(picks), core_low, core_high, rules.scale, rules.least_width, rules.radius)
    if not _has_tails(low, span, core_low, core_high):
        return low, span
    cells = np.concatenate((cells, as_cells(rows)))
    if (labels := strays.label_far(cells, core_low, core_high, rules, tuples)) is None:
        return low, span
    kept = cells.compress(labels == strays.KEPT, axis=0)[:, 1 : 1 + len(low)]
    is_kept = (
        (np.minimum(kept.min(axis=0), core_low) <= picks.T) & (np.maximum(kept.max(axis=0), core_high) >= picks.T)
    ).all(axis=1)
    return _range(picks.compress(is_kept, axis=1), sample) if is_kept.any() else (low, span)


@kernel
def _core(sample: Floats, share: float) -> tuple[Floats, Floats]:
    """Each feature's values without this share at either end."""
    d, size = sample.shape
    lows, highs = np.empty(d), np.empty(d)
    values = np.empty(min(size, _CORE_SAMPLE))
    for j in range(d):
        for pick in range(len(values)):
            values[pick] = sample[j, int(_JITTERED[pick] * size / len(values))]
        lows[j], highs[j] = _trimmed(values, int(share * len(values)))
        if lows[j] == highs[j]:
            other = _far_but_usual(sample[j], lows[j])
            lows[j], highs[j] = min(lows[j], other), max(highs[j], other)
    return lows, highs


@kernel
def _has_tails(low: Floats, span: Floats, core_low: Floats, core_high: Floats) -> bool:
    """Whether the range reaches far beyond the core."""
    for j in range(len(low)):
        margin = strays.GAP * (core_high[j] - core_low[j])
        if low[j] < core_low[j] - margin or low[j] + span[j] > core_high[j] + margin:
            return True
    return False


@summing_kernel
def _trimmed(values: Floats, rank: int) -> tuple[float, float]:
    """The ends once `rank` values are set aside at each. For so few, comparing all pairs beats a sort's branches."""
    low, high = -np.inf, np.inf
    for i in range(len(values)):
        below = above = 0
        for other in range(len(values)):
            below += values[other] < values[i]
            above += values[other] > values[i]
        low = max(low, values[i] if below <= rank else -np.inf)
        high = min(high, values[i] if above <= rank else np.inf)
    return low, high


@kernel
def _far_but_usual(values: Floats, flat: float) -> float:
    """Of a feature that nearly always has one value, such as rain: its second farthest, as the farthest may be a code.

    With fewer than three other values it is likely a switch, and this is the farthest.
    """
    first = second = third = flat
    for value in values:
        if abs(value - flat) > abs(first - flat):
            first, second, third = value, first, second
        elif abs(value - flat) > abs(second - flat) and value != first:
            second, third = value, second
        elif abs(value - flat) > abs(third - flat) and value != first and value != second:
            third = value
    if second == flat:
        return first if abs(first - flat) <= _flat_margin(flat) else flat
    return first if third == flat and abs(first - flat) < _NO_SWITCH * abs(second - flat) else second


@inlined
def _flat_margin(value: float) -> float:
    return strays.GAP * strays.FLAT_WIDTH * abs(value) or np.inf


@kernel
def _as_cells(sample: Floats) -> Floats:
    """With only their means."""
    d, size = sample.shape
    cells = np.zeros((size, 1 + d))
    for pick in range(size):
        for j in range(d):
            cells[pick, 1 + j] = sample[j, pick]
    return cells


@kernel
def _range(sample: Floats, rows: Floats) -> tuple[Floats, Floats]:
    d, size = sample.shape
    trimmed = max(int(size * _TRIMMED_SHARE), min(size // _ROWS_PER_TRIMMED, _FEW_TRIMMED), 1)
    lows, spans = np.empty(d), np.empty(d)
    for j in range(d):
        low = high = sample[j, 0]
        if size >= _LEAST_TO_TRIM:
            low, high = _least(sample[j], 1.0, trimmed), -_least(sample[j], -1.0, trimmed)
        margin = high - low or _flat_margin(low)
        floor, ceiling = low - margin, high + margin
        for i in range(len(rows)):
            if floor <= rows[i, 1 + j] <= ceiling:
                low, high = min(low, rows[i, 1 + j]), max(high, rows[i, 1 + j])
        lows[j], spans[j] = low, _span(low, high)
    return lows, spans


@inlined
def _span(low: float, high: float) -> float:
    """A span within rounding of the values is flat, and scaling it up would cluster noise."""
    return high - low if high - low > max(1e-13 * abs(low), 1e-50) else 0.0


@kernel
def unflatten(low: Floats, span: Floats, cells: Floats, rows: Floats) -> None:
    """Give a feature that is flat in a sample the range that it has in the whole window."""
    for j in range(len(low)):
        if span[j] == 0:
            least = most = low[j]
            for items in (cells, rows):
                for i in range(len(items)):
                    if abs(items[i, 1 + j] - low[j]) <= _flat_margin(low[j]):
                        least, most = min(least, items[i, 1 + j]), max(most, items[i, 1 + j])
            low[j], span[j] = least, _span(least, most)


@summing_kernel
def explained_variance(rows: Floats, origin: Floats, unit: Floats) -> Floats:
    """Per feature: its own variance, plus what a line through it explains of the others', weighted up."""
    sample = _by_weight(rows)
    d, size = sample.shape
    for j in range(d):
        mean = 0.0
        for i in range(size):
            sample[j, i] = min(max((sample[j, i] - origin[j]) / unit[j], -1.0), 2.0)
            mean += sample[j, i] / size
        for i in range(size):
            sample[j, i] -= mean
    own, others = np.zeros(d), np.zeros(d)
    for j in range(d):
        for other in range(j + 1):
            product = 0.0
            for i in range(size):
                product += sample[j, i] * sample[other, i]
            if other == j:
                own[j] = product
            else:
                others[j] += product**2
                others[other] += product**2
    for j in range(d):
        own[j] += 4 * others[j] / own[j] if own[j] > 0 else 0.0
    return own
