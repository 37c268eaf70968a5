"""How long a standby takes to go on, with default timeouts, and how long 1,000 keys take to restore."""

import json
import time

import numpy as np

from benchmarks.common import print_table
from gridmedian.batch import Batch, Fields
from gridmedian.egress.events import EventEncoder
from tests.broker import LocalCluster, LocalKafka
from tests.service.harness import Deployment, event
from tests.service.streams import MINUTE, START, blobs

ROUNDS = 2
KEYS, HOURS, READINGS_AN_HOUR = 1000, 168, 6
FEATURES = ("a", "b", "c", "d")


def timed(work):
    started = time.monotonic()
    work()
    return time.monotonic() - started


def takeovers(kafka):
    """From the signal until a subscriber has a result of events sent after it."""
    with Deployment(kafka.address, features="x,y", window=100, kafka={}) as deployment:
        owner, seconds = deployment.create_input().start(), {"SIGKILL": [], "SIGTERM": []}
        owner.wait_for("took over")
        for results, name in enumerate([*seconds] * ROUNDS, 1):
            standby = deployment.start()
            deployment.wait_for(lambda standby=standby: standby.get("/readyz").is_success)
            started = time.monotonic()
            (owner.kill if name == "SIGKILL" else owner.stop)()
            deployment.send(map(event, blobs(100)))
            deployment.results(results)
            seconds[name].append(time.monotonic() - started)
            owner = standby
    return max(seconds["SIGKILL"]), max(seconds["SIGTERM"])


def takeover_after_election(kafka):
    """The same on SIGTERM, just after the state's partition has got another leader."""
    with Deployment(kafka.address, features="x,y", window=100, kafka={}) as deployment:
        owner = deployment.create_input().start()
        owner.wait_for("took over")
        standby = deployment.start()
        deployment.wait_for(lambda: standby.get("/readyz").is_success)
        kafka.move_leader(deployment.topic("state"))
        owner, standby = sorted((owner, standby), key=lambda replica: -replica.shards)
        started = time.monotonic()
        owner.stop()
        deployment.send(map(event, blobs(100)))
        deployment.results(1)
        return time.monotonic() - started


def week_of_readings():
    """Newest first but for the last hour, so that the clock moves, and each model fills its panes, only once."""
    rows = np.arange(KEYS * HOURS * READINGS_AN_HOUR)
    points = np.random.default_rng(0).normal(size=(len(rows), len(FEATURES)))
    hours = (HOURS - 2 - rows // (KEYS * READINGS_AN_HOUR)) % HOURS
    times = START + 60 * MINUTE * hours
    batch = Batch(FEATURES, points, rows, time=times, key=rows % KEYS, keys=[f"machine-{n}" for n in range(KEYS)])
    return EventEncoder(Fields(FEATURES, "time", "key"), "avro", "").encode(batch, KEYS)


def restore(kafka):
    """Seconds to open the shard, and then to leave on SIGTERM without a broker."""
    # With so long a grace, no window is solved meanwhile.
    spans = {"window": "7d", "step": "1h", "grace": "7d", "preview_after": "1h"}
    with Deployment(
        kafka.address, features=",".join(FEATURES), time="time", key="key", kafka={}, **spans
    ) as deployment:
        deployment.create_input().send(week_of_readings())
        first = deployment.start()
        deployment.wait_until_read()
        first.stop()
        records = deployment.read(deployment.topic("state"))
        panes = {record.key() for record in records if json.loads(record.key().partition(b"#")[0])[3:4] == [0]}
        assert len(panes) >= KEYS * (HOURS - 1), "all but the last hour should be in panes"
        print(f"The state topic holds {len(records):,} records, of {sum(map(len, records)) / 1e6:.0f} MB.")
        second = deployment.start()
        seconds = second.wait_for("took over")["seconds"]
        deployment.wait_for(lambda: second.metric("keys") == KEYS)
        kafka.stop(kill=True)
        second.wait_for("waiting for Kafka")
        return seconds, timed(second.stop)


def main():
    with LocalKafka() as kafka:
        seconds = [*takeovers(kafka), *restore(kafka)]
    with LocalCluster() as cluster:
        seconds.append(takeover_after_election(cluster))
    targets = {
        f"takeover after SIGKILL, slowest of {ROUNDS}": 15,
        f"takeover after SIGTERM, slowest of {ROUNDS}": 3,
        f"restoring {KEYS:,} keys of {HOURS} hourly panes": 10,
        "leaving on SIGTERM while the broker is down": 6,
        "takeover after a leader election and SIGTERM, on three brokers": 3,
    }
    rows = [{"what": what, "seconds": s, "target": targets[what]} for what, s in zip(targets, seconds, strict=True)]
    print_table("Durability", rows)


if __name__ == "__main__":
    main()
