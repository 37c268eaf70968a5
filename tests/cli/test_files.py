"""The commands that read a file."""

import json
import shlex
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread

from gridmedian import StreamingKMedian
from gridmedian.egress import picture
from tests.hotspots import cities
from tests.streams import T0, blobs, records, true_cost

OPTIONS = "--features a,b --time at --key city --weight w -k 3 --window 2m --step 1m --json"


@pytest.fixture
def events():
    points, rows = blobs(900), np.arange(900)
    times = pl.Series(T0 + 1000 * rows).cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%SZ")
    cities = np.where(rows % 2, "Oslo", "Bern")
    return pl.DataFrame({"at": times, "city": cities, "a": points[:, 0], "b": points[:, 1], "w": 1 + rows % 3})


@pytest.fixture
def path(events, tmp_path):
    events.write_csv(tmp_path / "events.csv")
    return tmp_path / "events.csv"


@pytest.mark.parametrize("suffix", ["csv", "ndjson", "parquet"])
def test_every_format_gives_the_librarys_results(gridmedian, events, tmp_path, suffix):
    model = StreamingKMedian(3, window="2m", step="1m", features="a,b")
    results = model.update(events, time=events["at"], key=events["city"], weight=events["w"]) + model.flush()
    getattr(events, f"write_{suffix}")(tmp_path / f"events.{suffix}")
    assert gridmedian("cluster", tmp_path / f"events.{suffix}", OPTIONS).records == records(results)


def test_standard_input_is_read_and_a_closed_pipe_is_quiet(gridmedian, path):
    command = f"'{sys.executable}' -m gridmedian cluster - {OPTIONS} < '{path}' | head -1"
    done = subprocess.run(command, shell=True, capture_output=True, text=True, check=True)
    assert (json.loads(done.stdout), done.stderr) == (gridmedian("cluster", path, OPTIONS).records[0], "")


def test_a_file_alone_is_enough(gridmedian, path):
    ran = gridmedian("cluster", path, "--certify")
    assert "numeric columns: a, b, w" in ran.err
    assert "tuples 0 to 900  (not final)" in ran.out
    assert "× the best possible" in ran.out


def test_an_unordered_file_says_so_and_can_be_sorted(gridmedian, events, path, tmp_path):
    events.sample(fraction=1, shuffle=True, seed=0).write_csv(tmp_path / "shuffled.csv")
    ran = gridmedian("cluster", tmp_path / "shuffled.csv", OPTIONS)
    assert ran.status == 1
    assert "not in time order" in ran.err
    assert gridmedian("cluster", tmp_path / "shuffled.csv", OPTIONS, "--sort") == gridmedian("cluster", path, OPTIONS)


def test_rejected_rows_are_counted_and_explained(gridmedian, tmp_path):
    (tmp_path / "few.csv").write_text("a,b\n0,0\n9,9\ninf,1\n3,oops\n4,\n")
    ran = gridmedian("cluster", tmp_path / "few.csv", "--features a,b -k 2 --json")
    assert [record["count"] for record in ran.records] == [2]
    assert "line 4: a is inf" in ran.err
    assert "line 5:" in ran.err
    assert "3 of 5 rows were rejected" in ran.err


def test_scores_join_back_by_line(gridmedian, events, path, tmp_path):
    results = gridmedian("cluster", path, OPTIONS, "--scores", tmp_path / "scores.csv").records
    scores = pl.read_csv(tmp_path / "scores.csv", infer_schema_length=None)
    assert scores["line"].to_list() == list(range(2, 902))
    score, event = scores.row(-1, named=True), events.row(-1, named=True)
    result = [record for record in results if record["final"] and record["key"] == event["city"]][-1]
    [center] = [center["position"] for center in result["centers"] if center["id"] == score["center"]]
    offsets = [(event[name] - center[name]) / result["scale"][name] for name in "ab"]
    assert score["distance"] == pytest.approx(np.hypot(*offsets))


def test_keys_cannot_steer_the_terminal(gridmedian, tmp_path):
    (tmp_path / "keys.csv").write_text('k,x\n"\x1b[2J\x9b\u202e[red]",1\n', encoding="utf-8")
    for form, scores in (("", tmp_path / "scores.csv"), ("--json", tmp_path / "scores.jsonl")):
        ran = gridmedian("cluster", tmp_path / "keys.csv", "--key k --features x --scores", scores, form)
        for text in (ran.out, scores.read_text(encoding="utf-8")):
            assert "[red]" in text
            assert not {"\x1b", "\x9b", "\u202e"} & set(text)


@pytest.mark.parametrize("options", ["--features a", "--features a,b,w --key city", "--geo a,b"])
def test_a_picture_is_drawn(gridmedian, path, tmp_path, options):
    assert gridmedian("cluster", path, "--window 100", options, "--plot", tmp_path / "out.png").status == 0
    colours = imread(tmp_path / "out.png")[:, :, :3]
    assert (np.ptp(colours, axis=2) > 0.3).sum() > 100


