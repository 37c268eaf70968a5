"""The certificate on cells made here, against optima found without it."""

import itertools
import math
from decimal import Decimal, localcontext

import numpy as np
import pytest

from gridmedian.kmedian.certificate import boxes, certain
from gridmedian.kmedian.certificate.boxes import bound_gain, largest_gain_on_means
from gridmedian.kmedian.certificate.effort import MAX_SEARCH_DIMENSIONS, quick, tight
from gridmedian.kmedian.certificate.groups import regroup
from gridmedian.kmedian.certificate.markups import Markups
from gridmedian.kmedian.points import Points
from tests.kmedian.brute_force import (
    best_on_points,
    distances,
    optimum,
    optimum_on_a_line,
    polished,
    true_cost,
)


def certified_lower(means, shares, variances, centers, k):
    return certain.certify(Points(means, shares, variances), centers, k, tight(len(means), k, 10_000)).lower


def as_terms(means, shares, variances, prices):
    return means, np.array([shares, prices, np.sqrt(variances), np.sqrt(variances), 0 * shares])


def box_gain(means, shares, variances, prices, box):
    d, n = means.shape
    return boxes.box_gain(*as_terms(means, shares, variances, prices), n, box, np.zeros(d + 1), np.empty((3, n)))


def certify(points, weights, centers, k, labels=None):
    """With one cell for each label, or for each tuple."""
    if labels is None:
        return certified_lower(points.T.copy(), weights / weights.sum(), np.zeros(len(points)), centers, k)
    cells = [labels == label for label in np.unique(labels)]
    means = np.array([np.average(points[cell], axis=0, weights=weights[cell]) for cell in cells])
    shares = np.array([weights[cell].sum() for cell in cells]) / weights.sum()
    variances = [
        np.average(((points[cell] - mean) ** 2).sum(axis=1), weights=weights[cell])
        for cell, mean in zip(cells, means, strict=True)
    ]
    return certified_lower(means.T.copy(), shares, np.array(variances), centers, k)


def blobs(rng, count, d, k):
    middles = rng.uniform(0, 10, (k, d))
    points = middles[rng.integers(k, size=count)] + rng.normal(size=(count, d))
    weights = rng.uniform(0.5, 2, count)
    return points, weights, polished(points, weights, middles)


def gain(means, shares, variances, prices, places):
    z = prices - distances(places, means.T)
    return (z + np.sqrt(z**2 + variances)) / 2 @ shares


def random_gain(rng, d, n=12):
    variances = rng.uniform(0, 0.1, n) * (rng.random(n) < 0.5)
    return rng.random((d, n)), rng.dirichlet(np.ones(n)), variances, rng.uniform(0, 1, n)


def test_the_references_agree_with_geometry_and_each_other():
    triangle = np.array([[0, 0], [1, 0], [0.5, math.sqrt(0.75)]])
    assert optimum(triangle, np.ones(3), 1) == pytest.approx(1 / math.sqrt(3))
    assert optimum(triangle, np.ones(3), 2) == pytest.approx(1 / 3)
    rng = np.random.default_rng(0)
    for k in (1, 2, 3):
        values, weights = rng.normal(size=8), rng.uniform(0.1, 5, 8)
        assert optimum(values[:, None], weights, k) == pytest.approx(optimum_on_a_line(values, weights, k))


@pytest.mark.parametrize("d", [1, 2, 3, 6])
def test_no_place_in_a_box_gains_more_than_its_bound(d):
    rng = np.random.default_rng(d)
    corners = np.array(list(itertools.product((-1, 1), repeat=d)))
    for _ in range(300):
        terms = random_gain(rng, d)
        middle = terms[0][:, 0] if rng.random() < 0.2 else rng.random(d)
        box = np.array([middle, 10 ** rng.uniform(-3, 0) * rng.random(d)])
        at_middle, bound = box_gain(*terms, box)
        places = middle + box[1] * np.vstack([corners, rng.uniform(-1, 1, (50, d))])
        assert at_middle == pytest.approx(gain(*terms, middle[None])[0])
        assert gain(*terms, places).max() <= bound + 1e-14


def test_rounding_in_a_gain_is_within_a_few_units_of_its_largest_length():
    rng = np.random.default_rng(0)
    means, shares, variances, prices = random_gain(rng, 2, 200)
    means[:, ::2] += 1e7
    _, bound = box_gain(means, shares, variances, prices, np.array([[0.5, 0.5], [0, 0]]))
    with localcontext(prec=60):
        exact = 0
        for row in zip(*means, shares, variances, prices, strict=True):
            x, y, share, variance, price = map(Decimal, row)
            z = price - ((x - Decimal("0.5")) ** 2 + (y - Decimal("0.5")) ** 2).sqrt()
            exact += share * (z + (z * z + variance).sqrt()) / 2
    assert abs(bound - float(exact)) < 4 * np.spacing(1e7)


