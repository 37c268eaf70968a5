"""The proof: an upper bound on the gain of any one center, by branch and bound on boxes.

A group's part in the gain at y is its share of S(z, along), where z = λ − ‖μ − y‖ and S(z, σ) = (z + √(z² + σ²)) / 2,
or of S(z + reach, inner) if that is less. S is convex and increasing.
"""

import heapq
import math

import numpy as np
from numpy.typing import NDArray

from gridmedian.arrays import Floats, inlined, kernel, summing_kernel
from gridmedian.kmedian.certificate.groups import ALONG, INNER, PRICE, REACH, SHARE

# Keeps divisions finite where a square underflows. Far below the rounding allowance, as the cost is about 1.
_TINY = 1e-100
# What a box costs beside its groups, in groups.
_BOX_WORK = 32
_MOST_LISTED = 2**22
# A shorter list of groups is made only if it is at most this share of the last.
_WORTH_LISTING = 0.8

# A group is absorbed into a box's plane once its own plane is within this many tolerances of it.
_SLACK_SHARE = 1.5
# Either form of a term is a bound. The second is the less from about this many reaches out.
_WELL_BEYOND = 1.2

# The rows of the scratch space, with a column for each group. `box_gain` leaves each group's plane in them.
_SQUARE, _SWAY, _GAP = _SLACK, _HEIGHT, _PULL = range(3)


@inlined
def _smoothed(z: float, deviation: float) -> float:
    return 0.5 * (z + math.sqrt(z * z + deviation * deviation))


@inlined
def _term(z: float, along: float, inner: float, reach: float) -> float:
    is_beyond = z < -_WELL_BEYOND * reach
    return _smoothed(z + reach if is_beyond else z, inner if is_beyond else along)


@summing_kernel
def box_gain(means: Floats, terms: Floats, n: int, box: Floats, plane: Floats, scratch: Floats) -> tuple[float, float]:
    """The gain at the middle of `box` (2, d: middle, half widths), and a bound on it over the whole box.

    It comes of the first n groups, and of a `plane`: its slope on each axis, then its height at the middle.
    Distance is at least its tangent at the middle, and S at most its chord over the tangent's range. So each
    term is below a plane too, slopes cancel between groups, and the excess shrinks with the square of the box.
    """
    d, diagonal = len(means), 0.0
    for i in range(n):
        scratch[_SQUARE, i] = scratch[_SWAY, i] = scratch[_GAP, i] = 0.0
    for axis in range(d):
        middle, half = box[0, axis], box[1, axis]
        diagonal += half * half
        for i in range(n):
            offset = abs(means[axis, i] - middle)
            scratch[_SQUARE, i] += offset * offset
            scratch[_SWAY, i] += offset * half
            scratch[_GAP, i] += max(offset - half, 0.0) ** 2
    gain = bound = flat_bound = plane[d]
    for i in range(n):
        distance = math.sqrt(scratch[_SQUARE, i])
        inverse = 1.0 / (distance + _TINY)
        z, sway, along = terms[PRICE, i] - distance, scratch[_SWAY, i] * inverse, terms[ALONG, i]
        nearest, reach, inner = terms[PRICE, i] - math.sqrt(scratch[_GAP, i]), terms[REACH, i], terms[INNER, i]
        root = 0.5 * (math.sqrt((z + sway) ** 2 + along * along) + math.sqrt((z - sway) ** 2 + along * along))
        chord = 0.5 * (z + root)
        flat, at_middle = _term(nearest, along, inner, reach), _term(z, along, inner, reach)
        slope, value = chord / (root + _TINY) if chord < flat else 0.0, min(chord, flat)
        gain += terms[SHARE, i] * min(at_middle, value)
        flat_bound += terms[SHARE, i] * flat
        bound += terms[SHARE, i] * value
        scratch[_SLACK, i] = value - at_middle + slope * diagonal * inverse / 2
        scratch[_HEIGHT, i], scratch[_PULL, i] = terms[SHARE, i] * value, terms[SHARE, i] * slope * inverse
    for axis in range(d):
        middle, tilt = box[0, axis], plane[axis]
        for i in range(n):
            tilt += scratch[_PULL, i] * (means[axis, i] - middle)
        bound += abs(tilt) * box[1, axis]
        flat_bound += abs(plane[axis]) * box[1, axis]
    return gain, min(bound, flat_bound)


@summing_kernel
def _absorb(means: Floats, n: int, box: Floats, scratch: Floats, most_slack: float, plane: Floats) -> None:
    """Add to the plane the groups whose own plane, as `box_gain` left it, is within `most_slack` of them."""
    d, height = len(means), 0.0
    for i in range(n):
        height += scratch[_HEIGHT, i] if scratch[_SLACK, i] <= most_slack else 0.0
    plane[d] += height
    for axis in range(d):
        middle, tilt = box[0, axis], 0.0
        for i in range(n):
            pull = scratch[_PULL, i] * (means[axis, i] - middle)
            tilt += pull if scratch[_SLACK, i] <= most_slack else 0.0
        plane[axis] += tilt


