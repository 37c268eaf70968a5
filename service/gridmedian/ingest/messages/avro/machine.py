"""The kernel that reads Avro: a small machine that runs a program planned from the writer's schema.

A position past the message's end means that it is cut short, and a negative one that it is malformed.
Each instruction starts within its message. Only the read of one number can pass the end before it is checked,
by at most ten bytes, which the buffer's padding covers.
"""

import numpy as np

from gridmedian.arrays import Bytes, Ints, byte_step, kernel
from gridmedian.ingest.table import ARRAY, INTEGER, REAL, SPAN_BITS, SPAN_LENGTH, TEXT

MAX_DEPTH = 64
MAX_ITEMS = 2**22

# An instruction's columns. It stores what it read in SLOT as KIND, and goes on at THEN. If NULL is not
# NONE, it first reads which of two union branches follows, and for branch NULL goes on at IF_NULL instead.
OPERATION, SLOT, KIND, THEN, NULL, IF_NULL, A, B, C = range(9)
NONE = -1

(
    DOUBLE,
    LONG,
    STRING,
    FIRST,  # Enter an array or map, and go on as NEXT does.
    NEXT,  # Read an item at A, or leave. A map looks its key up in the B places at tables[C] first.
    END,
    FLOAT,
    CHOICE,  # One of A enum symbols, stored plus B.
    UNION,  # Go on at one of the A targets at tables[B].
    FIXED,  # Pass A bytes.
    RUN,  # Pass an array whose items are A bytes each, or LONGS or STRINGS.
    FLAG,
    DECIMAL,  # Of A bytes (NONE: a length comes first) and scale B. If C, the scale comes before that.
    MARK,
    LENGTHEN,  # The slot's array has at least A items.
    COPY,  # From slot A.
    CALL,  # Run the subroutine at A.
    RETURN,
) = range(18)
LONGS, STRINGS = -1, -2

# Kinds of cell that the parser turns into a table's.
SYMBOL = 31  # An enum's, by its place in the program's list.
COLUMN = 32  # Plus the kind of its items: the span of a batch event's array.

# Why a message was not read.
READ, CUT_SHORT, TRAILING, MALFORMED, TOO_DEEP, TOO_MANY, UNPLANNED = range(7)

_OVERLONG = 1 << 62
HASH_FACTOR, HASH_SHIFT = 0x2545F4914F6CDD1D, 27


@byte_step
def _byte(buffer: Bytes, position: int) -> int:
    return int(np.int64(buffer[np.uint64(position)]))  # An unsigned index needs no test for wrapping.


@byte_step
def _long(buffer: Bytes, position: int, end: int) -> tuple[int, int]:
    """A zigzag varint and the position after it. At a fault, its value is 0."""
    if position >= end:
        return 0, end + 1
    byte = _byte(buffer, position)
    if byte < 0x80:
        return (byte >> 1) ^ -(byte & 1), position + 1
    sign, magnitude = byte & 1, (byte & 0x7F) >> 1
    for index in range(1, 10):
        byte = _byte(buffer, position + index)
        magnitude |= (byte & 0x7F) << (7 * index - 1)
        if byte < 0x80 and (index < 9 or byte < 2):
            return (magnitude ^ -sign, position + index + 1) if position + index < end else (0, end + 1)
    return 0, -1 if position + 10 <= end else end + 1


@byte_step
def _string(buffer: Bytes, position: int, end: int) -> tuple[int, int]:
    """Where a string's bytes start, and the position after them."""
    size, start = _long(buffer, position, end)
    return start, -1 if size < 0 else start + min(size, _OVERLONG)


@byte_step
def _bits(buffer: Bytes, position: int) -> int:
    bits = 0
    for byte in range(8):
        bits |= _byte(buffer, position + byte) << 8 * byte
    return bits


@byte_step
def _block(buffer: Bytes, position: int, end: int) -> tuple[int, int]:
    """How many items the next block of an array or map has, and where they start."""
    count, position = _long(buffer, position, end)
    if count < 0:
        return -max(count, -_OVERLONG), _long(buffer, position, end)[1]
    return min(count, _OVERLONG), position


