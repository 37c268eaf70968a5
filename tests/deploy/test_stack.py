"""The compose file with no engine: its settings and commands run as processes, with addresses moved to loopback."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import partial
from types import SimpleNamespace

import httpx
import pytest
import yaml
from confluent_kafka import Producer
from prometheus_client import CollectorRegistry

from gridmedian.monitoring.health import Health, serve
from tests.apicurio import Apicurio
from tests.broker import LocalKafka, create_topic, free_ports
from tests.conftest import enter_or_skip
from tests.deploy.queries import BOARDS, TARGETS, axes, expand, without_data
from tests.deploy.tools import DEPLOY, ROOT, background, need, run
from tests.hotspots import cities
from tests.service.harness import wait_for

# On one worker, so that the stack starts once.
pytestmark = pytest.mark.xdist_group("stack")


@pytest.fixture(scope="module")
def services():
    ours = ("SETTINGS", "KAFKA_PORT", "REGISTRY_PORT", "PROMETHEUS_PORT", "GRAFANA_PORT", "SERVE_PORT")
    environment = {name: value for name, value in os.environ.items() if name not in ours}
    return yaml.safe_load(run("docker-compose", "config", cwd=DEPLOY, env=environment))["services"]


def test_the_stack_is_pinned_private_and_starts_in_order(services):
    for name, service in services.items():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"]), name
        assert all("127.0.0.1" in str(port) for port in service.get("ports", ())), name
        assert all(on["condition"] == "service_healthy" for on in service.get("depends_on", {}).values()), name
        assert "build" not in service or service["read_only"]
    grafana = services["grafana"]["environment"]
    assert grafana["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"
    assert grafana["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    mounts = re.findall(r"(\./[\w/]+)}?:/", (DEPLOY / "docker-compose.yml").read_text())
    assert mounts and all(any((DEPLOY / folder).iterdir()) for folder in mounts)


def _kafka(service):
    broker, (inside, controller) = LocalKafka(), free_ports(2)
    ports = {"19092": inside, "9092": broker.port, "9093": controller}

    def move(text):
        return re.sub(r"[\w.]*:(1?909\d)", lambda found: f"127.0.0.1:{ports[found[1]]}", str(text))

    environment = {name: value for name, value in service["environment"].items() if name != "KAFKA_LOG_DIRS"}
    broker.properties = {name[6:].lower().replace("_", "."): move(value) for name, value in environment.items()}
    return broker, move


def _prometheus(service, folder, port, targets, hotspot_target):
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    [job] = config["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": targets}]
    config["scrape_configs"].append({"job_name": "hotspots", "static_configs": [{"targets": [hotspot_target]}]})
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    flags = [re.sub(r"=(/etc)?/prometheus", f"={folder}", flag) for flag in service["command"]]
    return background("prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}", "--log.level=error")


def _hotspots(brokers, port):
    """The storms' replay has no use for that engine, so a second service has a crowd for the panels to show."""
    points, times = cities.merged(cities.steady(21), cities.crowd((70, 80), 20.5))
    producer = Producer({"bootstrap.servers": brokers})
    topic = create_topic(brokers, 1)
    for (lat, lon), time in zip((points / 2).tolist(), times.tolist(), strict=True):
        producer.produce(topic, json.dumps({"lat": lat, "lon": lon, "time": time}))
    assert producer.flush(60) == 0
    flags = f"--brokers {brokers} --name spots --input-topic {topic} --metrics-port {port} --format json"
    flags += " --engines hotspots --geo lat,lon --time time"
    return background(sys.executable, "-m", "gridmedian", "run", *flags.split())


