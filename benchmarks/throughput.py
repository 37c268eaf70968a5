"""Through real Kafka: the service's rate on a backlog beside its peers', and its latency on a live stream.

python -m benchmarks.throughput [peers] [formats] [options] [latency]
"""

import json
import statistics
import subprocess
import sys
import time
import uuid
from contextlib import closing
from functools import cache

import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.common import matrix, print_table, read
from benchmarks.decode import FLAT, NESTED, framed, protobuf_rides
from benchmarks.peers import quix_river
from gridmedian.batch import Batch, Fields
from gridmedian.egress.events import EventEncoder
from gridmedian.kafka.clients import send, send_all
from tests.apicurio import Apicurio
from tests.broker import any_kafka, create_topic
from tests.service.harness import Deployment, decode, to_flags

MESSAGES = 6_000_000
K, WINDOW, STEP = 5, 180_000, 30_000
REPEATS = 3
T0 = 1_700_000_040_000
BY_TIME = {"time": "time", "window": "60m", "step": "10m"}


@cache
def pickups():
    return matrix(read("uber_nyc_2014_04").select("lat", "lon").head(500_000))


def events(count, form="avro", per_message=1, keys=0, spoil=False):
    """The pickups over and over. With keys they also have times, a thousand to the second, and weights."""
    points = pickups()
    encoder = EventEncoder(Fields(("x", "y"), *("time", "key", "weight") * bool(keys)), form, "events")
    for start in range(0, count, len(points)):
        batch = Batch(("x", "y"), points, start + np.arange(len(points)))
        if keys:
            batch.time, batch.weight, batch.keys = (
                T0 + batch.origin,
                np.ones(len(points)),
                [f"k{i}" for i in range(keys)],
            )
            batch.key = np.random.default_rng(start).integers(keys, size=len(points))
        messages = encoder.encode(batch, per_message)
        if spoil:
            messages[::100] = [message[:-3] for message in messages[::100]]
        yield from messages


class Bench:
    def __init__(self, brokers):
        self.brokers = brokers

    def topic(self, messages, partitions=1):
        name, producer = create_topic(self.brokers, partitions), Producer({"bootstrap.servers": self.brokers})
        for number, message in enumerate(messages):
            send(producer, name, None, message, partition=number % partitions)
        assert producer.flush(120) == 0
        return name

    def peer(self, name, topic, count=MESSAGES, *more, python=sys.executable):
        return [python, "-m", f"benchmarks.peers.{name}", self.brokers, topic, count, K, WINDOW, STEP, *more]

    def service(self, topic, count=MESSAGES, mode="durable", **changes):
        settings = {"features": "x,y", "k": K, "window": WINDOW, "step": STEP, "metrics_port": 0} | changes
        flags = to_flags({"brokers": self.brokers, "input_topic": topic, **settings})
        return [sys.executable, "-m", "benchmarks.timed_service", count, mode, *flags, "--name", "NAME"]


