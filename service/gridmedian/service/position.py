"""Where in its input a shard is: the part that every commit stores, and where to go on from it."""

import logging
from collections.abc import Iterator
from typing import Any

import msgspec

from gridmedian.errors import InputError
from gridmedian.ingest.schema import Schema
from gridmedian.kafka.cluster import Cluster
from gridmedian.kafka.source import Place
from gridmedian.migration import OWNER_KEY, read_owner
from gridmedian.service.context import Context
from gridmedian.stream.ledger import read_record
from gridmedian.stream.parts import blaming, encode_name
from gridmedian.stream.task import check_unchanged

POSITION = ("position",)
# Every commit ends with it, the manifest and a transaction marker.
_TAIL_RECORDS = 6
log = logging.getLogger(__name__)


class Position(msgspec.Struct):
    settings: dict[str, Any]
    """Those that the stored state depends on."""
    has_models: bool
    topic_id: str
    places: dict[int, Place]
    commits: int
    """How many there have been. The group's offsets repeat it, and so show when the state has been lost."""
    schema: Schema | None = None
    """How the input writes its values, once there are models."""
    partitioners: list[str] | None = None
    """Those that explain where the keys have been, if the service has to find that out."""

    @classmethod
    def of_format_1(cls, shard: dict[str, Any]) -> "Position":
        with blaming(("shard",)):
            places = {partition: Place(offset) for partition, offset in shard["offsets"].items()}
            return cls(shard["settings"], shard["has_models"], shard["topic_id"], places, commits=0)


def binding(context: Context, has_models: bool) -> dict[str, Any]:
    settings = context.settings
    own = context.job.binding_settings() if has_models else {"from": settings.start}
    return {"input_topic": settings.events, "scale_out": "merge" if settings.merge else settings.scale_out, **own}


def _stored_positions(cluster: Cluster, state_topic: str) -> Iterator[tuple[int, Position]]:
    for shard in range(cluster.partition_count(state_topic)):
        tail = cluster.read_tail(state_topic, shard, _TAIL_RECORDS)
        if value := tail.get(encode_name(POSITION)):
            yield shard, read_record(POSITION, value).take(POSITION, Position)
        elif value := tail.get(OWNER_KEY):
            yield shard, Position.of_format_1(read_owner(value))


def stored_settings(cluster: Cluster, state_topic: str) -> dict[str, Any] | None:
    """Those of the first shard that has stored models."""
    return next((stored.settings for _, stored in _stored_positions(cluster, state_topic) if stored.has_models), None)


def compare_partitioners(context: Context, input_id: str) -> None:
    """Each partition's keys may fit a partitioner, and still none fit all."""
    for shard, stored in _stored_positions(context.cluster, context.settings.state):
        if stored.partitioners and stored.topic_id == input_id:
            context.placement.keep(stored.partitioners, shard)


def look_for_models(context: Context) -> bool:
    """If any shard has stored models, these settings must fit them, and are known to read the input."""
    if stored := stored_settings(context.cluster, context.settings.state):
        check_unchanged(stored, binding(context, has_models=True))
        context.proven.set()
    return stored is not None


def resumable(context: Context, stored: Position | None, topic_id: str) -> Position | None:
    """None on a first start. Until there are models, a start on another input or with another --from is one too."""
    if stored is None or stored.has_models:
        return stored
    return stored if (stored.settings, stored.topic_id) == (binding(context, has_models=False), topic_id) else None


def starting_places(context: Context, stored: Position | None, topic_id: str, ends: dict[int, int]) -> dict[int, Place]:
    """The stored places, once it is sure that nothing after them has been lost."""
    settings, topic = context.settings, context.settings.events
    offsets = context.cluster.offsets_from(topic, ends, "earliest" if stored else settings.start, settings.time_zone)
    starts = {partition: Place(offset) for partition, offset in sorted(offsets.items())}
    if stored is None:
        return starts
    if stored.topic_id != topic_id:
        note_gap(context, f"topic {topic} has been deleted and made anew")
        return starts
    # A partition that has been added since began at 0.
    return {
        partition: _checked(context, partition, stored.places.get(partition, Place(0)), first.offset, ends[partition])
        for partition, first in starts.items()
    }


def _checked(context: Context, partition: int, wanted: Place, first: int, end: int) -> Place:
    topic = context.settings.events
    name = f"{topic}[{partition}]"
    if wanted.offset < first:
        note_gap(context, f"offsets {wanted.offset} to {first - 1} of {name} expired before they were read")
        return Place(first)
    rewritten = context.cluster.first_rewritten(topic, partition, range(first, min(wanted.offset, end)), wanted.epoch)
    if rewritten is not None:
        note_gap(
            context, f"{name} was read up to offset {wanted.offset}, but has been cut back to {rewritten} and regrown"
        )
        return Place(rewritten)
    if wanted.offset > end:
        note_gap(context, f"{name} was read up to offset {wanted.offset}, but now ends at {end}")
        return Place(end)
    return wanted


def note_gap(context: Context, what: str) -> None:
    if not context.settings.accept_gap:
        raise InputError(f"{what}. Restart with --accept-gap to go on from what is there")
    context.metrics.gaps.inc()
    log.warning("accepted a gap in the input", extra={"gap": what})
