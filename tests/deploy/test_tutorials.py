"""The tutorials' commands as they are written, but for their ports and the service's name."""

import os
import re
import signal
import subprocess
import sys
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.broker import free_ports
from tests.deploy.tools import ROOT, need
from tests.service.harness import wait_for

pytestmark = pytest.mark.broker


def steps(page):
    """Each command, and a pattern for what it prints. An ellipsis stands for anything."""
    for block in re.findall(r"```console\n(.*?)```", page, re.S):
        for step in f"\n{block}".replace("\\\n", " ").split("\n$ ")[1:]:
            command, _, printed = step.partition("\n")
            yield command, re.escape(printed.strip()).replace("…", ".*")


def end(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
    process.wait()


@pytest.mark.parametrize("name", ["fleet", "plant"])
def test_a_tutorial(name, brokers, tmp_path):
    for program in ("prometheus", "sqlite3", "curl", "javac", "mvn"):
        need(program)
    ports = dict(zip(("8080", "9090", "9464"), map(str, free_ports(3)), strict=True))
    own_name = f"{name}{uuid.uuid4().hex[:8]}"

    def moved(text):
        text = re.sub(rf"(?<=--name ){name}|{name}(?=-rows)", own_name, text)
        return re.sub(rf"(?<=:)({'|'.join(ports)})", lambda port: ports[port[0]], text)

    (tmp_path / "examples").mkdir()
    for file in filter(Path.is_file, (ROOT / "examples").iterdir()):
        (tmp_path / "examples" / file.name).write_text(moved(file.read_text()))
    own = {"BROKERS": brokers, "PORT": ports["8080"], "METRICS_PORT": ports["9464"]}
    environment = os.environ | {f"GRIDMEDIAN_{setting}": value for setting, value in own.items()}
    environment |= {"PYTHONPATH": str(ROOT), "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    shell = {"shell": True, "cwd": tmp_path, "env": environment}

    with ExitStack() as running:
        queries = []
        for command, pattern in steps(moved((ROOT / "docs" / "tutorials" / f"{name}.md").read_text())):
            if command.endswith("&"):
                running.callback(end, subprocess.Popen(f"exec {command[:-1]}", start_new_session=True, **shell))
            elif pattern:
                queries.append((command, pattern))
            else:
                subprocess.run(command, check=True, **shell)
        assert len(queries) >= 3
        for command, pattern in queries:

            def answers(command=command, pattern=pattern):
                printed = subprocess.run(f"sleep 0.3; {command}", capture_output=True, text=True, **shell).stdout
                print(printed[:500])
                return re.fullmatch(pattern, printed.strip(), re.S)

            wait_for(answers, command)
