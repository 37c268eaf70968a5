"""A shard per partition never gives partial results silently. The chaos test moves shards between replicas."""

from itertools import count

import pytest
from confluent_kafka import Producer, consistent, fnv1a, murmur2

from gridmedian.cli.main import main
from gridmedian.errors import SettingsError
from tests.service.harness import event, facts, to_flags
from tests.service.streams import blobs, key_on, library_records

pytestmark = pytest.mark.broker

POINTS = blobs(300)


def by_key(records):
    return sorted(records, key=lambda record: record["key"])


def test_a_key_on_the_wrong_partition_is_rejected_with_that_cause(deploy):
    deployment, (first, second) = (
        deploy(2, scale_out=True, partitioner="murmur2", window=100),
        (key_on(n, 2) for n in range(2)),
    )
    deployment.send(map(event, POINTS[:200]), key=[first, second] * 100)
    deployment.send(map(event, POINTS[200:]), key=first, partition=1)
    deployment.start_thread()
    deployment.wait_until_read()
    assert by_key(deployment.results()) == by_key(library_records(POINTS[:200], key=[first, second] * 100, window=100))
    letters = list(map(facts, deployment.read(deployment.topic("dead-letters"))))
    assert [letter["reason"] for letter in letters] == ["wrong_partition"] * 100
    assert letters[0]["detail"] == "it is on partition 1, but --partitioner murmur2 puts its key on partition 0"


@pytest.mark.parametrize("theirs", ["consistent_random", "fnv1a_random"])
def test_other_partitioners_need_not_be_named(deploy, theirs):
    deployment, keys = deploy(3, scale_out=True, window=10), [f"é{n}" for n in range(30)] * 10
    deployment.producer = Producer(deployment.client | {"partitioner": theirs, "enable.idempotence": True})
    deployment.send(map(event, POINTS), key=keys)
    deployment.start_thread()
    assert by_key(deployment.results(30)) == by_key(library_records(POINTS, key=keys, window=10))


def key_with_two_homes():
    """Java's partitioner puts it on partition 0 of 2, and librdkafka's on 1, so each shard alone sees no fault."""
    keys = (f"key-{n}".encode() for n in count())
    return next(key for key in keys if (murmur2(key, 2), fnv1a(key, 2), consistent(key, 2)) == (0, 0, 1))


def test_a_key_that_is_spread_stops_the_first_start_before_any_commit(deploy):
    deployment = deploy(2, scale_out=True, window=100)
    deployment.send(map(event, POINTS), key=key_with_two_homes(), partition=[0, 1] * 150)
    with pytest.raises(SettingsError, match=r"keys are spread.*--merge"):
        deployment.start_thread().wait()
    assert not any(deployment.ends(deployment.topic(name))[0] for name in ("state", "centers", "dead-letters"))


def test_a_key_that_is_spread_later_is_noticed_by_another_process(deploy):
    deployment, key = deploy(2, scale_out=True, window=100), key_with_two_homes()
    deployment.send(map(event, POINTS[:100]), key=key, partition=0)
    first = deployment.start_thread()
    deployment.wait_until_read({0: 100})
    first.stop()
    deployment.send(map(event, POINTS[100:]), key=key, partition=1)
    for _ in range(2):  # A supervisor would start it again.
        with pytest.raises(SettingsError, match=r"keys are spread.*--merge"):
            deployment.start_thread().wait()
    assert len(deployment.results()) == 1 and deployment.read(deployment.topic("dead-letters")) == []

    deployment.start_thread(partitioner="murmur2")
    assert len(deployment.read(deployment.topic("dead-letters"), 200)) == 200


def test_a_partition_of_heartbeats_alone_stops_no_other_shard(deploy):
    deployment, key = deploy(2, scale_out=True, window=100), key_on(0, 2)
    deployment.send([b"ping"] * 1200, partition=1)
    service = deployment.start_thread()
    deployment.wait_for(lambda: service.metric("rejects_total") >= 1000)
    assert deployment.read(deployment.topic("dead-letters")) == []
    deployment.send(map(event, POINTS), key=key)
    deployment.wait_until_read()
    assert deployment.results() == library_records(POINTS, key=key, window=100)
    assert len(deployment.read(deployment.topic("dead-letters"))) == 1200


def test_junk_on_every_partition_means_wrong_settings(deploy):
    deployment = deploy(2, scale_out=True)
    deployment.send([b"{}"] * 2400, partition=[0, 1] * 1200)
    with pytest.raises(SettingsError, match="all rejected"):
        deployment.start_thread().wait()


def test_a_changed_partition_count_stops_the_service_until_a_reset(deploy, brokers):
    deployment, key = deploy(2, scale_out=True, window=100), key_on(0, 2)
    deployment.send(map(event, POINTS[:150]), key=key)
    service = deployment.start_thread()
    deployment.results(1)
    deployment.add_partitions(3)
    deployment.send(map(event, POINTS[150:]), key=key, partition=0)
    for replica in (lambda: service, deployment.start_thread):
        with pytest.raises(SettingsError, match=r"is for 2 shard.*3 partitions.*gridmedian reset"):
            replica().wait()
    assert len(deployment.results()) == 1

    deployment.wait_until_stopped()
    main(["reset", "--yes", "--scale-out", *to_flags({"brokers": brokers, "name": deployment.name})])
    service = deployment.start_thread(**{"from": "latest"})
    deployment.wait_for(lambda: service.metric("shards_owned") == 3)
    deployment.send(map(event, POINTS[:100]), key=key_on(2, 3), partition=2)
    assert deployment.results(2)[-1]["key"] == key_on(2, 3)