@byte_step
def _decimal(buffer: Bytes, start: int, end: int, scale: int) -> tuple[int, int]:
    """Its cell's value and kind. A whole number stays exact, since it may be a key."""
    negative = start < end and buffer[start] >= 0x80
    magnitude, whole = 0.0, -1 if negative else 0
    for position in range(start, end):
        magnitude = magnitude * 256 + (255 - _byte(buffer, position) if negative else _byte(buffer, position))
        whole = whole << 8 | _byte(buffer, position)
    if scale == 0 and magnitude < 2.0**63:
        return whole, INTEGER
    unscaled = -1 - magnitude if negative else magnitude
    return int(np.float64(unscaled / 10.0**scale if scale >= 0 else unscaled * 10.0**-scale).view(np.int64)), REAL


@byte_step
def _word(buffer: Bytes, position: int, end: int) -> int:
    bits = _bits(buffer, position)
    return bits if end - position >= 8 else bits & (1 << 8 * (end - position)) - 1


@byte_step
def _look_up(buffer: Bytes, start: int, end: int, tables: Ints, table: int, places: int) -> int:
    """A place holds 0 or where its entry is: the target, the name's length, then the name in words."""
    digest = 0
    for position in range(start, end, 8):
        digest = (digest + _word(buffer, position, end)) * HASH_FACTOR
    place = digest >> HASH_SHIFT ^ digest >> 2 * HASH_SHIFT
    while True:
        entry = tables[np.uint64(table + (place & (places - 1)))]
        if entry == 0:
            return NONE
        if tables[np.uint64(entry + 1)] == end - start:
            position, word = start, entry + 2
            while position < end and tables[np.uint64(word)] == _word(buffer, position, end):
                position, word = position + 8, word + 1
            if position >= end:
                return int(tables[np.uint64(entry)])
        place += 1


@kernel
def run(
    buffer: Bytes,
    starts: Ints,
    ends: Ints,
    entries: Ints,
    program: Ints,
    tables: Ints,
    values: Ints,
    kinds: Bytes,
    origin: Ints,
    faults: Bytes,
) -> int:
    """Read each message from its entry in the program into the next free row of each slot. Returns how many."""
    stack = np.empty((MAX_DEPTH, 3), np.int64)
    row = 0
    for message in range(len(starts)):
        position, end, target = starts[message], ends[message], entries[message]
        fault = UNPLANNED if target < 0 else READ
        depth = items = 0
        left = length = opened = 0  # Of the innermost array or map: left in its block, read, and its start.
        while fault == READ:
            at = np.uint64(target)
            if program[at, NULL] != NONE:
                branch, position = _long(buffer, position, end)
                if not (0 <= position <= end and 0 <= branch <= 1):
                    fault = CUT_SHORT if position > end else MALFORMED
                    break
                if branch == program[at, NULL]:
                    target = program[at, IF_NULL]
                    continue
            operation, slot, target = program[at, OPERATION], program[at, SLOT], program[at, THEN]
            value, kind = 0, program[at, KIND]
            if operation == DOUBLE:
                value = _bits(buffer, position)
                position += 8
            elif operation == LONG:
                value, position = _long(buffer, position, end)
            elif operation == STRING:
                start, position = _string(buffer, position, end)
                value = start << SPAN_BITS | position - start
            elif operation <= NEXT:
                if operation == FIRST:
                    if depth == MAX_DEPTH:
                        fault = TOO_DEEP
                        break
                    stack[depth, 0], stack[depth, 1], stack[depth, 2] = left, length, opened
                    depth += 1
                    left, length, opened = 0, 0, position
                if left == 0:
                    left, position = _block(buffer, position, end)
                    length += left
                    items += left
                    if items > MAX_ITEMS:
                        fault = TOO_MANY
                if left == 0:
                    value = opened << SPAN_BITS | length
                    depth -= 1
                    left, length, opened = stack[depth, 0], stack[depth, 1], stack[depth, 2]
                else:
                    left -= 1
                    slot, target = NONE, program[at, A]
                    if program[at, B] and position >= 0:
                        start, position = _string(buffer, position, end)
                        if 0 <= position <= end:
                            found = _look_up(buffer, start, position, tables, program[at, C], program[at, B])
                            target = target if found == NONE else found
            elif operation == END:
                if position < end:
                    fault = TRAILING
                break
            elif operation == FLOAT:
                single = np.int32(_bits(buffer, position)).view(np.float32)
                value = int(np.float64(single).view(np.int64))
                position += 4
            elif operation <= UNION:
                value, position = _long(buffer, position, end)
                if not 0 <= value < program[at, A]:
                    fault = MALFORMED
                elif operation == UNION:
                    target = tables[program[at, B] + value]
                value += program[at, B]
            elif operation == FIXED:
                position += program[at, A]
            elif operation == RUN:
                value, position, count = _pass_array(buffer, position, end, program[at, A], MAX_ITEMS - items)
                items += count
                if items > MAX_ITEMS:
                    fault = TOO_MANY
            elif operation == FLAG:
                value = _byte(buffer, position)
                position += 1
                if value > 1:
                    fault = MALFORMED
            elif operation == DECIMAL:
                size, scale = program[at, A], program[at, B]
                if program[at, C]:
                    scale, position = _long(buffer, position, end)
                    position = position if position >= 0 else end + 1
                start, position = _string(buffer, position, end) if size == NONE else (position, position + size)
                if 0 <= position <= end:
                    value, kind = _decimal(buffer, start, position, scale)
            elif operation == COPY:
                values[slot, row], kinds[slot, row] = values[program[at, A], row], kinds[program[at, A], row]
                continue
            elif operation == LENGTHEN:
                value = max(program[at, A], values[slot, row] & SPAN_LENGTH if kinds[slot, row] == ARRAY else 0)
            elif operation == CALL:
                if depth == MAX_DEPTH:
                    fault = TOO_DEEP
                    break
                stack[depth, 0] = target
                depth += 1
                target = program[at, A]
            elif operation == RETURN:
                depth -= 1
                target = stack[depth, 0]

            if not 0 <= position <= end and fault != TOO_MANY:
                fault = MALFORMED if position < 0 else CUT_SHORT
            if slot != NONE:
                values[np.uint64(slot), np.uint64(row)] = value
                kinds[np.uint64(slot), np.uint64(row)] = kind
        faults[message] = fault
        if fault == READ:
            origin[row] = message
            row += 1
        else:
            for slot in range(len(kinds)):
                kinds[slot, row] = 0
    return row


