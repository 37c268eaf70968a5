import json
import math
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from gridmedian import StreamingKMedian
from gridmedian.batch import NO_CENTER, UNKNOWN, Batch, Fields, Scores
from gridmedian.egress.events import EventEncoder
from gridmedian.egress.records import RecordDecoder, RecordEncoder
from gridmedian.egress.scores import ScoreEncoder
from gridmedian.errors import InputError, SettingsError
from tests.ingest.messages import BATCH, EVENT, NOW, SCORE, Topic, confluent, single_object

FIELDS = Fields(("pos.x", "v"), "when", "who", "much")
NAMES = ("pos.x", "v[0]", "v[1]")


def random_batch(count):
    rng = np.random.default_rng(0)
    time = NOW + rng.integers(-(2**42), 2**42, count)
    time[0] = NOW
    time[-1] = NOW // 1000  # As a number, this would be taken for seconds.
    keys = ["", "é", "k" * 200]
    points, key = rng.normal(size=(count, 3)), rng.integers(0, 3, count)
    return Batch(NAMES, points, np.arange(count), time=time, weight=rng.random(count), key=key, keys=keys)


def confluent_reads(apicurio, topic, value):
    assert apicurio.client.get_latest_version(f"{topic}-value").schema_id == int.from_bytes(value[1:5])
    read = AvroDeserializer(apicurio.client)
    return read(value, SerializationContext(topic, MessageField.VALUE))


@pytest.mark.parametrize("has_registry", [False, True])
@pytest.mark.parametrize(("format", "per_message"), [("avro", 1), ("avro", 7), ("avro", 10**6), ("json", 1)])
@pytest.mark.parametrize("time_unit", ["ms", "s"])
def test_the_same_tuples_come_back_through_every_format(registry, has_registry, format, per_message, time_unit):
    sent, fields, registry = (
        random_batch(20_000),
        replace(FIELDS, time_unit=time_unit),
        registry if has_registry else None,
    )
    messages = EventEncoder(fields, format, "in", registry).encode(sent, per_message)
    decoded = Topic(fields, format, registry=registry).decode(messages)
    received = decoded.batch
    assert (len(messages), decoded.rejects, received.names) == (math.ceil(20_000 / per_message), [], NAMES)
    for column in ("points", "time", "weight"):
        np.testing.assert_array_equal(getattr(received, column), getattr(sent, column))
    np.testing.assert_array_equal(np.array(received.keys)[received.key], np.array(sent.keys)[sent.key])


def test_events_are_byte_for_byte_what_fastavro_writes():
    batch = random_batch(50)
    batch.points[0, 1] = batch.points[1] = np.nan
    keys = [batch.keys[code] for code in batch.key]
    events = [
        {"features": {n: x for n, x in zip(NAMES, point, strict=True) if x == x}, "time": t, "key": k, "weight": w}
        for point, t, k, w in zip(batch.points, batch.time.tolist(), keys, batch.weight, strict=True)
    ]
    encoder = EventEncoder(FIELDS, "avro", "in")
    assert encoder.encode(batch) == [single_object(EVENT, event) for event in events]
    columns = {"time": batch.time.tolist(), "key": keys, "weight": batch.weight.tolist()}
    features = dict(zip(NAMES, batch.points.T.tolist(), strict=True))
    assert encoder.encode(batch, 50) == [single_object(BATCH, {"features": features, **columns})]
    plain = Batch(("x",), np.array([[1.0]]), np.arange(1))
    assert encoder.encode(plain) == [single_object(EVENT, {"features": {"x": 1}})]
    assert encoder.encode(plain, 2) == [single_object(BATCH, {"features": {"x": [1]}})]
    assert encoder.encode(plain.take(slice(0))) == encoder.encode(plain.take(slice(0)), 2) == []


def test_json_events_are_flat_and_single():
    batch = Batch(NAMES, np.array([[np.nan, 1, 2]]), np.arange(1), time=np.array([NOW]))
    encoder = EventEncoder(replace(FIELDS, key=None, weight=None), "json", "in")
    assert encoder.encode(batch) == [b'{"pos.x":null,"v":[1.0,2.0],"when":%d}' % NOW]
    with pytest.raises(SettingsError, match="avro"):
        encoder.encode(batch, 2)


def scores_and_records():
    batch = Batch(("x", "y"), np.zeros((4, 2)), np.arange(4), item=np.arange(4), time=np.full(4, NOW))
    batch.key, batch.keys = np.array([1, 0, 0, 1]), ["a", "b"]
    center, feature, outlier = np.array([[NO_CENTER, 0, 300, 2], [99, 1, 0, 1], [1, UNKNOWN, 0, 1]])
    scores = Scores(batch, center, np.array([np.nan, 0.5, 1.5, 2.5]), feature, outlier, np.full(4, 60))
    rows = [("b", None, None, None, None, None), ("a", 0, 0.5, "y", None, 60)]
    rows += [("a", 300, 1.5, "x", False, 60), ("b", 2, 2.5, "y", True, 60)]
    names = ("key", "center", "distance", "feature", "outlier", "window_end")
    shared = {"partition": 3, "offset": 2**40, "time": NOW}
    return scores, [shared | {"item": item} | dict(zip(names, row, strict=True)) for item, row in enumerate(rows)]


@pytest.mark.parametrize("is_plain", [False, True])
def test_scores_are_what_fastavro_and_json_write(is_plain):
    scores, records = scores_and_records()
    if is_plain:
        scores.batch.key = scores.batch.time = scores.batch.item = None
        records = [record | {"key": None, "time": None, "item": 0} for record in records]
    avro, text = (ScoreEncoder(f, "out").encode(scores, np.full(4, 3), np.full(4, 2**40)) for f in ("avro", "json"))
    assert avro == [single_object(SCORE, record) for record in records]
    assert list(map(json.loads, text)) == records
    assert [RecordDecoder().decode(value) for value in avro + text] == records * 2


def test_confluent_reads_scores_and_events(apicurio, registry):
    scores, records = scores_and_records()
    value = ScoreEncoder("avro", "scores", registry).encode(scores, np.full(4, 3), np.full(4, 2**40))[3]
    assert confluent_reads(apicurio, "scores", value) == records[3] | {"time": datetime(2024, 5, 1, 12, tzinfo=UTC)}
    value = EventEncoder(FIELDS, "avro", "events", registry).encode(scores.batch)[0]
    assert confluent_reads(apicurio, "events", value)["features"] == {"x": 0, "y": 0}


def test_results_are_read_by_confluent_and_by_the_record_decoder(apicurio, registry):
    (result,) = StreamingKMedian(k=2, window=3).update(np.array([[0.0, 0], [0, 0], [5, 5]]))
    record = result.to_record()
    framed = RecordEncoder("result", "avro", "out", registry).encode(record)
    assert confluent_reads(apicurio, "out", framed) == record
    for value in (framed, *(RecordEncoder("result", format, "out").encode(record) for format in ("avro", "json"))):
        assert RecordDecoder(registry).decode(value) == record


@pytest.mark.parametrize(
    "value",
    [
        b"",
        b"[1]",
        b"\xff",
        b"\xc3\x01" + bytes(20),
        confluent(1, "int", 1),
        single_object(EVENT, {"features": {}})[:-1],
    ],
)
def test_other_messages_are_an_input_error(value):
    with pytest.raises(InputError):
        RecordDecoder().decode(value)
