"""State of format 1, which release 0.1.0 stored, as the parts of today's format. Nothing else knows its layout."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import msgspec
import numpy as np

from gridmedian.batch import Batch
from gridmedian.errors import DamagedStateError
from gridmedian.ingest.schema import QUORUM, Schema
from gridmedian.ingest.time_units import may_pass_1970
from gridmedian.kmedian.frame import Frame
from gridmedian.kmedian.model import StoredModel
from gridmedian.kmedian.panes import Block, Chunk
from gridmedian.kmedian.scoring import StoredDistances
from gridmedian.kmedian.summary import Published
from gridmedian.spans import parse_span
from gridmedian.stream.calendar import Calendar, Run
from gridmedian.stream.clock.clock import StoredClock
from gridmedian.stream.clock.state import HOUR, NEW_JUMP, NEW_PARTITION, NEW_STREAM, UNSET
from gridmedian.stream.event_time import StoredTime
from gridmedian.stream.keys import KEY, StoredKey
from gridmedian.stream.parts import Name, Part, blaming, decode_name, encode_part, spell, unpack_array
from gridmedian.stream.pipeline import HEAD, Head, Pipeline

OWNER_KEY = b'["shard"]'
_VERSION = b"\x01"
_KEY_STARTS = (b'["shard"', b'["held"', b'["pipeline"', b'["key"', b'["library"')
# No time zone is this far ahead of UTC.
_SURELY_FUTURE = 24 * HOUR
_SURELY_STUCK_REJECTS = 100


class HeldMessage(NamedTuple):
    partition: int
    offset: int
    key: bytes | None
    value: bytes
    size: int
    headers: list[tuple[str, bytes | None]]


@dataclass
class Migrated:
    encoded: dict[Name, bytes] = field(default_factory=dict)
    """The pipeline's parts."""
    owner: dict[str, Any] = field(default_factory=dict)
    """The part `shard` of a service, or `library` of a file."""
    held: Batch | None = None
    """Tuples that were waiting for votes on their time, and are in no window yet."""
    held_messages: list[HeldMessage] = field(default_factory=list)
    """In a service, which `held.origin` then points into."""


@dataclass
class _Signs:
    """What the keys' parts show of how the stream has gone."""

    last_accepted: int = -1
    tuples_in_models: int = 0
    published_ends: list[int] = field(default_factory=list)

    def note(self, part: Part) -> None:
        if isinstance(part, StoredKey):
            self.last_accepted = max(self.last_accepted, part.last_seen)
        elif isinstance(part, StoredModel):
            self.tuples_in_models += part.tuples
        elif isinstance(part, Published):
            self.published_ends.append(part.window_end)

    def show_only_late_traffic(self, tuples: int) -> bool:
        """The last tuples were all rejected, and the models have less behind them, or no result since the jump."""
        rejected = tuples - 1 - self.last_accepted
        return rejected >= _SURELY_STUCK_REJECTS and (rejected > self.tuples_in_models or not self.published_ends)


def is_format_1(key: bytes) -> bool:
    """No key of a later format starts like these."""
    return key.startswith(_KEY_STARTS)


def schema_of_format_1(pipeline: Pipeline) -> Schema:
    """It stored none. Plain times were milliseconds, and a key kept the spelling that it came with."""
    is_normal = all(unicodedata.is_normalized("NFC", key or "") for key in pipeline)
    passes_1970 = may_pass_1970(np.array([pipeline.status().event_time or 0]), "ms")
    return Schema(pipeline.names, QUORUM, time_unit="ms", passes_1970=passes_1970, has_exact_keys=not is_normal)


def migrate(records: dict[bytes, bytes], now: int) -> Migrated:
    """Empties `records`."""
    migrated, head, signs = Migrated(), None, _Signs()
    subspaces: dict[Any, dict[str, np.ndarray]] = {}
    messages: dict[int, HeldMessage] = {}
    for name, value in _decoded(records):
        with blaming(name):
            if name[0] in ("shard", "library"):
                migrated.owner = dict(value)
            elif name[0] == "held":
                messages[name[1]] = msgspec.convert(value, HeldMessage)
            elif name[0] == "pipeline":
                head = dict(value)
            elif name[2] == "subspace":
                subspaces.setdefault(name[1], {})[name[3]] = value
            else:
                rest, part = _key_part(name[2:], value)
                migrated.encoded[KEY, name[1], *rest] = encode_part(part)
                signs.note(part)
    while subspaces:
        key, arrays = subspaces.popitem()
        with blaming(("key", key, "subspace")):
            migrated.encoded |= {(KEY, key, "subspace", *name): encode_part(part) for name, part in _subspace(arrays)}
    if not migrated.owner:
        raise DamagedStateError(f"its record {spell(('shard',))} is missing")
    if head is None and (migrated.encoded or migrated.owner.get("has_models")):
        raise DamagedStateError(f"its record {spell(('pipeline',))} is missing")
    if head is not None:
        with blaming(("pipeline",)):
            time = head["clock"] and _time(head, signs, now)
            new = Head(head["settings"], tuple(head["features"]), head["tuples"], head["first_free_id"], None, time)
            migrated.encoded[HEAD] = encode_part(new)
            if held := head["clock"] and head["clock"][3]:
                names, points, origin, item, times, weight, key, keys, _ = held
                if "offsets" in migrated.owner:
                    numbers, origin = np.unique(origin, return_inverse=True)
                    migrated.held_messages = [messages[number] for number in numbers.tolist()]
                migrated.held = Batch(tuple(names), points, origin, item, times, weight, key, keys)
    return migrated


