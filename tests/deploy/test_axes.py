"""Which features the dashboard's X and Y start with, by a real Prometheus's answers."""

from contextlib import ExitStack, suppress

import httpx
import numpy as np
import pytest
import yaml

from gridmedian.batch import Batch
from gridmedian.monitoring.health import Health, serve
from gridmedian.monitoring.metrics import Metrics, ShardStatus
from gridmedian.service.context import service_job
from gridmedian.settings import Settings
from gridmedian.stream.pipeline import Pipeline
from tests.broker import free_ports
from tests.deploy.queries import axes
from tests.deploy.tools import background
from tests.service.harness import wait_for

pytestmark = pytest.mark.xdist_group("axes")
FEATURES = {
    "taxis": ("fare", "pickup_latitude", "pickup_longitude"),
    "nested": ("altitude", "place.Lng", "place.Lat", "latency"),
    "plain": ("x", "y"),
    "late": ("lat", "lon", "wind", "pressure"),
}


def publish(metrics, features):
    pipeline = Pipeline(service_job(Settings(window=100)), features)
    points = np.random.default_rng(0).normal(size=(100, len(features)))
    metrics.observe(0, pipeline.update(Batch(features, points, np.arange(100))), seconds=1)
    metrics.set_shards({0: ShardStatus(0, 0, True, pipeline, pipeline.status())})


@pytest.fixture(scope="module")
def jobs():
    return {job: Metrics(Settings()) for job in FEATURES}


@pytest.fixture(scope="module")
def query(jobs, tmp_path_factory):
    folder, [port] = tmp_path_factory.mktemp("axes"), free_ports(1)
    with ExitStack() as stack:
        config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": []}
        for job, metrics in jobs.items():
            own = stack.enter_context(serve("127.0.0.1", 0, Health(), metrics.registry))
            config["scrape_configs"].append({"job_name": job, "static_configs": [{"targets": [f"127.0.0.1:{own}"]}]})
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data", "--log.level=error"]
        stack.enter_context(background("prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"))
        client = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False))

        def query(expression):
            return client.get("/api/v1/query", params={"query": expression}).raise_for_status().json()["data"]["result"]

        def scrapes_all():
            with suppress(httpx.HTTPError):
                return len(query("up == 1")) == len(jobs)

        wait_for(scrapes_all, "Prometheus")
        yield query


def first_result(query, jobs, job):
    """The options that X and Y then get."""
    publish(jobs[job], FEATURES[job])
    wait_for(lambda: query(f'gridmedian_center_position{{job="{job}"}}'), "a scrape")
    return axes(query, job)


@pytest.mark.parametrize(
    ("job", "longitude", "latitude"),
    [("taxis", "pickup_longitude", "pickup_latitude"), ("nested", "place.Lng", "place.Lat")],
)
def test_x_is_the_longitude_and_the_other_features_stay_on_offer(query, jobs, job, longitude, latitude):
    x, y = first_result(query, jobs, job)
    assert (x[0], y[0]) == (longitude, latitude)
    assert sorted(x) == sorted([longitude, *y]) == sorted(FEATURES[job])


def test_features_that_are_no_place_get_an_axis_each(query, jobs):
    x, y = first_result(query, jobs, "plain")
    assert {x[0], y[0]} == {"x", "y"}


def test_the_axes_come_with_the_first_result_and_outlast_a_takeover(query, jobs):
    assert axes(query, "late") == ([], [])
    x, y = first_result(query, jobs, "late")
    assert (x[0], y[0]) == ("lon", "lat")
    jobs["late"].set_shards({})
    wait_for(lambda: not query('gridmedian_center_position{job="late"}'), "the series to end")
    x, y = axes(query, "late")
    assert (x[0], y[0]) == ("lon", "lat")
