"""Parts as records, the same in a compacted topic and in a file, with a manifest that shows any loss."""

import hashlib
from collections.abc import Iterator, Mapping
from itertools import count

import msgspec

from gridmedian.errors import DamagedStateError, InputError
from gridmedian.stream.parts import Name, Part, Parts, decode_name, encode_name, encode_part

VERSION = 2
CHUNK_BYTES = 128 << 10
MANIFEST = ("manifest",)
_DIGEST_BYTES = 8
_HEADER_BYTES = 1 + _DIGEST_BYTES

Record = tuple[bytes, bytes | None]
"""A key, and a value or a tombstone."""


class Manifest(msgspec.Struct):
    """All other records, summed up in a size that does not grow with their number."""

    records: int
    digests: int
    """The exclusive or of their digests."""
    keys: bytes
    """The exclusive or of their keys. Like a parity disk, it gives back any one that is missing."""


class Ledger:
    """Knows what is stored, so that only what differs is written. A large part is cut into several records."""

    def __init__(self) -> None:
        self._stored: dict[bytes, int] = {}
        self._digests = self._keys = 0

    def read(self, records: dict[bytes, bytes]) -> Parts:
        """Checks the records against their manifest. Empties `records`."""
        if not records:
            return Parts({})
        manifest = records.pop(encode_name(MANIFEST), None)
        expected = None if manifest is None else read_record(MANIFEST, manifest).take(MANIFEST, Manifest)
        for key, value in records.items():
            self._note(key, _verified_digest(key, value))
        if not expected:
            raise DamagedStateError("its manifest is missing")
        self._check(expected)
        encoded = {}
        for key in self._stored:
            if key.endswith(b"]"):
                chunks = [memoryview(records.pop(own))[_HEADER_BYTES:] for own in self._chunk_keys(key)]
                encoded[decode_name(key)] = b"".join(chunks)
        return Parts(encoded)

    def write(self, changes: Mapping[Name, Part | None]) -> Iterator[Record]:
        """The records for parts that are new, or None if gone. If they are not committed, this ledger is spent."""
        for name, part in changes.items():
            yield from self._write(name, b"" if part is None else encode_part(part))

    def _write(self, name: Name, encoded: bytes) -> Iterator[Record]:
        key = encode_name(name)
        before, starts = self._chunk_keys(key), range(0, len(encoded), CHUNK_BYTES)
        for place, start in enumerate(starts):
            own, chunk = _chunk_key(key, place), encoded[start : start + CHUNK_BYTES]
            if (digest := _digest(own, VERSION, chunk)) != self._stored.get(own):
                self._note(own, digest)
                yield own, _value(digest, chunk)
        for own in before[len(starts) :]:
            self._note(own, None)
            yield own, None

    def manifest(self) -> Record:
        """The record that ends every commit."""
        key, body = encode_name(MANIFEST), encode_part(Manifest(len(self._stored), self._digests, _bytes(self._keys)))
        return key, _value(_digest(key, VERSION, body), body)

    def _note(self, key: bytes, digest: int | None) -> None:
        before = self._stored.get(key)
        self._digests ^= (before or 0) ^ (digest or 0)
        if before is None or digest is None:
            self._keys ^= int.from_bytes(key, "little")
        if digest is None:
            del self._stored[key]
        else:
            self._stored[key] = digest

    def _chunk_keys(self, key: bytes) -> list[bytes]:
        keys = []
        for place in count():
            if (own := _chunk_key(key, place)) not in self._stored:
                break
            keys.append(own)
        return keys

    def _check(self, manifest: Manifest) -> None:
        missing = manifest.records - len(self._stored)
        odd_one = _spell(_bytes(self._keys ^ int.from_bytes(manifest.keys, "little")))
        if missing == 1:
            raise DamagedStateError(f"its record {odd_one} is missing")
        if missing > 1:
            raise DamagedStateError(f"{missing:,} of its {manifest.records:,} records are missing")
        if missing < 0 or manifest.digests != self._digests:
            raise DamagedStateError("a record's latest version is missing, and an earlier one is in its place")


def read_record(name: Name, value: bytes) -> Parts:
    """A part of one record, by itself."""
    _verified_digest(encode_name(name), value)
    return Parts({name: value[_HEADER_BYTES:]})


def _verified_digest(key: bytes, value: bytes) -> int:
    digest = int.from_bytes(value[1:_HEADER_BYTES], "little")
    if len(value) <= _HEADER_BYTES or digest != _digest(key, value[0], memoryview(value)[_HEADER_BYTES:]):
        raise DamagedStateError(f"its record {_spell(key)} does not match its checksum")
    if value[0] != VERSION:
        raise InputError(f"the stored state has format {value[0]}, and this release reads up to {VERSION}: upgrade it")
    return digest


def _digest(key: bytes, version: int, body: bytes | memoryview) -> int:
    digest = hashlib.sha256(b"%s%c" % (key, version))
    digest.update(body)
    return int.from_bytes(digest.digest()[:_DIGEST_BYTES], "little")


def _value(digest: int, body: bytes) -> bytes:
    return b"%c%s%s" % (VERSION, digest.to_bytes(_DIGEST_BYTES, "little"), body)


def _chunk_key(key: bytes, place: int) -> bytes:
    return b"%s#%d" % (key, place) if place else key


def _bytes(number: int) -> bytes:
    return number.to_bytes(-(-number.bit_length() // 8), "little")


def _spell(key: bytes) -> str:
    return key[:200].decode(errors="replace")
