"""Hot spots: what they find in earthquakes and pickups, and their rate beside River's density clusterers.

BENCH_DATA=folder python -m benchmarks.hotspots
"""

import time
from functools import partial

import numpy as np
from river.cluster import DBSTREAM, DenStream

from benchmarks import hotspot_proofs as proofs
from benchmarks.common import best_seconds, print_table

PEER_TUPLES = 10_000
NEVER = 2**62
KILOMETRES_A_DEGREE = 111.2


def busy_city(count=2_000_000):
    """Uber's places at random, a hundred a second."""
    points, times = proofs.stream("uber_nyc_2014_04")
    return np.random.default_rng(0).choice(points, count), times[0] + 10 * np.arange(count)


def peers(radius, tuples_in_recent):
    """Their radius is in kilometres. A tuple's weight halves over the recent span."""
    fading = 1 / tuples_in_recent
    return {
        "DBSTREAM": DBSTREAM(clustering_threshold=radius, fading_factor=fading, cleanup_interval=1000),
        "DenStream": DenStream(decaying_factor=fading, epsilon=radius, n_samples_init=200),
    }


def peer_rate(model, points, times, recent):
    """From dicts that are ready. It is asked for its clusters only once in each recent span."""
    kilometres = points[:PEER_TUPLES] * KILOMETRES_A_DEGREE * [1, np.cos(np.radians(points[0, 0]))]
    new_spans = np.diff(times // recent, prepend=times[0] // recent)[:PEER_TUPLES].tolist()
    rows, started = [dict(enumerate(row)) for row in kilometres.tolist()], time.perf_counter()
    for row, is_new_span in zip(rows, new_spans, strict=False):
        model.learn_one(row)
        if is_new_span:
            model.predict_one(row)
    return len(rows) / (time.perf_counter() - started)


def rates():
    rows = []
    for name, (points, times), settings, radius, recent in (
        ("a busy city", busy_city(), proofs.UBER, 0.5, 60),
        ("Uber", proofs.stream("uber_nyc_2014_04"), proofs.UBER, 0.5, 60),
        ("quakes", proofs.stream("quakes_norcal_1987_1996"), proofs.QUAKES, 10, 360),
    ):
        rate = len(times) / best_seconds(partial(proofs.run, points, times, **settings), 5)
        in_recent = len(times) * recent * proofs.MINUTE / (times[-1] - times[0])
        ratios = {}
        for asked, span in (("", recent * proofs.MINUTE), (", never asked", NEVER)):
            for peer, model in peers(radius, in_recent).items():
                ratios[f"× {peer}{asked}"] = rate / peer_rate(model, points, times, span)
        rows.append({"stream": name, "M tuples/s (target 5)": rate / 1e6, **ratios})
    print_table("In the library, with geo (target: 20× each peer)", rows)


if __name__ == "__main__":
    for title, measure in (("Northern California quakes", proofs.quakes), ("Uber", proofs.uber)):
        print_table(title, [{"sensitivity": own} | measure(sensitivity=own) for own in (0.5, 1, 2)])
    rates()
