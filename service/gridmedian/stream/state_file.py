"""A file of state records."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import msgspec

from gridmedian.errors import InputError
from gridmedian.stream.ledger import Ledger
from gridmedian.stream.parts import Name, Part

_MAGIC = b"gridmedian state\n"
_BODY_START = len(_MAGIC) + hashlib.sha256().digest_size


def to_bytes(parts: Mapping[Name, Part]) -> bytes:
    ledger = Ledger()
    body = msgspec.msgpack.encode(dict([*ledger.write(parts), ledger.manifest()]))
    return _MAGIC + hashlib.sha256(body).digest() + body


def write_file(path: Path, content: bytes) -> None:
    # A crash must leave the old file or the new one.
    draft = path.with_name(f".{path.name}.draft")
    draft.write_bytes(content)
    draft.replace(path)


def read_records(content: bytes, name: Path | str) -> dict[bytes, bytes]:
    body = memoryview(content)[_BODY_START:]
    if content[:_BODY_START] != _MAGIC + hashlib.sha256(body).digest():
        raise InputError(f"{name} is not a saved model, or is damaged")
    return msgspec.msgpack.decode(body, type=dict[bytes, bytes])