def read_owner(value: bytes) -> Any:
    """The part `shard`, by itself."""
    [(_, shard)] = _decoded({OWNER_KEY: value})
    return shard


def _decoded(records: dict[bytes, bytes]) -> Iterator[tuple[Name, Any]]:
    for key in [key for key in records if key.endswith(b"]")]:
        chunks = [records.pop(key)]
        for place in count(1):
            if (chunk := records.pop(b"%s#%d" % (key, place), None)) is None:
                break
            chunks.append(chunk)
        with blaming(name := decode_name(key)):
            if not chunks[0].startswith(_VERSION):
                raise ValueError("another version")
            value = msgspec.msgpack.decode(memoryview(b"".join(chunks))[1:], ext_hook=unpack_array)
        yield name, value
    if records:
        raise DamagedStateError(f"a record before {min(records)[:200].decode(errors='replace')} is missing")


def _key_part(name: Name, value: Any) -> tuple[Name, Part]:
    match name:
        case ("seen",):
            return (), StoredKey(int(value))
        case ("model",):
            tuples, _first_open, next_id, wanted, depths, is_uneven = value
            return ("kmedian", "head"), StoredModel(tuples, next_id, wanted, depths, is_uneven, coarseness=0)
        case ("inbox", _):
            return ("kmedian", *name), Chunk(value)
        case ("frame",):
            return ("kmedian", *name), Frame(*value)
        case ("last",):
            return ("kmedian", *name), Published(*value)
        case ("distances",):
            return ("kmedian", *name), StoredDistances(*value)
    return ("kmedian", *name), Block(*value)


def _subspace(arrays: dict[str, np.ndarray]) -> Iterator[tuple[Name, Part]]:
    from gridmedian.subspace.model import WARM_UP_ROWS, StoredSubspace, waiting_parts
    from gridmedian.subspace.tree import StoredTree

    def columns(prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

    (rows, next_id), (epochs, pressure, reached) = arrays["counters"].tolist(), arrays["progress"].tolist()
    own = {name: arrays[name] for name in ("ranges", "ids", "boxes", "last_seen")}
    credit = np.where(arrays["flat"] | np.isnan(arrays["ranges"][:, 0]), 0.0, min(rows, WARM_UP_ROWS))
    yield ("head",), StoredSubspace(rows=rows, next_id=next_id, tree_memory=None, credit=credit, **own)
    slow, fast, fast_squared = arrays["weights"].tolist()
    tree = StoredTree(columns("block_"), columns("node_"), slow, fast, fast_squared, epochs, pressure, bool(reached))
    yield ("tree",), tree
    yield from waiting_parts(arrays["waiting"]).items()


def _time(head: dict[str, Any], signs: _Signs, now: int) -> StoredTime:
    """Format 1 knows only that the windows before `first_open` are closed, and not which were published.

    Where its clock is plainly stuck in the future, those between the real traffic and the clock can reopen.
    """
    mark, rows = head["clock"][:2]
    clocks, last_times = rows[:, 0], rows[:, 2]
    calendar = Calendar(parse_span(head["settings"]["window"]).length, parse_span(head["settings"]["step"]).length)
    start, stop = calendar.first_open, head["first_open"]
    published = [Run(start, stop)] if mark != UNSET else []
    stream, partitions = NEW_STREAM.copy(), NEW_PARTITION.repeat(len(rows))
    left_behind = [time for time in last_times.tolist() if UNSET < time < calendar.start(stop)]
    if mark > now + _SURELY_FUTURE or (left_behind and signs.show_only_late_traffic(head["tuples"])):
        # The window after the last good tuple's may have been published as empty, and no later one.
        stream["left_at"] = left_at = max(left_behind, default=now)
        unused = left_at // calendar.step + 2
        wrongly_published = [calendar.first_ending_after(end - 1) for end in signs.published_ends]
        published = [Run(start, unused), Run(max(min([stop, *wrongly_published]), unused), stop)]
    if mark != UNSET:
        stream["time"], stream["watermark"] = mark, calendar.end(stop - 1)
    stream["tuples"] = stream["tuples_then"] = head["tuples"]
    partitions["time"] = clocks
    jumps = NEW_JUMP.repeat(len(rows))
    clock = StoredClock(stream, partitions, jumps, jumps)
    return StoredTime(clock, stop if mark != UNSET else start, [run for run in published if run.start < run.stop])
