"""Rule 2: a jump, ahead or back, is believed once the tuples after it bear it out."""

from gridmedian.arrays import step
from gridmedian.stream.clock import grace
from gridmedian.stream.clock.state import (
    EARLIER_WEIGHT,
    HOUR,
    MINUTE,
    MOST_WITNESSES,
    ON_TIME,
    UNSET,
    Record,
    Rules,
    Silence,
    Verdict,
)

_LEAST_WITNESSES = 3
_LEAST_SUPPORT_BACK = EARLIER_WEIGHT * _LEAST_WITNESSES
# Shares of a partition's recent tuples. A near jump that is wrong costs less than a window.
_NEAR_JUMP_SHARE, _FAR_JUMP_SHARE = 1 / 16, 2.0
_RECENT = 5 * MINUTE
_SEVERAL_KEYS = -1


@step
def follow(stream: Record, own: Record, ahead: Record, back: Record, time: int, key: int, rules: Rules) -> int:
    """Move a partition's time to a tuple's, or count the tuple for a jump. Returns a Verdict."""
    start = max(own.time, stream.time)
    grace.note_lateness(stream, start - time, rules)
    if time < stream.watermark:
        stream.support_for_going_back += EARLIER_WEIGHT
    else:
        stream.tuples += 1
        stream.support_for_going_back = max(stream.support_for_going_back - 1, 0)
    if time < max(stream.watermark, own.time - stream.grace):
        if time >= own.time - 2 * rules.horizon:  # where the clock was before a pause took it ahead
            ahead.in_a_row = 0
        return _follow_back(stream, own, back, time, rules)
    _oppose(back, 1)
    if time > start + rules.least_grace:
        return _follow_ahead(stream, own, ahead, time, key, rules)
    # Traffic at the old time speaks against a jump, unless it is all from a frozen clock.
    if ahead.support > 0 and time >= start - rules.least_grace and own.standstill < MOST_WITNESSES:
        _oppose(ahead, ahead.support if _is_one_key_of_several(ahead, own) else EARLIER_WEIGHT)
        if ahead.support == 0 and _is_very_far(ahead.last - start, rules):
            stream.strays, own.last_stray = stream.strays + ahead.tuples, ahead.last
    _move(own, time, rules)
    own.recent += 1
    own.standstill += 1
    own.key = _with_key(own.key, key)
    return Verdict.PLAIN.value


@step
def _follow_ahead(stream: Record, own: Record, ahead: Record, time: int, key: int, rules: Rules) -> int:
    start = max(own.time, stream.time)
    _join(ahead, time, key, 1, rules)
    if _is_borne_out(stream, own, ahead, start, rules):
        _believe(ahead, own, rules)
        if time > own.time + rules.least_grace:
            _join(ahead, time, key, 1, rules)
        else:
            _move(own, time, rules)
    elif _is_another_stray(stream, own, ahead, start, rules):
        return Verdict.STRAY.value
    elif start != UNSET and time - (start if ahead.tuples == 1 else ahead.previous) > rules.horizon:
        return Verdict.PLAIN.value if ahead.is_vouched else Verdict.DOUBTED.value
    return Verdict.PLAIN.value


@step
def _is_borne_out(stream: Record, own: Record, jump: Record, start: int, rules: Rules) -> bool:
    """Whether to believe a jump ahead from `start`. docs/time.md has this as a table."""
    lasted = jump.last - jump.first
    if jump.in_a_row < 2:
        return False
    if jump.is_vouched and lasted >= (min(rules.least_grace, ON_TIME) if _was_on_time(stream) else _RECENT):
        return True
    if jump.support < _LEAST_WITNESSES:
        return False
    is_suspect = repeats_mistake(stream, jump.first, rules)
    is_sparse = jump.last - jump.previous > rules.least_grace
    if (is_sparse or is_suspect) and lasted >= jump.first - start:
        return True
    if min(jump.previous, jump.last) - start <= rules.horizon:
        needed = _NEAR_JUMP_SHARE * own.recent
    elif is_suspect or _is_one_key_of_several(jump, own):
        needed = MOST_WITNESSES
    else:
        needed = _FAR_JUMP_SHARE * own.recent
    return bool(jump.support >= min(needed, MOST_WITNESSES))


@step
def _is_another_stray(stream: Record, own: Record, jump: Record, start: int, rules: Rules) -> bool:
    """Strays wait in windows that may never close, so only so many are let in."""
    if stream.strays < MOST_WITNESSES or own.last_stray == UNSET or not _is_very_far(jump.last - start, rules):
        return False
    if abs(jump.last - stream.arrival) <= ON_TIME:
        return False
    if abs(jump.last - own.last_stray) <= rules.horizon:
        own.last_stray = jump.last
        return True
    return bool(jump.in_a_row == 1)


@step
def _follow_back(stream: Record, own: Record, back: Record, time: int, rules: Rules) -> int:
    _join(back, time, UNSET, EARLIER_WEIGHT, rules)
    # A flush of one instant, or a frozen clock, is no traffic that goes on.
    if back.support < _LEAST_SUPPORT_BACK or back.last - back.first < min(rules.least_grace, ON_TIME):
        return Verdict.PLAIN.value
    if time < stream.watermark and not _may_reopen(stream, time, rules):
        return Verdict.PLAIN.value
    own.time, back.support, stream.support_for_going_back = time, 0, 0
    go_back(stream, time)
    return Verdict.WENT_BACK.value


