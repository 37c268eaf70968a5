"""Through the library: optimum_lower ≤ the optimum ≤ the centers' true cost ≤ cost_upper."""

import math
from importlib.resources import files

import numpy as np
import polars as pl
import pytest

from gridmedian import StreamingKMedian
from gridmedian.kmedian.certificate import effort
from tests.kmedian.brute_force import (
    best_on_points,
    distances,
    on_sphere,
    optimum,
    optimum_on_a_line,
    true_cost,
)

# The brute-force optimum and the true cost are both rounded, and the first is found by iteration.
REFERENCE_ERROR = 1e-3


def solve(points, weights, k, strays=0, **settings):
    [result] = StreamingKMedian(k=k, window=len(points), strays=strays, **settings).update(points, weight=weights)
    assert result.count == len(points)
    return result


def clumps(rng, d):
    """Nine distinct points in five clumps, so that coarse cells hold several."""
    return rng.normal(size=(5, d))[np.arange(9) % 5] + 10 ** rng.uniform(-3, -1) * rng.normal(size=(9, d))


def plain(rng, d):
    return clumps(rng, d), np.ones(9)


def weighted(rng, d):
    return clumps(rng, d), 10 ** rng.uniform(-2, 2, 9) * 10 ** rng.uniform(-40, 40)


def duplicates(rng, d):
    return clumps(rng, d)[rng.integers(9, size=300)], rng.integers(0, 4, 300).astype(float)


def outlier(rng, d):
    points, weights = duplicates(rng, d)
    points[0], weights[0] = rng.choice([-1, 1], d) * 10 ** rng.uniform(2, 10), 1
    return points, weights


def offset(rng, d):
    points, weights = duplicates(rng, d)
    return points + rng.choice([-1e9, 1e9, 1e12], d), weights


def absurd_outlier(rng, d):
    points, weights = plain(rng, d)
    points[rng.integers(9)] = 10 ** rng.uniform(15, 99)
    return points, weights


def absurd_weights(rng, d):
    return clumps(rng, d), 10 ** rng.uniform(-50, 50, 9)


def last_digits(rng, d):
    return 2.0**52 + rng.integers(40, size=(9, d)), rng.uniform(0.1, 3, 9)


def underflowing(rng, d):
    return clumps(rng, d) * 10 ** rng.uniform(-200, -120), np.full(9, rng.choice([1e-50, 1]))


def check_chain(result, points, weights, centers, k, scale):
    """Returns optimum_lower as a share of the optimum."""
    kept = weights > 0
    points, weights = points[kept], weights[kept] / weights.sum()
    # A power of two keeps the reference's own squares from underflowing, and changes no digit.
    zoom = 2.0**400 if np.abs(points).max() < 1e-100 else 1.0
    best = optimum(points * zoom, weights, k, scale) / zoom
    actual = true_cost(points * zoom, weights, centers * zoom, scale) / zoom
    assert 0 <= result.optimum_lower <= min(best, actual)
    assert best * (1 - REFERENCE_ERROR) <= actual <= result.cost_upper
    return result.optimum_lower / best


def random_cases(family, certify, count=18):
    """Each result, with optimum_lower as a share of the optimum, over features, k, scales and grids."""
    rng = np.random.default_rng(len(family.__name__))
    for case in range(count):
        d, k = rng.choice([1, 2, 2, 3, 7, 20]), 1 + case % 3
        points, weights = family(rng, d)
        grid = [{}, {"max_cells": 6}, {"omega": 7}, {"max_omega": 16}, {"eta": 2}][case % 5]
        result = solve(points, weights, k, certify=certify, scale=["auto", "none"][case % 2], **grid)
        pooled = result.cells < len(np.unique(points, axis=0))
        yield check_chain(result, points, weights, result.centers, k, result.scale), pooled


@pytest.mark.parametrize("certify", [False, None, True])
@pytest.mark.parametrize("family", [plain, weighted, duplicates, outlier, offset])
def test_the_bounds_hold_and_are_above_zero_with_several_tuples_in_a_cell(family, certify):
    pooled_shares = [share for share, pooled in random_cases(family, certify) if pooled]
    assert sum(share > (0.02 if certify is False else 0.7) for share in pooled_shares) >= 3


