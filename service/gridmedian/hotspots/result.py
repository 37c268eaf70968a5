"""What the hot spot engine publishes. schemas/hotspot.avsc documents each field."""

from dataclasses import dataclass
from typing import Any, Literal

Event = Literal["started", "updated", "ended"]


@dataclass(frozen=True)
class Patch:
    position: dict[str, float]
    radius: float
    count: float


@dataclass(frozen=True)
class Hotspot:
    """One event in the life of a hot spot. `HotspotMonitor` makes them.

    >>> event = Hotspot("started", 0, None, 60_000, True, {"x": 3.0}, 0.5, 40.0, 2.0, 60_000, ())
    >>> event.to_record()["position"], event.count / event.expected
    ({'x': 3.0}, 20.0)
    """

    event: Event
    id: int
    key: str | None
    time: int
    """Milliseconds since 1970 UTC: the end of the recent span that was judged."""
    final: bool
    position: dict[str, float]
    radius: float
    count: float
    expected: float
    started: int
    patches: tuple[Patch, ...]
    merged_into: int | None = None

    def to_record(self) -> dict[str, Any]:
        """The Avro record, which is also the JSON line."""
        patches = [vars(patch) | {"position": dict(patch.position)} for patch in self.patches]
        return vars(self) | {"position": dict(self.position), "patches": patches}
