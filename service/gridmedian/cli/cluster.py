"""`gridmedian cluster`: k-median over a file."""

from argparse import Namespace

from gridmedian.cli.file_job import open_file, with_default_geo
from gridmedian.egress.score_file import ScoreFile
from gridmedian.job import Job
from gridmedian.settings import Settings


def run(settings: Settings, arguments: Namespace) -> None:
    settings = with_default_geo(settings, arguments.file)
    job, picture = Job(settings, settings, scoring=arguments.scores is not None), None
    file_run = open_file(job, settings, arguments)
    if arguments.plot:
        from gridmedian.egress.center_picture import CenterPicture

        picture = CenterPicture(arguments.plot, job)
    if not arguments.scores:
        file_run.show(arguments, picture)
        return
    with ScoreFile(arguments.scores) as scores:
        file_run.show(arguments, picture, lambda out: scores.write(out.scores) if out.scores else None)
