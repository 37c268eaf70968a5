"""What goes in and what comes out: results, formats, dead letters and scores."""

import json
from io import BytesIO

import fastavro
import numpy as np
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import SerializationContext

from gridmedian import StreamingKMedian, SubspaceMonitor
from gridmedian.batch import Batch, Fields
from gridmedian.egress.events import EventEncoder
from gridmedian.errors import SettingsError
from gridmedian.service.dead_letters import MAX_DEAD_LETTER_BYTES
from tests.registry_double import RegistryDouble
from tests.service.harness import decode, event, facts
from tests.service.streams import blobs, library_records

pytestmark = pytest.mark.broker

POINTS = blobs(1000)
WINDOWS = {"window": 400, "step": 200}
OWN_SCHEMA = {
    "type": "record",
    "name": "Reading",
    "fields": [
        {"name": "note", "type": ["null", "string"]},
        {"name": "y", "type": "double"},
        {"name": "x", "type": "double"},
    ],
}
READINGS = [{"note": "n" * (row % 3) or None, "x": x, "y": y} for row, (x, y) in enumerate(POINTS.tolist())]


def batch_events(points, per_message):
    batch = Batch(("x", "y"), points, np.arange(len(points)))
    return EventEncoder(Fields(batch.names), "avro", "unused").encode(batch, per_message)


def test_own_schema(deploy, tmp_path):
    def bare(record):
        fastavro.schemaless_writer(body := BytesIO(), OWN_SCHEMA, record)
        return body.getvalue()

    (schema := tmp_path / "reading.avsc").write_text(json.dumps(OWN_SCHEMA))
    deployment = deploy(schema=schema, **WINDOWS)
    deployment.send(map(bare, READINGS))
    deployment.start_thread()
    assert deployment.results(4) == library_records(POINTS, **WINDOWS)


def test_json_in_and_out(deploy):
    deployment = deploy(format="json", output_format="json", **WINDOWS)
    deployment.send(map(json.dumps, READINGS))
    deployment.start_thread()
    published = [json.loads(message.value()) for message in deployment.read(deployment.topic("centers"), 4)]
    assert published[:4] == library_records(POINTS, **WINDOWS)


def test_results_without_a_key_stay_in_order_on_a_topic_of_many_partitions(deploy, make_topic):
    deployment = deploy(window=50, output_topic=(topic := make_topic(8)))
    deployment.send(map(event, POINTS))
    deployment.start_thread(kafka={"sticky.partitioning.linger.ms": 0})
    published = [(message.partition(), decode(message)["window_start"]) for message in deployment.read(topic, 20)]
    assert published == [(0, start) for start in range(0, 1000, 50)]


def test_a_registry_outage_makes_it_wait(deploy, caplog):
    with RegistryDouble() as registry:
        deployment = deploy(registry=registry.url, **WINDOWS)
        client, context = SchemaRegistryClient({"url": registry.url}), SerializationContext(deployment.input, "value")
        evolved = OWN_SCHEMA | {"fields": [{"name": "site", "type": "int", "default": 0}, *OWN_SCHEMA["fields"]]}
        old, new = (AvroSerializer(client, json.dumps(schema)) for schema in (OWN_SCHEMA, evolved))
        values = [(old if row < 500 else new)(reading, context) for row, reading in enumerate(READINGS)]
        centers = deployment.topic("centers")

        registry.outage = 503
        deployment.send(values[:500])
        service = deployment.start_thread()
        deployment.wait_for(lambda: "waiting for the registry" in caplog.messages)
        registry.outage = None
        deployment.read(centers, 1)

        registry.outage = 503
        deployment.send(values[500:600])
        deployment.wait_for(lambda: caplog.messages.count("waiting for the registry") == 2)
        deployment.send(values[600:])
        deployment.wait_for(lambda: service.metric("lag_messages") == 500)
        assert service.metric("tuples_total") == 500
        registry.outage = None
        deployment.wait_until_read()

        read = AvroDeserializer(client)
        published = [read(m.value(), SerializationContext(centers, "value")) for m in deployment.read(centers)]
    assert [record for record in published if record["final"]] == library_records(POINTS, **WINDOWS)
    assert deployment.read(deployment.topic("dead-letters")) == []


