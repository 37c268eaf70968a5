"""Keeping the models within max_keys and max_memory: first coarser models, then no new keys, then no growth."""

import heapq
import sys
from collections.abc import Callable, Iterator

from gridmedian.stream.keys import Entry, KeyTable
from gridmedian.stream.settings import StreamParameters

# Shares of max_memory.
_REFINE_BELOW = 0.4
_COARSEN_DOWN_TO, _COARSEN_ABOVE = 0.7, 0.8
_NO_NEW_KEYS_ABOVE = 0.9
_NO_GROWTH_ABOVE = 0.98
_STRIDE = 0.01
# What one tuple can add at most: a new key, with a pane.
_MOST_BYTES_PER_TUPLE = 5000


class MemoryGuard:
    def __init__(self, settings: StreamParameters, keys: KeyTable) -> None:
        self._settings, self._keys, self._limit = settings, keys, settings.max_memory * 1e6
        self._coarsest_bytes = 0.0
        """What the models held when none could get coarser, as long as they have not shrunk since."""
        self._most_keys = sys.maxsize
        """Lowered when keys are retired for room, or they would come straight back and push out others."""

    @property
    def has_plenty(self) -> bool:
        return self._keys.nbytes < _REFINE_BELOW * self._limit

    @property
    def is_full(self) -> bool:
        return self._keys.nbytes > _NO_GROWTH_ABOVE * self._limit

    @property
    def safe_tuples(self) -> int:
        """How many may be added before the models are looked at again."""
        headroom = max(_NO_NEW_KEYS_ABOVE * self._limit - self._keys.nbytes, _STRIDE * self._limit)
        return max(int(headroom // _MOST_BYTES_PER_TUPLE), 1)

    def refusal(self, entry: Entry | None, is_timed: bool) -> str | None:
        """Why there is no room for the tuples of this key, which has no entry if it is new."""
        settings, keys = self._settings, self._keys
        if entry:
            # Time windows free their memory as they close. Other models never would, and are retired instead.
            if is_timed and self.is_full:
                return f"max_memory ({settings.max_memory:g} MB) is used up, with every model at its coarsest"
        elif len(keys.entries) >= settings.max_keys:
            return f"a new key, and max_keys ({settings.max_keys:,}) is reached"
        elif keys.nbytes > _NO_NEW_KEYS_ABOVE * self._limit or len(keys.entries) >= self._most_keys:
            return f"a new key, and max_memory ({settings.max_memory:g} MB) is reached"
        return None

    def keys_to_retire(self, may_retire: Callable[[Entry], object]) -> Iterator[Entry]:
        """While the models are full, the keys that were seen longest ago. One always stays."""
        entries = self._keys.entries
        if self.is_full:
            for entry in sorted(filter(may_retire, entries.values()), key=lambda entry: entry.last_seen)[:-1]:
                if self.is_full:
                    yield entry
                    self._most_keys = len(entries)
        elif self.has_plenty:
            self._most_keys = sys.maxsize

    def coarsen(self) -> Iterator[None]:
        """Near the limit, make the largest models coarser, one a step."""
        keys = self._keys
        self._coarsest_bytes = min(self._coarsest_bytes, keys.nbytes)
        if keys.nbytes <= max(_COARSEN_ABOVE * self._limit, self._coarsest_bytes + _STRIDE * self._limit):
            return
        largest = [(-entry.nbytes, place, entry) for place, entry in enumerate(keys.in_order())]
        heapq.heapify(largest)
        while largest and keys.nbytes > _COARSEN_DOWN_TO * self._limit:
            _, place, entry = heapq.heappop(largest)
            if sum(model.coarsen() for model in entry.models.values()):
                keys.touch(entry)
                heapq.heappush(largest, (-entry.nbytes, place, entry))
                yield
        self._coarsest_bytes = 0 if largest else keys.nbytes
