"""Whether the answers can be acted on: cost on unseen tuples, ids, shift and the choice of k, on real data."""

import sys

import numpy as np
from sklearn.cluster import KMeans

from benchmarks.common import matrix, print_table, read
from benchmarks.sets import true_cost
from gridmedian import StreamingKMedian

DAY, STEP = 86_400_000, 600_000
FADED = {"window": "24h", "step": "10m", "fade": "2h"}
RECIPE = {"step": "10m", "fade": "1h", "season": "1d"}
JFK = (40.645, -73.785)


def pickups():
    frame = read("uber_nyc_2014_04")
    return matrix(frame.select("lat", "lon")), frame["time"].dt.epoch("ms").to_numpy()


def in_metres(degrees):
    latitude, longitude = np.radians(np.atleast_2d(degrees)).T
    across = np.cos(latitude)
    return 6_371_008.8 * np.column_stack((across * np.cos(longitude), across * np.sin(longitude), np.sin(latitude)))


def replay(points, times, k=20, **settings):
    return StreamingKMedian(k, geo=True, certify=False, **settings).update(points, time=times)


def holdout():
    """Every pickup of days 15 to 28 counts, strays too, against the centers from just before its 10 minutes."""
    points, times = pickups()
    places, start = in_metres(points), times[0] // DAY * DAY + 14 * DAY
    ends = range(start, start + 14 * DAY, STEP)

    def cost(centers_at):
        spans = [(centers_at(end), places[slice(*np.searchsorted(times, [end, end + STEP]))]) for end in ends]
        return sum(true_cost(new, own) * len(new) for own, new in spans if len(new)) / sum(len(n) for _, n in spans)

    def ours(**settings):
        centers = {result.window_end: in_metres(result.centers) for result in replay(points, times, **settings)}
        return cost(centers.__getitem__)

    def kmeans(end, faded):
        window = slice(*np.searchsorted(times, [end - DAY, end]))
        weights = 2 ** ((times[window] - end) / (12 * STEP)) if faded else None
        return KMeans(20, random_state=0).fit(places[window], sample_weight=weights).cluster_centers_

    history = points[times < start]
    fixed = in_metres(StreamingKMedian(20, geo=True, window=len(history), effort=10).update(history)[0].centers)
    costs = {
        "fixed centers from days 1 to 14": cost(lambda _: fixed),
        "window 1h": ours(window="1h", step="10m"),
        "window 24h": ours(window="24h", step="10m"),
        "window 24h, fade 2h": ours(**FADED),
        "fade 1h, season 1d": ours(**RECIPE),
        "KMeans, window 24h": cost(lambda end: kmeans(end, False)),
        "KMeans, window 24h, fade 2h": cost(lambda end: kmeans(end, True)),
    }
    reference = next(iter(costs.values()))
    rows = [{"centers": name, "metres": round(own), "× fixed": f"{own / reference:.4f}"} for name, own in costs.items()]
    print_table("Uber, k=20: distance to the next 10 minutes' pickups", rows)


def change():
    points, times = pickups()
    shuffled, rows = np.random.default_rng(0).permutation(points), []
    for settings in ({"window": "1h", "step": "10m"}, FADED, {"window": "7d", "step": "1d"}):
        for name, own in (("real", points), ("shuffled", shuffled)):
            results, at_jfk = replay(own, times, **settings), set()
            for result in results:
                away = np.linalg.norm(in_metres(result.centers) - in_metres(JFK), axis=1)
                at_jfk |= set(result.ids[away <= min(away.min(initial=np.inf), 2000)].tolist())
            rows.append(
                {
                    "windows": " ".join(settings.values()),
                    "places": name,
                    "% of steps with a shift": 100 * np.mean([result.shift > 0 for result in results]),
                    "% with strays": 100 * np.mean([bool(result.strays) for result in results]),
                    "ids": len({one for result in results for one in result.appeared}),
                    "returns": sum(len(result.returned) for result in results),
                    "ids at JFK": len(at_jfk),
                }
            )
    print_table("Uber, k=20: change", rows)


def choice():
    rows = []
    for name in ("s1", "s2", "s3", "s4", "a1", "a2", "a3"):
        frame = read(f"synthetic/{name}")
        points = matrix(frame.select("x", "y"))
        [result] = StreamingKMedian("auto", max_k=64, window=len(points)).update(points)
        rows.append({"set": name, "true k": frame["label"].n_unique(), "chosen": len(result.ids)})
    print_table("-k auto --max-k 64", rows)
    random, rows = np.random.default_rng(0), []
    for name in ("synthetic/s3", "synthetic/s4", "uber_nyc_2014_04", "gowalla_world", "household_power"):
        points = matrix(read(name).drop("time", "base", "label", strict=False))
        for window in (1000, 10_000):
            steady = points[random.integers(len(points), size=31 * window)]
            ks = [
                len(r.ids)
                for r in StreamingKMedian("auto", window=window, step=window // 10, certify=False).update(steady)
            ]
            rows.append(
                {
                    "set": name,
                    "window": window,
                    "k": f"{min(ks)} to {max(ks)}",
                    "% changes": 100 * np.mean(np.diff(ks) != 0),
                }
            )
    print_table("-k auto on steady streams, drawn from each set, with 10 steps a window", rows)


if __name__ == "__main__":
    for part in (holdout, change, choice):
        if not sys.argv[1:] or part.__name__ in sys.argv:
            part()
