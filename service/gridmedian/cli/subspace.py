"""`gridmedian subspace`: subspace clusters over a file."""

from argparse import Namespace

from gridmedian.cli.console import show
from gridmedian.cli.file_job import outputs
from gridmedian.cli.rows import Rows
from gridmedian.job import Job
from gridmedian.settings import Settings


def run(settings: Settings, arguments: Namespace) -> None:
    job = Job(settings, subspace=settings, subspace_step=settings.subspace_step)
    rows = Rows(arguments.file, job.fields, settings, job.lead)
    for out in outputs(job, rows):
        show((result.to_record() for result in out.results["subspace"]), arguments.json)
        rows.reject(out.rejects)
    rows.conclude()
