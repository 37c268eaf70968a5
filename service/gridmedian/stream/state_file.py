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


def save_parts(path: Path, parts: Mapping[Name, Part]) -> None:
    ledger = Ledger()
    body = msgspec.msgpack.encode(dict([*ledger.write(parts), ledger.manifest()]))
    # A crash must leave the old file or the new one.
    draft = path.with_name(f".{path.name}.draft")
    draft.write_bytes(_MAGIC + hashlib.sha256(body).digest() + body)
    draft.replace(path)


def load_records(path: Path) -> dict[bytes, bytes]:
    content = memoryview(path.read_bytes())
    body = content[_BODY_START:]
    if content[:_BODY_START] != _MAGIC + hashlib.sha256(body).digest():
        raise InputError(f"{path} is not a saved model, or is damaged")
    return msgspec.msgpack.decode(body, type=dict[bytes, bytes])
