"""--scale-out --merge through a real broker. tests/stream/test_relay.py has the protocol's corners."""

import json
import time

import numpy as np
import pytest
from confluent_kafka import TopicPartition

from gridmedian import StreamingKMedian
from gridmedian.cli.main import main
from gridmedian.errors import InputError, SettingsError
from gridmedian.service import exchange
from gridmedian.service.context import service_job
from gridmedian.settings import load_settings
from gridmedian.stream import relay
from gridmedian.stream.relay import Relay
from tests.service.harness import decode, event, facts, to_flags
from tests.service.streams import MINUTE, START, blobs, close_windows, published_counts, window_counts

pytestmark = pytest.mark.broker

MERGE = {"scale_out": True, "merge": True, "time": "time", "window": "2m", "step": "1m", "grace": "5s"}
POINTS, TIMES = blobs(1200), START + 250 * np.arange(1200)
LATER = int(TIMES[-1]) + 10 * MINUTE


def send(deployment, rows=slice(None), keys=None, partitions=3):
    """In turn to each partition, as a producer without Kafka keys may."""
    places = [row % partitions for row in range(len(POINTS))][rows]
    deployment.send(map(event, POINTS[rows], TIMES[rows], (keys or [None] * len(POINTS))[rows]), partition=places)


def as_json(rows):
    return [json.dumps({"x": x, "y": y, "time": int(at)}) for (x, y), at in zip(POINTS[rows], TIMES[rows], strict=True)]


def assert_counts(deployment, keys=None, results_before=0):
    expected = window_counts(keys or [None] * len(TIMES), TIMES, 2 * MINUTE, MINUTE)

    def found():
        counts = published_counts(deployment.results()[results_before:])
        return len(counts) >= len(expected) and counts

    assert deployment.wait_for(found, "every window") == expected


@pytest.mark.parametrize("keys", [None, [f"key-{row % 7}" for row in range(1200)]], ids=["no keys", "spread keys"])
def test_every_window_has_its_count_and_true_bounds(deploy, keys, monkeypatch):
    monkeypatch.setattr(exchange, "_PIECE_BYTES", 1000)
    deployment = deploy(3, **MERGE, key=keys and "key", scale="none")
    send(deployment, keys=keys)
    close_windows(deployment, LATER)
    service = deployment.start_thread()
    assert_counts(deployment, keys)
    for result in deployment.results():
        inside = (result["window_start"] <= TIMES) & (result["window_end"] > TIMES)
        if result["count"]:
            points = POINTS[inside & (np.array(keys or None) == result["key"])]
            centers = np.array([list(center["position"].values()) for center in result["centers"]])
            cost = np.linalg.norm(points[:, None] - centers, axis=2).min(axis=1).mean()
            assert result["optimum_lower"] <= cost <= result["cost_upper"] * (1 + 1e-9)
    assert deployment.read(deployment.topic("dead-letters")) == []
    deployment.wait_for(lambda: service.metric("tuples_total") > len(POINTS))


def test_an_idle_partition_holds_nothing_and_its_old_tuples_are_late(deploy):
    deployment = deploy(3, **MERGE, idle_after="500ms", preview_after="200ms")
    deployment.send(map(event, POINTS, TIMES), partition=1)
    deployment.start_thread()
    assert [result["count"] for result in deployment.results(4)] == [240, 480, 480, 480]
    deployment.wait_for(lambda: any(not decode(one)["final"] for one in deployment.read(deployment.topic("centers"))))
    deployment.send([late := event((0, 0), START)], partition=0)
    [letter] = deployment.read(deployment.topic("dead-letters"), 1)
    assert (letter.value(), facts(letter)["reason"]) == (late, "late")


def test_a_shard_with_too_few_messages_to_settle_the_schema_takes_anothers(deploy):
    deployment = deploy(2, **MERGE, format="json", idle_after="500ms")
    deployment.send(as_json(slice(1)), partition=0)
    deployment.send(as_json(slice(1, None)), partition=1)
    deployment.start_thread()
    assert [result["count"] for result in deployment.results(4)] == [240, 480, 480, 480]


def test_a_shard_that_is_far_ahead_waits_and_nothing_is_lost(deploy, monkeypatch):
    must_wait, answers = Relay.must_wait, set()
    monkeypatch.setattr(Relay, "must_wait", lambda relay: answers.add(must_wait(relay)) or must_wait(relay))
    monkeypatch.setattr(relay, "_SHARE_SENT_AHEAD", 1e-6)
    deployment = deploy(2, **MERGE)
    service = deployment.start_thread()

    def send_to(partition, rows):
        deployment.send(map(event, POINTS[rows], TIMES[rows]), partition=partition, timestamp=TIMES[rows].tolist())

    send_to(0, slice(0, 1000, 2))
    deployment.wait_for(lambda: True in answers)
    send_to(0, slice(1000, None, 2))
    send_to(1, slice(1, 100, 2))
    deployment.wait_until_read({1: 50})
    assert service.metric("tuples_total") <= 550
    send_to(1, slice(101, None, 2))
    close_windows(deployment, LATER)
    assert_counts(deployment)


