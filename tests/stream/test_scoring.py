import numpy as np
import pytest

from gridmedian import StreamingKMedian
from gridmedian.batch import NO_CENTER, UNKNOWN
from tests.streams import blobs


def test_each_tuple_is_scored_against_the_last_final_result():
    points, model = blobs(900, d=3) * [1, 50, 1000], StreamingKMedian(3, window=300, step=200, score=True)
    results, scores = model.update(points), model.scores
    assert (scores.center[:300] == NO_CENTER).all()
    for result in results[:-1]:
        rows = slice(result.window_end, result.window_end + 200)
        offsets = (points[rows, None] - result.centers) / result.scale
        nearest = np.linalg.norm(offsets, axis=2).argmin(axis=1)
        own = offsets[np.arange(200), nearest]
        assert scores.center[rows].tolist() == result.ids[nearest].tolist()
        assert scores.distance[rows] == pytest.approx(np.linalg.norm(own, axis=1))
        assert scores.feature[rows].tolist() == np.abs(own).argmax(axis=1).tolist()
        assert set(scores.window_end[rows]) == {result.window_end}


@pytest.mark.parametrize("rate", [0.001, 0.02])
def test_outliers_are_flagged_at_about_the_rate_once_there_is_history(rate):
    points, model = blobs(100_000), StreamingKMedian(3, window=500, score=True, outlier_rate=rate)
    points[50_000::5000, 1] += 3
    model.update(points)
    flags = model.scores.outlier
    assert (flags[: 500 + int(1 / rate)] == UNKNOWN).all()
    assert (flags[2000:] != UNKNOWN).all()
    assert (flags[50_000::5000] == 1).all()
    assert (model.scores.feature[50_000::5000] == 1).all()
    assert rate / 3 < np.mean(flags[2000:]) < 1.5 * rate


def test_geo_scores_are_in_metres_and_name_the_direction():
    model = StreamingKMedian(1, window=5, geo=True, score=True)
    model.update([[60, 179.9]] * 5)
    model.update([[60, -179.9], [60.15, -179.9]])
    assert model.scores.distance[0] == pytest.approx(11_119.5, rel=1e-4)
    assert model.scores.feature.tolist() == [1, 0]


def test_a_burst_of_wild_readings_does_not_hide_the_next_anomalies():
    points, model = blobs(12_000), StreamingKMedian(3, window=500, score=True)
    points[5000:5020, 0] = 900
    points[8000::400, 0] += 2
    model.update(points)
    assert (model.scores.outlier[8000::400] == 1).all()


def seasonal_pollutants(rng, hours):
    season = 1.5 * np.sin(np.arange(hours) * 2 * np.pi / 2000)[:, None] * [1, -0.5, 0.8]
    weather = np.convolve(rng.normal(size=hours + 23), np.ones(24) / 24**0.5, "valid")[:, None]
    return np.exp(season + 0.6 * weather + 0.6 * rng.normal(size=(hours, 3)))


@pytest.mark.parametrize("rate", [0.001, 0.01])
def test_flags_survive_changes_of_scale(rate):
    points = seasonal_pollutants(np.random.default_rng(0), 30_000)
    model = StreamingKMedian(3, window=168, step=24, score=True, outlier_rate=rate)
    assert len({tuple(result.scale) for result in model.update(points)}) > 50
    flags = model.scores.outlier[400 + int(1 / rate) :]
    assert (flags != UNKNOWN).all()
    assert rate / 3 < flags.mean() < 3 * rate


@pytest.mark.parametrize("flat", [0, 0.005])
def test_a_flat_features_unit_changes_no_score(flat):
    points, found = np.column_stack((np.random.default_rng(0).normal(60, 2, 400), np.full(400, flat))), []
    points[380, 1] = 0.05
    for unit in (1, 1000):
        model = StreamingKMedian(2, window=100, score=True, outlier_rate=0.01)
        model.update(points * [1, unit])
        assert model.scores.outlier[380] == 1
        found.append(model.scores.distance[100:])
    assert found[0] == pytest.approx(found[1])


def test_a_common_code_is_flagged_and_hides_no_other_outlier():
    points, model = blobs(40_000), StreamingKMedian(3, window=1000, step=500, score=True)
    points[::50, 0], points[10_001::1000, 1] = -999, points[10_001::1000, 1] + 1.5
    model.update(points)
    assert (model.scores.outlier[10_000::50] == 1).all()
    assert (model.scores.outlier[10_001::1000] == 1).all()
