"""--scale-out --merge: what it costs in CPU, and whether its results survive faults and match one shard's.

python -m benchmarks.merging [cpu] [chaos]
"""

import logging
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median
from unittest.mock import patch

import numpy as np

from benchmarks.chaos import CLUSTER_FAULTS, FAULTS, Fleet
from benchmarks.common import matrix, print_table, read
from benchmarks.throughput import Bench, events
from gridmedian.monitoring.metrics import Metrics
from gridmedian.service.merging import MergingShard
from tests.broker import LocalCluster, any_kafka
from tests.service.harness import Deployment, event
from tests.service.streams import close_windows, published_counts, window_counts

MERGE = {"scale_out": True, "merge": True}
MESSAGES, REPEATS = 5_000_000, 3
A_MILLION_A_STEP = {"features": "x,y", "time": "time", "k": 5, "window": "2000s", "step": "1000s"}
HOUR = 3_600_000
PARTITIONS, BURST, EARTH_METRES = 8, 40, 6_371_000


class Stopwatch:
    """The CPU time of the service's thread in merging, and of the whole process from the first batch to the last."""

    def __init__(self):
        self.merging = self.solving = 0.0
        self.tuples, self.marks = 0, []

    def observe(self, _shard, out, _seconds):
        self.tuples += out.accepted + len(out.rejects)
        self.solving += sum(result.solve_seconds for result in out.results.get("kmedian", ()))
        if self.tuples and len(self.marks) < 1 + (self.tuples >= MESSAGES):
            self.marks.append((self.tuples, time.process_time(), self.merging - self.solving))

    def timed(self, call):
        def timed_call(*arguments):
            started = time.thread_time()
            try:
                return call(*arguments)
            finally:
                self.merging += time.thread_time() - started

        return timed_call

    def timed_turns(self, turns):
        def timed_turns(shard):
            own = turns(shard)
            return iter(self.timed(lambda: next(own, None)), None)

        return timed_turns


def cpu_once(brokers, topic, settings):
    watch = Stopwatch()
    with (
        patch.object(Metrics, "observe", watch.observe),
        patch.object(MergingShard, "_receive", watch.timed_turns(MergingShard._receive)),
        patch.object(MergingShard, "_changes", watch.timed(MergingShard._changes)),
        Deployment(brokers, input_topic=topic, **A_MILLION_A_STEP, **settings) as deployment,
    ):
        deployment.start_thread()
        deployment.wait_for(lambda: len(watch.marks) == 2)
    tuples, whole, merging = np.subtract(*reversed(watch.marks))
    return 1e9 * whole / tuples, 1e9 * merging / tuples


def cpu():
    """All shards are in one process, so that their CPU time is one sum."""
    with any_kafka() as brokers:
        messages = list(events(MESSAGES, keys=1))
        topics = {shards: Bench(brokers).topic(messages, shards) for shards in (1, 2, 4, 8)}
        del messages
        cases = {"1, without --merge": (topics[1], {})} | {str(n): (topic, MERGE) for n, topic in topics.items()}
        runs = [{name: cpu_once(brokers, *case) for name, case in cases.items()} for _ in range(REPEATS)]
    whole, merging = ({name: median(run[name][part] for run in runs) for name in cases} for part in (0, 1))
    rows = [
        {
            "shards": name,
            "CPU ns a tuple": whole[name],
            "× one shard": whole[name] / whole["1"],
            "% of it merging": 100 * merging[name] / whole[name] if cases[name][1] else "",
        }
        for name in cases
    ]
    print_table("Merging, at 1 M tuples a step", rows)
    return True


def send_pickups(deployment, points, times, enough):
    """In turn to each partition: slowly while faults come, and then the rest."""
    start = 0
    while start < len(points):
        rows = range(start, min(start + (50_000 if enough.wait(0.04) else BURST), len(points)))
        deployment.send([event(points[row], times[row]) for row in rows], partition=[row % PARTITIONS for row in rows])
        start = rows.stop
    close_windows(deployment, int(times[-1]) + 100 * HOUR)


def metres_to_nearest(points, result):
    (lat, lon), centers = np.radians(points).T[:, :, None], [list(c["position"].values()) for c in result["centers"]]
    center_lat, center_lon = np.radians(centers).T
    haversine = (
        np.sin((lat - center_lat) / 2) ** 2 + np.cos(lat) * np.cos(center_lat) * np.sin((lon - center_lon) / 2) ** 2
    )
    return 2 * EARTH_METRES * np.arcsin(np.sqrt(haversine.min(axis=1)))


def chaos():
    frame = read("uber_nyc_2014_04")
    points, times = matrix(frame.select("lat", "lon")), frame["time"].dt.epoch("ms").to_numpy()
    settings = {"geo": "x,y", "time": "time", "k": 10, "window": "24h", "step": "6h"}
    expected = window_counts([None] * len(times), times, 24 * HOUR, 6 * HOUR)
    faults, enough = list(Counter(FAULTS | CLUSTER_FAULTS).elements()), threading.Event()
    random.Random(0).shuffle(faults)
    with LocalCluster() as kafka, ExitStack() as stack:
        merged = stack.enter_context(Deployment(kafka.address, **settings, **MERGE)).create_input(PARTITIONS)
        fleet = Fleet(merged, kafka, seed=0)
        with ThreadPoolExecutor(1) as pool:
            flowing = pool.submit(send_pickups, merged, points, times, enough)
            try:
                for fault in faults:
                    fleet.suffer(fault)
            finally:
                enough.set()
            flowing.result()
        single = stack.enter_context(Deployment(kafka.address, input_topic=merged.input, **settings))
        single.start_thread()
        results = [own.results(len(expected)) for own in (merged, single)]
        merged.wait_until_read()
        letters = merged.read(merged.topic("dead-letters"))
    costs = [
        [
            metres_to_nearest(points[(one["window_start"] <= times) & (times < one["window_end"])], one).mean()
            for one in own
            if one["count"]
        ]
        for own in results
    ]
    ratios = np.divide(*costs)
    checks = {
        "each window once, with the group-by's count": published_counts(results[0]) == expected,
        "no dead letter": not letters,
        f"mean cost over one shard's, {ratios.mean():.4f}, is within 0.5%": ratios.mean() <= 1.005,
    }
    stall, after = max(fleet.stalls)
    title = (
        f"Uber without keys over {PARTITIONS} partitions: {len(faults)} faults, {len(expected)} windows, cost ratios "
        f"from {ratios.min():.3f} to {ratios.max():.3f}, at most {stall:.1f} s of stall ({after})"
    )
    print_table(title, [{"check": check, "holds": bool(holds)} for check, holds in checks.items()])
    return all(checks.values())


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    logging.getLogger("gridmedian").setLevel(logging.ERROR)
    parts = {"cpu": cpu, "chaos": chaos}
    passed = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(passed))
