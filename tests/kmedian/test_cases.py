"""Small inputs that break other clustering tools."""

import numpy as np
import pytest

from gridmedian import StreamingKMedian
from gridmedian.library.base import RejectedTuplesWarning
from tests.streams import T0, blobs, true_cost


def solve(points, k, weight=None, **settings):
    [result] = StreamingKMedian(k, window=len(points), **settings).update(points, weight=weight)
    return result


def test_duplicates_are_their_own_centers():
    result = solve([[0, 0], [0, 0], [5, 5]], k=2)
    assert result.centers.tolist() == [[0, 0], [5, 5]]
    assert (result.cost, result.weights.tolist(), result.radii.tolist()) == (0, [2, 1], [0, 0])


def test_two_distinct_points_give_no_third_center():
    result = solve([[1, 1]] * 5 + [[2, 2]] * 5, k=3)
    assert sorted(result.centers.tolist()) == [[1, 1], [2, 2]]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1e300])
def test_a_non_finite_tuple_is_rejected_with_its_reason(bad):
    model = StreamingKMedian(2, window=2, features="a,b")
    with pytest.warns(RejectedTuplesWarning, match="tuple 1: .?a.? (is|has no value)"):
        [result] = model.update([[0, 0], [bad, 1], [9, 9]])
    assert sorted(result.centers.tolist()) == [[0, 0], [9, 9]]
    assert [(reject.origin, reject.reason) for reject in model.rejects] == [
        (1, "bad_value" if bad == bad else "missing_field")
    ]


def test_groups_keep_their_ids_in_any_order():
    results = StreamingKMedian(2, window=4).update(np.array([0, 1, 10, 11, 11, 10, 1, 0])[:, None])
    low_ids = [result.ids[result.centers[:, 0].argmin()] for result in results]
    assert low_ids[0] == low_ids[1]
    assert (results[1].appeared, results[1].ended) == ([], [])


def test_a_heavy_point_is_the_median():
    assert solve([[0], [1], [10]], k=1, weight=[1, 1, 100]).centers.tolist() == [[10]]


def test_a_deserted_center_ends_and_only_its_own_place_gets_its_id_again():
    apart, together = [[0], [0], [0], [100]], [[0], [0], [0], [0]]
    elsewhere = [[0], [0], [0], [50]]
    first, second, third, fourth = StreamingKMedian(2, window=4, scale="none").update(
        apart + together + elsewhere + apart
    )
    assert (first.ids.tolist(), second.ids.tolist(), third.ids.tolist()) == ([0, 1], [0], [0, 2])
    assert (second.ended, third.appeared, third.returned) == ([1], [2], [])
    assert (fourth.ended, fourth.appeared, fourth.returned) == ([2], [1], [1])


def test_a_deserted_center_moves_to_the_data_under_a_new_id():
    _, second = StreamingKMedian(2, window=4).update([[0], [1], [100], [101], [0], [0.1], [1], [1.1]])
    assert (second.centers < 2).all()
    assert (len(second.ended), second.appeared, second.weights.tolist()) == (1, [2], [2, 2])


@pytest.mark.parametrize("window", [400, 40_000])
def test_a_feature_that_widens_does_not_take_over(window):
    random = np.random.default_rng(0)
    first = random.integers(2, size=3 * window) + random.normal(0, 0.01, 3 * window)
    second = np.concatenate((random.uniform(1000, 1010, window), random.uniform(0, 1e6, 2 * window)))
    for result in StreamingKMedian(2, window=window).update(np.column_stack((first, second))):
        assert np.sort(result.centers[:, 0]) == pytest.approx([0, 1], abs=0.05)


@pytest.mark.parametrize(("window", "place"), [(200, 0), (200, 450), (30_000, 3), (30_000, 70_000)])
def test_one_wild_value_flattens_nothing(window, place):
    points = blobs(3 * window, k=4)
    points[place, 1] = 1e12
    for result in StreamingKMedian(5, window=window).update(points):
        assert result.scale.max() < 2


def test_a_range_that_was_wide_for_a_while_comes_back():
    points = blobs(3000)
    points[1000:1300, 1] = np.linspace(0, 1e9, 300)
    assert [result.scale[1] > 2 for result in StreamingKMedian(3, window=1000).update(points)] == [False, True, False]


