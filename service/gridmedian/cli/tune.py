"""`gridmedian tune`: suggestions from a file of history."""

import shlex
from argparse import Namespace
from dataclasses import asdict

import numpy as np

from gridmedian.batch import Batch, Reject, concatenate
from gridmedian.cli.console import progress, to_json
from gridmedian.cli.rows import Rows
from gridmedian.egress.escaping import plain
from gridmedian.egress.tables import number, table
from gridmedian.job import Job
from gridmedian.settings import Settings
from gridmedian.stream.checks import check
from gridmedian.tuning import SIMILAR, Trial, Tuner

MAX_ROWS = 200_000


def run(settings: Settings, arguments: Namespace) -> None:
    job = Job(settings.model_copy(update={"key": None, "time": None}), settings)
    rows = Rows(arguments.file, job.fields, settings)
    history = _sample(rows, job)
    with progress("Trying grids and values of k"):
        tuner = Tuner(job, history)
        (reference, grids), by_k = tuner.find_omega(), list(tuner.cost_by_k(settings.k))
        omega = grids[-1].omega
        max_omega = tuner.max_omega(omega)
    if arguments.json:
        trials = {"grids": list(map(asdict, grids)), "cost_by_k": list(map(asdict, by_k))}
        print(to_json({"k": settings.k, "omega": omega, "max_omega": max_omega, "bounds": tuner.bounds, **trials}))
        return
    print(f"Cost against k, on {len(history):,} of {rows.total:,} rows. Choose k where another center saves little.")
    print(*table(["k", "cost", "saved per center", ""], _k_rows(by_k), left=3), sep="\n")
    print(f"\nFixed grids at k = {settings.k}, until one costs at most {SIMILAR:.1%} more than a very fine one.")
    grid_rows = [[f"{t.omega:,}", f"{t.cells:,}", number(t.cost), _change(reference.cost, t.cost)] for t in grids]
    print(*table(["ω", "cells", "cost", "excess"], grid_rows), sep="\n")
    bounds = ",".join(f"{name}={low:.12g}:{high:.12g}" for name, (low, high) in tuner.bounds.items())
    bounds = bounds and f" --bounds {shlex.quote(plain(bounds))}"
    print(f"\nAdaptive grid:  --max-omega {max_omega}{bounds}\nFixed grid:     --omega {omega}{bounds}")


def _sample(rows: Rows, job: Job) -> Batch:
    """A uniform sample of the valid rows, in bounded memory: those with the least random tickets."""
    random, tickets = np.random.default_rng(0), np.empty(0)
    kept: list[Batch] = []
    for batch in rows:
        rejects: list[Reject] = []
        valid = check(batch, job.limits(batch.names), False, rejects)
        rows.reject(rejects)
        joined, tickets = concatenate([*kept, valid]), np.concatenate((tickets, random.random(len(valid))))
        chosen = np.sort(np.argpartition(tickets, MAX_ROWS)[:MAX_ROWS]) if len(tickets) > MAX_ROWS else slice(None)
        kept, tickets = [joined.take(chosen)], tickets[chosen]
    rows.conclude()
    return kept[0]


def _k_rows(trials: list[Trial]) -> list[list[str]]:
    rows = []
    for before, trial in zip([None, *trials], trials, strict=False):
        saved = f"{(1 - trial.cost / before.cost) / (trial.k - before.k):.1%}" if before and before.cost else ""
        rows.append([str(trial.k), number(trial.cost), saved, "█" * round(40 * trial.cost / (trials[0].cost or 1))])
    return rows


def _change(reference: float, cost: float) -> str:
    return f"{cost / reference - 1:+.2%}" if reference else ""
