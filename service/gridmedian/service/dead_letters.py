"""Rejected messages, as records for the dead-letter topic."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gridmedian.batch import Reject
from gridmedian.stream.output import TurnedAway

MAX_DEAD_LETTER_BYTES = 512 << 10
_MAX_KEY_BYTES = _MAX_HEADER_BYTES = _MAX_ITEMS_BYTES = 64 << 10
_HEADER_OVERHEAD_BYTES = 8
Headers = list[tuple[str, bytes | None]]


class DeadLetter(NamedTuple):
    key: bytes | None
    value: bytes
    headers: Headers

    @property
    def nbytes(self) -> int:
        return len(self.key or b"") + len(self.value) + _size(self.headers)


def dead_letters(topic: str, messages: Sequence[Any], rejects: list[Reject]) -> Iterator[DeadLetter]:
    """One letter per message and reason, however many of its tuples share it."""
    groups: dict[tuple[int, str], list[Reject]] = {}
    for reject in rejects:
        groups.setdefault((reject.origin, reject.reason), []).append(reject)
    for (origin, reason), group in sorted(groups.items(), key=lambda pair: pair[0]):
        message = messages[origin]
        key, value = message.key(), message.value() or b""
        facts = {
            "reason": reason,
            "detail": group[0].detail,
            "topic": topic,
            "partition": message.partition(),
            "offset": message.offset(),
            "items": _ranges(sorted(reject.item for reject in group))[:_MAX_ITEMS_BYTES],
            "size": len(value),
        }
        yield DeadLetter(key and key[:_MAX_KEY_BYTES], value[:MAX_DEAD_LETTER_BYTES], _headers(message) + _ours(facts))


def pooled_dead_letter(topic: str, partition: int, turned_away: TurnedAway) -> DeadLetter:
    """Their messages are no longer at hand, so it says only whose they were, and how many."""
    parcel, tuples, reason, cause = turned_away
    facts = {"reason": reason, "detail": cause, "topic": topic, "partition": partition, "tuples": tuples}
    return DeadLetter(None if parcel.key is None else parcel.key.encode(errors="replace"), b"", _ours(facts))


def _ours(facts: Mapping[str, object]) -> Headers:
    return [(f"gridmedian.{name}", str(fact).encode(errors="replace")) for name, fact in facts.items()]


def _headers(message: Any) -> Headers:
    try:
        headers = message.headers() or []
    except (UnicodeDecodeError, SystemError):  # how the client fails on a name that is not UTF-8
        return []
    return headers if _size(headers) <= _MAX_HEADER_BYTES else []


def _size(headers: Headers) -> int:
    return sum(len(name) + len(content or b"") + _HEADER_OVERHEAD_BYTES for name, content in headers)


def _ranges(items: list[int]) -> str:
    """0-3,7"""
    spans: list[list[int]] = []
    for item in items:
        if spans and item <= spans[-1][1] + 1:
            spans[-1][1] = item
        else:
            spans.append([item, item])
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in spans)