def test_tuples_that_take_turns_are_both_seen():
    points = np.tile([[0.0, 0.0], [50.0, 1.0]], (8192, 1)) + np.random.default_rng(0).uniform(0, 1, (16_384, 2))
    assert solve(points, k=2).scale == pytest.approx([51, 2], rel=0.02)


def test_a_center_crosses_the_date_line_by_the_short_arc():
    [[latitude, longitude]] = solve([[0, 179.65], [0, -176.13]], k=1, geo=True).centers
    assert latitude == pytest.approx(0, abs=1e-9)
    assert 179.65 - 1e-9 <= longitude % 360 <= 183.87 + 1e-9


def test_longitude_shrinks_with_latitude():
    result = solve([[60, 0], [60, 1.5], [61, 0]], k=2, geo=True)
    assert result.weights.tolist() == [2, 1]
    assert result.centers[1] == pytest.approx([61, 0], abs=1e-9)
    assert result.cost == pytest.approx(83_395 / 3, rel=1e-3)  # 1.5° of longitude at 60° north, in metres


def test_a_ring_round_the_pole_has_its_center_on_it():
    result = solve([[89, longitude] for longitude in range(-180, 180, 10)], k=1, geo=True)
    assert result.centers[0, 0] == pytest.approx(90, abs=0.02)
    assert result.cost == pytest.approx(111_194, rel=1e-3)


@pytest.mark.parametrize(
    "settings", [{}, {"scale": "none"}, {"geo": True}, {"geo": True, "omega": 64}, {"scale": "none", "max_omega": 64}]
)
def test_a_few_tuples_at_null_island_leave_the_city_resolved(settings):
    city = blobs(100_000, k=8, spread=0.02) * 0.2 + [40.6, -74.1]
    polluted = city.copy()
    polluted[::10_000] = 0
    clean, result = solve(city, k=8, **settings), solve(polluted, k=9, **settings)
    assert true_cost(city, result.centers) < 1.02 * true_cost(city, clean.centers)


def test_an_ever_rising_stream_stays_flat():
    model, sizes = StreamingKMedian(4, window=3000, step=1000), []
    results = []
    for start in range(0, 200_000, 1000):
        results += model.update(np.column_stack((10.0 * np.arange(start, start + 1000), np.zeros(1000))))
        sizes.append(model.nbytes)
    assert {len(result.centers) for result in results} == {4}
    assert [result.cost * result.scale[0] for result in results] == pytest.approx([30_000 / 16] * 198, rel=0.03)
    assert max(sizes[150:]) <= max(sizes[:100])
    assert max(result.cells for result in results) < 200


def test_a_huge_offset_changes_nothing():
    points = blobs(20_000)
    near, far = solve(points, k=3), solve(points + 1e9, k=3)
    assert np.sort(far.centers - 1e9, axis=0) == pytest.approx(np.sort(near.centers, axis=0), abs=1e-3)
    assert far.cost_upper == pytest.approx(near.cost_upper, rel=2e-3)


def test_one_event_then_silence_gives_a_result_that_is_not_final():
    model = StreamingKMedian(3, window="1m")
    assert model.update([[1, 2]], time=[T0 + 5]) == []
    for [result] in (model.preview(), model.flush()):
        assert (result.final, result.count, result.centers.tolist()) == (False, 1, [[1, 2]])
        assert (result.window_start, result.window_end, result.window_unit) == (T0, T0 + 60_000, "milliseconds")


@pytest.mark.parametrize("place", [0, 1, 50])
def test_a_wrong_clock_closes_no_window(place):
    times = np.insert(np.arange(100) * 1000, place, 31_536_000_000)
    model = StreamingKMedian(1, window="10s", grace="0s", time_unit="ms")
    *results, stray = model.update(np.ones((101, 1)), time=times) + model.flush()
    assert [(r.window_start, r.count) for r in results] == [(s, 10) for s in range(0, 100_000, 10_000)]
    assert (stray.window_start, stray.count, stray.final) == (31_536_000_000, 1, False)


