"""Choosing the command, and turning failures into one line."""

import argparse
import atexit
import gc
import os
import sys
from importlib import import_module

from gridmedian.errors import GridmedianError, SettingsError

COMMANDS = {
    "run": "the service: events from a Kafka topic in, centers out",
    "produce": "send a file's rows to the input topic",
    "watch": "show the output topic's results as they come",
    "serve": "the current results over HTTP, and on a live page",
    "cluster": "k-median over a file, with no broker",
    "subspace": "subspace clusters, current and emerging, over a file",
    "hotspots": "where activity is far above that place's own baseline, over a file",
    "tune": "suggest k, a grid and bounds from a file of history",
    "reset": "erase the service's stored state, to start over",
    "demo": "48 seasons of Atlantic storms through the service, on an embedded broker",
}


def _parse_command(words: list[str]) -> str:
    parser = argparse.ArgumentParser(
        prog="gridmedian",
        description="Where a stream's clusters are right now, with a proof of how good the answer is.",
        epilog="Start with `gridmedian demo`. Each command has its own --help.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return str(parser.parse_args(words[:1] or ["--help"]).command)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(version("gridmedian"))
        parser.exit()


def start() -> None:
    """The entry point, which may tune the whole process."""
    # Nothing here gains from threads in linear algebra, and starting them is slow.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and Kafka messages make many objects and little garbage, and none is worth collecting at exit.
    gc.set_threshold(200_000, 20, 100)
    atexit.register(gc.freeze)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]  # JSON is UTF-8, whatever the locale.
    main(sys.argv[1:])


def main(words: list[str]) -> None:
    command = _parse_command(words)
    # Imported only now, so that help comes at once.
    from gridmedian.cli.flags import parse
    from gridmedian.egress.escaping import plain

    try:
        settings, arguments = parse(command, COMMANDS[command], words[1:])
        import_module(f"gridmedian.cli.{command}").run(settings, arguments)
        sys.stdout.flush()
    except GridmedianError as error:
        print(f"gridmedian: {plain(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, SettingsError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # As after `| head`. Python would fail again on flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
