"""`gridmedian serve`: how soon it answers on a long history, and /v1/nearest with 10,000 keys while results flow.

BENCH_DATA=folder python -m benchmarks.serving
"""

import json
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPConnection

import numpy as np
from confluent_kafka import Producer

from benchmarks.common import print_table
from benchmarks.throughput import pickups
from gridmedian import StreamingKMedian
from gridmedian.egress.records import RecordEncoder
from gridmedian.kafka.clients import send_all
from tests.broker import any_kafka, create_topic, free_ports

KEYS, HISTORY = 10_000, 500_000
REQUESTS_A_SECOND, SECONDS = 500, 20


def results_of_all_keys():
    record = StreamingKMedian(5, geo=True, window=300).update(pickups()[:300])[0].to_record()
    keys, encoder = [f"k{number}" for number in range(KEYS)], RecordEncoder("result", "avro", "")
    return (
        [key.encode() for key in keys],
        [encoder.encode(record | {"key": key}) for key in keys],
        encoder.encode(record | {"key": "silent"}),
    )


def flow(brokers, topic, rate, seconds):
    """In a transaction every tenth of a second, as the service commits them."""
    keys, values, _ = results_of_all_keys()
    producer, size = Producer({"bootstrap.servers": brokers, "transactional.id": topic}), rate // 10
    producer.init_transactions(60)
    started = time.perf_counter()
    for turn in range(10 * seconds):
        rows = slice(turn * size % KEYS, turn * size % KEYS + size)
        producer.begin_transaction()
        send_all(producer, topic, keys[rows], values[rows], 0)
        producer.commit_transaction(60)
        time.sleep(max(started + (turn + 1) / 10 - time.perf_counter(), 0))


@contextmanager
def server(brokers, topic):
    [port] = free_ports(1)
    flags = f"--brokers {brokers} --output-topic {topic} --geo lat,lon --port {port}"
    with subprocess.Popen(
        [sys.executable, "-m", "gridmedian", "serve", *flags.split()], stderr=subprocess.DEVNULL
    ) as own:
        try:
            yield HTTPConnection("127.0.0.1", port)
        finally:
            own.terminate()


def ask(connection, key):
    connection.request("GET", f"/v1/nearest?key={key}&lat=40.75&lon=-73.98")
    answer = connection.getresponse()
    return answer.status, json.loads(answer.read())


def seconds_until_answered(connection, key, started):
    while time.perf_counter() < started + 120:
        with suppress(ConnectionError):
            if ask(connection, key)[0] == 200:
                return time.perf_counter() - started
        connection.close()
        time.sleep(0.02)
    raise TimeoutError(key)


def latencies(connection):
    """From when each request was due, so that a stall counts against all that it holds up."""
    keys, found, started = (
        np.random.default_rng(0).integers(KEYS, size=REQUESTS_A_SECOND * SECONDS),
        [],
        time.perf_counter(),
    )
    for turn, key in enumerate(keys.tolist()):
        due = started + turn / REQUESTS_A_SECOND
        time.sleep(max(due - time.perf_counter(), 0))
        assert ask(connection, f"k{key}")[0] == 200
        found.append(time.perf_counter() - due)
    return 1000 * np.array(found)


def main(brokers):
    topic, (keys, values, silent) = create_topic(brokers, 1), results_of_all_keys()
    producer, rows = Producer({"bootstrap.servers": brokers, "compression.type": "lz4"}), []
    producer.produce(topic, silent, b"silent")
    for _ in range(HISTORY // KEYS):
        send_all(producer, topic, keys, values, 0)
    assert producer.flush(120) == 0
    started = time.perf_counter()
    with server(brokers, topic) as connection, ProcessPoolExecutor(1) as pool:
        waits = {
            name: seconds_until_answered(connection, key, started)
            for name, key in (
                ("newest", f"k{KEYS - 1}"),
                ("any of the keys", "k0"),
                ("one silent from the start", "silent"),
            )
        }
        print_table(f"Seconds from the start to a key's answer, on {HISTORY:,} results (target 5)", [waits])
        for rate in (1000, 5000):
            flowing = pool.submit(flow, brokers, topic, rate, SECONDS + 3)
            time.sleep(3)
            median, p99, most = np.quantile(latencies(connection), [0.5, 0.99, 1])
            flowing.result()
            rows.append({"results a second": rate, "median ms": median, "p99 ms (target 10)": p99, "most ms": most})
    print_table(f"/v1/nearest at {REQUESTS_A_SECOND} requests a second, with {KEYS:,} keys", rows)


if __name__ == "__main__":
    with any_kafka() as address:
        main(address)
