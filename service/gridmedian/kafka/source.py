"""A shard's input: assigned partitions, merged by Kafka timestamp."""

import math
from collections import deque
from dataclasses import dataclass, field
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np
from confluent_kafka import KafkaError, Message, TopicPartition

from gridmedian.arrays import Ints
from gridmedian.errors import UnavailableError
from gridmedian.kafka.clients import Clients, translate, translated

# Small batches stay in the processor's cache, but each key in a batch has a cost of its own.
_BATCH_MESSAGES, _MESSAGES_PER_KEY, _MOST_MESSAGES = 4096, 128, 65_536
_BATCH_BYTES = 2 << 20
_BACKLOG_POLLS = 8
_PAUSE_MESSAGES = 200_000
_PAUSE_BYTES = 64 << 20


@dataclass(frozen=True, slots=True)
class Place:
    """Where in a partition to go on from."""

    offset: int
    item: int = 0
    """How many tuples of that message are done."""
    epoch: int = -1
    """The latest leader epoch among the records before it, if known."""


@dataclass(slots=True)
class Fetched:
    """Messages, partition by partition and in offset order."""

    messages: list[Any]
    values: list[bytes | None]
    partitions: Ints | None = None
    """Per message, where the shard has several."""
    stamps: Ints | None = None
    """Kafka timestamps, if they were read; -1 for none."""
    order: Ints | None = None
    """Sorting by this, stably, gives stream order."""
    ends: dict[int, Place] = field(default_factory=dict)
    """Per partition, the place after them."""

    def followed_by(self, later: "Fetched") -> "Fetched":
        columns = zip(
            (self.partitions, self.stamps, self.order), (later.partitions, later.stamps, later.order), strict=True
        )
        partitions, stamps, order = (a if a is None or b is None else np.concatenate((a, b)) for a, b in columns)
        return Fetched(
            self.messages + later.messages, self.values + later.values, partitions, stamps, order, later.ends
        )


@dataclass(slots=True)
class _Run:
    messages: list[Any]
    values: list[bytes | None]
    stamps: Ints
    order: Ints
    """The running maximum of the partition's stamps, so that sorting keeps offset order."""
    message_bytes: int


@dataclass(slots=True)
class _Partition:
    fetched: int
    """The offset after the last that the client has handed over."""
    end: int
    epoch: int
    runs: deque[_Run] = field(default_factory=deque)
    latest: int = -1
    paused: bool = False