@pytest.mark.parametrize("certify", [False, None, True])
@pytest.mark.parametrize("family", [absurd_outlier, absurd_weights, last_digits, underflowing])
def test_rounding_never_makes_a_bound_false(family, certify):
    assert max(share for share, _ in random_cases(family, certify)) <= 1


@pytest.mark.parametrize("certify", [False, None, True])
@pytest.mark.parametrize(
    ("place", "degrees"), [((40.7, -74), 0.1), ((0, 180), 3), ((89, 0), 1), ((0, 0), 60), ((-33, 151), 1e-5)]
)
def test_on_the_sphere(place, degrees, certify):
    rng = np.random.default_rng(0)
    shares = []
    for case in range(6):
        points, weights = duplicates(rng, 2)
        points = points * degrees + place
        points = np.column_stack([points[:, 0].clip(-90, 90), (points[:, 1] + 180) % 360 - 180])
        k = 1 + case % 3
        result = solve(points, weights, k, geo=True, certify=certify, max_cells=[None, 6][case % 2])
        shares.append(check_chain(result, on_sphere(points), weights, on_sphere(result.centers), k, 1.0))
    assert max(shares) > (0.02 if certify is False else 0.9)


@pytest.mark.parametrize(("certify", "is_warm"), [(False, False), (None, False), (None, True), (True, False)])
@pytest.mark.parametrize("shift", [0, 1e9])
def test_every_sliding_window_against_the_exact_optimum_on_a_line(monkeypatch, shift, certify, is_warm):
    if is_warm:
        monkeypatch.setattr(effort, "SMALL_WINDOW", 0)
    rng = np.random.default_rng(0)
    values = shift + rng.standard_t(4, 3000) + 8 * rng.integers(3, size=3000) + np.linspace(0, 20, 3000)
    weights = rng.uniform(0.1, 3, 3000)
    model = StreamingKMedian(k=3, window=900, step=350, max_cells=200, certify=certify, eta=0.125)
    results = model.update(values[:, None], weight=weights)
    assert len(results) == 7
    for result in results:
        window = slice(result.window_start, result.window_end)
        best = optimum_on_a_line(values[window], weights[window], 3) / result.scale[0]
        actual = true_cost(values[window, None], weights[window], result.centers, result.scale)
        assert (0 if certify is False else 0.8) * best < result.optimum_lower <= best
        assert best * (1 - 1e-9) <= actual <= result.cost_upper < 1.05 * actual


def test_the_last_windows_prices_tighten_the_proof_and_outlive_a_restart(monkeypatch, tmp_path):
    points = np.random.default_rng(0).standard_t(3, (12_000, 2))
    model = StreamingKMedian(8, window=len(points))
    model.update(points)
    model.save(tmp_path / "model")
    [warm], [restored] = model.update(points), StreamingKMedian.load(tmp_path / "model").update(points)
    assert restored.optimum_lower == warm.optimum_lower
    monkeypatch.setattr(effort, "SMALL_WINDOW", math.inf)
    [_, cold] = StreamingKMedian(8, window=len(points)).update(np.tile(points, (2, 1)))
    assert warm.cost == cold.cost and warm.optimum_lower > cold.optimum_lower


@pytest.mark.parametrize("certify", [False, None, True])
def test_the_bounds_cover_all_but_the_strays(certify):
    rng = np.random.default_rng(0)
    for case in range(12):
        points, weights = outlier(rng, 1 + case % 3)
        points[0] *= 100
        result = solve(points, weights, 1 + case % 2, strays=0.05, certify=certify, max_cells=[None, 12][case % 2])
        [stray] = result.strays
        assert (stray.position.tolist(), stray.count) == (points[0].tolist(), 1)
        check_chain(result, points[1:], weights[1:], result.centers, 1 + case % 2, result.scale)


