"""Write many Avro messages at once, from columns."""

from collections.abc import Sequence

import numpy as np

from gridmedian.arrays import Bytes, Flags, Floats, Ints, kernel
from gridmedian.ingest.packing import Packed, pack, unpack

_OMITTED, _LONG, _DOUBLE, _STRING, _LITERAL = range(5)
_CELLS_AT_ONCE = 2**17

Where = Flags | bool


class Writer:
    """Describe a message part by part. Each part has a value for each row, written only `where` it holds."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._parts: list[tuple[int, Ints | int, Where]] = []
        self._texts: list[bytes] = []

    def literal(self, data: bytes, where: Where = True) -> None:
        self._parts.append((_LITERAL, len(self._texts), where))
        self._texts.append(data)

    def long(self, values: Ints | int, where: Where = True) -> None:
        self._parts.append((_LONG, values, where))

    def double(self, values: Floats, where: Where = True) -> None:
        self._parts.append((_DOUBLE, values.view(np.int64), where))

    def string(self, texts: Sequence[str], codes: Ints | int = 0, where: Where = True) -> None:
        self._parts.append((_STRING, codes + len(self._texts), where))
        self._texts += map(str.encode, texts)

    def boolean(self, values: Flags, where: Where = True) -> None:
        self.long(-values.astype(np.int64), where)  # Zigzag writes -1 as the byte 1.

    def branch(self, present: Where, where: Where = True) -> None:
        """Of a union whose first branch is null."""
        self.long(int(present) if isinstance(present, bool) else present.astype(np.int64), where)

    def messages(self, rows_each: int = 1) -> list[bytes]:
        """A message of several rows has each part for all of them, and then the next part."""
        texts = pack(self._texts)
        step = max(1, _CELLS_AT_ONCE // len(self._parts) // rows_each) * rows_each
        messages = []
        for first in range(0, self._rows, step):
            rows = slice(first, min(first + step, self._rows))
            values = np.empty((len(self._parts), rows.stop - first), np.int64)
            kinds = np.empty(values.shape, np.uint8)
            for part, (kind, own, where) in enumerate(self._parts):
                values[part] = own if isinstance(own, int) else own[rows]
                kinds[part] = kind * where if isinstance(where, bool) else where[rows] * np.uint8(kind)
            buffer, ends = _write(values, kinds, rows_each, *texts)
            messages += unpack(Packed(buffer, ends[:-1], ends[1:]))
        return messages


@kernel
def _write(
    values: Ints, kinds: Bytes, rows_each: int, texts: Bytes, text_starts: Ints, text_ends: Ints
) -> tuple[Bytes, Ints]:
    parts, rows = values.shape
    capacity = 0
    for part in range(parts):
        for row in range(rows):
            if kinds[part, row] != _OMITTED:
                capacity += 10
            if kinds[part, row] >= _STRING:
                if not 0 <= values[part, row] < len(text_starts):
                    raise IndexError("no text has this code")
                capacity += text_ends[values[part, row]] - text_starts[values[part, row]]
    buffer = np.empty(capacity, np.uint8)
    ends = np.zeros((rows + rows_each - 1) // rows_each + 1, np.int64)
    position = 0
    for message in range(len(ends) - 1):
        first = message * rows_each
        for part in range(parts):
            for row in range(first, min(first + rows_each, rows)):
                kind, value = kinds[part, np.uint64(row)], values[part, np.uint64(row)]
                if kind == _OMITTED:
                    continue
                if kind == _DOUBLE:
                    for byte in range(8):
                        buffer[np.uint64(position + byte)] = value >> 8 * byte & 0xFF
                    position += 8
                    continue
                start, end = (0, 0) if kind == _LONG else (text_starts[value], text_ends[value])
                if kind != _LITERAL:
                    number = value if kind == _LONG else end - start
                    zigzag = number << 1 ^ number >> 63
                    while zigzag >> 7:
                        buffer[np.uint64(position)] = zigzag & 0x7F | 0x80
                        position += 1
                        zigzag = zigzag >> 7 & (1 << 57) - 1
                    buffer[np.uint64(position)] = zigzag
                    position += 1
                for source in range(start, end):
                    buffer[np.uint64(position)] = texts[np.uint64(source)]
                    position += 1
        ends[message + 1] = position
    return buffer, ends
