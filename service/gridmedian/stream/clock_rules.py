"""How each tuple moves the clock. docs/time.md tells the same rules in words.

1. Arrival is the witness: a tuple from the future moves the clock no further than its arrival.
2. A jump, ahead or back, is believed once the tuples after it bear it out.
3. The grace follows the lateness that is seen.

No tuple is held back here. A doubted one counts in its own windows, and only fails to close any.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridmedian.arrays import Ints, kernel, step
from gridmedian.spans import MAX_POSITION

UNSET = -4 * MAX_POSITION
SECOND, MINUTE, HOUR = 1000, 60_000, 3_600_000

# Healthy clocks and networks stay within this of arrival.
ON_TIME = 30 * SECOND
# A simulation that passes through the present is on time for less than this.
_LIVE_AFTER = 10 * SECOND
# More than a device flushes at once, and under a second of a replay.
MOST_WITNESSES = 10_000
LEAST_WITNESSES = 3
# A near jump that is wrong costs less than a window, so this share of the recent tuples will do.
_NEAR_JUMP_SHARE = 1 / 16
_FAR_JUMP_SHARE = 2.0
_RECENT = 5 * MINUTE
# The earlier of two times wins unless it is outnumbered by more than this. Waiting loses nothing.
_EARLIER_WEIGHT = 2
_LEAST_SUPPORT_BACK = _EARLIER_WEIGHT * LEAST_WITNESSES
# How many tuples that are ahead of their arrival it takes to outweigh one that was not.
_AHEAD_FACTOR = 10
_GRACE_MARGIN = 1.25
_LEAST_GRACE_PERIOD = 15 * MINUTE
# One tuple in a thousand, and ten in a row, may be late without delaying everyone's results.
_EXCUSES_PER_TUPLE, _MOST_EXCUSES = 0.001, 10.0
_SEVERAL_KEYS = -1

Record = Any
Records = NDArray[np.void]


def _record(**defaults: int | float | bool) -> Records:
    fields = [(name, np.asarray(value).dtype) for name, value in defaults.items()]
    return np.array([tuple(defaults.values())], np.dtype(fields, align=True))


NEW_STREAM = _record(
    time=UNSET,  # the least time of the active partitions
    moved_at=UNSET,  # the arrival at which it last moved on
    left_at=UNSET,  # the time from which it last made a far jump
    tuples_then=0,
    has_gone_back=False,
    misled_by=0,  # the length of a jump that it had to take back
    watermark=UNSET,
    support_for_going_back=0,
    tuples=0,  # that were not behind the watermark
    grace=0,
    grace_period_end=UNSET,
    grace_wanted=0,  # by the tuples of this period
    grace_wanted_before=0,  # by those of the one before
    excuses=0.0,
    arrival=UNSET,  # the latest so far
    first_on_time=UNSET,  # the arrival of the first and the last tuple that was on time
    last_on_time=UNSET,
    is_live=False,
    not_ahead=0,  # how many tuples were not ahead of their arrival
    ahead_in_a_row=0,
)
NEW_PARTITION = _record(
    time=UNSET,
    is_active=True,
    is_heard=False,  # whether a tuple that counts for the clock came since this was last asked
    heard_at=UNSET,  # the arrival of the last such tuple
    in_step_at=UNSET,  # the last arrival at which it was not far ahead of the stream
    runs_ahead=False,
    last_not_ahead=UNSET,
    recent=0.0,  # about how many tuples its last few minutes had
    standstill=0,  # tuples since its time last moved
    key=UNSET,  # a digest of its only key
)
NEW_JUMP = _record(
    support=0,  # 0 when there is no jump
    in_a_row=0,
    first=UNSET,  # the times of its first, last but one and last tuple
    previous=UNSET,
    last=UNSET,
    key=UNSET,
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
    max_ahead: int
    window: int
    now: int


class Tuples(NamedTuple):
    """The columns that the clock reads. An empty one means the same for all: partition 0, one key, arriving now."""

    times: Ints
    arrivals: Ints
    partitions: Ints
    keys: Ints
    key_digests: Ints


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
    AHEAD = 2
    """Of its arrival, but within max_ahead."""
    DOUBTED = 3
    """It is the first of a far jump."""
    WENT_BACK = 4


@step
def _horizon(rules: Rules) -> int:
    """A longer jump is *far*: it would close every open window."""
    return rules.window + rules.least_grace


@step
def _heeds_arrival(rules: Rules) -> bool:
    return rules.max_ahead < MAX_POSITION


@step
def _with_key(so_far: int, key: int) -> int:
    return key if so_far == key or so_far == UNSET else _SEVERAL_KEYS  # noqa: SIM109


@step
def _patience_with_all_ahead(stream: Record) -> int:
    """After this many tuples in a row that are ahead of their arrival, it is the whole stream that runs ahead."""
    by_history = int(_AHEAD_FACTOR * stream.not_ahead)
    if stream.is_live:
        return max(by_history, MOST_WITNESSES)
    return min(by_history, MOST_WITNESSES) if stream.last_on_time == UNSET else MOST_WITNESSES


@step
def _is_ahead(stream: Record, own: Record, time: int, rules: Rules) -> bool:
    """Whether the tuple is ahead of its arrival, in a stream that as a whole is not."""
    present = stream.arrival + min(ON_TIME, rules.max_ahead)
    if time <= present or not _heeds_arrival(rules):
        stream.not_ahead += 1
        stream.ahead_in_a_row = 0
        own.last_not_ahead = max(own.last_not_ahead, time)
        if own.time <= present:
            own.runs_ahead = False
        return False
    stream.ahead_in_a_row += 1
    if stream.ahead_in_a_row > _patience_with_all_ahead(stream):
        stream.is_live, stream.not_ahead, own.runs_ahead = False, 0, True
        stream.first_on_time = stream.last_on_time = UNSET
    elif not stream.is_live and (time - own.last_not_ahead <= _horizon(rules) or stream.time > present):
        own.runs_ahead = True  # It has come here step by step, as a simulation does, or the others are here too.
    return not own.runs_ahead


@step
def _turns_live(stream: Record, own: Record, time: int, arrival: int) -> bool:
    """A stream is live once a partition has kept pace with arrival for a while."""
    if abs(time - arrival) > ON_TIME:
        return False
    stream.last_on_time = arrival
    if stream.is_live or abs(own.time - arrival) > HOUR:
        return False
    if stream.first_on_time == UNSET:
        stream.first_on_time = arrival
    return bool(arrival - stream.first_on_time >= _LIVE_AFTER)


@kernel
def _anchor_to_arrival(state: State) -> None:
    """Undo whatever was believed while arrival seemed no witness."""
    stream = state.stream[0]
    stream.is_live = True
    for number in range(len(state.partitions)):
        own = state.partitions[number]
        own.runs_ahead, own.time = False, min(own.time, stream.arrival)
        if state.ahead[number].last > stream.arrival:
            state.ahead[number].support = 0
    _go_back(stream, stream.arrival)


@step
def _is_stale(stream: Record, time: int, arrival: int, rules: Rules) -> bool:
    """Among live tuples, one that is too old to wait for says nothing about the clock."""
    patience = max(rules.most_grace, HOUR)
    return bool(stream.is_live and arrival - stream.last_on_time <= patience and arrival - time > patience)


@step
def _note_lateness(stream: Record, lateness: int, rules: Rules) -> None:
    stream.excuses += _EXCUSES_PER_TUPLE
    if not 0 < lateness <= rules.most_grace:
        return
    wanted = min(int(_GRACE_MARGIN * lateness), rules.most_grace)
    if wanted > stream.grace and stream.excuses >= 1:
        stream.excuses = min(stream.excuses, _MOST_EXCUSES) - 1
    else:
        stream.grace_wanted, stream.grace = max(stream.grace_wanted, wanted), max(stream.grace, wanted)


@step
def _join(jump: Record, time: int, key: int, support: int, rules: Rules) -> None:
    if jump.support <= 0:
        jump.support, jump.in_a_row, jump.first, jump.last, jump.key = 0, 0, time, time, UNSET
        jump.is_vouched = abs(time - rules.now) <= ON_TIME
    jump.support += support
    jump.in_a_row += 1
    jump.previous, jump.last, jump.key = jump.last, time, _with_key(jump.key, key)


@step
def _oppose(jump: Record, weight: int) -> None:
    jump.support, jump.in_a_row = max(jump.support - weight, 0), 0


@step
def _is_one_key_of_several(jump: Record, own: Record) -> bool:
    """A key is often a device, whose tuples share one clock and so do not bear each other out."""
    return bool(own.key == _SEVERAL_KEYS and jump.key != _SEVERAL_KEYS)


@step
def _repeats_mistake(stream: Record, time: int, rules: Rules) -> bool:
    """The jump is at least half as far as one that had to be taken back."""
    return bool(stream.misled_by > 0 and time - stream.time > max(stream.misled_by // 2, _horizon(rules)))


@step
def _has_lasted(jump: Record, rules: Rules) -> bool:
    """Its tuples have gone on for a while, as a flush of one instant or a frozen clock does not."""
    return bool(jump.last - jump.first >= min(rules.least_grace, ON_TIME))


@step
def _is_borne_out(stream: Record, own: Record, jump: Record, start: int, rules: Rules) -> bool:
    """Whether to believe a jump ahead from `start`."""
    if jump.in_a_row < 2:
        return False
    if jump.is_vouched and _has_lasted(jump, rules):
        return True
    if jump.support < LEAST_WITNESSES:
        return False
    # A stream that has grown sparse jumps again and again, and soon outlasts its first jump.
    is_suspect = _repeats_mistake(stream, jump.first, rules)
    is_sparse = jump.last - jump.previous > rules.least_grace
    if (is_sparse or is_suspect) and jump.last - jump.first >= jump.first - start:
        return True
    if min(jump.previous, jump.last) - start <= _horizon(rules):
        needed = _NEAR_JUMP_SHARE * own.recent
    elif is_suspect or _is_one_key_of_several(jump, own):
        needed = MOST_WITNESSES
    else:
        needed = _FAR_JUMP_SHARE * own.recent
    return bool(jump.support >= min(needed, MOST_WITNESSES))


@step
def _move(own: Record, time: int, rules: Rules) -> None:
    if time > own.time:
        own.recent *= max(1 - (time - own.time) / min(rules.window, _RECENT), 0.0)
        own.time, own.standstill = time, 0


@step
def _believe(jump: Record, own: Record, rules: Rules) -> None:
    """As far as two tuples in a row agree. A partition starts at the earliest of its first few."""
    _move(own, jump.first if own.time == UNSET else min(jump.previous, jump.last), rules)
    own.recent += jump.support * min(min(rules.window, _RECENT) / max(jump.last - jump.first, 1), 1.0)
    own.key, jump.support = _with_key(own.key, jump.key), 0


@step
def _go_back(stream: Record, time: int) -> None:
    if time < stream.time:
        stream.time, stream.watermark = time, min(stream.watermark, time - stream.grace)
        stream.grace_period_end = time + _LEAST_GRACE_PERIOD


@step
def _may_reopen(stream: Record, time: int, rules: Rules) -> bool:
    """That takes the whole stream's traffic, and much of it unless it is on time or undoes the last far jump."""
    undoes_jump = abs(time - stream.left_at) <= HOUR + _horizon(rules)
    # If far more came after the jump than before it, it may be the earlier tuples whose clock is wrong.
    is_outweighed = stream.tuples - stream.tuples_then > _EARLIER_WEIGHT * stream.tuples_then
    is_expected = abs(time - stream.arrival) <= ON_TIME or (
        undoes_jump and not (is_outweighed and stream.has_gone_back)
    )
    if stream.support_for_going_back < (_LEAST_SUPPORT_BACK if is_expected else min(stream.tuples, MOST_WITNESSES)):
        return False
    if undoes_jump and not is_outweighed:
        stream.misled_by = max(stream.misled_by, stream.time - time)
    if undoes_jump:
        stream.tuples = stream.tuples_then
    stream.has_gone_back = True
    return True


