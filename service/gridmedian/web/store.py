"""What the result topics hold that is still current. One thread writes to a store, and others read."""

import threading
import unicodedata
from collections import OrderedDict, deque
from dataclasses import dataclass, field

from gridmedian.egress.records import RecordDecoder
from gridmedian.egress.tables import Record, engine_of
from gridmedian.errors import InputError
from gridmedian.stream.engine import Key

MOST_HISTORY = 200
"""Of one key's results."""
_HISTORY_BYTES = 64 << 20
_MOST_SPOTS = 100_000


@dataclass(slots=True)
class _Results:
    """One key's, as they were published. Most are never asked for, so they are decoded only then."""

    finals: deque[bytes] = field(default_factory=deque)
    """Oldest first."""
    preview: bytes | None = None
    """If the newest is not final."""


class ResultStore:
    def __init__(self, decoder: RecordDecoder, most_keys: int, most_history: int = MOST_HISTORY) -> None:
        self._decoder, self._most_keys, self._most_history = decoder, most_keys, most_history
        self._by_key: OrderedDict[Key, _Results] = OrderedDict()
        """The key that was last heard of comes last."""
        self._lock = threading.Lock()
        self._full: set[bytes | None] = set()
        """The Kafka keys whose older messages need not even be glanced at."""

    def add_newer(self, value: bytes) -> None:
        heading = self._decoder.glance(value)
        with self._lock:
            own = self._by_key.pop(heading.key, _Results())
            self._by_key[heading.key] = own
            own.preview = None if heading.final else value
            if heading.final:
                own.finals.append(value)
                while len(own.finals) > self._depth(value):
                    own.finals.popleft()
            if len(self._by_key) > self._most_keys:
                del self._by_key[next(iter(self._by_key))]

    def add_older(self, kafka_key: bytes | None, value: bytes) -> None:
        if kafka_key in self._full:
            return
        heading = self._decoder.glance(value)
        with self._lock:
            if heading.key not in self._by_key and len(self._by_key) < self._most_keys:
                self._by_key[heading.key] = _Results(preview=None if heading.final else value)
                self._by_key.move_to_end(heading.key, last=False)
            own = self._by_key.get(heading.key)
            if own and heading.final and len(own.finals) < self._depth(value):
                own.finals.appendleft(value)
            elif own and heading.final and (kafka_key or heading.key is None):
                self._full.add(kafka_key)

    @property
    def needs_older(self) -> bool:
        """A stream without keys has no others to find."""
        return None not in self._full

    def _depth(self, value: bytes) -> int:
        """The keys share one budget for their history."""
        return min(max(_HISTORY_BYTES // (len(self._by_key) * len(value)), 1), self._most_history)

    def keys(self) -> list[Key]:
        with self._lock:
            return list(self._by_key)

    def has_final(self, key: Key) -> bool:
        return bool((own := self._find(key)) and own.finals)

    def _find(self, key: Key) -> _Results | None:
        """The service composes accented letters, unless it takes keys as bytes."""
        return self._by_key.get(key) or self._by_key.get(key and unicodedata.normalize("NFC", key))

    def current(self, key: Key, with_previews: bool = False) -> bytes | None:
        """The key's last final result or, before one or if asked for, its last preview."""
        with self._lock:
            if (own := self._find(key)) is None:
                return None
            return own.preview if own.preview and (with_previews or not own.finals) else own.finals[-1]

    def history(self, key: Key) -> list[bytes]:
        """Its final results, oldest first, or else its last preview."""
        with self._lock:
            own = self._find(key) or _Results()
            return list(own.finals or filter(None, [own.preview]))


class SpotStore:
    needs_older = True

    def __init__(self, decoder: RecordDecoder) -> None:
        self._decoder = decoder
        self._live: dict[tuple[Key, int], Record] = {}
        self._ended: dict[tuple[Key, int], None] = {}
        """The last few that are known to have ended, so that their older events do not revive them."""

    def _read(self, value: bytes) -> tuple[tuple[Key, int], Record]:
        record = self._decoder.decode(value)
        if engine_of(record) != "hotspots":
            raise InputError("the message is not a hot spot")
        return (record["key"], record["id"]), record

    def add_newer(self, value: bytes) -> None:
        spot, record = self._read(value)
        if record["event"] == "ended":
            self._live.pop(spot, None)
            self._note_ended(spot)
        elif len(self._live) < _MOST_SPOTS or spot in self._live:
            self._live[spot] = record

    def add_older(self, kafka_key: bytes | None, value: bytes) -> None:
        spot, record = self._read(value)
        if record["event"] == "ended" and spot not in self._live:
            self._note_ended(spot)
        elif spot not in self._ended and len(self._live) < _MOST_SPOTS:
            self._live.setdefault(spot, record)

    def _note_ended(self, spot: tuple[Key, int]) -> None:
        self._ended[spot] = None
        if len(self._ended) > _MOST_SPOTS:
            del self._ended[next(iter(self._ended))]

    def current(self) -> list[Record]:
        """Furthest above what was expected first."""
        return sorted(self._live.copy().values(), key=lambda spot: spot["expected"] / spot["count"])
