"""`gridmedian watch`: the output topic, as it grows."""

import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice

from confluent_kafka import Message

from gridmedian.cli.console import remark, show
from gridmedian.egress.records import RecordDecoder
from gridmedian.egress.tables import Record, engine_of, format_record
from gridmedian.errors import InputError, SettingsError
from gridmedian.kafka.clients import Clients
from gridmedian.kafka.cluster import Cluster
from gridmedian.kafka.tail import backwards, forwards
from gridmedian.settings import Settings
from gridmedian.web.store import ResultStore, SpotStore

_LIVE_KEYS = 20
_SEARCH_SECONDS = 3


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
    if "start" in settings.model_fields_set:
        current, offsets = [], cluster.offsets_from(topic, range(partitions), settings.start, settings.time_zone)
    else:
        offsets = cluster.offsets(topic, range(partitions), latest=True, committed=True)
        current = _current(cluster, topic, offsets, arguments.watch_hotspots)
    later = chain.from_iterable(_until_silent(follow(cluster, topic, offsets), arguments.timeout))
    records = islice(chain(current, later), arguments.count)
    if arguments.json or arguments.watch_hotspots or not sys.stdout.isatty():
        for record in records:
            show([record], arguments.json)
    else:
        _show_live(records, topic)


def _current(cluster: Cluster, topic: str, ends: dict[int, int], are_spots: bool) -> list[Record]:
    """Each key's last result, or the spots that have not ended."""
    decoder, deadline = RecordDecoder(cluster.clients.registry()), time.monotonic() + _SEARCH_SECONDS
    store = SpotStore(decoder) if are_spots else ResultStore(decoder, sys.maxsize, most_history=1)
    for messages in backwards(cluster, topic, ends):
        for message in messages:
            with _skipping(message):
                store.add_older(message.key(), message.value() or b"")
        if not store.needs_older:
            break
        if time.monotonic() > deadline:
            remark("Keys that have been silent for long may be missing. --from earliest reads all.")
            break
    if isinstance(store, SpotStore):
        return store.current()
    values = (store.current(key) for key in sorted(store.keys(), key=lambda key: key or ""))
    return [record for value in values if value and engine_of(record := decoder.decode(value))]


def follow(cluster: Cluster, topic: str, offsets: dict[int, int]) -> Iterator[list[Record]]:
    """Committed results, for ever, with an empty list many times a second."""
    decoder = RecordDecoder(cluster.clients.registry())
    for messages in forwards(cluster, topic, offsets):
        records = []
        for message in messages:
            with _skipping(message):
                if not engine_of(record := decoder.decode(message.value() or b"")):
                    raise InputError("it is not a result")
                records.append(record)
        yield records


@contextmanager
def _skipping(message: Message) -> Iterator[None]:
    try:
        yield
    except InputError as cause:
        remark(f"Skipped {message.topic()}[{message.partition()}] offset {message.offset()}: {cause}")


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
