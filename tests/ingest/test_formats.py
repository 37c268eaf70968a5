import gzip
import io
import json
import os
import sys
import threading
import tracemalloc
import zlib
from datetime import UTC, date, datetime, time
from importlib.resources import files
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from gridmedian.batch import Fields
from gridmedian.errors import InputError
from gridmedian.ingest.files import source
from gridmedian.ingest.files.options import FileOptions
from gridmedian.ingest.files.reader import read_file

STORMS = files("gridmedian") / "data" / "atlantic_storms.csv.gz"


def parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def jsonl(*records):
    return "".join((record if isinstance(record, str) else json.dumps(record)) + "\n" for record in records)


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_every_format_gives_the_same_tuples(read, monkeypatch, kind, compress, piped):
    monkeypatch.setattr(source, "BLOCK_BYTES", 200_000)
    text, typed = pl.read_csv(STORMS), pl.read_csv(STORMS, try_parse_dates=True)
    content = {
        "csv": text.write_csv().encode(),
        "jsonl": text.write_ndjson().encode(),
        "parquet": parquet(typed),
    }
    content = compress(content[kind])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    found = read(Path("-") if piped else content, name="a [b]*", time="time", key="Storm", weight="wind")
    assert found.batch.names == ("lat", "lon", "pressure")
    np.testing.assert_array_equal(found.batch.points, typed.select(found.batch.names).to_numpy())
    np.testing.assert_array_equal(found.batch.weight, typed["wind"])
    np.testing.assert_array_equal(found.batch.time, typed["time"].dt.epoch("ms"))
    assert found.keys == typed["storm"].to_list()
    assert found.lines == [row + 1 + (kind == "csv") for row in range(len(typed))]


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_nested_fields_and_arrays(read, kind):
    rows = [
        {"at": {"X": 1.5}, "v": [1, 2], "id": 7},
        {"at": {"X": 2.5}, "v": [1, 2, 3], "id": 7},
        {"at": None, "v": [3, 4], "id": 8},
        {"at": {"X": 3.5}, "v": [5, 6], "id": 9},
    ]
    content = jsonl(*rows) if kind == "jsonl" else parquet(pl.DataFrame(rows))
    found = read(content, "v", "at.x", key="id", name="data")
    assert found.batch.names == ("v[0]", "v[1]", "at.x")
    assert (found.points, found.keys, found.lines) == ([[1, 2, 1.5], [5, 6, 3.5]], ["7", "9"], [1, 4])
    assert found.faults == [(2, "bad_value"), (3, "missing_field")]
    assert read(content, "v[1]", name="data").points == [[2], [2], [4], [6]]
    assert read(content, key="id", name="data").batch.names == ("at.X", "v[0]", "v[1]")
    assert np.isnan(read(content, "at.x", allow_missing=True, name="data").points[2][0])
    with pytest.raises(InputError, match=r"no column 'at'; the columns are 'at.X', 'v', 'id'"):
        read(content, "at", name="data")


def test_bad_json_lines_cost_only_themselves(read):
    deep = '{"x": 1, "y": ' + "[" * 200_000 + "]" * 200_000 + "}"
    found = read(jsonl({"x": 1}, "", "{oops", [1], {"x": "a"}, deep, " ", {"x": 2}), "x", name="data.jsonl")
    assert (found.points, found.lines) == ([[1], [2]], [1, 8])
    assert found.faults == [(3, "undecodable"), (4, "undecodable"), (5, "bad_value"), (6, "too_large")]


@pytest.mark.parametrize("text", ['[\n{"x": 1},\n{"x": 2}\n]', '{\n "x": 1\n}'])
def test_json_that_is_not_lines(read, text):
    with pytest.raises(InputError, match=r"line 1: .*jq -c"):
        read(text, "x", name="data.json")


