"""The Dockerfile without Docker, and an install from git. It takes minutes, so it is not among the tests.

    sudo .venv/bin/python -m tests.deploy.rehearse /usr/bin/python3.11

It takes the last commit through the Dockerfile's steps with their paths moved to a scratch folder, then uses the
result as the image's user, who cannot write to it. The Python that is named must be one that any user can run.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.apicurio import Apicurio
from tests.broker import LocalKafka, free_ports
from tests.deploy.tools import ROOT, background
from tests.service.harness import wait_for

call = partial(subprocess.run, check=True)


class Image:
    def __init__(self, root, python):
        self.root, self.python, self.variables = root, python, {}
        self.home, self.tmp = root / "opt/gridmedian", root / "tmp"
        for folder in ("context", "src", "tmp", "usr/local/bin"):
            (root / folder).mkdir(parents=True)
        root.chmod(0o755)
        self.tmp.chmod(0o1777)
        for name, words in (("python", python), ("pip", f"{python} -m pip")):
            (root / "usr/local/bin" / name).write_text(f'#!/bin/sh\nexec {words} "$@"\n')
            (root / "usr/local/bin" / name).chmod(0o755)
        self.path = f"{root}/usr/local/bin:/usr/bin:/bin"

    def moved(self, text):
        return re.sub(r"/(opt/gridmedian|usr/local/bin|tmp)\b", lambda found: f"{self.root}{found[0]}", text)

    def build(self):
        allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
        archive = call(["git", "archive", "HEAD", *allowed], cwd=ROOT, capture_output=True).stdout
        call(["tar", "x"], cwd=self.root / "context", input=archive)
        launcher = self.root / "context/deploy/launch.sh"
        launcher.write_text(self.moved(launcher.read_text()))
        for stage in (ROOT / "Dockerfile").read_text().replace("\\\n", "").split("\nFROM "):
            if not stage.startswith("base AS arm64"):
                for verb, rest in re.findall(r"^([A-Z]+) (.*)", stage, re.MULTILINE):
                    self._step(verb, self.moved(rest))

    def _step(self, verb, rest):
        print(verb, rest, flush=True)
        if verb in ("ARG", "ENV"):
            rest = re.sub(r"\$(\w+)", lambda found: self.variables[found[1]], rest)
            self.variables |= dict(pair.split("=") for pair in shlex.split(rest))
        elif verb == "COPY" and not rest.startswith("--from"):
            *sources, target = rest.split()
            call(["cp", "-a", *sources, self.root / "src" / target], cwd=self.root / "context")
        elif verb == "RUN":
            # This machine's home holds pip's settings.
            own = {"PATH": self.path, "HOME": os.environ["HOME"], "PIP_QUIET": "1"}
            call(rest, shell=True, cwd=self.root / "src", env=os.environ | self.variables | own)
        elif verb == "USER":
            self.user, self.group = map(int, rest.split(":"))
        elif verb == "HEALTHCHECK":
            self.probe = json.loads(rest.partition(" CMD ")[2])

    def inside(self, **variables):
        """Options that start a process as a container would."""
        own = {"PATH": self.path, "TMPDIR": str(self.tmp), "GRIDMEDIAN_METRICS_HOST": "127.0.0.1", **variables}
        identity = {"user": self.user, "group": self.group, "extra_groups": []}
        return {"env": self.variables | own, "cwd": self.tmp, **identity}


def use_commands(image):
    storms = image.home / "atlantic_storms.csv.gz"
    for command in (
        "demo --seconds 2",
        f"cluster {storms} --geo lat,lon --time time --window 5y --certify --scores s.csv --plot c.png",
        f"subspace {storms} --features lat,lon,wind,pressure",
        f"tune {storms} --features lat,lon",
    ):
        assert call(["gridmedian", *command.split()], stdout=subprocess.PIPE, **image.inside()).stdout
    unwritable = image.inside(NUMBA_CACHE_DIR=str(image.home / "elsewhere"))
    refusal = subprocess.run(["gridmedian", "run"], capture_output=True, text=True, **unwritable)
    assert refusal.returncode == 2 and "needs a writable" in refusal.stderr


def use_service(image):
    with LocalKafka() as broker, Apicurio() as registry:
        config = shutil.copy(ROOT / "deploy/demo/gridmedian.toml", image.root)
        settings = {"CONFIG": config, "BROKERS": broker.address, "REGISTRY": registry.url}
        settings["METRICS_PORT"] = str(*free_ports(1))
        inside = image.inside(**{f"GRIDMEDIAN_{name}": value for name, value in settings.items()})
        with background("sh", "-c", "exec gridmedian run", **inside) as service:
            wait_for(lambda: subprocess.run(image.probe, capture_output=True, **inside).returncode == 0, "health")
            call(["gridmedian", "produce", image.home / "atlantic_storms.csv.gz"], **inside)
            for more in ([], ["--subspace"]):
                watch = ["gridmedian", "watch", "--from=earliest", "--json", "--count=30", "--timeout=120", *more]
                assert len(call(watch, stdout=subprocess.PIPE, **inside).stdout.splitlines()) == 30
            service.terminate()
            assert service.wait(60) == 0


def install_from_git(image):
    """At the image's path, so that its kernels serve. pip chooses the dependencies afresh."""
    for folder in ("bin", "lib"):
        shutil.rmtree(image.home / folder)
    call([image.python, "-m", "venv", "--without-pip", image.home])
    pip = [image.python, "-m", "pip", "--python", image.home / "bin/python"]
    call([*pip, "install", "--quiet", f"git+{ROOT.as_uri()}"], cwd=image.tmp)
    call(["gridmedian", "demo", "--seconds=2", "--plot=git.png"], stdout=subprocess.DEVNULL, **image.inside())
    assert (image.tmp / "git.png").stat().st_size


def main(python):
    with tempfile.TemporaryDirectory() as scratch:
        image = Image(Path(scratch), python)
        image.build()
        shutil.rmtree(image.root / "src")
        call(["du", "-sh", image.home])
        use_commands(image)
        use_service(image)
        cached = list((image.tmp / "kernels").rglob("*.nb?"))
        compiled = [path.name for path in cached if not path.is_symlink()]
        assert cached and not compiled, f"compiled at run time: {compiled}"
        print("The image's commands and service ran, and compiled nothing.", flush=True)
        install_from_git(image)
        print("The demo ran from a git install.")


if __name__ == "__main__":
    main(*sys.argv[1:])
