"""`gridmedian watch`: the output topic, as it grows."""

import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, TopicPartition

from gridmedian.cli.console import remark, show
from gridmedian.egress.records import RecordDecoder
from gridmedian.egress.tables import Record, engine_of, format_record
from gridmedian.errors import InputError, SettingsError
from gridmedian.kafka.clients import Clients, translate
from gridmedian.kafka.cluster import Cluster
from gridmedian.settings import Settings

_LIVE_KEYS = 20


def run(settings: Settings, arguments: Namespace) -> None:
    if arguments.count is not None and arguments.count < 0:
        raise SettingsError("--count must be at least zero")
    if arguments.subspace and arguments.watch_hotspots:
        raise SettingsError("watch one topic at a time: --subspace or --hotspots")
    topic = settings.subspaces if arguments.subspace else settings.centers
    topic = settings.hotspots if arguments.watch_hotspots else topic
    cluster = Cluster(Clients(settings))
    cluster.connect()
    if not (partitions := cluster.partition_count(topic)):
        raise SettingsError(f"topic {topic} does not exist: check --name and --output-topic, or start `gridmedian run`")
    records = islice(
        chain.from_iterable(_until_silent(follow(cluster.clients, topic, partitions), arguments.timeout)),
        arguments.count,
    )
    if arguments.json or arguments.watch_hotspots or not sys.stdout.isatty():
        for record in records:
            show([record], arguments.json)
    else:
        _show_live(records, topic)


def follow(clients: Clients, topic: str, partitions: int) -> Iterator[list[Record]]:
    """Committed results, for ever, with an empty list at least five times a second."""
    decoder = RecordDecoder(clients.registry())
    offset = OFFSET_BEGINNING if clients.settings.start == "earliest" else OFFSET_END
    with closing(clients.consumer()) as consumer:
        consumer.assign([TopicPartition(topic, partition, offset) for partition in range(partitions)])
        while True:
            records = []
            for message in consumer.consume(500, 0.1):
                if error := message.error():
                    raise translate(error, f"read topic {topic}")
                try:
                    record = decoder.decode(message.value() or b"")
                    if not engine_of(record):
                        raise InputError("it is not a result")
                    records.append(record)
                except InputError as cause:
                    remark(f"Skipped {topic}[{message.partition()}] offset {message.offset()}: {cause}")
            yield records


def _until_silent(groups: Iterator[list[Record]], timeout: float | None) -> Iterator[list[Record]]:
    heard = time.monotonic()
    for records in groups:
        yield records
        heard = time.monotonic() if records else heard
        if timeout is not None and time.monotonic() - heard > timeout:
            return


def _show_live(records: Iterator[Record], topic: str) -> None:
    """The latest result of each of the first few keys, redrawn in place."""
    from rich.live import Live
    from rich.text import Text

    latest: dict[str | None, Record] = {}

    def draw() -> Text:
        tables = "\n".join(map(format_record, latest.copy().values()))
        return Text(tables or f"Waiting for results on {topic}. Ctrl-C stops.", no_wrap=True)

    with Live(get_renderable=draw, refresh_per_second=8):
        for record in records:
            if record["key"] in latest or len(latest) < _LIVE_KEYS:
                latest[record["key"]] = record
