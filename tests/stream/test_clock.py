"""Event time on dirty streams. The fleet is 20 devices at one reading a second, with windows of 5m."""

import numpy as np
import pytest

from gridmedian import StreamingKMedian
from gridmedian.library.base import RejectedTuplesWarning
from gridmedian.stream.clock.state import Verdict
from gridmedian.stream.pipeline import wall_clock
from tests.fleet import HOUR, MINUTE, SECOND, YEAR, Fleet, drive, scenario

WINDOW_AND_GRACE = 20 * 330
ALONE = [1] + [0] * 19
either_keying = pytest.mark.parametrize("keyed", [False, True])
any_burst = pytest.mark.parametrize("count", [4, 510, 5000])


def longest_delay(outcome, after=0):
    delays = [delay for end, delay in outcome.delays if end > after]
    assert max(end for end, _ in outcome.delays) >= outcome.fleet.end - 20 * MINUTE
    return max(delays)


@either_keying
@any_burst
@pytest.mark.parametrize("mode", ["live", "backlog"])
def test_of_a_burst_dated_a_year_ahead_only_those_readings_are_rejected(mode, count, keyed):
    outcome = drive(Fleet(25).flush(10 * MINUTE, count, YEAR, device=7), mode, keyed=keyed)
    assert [reject.reason for reject in outcome.rejects] == ["far_ahead"] * count
    assert outcome.good_rejected == 0 and outcome.is_accounted_for()
    assert longest_delay(outcome) < MINUTE
    assert ("key '7'" in outcome.rejects[0].detail) == keyed
    assert "365d ahead of its arrival" in outcome.rejects[0].detail


@either_keying
@any_burst
@pytest.mark.parametrize("partition_of", [None, ALONE])
@pytest.mark.parametrize("ahead", [20 * MINUTE, YEAR])
def test_a_burst_ahead_and_a_pause_of_the_others_make_nothing_late(ahead, partition_of, count, keyed):
    fleet = Fleet(25).pause(6 * MINUTE, 50 * SECOND, but=0).pause(18 * MINUTE, 50 * SECOND, but=0)
    outcome = drive(fleet.flush(6 * MINUTE, count, ahead), partition_of=partition_of, keyed=keyed, tick=10 * SECOND)
    assert outcome.good_rejected == 0 and outcome.is_accounted_for()
    assert longest_delay(outcome) < 2 * MINUTE


@pytest.mark.parametrize("mode", ["live", "local"])
@pytest.mark.parametrize("ahead", [20 * MINUTE, YEAR])
def test_a_device_that_stays_ahead_on_its_own_partition_is_not_followed_in_a_pause(mode, ahead):
    fleet = Fleet(25).skew(0, ahead, start=2 * MINUTE).pause(12 * MINUTE, 50 * SECOND, but=0)
    outcome = drive(fleet, mode, ALONE)
    assert outcome.good_rejected == 0 and outcome.is_accounted_for()
    assert longest_delay(outcome) < 2 * MINUTE


@either_keying
@any_burst
@pytest.mark.parametrize("ahead", [20 * MINUTE, YEAR])
def test_a_burst_in_a_replay_is_outlasted(ahead, count, keyed):
    outcome = drive(Fleet(40).flush(10 * MINUTE, count, ahead), "replay", keyed=keyed, tick=MINUTE)
    assert outcome.rejects == [] and outcome.is_accounted_for()
    assert outcome.doubts[0].verdict == Verdict.DOUBTED
    assert outcome.doubts[0].jump == pytest.approx(ahead, abs=SECOND)


@either_keying
@pytest.mark.parametrize("ahead", [20 * MINUTE, YEAR])
def test_a_pause_right_after_a_burst_costs_at_most_a_window(ahead, keyed):
    fleet = Fleet(40).flush(10 * MINUTE + SECOND, 5000, ahead)
    fleet.sent[(fleet.sent > 10 * MINUTE + SECOND)] += 5 * MINUTE  # ten seconds of the replay
    outcome = drive(fleet, "replay", keyed=keyed, tick=MINUTE)
    assert 0 < outcome.good_rejected <= WINDOW_AND_GRACE and outcome.is_accounted_for()


