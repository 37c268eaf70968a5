"""State that a release stored must open in every later one. The files in stored/ are never written again."""

from pathlib import Path

import numpy as np
import pytest

from gridmedian import StreamingKMedian, SubspaceMonitor
from tests.streams import T0, blobs

STORED = Path(__file__).parent / "stored"
PLACES = np.array([[10.0, 20.0], [-30.0, 150.0]])


def pickups(start, stop):
    """Two keys and two places, ten tuples a second."""
    rows = np.arange(start, stop)
    points = PLACES[rows // 2 % 2] + np.column_stack((np.sin(rows), np.cos(1.7 * rows)))
    return {"points": points, "time": T0 + 100 * rows, "key": rows % 2, "weight": 1 + rows // 2 % 2}


def readings(start, stop):
    """A third of the rows share one unit of the first two features."""
    points = np.arange(start, stop)[:, None] * np.sqrt([2, 3, 5]) % 1
    points[np.arange(start, stop) % 3 == 0, :2] = 0.55
    return points


@pytest.mark.parametrize("version", [1, 2])
def test_a_kmedian_model_goes_on(version):
    # It had pickups(0, 1300), and one more, from a year later, which format 1 held back.
    model = StreamingKMedian.load(STORED / f"kmedian-{version}.state")
    results = model.update(**pickups(1300, 1500))
    assert [(result.key, result.window_end - T0) for result in results[:2]] == [("0", 130_000), ("1", 130_000)]
    assert [result.count for result in model.preview() if result.window_end > T0 + 10**10] == [1]
    for result in results:
        assert (result.count, result.weights.tolist(), result.appeared) == (400, [400, 200], [])
        assert result.centers == pytest.approx(PLACES[::-1], abs=0.2)
    assert set(model.scores.outlier) <= {0, 1}


def test_a_model_that_was_stuck_in_the_future_recovers():
    # It had a reading a second for 400 s, and after 200 of them a burst from a year later, which it believed.
    # It published the windows up to the one from 240 s, and rejected the rest as late.
    model = StreamingKMedian.load(STORED / "stuck-1.state")
    with pytest.warns(UserWarning, match="no window that is still open"):
        results = model.update(blobs(400), time=T0 + 1000 * np.arange(400, 800))
    assert [((r.window_start - T0) // 1000, r.count) for r in results] == [(s, 60) for s in range(480, 720, 60)]
    assert min(results[0].ids) > 1, "ids are not used again"
    assert model.flush()[-1].count == 510


def test_a_model_that_only_saw_late_tuples_last_is_not_taken_for_stuck():
    # It had four hours of readings, and then 150 from a device that is three hours behind.
    model = StreamingKMedian.load(STORED / "behind-1.state")
    with pytest.warns(UserWarning, match="1000 rejected"):
        assert model.update(np.ones((1000, 1)), time=T0 + 5_100_000 + 5000 * np.arange(1000)) == []


@pytest.mark.parametrize("version", [1, 2])
def test_a_subspace_model_goes_on(version):
    [result] = SubspaceMonitor.load(STORED / f"subspace-{version}.state").update(readings(10_100, 15_000))
    [cluster] = result.clusters
    assert (result.rows, cluster.id, list(cluster.ranges)) == (15_000, 0, ["x0", "x1"])
    assert cluster.support == pytest.approx(1 / 3 + 2 / 300, abs=0.002)
