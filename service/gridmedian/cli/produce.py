"""`gridmedian produce`: a file into the input topic."""

from argparse import Namespace
from dataclasses import replace
from itertools import count

from gridmedian.cli.console import remark
from gridmedian.cli.rows import Rows
from gridmedian.errors import SettingsError
from gridmedian.job import Job
from gridmedian.kafka.clients import Clients
from gridmedian.kafka.cluster import Cluster
from gridmedian.kafka.feed import Feed
from gridmedian.settings import Settings


def run(settings: Settings, arguments: Namespace) -> None:
    if arguments.per_message < 1 or arguments.repeat < 0 or not (arguments.rate is None or arguments.rate > 0):
        raise SettingsError("--per-message and --rate must be above zero, and --repeat at least zero")
    if settings.schema_file:
        raise SettingsError("produce writes the default schemas, which a service with `schema` set reads too: unset it")
    fields = replace(Job(settings).fields, allow_missing=set(settings.engines) == {"subspace"})
    clients = Clients(settings)
    cluster = Cluster(clients)
    cluster.connect()
    feed = Feed(clients, fields, arguments.per_message, arguments.rate)
    for _ in range(arguments.repeat) if arguments.repeat else count():
        rows = Rows(arguments.file, fields, settings)
        try:
            for batch in rows:
                if not feed.sent and not cluster.partition_count(settings.events):
                    remark(f"Creating topic {settings.events}, which did not exist.")
                    cluster.ensure(settings.events, settings.partitions or 1)
                feed.send(batch)
        finally:
            feed.finish()
            if feed.sent:
                remark(f"Sent {feed.sent:,} tuples to {settings.events}.")
        rows.conclude()
