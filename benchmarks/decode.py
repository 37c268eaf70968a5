"""Message bytes to columns and back, with no broker, beside the usual way to do each in Python.

python -m benchmarks.decode
"""

import json
import time
from io import BytesIO

import fastavro
import msgspec
import numpy as np

from benchmarks.common import print_table
from gridmedian.batch import Batch, Fields, Scores
from gridmedian.egress.events import EventEncoder
from gridmedian.egress.scores import ScoreEncoder
from gridmedian.ingest.messages.avro.schemas import own_schema
from gridmedian.ingest.messages.decoder import Decoder, Encoding
from gridmedian.ingest.messages.registry import Registry
from tests.apicurio import Apicurio
from tests.ingest.protos import PLACE, RIDE, message_class

MESSAGES = 10_000
XY = Fields(("x", "y"))
FULL = Fields(("x", "y"), time="time", key="key", weight="weight")


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


TIMESTAMP = {"type": "long", "logicalType": "timestamp-millis"}
FLAT = record(
    "Ride",
    id="string",
    key=["null", "string"],
    time=TIMESTAMP,
    x=["null", "double"],
    y=["null", "double"],
    fare=["null", "float"],
)
NESTED = record(
    "Trip",
    id="string",
    tags={"type": "map", "values": "string"},
    stops={"type": "array", "items": record("Stop", zone="int", wait=["null", "float"])},
    payment=["null", "string", record("Card", last_digits="int")],
    pickup=["null", record("Place", position={"type": "array", "items": "double"})],
)


def seconds(work):
    """The least processor time of a call, over half a second of them."""
    work()
    best, deadline = np.inf, time.process_time() + 0.5
    while (started := time.process_time()) < deadline:
        work()
        best = min(best, time.process_time() - started)
    return best


def tuples(fields, count=MESSAGES, keys=10):
    random = np.random.default_rng(0)
    batch = Batch(fields.features, random.normal(size=(count, len(fields.features))), np.arange(count))
    if fields.time:
        batch.time = 1_700_000_000_000 + np.arange(count)
        batch.weight = random.random(count)
        batch.key, batch.keys = random.permutation(count) % keys, [f"device-{key}" for key in range(keys)]
    return batch


def events(fields, format="avro", per_message=1, **shape):
    return EventEncoder(fields, format, "in").encode(tuples(fields, **shape), per_message)


def framed(schema, schema_id, records):
    parsed, messages = fastavro.parse_schema(schema), []
    for one in records:
        fastavro.schemaless_writer(stream := BytesIO(), parsed, one)
        messages.append(b"\0" + schema_id.to_bytes(4) + stream.getvalue())
    return messages


