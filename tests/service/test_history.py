"""Seeds, starting at a time, another window, and flat rows."""

import io
import json
from datetime import UTC, datetime

import fastavro
import numpy as np
import polars as pl
import pytest

from gridmedian import StreamingKMedian
from gridmedian.cli.main import main
from gridmedian.errors import SettingsError
from tests.service.harness import event, to_flags
from tests.service.streams import START, blobs, library_records
from tests.streams import records

pytestmark = pytest.mark.broker

POINTS, TIMES = blobs(1200), START + 500 * np.arange(1200)
KEYS = np.array(["a", "b", "c", "d"])[np.arange(1200) % 4]
WINDOWS = {"k": 3, "window": "3m", "step": "1m"}


@pytest.fixture
def seed(tmp_path):
    columns = {"x": POINTS[:, 0], "y": POINTS[:, 1], "taken": TIMES, "who": KEYS}
    pl.DataFrame(columns).head(700).write_csv(tmp_path / "old.csv")
    flags = to_flags(WINDOWS | {"features": "x,y", "time": "taken", "key": "who", "save": tmp_path / "model"})
    main(["cluster", str(tmp_path / "old.csv"), *flags])
    return tmp_path / "model"


def after_the_seed():
    model = StreamingKMedian(features="x,y", **WINDOWS)
    model.update(POINTS[:700], time=TIMES[:700], key=KEYS[:700])
    return records(model.update(POINTS[700:], time=TIMES[700:], key=KEYS[700:]))


def events(rows):
    return [event(POINTS[row], int(TIMES[row]), str(KEYS[row])) for row in rows]


def test_a_file_and_then_a_topic_give_the_results_of_one_stream(deploy, seed):
    expected = after_the_seed()
    assert records(StreamingKMedian.load(seed).update(POINTS[700:], time=TIMES[700:], key=KEYS[700:])) == expected
    deployment = deploy(time="time", key="key", seed=seed, **WINDOWS)
    deployment.send(events(range(700, 900)))
    for wrong, cause in (
        ({"step": "30s"}, "step was"),
        ({"key": None}, "both have keys"),
        ({"seed": "no"}, "cannot read"),
    ):
        with pytest.raises(SettingsError, match=cause):
            deployment.start_thread(**wrong).wait()
    first = deployment.start_thread()
    deployment.wait_until_read()
    first.stop()
    deployment.send(events(range(900, 1200)))
    deployment.start_thread()
    assert deployment.results(len(expected)) == expected


def test_scaled_out_each_shard_takes_its_own_keys_of_a_seed(deploy, seed):
    deployment = deploy(2, time="time", seed=seed, scale_out=True, partitioner="murmur2", **WINDOWS)
    deployment.send(events(range(700, 1200)), key=KEYS[700:].tolist())
    deployment.start_thread()

    def counts(results):
        return sorted((result["key"], result["window_end"], result["count"]) for result in results)

    assert counts(deployment.results(len(expected := after_the_seed()))) == counts(expected)


def test_from_a_time_and_on_with_a_longer_window(deploy):
    deployment = deploy(window=200, step=100)
    stamps = (deployment.now - 600_000 + 500 * np.arange(1200)).tolist()
    deployment.send(map(event, POINTS[:650]), timestamp=stamps[:650])
    first = deployment.start_thread(**{"from": datetime.fromtimestamp((stamps[300] - 100) / 1000, UTC).isoformat()})
    assert deployment.results(2) == library_records(POINTS[300:650], window=200, step=100)
    deployment.wait_until_read()
    first.stop()
    for rows in (slice(650, 720), slice(720, 1000)):
        deployment.send(map(event, POINTS[rows]))
        longer = deployment.start_thread(window=400)
        deployment.wait_until_read()
        longer.stop()
    spans = [(result["window_start"], result["count"]) for result in deployment.results(6)[2:]]
    assert spans == [(200, 200), (200, 300), (200, 400), (300, 400)]


def test_flat_rows_in_avro_with_a_registry_and_in_connects_json_without(deploy, apicurio, registry):
    expected = library_records(POINTS[:250], window=100)
    expected = [
        (own["window_end"], center["id"], center["position"]["x"]) for own in expected for center in own["centers"]
    ]

    def from_avro(value):
        schema = json.loads(registry.schema(int.from_bytes(value[1:5])).text)
        return fastavro.schemaless_reader(io.BytesIO(value[5:]), schema)

    for settings, read in (({"registry": apicurio.url}, from_avro), ({}, lambda value: json.loads(value)["payload"])):
        deployment = deploy(window=100, format="json", **settings)
        deployment.send(json.dumps({"x": x, "y": y}) for x, y in POINTS[:250].tolist())
        deployment.start_thread(flat_topic=(topic := deployment.topic("rows")))
        rows = [read(message.value()) for message in deployment.read(topic, len(expected))]
        assert [(row["window_end"], row["id"], row["x"]) for row in rows] == expected
        assert {(row["key"], row["time"], row["final"]) for row in rows} == {("", None, True)}


def test_a_seeded_start_that_reads_nothing_binds_no_setting(deploy, seed):
    deployment = deploy(key="key", seed=seed, **WINDOWS, **{"from": "2000-01-01"})
    deployment.send(events(range(700, 1200)))
    wrong = deployment.start_thread(time="taken", format="json")
    deployment.wait_for(lambda: wrong.metric("rejects_total") == 500)
    wrong.stop()
    deployment.start_thread(time="time")
    assert deployment.results(len(after_the_seed())) == after_the_seed()
