"""Each tuple through the three rules, and from the partitions' times to the stream's watermark."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gridmedian.arrays import Ints, kernel, step
from gridmedian.stream.clock import arrival, grace, jumps
from gridmedian.stream.clock.state import HOUR, ON_TIME, UNSET, Record, Records, Rules, Silence, State, Verdict


class Tuples(NamedTuple):
    """The columns that the clock reads. An empty one means the same for all: arriving now, partition 0, one key."""

    times: Ints
    arrivals: Ints
    partitions: Ints
    keys: Ints
    key_digests: Ints


@step
def _advance(
    state: State, rules: Rules, tuples: Tuples, start: int, stop: int, calm: tuple[int, int], findings: Ints
) -> int:
    """Judge the tuples from `start`, up to `stop` or to the first that takes the watermark out of the range `calm`.

    Returns the row after the last one judged. findings[0, row] gets a Verdict other than PLAIN, and
    findings[1, row] how far that tuple is from its arrival or from the clock. findings[2, row] is the watermark that
    the tuple met. The range ends where the watermark goes back, so that those only rise.
    """
    stream, partitions, aheads, backs = state.stream[0], state.partitions, state.ahead, state.back
    times, arrivals, numbers, keys, key_digests = tuples
    for row in range(np.uint64(start), np.uint64(stop)):
        number = np.uint64(numbers[row] if len(numbers) else 0)
        own, time = partitions[number], times[row]
        findings[2, row] = met = stream.watermark
        arrived = min(arrivals[row], rules.now) if len(arrivals) and arrivals[row] >= 0 else rules.now
        stream.arrival = max(stream.arrival, arrived)
        if rules.heeds_arrival and arrival.turns_live(stream, own, time, arrived):
            _anchor_to_arrival(state)

        verdict, jump = Verdict.PLAIN.value, time - stream.arrival
        if arrival.is_ahead(stream, own, time, rules):
            verdict = Verdict.FAR_AHEAD.value if jump > rules.max_ahead else Verdict.AHEAD.value
        has_a_say = verdict != Verdict.FAR_AHEAD.value and not arrival.is_stale(stream, time, arrived, rules)
        before, stream_before = own.time, stream.time
        if has_a_say:
            key = key_digests[keys[row]] if len(keys) else 0
            heeded = min(time, stream.arrival) if rules.heeds_arrival and not own.runs_ahead else time
            found = jumps.follow(stream, own, aheads[number], backs[number], heeded, key, rules)
            if found != Verdict.PLAIN.value:
                verdict, jump = found, time - max(before, stream_before)
        if verdict != Verdict.PLAIN.value:
            findings[0, row], findings[1, row] = verdict, jump

        _note_presence(stream, own, has_a_say and time >= stream.watermark, rules)
        if before <= stream.time < own.time or not own.is_active:
            _catch_up(stream, partitions, rules)
        if not max(calm[0], met) <= stream.watermark < calm[1]:
            return int(np.int64(row)) + 1
    _catch_up(stream, partitions, rules)
    return stop


@step
def _settle(state: State, rules: Rules, silence: int) -> None:
    """With no new tuple: decide on the jumps that are waiting, and catch up with the partitions."""
    stream = state.stream[0]
    for number in range(len(state.partitions)):
        jump = state.ahead[number]
        if silence != Silence.NONE.value and jump.support > 0 and jump.in_a_row > 0:
            jumps.settle(stream, state.partitions[number], jump, silence, rules)
    _catch_up(stream, state.partitions, rules)


@step
def _anchor_to_arrival(state: State) -> None:
    """Undo whatever was believed while arrival seemed no witness."""
    stream = state.stream[0]
    for number in range(len(state.partitions)):
        own = state.partitions[number]
        own.runs_ahead, own.time = False, min(own.time, stream.arrival)
        if state.ahead[number].last > stream.arrival:
            state.ahead[number].support = 0
    jumps.go_back(stream, stream.arrival)


@step
def _note_presence(stream: Record, own: Record, counts: bool, rules: Rules) -> None:
    """A partition whose tuples all count for nothing is as good as silent, and holds no window open."""
    if counts:
        own.is_heard, own.is_active, own.heard_at = True, True, stream.arrival
    elif own.heard_at == UNSET:
        own.heard_at = stream.arrival
    elif stream.arrival - own.heard_at > ON_TIME:
        own.is_active = False
    if own.in_step_at == UNSET or own.time <= stream.time + rules.horizon:
        own.in_step_at = stream.arrival


@step
def _is_astray(stream: Record, own: Record, rules: Rules) -> bool:
    """It has been far ahead while the others went on, so their pause is no reason to follow it."""
    if stream.is_live or own.time <= stream.time + rules.horizon:
        return False
    return bool(stream.moved_at - own.in_step_at > ON_TIME and stream.arrival - stream.moved_at < HOUR)


@step
def _catch_up(stream: Record, partitions: Records, rules: Rules) -> None:
    """Bring the stream's time and watermark up to its slowest active partition."""
    slowest = slowest_in_step = -UNSET
    any_stays = False
    for number in range(len(partitions)):
        own = partitions[number]
        any_stays |= UNSET < own.time <= stream.time + rules.horizon
        if own.is_active:
            slowest = min(slowest, own.time)
            if not _is_astray(stream, own, rules):
                slowest_in_step = min(slowest_in_step, own.time)
    if any_stays:  # Otherwise all have left the stream's time, and none is astray.
        slowest = slowest_in_step
    if slowest == -UNSET or slowest <= stream.time:
        return
    if slowest - stream.time > rules.horizon:
        stream.left_at, stream.tuples_then = stream.time, stream.tuples
    if jumps.repeats_mistake(stream, slowest, rules):
        stream.misled_by = 0
    stream.time, stream.moved_at = slowest, stream.arrival
    grace.review(stream, rules)
    stream.watermark = max(stream.watermark, slowest - stream.grace)


def _kernels(sources: str) -> tuple[Callable[..., int], Callable[..., None]]:
    """numba's cache misses edits to the other files, but does tell closures apart: so these hold their digest."""

    @kernel
    def advance(
        state: State, rules: Rules, tuples: Tuples, start: int, stop: int, calm: tuple[int, int], findings: Ints
    ) -> int:
        _ = sources
        return _advance(state, rules, tuples, start, stop, calm, findings)

    @kernel
    def settle(state: State, rules: Rules, silence: int) -> None:
        _ = sources
        _settle(state, rules, silence)

    return advance, settle


_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
advance, settle = _kernels(hashlib.sha256(_SOURCES).hexdigest())
