"""`gridmedian tune`: suggestions from a file of history."""

import shlex
from argparse import Namespace
from collections import deque
from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from gridmedian.batch import Batch, Reject, concatenate
from gridmedian.cli.console import progress, to_json
from gridmedian.cli.flags import given_flags
from gridmedian.cli.rows import Rows
from gridmedian.egress.escaping import plain
from gridmedian.egress.tables import number, table
from gridmedian.errors import InputError, SettingsError
from gridmedian.job import Job
from gridmedian.settings import Settings
from gridmedian.spans import Span, parse_span
from gridmedian.stream.checks import check
from gridmedian.tuning.grids import SIMILAR, Trial, Tuner, whole_result, with_parameters
from gridmedian.tuning.replay import AS_GOOD, KeyHistory, Outcome, Replay, default_step, recommended

MAX_SAMPLED, MAX_REPLAYED, MAX_KEYS = 200_000, 1_000_000, 5


class _History(NamedTuple):
    sample: Batch
    """Uniform, of the whole file."""
    keys: list[KeyHistory]
    """The busiest, of its last rows."""
    is_sorted: bool


class _Report(NamedTuple):
    lines: list[str]
    fields: dict[str, Any]


def run(settings: Settings, arguments: Namespace) -> None:
    step = _stated_step(settings, arguments.replay_step)
    job = Job(settings.model_copy(update={"key": None}), settings)
    rows = Rows(arguments.file, Job(settings, settings).fields, settings)
    history = _read(rows, job)
    with progress("Trying grids, values of k, windows and fades"):
        clusters = {own.key: len(whole_result(job, own.batch, k="auto").ids) for own in history.keys}
        k = settings.k if "k" in settings.model_fields_set else _recommended_k(list(clusters.values()), settings.k)
        # More centers are always nearer, so grids and windows are compared at one k.
        number_k = max(clusters.values()) if k == "auto" else int(k)
        job = with_parameters(job, k=number_k)
        sample = history.keys[0].batch.take(slice(-MAX_SAMPLED, None)) if settings.key else history.sample
        grids = _grids(job, sample, number_k, rows.total, history.keys[0].key)
        step = step or default_step(history.keys, number_k, bool(settings.time))
        windows, chosen = _windows(Replay(job, history.keys, step), step)
    words = [
        "gridmedian",
        "cluster",
        arguments.file,
        *given_flags(arguments, but="k"),
        *["--sort"] * (not history.is_sorted),
    ]
    command = shlex.join(
        [*words, "-k", str(k), *(word for name, span in chosen.items() for word in (f"--{name}", span))]
    )
    if arguments.json:
        found = [{"key": key, "clusters": count} for key, count in clusters.items()]
        print(to_json({"k": k, **grids.fields, "clusters": found, **windows.fields, **chosen, "command": command}))
        return
    print(*grids.lines, "", *_about_k(clusters, k), "", *windows.lines, sep="\n")
    print(f"\nRun this, or give `gridmedian run` the same settings:\n\n{plain(command)}")


def _stated_step(settings: Settings, given: str | None) -> Span | None:
    try:
        step = parse_span(given) if given else settings.step
    except ValueError as error:
        raise SettingsError(f"--step: {error}") from None
    if step and (step.timed != bool(settings.time) or not step.length):
        raise SettingsError("--step must be a duration with --time, and a number of tuples without it; and above zero")
    return step


def _read(rows: Rows, job: Job) -> _History:
    """In bounded memory. The sample is of the rows with the least random tickets."""
    random, tickets = np.random.default_rng(0), np.empty(0)
    sample: list[Batch] = []
    last: deque[Batch] = deque()
    for batch in rows:
        rejects: list[Reject] = []
        last.append(valid := check(batch, job.limits(batch.names), False, rejects))
        rows.reject(rejects)
        while sum(map(len, last)) - len(last[0]) >= MAX_REPLAYED:
            last.popleft()
        joined = concatenate([*sample, replace(valid, key=None, keys=(), time=None)])
        tickets = np.concatenate((tickets, random.random(len(valid))))
        is_full = len(tickets) > MAX_SAMPLED
        chosen = np.sort(np.argpartition(tickets, MAX_SAMPLED)[:MAX_SAMPLED]) if is_full else slice(None)
        sample, tickets = [joined.take(chosen)], tickets[chosen]
    rows.conclude()
    recent = concatenate(last).take(slice(-MAX_REPLAYED, None))
    is_sorted = recent.time is None or bool((np.diff(recent.time) >= 0).all())
    if recent.time is not None and not is_sorted:
        recent = recent.take(np.argsort(recent.time, kind="stable"))
    if recent.time is not None:  # A wrong date would pass for years of history.
        early, late = np.quantile(recent.time, [0.01, 0.99])
        recent = recent.take(np.flatnonzero(np.abs(recent.time - (early + late) / 2) <= late - early + 1))
    if recent.weight is not None and not recent.weight.any():
        raise InputError("every row has weight 0")
    return _History(sample[0], [KeyHistory(job, key, own) for key, own in _busiest(recent)], is_sorted)


