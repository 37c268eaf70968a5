"""Lists of byte strings to one array, and back.

A MessagePack array is just its items behind their lengths, so msgspec moves a whole list in one call,
several times faster than `join` and `len` can.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from gridmedian.arrays import Bytes, Ints, kernel

PADDING = 64
"""Bytes after the last item, so that kernels may read a few numbers before they check their position."""

_NIL, _BIN8, _BIN32, _STR32, _ARRAY32 = 0xC0, 0xC4, 0xC6, 0xDB, 0xDD
_ENCODER = msgspec.msgpack.Encoder()


class Packed(NamedTuple):
    """Item i is buffer[starts[i]:ends[i]]. None starts and ends at 0, where nothing else can."""

    buffer: Bytes
    starts: Ints
    ends: Ints


def pack(values: Sequence[bytes | None]) -> Packed:
    buffer, first = to_msgpack(values)
    starts, ends = np.empty(len(values), np.int64), np.empty(len(values), np.int64)
    if not _locate(buffer, first, starts, ends):
        raise TypeError("messages must be bytes or None")
    return Packed(buffer, starts, ends)


def to_msgpack(items: Sequence[Any]) -> tuple[Bytes, int]:
    """The padded encoding, and where its first item starts."""
    encoded = bytearray()
    _ENCODER.encode_into(items, encoded)
    encoded += bytes(PADDING)
    return np.frombuffer(encoded, np.uint8), 1 if len(items) < 2**4 else 3 if len(items) < 2**16 else 5


def holds(buffer: Bytes, text: bytes) -> bool:
    """Of a buffer that `pack` made, which is a view of a bytearray."""
    return text in memoryview(buffer.base).obj  # type: ignore[arg-type, operator]


def unpack(packed: Packed) -> list[bytes]:
    return msgspec.msgpack.decode(_frame(*packed, _BIN32).data, type=list[bytes])


def unpack_text(packed: Packed) -> list[str]:
    """Bytes that are not UTF-8 come back as lone surrogates, as Python reads file names."""
    try:
        return msgspec.msgpack.decode(_frame(*packed, _STR32).data, type=list[str])
    except (UnicodeDecodeError, msgspec.DecodeError):
        return [item.decode(errors="surrogateescape") for item in unpack(packed)]


@kernel
def _locate(buffer: Bytes, position: int, starts: Ints, ends: Ints) -> bool:
    for item in range(len(starts)):
        tag = buffer[position]
        position += 1
        if tag == _NIL:
            starts[item] = ends[item] = 0
            continue
        if tag == _BIN8:
            length = np.int64(buffer[position])
            position += 1
        elif _BIN8 < tag <= _BIN32:
            length = np.int64(0)
            for _ in range(1 << (tag - _BIN8)):
                length = length << 8 | buffer[position]
                position += 1
        else:
            return False
        starts[item] = position
        position += int(length)
        ends[item] = position
    return True


@kernel
def _frame(buffer: Bytes, starts: Ints, ends: Ints, tag: int) -> Bytes:
    size = 5
    for item in range(len(starts)):
        size += 5 + ends[item] - starts[item]
    framed = np.empty(size, np.uint8)
    position = 0
    for item in range(-1, len(starts)):
        length = len(starts) if item < 0 else ends[item] - starts[item]
        framed[position] = _ARRAY32 if item < 0 else tag
        for byte in range(4):
            framed[position + 1 + byte] = length >> (24 - 8 * byte) & 0xFF
        position += 5
        if item >= 0:
            start = starts[item]
            for byte in range(length):
                framed[np.uint64(position + byte)] = buffer[np.uint64(start + byte)]
            position += length
    return framed