@step
def _may_reopen(stream: Record, time: int, rules: Rules) -> bool:
    """That takes the whole stream's traffic, and much of it unless it is on time or undoes the last far jump."""
    undoes_jump = abs(time - stream.left_at) <= HOUR + rules.horizon
    # If far more came after the jump than before it, it may be the earlier tuples whose clock is wrong.
    is_outweighed = stream.tuples - stream.tuples_then > EARLIER_WEIGHT * stream.tuples_then
    is_expected = undoes_jump and not (is_outweighed and stream.has_gone_back)
    is_on_time = abs(time - stream.arrival) <= ON_TIME
    needed = _LEAST_SUPPORT_BACK if is_expected or is_on_time else min(stream.tuples, MOST_WITNESSES)
    if stream.support_for_going_back < needed:
        return False
    if undoes_jump:
        stream.tuples = stream.tuples_then
        if not is_outweighed:
            stream.misled_by = max(stream.misled_by, stream.time - time)
    stream.has_gone_back = True
    return True


@step
def go_back(stream: Record, time: int) -> None:
    if time < stream.time:
        stream.time, stream.watermark = time, min(stream.watermark, time - stream.grace)
        stream.grace_period_end = time + grace.LEAST_PERIOD


@step
def settle(stream: Record, own: Record, jump: Record, silence: int, rules: Rules) -> None:
    """Decide on a jump that the last tuples before a silence support."""
    is_far = jump.last - own.time > rules.horizon and own.time != UNSET
    is_weak = jump.in_a_row < _LEAST_WITNESSES or repeats_mistake(stream, jump.last, rules)
    if jump.is_vouched and jump.last <= rules.now and _was_on_time(stream):
        _move(own, jump.last, rules)
        jump.support = 0
    elif is_weak and silence != Silence.END.value:
        return
    elif is_far and silence == Silence.PAUSE.value:
        # Enough to close the windows from before the jump, and little to lose if traffic goes on there.
        _move(own, own.time + rules.horizon, rules)
    else:
        if jump.in_a_row >= 2:
            _believe(jump, own, rules)
        if jump.last - own.time <= rules.horizon:
            _move(own, jump.last, rules)
            jump.support = 0


@step
def repeats_mistake(stream: Record, time: int, rules: Rules) -> bool:
    """The jump is at least half as far as one that had to be taken back."""
    return bool(stream.misled_by > 0 and time - stream.time > max(stream.misled_by // 2, rules.horizon))


@step
def _was_on_time(stream: Record) -> bool:
    """When it last moved. If not, a tuple that is on time may be the one whose clock is wrong."""
    return bool(stream.time == UNSET or abs(stream.moved_at - stream.time) <= HOUR)


@step
def _is_very_far(jump: int, rules: Rules) -> bool:
    return rules.heeds_arrival and jump > max(rules.horizon, rules.max_ahead)


@step
def _is_one_key_of_several(jump: Record, own: Record) -> bool:
    """A key is often a device, whose tuples share one clock and so do not bear each other out."""
    return bool(own.key == _SEVERAL_KEYS and jump.key != _SEVERAL_KEYS)


@step
def _join(jump: Record, time: int, key: int, support: int, rules: Rules) -> None:
    """Support the jump, or begin a new one. An earlier time begins one too."""
    if jump.support <= 0 or time < jump.first - rules.least_grace:
        jump.support = jump.tuples = jump.in_a_row = 0
        jump.first, jump.last, jump.key = time, time, UNSET
        jump.is_vouched = abs(time - rules.now) <= ON_TIME
    jump.support += support
    jump.tuples += 1
    jump.in_a_row += 1
    jump.previous, jump.last, jump.key = jump.last, time, _with_key(jump.key, key)


@step
def _oppose(jump: Record, weight: int) -> None:
    jump.support, jump.in_a_row = max(jump.support - weight, 0), 0


@step
def _believe(jump: Record, own: Record, rules: Rules) -> None:
    """As far as two tuples in a row agree. A partition starts at the earliest of its first few."""
    _move(own, jump.first if own.time == UNSET else min(jump.previous, jump.last), rules)
    own.recent += jump.support * min(min(rules.window, _RECENT) / max(jump.last - jump.first, 1), 1.0)
    own.key, own.last_stray, jump.support = _with_key(own.key, jump.key), UNSET, 0


@step
def _move(own: Record, time: int, rules: Rules) -> None:
    if time > own.time:
        own.recent *= max(1 - (time - own.time) / min(rules.window, _RECENT), 0.0)
        own.last_step = 0 if own.time == UNSET else time - own.time
        own.time, own.standstill = time, 0


@step
def _with_key(so_far: int, key: int) -> int:
    return key if so_far == key or so_far == UNSET else _SEVERAL_KEYS  # noqa: SIM109
