"""The two jobs that the product is for, in the library: how steady their answers are, and how fast."""

import time

import numpy as np

from benchmarks.common import matrix, print_table, read
from gridmedian import StreamingKMedian

WEEK = np.timedelta64(7, "D")


def vehicles(**settings):
    """Twenty stations from the last hour's pickups, every five minutes."""
    pickups = read("uber_nyc_2014_04")
    model = StreamingKMedian(20, geo=True, window="1h", step="5m", certify=False, **settings)
    results = model.update(matrix(pickups.select("lat", "lon")), time=pickups["time"].to_numpy())
    return sum(len(result.appeared) - len(result.returned) for result in results[12:]) / sum(
        len(result.ids) for result in results[12:]
    )


def operating_modes(**settings):
    """Four modes of a household's last week, every hour, for 60 days. Returns new ids and the share flagged."""
    readings = read("household_power")
    times = readings["time"].to_numpy()
    count = int(times.searchsorted(times[0] + np.timedelta64(60, "D")))
    model = StreamingKMedian(4, window="7d", step="1h", score=True, certify=False, **settings)
    results = model.update(matrix(readings.drop("time").head(count)), time=times[:count])
    settled = (times[0] + WEEK).astype("datetime64[ms]").astype(np.int64)
    flags = model.scores.outlier[model.scores.batch.time >= settled]
    new_ids = sum(len(result.appeared) - len(result.returned) for result in results if result.window_end > settled)
    return new_ids, float(np.mean(flags == 1))


def _timed(name, model, points, times, keys):
    started, results = time.perf_counter(), 0
    for at in range(0, len(points), 20_000):
        rows = slice(at, at + 20_000)
        results += len(model.update(points[rows], time=times[rows], key=keys[rows]))
    seconds = time.perf_counter() - started
    return {
        "job": name,
        "tuples": len(points),
        "results": results,
        "µs per result": seconds / results * 1e6,
        "× real time": float((times[-1] - times[0]) / np.timedelta64(1, "s")) / seconds,
    }


def speed():
    pickups, readings = read("uber_nyc_2014_04").head(40_000), read("household_power")
    model = StreamingKMedian(20, geo=True, window="1h", step="1m")
    columns = matrix(pickups.select("lat", "lon")), pickups["time"].to_numpy(), pickups["base"].to_numpy()
    rows = [_timed("20 vehicles for each of 5 bases, 1h/1m", model, *columns)]
    # Each machine is another stretch of the household's readings, at one reading in ten minutes.
    machines, count = 1000, 8 * 144
    picks = (np.arange(count)[:, None] * 10 + np.arange(machines) * 2000).ravel()
    times = np.datetime64("2024-01-01") + np.repeat(np.arange(count), machines) * np.timedelta64(10, "m")
    model = StreamingKMedian(4, window="7d", step="1h", score=True)
    columns = matrix(readings.drop("time"))[picks], times, np.tile(np.arange(machines), count)
    rows.append(_timed("4 modes for each of 1,000 machines, 7d/1h, scored", model, *columns))
    return rows


def main():
    new_ids, flagged = operating_modes()
    steadiness = [
        {"measure": "Uber, k=20, 1h/5m: % of ids that are new in a step", "value": 100 * vehicles(), "target": "≤ 3"},
        {"measure": "Power, k=4, 7d/1h: new ids after the first week", "value": new_ids, "target": "≤ 2"},
        {"measure": "Power: % of readings flagged after the first week", "value": 100 * flagged, "target": "≤ 0.3"},
    ]
    print_table("Steadiness", steadiness)
    print_table("Speed of the two jobs", speed())


if __name__ == "__main__":
    main()
