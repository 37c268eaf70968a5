"""Hot spots under batching, restarts, disorder, wrong clocks, many keys and little memory."""

import warnings
from pathlib import Path

import numpy as np
import pytest

from gridmedian import HotspotMonitor, StreamingKMedian
from gridmedian.batch import Batch
from gridmedian.library.base import RejectedTuplesWarning
from gridmedian.service.context import service_job
from gridmedian.settings import Settings
from gridmedian.stream.output import Limit
from gridmedian.stream.pipeline import Pipeline
from tests.hotspots.cities import HOUR, MINUTE, SETTINGS, crowd, merged, place_of, starts, steady, watch
from tests.streams import T0, encoded, in_pieces, records

CROWDS = crowd((70, 80), 30), crowd((20, 75), 40, 600, 200), crowd((31, 29), 41, 300)


@pytest.mark.parametrize("cells", [32, 2048])
def test_batching_previews_and_restarts_change_nothing(tmp_path, cells):
    points, times = merged(steady(46), *CROWDS)
    times = times - np.random.default_rng(0).exponential(20_000, len(times)).astype(np.int64)
    keys = np.where(points[:, 1] > 50, "north", "south")
    expected = watch(points, times, key=keys, hotspot_cells=cells)
    assert len(starts(expected)) >= 3

    def restarted(monitor):
        monitor.preview()
        monitor.save(tmp_path / "state")
        return HotspotMonitor.load(tmp_path / "state")

    monitor = HotspotMonitor(**SETTINGS, hotspot_cells=cells)
    events = in_pieces(monitor, points, [1, 700, 13, 90], restarted, time=times, key=keys)
    for key in ("north", "south"):
        assert [event for event in events if event.key == key] == [event for event in expected if event.key == key]


def test_a_stored_model_opens_in_the_middle_of_a_spot():
    monitor = HotspotMonitor.load(Path(__file__).parent.parent / "stream" / "stored" / "hotspots-2.state")
    [spot] = monitor.current()
    points, times = steady(3, 30, start=21)
    events = monitor.update(points, time=times)
    assert place_of(spot) == pytest.approx([70, 80], abs=0.5)
    assert (events[-1].event, events[-1].id) == ("ended", spot.id) and monitor.current() == []


def test_partitions_that_are_read_hours_apart_give_the_same_spots():
    points, times = merged(steady(46), *CROWDS)
    partitions = (points[:, 0] > 50).astype(np.int64)
    order = np.argsort(times + partitions * 20 * HOUR, kind="stable")
    pipeline = Pipeline(service_job(Settings(engines="hotspots", **SETTINGS)), ("x", "y"))
    pipeline.set_partitions({0: True, 1: True})
    batch = Batch(("x", "y"), points[order], np.arange(len(order)), time=times[order], partition=partitions[order])
    out = pipeline.update(batch)
    found, expected = starts(out.results["hotspots"]), starts(watch(points, times))
    assert not out.rejects and len(found) == len(expected) == 3
    assert [spot.time for spot in found] == pytest.approx([spot.time for spot in expected], abs=3 * MINUTE)


def test_a_silent_keys_spot_ends_as_other_keys_go_on_also_across_a_restart():
    first, second = merged(steady(30), crowd((70, 80), 30)), steady(40, seed=3)
    points, times = np.vstack((first[0], second[0])), np.concatenate((first[1], second[1]))
    order, keys = np.argsort(times, kind="stable"), np.repeat([0, 1], [len(first[1]), len(second[1])])
    batch = Batch(("x", "y"), points[order], np.arange(len(order)), time=times[order], key=keys[order], keys=["a", "b"])
    job, events = service_job(Settings(engines="hotspots", key="key", **SETTINGS)), []
    pipeline = Pipeline(job, batch.names)
    while batch:
        out = next(pipeline.process(batch, Limit(results=1, tuples=100)))
        events, batch = events + out.results["hotspots"], out.remaining
        pipeline = Pipeline.restore(job, encoded(pipeline.parts()))
    assert [(e.key, e.event) for e in events if e.event != "updated"] == [("a", "started"), ("a", "ended")]
    assert events == watch(points[order], times[order], key=np.array(["a", "b"])[keys[order]])


def test_a_crowd_within_the_grace_shows_in_a_preview_and_is_final_later():
    points, times = merged(steady(30), ([[70, 80]] * 50, [T0 + 30 * HOUR] * 50))
    monitor = HotspotMonitor(**SETTINGS)
    assert monitor.update(points, time=times) == []
    [provisional] = monitor.preview()
    [final] = monitor.update([[1, 1]] * 4, time=T0 + 30 * HOUR + 20_000 * np.arange(4))
    assert provisional.to_record() == final.to_record() | {"final": False}


