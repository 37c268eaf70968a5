"""A long run on drifting data and churning keys: flat memory, a bounded state topic, every tuple accounted for."""

import argparse
import sys
import time
from collections import Counter
from contextlib import suppress

import numpy as np

from benchmarks.common import print_table
from gridmedian.batch import Batch, Fields
from gridmedian.egress.events import EventEncoder
from tests.broker import LocalKafka
from tests.service.harness import Deployment, decode, facts
from tests.service.streams import START, close_windows, published_counts, window_counts

WINDOW, STEP, GRACE = 30_000, 10_000, 5000
LIVE_KEYS, NEW_KEYS_A_SECOND = 200, 4
JUNK_A_SECOND = 2
SAMPLE_SECONDS = 5
PERIODS = 5


def second_of_events(rng, second, rate):
    """Keys are born and die in turn, and every cluster moves away from the origin for ever."""
    first = second * NEW_KEYS_A_SECOND
    points = rng.normal(size=(rate, 2)) + 10 * rng.integers(3, size=(rate, 2)) + second
    times = START + 1000 * second + rng.integers(1000, size=rate)
    names = [f"key-{number}" for number in range(first, first + LIVE_KEYS)]
    return Batch(("x", "y"), points, np.arange(rate), time=times, key=rng.integers(LIVE_KEYS, size=rate), keys=names)


def stored_bytes(kafka, topic):
    total = 0
    for segment in (kafka.folder / "data" / f"{topic}-0").glob("*.log"):
        with suppress(FileNotFoundError):  # compacted meanwhile
            total += segment.stat().st_size
    return total


def soak(kafka, deployment, seconds, rate):
    """Samples over time, and the counts that the windows must have."""
    replica, rng = deployment.start(), np.random.default_rng(0)
    replica.wait_for("took over")
    encoder = EventEncoder(Fields(("x", "y"), "time", "key"), "avro", deployment.input)
    samples, expected, started = [], Counter(), time.monotonic()
    for second in range(seconds):
        batch = second_of_events(rng, second, rate)
        keys = [batch.keys[code] for code in batch.key]
        deployment.send(encoder.encode(batch), key=keys)
        deployment.send([b"junk"] * JUNK_A_SECOND)
        expected.update(window_counts(keys, batch.time, WINDOW, STEP))
        if second % SAMPLE_SECONDS == SAMPLE_SECONDS - 1:
            samples.append(
                {
                    "minute": (second + 1) / 60,
                    "memory, MB": replica.metric("process_resident_memory_bytes") / 1e6,
                    "state topic, MB": stored_bytes(kafka, deployment.topic("state")) / 1e6,
                    "state written so far, MB": replica.metric("state_written_bytes_total") / 1e6,
                    "live keys": replica.metric("keys"),
                }
            )
        time.sleep(max(started + second + 1 - time.monotonic(), 0))
    close_windows(deployment, START + 1000 * seconds + WINDOW + GRACE)
    deployment.wait_until_read()
    return samples, expected


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=int, default=3000, help="tuples a second")
    arguments = parser.parse_args()
    seconds = max(int(60 * arguments.minutes), PERIODS * SAMPLE_SECONDS)
    spans = {"window": f"{WINDOW}ms", "step": f"{STEP}ms", "grace": f"{GRACE}ms"}
    with (
        LocalKafka() as kafka,
        Deployment(kafka.address, features="x,y", time="time", key="key", kafka={}, **spans) as deployment,
    ):
        samples, expected = soak(kafka, deployment.create_input(4), seconds, arguments.rate)
        counts = published_counts([r for r in map(decode, deployment.read(deployment.topic("centers"))) if r["final"]])
        letters = Counter(facts(letter)["reason"] for letter in deployment.read(deployment.topic("dead-letters")))
    periods = [{name: max(s[name] for s in part) for name in samples[0]} for part in np.array_split(samples, PERIODS)]
    print_table(f"Soak at {arguments.rate:,} tuples/s: the most in each period", periods)
    early, last = periods[1], periods[-1]
    tuples, keys = sum(counts.values()) // (WINDOW // STEP), len({key for key, _ in counts})
    print(f"\nSent {seconds * arguments.rate:,} tuples; {len(counts):,} windows of {keys:,} keys hold {tuples:,}.")
    print(f"Sent {seconds * JUNK_A_SECOND:,} junk messages; dead letters: {dict(letters)}.")
    checks = {
        "memory grows by at most 5% after the second period": last["memory, MB"] <= 1.05 * early["memory, MB"],
        "the state topic grows by at most 50% after it": last["state topic, MB"] <= 1.5 * early["state topic, MB"],
        "every window has its count": counts == expected,
        "the junk, and nothing else, is dead-lettered": letters == {"undecodable": seconds * JUNK_A_SECOND},
    }
    print_table("Checks", [{"check": check, "holds": holds} for check, holds in checks.items()])
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