@kernel
def bound_gain(
    means: Floats, terms: Floats, best_gain: float, tolerance: float, work: int
) -> tuple[float, Floats, Floats]:
    """A bound on the gain anywhere; and the middle of each box visited, with the gain there.

    It stops within `tolerance` of a known gain, or after about `work` evaluations of a group. A plane that is good
    enough for a box holds for all the boxes inside it, so each box lists only the groups that still need a look.
    """
    d, n = means.shape
    most = 3 + work // (2 * _BOX_WORK)
    boxes, planes, gains = np.empty((most, 2, d)), np.empty((most, d + 1)), np.empty(most)
    listed, spans = np.empty(n + min(work, _MOST_LISTED) + n, np.uint32), np.empty((most, 2), np.int64)
    own_means, own_terms, scratch = np.empty((d, n)), np.empty((len(terms), n)), np.empty((3, n))
    for i in range(n):
        listed[i] = i
    for axis in range(d):  # Moving a center into the means' bounding box brings it nearer to all of them.
        low, high = means[axis].min(), means[axis].max()
        boxes[0, 0, axis], boxes[0, 1, axis], planes[0, axis] = (low + high) / 2, (high - low) / 2, 0.0
    planes[0, d], spans[0, 0], spans[0, 1] = 0.0, 0, n
    gains[0], bound = box_gain(means, terms, n, boxes[0], planes[0], scratch)
    queue, used, filled, gathered, dropped = [(-bound, 0)], 1, n, -1, 0.0
    while len(queue) and work > 0 and used + 2 <= most and -queue[0][0] > best_gain + tolerance:
        negated, parent = heapq.heappop(queue)
        first, count = spans[parent, 0], spans[parent, 1]
        if first != gathered or count == 0:
            _gather(means, listed, first, count, own_means)
            _gather(terms, listed, first, count, own_terms)
            gathered = first if count else -1
        for side in (-1.0, 1.0):
            box, plane = boxes[used], planes[used]
            _halve(boxes[parent], planes[parent], side, box, plane)
            gains[used], bound = box_gain(own_means, own_terms, count, box, plane, scratch)
            bound, best_gain, work = min(bound, -negated), max(best_gain, gains[used]), work - count - _BOX_WORK
            if bound <= best_gain + tolerance:
                dropped = max(dropped, bound)
            else:
                spans[used, 0], spans[used, 1], left = first, count, 0
                for i in range(count if filled + count < len(listed) else 0):
                    listed[filled + left] = listed[first + i]
                    left += scratch[_SLACK, i] > _SLACK_SHARE * tolerance
                if filled + count < len(listed) and left <= _WORTH_LISTING * count:
                    _absorb(own_means, count, box, scratch, _SLACK_SHARE * tolerance, plane)
                    spans[used, 0], spans[used, 1], filled = filled, left, filled + left
                heapq.heappush(queue, (-bound, used))
            used += 1
    return max(dropped, -queue[0][0]) if len(queue) else dropped, boxes[:used, 0], gains[:used]


@inlined
def _gather(rows: Floats, listed: NDArray[np.uint32], first: int, count: int, out: Floats) -> None:
    for row in range(len(rows)):
        for i in range(count):
            out[row, i] = rows[row, listed[np.uint64(first + i)]]


@inlined
def _halve(whole: Floats, whole_plane: Floats, side: float, box: Floats, plane: Floats) -> None:
    """Across its widest axis. The plane's height is then that at the new middle."""
    d, widest = whole.shape[1], 0
    for axis in range(d):
        box[0, axis], box[1, axis], plane[axis] = whole[0, axis], whole[1, axis], whole_plane[axis]
        if whole[1, axis] > whole[1, widest]:
            widest = axis
    box[1, widest] *= 0.5
    box[0, widest] += side * box[1, widest]
    plane[d] = whole_plane[d] + plane[widest] * (box[0, widest] - whole[0, widest])


@summing_kernel
def largest_gain_on_means(means: Floats, shares: Floats, prices: Floats) -> float:
    """The largest Σ wᵢ (λᵢ − ‖μᵢ − y‖)₊ with y on a mean."""
    d, n = means.shape
    squares = np.zeros(n)
    largest = 0.0
    for site in range(n):
        for axis in range(d):
            position, row = means[axis, site], means[axis]
            for i in range(n):
                squares[i] += (row[i] - position) ** 2
        gain = 0.0
        for i in range(n):
            gain += shares[i] * max(prices[i] - math.sqrt(squares[i]), 0.0)
            squares[i] = 0.0
        largest = max(largest, gain)
    return largest
