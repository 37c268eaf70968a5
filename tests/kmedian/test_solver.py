import numpy as np
import pytest
from scipy.optimize import minimize

from gridmedian import StreamingKMedian
from gridmedian.kmedian import identity
from gridmedian.kmedian.identity import NEW
from tests.streams import blobs, true_cost


@pytest.mark.parametrize("seed", range(8))
def test_one_center_is_the_geometric_median(seed):
    random = np.random.default_rng(seed)
    points, weights = random.normal(size=(12, 1 + seed % 4)), random.exponential(size=12) ** 2
    [result] = StreamingKMedian(1, window=12, scale="none", eta=0.01).update(points, weight=weights)
    starts = [*points, points.mean(axis=0)]
    best = min(minimize(lambda c: true_cost(points, [c], 1, weights), s, method="Nelder-Mead").fun for s in starts)
    assert true_cost(points, result.centers, 1, weights) <= best * (1 + 1e-4)


@pytest.mark.parametrize(("d", "k"), [(1, 3), (2, 40), (3, 8), (8, 5), (64, 6)])
def test_planted_clusters_are_found(d, k):
    random = np.random.default_rng(d)
    planted = random.uniform(0, 1, (k, d))
    points = planted[random.integers(k, size=30_000)] + random.normal(0, 0.01, (30_000, d))
    for result in StreamingKMedian(k, window=20_000, step=10_000).update(points):
        window = points[result.window_start : result.window_end : 4]
        assert true_cost(window, result.centers, result.scale) <= 1.01 * true_cost(window, planted, result.scale)


@pytest.mark.parametrize("noise", [slice(0, 16), slice(16, 32), slice(0, 32, 2)])
def test_noise_features_neither_hide_clusters_nor_go_unnoticed(noise):
    random = np.random.default_rng(1)
    planted = random.uniform(0, 1, (8, 32))
    points = planted[random.integers(8, size=20_000)] + random.normal(0, 0.04, (20_000, 32))
    points[:, noise], planted[:, noise] = random.uniform(0, 1, (20_000, 16)), 0.5
    [result] = StreamingKMedian(8, window=20_000, max_cells=1000).update(points)
    assert true_cost(points, result.centers, result.scale) <= 1.01 * true_cost(points, planted, result.scale)
    assert result.cost_shares.sum() == pytest.approx(1)
    assert result.cost_shares[noise].sum() > 0.9


def test_weights_act_as_repeats_and_zero_as_absence():
    points, repeats = blobs(60), np.arange(60) % 4
    [weighted] = StreamingKMedian(3, window=60, scale="none").update(points, weight=repeats)
    [repeated] = StreamingKMedian(3, window=90, scale="none").update(np.repeat(points, repeats, axis=0))
    assert (weighted.count, weighted.weights.tolist()) == (60, repeated.weights.tolist())
    assert weighted.cost_upper == pytest.approx(repeated.cost_upper, rel=1e-3)


def test_a_window_of_weightless_tuples_has_a_count_and_no_centers():
    [result] = StreamingKMedian(2, window=3).update([[1], [2], [3]], weight=0)
    assert (result.count, len(result.centers)) == (3, 0)


def test_radii_and_shares_match_the_raw_tuples():
    random = np.random.default_rng(0)
    points = np.concatenate((random.normal(0, 1, (30_000, 2)), random.normal(40, 3, (10_000, 2))))
    [result] = StreamingKMedian(2, window=40_000, scale="none").update(random.permutation(points))
    assert result.shares.tolist() == [0.75, 0.25]
    for members, center, *radii in zip(
        np.split(points, [30_000]), result.centers, result.radii, result.radii_p90, strict=True
    ):
        assert radii == pytest.approx(np.quantile(np.linalg.norm(members - center, axis=1), [0.5, 0.9]), rel=0.04)


def test_geo_cost_shares_tell_north_from_east():
    line = np.linspace(-1, 1, 50)
    [result] = StreamingKMedian(1, window=50, geo=True, eta=0.01).update(np.column_stack((45 + line, np.full(50, 100))))
    assert result.cost_shares == pytest.approx([1, 0], abs=1e-3)


@pytest.mark.parametrize(("stability", "moves"), [(0.02, True), (0.2, False)])
def test_stability_is_the_gain_that_a_swap_needs(stability, moves):
    # Moving the light center from 10 to -10 saves a tenth of the second window's cost.
    points, weights = [[0], [10], [-10]] * 2, [100, 10, 9, 100, 9, 10]
    _, second = StreamingKMedian(2, window=3, stability=stability).update(points, weight=weights)
    assert second.centers[:, 0].tolist() == [0, -10 if moves else 10]
    assert bool(second.appeared) == moves


def test_ids_follow_drifting_clusters_and_drift_is_reported():
    steps = np.repeat(np.arange(30), 200)[:, None] * [0.01, 0]
    results = StreamingKMedian(3, window=200, scale="none").update(np.tile(blobs(200, spread=0.01), (30, 1)) + steps)
    assert {tuple(result.ids) for result in results} == {(0, 1, 2)}
    assert results[-1].drifts == pytest.approx([0.01] * 3, rel=0.2)


def test_contested_ids_go_where_most_weight_is_shared():
    # Both new centers overlap old center 0 most, but only the first can fall back on center 1.
    assert matches([[0.4, 0.3], [0.3, 0.0]]) == [1, 0]
    assert matches([[0.7, 0.0], [0.3, 0.0]]) == [0, NEW]


def matches(shared):
    seen = identity.Sighting(np.zeros((2, 1)), np.ones((2, 1)), 0)
    last = identity.newborn(np.arange(2), seen)
    return identity.name(seen, np.array(shared), seen.centers, last, identity.no_clusters(1), 2).matches.tolist()


class Means:
    """The centroid is within twice the best single center."""

    alpha, beta = 2.0, 1.0

    def solve(self, points, weights, k, start):
        return [weights @ points]


def test_a_plugged_in_solver_sets_the_centers_and_the_bound():
    points = blobs(5000, k=1, spread=1) ** 2
    [result] = StreamingKMedian(1, window=5000, solver=Means(), certify=False).update(points)
    assert result.centers[0] == pytest.approx(points.mean(axis=0))
    assert 0.3 * result.cost < result.optimum_lower < result.cost / 2


def test_a_solver_that_breaks_its_promise_is_named():
    solver = Means()
    solver.solve = lambda points, *_: points[:3]
    with pytest.raises(ValueError, match="solver must return 1 to 1"):
        StreamingKMedian(1, window=50, solver=solver).update(blobs(50))
