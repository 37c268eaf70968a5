"""Running one engine over a file, for the commands that do."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gridmedian.batch import Batch, Reason, concatenate
from gridmedian.cli.console import remark, show
from gridmedian.cli.rows import Rows
from gridmedian.errors import InputError, SettingsError
from gridmedian.ingest.files.json_lines import GEOMETRY
from gridmedian.job import Job
from gridmedian.settings import Settings
from gridmedian.stream.clock.state import Silence, Verdict
from gridmedian.stream.doubts import Doubt
from gridmedian.stream.output import Limit, Output
from gridmedian.stream.pipeline import Pipeline

if TYPE_CHECKING:
    from gridmedian.egress.picture import Picture

_TOLERATED_DISORDER = 0.01
_AT_A_TIME = Limit(results=2000, tuples=65_536)


def with_default_geo(settings: Settings, file: str) -> Settings:
    if file.lower().removesuffix(".gz").endswith(".geojson") and not (settings.features or settings.geo):
        return settings.model_copy(update={"geo": (GEOMETRY,)})
    return settings


def check_targets(file: str, *targets: Path | None) -> None:
    for target in targets:
        if target and target.exists() and Path(file).exists() and target.samefile(file):
            raise SettingsError(f"{target} is the input file, and would be overwritten")


def open_rows(job: Job, settings: Settings, arguments: Namespace) -> Rows:
    if (job.timed or arguments.sort) and not settings.time:
        raise SettingsError("name the file's time column with --time")
    return Rows(arguments.file, job.fields, settings, job.lead)


def run_job(
    job: Job,
    rows: Rows,
    arguments: Namespace,
    picture: "Picture | None",
    on_output: Callable[[Output], None] | None = None,
) -> None:
    """Show the results, and account for every row."""
    batches, stragglers = _sorted(rows) if arguments.sort else iter(rows), 0
    for out in outputs(job, map(picture.add_tuples, batches) if picture else batches):
        records = [result.to_record() for results in out.results.values() for result in results]
        show(records, arguments.json, job.stream.time_zone)
        rows.reject(out.rejects)
        stragglers += out.stragglers
        if on_output:
            on_output(out)
        if picture:
            picture.add_results(records)
    rows.conclude()
    if picture:
        picture.save(rows.name)
    _check_order(rows, stragglers)


def outputs(job: Job, batches: Iterable[Batch]) -> Iterator[Output]:
    """All that a finite stream yields, ending with its open windows."""
    pipeline = furthest = None
    for batch in batches:
        pipeline = pipeline or Pipeline(job, batch.names)
        for out in pipeline.process(batch, _AT_A_TIME):
            furthest = _furthest_jump(out.doubts, furthest)
            yield out
    if pipeline:
        yield from pipeline.settle(Silence.END, _AT_A_TIME)
        yield from pipeline.preview(_AT_A_TIME)
        if furthest and furthest.time > (pipeline.status().event_time or furthest.time):
            remark(f"Line {furthest.origin} is far ahead of the rest, and in a window of its own: {furthest.detail}")


def _furthest_jump(doubts: list[Doubt], furthest: Doubt | None) -> Doubt | None:
    """Returns the doubted jump that leads furthest. Most are real gaps, which the clock follows later."""
    for doubt in doubts:
        if doubt.verdict == Verdict.DOUBTED and (furthest is None or doubt.time > furthest.time):
            furthest = doubt
    return furthest


def _sorted(rows: Rows) -> Iterator[Batch]:
    if batches := list(rows):
        whole = concatenate(batches)
        assert whole.time is not None
        yield whole.take(np.argsort(whole.time, kind="stable"))


def _check_order(rows: Rows, stragglers: int) -> None:
    # A few stragglers or wrong clocks are a stream's ordinary life; more mean that the results are wrong.
    tolerated = max(_TOLERATED_DISORDER * rows.total, 10)
    if (ahead := rows.rejected[Reason.FAR_AHEAD]) > tolerated:
        raise InputError(
            f"{ahead:,} of {rows.total:,} rows of {rows.name} are dated in the future. If their times are right, "
            "pass --max-ahead none"
        )
    if disordered := stragglers + rows.rejected[Reason.LATE]:
        message = (
            f"{rows.name} is not in time order: {disordered:,} of {rows.total:,} rows are out of place by more than "
            "the grace, and missed windows. If their times are right, pass --sort"
        )
        if disordered > tolerated:
            raise InputError(message)
        remark(message)
