"""Merging two models, and changing a model's window."""

import numpy as np
import pytest

from gridmedian import GridmedianError, StreamingKMedian
from tests.kmedian.brute_force import optimum_on_a_line
from tests.streams import T0, blobs, records, true_cost, window_counts

MINUTE = 60_000


def line(count, seed, minutes=50):
    rng = np.random.default_rng(seed)
    values = rng.standard_t(4, count) + 8 * rng.integers(3, size=count) + 5 * seed
    return values[:, None], T0 + np.sort(rng.integers(minutes * MINUTE, size=count)), rng.uniform(0.1, 3, count)


def check_bounds(result, values, times, weights, half_life=np.inf):
    inside = (result.window_start <= times) & (times < result.window_end)
    faded = weights[inside] * 0.5 ** ((result.window_end - times[inside]) / half_life)
    best = optimum_on_a_line(values[inside, 0], faded, 3) / result.scale[0]
    actual = true_cost(values[inside], result.centers, result.scale, faded)
    assert result.count == inside.sum() and result.weights.sum() == pytest.approx(faded.sum())
    assert 0.5 * best < result.optimum_lower <= best <= actual * (1 + 1e-9)
    assert actual <= result.cost_upper < 1.1 * best


@pytest.mark.parametrize(
    "settings", [{}, {"max_cells": 100}, {"fade": "20m", "max_cells": 100}, {"step": "1m", "max_cells": 100}]
)
def test_the_bounds_of_merged_models_hold_for_all_their_tuples(settings):
    settings = {"window": "1h", "step": "25m", "strays": 0} | settings
    (first, second), streams = (StreamingKMedian(3, **settings) for _ in range(2)), (line(500, 0), line(300, 1))
    for model, (values, times, weights) in zip((first, second), streams, strict=True):
        model.update(values, time=times, weight=weights)
    before = records(second.preview())
    result = first.merge(second).preview()[0]
    check_bounds(
        result, *map(np.concatenate, zip(*streams, strict=True)), 20 * MINUTE if "fade" in settings else np.inf
    )
    assert records(second.preview()) == before


def test_keys_join_and_windows_that_the_other_has_closed_are_not_lost():
    settings, (values, times, _) = {"window": "10m", "step": "5m"}, line(2000, 0)
    behind, ahead, keys = StreamingKMedian(**settings), StreamingKMedian(**settings), np.array(["a", "b", "c"])
    keys, own = keys[np.arange(2000) % 3], (np.arange(2000) % 2 == 0) & (times < T0 + 42 * MINUTE)
    published = behind.update(values[own], time=times[own], key=keys[own])
    theirs = ahead.update(values[~own], time=times[~own], key=keys[~own])
    merged = StreamingKMedian(**settings).merge(behind).merge(ahead)
    published += merged.update(np.zeros((30, 1)), time=T0 + (50 + np.arange(30)) * MINUTE, key="z")
    published = [result for result in published if result.key != "z"]
    counts = window_counts(times, 10 * MINUTE, 5 * MINUTE, keys)
    counts.subtract({(result.key, result.window_start): result.count for result in theirs})
    assert {(result.key, result.window_start): result.count for result in published if result.count} == +counts


def test_a_sampled_bound_outlives_a_merge():
    models, points = (
        [StreamingKMedian(3, window="1h", certify=True, max_cells=2000) for _ in range(2)],
        blobs(12_000, 16),
    )
    for model, part in zip(models, (points[:4000], points[4000:] + 0.01), strict=True):
        model.update(part, time=T0)
    [result] = models[0].merge(models[1]).flush()
    assert result.count == 12_000 and 1 < result.cost_upper / result.optimum_lower_sampled < 1.75


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"window": 5}, "only time windows"),
        ({"window": "2h", "step": "1h"}, "window is"),
        ({"features": "z"}, "features"),
    ],
)
def test_what_cannot_be_merged_is_named(other, cause):
    with pytest.raises(GridmedianError, match=cause):
        StreamingKMedian(window="1h").merge(StreamingKMedian(**{"window": "1h"} | other))


@pytest.mark.parametrize("fade", [None, "15m"])
@pytest.mark.parametrize(("before", "after"), [(5, 8), (8, 5), (20, 40), (40, 20), (40, 45)])
def test_another_time_window_keeps_the_panes(tmp_path, before, after, fade):
    values, times, weights = line(1100, 0, 110)
    model = StreamingKMedian(3, window=f"{before}m", step="1m", strays=0, max_cells=100, fade=fade)
    earlier = model.update(values[:550], time=times[:550], weight=weights[:550])
    model.save(tmp_path / "model")
    StreamingKMedian.load(tmp_path / "model", window=f"{after}m").save(tmp_path / "model")
    later = StreamingKMedian.load(tmp_path / "model").update(values[550:], time=times[550:], weight=weights[550:])
    assert set(np.diff([result.window_end for result in earlier[-1:] + later])) == {MINUTE}
    kept_from = earlier[-1].window_start + MINUTE
    assert [result.window_start for result in later] == [
        max(own.window_end - after * MINUTE, kept_from) for own in later
    ]
    for result in later[::9]:
        check_bounds(result, values, times, weights, 15 * MINUTE if fade else np.inf)


@pytest.mark.parametrize("after", [200, 700, 5000])
def test_another_count_window_keeps_the_panes(tmp_path, after):
    points, model = blobs(6000), StreamingKMedian(3, window=400, step=100)
    model.update(points[:1050])
    model.save(tmp_path / "model")
    results = StreamingKMedian.load(tmp_path / "model", window=after).update(points[1050:])
    spans = [(max(end - after, 700), end) for end in range(1100, 6001, 100)]
    assert [(result.window_start, result.window_end, result.count) for result in results] == [
        (a, b, b - a) for a, b in spans
    ]
    with pytest.raises(GridmedianError, match="only by whole steps of 100"):
        StreamingKMedian.load(tmp_path / "model", window=450)


@pytest.mark.parametrize("order", [1, -1])
def test_whichever_model_is_behind_its_windows_come_out_of_a_merge(order, tmp_path):
    ahead, behind = StreamingKMedian(k=1, window="1h"), StreamingKMedian(k=1, window="1h")
    start = T0 - T0 % (60 * MINUTE)
    ahead.update(blobs(70), time=start + MINUTE * np.arange(70), key="oslo")
    behind.update(blobs(50), time=start + MINUTE * np.arange(50), key="bern")
    first, second = [ahead, behind][::order]
    with pytest.raises(GridmedianError, match="take them with update"):
        first.merge(second).save(tmp_path / "model")
    merged_again = StreamingKMedian(k=1, window="1h").merge(first)
    assert [(result.key, result.count) for result in merged_again.update([])] == [("bern", 50)]
    assert [(result.key, result.count) for result in first.update([])] == [("bern", 50)]
    first.save(tmp_path / "model")


def test_a_key_younger_than_its_new_window_goes_on_publishing(tmp_path):
    model, points = StreamingKMedian(k=1, window=100, step=10), blobs(1100)
    model.update(points[:150])
    model.save(tmp_path / "model")
    results = StreamingKMedian.load(tmp_path / "model", window=1000).update(points[150:])
    expected = [(max(60, end - 1000), end, min(end - 60, 1000)) for end in range(160, 1101, 10)]
    assert [(result.window_start, result.window_end, result.count) for result in results] == expected
