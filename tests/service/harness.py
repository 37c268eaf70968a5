"""Running the service against a real broker, for tests and benchmarks.

with Deployment(brokers, features="x,y", window=100) as deployment:
    deployment.create_input()
    replica = deployment.start()
    deployment.send(map(event, points))
    results = deployment.results(at_least=3)
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from contextlib import ExitStack, closing, suppress
from functools import cache
from io import BytesIO
from pathlib import Path

import fastavro
import httpx
from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec
from prometheus_client.parser import text_string_to_metric_families

from gridmedian.kafka.clients import Clients
from gridmedian.kafka.cluster import Cluster
from gridmedian.service.loop import Service
from gridmedian.settings import load_settings

# Generous, since a first run compiles kernels. Only a failing test waits this long.
PATIENCE_SECONDS = 240
QUICK_GROUP = {"session.timeout.ms": 2000, "heartbeat.interval.ms": 100}
SCHEMAS = Path(__file__).parents[2] / "schemas"


def wait_for(condition, what="a condition", seconds=PATIENCE_SECONDS):
    """The first true value of `condition()`."""
    started = time.monotonic()
    while not (value := condition()):
        if (waited := time.monotonic() - started) > seconds:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.01 + min(waited / 50, 0.25))
    return value


def to_flags(settings):
    """k=3, scale_out=True, kafka={"a": 1} as --k=3 --scale-out --kafka=a=1. None is left out."""
    flags = []
    for name, value in settings.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, dict):
            flags += [f"{flag}={key}={entry}" for key, entry in value.items()]
        elif value is not None and value is not False:
            flags.append(flag if value is True else f"{flag}={value}")
    return flags


def gridmedian(*words, **settings):
    """Run a command to its end."""
    command = [sys.executable, "-m", "gridmedian", *map(str, words), *to_flags(settings)]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE_SECONDS)


@cache
def _schema(name):
    """The schema and its single-object prefix, by fastavro alone. Times stay numbers."""
    text = (SCHEMAS / f"{name}.avsc").read_text().replace("logicalType", "ignored")
    schema = fastavro.parse_schema(json.loads(text))
    canonical = fastavro.schema.to_parsing_canonical_form(schema)
    return schema, b"\xc3\x01" + bytes.fromhex(fastavro.schema.fingerprint(canonical, "CRC-64-AVRO"))


def event(point, time=None, key=None, weight=None):
    """A message in the default schema, with the features x, y and z."""
    (schema, prefix), body = _schema("event"), BytesIO()
    features = dict(zip("xyz", map(float, point), strict=False))
    record = {"features": features, "time": time and int(time), "key": key, "weight": weight}
    fastavro.schemaless_writer(body, schema, record)
    return prefix + body.getvalue()


def decode(message, schema_name="result"):
    (schema, prefix), value = _schema(schema_name), message.value()
    assert value.startswith(prefix), value[:20]
    return fastavro.schemaless_reader(BytesIO(value[len(prefix) :]), schema)


def facts(dead_letter):
    """The service's own headers, without their prefix."""
    own = (header for header in dead_letter.headers() if header[0].startswith("gridmedian."))
    return {name.removeprefix("gridmedian."): value.decode() for name, value in own}


