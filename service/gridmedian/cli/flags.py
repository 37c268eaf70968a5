"""Each command's flags. Those that are settings come from the settings model, so the two cannot drift."""

import argparse
import os
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic.fields import FieldInfo

from gridmedian.errors import SettingsError
from gridmedian.ingest.settings import FieldParameters
from gridmedian.settings import SECTIONS, Settings, load_settings

_FIELDS = set(FieldParameters.model_fields)
_TIMES = {name for name in _FIELDS if name.startswith("time")}
_CONNECTION = {"brokers", "name", "kafka", "oauth_callback"}
_REGISTRY = {name for name in Settings.model_fields if name.startswith("registry")}


def _section(*titles: str) -> set[str]:
    return {name for title in titles for name in SECTIONS[title].model_fields}


_SETTINGS = {
    "run": _section(*SECTIONS) - _section("Files", "Serve"),
    "produce": _FIELDS
    | _section("Files")
    | _CONNECTION
    | _REGISTRY
    | {"input_topic", "partitions", "partitioner", "format", "engines"},
    "watch": _CONNECTION | _REGISTRY | {"output_topic", "subspace_topic", "hotspot_topic", "start"},
    "serve": _CONNECTION
    | _REGISTRY
    | _section("Serve")
    | {"output_topic", "hotspot_topic", "geo", "features", "max_keys", "log_format"},
    "cluster": _section("Fields and keys", "k-median", "Files"),
    "subspace": _section("Fields and keys", "Subspace", "Files") - {"geo", "weight", "grace", "max_ahead", *_TIMES},
    "hotspots": _section("Fields and keys", "Hot spots", "Files") - {"bounds"},
    "tune": _FIELDS | {"k", "max_k", "strays", "scale", "bounds"} | _section("Files"),
    "reset": _CONNECTION | {"input_topic", "scale_out", "merge"},
    "demo": set(),
}
_FILE = (
    "file",
    {"metavar": "FILE", "help": "CSV, JSON Lines, GeoJSON or Parquet, plain or gzipped; - is standard input"},
)
_JSON = "--json", {"action": "store_true", "help": "print JSON, a line per result, instead of tables"}
_PLOT = {"metavar": "FILE.png", "type": Path, "help": "draw the cells, the centers and their paths"}
_SORT = "--sort", {"action": "store_true", "help": "sort the rows by time first, in memory"}
_OUT = "--out", {"metavar": "FILE", "type": Path, "help": "also write flat rows, to a .csv, .parquet or .geojson file"}
_SAVE = "--save", {"metavar": "FILE", "type": Path, "help": "save the model, for `run --seed` or the library"}
_OWN: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "produce": [
        _FILE,
        ("--per-message", {"type": int, "default": 1, "metavar": "N", "help": "tuples in a message (default: 1)"}),
        ("--rate", {"type": float, "metavar": "N", "help": "send at most this many tuples a second"}),
        ("--repeat", {"type": int, "default": 1, "metavar": "N", "help": "send the file N times; 0 is for ever"}),
    ],
    "watch": [
        _JSON,
        ("--subspace", {"action": "store_true", "help": "watch the subspace topic instead"}),
        ("--hotspots", {"action": "store_true", "dest": "watch_hotspots", "help": "watch the hot spots instead"}),
        ("--count", {"type": int, "metavar": "N", "help": "stop after N results"}),
        ("--timeout", {"type": float, "metavar": "SECONDS", "help": "stop when no result has come for this long"}),
    ],
    "cluster": [
        _FILE,
        _JSON,
        ("--scores", {"metavar": "FILE", "type": Path, "help": "score every row, into a .csv or .jsonl file"}),
        ("--plot", _PLOT),
        _SORT,
        _OUT,
        _SAVE,
    ],
    "subspace": [_FILE, _JSON, _SAVE],
    "hotspots": [_FILE, _JSON, ("--plot", _PLOT | {"help": "draw where and when the spots were"}), _SORT, _OUT, _SAVE],
    "tune": [
        _FILE,
        _JSON,
        ("--step", {"dest": "replay_step", "metavar": "STEP", "help": "how often you need new centers"}),
    ],
    "reset": [("--yes", {"action": "store_true", "help": "do not ask first"})],
    "demo": [
        (
            "--port",
            {"type": int, "default": 0, "dest": "demo_port", "help": "of the live page (default: any free one)"},
        ),
        ("--seconds", {"type": float, "default": 16, "help": "how long the replay takes (default: 16)"}),
        ("--plot", _PLOT | {"default": Path("storms.png"), "help": "where the picture goes (default: storms.png)"}),
    ],
}
_EXAMPLES = {
    "run": "--input-topic pickups --geo lat,lon --time time --key city -k 20 --step 10m --fade 1h --season 1d",
    "produce": "pickups.csv --input-topic pickups --geo lat,lon --time time --key city",
    "cluster": "quakes.csv --geo lat,lon --time time -k 12 --window 90d --step 30d --plot quakes.png",
    "subspace": "readings.csv --units 20 --min-support 0.02",
    "hotspots": "quakes.csv --geo lat,lon --time time --recent 6h --baseline 90d --plot spots.png",
    "tune": "history.csv --geo lat,lon --time time -k 10 --step 10m",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # What follows an unknown flag may be a secret.
        if message.startswith("unrecognized arguments: "):
            message = f"unknown argument {message.split()[2].partition('=')[0]}"
        raise SettingsError(f"{message} (see `{self.prog} --help`)")


class _Property(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        name, equals, value = values.partition("=")
        if not equals:
            parser.error("--kafka takes name=value")
        setattr(namespace, self.dest, getattr(namespace, self.dest, {}) | {name: value})


def flag_of(name: str, field: FieldInfo) -> str:
    return "-k" if name == "k" else "--" + (field.alias or name).replace("_", "-")


def given_flags(arguments: argparse.Namespace, but: str) -> list[str]:
    """The settings that were on the command line, to pass to another command."""
    words, given = ["--config", str(arguments.config)] if arguments.config else [], vars(arguments)
    for name, field in Settings.model_fields.items():
        if name != but and (value := given.get(field.alias or name)) is not None:
            flag = flag_of(name, field)
            words += [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
    return words


def default_of(field: FieldInfo) -> str:
    """Empty where there is none to show."""
    if isinstance(field.default, bool) or not field.default:
        return ""
    return ",".join(field.default) if isinstance(field.default, tuple) else str(field.default)


def _add_setting(group: argparse._ArgumentGroup, command: str, name: str, field: FieldInfo) -> None:
    flags = ["--step"] if (command, name) == ("subspace", "subspace_step") else [flag_of(name, field)]
    default = f" Default: {shown}." if (shown := default_of(field)) else ""
    options: dict[str, Any] = {"help": f"{field.description}{default}".replace("%", "%%")}
    if field.annotation in (bool, bool | None):
        options["action"] = argparse.BooleanOptionalAction
    elif name == "kafka":
        options |= {"action": _Property, "metavar": "NAME=VALUE"}
    elif get_origin(field.annotation) is Literal:
        options["choices"] = get_args(field.annotation)
    else:
        options["metavar"] = (field.alias or name).rpartition("_")[2].upper()
    group.add_argument(*flags, *["--k"] * (name == "k"), dest=field.alias or name, default=argparse.SUPPRESS, **options)


def parse(command: str, summary: str, words: list[str]) -> tuple[Settings, argparse.Namespace]:
    example = f"Example: gridmedian {command} {_EXAMPLES[command]}" if command in _EXAMPLES else None
    own = _OWN.get(command, [])
    parser = _Parser(
        prog=f"gridmedian {command}",
        usage=f"%(prog)s{' FILE' if _FILE in own else ''} [options]",
        description=f"{summary[0].upper()}{summary[1:]}.".replace("K-median", "k-median"),
        epilog=example,
        allow_abbrev=False,
    )
    for flag, options in own:
        parser.add_argument(flag, **options)
    if not _SETTINGS[command]:
        return Settings(), parser.parse_args(words)
    config_help = "settings in TOML. GRIDMEDIAN_* variables override them, and flags override both"
    parser.add_argument("--config", type=Path, metavar="FILE", help=config_help)
    for title, section in SECTIONS.items():
        group = parser.add_argument_group(title)
        for name, field in section.model_fields.items():
            if name in _SETTINGS[command]:
                _add_setting(group, command, name, field)
    arguments = parser.parse_args(words)
    known = {field.alias or name for name, field in Settings.model_fields.items()}
    flags = {name: value for name, value in vars(arguments).items() if name in known}
    return load_settings(arguments.config, os.environ, flags), arguments
