"""Cells to keys: small codes and the distinct texts, so that Python touches only those."""

import re
import secrets
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gridmedian.arrays import Bytes, Ints, byte_step, kernel
from gridmedian.batch import KAFKA_KEY, MAX_KEY_BYTES
from gridmedian.ingest.packing import Packed, unpack_text
from gridmedian.ingest.table import ABSENT, BOOLEAN, INTEGER, REAL, TEXT, TIME_UNITS, Column

# In place of a code.
NO_KEY, TOO_LONG, NOT_A_KEY = -1, -2, -3
NOT_TEXT = "\uffff"
"""Stands for what could not be decoded. Unicode keeps it free of any other meaning."""

# Codes follow first appearance whatever the multiplier; a secret one keeps chosen keys from colliding.
_MULTIPLIER = secrets.randbits(63) | 1
_INEXACT = 2.0**53  # From here on, different whole numbers round to one float.
_UNDECODED = re.compile(rf"[\udc80-\udcff{NOT_TEXT}]")
_TO_SPELL = re.compile(r"[\udc80-\udcff]|\\(?=x[0-9a-f]{2})")
_SPELT = re.compile(rb"\\x([0-9a-f]{2})")


class Keys(NamedTuple):
    codes: Ints
    texts: list[str]


def to_keys(column: Column, is_exact: bool = False, is_bytes: bool = False) -> Keys:
    """7 and "7" are one key. So are two ways to compose an accented letter, unless `is_exact`.

    Where keys are bytes, one that is not UTF-8 is spelt `\\xNN`, and so is a backslash that could be taken for that.
    """
    codes, known = np.empty(len(column.kinds), np.int64), dict[str, int]()
    held = column.kinds_held()
    for kind in held:
        rows = column.kinds == kind if len(held) > 1 else slice(None)
        own, texts = _distinct(column.take(rows), kind)
        joined = "".join(texts) if kind == TEXT else ""
        if is_bytes and ("\\" in joined or not joined.isascii()):
            texts = [_TO_SPELL.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", text) for text in texts]
        elif not joined.isascii() and not is_exact:
            texts = [unicodedata.normalize("NFC", text) for text in texts]
        if len(held) == 1 and kind != REAL and joined.isascii():
            return Keys(own, texts)
        is_faulty = not is_bytes and _UNDECODED.search(joined)
        recoded = [
            NOT_A_KEY if is_faulty and _UNDECODED.search(text) else known.setdefault(text, len(known)) for text in texts
        ]
        codes[rows] = np.array([*recoded, NOT_A_KEY, TOO_LONG, NO_KEY])[own]
    return Keys(codes, list(known))


def key_bytes(keys: Iterable[str], field: str | None) -> list[bytes]:
    """As Kafka keys. One that was read from a Kafka key has those very bytes."""
    encoded = [key.encode() for key in keys]
    if field != KAFKA_KEY:
        return encoded
    return [_SPELT.sub(lambda match: bytes([int(match[1], 16)]), key) if b"\\" in key else key for key in encoded]


def distinct_texts(packed: Packed, longest: int = MAX_KEY_BYTES) -> Keys:
    """In order of first appearance."""
    codes, firsts = _encode(*packed, longest, _MULTIPLIER)
    return Keys(codes, unpack_text(Packed(packed.buffer, packed.starts[firsts], packed.ends[firsts])))


def _distinct(column: Column, kind: int) -> Keys:
    """Of cells of one kind."""
    if len(column.values) > 1 and column.values[0] == column.values[-1] and (column.values == column.values[0]).all():
        first = _distinct(column.take(slice(1)), kind)
        return Keys(first.codes.repeat(len(column.values)), first.texts)
    if kind == TEXT:
        return distinct_texts(column.spans())
    if kind not in (INTEGER, REAL, BOOLEAN, *TIME_UNITS):
        return Keys(np.full(len(column.kinds), NO_KEY if kind == ABSENT else NOT_A_KEY), [])
    padded = np.concatenate(([0], column.values, [0]))
    starts = np.arange(8, 8 * len(column.values) + 8, 8)
    codes, firsts = _encode(padded.view(np.uint8), starts, starts + 8, 8, _MULTIPLIER)
    if kind == REAL:
        numbers = column.values.view(np.float64)
        codes[np.abs(numbers) >= _INEXACT] = NOT_A_KEY
        codes[np.isnan(numbers)] = NO_KEY
    return Keys(codes, _spell(column.values[firsts], kind))


def _spell(values: Ints, kind: int) -> list[str]:
    if kind == REAL:  # pandas makes floats of integers as soon as one is missing.
        return [str(number + 0.0).removesuffix(".0") for number in values.view(np.float64).tolist()]
    if kind == BOOLEAN:
        return [("false", "true")[value] for value in values.tolist()]
    if kind in TIME_UNITS:
        stamps = values.view(f"datetime64[{TIME_UNITS[kind].replace('d', 'D')}]")
        return list(map(str, np.datetime_as_string(stamps, "auto")))
    return list(map(str, values.tolist()))


@byte_step
def _word(buffer: Bytes, position: int, end: int) -> int:
    """Up to eight bytes as a number. Reads eight."""
    word = np.int64(0)
    for byte in range(8):
        word |= np.int64(buffer[np.uint64(position + byte)]) << 8 * byte
    return int(word if end - position >= 8 else word & (1 << 8 * (end - position)) - 1)


@kernel
def _encode(buffer: Bytes, starts: Ints, ends: Ints, longest: int, multiplier: int) -> tuple[Ints, Ints]:
    bits = 1
    while 1 << bits < 2 * len(starts):
        bits += 1
    mask = (1 << bits) - 1
    table = np.zeros(mask + 1, np.int32)  # Codes, plus one.
    codes, firsts = np.empty(len(starts), np.int64), np.empty(len(starts), np.int64)
    count = 0
    for item in range(len(starts)):
        start, end = starts[item], ends[item]
        if end - start > longest:
            codes[item] = TOO_LONG
            continue
        digest = (end - start) * multiplier
        for position in range(start, end, 8):
            digest = (digest ^ _word(buffer, position, end)) * multiplier
            digest = (digest ^ digest >> 29) * multiplier
        place = digest >> (64 - bits) & mask
        while table[place]:
            first = firsts[table[place] - 1]
            position, other = start, starts[first]
            if ends[first] - other == end - start:
                while position < end and _word(buffer, position, end) == _word(buffer, other, ends[first]):
                    position += 8
                    other += 8
                if position >= end:
                    break
            place = (place + 1) & mask
        if not table[place]:
            firsts[count] = item
            count += 1
            table[place] = count
        codes[item] = table[place] - 1
    return codes, firsts[:count]