def test_bad_messages_are_dead_lettered_and_their_neighbours_kept(deploy):
    huge, partly_bad = b"?" * (MAX_DEAD_LETTER_BYTES + 1000), POINTS[300:400].copy()
    partly_bad[[3, 4, 5, 9], 0] = np.inf
    values = [*map(event, POINTS[:300]), *batch_events(partly_bad, 100), *batch_events(POINTS[400:], 250)]
    values[10:10] = [b"junk", None, event((np.nan, 1)), event((1,)), huge, None]
    deployment = deploy(**WINDOWS)
    deployment.send(values, key=b"k\xff", headers=[[("trace", b"7")]] * len(values))
    service = deployment.start_thread()

    kept = np.delete(POINTS, [303, 304, 305, 309], axis=0)
    assert deployment.results(3) == library_records(kept, **WINDOWS)
    letters = deployment.read(deployment.topic("dead-letters"), 5)
    assert [(facts(letter)["offset"], facts(letter)["reason"], facts(letter)["items"]) for letter in letters] == [
        ("10", "undecodable", "0"),
        ("12", "missing_field", "0"),
        ("13", "missing_field", "0"),
        ("14", "undecodable", "0"),
        ("306", "bad_value", "3-5,9"),
    ]
    for letter in letters:
        own = facts(letter)
        original = values[int(own["offset"])]
        assert (letter.key(), letter.value()) == (b"k\xff", original[:MAX_DEAD_LETTER_BYTES])
        assert (own["topic"], own["partition"], own["size"]) == (deployment.input, "0", str(len(original)))
        assert letter.headers()[0] == ("trace", b"7")
    assert "'y'" in facts(letters[2])["detail"]
    assert service.metric("tombstones_total") == 2
    assert service.metric("rejects_total") == 8
    assert service.metric("rejects_total", reason="bad_value") == 4


def test_at_the_key_limit_only_new_keys_are_dead_lettered(deploy, caplog):
    deployment = deploy(key="@key", max_keys=2, window=50)
    deployment.send(map(event, POINTS[:200]), key=["a", "b", "c", None] * 50)
    deployment.start_thread()
    assert [(result["key"], result["count"]) for result in deployment.results(2)] == [("a", 50), ("b", 50)]
    letters = deployment.read(deployment.topic("dead-letters"), 100)
    assert [(x.key(), facts(x)["reason"]) for x in letters] == [(b"c", "key_limit"), (None, "missing_field")] * 50
    assert [message.key() for message in deployment.read(deployment.topic("centers"))] == [b"a", b"b"]
    assert any("max_keys" in getattr(record, "example", "") for record in caplog.records)


def test_a_thousand_failures_at_first_commit_nothing(deploy):
    deployment = deploy(**WINDOWS)
    deployment.send(map(json.dumps, READINGS))
    with pytest.raises(SettingsError, match=r"first 1,000 messages were all rejected.*--format json"):
        deployment.start_thread().wait()
    for suffix in ("state", "dead-letters", "centers"):
        assert deployment.ends(deployment.topic(suffix)) == {0: 0}
    deployment.start_thread(format="json")
    assert deployment.results(4) == library_records(POINTS, **WINDOWS)


def test_a_dead_letter_that_its_topic_refuses_stops_the_service_and_commits_nothing(deploy, make_topic):
    deployment = deploy(dead_letter_topic=make_topic(max_message_bytes=2000), **WINDOWS)
    deployment.send([np.random.default_rng(0).bytes(5000), *map(event, POINTS)])
    with pytest.raises(SettingsError, match="too large"):
        deployment.start_thread().wait()
    assert deployment.results() == []


def test_scores_join_back_by_partition_offset_and_item(deploy):
    deployment = deploy(2, **WINDOWS)
    values = [*map(event, POINTS[:500]), b"junk", *batch_events(POINTS[500:], 100)]
    rows = [*range(500), None, *range(500, 1000, 100)]
    stamps = [deployment.now + place for place in range(len(values))]
    deployment.send(values, partition=[place % 2 for place in range(len(values))], timestamp=stamps)
    deployment.start_thread(score_topic=deployment.topic("scores"))

    scores = [decode(message, "score") for message in deployment.read(deployment.topic("scores"), 1000)]
    by_row = {rows[2 * score["offset"] + score["partition"]] + score["item"]: score for score in scores}
    model = StreamingKMedian(3, score=True, **WINDOWS)
    model.update(POINTS)
    assert len(scores) == 1000
    assert [by_row[row]["center"] for row in range(1000)] == [None] * 400 + model.scores.center[400:].tolist()
    assert [by_row[row]["distance"] for row in range(400, 1000)] == model.scores.distance[400:].tolist()


@pytest.mark.parametrize("engines", ["subspace", "kmedian,subspace"])
def test_the_subspace_engine_alone_or_beside_kmedian_across_a_restart(deploy, engines):
    points, own = blobs(24_000), {"units": 10, "half_life": 5000}
    deployment = deploy(engines=engines, subspace_step=4000, window=8000, **own)
    for part in (points[:13_000], points[13_000:]):
        deployment.send(batch_events(part, 500))
        service = deployment.start_thread()
        deployment.wait_until_read()
        assert service.metric("subspace_clusters") > 0
        service.stop()
    expected = [result.to_record() for result in SubspaceMonitor(4000, features=("x", "y"), **own).update(points)]
    published = [decode(message, "subspace_result") for message in deployment.read(deployment.topic("subspace"))]
    assert [record for record in published if record["final"]] == expected
    assert deployment.results() == (library_records(points, window=8000) if "kmedian" in engines else [])
