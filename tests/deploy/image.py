"""Builds the image with buildah, and uses it as its own user would. It takes minutes, so it is not among the tests.

make image                      # on the Dockerfile's base image
make image ARGS=--bootstrap     # where that cannot be pulled
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx

from tests.apicurio import Apicurio
from tests.broker import LocalKafka, free_ports
from tests.deploy.tools import DEPLOY, ROOT, background
from tests.service.harness import wait_for

IMAGE = "localhost/gridmedian"
STAND_IN = "localhost/gridmedian-base"
STORMS = "/opt/gridmedian/atlantic_storms.csv.gz"


def output(*words):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@contextmanager
def working_container(image):
    name = output("buildah", "from", "--pull-never", image)
    try:
        yield name
    finally:
        output("buildah", "rm", name)


def bootstrap():
    """A Debian with Python 3.11, under a name of its own so that it never passes for the real base image."""
    with tempfile.TemporaryDirectory() as scratch, working_container("scratch") as base:
        archive = f"{scratch}/debian.tar"
        packages = "--include=python3-pip,python3-venv,python-is-python3"
        # pip must trust what this machine trusts, such as a company's proxy.
        certificates = "--customize-hook=copy-in /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs"
        output("mmdebstrap", "--variant=minbase", packages, certificates, "bookworm", archive)
        output("buildah", "add", base, archive, "/")
        output("buildah", "config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", base)
        output("buildah", "commit", "--format=docker", base, STAND_IN)


def build(*options):
    # The OCI format has no place for the health check.
    subprocess.run(["buildah", "bud", "--format=docker", f"--tag={IMAGE}", *options, ROOT], check=True)


class Container:
    """`buildah run` takes the image's user and variables, but not its entry point or health check."""

    def __init__(self, name, scratch):
        self.name, self.tmp = name, scratch
        self.tmp.chmod(0o1777)
        config = json.loads(output("buildah", "inspect", "--type=image", IMAGE))["Docker"]["config"]
        self.entry_point, self.command = config["Entrypoint"], config["Cmd"]
        self.health_check = config["Healthcheck"]["Test"][1:]

    def inside(self, *words, as_root=False, **variables):
        """The command line that runs `words` in the container, with this machine's loopback and process ids."""
        options = ["--network=host", "--pid=host", f"--volume={self.tmp}:/tmp"]
        options += [f"--env={name}={value}" for name, value in variables.items()]
        if as_root:
            options.append("--user=0")
        return ["buildah", "run", *options, self.name, "--", *words]

    def gridmedian(self, *words, **variables):
        return self.inside(*self.entry_point, *words, **variables)


def check_the_user(container):
    assert output(*container.inside("id", "-u")) == "65532"
    assert output(*container.inside("find", "/opt/gridmedian", "-writable")) == ""
    unwritable = container.gridmedian("run", NUMBA_CACHE_DIR="/opt/gridmedian/elsewhere")
    refusal = subprocess.run(unwritable, capture_output=True, text=True)
    assert refusal.returncode == 2 and "needs a writable" in refusal.stderr, refusal.stderr


def use_the_commands(container):
    for command in (
        "demo --seconds 2",
        f"cluster {STORMS} --geo lat,lon --time time --window 5y --certify --scores s.csv --plot c.png",
        f"subspace {STORMS} --features lat,lon,wind,pressure",
        f"hotspots {STORMS} --geo lat,lon --time time --recent 30d --baseline 5y",
        f"tune {STORMS} --features lat,lon",
    ):
        assert output(*container.gridmedian(*command.split())), command


@contextmanager
def running(container, words, health_check, variables):
    """`gridmedian words`, from when it is healthy until SIGTERM, which must end it cleanly."""
    # buildah answers a signal by killing the process, so the process says its id and gets the signal directly.
    command = container.inside("sh", "-c", 'echo $$; exec "$@"', "sh", *container.entry_point, *words, **variables)
    with background(*command, stdout=subprocess.PIPE) as buildah:
        pid = int(buildah.stdout.readline())

        def is_healthy():
            assert buildah.poll() is None, f"{words[0]} has ended"
            return subprocess.run(container.inside(*health_check, **variables), capture_output=True).returncode == 0

        try:
            wait_for(is_healthy, "the health check")
            yield
        finally:
            if buildah.poll() is None:
                os.kill(pid, signal.SIGTERM)
        assert buildah.wait(60) == 0, f"{words[0]} did not stop cleanly"


def use_the_service(container):
    shutil.copy(DEPLOY / "demo/gridmedian.toml", container.tmp)
    metrics_port, web_port = map(str, free_ports(2))
    with LocalKafka() as broker, Apicurio() as registry:
        variables = {
            "GRIDMEDIAN_CONFIG": "/tmp/gridmedian.toml",
            "GRIDMEDIAN_BROKERS": broker.address,
            "GRIDMEDIAN_REGISTRY": registry.url,
            "GRIDMEDIAN_METRICS_HOST": "127.0.0.1",
            "GRIDMEDIAN_METRICS_PORT": metrics_port,
        }
        gridmedian = partial(container.gridmedian, **variables)
        with running(container, container.command, container.health_check, variables):
            output(*gridmedian("produce", STORMS))
            watch = gridmedian("watch", "--from=earliest", "--json", "--count=30", "--timeout=120")
            for engine in ([], ["--subspace"]):
                assert len(output(*watch, *engine).splitlines()) == 30
            with running(container, ["serve", f"--port={web_port}"], [*container.health_check, web_port], variables):
                answer = httpx.get(f"http://127.0.0.1:{web_port}/v1/centers", trust_env=False)
                assert len(answer.raise_for_status().json()["centers"]) == 6


def check_that_nothing_was_compiled(container):
    """The image's kernels are links, and numba would have put a file in their place or beside them."""
    cached = list((container.tmp / "kernels").rglob("*.nb?"))
    compiled = [path.name for path in cached if not path.is_symlink()]
    assert cached and not compiled, f"compiled at run time: {compiled}"


def megabytes(container, folder):
    words = container.inside("du", "-sx", "--exclude=/tmp", "--apparent-size", "-BMB", folder, as_root=True)
    return output(*words).split("MB")[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--bootstrap", action="store_true", help="make a base image with mmdebstrap, and pull nothing")
    source.add_argument("--no-build", action="store_true", help="use the image that was built last")
    arguments = parser.parse_args()
    if arguments.bootstrap:
        bootstrap()
        build(f"--build-arg=BASE={STAND_IN}", "--pull-never")
    elif not arguments.no_build:
        build()
    with tempfile.TemporaryDirectory() as scratch, working_container(IMAGE) as name:
        container = Container(name, Path(scratch))
        try:
            check_the_user(container)
            use_the_commands(container)
            use_the_service(container)
            check_that_nothing_was_compiled(container)
        finally:
            # Outside the container, only root may delete its user's files.
            output(*container.inside("find", "/tmp", "-mindepth", "1", "-delete", as_root=True))
        whole, ours = megabytes(container, "/"), megabytes(container, "/opt/gridmedian")
    print(f"{IMAGE} ran the commands and the service, and compiled nothing.")
    print(f"It takes {whole} MB unpacked, {ours} MB of it in /opt/gridmedian.")


if __name__ == "__main__":
    main()
