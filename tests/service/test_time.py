"""Event time and stream order, over several partitions."""

from time import sleep

import numpy as np
import polars as pl
import pytest
from confluent_kafka import Producer

from gridmedian.batch import Batch, Fields
from gridmedian.egress.events import EventEncoder
from gridmedian.kafka import source
from tests.service.harness import decode, event, facts
from tests.service.streams import MINUTE, START, blobs, close_windows, library_records, published_counts, window_counts

pytestmark = pytest.mark.broker

HOUR = 60 * MINUTE
TIMED = {"time": "time", "window": "1m", "grace": "5s"}


def send_seconds(deployment, seconds, **options):
    deployment.send([event((second, 0), START + 1000 * second) for second in seconds], **options)


def counts(results):
    return [result["count"] for result in results]


@pytest.fixture
def small_fetches(monkeypatch):
    """Client settings and limits under which a few thousand messages are a long backlog. Fills with the pauses."""
    pauses, pause_those_ahead = [], source.Source._pause_those_ahead

    def spy(self):
        pause_those_ahead(self)
        pauses.extend(number for number, own in self._partitions.items() if own.paused)

    monkeypatch.setattr(source, "_BATCH_MESSAGES", 500)
    monkeypatch.setattr(source, "_PAUSE_MESSAGES", 300)
    monkeypatch.setattr(source.Source, "_pause_those_ahead", spy)
    return {"max.partition.fetch.bytes": 20_000}, pauses


def send_in_small_batches(deployment, values, **options):
    deployment.producer = Producer(deployment.client | {"batch.num.messages": 100, "enable.idempotence": True})
    deployment.send(values, **options)


def test_a_skewed_backlog_is_merged_in_order(deploy, small_fetches):
    (kafka, pauses), points = small_fetches, blobs(20_000)
    partitions = np.random.default_rng(0).choice(3, len(points), p=[0.8, 0.15, 0.05]).tolist()
    deployment = deploy(3, window=4000, step=2000, kafka=kafka)
    stamps = [deployment.now + row for row in range(len(points))]
    send_in_small_batches(deployment, list(map(event, points)), partition=partitions, timestamp=stamps)
    service = deployment.start_thread()
    assert deployment.results(9) == library_records(points, window=4000, step=2000)
    assert service.metric("messages_total") == len(points)
    assert pauses


def test_a_backlog_is_never_late_however_soon_partitions_are_idle(deploy, small_fetches):
    deployment = deploy(2, idle_after="1ms", kafka=small_fetches[0], **TIMED)
    times = (START + 30 * np.arange(10_000)).tolist()
    # All of partition 0 is stamped first, so partition 1 is silent for a long time, with lag.
    for partition in (0, 1):
        values = [event((0, 0), time) for time in times[partition::2]]
        send_in_small_batches(deployment, values, partition=partition, timestamp=deployment.now + partition)
    deployment.start_thread()
    deployment.wait_until_read()
    assert counts(deployment.results()) == [2000] * 4
    assert deployment.read(deployment.topic("dead-letters")) == []


def test_an_empty_partition_holds_windows_open_until_it_is_idle(deploy):
    deployment = deploy(2, preview_after="100ms", **TIMED)
    send_seconds(deployment, range(130), partition=0)
    service = deployment.start_thread(idle_after="1h")
    previews = list(map(decode, deployment.read(deployment.topic("centers"), 3)))
    assert [(result["final"], result["count"]) for result in previews] == [(False, 60), (False, 60), (False, 10)]
    service.stop()
    deployment.start_thread(idle_after="500ms")
    send_seconds(deployment, range(130, 135), partition=0)
    assert counts(deployment.results(2)) == [60, 60]


def test_one_event_then_silence_gives_a_result_that_is_not_final(deploy):
    deployment = deploy(window="1m", preview_after="100ms")
    deployment.send([event((3, 4))], timestamp=deployment.now)
    deployment.start_thread()
    [result] = map(decode, deployment.read(deployment.topic("centers"), 1))
    assert (result["final"], result["count"], result["centers"][0]["position"]) == (False, 1, {"x": 3, "y": 4})
    assert result["window_start"] == deployment.now // MINUTE * MINUTE


def test_tuples_from_the_future_and_the_past_are_dead_lettered_and_the_log_names_the_key(deploy, caplog):
    deployment = deploy(step="30s", key="@key", **TIMED)
    stray, late = event((0, 0), deployment.now + 365 * 24 * HOUR), event((0, 0), START + 1000)
    send_seconds(deployment, range(20), key="a")
    deployment.send([stray] * 4, key="stray", headers={"trace": b"7"})
    send_seconds(deployment, [*range(20, 70), 40], key="a")
    deployment.send([late], key="a")
    send_seconds(deployment, range(70, 100), key="a")
    deployment.start_thread()
    assert counts(deployment.results(3)) == [30, 60, 61], "the straggler counts where its window was still open"
    letters = deployment.read(deployment.topic("dead-letters"))
    assert [(x.value(), facts(x)["reason"], facts(x)["offset"]) for x in letters] == [
        *((stray, "far_ahead", str(offset)) for offset in range(20, 24)),
        (late, "late", "75"),
    ]
    assert (letters[0].key(), letters[0].headers()[0]) == (b"stray", ("trace", b"7"))
    [line] = (record for record in caplog.records if record.message == "distrusted a time")
    assert (line.key, line.partition, round(line.jump_seconds / 86_400)) == ("stray", 0, 365)


