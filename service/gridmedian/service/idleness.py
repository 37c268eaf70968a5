"""Which partitions may be left out of the watermark."""

import math
from collections.abc import Callable, Iterable, Mapping

from gridmedian.errors import UnavailableError

_TRUST_SECONDS = 1.0
_WAKE_SECONDS = 5.0
_RETRY_SECONDS = 15.0


class Idleness:
    """A partition is idle when it has no lag and has had no usable tuple for a while. A backlog is not silence."""

    def __init__(
        self, partitions: Iterable[int], after: float, now: float, ends: Callable[[list[int]], dict[int, int]]
    ) -> None:
        self._after, self._ends = after, ends
        self._own = set(partitions)
        self._heard = dict.fromkeys(self._own, now)
        self._confirmed: dict[int, int] = {}
        self._ask_at = -math.inf

    def active(
        self, heard: set[int], waiting: set[int], offsets: Mapping[int, int], now: float, last: set[int] | None = None
    ) -> dict[int, bool]:
        """Of its own partitions.

        `heard` have had usable tuples since the last call, and `waiting` have messages that are not yet read. Where
        other shards read some partitions, `heard` has those too, and `last` are those of the latest arrival: once
        the stream is silent, every shard then keeps the same ones in.
        """
        if (waiting or heard) and now - max(self._heard.values()) >= self._after:
            # When a whole stream wakes, its partitions do so one by one, and the first must not run ahead.
            self._heard = dict.fromkeys(self._heard, now - self._after + min(_WAKE_SECONDS, self._after / 2))
        self._heard |= dict.fromkeys(heard, now)
        # Those heard last stay in, so that silence leaves the watermark where they put it.
        latest = max(self._heard.values())
        if last is None or now - latest < self._after / 2:
            last = {number for number, at in self._heard.items() if at == latest}
        silent = [number for number in sorted(self._own - last - waiting) if now - self._heard[number] >= self._after]
        if silent and now >= self._ask_at:
            # A partition whose broker is out of reach is silent too, so ask.
            try:
                self._confirmed, self._ask_at = self._ends(silent), now + _TRUST_SECONDS
            except UnavailableError:
                self._confirmed, self._ask_at = {}, now + _RETRY_SECONDS
        idle = {number for number in silent if self._confirmed.get(number, math.inf) <= offsets[number]}
        return {number: number not in idle for number in self._own}
