"""A real schema registry for tests and benchmarks: Apicurio on loopback, with Confluent's API."""

import json
import subprocess
import tarfile
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import httpx
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient

from tests.broker import HOST, JARS, SMALL_JAVA, START_SECONDS, free_ports, require, run

# Maven has the later versions without their launcher.
ARTIFACT = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy"


def _runner():
    folder = JARS / ARTIFACT.replace(":", "-")
    if not folder.exists():
        require("mvn")
        JARS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=JARS) as scratch:
            run("mvn", "-B", "-q", _COPY, f"-Dartifact={ARTIFACT}", "-DoutputDirectory=.", cwd=scratch)
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                archive.extractall(Path(scratch, "app"), filter="data")
            with suppress(OSError):  # Another process was first.
                Path(scratch, "app").rename(folder)
    return next(folder.glob("*-runner.jar"))


class Apicurio:
    def __enter__(self):
        require("java")
        (port,) = free_ports(1)
        options = {"http.host": HOST, "http.port": port, "oidc.tenant-enabled": "false", "jaeger.enabled": "false"}
        flags = [f"-Dquarkus.{name}={value}" for name, value in options.items()]
        self.process = subprocess.Popen(
            ["java", *SMALL_JAVA, *flags, "-jar", _runner()], stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
        )
        self.url = f"http://{HOST}:{port}/apis/ccompat/v6"
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if httpx.get(f"{self.url}/subjects").is_success:
                    self.client = SchemaRegistryClient({"url": self.url})
                    return self
            time.sleep(0.2)
        self.__exit__()
        raise RuntimeError("Apicurio did not start")

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def add(self, schema, subject=None, references=None, schema_type="AVRO"):
        """Register a schema, given as text or as its JSON value. `references` are subjects by name. Returns its id."""
        text = schema if isinstance(schema, str) else json.dumps(schema)
        used = [SchemaReference(name, own, 1) for name, own in (references or {}).items()]
        return self.client.register_schema(subject or new_topic(), Schema(text, schema_type, used))


def new_topic():
    """Tests share one registry, so each needs subjects of its own."""
    return f"test-{uuid.uuid4().hex[:12]}"