class Source:
    def __init__(
        self, clients: Clients, topic: str, places: dict[int, Place], ends: dict[int, int], need_stamps: bool
    ) -> None:
        self._topic, self._need_stamps = topic, need_stamps
        self._partitions = {number: _Partition(at.offset, ends[number], at.epoch) for number, at in places.items()}
        self._consumer = clients.consumer()
        self._consumer.assign([TopicPartition(self._topic, number, at.offset) for number, at in places.items()])
        self._message_bytes = _BATCH_BYTES // 64  # until some have been seen
        self._is_behind = False
        """Whether the last poll left messages that it could have merged."""
        self.backlog = False
        """Whether much more is waiting than the last poll took."""

    def close(self) -> None:
        self._consumer.close()

    def lagging(self) -> set[int]:
        """The partitions with messages that are known to exist and have not been returned."""
        return {number for number, own in self._partitions.items() if own.runs or own.fetched < own.end}

    def ends(self) -> dict[int, int]:
        self._refresh_positions()
        return {number: own.end for number, own in self._partitions.items()}

    def poll(self, timeout: float, keys: int, most_messages: int, most_bytes: int) -> Fetched:
        wanted = min(max(_BATCH_MESSAGES, _MESSAGES_PER_KEY * keys), _MOST_MESSAGES)
        most_bytes = min(most_bytes, wanted * _BATCH_BYTES // _BATCH_MESSAGES)
        wanted = max(min(wanted, most_messages, most_bytes // self._message_bytes), 1)
        with translated(f"read topic {self._topic}"):
            messages = self._consumer.consume(wanted, 0 if self._is_behind else timeout)
            if any(map(Message.error, messages)):
                raise self._failure(next(filter(None, map(Message.error, messages))))
            self._refresh_positions()
            unfetched = sum(own.end - own.fetched for own in self._partitions.values())
            self.backlog = 0 < _BACKLOG_POLLS * len(messages) < unfetched
            values = list(map(Message.value, messages))
            if sample := values[:: 1 + len(values) // 16]:
                self._message_bytes = 1 + sum(map(len, filter(None, sample))) // len(sample)
            if len(self._partitions) == 1:
                ends = {number: Place(own.fetched, epoch=own.epoch) for number, own in self._partitions.items()}
                return Fetched(messages, values, stamps=_stamps(messages) if self._need_stamps else None, ends=ends)
            self._enqueue(messages, values)
            merged = self._release(wanted)
            self.backlog |= self._is_behind
            self._pause_those_ahead()
            return merged

    def _failure(self, error: KafkaError) -> Exception:
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            # Opening the shard again finds the gap and says what to do.
            return UnavailableError(f"an offset of topic {self._topic} is out of range")
        return translate(error, f"read topic {self._topic}")

    def _refresh_positions(self) -> None:
        # The client's position, unlike the last message's offset, passes transaction markers.
        for place in self._consumer.position([TopicPartition(self._topic, number) for number in self._partitions]):
            own = self._partitions[place.partition]
            own.fetched, own.epoch = max(own.fetched, place.offset), max(own.epoch, _epoch(place))
            own.end = max(own.end, self._consumer.get_watermark_offsets(place, cached=True)[1])

    def _enqueue(self, messages: list[Any], values: list[bytes | None]) -> None:
        if not messages:
            return
        numbers, stamps = (
            np.fromiter(map(Message.partition, messages), np.int64, len(messages)),
            _stamps(messages),
        )
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(messages)]):
            own, own_values = self._partitions[int(numbers[start])], values[start:stop]
            order = np.maximum(np.maximum.accumulate(stamps[start:stop]), own.latest)
            own.latest = int(order[-1])
            own.runs.append(_Run(messages[start:stop], own_values, stamps[start:stop], order, self._message_bytes))

    def _release(self, most: int) -> Fetched:
        """What no message still to be fetched can come before, and at most `most` of each partition."""
        frontier = min((own.latest for own in self._partitions.values() if own.fetched < own.end), default=math.inf)
        cut = min(_order_after(own.runs, most) for own in self._partitions.values())
        self._is_behind, frontier = cut <= frontier and cut < math.inf, min(frontier, cut)
        merged, numbers, stamps, orders = Fetched([], []), [], [], []
        for number, own in self._partitions.items():
            room = most
            while room and own.runs and own.runs[0].order[0] <= frontier:
                run = own.runs.popleft()
                count = len(run.order) if run.order[-1] <= frontier else int(run.order.searchsorted(frontier, "right"))
                count = min(count, room)
                room -= count
                if count < len(run.order):
                    rest = run.messages[count:], run.values[count:], run.stamps[count:], run.order[count:]
                    own.runs.appendleft(_Run(*rest, run.message_bytes))
                    del run.messages[count:], run.values[count:]
                merged.messages += run.messages
                merged.values += run.values
                numbers.append(np.full(count, number))
                stamps.append(run.stamps[:count])
                orders.append(run.order[:count])
            merged.ends[number] = Place(own.runs[0].messages[0].offset() if own.runs else own.fetched, epoch=own.epoch)
        if numbers:
            merged.partitions, merged.stamps, merged.order = map(np.concatenate, (numbers, stamps, orders))
        return merged

    def _pause_those_ahead(self) -> None:
        share = max(len(self._partitions) / 4, 1)
        for number, own in self._partitions.items():
            count = sum(len(run.messages) for run in own.runs)
            size = sum(len(run.messages) * run.message_bytes for run in own.runs)
            load = share * max(count / _PAUSE_MESSAGES, size / _PAUSE_BYTES)
            if own.paused != (paused := load > (0.25 if own.paused else 1)):
                (self._consumer.pause if paused else self._consumer.resume)([TopicPartition(self._topic, number)])
                own.paused = paused


def _order_after(runs: deque[_Run], count: int) -> float:
    """Of the message that follows the first `count`."""
    for run in runs:
        if count < len(run.order):
            return int(run.order[count])
        count -= len(run.order)
    return math.inf


def _epoch(place: TopicPartition) -> int:
    return -1 if place.leader_epoch is None else place.leader_epoch


def _stamps(messages: list[Any]) -> Ints:
    return np.fromiter(map(itemgetter(1), map(Message.timestamp, messages)), np.int64, len(messages))
