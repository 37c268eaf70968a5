"""log() and angle(): positions in the input's units, and bounds that hold in the space that is clustered."""

import itertools

import numpy as np
import pytest

from gridmedian import StreamingKMedian, SubspaceMonitor
from gridmedian.library.base import RejectedTuplesWarning
from tests.streams import true_cost


def test_a_wind_from_the_north_is_one_mode():
    random = np.random.default_rng(0)
    degrees = (180 * (random.random(400) < 0.25) + random.normal(0, 15, 400)) % 360
    [result] = StreamingKMedian(2, window=400, features="angle(wind)").update(degrees[:, None])
    assert result.features == ("wind",)
    assert np.abs((result.centers[:, 0] - [0, 180] + 180) % 360 - 180).max() < 4


def test_skewed_modes_are_found_by_their_logarithms():
    values = np.exp(np.repeat([0, 3, 6], 100) + np.random.default_rng(0).normal(0, 0.3, 300))
    [result] = StreamingKMedian(3, window=300, features="log(kw)", bounds="kw=0.1:1000").update(values[:, None])
    np.testing.assert_allclose(np.sort(result.centers[:, 0]), np.exp([0, 3, 6]), rtol=0.15)
    assert result.scale[0] == pytest.approx(np.log(10_000))


def test_zero_has_no_logarithm():
    with pytest.warns(RejectedTuplesWarning, match="log1p"):
        StreamingKMedian(1, features="log(kw)").update([[1], [0]])
    assert StreamingKMedian(1, window=2, features="log1p(kw)").update([[0], [0]])[0].centers.tolist() == [[0]]


def embed(points, scale):
    """Of the features log(a), angle(b), c."""
    radians = np.radians(points[:, 1])
    circle = np.degrees(np.column_stack((np.cos(radians), np.sin(radians))))
    return np.column_stack((np.log(points[:, 0]) / scale[0], circle / scale[1], points[:, 2] / scale[2]))


@pytest.mark.parametrize("seed", range(40))
def test_the_bounds_hold_for_the_published_positions(seed):
    random = np.random.default_rng(seed)
    n, k = random.integers(3, 14), random.integers(1, 4)
    points = np.column_stack((random.lognormal(0, 3, n), random.uniform(-400, 400, n), random.normal(size=n)))
    weights, scale = random.integers(1, 5, n), ["auto", "none", "b=30"][seed % 3]
    settings = {"scale": scale, "certify": seed % 2 == 0, "max_cells": [None, 4][seed % 4 // 2]}
    model = StreamingKMedian(k, window=n, features="log(a),angle(b),c", score=True, **settings)
    [result] = model.update(points, weight=weights)
    tuples, centers = embed(points, result.scale), embed(result.centers, result.scale)
    assert true_cost(tuples, centers, weights=weights) <= result.cost_upper * (1 + 1e-12) + 1e-12
    best = min(true_cost(tuples, tuples[[*chosen]], weights=weights) for chosen in itertools.combinations(range(n), k))
    assert result.optimum_lower <= min(best, result.cost_upper)
    assert len(result.cost_shares) == 3
    distances = np.linalg.norm(tuples[:, None] - centers, axis=2)
    assert model.predict(points).tolist() == result.ids[distances.argmin(axis=1)].tolist()
    model.update(points)
    np.testing.assert_allclose(model.scores.distance, distances.min(axis=1), atol=1e-9)
    assert model.scores.feature.max() < 3


def test_subspace_ranges_come_back_in_the_inputs_units():
    random = np.random.default_rng(0)
    points = np.column_stack((10 ** random.uniform(-3, 6, 30_000), random.uniform(-180, 180, 30_000)))
    points[::4] = np.column_stack((random.uniform(100, 200, 7500), random.uniform(-80, -75, 7500)))
    result = SubspaceMonitor(30_000, features="log(a),angle(b)", units=20, min_support=0.05).update(points)[-1]
    [cluster] = result.clusters
    assert 10 < cluster.ranges["a"][0] < cluster.mean["a"] < 200 < cluster.ranges["a"][1] < 2000
    assert cluster.ranges["b"] == pytest.approx((270, 288))