@step
def _follow_back(stream: Record, own: Record, back: Record, time: int, rules: Rules) -> bool:
    """For a tuple that is behind by more than the grace. Returns whether the clock goes back to it."""
    if time < back.first - rules.least_grace:
        back.support = 0
    _join(back, time, UNSET, _EARLIER_WEIGHT, rules)
    if back.support < _LEAST_SUPPORT_BACK or not _has_lasted(back, rules):
        return False
    if time < stream.watermark and not _may_reopen(stream, time, rules):
        return False
    own.time, back.support, stream.support_for_going_back = time, 0, 0
    _go_back(stream, time)
    return True


@step
def _follow_ahead(stream: Record, own: Record, ahead: Record, start: int, time: int, key: int, rules: Rules) -> bool:
    """For a tuple that jumps ahead of `start`. Returns whether it begins a far jump that nothing vouches for."""
    if time < ahead.first - rules.least_grace:
        ahead.support = 0
    _join(ahead, time, key, 1, rules)
    if not _is_borne_out(stream, own, ahead, start, rules):
        return bool(ahead.support == 1 and start != UNSET and time - start > _horizon(rules) and not ahead.is_vouched)
    _believe(ahead, own, rules)
    if time > own.time + rules.least_grace:
        _join(ahead, time, key, 1, rules)
    else:
        _move(own, time, rules)
    return False


