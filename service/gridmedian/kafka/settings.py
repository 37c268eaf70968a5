"""The settings for reaching Kafka and a registry, and for what travels on which topic."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, ValidationInfo

from gridmedian.errors import SettingsError
from gridmedian.spans import parse_span

_GUARANTEE = "exactly-once delivery depends on it"
REFUSED = {
    "acks": _GUARANTEE,
    "request.required.acks": _GUARANTEE,
    "enable.idempotence": _GUARANTEE,
    "isolation.level": _GUARANTEE,
    "enable.auto.commit": _GUARANTEE,
    "auto.commit.enable": _GUARANTEE,
    "enable.auto.offset.store": _GUARANTEE,
    "enable.partition.eof": _GUARANTEE,
    "delivery.report.only.error": _GUARANTEE,
    "allow.auto.create.topics": "an auto-created state topic would not be compacted",
    "test.mock.num.brokers": "a mock broker keeps nothing",
    "auto.offset.reset": "it would skip input silently; see --from and --accept-gap",
    "group.id": "it comes from --name",
    "transactional.id": "it comes from --name",
    "bootstrap.servers": "use --brokers",
    "metadata.broker.list": "use --brokers",
    "partitioner": "use --partitioner",
    "default.topic.config": "set each property by itself",
    "logger": "it takes a Python object",
    "on_delivery": "it takes a Python object",
    "oauth_cb": "use --oauth-callback",
}
# Standard configs spell out some of what is refused. That is harmless where they agree with us.
_OWN_VALUES = {
    "acks": ("all", "-1"),
    "request.required.acks": ("all", "-1"),
    "enable.idempotence": ("true",),
    "isolation.level": ("read_committed",),
    "enable.auto.commit": ("false",),
    "auto.commit.enable": ("false",),
    "enable.auto.offset.store": ("false",),
    "allow.auto.create.topics": ("false",),
    "auto.offset.reset": ("error",),
}
_FROM_SETTINGS = {"bootstrap.servers": "brokers", "metadata.broker.list": "brokers", "group.id": "name"}
_PROTOCOLS = {"sasl": "sasl_ssl or sasl_plaintext", "ssl": "ssl or sasl_ssl"}


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """TOML reads `sasl.username = ...` as nested tables."""
    for name, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, str(value).lower() if isinstance(value, bool) else str(value)


def _client_properties(value: object, info: ValidationInfo) -> object:
    if not isinstance(value, Mapping):
        return value
    properties = {name: text for name, text in _flatten(value) if not _is_own_value(name, text, info.data)}
    for name in properties:
        if reason := REFUSED.get(name.removeprefix("topic.").removesuffix(".file")):
            exception = f" to anything but {_OWN_VALUES[name][0]}" if name in _OWN_VALUES else ""
            raise ValueError(f"{name} cannot be set{exception}: {reason}")
    return properties


def _is_own_value(name: str, text: str, settings: Mapping[str, Any]) -> bool:
    if name in _FROM_SETTINGS:
        return text == settings.get(_FROM_SETTINGS[name])
    return text.lower() in _OWN_VALUES.get(name.removeprefix("topic."), ())


def read_secret(name: str, path: Path | str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8").rstrip("\r\n")
    except (OSError, UnicodeError) as error:
        raise SettingsError(f"{name}: cannot read the file: {getattr(error, 'strerror', 'not text')}") from None


def _starting_point(value: object) -> object:
    text = value.isoformat() if isinstance(value, date) else str(value)  # TOML has dates of its own.
    if text not in ("earliest", "latest"):
        moment_of(text, None)
    return text


def moment_of(text: str, zone: str | None) -> int:
    """In epoch milliseconds. A time with no offset is on the zone's clocks, or in UTC."""
    with suppress(ValueError):
        if (ago := parse_span(text)).timed:
            return int(1000 * time.time()) - ago.length
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(
            "must be earliest, latest, a time such as 2024-05-01T08:00Z, or a duration such as 7d"
        ) from None
    return int(1000 * moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone or "UTC")).timestamp())


TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]
HeaderValue = Annotated[str, Field(pattern=r"^[!-~]+$")]


