import io
import json
from importlib.resources import files

import fastavro
import numpy as np
import pydantic
import pytest

from benchmarks.subspace_streams import model_for, noise, planted, unit_box
from gridmedian.errors import InputError, SettingsError
from gridmedian.subspace.identity import Identities
from gridmedian.subspace.model import SubspaceModel
from gridmedian.subspace.settings import SubspaceParameters
from tests.streams import encoded

STEADY, RISING = unit_box([0, 1], [4, 4]), unit_box([1, 2, 3], [20, 30, 40])


def stream():
    rng = np.random.default_rng(0)
    points = planted(rng, 42_000, 4, [STEADY, RISING], [0.05, np.repeat([0, 0.03], [20_000, 22_000])])
    points[rng.random(points.shape) < 0.01] = np.nan
    return points


def unbounded(features=4, step=3_300, bounds=None, **parameters):
    names = tuple("abcd"[:features])
    return SubspaceModel(SubspaceParameters(**parameters), names, step, bounds or {}, "k", first_id=100)


def answer(points, **options):
    model = unbounded(points.shape[1], 10**9, **options)
    model.update(points)
    return model.so_far()


@pytest.mark.parametrize("parameters", [{}, {"half_life": 7_000}, {"tree_memory": 0.02}])
def test_batching_previews_and_restarts_change_nothing(parameters):
    points = stream()
    expected = unbounded(**parameters).update(points)
    assert [result.rows for result in expected] == list(range(3_300, 42_000, 3_300))
    assert expected[-1].clusters
    cuts = np.sort([0, 1, 9_999, 10_000, 13_200, *np.random.default_rng(1).integers(42_000, size=30)])
    model, results = unbounded(**parameters), []
    for batch in np.split(points, cuts):
        results += model.update(batch)
        batch[:] = -1
        model.so_far()
        stored = encoded(model.parts())
        model = unbounded(**parameters)
        model.load(stored)
    assert results == expected


def test_the_step_changes_when_answers_come_and_not_what_they_say():
    def clusters(step):
        return [(c.ranges, c.support, c.velocity) for c in unbounded(step=step).update(stream())[-1].clusters]

    assert clusters(1_400) == clusters(42_000) != []


def test_steps_inside_the_warm_up_are_answered_and_marked():
    model = unbounded(step=2_500)
    results = model.update(stream()[:12_500])
    assert [result.warming_up for result in results] == [True, True, True, False, False]
    assert {tuple(cluster.id for cluster in result.clusters) for result in results} == {(100,)}
    assert (model.rows, model.next_id, results[0].key, results[0].final) == (12_500, 101, "k", True)


def test_a_preview_needs_rows_since_the_last_result():
    model = unbounded(step=2, min_lift=0)
    assert model.so_far() is None
    assert model.update(np.ones((1, 4))) == []
    assert (model.so_far().rows, model.so_far().final, model.so_far().clusters) == (1, False, ())
    assert model.update(np.ones((1, 4)))[0].clusters[0].support == 1
    assert model.so_far() is None


def test_records_survive_avro_and_strict_json():
    schema = json.loads((files("gridmedian") / "schemas" / "subspace_result.avsc").read_text())
    results = model_for(4, 2_500).update(stream())
    assert any(result.emerging for result in results)
    for record in (result.to_record() for result in results):
        body = io.BytesIO()
        fastavro.schemaless_writer(body, schema, record, strict=True)
        assert fastavro.schemaless_reader(io.BytesIO(body.getvalue()), schema) == record
        assert json.loads(json.dumps(record, allow_nan=False)) == record


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values",
    [(0, 0), (1e100, 1e100), (-1e100, 1e100), (0, 5e-324), (1e9, 1e9 + 1), (1e16, 1e16 + 2), (-3, 7)],
)
def test_extreme_values_give_finite_ranges_that_hold_them(values):
    points = np.repeat(np.array(values, float), 100)[:, None] * np.ones(2)
    results = unbounded(2, 200, min_lift=0).update(np.tile(points, (2, 1)))
    json.dumps(results[-1].to_record(), allow_nan=False)
    for value in values:
        assert any(c.ranges["a"][0] <= value <= c.ranges["a"][1] for c in results[-1].clusters)
    assert sum(cluster.support for cluster in results[-1].clusters) == pytest.approx(1)
    assert [cluster.id for cluster in results[0].clusters] == [cluster.id for cluster in results[1].clusters]


def test_rows_with_no_values_make_no_cluster():
    result = answer(np.full((15_000, 3), np.nan))
    assert (result.rows, result.clusters) == (15_000, ())


