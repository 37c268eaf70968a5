"""State as named parts, each a struct with named fields. docs/state.md describes them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec
import numpy as np

from gridmedian.errors import DamagedStateError

Name = tuple[Any, ...]
Part = msgspec.Struct
Columns = Any
"""An array of records, which is stored as a map of its columns and read back with `from_columns`."""
SomePart = TypeVar("SomePart", bound=Part)

_ARRAY = 1
_name_decoder = msgspec.json.Decoder(tuple[str | int | None, ...])
_array_decoder = msgspec.msgpack.Decoder(tuple[str, tuple[int, ...], memoryview])


def _pack_array(value: object) -> object:
    if not isinstance(value, np.ndarray):
        raise NotImplementedError(f"cannot store {type(value)}")
    if value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    little_endian = value.astype(value.dtype.newbyteorder("<"), order="C", copy=False)
    data = little_endian.reshape(-1).data
    return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode((little_endian.dtype.str, value.shape, data)))


def unpack_array(_code: int, packed: memoryview) -> object:
    dtype, shape, data = _array_decoder.decode(packed)
    return np.frombuffer(data, dtype).reshape(shape).copy()


encode_part = msgspec.msgpack.Encoder(enc_hook=_pack_array).encode
encode_name = msgspec.json.encode


def from_columns(columns: Mapping[str, np.ndarray], dtype: np.dtype[np.void]) -> np.ndarray:
    names = dtype.names or ()
    records = np.zeros(len(columns[names[0]]), dtype)
    for name in names:
        records[name] = columns[name]
    return records


def decode_name(key: bytes) -> Name:
    try:
        return _name_decoder.decode(key)
    except msgspec.DecodeError:
        raise DamagedStateError(f"the key {key[:200]!r} is not the name of a part") from None


def spell(name: Name) -> str:
    return encode_name(name).decode()[:200]


@contextmanager
def blaming(name: Name) -> Iterator[None]:
    """Within this, a value of the wrong shape is the fault of the stored part."""
    try:
        yield
    except (ValueError, TypeError, LookupError, msgspec.DecodeError):
        raise DamagedStateError(f"its part {spell(name)} cannot be read") from None


class Parts:
    """Encoded parts, each of which is freed as it is read, so that restoring needs the state's memory only once."""

    def __init__(self, encoded: dict[Name, bytes], prefix: Name = ()) -> None:
        self._encoded, self.prefix = encoded, prefix

    def __contains__(self, name: Name) -> bool:
        return name in self._encoded

    def __bool__(self) -> bool:
        return bool(self._encoded)

    def take(self, name: Name, kind: type[SomePart]) -> SomePart:
        if name not in self._encoded:
            raise DamagedStateError(f"its part {spell(self.prefix + name)} is missing")
        with blaming(self.prefix + name):
            return msgspec.msgpack.decode(self._encoded.pop(name), type=kind, ext_hook=unpack_array)

    def take_if_there(self, name: Name, kind: type[SomePart]) -> SomePart | None:
        return self.take(name, kind) if name in self._encoded else None

    def with_part(self, name: Name, part: Part) -> "Parts":
        self._encoded[name] = encode_part(part)
        return self

    def names(self) -> list[Name]:
        return list(self._encoded)

    def split(self, *prefix: Any) -> dict[Any, "Parts"]:
        """Take the parts whose names go on from `prefix`, grouped by what comes next."""
        groups: dict[Any, dict[Name, bytes]] = defaultdict(dict)
        for name in self.names():
            if len(name) > len(prefix) and name[: len(prefix)] == prefix:
                groups[name[len(prefix)]][name[len(prefix) + 1 :]] = self._encoded.pop(name)
        return {first: Parts(group, (*self.prefix, *prefix, first)) for first, group in groups.items()}
