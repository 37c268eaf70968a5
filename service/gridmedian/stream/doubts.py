"""What the clock distrusted, in words that name the key or partition, and the jump."""

from typing import NamedTuple

from gridmedian.batch import Batch
from gridmedian.spans import format_length, format_time
from gridmedian.stream.clock.state import Verdict

_WORDING = {
    Verdict.FAR_AHEAD: "{} ahead of its arrival, which is more than max_ahead allows",
    Verdict.AHEAD: "{} ahead of its arrival, so it closes no window early",
    Verdict.DOUBTED: "{} ahead of the clock, which follows only if the tuples after it agree",
    Verdict.STRAY: "{} ahead of the clock, like many before it that the traffic did not follow",
    Verdict.WENT_BACK: "{} behind the clock, which has gone back to it because traffic goes on there",
}


class Doubt(NamedTuple):
    verdict: Verdict
    origin: int
    key: str | None
    partition: int | None
    time: int
    jump: int
    """In milliseconds, and below zero for a jump back."""

    @classmethod
    def of(cls, batch: Batch, row: int, verdict: int, jump: int) -> "Doubt":
        assert batch.time is not None
        key = None if batch.key is None else batch.keys[batch.key[row]]
        partition = None if batch.partition is None else int(batch.partition[row])
        return cls(Verdict(verdict), int(batch.origin[row]), key, partition, int(batch.time[row]), jump)

    @property
    def detail(self) -> str:
        subject = "its time" if self.key is None else f"the time of key {self.key[:100]!r}"
        return f"{subject}, {format_time(self.time)}, is {_WORDING[self.verdict].format(format_length(abs(self.jump)))}"
