"""What is set aside, and what never is."""

import numpy as np
import pytest

from gridmedian import StreamingKMedian

MODES = [20, 45, 70]
HUBS = np.array([[48.1, 11.5], [48.2, 11.5], [48.15, 11.65]])
SIZES = [600, 60_000]


def readings(rng, count):
    return np.column_stack((rng.normal(rng.choice(MODES, count), 1), rng.normal(5, 1, count)))


def pickups(rng, count):
    return HUBS[rng.integers(3, size=count)] + rng.normal(0, 0.003, (count, 2))


def some(rng, count, share):
    return rng.choice(count, round(share * count), replace=False)


def solve(points, k, weight=None, **settings):
    [result] = StreamingKMedian(k, window=len(points), **settings).update(points, weight=weight)
    assert result.count == len(points)
    assert result.shares.sum() + sum(stray.share for stray in result.strays) == pytest.approx(1)
    return result


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("code", [-999, 65_535, 9.97e36])
@pytest.mark.parametrize("share", [0.005, 0.02, 0.045])
def test_a_code_sets_no_scale_and_takes_no_center(count, code, share):
    points = readings(rng := np.random.default_rng(0), count)
    points[rows := some(rng, count, share), 0] = code
    result = solve(points, 3, certify=True)
    assert sorted(result.centers[:, 0]) == pytest.approx(MODES, abs=0.5)
    assert [(stray.position[0], stray.count) for stray in result.strays] == [(code, len(rows))]
    assert result.scale[0] < 65
    assert result.certified_ratio < 1.2


def test_with_no_budget_or_beyond_it_a_code_is_clustered():
    points = readings(rng := np.random.default_rng(0), 1000)
    points[some(rng, 1000, 0.03), 0] = -999
    assert solve(points, 3, strays=0).strays == []
    result = solve(points, 4, strays=0.02)
    assert (result.strays, result.centers[:, 0].min()) == ([], pytest.approx(-999))


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("geo", [False, True])
@pytest.mark.parametrize("share", [0.002, 0.01])
def test_fixes_at_null_island(count, geo, share):
    points = pickups(rng := np.random.default_rng(0), count)
    points[rows := some(rng, count, share)] = 0
    result = solve(points, 3, geo=geo)
    assert np.abs(result.centers[:, None] - HUBS).max(axis=2).min(axis=0).max() < 0.002
    assert [(stray.position.tolist(), stray.count) for stray in result.strays] == [([0, 0], len(rows))]


def test_null_island_is_a_stray_also_amid_a_worldwide_stream():
    rng = np.random.default_rng(0)
    points = np.array([[40, -74], [-33, 151], [51, 0]])[rng.integers(3, size=1000)] + rng.normal(0, 0.1, (1000, 2))
    points[:30] = 0
    assert [stray.count for stray in solve(points, 4, geo=True).strays] == [30]


@pytest.mark.parametrize("count", SIZES)
def test_scattered_junk_is_reported_in_a_few_groups(count):
    points = readings(rng := np.random.default_rng(0), count)
    rows = some(rng, count, 0.02)
    points[rows] = rng.choice([-1, 1], (len(rows), 2)) * 10 ** rng.uniform(3, 9, (len(rows), 2))
    result = solve(points, 3)
    assert sorted(result.centers[:, 0]) == pytest.approx(MODES, abs=0.5)
    assert (len(result.strays), sum(stray.count for stray in result.strays)) == (8, len(rows))


@pytest.mark.parametrize("share", [0.005, 0.02])
def test_evenly_spread_junk_is_no_cluster(share):
    points = readings(rng := np.random.default_rng(0), 100_000)
    rows = some(rng, 100_000, share)
    points[rows, 0] = rng.uniform(1000, 65_535, len(rows))
    assert max(result.centers.max() for result in StreamingKMedian(3, window=5000).update(points)) < 80


