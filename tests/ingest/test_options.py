"""missing, fill, where, time_zone and places in one field, and the library's own kinds of input."""

import json
import struct
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

from gridmedian import StreamingKMedian
from gridmedian.batch import Condition
from gridmedian.errors import InputError
from tests.ingest.messages import NOW
from tests.ingest.test_formats import jsonl, parquet

pytestmark = pytest.mark.filterwarnings("ignore::gridmedian.library.base.RejectedTuplesWarning")
OSLO = ZoneInfo("Europe/Oslo")


def faults(model):
    return [(reject.origin, reject.reason) for reject in model.rejects]


def test_codes_and_words_for_no_data(read):
    found = read("x,y\n-999,1\n1,ERR\n-999.0,2\n3,4\n", missing=("-999", "err"))
    assert (found.points, {reason for _, reason in found.faults}) == ([[3, 4]], {"missing_field"})
    narrow = parquet(pl.DataFrame({"x": [-999.9, 1]}, schema={"x": pl.Float32}))
    assert read(narrow, missing=("-999.9",), fill={"x": 0}).points == [[0], [1]]


def test_each_key_is_filled_with_its_own_last_value(read, small_blocks):
    rows = [{"k": "a", "t": 60}, {"k": "b", "r": 5}, {"k": "a", "r": 1}, *[{"k": "b", "t": 7}] * 500, {"k": "a"}]
    found = read(jsonl(*rows), "t", "r", key="k", fill={"t": "last", "r": "last"}, name="data.jsonl")
    assert found.points == [[60, 1], *[[7, 5]] * 500, [60, 1]]
    assert found.faults == [(1, "missing_field"), (2, "missing_field")]


def test_last_values_are_saved_and_bounded(tmp_path):
    model = StreamingKMedian(1, window=1, features="x", fill="x=last", max_keys=2, retire_after=1)
    model.update([[1], [2], [3]], key=["a", "b", "c"])
    model.save(tmp_path / "model")
    model = StreamingKMedian.load(tmp_path / "model")
    results = model.update([[np.nan]] * 2, key=["b", "a"])
    assert ([r.centers.tolist() for r in results if r.count], faults(model)) == ([[[2]]], [(4, "missing_field")])


def test_a_field_may_be_absent_from_every_other_line_or_from_the_first_thousands(read):
    assert len(read(jsonl(*[{"type": "ping"}, {"x": 1}] * 1000), "x", name="data.jsonl").batch) == 1000
    rows = [{"type": "ping", "uptime": 5}] * 3000 + [{"type": "reading", "x": 1}]
    found = read(jsonl(*rows), where=(Condition("type", ("reading",)),), name="data.jsonl")
    assert (found.batch.names, found.points, found.rejects) == (("x",), [[1]], [])


@pytest.mark.parametrize(
    ("where", "kept"),
    [("site=a", [1]), ("site=a|b", [1, 2]), ("site!=a", [2, 3]), ("on=true,level=2", [3]), ({"level": 1.5}, [1])],
)
def test_conditions(where, kept):
    frame = pl.DataFrame({"x": [1, 2, 3], "site": ["a", "b", None], "on": [True, False, True], "level": [1.5, 2, 2]})
    model = StreamingKMedian(1, window=1, features="x", where=where)
    assert [result.centers[0, 0] for result in model.update(frame)] == kept
    assert (model.rejects, model.skipped) == ([], 3 - len(kept))


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("minutes", [2, 30])
def test_the_repeated_hour_is_read_in_order(size, minutes, tmp_path):
    instants = [datetime(2025, 10, 25, 22, tzinfo=UTC) + timedelta(minutes=m) for m in range(0, 360, minutes)]
    texts = [f"{instant.astimezone(OSLO):%Y-%m-%d %H:%M}" for instant in instants]
    model, results = StreamingKMedian(1, window="1h", time_zone="Europe/Oslo"), []
    for start in range(0, len(texts), size):
        results += model.update(np.ones((len(texts[start : start + size]), 1)), time=texts[start : start + size])
        if start % 21 == 0:
            model.save(tmp_path / "model")
            model = StreamingKMedian.load(tmp_path / "model")
    first = int(instants[0].timestamp() * 1000)
    assert [(r.window_start, r.count) for r in results + model.flush()] == [
        (first + 3_600_000 * h, 60 // minutes) for h in range(6)
    ]


@pytest.mark.parametrize("zone", ["Europe/Oslo", "America/Havana", "Australia/Lord_Howe", "Asia/Kathmandu"])
@pytest.mark.parametrize("days", [1, 3])
def test_windows_of_whole_days_follow_the_zones_midnights(zone, days):
    instants = [datetime(2025, 1, 1, tzinfo=UTC) + timedelta(hours=hour) for hour in range(24 * 365)]
    dates = [instant.astimezone(ZoneInfo(zone)).toordinal() for instant in instants]
    model = StreamingKMedian(1, window=f"{days}d", step="1d", time_zone=zone)
    results = model.update(np.ones((len(instants), 1)), time=instants)
    assert len(results) >= 364 and not model.rejects
    for result in results:
        start, before = (
            datetime.fromtimestamp(result.window_start / 1000 - lag, ZoneInfo(zone)).toordinal() for lag in (0, 1)
        )
        assert (before, result.count) == (start - 1, sum(start <= date < start + days for date in dates))


def test_the_zone_of_daily_windows_cannot_change(tmp_path):
    model = StreamingKMedian(1, window="1d")
    model.update([[1]], time=NOW)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="time_zone was None"):
        StreamingKMedian.load(tmp_path / "model", time_zone="Asia/Tokyo")


