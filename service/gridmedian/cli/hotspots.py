"""`gridmedian hotspots`: hot spots over a file."""

from argparse import Namespace

from gridmedian.cli.console import remark
from gridmedian.cli.file_job import open_file, with_default_geo
from gridmedian.job import Job
from gridmedian.settings import Settings
from gridmedian.stream.output import Output


def run(settings: Settings, arguments: Namespace) -> None:
    settings = with_default_geo(settings, arguments.file)
    job, picture, started = Job(settings, hotspots=settings), None, 0
    file_run = open_file(job, settings, arguments)
    if arguments.plot:
        from gridmedian.egress.hotspot_picture import HotspotPicture

        picture = HotspotPicture(arguments.plot, job)

    def count(out: Output) -> None:
        nonlocal started
        started += sum(spot.event == "started" for spot in out.results["hotspots"])

    file_run.show(arguments, picture, count)
    if not started:
        remark(
            f"No hot spots with --recent {settings.recent} and --baseline {settings.baseline}. None can start in a "
            "key's first four recent spans. Try other spans, or a higher --sensitivity."
        )
