import numpy as np
import polars as pl
import pytest

from gridmedian import GridmedianError, StreamingKMedian
from gridmedian.library.base import RejectedTuplesWarning
from tests.streams import blobs, records


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"k": 0}, "k: "),
        ({"windw": 5}, "windw: unknown setting"),
        ({"window": "5 minutes"}, "window: .* duration such as"),
        ({"window": 0}, "window: must be above zero"),
        ({"window": "1h", "step": 100}, "both count tuples or both be durations"),
        ({"window": 10, "step": 11}, "longer than window"),
        ({"window": 20_001, "step": 1}, "at most 20,000 steps"),
        ({"window": "1h", "grace": 30}, "grace: needs a unit"),
        ({"scale": "standard"}, "scale: expected auto, none or pairs"),
        ({"scale": "a=0"}, "scale: "),
        ({"bounds": "a=1:0"}, "bounds: the high bound"),
        ({"geo": "a,b,c"}, "two fields"),
        ({"geo": "pickupLng,pickupLat"}, "look swapped"),
        ({"time_zone": "Oslo"}, "time_zone: must name"),
        ({"where": "speed>3"}, "where: expected field=value"),
        ({"fill": "a=mean"}, "fill: expected a number or last"),
        ({"features": "a,log(a)"}, "distinct"),
        ({"geo": True, "scale": "none"}, "does not apply to geo"),
        ({"k": 10, "max_cells": 5}, "at least k"),
        ({"key": "city"}, r"pass its values to update\(\)"),
    ],
)
def test_a_wrong_setting_is_named(settings, cause):
    with pytest.raises(GridmedianError, match=cause):
        StreamingKMedian(**settings)


@pytest.mark.parametrize(
    ("settings", "points", "columns", "cause"),
    [
        ({}, [1, 2, 3], {}, r"shape \(n, d\)"),
        ({}, [["a", "b"]] * 3, {}, "'a' is not a number"),
        ({}, np.ones((2, 65)), {}, "65 features"),
        ({"features": "a,b"}, np.ones((2, 3)), {}, r"shape \(n, 2\)"),
        ({"bounds": "z=0:1"}, np.ones((2, 2)), {}, "bounds names 'z'"),
        ({"scale": "z=1"}, np.ones((2, 2)), {}, "scale names 'z'"),
        ({"window": "1m"}, np.ones((2, 2)), {}, "pass time="),
        ({}, np.ones((2, 2)), {"weight": [1, 2, 3]}, "one for each of the 2"),
        ({"window": "1m"}, np.ones((2, 2)), {"time": [20150, 20151]}, "2025-03-03 .time_unit='d'"),
        ({"fill": "z=0"}, np.ones((2, 2)), {}, "fill names 'z'"),
        ({"where": "kind=a"}, np.ones((2, 2)), {}, "must be a data frame"),
        ({"features": "log(a)", "bounds": "a=0:9"}, np.ones((2, 1)), {}, "cannot have the bounds"),
    ],
)
def test_wrong_input_is_named(settings, points, columns, cause):
    with pytest.raises(GridmedianError, match=cause):
        StreamingKMedian(**settings).update(points, **columns)


def test_a_bad_tuple_is_reported_by_the_call_that_passed_it():
    model = StreamingKMedian(1, window=100, geo=True)
    model.update([[1, 2]])
    model.update([[1, 2]])
    with pytest.warns(RejectedTuplesWarning, match="tuple 2: lat is 91.0"):
        model.update([[91, 2]])
    with pytest.warns(RejectedTuplesWarning, match="tuple 3: the weight is -1.0"):
        model.update([[1, 2]], weight=-1)
    assert model.flush()[0].count == 2


def test_any_layout_of_the_same_numbers_gives_the_same_results():
    points = np.round(blobs(200) * 100)
    frozen = points.copy()
    frozen.flags.writeable = False
    frame = pl.DataFrame({"x1": points[:, 1], "note": ["?"] * 200, "x0": points[:, 0]})
    expected = records(StreamingKMedian(3, window=100).update(points))
    for form in (points.tolist(), points.astype(np.int16), np.asfortranarray(points), frozen, frame):
        assert records(StreamingKMedian(3, window=100, features="x0,x1").update(form)) == expected


def test_the_caller_may_reuse_its_arrays_and_change_results():
    points, model = blobs(300), StreamingKMedian(3, window=200, step=100)
    results, scratch = [], np.empty((50, 2))
    for start in range(0, 300, 50):
        scratch[:] = points[start : start + 50]
        for result in model.update(scratch):
            results.append(result.to_record())
            result.centers[:], result.ids[:], result.scale[:] = 0, 0, 0
    assert results == records(StreamingKMedian(3, window=200, step=100).update(points))


def test_predict_sees_tuples_that_the_clock_still_holds():
    model = StreamingKMedian(2, window="1h", geo=True, time_unit="ms")
    model.update([[0, 0], [0, 0], [50, 50]], time=[1, 2, 3])
    assert model.predict([[49, 49], [1, 1]]).tolist() == [1, 0]


def test_predict_gives_ids_by_key_and_before_the_first_window():
    model = StreamingKMedian(2, window=3)
    with pytest.raises(GridmedianError, match="no centers yet"):
        model.predict([[0]])
    model.update([[0], [0], [9], [9], [9], [0], [0], [9]], key=list("aaabbbcc"))
    assert model.predict([[1], [8]], key="a").tolist() == [0, 1]
    assert model.predict([[1], [8]], key="b").tolist() == [1, 0]
    assert sorted(model.predict([[1], [8]], key="c")) == [0, 1]
    with pytest.raises(GridmedianError, match="for key 'd'"):
        model.predict([[0]], key="d")