@pytest.mark.parametrize("budget", [1, 400, 5000, 300_000])
def test_the_search_bounds_the_gain_however_early_it_stops(budget):
    rng = np.random.default_rng(budget)
    lattice = np.array(list(itertools.product(np.linspace(0, 1, 101), repeat=2)))
    for _ in range(10):
        terms = random_gain(rng, 2)
        bound, _, _ = bound_gain(*as_terms(*terms), 0.0, 1e-4, budget)
        largest = gain(*terms, np.vstack([lattice, terms[0].T])).max()
        assert largest <= bound + 1e-14
        assert budget < 300_000 or bound < largest + 1e-3


@pytest.mark.parametrize("d", [1, 2, 3, 5])
@pytest.mark.parametrize("tolerance", [0.02, 1e-3])
def test_the_search_bounds_the_gain_of_the_tuples_behind_the_groups(d, tolerance):
    rng = np.random.default_rng(d)
    for _ in range(8):
        means = rng.standard_t(3, (d, 200)) * rng.uniform(0.2, 1, (d, 1))
        offsets, shares = rng.normal(0, 0.05, (d, 200)), rng.dirichlet(np.ones(200))
        groups = regroup(Points(means, shares, (offsets**2).sum(axis=0)), 30)
        price = rng.uniform(0.2, 2)
        terms = np.array([groups.shares, np.full(30, price), groups.along, groups.inner, groups.reach])
        bound, middles, _ = bound_gain(groups.means, terms, 0.0, tolerance, 200_000)
        tuples, places = np.hstack([means + offsets, means - offsets]), np.vstack([middles[:2000], means.T])
        largest = gain(tuples, np.tile(shares, 2) / 2, 0, price, places).max()
        assert largest <= bound
        assert d > 2 or bound < largest + 0.2 * price + 2 * tolerance


def test_the_largest_gain_on_means():
    means, shares, _, prices = random_gain(np.random.default_rng(0), 3)
    expected = gain(means, shares, 0, prices, means.T).max()
    assert largest_gain_on_means(means, shares, prices) == pytest.approx(expected)


@pytest.mark.parametrize("d", [1, 2, 3, 5, MAX_SEARCH_DIMENSIONS + 1])
def test_tuples_in_cells_of_their_own(d):
    rng = np.random.default_rng(d)
    ratios = []
    for k in (1, 2, 3) * 5:
        points, weights = rng.normal(size=(8, d)), 10 ** rng.uniform(-1, 1, 8)
        best = optimum(points, weights, k)
        ratios.append(certify(points, weights, best_on_points(points, weights, k), k) / best)
    assert max(ratios) <= 1
    assert np.median(ratios) > (0.97 if d <= 3 else 0.68)


@pytest.mark.parametrize("d", [1, 2, 3, MAX_SEARCH_DIMENSIONS + 1])
def test_several_tuples_in_a_cell_however_wide(d):
    rng = np.random.default_rng(d)
    ratios = []
    for k in (1, 2, 3) * 8:
        labels = np.arange(9) % 4
        points = rng.normal(size=(4, d))[labels] + 10 ** rng.uniform(-2, 0.3) * rng.normal(size=(9, d))
        weights = 10 ** rng.uniform(-1, 1, 9)
        lower = certify(points, weights, best_on_points(points, weights, k), k, labels)
        ratios.append(lower / optimum(points, weights, k))
    assert max(ratios) <= 1
    assert np.median(ratios) > 0.25


@pytest.mark.parametrize("d", [1, 2, MAX_SEARCH_DIMENSIONS + 1])
@pytest.mark.parametrize("width", [0.05, 0.2, 0.6, 0.95])
def test_a_cell_between_two_centers_costs_less_than_its_mean_does(width, d):
    points = np.outer([-1, 1, -width, width], np.eye(d)[0])
    weights, best = np.array([4.0, 4, 1, 1]), (1 - width) / 5
    lower = certify(points, weights, points[:2], 2, labels=np.array([0, 1, 2, 2]))
    assert best - (0.02 if d <= 2 else 0.07) < lower <= best


@pytest.mark.parametrize("d", [2, 5, 12, 13, 64])
def test_the_corners_of_a_simplex_whose_best_center_is_far_from_all_of_them(d):
    best = math.sqrt(1 - 1 / d)
    assert 0.7 * best < certify(np.eye(d), np.ones(d), np.eye(d)[:1], 1) <= best