@pytest.fixture(scope="module")
def stack(services, tmp_path_factory):
    need("prometheus")
    folder = tmp_path_factory.mktemp("stack")
    with ExitStack() as stack:
        broker, move = _kafka(services["kafka"])
        enter_or_skip(stack, broker)
        inside = move(":19092").replace(":", "/")
        run(*(word.replace("127.0.0.1/19092", inside) for word in services["kafka"]["healthcheck"]["test"][1:]))
        registry = stack.enter_context(Apicurio())
        settings = move((DEPLOY / "demo/gridmedian.toml").read_text()).replace("http://registry:8081", registry.url)
        (folder / "gridmedian.toml").write_text(settings)

        def start(name, *more):
            data = str(ROOT / "service/gridmedian/data")
            words = [word.replace("/opt/gridmedian", data) for word in services[name]["command"]]
            own = {
                variable: value.replace("/etc/gridmedian", str(folder))
                for variable, value in services[name]["environment"].items()
            }
            command = background(sys.executable, "-m", "gridmedian", *words, *more, env=os.environ | own)
            processes.append(stack.enter_context(command))

        def check():
            assert all(process.poll() is None for process in processes), "a part of the stack has ended"
            return True

        processes, (port, hotspot_port, web_port, *ports) = (
            [],
            free_ports(3 + services["gridmedian"]["deploy"]["replicas"]),
        )
        targets = [f"127.0.0.1:{own}" for own in ports]
        processes.append(
            stack.enter_context(_prometheus(services["prometheus"], folder, port, targets, f"127.0.0.1:{hotspot_port}"))
        )
        for own in ports:
            start("gridmedian", f"--metrics-port={own}")
        wait_for(lambda: check() and all(_probe(own) == 0 for own in ports), "healthy replicas")
        start("serve", "--host=127.0.0.1", f"--port={web_port}")
        start("feeder", "--rate=1000")
        processes.append(stack.enter_context(_hotspots(broker.address, hotspot_port)))
        client = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False))
        wait_for(partial(_is_ready, client), "Prometheus")

        def api(path, **parameters):
            check()
            answer = client.get(f"/api/v1/{path}", params=parameters).json()
            assert answer["status"] == "success", (parameters, answer)
            return answer["data"]

        def query(expression):
            return api("query", query=expression)["result"]

        wait_for(lambda: query("gridmedian_cost") and query("gridmedian_subspace_cells"), "both engines' results")
        yield SimpleNamespace(
            api=api, query=query, client=client, targets=targets, brokers=broker.address, web_port=web_port
        )


def _probe(port):
    environment = os.environ | {"GRIDMEDIAN_METRICS_PORT": str(port)}
    return subprocess.run([sys.executable, "-I", DEPLOY / "probe.py"], env=environment, capture_output=True).returncode


def _is_ready(client):
    with suppress(httpx.TransportError):
        return client.get("/-/ready").is_success


@pytest.mark.broker
def test_every_dashboard_query_gets_data(stack):
    waiting = list(TARGETS)

    def all_answered():
        waiting[:] = without_data(stack.query, waiting)
        return not waiting

    with suppress(TimeoutError):
        wait_for(all_answered, seconds=120)
    assert len(TARGETS) > 50
    assert [(panel["title"], target["expr"]) for panel, target in waiting] == []


@pytest.mark.broker
def test_every_dashboard_variable_offers_its_default(stack):
    x, y = axes(stack.query, "gridmedian")
    assert (x[0], y[0]) == ("lon", "lat")
    variables = [each for board in BOARDS for each in board["templating"]["list"] if each["type"] == "query"]
    for variable in (each for each in variables if each["name"] not in ("x", "y")):
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        offered = {series.get(label, "") for series in stack.api("series", **{"match[]": expand(selector)})}
        assert expand(f"${variable['name']}") in offered


@pytest.mark.broker
def test_the_panels_tell_the_truth(stack):
    def values(title):
        [target] = [target for panel, target in TARGETS if panel["title"] == title]
        return {json.dumps(each["metric"]): float(each["value"][1]) for each in stack.query(expand(target["expr"]))}

    roles = {"Owners": 1, "Standbys": 1, "Unowned shards": 0}
    wait_for(lambda: all(values(title) == {"{}": count} for title, count in roles.items()), "an owner and a standby")
    wait_for(lambda: sum(values("Weight").values()) == pytest.approx(1) and len(values("Weight")) == 6, "six shares")
    producer = Producer({"bootstrap.servers": stack.brokers})
    producer.produce("gridmedian-events", b"not Avro")
    assert producer.flush(60) == 0
    wait_for(lambda: values("Rejects by reason")['{"reason": "undecodable"}'] > 0, "the reject to show")


@pytest.mark.broker
def test_serve_is_healthy_and_reads_the_registrys_framing(stack):
    wait_for(lambda: subprocess.run([sys.executable, "-I", DEPLOY / "probe.py", str(stack.web_port)]).returncode == 0)
    answer = partial(stack.client.get, f"http://127.0.0.1:{stack.web_port}/v1/centers?format=geojson")
    wait_for(lambda: len(answer().json().get("features", ())) == 6, "six centers")


@pytest.mark.broker
def test_the_alerts_read_series_that_exist(stack):
    [group] = stack.api("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    for name in set(re.findall(r"gridmedian_\w+", " ".join(rule["query"] for rule in group["rules"]))):
        wait_for(partial(stack.query, name), name, seconds=60)


@pytest.mark.broker
def test_promtool_finds_no_fault_in_the_metrics(stack):
    for target in stack.targets:
        run("promtool", "check", "metrics", input=stack.client.get(f"http://{target}/metrics").text)


def test_the_health_check_fails_on_a_replica_that_is_not_ready():
    health = Health()
    with serve("127.0.0.1", 0, health, CollectorRegistry()) as port:
        assert _probe(port) == 1
        health.ready_until = float("inf")
        assert _probe(port) == 0