def test_every_spelling_of_time_gives_the_same_windows():
    moments = (T0 + 7000 * np.arange(40)).astype("datetime64[ms]")
    spellings = [
        (moments, {}),
        (moments.astype("datetime64[ns]"), {}),
        (moments.tolist(), {}),
        (np.datetime_as_string(moments), {}),
        ([f"{moment + np.timedelta64(2, 'h')}+02:00" for moment in moments], {}),
        (moments.astype(np.int64), {}),
        (moments.astype(np.int64) / 1000, {"time_unit": "s"}),
    ]
    for time, settings in spellings:
        model = StreamingKMedian(1, window="1m", **settings)
        results = model.update(np.ones((40, 1)), time=time) + model.flush()
        assert [(r.window_start - T0, r.count) for r in results] == [
            (60_000 * i, n) for i, n in enumerate([9, 9, 8, 9, 5])
        ]


def test_a_wrong_epoch_unit_is_named():
    with pytest.raises(ValueError, match="time_unit='s'"):
        StreamingKMedian(1, window="1m", time_unit="ms").update(np.ones((3, 1)), time=T0 // 1000 + np.arange(3))


def test_times_that_count_from_zero_pass_through_january_1970():
    model = StreamingKMedian(1, window="1d", time_unit="ms")
    results = [r for day in range(40) for r in model.update([[1.0]], time=[day * 86_400_000])] + model.flush()
    assert sum(result.count for result in results) == 40


def two_modes(n, noise_features=1):
    random = np.random.default_rng(0)
    return np.column_stack(
        (20 * random.integers(2, size=n) + random.normal(size=n), random.random((n, noise_features)))
    )


@pytest.mark.parametrize(
    ("window", "steps", "noise_features", "wild"),
    [(300, 1, 1, 999), (300, 5, 1, 999), (30_000, 1, 1, -200), (30_000, 3, 1, 1e6), (30_000, 1, 7, 1e6)],
)
@pytest.mark.parametrize("place", [0, 1])
def test_a_passing_glitch_leaves_no_trace_once_it_is_out_of_the_window(window, steps, noise_features, wild, place):
    points, start = two_modes(4 * window, noise_features), place * window
    points[start : start + window // 30, 0] = wild
    results = StreamingKMedian(2, window=window, step=window // steps).update(points)
    later = [result for result in results if result.window_start > start]
    assert later
    for result in later:
        assert 22 < result.scale[0] < 32
        assert np.sort(result.centers[:, 0]) == pytest.approx([0, 20], abs=0.6)


def test_one_wild_value_in_a_flat_feature_does_not_set_its_range():
    points = two_modes(3000)
    points[:1000, 0], points[10, 0] = 0, 1000
    assert [result.scale[0] < 32 for result in StreamingKMedian(2, window=1000).update(points)] == [False, True, True]


def test_a_range_that_has_lasted_outlives_a_quiet_spell():
    points = two_modes(10_000)
    points[6000:9000, 0] /= 10
    assert len({result.scale[0] for result in StreamingKMedian(2, window=1000).update(points)}) == 1


@pytest.mark.parametrize("scale", ["auto", "none"])
@pytest.mark.parametrize("light", [1e-2, 1e-5])
def test_light_scatter_does_not_use_up_the_grid(scale, light):
    random, points = np.random.default_rng(0), blobs(60_000, k=5, spread=0.01)
    scattered = random.random(60_000) < 0.3
    points[scattered], weights = random.uniform(-100, 100, (scattered.sum(), 2)), np.where(scattered, light, 1)
    result, fine = (solve(points, 5, weights, scale=scale, **more) for more in ({}, {"max_cells": 100_000}))
    assert true_cost(points, result.centers, fine.scale, weights) < 1.02 * true_cost(
        points, fine.centers, fine.scale, weights
    )


def test_a_far_new_cluster_does_not_inherit_a_dead_ones_id():
    _, second = StreamingKMedian(2, window=4, scale="none").update([[0], [1], [100], [101], [0], [1], [5000], [5001]])
    assert (len(second.ended), second.appeared) == (1, [2])


def test_omega_stays_modest_when_every_tuple_is_a_center():
    places = np.random.default_rng(0).normal([40.7, -74], 0.05, (60, 2))
    assert max(result.omega for result in StreamingKMedian(20, window=20, geo=True).update(places)) < 2**14
