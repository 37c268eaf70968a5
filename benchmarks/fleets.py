"""1,000 seeded fleets with wrong clocks, bursts, outages, replays and pauses, over several partitions."""

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from benchmarks.common import print_table
from tests.fleet import scenario

SCENARIOS = 1000


def run(seed):
    outcome, promises = scenario(seed)
    for promise, holds in promises.items():
        if not holds:
            print(f"Seed {seed} ({outcome.about}) breaks: {promise}")
    return promises


def main():
    held = Counter()
    with ProcessPoolExecutor() as pool:
        for promises in pool.map(run, range(SCENARIOS), chunksize=10):
            held.update({promise: int(holds) for promise, holds in promises.items()})
    print_table("Fleets", [{"promise": promise, f"scenarios of {SCENARIOS:,}": n} for promise, n in held.items()])
    sys.exit(min(held.values()) < SCENARIOS)


if __name__ == "__main__":
    main()
