"""The engine's answers against exact CLIQUE, and CLIQUE against counting every unit."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest

from benchmarks import subspace_clique as clique
from benchmarks import subspace_data
from benchmarks import subspace_proofs as proofs
from benchmarks.common import matrix
from benchmarks.subspace_streams import model_for, noise, paper_stream, planted, random_box, unit_box


def lumpy(seed, rows, features=5):
    """Overlapping blobs with missing values, reaching past both ends of [0, 100)."""
    rng = np.random.default_rng(seed)
    centers = rng.uniform(-60, 160, (4, features))
    points = centers[rng.integers(4, size=rows)] + rng.normal(0, 6, (rows, features))
    scattered = rng.random(points.shape) < 0.3
    points[scattered] = rng.uniform(0, 100, scattered.sum())
    points[rng.random(points.shape) < 0.05] = np.nan
    return points


def test_clique_equals_counting_every_projection_of_every_row():
    intervals = clique.intervals_of(lumpy(0, 400), 0, 100, 5)
    counts = Counter()
    for row in intervals:
        present = [(feature, int(value)) for feature, value in enumerate(row) if not np.isnan(value)]
        for size in range(1, 6):
            counts.update(combinations(present, size))
    expected = {unit: count / 400 for unit, count in counts.items() if count >= 8}
    assert max(map(len, expected)) >= 4
    assert clique.dense_units(intervals, 0.02) == expected


def test_clique_joins_units_by_faces_and_not_by_corners():
    cells = np.array([[0, 0], [0, 1], [1, 2]], float)
    found = clique.clusters(clique.dense_units(cells, 0.3))
    assert [clique.box_of(cluster) for cluster in found] == [{0: (0, 1), 1: (0, 2)}, {0: (1, 2), 1: (2, 3)}]


@pytest.mark.parametrize("units", [2, 3, 7, 10, 50])
@pytest.mark.parametrize("rows", [200, 641, 10_000])
def test_up_to_the_end_of_the_warm_up_the_answer_is_exact(units, rows):
    points = lumpy(units + rows, rows)
    model = model_for(5, rows, units=units, min_dimensions=1, min_lift=0)
    (result,) = model.update(points)
    dense = proofs.exact_units(model, points)
    assert proofs.dense_units(model) == pytest.approx(dense, rel=1e-12)
    assert proofs.maximal_units(model).keys() == clique.maximal_units(dense, 1)

    def ranges(cluster):
        return [(f"d{f}", (100 * low / units, 100 * high / units)) for f, (low, high) in clique.box_of(cluster).items()]

    expected = [(ranges(c), len(c), round(sum(dense[unit] for unit in c), 9)) for c in clique.clusters(dense, 1)]
    assert sorted(expected) == sorted((list(c.ranges.items()), c.units, round(c.support, 9)) for c in result.clusters)


@pytest.mark.parametrize("seed", range(3))
def test_the_papers_experiment(seed):
    points, boxes = paper_stream(seed)
    model, results = model_for(20), []
    for end in (100_000, 1_000_000 if seed == 0 else 200_000):
        results += model.update(points[model.rows : end])
        agreement = proofs.agreement(model, points[:end])
        assert agreement["maximal units"] == 52
        assert min(agreement["precision"], agreement["recall"]) >= 0.98
    results += model.update(points[model.rows :])
    assert {len(result.clusters) for result in results[9:]} == {10}
    for box in boxes:
        (cluster,) = [cluster for cluster in results[-1].clusters if cluster.ranges == box.ranges()]
        assert cluster.support == pytest.approx(box.holds(points).mean(), rel=0.01)


@pytest.mark.parametrize("half_life", [None, 50_000])
def test_clusters_that_start_after_the_warm_up_are_found(half_life):
    points, _ = paper_stream(5, 150_000)
    points[:10_000] = noise(np.random.default_rng(0), 10_000, 20)
    model = model_for(20, half_life=half_life)
    model.update(points)
    agreement = proofs.agreement(model, points)
    assert min(agreement["precision"], agreement["recall"]) >= 0.98
    assert agreement["support error"] < 0.05


@pytest.mark.parametrize("half_life", [500, 5_000, 50_000])
def test_support_decays_as_if_row_by_row(half_life):
    rng, box = np.random.default_rng(0), unit_box([0, 2], [3, 40])
    points = planted(rng, 31_234, 3, [box], [np.linspace(0.4, 0.1, 31_234)])
    model = model_for(3, half_life=half_life)
    model.update(points)
    weights = 0.5 ** (np.arange(len(points))[::-1] / half_life)
    (cluster,) = model.so_far().clusters
    assert cluster.support == pytest.approx(np.average(box.holds(points), weights=weights), rel=0.01)


def test_a_missing_value_costs_only_its_own_feature():
    rng, box = np.random.default_rng(0), unit_box([0, 2], [3, 40])
    points = planted(rng, 40_000, 4, [box], [0.05])
    points[:, 1] = np.nan
    points[rng.random(len(points)) < 0.4, 2] = np.nan
    (cluster,) = model_for(4).update(points)[-1].clusters
    assert cluster.ranges == box.ranges()
    assert cluster.support == pytest.approx(box.holds(points).mean())


def test_mean_and_deviation_match_the_clusters_rows():
    rng = np.random.default_rng(0)
    box = random_box(rng, 4, 2, (3, 2))
    points = planted(rng, 30_000, 4, [box], [0.5])
    points[box.holds(points), 3 if 3 not in box.features else 0] = 13.25
    cluster = model_for(4).update(points)[-1].clusters[0]
    members = points[box.holds(points)][:, [int(name[1:]) for name in cluster.ranges]]
    assert len(cluster.ranges) == 3
    assert list(cluster.mean.values()) == pytest.approx(members.mean(axis=0), abs=0.02)
    assert list(cluster.deviation.values()) == pytest.approx(members.std(axis=0), abs=0.15)


@pytest.mark.usefixtures("data_folder")
@pytest.mark.parametrize("name", [*subspace_data.ELKI, "opensubspace_d05", "opensubspace_d10"])
def test_published_sets_agree_with_clique(name):
    frame, _ = subspace_data.labelled(name)
    model, _ = subspace_data.solve(frame, units=10, min_support=0.04)
    agreement = proofs.agreement(model, matrix(frame))
    assert agreement["maximal units"] > 0
    assert agreement["precision"] == agreement["recall"] == 1


@pytest.mark.usefixtures("data_folder")
@pytest.mark.parametrize("name", ["opensubspace_d10", "opensubspace_d20", "opensubspace_d50"])
def test_published_ground_truth_is_recovered(name):
    frame, truth = subspace_data.labelled(name)
    _, result = subspace_data.solve(frame, units=10, min_support=0.047)
    assert subspace_data.truth_scores(frame, truth, result)[0] > 0.8