class KafkaParameters(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    brokers: str = Field("127.0.0.1:9092", min_length=1, description="host:port of one or more brokers.")
    name: TopicName = Field(
        "gridmedian",
        description="Names the consumer group, and prefixes transactional ids and default topics.",
    )
    input_topic: TopicName | None = Field(None, description="Where events are. Default: NAME-events.")
    output_topic: TopicName | None = Field(None, description="Where k-median results go. Default: NAME-centers.")
    subspace_topic: TopicName | None = Field(None, description="Where subspace results go. Default: NAME-subspace.")
    hotspot_topic: TopicName | None = Field(None, description="Where hot spots go. Default: NAME-hotspots.")
    partitions: int | None = Field(
        None,
        ge=1,
        le=10_000,
        description="Create the input topic, if it is missing, with this many partitions.",
    )
    partitioner: Literal["murmur2", "crc32", "fnv1a"] | None = Field(
        None,
        description="How keys map to partitions: Java's, librdkafka's or Sarama's. Output uses it, or murmur2. "
        "With --scale-out, events that are elsewhere are dead-lettered; by default it finds out which producers use.",
    )
    kafka: Annotated[dict[str, SecretStr], BeforeValidator(_client_properties)] = Field(
        {},
        description="A librdkafka property, as name=value; repeatable. name.file=PATH reads it from a file.",
    )
    oauth_callback: str | None = Field(
        None,
        pattern=r"^[\w.]+:[\w.]+$",
        description="A Python function that gives OAuth tokens for Kafka, as module:function.",
    )
    format: Literal["avro", "json", "protobuf"] = Field("avro", description="The input's encoding.")
    schema_file: Path | None = Field(
        None, alias="schema", description="The input's own schema: Avro, a .proto file or a descriptor set."
    )
    message: str | None = Field(None, description="Which message of that Protobuf schema, if several have the fields.")
    registry: SecretStr | None = Field(None, description="A Schema Registry's URL. Input and output then use it.")
    registry_user: str | None = Field(None, description="For the registry's basic authentication.")
    registry_password: SecretStr | None = Field(None, description="That user's password.")
    registry_password_file: Path | None = Field(None, description="A file that holds it instead.")
    registry_token: SecretStr | None = Field(None, description="A bearer token for the registry.")
    registry_token_file: Path | None = Field(None, description="A file that holds it instead.")
    registry_cluster: HeaderValue | None = Field(
        None, description="With a token for Confluent Cloud: the registry's logical cluster, as lsrc-abc123."
    )
    registry_identity_pool: HeaderValue | None = Field(
        None, description="With a token for Confluent Cloud: the identity pool, as pool-abcd."
    )
    registry_context: str | None = Field(
        None,
        pattern=r"^[A-Za-z0-9._-]{1,255}$",
        description="The schema context in which ids are looked up and output schemas are registered.",
    )
    registry_ca: Path | None = Field(None, description="The certificate authority of the registry, as PEM.")
    registry_certificate: Path | None = Field(None, description="A client certificate for the registry, as PEM.")
    registry_key: Path | None = Field(None, description="That certificate's private key.")
    start: Annotated[str, BeforeValidator(_starting_point)] = Field(
        "earliest",
        alias="from",
        description="Where to begin reading: earliest, latest, or a Kafka timestamp, as 2024-05-01T08:00Z or 7d for so "
        "long ago. The service uses it on its first start only. By default, watch begins with the current results.",
    )

    @property
    def events(self) -> str:
        return self.input_topic or f"{self.name}-events"

    @property
    def centers(self) -> str:
        return self.output_topic or f"{self.name}-centers"

    @property
    def subspaces(self) -> str:
        return self.subspace_topic or f"{self.name}-subspace"

    @property
    def hotspots(self) -> str:
        return self.hotspot_topic or f"{self.name}-hotspots"

    @property
    def state(self) -> str:
        return f"{self.name}-state"

    @property
    def panes(self) -> str:
        return f"{self.name}-panes"

    def client_properties(self) -> dict[str, str]:
        properties = {}
        for name, secret in self.kafka.items():
            value = secret.get_secret_value()
            # librdkafka reads these few files itself.
            if name.endswith(".file") and not name.startswith("sasl.oauthbearer.assertion."):
                name, value = name.removesuffix(".file"), read_secret(name, value)
            properties[name] = value
        _check_protocol(properties)
        return properties


def _check_protocol(properties: Mapping[str, str]) -> None:
    """librdkafka would ignore these, and connect in the clear or without signing in."""
    protocol = properties.get("security.protocol", "plaintext").lower()
    for name in properties:
        family = name.partition(".")[0]
        if family in _PROTOCOLS and family not in protocol:
            raise SettingsError(f"kafka: {name} has no effect unless security.protocol is {_PROTOCOLS[family]}")
