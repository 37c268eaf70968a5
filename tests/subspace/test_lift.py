"""Only what independence does not explain is reported."""

import numpy as np
import pytest

from benchmarks import subspace_data
from benchmarks import subspace_proofs as proofs
from benchmarks.common import matrix
from benchmarks.subspace_streams import model_for, noise, planted, unit_box


def test_lift_is_support_over_the_product_of_the_features_shares_and_sets_the_order():
    boxes = [unit_box([0, 1], [3, 9]), unit_box([1, 2, 3], [20, 30, 40]), unit_box([0, 3], [44, 7])]
    points = planted(np.random.default_rng(0), 30_000, 4, boxes, [0.3, 0.02, 0.05])
    clusters = model_for(4).update(points)[-1].clusters
    assert [cluster.ranges for cluster in clusters] == [boxes[place].ranges() for place in (1, 2, 0)]
    for cluster in clusters:
        inside = [
            (low <= points[:, int(f[1])]) & (points[:, int(f[1])] < high) for f, (low, high) in cluster.ranges.items()
        ]
        assert cluster.lift == pytest.approx(np.all(inside, axis=0).mean() / np.mean(inside, axis=1).prod())


def test_common_values_of_independent_features_are_clusters_for_clique_only():
    points = np.random.default_rng(0).exponential(6, (30_000, 3))
    assert model_for(3).update(points)[-1].clusters == ()
    clusters = model_for(3, min_lift=0).update(points)[-1].clusters
    assert len(clusters) >= 3 and all(0.8 < cluster.lift < 1.3 for cluster in clusters)


def test_a_few_rows_that_agree_by_chance_are_no_cluster():
    points = noise(np.random.default_rng(0), 200, 10)
    assert model_for(10, 200, min_lift=0).update(points)[0].clusters
    assert not model_for(10, 200).update(points)[0].clusters


def test_a_rise_that_independence_explains_is_not_announced():
    rng = np.random.default_rng(0)
    points = noise(rng, 130_000, 4)
    for feature in (0, 1):
        points[100_000:, feature] = np.where(rng.random(30_000) < 0.15, 41, points[100_000:, feature])
    assert any(result.emerging for result in model_for(4, half_life=50_000, min_lift=0).update(points))
    assert not any(result.emerging for result in model_for(4, half_life=50_000).update(points))


def test_a_cluster_in_one_feature_needs_no_lift():
    points = planted(np.random.default_rng(0), 10_000, 1, [unit_box([0], [5])], [0.3])
    [cluster] = model_for(1, min_dimensions=1, min_support=0.1).update(points)[0].clusters
    assert cluster.lift == pytest.approx(1)


def test_boxes_off_the_grid_lines_are_found_with_no_bounds():
    assert proofs.off_the_grid(0, 60_000)["found"] == 1


@pytest.mark.usefixtures("data_folder")
@pytest.mark.parametrize("half_life", [None, 50_000])
@pytest.mark.parametrize("name", ["power", "flights"])
def test_real_data_comes_true_and_shuffled_data_has_nothing(name, half_life):
    found = proofs.surprises(matrix(subspace_data.real_set(name)), half_life)
    assert found["clusters"] >= 40 and found["most when shuffled"] == 0
    assert found["announced"] >= 5 and found["came true"] >= 0.5


def test_a_chance_unit_in_more_features_does_not_hide_a_cluster_in_a_small_file():
    for seed in range(10):
        points = noise(np.random.default_rng(seed), 300, 4)
        points[::3, :2] = 41, 7
        [result] = model_for(4, 300, units=10, min_support=0.05).update(points)
        assert any({"d0", "d1"} <= cluster.ranges.keys() for cluster in result.clusters)


def test_a_spike_is_found_among_common_units_that_touch_it():
    points = np.random.default_rng(0).integers(5, size=(20_000, 2)) * 20.0 + 10
    points[::5] = 50
    [cluster] = model_for(2, units=5).update(points)[-1].clusters
    assert cluster.ranges == {"d0": (40, 60), "d1": (40, 60)}


def test_features_that_are_missing_together_are_not_dependent_for_that():
    points = np.random.default_rng(0).integers(3, size=(30_000, 4)) * 20.0
    points[::2, :2] = np.nan
    assert model_for(4).update(points)[-1].clusters == ()
