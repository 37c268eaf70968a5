"""The bounds on series, users' text in labels and logs, and the probes."""

import json
import logging

import httpx
import numpy as np
import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from gridmedian.batch import Batch
from gridmedian.errors import SettingsError
from gridmedian.monitoring import health
from gridmedian.monitoring.logs import configure_logs
from gridmedian.monitoring.metrics import Metrics, ShardStatus
from gridmedian.service.context import service_job
from gridmedian.settings import Settings
from gridmedian.stream.pipeline import Pipeline

AWKWARD = 'a"} 1\nforged{x="\\\x1b[2J'


def observed(keys, dimensions=2, **chosen):
    """Metrics after one window of each key."""
    settings = Settings(key="key", window=100, subspace_step=100, **chosen)
    names, rows = tuple(f"f{n}" for n in range(dimensions)), np.arange(100 * len(keys))
    points = np.random.default_rng(0).normal(size=(len(rows), dimensions))
    metrics, pipeline = Metrics(settings), Pipeline(service_job(settings), names)
    out = pipeline.update(Batch(names, points, rows, key=rows // 100, keys=keys))
    metrics.observe(0, out, seconds=1)
    metrics.set_shards({0: ShardStatus(0, 0, True, pipeline, pipeline.status())})
    return metrics, out


def scrape(metrics, name):
    families = text_string_to_metric_families(generate_latest(metrics.registry).decode())
    return [sample for family in families for sample in family.samples if sample.name == f"gridmedian_{name}"]


def test_series_are_bounded_in_keys_ranks_and_features():
    metrics, out = observed(list("abcd"), dimensions=20, k=40, metric_keys=2)
    positions = scrape(metrics, "center_position")
    assert len(positions) == 2 * 32 * 16
    shown = {tuple(map(sample.labels.get, ("key", "rank", "feature"))): sample.value for sample in positions}
    assert shown["b", "3", "f5"] == out.results["kmedian"][1].centers[2, 5]


def test_both_engines_show_the_same_keys_until_the_shard_moves():
    metrics, _ = observed(list("abc"), engines="kmedian,subspace", metric_keys=2)
    for name in ("cost", "subspace_cells"):
        assert [sample.labels["key"] for sample in scrape(metrics, name)] == ["a", "b"]
    metrics.set_shards({})
    assert scrape(metrics, "cost") == scrape(metrics, "subspace_cells") == []


def test_a_key_stays_text_in_a_label():
    [sample] = scrape(observed([AWKWARD])[0], "cost")
    assert sample.labels == {"key": AWKWARD.replace("\n", r"\n").replace("\x1b", r"\x1b")}


@pytest.mark.parametrize("log_format", ["json", "text"])
def test_users_text_stays_on_one_line_of_the_log(log_format, capsys, monkeypatch):
    for logger in map(logging.getLogger, ("gridmedian", "librdkafka")):
        monkeypatch.setattr(logger, "handlers", [])
        monkeypatch.setattr(logger, "level", logger.level)
    configure_logs(log_format, debug_kafka=False)
    logging.getLogger("gridmedian.test").warning("rejected", extra={"example": AWKWARD})
    [line] = capsys.readouterr().err.splitlines()
    assert line.isprintable() and json.dumps(AWKWARD) in line


def test_the_probes_follow_the_loop(monkeypatch):
    state, registry = health.Health(), Metrics(Settings()).registry
    assert Settings().metrics_host == "127.0.0.1"
    with health.serve("127.0.0.1", 0, state, registry) as port, httpx.Client(trust_env=False, verify=False) as client:

        def statuses():
            return [client.get(f"http://127.0.0.1:{port}/{path}").status_code for path in ("livez", "readyz", "other")]

        assert statuses() == [200, 503, 404]
        state.ready_until = float("inf")
        monkeypatch.setattr(health, "HUNG_SECONDS", 0)
        assert statuses() == [503, 200, 404]
        with pytest.raises(SettingsError, match="--metrics-port"), health.serve("127.0.0.1", port, state, registry):
            pass