def test_one_wild_value_does_not_flatten_a_feature():
    points = planted(np.random.default_rng(0), 400, 2, [STEADY], [0.3])
    points[7, 0] = 1e100
    assert answer(points).clusters[0].ranges["a"] == pytest.approx((8, 10), abs=2.1)


@pytest.mark.parametrize("far", [-1e9 + 1, -301, -1, 101, 777, 1e9 + 1])
def test_units_continue_past_the_bounds(far):
    points = noise(np.random.default_rng(0), 40_000, 2)
    points[10_000::5] = far, 55
    (cluster,) = answer(points, bounds={"a": (0, 100), "b": (0, 100)}).clusters
    assert cluster.ranges == {"a": (far - 1, far + 1), "b": (54, 56)}
    assert cluster.support == pytest.approx(0.15, rel=0.01)


def test_a_feature_that_first_appears_after_the_warm_up_gets_units():
    points = planted(np.random.default_rng(0), 40_000, 2, [STEADY], [0.3])
    points[:15_000, 1] = np.nan
    assert answer(points, bounds={"a": (0, 100)}).clusters[0].ranges["b"] == pytest.approx((8, 10), abs=0.2)


def test_ids_follow_overlap_within_a_subspace():
    def boxes(*sides):
        return np.array([[[low, other], [high, other + 1]] for low, high, other in sides], float).reshape(-1, 2, 2)

    first = Identities.empty(2, 5).passed_to(boxes((0, 4, 0), (10, 11, 0)), 2, 1_000, 1)
    split = first.passed_to(boxes((0, 1, 0), (2, 4, 0), (10, 11, np.nan)), 3, 2_000, 1)
    assert split.ids[:3].tolist() == [7, 5, 8]
    assert split.passed_to(boxes((10, 11, 0)), 1, 3_000, 1).ids[0] == 6
    for horizon, heir in ((1, 9), (50_000, 6)):
        later = split.passed_to(boxes(), 0, 50_000, horizon)
        assert later.passed_to(boxes((10, 11, 0)), 1, 51_000, horizon).ids[0] == heir


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": {"z": (0, 1)}}, "'z', which is not a feature"),
        ({"bounds": {"a": (1, 1)}}, "low < high"),
        ({"bounds": {"a": (0, np.inf)}}, "low < high"),
        ({"bounds": {"a": (np.nan, 1)}}, "low < high"),
        ({"step": 0}, "step must be at least 1"),
        ({"features": 1}, "min_dimensions is 2"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(SettingsError, match=message):
        unbounded(**options)


def test_the_wrong_number_of_features_is_refused():
    with pytest.raises(SettingsError, match="1 to 64 features"):
        model_for(65)
    with pytest.raises(InputError, match="rows of 4 features"):
        unbounded().update(np.zeros((5, 1)))


@pytest.mark.parametrize("bad", [{"units": 1}, {"min_support": 0}, {"min_support": np.nan}, {"unit": 5}])
def test_bad_parameters_are_refused(bad):
    with pytest.raises(pydantic.ValidationError, match=next(iter(bad))):
        SubspaceParameters(**bad)


def flat(column):
    column[:10_000] = 0


def flat_but_for_one(column):
    column[:10_000], column[77] = 0, 1e9


def two_values_in_an_epoch(column):
    column[:12_498], column[12_498:12_500] = np.nan, (50, 50.001)


def in_other_units(column):
    column[:10_000] /= 1000


@pytest.mark.parametrize("spoil", [flat, flat_but_for_one, two_values_in_an_epoch, in_other_units])
def test_units_that_later_values_refute_are_replaced(spoil):
    points = np.random.default_rng(0).uniform(0, 100, (60_000, 3))
    points[::8, :2] = 40 + points[::8, :2] / 50
    spoil(points[:, 0])
    [cluster] = answer(points).clusters
    assert cluster.ranges.keys() == {"a", "b"}
    assert 37 < cluster.ranges["a"][0] <= 40.5 and 41.5 <= cluster.ranges["a"][1] < 45


def test_a_quiet_spell_or_given_bounds_leave_the_units_alone():
    points = planted(np.random.default_rng(0), 120_000, 2, [STEADY], [0.3])
    points[60_000:90_000, 0] /= 1000
    model, bounded = unbounded(2, 10_000), unbounded(2, 10_000, {"a": (0, 1e6)})
    results = model.update(points)
    assert results[0].clusters[0].ranges in [cluster.ranges for cluster in results[-1].clusters]
    bounded.update(points)
    assert bounded.current()[1].ranges[0].tolist() == [0, 1e6]
