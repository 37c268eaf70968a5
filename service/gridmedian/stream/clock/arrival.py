"""Rule 1: a tuple cannot vouch for its own clock, but its arrival can, unless the whole stream runs ahead."""

from gridmedian.arrays import step
from gridmedian.stream.clock.state import EARLIER_WEIGHT, HOUR, MOST_WITNESSES, ON_TIME, SECOND, UNSET, Record, Rules

# A simulation that passes through the present is on time for less than this.
_LIVE_AFTER = 10 * SECOND
# A short history is outweighed by this many times as many tuples that are ahead.
_AHEAD_FACTOR = 10
# No lead grows beyond this, so that later traffic can always turn it.
_MOST_LEAD = 2 * MOST_WITNESSES


@step
def is_ahead(stream: Record, own: Record, time: int, rules: Rules) -> bool:
    """Whether the tuple is ahead of its arrival, in a stream that as a whole is not."""
    present = stream.arrival + min(ON_TIME, rules.max_ahead)
    if time <= present or not rules.heeds_arrival:
        _note_not_ahead(stream, own, time, present)
        return False
    stream.ahead_lead = min(stream.ahead_lead + 1, _MOST_LEAD)
    if not stream.is_live:
        is_next_step = time - own.last_not_ahead <= rules.horizon or time - own.time <= 2 * own.last_step
        if is_next_step or stream.time > present or stream.ahead_lead > _lead_needed(stream):
            own.runs_ahead = True
    return not own.runs_ahead


@step
def _note_not_ahead(stream: Record, own: Record, time: int, present: int) -> None:
    if stream.ahead_lead == 0:
        stream.not_ahead += 1
    stream.ahead_lead = max(stream.ahead_lead - EARLIER_WEIGHT, 0)
    own.last_not_ahead = max(own.last_not_ahead, time)
    if own.time <= present:
        own.runs_ahead = False


@step
def _lead_needed(stream: Record) -> int:
    """To show that the whole stream runs ahead. None at its start, and the most once a tuple has been on time."""
    if stream.last_on_time != UNSET:
        return MOST_WITNESSES
    return int(min(_AHEAD_FACTOR * stream.not_ahead, MOST_WITNESSES))


@step
def turns_live(stream: Record, own: Record, time: int, arrival: int) -> bool:
    """A stream is live once it has kept pace with arrival for a while, and until other traffic outweighs that."""
    if time - arrival > ON_TIME or arrival - time > HOUR:
        stream.on_time_lead = max(stream.on_time_lead - 1, -MOST_WITNESSES)
    elif arrival - time <= ON_TIME:
        stream.on_time_lead = min(stream.on_time_lead + EARLIER_WEIGHT, _MOST_LEAD)
        stream.last_on_time = arrival
    if stream.on_time_lead <= 0:
        stream.is_live, stream.first_on_time = False, UNSET
        return False
    if stream.is_live or abs(time - arrival) > ON_TIME or abs(own.time - arrival) > HOUR:
        return False
    if stream.first_on_time == UNSET:
        stream.first_on_time = arrival
    stream.is_live = arrival - stream.first_on_time >= _LIVE_AFTER
    return bool(stream.is_live)


@step
def is_stale(stream: Record, time: int, arrival: int, rules: Rules) -> bool:
    """Among live tuples, one that is too old to wait for says nothing about the clock."""
    patience = max(rules.most_grace, HOUR)
    return bool(stream.is_live and arrival - stream.last_on_time <= patience and arrival - time > patience)
