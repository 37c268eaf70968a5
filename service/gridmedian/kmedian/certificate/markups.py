"""One window's prices as a start for the next.

A price itself goes stale as the centers move. Its ratio to the first guess, its markup, carries over.
"""

import msgspec
import numpy as np

from gridmedian.arrays import Floats
from gridmedian.kmedian.search import assign

# Taken whole, they would also bring the last window's noise.
_TRUST = 0.5
_MOST = 4.0


class Markups(msgspec.Struct, frozen=True):
    places: Floats
    """(n, d): the means of the groups that were priced."""
    factors: Floats

    def at(self, means: Floats) -> Floats:
        """For groups with these means (d, n): the factor of the nearest place."""
        factors: Floats = np.clip(self.factors, 1 / _MOST, _MOST) ** _TRUST
        return factors[assign(means, self.places)[0]]

    def scaled(self, origin: Floats, scale: Floats) -> "Markups":
        return Markups((self.places - origin) / scale, self.factors)

    def unscaled(self, origin: Floats, scale: Floats) -> "Markups":
        return Markups(origin + self.places * scale, self.factors)
