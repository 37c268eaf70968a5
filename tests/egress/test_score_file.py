import csv
import json

import numpy as np
import pytest

from gridmedian.batch import NO_CENTER, UNKNOWN, Batch, Scores
from gridmedian.egress.score_file import ScoreFile
from gridmedian.errors import SettingsError


def scores(keys=None):
    batch = Batch(("x", "=y"), np.zeros((3, 2)), np.array([2, 3, 5]))
    if keys:
        batch.key, batch.keys, batch.time = np.arange(3), keys, np.array([0, 1500, 86_400_000])
    return Scores(
        batch,
        center=np.array([NO_CENTER, 4, 0]),
        distance=np.array([np.nan, 0.5, 2.0]),
        feature=np.array([99, 0, 1]),
        outlier=np.array([0, UNKNOWN, 1]),
        window_end=np.array([0, 10, 10]),
    )


def written(path, *batches):
    with ScoreFile(path) as file:
        for batch in batches:
            file.write(batch)
    return path.read_text()


def test_csv_has_one_header_and_empty_cells_for_unknowns(tmp_path):
    header, *rows = csv.reader(written(tmp_path / "s.csv", scores(), scores()).splitlines())
    assert header == ["line", "center", "distance", "feature", "outlier", "window_end"]
    assert rows == 2 * [
        ["2", "", "", "", "", ""],
        ["3", "4", "0.5", "x", "", "10"],
        ["5", "0", "2.0", "'=y", "true", "10"],
    ]


def test_json_lines_keep_text_as_it_is(tmp_path):
    first, _, last = map(json.loads, written(tmp_path / "s.JSONL", scores(["a", "b", "=1+1"])).splitlines())
    assert list(first.values()) == [2, "a", "1970-01-01T00:00:00.000Z", None, None, None, None, None]
    assert last == {
        "line": 5,
        "key": "=1+1",
        "time": "1970-01-02T00:00:00.000Z",
        "center": 0,
        "distance": 2.0,
        "feature": "=y",
        "outlier": True,
        "window_end": 10,
    }


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1+1", "@SUM(1)", " =1"])
def test_a_key_is_no_formula_in_csv(tmp_path, formula):
    text = written(tmp_path / "s.csv", scores([formula, 'a,"b"', "a-b"]))
    assert [row["key"] for row in csv.DictReader(text.splitlines())] == ["'" + formula, 'a,"b"', "a-b"]


def test_a_key_is_no_formula_where_semicolons_separate(tmp_path):
    text = written(tmp_path / "s.csv", scores(["a;=1+1", "b\t@c", "d\n=1"]))
    cells = [cell for separator in ";\t" for row in csv.reader(text.splitlines(), delimiter=separator) for cell in row]
    assert not [cell for cell in cells if cell.startswith(("=", "@"))]


def test_unusable_paths(tmp_path):
    with pytest.raises(SettingsError, match=r"must end in \.csv"):
        ScoreFile(tmp_path / "s.xlsx")
    with pytest.raises(SettingsError, match="No such file"):
        written(tmp_path / "absent" / "s.csv")
