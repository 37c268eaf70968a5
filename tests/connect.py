"""Kafka Connect, from a flat topic into SQLite: `python -m tests.connect TOPIC DATABASE`. It runs until stopped."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.broker import HOST, KAFKA_VERSION, LOGGING, SMALL_JAVA, classpath, free_ports, require, run

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
SQLITE = "org.xerial:sqlite-jdbc:3.54.1.0"


def connect(brokers, topic, database, folder):
    require("javac")
    jars = classpath(f"org.apache.kafka:connect-runtime:{KAFKA_VERSION}", SQLITE, LOGGING)
    run("javac", "-cp", jars, "-d", folder, EXAMPLES / "SqlSink.java")
    (services := folder / "META-INF" / "services").mkdir(parents=True)
    (services / "org.apache.kafka.connect.sink.SinkConnector").write_text("SqlSink\n")
    worker = {
        "bootstrap.servers": brokers,
        "listeners": f"http://{HOST}:{free_ports(1)[0]}",
        "offset.storage.file.filename": folder / "offsets",
        "plugin.discovery": "service_load",
        "key.converter": "org.apache.kafka.connect.converters.ByteArrayConverter",
        "value.converter": "org.apache.kafka.connect.converters.ByteArrayConverter",
    }
    sink = {"name": topic, "connector.class": "SqlSink", "topics": topic, "connection.url": f"jdbc:sqlite:{database}"}
    for name, start, settings in (("worker", "", worker), ("sink", (EXAMPLES / "sink.properties").read_text(), sink)):
        (folder / f"{name}.properties").write_text(
            start + "".join(f"{own}={value}\n" for own, value in settings.items())
        )
    java = ["java", *SMALL_JAVA, "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", f"{jars}{os.pathsep}{folder}"]
    files = folder / "worker.properties", folder / "sink.properties"
    return subprocess.Popen([*java, "org.apache.kafka.connect.cli.ConnectStandalone", *files])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with tempfile.TemporaryDirectory() as scratch:
        process = connect(os.environ.get("GRIDMEDIAN_BROKERS", f"{HOST}:9092"), *sys.argv[1:], Path(scratch))
        try:
            sys.exit(process.wait())
        finally:
            process.kill()