@pytest.mark.parametrize("k", [1, 2, 7, 30, 150])
def test_regrouped_cells_against_the_exact_optimum_on_a_line(k):
    rng = np.random.default_rng(k)
    values, weights = rng.standard_t(3, 1200), rng.uniform(0.1, 3, 1200)
    best = optimum_on_a_line(values, weights, k)
    centers = polished(values[:, None], weights, np.quantile(values, (np.arange(k) + 0.5) / k)[:, None])
    assert 0.9 * best < certify(values[:, None], weights, centers, k) <= best


@pytest.mark.parametrize(("d", "k", "ratio"), [(2, 1, 1.05), (2, 8, 1.12), (3, 5, 1.2), (7, 3, 2), (40, 3, 1.6)])
def test_the_bound_is_tight_and_repeatable(d, k, ratio):
    points, weights, centers = blobs(np.random.default_rng(0), 5000 if d <= 3 else 400, d, k)
    lower = certify(points, weights, centers, k)
    assert lower <= true_cost(points, weights, centers) <= ratio * lower
    assert certify(points, weights, centers, k) == lower


def test_poor_centers_or_the_wrong_number_never_make_it_false():
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=(8, 2)), np.ones(8)
    best = optimum(points, weights, 3)
    for centers in (points[:1], points[:7], points + 1e-9, points[:3] + 100, np.full((3, 2), 1e150)):
        assert 0 <= certify(points, weights, centers, 3) <= best


@pytest.mark.parametrize(("offset", "factor"), [(1e9, 1), (-1e12, 1), (0, 1e140), (0, 1e-90)])
def test_offsets_and_units_change_nothing(offset, factor):
    points, weights, centers = blobs(np.random.default_rng(0), 2000, 2, 3)
    plain = certify(points, weights, centers, 3)
    moved = certify(points * factor + offset, weights, centers * factor + offset, 3)
    assert moved / factor == pytest.approx(plain, rel=0.01)


def test_offsets_that_leave_only_a_few_digits():
    rng = np.random.default_rng(0)
    for offset in 2.0 ** np.arange(44, 53):
        values, weights = rng.integers(400, size=500).astype(float), rng.uniform(0.1, 3, 500)
        centers = np.array([[100.0], [300.0]]) + offset
        lower = certify(values[:, None] + offset, weights, centers, 2)
        assert 0 < lower <= optimum_on_a_line(values, weights, 2)


@pytest.mark.parametrize("wild", [1e6, -1e20, 1e150])
def test_a_wild_value_takes_a_center_and_leaves_the_rest_tight(wild):
    points, weights, centers = blobs(np.random.default_rng(0), 2000, 2, 3)
    points[0] = wild
    centers = np.vstack([centers, points[0]])
    lower = certify(points, weights, centers, 4)
    assert lower <= true_cost(points, weights, centers) <= 1.1 * lower
    lower = certify(points, weights, centers[:1], 1)
    assert lower <= true_cost(points, weights, centers[:1]) <= 1.1 * lower


def test_weights_of_any_size():
    rng = np.random.default_rng(0)
    for span in (5, 20, 100) * 5:
        points, weights = rng.normal(size=(7, 2)), 10 ** rng.uniform(-span, 0, 7)
        lower = certify(points, weights, best_on_points(points, weights, 2), 2)
        assert 0 <= lower <= optimum(points, weights, 2)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_any_prices_from_the_last_window_leave_the_bound_true(d):
    rng, shares = np.random.default_rng(d), []
    for k in (1, 2, 3) * 4:
        points, weights, centers = blobs(rng, 8, d, k)
        cells = Points(points.T.copy(), weights / weights.sum(), np.zeros(8))
        last = Markups(rng.uniform(-20, 20, (5, d)), rng.choice([0, 1e-3, 1, 3, 1e30], 5))
        shares.append(certain.certify(cells, centers, k, quick(d, k, 10_000), last).lower / optimum(points, weights, k))
    assert 0.7 < np.median(shares) <= max(shares) <= 1


def test_nothing_to_prove():
    points = np.array([[1.0, 1], [1, 1], [2, 2], [2, 2]])
    assert certify(points, np.ones(4), points[1:3], 2) == 0
    assert certify(points, np.ones(4), points[:1], 2) == 0
    assert certify(points, np.ones(4), points[:1], 1, labels=np.zeros(4)) == 0
    assert certify(points * 1e-170, np.ones(4), points[:1] * 0, 1) == 0
