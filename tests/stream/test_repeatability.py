"""The same tuples in the same order give the same results, bit for bit, whatever happens between them."""

import numpy as np
import pytest

from gridmedian import GridmedianError, StreamingKMedian, SubspaceMonitor
from gridmedian.stream import ledger
from gridmedian.stream.parts import encode_part
from tests.streams import T0, blobs, in_pieces, records

N = 6000
RANDOM = np.random.default_rng(0)
TIMES = T0 + np.arange(N) * 50 + RANDOM.integers(4000, size=N) + (np.arange(N) > 4000) * 10**7
TIMES[[10, 3000]] += 10**9
KEYS, WEIGHTS = RANDOM.integers(3, size=N) + np.arange(N) // 2500, RANDOM.integers(4, size=N)
WIDENING = blobs(N, d=5) * np.linspace(1, 9, N)[:, None]
JOBS = {
    "count": ({"window": 1500, "step": 400, "max_cells": 64}, WIDENING, {}),
    "many panes": ({"window": 3000, "step": 70, "max_cells": 100, "scale": "none"}, WIDENING[:, :2], {}),
    "keys": ({"window": 300, "step": 200, "retire_after": 900}, WIDENING, {"key": KEYS, "weight": WEIGHTS}),
    "plain keys": ({"window": 300}, WIDENING, {"key": KEYS, "weight": WEIGHTS}),
    "plain time": ({"window": "20s", "step": "8s", "grace": "1s"}, WIDENING, {"time": TIMES, "key": KEYS}),
    "time": (
        {"window": "200s", "step": "5s", "grace": "3s", "geo": True, "max_cells": 64, "score": True},
        WIDENING[:, :2],
        {"time": TIMES, "key": KEYS},
    ),
}
pytestmark = pytest.mark.filterwarnings("ignore::gridmedian.library.base.RejectedTuplesWarning")


@pytest.mark.parametrize("job", JOBS)
def test_batching_previews_and_restarts_change_nothing(job, tmp_path):
    settings, points, columns = JOBS[job]

    def preview(model):
        model.preview()
        return model

    def restart(model):
        model.save(tmp_path / "model")
        return StreamingKMedian.load(tmp_path / "model")

    whole = records(in_pieces(StreamingKMedian(3, **settings), points, [N], **columns))
    assert len(whole) > 10
    for sizes, between in (([1] * 40 + [2, 261], None), ([333], preview), ([11, 790], restart)):
        assert records(in_pieces(StreamingKMedian(3, **settings), points, sizes, between, **columns)) == whole


@pytest.mark.parametrize("job", ["count", "plain keys", "plain time"])
def test_one_tuple_at_a_time_as_plain_python_changes_nothing(job):
    settings, points, columns = JOBS[job]
    model, results = StreamingKMedian(3, **settings), []
    for place, point in enumerate(points.tolist()):
        results += model.update([point], **{name: column[place].item() for name, column in columns.items()})
    assert records(results + model.flush()) == records(
        in_pieces(StreamingKMedian(3, **settings), points, [N], **columns)
    )


def test_the_subspace_monitor_goes_on_from_a_file(tmp_path):
    def restart(model):
        model.save(tmp_path / "model")
        return SubspaceMonitor.load(tmp_path / "model")

    points, keys = blobs(30_000, d=4), np.arange(30_000) % 2
    whole = records(in_pieces(SubspaceMonitor(4000, units=10), points, [30_000], key=keys))
    assert [(record["key"], record["rows"]) for record in whole[:3]] == [("0", 4000), ("1", 4000), ("0", 8000)]
    assert whole[-1]["clusters"]
    assert records(in_pieces(SubspaceMonitor(4000, units=10), points, [7001], restart, key=keys)) == whole


def test_changes_alone_rebuild_the_whole_state():
    settings, points, columns = JOBS["time"]
    model, stored = StreamingKMedian(3, **settings), {}
    for start in range(0, N, 250):
        model.update(points[start : start + 250], **{name: c[start : start + 250] for name, c in columns.items()})
        changes = model._pipeline.changes()
        stored |= {name: part is not None and encode_part(part) for name, part in changes.items()}
        whole = {name: encode_part(part) for name, part in model._pipeline.parts().items()}
        assert {name: part for name, part in stored.items() if part} == whole
        if 3000 <= start < 3750:
            assert len(changes) < len(whole) / 2


@pytest.fixture
def saved(tmp_path):
    model = StreamingKMedian(3, window=100, step=50)
    model.update(blobs(120))
    model.save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("k", [2, 4])
def test_k_may_change_and_ids_go_on(saved, k):
    [result] = StreamingKMedian.load(saved, k=k).update(blobs(30))
    assert (len(result.ids), len(set(result.ids) & {0, 1, 2})) == (k, min(k, 3))


@pytest.mark.parametrize("change", [{"window": 199}, {"step": 25}, {"scale": "none"}, {"features": "a,b"}])
def test_a_setting_that_does_not_fit_the_state_is_refused_by_name(saved, change):
    with pytest.raises(GridmedianError, match=f"{next(iter(change))} was "):
        StreamingKMedian.load(saved, **change)


def test_a_damaged_file_is_refused(saved):
    saved.write_bytes(saved.read_bytes()[:-1])
    with pytest.raises(GridmedianError, match="damaged"):
        StreamingKMedian.load(saved)


def test_a_later_format_is_refused(saved, monkeypatch):
    monkeypatch.setattr(ledger, "VERSION", ledger.VERSION - 1)
    with pytest.raises(GridmedianError, match="upgrade"):
        StreamingKMedian.load(saved)
