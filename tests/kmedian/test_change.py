"""holdout_cost, shift, ids with memory, and fading."""

from itertools import pairwise

import numpy as np
import pytest

from gridmedian import StreamingKMedian
from gridmedian.errors import SettingsError
from tests.kmedian.brute_force import true_cost

PLACES = np.array([[0, 0], [10, 0], [0, 10], [10, 10], [22, 4]])


def modes(rng, count, places=PLACES):
    return places[rng.integers(len(places), size=count)] + rng.normal(size=(count, 2))


@pytest.mark.parametrize(("window", "step", "error"), [(300, 300, 1e-9), (700, 300, 1e-9), (60_000, 20_000, 0.005)])
def test_holdout_cost_is_that_of_the_last_centers_on_the_new_tuples(window, step, error):
    rng, count = np.random.default_rng(0), window + 5 * step
    points, weights = modes(rng, count) * np.linspace(1, 4, count)[:, None], rng.uniform(1, 3, count)
    points[::97, 0] = -9999
    results = StreamingKMedian(5, window=window, step=step).update(points, weight=weights)
    assert results[0].holdout_cost is None
    for last, result in pairwise(results):
        new = np.arange(last.window_end, result.window_end)
        new = new[new % 97 > 0]
        assert result.holdout_cost == pytest.approx(
            true_cost(points[new], weights[new], last.centers, result.scale), error
        )


def test_a_step_with_no_tuples_has_no_holdout_cost():
    model = StreamingKMedian(1, window="2m", step="1m", time_unit="s", scale="none")
    seconds = np.r_[0:120, 180:300]
    results = model.update(seconds[:, None] // 60, time=1_700_000_040 + seconds)
    assert [result.holdout_cost for result in results[:3]] == [None, pytest.approx(1), None]


@pytest.mark.parametrize(
    ("k", "window", "step", "is_weighted"),
    [
        (5, 1000, 1000, False),
        (20, 200, 40, False),
        (8, 2000, 200, True),
        (8, 20_000, 10_000, False),
        (1, 50, 50, False),
    ],
)
def test_a_steady_stream_hardly_ever_shifts(k, window, step, is_weighted):
    rng, count = np.random.default_rng(0), window + 300 * step
    points, weights = np.exp(0.15 * modes(rng, count)), rng.lognormal(size=count) if is_weighted else None
    results = StreamingKMedian(k, window=window, step=step, certify=False).update(points, weight=weights)
    assert np.mean([result.shift > 0 for result in results]) <= 0.02


@pytest.mark.parametrize("window", [1000, 20_000])
@pytest.mark.parametrize("to", [PLACES[1], [5, 25], [900, 900]])
def test_a_tenth_of_a_step_that_moves_shows_at_once(window, to):
    for seed in range(5):
        points = modes(rng := np.random.default_rng(seed), window + 3000)
        moved = np.flatnonzero(np.abs(points[-1000:]).max(axis=1) < 5)[:100] - 1000
        points[moved] = to + rng.normal(size=(100, 2))
        assert StreamingKMedian(5, window=window, step=1000).update(points)[-1].shift == pytest.approx(0.12, abs=0.045)


@pytest.mark.parametrize("d", [1, 2, 12])
@pytest.mark.parametrize(
    ("k", "step", "stay"), [(1, 200, 1), ("auto", 200, 1), ("auto", 50, 3), ("auto", 200, 2.5), ("auto", 200, 1.43)]
)
def test_a_machine_that_cycles_through_five_modes_has_five_ids(d, k, step, stay):
    rng = np.random.default_rng(d)
    places, turns = 15 * np.array([rng.permutation(5) for _ in range(d)]).T, np.arange(20_000) // int(200 * stay) % 5
    results = StreamingKMedian(k, window=200, step=step, certify=False).update(
        places[turns] + rng.normal(size=(20_000, d))
    )
    modes_of, seen = {}, set()
    for result in results:
        for own, center in zip(result.ids.tolist(), result.centers, strict=True):
            modes_of.setdefault(own, set()).add(np.abs(places - center).sum(axis=1).argmin())
        assert result.returned == [own for own in result.appeared if own in seen]
        seen.update(result.appeared)
    assert sorted(map(sorted, modes_of.values())) == [[0], [1], [2], [3], [4]]


def test_a_center_that_leaps_gets_another_id_and_one_that_glides_keeps_its_own():
    rng = np.random.default_rng(0)
    before, after = StreamingKMedian(2, window=500).update(
        np.concatenate((modes(rng, 500, np.array([[0, 0], [30, 0]])), modes(rng, 500, np.array([[0, 0], [30, 12]]))))
    )
    assert (after.ended, after.appeared) == ([before.ids[before.centers[:, 0].argmax()]], [2])
    for speed in (0.3, 1, 3):
        points = rng.normal(size=(20_000, 2))
        points[:, 0] += speed * (np.arange(20_000) // 100)
        assert {result.ids[0] for result in StreamingKMedian(1, window=100, scale="none").update(points)} == {0}


def test_the_catalogue_is_bounded_and_keeps_what_lived_long():
    rng, model = np.random.default_rng(0), StreamingKMedian(1, window=20, scale="none")
    model.update(rng.normal(size=(1000, 1)))
    sizes = []
    for place in range(1, 200):
        model.update(100 * place + rng.normal(size=(20, 1)))
        sizes.append(model.nbytes)
    assert sizes[-1] == sizes[50]
    assert [result.returned for result in model.update(np.repeat([[0], [100]], 20, axis=0))] == [[0], []]


def test_faded_centers_follow_a_move_sooner():
    points = np.random.default_rng(0).normal(np.repeat([0, 10], [5000, 400]))[:, None]
    plain, faded = (StreamingKMedian(1, window=2000, step=200, fade=fade).update(points)[-1] for fade in (None, 100))
    assert (plain.centers[0, 0], faded.centers[0, 0]) == pytest.approx((0.3, 10), abs=0.3)


def test_a_season_foresees_what_comes_at_this_time_every_day():
    minutes = np.arange(9 * 1440)
    points = np.random.default_rng(0).normal(np.where(minutes % 1440 // 120 % 2, 0, 10))[:, None]
    settings = {"step": "2h", "fade": "2h", "window": "3d", "scale": "none", "time_unit": "s"}
    costs = []
    for season in (None, "4h"):
        results = StreamingKMedian(1, season=season, **settings).update(points, time=1_700_006_400 + 60 * minutes)
        costs.append(np.mean([result.holdout_cost for result in results[-20:]]))
    assert costs[1] < 0.5 * costs[0]


def test_fade_alone_sets_the_window_and_stored_weights_bind_it(tmp_path):
    model = StreamingKMedian(1, fade=10)
    assert [(r.window_start, r.window_end) for r in model.update(np.zeros((110, 1)))] == [(0, 100), (10, 110)]
    model.save(tmp_path / "model")
    with pytest.raises(SettingsError, match="fade was '10' and is now '20'"):
        StreamingKMedian.load(tmp_path / "model", fade=20)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"window": 100, "fade": "1h"}, "all count tuples or all be durations"),
        ({"window": "30d", "fade": "1h"}, "at most 100 times fade"),
        ({"window": "7d", "step": "1h", "season": "1d"}, "needs a fade"),
        ({"step": "7m", "fade": "1h", "season": "1d"}, "a whole number of steps"),
        ({"fade": "soon"}, "neither a whole number"),
    ],
)
def test_fading_that_makes_no_sense_is_refused(settings, cause):
    with pytest.raises(SettingsError, match=cause):
        StreamingKMedian(**settings)