@pytest.mark.parametrize("at", [10 * MINUTE + SECOND, 14 * MINUTE])
def test_a_jump_that_was_believed_is_taken_back(at):
    outcome = drive(Fleet(40).flush(at, 30_000, YEAR, apart=20), "replay", tick=MINUTE)
    assert Verdict.WENT_BACK in [doubt.verdict for doubt in outcome.doubts]
    # The open window, and the next, whose result said that it was empty.
    assert 0 < outcome.good_rejected <= 2 * 20 * 300
    assert outcome.is_accounted_for()
    assert [r.count for r in outcome.results if r.final and r.window_start == outcome.base + 30 * MINUTE] == [6000]


def test_windows_that_a_wrong_jump_published_stay_closed():
    outcome = drive(Fleet(60).flush(10 * MINUTE, 30_000, 20 * MINUTE, apart=30), "replay", tick=MINUTE, grace="30s")
    late = np.unique(outcome.fleet.true[outcome.is_rejected] // (5 * MINUTE) * 5).tolist()
    assert 30 in late and 20 not in late and 50 not in late
    assert outcome.is_accounted_for()


@either_keying
@pytest.mark.parametrize("mode", ["live", "backlog", "replay"])
def test_half_the_fleet_drains_its_buffer_while_half_sends_live(mode, keyed):
    outcome = drive(Fleet(45).outage(10 * MINUTE, 20 * MINUTE, draining=10), mode, keyed=keyed)
    assert outcome.rejects == [] and outcome.is_accounted_for()
    assert longest_delay(outcome, after=35 * MINUTE) < MINUTE


@either_keying
@pytest.mark.parametrize("partition_of", [None, [0, 1, 2, 3] * 5])
def test_the_grace_grows_to_fit_staggered_uploads(partition_of, keyed):
    outcome = drive(Fleet(90).upload_every(10 * MINUTE), partition_of=partition_of, keyed=keyed, tick=15 * SECOND)
    assert not outcome.is_rejected[outcome.fleet.sent > 30 * MINUTE].any()
    assert longest_delay(outcome) < 15 * MINUTE


def test_the_grace_shrinks_again_and_rare_stragglers_do_not_raise_it():
    fleet = Fleet(100)
    fleet.sent[(fleet.device == 3) & (fleet.true < 10 * MINUTE)] += 5 * MINUTE
    fleet.sent[np.flatnonzero(fleet.true > 55 * MINUTE)[:3000:1500]] += 20 * MINUTE
    outcome = drive(fleet, tick=15 * SECOND)
    assert dict(outcome.delays)[15 * MINUTE] > 5 * MINUTE
    assert longest_delay(outcome, after=50 * MINUTE) < MINUTE


def test_a_duration_fixes_the_grace():
    outcome = drive(Fleet(40).upload_every(10 * MINUTE), tick=15 * SECOND, grace="30s")
    assert outcome.is_rejected.mean() > 0.3
    assert longest_delay(outcome, after=10 * MINUTE) < 2 * MINUTE


@either_keying
@pytest.mark.parametrize("device", [0, 7])
@pytest.mark.parametrize(
    ("mode", "partitioned"), [("live", False), ("live", True), ("replay", False), ("local", False)]
)
def test_a_device_three_hours_behind_delays_nobody(mode, partitioned, device, keyed):
    partition_of = np.arange(20) == device if partitioned else np.zeros(20)
    outcome = drive(Fleet(25).skew(device, -3 * HOUR), mode, partition_of.astype(int), keyed)
    assert outcome.good_rejected == 0 and outcome.is_accounted_for()
    assert longest_delay(outcome) < MINUTE


@either_keying
def test_plain_local_time_eight_hours_ahead_keeps_working(keyed):
    outcome = drive(Fleet(40).pause(12 * MINUTE, 8 * MINUTE), "local", [0, 1] * 10, keyed)
    assert outcome.rejects == [] and outcome.is_accounted_for()
    assert longest_delay(outcome, after=30 * MINUTE) < MINUTE


def test_a_stream_that_starts_with_a_wrong_burst_finds_the_present():
    outcome = drive(Fleet(20).flush(-SECOND, 5000, YEAR))
    assert outcome.good_rejected <= 20 * 31
    assert {5 * MINUTE, 10 * MINUTE, 15 * MINUTE} <= dict(outcome.delays).keys()


def test_a_live_fleet_that_moves_ahead_for_good_is_followed_in_the_end():
    fleet = Fleet(40)
    fleet.time[fleet.true > MINUTE] += 8 * HOUR
    outcome = drive(fleet)
    assert 0 < len(outcome.rejects) <= 10_000
    assert max(dict(outcome.delays)) >= 8 * HOUR + 35 * MINUTE
    assert drive(fleet, max_ahead="none").rejects == []


@either_keying
@pytest.mark.parametrize("partition_of", [None, ALONE])
def test_one_device_on_utc_does_not_take_over_a_fleet_that_is_behind_it(partition_of, keyed):
    fleet = Fleet(40).pause(15 * MINUTE, 50 * SECOND, but=0)
    fleet.time -= 5 * HOUR
    outcome = drive(fleet.skew(0, 5 * HOUR, start=5 * MINUTE), partition_of=partition_of, keyed=keyed)
    assert outcome.is_rejected[fleet.device > 0].sum() <= WINDOW_AND_GRACE
    assert 35 * MINUTE - 5 * HOUR in dict(outcome.delays)


def test_one_slow_clock_that_comes_first_does_not_cost_a_fleet_on_local_time():
    outcome = drive(Fleet(20, devices=8).skew(0, -20 * YEAR), "local")
    assert outcome.good_rejected < 30 and longest_delay(outcome) < MINUTE


@pytest.mark.parametrize("mode", ["replay", "local"])
def test_only_so_many_strays_are_kept_for_windows_that_may_never_close(mode):
    fleet = (
        Fleet(100, devices=10).skew(0, YEAR, start=MINUTE).skew(1, YEAR, start=MINUTE).skew(5, 2 * YEAR, start=MINUTE)
    )
    outcome = drive(fleet, mode, tick=MINUTE)
    assert outcome.good_rejected == 0 and outcome.is_accounted_for()
    assert 10_000 <= (~outcome.is_rejected & ~fleet.is_good).sum() < 14_000
    assert {reject.reason for reject in outcome.rejects} == {"far_ahead"}


def test_sparse_rows_run_past_the_present():
    times = wall_clock() + 7 * 24 * HOUR * np.arange(-30, 170)
    model = StreamingKMedian(1, window="1d")
    assert sum(result.count for result in model.update(np.ones((200, 1)), time=times) + model.flush()) == 200


def test_a_frozen_clock_stalls_nothing():
    fleet = Fleet(600, devices=2, period=MINUTE)
    frozen = np.arange(600 * 40)
    fleet.device, fleet.time = np.append(fleet.device, 0 * frozen), np.append(fleet.time, 0 * frozen)
    fleet.true, fleet.sent = np.append(fleet.true, 1500 * frozen), np.append(fleet.sent, 1500 * frozen)
    assert max(dict(drive(fleet, "replay", tick=10 * MINUTE).delays)) > 590 * MINUTE


@pytest.mark.parametrize("start", [-HOUR, 0, YEAR])
def test_a_simulation_runs_past_the_present(start):
    times = (wall_clock() + start) // HOUR * HOUR + 10 * SECOND * np.arange(3601)
    model = StreamingKMedian(1, window="1h")
    assert [result.count for result in model.update(np.ones((3601, 1)), time=times)] == [360] * 9


def test_in_the_library_arrival_is_the_wall_clock():
    times = np.insert(wall_clock() - 30 * MINUTE + 50 * np.arange(30_000), 20_000, np.full(5000, wall_clock() + YEAR))
    model = StreamingKMedian(1, window="5m")
    with pytest.warns(RejectedTuplesWarning, match="ahead of its arrival.*max_ahead"):
        results = model.update(np.ones((35_000, 1)), time=times)
    assert [reject.origin for reject in model.rejects] == list(range(20_000, 25_000))
    assert sum(result.count for result in results + model.flush()) == 30_000


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_fleets_with_random_faults(first):
    """`python -m benchmarks.fleets` runs 1,000."""
    for seed in range(first, first + 20):
        outcome, promises = scenario(seed)
        assert [promise for promise, holds in promises.items() if not holds] == [], (seed, outcome.about)