def test_places_in_one_field(read):
    place, point = {"point": "geom"}, {"type": "Point", "coordinates": [10.75, 59.91]}
    wkb = struct.pack("<BIdd", 1, 1, 10.75, 59.91)
    with_srid = struct.pack(">BIIddd", 0, 0xA000_0001, 4326, 10.75, 59.91, 5).hex()
    texts = ["POINT (10.75 59.91)", "SRID=4326;point z(10.75 59.91 3)", with_srid, "LINESTRING (1 2, 3 4)", ""]
    found = read("id;geom\n" + "".join(f'1;"{text}"\n' for text in texts), "lat", "lon", **place)
    assert (found.points, found.faults) == ([[59.91, 10.75]] * 3, [(5, "bad_value"), (6, "missing_field")])
    assert read(parquet(pl.DataFrame({"geom": [wkb]})), "lat", "lon", **place).points == [[59.91, 10.75]]
    assert read(jsonl({"geom": point}), "lat", "lon", name="data.jsonl", **place).points == [[59.91, 10.75]]
    line = {"type": "LineString", "coordinates": [[1, 2], [3, 4]]}
    features = [{"type": "Feature", "properties": {"depth": 3}, "geometry": shape} for shape in (point, line, None)]
    for indent in (None, 1):
        text = json.dumps({"type": "FeatureCollection", "bbox": [1, 2, 3, 4], "features": features}, indent=indent)
        found = read(text, weight="depth", name="data.json")
        assert (found.batch.names, found.points) == (("lat", "lon"), [[59.91, 10.75]])
        assert found.faults == [(2, "bad_value"), (3, "missing_field")]


def test_a_total_is_dropped_only_if_it_is_the_sum(read):
    rows = "brand,price\nShell,1.71\nEsso,1.69\nAral,1.75\n"
    assert read(rows + "Total,1.79\n").points[-1] == [1.79]
    assert read(rows + "Total,5.15\n").faults == [(5, "bad_value")]


def test_a_byte_that_is_not_text_costs_only_a_field_that_is_used(read):
    content = b"x,note\n1,caf\xe9\n2,tea\n"
    assert read(content, "x").points == [[1], [2]]
    found = read(content, "x", key="note")
    assert found.keys == ["tea"] and "--encoding" in found.rejects[0].detail


def test_comments_unnamed_columns_and_accents(read):
    text = (
        "# A note on the logger\n" * 150
        + "# ;city;volts\n2024-05-01 12:00;Malm\xf6;1\n2024-05-01 12:00;Malmo\u0308;2\n"
    )
    found = read(text, time="1", key="city")
    assert (found.points, found.batch.keys, found.batch.time[0]) == ([[1], [2]], ["Malmö"], NOW)
    with pytest.raises(InputError, match="column 1 has no name"):
        read(",x\n1,2\n", time="t")


def test_a_time_that_overflowed_in_parquet_is_rejected(read):
    times = pl.Series([NOW * 10**6, 2**63 - 1, -(2**63)]).cast(pl.Datetime("ns"))
    assert read(parquet(pl.DataFrame({"t": times, "x": 1})), time="t").faults == [(2, "bad_time"), (3, "bad_time")]


@pytest.mark.parametrize(
    ("points", "columns", "reason"),
    [
        (np.ma.array([[1], [99], [1]], mask=[[0], [1], [0]]), {}, "missing_field"),
        (pd.DataFrame({"x": pd.array([1, pd.NA, 1], "Int64")}), {}, "missing_field"),
        (pd.DataFrame({"x": [1, pd.NA, 1]}), {}, "missing_field"),
        ([[1], ["much"], [1]], {}, "bad_value"),
        ([[1]] * 3, {"time": [NOW, None, NOW]}, "missing_field"),
        ([[1]] * 3, {"time": pd.to_datetime([NOW, None, NOW], unit="ms", utc=True)}, "missing_field"),
        ([[1]] * 3, {"weight": np.ma.array([1, 9, 1], mask=[0, 1, 0])}, "missing_field"),
        ([[1]] * 3, {"key": ["a", "\ud800", "a"]}, "bad_value"),
        ([[1]] * 3, {"key": pd.Series([7, None, 7], dtype="Int64")}, "missing_field"),
        ([[1]] * 3, {"key": ["a", "a" * 1025, "a"]}, "too_large"),
    ],
)
def test_in_the_library_a_bad_value_costs_only_its_row(points, columns, reason, tmp_path):
    model = StreamingKMedian(1, window="1h" if "time" in columns else 10)
    model.update(points, **columns)
    assert faults(model) == [(1, reason)]
    model.save(tmp_path / "model")
    [result] = StreamingKMedian.load(tmp_path / "model").flush()
    assert (result.count, result.centers.tolist()) == (2, [[1]]) and result.key in (None, "a", "7")


@pytest.mark.parametrize("library", [pd, pl])
def test_time_weight_and_key_may_name_a_frames_columns(library):
    frame = library.DataFrame({"x": [1.0, 2.0], "base": ["a", "b"], "at": [NOW, NOW], "n": [2, 3]})
    model = StreamingKMedian(1, window="1h")
    model.update(frame, key="base", time="at", weight="n")
    assert [(r.key, r.features, r.weights[0]) for r in model.flush()] == [("a", ("x",), 2), ("b", ("x",), 3)]
    model.update(frame, key="no column", time="at")
    assert [r.key for r in model.flush()] == ["a", "b", "no column"]
