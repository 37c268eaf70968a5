"""Real Apache Kafka for tests and benchmarks. `python -m tests.broker` runs it in the foreground."""

import base64
import hashlib
import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

KAFKA_VERSION = "4.4.0"
LOGGING = "org.slf4j:slf4j-simple:1.7.36"
HOST = "127.0.0.1"
START_SECONDS = 120
JARS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gridmedian" / "jars"

_COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_SINGLE_NODE = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    # A killed broker cannot register again until its old session has expired.
    "broker.session.timeout.ms": 4000,
    "broker.heartbeat.interval.ms": 500,
    "log.cleaner.dedupe.buffer.size": 16 << 20,
}
_THREE_NODES = {
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "auto.leader.rebalance.enable": "false",
}
SMALL_JAVA = ("-Xmx320m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")


class NoKafkaError(RuntimeError):
    """This machine has no way to run Kafka."""


def classpath(*artifacts):
    """A Java class path of `group:artifact:version` and their dependencies, which Maven fetches once."""
    folder = JARS / hashlib.sha256(" ".join(artifacts).encode()).hexdigest()[:16]
    if not folder.exists():
        require("mvn")
        JARS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=JARS) as scratch:
            dependencies = "".join(f"<dependency>{_coordinates(a)}</dependency>" for a in artifacts)
            Path(scratch, "pom.xml").write_text(
                f"<project><modelVersion>4.0.0</modelVersion>{_coordinates('gridmedian:jars:0')}"
                f"<dependencies>{dependencies}</dependencies></project>"
            )
            run("mvn", "-B", "-q", _COPY_DEPENDENCIES, "-DoutputDirectory=jars", cwd=scratch)
            try:
                Path(scratch, "jars").rename(folder)
            except OSError:
                if not folder.exists():  # Otherwise another process was first.
                    raise
    return str(folder / "*")


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


