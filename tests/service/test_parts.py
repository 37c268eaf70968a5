"""The parts of the service that need no broker."""

from gridmedian.errors import UnavailableError
from gridmedian.service.allowance import Allowance
from gridmedian.service.idleness import Idleness
from gridmedian.service.timing import Cadence


def test_a_partition_is_idle_only_when_silent_and_known_to_have_no_lag():
    ends, offsets = {1: 5}, {0: 9, 1: 5}

    def ask(_):
        if not ends:
            raise UnavailableError("no leader")
        return dict(ends)

    idleness = Idleness([0, 1], after=30, now=0, ends=ask)

    def active(heard, now, junk=()):
        return list(idleness.active(set(heard), {*heard, *junk}, offsets, now).values())

    assert active([0], 29) == [True, True]
    assert active([0], 30, junk=[1]) == [True, True], "its messages are yet to be read"
    assert active([0], 31) == [True, False], "none of them was usable"
    ends[1] = 6
    assert active([0], 33) == [True, True], "messages that the client has yet to hear of"
    ends.clear()
    assert active([0], 35) == [True, True], "its broker is out of reach"
    ends[1] = 5
    assert active([], 100) == [True, False], "the one heard last keeps the watermark"
    assert active([0], 101) == [True, True], "the others get time to wake too"
    assert active([0], 107) == [True, False]


def test_the_allowance_follows_what_kafka_takes():
    allowance = Allowance()
    first = allowance.nbytes
    allowance.note_commit(nbytes=1000, seconds=20)
    assert allowance.nbytes == first, "a small commit that is slow says nothing about size"
    allowance.note_commit(nbytes=first, seconds=16)
    assert allowance.nbytes == first // 4
    for _ in range(20):
        allowance.note_failure()
    assert allowance.limit(result_bytes=10**6)[:2] == (1, 2), "the least that still makes progress"
    for _ in range(30):
        allowance.note_commit(allowance.nbytes, seconds=0.1)
    assert allowance.nbytes == 64 << 20


def test_output_waits_only_for_a_backlog_and_slow_commits_are_spaced():
    cadence = Cadence(now=0)
    assert cadence.is_due(has_output=True, backlog=False, now=0)
    assert [cadence.is_due(False, False, now) for now in (0.9, 1.1)] == [False, True]
    # A backlog since 1.1 waits as long again as it has lasted, up to twenty times a commit's duration.
    cadence.note_commit(started=1.3, finished=1.5)
    assert [cadence.is_due(True, True, now) for now in (1.8, 2)] == [False, True]
    cadence.note_commit(started=19.8, finished=20)
    assert [cadence.is_due(True, True, now) for now in (23, 25)] == [False, True]
    assert cadence.is_due(has_output=True, backlog=False, now=20.01)
