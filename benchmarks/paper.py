"""Figures 3 to 9 of Cao, Zhou and Wu, on stand-ins for their data. docs/paper.md gives the method.

    python -m benchmarks.paper [WINDOW]

WINDOW is where locSearch also runs on every tuple, to check its extrapolated time.
"""

import math
import sys
import time
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.common import FIGURES, print_table
from benchmarks.sets import FURTHER, STREAMS, true_cost
from gridmedian.batch import Batch
from gridmedian.job import Job
from gridmedian.kmedian.result import Result
from gridmedian.kmedian.settings import KMedianParameters
from gridmedian.library.base import split_settings
from gridmedian.stream.pipeline import Pipeline
from gridmedian.tuning.grids import Tuner

WINDOW, STEP = 180_000, 30_000
SWEEPS = {
    "window": [(window, STEP) for window in range(30_000, 210_001, 30_000)],
    "step": [(WINDOW, step) for step in (10_000, 30_000, 60_000, 90_000, 180_000)],
}
ADAPTIVE, FIXED, RAW = METHODS = "adapGridKM", "fixedGridKM", "locSearch"
HISTORY_SHARE = 0.1
SAMPLE = 8000
CHECKED_WINDOW = 60_000
REPEATS = 3


class Data(NamedTuple):
    name: str
    files: tuple[str, ...]
    k: int
    shrink: int = 1
    """A short stream's windows and steps are this many times smaller, and locSearch sees every tuple."""


DATA = [
    Data("Roads", ("tiger_roads_ny", "tiger_roads_bay", "tiger_roads_col"), 2),
    Data("Gowalla", ("gowalla_world",), 5, shrink=3),
    Data("Power", ("household_power",), 4),
]


class Step(NamedTuple):
    result: Result
    insertion: float
    clustering: float


class Point(NamedTuple):
    """One method at one window and step: means over the windows, with times in milliseconds."""

    window: int
    step: int
    cost: float
    insertion: float
    clustering: float
    megabytes: float
    results: list[Result]


def normalised(points):
    return (points - points.min(axis=0)) / np.ptp(points, axis=0)


def _names(points):
    return tuple(f"x{j}" for j in range(points.shape[1]))


def _batch(points):
    return Batch(_names(points), points, np.arange(len(points)))


def _job(settings):
    return Job(*split_settings(settings, KMedianParameters))


def _pieces(kmedian, points, short_by=0):
    """The stream up to each window's end in turn."""
    stream, start = _batch(points), 0
    for end in range(kmedian.window.length, len(points) + 1, kmedian.stride.length):
        yield stream.take(slice(start, end - short_by))
        start = end - short_by


def replay(points, clock, **settings):
    """Each step after the first window, which is a cold start."""
    job, steps = replace(_job(settings), timer=clock), []
    pipeline = Pipeline(job, _names(points))
    for piece in _pieces(job.kmedian, points):
        started = clock()
        [result] = pipeline.update(piece).results["kmedian"]
        steps.append(Step(result, clock() - started - result.solve_seconds, result.solve_seconds))
    return steps[1:]


def _megabytes(points, **settings):
    """The state one tuple before a window closes, when it holds the whole window."""
    job, sizes = _job(settings), []
    pipeline = Pipeline(job, _names(points))
    for piece in _pieces(job.kmedian, points, short_by=1):
        pipeline.update(piece)
        sizes.append(pipeline.status().state_bytes)
    return float(np.mean(sizes[1:])) / 1e6


def _cost(points, steps, thinning=1):
    spans = [(thinning * s.result.window_start, thinning * s.result.window_end, s.result.centers) for s in steps]
    return float(np.mean([true_cost(points[start:end], centers) for start, end, centers in spans]))


def on_grid(points, window, step, **settings):
    settings |= {"window": window, "step": step}
    runs = [replay(points, time.thread_time, **settings) for _ in range(REPEATS)]
    times = 1e3 * np.min([[(s.insertion, s.clustering) for s in run] for run in runs], axis=0).mean(axis=0)
    results = [s.result for s in runs[0]]
    return Point(window, step, _cost(points, runs[0]), *times, _megabytes(points, **settings), results)


