import json

import numpy as np
import pytest

from benchmarks.subspace_streams import hard_streams, model_for, noise, planted, random_box, unit_box
from gridmedian.subspace.model import SubspaceModel
from gridmedian.subspace.settings import SubspaceParameters

HARD = hard_streams(0, 40_000)


@pytest.mark.parametrize("name", HARD)
def test_too_many_projections_stay_within_the_budget_and_the_cluster_is_whole(name):
    points, box = HARD[name]
    results = model_for(points.shape[1], 2_500, tree_memory=8).update(points)
    assert all(result.budget_reached and result.tree_bytes <= 8e6 for result in results)
    (cluster,) = [cluster for cluster in results[-1].clusters if cluster.ranges == box.ranges()]
    assert cluster.support == pytest.approx(box.holds(points).mean(), rel=0.01)


def test_one_constant_column_joins_the_cluster_without_pressure():
    box = unit_box([0, 3], [5, 6])
    points = planted(np.random.default_rng(0), 20_000, 5, [box], [0.05])
    points[:, 2] = 41.0
    result = model_for(5).update(points)[-1]
    assert not result.budget_reached
    assert box.ranges() | {"d2": (40.0, 42.0)} in [cluster.ranges for cluster in result.clusters]


def test_the_weakest_go_first_and_the_result_says_so():
    strong, weak = unit_box([3, 9], [1, 1]), unit_box([4, 12], [9, 9])
    points = planted(np.random.default_rng(0), 30_000, 50, [strong, weak], [0.2, 0.012])
    roomy = model_for(50).update(points)[-1]
    assert (len(roomy.clusters), roomy.budget_reached, roomy.min_support) == (2, False, 0.01)
    tight = model_for(50, tree_memory=0.1).update(points)[-1]
    assert [cluster.ranges for cluster in tight.clusters] == [strong.ranges()]
    assert tight.budget_reached and tight.min_support > 0.012 and tight.tree_bytes <= 0.1e6


def test_the_least_budget_holds_with_the_most_features():
    model = model_for(64, tree_memory=0.01, min_support=1e-6)
    assert model.update(np.zeros((20_000, 64)))[-1].tree_bytes <= 10_000
    stored = model.parts()["tree",]
    assert stored.blocks.nbytes + stored.nodes.nbytes <= 10_000


def test_the_pressure_lifts_when_its_cause_has_gone():
    rng = np.random.default_rng(0)
    model = model_for(20, half_life=5_000, tree_memory=4)
    assert model.update(planted(rng, 20_000, 20, [random_box(rng, 20, 20)], [0.2]))[-1].budget_reached
    assert not model.update(noise(rng, 60_000, 20))[-1].budget_reached


@pytest.mark.parametrize("name", ["f", "é" * 200])
def test_a_result_is_small_and_counts_what_it_leaves_out(name):
    grid = np.array([(x, y) for x in range(1, 100, 4) for y in range(1, 100, 4)], float)
    names = f"{name}0", f"{name}1"
    model = SubspaceModel(
        SubspaceParameters(min_support=0.001, min_lift=0), names, 10_000, dict.fromkeys(names, (0, 100))
    )
    model.update(np.concatenate([*[grid] * 4, grid[-1:]]))
    result = model.so_far()
    assert result.clusters_omitted > 0
    assert len(result.clusters) + result.clusters_omitted == 625
    assert list(result.clusters[0].ranges.values()) == [(96, 98), (96, 98)]
    assert len(json.dumps(result.to_record())) < 251_000


def test_a_model_of_few_rows_is_small():
    model = model_for(20)
    model.update(noise(np.random.default_rng(0), 10, 20))
    assert model.so_far().rows == 10
    assert model.nbytes < 6_000
