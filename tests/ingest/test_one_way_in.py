"""The same tuples, good and bad, in every format and through every interface, cut into random batches."""

import csv
import gzip
import io
import json
import math
import random
import warnings
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext

from gridmedian import StreamingKMedian
from gridmedian.cli import rows as cli_rows
from gridmedian.cli.main import main
from gridmedian.ingest.files import source
from tests.apicurio import new_topic
from tests.ingest.messages import NOW, as_json, bare, record
from tests.ingest.protos import descriptor_set, message_class
from tests.ingest.test_formats import parquet
from tests.service.conftest import _brisk_timers, deploy  # noqa: F401
from tests.service.harness import facts, to_flags

NAMES = ("x", "y", "t", "k", "w", "type")
COLUMNS = {"time": "t", "key": "k", "weight": "w"}
SETTINGS = {
    "k": 2,
    "features": "x,log(y)",
    "window": "2m",
    "step": "1m",
    "grace": "5s",
    "missing": "-999",
    "fill": "y=last",
}
SETTINGS |= {"where": "type=reading"}
FAULTS = [
    ({"x": None}, "missing_field"),
    ({"x": math.nan}, "missing_field"),
    ({"x": -999.0}, "missing_field"),
    ({"x": math.inf}, "bad_value"),
    ({"x": 1e200}, "bad_value"),
    ({"t": None}, "missing_field"),
    ({"t": NOW // 1000}, "bad_time"),
    ({"t": 2**62}, "bad_time"),
    ({"t": NOW - 86_400_000}, "late"),
    ({"k": None}, "missing_field"),
    ({"k": "k" * 1025}, "too_large"),
    ({"w": None}, "missing_field"),
    ({"w": -1.0}, "bad_value"),
]
TYPES = dict(zip(NAMES, ("double", "double", "long", "string", "double", "string"), strict=True))
AVRO = record("Row", **{name: ["null", kind] for name, kind in TYPES.items()})


def make_rows(seed):
    """Rows, the reason for each that must be rejected, and the results of just the good ones."""
    rng, rows, reasons, good, last = random.Random(seed), [], {}, [], {}
    for number in range(400):
        key = rng.choice(["7", "Malm\xf6", "Malmo\u0308", 'a,"b'])
        row = {
            "x": rng.gauss(5 * rng.randrange(2), 1),
            "y": round(rng.lognormvariate(0, 1), 3) + 0.5,
            "t": NOW + 1500 * number,
        }
        row |= {"k": key, "w": float(rng.randint(1, 3)), "type": "reading"}
        key, chance = key.replace("o\u0308", "\xf6"), rng.random()
        if chance < 0.1:
            row = dict.fromkeys(NAMES) | {"type": rng.choice(["ping", None])}
        elif chance < 0.25:
            fault, reasons[number] = rng.choice(FAULTS[: None if number > 100 else 8])
            row |= fault | {"y": None if key in last and not {"t", "k"} & fault.keys() else row["y"]}
        elif chance < 0.35 and key in last:
            row["y"] = rng.choice([None, -999.0])
        rows.append(row)
        has_time_and_key = row["t"] in (NOW + 1500 * number, NOW - 86_400_000) and row["k"] and len(row["k"]) < 100
        if has_time_and_key and row["y"] not in (None, -999.0):
            last[key] = row["y"]
        if row["type"] == "reading" and number not in reasons:
            good.append((row["x"], last[key], row["t"], key, row["w"]))
    x, y, time, key, weight = zip(*good, strict=True)
    model = StreamingKMedian(**{name: SETTINGS[name] for name in ("k", "features", "window", "step", "grace")})
    return rows, reasons, finals(model.update(np.column_stack((x, y)), time=time, key=key, weight=weight))


def finals(results):
    records = [result if isinstance(result, dict) else result.to_record() for result in results]
    return sorted((one for one in records if one["final"]), key=lambda one: (one["window_end"], one["key"]))


def pieces(rng, count):
    cuts = sorted({0, count, 1, *rng.sample(range(count), rng.choice([1, 6, 25]))})
    return map(slice, cuts, cuts[1:])


def as_text(row):
    """As a logger would write it: everything quoted, and sound times spelt out."""
    texts = {name: None if value is None else str(value) for name, value in row.items()}
    if row["t"] and abs(row["t"] - NOW) < 10**9:
        texts["t"] = datetime.fromtimestamp(row["t"] / 1000, UTC).strftime("%d %b %Y %H:%M:%S.%f GMT")
    return texts


def without_nulls(row):
    return {name: value for name, value in row.items() if value is not None}


def to_csv(rows, delimiter=","):
    writer = csv.DictWriter(text := io.StringIO(), NAMES, delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def with_decimal_commas(row):
    return row | {name: row[name].replace(".", ",") for name in "xyw" if row[name]}


FILES = {
    "rows.csv": to_csv,
    "german.csv.gz": lambda rows: gzip.compress(to_csv([with_decimal_commas(as_text(row)) for row in rows], ";")),
    "rows.jsonl": lambda rows: b"\n".join(map(as_json, rows)),
    "quoted.jsonl": lambda rows: b"\n".join(as_json(without_nulls(as_text(row))) for row in rows),
    "rows.parquet": lambda rows: parquet(pl.DataFrame(rows, infer_schema_length=None)),
}
FRAMES = {
    "polars": partial(pl.DataFrame, infer_schema_length=None),
    "pandas": pd.DataFrame,
    "pandas, nullable": lambda rows: pd.DataFrame(rows, dtype=object).convert_dtypes(),
    "pandas, text": lambda rows: pd.DataFrame(map(as_text, rows)),
}


@pytest.mark.parametrize("seed", range(6))
def test_files_and_frames(seed, tmp_path, monkeypatch, capsys):
    rows, reasons, expected = make_rows(seed)
    rng, rejects = random.Random(seed), []
    monkeypatch.setattr(cli_rows.Rows, "reject", lambda _, own: rejects.extend(own))
    for name, write in FILES.items():
        monkeypatch.setattr(source, "BLOCK_BYTES", rng.choice([300, 5000, 10**6]))
        monkeypatch.setattr(source, "_PIECE_BYTES", rng.choice([257, 4096]))
        (tmp_path / name).write_bytes(write(rows))
        rejects.clear()
        main(["cluster", str(tmp_path / name), "--json", *to_flags(SETTINGS | COLUMNS)])
        assert finals(map(json.loads, capsys.readouterr().out.splitlines())) == expected, name
        assert {r.origin - (2 if ".csv" in name else 1): r.reason for r in rejects} == reasons, name
    for name, make in FRAMES.items():
        frame, model, results, rejected = make(rows), StreamingKMedian(**SETTINGS), [], {}
        for piece in pieces(rng, len(rows)):
            with warnings.catch_warnings(action="ignore"):
                results += model.update(frame[piece], **COLUMNS)
            rejected |= {reject.origin: reject.reason for reject in model.rejects}
        assert (finals(results), rejected) == (expected, reasons), name


def encode(name, apicurio, folder):
    """A topic's settings, and what writes a row to it."""
    context, row_class = SerializationContext(new_topic(), "value"), message_class("Row")
    (folder / "row.avsc").write_text(json.dumps(AVRO))
    (folder / "row.binpb").write_bytes(descriptor_set())
    avro, protobuf = AvroSerializer(apicurio.client, json.dumps(AVRO)), ProtobufSerializer(row_class, apicurio.client)
    bare_protobuf = {"format": "protobuf", "schema": folder / "row.binpb", "message": "Row"}
    return {
        "json": ({"format": "json"}, as_json),
        "quoted json": ({"format": "json"}, lambda row: as_json([without_nulls(as_text(row))])),
        "debezium json": (
            {"format": "json"},
            lambda row: as_json({"schema": {}, "payload": {"after": row, "op": "c"}}),
        ),
        "bare avro": ({"schema": folder / "row.avsc"}, partial(bare, AVRO)),
        "registry avro": ({"registry": apicurio.url}, lambda row: avro(row, context)),
        "bare protobuf": (bare_protobuf, lambda row: row_class(**row).SerializeToString()),
        "registry protobuf": (
            {"format": "protobuf", "registry": apicurio.url},
            lambda row: protobuf(row_class(**row), context),
        ),
    }[name]


@pytest.mark.broker
@pytest.mark.parametrize(
    ("seed", "name"),
    [
        *enumerate(
            ["json", "quoted json", "debezium json", "bare avro", "registry avro", "bare protobuf", "registry protobuf"]
        )
    ],
)
def test_topics(seed, name, deploy, apicurio, tmp_path):  # noqa: F811
    rows, reasons, expected = make_rows(seed)
    encoding, write = encode(name, apicurio, tmp_path)
    deployment = deploy(output_format="json", **SETTINGS | COLUMNS | encoding)
    messages, rng, service = [*map(write, rows)], random.Random(seed), deployment.start_thread()
    restart_after = rng.randrange(200, 350)
    for piece in pieces(rng, len(rows)):
        deployment.send(messages[piece])
        if piece.start <= restart_after < piece.stop:
            deployment.wait_until_read()
            service.stop()
            service = deployment.start_thread()
    deployment.wait_until_read()
    assert finals(json.loads(message.value()) for message in deployment.read(deployment.topic("centers"))) == expected
    letters = map(facts, deployment.read(deployment.topic("dead-letters")))
    assert {int(letter["offset"]): letter["reason"] for letter in letters} == reasons
