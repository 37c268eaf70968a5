"""The service at its limits: memory in a long gap, with growing keys and in a restore, and progress under a quota."""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks.common import print_table
from gridmedian.batch import Batch, Fields
from gridmedian.egress.events import EventEncoder
from tests.broker import LocalCluster, LocalKafka
from tests.service.harness import Deployment
from tests.service.streams import MINUTE, START, blobs

PER_MESSAGE = 1000


def megabytes(replica, name):
    """VmRSS is resident now, and VmHWM the most so far."""
    status = Path(f"/proc/{replica.process.pid}/status").read_text()
    return round(int(status.partition(f"{name}:")[2].split()[0]) / 1000)


def send(deployment, keys, rounds, times=None, run=1):
    """`rounds` tuples for each key, in turns of `run`. With `times`, a round is at each."""
    names, points = [f"key-{number}" for number in range(keys)], blobs(1_000_000)
    encoder = EventEncoder(Fields(("x", "y"), times and "time", "key"), "avro", "")
    for start in range(0, keys * rounds, len(points)):
        rows = np.arange(start, min(start + len(points), keys * rounds))
        at = times and np.array(times)[rows // keys]
        batch = Batch(("x", "y"), points[: len(rows)], rows, time=at, key=rows // run % keys, keys=names)
        deployment.send(encoder.encode(batch, PER_MESSAGE))


def deploy(address, **settings):
    return Deployment(address, features="x,y", key="key", kafka={}, preview_after="1h", **settings).create_input()


def watch(replica, until):
    """The most that the models held, the least lag and the longest stall, until a condition holds."""
    models, lags, stalls = [0], [], [0]
    while not until():
        replica.check()
        models.append(replica.metric("state_bytes"))
        lags.append(replica.metric("lag_messages"))
        stalls.append(replica.metric("stalled_seconds"))
        time.sleep(1)
    return round(max(models) / 1e6), lags, round(max(stalls), 1)


def figures(case, replica, started, models, stall):
    return {
        "case": case,
        "seconds": round(time.monotonic() - started),
        "commits": round(replica.metric("commit_seconds_count")),
        "longest stall, s": stall,
        "most MB of models": models,
        "peak MB resident": megabytes(replica, "VmHWM"),
    }


def gap(kafka):
    keys, results = 10_000, 610_000
    with deploy(kafka.address, time="time", window="1h", step="1m") as deployment:
        send(deployment, keys, 3, [START, *[START + 8 * 60 * MINUTE] * 2])
        replica, started = deployment.start(), time.monotonic()
        models, lags, stall = watch(replica, lambda: replica.metric("windows_total", final="true") >= results)
        assert min(lags[2:]) > 0, "the lag read 0 while windows were still due"
        deployment.wait_until_read()
        assert len(deployment.read(deployment.topic("centers"))) == results
        return [figures(f"{keys:,} keys, 1h / 1m, an 8-hour gap: {results:,} results", replica, started, models, stall)]


def growth(kafka):
    keys, rounds = 20_000, 4000
    with deploy(kafka.address) as deployment:
        send(deployment, keys, rounds, run=100)
        replica, started = deployment.start(), time.monotonic()
        models, _, stall = watch(
            replica, lambda: replica.metric("tuples_total") + replica.metric("rejects_total") >= keys * rounds
        )
        assert replica.metric("rejects_total") == 0
        return [figures(f"{keys:,} keys of {rounds:,} tuples, --max-memory 1024", replica, started, models, stall)]


def restore(kafka):
    keys, rounds = 3000, 2950
    with deploy(kafka.address) as deployment:
        empty = deployment.start()
        empty.wait_for("took over")
        rows = [figures("no models", empty, time.monotonic(), 0, 0)]
        send(deployment, keys, rounds)
        deployment.wait_until_read()
        empty.stop()
        replica = deployment.start()
        seconds = replica.wait_for("took over")["seconds"]
        deployment.wait_for(lambda: replica.metric("keys") == keys)
        models = round(replica.metric("state_bytes") / 1e6)
        return [*rows, figures(f"restoring {keys:,} keys", replica, time.monotonic() - seconds, models, 0)]


def quota(kafka):
    keys, rounds = 3000, 1000
    with deploy(kafka.address, window=500) as deployment:
        send(deployment, keys, rounds)
        kafka.limit_producers(deployment.name, 1 << 20)
        replica, started = deployment.start(), time.monotonic()
        models, _, stall = watch(replica, lambda: replica.metric("tuples_total") and not replica.metric("lag_messages"))
        assert len(deployment.results()) == keys * rounds // 500
        case = f"{keys:,} keys, a backlog, a quota of 1 MiB/s: {replica.metric('recoveries_total'):.0f} failed commits"
        return [figures(case, replica, started, models, stall)]


def main():
    cases = {case.__name__: case for case in (gap, growth, restore, quota)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=cases, action="append", help="default: all")
    for name in parser.parse_args().case or cases:
        with LocalCluster() if name == "quota" else LocalKafka() as kafka:
            print_table(name.capitalize(), cases[name](kafka))


if __name__ == "__main__":
    main()
