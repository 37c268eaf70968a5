"""Work comes in bounded pieces, with the state whole after each, and the models stay within max_memory."""

import gc
import tracemalloc

import numpy as np
import pytest

from gridmedian import StreamingKMedian, SubspaceMonitor
from gridmedian.batch import Batch
from gridmedian.job import Job
from gridmedian.kmedian.settings import KMedianParameters
from gridmedian.stream.clock.state import Silence
from gridmedian.stream.ledger import Ledger
from gridmedian.stream.output import Limit
from gridmedian.stream.pipeline import Pipeline
from gridmedian.stream.settings import StreamParameters
from gridmedian.subspace.settings import SubspaceParameters
from tests.streams import T0, blobs, records, true_cost

pytestmark = pytest.mark.filterwarnings("ignore::gridmedian.library.base.RejectedTuplesWarning")

N = 1500
ROWS = np.arange(N)
# Two gaps, a straggler, a late tuple, and keys that come and go.
TIMES = T0 + 100 * ROWS + 10**7 * (ROWS // 600) - 12_000 * (ROWS % 250 == 249) - 10**5 * (ROWS == 500)
STREAM = Batch(("x", "y"), blobs(N), ROWS, time=TIMES, key=ROWS % 4 + ROWS // 400, keys=list("abcdefg"))
JOBS = {
    "time": Job(StreamParameters(grace="1s"), KMedianParameters(k=2, window="20s", step="5s"), scoring=True),
    "count": Job(StreamParameters(retire_after=200), KMedianParameters(k=2, window=40, step=15), scoring=True),
    "both engines": Job(
        StreamParameters(retire_after=300), KMedianParameters(k=2, window="20s"), SubspaceParameters(units=5), 100
    ),
}


def everything(outputs):
    scores = [out.scores for out in outputs if out.scores]
    return {
        **{name: [r for out in outputs for r in records(out.results[name])] for name in ("kmedian", "subspace")},
        "rejects": sorted(reject for out in outputs for reject in out.rejects),
        "scores": [pair for own in scores for pair in zip(own.batch.origin, own.center, own.outlier, strict=True)],
    }


@pytest.mark.parametrize("name", JOBS)
def test_a_restart_after_any_piece_changes_nothing(name):
    job, limit = JOBS[name], Limit(results=3, tuples=50)
    whole = everything([Pipeline(job, STREAM.names).update(STREAM)])
    assert len(whole["kmedian"]) > 15
    pipeline, ledger, topic, remaining, outputs = Pipeline(job, STREAM.names), Ledger(), {}, STREAM, []
    while not (outputs and outputs[-1].is_last):
        outputs.append(next(pipeline.process(remaining, limit) if remaining else pipeline.settle(Silence.NONE, limit)))
        remaining = outputs[-1].remaining
        topic.update([*ledger.write(pipeline.changes()), ledger.manifest()])
        ledger = Ledger()
        pipeline = Pipeline.restore(
            job, ledger.read({key: value for key, value in topic.items() if value}), is_stored=True
        )
    assert everything(outputs) == whole
    assert max(len(out.results["kmedian"]) for out in outputs) <= 3 + (0 if job.timed else 7)


def test_a_gap_closes_many_windows_a_few_at_a_time():
    job, rows = Job(StreamParameters(), KMedianParameters(k=1, window="1h", step="1m")), np.arange(400)
    times = T0 + np.where(rows < 20, 0, 8 * 3_600_000)
    batch = Batch(("x",), np.ones((400, 1)), rows, time=times, key=rows % 20, keys=[f"{n:02}" for n in range(20)])
    pieces = [out.results["kmedian"] for out in Pipeline(job, ("x",)).process(batch, Limit(results=100))]
    assert max(map(len, pieces)) == 100
    published = [(result.window_end, result.key) for piece in pieces for result in piece]
    assert published == sorted(set(published)) and len(published) == 20 * 61


def test_a_piece_also_ends_when_much_state_has_changed():
    job, rows = Job(StreamParameters(), KMedianParameters()), np.arange(100_000)
    pipeline, ledger, sizes = Pipeline(job, ("x", "y")), Ledger(), []
    batch = Batch(("x", "y"), blobs(100_000), rows, key=rows // 500, keys=list(map(str, range(200))))
    for _ in pipeline.process(batch, Limit(tuples=2000, unsaved_bytes=300_000)):
        if pipeline.unsaved_bytes >= 300_000:
            sizes.append(sum(len(value or b"") for _, value in ledger.write(pipeline.changes())))
    assert len(sizes) >= 8 and 250_000 < min(sizes) <= max(sizes) < 400_000


def test_near_the_limit_models_get_coarser_and_the_bounds_stay_true():
    keys, window = 40, 4000
    values = np.random.default_rng(0).exponential(size=2 * keys * window)
    model = StreamingKMedian(2, window=window, step=window // 2, max_memory=0.8, scale="none", certify=True)
    results = []
    for start in range(0, len(values), 20_000):
        rows = np.arange(start, start + 20_000)
        results += model.update(values[rows, None], key=rows % keys)
        assert model.nbytes <= 0.8e6 and model.rejects == []
    assert len(results) == 3 * keys and all(result.count == window for result in results)
    assert sum(result.capped for result in results) > keys
    for result in results[::30]:
        own = values[int(result.key) :: keys][result.window_start : result.window_end]
        assert true_cost(own[:, None], result.centers) <= result.cost_upper
        assert 0 < result.optimum_lower <= best_two_on_a_line(own)


def best_two_on_a_line(values):
    values = np.sort(values)
    halves = (np.split(values, [cut]) for cut in range(1, len(values)))
    return min(sum(np.abs(half - half[len(half) // 2]).sum() for half in pair) for pair in halves) / len(values)


def test_new_keys_are_refused_only_once_no_model_can_get_coarser():
    model, rows = StreamingKMedian(2, max_memory=1), np.arange(200 * 3000)
    model.update(blobs(len(rows)), key=rows // 3000)
    first_refused = model.rejects[0].origin // 3000
    assert first_refused > 8 * 1e6 / (3000 * 32), "eight times as many keys as would fit with all their tuples"
    assert {reject.reason for reject in model.rejects} == {"key_limit"} and model.nbytes <= 1e6
    assert [result.count for result in model.flush()] == [3000] * first_refused


def test_detail_comes_back_with_the_memory():
    model, points = StreamingKMedian(2, window=2000, max_memory=1, retire_after=100_000), blobs(300_000)
    crowded = model.update(points[:100_000], key=np.arange(100_000) % 50)
    alone = model.update(points[100_000:], key=0)
    assert crowded[0].capped and not alone[-1].capped and alone[-1].cells > crowded[0].cells


def test_time_windows_at_their_coarsest_turn_tuples_away_until_they_close():
    model, rows = StreamingKMedian(1, window="10m", step="1s", max_memory=0.3), np.arange(1500)
    results = []
    for piece in np.split(rows, 15):
        results += model.update(np.ones((100, 1)), time=T0 + 1000 * piece)
        assert model.nbytes <= 0.3e6
        assert all("max_memory" in reject.detail for reject in model.rejects)
    assert 300 < results[-1].count < 600


def test_closing_a_window_takes_no_memory_that_was_not_counted():
    model, rows = StreamingKMedian(1, window="1h", step="1m", grace="1h", max_memory=1), np.arange(120 * 55)
    model.update(np.ones((len(rows), 1)), time=T0 + 60_000 * (rows % 55), key=rows // 55)
    counted = model.nbytes
    assert model.update(np.ones((50, 1)), time=T0 + 60_000 * 61 + 1000 * np.arange(50), key=0)
    assert model.nbytes <= min(1.2 * counted, 1e6)


def test_the_service_previews_no_window_of_a_stray():
    times = np.insert(T0 + 100 * np.arange(1000), 500, T0 + 10**10)
    pipeline = Pipeline(Job(StreamParameters(), KMedianParameters(k=1, window="1h")), ("x",))
    pipeline.update(Batch(("x",), np.ones((1001, 1)), np.arange(1001), time=times))
    assert [result.count for result in next(pipeline.preview_news(Limit())).results["kmedian"]] == [1000]
    assert [result.count for result in next(pipeline.preview()).results["kmedian"]] == [1000, 1]


def test_count_windows_at_their_coarsest_retire_the_keys_seen_longest_ago():
    model, rows = StreamingKMedian(1, window=200, step=1, max_memory=0.3), np.arange(5 * 230)
    results = model.update(np.ones((len(rows), 1)), key=rows % 5)
    assert model.nbytes <= 0.3e6
    assert [result.count for result in results if result.final] == [0] * 4 + [200] * 31
    assert {reject.reason for reject in model.rejects} == {"key_limit"}


def test_subspace_models_beside_time_windows_cannot_keep_the_memory_full():
    stream, rows = StreamParameters(max_memory=0.3), np.arange(60_000)
    job = Job(stream, KMedianParameters(k=1, window="1m"), SubspaceParameters(units=5))
    batch = Batch(("x", "y"), blobs(len(rows)), rows, time=T0 + 20 * rows, key=rows % 4, keys=list("abcd"))
    results = Pipeline(job, batch.names).update(batch).results["kmedian"]
    assert [result.count for result in results if result.window_start == T0 + 18 * 60_000] == [750] * 4


def test_subspace_trees_shrink_too():
    model, points = SubspaceMonitor(11_000, units=20, max_memory=1.2), blobs(11_000, d=6, k=10)
    results = []
    for key in range(8):
        results += model.update(points, key=key)
        assert model.nbytes <= 1.2e6 and model.rejects == []
    later = [result for key in range(8) for result in model.update(points, key=key)]
    assert any(result.budget_reached for result in later) and any(result.clusters for result in later)
    assert [result.rows for result in later] == [22_000] * 8 and model.nbytes <= 1.2e6


@pytest.mark.parametrize("settings", [{"window": 10**5}, {"window": 400, "step": 20}])
def test_what_the_models_count_is_what_they_hold(settings):
    points, keys = blobs(100 * 420), np.arange(100 * 420) % 100
    StreamingKMedian(2, **settings).update(points[:1000])
    tracemalloc.start()
    model = StreamingKMedian(2, **settings)
    model.update(points, key=keys)
    ledger = Ledger()
    list(ledger.write(model._pipeline.changes()))
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 0.75 < held / model.nbytes < 1.1
