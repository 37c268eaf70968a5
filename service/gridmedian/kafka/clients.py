"""Kafka and registry clients with this project's settings, and their errors in its terms."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient
from pydantic import SecretStr

from gridmedian.errors import GridmedianError, SettingsError, UnavailableError
from gridmedian.ingest.messages.registry import Registry
from gridmedian.kafka.oauth import Tokens
from gridmedian.kafka.settings import KafkaParameters, read_secret

BY_KEY = -1
"""In place of a partition: let the partitioner choose."""
MAX_RECORD_BYTES = 8 << 20
# librdkafka's default. It checks this against the session timeout even in consumers that join no group.
_POLL_INTERVAL_MS = 300_000
_TRANSACTION_MS = 30_000
_WITHIN_A_TRANSACTION = ("socket.timeout.ms", "message.timeout.ms", "delivery.timeout.ms")
FETCHING = {
    # With the default of 1 s, a full prefetch queue stalls fetching for longer than it takes to drain it.
    "fetch.queue.backoff.ms": 2,
    "queued.min.messages": 15_000,
    "queued.max.messages.kbytes": 32_768,
    "fetch.wait.max.ms": 100,
    "fetch.error.backoff.ms": 100,
}
_PARTITIONERS = {"murmur2": "murmur2_random", "crc32": "consistent_random", "fnv1a": "fnv1a_random"}
_SECRET_NAME = re.compile(r"password|secret|passphrase|\.pem$|jaas|oauthbearer\.config")
SIGN_IN_FAILURES = (KafkaError._AUTHENTICATION, KafkaError.SASL_AUTHENTICATION_FAILED)
"""Final at the start. Later they may pass, as when a token has expired while its issuer is down."""
_WILL_NOT_PASS = {
    KafkaError._INVALID_ARG,
    KafkaError._BAD_COMPRESSION,
    KafkaError._NOT_IMPLEMENTED,
    KafkaError._UNSUPPORTED_FEATURE,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_RECORD,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.POLICY_VIOLATION,
}
Client = TypeVar("Client")


def translate(error: KafkaError, doing: str) -> GridmedianError:
    """UnavailableError if trying again may help, else SettingsError."""
    # Other TLS errors also come from a connection that broke during the handshake.
    distrusted = error.code() == KafkaError._SSL and "certificate verify failed" in error.str()
    kind = SettingsError if distrusted or error.code() in _WILL_NOT_PASS else UnavailableError
    return kind(f"cannot {doing}: {error.str()}")


@contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise translate(error.args[0], doing) from None


class Clients:
    """Each client gets, in rising order of say: defaults, the user's properties, and what must hold."""

    def __init__(self, settings: KafkaParameters) -> None:
        self.settings = settings
        self._properties = settings.client_properties()
        self._tokens = Tokens(settings.oauth_callback, self._properties) if settings.oauth_callback else None

    @property
    def group_protocol(self) -> str:
        """Never librdkafka's default, which is to change. Only `classic` lets a client choose its session timeout."""
        return self._properties.get("group.protocol", "classic").lower()

    def longest(self, least: int, *timeouts: str) -> int:
        """In milliseconds, for a timeout of ours that librdkafka wants no shorter than these of the user's."""
        given = (self._properties.get(name, "").strip() for name in timeouts)
        return max([least, *(int(text) for text in given if text.isdecimal())])

    def admin(self, on_error: Callable[[KafkaError], None]) -> AdminClient:
        return self._make(AdminClient, {}, {"error_cb": on_error})

    def consumer(self, defaults: dict[str, Any] | None = None, report_ends: bool = False) -> Consumer:
        fixed = {
            "group.id": self.settings.name,
            "group.protocol": self.group_protocol,
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            "enable.partition.eof": report_ends,
        }
        polling = {"max.poll.interval.ms": self.longest(_POLL_INTERVAL_MS, "session.timeout.ms")}
        return self._make(Consumer, FETCHING | polling | (defaults or {}), fixed)

    def producer(self, **fixed: Any) -> Producer:
        defaults = {"compression.type": "lz4", "message.max.bytes": MAX_RECORD_BYTES, "retry.backoff.ms": 10}
        if "transactional.id" in fixed:
            defaults |= {"transaction.timeout.ms": self.longest(_TRANSACTION_MS, *_WITHIN_A_TRANSACTION)}
        else:
            defaults |= {"message.timeout.ms": 60_000, "linger.ms": 10}
        fixed |= {"enable.idempotence": True, "partitioner": _PARTITIONERS[self.settings.partitioner or "murmur2"]}
        return self._make(Producer, defaults, fixed)

    def _make(
        self, kind: Callable[[dict[str, Any]], Client], defaults: dict[str, Any], fixed: dict[str, Any]
    ) -> Client:
        common = {
            "bootstrap.servers": self.settings.brokers,
            "client.id": self.settings.name,
            "allow.auto.create.topics": False,
            "reconnect.backoff.max.ms": 1000,
            "socket.nagle.disable": True,
            # Failures surface as errors, once each; librdkafka's own log would repeat them without end.
            "log_level": 7 if "debug" in self._properties else 0,
            "logger": logging.getLogger("librdkafka"),
        }
        if self._tokens:
            self._tokens.current()  # Fails with the cause, where the client would wait for 10 s and give none.
            common["oauth_cb"] = self._tokens.current
        try:
            return kind(common | defaults | self._properties | fixed)
        except KafkaException as error:
            if error.args[0].code() in SIGN_IN_FAILURES:
                raise translate(error.args[0], "sign in to Kafka") from None
            raise SettingsError(f"kafka: {self.redact(error.args[0].str())}") from None
        except (TypeError, ValueError) as error:  # Text was given for one of the Python client's callbacks.
            raise SettingsError(f"kafka: {self.redact(str(error))}") from None

    def redact(self, text: str) -> str:
        for name, value in self._properties.items():
            if value and _SECRET_NAME.search(name):
                text = text.replace(value, "[secret]")
        return self._tokens.redact(text) if self._tokens else text

    def registry(self) -> Registry | None:
        settings = self.settings
        if settings.registry is None:
            return None
        return Registry(
            settings.registry.get_secret_value(),
            user=settings.registry_user,
            password=_secret("registry_password_file", settings.registry_password_file, settings.registry_password),
            token=_secret("registry_token_file", settings.registry_token_file, settings.registry_token),
            cluster=settings.registry_cluster,
            identity_pool=settings.registry_identity_pool,
            context=settings.registry_context,
            ca=settings.registry_ca,
            certificate=settings.registry_certificate,
            key=settings.registry_key,
        )


def _secret(name: str, path: Path | None, given: SecretStr | None) -> str | None:
    return read_secret(name, path) if path else given.get_secret_value() if given else None


def send(producer: Producer, topic: str, key: bytes | None, value: bytes | None, **more: Any) -> None:
    """Produce, waiting for room in the queue."""
    while True:
        try:
            return producer.produce(topic, value, key, **more)
        except BufferError:
            producer.poll(0.005)


def send_all(producer: Producer, topic: str, keys: Iterable[bytes | None], values: list[bytes], partition: int) -> None:
    """As `send`, but with no call of ours for each record."""
    produce = producer.produce
    for key, value in zip(keys, values, strict=False):
        try:
            produce(topic, value, key, partition)
        except BufferError:
            send(producer, topic, key, value, partition=partition)