class LocalKafka:
    """One broker on loopback, run from Kafka's jars. Leaving the context ends it and deletes its data.

    `extra_properties` override `.properties`. To add a listener, update those before entering the context.
    `plugin` is a Java source file, whose classes the properties may name.
    """

    def __init__(self, port=None, extra_properties=None, cluster_id=None, java_options=("-Xmx512m",), plugin=None):
        spare, controller = free_ports(2)
        self.port = port or spare
        self.address = f"{HOST}:{self.port}"
        self.properties = {
            **_SINGLE_NODE,
            "controller.quorum.voters": f"1@{HOST}:{controller}",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{HOST}:{controller}",
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL",
            **(extra_properties or {}),
        }
        self._cluster_id, self._java_options = cluster_id or _new_cluster_id(), java_options
        self._plugin = plugin
        self.folder = None
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def start(self):
        """Returns once the broker answers. After `stop`, it comes back on the same ports with its data."""
        if self.process is not None:
            raise RuntimeError("the broker is already running")
        require("java")
        try:
            socket.create_server((HOST, self.port)).close()
        except OSError as error:
            raise RuntimeError(f"cannot listen on {self.address}: {os.strerror(error.errno)}") from None
        jars = classpath(f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}", LOGGING)
        self.folder = self.folder or Path(tempfile.mkdtemp(prefix="gridmedian-kafka-"))
        if self._plugin:
            require("javac")
            run("javac", "-proc:none", "-cp", jars, "-d", self.folder / "classes", self._plugin)
            jars += f"{os.pathsep}{self.folder / 'classes'}"
        java = ["java", *self._java_options, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", jars]
        config, data, log = (self.folder / name for name in ("server.properties", "data", "broker.log"))
        properties = {"log.dirs": data.as_posix(), **self.properties}
        config.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        if not data.exists():
            run(*java, "kafka.tools.StorageTool", "format", f"--cluster-id={self._cluster_id}", "-c", config)
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [*java, "kafka.Kafka", config], stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        if not _answers(self.address, lambda: self.process.poll() is None):
            self.stop(kill=True)
            raise RuntimeError(f"Kafka did not start:\n{log.read_text()[-3000:]}")

    def stop(self, kill=False):
        """A controlled shutdown, or with `kill` a crash."""
        if self.process is None:
            return
        if not kill:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(60)
        self.process.kill()
        self.process.wait()
        self.process = None

    def close(self):
        self.stop(kill=True)
        if self.folder is not None:
            shutil.rmtree(self.folder)
            self.folder = None


class LocalCluster(ExitStack):
    """Three brokers, each a voter too. A topic has three replicas, of which two must be in sync."""

    def __init__(self, extra_properties=None):
        super().__init__()
        ports, cluster_id = free_ports(6), _new_cluster_id()
        voters = ",".join(f"{node}@{HOST}:{port}" for node, port in enumerate(ports[3:], 1))
        self.brokers = {}
        for node, (port, controller) in enumerate(zip(ports[:3], ports[3:], strict=True), 1):
            own = {
                "node.id": node,
                "controller.quorum.voters": voters,
                "listeners": f"PLAINTEXT://{HOST}:{port},CONTROLLER://{HOST}:{controller}",
            }
            self.brokers[node] = LocalKafka(port, _THREE_NODES | own | (extra_properties or {}), cluster_id, SMALL_JAVA)
        self.address = ",".join(broker.address for broker in self.brokers.values())

    def __enter__(self):
        for broker in self.brokers.values():
            self.callback(broker.close)
        try:
            # None answers until a majority is up.
            with ThreadPoolExecutor(len(self.brokers)) as pool:
                list(pool.map(LocalKafka.start, self.brokers.values()))
            self.wait_until_healthy()
        except BaseException:
            self.close()
            raise
        return self

    def admin(self):
        """A new client, which remembers no leader."""
        return AdminClient({"bootstrap.servers": self._running(), "log_level": 0})

    def partition(self, topic, number=0):
        return self.admin().list_topics(topic, timeout=30).topics[topic].partitions[number]

    def wait_until_healthy(self):
        """Until every broker is back, and in sync for all of its partitions."""
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            with suppress(KafkaException):
                found = self.admin().list_topics(timeout=2)
                partitions = [own for topic in found.topics.values() for own in topic.partitions.values()]
                if len(found.brokers) == len(self.brokers) and all(len(p.isrs) == len(p.replicas) for p in partitions):
                    return
            time.sleep(0.2)
        raise RuntimeError("the cluster did not become healthy")

    def restart(self, node, kill=False):
        self.brokers[node].stop(kill)
        self.brokers[node].start()
        self.wait_until_healthy()

    def move_leader(self, topic):
        """Of partition 0, by a preferred-leader election, during which no broker goes down."""
        if (before := self.partition(topic)).leader == before.replicas[0]:
            self.restart(before.leader)
        self.elect(topic, "preferred", before.replicas[0])

    def elect(self, topic, kind, winner):
        """For partition 0. The Python client's own call for this fails."""
        deadline = time.monotonic() + START_SECONDS
        while self.partition(topic).leader != winner:
            assert time.monotonic() < deadline, f"broker {winner} did not become the leader"
            with suppress(NoKafkaError):  # The controller may have yet to hear of that broker.
                self._tool("LeaderElectionCommand", "--election-type", kind, "--topic", topic, "--partition", "0")

    def limit_producers(self, client_id, bytes_per_second):
        """A quota on each broker, or with None none."""
        change = ["--delete-config", "producer_byte_rate"]
        if bytes_per_second:
            change = ["--add-config", f"producer_byte_rate={bytes_per_second}"]
        self._tool("ConfigCommand", "--alter", *change, "--entity-type", "clients", "--entity-name", client_id)

    def _tool(self, name, *words):
        java = ["java", *SMALL_JAVA, "-cp", classpath(f"org.apache.kafka:kafka-tools:{KAFKA_VERSION}", LOGGING)]
        run(*java, f"org.apache.kafka.tools.{name}", "--bootstrap-server", self._running(), *words)

    def _running(self):
        return ",".join(broker.address for broker in self.brokers.values() if broker.process)


@contextmanager
def any_kafka():
    """The address in TEST_KAFKA_BROKERS, else of a broker in Docker, else of one run from the jars."""
    if address := os.environ.get("TEST_KAFKA_BROKERS"):
        yield address
    elif _has_docker():
        with _kafka_container() as address:
            yield address
    else:
        with LocalKafka() as broker:
            yield broker.address


def create_topic(address, partitions=1, **config):
    """A new topic's name, once its partitions have leaders. `cleanup_policy=` sets `cleanup.policy`."""
    name = f"test-{uuid.uuid4().hex[:12]}"
    settings = {key.replace("_", "."): str(value) for key, value in config.items()}
    admin = AdminClient({"bootstrap.servers": address})
    admin.create_topics([NewTopic(name, partitions, config=settings)])[name].result(60)
    for _ in range(1200):
        known = admin.list_topics(name, timeout=30).topics[name].partitions
        if sum(partition.leader >= 0 for partition in known.values()) == partitions:
            return name
        time.sleep(0.025)
    raise RuntimeError(f"topic {name} got no leaders")


def _has_docker():
    engine = os.environ.get("DOCKER_HOST") or Path("/var/run/docker.sock").exists()
    if not engine or importlib.util.find_spec("testcontainers") is None:
        return False
    import docker

    try:
        return docker.from_env(timeout=5).ping()
    except (docker.errors.DockerException, OSError):
        return False


@contextmanager
def _kafka_container():
    from testcontainers.core.container import DockerContainer

    (port,) = free_ports(1)
    address = f"{HOST}:{port}"
    properties = {
        **_SINGLE_NODE,
        "controller.quorum.voters": "1@localhost:9093",
        "listeners": "OUTSIDE://:9092,INSIDE://localhost:9094,CONTROLLER://localhost:9093",
        "advertised.listeners": f"OUTSIDE://{address},INSIDE://localhost:9094",
        "inter.broker.listener.name": "INSIDE",
        "listener.security.protocol.map": "OUTSIDE:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT",
    }
    container = DockerContainer(f"apache/kafka:{KAFKA_VERSION}")
    container.ports["9092/tcp"] = (HOST, port)  # with_bind_ports would listen on every interface.
    for name, value in properties.items():
        container.with_env("KAFKA_" + name.upper().replace(".", "_"), str(value))
    with container:
        if not _answers(address, lambda: True):
            raise RuntimeError(f"Kafka did not start:\n{b''.join(container.get_logs()).decode()[-3000:]}")
        yield address


def _answers(address, alive):
    admin = AdminClient({"bootstrap.servers": address, "log_level": 0, "reconnect.backoff.max.ms": 200})
    deadline = time.monotonic() + START_SECONDS
    while alive() and time.monotonic() < deadline:
        with suppress(KafkaException):
            if admin.list_topics(timeout=1).brokers:
                return True
        time.sleep(0.1)
    return False


def _new_cluster_id():
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


def _coordinates(artifact):
    group, name, version = artifact.split(":")
    return f"<groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version>"


def require(program):
    if shutil.which(program) is None:
        raise NoKafkaError(f"{program} is not installed (Kafka's jars need Java 17 or later, and Maven)")


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise NoKafkaError(f"{command[0]} failed:\n{done.stdout[-2000:]}")


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        print("Starting Apache Kafka; the first run fetches its jars.", file=sys.stderr)
        with LocalKafka(port=int(os.environ.get("PORT") or 9092)) as broker:
            print(f"Kafka is ready on {broker.address}. Ctrl-C stops it and deletes its data.", flush=True)
            sys.exit(f"Kafka ended with status {broker.process.wait()}")
    except KeyboardInterrupt:
        pass
    except RuntimeError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