@pytest.mark.parametrize(("usual", "codes"), [([5], [-999]), ([0] * 19 + [1], [-999]), ([1, 2, 3], [32_766, 32_767])])
def test_codes_in_a_feature_with_few_values(usual, codes):
    points = readings(rng := np.random.default_rng(0), 5000)
    points[:, 1], points[::50, 1] = rng.choice(usual, 5000), rng.choice(codes, 100)
    assert sum(stray.count for stray in solve(points, 3).strays) == 100


def test_a_stray_between_clusters_takes_no_center():
    rng = np.random.default_rng(0)
    points = np.array([[0, 0], [1000, 1000]])[rng.integers(2, size=400)] + rng.normal(size=(400, 2))
    points[7] = 300, 800
    result = solve(points, 3)
    assert [stray.position.tolist() for stray in result.strays] == [[300, 800]]
    assert result.weights.min() > 50


def test_a_code_in_a_feature_that_is_mostly_zero():
    rng = np.random.default_rng(0)
    rain = np.where(rng.random(5000) < 0.05, rng.exponential(3, 5000).round(1), 0)
    rain[::50] = -999
    assert [stray.count for stray in solve(np.column_stack((rain, readings(rng, 5000))), 3).strays] == [100]


@pytest.mark.parametrize("count", [200, *SIZES])
def test_real_small_modes_keep_their_centers(count):
    rng = np.random.default_rng(0)
    rows = some(rng, count, 0.03)
    machine, cities, kitchen, switch = (
        rng.normal([230, 8], 1, (count, 2)),
        pickups(rng, count),
        *np.zeros((2, count, 2)),
    )
    machine[rows] = 0
    cities[rows] = rng.normal([52.5, 13.4], 0.02, (len(rows), 2))
    kitchen[:, 1] = switch[:, 1] = rng.normal(size=count)
    kitchen[some(rng, count, 0.03), 0] = 1
    kitchen[rows, 0], switch[rows, 0] = rng.integers(36, 40, len(rows)), 1
    for points, geo in ((machine, False), (cities, True), (cities, False), (kitchen, False), (switch, False)):
        result = solve(points, 4, geo=geo)
        assert result.strays == []
        assert np.abs(result.centers[:, 0] - points[rows, 0].mean()).min() < 0.05 * np.ptp(points[:, 0])


def test_several_small_far_cities_are_all_clusters():
    points = pickups(rng := np.random.default_rng(0), 5000)
    for number, city in enumerate([[52.5, 13.4], [41.9, 12.5], [48.9, 2.3], [40.4, -3.7], [59.9, 10.7]]):
        points[number:200:5] = rng.normal(city, 0.05, (40, 2))
    result = solve(points, 8, geo=True)
    assert (result.strays, result.weights.tolist().count(40)) == ([], 5)


def test_strays_are_counted_exactly_whatever_their_weights():
    points = readings(rng := np.random.default_rng(0), 60_000)
    weights = rng.uniform(1, 9, 60_000)
    points[::100, 0], weights[::100] = -999, 0.5
    [stray] = solve(points, 3, weights).strays
    assert (stray.count, stray.share) == (600, pytest.approx(300 / weights.sum()))


@pytest.mark.parametrize("window", [300, 20_000])
def test_no_result_depends_on_a_features_unit(window):
    rng, count = np.random.default_rng(0), 4 * window
    points = np.column_stack((readings(rng, count), np.zeros(count), np.full(count, 3.0)))
    points[::70, 0], points[2 * window + 5, 2], points[3 * window :: 9, 3] = -999, 0.01, 3.5
    units = 2.0 ** np.array([-12, 7, 20, -9])  # which change no digit
    plain, scaled = (StreamingKMedian(3, window=window, step=window // 2).update(points * unit) for unit in (1, units))
    for one, other in zip(plain, scaled, strict=True):
        assert (one.ids.tolist(), one.shift, len(one.strays)) == (other.ids.tolist(), other.shift, len(other.strays))
        assert other.centers / units == pytest.approx(one.centers)
        assert (other.cost, other.holdout_cost) == pytest.approx((one.cost, one.holdout_cost))
