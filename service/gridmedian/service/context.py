"""What every shard of a replica shares, set up and checked once at the start."""

import threading
from dataclasses import dataclass, field
from typing import NamedTuple

from gridmedian.batch import KAFKA_KEY
from gridmedian.errors import SettingsError, UnavailableError
from gridmedian.ingest.messages.registry import Registry
from gridmedian.job import ENGINES, Job
from gridmedian.kafka.clients import MAX_RECORD_BYTES
from gridmedian.kafka.cluster import Cluster
from gridmedian.kmedian.strays import MAX_REPORTED
from gridmedian.monitoring.metrics import Metrics
from gridmedian.service.outbox import Encoders
from gridmedian.service.placement import Placement
from gridmedian.service.settings import SERVICE_HALF_LIFE
from gridmedian.settings import Settings

STATE_TOPIC_CONFIG = {
    "cleanup.policy": "compact",
    # Only closed segments are compacted, so small ones keep the topic, and a restore, short.
    "segment.bytes": str(16 << 20),
    "segment.ms": "600000",
    "min.cleanable.dirty.ratio": "0.25",
    # A restore must finish within this, or it could miss a tombstone.
    "delete.retention.ms": "600000",
}
# Roughly, in an encoded result.
_HEADING_BYTES, _CENTER_BYTES, _COORDINATE_BYTES = 256, 64, 24
_FLAT_ROW_BYTES, _FLAT_COLUMN_BYTES = 1400, 90


class Topics(NamedTuple):
    """When any of this changes, the shards are opened again."""

    partitions: int
    """Of the input."""
    input_id: str
    state_id: str
    panes_id: str | None


@dataclass(frozen=True)
class Context:
    settings: Settings
    job: Job
    cluster: Cluster
    registry: Registry | None
    encoders: Encoders
    metrics: Metrics
    shards: int
    placement: Placement
    proven: threading.Event = field(default_factory=threading.Event)
    """Set once these settings have read a tuple, on any shard. Until then no dead letter is committed."""

    def count_partitions(self) -> int:
        """Of the input. Where keys stay with their partitions, any change is refused."""
        if not (count := self.cluster.partition_count(self.settings.events)):
            raise UnavailableError(f"the input topic {self.settings.events} is gone")
        if count < self.shards or (self.settings.splits_by_key and count != self.shards):
            raise _repartitioned(self.settings, self.shards, count)
        return count

    def describe_topics(self) -> Topics:
        settings, topic_id = self.settings, self.cluster.topic_id
        panes_id = topic_id(settings.panes) if settings.merge else None
        return Topics(self.count_partitions(), topic_id(settings.events), topic_id(settings.state), panes_id)

    def result_bytes(self, features: int) -> int:
        center = _CENTER_BYTES + features * _COORDINATE_BYTES
        if self.settings.flat_topic:
            center += _FLAT_ROW_BYTES + features * _FLAT_COLUMN_BYTES
        return _HEADING_BYTES + (self.settings.most_centers + MAX_REPORTED) * center


def _check_scale_out(settings: Settings) -> None:
    obstacles = {
        "needs --scale-out": not settings.scale_out,
        "needs time windows, such as --window 1h: partitions have no common order to count tuples in": (
            not settings.window.timed
        ),
        "runs the kmedian engine only: the others cannot be merged": set(settings.engines) != {"kmedian"},
        "cannot score: the shard that reads an event does not have its centers": settings.score_topic,
        "cannot fill with the last value: that may be on another shard": "last" in settings.fill.values(),
    }
    if settings.merge and (obstacle := next((words for words, is_met in obstacles.items() if is_met), None)):
        raise SettingsError(f"--merge {obstacle}")
    if settings.seed and settings.splits_by_key and not settings.partitioner:
        raise SettingsError("with --scale-out, --seed needs the producers' --partitioner, to give each shard its keys")


def service_job(settings: Settings) -> Job:
    _check_scale_out(settings)
    key = settings.key or (KAFKA_KEY if settings.splits_by_key else None)
    own = settings.model_copy(update={"key": key, "half_life": settings.half_life or SERVICE_HALF_LIFE})
    kmedian, subspace, hotspots = (own if engine in settings.engines else None for engine in ENGINES)
    return Job(own, kmedian, subspace, settings.subspace_step, hotspots, scoring=bool(settings.score_topic))


def prepare_topics(settings: Settings, cluster: Cluster) -> int:
    """Create those that are missing and check the rest. Returns the number of shards."""
    events, state = settings.events, settings.state
    partitions = cluster.ensure(events, settings.partitions) if settings.partitions else cluster.partition_count(events)
    if not partitions:
        raise SettingsError(f"the input topic {events} does not exist: check --input-topic, or pass --partitions 1")
    wanted = partitions if settings.scale_out else 1
    shards = cluster.ensure(state, wanted, STATE_TOPIC_CONFIG, like=events)
    if shards > wanted or (shards < wanted and not settings.merge):
        raise _repartitioned(settings, shards, wanted)
    if settings.merge and (found := cluster.ensure(settings.panes, shards, like=events)) < shards:
        raise SettingsError(f"topic {settings.panes} has {found} partition(s), and needs {shards}: one for each shard")
    if (policy := cluster.cleanup_policy(state)) != "compact":
        raise SettingsError(f"topic {state} has cleanup.policy={policy}, which would lose state: set it to compact")
    for topic in settings.output_topics:
        cluster.ensure(topic, shards, {"max.message.bytes": str(MAX_RECORD_BYTES)}, like=events)
    return shards


def _repartitioned(settings: Settings, before: int, now: int) -> SettingsError:
    cause = (
        f"with scale_out, the {now} partitions of {settings.events} need as many"
        if settings.scale_out
        else "without scale_out there is one"
    )
    return SettingsError(
        f"topic {settings.state} is for {before} shard(s), but {cause}, so keys would be split between models. "
        "Stop every replica and run `gridmedian reset`. After adding partitions, restart with --from latest, "
        "or with a new input topic, since older events lie where their keys no longer belong"
    )
