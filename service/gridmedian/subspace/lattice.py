"""Each feature's units: from its first values unless later ones refute them. They go on past its range."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gridmedian.arrays import Flags, Floats, Ints, kernel
from gridmedian.errors import SettingsError

REACH = 1 << 30
"""Units are numbered within ±REACH. REACH itself marks a value that is missing, or further out."""
WORD = 64
_LARGEST_BOUND = 1e100
_TAIL = 0.005
# A range does not suit values that spread over less or more than these shares of it.
_SQUEEZED, _SCATTERED = 1 / 25, 8
_MUCH_MORE = 2
_MOST_CREDIT = 100_000


class Located(NamedTuple):
    """Some rows, by feature, padded with missing values to whole words."""

    rows: int
    unit: NDArray[np.int32]
    """(d, padded rows)"""
    offset: Floats
    """(d, padded rows): where in its unit a value lies, from 0 to 1."""
    complete: Flags
    """(d,): no value of the feature is missing."""


@dataclass(frozen=True)
class Lattice:
    units: int
    ranges: Floats
    """(d, 2): the low and high end of units 0 to `units` − 1. NaN until a feature has had a value."""
    credit: Floats
    """(d,): by how many values its range has been borne out. Infinite for given bounds."""

    @classmethod
    def from_bounds(cls, units: int, names: tuple[str, ...], bounds: Mapping[str, tuple[float, float]]) -> Self:
        ranges = np.full((len(names), 2), np.nan)
        for name, (low, high) in bounds.items():
            if name not in names:
                raise SettingsError(f"bounds are given for {name!r}, which is not a feature")
            if not -_LARGEST_BOUND <= low < high <= _LARGEST_BOUND:
                raise SettingsError(f"the bounds of {name!r} must be low < high, both within ±1e100")
            ranges[names.index(name)] = low, high
        return cls(units, ranges, np.where(np.isnan(ranges[:, 0]), 0.0, np.inf))

    def fitted(self, points: Floats) -> tuple["Lattice", list[int]]:
        """After an epoch of these points; and the features whose units they have changed.

        A range gains credit from an epoch that it suits, and loses as much by one that it does not. It is replaced
        once an epoch outweighs its credit. Values that hardly vary say nothing of a range.
        """
        ranges, credit, changed = self.ranges.copy(), self.credit.copy(), []
        for feature in np.flatnonzero(credit < np.inf).tolist():
            values = np.sort(points[:, feature])
            if not (count := int(values.searchsorted(np.nan))):
                continue
            low, high = _bulk(values[:count])
            share = (high - low) / (ranges[feature, 1] - ranges[feature, 0])
            if np.isnan(share) or (share > 0 and count > credit[feature] * _MUCH_MORE):
                ranges[feature], credit[feature] = self._range_of(values[:count]), count if low < high else 0.0
                changed.append(feature)
            elif _SQUEEZED < share < _SCATTERED:
                credit[feature] = min(credit[feature] + count, _MOST_CREDIT)
            elif share > 0:
                credit[feature] -= count
        return Lattice(self.units, ranges, credit), changed

    def _range_of(self, ordered: Floats) -> tuple[float, float]:
        """Least and greatest, but for wild values that would squeeze the rest into one unit."""
        low, high = _bulk(ordered)
        if low < high:
            ordered = ordered[(ordered >= low - (high - low)) & (ordered <= high + (high - low))]
        if ordered[0] < ordered[-1]:
            return ordered[0], ordered[-1]
        width = max(abs(low), 1.0) / self.units
        return low - width / 2, low + width * (self.units - 0.5)

    def locate(self, points: Floats) -> Located:
        shape = points.shape[1], -(-len(points) // WORD) * WORD
        located = Located(len(points), np.full(shape, REACH, np.int32), np.empty(shape), np.ones(shape[0], bool))
        _locate(points, self.ranges, self.units, located.unit, located.offset, located.complete)
        return located

    def value(self, position: Floats | Ints) -> Floats:
        """From (..., d) positions, counted in units, to the input's own scale."""
        low, high = self.ranges.T
        values: Floats = np.where(position == self.units, high, low + (high - low) * position / self.units)
        return values

    @property
    def widths(self) -> Floats:
        widths: Floats = (self.ranges[:, 1] - self.ranges[:, 0]) / self.units
        return widths


def _bulk(ordered: Floats) -> tuple[float, float]:
    """The ends of the values without the most extreme."""
    tail = math.ceil(_TAIL * (len(ordered) - 1))
    return ordered[tail], ordered[-1 - tail]


@kernel
def _locate(
    points: Floats, ranges: Floats, units: int, unit: NDArray[np.int32], offset: Floats, complete: Flags
) -> None:
    for feature in range(points.shape[1]):
        low, high = ranges[feature, 0], ranges[feature, 1]
        for row in range(len(points)):
            value = points[row, feature]
            position = (value - low) * units / (high - low)
            if abs(position) < REACH - 1:
                # The top of the range belongs to the last unit.
                whole = min(np.floor(position), units - 1.0) if value <= high else np.floor(position)
                unit[feature, row] = whole
                offset[feature, row] = position - whole
            else:
                complete[feature] = False