@pytest.fixture
def drawn(monkeypatch):
    """The axes of each picture, in place of its file."""
    axes = []
    monkeypatch.setattr(picture, "save_figure", lambda figure, _: axes.extend(figure.axes))
    return axes


def test_paths_do_not_streak_across_the_map(gridmedian, tmp_path, drawn):
    longitudes = (np.arange(0, 720, 5) + 180) % 360 - 180
    pl.DataFrame({"lat": 10, "lon": longitudes}).write_csv(tmp_path / "twice_round.csv")
    gridmedian("cluster", tmp_path / "twice_round.csv", "--geo lat,lon -k 1 --window 1 --plot", tmp_path / "out.png")
    steps = [step for line in drawn[0].lines for step in np.abs(np.diff(line.get_xdata()))]
    assert len(steps) > 140
    assert np.nanmax(steps) == pytest.approx(5)


def test_tune_shows_the_elbow_and_its_suggestion_works(gridmedian, tmp_path):
    points = blobs(5000, k=4, seed=3, spread=0.01)
    pl.DataFrame(points, schema=["a", "b"]).write_csv(tmp_path / "history.csv")
    [advice] = gridmedian("tune", tmp_path / "history.csv", "-k 4 --json").records
    costs = {trial["k"]: trial["cost"] for trial in advice["cost_by_k"]}
    assert costs[3] > 2 * costs[4] > 2 * costs[5] > 1.7 * costs[4]
    assert advice["bounds"]["a"] == pytest.approx([points[:, 0].min(), points[:, 0].max()])
    suggestion = gridmedian("tune", tmp_path / "history.csv", "-k 4").out.split("Fixed grid:")[1].splitlines()[0]
    [result] = gridmedian("cluster", tmp_path / "history.csv", "-k 4 --json", suggestion).records
    centers = [list(center["position"].values()) for center in result["centers"]]
    assert result["omega"] == advice["omega"] <= advice["max_omega"]
    assert true_cost(points, centers, list(result["scale"].values())) <= 1.01 * costs[4]


def test_subspace_finds_a_cluster_in_a_small_file_with_gaps(gridmedian, tmp_path):
    points = np.random.default_rng(0).uniform(0, 100, (600, 4))
    points[:200, [1, 3]] = points[:200, [1, 3]] / 10 + [20, 70]
    points[::7, 0] = np.nan
    pl.DataFrame(points, schema=list("abcd"), nan_to_null=True).write_csv(tmp_path / "small.csv")
    options = "--units 10 --min-support 0.1 --bounds b=0:100,d=0:100"
    [record] = gridmedian("subspace", tmp_path / "small.csv", options, "--json").records
    [cluster] = record["clusters"]
    assert (cluster["ranges"], record["rows"]) == ({"b": [20, 30], "d": [70, 80]}, 600)
    assert cluster["support"] == pytest.approx(1 / 3, abs=0.02)
    assert "b 20 to 30, d 70 to 80" in gridmedian("subspace", tmp_path / "small.csv", options).out
    assert len(gridmedian("subspace", tmp_path / "small.csv", options, "--step 200 --json").records) == 3


def test_a_stray_date_is_named_and_one_in_the_future_is_rejected(gridmedian, events, tmp_path):
    times = events["at"].to_list()
    times[300], times[500] = "2024-06-01T00:00:00Z", "2999-01-01T00:00:00Z"
    events.with_columns(at=pl.Series(times)).write_csv(tmp_path / "typos.csv")
    ran = gridmedian("cluster", tmp_path / "typos.csv", "--features a,b --time at --window 5m --json")
    assert [record["count"] for record in ran.records] == [60, 299, 299, 240, 1]
    assert "Line 302 is far ahead of the rest" in ran.err
    assert "Rejected line 502" in ran.err and "max_ahead" in ran.err


def test_tune_replays_keys_and_ends_with_a_command_that_beats_fixed_centers(gridmedian, tmp_path):
    rng, count = np.random.default_rng(0), 12_000
    keys = rng.integers(2, size=count)
    x = 20 * rng.integers(2 + keys) + rng.normal(size=count) + np.linspace(0, 6, count)
    x[::100] = -999
    frame = pl.DataFrame({"t": 1_700_000_000_000 + 1000 * np.arange(count), "site": keys, "x": x})
    frame[0, "t"] = 1_400_000_000_000
    frame.reverse().write_csv(path := tmp_path / "my history.csv")
    [advice] = gridmedian("tune", path, "--time t --key site --missing=-1 --json").records
    assert advice["k"] == "auto"
    assert {entry["key"]: entry["clusters"] for entry in advice["clusters"]} == {"0": 2, "1": 3}
    assert advice["holdout_cost"] < 0.5 * advice["fixed_holdout_cost"] < 0.1
    command = gridmedian("tune", path, "--time t --key site --missing=-1").out.splitlines()[-1]
    program, name, file, *flags = shlex.split(command)
    assert (program, file, command) == ("gridmedian", str(path), advice["command"])
    records = gridmedian(name, path, " ".join(flags), "--json").records
    assert {record["key"]: len(record["centers"]) for record in records if record["final"]} == {"0": 2, "1": 3}


