"""The library among its neighbours: pickle, doctest, scikit-learn, River and data frames."""

import copy
import doctest
import inspect
import pickle

import numpy as np
import pytest
from river import preprocessing, stream
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import gridmedian
from gridmedian import GridmedianError, HotspotMonitor, StreamingKMedian, SubspaceMonitor, to_frame
from gridmedian.sklearn import KMedian
from tests.hotspots import cities
from tests.streams import T0, blobs, records, true_cost


@pytest.mark.parametrize("public", [*(getattr(gridmedian, name) for name in gridmedian.__all__), KMedian])
def test_every_public_name_has_an_example_that_runs(public):
    runner, owners = doctest.DocTestRunner(), inspect.getmro(public) if inspect.isclass(public) else [public]
    assert ">>>" in public.__doc__
    for owner in (own for own in owners if own.__module__.startswith("gridmedian")):
        for test in doctest.DocTestFinder().find(owner, module=inspect.getmodule(owner)):
            assert not runner.run(test).failed
        methods = [own for name, own in vars(owner).items() if inspect.isfunction(own) and not name.startswith("_")]
        assert [method.__name__ for method in methods if not method.__doc__] == []


@pytest.mark.parametrize(
    "make",
    [
        lambda: StreamingKMedian(3, window="4h", step="1h", score=True),
        lambda: HotspotMonitor(**cities.SETTINGS),
        lambda: SubspaceMonitor(1000, units=10),
    ],
)
def test_a_pickled_model_goes_on_as_the_original_does(make):
    points, times = cities.merged(cities.steady(24), cities.crowd((70, 80), 20))
    model = pickle.loads(pickle.dumps(make()))

    def feed(own, rows):
        return own.update(points[rows], **{} if isinstance(own, SubspaceMonitor) else {"time": times[rows]})

    for rows in (slice(3000), slice(3000, 3001), slice(3001, 3002)):
        feed(model, rows)
    twins = pickle.loads(pickle.dumps(model)), copy.deepcopy(model)
    results = feed(model, slice(3002, None))
    assert results and all(records(feed(twin, slice(3002, None))) == records(results) for twin in twins)
    assert records(pickle.loads(pickle.dumps(results))) == records(results)


def test_the_estimator_passes_scikit_learns_checks():
    outcomes = check_estimator(KMedian(3), on_skip=None)
    assert sum(outcome["status"] == "passed" for outcome in outcomes) > 45


def test_the_estimator_in_a_pipeline_in_parts_and_over_a_window():
    points = blobs(6000, k=4, spread=0.01)
    whole, parts = KMedian(4).fit(points), KMedian(4)
    for part in np.split(points, 3):
        parts.partial_fit(part)
    assert whole.inertia_ == pytest.approx(6000 * true_cost(points, whole.cluster_centers_)) == -whole.score(points)
    assert parts.score(points) == pytest.approx(whole.score(points), rel=0.005) and 1 < whole.certified_ratio_ < 1.5
    assert len(set(make_pipeline(StandardScaler(), KMedian("auto")).fit_predict(points))) == 4
    assert KMedian(1, window=1000).partial_fit(points).partial_fit(points[:1500] + 50).cluster_centers_.min() > 50


def test_in_a_river_pipeline():
    points, model = blobs(3000, spread=0.01), StreamingKMedian(3, window=1000, step=250)
    pipeline, ids = preprocessing.StandardScaler() | model, []
    for x, _ in stream.iter_array(points):
        ids.append(pipeline.predict_one(x))
        pipeline.learn_one(x)
    truth = KMedian(3).fit_predict(points)
    assert pipeline.clone().predict_one(x) is None and "StreamingKMedian" in repr(pipeline)
    assert ids[0] is None and len(set(zip(ids[1500:], truth[1500:], strict=True))) == len(set(ids[1500:])) == 3