@byte_step
def _pass_array(buffer: Bytes, start: int, end: int, size: int, most: int) -> tuple[int, int, int]:
    """The span of an array of simple items, the position after it, and its length. Stops at a fault."""
    position, length = start, 0
    while 0 <= position <= end:
        count, position = _block(buffer, position, end)
        length += count
        if count == 0 or length > most or position < 0:
            break
        if size >= 0:
            position += count * size
            continue
        while count and 0 <= position <= end:
            count -= 1
            position = (_string(buffer, position, end) if size == STRINGS else _long(buffer, position, end))[1]
    return start << SPAN_BITS | length, position, length


@kernel
def spread(kinds: Bytes, values: Ints, buffer: Bytes, counts: Ints) -> tuple[Bytes, Ints]:
    """A slot's cells with `counts` tuples for each row: the items of a batch event's column, or else copies.

    `run` has checked each column, and its length is its row's count.
    """
    own_kinds, own_values = np.empty(counts.sum(), np.uint8), np.empty(counts.sum(), np.int64)
    out, end = 0, len(buffer)
    for row in range(len(counts)):
        kind, position, last = kinds[row], values[row] >> SPAN_BITS, out + counts[row]
        own_kinds[out:last] = kind - COLUMN if kind >= COLUMN else kind
        if kind < COLUMN:
            own_values[out:last] = values[row]
            out = last
        while out < last:
            count, position = _block(buffer, position, end)
            for item in range(out, out + count if kind == COLUMN + REAL else out):
                own_values[np.uint64(item)] = _bits(buffer, position)
                position += 8
            for item in range(out, out if kind == COLUMN + REAL else out + count):
                value, position = _long(buffer, position, end)
                if kind == COLUMN + TEXT:
                    value, position = position << SPAN_BITS | value, position + value
                own_values[np.uint64(item)] = value
            out += count
    return own_kinds, own_values