def test_tune_on_a_few_rows_and_with_a_wrong_step(gridmedian, tmp_path):
    (path := tmp_path / "few.csv").write_text("x\n1\n2\n9\n")
    assert "too short" in gridmedian("tune", path).out
    assert "--step must be a duration with --time" in gridmedian("tune", path, "--step 5m").err


def test_tables_show_strays_and_change(gridmedian, tmp_path):
    x = np.random.default_rng(0).normal(np.repeat([20, 70, 20], 200), 1)
    x[::50] = -999
    pl.DataFrame({"x": x}).write_csv(tmp_path / "modes.csv")
    out = gridmedian("cluster", tmp_path / "modes.csv", "-k 1 --window 200").out
    assert all(words in out for words in ("4 strays", "-999", "holdout", "% shifted", "new 1", "back 0"))


@pytest.mark.parametrize("options", ["--geo lat,lon", "--features lon,lat"])
def test_strays_do_not_set_a_pictures_axes(gridmedian, tmp_path, drawn, options):
    places = np.random.default_rng(0).normal([48, 11], 0.05, (1000, 2))
    places[::100] = 0
    pl.DataFrame(places, schema=["lat", "lon"]).write_csv(tmp_path / "fixes.csv")
    gridmedian("cluster", tmp_path / "fixes.csv", options, "--plot", tmp_path / "out.png")
    assert drawn[0].get_ylim() == pytest.approx((47.8, 48.2), abs=0.15)


def test_hot_spots_as_json_as_lines_and_as_a_picture(gridmedian, tmp_path):
    points, times = cities.merged(cities.steady(24), cities.crowd((70, 80), 20))
    pl.DataFrame({"x": points[:, 0], "y": points[:, 1], "at": times, "city": "a\x1b[2J"}).write_csv(tmp_path / "in.csv")
    command = "hotspots", tmp_path / "in.csv", "--features x,y --time at --baseline 4d"
    assert gridmedian(*command, "--json").records == records(cities.watch(points, times))
    lines = gridmedian(*command, "--key city --plot", tmp_path / "out.png").out.splitlines()
    assert r"a\x1b[2J  spot 0 started  x " in lines[0] and "spot 0 ended" in lines[-1]
    assert (np.ptp(imread(tmp_path / "out.png")[..., :3], axis=2) > 0.3).sum() > 100
    quiet = gridmedian(*command, "--recent 12h --features x --plot", tmp_path / "out.png")
    assert (quiet.status, quiet.out) == (0, "") and "No hot spots" in quiet.err
    assert "--time" in gridmedian("hotspots", tmp_path / "in.csv", "--features x,y").err


def test_flat_rows_in_every_format(gridmedian, events, tmp_path):
    events.with_columns(city="=" + pl.col("city")).write_csv(tmp_path / "in.csv")
    options = OPTIONS.replace("--features", "--geo")
    for suffix in ("csv", "parquet", "geojson"):
        shown = gridmedian("cluster", tmp_path / "in.csv", options, "--out", tmp_path / f"rows.{suffix}").records
    expected = [(own["key"], center["id"], *center["position"].values()) for own in shown for center in own["centers"]]
    assert pl.read_parquet(tmp_path / "rows.parquet").select("key", "id", "a", "b").rows() == expected
    in_csv = pl.read_csv(tmp_path / "rows.csv", try_parse_dates=True)
    assert in_csv.select("key", "id", "a", "b").rows() == [(f"'{key}", *rest) for key, *rest in expected]
    assert in_csv["time"].dt.epoch("ms").equals(in_csv["window_end"])
    features = json.loads((tmp_path / "rows.geojson").read_text())["features"]
    assert [
        (f["properties"]["key"], f["properties"]["id"], *f["geometry"]["coordinates"][::-1]) for f in features
    ] == expected


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--out rows.txt", "must end in .csv"),
        ("--out rows.geojson", "needs geo"),
        ("--out a.csv --scores a.csv", "two"),
    ],
)
def test_rows_that_cannot_be_written_are_refused(gridmedian, path, monkeypatch, flags, cause):
    monkeypatch.chdir(path.parent)
    ran = gridmedian("cluster", path, "--features a,b", flags)
    assert ran.status and cause in ran.err and not ran.out


def test_a_mistake_leaves_an_earlier_output_alone(gridmedian, path, tmp_path):
    (out := tmp_path / "out.csv").write_text("precious")
    assert gridmedian("cluster", path, "--features nope --out", out).status and out.read_text() == "precious"
    assert "is a folder" in gridmedian("cluster", path, "--features a,b --save", tmp_path).err


@pytest.mark.parametrize(("name", "read"), [("none.csv", pl.read_csv), ("none.parquet", pl.read_parquet)])
def test_finding_no_hot_spot_still_writes_the_columns(gridmedian, path, tmp_path, name, read):
    assert gridmedian("hotspots", path, "--features a,b --time at --out", tmp_path / name).status == 0
    assert read(tmp_path / name).select("event", "a", "b").shape == (0, 3)