def test_one_at_a_time_is_the_same_as_all_at_once():
    points, (single, batched) = blobs(700), (StreamingKMedian(3, window=200, features="a,log1p(b)") for _ in range(2))
    for (a, b), key in zip(np.abs(points).tolist(), [7, 8] * 350, strict=True):
        single.learn_one({"b": b, "note": "x", "a": a}, key=key)
    batched.update(np.abs(points), key=[7, 8] * 350)
    assert records(single.flush()) == records(batched.flush())
    expected = batched.predict(np.abs(points[:30]), 7).tolist()
    assert [single.predict_one({"a": a, "b": b}, key=7) for a, b in np.abs(points[:30])] == expected
    assert single.predict_one({"a": 1, "b": 1}, key=9) is None
    with pytest.raises(GridmedianError, match="each of a, b"):
        single.predict_one({"a": 1}, key=7)


def test_a_frame_has_a_row_for_each_center_and_no_two_columns_alike():
    model = StreamingKMedian(3, window="1m", features="weight,x")
    results = model.update(blobs(300), time=T0 + 1000 * np.arange(300))
    frame, pandas = to_frame(results), to_frame(results, pandas=True)
    assert frame.select("position_weight", "x").rows() == [
        tuple(row) for own in results for row in own.centers.tolist()
    ]
    assert frame["weight"].sum() == 60 * len(results) and frame["time"].dt.epoch("ms").equals(frame["window_end"])
    assert pandas["x"].tolist() == frame["x"].to_list() and pandas["time"][0] == frame["time"][0]
    assert to_frame([]).is_empty()
    spots = cities.watch(*cities.merged(cities.steady(24), cities.crowd((70, 80), 20)))
    assert to_frame(spots)["event"].to_list() == [spot.event for spot in spots]


def test_a_results_picture_colours_its_cells_by_center_and_earlier_results_stay_small(tmp_path):
    places = np.random.default_rng(0).normal([(40.7, -74.0), (40.8, -73.9)] * 2000, 0.01)
    places[::200] = 0
    first, last = StreamingKMedian(2, geo=True, window=2000).update(places)
    [axes] = last.plot(tmp_path / "last.png").axes
    cells, *_, coast = axes.collections
    is_west = cells.get_offsets()[:, 0] % 360 < 286.05
    assert [len(np.unique(cells.get_facecolors()[side, :3], axis=0)) for side in (is_west, ~is_west)] == [1, 1]
    assert len(np.unique(cells.get_facecolors()[:, :3], axis=0)) == 2
    assert last.strays and np.mod(axes.get_xlim(), 360) == pytest.approx((285.95, 286.15), abs=0.1)
    # The southern tip of Manhattan.
    assert np.linalg.norm(np.vstack(coast.get_segments()) % 360 - (285.985, 40.701), axis=1).min() < 0.01
    assert (tmp_path / "last.png").exists() and first.window_cells is None and first.plot().axes


@pytest.mark.parametrize("settings", [{}, {"where": "kind=ok"}])
def test_learn_one_reads_a_name_in_every_call(settings):
    model = StreamingKMedian(k=1, window=100, features="a", **settings)
    for a in range(6):
        model.learn_one({"a": a, "city": "oslo", "kind": "ok"}, key="city")
    assert [(result.key, result.count) for result in model.flush()] == [("oslo", 6)]


@pytest.mark.parametrize("key", [None, 7.0, "Zu\u0308rich"])
def test_predict_one_agrees_with_predict(key):
    model = StreamingKMedian(k=2, window=10_000, features="x")
    model.update([[0]], key=key)
    assert model.predict_one({"x": 9}, key=key) == 0
    model.update([[9]] * 500 + [[0]] * 100, key=key)
    assert [model.predict_one({"x": x}, key=key) for x in (0, 9)] == model.predict([[0], [9]], key).tolist() == [1, 0]


def test_the_estimator_names_a_window_without_weight():
    with pytest.raises(ValueError, match="no centers"):
        KMedian(2, window=100).fit(blobs(300), sample_weight=np.arange(300) < 200)