@step
def _follow(stream: Record, own: Record, ahead: Record, back: Record, time: int, key: int, rules: Rules) -> int:
    """Move a partition's time, or support a jump from it. Returns a Verdict."""
    start = max(own.time, stream.time)
    _note_lateness(stream, start - time, rules)
    if time < stream.watermark:
        stream.support_for_going_back += _EARLIER_WEIGHT
    else:
        stream.tuples += 1
        stream.support_for_going_back = max(stream.support_for_going_back - 1, 0)
    if time < max(stream.watermark, own.time - stream.grace):
        ahead.in_a_row = 0
        return Verdict.WENT_BACK.value if _follow_back(stream, own, back, time, rules) else Verdict.PLAIN.value
    _oppose(back, 1)
    if time > start + rules.least_grace:
        return (
            Verdict.DOUBTED.value if _follow_ahead(stream, own, ahead, start, time, key, rules) else Verdict.PLAIN.value
        )
    # Traffic at the old time speaks against a jump, unless it is all from a frozen clock.
    if time >= start - rules.least_grace and own.standstill < MOST_WITNESSES:
        _oppose(ahead, ahead.support if _is_one_key_of_several(ahead, own) else _EARLIER_WEIGHT)
    _move(own, time, rules)
    own.recent += 1
    own.standstill += 1
    own.key = _with_key(own.key, key)
    return Verdict.PLAIN.value


