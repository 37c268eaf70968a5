"""`gridmedian subspace`: subspace clusters over a file."""

from argparse import Namespace

from gridmedian.cli.file_job import open_file
from gridmedian.job import Job
from gridmedian.settings import Settings


def run(settings: Settings, arguments: Namespace) -> None:
    job = Job(settings, subspace=settings, subspace_step=settings.subspace_step)
    arguments.sort = arguments.out = None
    open_file(job, settings, arguments).show(arguments, None)
