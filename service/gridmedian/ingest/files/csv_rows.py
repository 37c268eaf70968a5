"""Where CSV rows and fields end. By itself polars pads short rows and loses some after a stray quote."""

import numpy as np

from gridmedian.arrays import Bytes, Flags, Ints, inlined, kernel

FIELD_END, ROW_END = 0x1F, 0x1E
BROKEN_QUOTE, RESERVED_BYTE, _UNFINISHED = -1, -2, -3
_NEWLINE, _QUOTE, _SPACE, _TAB, _ZERO = b'\n" \t0'


@inlined
def _skip_spaces(data: Bytes, at: int, separator: int) -> int:
    while data[at] == _SPACE or (data[at] == _TAB and separator != _TAB):
        at += 1
    return at


@inlined
def _copy_row(
    data: Bytes, at: int, stop: int, separator: int, wanted: Flags, out: Bytes, size: int
) -> tuple[int, int, int, int]:
    """Returns the fields (0 if empty) or a fault, the lines taken, and where `data` and `out` got to."""
    fields, lines, filled, reserved = 0, 1, False, False
    while True:
        keep = fields < len(wanted) and wanted[fields]
        fields += 1
        if keep:
            out[size] = FIELD_END
            size += 1
        at = _skip_spaces(data, at, separator)
        quoted = data[at] == _QUOTE
        at += quoted
        while True:
            if at >= stop:
                return _UNFINISHED, lines, at, size
            byte = data[at]
            if quoted and byte == _QUOTE:
                at += 1
                if data[at] != _QUOTE:
                    break
            elif not quoted and (byte == separator or byte == _NEWLINE):  # noqa: SIM109
                break
            lines += byte == _NEWLINE
            filled = True
            if keep:
                reserved |= ROW_END <= byte <= FIELD_END
                out[size] = byte
                size += 1
            at += 1
        after = _skip_spaces(data, at, separator)
        if data[after] == _NEWLINE:
            if lines > 1 and fields != len(wanted):
                return BROKEN_QUOTE, lines, at, size
            return RESERVED_BYTE if reserved else fields * filled, lines, after + 1, size
        if separator != _SPACE:
            at = after
        if data[at] != separator or (lines > 1 and fields >= len(wanted)):
            return BROKEN_QUOTE, lines, at, size
        at += 1


@kernel
def tidy(data: Bytes, ends: Ints, separator: int, wanted: Flags, limit: int, last: bool) -> tuple[Bytes, Ints, int]:
    """Copy the wanted fields of the rows that have len(wanted), unquoted, between FIELD_END and ROW_END.

    Each copied row starts with a dummy field. Also returns, for each line, the fields of the row that starts
    on it (or 0, or a fault), and how many lines were taken: a quoted field may go on in the next block.
    A quote that is not closed within `limit` bytes costs only its own line.
    """
    out = np.empty(len(data) + 2 * len(ends) + 2, dtype=np.uint8)
    counts = np.zeros(len(ends), dtype=np.int64)
    at, size, line = 0, 0, 0
    while line < len(ends):
        out[size] = _ZERO
        stop = min(len(data), at + limit + 1)
        fields, lines, after, grown = _copy_row(data, at, stop, separator, wanted, out, size + 1)
        if fields == _UNFINISHED and not last and len(data) - at <= limit:
            break
        if fields in (_UNFINISHED, BROKEN_QUOTE):
            fields, lines, after = BROKEN_QUOTE, 1, ends[line] + 1
        if fields == len(wanted):
            out[grown] = ROW_END
            size = grown + 1
        counts[line] = fields
        at, line = after, line + lines
    return out[:size], counts[:line], line
