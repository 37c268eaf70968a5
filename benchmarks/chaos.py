"""Faults at random moments while events flow: a read_committed subscriber must see every effect exactly once."""

import argparse
import logging
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count

import numpy as np
from confluent_kafka import KafkaException

from benchmarks.common import print_table
from tests.broker import LocalCluster
from tests.service.harness import Deployment, decode, event, facts
from tests.service.streams import START, blobs, close_windows, published_counts, window_counts

WINDOW, STEP, GRACE = 20_000, 5000, 3000
SETTINGS = {
    "features": "x,y",
    "time": "time",
    "key": "key",
    "k": 3,
    "window": f"{WINDOW}ms",
    "step": f"{STEP}ms",
    "grace": f"{GRACE}ms",
    "engines": "kmedian,subspace",
    "units": 10,
    "subspace_step": 200,
}
KEYS = [f"key-{number}" for number in range(8)]
BURST = 30
MOST_REPLICAS = 3
FAULTS = {"kill": 14, "freeze": 12, "leave": 11, "join": 11}
CLUSTER_FAULTS = {
    "restart broker": 2,
    "kill broker": 3,
    "election": 5,
    "rolling restart": 1,
    "lost coordinator": 4,
    "quota": 4,
}
"""With the others, 67 for each layout."""
QUOTA_BYTES, QUOTA_SECONDS = 20_000, 6
LONGEST_STALL_SECONDS = 30
log = logging.getLogger("chaos")


class Traffic:
    """A burst, one second of event time, every few hundredths of a second. Each ends with a junk message."""

    def __init__(self, deployment, seed):
        self.keys, self.times, self.junk = [], [], 0
        self.enough = threading.Event()
        self._deployment, self._rng = deployment, np.random.default_rng(seed)

    def flow(self):
        for second in count():
            keys = self._rng.choice(KEYS, BURST).tolist()
            times = (START + 1000 * second + self._rng.integers(GRACE - 1000, size=BURST)).tolist()
            self._deployment.send([*map(event, blobs(BURST, second), times, keys), b"junk"], key=[*keys, keys[0]])
            self.keys += keys
            self.times += times
            self.junk += 1
            if self.enough.wait(0.04):
                return close_windows(self._deployment, max(self.times) + WINDOW + GRACE)
        return None


class Fleet:
    def __init__(self, deployment, kafka, seed):
        self._deployment, self._kafka, self._random = deployment, kafka, random.Random(seed)
        self.stalls = []
        """For each fault, how long the input that was there once the cluster was healthy took to be committed."""
        self.replicas = [deployment.start() for _ in range(MOST_REPLICAS if deployment.settings["scale_out"] else 2)]

    def suffer(self, fault):
        self._deployment.wait_for(lambda: any(replica.shards for replica in self.replicas), "an owner")
        time.sleep(self._random.uniform(0, 0.6))
        owner = max(self.replicas, key=lambda replica: (replica.shards > 0, self._random.random()))
        if fault == "freeze":
            owner.freeze()
            time.sleep(self._random.uniform(1, 4))  # its session lasts 2 s
            owner.thaw()
        elif fault in ("kill", "leave"):
            self._end(owner, kill=fault == "kill")
        elif fault == "join":
            if len(self.replicas) == MOST_REPLICAS:
                self._end(min(self.replicas, key=lambda replica: replica.shards), kill=False)
            self.replicas.append(self._deployment.start())
        else:
            # One that has never reached Kafka would give up, as it should.
            for replica in self.replicas:
                replica.wait_for("started")
            self._harm_cluster(fault, owner)
        if len(self.replicas) < 2:
            self.replicas.append(self._deployment.start())
        healthy_at = time.monotonic()
        self._deployment.wait_until_read(self._deployment.wait_for(self._input_ends))
        self.stalls.append((time.monotonic() - healthy_at, fault))
        log.info("%s: %.1f s", fault, self.stalls[-1][0])

    def _input_ends(self):
        with suppress(KafkaException):
            return self._deployment.ends(self._deployment.input)

    def _harm_cluster(self, fault, owner):
        """Returns once the cluster is healthy again."""
        kafka, name = self._kafka, self._deployment.name
        if fault == "quota":
            kafka.limit_producers(name, QUOTA_BYTES)
            time.sleep(QUOTA_SECONDS)
            kafka.limit_producers(name, None)
        elif fault == "election":
            kafka.move_leader(self._deployment.topic("state"))
            self._end(owner, kill=False)
        elif fault == "lost coordinator":
            # Each of these topics has one partition, whose leader coordinates.
            topic = self._random.choice(["__consumer_offsets", "__transaction_state"])
            kafka.restart(kafka.partition(topic).leader, kill=True)
        else:
            nodes = kafka.brokers if fault == "rolling restart" else [self._random.choice(list(kafka.brokers))]
            for node in nodes:
                kafka.restart(node, kill=fault == "kill broker")

    def _end(self, replica, kill):
        replica.wait_for("started")
        self.replicas.remove(replica)
        assert (replica.kill() == -9) if kill else (replica.stop() == 0), "".join(replica.lines)


