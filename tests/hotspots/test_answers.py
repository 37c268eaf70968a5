"""What is a hot spot and what is not."""

import numpy as np
import pytest

from benchmarks import hotspot_proofs as proofs
from gridmedian import HotspotMonitor
from gridmedian.errors import SettingsError
from tests.hotspots.cities import HOUR, MINUTE, crowd, merged, place_of, starts, steady, watch
from tests.streams import T0


@pytest.mark.parametrize("place", [(70.3, 81.1), (64, 64), (30, 30), (150, -40)])
def test_a_crowd_is_one_spot_from_start_to_end(place):
    points, times = merged(steady(), crowd(place, 50))
    events = watch(points, times)
    assert {event.id for event in events} == {0}
    assert [event.event for event in events] == ["started", *["updated"] * (len(events) - 2), "ended"]
    assert T0 + 50 * HOUR < events[0].time < T0 + 50 * HOUR + 15 * MINUTE
    assert T0 + 51 * HOUR < events[-1].time < T0 + 52 * HOUR
    peak = max(events, key=lambda event: event.count)
    assert np.linalg.norm(place_of(peak) - place) < 0.3
    assert 90 <= peak.count <= 125 and peak.expected < 25 and 0.7 < peak.radius < 2.5
    assert sum(patch.count for patch in peak.patches) == peak.count


def test_count_and_expected_at_a_station_are_those_of_counting_by_hand():
    rng = np.random.default_rng(0)
    stations = rng.uniform(0, 100, (40, 2))
    times = steady()[1]
    points, times = merged((stations[rng.integers(40, size=len(times))], times), crowd(stations[7], 50, spread=0))
    events = watch(points, times)
    assert len(starts(events)) == 1
    for event in events[:-1]:
        is_recent = (event.time - HOUR <= times) & (times < event.time)
        assert event.count == np.sum(is_recent & (points == stations[7]).all(axis=1))
        assert place_of(event).tolist() == stations[7].tolist() and event.radius == 0
    assert events[0].expected == pytest.approx(300 / 40, rel=0.2)


def test_a_new_place_beside_a_busy_station_is_not_hidden_by_it():
    times = steady(per_hour=2000)[1]
    stations = np.array([[10.0, 10], [90, 10], [50, 90]])[np.arange(len(times)) % 3]
    [spot] = starts(watch(*merged((stations, times), crowd((11, 11), 50, 30, spread=0.01))))
    assert place_of(spot) == pytest.approx([11, 11], abs=0.05)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("per_hour", [5, 300, 5000])