class Replica:
    """`gridmedian run` as a process of its own."""

    def __init__(self, **settings):
        flags = to_flags({"metrics_port": 0, "log_format": "json", **settings})
        self.process = subprocess.Popen(
            [sys.executable, "-m", "gridmedian", "run", *flags],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.lines, self._awaited = [], False
        self._reader = threading.Thread(target=self.lines.extend, args=(self.process.stderr,), daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.process.stderr.close()

    def events(self, name):
        logged = (json.loads(line) for line in list(self.lines) if line.startswith("{"))
        return [entry for entry in logged if entry["event"].startswith(name)]

    def wait_for(self, name, count=1):
        """The count-th log entry whose event starts with `name`."""
        with suppress(TimeoutError):
            wait_for(lambda: len(self.events(name)) >= count or not self._reader.is_alive())
        assert len(self.events(name)) >= count, f"no {name!r} in:\n{''.join(self.lines)}"
        return self.events(name)[count - 1]

    @property
    def shards(self):
        """How many it runs, as its log says."""
        return len(self.events("took over a shard")) - len(self.events("left a shard"))

    def get(self, path):
        port = self.wait_for("started")["metrics_port"]
        return httpx.get(f"http://127.0.0.1:{port}{path}", timeout=30, trust_env=False, verify=False)

    def metric(self, name, **labels):
        """The sum of the samples that have these labels. The prefix gridmedian_ may be left out."""
        return _total(text_string_to_metric_families(self.get("/metrics").text), name, labels)

    def check(self):
        """Fails if the process has ended, and nobody was waiting for that."""
        running = self._awaited or self.process.poll() is None
        assert running, f"the replica ended with status {self.wait()}:\n{''.join(self.lines)}"

    def wait(self):
        """The exit status."""
        self._awaited = True
        status = self.process.wait(PATIENCE_SECONDS)
        self._reader.join()
        return status

    def stop(self):
        self.process.terminate()
        return self.wait()

    def kill(self):
        self.process.kill()
        return self.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


class Threaded:
    """The service on a thread of this process, which starts seconds sooner."""

    def __init__(self, **settings):
        kafka = {name: str(value) for name, value in settings.pop("kafka", {}).items()}
        self.settings = load_settings(None, {}, settings | {"kafka": kafka})
        self.service = Service(self.settings, Cluster(Clients(self.settings)))
        self._error = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self):
        try:
            self.service.run()
        except Exception as error:
            self._error = error

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def metric(self, name, **labels):
        self.check()
        return _total(self.service.metrics.registry.collect(), name, labels)

    def check(self):
        """Raises, once, what ended the service."""
        if error := self._error:
            self._error = None
            raise error

    def wait(self):
        self._thread.join(PATIENCE_SECONDS)
        assert not self._thread.is_alive(), "the service is still running"
        self.check()

    def stop(self):
        self.service.stop()
        self.wait()


def _total(families, name, labels):
    samples = (sample for family in families for sample in family.samples)
    named = (sample for sample in samples if sample.name in (name, f"gridmedian_{name}"))
    return sum(sample.value for sample in named if labels.items() <= sample.labels.items())


class Deployment(ExitStack):
    """One --name, with its topics and replicas. Leaving the context ends the replicas."""

    def __init__(self, brokers, **settings):
        super().__init__()
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self.settings = {"brokers": brokers, "name": self.name, "kafka": QUICK_GROUP, **settings}
        self.input = settings.get("input_topic") or self.topic("events")
        self.client = {"bootstrap.servers": brokers, "log_level": 0, "reconnect.backoff.max.ms": 500}
        self.replicas, self.now = [], int(1000 * time.time())
        self.admin = AdminClient(self.client)
        self.producer = Producer(self.client | {"enable.idempotence": True, "partitioner": "murmur2_random"})

    def topic(self, suffix):
        return f"{self.name}-{suffix}"

    def start(self, **changes):
        self.replicas.append(self.enter_context(Replica(**self.settings | changes)))
        return self.replicas[-1]

    def start_thread(self, **changes):
        self.replicas.append(self.enter_context(Threaded(**self.settings | changes)))
        return self.replicas[-1]

    def wait_for(self, condition, what="a condition"):
        """Fails at once if a replica ends unbidden."""

        def checked():
            for replica in self.replicas:
                replica.check()
            return condition()

        return wait_for(checked, what)

    def command(self, *words, **settings):
        return gridmedian(*words, brokers=self.settings["brokers"], name=self.name, **settings)

    def partitions(self, topic):
        known = self.admin.list_topics(topic, timeout=60).topics[topic].partitions
        return [number for number, partition in known.items() if partition.leader >= 0]

    def create_input(self, partitions=1, **config):
        return self.create(self.input, partitions, **config)

    def create(self, topic, partitions=1, **config):
        config = {name.replace("_", "."): str(value) for name, value in config.items()}
        self.admin.create_topics([NewTopic(topic, partitions, config=config)])[topic].result(60)
        wait_for(lambda: len(self.partitions(topic)) == partitions, "the topic")
        return self

    def add_partitions(self, total):
        self.admin.create_partitions([NewPartitions(self.input, total)])[self.input].result(60)
        wait_for(lambda: len(self.partitions(self.input)) == total, "the new partitions")
        self.producer.list_topics(self.input, timeout=60)

    def delete(self, topic):
        self.admin.delete_topics([topic])[topic].result(60)
        wait_for(lambda: not self.partitions(topic), "the topic to go")

    def write_state(self, records):
        for key, value in records:
            self.producer.produce(self.topic("state"), value, key, partition=0)
        assert self.producer.flush(PATIENCE_SECONDS) == 0

    def expire_input(self, partition=0, before=-1):
        """Delete the records before an offset, or all of them, as retention would."""
        for done in self.admin.delete_records([TopicPartition(self.input, partition, before)]).values():
            done.result(60)

    def send(self, values, **options):
        """Produce to the input topic, and wait. An option (key, partition, timestamp) may be a list."""
        failures = []
        for index, value in enumerate(values):
            own = {name: each[index] if isinstance(each, list) else each for name, each in options.items()}
            while len(self.producer) > 50_000:
                self.producer.poll(0.01)
            self.producer.produce(self.input, value, on_delivery=lambda e, _: e and failures.append(e), **own)
        assert self.producer.flush(PATIENCE_SECONDS) == 0 and not failures, failures[:1]

    def ends(self, topic):
        """Each partition's end offset, as far as a read_committed subscriber can see."""
        request = {TopicPartition(topic, number): OffsetSpec.latest() for number in self.partitions(topic)}
        if not request:
            return {}
        found = self.admin.list_offsets(request, isolation_level=IsolationLevel.READ_COMMITTED)
        return {place.partition: future.result(60).offset for place, future in found.items()}

    def wait_until_read(self, ends=None):
        """Until the service has committed its input up to `ends`, or all of it, as its group's offsets show."""

        def has_no_lag():
            with suppress(KafkaException):
                due = ends or self.ends(self.input)
                found = consumer.committed([TopicPartition(self.input, number) for number in due], timeout=5)
                offsets = {place.partition: max(place.offset, 0) for place in found}
                return due and (all(offsets[n] >= due[n] for n in due) if ends else offsets == due)

        # The admin client's call for this crashes while the coordinator moves.
        with closing(Consumer(self.client | {"group.id": self.name, "enable.auto.commit": False})) as consumer:
            self.wait_for(has_no_lag, "the input to be read")

    def wait_until_stopped(self):
        """Until the group has no members."""
        self.wait_for(lambda: not self.admin.describe_consumer_groups([self.name])[self.name].result(60).members)

    def read(self, topic, at_least=0):
        """Every committed message, once there are enough of them."""
        messages, positions = [], {}
        options = {"group.id": "reader", "enable.auto.commit": False, "enable.partition.eof": True}
        options |= {"isolation.level": "read_committed", "fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 5}

        def has_all():
            enough = len(messages) >= at_least
            try:
                ends = self.ends(topic)
            except KafkaException:  # a new or restarted broker has no leader yet
                return False
            for number in ends.keys() - positions.keys():
                positions[number] = 0
                consumer.incremental_assign([TopicPartition(topic, number, 0)])
            while any(positions[n] < ends[n] for n in ends) and (batch := consumer.consume(5000, 0.02)):
                positions.update((m.partition(), m.offset() + (not m.error())) for m in batch)
                messages.extend(message for message in batch if not message.error())
            return enough and all(positions[number] >= ends[number] for number in ends)

        with closing(Consumer(self.client | options)) as consumer:
            self.wait_for(has_all, f"{at_least} messages on {topic}")
        return messages

    def results(self, at_least=0):
        """The final k-median results, decoded by fastavro, once there are enough of them."""

        def finals():
            found = [record for record in map(decode, self.read(self.topic("centers"))) if record["final"]]
            return len(found) >= at_least and [found]

        return self.wait_for(finals, f"{at_least} final results")[0]
