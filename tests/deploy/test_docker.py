"""The real stack, on a machine with Docker. It builds the image and pulls four more, which takes minutes."""

import shutil
import subprocess
import uuid
from contextlib import suppress

import httpx
import pytest

from tests.broker import _has_docker, free_ports
from tests.deploy.queries import BOARDS, TARGETS, needs_hotspots, without_data
from tests.deploy.tools import DEPLOY
from tests.service.harness import wait_for


@pytest.fixture
def grafana(monkeypatch):
    if not (_has_docker() and shutil.which("docker")):
        pytest.skip("no Docker engine")
    if subprocess.run(["docker", "compose", "version"], capture_output=True).returncode:
        pytest.skip("Docker has no compose plugin")
    from testcontainers.compose import DockerCompose

    ports = dict(zip(("KAFKA", "REGISTRY", "PROMETHEUS", "GRAFANA", "SERVE"), free_ports(5), strict=True))
    for name, port in ports.items():
        monkeypatch.setenv(f"{name}_PORT", str(port))
    # A project of its own, so that cleaning up cannot touch a stack that is in use.
    monkeypatch.setenv("COMPOSE_PROJECT_NAME", f"gridmedian-test-{uuid.uuid4().hex[:8]}")
    monkeypatch.delenv("SETTINGS", raising=False)
    stack = DockerCompose(DEPLOY, compose_file_name="docker-compose.yml", build=True, wait=False)
    try:
        stack.start()
        with httpx.Client(base_url=f"http://127.0.0.1:{ports['GRAFANA']}", timeout=60, trust_env=False) as client:
            yield client
    finally:
        stack.stop()


def test_a_visitor_sees_live_dashboards_and_can_change_nothing(grafana):
    def is_provisioned():
        with suppress(httpx.TransportError):
            return all(grafana.get(f"/api/dashboards/uid/{board['uid']}").is_success for board in BOARDS)

    def query(expression):
        path = "/api/datasources/proxy/uid/prometheus/api/v1/query"
        return grafana.get(path, params={"query": expression}).raise_for_status().json()["data"]["result"]

    def all_answered():
        waiting[:] = without_data(query, waiting)
        return not waiting

    # The stack does not run the hotspots engine.
    waiting = [(panel, target) for panel, target in TARGETS if not needs_hotspots(target["expr"])]
    wait_for(is_provisioned, "the dashboards")
    wait_for(all_answered, "data in every panel")
    assert grafana.post("/api/folders", json={"title": "mine"}).status_code in (401, 403)
    assert grafana.get("/api/admin/settings", auth=("admin", "admin")).status_code == 401
