"""Running one engine over a file, for the commands that do."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gridmedian.batch import Batch, Reason, concatenate
from gridmedian.cli.console import remark, show
from gridmedian.cli.rows import Rows
from gridmedian.egress.row_file import RowFile
from gridmedian.egress.rows import RowShape
from gridmedian.errors import InputError, SettingsError
from gridmedian.ingest.files.json_lines import GEOMETRY
from gridmedian.ingest.schema import Schema
from gridmedian.job import Job
from gridmedian.saved import PER_CALL, SAVED, describe
from gridmedian.settings import Settings
from gridmedian.stream.clock.state import Silence, Verdict
from gridmedian.stream.doubts import Doubt
from gridmedian.stream.output import Limit, Output
from gridmedian.stream.pipeline import HEAD, Head, Pipeline
from gridmedian.stream.state_file import to_bytes, write_file

if TYPE_CHECKING:
    from gridmedian.egress.picture import Picture

_TOLERATED_DISORDER = 0.01
_AT_A_TIME = Limit(results=2000, tuples=65_536)


def with_default_geo(settings: Settings, file: str) -> Settings:
    if file.lower().removesuffix(".gz").endswith(".geojson") and not (settings.features or settings.geo):
        return settings.model_copy(update={"geo": (GEOMETRY,)})
    return settings


def open_file(job: Job, settings: Settings, arguments: Namespace) -> "FileRun":
    """Refuses early what would fail only after the whole file had been read."""
    if (job.timed or arguments.sort) and not settings.time:
        raise SettingsError("name the file's time column with --time")
    targets = [target for name in ("out", "plot", "save", "scores") if (target := vars(arguments).get(name))]
    for target in targets:
        if target.exists() and Path(arguments.file).exists() and target.samefile(arguments.file):
            raise SettingsError(f"{target} is the input file, and would be overwritten")
        if target.is_dir():
            raise SettingsError(f"{target} is a folder")
        if [own.resolve() for own in targets].count(target.resolve()) > 1:
            raise SettingsError(f"{target} is named for two outputs")
    if arguments.save and not arguments.save.parent.is_dir():
        raise SettingsError(f"cannot write {arguments.save}: its folder does not exist")
    return FileRun(job, Rows(arguments.file, job.fields, settings, job.lead))


class FileRun:
    """One job over one file's rows."""

    def __init__(self, job: Job, rows: Rows) -> None:
        self._job, self._rows = job, rows
        self._pipeline: Pipeline | None = None

    def show(
        self, arguments: Namespace, picture: "Picture | None", on_output: Callable[[Output], None] | None = None
    ) -> None:
        """Show the results and write what was asked for, and account for every row."""
        job, rows, stragglers = self._job, self._rows, 0
        batches = _sorted(rows) if arguments.sort else iter(rows)
        with RowFile(arguments.out, bool(job.stream.geo)) if arguments.out else nullcontext() as row_file:
            for out in self._outputs(map(picture.add_tuples, batches) if picture else batches):
                records = [result.to_record() for results in out.results.values() for result in results]
                if row_file:
                    row_file.write(records)
                show(records, arguments.json, job.stream.time_zone)
                rows.reject(out.rejects)
                stragglers += out.stragglers
                if on_output:
                    on_output(out)
                if picture:
                    picture.add_results(records)
            rows.conclude()
            if row_file and self._pipeline:
                row_file.ensure_columns(RowShape("hotspots" if job.hotspots else "kmedian", self._pipeline.names))
        if picture:
            picture.save(rows.name)
        _check_order(rows, stragglers)
        if arguments.save:
            self._save(arguments.save)

    def _outputs(self, batches: Iterable[Batch]) -> Iterator[Output]:
        """All that a finite stream yields, ending with its open windows."""
        pipeline = furthest = None
        for batch in batches:
            self._pipeline = pipeline = pipeline or Pipeline(self._job, batch.names)
            for out in pipeline.process(batch, _AT_A_TIME):
                furthest = _furthest_jump(out.doubts, furthest)
                yield out
        if pipeline:
            yield from pipeline.settle(Silence.END, _AT_A_TIME)
            yield from pipeline.preview(_AT_A_TIME)
            if furthest and furthest.time > (pipeline.status().event_time or furthest.time):
                line = f"Line {furthest.origin} is far ahead of the rest"
                remark(f"{line}, and in a window of its own: {furthest.detail}")

    def _save(self, path: Path) -> None:
        """As the library would have, which takes times, keys and weights as values."""
        job, pipeline = self._job, self._pipeline
        assert pipeline is not None
        saved, parts = describe(job, self._rows.total, bool(job.stream.key)), pipeline.parts()
        saved.schema, head = Schema(), parts[HEAD]
        assert isinstance(head, Head)
        head.settings |= dict.fromkeys(PER_CALL)
        try:
            write_file(path, to_bytes({SAVED: saved, **parts}))
        except OSError as error:
            raise SettingsError(f"cannot write {path}: {error.strerror}") from None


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