@pytest.mark.parametrize("certify", [False, None, True])
@pytest.mark.parametrize(("step", "season"), [(20, None), (350, None), (50, 300), (40, 320)])
def test_the_bounds_hold_for_faded_weights(step, season, certify):
    rng = np.random.default_rng(0)
    values = rng.normal(size=1500) + 8 * rng.integers(3, size=1500) + np.linspace(0, 20, 1500)
    weights, fade = rng.uniform(0.1, 3, 1500), 90
    settings = {"window": 900, "step": step, "fade": fade, "season": season, "max_cells": 80, "certify": certify}
    results = StreamingKMedian(k=3, **settings).update(values[:, None], weight=weights)
    for result in results[:: 1 + len(results) // 4]:
        window, ages = slice(result.window_start, result.window_end), np.arange(900, 0, -1)
        if season:
            ahead = ages + -(-fade // step) * step
            ages = np.where(ahead <= season, ages, (ahead - 1) % season + 1 + 2 * fade)
        faded = weights[window] * 0.5 ** (ages / fade)
        best = optimum_on_a_line(values[window], faded, 3) / result.scale[0]
        actual = true_cost(values[window, None], faded, result.centers, result.scale)
        assert (result.count, result.weights.sum()) == (900, pytest.approx(faded.sum()))
        assert (0 if certify is False else 0.6) * best <= result.optimum_lower <= best
        assert actual <= result.cost_upper < 1.1 * best


@pytest.mark.parametrize("certify", [None, True])
def test_the_bounds_hold_for_transformed_features(certify):
    rng = np.random.default_rng(0)
    for k in (1, 2, 3):
        points = np.column_stack((np.exp(3 * clumps(rng, 1)), 150 * clumps(rng, 1) % 360))
        result = solve(points, weights := rng.uniform(0.2, 5, 9), k, features="log(a),angle(b)", certify=certify)

        def embedded(rows, scale=result.scale):
            radians = np.radians(rows[:, 1])
            return np.column_stack(
                (np.log(rows[:, 0]) / scale[0], np.degrees([np.cos(radians), np.sin(radians)]).T / scale[1])
            )

        assert check_chain(result, embedded(points), weights, embedded(result.centers), k, 1.0) > 0.5


def test_a_center_that_lands_on_a_heavy_tuple_leaves_no_false_floor():
    rng = np.random.default_rng(1)
    points = np.array([[0, 0], [20, 3], [10, 20]])[rng.integers(3, size=40_000)] + rng.normal(0, 1e-7, (40_000, 2))
    results = StreamingKMedian(3, window=20, certify=False).update(points, weight=10 ** rng.uniform(-2, 2, 40_000))
    assert all(result.optimum_lower <= result.cost_upper for result in results)


def test_time_windows_of_several_keys_and_open_windows():
    rng = np.random.default_rng(0)
    values, keys = rng.exponential(size=2000), rng.integers(2, size=2000)
    times = 1_700_000_000_000 + 100 * np.arange(2000)
    model = StreamingKMedian(k=2, window="60s", step="20s", scale="none", certify=True)
    results = model.update(values[:, None], time=times, key=keys) + model.flush()
    assert {result.final for result in results} == {True, False}
    for result in results:
        held = values[(keys == int(result.key)) & (times >= result.window_start) & (times < result.window_end)]
        weights = np.ones(result.count)
        assert 0 < result.optimum_lower <= optimum_on_a_line(held, weights, 2)
        assert true_cost(held[:, None], weights, result.centers) <= result.cost_upper


class Exhaustive:
    """The best choice among the points, which is within √2 of the best centers anywhere."""

    alpha = math.sqrt(2)

    def __init__(self, beta=1):
        self.beta = beta

    def solve(self, points, weights, k, start):
        return best_on_points(points, weights, self.beta * k)


def representatives(points, weights, omega):
    """Each tuple's cell mean on the paper's grid over the unit cube."""
    _, cells = np.unique(np.floor(points * omega), axis=0, return_inverse=True)
    sums = np.column_stack([np.bincount(cells, weights * column) for column in points.T])
    return (sums / np.bincount(cells, weights)[:, None])[cells]


@pytest.mark.parametrize(
    ("solver", "alpha"),
    [(None, 5 * math.sqrt(2)), (Exhaustive(), math.sqrt(2)), (Exhaustive(2), math.sqrt(2))],
)
def test_lemma_1_and_theorems_1_and_2_on_the_papers_grid(solver, alpha):
    rng = np.random.default_rng(0)
    unit_square = {"features": ("x", "y"), "bounds": {"x": (0, 1), "y": (0, 1)}}
    lowers = []
    for case in range(24):
        points, weights = (clumps(rng, 2) / 6 + 0.5).clip(0, 0.999), rng.uniform(0.2, 5, 9)
        k, omega = 1 + case % 2, [2, 5, 16][case % 3]
        result = solve(points, weights, k, omega=omega, solver=solver, certify=False, **unit_square)
        means = representatives(points, weights, omega)
        moves = np.linalg.norm(points - means, axis=1)
        d_over_n, best = np.average(moves, weights=weights), optimum(points, weights, k)
        actual = true_cost(points, weights, result.centers)
        assert result.cells == len(np.unique(means, axis=0))
        assert result.cost == pytest.approx(true_cost(means, weights, result.centers), abs=1e-12)  # Equation 5
        assert d_over_n <= math.sqrt(2) / omega  # Inequality 15

        from_tuples, from_means = (distances(rows, result.centers).min(axis=1) for rows in (points, means))
        assert (np.abs(from_tuples - from_means) <= moves + 1e-12).all()  # Lemma 1
        assert result.cost <= alpha * (best + d_over_n)  # Theorem 1
        assert actual <= alpha * best + (1 + alpha) * d_over_n  # Theorem 2
        assert actual <= result.cost_upper
        assert result.optimum_lower <= best
        lowers.append(result.optimum_lower / best)
    assert max(lowers) > 0.7 / alpha / (solver.beta if solver else 1) ** 2


def test_a_solver_is_believed_about_its_alpha():
    corners, weights = np.array([[0.0, 0], [1, 0], [0, 1], [1, 1]]), np.ones(4)
    result = solve(corners, weights, 1, solver=Exhaustive(), scale="none", certify=False)
    assert result.cost == pytest.approx((2 + math.sqrt(2)) / 4)
    assert result.optimum_lower == pytest.approx(result.cost / math.sqrt(2))
    certified = solve(corners, weights, 1, solver=Exhaustive(), scale="none", certify=True)
    assert 0.98 < certified.optimum_lower * math.sqrt(2) <= 1


@pytest.mark.parametrize("geo", [False, True])
def test_the_demo_storms_are_certified_within_a_quarter(geo):
    storms = pl.read_csv(str(files("gridmedian") / "data" / "atlantic_storms.csv.gz"))
    points = storms.select("lat", "lon").to_numpy()
    results = StreamingKMedian(k=5, window=6000, step=3000, geo=geo, certify=True).update(points)
    assert len(results) == 5
    assert all(result.optimum_lower < result.cost_upper < 1.25 * result.optimum_lower for result in results)


def test_no_lower_bound_exceeds_a_published_optimum(data_folder):
    references = pl.read_csv(data_folder / "optima" / "reference_values.csv")
    for row in references.filter((pl.col("k") <= 150) | (pl.col("k") == 500)).iter_rows(named=True):
        points = pl.read_csv(data_folder / "optima" / f"{row['instance']}.csv.gz").to_numpy()
        result = solve(points, None, row["k"], scale="none", certify=True)
        assert 0.8 * row["cost"] < result.optimum_lower * result.count <= row["cost"]


def test_default_settings_come_near_the_published_optima(data_folder):
    for row in (
        pl.read_csv(data_folder / "optima" / "reference_values.csv").filter(pl.col("k") <= 100).iter_rows(named=True)
    ):
        points = pl.read_csv(data_folder / "optima" / f"{row['instance']}.csv.gz").to_numpy()
        [result] = StreamingKMedian(row["k"], window=len(points), scale="none", certify=False).update(points)
        assert true_cost(points, None, result.centers) * len(points) < 1.005 * row["cost"]
