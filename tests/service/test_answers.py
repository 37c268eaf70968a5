"""Strays, the choice of k, fading, change and the default proof, through the service."""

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
