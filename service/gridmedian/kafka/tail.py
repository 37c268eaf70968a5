"""Reading a topic's committed messages from one moment: on into the future, and back through the past."""

import time
from collections.abc import Callable, Generator
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, TopicPartition

from gridmedian.errors import UnavailableError
from gridmedian.kafka.clients import translate, translated
from gridmedian.kafka.cluster import REQUEST_SECONDS, Cluster

# Few, so that a thread that reads them holds up no other for long.
_AT_A_TIME = 50
_WAIT_SECONDS = 0.02
_FIRST_STRETCH, _LONGEST_STRETCH = 200, 20_000
_PARTITION_CHECK_SECONDS = 10


def forwards(
    cluster: Cluster, topic: str, offsets: dict[int, int], may_wait: Callable[[], bool] = lambda: True
) -> Generator[list[Message], None, None]:
    """For ever, with an empty list many times a second. Partitions that are added later are read whole."""
    known, checked_at = set(offsets), time.monotonic()
    with closing(cluster.clients.consumer()) as consumer:
        consumer.assign([TopicPartition(topic, partition, offset) for partition, offset in offsets.items()])
        while True:
            messages = (
                consumer.consume(_AT_A_TIME, _WAIT_SECONDS) if may_wait() else consumer.consume(_LONGEST_STRETCH, 0)
            )
            if error := next(filter(None, map(Message.error, messages)), None):
                raise translate(error, f"read topic {topic}")
            yield messages
            if time.monotonic() > checked_at + _PARTITION_CHECK_SECONDS:
                checked_at, added = time.monotonic(), _partitions(cluster, topic) - known
                consumer.incremental_assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in added])
                known |= added


def _partitions(cluster: Cluster, topic: str) -> set[int]:
    try:
        return set(range(cluster.partition_count(topic)))
    except UnavailableError:  # The consumer waits out an outage by itself.
        return set()


def backwards(cluster: Cluster, topic: str, ends: dict[int, int]) -> Generator[list[Message], None, None]:
    """Those before `ends`, in ever longer stretches. Each partition's come newest first."""
    firsts, ends, length = cluster.offsets(topic, ends, latest=False), dict(ends), _FIRST_STRETCH
    with closing(cluster.clients.consumer({"fetch.wait.max.ms": 10}, report_ends=True)) as consumer:
        while left := [number for number, end in ends.items() if end > firsts[number]]:
            each = max(length // len(left), _FIRST_STRETCH)
            stretches = {number: range(max(ends[number] - each, firsts[number]), ends[number]) for number in left}
            with translated(f"read topic {topic}"):
                messages = _read(consumer, topic, stretches)
            yield messages[::-1]
            ends |= {number: stretch.start for number, stretch in stretches.items()}
            length = min(4 * length, _LONGEST_STRETCH)


def _read(consumer: Consumer, topic: str, stretches: dict[int, range]) -> list[Message]:
    consumer.assign([TopicPartition(topic, number, stretch.start) for number, stretch in stretches.items()])
    found, stops = [], {number: stretch.stop for number, stretch in stretches.items()}
    deadline = time.monotonic() + 3 * REQUEST_SECONDS
    while stops:
        if time.monotonic() > deadline:
            raise UnavailableError(f"reading topic {topic} has stalled")
        for message in consumer.consume(_FIRST_STRETCH, _WAIT_SECONDS / 4):
            error, number, offset = message.error(), message.partition() or 0, message.offset() or 0
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise translate(error, f"read topic {topic}")
            if not error and offset < stops.get(number, 0):
                found.append(message)
            if number in stops and offset + (not error) >= stops[number]:
                consumer.incremental_unassign([TopicPartition(topic, number)])
                del stops[number]
    return found
