from collections import defaultdict

import numpy as np
import pytest

from gridmedian import StreamingKMedian
from gridmedian.grid.cells import NO_FINER, pack, pool
from gridmedian.kmedian.points import coarsen
from gridmedian.kmedian.windows import FANOUT, Windows
from tests.streams import blobs, true_cost


def pooled(points, weights, depth, cells=None, budget=10**6, finest=NO_FINER):
    d = points.shape[1]
    rows = pack(points, weights, np.empty(0, np.int64), np.arange(len(points)), 0)
    cells = np.empty((0, 1 + 2 * d)) if cells is None else cells
    return pool(cells, rows, np.zeros(d), np.ones(d), np.arange(d), depth, depth, finest, budget)[0]


def by_mean(cells):
    return cells[np.argsort(cells[:, 1])]


@pytest.mark.parametrize("d", [1, 2, 3, 5])
def test_cells_equal_a_group_by(d):
    random = np.random.default_rng(d)
    points, weights = random.normal(0, 0.4, (2000, d)), random.uniform(0.1, 9, 2000)
    groups = defaultdict(list)
    for row, place in enumerate(np.floor(points * 4).tolist()):
        groups[tuple(place)].append(row)
    expected = []
    for rows in groups.values():
        mean = np.average(points[rows], axis=0, weights=weights[rows])
        expected.append([weights[rows].sum(), *mean, *weights[rows] @ (points[rows] - mean) ** 2, len(rows)])
    assert by_mean(pooled(points, weights, 2 * d)) == pytest.approx(by_mean(np.array(expected)), abs=1e-9)


def test_nested_grids_merge_exactly():
    points, weights = blobs(5000), np.ones(5000)
    fine = pooled(points[:3000], weights[:3000], 16)
    merged = pooled(points[3000:], weights[3000:], 8, cells=fine)
    assert by_mean(merged) == pytest.approx(by_mean(pooled(points, weights, 8)), abs=1e-9)


@pytest.mark.parametrize("d", [1, 2, 7, 64])
@pytest.mark.parametrize("budget", [1, 10, 500])
def test_the_budget_holds_and_loses_no_weight(d, budget):
    points = np.random.default_rng(0).standard_cauchy((3000, d))
    cells = pooled(points, np.ones(3000), 30 * d, budget=budget, finest=30 * d)
    assert len(cells) <= budget
    assert cells[:, 0] @ cells[:, 1 : 1 + d] == pytest.approx(points.sum(axis=0))


def test_coarsening_keeps_weight_mean_and_variance():
    random = np.random.default_rng(0)
    before = np.ascontiguousarray(blobs(900, d=3).T), random.dirichlet(np.ones(900)), random.uniform(0, 1e-4, 900)
    after = coarsen(*before, 50)
    moments = [[s.sum(), *(m @ s), s @ ((m**2).sum(axis=0) + v)] for m, s, v in (before, after)]
    assert len(after[1]) == 50
    assert moments[1] == pytest.approx(moments[0])


@pytest.mark.parametrize(("length", "step"), [(1, 1), (12, 1), (33, 1), (1000, 7), (20_000, 1), (5000, 3)])
def test_blocks_cover_each_window_exactly_and_are_few(length, step):
    windows = Windows(length, step)
    for window in (-700, -1, 0, 5, 16, 4097):
        blocks = list(windows.cover(window))
        panes = sorted(index * FANOUT**level + i for level, index in blocks for i in range(FANOUT**level))
        assert panes == list(range(windows.first_pane(window), windows.first_pane(window) + windows.panes))
        assert len(blocks) <= 2 * FANOUT * windows.levels


def test_equation_18_holds_in_the_very_window_where_clusters_tighten():
    points = np.concatenate([blobs(1500, spread=spread) for spread in (0.1, 0.001, 0.1)])
    results = StreamingKMedian(3, window=1500, bounds={"x0": (0, 1), "x1": (0, 1)}).update(points)
    for result in results:
        assert not result.capped
        assert result.omega.bit_count() == 1
        assert result.omega >= np.sqrt(2) / (0.5 * result.cost)
    assert results[1].omega >= 32 * results[0].omega


def test_without_scaling_omega_is_relative_to_the_widest_range():
    points = blobs(5000) * [1000, 10]
    [result] = StreamingKMedian(3, window=5000, scale="none").update(points)
    least = np.sqrt(2) / (0.5 * result.cost / np.ptp(points[:, 0]))
    assert least <= result.omega <= 8 * least
    assert result.scale.tolist() == [1, 1]


@pytest.mark.parametrize("scale", ["auto", "none"])
def test_caps_hold_and_are_reported(scale):
    points = blobs(20_000, spread=0.01)
    [by_omega] = StreamingKMedian(3, window=20_000, scale=scale, max_omega=20).update(points)
    [by_cells] = StreamingKMedian(3, window=20_000, scale=scale, max_cells=12).update(points)
    assert (by_omega.omega, by_omega.capped, by_cells.capped) == (16, True, True)
    assert by_cells.cells <= 12


@pytest.mark.parametrize("omega", [1, 4, 10])
@pytest.mark.parametrize("settings", [{"bounds": "x0=0:1,x1=0:1"}, {"scale": "none"}])
def test_a_fixed_grid_has_omega_cells_a_side(omega, settings):
    points = np.random.default_rng(0).uniform(0, 1, (9000, 2)) * [1, 0.99]
    for result in StreamingKMedian(1, window=6000, step=3000, omega=omega, **settings).update(points):
        assert (result.omega, result.cells, result.capped) == (omega, omega**2, False)


def test_without_a_grid_every_distinct_tuple_is_a_cell():
    points = np.tile(blobs(300), (2, 1))
    [result] = StreamingKMedian(3, window=600, grid=False).update(points)
    assert result.cells == 300
    assert result.cost == pytest.approx(true_cost(points, result.centers, result.scale))


def test_bounds_and_divisors_set_the_scale_and_clamp_nothing():
    points = [[0, 0, 0], [0, 0, 0], [50, 1, 7]]
    [result] = StreamingKMedian(2, window=3, features="a,b,c", bounds="a=0:2", scale="b=5").update(points)
    assert result.scale.tolist() == [2, 5, 7]
    assert result.centers[1].tolist() == [50, 1, 7]


def test_memory_follows_cells_and_not_tuples():
    sizes = []
    for step in (50_000, 500_000):
        model = StreamingKMedian(3, window=3 * step, step=step)
        model.update(blobs(3 * step))
        sizes.append(model.nbytes)
    assert sizes[1] < 2 * sizes[0] < 1e6
