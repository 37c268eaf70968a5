"""How a message says which schema wrote it."""

from collections.abc import Callable
from typing import NamedTuple
from uuid import UUID

import numpy as np

from gridmedian.arrays import Bytes, Ints, kernel
from gridmedian.batch import Reason, Reject
from gridmedian.errors import InputError
from gridmedian.ingest.messages.registry import Registered, Registry
from gridmedian.ingest.packing import Packed, pack

Values = list[bytes | None]
Headers = Callable[[int], list[tuple[str, bytes]] | None]

MAX_MESSAGE_BYTES = 2**24
CONFLUENT_MARKER, CONFLUENT_PREFIX_BYTES = b"\x00", 5
SINGLE_OBJECT_MARKER, SINGLE_OBJECT_PREFIX_BYTES = b"\xc3\x01", 10
SCHEMA_HEADER = "__value_schema_id"
_GUID_MARKER, _GUID_PREFIX_BYTES = b"\x01", 17
_GLUE_STARTS, _GLUE_PREFIX_BYTES = (b"\x03\x00", b"\x03\x05"), 18
_LONGEST_PREFIX = 32

# In place of an entry.
TOMBSTONE, TOO_LARGE, UNKNOWN = -1, -2, -3


class Framed(NamedTuple):
    bodies: Packed
    entries: Ints
    """For each message, what its parser calls its schema."""
    causes: dict[int, str]
    """For each that is UNKNOWN."""

    def reject(self, index: int, value: bytes, format: str, has_registry: bool) -> Reject:
        if self.entries[index] == TOO_LARGE:
            return too_large(index, value)
        return Reject(index, Reason.UNDECODABLE, self.causes[index] + likely_cause(value, format, has_registry))


class Framing:
    """Finds each message's schema and body. A kernel matches the prefixes that have been seen before."""

    def __init__(
        self,
        registry: Registry | None,
        plan: Callable[[Registered, tuple[int, ...]], int],
        bare_entry: int = UNKNOWN,
        has_indexes: bool = False,
    ) -> None:
        """`plan` gives a schema's entry. With `has_indexes`, the id is followed by a message's place in the schema."""
        self._registry, self._plan, self._bare_entry, self._has_indexes = registry, plan, bare_entry, has_indexes
        self._known: dict[bytes, int] = {}
        self._prefixes = np.empty((0, 2 + _LONGEST_PREFIX), np.int64)
        self.has_seen_header = False
        """A body behind a header can start like a prefix, so once headers are in use they come first."""

    def trust(self, prefix: bytes, entry: int) -> None:
        if prefix not in self._known and len(prefix) <= _LONGEST_PREFIX:
            self._known[prefix] = entry
            self._prefixes = np.vstack((self._prefixes, [entry, len(prefix), *prefix.ljust(_LONGEST_PREFIX)]))

    def split(self, values: Values, headers: Headers | None) -> Framed:
        packed = pack(values)
        starts, entries = _match_prefixes(*packed, self._prefixes, self._bare_entry)
        framed = Framed(Packed(packed.buffer, starts, packed.ends), entries, {})
        if self._registry is None:
            return framed
        found: dict[tuple[bytes, bool], int | str] = {}
        is_doubtful = (entries == UNKNOWN) | (entries >= 0) if self.has_seen_header else entries == UNKNOWN
        for index in np.flatnonzero(is_doubtful).tolist():
            header = schema_header(headers(index)) if headers else None
            mark = header or self._prefix_of(values[index] or b"")
            if (entry := found.get((mark, bool(header)))) is None:
                entry = found[mark, bool(header)] = self._entry(self._registry, mark, bool(header))
            if isinstance(entry, str):
                framed.causes[index], entry = entry, UNKNOWN
            entries[index], starts[index] = entry, packed.starts[index] + (0 if header else len(mark))
        return framed

    def _prefix_of(self, value: bytes) -> bytes:
        indexes = _read_indexes(value[CONFLUENT_PREFIX_BYTES:_LONGEST_PREFIX]) if self._has_indexes else None
        return value[: CONFLUENT_PREFIX_BYTES + (indexes[1] if indexes else 0)]

    def _entry(self, registry: Registry, mark: bytes, is_header: bool) -> int | str:
        self.has_seen_header |= is_header
        is_guid = is_header and mark.startswith(_GUID_MARKER) and len(mark) >= _GUID_PREFIX_BYTES
        schema_id = UUID(bytes=mark[1:_GUID_PREFIX_BYTES]) if is_guid else prefix_id(mark)
        rest = mark[_GUID_PREFIX_BYTES if is_guid else CONFLUENT_PREFIX_BYTES :]
        indexes = _read_indexes(rest) if self._has_indexes else ((), 0)
        if schema_id is None or (indexes and indexes[1] != len(rest)):
            return "the schema id header is malformed" if is_header else "the message has no Confluent schema id"
        try:
            entry = self._plan(registry.schema(schema_id), indexes[0] if indexes else (-1,))
        except InputError as error:
            return f"schema id {schema_id}: {error}"
        if not is_header:
            self.trust(mark, entry)
        return entry


