"""Reading a shard's state back: whole, or not at all."""

import logging
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

import msgspec
from confluent_kafka import Message

from gridmedian.batch import Decoded
from gridmedian.errors import DamagedStateError, InputError
from gridmedian.kafka.lease import commits_shown
from gridmedian.kafka.source import Fetched
from gridmedian.migration import Migrated, is_format_1, migrate, schema_of_format_1
from gridmedian.service.context import Context
from gridmedian.service.delivery import Delivery
from gridmedian.service.intake import Intake
from gridmedian.service.outbox import Outbox
from gridmedian.service.position import POSITION, Position, binding
from gridmedian.stream.ledger import MANIFEST, Ledger
from gridmedian.stream.parts import Parts, encode_name
from gridmedian.stream.pipeline import Pipeline, wall_clock
from gridmedian.stream.task import check_unchanged

log = logging.getLogger(__name__)


class Restored(NamedTuple):
    ledger: Ledger
    position: Position | None
    pipeline: Pipeline | None
    intake: Intake
    parts: Parts
    """Any others."""


def restore(context: Context, shard: int, outbox: Outbox, keep_going: Callable[[], bool]) -> Restored:
    """Once `outbox` has fenced the last owner, so that the state can no longer change."""
    state = context.settings.state
    records = context.cluster.read_compacted(state, shard, keep_going)
    old_keys = list(filter(is_format_1, records))
    old_records = {key: records.pop(key) for key in old_keys}
    try:
        if old_records and encode_name(MANIFEST) not in records:
            # Any records of today's format are from an upgrade that was cut short.
            restored = _upgrade(context, shard, migrate(old_records, wall_clock()), list(records), outbox, keep_going)
        else:
            del old_records
            parts = (ledger := Ledger()).read(records)
            position = parts.take(POSITION, Position) if parts else None
            _check_against_group(context, shard, position)
            pipeline = _pipeline(context, position, parts)
            restored = Restored(ledger, position, pipeline, _intake(context, position, pipeline), parts)
            restored.intake.reader.carry.load(parts)
    except DamagedStateError as error:
        raise lost_state(f"topic {state}, partition {shard}: {error}") from None
    outbox.commit_in_pieces(((key, None) for key in old_keys), keep_going)
    return restored


def lost_state(cause: str) -> InputError:
    return InputError(
        f"{cause}. Put the topic back as it was, or run `gridmedian reset` to start over, which publishes again "
        "the windows of any input that is still there"
    )


def _pipeline(context: Context, position: Position | None, parts: Parts) -> Pipeline | None:
    if not (position and position.has_models):
        return None
    check_unchanged(position.settings, binding(context, has_models=True))
    return Pipeline.restore(context.job, parts, is_stored=True)


def _intake(context: Context, position: Position | None, pipeline: Pipeline | None) -> Intake:
    schema = None
    if position and pipeline:
        schema = position.schema or schema_of_format_1(pipeline)
        schema = msgspec.structs.replace(schema, has_exact_keys=schema.has_exact_keys or context.settings.splits_by_key)
    return Intake(context.settings, context.job, context.registry, schema)


def _check_against_group(context: Context, shard: int, position: Position | None) -> None:
    """The group's offsets are kept apart from the state, so they outlast its loss."""
    name, offsets = context.settings.name, context.cluster.group_offsets(context.settings.events)
    own = [place for place in offsets if place.partition % context.shards == shard]
    shown = commits_shown(own)
    if position is None and (shown or any(place.offset > 0 for place in own)):
        raise DamagedStateError(f"all of it is missing, though group {name} has offsets, so the service has run")
    if position and not position.places:  # A reset left it, and the count goes on from the group's.
        position.commits = shown
    if position and position.commits < shown:
        raise DamagedStateError(f"it ends with commit {position.commits:,}, and those up to {shown:,} are missing")


def _upgrade(
    context: Context, shard: int, old: Migrated, leftovers: list[bytes], outbox: Outbox, keep_going: Callable[[], bool]
) -> Restored:
    """Write the state again beside the old one. The manifest comes last, and from then on the new one counts."""
    position, ledger = Position.of_format_1(old.owner), Ledger()
    _check_against_group(context, shard, position)
    pipeline = _pipeline(context, position, Parts(old.encoded))
    written = ledger.write(pipeline.parts() if pipeline else {})
    outbox.commit_in_pieces(chain(((key, None) for key in leftovers), written), keep_going)
    if pipeline and old.held:
        messages = [
            Message(partition=one.partition, offset=one.offset, key=one.key, value=one.value, headers=[*one.headers])
            for one in old.held_messages
        ]
        delivery = Delivery(Fetched(messages, []), Decoded(old.held), {})
        outbox.add(pipeline.add_untimed(old.held), context.encoders, delivery)
    changes = pipeline.changes() if pipeline else {}
    outbox.commit([*ledger.write(changes | {POSITION: position}), ledger.manifest()])
    log.info("upgraded the stored state", extra={"shard": shard})
    return Restored(ledger, position, pipeline, _intake(context, position, pipeline), Parts({}))
