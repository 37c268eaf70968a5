"""Writes the made-up files that the tutorials use: pickups.csv and readings.csv."""

import numpy as np
import polars as pl

START, SECOND = np.datetime64("2024-05-01T00:00", "ms"), np.timedelta64(1000, "ms")
HUBS = {
    "oslo": [(59.911, 10.752), (59.930, 10.715), (59.925, 10.785)],
    "bergen": [(60.393, 5.324), (60.352, 5.359), (60.369, 5.268)],
}
STADIUM = 59.949, 10.734
# Amps and degrees: idle and pressing, and then with a worn bearing.
MODES, WORN = np.array([(4, 30), (22, 55)]), (31, 78)


def pickups(random, count=12_000):
    """A day in two cities. In its last half hour, a stadium in Oslo empties."""
    cities, seconds = random.choice(list(HUBS), count), np.sort(random.integers(86_400, size=count))
    places = np.array([HUBS[city][hub] for city, hub in zip(cities, random.integers(3, size=count), strict=True)])
    is_crowd = (cities == "oslo") & (seconds > 84_600) & (random.random(count) < 0.5)
    places = np.where(is_crowd[:, None], random.normal(STADIUM, 0.0005, (count, 2)), random.normal(places, 0.004))
    columns = {"time": START + seconds * SECOND, "city": cities, "lat": places[:, 0], "lon": places[:, 1]}
    return pl.DataFrame(columns)


def readings(random, count=8640):
    """Half a day of two presses, each every 10 seconds. In the last two hours, one of them runs hot."""
    presses, seconds = np.tile(["press-1", "press-2"], count // 2), 5 * np.arange(count)
    modes = random.integers(2, size=count)
    is_worn = (presses == "press-2") & (modes == 1) & (seconds >= 36_000)
    values = random.normal(np.where(is_worn[:, None], WORN, MODES[modes]), (0.8, 1.5))
    return pl.DataFrame(
        {"time": START + seconds * SECOND, "press": presses, "amps": values[:, 0], "temp": values[:, 1]}
    )


if __name__ == "__main__":
    for make in (pickups, readings):
        make(np.random.default_rng(0)).write_csv(f"{make.__name__}.csv", float_precision=5)