def _read_indexes(data: bytes) -> tuple[tuple[int, ...], int] | None:
    """A count and as many zigzag varints, and their size. A count of 0 is short for the first message."""
    numbers, number, shift = [], 0, 0
    for size, byte in enumerate(data, 1):
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(number >> 1 ^ -(number & 1))
            number = shift = 0
            if len(numbers) == 1 + numbers[0]:
                return tuple(numbers[1:]) or (0,), size
    return None


def prefix_id(value: bytes) -> int | None:
    if len(value) < CONFLUENT_PREFIX_BYTES or not value.startswith(CONFLUENT_MARKER):
        return None
    return int.from_bytes(value[1:CONFLUENT_PREFIX_BYTES])


def schema_header(headers: list[tuple[str, bytes]] | None) -> bytes | None:
    return next((value for name, value in reversed(headers or ()) if name == SCHEMA_HEADER), None)


def too_large(index: int, value: bytes) -> Reject:
    detail = f"the message has {len(value):,} bytes; the limit is {MAX_MESSAGE_BYTES:,}"
    return Reject(index, Reason.TOO_LARGE, detail)


def likely_cause(value: bytes, format: str, has_registry: bool) -> str:
    """What an unreadable message looks like, as the end of a sentence. Never used to read one."""
    schema_id = prefix_id(value)
    is_framed = schema_id is not None and 0 < schema_id < 2**24
    body = value[CONFLUENT_PREFIX_BYTES:] if is_framed else value
    is_json = body[:64].lstrip().startswith((b"{", b"[{")) and body[-64:].rstrip().endswith((b"}", b"}]"))
    if value.startswith(_GLUE_STARTS) and len(value) > _GLUE_PREFIX_BYTES:
        return "; it looks framed for the AWS Glue Schema Registry, which is not supported"
    if value.startswith((b"ARROW1", b"\xff\xff\xff\xff")) and len(value) > 8:
        return "; it looks like Arrow, which is not supported"
    if value.startswith(b"Obj\x01"):
        return "; it looks like an Avro container file, not one record"
    if format != "json" and is_json:
        return (
            f"; it looks like JSON: try --format json{' and --registry URL' if is_framed and not has_registry else ''}"
        )
    if is_framed and format == "json" and not is_json:
        registry = "" if has_registry else ", and --registry URL"
        return f"; it looks Confluent-framed (schema id {schema_id}): try --format avro or protobuf{registry}"
    if is_framed and not has_registry:
        return f"; it looks Confluent-framed (schema id {schema_id}): try --registry URL"
    if value.startswith(SINGLE_OBJECT_MARKER) and format != "avro":
        return "; it looks like Avro: try --format avro"
    if value.startswith(SINGLE_OBJECT_MARKER):
        fix = "leave out --registry" if has_registry else "if it has another schema, give that as --schema"
        return f"; it looks like single-object Avro: {fix}"
    return ""


@kernel
def _match_prefixes(buffer: Bytes, starts: Ints, ends: Ints, prefixes: Ints, bare_entry: int) -> tuple[Ints, Ints]:
    """Where each body starts, and its entry. A row of `prefixes` is an entry, a size, and that many bytes."""
    bodies, entries = np.empty(len(starts), np.int64), np.empty(len(starts), np.int64)
    known = 0  # Neighbours tend to share a schema, so the search starts at the last match.
    for message in range(len(starts)):
        start, length, entry = starts[message], ends[message] - starts[message], bare_entry
        if start == 0:
            entry = TOMBSTONE
        elif length > MAX_MESSAGE_BYTES:
            entry = TOO_LARGE
        else:
            for _ in range(len(prefixes)):
                row, byte = np.uint64(known), 0
                size = prefixes[row, 1]
                while byte < size and buffer[np.uint64(start + byte)] == prefixes[row, np.uint64(2 + byte)]:
                    byte += 1
                if byte == size <= length:
                    start, entry = start + size, prefixes[row, 0]
                    break
                known = known + 1 if known + 1 < len(prefixes) else 0
        bodies[message], entries[message] = start, entry
    return bodies, entries
