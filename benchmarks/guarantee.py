"""How tight the proven bounds are, what --certify costs in time, and the published optima.

    BENCH_DATA=folder python -m benchmarks.guarantee [ratios] [optima] [all-optima]

`optima` stops at k = 100. `all-optima` goes on to 500, where the careful setting is slow.
Exits with an error if a bound is false. Missed targets are marked in the tables.
"""

import statistics
import sys
import time

import numpy as np
import polars as pl
from sklearn.cluster import KMeans

from benchmarks.common import data_folder, matrix, print_table, read
from benchmarks.sets import FURTHER, STREAMS, Stream, true_cost
from gridmedian import StreamingKMedian
from gridmedian.kmedian.geo import to_sphere

WINDOWS = 12
OTHERS = [
    Stream("California quakes", "quakes_norcal_1987_1996", 20),
    Stream("Gowalla NYC", "gowalla_nyc", 20, window=60_000),
    Stream("World quakes", "quakes_world_2013_2020", 20, window=30_000, step=5_000),
    Stream("Storms", "demo_atlantic_storms", 5, window=6_000, step=2_000),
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
    return result.cost_upper / result.optimum_lower if result.optimum_lower else np.inf


def verdict(value, target):
    return f"{value:.3f}" + (" MISSED" if value > target else "")


def measure(stream, points, geo):
    free = [ratio(result) for result, _ in windows(stream, points, geo, certify=False)]
    certified = list(windows(stream, points, geo, certify=True))
    excesses, peer_seconds = [], []
    for result, _ in certified:
        tuples = scaled(points[result.window_start : result.window_end], result, geo)
        tuples = without_strays(tuples, result, geo)
        cost = true_cost(tuples, scaled(result.centers, result, geo))
        if not result.optimum_lower <= cost <= result.cost_upper:
            sys.exit(f"{stream.name}: a bound is false in the window from {result.window_start}")
        excesses.append(result.cost_upper / cost - 1)
        started = time.perf_counter()
        KMeans(stream.k, random_state=0).fit(tuples)
        peer_seconds.append(time.perf_counter() - started)
    # Medians, which leave out the window that loads the compiled code.
    seconds, peer = statistics.median(seconds for _, seconds in certified), statistics.median(peer_seconds)
    ratios, d = [ratio(result) for result, _ in certified], points.shape[1]
    return {
        "set": stream.name + (", geo" if geo else ""),
        "d": d,
        "k": stream.k,
        "windows": len(ratios),
        "free ratio": statistics.median(free),
        "certified ratio": verdict(statistics.median(ratios), 1.25 if d <= 3 else 3),
        "worst": f"{max(ratios):.3f}",
        "cost_upper over true": f"{statistics.median(excesses):.2%}",
        "ms": 1000 * seconds,
        "KMeans ms": 1000 * peer,
        "× KMeans": verdict(seconds / peer, 5 if stream.k <= 10 else np.inf),
    }


def ratios():
    rows = [
        measure(stream, points, geo)
        for stream in STREAMS + FURTHER + OTHERS
        for geo in (False, True)
        if (points := load(stream, geo)) is not None
    ]
    print_table("cost_upper / optimum_lower, and time per window against a cold KMeans (medians)", rows)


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
                "free lower / published": f"{lowers[0]:.3f}",
                "certified lower / published": f"{lowers[2]:.3f}",
            }
        )
    print_table("Total cost against the best published values", rows)


if __name__ == "__main__":
    parts = {"ratios": ratios, "optima": lambda: optima(100), "all-optima": lambda: optima(500)}
    for part in sys.argv[1:] or ["ratios", "optima"]:
        parts[part]()
