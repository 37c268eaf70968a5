"""optimum_lower_sampled, and the draws that it rests on."""

import numpy as np
import pytest
from scipy.stats import binom

from gridmedian import StreamingKMedian
from gridmedian.egress.tables import format_record
from gridmedian.kmedian import draws
from gridmedian.kmedian.certificate import sampled, window
from tests.kmedian.brute_force import true_cost

WINDOW, D = 240, 30


def mixture(rng, count, d, k=4):
    return rng.uniform(0, 10, (k, d))[rng.integers(k, size=count)] + rng.normal(size=(count, d))


def known_window(rng):
    """Two stars far apart. Each tuple has a twin across its star's middle, which is therefore the star's median."""
    half, kind = WINDOW // 2, rng.integers(3)
    lengths = [1 + 0.05 * rng.random(half), 1 + 0.3 * rng.pareto(1.5, half).clip(max=100), rng.choice([1, 4], half)][
        kind
    ]
    arms = lengths[:, None] * np.eye(D)[rng.integers(D, size=half)]
    middles = 1e4 * rng.integers(2, size=(half, 1))
    weights = rng.lognormal(size=half) if rng.random() < 0.5 else np.ones(half)
    order = rng.permutation(WINDOW)
    points, both = np.vstack((middles + arms, middles - arms))[order], np.tile(weights, 2)[order]
    return points, both, np.average(lengths, weights=weights)


def failures(monkeypatch, probability, count):
    monkeypatch.setattr(sampled, "FAILURE", probability)
    monkeypatch.setattr(draws, "DRAWS", 60)
    monkeypatch.setattr(window, "certify", lambda *_: window.Certificate(0.0))
    rng = np.random.default_rng(0)
    points, weights, optima = zip(*(known_window(rng) for _ in range(count)), strict=True)
    model = StreamingKMedian(2, window=WINDOW, step=80, scale="none", certify=True, max_cells=40, strays=0)
    results = model.update(np.concatenate(points), weight=np.concatenate(weights))[::3]
    return np.array([result.optimum_lower_sampled or 0 for result in results]) / optima


def test_it_fails_no_more_often_than_it_may(monkeypatch):
    shares = failures(monkeypatch, 0.05, 1000)
    assert np.mean(shares > 1) <= 0.05
    assert np.median(shares) > 0.55


@pytest.mark.parametrize("count", [20, 300, 2000])
@pytest.mark.parametrize("mean", [0.02, 0.3, 0.9])
def test_the_allowance_for_chance_against_the_binomial(monkeypatch, count, mean):
    monkeypatch.setattr(sampled, "FAILURE", 0.05)
    too_high = [hits for hits in range(count + 1) if sampled.least_mean(hits / count, count) > mean]
    assert binom.pmf(too_high, count, mean).sum() <= 0.05
    assert count < 2000 or binom.pmf(too_high, count, mean).sum() > 0.003


def test_draws_follow_the_weights_however_the_tuples_came():
    rows = np.column_stack((np.arange(1.0, 11), np.arange(10), np.zeros(10)))
    stratum = draws.Stratum(0.0, None)
    for turn, part in enumerate((rows[:2], rows[2:3], rows[3:7])):
        stratum = draws.Stratum(stratum.weight + part[:, 0].sum(), draws.redraw(stratum, part, 2000, [turn]))
    points, shares = draws.of_window([stratum], rows[7:], 0)
    assert np.bincount(points[:, 0].astype(int), shares) == pytest.approx(rows[:, 0] / 55, abs=0.02)


@pytest.mark.parametrize("d", [10, 32, 64])
def test_many_features_are_proven_beside_strays_and_fading(d):
    points = mixture(np.random.default_rng(d), 30_000, d)
    points[::100, 0] = -999
    [result] = StreamingKMedian(4, window=30_000, step=10_000, fade=20_000, certify=True, max_cells=3000).update(points)
    kept, weights = points[:, 0] > -999, 0.5 ** (np.arange(30_000, 0, -1) / 20_000)
    assert (
        result.optimum_lower
        < result.optimum_lower_sampled
        < true_cost(points[kept], weights[kept], result.centers, result.scale)
    )
    assert result.certified_ratio == result.cost_upper / result.optimum_lower_sampled < 1.75
    assert result.certified_by == "optimum_lower_sampled"
    assert "the best possible (by a sample)" in format_record(result.to_record())


def test_it_repeats_across_batches_and_restarts_and_waits_for_its_draws(tmp_path):
    points, settings = mixture(np.random.default_rng(0), 8000, 20), {"window": 4000, "step": 2000, "max_cells": 300}
    whole = [result.to_record() for result in StreamingKMedian(4, certify=True, **settings).update(points)]
    for certify in (True, None):
        model = StreamingKMedian(4, certify=certify, **settings)
        results = model.update(points[:777]) + model.update(points[777:4500])
        model.save(tmp_path / "model")
        results += StreamingKMedian.load(tmp_path / "model", certify=True).update(points[4500:])
        if certify:
            assert [result.to_record() for result in results] == whole
        else:
            assert [result.optimum_lower_sampled is None for result in results] == [True, True, False]
