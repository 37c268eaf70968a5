"""What the clock remembers, as arrays of records that its compiled steps change in place."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridmedian.spans import MAX_POSITION

UNSET = -4 * MAX_POSITION
SECOND, MINUTE, HOUR = 1000, 60_000, 3_600_000

# Healthy clocks and networks stay within this of arrival.
ON_TIME = 30 * SECOND
# More than a device flushes at once, and under a second of a replay.
MOST_WITNESSES = 10_000
# The earlier of two times wins unless it is outnumbered by more than this, since waiting loses nothing.
EARLIER_WEIGHT = 2

Record = Any
Records = NDArray[np.void]


def _record(**defaults: int | float | bool) -> Records:
    fields = [(name, np.asarray(value).dtype) for name, value in defaults.items()]
    return np.array([tuple(defaults.values())], np.dtype(fields, align=True))


NEW_STREAM = _record(
    time=UNSET,  # the least time of the active partitions
    moved_at=UNSET,  # the arrival at which it last moved on
    watermark=UNSET,
    # arrival.py
    arrival=UNSET,  # the latest so far
    is_live=False,
    on_time_lead=0,  # by how much the tuples that are on time outweigh those far from it
    first_on_time=UNSET,  # the arrivals of the first and the last of them
    last_on_time=UNSET,
    ahead_lead=0,  # by how much the tuples that are ahead of arrival outweigh the others
    not_ahead=0,  # how many others came while they did not
    # jumps.py
    tuples=0,  # that were not behind the watermark
    left_at=UNSET,  # the time from which the last far jump went, and `tuples` then
    tuples_then=0,
    support_for_going_back=0,
    has_gone_back=False,
    misled_by=0,  # the length of a jump that had to be taken back
    strays=0,  # tuples of very far jumps that the traffic did not follow
    # grace.py
    grace=0,
    grace_period_end=UNSET,
    grace_wanted=0,  # by the tuples of this period
    excuses=0.0,
)
NEW_PARTITION = _record(
    time=UNSET,
    last_step=0,  # how far it last moved
    is_active=True,
    is_heard=False,  # whether a tuple has counted for the clock since this was last asked
    heard_at=UNSET,  # the arrival of the last such tuple
    in_step_at=UNSET,  # the last arrival at which it was not far ahead of the stream
    # arrival.py
    runs_ahead=False,
    last_not_ahead=UNSET,  # the latest time that was not ahead of arrival
    # jumps.py
    recent=0.0,  # about how many tuples its last few minutes had
    standstill=0,  # tuples since its time last moved
    key=UNSET,  # a digest of its only key
    last_stray=UNSET,
)
NEW_JUMP = _record(
    support=0,  # 0 when there is no jump
    tuples=0,
    in_a_row=0,
    first=UNSET,  # the times of its first, last but one and last tuple
    previous=UNSET,
    last=UNSET,
    key=UNSET,  # a digest of its only key
    is_vouched=False,  # whether it began at the present moment
)


class State(NamedTuple):
    stream: Records
    partitions: Records
    ahead: Records
    """For each partition, the jump ahead that is waiting for support."""
    back: Records


class Rules(NamedTuple):
    least_grace: int
    most_grace: int
    heeds_arrival: bool
    max_ahead: int
    window: int
    horizon: int
    """A longer jump is *far*: it would close every open window."""
    now: int


class Silence(IntEnum):
    """For how long no tuple has come."""

    NONE = 0
    PAUSE = 1
    LONG = 2
    END = 3
    """None ever will."""


class Verdict(IntEnum):
    PLAIN = 0
    FAR_AHEAD = 1
    """Of its arrival. It is rejected."""
    AHEAD = 2
    """Of its arrival, but within max_ahead."""
    DOUBTED = 3
    """It is the first of a far jump."""
    WENT_BACK = 4
    STRAY = 5
    """It is one more of many far jumps that led nowhere, and is rejected."""
