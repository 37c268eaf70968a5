"""A look at the start of every partition, so that a first start refuses spread keys before any shard commits."""

import time
from collections.abc import Callable
from contextlib import closing, suppress

from gridmedian.errors import InputError
from gridmedian.kafka.source import Place, Source
from gridmedian.service.context import Context
from gridmedian.service.intake import Intake

_MESSAGES, _BYTES, _SECONDS = 1000, 4 << 20, 2.0


def survey_keys(context: Context, beat: Callable[[], None]) -> None:
    settings, cluster, partitions = context.settings, context.cluster, range(context.shards)
    starts = cluster.offsets_from(settings.events, partitions, settings.start, settings.time_zone)
    ends = cluster.offsets(settings.events, partitions, latest=True, committed=True)
    for partition in partitions:
        if starts[partition] >= ends[partition]:
            continue
        beat()
        source = Source(cluster.clients, settings.events, {partition: Place(starts[partition])}, ends, True)
        with closing(source):
            deadline = time.monotonic() + _SECONDS
            while not (fetched := source.poll(0.02, 1, _MESSAGES, _BYTES)).messages:
                if time.monotonic() > deadline or not source.lagging():
                    break
        with suppress(InputError):  # The shard will say what is wrong with the messages.
            batch = Intake(settings, context.job, context.registry).read(fetched, at_end=True).batch
            if len(batch):
                context.placement.narrow(batch, partition)
