"""How tight the proven bounds are, what --certify costs in time, and the published optima.

    BENCH_DATA=folder python -m benchmarks.guarantee [ratios] [mixtures] [optima] [all-optima]

`optima` stops at k = 100. `all-optima` goes on to 500, where the careful setting is slow.
Exits with an error if a bound is false. Missed targets are marked in the tables.
"""

import statistics
import sys
import time
from functools import partial

import numpy as np
import polars as pl
from sklearn.cluster import KMeans

from benchmarks.common import best_seconds, data_folder, matrix, print_table, read
from benchmarks.sets import FURTHER, STREAMS, Stream, true_cost
from gridmedian import StreamingKMedian
from gridmedian.grid.geo import to_sphere

WINDOWS = 12
OTHERS = [
    Stream("California quakes", "quakes_norcal_1987_1996", 20),
    Stream("Gowalla NYC", "gowalla_nyc", 20, window=60_000),
    Stream("World quakes", "quakes_world_2013_2020", 20, window=30_000, step=5_000),
    Stream("Storms", "demo_atlantic_storms", 5, window=6_000, step=2_000),
]
SMALL = [
    Stream("Uber", "uber_nyc_2014_04", 5, 300, 300),
    Stream("California quakes", "quakes_norcal_1987_1996", 5, 300, 300),
    Stream("Power", "household_power", 5, 300, 300),
]
CAREFUL = {"effort": 100, "eta": 0.01}


def load(stream, geo):
    frame = read(stream.file)
    if geo and "lat" not in frame.columns:
        return None
    if geo or "storm" in frame.columns:
        return matrix(frame.select("lat", "lon"))
    return stream.points()


def windows(stream, points, geo, certify):
    """Each result, and the seconds from the last one: a step's insertion, the solve and the bounds."""
    model = StreamingKMedian(k=stream.k, window=stream.window, step=stream.step, geo=geo, certify=certify)
    model.update(points[: stream.window - stream.step])
    for end in range(stream.window, len(points) + 1, stream.step)[:WINDOWS]:
        started = time.perf_counter()
        [result] = model.update(points[end - stream.step : end])
        yield result, time.perf_counter() - started


def scaled(rows, result, geo):
    return to_sphere(rows) if geo else rows / result.scale


def without_strays(tuples, result, geo):
    for stray in result.strays:
        distances = np.linalg.norm(tuples - scaled(stray.position[None], result, geo), axis=1)
        tuples = np.delete(tuples, np.argsort(distances)[: stray.count], axis=0)
    return tuples


def ratio(result):
    return result.certified_ratio or np.inf


def verdict(value, target):
    return f"{value:.3f}" + (" MISSED" if value > target else "")


def timed(stream, points, geo, certify):
    """The results, and the median seconds of a step in the best of three runs."""
    runs = [list(windows(stream, points, geo, certify)) for _ in range(3)]
    return [result for result, _ in runs[0]], min(statistics.median(seconds for _, seconds in run) for run in runs)


def checked_excess(name, points, result, geo):
    """How far cost_upper is above the true cost."""
    tuples = without_strays(scaled(points[result.window_start : result.window_end], result, geo), result, geo)
    cost = true_cost(tuples, scaled(result.centers, result, geo))
    if not max(result.optimum_lower, result.optimum_lower_sampled or 0) <= cost <= result.cost_upper:
        sys.exit(f"{name}: a bound is false in the window from {result.window_start}")
    return result.cost_upper / cost - 1


def measure(stream, points, geo):
    (_, plain), (quick, quick_seconds), (tight, seconds) = (timed(stream, points, geo, c) for c in (False, None, True))
    excesses = [checked_excess(stream.name, points, result, geo) for result in (*quick, *tight)]
    peer_seconds = []
    for result in tight:
        tuples = scaled(points[result.window_start : result.window_end], result, geo)
        peer_seconds.append(best_seconds(partial(KMeans(stream.k, random_state=0).fit, tuples), 1))
    d, peer = points.shape[1], statistics.median(peer_seconds)
    quick_target = 1.75 if d > 3 else 1.15 if stream.k <= 10 else 1.35
    return {
        "set": stream.name + (", geo" if geo else ""),
        "d": d,
        "k": stream.k,
        "window": stream.window,
        "default ratio": verdict(statistics.median(map(ratio, quick)), quick_target),
        "× no-certify": quick_seconds / plain,
        "certify ratio": verdict(statistics.median(map(ratio, tight)), 1.05 if d <= 3 else 1.2),
        "ms": 1000 * seconds,
        "× KMeans": verdict(seconds / peer, 1 if d <= 3 and stream not in SMALL else np.inf),
        "cost_upper over true": f"{statistics.median(excesses):.2%}",
    }


def ratios():
    rows = [
        measure(stream, points, geo)
        for stream in STREAMS + FURTHER + OTHERS + SMALL
        for geo in (False, True)
        if (points := load(stream, geo)) is not None
    ]
    print_table("cost_upper over the lower bound, and the time of a step (medians)", rows)
    main = [row["× no-certify"] for row in rows[: 2 * len(STREAMS) - 1] if "geo" not in row["set"]]
    print(f"\nOn the main sets a step takes {verdict(statistics.geometric_mean(main), 2)}× that of --no-certify.")


def mixtures():
    rows = []
    for d, k in ((5, 5), (10, 5), (32, 5), (64, 5), (10, 10), (32, 10), (64, 20)):
        random, stream = np.random.default_rng(d), Stream(f"{d} features", "", k, 50_000, 25_000)
        points = random.uniform(0, 10, (k, d))[random.integers(k, size=150_000)] + random.normal(size=(150_000, d))
        (_, plain), (quick, seconds) = (timed(stream, points, False, certify) for certify in (False, None))
        tight, tight_seconds = timed(stream, points, False, True)
        for result in tight:
            checked_excess(stream.name, points, result, False)
        rows.append(
            {
                "features": d,
                "k": k,
                "default ratio": statistics.median(map(ratio, quick)),
                "× no-certify": seconds / plain,
                "certify ratio": verdict(statistics.median(map(ratio, tight)), 1.75),
                "by": tight[-1].certified_by,
                "seconds": verdict(tight_seconds, 0.5),
            }
        )
    print_table("Gaussian mixtures, 50,000 tuples a window", rows)


def optima(most_centers):
    rows = []
    references = pl.read_csv(data_folder() / "optima" / "reference_values.csv")
    for instance, k, published, *_ in references.filter(pl.col("k") <= most_centers).rows():
        points = matrix(read(f"optima/{instance}"))
        excesses, lowers = [], []
        for settings in ({}, CAREFUL, {"certify": True}):
            [result] = StreamingKMedian(k=k, window=len(points), scale="none", **settings).update(points)
            excesses.append(100 * (true_cost(points, result.centers) * len(points) / published - 1))
            lowers.append(result.optimum_lower * result.count / published)
        if max(lowers) > 1:
            sys.exit(f"{instance}, k={k}: optimum_lower is above the published value")
        rows.append(
            {
                "instance": instance,
                "k": k,
                "published": published,
                "default, % above": verdict(excesses[0], 2.5),
                "careful, % above": verdict(excesses[1], 0.5),
                "default lower / published": f"{lowers[0]:.3f}",
                "certified lower / published": f"{lowers[2]:.3f}",
            }
        )
    print_table("Total cost against the best published values", rows)


if __name__ == "__main__":
    parts = {"ratios": ratios, "mixtures": mixtures, "optima": lambda: optima(100), "all-optima": lambda: optima(500)}
    for part in sys.argv[1:] or ["ratios", "mixtures", "optima"]:
        parts[part]()
