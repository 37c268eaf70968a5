"""Strays, the choice of k, fading, change and the default proof, through the service."""

import json

import numpy as np
import pytest

from gridmedian import StreamingKMedian
from tests.service.harness import event

pytestmark = pytest.mark.broker


def test_the_service_publishes_them_as_the_library_gives_them(deploy):
    rng, settings = np.random.default_rng(0), {"k": "auto", "window": 600, "step": 300, "fade": 600}
    points = rng.normal(
        np.concatenate([rng.choice(modes, 900) for modes in ([0, 20], [0, 50], [0, 20])]), 1, (2, 2700)
    ).T
    points[::60, 0] = -999
    deployment = deploy(**settings)
    deployment.send(map(event, points))
    deployment.start_thread()
    results = deployment.results(8)
    assert results == [result.to_record() for result in StreamingKMedian(features="x,y", **settings).update(points)]
    assert all(result["strays"][0]["count"] == 10 and result["optimum_lower"] > 0 for result in results)
    assert all(any(result[name] for result in results) for name in ("shift", "returned", "holdout_cost"))


def test_a_sampled_bound_and_a_season_reach_the_topic_and_the_metrics(deploy):
    names = [f"f{feature}" for feature in range(16)]
    settings = {"k": 3, "fade": 1000, "season": 2000, "certify": True, "features": ",".join(names)}
    rng = np.random.default_rng(0)
    points = rng.normal(rng.uniform(0, 10, (3, 16))[rng.integers(3, size=15_000)])
    deployment = deploy(format="json", **settings)
    deployment.send(json.dumps(dict(zip(names, point, strict=True))).encode() for point in points.tolist())
    replica = deployment.start_thread()
    results = deployment.results(2)
    assert results == [result.to_record() for result in StreamingKMedian(**settings).update(points)]
    last = results[-1]
    ratio = last["cost_upper"] / last["optimum_lower_sampled"]
    assert 1 < ratio < 1.75
    expected = {name: last[name] for name in ("optimum_lower_sampled", "holdout_cost", "shift")}
    expected |= {"certified_ratio": ratio, "certified_by_sample": 1, "centers": 3, "stray_share": 0}
    assert {name: replica.metric(name) for name in expected} == pytest.approx(expected)