@step
def _note_presence(stream: Record, own: Record, counts: bool, rules: Rules) -> None:
    """A partition whose tuples all count for nothing is as good as silent, and holds no window open."""
    if counts:
        own.is_heard, own.is_active, own.heard_at = True, True, stream.arrival
    elif own.heard_at == UNSET:
        own.heard_at = stream.arrival
    elif stream.arrival - own.heard_at > ON_TIME:
        own.is_active = False
    if own.in_step_at == UNSET or own.time <= stream.time + _horizon(rules):
        own.in_step_at = stream.arrival


@step
def _is_astray(stream: Record, own: Record, rules: Rules) -> bool:
    """It has been far ahead while the others went on, so their pause is no reason to follow it."""
    if stream.is_live or own.time <= stream.time + _horizon(rules):
        return False
    return bool(stream.moved_at - own.in_step_at > ON_TIME and stream.arrival - stream.moved_at < HOUR)


@step
def _catch_up(stream: Record, partitions: Records, rules: Rules) -> None:
    """Bring the stream's time and watermark up to its slowest active partition."""
    slowest = -UNSET
    for number in range(len(partitions)):
        own = partitions[number]
        if own.is_active and not _is_astray(stream, own, rules):
            slowest = min(slowest, own.time)
    if slowest == -UNSET or slowest <= stream.time:
        return
    if slowest - stream.time > _horizon(rules):
        stream.left_at, stream.tuples_then = stream.time, stream.tuples
    if _repeats_mistake(stream, slowest, rules):
        stream.misled_by = 0
    stream.time, stream.moved_at = slowest, stream.arrival
    if slowest >= stream.grace_period_end:
        stream.grace_wanted_before, stream.grace_wanted = stream.grace_wanted, 0
        stream.grace = min(max(stream.grace_wanted_before, rules.least_grace), rules.most_grace)
        stream.grace_period_end = slowest + max(stream.grace, _LEAST_GRACE_PERIOD)
    stream.watermark = max(stream.watermark, slowest - stream.grace)