def test_a_steady_stream_has_none_not_even_at_its_start(per_hour, seed):
    assert watch(*steady(100_000 // (per_hour + 500), per_hour, seed)) == []


@pytest.mark.parametrize("per_hour", [10, 300, 3000])
def test_a_rise_everywhere_is_none_and_hides_none(per_hour):
    rush = steady(per_hour=per_hour), steady(2, 20 * per_hour, seed=5, start=50)
    assert watch(*merged(*rush)) == []
    [spot] = starts(watch(*merged(*rush, crowd((80, 20), 50.5, 100 + per_hour))))
    assert place_of(spot) == pytest.approx([80, 20], abs=1)


def test_a_fall_everywhere_else_is_none_and_nor_is_the_return_after_a_silence():
    points, times = steady(per_hour=2000)
    is_kept = (times < T0 + 50 * HOUR) | (points[:, 0] > 90)
    assert watch(points[is_kept], times[is_kept]) == []
    assert watch(*merged(steady(), steady(seed=1, start=2000))) == []


def test_a_huge_spot_does_not_hide_a_small_one():
    events = watch(*merged(steady(), crowd((80, 20), 50, 20_000, 60), crowd((20, 80), 50.5, 25)))
    assert [place_of(spot).round(-1).tolist() for spot in starts(events)] == [[80, 20], [20, 80]]


@pytest.mark.parametrize("second", [30, 600])
def test_two_crowds_in_one_empty_region_are_two_spots(second):
    first = crowd((500, 500), 49.5, 2000, 240, spread=0.01)
    events = watch(*merged(steady(), first, crowd((520, 490), 50, second, spread=0.01, seed=2)))
    assert [place_of(spot).round().tolist() for spot in starts(events)[:2]] == [[500, 500], [520, 490]]
    assert starts(events)[1].time < T0 + 50 * HOUR + 15 * MINUTE and max(event.radius for event in events) < 0.1


def test_two_that_begin_together_in_one_empty_region_are_told_apart():
    events = watch(*merged(steady(), crowd((500, 500), 50, spread=0.01), crowd((520, 490), 50, spread=0.01, seed=2)))
    ends = [place_of(event).round().tolist() for event in events if event.event == "ended"]
    assert sorted(ends) == [[500, 500], [520, 490]]


def test_one_heavy_tuple_elsewhere_ends_no_spot():
    points, times = merged(steady(), crowd((70, 80), 50, 600, 180), ([[10, 10]], [T0 + 51 * HOUR]))
    events = watch(points, times, np.where((points == 10).all(axis=1), 1e5, 1))
    assert len(starts(events)) == 1 and events[-1].time > T0 + 53 * HOUR


@pytest.mark.parametrize("days", [1, 30])
def test_one_early_stray_does_not_make_the_start_look_old(days):
    later = steady(10, seed=1, start=2)
    assert watch(*merged(steady(12), (later[0] + 200, later[1]), ([[5, 5]], [T0 - days * 24 * HOUR]))) == []


def test_a_ring_ends_up_as_one_spot_with_its_shape():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 3000)
    noise, times = crowd((70, 70), 50, 3000, 40, spread=0.3)
    events = watch(
        *merged(steady(per_hour=2000), (noise + 12 * np.column_stack((np.cos(angles), np.sin(angles))), times))
    )
    peak = max(events, key=lambda event: event.count)
    assert peak.count > 2500 and peak.radius == pytest.approx(13, abs=3)
    assert np.median([np.linalg.norm(place_of(patch) - 70) for patch in peak.patches]) == pytest.approx(12, abs=2.5)
    assert sorted(event.id for event in events if event.event == "ended") == [spot.id for spot in starts(events)]


def test_of_two_that_meet_the_older_goes_on():
    bridge = crowd((70, 80), 50.5, 400, spread=(5, 0.5))
    events = watch(*merged(steady(), crowd((62, 80), 50), crowd((78, 80), 50.2), bridge))
    ends = {event.id: event.merged_into for event in events if event.event == "ended"}
    assert (ends[0], ends[1]) == (None, 0) and ends.keys() == {spot.id for spot in starts(events)}


def test_a_moving_crowd_keeps_its_id():
    noise, times = crowd((50, 80), 48, 1500, 300)
    noise[:, 0] += (times - times.min()) / HOUR * 8
    events = watch(*merged(steady(), (noise, times)))
    assert len(starts(events)) == 1 and place_of(events[-1])[0] > 85


def test_a_lasting_change_becomes_the_baseline():
    events = watch(*merged(steady(200), crowd((80, 80), 50, 6000, 150 * 60)))
    assert [event.event for event in events if event.event != "updated"] == ["started", "ended"]


def test_sensitivity_trades_alerts_for_weaker_spots():
    crowds = [crowd((10 + 10 * n, 85), 30 + 3 * n, 5 + 6 * n, seed=n) for n in range(8)]
    found = [len(starts(watch(*merged(steady(), *crowds), sensitivity=own))) for own in (0.3, 1, 2)]
    assert found[0] < found[1] < found[2] <= 8


@pytest.mark.parametrize(("offset", "factor"), [(1e9, 1), (0, [1e-30, 1e30]), (-77.7, 3)])
def test_units_and_wild_values_change_little(offset, factor):
    points, times = merged(steady(), crowd((70, 80), 50), ([[1e60, -999]], [T0]))
    [spot] = starts(watch(offset + points * factor, times))
    assert (place_of(spot) - offset) / factor == pytest.approx([70, 80], abs=0.7)


@pytest.mark.parametrize("features", ["x", "x,y,z", "angle(x),log(y)"])
def test_other_features(features):
    points, times = merged(steady(), crowd((100, 80), 50, 200, spread=0.2))
    points = np.column_stack((3.6 * points[:, 0], points[:, 1], points[:, 1] % 7))[:, : features.count(",") + 1]
    [spot] = starts(watch(points, times, features=features))
    assert abs((spot.position["x"] + 180) % 360 - 180) < 3


def test_a_crowd_on_the_date_line_is_one_spot_measured_in_metres():
    points, times = merged(steady(), crowd((50, 50), 50, spread=0.1))
    degrees = np.column_stack((points[:, 0] / 10 - 20, (points[:, 1] / 10 + 355) % 360 - 180))
    events = watch(degrees, times, features="lat,lon", geo=True)
    peak = max(events, key=lambda event: event.count)
    assert len(starts(events)) == 1 and abs(peak.position["lon"]) > 179.99
    assert peak.radius == pytest.approx(2.15 * 1100, rel=0.3)


def test_weights_count_in_any_unit_and_one_heavy_tuple_is_no_crowd():
    points, times = merged(steady(), crowd((70, 80), 50))
    plain, halves = watch(points, times), watch(points, times, np.full(len(times), 0.5))
    assert [(e.time, e.count, e.expected) for e in plain] == [(e.time, 2 * e.count, 2 * e.expected) for e in halves]
    weights = np.random.default_rng(0).lognormal(0, 1, len(times))
    weights[[5000, 9000]], weights[::7] = 1e7, 0
    assert [spot.time // HOUR for spot in starts(watch(points, times, weights))] == [plain[0].time // HOUR]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"recent": "7d"}, "at least 4 times"), ({"recent": 100}, "needs a unit"), ({"sensitivity": 0}, "sensitivity")],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(SettingsError, match=message):
        HotspotMonitor(**settings)


def test_too_many_features_are_refused():
    with pytest.raises(SettingsError, match="hot spots take 1 to 3"):
        HotspotMonitor().update(np.zeros((1, 4)), time=T0)


@pytest.mark.usefixtures("data_folder")
def test_earthquake_sequences():
    found = proofs.quakes()
    assert found["sequences"] == 44 and found["found"] >= 42 and found["median delay, minutes"] < 20
    assert found["started a year"] <= 45 and found["with places shuffled"] <= 1


@pytest.mark.usefixtures("data_folder")
def test_pickups():
    found = proofs.uber()
    assert found["on the worst day"] <= 10 and found["on the first day"] == 0 and found["longest"] <= 15
