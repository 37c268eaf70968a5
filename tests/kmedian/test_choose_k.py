"""-k auto."""

import numpy as np
import polars as pl
import pytest

from gridmedian import StreamingKMedian
from gridmedian.errors import SettingsError


def chosen(points, window=None, **settings):
    return [
        len(result.ids)
        for result in StreamingKMedian("auto", window=window or len(points), certify=False, **settings).update(points)
    ]


def modes(rng, places, count):
    places = np.asarray(places, float)
    return places[rng.integers(len(places), size=count)] + rng.normal(size=(count, places.shape[1]))


@pytest.mark.parametrize("name", ["s1", "s2", "s3", "s4", "a1", "a2", "a3"])
def test_the_published_sets(data_folder, name):
    frame = pl.read_csv(data_folder / "synthetic" / f"{name}.csv.gz")
    assert chosen(frame.select("x", "y").to_numpy(), max_k=64) == [frame["label"].n_unique()]


@pytest.mark.parametrize("d", [1, 2, 3, 8, 32])
@pytest.mark.parametrize("count", [300, 30_000])
def test_a_blob_or_noise_is_one_cluster(d, count):
    rng, shape = np.random.default_rng(d), (count, d)
    blob, line = rng.normal(size=shape), rng.normal(size=(count, 1))
    for points in (blob, rng.random(shape), np.exp(blob), line + 0.1 * blob, (3 * blob).round(), 0 * blob):
        assert chosen(points) == [1]


@pytest.mark.parametrize("d", [1, 2, 8, 32])
@pytest.mark.parametrize("count", [400, 30_000])
def test_separate_modes(d, count):
    rng = np.random.default_rng(d)
    places = 12 * np.array([rng.permutation(5) for _ in range(d)]).T
    assert chosen(modes(rng, places, count)) == [5]


@pytest.mark.parametrize("others", [1, 2])
def test_modes_beside_uniform_features_and_exact_levels(others):
    rng = np.random.default_rng(0)
    assert chosen(np.column_stack((modes(rng, [[0], [12], [24]], 5000), rng.random((5000, others))))) == [3]
    assert chosen(100.0 * rng.integers(8, size=(2000, 1))) == [8]
    assert chosen(rng.poisson(1, (2000, others))) == [1]


def test_near_modes_stay_apart_beside_a_far_one_and_max_k_holds():
    points = modes(np.random.default_rng(0), [[0, 0], [9, 0], [0, 9], [400, 400]], 5000)
    assert chosen(points) == [4]
    assert chosen(points, max_k=2) == [2]
    assert chosen(np.repeat([[20.0], [45.0], [70.0]], 50, axis=0)) == [3]


@pytest.mark.parametrize("apart", [3, 4, 8])
def test_a_steady_stream_keeps_its_k(apart):
    points = modes(np.random.default_rng(0), apart * np.array([[0, 0], [1, 0], [0, 1], [1, 1.2]]), 30_000)
    assert np.mean(np.diff(chosen(points, 500, step=100, max_k=8)) != 0) < 0.02


@pytest.mark.parametrize("step", [100, 1000])
def test_a_mode_that_comes_and_goes_is_followed_within_a_window(step):
    rng, usual = np.random.default_rng(0), [[0, 0], [10, 0], [0, 10]]
    parts = modes(rng, usual, 6000), modes(rng, [*usual * 3, [10, 10]], 3000), modes(rng, usual, 3000)
    results = StreamingKMedian("auto", window=1000, step=step).update(np.concatenate(parts))
    ks = {result.window_end: len(result.ids) for result in results}
    assert [ks[end] for end in (6000, 7000, 9000, 10_000)] == [3, 4, 4, 3]
    assert {one for result in results for one in result.ids} == {0, 1, 2, 3}


def test_each_key_has_its_own_k_also_after_a_restart(tmp_path):
    rng = np.random.default_rng(0)
    keys = rng.integers(1, 4, 6000)
    points = (12 * rng.integers(keys) + rng.normal(size=6000))[:, None]
    whole, model = (StreamingKMedian("auto", window=500, step=250) for _ in range(2))
    results = model.update(points[:3000], key=keys[:3000])
    model.save(tmp_path / "model")
    results += StreamingKMedian.load(tmp_path / "model").update(points[3000:], key=keys[3000:])
    assert all(len(result.ids) == int(result.key) for result in results)
    assert [one.to_record() for one in results] == [one.to_record() for one in whole.update(points, key=keys)]


@pytest.mark.parametrize("k", [0, 1001, "many", 2.5])
def test_any_other_k_is_refused(k):
    with pytest.raises(SettingsError, match="must be auto, or a whole number from 1 to 1000"):
        StreamingKMedian(k)
