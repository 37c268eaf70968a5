"""The measurements that both the tests and the benchmark make of hot spots on real data."""

from functools import cache

import numpy as np

from benchmarks.common import matrix, read
from gridmedian import HotspotMonitor
from gridmedian.grid.geo import EARTH_RADIUS

MINUTE, DAY = 60_000, 86_400_000
GRACE = 30_000
QUAKES = {"geo": True, "recent": "6h", "baseline": "90d"}
UBER = {"geo": True, "recent": "1h", "baseline": "14d"}
QUIET_DISTRICTS = {
    "Bay Ridge": (40.6262, -74.0329),
    "Forest Hills": (40.7181, -73.8448),
    "Fordham": (40.8593, -73.8985),
    "Staten Island": (40.5795, -74.1502),
    "Astoria": (40.7644, -73.9235),
}


@cache
def stream(name):
    frame = read(name)
    return matrix(frame.select("lat", "lon")), frame["time"].dt.epoch("ms").to_numpy()


def metres(places, place):
    (lat, lon), (own_lat, own_lon) = np.radians(places).T, np.radians(place)
    haversine = np.sin((lat - own_lat) / 2) ** 2 + np.cos(lat) * np.cos(own_lat) * np.sin((lon - own_lon) / 2) ** 2
    return 2 * EARTH_RADIUS * np.arcsin(np.sqrt(haversine))


def run(points, times, **settings):
    monitor = HotspotMonitor(**settings)
    return monitor.update(points, time=times) + monitor.flush()


def place_of(event):
    return event.position["lat"], event.position["lon"]


def starts(events):
    return [event for event in events if event.event == "started"]


@cache
def sequences():
    """Quakes of magnitude 4.5 or more, with 30 or more within a day and 20 km, and more than in the 30 days before."""
    points, times = stream("quakes_norcal_1987_1996")
    magnitudes, found = read("quakes_norcal_1987_1996")["mag"].to_numpy(), []
    for row in np.flatnonzero((magnitudes >= 4.5) & (times >= times[0] + 90 * DAY)):
        first, last = times.searchsorted([times[row] - 30 * DAY, times[row] + DAY], "right")
        is_near = metres(points[first:last], points[row]) <= 20_000
        before, after = is_near[: row - first].sum(), is_near[row - first + 1 :].sum()
        if after >= 30 and after > before:
            found.append(row)
    return found


def is_near(event, place, within):
    return metres([place_of(event)], place)[0] <= within


def delay(events, place, time, within, patience):
    """Milliseconds until a spot there is started or updated."""
    later = (event for event in events if event.event != "ended" and time < event.time <= time + patience)
    return next((event.time - time for event in later if is_near(event, place, within)), np.inf)


def is_covered(events, place, time, within):
    """Whether a spot was there already."""
    latest = {event.id: event for event in events if event.time <= time}
    return any(event.event != "ended" and is_near(event, place, within) for event in latest.values())


def quakes(**settings):
    points, times = stream("quakes_norcal_1987_1996")
    events, years = run(points, times, **QUAKES | settings), (times[-1] - times[0]) / DAY / 365.25
    delays = np.array([delay(events, points[row], times[row], 20_000, DAY) for row in sequences()])
    covered = [is_covered(events, points[row], times[row], 20_000) for row in sequences()]
    # An event is final once a later quake has moved the watermark past it.
    final_at = times[np.minimum(times.searchsorted(times[sequences()] + delays + GRACE), len(times) - 1)]
    shuffled = run(np.random.default_rng(0).permutation(points), times, **QUAKES | settings)
    return {
        "sequences": len(delays),
        "found": int(np.isfinite(delays).sum()),
        "in a spot already": sum(covered),
        "median delay, minutes": np.median(delays) / MINUTE,
        "until final": np.median(final_at - times[sequences()]) / MINUTE,
        "with those as 0": np.median(np.where(covered, 0, delays)) / MINUTE,
        "started a year": len(starts(events)) / years,
        "with places shuffled": len(starts(shuffled)) / years,
    }


def with_crowd(points, times, place, start, seed):
    """100 more pickups in 15 minutes, about 150 m from the place."""
    rng = np.random.default_rng(seed)
    crowd = rng.normal(place, [0.001, 0.0013], (100, 2))
    crowd_times = start + rng.integers(15, size=100) * MINUTE
    order = np.argsort(np.concatenate([times, crowd_times]), kind="stable")
    return np.vstack([points, crowd])[order], np.concatenate([times, crowd_times])[order]


def uber(hours=(3, 18), **settings):
    points, times = stream("uber_nyc_2014_04")
    days = [(event.time - times[0]) // DAY for event in starts(run(points, times, **UBER | settings))]
    per_day, delays = np.bincount(days, minlength=30), []
    for number, place in enumerate(QUIET_DISTRICTS.values()):
        for hour in hours:
            start = times[0] + (15 + 2 * number) * DAY + hour * 60 * MINUTE
            events = run(*with_crowd(points, times, place, start, number), **UBER | settings)
            delays.append(delay(starts(events), place, start, 500, DAY) / MINUTE)
    return {
        "started a day": per_day.mean(),
        "on the worst day": int(per_day.max()),
        "on the first day": int(per_day[0]),
        "crowds": len(delays),
        "median delay, minutes": np.median(delays),
        "longest": max(delays),
    }
