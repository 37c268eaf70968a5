"""`gridmedian cluster`: k-median over a file."""

from argparse import Namespace

from gridmedian.cli.file_job import check_targets, open_rows, run_job, with_default_geo
from gridmedian.egress.score_file import ScoreFile
from gridmedian.job import Job
from gridmedian.settings import Settings


def run(settings: Settings, arguments: Namespace) -> None:
    settings = with_default_geo(settings, arguments.file)
    job, picture = Job(settings, settings, scoring=arguments.scores is not None), None
    rows = open_rows(job, settings, arguments)
    check_targets(arguments.file, arguments.scores, arguments.plot)
    if arguments.plot:
        from gridmedian.egress.center_picture import CenterPicture

        picture = CenterPicture(arguments.plot, bool(settings.geo))
    if not arguments.scores:
        run_job(job, rows, arguments, picture)
        return
    with ScoreFile(arguments.scores) as scores:
        run_job(job, rows, arguments, picture, lambda out: scores.write(out.scores) if out.scores else None)