def test_when_a_silent_stream_wakes_the_first_partition_does_not_run_ahead(deploy):
    deployment = deploy(2, **MERGE, idle_after="3s")
    deployment.start_thread()
    for partition in (1, 0):
        deployment.send(map(event, POINTS[partition:200:2], TIMES[partition:200:2]), partition=partition)
    deployment.wait_until_read()
    time.sleep(3.5)
    for partition in (0, 1):
        deployment.send(map(event, POINTS[200 + partition :: 2], TIMES[200 + partition :: 2]), partition=partition)
        time.sleep(0.4)
    close_windows(deployment, LATER)
    assert_counts(deployment)


def test_after_a_seed_a_nearly_empty_partition_holds_nothing(deploy, tmp_path):
    model = StreamingKMedian(k=3, features="x,y", window="2m", step="1m", grace="5s")
    model.update(POINTS[:200], time=TIMES[:200])
    model.save(tmp_path / "seed")
    deployment = deploy(3, **MERGE, format="json", idle_after="500ms", seed=tmp_path / "seed")
    deployment.send(as_json(slice(200, 201)), partition=2, timestamp=int(TIMES[200]))
    deployment.send(as_json(slice(201, None)), partition=1, timestamp=TIMES[201:].tolist())
    deployment.start_thread()
    assert [result["count"] for result in deployment.results(4)] == [240, 480, 480, 480]


def test_partitions_are_added_with_no_reset_and_a_restart_loses_nothing(deploy):
    deployment = deploy(2, **MERGE)
    send(deployment, slice(600), partitions=2)
    service = deployment.start_thread()
    deployment.wait_until_read()
    service.stop()
    deployment.add_partitions(5)
    send(deployment, slice(600, None), partitions=5)
    close_windows(deployment, LATER)
    deployment.start_thread()
    assert_counts(deployment)


def test_panes_from_before_a_reset_do_not_count(deploy, brokers):
    deployment = deploy(3, **MERGE)
    deployment.create(deployment.topic("state"), 2, cleanup_policy="compact")
    send(deployment)
    close_windows(deployment, LATER)
    service = deployment.start_thread()
    before = len(deployment.results(7))
    service.stop()
    deployment.wait_until_stopped()
    main(["reset", "--yes", "--scale-out", "--merge", *to_flags({"brokers": brokers, "name": deployment.name})])
    assert len(deployment.partitions(deployment.topic("state"))) == 2
    deployment.start_thread()
    assert_counts(deployment, results_before=before)


def test_panes_that_expire_unread_are_a_gap(deploy, monkeypatch):
    deployment = deploy(2, **MERGE)
    send(deployment, slice(600), partitions=2)
    with monkeypatch.context() as patch:
        patch.setattr(exchange.Exchange, "letters", lambda _: iter(()))
        service = deployment.start_thread()
        deployment.wait_until_read()
        service.stop()
    for done in deployment.admin.delete_records([TopicPartition(deployment.topic("panes"), 0, -1)]).values():
        done.result(60)
    send(deployment, slice(600, None), partitions=2)
    with pytest.raises(InputError, match=r"panes that shard \d sent.*--accept-gap"):
        deployment.start_thread().wait()


def test_a_seed_goes_to_the_shards_that_own_its_keys(deploy, tmp_path):
    keys = [f"key-{row % 7}" for row in range(1200)]
    model = StreamingKMedian(k=3, features="x,y", window="2m", step="1m", grace="5s")
    assert model.update(POINTS[:200], time=TIMES[:200], key=keys[:200]) == []
    model.save(tmp_path / "seed")
    deployment = deploy(3, **MERGE, key="key", seed=tmp_path / "seed")
    send(deployment, slice(200, None), keys)
    close_windows(deployment, LATER)
    deployment.start_thread()
    assert_counts(deployment, keys)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"scale_out": False}, "needs --scale-out"),
        ({"window": 100, "step": 10}, "needs time windows"),
        ({"engines": "kmedian,hotspots"}, "kmedian engine only"),
        ({"merge": False, "seed": "model"}, "needs the producers' --partitioner"),
        ({"score_topic": "scores"}, "cannot score"),
        ({"features": "x,y", "fill": "x=last"}, "cannot fill"),
    ],
)
def test_what_it_cannot_do_is_refused_at_the_start(change, cause):
    with pytest.raises(SettingsError, match=cause):
        service_job(load_settings(None, {}, MERGE | change))
