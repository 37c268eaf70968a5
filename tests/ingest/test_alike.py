"""Values that formats and libraries store in different ways, and that must still read alike."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from gridmedian import StreamingKMedian
from gridmedian.batch import Condition, Fields
from gridmedian.errors import InputError
from tests.ingest.messages import NOW, Topic, as_json, bare, logical, reasons, record, tuples
from tests.ingest.test_formats import jsonl, parquet
from tests.ingest.test_settling import stream

pytestmark = pytest.mark.filterwarnings("ignore::gridmedian.library.base.RejectedTuplesWarning")
LONG_IDS = [2**60, 2**60 + 1, 7, -7]


def keys_of(keys):
    model = StreamingKMedian(1, window=1)
    return [result.key for result in model.update(np.zeros((len(keys), 1)), key=keys)]


def test_decimal_keys_keep_their_digits(read, schema_file):
    decimals, spelt = list(map(Decimal, LONG_IDS)), list(map(str, LONG_IDS))
    series = pl.Series(decimals, dtype=pl.Decimal(30, 0))
    assert sorted(keys_of(decimals)) == sorted(keys_of(series)) == sorted(spelt)
    assert read(parquet(pl.DataFrame({"k": series, "x": 1.0})), "x", key="k").keys == spelt
    schema = record("R", x="double", k=logical("decimal", "bytes", precision=30, scale=0))
    topic = Topic(Fields(("x",), key="k"), "avro", schema_file(as_json(schema).decode()))
    decoded = topic.decode([bare(schema, {"x": 1.0, "k": key}) for key in [*decimals, Decimal(10**25)]])
    assert ([key for _, key in tuples(decoded)], reasons(decoded)) == (spelt, [(4, "bad_value")])


def test_a_whole_float_is_the_integers_key_and_a_date_is_spelt_as_one():
    assert keys_of(pd.Series([7, None, 7])) == keys_of([7, 7.0]) == ["7", "7"]
    assert keys_of(np.array(["2024-01-01"], "datetime64[ns]")) == keys_of([date(2024, 1, 1)]) == ["2024-01-01"]


@pytest.mark.parametrize(
    ("value", "stored", "written"),
    [
        ("0.1", pl.Series([0.1, 0.2], dtype=pl.Float32), ["0.1", "0.2"]),
        ("1", [1.0, 2.0], ["1.0", "01"]),
        ("true", [True, False], ["True", "False"]),
        ("2024-01-01", [date(2024, 1, 1), date(2024, 1, 2)], ["2024-01-01", "2024-01-02"]),
    ],
)
def test_a_condition_holds_in_every_format(read, value, stored, written):
    frame, where = pl.DataFrame({"c": stored, "x": [5.0, 6.0]}), (Condition("c", (value,), False),)
    assert read(parquet(frame), "x", where=where).points == [[5]]
    assert read("c,x\n{},5\n{},6\n".format(*written), "x", where=where).points == [[5]]
    assert [r.centers.tolist() for r in StreamingKMedian(1, window=1, where={"c": value}).update(frame)] == [[[5]]]


def test_small_calls_read_text_as_large_ones_do():
    model = StreamingKMedian(1, window=4, decimal=",")
    results = [result for _ in range(4) for result in model.update([("1.000",)])]
    assert results[0].centers.tolist() == [[1000]]


def test_collections_as_settings():
    frame = pd.DataFrame({"x": [-999, -200, 1, 2, 3], "site": list("aaabc")})
    model = StreamingKMedian(1, window=1, missing={-999, -200}, where={"site": ["a", "b"]})
    assert [result.centers[0, 0] for result in model.update(frame)] == [1, 2]
    model = StreamingKMedian(1, window=1, missing=["-9,5"], decimal=",", features=["x, C"], fill="x, C=4")
    assert [result.centers[0, 0] for result in model.update([["-9,5"]])] == [4]


def test_a_frames_times_are_no_features_and_its_points_are_not_its_lat_and_lon():
    frame = pd.DataFrame({"at": pd.date_range("2024", periods=2), "lat": 1.0, "lon": 2.0})
    assert StreamingKMedian(1, window=2).update(frame)[0].centers.tolist() == [[1, 2]]
    [result] = StreamingKMedian(1, window=2, geo="g").update(frame.assign(g="POINT (10 60)"))
    assert result.centers[0] == pytest.approx([60, 10])


def test_odd_frames():
    with pytest.raises(InputError, match="two columns have the same name"):
        StreamingKMedian(1, window=1).update(pd.DataFrame([[1, 2]], columns=["a", "a"]))
    model = StreamingKMedian(1, window=1)
    assert len(model.update(pd.DataFrame({"v": [[1, 2], [1, [2]], [3, 4]]}))) == 2
    model = StreamingKMedian(1, window="1d")
    model.update([[1]], time=pd.period_range("2024-05", periods=1, freq="M"))
    assert model.flush()[0].window_start == NOW - 12 * 3_600_000


@pytest.mark.parametrize("sizes", [[1], [500]])
def test_records_that_are_no_tuples_have_no_say(sizes):
    records = [{"t": NOW // 1000}] * 10 + [{"v": "n/a"}] * 3 + [{"v": [1, 2], "t": NOW}] * 40
    assert stream(Fields(("v",), "t"), records, sizes, lead=20)[0] == [(1, 2, NOW)] * 40


def test_a_files_first_three_rows_do_not_outvote_the_rest(read):
    assert len(read(jsonl(*[{"v": 1}] * 3, *[{"v": [1, 2]}] * 50), "v", name="data.jsonl").points) == 50
    assert read("x;y\n" + "1.5;1\n" * 3 + "2,5;1\n" * 50, "x").points == [[2.5]] * 50


def test_unset_times_do_not_make_a_stream_pass_1970(read):
    found = read("t,x\n" + "".join(f"0,1\n0,1\n{NOW + i},1\n" for i in range(9)), "x", time="t", time_unit="ms")
    assert found.batch.time.min() == NOW


@pytest.mark.parametrize(
    ("written", "settings"),
    [
        ("1.7145648e12", {}),
        ("17145648E5", {}),
        (f"+{NOW}", {}),
        ("4.54135E4", {"time_format": "excel"}),
        ("01.05.2024\u202f12h", {"time_format": "%d.%m.%Y\u202f%Hh"}),
    ],
)
def test_spellings_of_a_time(read, written, settings):
    assert read(f"t,x\n{written},1\n", "x", time="t", **settings).batch.time.tolist() == [NOW]


def test_a_day_and_a_clock_that_are_numbers(read):
    content = parquet(pl.DataFrame({"d": [20240501], "c": [1200], "x": [1.0]}))
    assert read(content, "x", time="d+c", time_format="%Y%m%d %H%M").batch.time.tolist() == [NOW]


def test_default_features_are_those_of_the_wanted_rows_and_no_lists_of_things(read):
    where = (Condition("type", ("a",), False),)
    assert read("type,x,y\n" + "a,1,\nb,,2\n" * 3, where=where).points == [[1]] * 3
    rows = [{"x": 1.0, "tags": list(range(count % 3))} for count in range(9)]
    assert read(jsonl(*rows), name="data.jsonl").points == read(parquet(pl.DataFrame(rows))).points == [[1]] * 9


def test_what_could_be_misread_stops_a_file(read):
    with pytest.raises(InputError, match="--decimal"):
        read("a|b\n1.000|0,5\n2.000|1,5\n", "a")
    with pytest.raises(InputError, match="no column 'sped'"):
        read(jsonl({"speed": 1}), "sped", fill={"sped": 0}, name="data.jsonl")
    with pytest.raises(InputError, match="--encoding cp1252"):
        read("x,°C\n1,2\n".encode("cp1252"))
    found = read("x;y\n1;2\xa0000\n".encode("cp1252"))
    assert "--encoding" in found.rejects[0].detail


def test_odd_files_that_are_sound(read):
    assert read('{"x": 0},\n{"x": 1}\n{"x": 2}\n', name="data.jsonl").points == [[1], [2]]
    assert read("id,x\n#1,1\n#2,2\n#3,3\nend\n", "x").points == [[1], [2], [3]]
    assert read("name,x,w\na,1,2\nb,2,3\nTotal,1.5,5\n", "x", weight="w").points == [[1], [2]]
    assert read(jsonl(*[{"x": 1, "area": {"type": "FeatureCollection"}}] * 2), name="data.json").points == [[1]] * 2
    assert read('{"x": 1, "\\ud800": "a"}\n{"x": 2}\n', "x", name="data.jsonl").points[-1] == [2]
    assert read(parquet(pl.DataFrame({"^a.*$": [1], "*": [2.5]}))).points == [[1, 2.5]]


def test_two_parquet_columns_that_are_spelt_alike(read):
    content = parquet(pl.DataFrame({"a.b": [1], "a": [{"b": 2}], "x": [3]}))
    assert read(content, "x").points == [[3]]
    with pytest.raises(InputError, match="more than one column"):
        read(content, "a.b")