def protobuf_rides(apicurio, points):
    """Confluent-framed, with a time and a key."""
    apicurio.add(PLACE, "place", schema_type="PROTOBUF")
    prefix = b"\0" + apicurio.add(RIDE, None, {"place.proto": "place"}, "PROTOBUF").to_bytes(4) + b"\x02\x02"
    rides = (
        message_class("Ride")(id=i, zone=f"zone-{i % 10}", time={"seconds": 1_700_000_000 + i // 1000}, x=x, y=y)
        for i, (x, y) in enumerate(points)
    )
    return [prefix + ride.SerializeToString() for ride in rides]


def spoiled(messages, lacking):
    """One in a hundred is cut short, or lacks a field."""
    return [m if i % 100 else m[:-3] if i % 200 else lacking for i, m in enumerate(messages)]


def fastavro_peer(schema, prefix_bytes):
    parsed = fastavro.parse_schema(schema)
    return lambda message: fastavro.schemaless_reader(BytesIO(message[prefix_bytes:]), parsed)


def cases(apicurio):
    """Name, decoder, messages, and a peer that reads one message and stops short of columns."""
    points = tuples(XY).points.tolist()
    rides = [
        {"id": f"ride-{i}", "key": f"zone-{i % 10}", "time": 1_700_000_000_000 + i, "x": x, "y": y, "fare": None}
        for i, (x, y) in enumerate(points)
    ]
    stops = [{"zone": 7, "wait": None}, {"zone": 130, "wait": 1.5}]
    trips = [
        {"id": f"trip-{i}", "tags": {"app": "ios"}, "stops": stops, "payment": "cash", "pickup": {"position": p}}
        for i, p in enumerate(points)
    ]
    flat = framed(FLAT, apicurio.add(FLAT), rides)
    nested = framed(NESTED, apicurio.add(NESTED), trips)
    event, batch = (fastavro_peer(own_schema(name).root, 10) for name in ("event", "batch"))
    wide, other = Fields(tuple(f"f{i}" for i in range(64))), Fields(("x", "z"))
    iso = [msgspec.json.encode(ride | {"time": "2024-05-01T12:00:00.250+02:00"}) for ride in rides]
    timed = Fields(("x", "y"), time="time", key="key")

    protobuf, framed_rides = Encoding("protobuf", registry=Registry(apicurio.url)), protobuf_rides(apicurio, points)

    parse_ride = message_class("Ride").FromString

    def read_ride(message):
        return parse_ride(message[7:])

    def avro(fields, has_registry=False):
        return Decoder(fields, Encoding("avro", registry=Registry(apicurio.url) if has_registry else None))

    return [
        ("Event", avro(XY), events(XY), event),
        ("Event with time, key, weight", avro(FULL), events(FULL), event),
        ("The same, 10,000 keys", avro(FULL), events(FULL, keys=10_000), event),
        ("Event, 64 features", avro(wide), events(wide), event),
        ("Event, 1% bad", avro(XY), spoiled(events(XY), events(other)[0]), event),
        ("Event, one a call", avro(XY), events(XY)[:1], event),
        ("Registry, strings and nulls", avro(XY, True), flat, fastavro_peer(FLAT, 5)),
        ("The same, with time and key", avro(timed, True), flat, fastavro_peer(FLAT, 5)),
        ("Registry, nested", avro(Fields(("pickup.position",)), True), nested, fastavro_peer(NESTED, 5)),
        ("Batch", avro(XY), events(XY, per_message=1000, count=100_000), batch),
        ("Batch with time, key, weight", avro(FULL), events(FULL, per_message=1000, count=100_000), batch),
        ("JSON", Decoder(XY, Encoding("json")), events(XY, "json"), json.loads),
        ("JSON with time, key, weight", Decoder(FULL, Encoding("json")), events(FULL, "json"), json.loads),
        ("JSON with ISO time, key, other fields", Decoder(timed, Encoding("json")), iso, json.loads),
        ("JSON, 1% bad", Decoder(XY, Encoding("json")), spoiled(events(XY, "json"), b'{"x":1}'), json.loads),
        ("JSON, one a call", Decoder(XY, Encoding("json")), events(XY, "json")[:1], json.loads),
        ("Protobuf", Decoder(XY, protobuf), framed_rides, read_ride),
        ("Protobuf with time and key", Decoder(Fields(("x", "y"), "time", "zone"), protobuf), framed_rides, read_ride),
    ]


def measure_decoding(name, decoder, messages, peer):
    decoder.decode(messages * 3, at_end=True)  # settles the schema
    decoded = decoder.decode(messages)
    count = len(decoded.batch) + len(decoded.rejects)
    assert len(decoded.batch) >= 0.99 * len(messages), decoded.rejects[:1]
    sample = messages[1 : len(messages) // 200 + 2] or messages
    ours = seconds(lambda: decoder.decode(messages)) / count
    theirs = seconds(lambda: list(map(peer, sample))) / len(sample) * len(messages) / count
    return {
        "Messages": name,
        "ns per tuple": ours * 1e9,
        "fastavro, json or protobuf": theirs * 1e9,
        "Times faster": theirs / ours,
    }


def measure_encoding():
    batch = tuples(FULL)
    zeros = np.zeros(len(batch), np.int64)
    scores = Scores(batch, zeros, batch.weight, zeros, zeros, batch.time)
    for format in ("avro", "json"):
        encoder, scorer = EventEncoder(FULL, format, "in"), ScoreEncoder(format, "out")
        yield f"Events, {format}", seconds(lambda encoder=encoder: encoder.encode(batch))
        yield f"Scores, {format}", seconds(lambda scorer=scorer: scorer.encode(scores, zeros, batch.origin))
    encoder = EventEncoder(FULL, "avro", "in")
    yield "Batch events", seconds(lambda: encoder.encode(batch, 1000))


def main():
    with Apicurio() as apicurio:
        print_table("Decoding", [measure_decoding(*case) for case in cases(apicurio)])
    rows = [{"Messages": name, "ns per tuple": taken / MESSAGES * 1e9} for name, taken in measure_encoding()]
    print_table("Encoding, with time, key and weight", rows)


if __name__ == "__main__":
    main()