def effects(deployment):
    """All that is final, with bytes untouched."""

    def finals(suffix, schema):
        messages = deployment.read(deployment.topic(suffix))
        return [message for message in messages if decode(message, schema)["final"]]

    topics = {"centers": finals("centers", "result"), "subspace": finals("subspace", "subspace_result")}
    return topics | {suffix: deployment.read(deployment.topic(suffix)) for suffix in ("scores", "dead-letters")}


def deploy(brokers, **settings):
    deployment = Deployment(brokers, **SETTINGS, **settings)
    deployment.settings["score_topic"] = deployment.topic("scores")
    return deployment


def chaos(brokers, faults, seed, partitions=1, scale_out=False, kafka=None):
    """Figures of the run, and whether each promise held. Faults of the broker need `kafka`, its LocalCluster."""
    with ExitStack() as stack:
        deployment = stack.enter_context(deploy(brokers, scale_out=scale_out)).create_input(partitions)
        fleet, traffic = Fleet(deployment, kafka, seed), Traffic(deployment, seed)
        with ThreadPoolExecutor(1) as pool:
            flowing = pool.submit(traffic.flow)
            try:
                for fault in faults:
                    fleet.suffer(fault)
            finally:
                traffic.enough.set()
            flowing.result()
        deployment.wait_until_read()
        seen, messages = effects(deployment), sum(deployment.ends(deployment.input).values())
        checks = _each_once(seen, traffic, messages)
        if partitions == 1 or scale_out:
            calm = stack.enter_context(deploy(brokers, input_topic=deployment.input))
            calm.start_thread()
            calm.wait_until_read()
            checks |= _same_bytes(seen, effects(calm)) if partitions == 1 else _same_counts(seen, effects(calm))
        stall, after = max(fleet.stalls)
        if kafka:
            checks[f"no stall over {LONGEST_STALL_SECONDS} s"] = stall <= LONGEST_STALL_SECONDS
        takeovers = sum(len(replica.events("took over")) for replica in deployment.replicas)
    return {
        "faults": len(faults),
        "takeovers": takeovers,
        "messages": messages,
        "windows": len(seen["centers"]),
        f"s of stall at most ({after})": round(stall, 1),
    }, checks


def _counts(seen):
    return published_counts(list(map(decode, seen["centers"])))


def _each_once(seen, traffic, messages):
    scores = [decode(message, "score") for message in seen["scores"]]
    places = [(int(own["partition"]), int(own["offset"])) for own in [*scores, *map(facts, seen["dead-letters"])]]
    steps = Counter((r["key"], r["rows"]) for r in (decode(m, "subspace_result") for m in seen["subspace"]))
    step = SETTINGS["subspace_step"]
    due = Counter((key, rows) for key, n in Counter(traffic.keys).items() for rows in range(step, n + 1, step))
    return {
        "each window once, with its count": _counts(seen) == window_counts(traffic.keys, traffic.times, WINDOW, STEP),
        "each subspace step once": {name: n for name, n in steps.items() if name[0] in KEYS} == due,
        "each message scored or dead-lettered once": len(places) == len(set(places)) == messages,
        "only junk dead-lettered": [letter.value() for letter in seen["dead-letters"]] == [b"junk"] * traffic.junk,
    }


def _same_bytes(seen, calm):
    def contents(messages):
        return [(message.key(), message.value(), message.headers()) for message in messages]

    return {f"{topic} as if undisturbed": contents(seen[topic]) == contents(calm[topic]) for topic in seen}


def _same_counts(seen, calm):
    return {"windows and counts as in one process": _counts(seen) == _counts(calm)}


def main():
    layouts = {"one": (1, False), "several": (4, False), "scale-out": (6, True)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--layout", choices=layouts, action="append", help="default: all")
    arguments, passed = parser.parse_args(), True
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    logging.getLogger("gridmedian").setLevel(logging.ERROR)  # the undisturbed run is here, and warns of the junk
    for layout in arguments.layout or layouts:
        faults = list(Counter(FAULTS | CLUSTER_FAULTS).elements())
        random.Random(f"{layout} {arguments.seed}").shuffle(faults)
        with LocalCluster() as kafka:
            figures, checks = chaos(kafka.address, faults, arguments.seed, *layouts[layout], kafka)
        title = f"Chaos, {layout}: " + ", ".join(f"{value:,} {name}" for name, value in figures.items())
        print_table(title, [{"check": check, "holds": holds} for check, holds in checks.items()])
        passed &= all(checks.values())
    sys.exit(not passed)


if __name__ == "__main__":
    main()