def test_a_partition_of_nothing_but_junk_holds_no_window_open(deploy):
    deployment = deploy(2, idle_after="300ms", **TIMED)
    service = deployment.start_thread()
    for second in range(10_000):
        send_seconds(deployment, [second], partition=0)
        deployment.send([b"ping"], partition=1)
        if service.metric("windows_total", final="true"):
            break
    assert service.metric("windows_total", final="true") and counts(deployment.results(1))[0] == 60


def test_results_go_on_when_the_topic_is_made_anew_with_fewer_partitions(deploy):
    deployment = deploy(2, **TIMED)
    send_seconds(deployment, range(90), partition=[0, 1] * 45)
    service = deployment.start_thread(accept_gap=True)
    deployment.wait_until_read()
    service.stop()
    deployment.delete(deployment.input)
    deployment.create_input(1)
    deployment.producer = Producer(deployment.client)
    send_seconds(deployment, range(90, 190))
    deployment.start_thread(accept_gap=True)
    assert counts(deployment.results(3)) == [60, 60, 60]


def transactional_producer(deployment):
    producer = Producer(deployment.client | {"transactional.id": deployment.topic("producer")})
    producer.list_topics(deployment.input, timeout=60)
    producer.init_transactions(60)
    return producer


def test_an_open_transaction_is_not_silence(deploy):
    deployment = deploy(2, idle_after="1ms", **TIMED)
    deployment.producer, plain = transactional_producer(deployment), deployment.producer
    deployment.producer.begin_transaction()
    send_seconds(deployment, range(1, 130, 2), partition=1)
    deployment.producer, undecided = plain, deployment.producer
    send_seconds(deployment, range(0, 130, 2), partition=0)
    service = deployment.start_thread()
    deployment.wait_for(lambda: service.metric("lag_messages") == 130)
    sleep(0.3)  # many times idle_after
    undecided.commit_transaction(60)
    deployment.wait_until_read()
    assert counts(deployment.results()) == [60, 60]


@pytest.mark.parametrize("partitions", [1, 2])
def test_transactional_input(deploy, partitions):
    deployment, points = deploy(partitions, window=100), blobs(300)
    producer = transactional_producer(deployment)
    for start, commit in ((0, True), (0, False), (100, True), (200, True), (0, False)):
        producer.begin_transaction()
        for row in range(start, start + 100):
            placement = {"partition": row % partitions, "timestamp": deployment.now + row}
            producer.produce(deployment.input, event(points[row] if commit else (1e6, 1e6)), **placement)
        producer.flush()
        (producer.commit_transaction if commit else producer.abort_transaction)(60)
    service = deployment.start_thread()
    deployment.wait_until_read()  # so its offsets pass the markers and the aborted tail
    assert deployment.results() == library_records(points, window=100)
    deployment.wait_for(lambda: service.metric("lag_messages") == 0)


def generated(_):
    rng = np.random.default_rng(0)
    # Nights are empty, and one key is rare.
    times = np.sort(START + 24 * HOUR * rng.integers(5, size=30_000) + rng.integers(14 * HOUR, size=30_000))
    keys = rng.choice(list("abcdef"), len(times), p=[0.4, 0.3, 0.1, 0.1, 0.099, 0.001])
    return rng.normal([40, -74], 0.1, (len(times), 2)), times, keys


def public(name, latitude, longitude, key):
    def load(request):
        path = request.getfixturevalue("data_folder") / f"{name}.csv.gz"
        frame = pl.read_csv(path, try_parse_dates=True, columns=["time", latitude, longitude, key]).drop_nulls()
        points = np.array(frame.select(latitude, longitude).to_numpy(), order="C")
        return points, frame["time"].dt.epoch("ms").to_numpy(), frame[key].to_numpy().astype(str)

    return pytest.param(load, id=name)


@pytest.mark.parametrize(
    "load",
    [
        generated,
        public("nyc_flights_2013", "dest_lat", "dest_lon", "origin"),
        public("uber_nyc_2014_04", "lat", "lon", "base"),
    ],
)
def test_shuffled_within_the_grace_over_four_partitions_every_count_is_right(request, deploy, load):
    (points, times, keys), rng, grace = load(request), np.random.default_rng(1), 10 * MINUTE
    order = np.argsort(times + rng.integers(grace, size=len(times)), kind="stable")
    names, codes = np.unique(keys, return_inverse=True)
    batch = Batch(("x", "y"), points, np.arange(len(times)), time=times, key=codes, keys=names.tolist()).take(order)
    deployment = deploy(4, geo="x,y", time="time", key="key", window="6h", step="3h", grace=f"{grace}ms")
    values = EventEncoder(Fields(batch.names, "time", "key"), "avro", deployment.input).encode(batch)
    deployment.start_thread()
    deployment.send(values, partition=rng.integers(4, size=len(values)).tolist())
    close_windows(deployment, times.max() + 7 * HOUR)
    deployment.wait_until_read()
    assert published_counts(deployment.results()) == window_counts(keys.tolist(), times, 6 * HOUR, 3 * HOUR)
    assert deployment.read(deployment.topic("dead-letters")) == []
