"""The subspace engine beside exact CLIQUE: python -m benchmarks.subspace [PART ...]"""

import argparse
import time
from functools import partial

import numpy as np

from benchmarks import subspace_clique as clique
from benchmarks import subspace_data, subspace_figure
from benchmarks import subspace_proofs as proofs
from benchmarks.common import best_seconds, print_table
from benchmarks.subspace_streams import UNITS, hard_streams, model_for, paper_stream

STEP = 10_000
SAMPLED_STEPS = 5


def run_clique(intervals):
    return clique.clusters(clique.dense_units(intervals, 0.01))


def run_engine(points, half_life):
    """In batches of a step. Returns the most state that the model held, seen just before each step ends."""
    model, most = model_for(20, STEP, half_life=half_life), 0
    for start in range(0, len(points), STEP):
        model.update(points[start : start + STEP - 1])
        most = max(most, model.nbytes)
        model.update(points[start + STEP - 1 : start + STEP])
    return most


def speed():
    points, _ = paper_stream(0)
    intervals, steps = clique.intervals_of(points, 0, 100, UNITS), len(points) // STEP
    # CLIQUE's time is linear in its rows, so evenly spaced steps stand for the others.
    ends = [(2 * sample + 1) * len(points) // (2 * SAMPLED_STEPS) for sample in range(SAMPLED_STEPS)]
    times = [best_seconds(partial(run_clique, intervals[:end]), 1) for end in ends]
    rerun, windowed = steps * sum(times) / len(times), steps * times[0]
    rows = []
    for half_life in (None, proofs.HALF_LIFE):
        megabytes = run_engine(points, half_life) / 1e6
        seconds = best_seconds(partial(run_engine, points, half_life))
        rate = len(points) / seconds
        rows.append(
            {
                "half-life": half_life,
                "rows/s (target 1,000,000)": rate,
                "most state, MB (target 50)": megabytes,
                "× CLIQUE on all rows so far (target 10)": rerun / seconds,
                f"× CLIQUE on the last {ends[0]:,} rows": windowed / seconds,
                "targets met": rate >= 1e6 and megabytes < 50 and rerun / seconds >= 10,
            }
        )
    print_table(f"1M rows × 20 features, a result every {STEP:,} rows", rows)
    print(f"\nCLIQUE at all {steps} steps: {rerun:.0f} s, estimated from {SAMPLED_STEPS} of them.")


def experiment():
    rows = []
    for seed in range(5):
        points, model = paper_stream(seed)[0], model_for(20)
        results, checks = [], []
        for end in (100_000, 200_000, 500_000, 1_000_000):
            results += model.update(points[model.rows : end])
            checks.append(proofs.agreement(model, points[:end]))
        rows.append(
            {
                "seed": seed,
                "maximal units": checks[-1]["maximal units"],
                "least precision": min(check["precision"] for check in checks),
                "least recall": min(check["recall"] for check in checks),
                "clusters from 100,000 rows on": sorted({len(result.clusters) for result in results[9:]}),
                "support error at 1M": checks[-1]["support error"],
            }
        )
    print_table("The paper's experiment", rows)
    print_table("Boxes off the grid lines, with no bounds", [{"seed": s} | proofs.off_the_grid(s) for s in range(5)])


def prediction():
    for step in (2_500, STEP):
        ramps = [{"seed": seed} | proofs.ramp(seed, step) for seed in range(10)]
        print_table(f"The ramp, a result every {step:,} rows", ramps)
    alarms = [
        {"half-life": half_life, "share": sum(proofs.false_alarms(seed, half_life) for seed in range(5)) / 5}
        for half_life in (None, proofs.HALF_LIFE)
    ]
    print_table("Of 500 steady units at 0.9%, those ever announced in 1M rows", alarms)


def budget():
    model_for(2, 10).update(np.ones((10, 2)))  # Compile.
    rows = []
    for name, (points, box) in hard_streams(0, 200_000).items():
        for megabytes in (16, 2):
            model, started = model_for(points.shape[1], tree_memory=megabytes), time.process_time()
            results = model.update(points)
            rows.append(
                {
                    "stream": name,
                    "budget, MB": megabytes,
                    "largest tree, MB": max(result.tree_bytes for result in results) / 1e6,
                    "budget reached": results[-1].budget_reached,
                    "min_support": results[-1].min_support,
                    "found whole": any(cluster.ranges == box.ranges() for cluster in results[-1].clusters),
                    "rows/s": len(points) / (time.process_time() - started),
                }
            )
    print_table("The memory budget", rows)


PARTS = {
    "speed": speed,
    "experiment": experiment,
    "prediction": prediction,
    "budget": budget,
    "figure": subspace_figure.run,
    "data": subspace_data.run,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    chosen = parser.parse_args().parts or list(PARTS)
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"unknown part: {', '.join(sorted(unknown))}")
    for part in chosen:
        PARTS[part]()