def _busiest(batch: Batch) -> list[tuple[str | None, Batch]]:
    if batch.key is None:
        return [(None, batch)]
    counts = np.bincount(batch.key, None if batch.weight is None else batch.weight > 0)
    codes = [code for code in np.argsort(-counts, kind="stable")[:MAX_KEYS].tolist() if counts[code]]
    return [
        (batch.keys[code], replace(batch.take(np.flatnonzero(batch.key == code)), key=None, keys=())) for code in codes
    ]


def _recommended_k(clusters: list[int], default: int | str) -> int | str:
    if not _has_clusters(clusters):
        return default
    return clusters[0] if len(set(clusters)) == 1 else "auto"


def _has_clusters(clusters: Collection[int]) -> bool:
    return 2 * sum(count > 1 for count in clusters) >= len(clusters)


def _about_k(clusters: dict[str | None, int], k: int | str) -> list[str]:
    found = ", ".join(f"{count}" if key is None else f"{count} in {plain(key)}" for key, count in clusters.items())
    advice = "" if _has_clusters(clusters.values()) else " So k is however many centers you have a use for."
    return [f"Separate clusters: {found}.{advice} The command below has -k {k}."]


def _grids(job: Job, sample: Batch, k: int, total: int, key: str | None) -> _Report:
    tuner = Tuner(job, sample)
    (reference, grids), by_k = tuner.find_omega(), list(tuner.cost_by_k(k))
    omega = grids[-1].omega
    max_omega = tuner.max_omega(omega)
    # One key's ranges would not suit the others.
    ranges = tuner.bounds if key is None else job.stream.bounds
    bounds = ",".join(f"{name}={low:.12g}:{high:.12g}" for name, (low, high) in ranges.items())
    bounds = bounds and f" --bounds {shlex.quote(plain(bounds))}"
    grid_rows = [[f"{t.omega:,}", f"{t.cells:,}", number(t.cost), _change(reference.cost, t.cost)] for t in grids]
    lines = [
        f"Cost against k, on {len(sample):,} of {total:,} rows{'' if key is None else f', of the key {plain(key)}'}.",
        *table(["k", "cost", "saved per center", ""], _k_rows(by_k), left=3),
        f"\nFixed grids at k = {k}, until one costs at most {SIMILAR:.1%} more than a very fine one.",
        *table(["ω", "cells", "cost", "excess"], grid_rows),
        f"\nAdaptive grid:  --max-omega {max_omega}{bounds}\nFixed grid:     --omega {omega}{bounds}",
    ]
    trials = {"grids": list(map(asdict, grids)), "cost_by_k": list(map(asdict, by_k))}
    return _Report(lines, {"omega": omega, "max_omega": max_omega, "bounds": ranges, **trials})


def _windows(replay: Replay, step: Span) -> tuple[_Report, dict[str, str]]:
    """Also the settings that it recommends."""
    if not replay.is_possible:
        lines = [f"The history is too short to compare windows with a step of {step}."]
        return _Report(lines, {"fixed_holdout_cost": None, "candidates": []}), {}
    fixed, outcomes = replay.outcome(None), list(map(replay.outcome, replay.candidates()))
    best, keys = recommended(outcomes), [key for key in fixed.by_key if key is not None]

    def settings(outcome: Outcome) -> dict[str, str]:
        return outcome.candidate.settings() if outcome.candidate else {}

    def row(outcome: Outcome) -> list[str]:
        name = ", ".join(f"{name} {span}" for name, span in settings(outcome).items()) or "fixed centers"
        costs = [number(outcome.holdout_cost), _change(fixed.holdout_cost, outcome.holdout_cost)]
        return [*costs, *(number(outcome.by_key[key]) for key in keys), name + "  ← recommended" * (outcome is best)]

    header = ["holdout cost", "against fixed", *map(plain, keys), ""]
    lines = [
        f"Distance from the tuples of each --step of {step} to the {replay.k} centers from before it.",
        *table(header, [row(outcome) for outcome in (fixed, *outcomes)], left=len(header) - 1),
    ]
    if best.holdout_cost > (1 - AS_GOOD) * fixed.holdout_cost:
        lines.append("Centers that never move did as well: this history's clusters stay where they are.")
    candidates = [{**settings(outcome), "holdout_cost": outcome.holdout_cost} for outcome in outcomes]
    fields = {"fixed_holdout_cost": fixed.holdout_cost, "holdout_cost": best.holdout_cost, "candidates": candidates}
    return _Report(lines, fields), settings(best) | {"step": str(step)}


def _k_rows(trials: list[Trial]) -> list[list[str]]:
    rows = []
    for before, trial in zip([None, *trials], trials, strict=False):
        saved = f"{(1 - trial.cost / before.cost) / (trial.k - before.k):.1%}" if before and before.cost else ""
        rows.append([str(trial.k), number(trial.cost), saved, "█" * round(40 * trial.cost / (trials[0].cost or 1))])
    return rows


def _change(reference: float, cost: float) -> str:
    return f"{cost / reference - 1:+.2%}" if reference else ""