def test_parquet_types(read):
    noon = datetime(2024, 5, 1, 12, tzinfo=UTC)
    frame = pl.DataFrame({"day": [date(2024, 5, 1), None], "clock": time(12), "at": noon, "zip": "007", "on": True})
    frame = frame.with_columns(
        pl.col("at").dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ns"),
        price=pl.lit("1.25").cast(pl.Decimal(5, 2)),
        v=pl.lit([1, 2], dtype=pl.Array(pl.Float32, 2)),
        blob=pl.lit(b"\xff"),
    )
    found = read(parquet(frame), time="day+clock", key="zip")
    assert (found.points, found.keys, found.faults) == ([[1.25, 1, 2]], ["007"], [(2, "missing_field")])
    assert found.batch.time[0] == read(parquet(frame), time="at").batch.time[0] == noon.timestamp() * 1000
    assert read(parquet(frame), "on").points == [[1], [1]]
    assert read(parquet(frame), "zip").points == [[7], [7]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2\n".encode("utf-16"), "give --encoding utf-16"),
        (gzip.compress(b"x,y\n" + b"1,2\n" * 99)[:-5], "gzip data ends early"),
        (gzip.compress(b"x,y\n1,2\n")[:-8] + bytes(8), "gzip data is damaged"),
        (b"x,y\n1,2\n" + b"1" * 2**21, "line 3: longer than the limit of 1,048,576 bytes"),
        (b"PK\x03\x04", "workbook"),
        (b"PAR1 and no more", "not readable as Parquet"),
        (b"a," * 5000 + b"a\n" + b"1," * 5000 + b"1\n", "5,001 columns"),
        (jsonl({f"v{place}": 1 for place in range(65)}).encode(), "more than 64 features"),
        (b"ARROW1\0\0", "Arrow .* not supported"),
        (b"% The iris data\n\n@RELATION iris\n@ATTRIBUTE x REAL\n@DATA\n1\n", "ARFF, which is not supported"),
        (b"a,b\nc,d\n", "no column holds numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_files(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name="data")


def test_absent_files_and_folders(read, tmp_path):
    with pytest.raises(InputError, match="absent: No such file"):
        read(tmp_path / "absent")
    with pytest.raises(InputError, match="Is a directory"):
        read(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_named_encoding(read, small_blocks, encoding):
    assert read(("k,x\n" + "café,1\n" * 500).encode(encoding), key="k", encoding=encoding).keys == ["café"] * 500


def test_joined_gzip_files(read, small_blocks):
    content = gzip.compress(b"x\n" + b"1\n" * 5000) + gzip.compress(b"2\n") + bytes(600)
    assert read(content).points == [[1]] * 5000 + [[2]]


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(("start", "row"), [("Title\nx,y\n0,0\n0,0\n", "{},0\n"), ('{"x": 0}\n' * 2, '{{"x": {}}}\n')])
def test_a_live_pipe_yields_rows_as_they_come(monkeypatch, start, row, compressed):
    reading, writing = os.pipe()
    packer, received = zlib.compressobj(wbits=31), threading.Semaphore(0)

    def feed():
        with os.fdopen(writing, "wb", buffering=0) as pipe:
            for number in range(3):
                text = ((start if number == 0 else "") + row.format(number)).encode()
                pipe.write(packer.compress(text) + packer.flush(zlib.Z_SYNC_FLUSH) if compressed else text)
                if not received.acquire(timeout=60):
                    return
            pipe.write(packer.flush() if compressed else b"")

    threading.Thread(target=feed, daemon=True).start()
    with os.fdopen(reading) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        seen = []
        for decoded in read_file("-", Fields(("x",)), FileOptions()):
            seen.append(decoded.batch.points.tolist())
            received.release()
    assert seen == [[[0]] * 3, [[1]], [[2]]]


def test_a_large_file_is_read_in_bounded_chunks_with_progress(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 1 << 20)
    path, fractions = tmp_path / "large.csv.gz", []
    path.write_bytes(
        gzip.compress(b"x,note\n") + gzip.compress(b"".join(b"1.5,%095d\n" % row**3 for row in range(10_000))) * 100
    )
    chunks = read_file(str(path), Fields(("x",)), FileOptions(), fractions.append)
    rows = len(next(chunks).batch)
    tracemalloc.start()
    rows += sum(len(decoded.batch) for decoded in chunks)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert rows == 1_000_000
    assert peak < 20e6
    assert fractions == sorted(fractions) and fractions[0] < fractions[-1] == 1


@pytest.mark.parametrize("wrong", [{"separator": ";;"}, {"encoding": "rot13"}, {"sep": ","}])
def test_wrong_options_are_refused(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        FileOptions(**wrong)