def test_a_straggler_counts_and_a_tuple_older_than_the_recent_span_is_late():
    monitor, now = HotspotMonitor(**SETTINGS, grace="1s"), T0 + 30 * HOUR
    monitor.update(steady(30)[0], time=steady(30)[1])
    with pytest.warns(RejectedTuplesWarning):
        monitor.update([[70, 80]] * 60, time=[now - 2 * HOUR] * 10 + [now - 20 * MINUTE] * 50)
    assert [reject.reason for reject in monitor.rejects] == ["late"] * 10
    assert monitor.update([[1, 1]] * 3, time=now + 6000 * np.arange(3))[0].count == pytest.approx(50, abs=2)


@pytest.mark.filterwarnings("ignore::gridmedian.library.base.RejectedTuplesWarning")
@pytest.mark.parametrize("wrong", [1, 30, 12_000])
def test_a_wrong_clock_costs_no_baseline(wrong):
    before, after = steady(40), merged(steady(12, 3000, seed=2, start=40), crowd((70, 80), 50))
    jump = steady(1, wrong, seed=1, start=24 * 400)
    events = watch(*(np.concatenate(column) for column in zip(before, jump, after, strict=True)))
    [spot] = starts(events)
    assert 0 < spot.time - (T0 + 50 * HOUR) < 15 * MINUTE


def test_beside_k_median_each_engine_gives_what_it_gives_alone():
    points, times = merged(steady(46), *CROWDS)
    for window in ({"window": "2h", "step": "30m"}, {"window": 5000}):
        settings = Settings(engines="kmedian,hotspots", certify=False, **SETTINGS, **window)
        batch = Batch(("x", "y"), points, np.arange(len(times)), time=times)
        results = Pipeline(service_job(settings), batch.names).update(batch).results
        assert results["hotspots"] == watch(points, times)
        alone = StreamingKMedian(features="x,y", certify=False, **window).update(points, time=times)
        assert records(results["kmedian"]) == records(alone)


def test_memory_follows_the_cell_budget_and_not_the_rate():
    monitor, sizes, events = HotspotMonitor(**SETTINGS, hotspot_cells=256), [], []
    points, times = merged(steady(12, 50_000), crowd((70, 80), 10, 5000))
    for rows in np.array_split(np.arange(len(times)), 200):
        events += monitor.update(points[rows], time=times[rows])
        sizes.append(monitor.nbytes)
    assert max(sizes) < 256 * 8000 < points.nbytes / 4
    assert max(event.count for event in events) == pytest.approx(5000, rel=0.2)


def test_near_max_memory_models_get_coarser_and_still_warn():
    points, times = merged(steady(40, 2000), crowd((70, 80), 35, 2000))
    keys = np.arange(len(times)) % 8
    monitor = HotspotMonitor(**SETTINGS, max_memory=1.5)
    events = monitor.update(points, time=times, key=keys)
    assert sorted(spot.key for spot in starts(events)) == list("01234567") and monitor.nbytes < 1.5e6


def test_a_retired_key_ends_its_spot_and_never_reuses_its_id():
    own = merged(steady(30), crowd((70, 80), 30, minutes=1))
    monitor, now = HotspotMonitor(**SETTINGS, retire_after=10_000), T0 + 30 * HOUR + MINUTE
    events = monitor.update(own[0], time=own[1], key="a")
    events += monitor.update(np.zeros((25_000, 2)), time=now, key="b")
    events += monitor.update(own[0], time=own[1] + 31 * HOUR, key="a") + monitor.flush()
    assert [(e.event, e.id) for e in events if e.event != "updated"] == [("started", 0), ("ended", 0), ("started", 1)]


def test_a_spot_ends_after_it_starts_though_the_clock_went_back_between():
    points, times = merged(steady(120), crowd((70, 80), 50, 3000, 360))
    first = times.searchsorted(T0 + 52 * HOUR)
    times[first : first + 3000] += 72 * HOUR
    with warnings.catch_warnings(action="ignore"):
        events = HotspotMonitor(**SETTINGS).update(points, time=times)
    lives = {spot.id: [event.event for event in events if event.id == spot.id] for spot in starts(events)}
    assert len(lives) > 1 and {(life[0], life[-1]) for life in lives.values()} == {("started", "ended")}


def test_tuples_that_wait_for_many_ticks_stay_within_the_budget_too():
    points, times = steady(0.02, 15_000_000)
    monitor = HotspotMonitor(features="x,y", recent="10s", baseline="1m", hotspot_cells=256)
    assert monitor.update(points, time=times) == [] and monitor.nbytes < 256 * 12_000
