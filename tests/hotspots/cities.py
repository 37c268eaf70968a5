"""A steady stream over a square, and crowds to add to it. Times are in milliseconds."""

import numpy as np

from gridmedian import HotspotMonitor
from tests.streams import T0

MINUTE, HOUR = 60_000, 3_600_000
SETTINGS = {"features": "x,y", "recent": "1h", "baseline": "4d"}


def steady(hours=60, per_hour=300, seed=0, start=0):
    """Half of it is downtown, about (30, 30)."""
    rng, count = np.random.default_rng(seed), int(hours * per_hour)
    points = np.where(rng.random((count, 1)) < 0.5, rng.normal(30, 4, (count, 2)), rng.uniform(0, 100, (count, 2)))
    return points, T0 + start * HOUR + np.sort(rng.integers(int(hours * HOUR), size=count))


def crowd(place, hour, count=100, minutes=15, spread=0.5, seed=1):
    rng = np.random.default_rng(seed)
    return rng.normal(place, spread, (count, 2)), T0 + int(hour * HOUR) + rng.integers(minutes * MINUTE, size=count)


def merged(*parts):
    points, times = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(times, kind="stable")
    return points[order], times[order]


def watch(points, times, weight=None, key=None, **settings):
    monitor = HotspotMonitor(**SETTINGS | settings)
    return monitor.update(points, time=times, weight=weight, key=key) + monitor.flush()


def starts(events):
    return [event for event in events if event.event == "started"]


def place_of(event):
    return np.array(list(event.position.values()))
