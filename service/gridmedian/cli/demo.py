"""`gridmedian demo`: the storms through the real service loop, on librdkafka's embedded broker."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.resources import files

from confluent_kafka import Producer, TopicPartition

from gridmedian.batch import Batch, concatenate
from gridmedian.cli.console import progress, remark, show
from gridmedian.cli.watch import follow
from gridmedian.egress.center_picture import CenterPicture
from gridmedian.errors import SettingsError
from gridmedian.ingest.files.reader import read_file
from gridmedian.kafka.clients import Clients
from gridmedian.kafka.cluster import Cluster
from gridmedian.kafka.feed import Feed
from gridmedian.service.context import service_job
from gridmedian.service.loop import Service
from gridmedian.settings import Settings, load_settings
from gridmedian.warmup import warm_up
from gridmedian.web.server import serving
from gridmedian.web.view import View

STORMS = files("gridmedian") / "data" / "atlantic_storms.csv.gz"
_SETTINGS = {"geo": "lat,lon", "time": "time", "k": 5, "window": "5y", "step": "1y", "certify": True}
_SLICES = 200


class EmbeddedCluster(Cluster):
    """The embedded broker makes topics when they are first named, takes no admin calls and compacts nothing."""

    def __init__(self, settings: Settings, broker: Producer) -> None:
        super().__init__(Clients(settings))
        self._broker = broker

    def partition_count(self, topic: str) -> int:
        self._broker.list_topics(topic, timeout=5)
        return 1  # It makes more, and the demo leaves them empty.

    def topic_id(self, topic: str) -> str:
        return topic

    def cleanup_policy(self, topic: str) -> str:
        return "compact"

    def offsets(self, topic: str, partitions: Iterable[int], latest: bool, committed: bool = False) -> dict[int, int]:
        consumer = self.clients.consumer()
        found = {n: consumer.get_watermark_offsets(TopicPartition(topic, n), timeout=5)[latest] for n in partitions}
        consumer.close()
        return found

    def group_offsets(self, topic: str) -> list[TopicPartition]:
        return []

    def read_compacted(self, topic: str, partition: int, keep_going: Callable[[], bool]) -> dict[bytes, bytes]:
        return {}


def run(_: Settings, arguments: Namespace) -> None:
    if not arguments.seconds > 0:
        raise SettingsError("--seconds must be above zero")
    broker = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    [address] = broker.list_topics(timeout=5).brokers.values()
    quiet = f"{round(1000 + 3000 * arguments.seconds / _SLICES)}ms"
    own = {"brokers": f"{address.host}:{address.port}", "preview_after": quiet, "port": arguments.demo_port}
    settings = load_settings(None, {}, _SETTINGS | own)
    job, cluster = service_job(settings), EmbeddedCluster(settings, broker)
    picture = CenterPicture(arguments.plot, job)
    storms = picture.add_tuples(concatenate([part.batch for part in read_file(str(STORMS), job.fields, settings)]))
    remark(f"{len(storms):,} Atlantic storm positions, 1975 to 2022 (NOAA National Hurricane Center, HURDAT2).")
    remark("Each year: five centers for the last five years, through Kafka's protocol. Distances are in metres.")
    with progress("Loading kernels; the first run compiles them"):
        warm_up(job, settings.format)
    with serving(View(settings, cluster)) as page:
        remark(f"The live page is at {page}")
        _show_replay(storms, settings, cluster, picture, len(storms) / arguments.seconds)
        picture.save("Atlantic storms, 1975 to 2022 (NOAA HURDAT2)")
        remark(
            f"The centers' paths are drawn in {arguments.plot}. Next: `gridmedian cluster --help`, for a file of yours."
        )
        if sys.stdin.isatty() and sys.stdout.isatty():
            remark(f"The live page stays at {page} until you press Enter.")
            with suppress(EOFError):
                input()


def _show_replay(storms: Batch, settings: Settings, cluster: Cluster, picture: CenterPicture, rate: float) -> None:
    assert storms.time is not None
    service = Service(settings, cluster)
    cluster.partition_count(settings.centers)
    with ThreadPoolExecutor(2) as pool:
        running = pool.submit(service.run)
        replay = pool.submit(_replay, storms, Feed(cluster.clients, service_job(settings).fields, rate=rate), service)
        try:
            for records in follow(cluster, settings.centers, {0: 0}):
                show(records, as_json=False)
                picture.add_results(records)
                for work in (running, replay):
                    if work.done():
                        work.result()
                if replay.done() and any(record["window_end"] > storms.time[-1] for record in records):
                    break
        finally:
            service.stop()


def _replay(storms: Batch, feed: Feed, service: Service) -> None:
    size = len(storms) // _SLICES
    for start in range(0, len(storms), size):
        if service.is_stopping:
            return
        feed.send(storms.take(slice(start, start + size)), partition=0)
    feed.finish()