@kernel
def advance(
    state: State, rules: Rules, tuples: Tuples, start: int, stop: int, calm: tuple[int, int], findings: Ints
) -> int:
    """Judge the tuples from `start`, up to `stop` or to the first that takes the watermark out of the range `calm`.

    Returns the row after the last one judged. findings[0, row] gets a Verdict other than PLAIN, and
    findings[1, row] how far that tuple is from its arrival or from the clock.
    """
    stream, partitions, aheads, backs = state.stream[0], state.partitions, state.ahead, state.back
    times, arrivals, numbers, keys, key_digests = tuples
    for row in range(np.uint64(start), np.uint64(stop)):
        number = np.uint64(numbers[row] if len(numbers) else 0)
        own, time = partitions[number], times[row]
        arrival = min(arrivals[row], rules.now) if len(arrivals) and arrivals[row] >= 0 else rules.now
        stream.arrival = max(stream.arrival, arrival)
        verdict, jump, is_ignored = Verdict.PLAIN.value, time - stream.arrival, False
        if _is_ahead(stream, own, time, rules):
            is_ignored = jump > rules.max_ahead
            verdict = Verdict.FAR_AHEAD.value if is_ignored else Verdict.AHEAD.value
        elif _is_stale(stream, time, arrival, rules):
            is_ignored = True
        elif _turns_live(stream, own, time, arrival) and _heeds_arrival(rules):
            _anchor_to_arrival(state)
        before, stream_before = own.time, stream.time
        if not is_ignored:
            key = key_digests[keys[row]] if len(keys) else 0
            heeded = min(time, stream.arrival) if _heeds_arrival(rules) and not own.runs_ahead else time
            found = _follow(stream, own, aheads[number], backs[number], heeded, key, rules)
            if found != Verdict.PLAIN.value:
                verdict, jump = found, time - max(before, stream_before)
        _note_presence(stream, own, not is_ignored and time >= stream.watermark, rules)
        if verdict != Verdict.PLAIN.value:
            findings[0, row], findings[1, row] = verdict, jump
        if before <= stream.time < own.time or not own.is_active:
            _catch_up(stream, partitions, rules)
        if not calm[0] <= stream.watermark < calm[1]:
            return int(np.int64(row)) + 1
    _catch_up(stream, partitions, rules)
    return stop


@step
def _settle_jump(stream: Record, own: Record, jump: Record, silence: int, rules: Rules) -> None:
    is_end = silence == Silence.END.value
    is_far = jump.last - own.time > _horizon(rules) and own.time != UNSET
    if jump.is_vouched and jump.last <= rules.now:
        _move(own, jump.last, rules)
        jump.support = 0
    elif not is_end and (jump.in_a_row < LEAST_WITNESSES or _repeats_mistake(stream, jump.last, rules)):
        return
    elif is_far and silence == Silence.PAUSE.value:
        # Enough to close the windows from before the jump, and little to lose if traffic goes on there.
        _move(own, own.time + _horizon(rules), rules)
    else:
        if jump.in_a_row >= 2:
            _believe(jump, own, rules)
        if jump.last - own.time <= _horizon(rules):
            _move(own, jump.last, rules)
            jump.support = 0


@kernel
def settle(state: State, rules: Rules, silence: int) -> None:
    """With no new tuple: decide on the jumps that the last tuples support, and catch up with the partitions."""
    stream = state.stream[0]
    for number in range(len(state.partitions)):
        jump = state.ahead[number]
        if silence != Silence.NONE.value and jump.support > 0 and jump.in_a_row > 0:
            _settle_jump(stream, state.partitions[number], jump, silence, rules)
    _catch_up(stream, state.partitions, rules)