def run_once(command):
    words = [f"bench-{uuid.uuid4().hex[:8]}" if word == "NAME" else str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and done.stdout, done.stderr
    return json.loads(done.stdout)


def compare(title, commands, reference, repeats=REPEATS):
    """Runs take turns, so that a slow spell hits all alike, and each command's median counts."""
    runs = [{name: run_once(command) for name, command in commands.items()} for _ in range(repeats)]
    rates = {name: [run[name]["messages"] / run[name]["seconds"] for run in runs] for name in commands}
    rate = {name: statistics.median(each) for name, each in rates.items()}
    rows = [
        {
            "consumer": name,
            "M tuples/s": rate[name] / 1e6,
            "range": f"{min(rates[name]) / 1e6:.3g} to {max(rates[name]) / 1e6:.3g}",
            f"× {reference}": rate[name] / rate[reference],
            "CPU ns per tuple": 1e9 * last["cpu_seconds"] / last["messages"] if "cpu_seconds" in last else "",
            "peak MB": round(last["peak_mb"]),
        }
        for name, last in runs[-1].items()
    ]
    print_table(title, rows)
    return rate


def peers(bench):
    plain, batches = bench.topic(events(MESSAGES)), bench.topic(events(10 * MESSAGES, per_message=1000))
    commands = {
        "bare loop": bench.peer("bare", plain),
        "gridmedian": bench.service(plain),
        "gridmedian without state or transactions": bench.service(plain, mode="volatile"),
        "gridmedian, 1,000 tuples a message": bench.service(batches, 10 * MESSAGES),
        "fastavro + scikit-learn": bench.peer("fastavro_sklearn", plain, 1_000_000),
        "Quix Streams + River": bench.peer("quix_river", plain, 300_000, python=quix_river.python()),
    }
    compare("One partition", commands, "bare loop", repeats=5)
    spread = bench.topic(events(MESSAGES), partitions=4)
    commands = {"bare loop": bench.peer("bare", spread, MESSAGES, "partitions"), "gridmedian": bench.service(spread)}
    compare("Four partitions; the bare loop also reads partition and timestamp", commands, "bare loop")


def formats(bench):
    points, count = pickups()[:100_000].tolist(), MESSAGES // 2
    rides = [
        {"id": f"ride-{i}", "key": f"zone-{i % 10}", "time": T0 + i, "x": x, "y": y, "fare": None}
        for i, (x, y) in enumerate(points)
    ]
    stops = [{"zone": 7, "wait": None}, {"zone": 130, "wait": 1.5}]
    trips = [
        {"id": f"trip-{i}", "tags": {"app": "ios"}, "stops": stops, "payment": "cash", "pickup": {"position": point}}
        for i, point in enumerate(points)
    ]
    with Apicurio() as registry:
        flat = bench.topic(framed(FLAT, registry.add(FLAT), rides) * (count // len(points)))
        nested = bench.topic(framed(NESTED, registry.add(NESTED), trips) * (count // len(points)))
        protobuf = bench.topic(protobuf_rides(registry, points) * (count // len(points)))
        commands = {
            "default schema": bench.service(bench.topic(events(count)), count),
            "registry, strings and nullable fields": bench.service(flat, count, registry=registry.url),
            "registry, nested": bench.service(nested, count, registry=registry.url, features="pickup.position"),
            "JSON": bench.service(bench.topic(events(count, "json")), count, format="json"),
            "registry, Protobuf": bench.service(protobuf, count, registry=registry.url, format="protobuf"),
            "1% bad messages": bench.service(bench.topic(events(count, spoil=True)), count),
        }
        compare("Formats", commands, "default schema")


def options(bench):
    count = MESSAGES // 2
    plain = bench.topic(events(count))
    keyed = {keys: bench.topic(events(count, keys=keys)) for keys in (100, 10_000)}
    commands = {
        "plain": bench.service(plain, count),
        "with no proof": [*bench.service(plain, count), "--no-certify"],
        "event time, 100 keys": bench.service(keyed[100], count, key="key", **BY_TIME),
        "event time, 10,000 keys": bench.service(keyed[10_000], count, key="key", **BY_TIME),
        "geo and weights": bench.service(keyed[100], count, features=None, geo="x,y", weight="weight"),
        "scoring to a topic": bench.service(plain, count, score_topic="bench-scores"),
        "both engines": bench.service(plain, count, engines="kmedian,subspace"),
    }
    compare("Options; time windows are 60 minutes by 10, at 1,000 events a second", commands, "plain")


def delays(bench, rate, seconds=12):
    """From sending the event that closes a window to a read_committed subscriber having its result."""
    messages, closed_at, found, size = list(events(500_000)), {}, [], 1000
    with Deployment(bench.brokers, features="x,y", k=K, window=WINDOW, step=STEP, kafka={}) as deployment:
        deployment.create_input().start().wait_for("took over")
        reading = {"group.id": "reader", "isolation.level": "read_committed", "socket.nagle.disable": True}
        producer = Producer(deployment.client | {"socket.nagle.disable": True})
        with closing(Consumer(deployment.client | reading)) as subscriber:
            subscriber.assign([TopicPartition(deployment.topic("centers"), 0, 0)])
            started, sent, total = time.perf_counter(), 0, int(rate * seconds) // STEP * STEP
            while len(found) < (total - WINDOW) // STEP + 1:
                assert time.perf_counter() < started + 10 * seconds, "results are missing"
                due = sent < min(rate * (time.perf_counter() - started), total)
                if due:
                    start = sent % len(messages)
                    send_all(producer, deployment.input, [None] * size, messages[start : start + size], 0)
                    sent += size
                    closed_at[sent] = time.perf_counter()
                    producer.poll(0)
                if message := subscriber.poll(0 if due else 0.001):
                    found.append(time.perf_counter() - closed_at[decode(message)["window_end"]])
    # The first two seconds hold the first transaction and the connections' set-up.
    median, p99 = 1000 * np.quantile(found[len(found) * 2 // seconds :], [0.5, 0.99])
    return {
        "M events/s sent": total / (closed_at[total] - started) / 1e6,
        "results": len(found),
        "median ms": median,
        "p99 ms": p99,
    }


def latency(bench):
    run = run_once(bench.service(bench.topic(events(MESSAGES))))
    top = run["messages"] / run["seconds"]
    rows = [{"share of the top rate": share, **delays(bench, share * top)} for share in (0.1, 0.25, 0.5)]
    print_table("Latency, with the producer and the broker on the same cores", rows)


def main(names):
    for part in (peers, formats, options, latency):
        if not names or part.__name__ in names:
            with any_kafka() as brokers:
                part(Bench(brokers))


if __name__ == "__main__":
    main(sys.argv[1:])
