"""Topic administration and whole-partition reads: all that the demo's embedded broker cannot do."""

import logging
import time
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import ClusterMetadata, ConfigResource, NewTopic, OffsetSpec

from gridmedian.errors import SettingsError, UnavailableError
from gridmedian.kafka.clients import SIGN_IN_FAILURES, Clients, translate, translated
from gridmedian.kafka.settings import moment_of

CONNECT_SECONDS = 10
REQUEST_SECONDS = 5
_BROKERS_DEFAULT, _USUAL_REPLICAS = -1, 3
# A state record can be 128 KiB, and these are in memory beside those already read.
_RECORDS_AT_A_TIME = 200
# Enough to hold a record, where transaction markers lie between them.
_PROBED_OFFSETS = 8
_NOT_THE_CAUSE = (KafkaError._ALL_BROKERS_DOWN, KafkaError._TIMED_OUT)
# A topic's other settings are tuning.
_ESSENTIAL = "cleanup.policy"
_SETTING_REFUSED = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST)
log = logging.getLogger(__name__)


class _Causes:
    """What the client has reported of its connections. A request itself fails only with "transport failure"."""

    def __init__(self) -> None:
        self.latest: KafkaError | None = None
        self.sign_in: KafkaError | None = None

    def note(self, error: KafkaError) -> None:
        if error.code() in SIGN_IN_FAILURES:
            # The first is the cause: with no token, each connection then fails too.
            self.sign_in = self.sign_in or error
        elif error.code() not in _NOT_THE_CAUSE:
            self.latest = error