def on_tuples(points, window, step, sample, **settings):
    """locSearch on one tuple in so many, drawn at random. Its time is scaled by the square of that."""
    common = math.gcd(window, step)
    thinning = next(n for n in range(1, common + 1) if common % n == 0 and window <= n * sample)
    starts = np.arange(len(points) // thinning) * thinning
    drawn = points[starts + np.random.default_rng(0).integers(thinning, size=len(starts))]
    steps = replay(drawn, time.thread_time, window=window // thinning, step=step // thinning, grid=False, **settings)
    clustering = 1e3 * thinning**2 * float(np.mean([s.clustering for s in steps]))
    megabytes = points[:window].nbytes / 1e6
    results = [s.result for s in steps]
    return Point(window, step, _cost(points, steps, thinning), math.nan, clustering, megabytes, results)


def experiment(data, checked_window):
    """Each method's points by (window, step), and the check on locSearch's sampling."""
    by_file = {stream.file: stream for stream in STREAMS + FURTHER}
    points = normalised(np.concatenate([by_file[file].points() for file in data.files]))
    history, points = np.split(points, [int(HISTORY_SHARE * len(points))])
    shared = {"k": data.k, "certify": False, "bounds": dict.fromkeys(_names(points), (0, 1))}
    omega = Tuner(_job(shared), _batch(history)).find_omega()[1][-1].omega
    # Setting omega would otherwise raise the cell budget too.
    budget = KMedianParameters(k=data.k).cell_budget(points.shape[1])
    sample = SAMPLE if data.shrink == 1 else math.inf
    curves = {method: {} for method in METHODS}
    for shape in {shape for sweep in SWEEPS.values() for shape in sweep}:
        window, step = (size // data.shrink for size in shape)
        curves[ADAPTIVE][shape] = on_grid(points, window, step, **shared)
        curves[FIXED][shape] = on_grid(points, window, step, omega=omega, max_cells=budget, **shared)
        curves[RAW][shape] = on_tuples(points, window, step, sample, **shared)
    if data.shrink > 1:
        return curves, None
    start = points[: checked_window + 3 * STEP]
    sampled, whole = (on_tuples(start, checked_window, STEP, size, **shared) for size in (SAMPLE, math.inf))
    return curves, {
        "set": data.name,
        "extrapolated ms": sampled.clustering,
        "measured ms": whole.clustering,
        "sampled cost above whole": f"{sampled.cost / whole.cost - 1:+.2%}",
        "adapGridKM above whole": f"{on_grid(start, checked_window, STEP, **shared).cost / whole.cost - 1:+.2%}",
    }


def _at_default_shape(name, curves):
    for method, curve in curves.items():
        point = curve[WINDOW, STEP]
        omegas = Counter(result.omega for result in point.results).most_common(3)
        yield {
            "set": name,
            "method": method,
            "ω (windows)": "–" if method == RAW else ", ".join(f"{omega} ({count})" for omega, count in omegas),
            "capped": sum(result.capped for result in point.results),
            "cells": int(np.median([result.cells for result in point.results])),
            "cost": f"{point.cost:.5f}",
            "clustering ms": point.clustering,
            "insertion ms": "–" if method == RAW else point.insertion,
            "MB": point.megabytes,
        }


def _over_all_shapes(name, curves):
    def spread(values, form):
        return f"{min(values):{form}} to {max(values):{form}}"

    for method in (ADAPTIVE, FIXED):
        pairs = [(point, curves[RAW][shape]) for shape, point in curves[method].items()]
        yield {
            "set": name,
            "method": method,
            "cost above locSearch": spread([own.cost / raw.cost - 1 for own, raw in pairs], "+.2%"),
            "orders of magnitude faster": spread(
                [math.log10(raw.clustering / own.clustering) for own, raw in pairs], ".1f"
            ),
            "times less storage": spread([raw.megabytes / own.megabytes for own, raw in pairs], ".1f"),
            "insertion ÷ clustering": spread([own.insertion / own.clustering for own, _ in pairs], ".2f"),
        }


def draw(file, experiments, rows):
    """A column per set. Each row is a sweep, its axis's label and scale, and lines of (label, method, field)."""
    figure = Figure(figsize=(9, 0.5 + 2 * len(rows)), layout="constrained")
    for panels, (sweep, label, scale, lines) in zip(figure.subplots(len(rows), len(DATA)), rows, strict=True):
        for panel, (data, curves) in zip(panels, experiments.items(), strict=True):
            for (name, method, field), marker in zip(lines, "o+x", strict=False):
                points = [curves[method][shape] for shape in SWEEPS[sweep]]
                sizes, values = [getattr(p, sweep) / 1000 for p in points], [getattr(p, field) for p in points]
                panel.plot(sizes, values, marker=marker, lw=1, fillstyle="none", label=name)
            panel.set(xlabel=f"{sweep}, thousands of tuples", yscale=scale)
            panel.set_ylim(*(0, 1.15 * panel.get_ylim()[1]) if scale == "linear" else panel.get_ylim())
            if figure.axes.index(panel) < len(DATA):
                panel.set_title(f"{data.name}, k={data.k}")
        panels[0].set_ylabel(label)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(FIGURES / f"paper_{file}.png", dpi=90)


def main(arguments):
    checked_window = int(arguments[0]) if arguments else CHECKED_WINDOW
    experiments, checks = {}, []
    for data in DATA:
        experiments[data], check = experiment(data, checked_window)
        checks += [check] if check else []
    for title, rows in (
        (f"Window {WINDOW:,}, step {STEP:,} (Gowalla: a third of each)", _at_default_shape),
        ("Over every window and step", _over_all_shapes),
    ):
        print_table(title, [row for data, curves in experiments.items() for row in rows(data.name, curves)])
    print_table(f"locSearch on a sample and on every tuple: three windows of {checked_window:,}", checks)

    def each_method(field):
        return [(method, method, field) for method in METHODS]

    stages = [(stage, ADAPTIVE, stage) for stage in ("clustering", "insertion")]
    for file, row in {
        "cost": ("cost", "linear", each_method("cost")),
        "time": ("clustering, ms", "log", each_method("clustering")),
        "storage": ("storage, MB", "log", each_method("megabytes")),
        "insertion": ("ms per step", "linear", stages),
    }.items():
        draw(file, experiments, [(sweep, *row) for sweep in SWEEPS])


if __name__ == "__main__":
    main(sys.argv[1:])
