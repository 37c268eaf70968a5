"""How much time a baseline stands for. Times are in ticks."""

import math

import msgspec


class History(msgspec.Struct, frozen=True):
    """As it was at the tick `aged_at`. Both lengths are negative until the first tuple has left the recent span."""

    aged_at: int
    length: float
    """The time that the baseline has seen."""
    faded_length: float
    """That time, faded as the baseline's weights are."""

    def aged(self, now: int, mean_age: float) -> tuple["History", float]:
        """The history at `now`, and the factor by which the baseline fades meanwhile."""
        # A long silence says nothing against the baseline, and may be the error of a clock.
        elapsed = min(now - self.aged_at, mean_age)
        kept = math.exp(-min(elapsed, max(self.faded_length + elapsed, 0)) / mean_age)
        return History(now, self.length + elapsed, kept * (self.faded_length + elapsed)), kept

    def rewound(self, now: int) -> "History":
        return History(min(self.aged_at, now), self.length, self.faded_length)
