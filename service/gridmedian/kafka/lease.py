"""Who runs which shard: whoever the consumer group gives that partition of the state topic."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from confluent_kafka import OFFSET_END, Consumer, KafkaException, TopicPartition

from gridmedian.errors import GridmedianError, SettingsError
from gridmedian.kafka.clients import Clients, translate

# With group.protocol=consumer the broker decides these, and librdkafka refuses them.
_CLASSIC_GROUP = {
    "partition.assignment.strategy": "cooperative-sticky",
    # The least that brokers allow by default. It is most of the time that a takeover after a crash takes.
    "session.timeout.ms": 6000,
    "heartbeat.interval.ms": 500,
}
_GROUP = {
    "coordinator.query.interval.ms": 1000,
    # A broker that has yet to hear of a new state topic would otherwise be believed for five minutes.
    "topic.metadata.refresh.interval.ms": 10_000,
}
# After this, a hung replica's shards go to a standby.
_POLL_INTERVAL_MS = 30_000
# A report made during a rebalance is lost.
_REPEAT_REPORT_SECONDS = 5.0
_COMMITS = "gridmedian commit "


def commits_shown(offsets: Iterable[TopicPartition]) -> int:
    """The latest commit that a group's offsets were reported after. Offsets that someone else set show none."""
    notes = (place.metadata or "" for place in offsets)
    return max((int(note.removeprefix(_COMMITS)) for note in notes if note.startswith(_COMMITS)), default=0)


def _membership(clients: Clients) -> dict[str, object]:
    classic = _CLASSIC_GROUP if clients.group_protocol == "classic" else {}
    return {**_GROUP, **classic, "max.poll.interval.ms": clients.longest(_POLL_INTERVAL_MS, "session.timeout.ms")}


class Lease:
    """Polled by its own thread, so that a long restore or solve does not lose it.

    It decides only who tries. What keeps two holders from both publishing is the transactional id.
    """

    def __init__(self, clients: Clients, is_alive: Callable[[], bool]) -> None:
        self.shards: frozenset[int] = frozenset()
        self.joined = False
        self.failure: GridmedianError | None = None
        self._settings, self._is_alive = clients.settings, is_alive
        self._is_classic = clients.group_protocol == "classic"
        self._consumer = clients.consumer(_membership(clients))
        self._progress: dict[int, tuple[int, int]] = {}
        self._reported: dict[int, tuple[int, float]] = {}
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._hold, name="lease", daemon=True)
        self._thread.start()

    def report(self, offsets: dict[int, int], commits: int) -> None:
        """Show input offsets as the group's: for lag monitors, and as a witness that there is state."""
        now = time.monotonic()
        for partition, offset in offsets.items():
            reported, at = self._reported.get(partition, (None, now))
            if reported != commits or now - at >= _REPEAT_REPORT_SECONDS:
                self._reported[partition] = commits, now
                self._progress = self._progress | {partition: (offset, commits)}

    def leave(self) -> None:
        self._leaving.set()
        self._thread.join(2)  # Without a broker, leaving waits for ever, and the session expires anyway.

    def _hold(self) -> None:
        try:
            self._stay_in_group()
        except KafkaException as error:
            # A replica that went on outside the group would fence the rightful owner without end.
            self.failure = translate(error.args[0], f"stay in group {self._settings.name}")

    def _stay_in_group(self) -> None:
        consumer, state = self._consumer, self._settings.state
        as_outsider = consumer.consumer_group_metadata()
        consumer.subscribe([state], on_assign=self._gain, on_revoke=self._lose, on_lost=self._lapse)
        while not self._leaving.is_set():
            if not self._is_alive():
                # Not polling hands the shards of a hung replica to a standby.
                self._leaving.wait(1)
                continue
            message = consumer.poll(0.05)
            if message is not None and (error := message.error()):
                failure = translate(error, f"join group {self._settings.name}")
                self.failure = failure if isinstance(failure, SettingsError) or error.fatal() else self.failure
            if not (self.joined or self._is_classic):
                # The new protocol does not tell a standby of its empty assignment. It does give it an epoch.
                self.joined = consumer.consumer_group_metadata() != as_outsider
            self._show_progress(wait=False)
        self._show_progress(wait=True)
        consumer.close()

    def _show_progress(self, wait: bool) -> None:
        offsets, self._progress = self._progress, {}
        places = [
            TopicPartition(self._settings.events, partition, offset, f"{_COMMITS}{commits}")
            for partition, (offset, commits) in offsets.items()
        ]
        if places:
            with suppress(KafkaException):
                self._consumer.commit(offsets=places, asynchronous=not wait)  # type: ignore[call-overload]

    def _gain(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        at_end = [TopicPartition(place.topic, place.partition, OFFSET_END) for place in partitions]
        consumer.incremental_assign(at_end)
        consumer.pause(at_end)
        self.shards |= {place.partition for place in partitions}
        self.joined = True

    def _lose(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self.shards -= {place.partition for place in partitions}

    def _lapse(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._lose(consumer, partitions)
        self.joined = False
