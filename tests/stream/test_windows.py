import numpy as np
import pytest

from gridmedian import StreamingKMedian
from gridmedian.batch import Batch
from gridmedian.job import Job
from gridmedian.kmedian.settings import KMedianParameters
from gridmedian.stream.clock.state import Silence
from gridmedian.stream.pipeline import Pipeline
from gridmedian.stream.settings import StreamParameters
from tests.streams import T0, in_pieces, window_counts

pytestmark = pytest.mark.filterwarnings("ignore::gridmedian.library.base.RejectedTuplesWarning")


def run(seconds, **settings):
    """(start, count, final) of each result, in seconds, and the rejects."""
    model = StreamingKMedian(1, **settings)
    results = model.update(np.ones((len(seconds), 1)), time=T0 + 1000 * np.array(seconds))
    rejects = model.rejects
    results += model.flush()
    windows = [((result.window_start - T0) // 1000, result.count, result.final) for result in results]
    return windows, [(reject.origin, reject.reason) for reject in rejects + model.rejects]


@pytest.mark.parametrize(("window", "step"), [(10, 10), (12, 4), (10, 3), (100, 1), (700, 1), (201, 2)])
def test_count_windows_hold_exactly_their_tuples(window, step):
    # Tuple i weighs i + 1, so a window's weight says which tuples it has.
    n = window + 40
    results = StreamingKMedian(1, window=window, step=step).update(np.ones((n, 1)), weight=np.arange(1, n + 1))
    starts = range(0, n - window + 1, step)
    assert [(r.window_start, r.window_end, r.count) for r in results] == [(s, s + window, window) for s in starts]
    assert [r.weights.sum() for r in results] == [sum(range(s + 1, s + window + 1)) for s in starts]


def test_the_end_of_a_stream_gives_its_open_count_window():
    model = StreamingKMedian(1, window=6, step=3)
    model.update(np.ones((6, 1)))
    assert model.flush() == []
    model.update([[1]])
    assert [(r.window_start, r.window_end, r.count, r.final) for r in model.flush()] == [(3, 9, 4, False)]


@pytest.mark.parametrize(("window", "step"), [(60, 60), (60, 20), (50, 15), (200, 2)])
@pytest.mark.parametrize("seed", range(3))
def test_time_windows_equal_a_group_by(window, step, seed):
    random = np.random.default_rng(seed)
    times = T0 + np.cumsum(random.choice([0, 300, 2000, 400_000], 400, p=[0.2, 0.6, 0.19, 0.01]))
    times = times[np.argsort(times + random.integers(30_000, size=400))]
    keys = random.integers(3, size=400)
    model = StreamingKMedian(1, window=f"{window}s", step=f"{step}s", grace="30s")
    results = in_pieces(model, np.ones((400, 1)), [37], time=times, key=keys)
    expected = window_counts(times, 1000 * window, 1000 * step, keys)
    found = {(result.key, result.window_start): result.count for result in results if result.count}
    assert len(found) == sum(result.count > 0 for result in results)
    assert found == {place: expected[place] for place in found}
    closed = {place for place in expected if place[1] + 1000 * window + 30_000 <= times[-2:].min()}
    assert closed <= {(result.key, result.window_start) for result in results if result.final}


def test_a_start_is_inclusive_and_an_end_exclusive():
    assert run([0, 9, 10, 11], window="10s", grace="0s") == ([(0, 2, True), (10, 2, False)], [])


def test_a_straggler_counts_in_the_windows_still_open_and_a_late_one_in_none():
    #  windows  [-10,10) closes at 15, [0,20) at 25, [10,30) at 35
    seconds = [1, 2, 3, 4, 8, 12, 16, 5, 20, 24, 26, 6, 27]
    windows, rejects = run(seconds, window="20s", step="10s", grace="5s")
    assert windows == [(-10, 5, True), (0, 8, True), (10, 6, False)]
    assert rejects == [(11, "late")]


def test_an_emptied_window_is_published_once():
    windows, rejects = run([0, 1, 2, 3, 9000, 9001, 9002, 9003], window="10s", grace="0s")
    assert (windows, rejects) == ([(0, 4, True), (10, 0, True), (9000, 4, False)], [])


def test_a_very_sparse_stream_loses_nothing():
    windows, rejects = run([86_400 * day for day in range(20)], window="1m")
    assert [start for start, count, _ in windows if count] == [86_400 * day for day in range(20)]
    assert rejects == []


def test_a_tuple_a_little_ahead_counts_in_its_own_window_and_closes_none():
    windows, rejects = run([0, 1, 2, 3, 4, 63, *range(5, 70)], window="60s", grace="0s")
    assert (windows, rejects) == ([(0, 60, True), (60, 11, False)], [])


def test_a_burst_from_one_wrong_clock_closes_no_window():
    seconds = np.insert(np.arange(6000) // 100, 4000, np.full(100, 86_400))
    windows, rejects = run(seconds, window="10s", grace="1s")
    assert [(count, final) for _, count, final in windows] == [(1000, True)] * 5 + [(1000, False), (100, False)]
    assert rejects == []


def test_a_clock_stuck_in_the_past_is_late_and_holds_nothing_back():
    seconds = np.insert(np.arange(60), [20, 30, 40], -(10**6))
    windows, rejects = run(seconds, window="10s", grace="0s")
    assert [(count, final) for _, count, final in windows] == [(10, True)] * 5 + [(10, False)]
    assert {reason for _, reason in rejects} == {"late"}


class Partitions:
    def __init__(self, count):
        job = Job(StreamParameters(grace="0s"), KMedianParameters(k=1, window="10s"))
        self.pipeline = Pipeline(job, ("x",))
        self.pipeline.set_partitions(dict.fromkeys(range(count), True))

    def send(self, partition, seconds):
        n, times = len(seconds), 1000 * np.array(seconds)
        return self.closed(
            self.pipeline.update(
                Batch(("x",), np.ones((n, 1)), np.arange(n), time=times, partition=np.full(n, partition))
            )
        )

    def set_active(self, *active):
        self.pipeline.set_partitions(dict(enumerate(active)))
        return self.closed(next(self.pipeline.settle(Silence.NONE)))

    def closed(self, out):
        assert out.rejects == []
        return [(result.window_start // 1000, result.count) for result in out.results["kmedian"]]


def test_the_slowest_partition_sets_the_watermark():
    stream = Partitions(2)
    assert stream.send(0, range(100)) == []
    assert stream.send(1, range(25)) == [(0, 20), (10, 20)]


def test_an_idle_partition_holds_nothing_back_and_loses_nothing():
    stream = Partitions(2)
    assert stream.send(1, [15]) == stream.send(0, range(35)) == stream.set_active(False, False) == []
    assert stream.set_active(True, False) == [(0, 10), (10, 11), (20, 10)]


def test_one_key_alone_cannot_make_a_far_jump():
    seconds = np.insert(np.arange(3000), 100, 10**7 + np.arange(1000))
    keys = np.insert(np.arange(3000) % 5, 100, np.full(1000, 4))
    model = StreamingKMedian(1, window="100s", grace="0s")
    results = model.update(np.ones((4000, 1)), time=T0 - 40_000 + 1000 * seconds, key=keys)
    assert model.rejects == []
    assert [result.count for result in results] == [20] * 5 * 29


@pytest.mark.parametrize("window", ["1m", "1d"])
def test_a_wrong_clock_with_most_of_the_traffic_makes_no_other_key_late(window):
    keys, model = np.minimum(np.arange(12_000) % 3, 1), StreamingKMedian(1, window=window)
    results = model.update(np.ones((12_000, 1)), time=T0 + 100 * np.arange(12_000) + 7_200_000 * keys, key=keys)
    assert model.rejects == []
    assert sum(result.count for result in results + model.flush() if result.key == "0") == 4000


def test_a_stream_that_grows_sparse_keeps_closing_windows():
    seconds = np.concatenate((np.arange(5000) / 100, 3600 * np.arange(1, 50)))
    results = StreamingKMedian(1, window="1m").update(
        np.ones((5049, 1)), time=T0 + 1000 * seconds, key=["b"] + ["a"] * 5048
    )
    assert sum(result.count == 1 and result.key == "a" for result in results) >= 45