class Cluster:
    def __init__(self, clients: Clients) -> None:
        self.clients = clients
        self._causes = _Causes()
        self._admin = clients.admin(self._causes.note)

    def connect(self) -> None:
        """Fail in one line, and quickly if the credentials are wrong, unless a broker answers."""
        deadline, doing = (
            time.monotonic() + CONNECT_SECONDS,
            f"reach Kafka at {self.clients.settings.brokers}",
        )
        while True:
            try:
                self._admin.list_topics(self.clients.settings.events, timeout=1)
                return
            except KafkaException as error:
                self._admin.poll(0)
                failure = translate(self._causes.latest or error.args[0], doing)
            if refusal := self._causes.sign_in:
                failure = SettingsError(f"cannot sign in to Kafka at {self.clients.settings.brokers}: {refusal.str()}")
            if isinstance(failure, SettingsError) or time.monotonic() > deadline:
                raise type(failure)(self.clients.redact(str(failure)))

    def partition_count(self, topic: str) -> int:
        """0 if there is no such topic."""
        return len(self._metadata(topic).topics[topic].partitions)

    def _metadata(self, topic: str) -> ClusterMetadata:
        self._admin.poll(0)
        with translated(f"look up topic {topic}"):
            try:
                metadata = self._admin.list_topics(topic, timeout=REQUEST_SECONDS)
            except KafkaException as failure:
                self._admin.poll(0)
                raise KafkaException(self._causes.sign_in or failure.args[0]) from None
            self._causes.sign_in = None
            if (error := metadata.topics[topic].error) and error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise KafkaException(error)
        return metadata

    def topic_id(self, topic: str) -> str:
        """Tells a topic from an earlier one of the same name."""
        with translated(f"describe topic {topic}"):
            futures = self._admin.describe_topics(TopicCollection([topic]), request_timeout=REQUEST_SECONDS)
            return str(futures[topic].result().topic_id)

    def ensure(self, topic: str, partitions: int, config: dict[str, str] | None = None, like: str = "") -> int:
        """Create the topic unless it exists, as well replicated as topic `like`. Returns its number of partitions.

        Of `config`, all but cleanup.policy is left out if the cluster refuses it, as managed ones do.
        """
        if count := self.partition_count(topic):
            return count
        replicas = self._replicas_like(like) if like else _BROKERS_DEFAULT
        try:
            self._create(topic, partitions, replicas, config or {})
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise translate(error.args[0], f"create the missing topic {topic}") from None
        return self.await_partitions(topic, exist=True)

    def _create(self, topic: str, partitions: int, replicas: int, config: dict[str, str]) -> None:
        def request(settings: dict[str, str], validate_only: bool) -> None:
            new, seconds = NewTopic(topic, partitions, replicas, config=settings), 2 * REQUEST_SECONDS
            self._admin.create_topics([new], validate_only=validate_only, request_timeout=seconds)[topic].result()

        allowed = _allowed_part(config, lambda settings: request(settings, validate_only=True))
        request(allowed, validate_only=False)
        if refused := sorted(config.keys() - allowed.keys()):
            log.warning(
                "created a topic without the tuning that the cluster refuses",
                extra={"topic": topic, "refused": refused},
            )

    def _replicas_like(self, topic: str) -> int:
        """As many as it has. Two would become three, since brokers often want two in sync while one is down."""
        metadata = self._metadata(topic)
        replicas = max((len(own.replicas) for own in metadata.topics[topic].partitions.values()), default=1)
        return max(replicas, min(len(metadata.brokers), _USUAL_REPLICAS)) if replicas > 1 else _BROKERS_DEFAULT

    def delete(self, topic: str) -> None:
        with translated(f"delete topic {topic}"):
            self._admin.delete_topics([topic], request_timeout=2 * REQUEST_SECONDS)[topic].result()
        self.await_partitions(topic, exist=False)

    def await_partitions(self, topic: str, exist: bool) -> int:
        """Brokers hear of a change a moment after the controller has made it."""
        for _ in range(200):
            if bool(count := self.partition_count(topic)) == exist:
                return count
            time.sleep(0.05)
        raise UnavailableError(f"topic {topic} has not {'appeared' if exist else 'gone'}")

    def cleanup_policy(self, topic: str) -> str:
        resource = ConfigResource(ConfigResource.Type.TOPIC, topic)
        with translated(f"read the settings of topic {topic}"):
            configs = self._admin.describe_configs([resource], request_timeout=REQUEST_SECONDS)[resource].result()
        return str(configs["cleanup.policy"].value)

    def offsets(self, topic: str, partitions: Iterable[int], latest: bool, committed: bool = False) -> dict[int, int]:
        """First or end offsets. An end is past open transactions, unless `committed`."""
        return self._list_offsets(
            topic, partitions, OffsetSpec.latest() if latest else OffsetSpec.earliest(), committed
        )

    def offsets_from(self, topic: str, partitions: Collection[int], start: str, zone: str | None) -> dict[int, int]:
        """Where `--from` says to begin."""
        if start in ("earliest", "latest"):
            return self.offsets(topic, partitions, latest=start == "latest", committed=True)
        # The ends come first, or a record that came between the two requests would be passed over.
        ends = self.offsets(topic, partitions, latest=True, committed=True)
        found = self._list_offsets(topic, partitions, OffsetSpec.for_timestamp(max(moment_of(start, zone), 0)), True)
        return {partition: ends[partition] if offset < 0 else offset for partition, offset in found.items()}

    def _list_offsets(self, topic: str, partitions: Iterable[int], spec: OffsetSpec, committed: bool) -> dict[int, int]:
        level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        # The request carries the leader epoch that the client last heard of, and its failure refreshes nothing.
        self.partition_count(topic)
        with translated(f"read the offsets of topic {topic}"):
            request = {TopicPartition(topic, partition): spec for partition in partitions}
            futures = self._admin.list_offsets(request, isolation_level=level, request_timeout=REQUEST_SECONDS)
            return {place.partition: future.result().offset for place, future in futures.items()}

    def group_offsets(self, topic: str) -> list[TopicPartition]:
        """Those that the service's group has in this topic."""
        places = [TopicPartition(topic, partition) for partition in range(self.partition_count(topic))]
        if not places:
            return []
        # Not through the admin client, which crashes the process if the group's coordinator has just moved.
        with closing(self.clients.consumer()) as consumer, translated(f"read the group's offsets in topic {topic}"):
            consumer.list_topics(topic, timeout=REQUEST_SECONDS)  # With a connection, it finds the coordinator sooner.
            found = consumer.committed(places, timeout=REQUEST_SECONDS)
            if error := next(filter(None, (place.error for place in found)), None):
                raise KafkaException(error)
        return [place for place in found if place.offset >= 0]

    def member_count(self, group: str) -> int:
        try:
            futures = self._admin.describe_consumer_groups([group], request_timeout=REQUEST_SECONDS)
            return len(futures[group].result().members)
        except KafkaException as error:
            if error.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND:
                return 0
            raise translate(error.args[0], f"describe group {group}") from None

    def read_compacted(self, topic: str, partition: int, keep_going: Callable[[], bool]) -> dict[bytes, bytes]:
        """The last committed value of every key."""
        # Under read_committed an open transaction looks like the end, and could hide committed records.
        first, end = (self.offsets(topic, [partition], latest)[partition] for latest in (False, True))
        return _latest(self._read(topic, partition, range(first, end), keep_going))

    def read_tail(self, topic: str, partition: int, count: int) -> dict[bytes, bytes]:
        """The same, of the last few offsets that are settled."""
        first, end = (self.offsets(topic, [partition], latest, committed=True)[partition] for latest in (False, True))
        return _latest(self._read(topic, partition, range(max(first, end - count), end)))

    def first_rewritten(self, topic: str, partition: int, offsets: range, epoch: int) -> int | None:
        """Where, among offsets that were read up to this leader epoch, the records of a later one begin.

        That happens when an unclean election cuts a log back, and it then grows again.
        """

        def is_rewritten(offset: int) -> bool:
            probed = range(max(offset + 1 - _PROBED_OFFSETS, offsets.start), offset + 1)
            return any((message.leader_epoch() or 0) > epoch for message in self._read(topic, partition, probed))

        if epoch < 0 or not offsets or not is_rewritten(offsets[-1]):
            return None
        return offsets[bisect_left(offsets, True, key=is_rewritten)]

    def _read(
        self, topic: str, partition: int, offsets: range, keep_going: Callable[[], bool] = lambda: True
    ) -> Iterator[Message]:
        if not offsets:
            return
        # A short wait at the end of the partition, so that closing is quick.
        consumer, position = self.clients.consumer({"fetch.wait.max.ms": 10}, report_ends=True), offsets.start
        with closing(consumer), translated(f"read topic {topic}"):
            consumer.assign([TopicPartition(topic, partition, position)])
            deadline = time.monotonic() + 3 * REQUEST_SECONDS
            while position < offsets.stop:
                if not keep_going() or time.monotonic() > deadline:
                    raise UnavailableError(f"reading topic {topic} stopped at offset {position} of {offsets.stop}")
                for message in consumer.consume(min(_RECORDS_AT_A_TIME, offsets.stop - position), 0.02):
                    deadline, offset = time.monotonic() + 3 * REQUEST_SECONDS, message.offset() or 0
                    if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF:
                        raise KafkaException(error)
                    position = offset if error else offset + 1
                    if not error and offset < offsets.stop:
                        yield message


def _allowed_part(config: dict[str, str], validate: Callable[[dict[str, str]], None]) -> dict[str, str]:
    """What is essential, and each other setting that the cluster takes beside those before it."""
    allowed = {name: value for name, value in config.items() if name == _ESSENTIAL}
    for name in sorted(config.keys() - allowed.keys()):
        try:
            validate(allowed | {name: config[name]})
            allowed[name] = config[name]
        except KafkaException as error:
            if error.args[0].code() not in _SETTING_REFUSED:
                raise
    return allowed


def _latest(messages: Iterable[Message]) -> dict[bytes, bytes]:
    records: dict[bytes, bytes] = {}
    for message in messages:
        if (key := message.key()) is None:
            continue
        if (value := message.value()) is None:
            records.pop(key, None)
        else:
            records[key] = value
    return records
