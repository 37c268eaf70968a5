"""Results as tables for a terminal."""

import math
from collections.abc import Sequence
from typing import Any

from gridmedian.egress.escaping import plain
from gridmedian.kmedian.proof import certified_ratio
from gridmedian.spans import format_length, format_time
from gridmedian.zones import local_time

Record = dict[str, Any]
_MAX_COLUMNS = 8
_MAX_ENTRIES = 20
# A looser bound says more about the proof than about the centers.
_TELLING_RATIO = 4


def engine_of(record: Record) -> str | None:
    """Which engine published it, if any."""
    marks = {"kmedian": "centers", "subspace": "clusters", "hotspots": "patches"}
    return next((engine for engine, field in marks.items() if field in record), None)


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]], left: int = -1) -> list[str]:
    """Right-aligned, but for column `left`."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    widths[left] *= left < 0
    return ["  " + "  ".join(map(str.rjust, row, widths)) for row in (header, *rows)]


def format_record(record: Record, zone: str | None = None) -> str:
    """Times are on the clocks of `zone`, or else in UTC."""
    key = "" if record["key"] is None else f"{plain(record['key'])}  "
    if engine_of(record) == "hotspots":
        return _hotspot(record, key, zone)
    title, lines = _kmedian(record, zone) if engine_of(record) == "kmedian" else _subspace(record)
    return "\n".join([f"{key}{title}{'' if record['final'] else '  (not final)'}", *lines, ""])


def window_title(record: Record, zone: str | None = None) -> str:
    start, end = record["window_start"], record["window_end"]
    if record["window_unit"] == "tuples":
        return f"tuples {start:,} to {start + record['count']:,}"
    return f"{format_time(local_time(start, zone))} to {format_time(local_time(end, zone))} {zone or ''}".rstrip()


def _kmedian(record: Record, zone: str | None) -> tuple[str, list[str]]:
    title = window_title(record, zone)
    ended = f"; ended: {', '.join(map(str, record['ended']))}" if record["ended"] else ""
    if not record["centers"]:
        return title, [f"  {_counted(record['count'], 'tuple')}, no centers{ended}"]
    grid = f"{_counted(record['cells'], 'cell')}, ω = {record['omega']:,}{' (capped)' if record['capped'] else ''}"
    summary = f"  {_counted(record['count'], 'tuple')} in {grid}; cost {number(record['cost'])}{_proof(record)}"
    summary += _change(record) + ended
    features = list(record["centers"][0]["position"])
    shown, more = features[:_MAX_COLUMNS], ["…"] * (len(features) > _MAX_COLUMNS)

    def place(entry: Record) -> list[str]:
        return [*(f"{entry['position'][name]:.{_digits(record, name)}g}" for name in shown), *more]

    rows = [
        [
            _id(center["id"], record),
            *place(center),
            f"{center['share']:.1%}",
            number(center["radius"]),
            number(center["radius_p90"]),
        ]
        for center in record["centers"]
    ]
    rows += [
        [_counted(stray["count"], "stray"), *place(stray), f"{stray['share']:.1%}", "", ""]
        for stray in record["strays"]
    ]
    shares = ["cost from", *(f"{record['cost_shares'][name]:.0%}" for name in shown), *more, "", "", ""]
    lines = table(["id", *map(plain, shown), *more, "share", "radius", "p90"], [*rows, shares])
    return title, [summary, *(line.rstrip() for line in lines)]


def _proof(record: Record) -> str:
    ratio = certified_ratio(record["cost_upper"], record["optimum_lower"], record["optimum_lower_sampled"])
    if not ratio or ratio > _TELLING_RATIO:
        return ""
    how = " (by a sample)" if record["optimum_lower_sampled"] else ""
    # Rounded up, so that the claim stays true.
    return f", at most {math.ceil(ratio * 100) / 100:g}× the best possible{how}"


def _id(center_id: int, record: Record) -> str:
    if center_id in record["returned"]:
        return f"back {center_id}"
    return f"new {center_id}" if center_id in record["appeared"] else str(center_id)


def _change(record: Record) -> str:
    holdout = "" if record["holdout_cost"] is None else f"; holdout {number(record['holdout_cost'])}"
    return f"{holdout}; {record['shift']:.1%} shifted" if record["shift"] else holdout


def _digits(record: Record, name: str) -> int:
    """Enough to tell the centers apart, also at 1e9 ± 1."""
    values = [center["position"][name] for center in record["centers"]]
    spread = max(values) - min(values)
    return min(max(6, 3 + math.ceil(math.log10(max(map(abs, values)) / spread))), 17) if spread else 6


def _subspace(record: Record) -> tuple[str, list[str]]:
    clusters, emerging = record["clusters"], record["emerging"]
    budget = ", at the memory budget" * record["budget_reached"] + ", warming up" * record["warming_up"]
    title = f"after {record['rows']:,} rows: {_counted(len(clusters), 'cluster')}, {len(emerging)} emerging{budget}"
    rows = [[str(entry["id"]), *_subspace_cells(entry)] for entry in clusters[:_MAX_ENTRIES]]
    rows += [[f"in {entry['expected_in']:,.0f} rows", *_subspace_cells(entry)] for entry in emerging[:_MAX_ENTRIES]]
    hidden = len(clusters) + len(emerging) - len(rows)
    lines = table(["id", "support", "lift", "ranges"], rows, left=3) if rows else []
    return title, lines + [f"  and {hidden} more, which --json shows"] * (hidden > 0)


def _subspace_cells(entry: Record) -> list[str]:
    ranges = ", ".join(f"{plain(name)} {low:.6g} to {high:.6g}" for name, (low, high) in entry["ranges"].items())
    return [f"{entry['support']:.2%}", "" if entry["lift"] is None else f"{entry['lift']:.3g}", ranges]


def _hotspot(record: Record, key: str, zone: str | None) -> str:
    """One line."""
    moment = f"{format_time(local_time(record['time'], zone) // 1000 * 1000):19}"
    place = ", ".join(f"{plain(name)} {value:.7g}" for name, value in record["position"].items())
    if record["event"] != "ended":
        news = f"{number(record['count'])} within {number(record['radius'])}, against {record['expected']:.3g} expected"
    elif record["merged_into"] is None:
        news = f"after {format_length(max(record['time'] - record['started'], 0))}"
    else:
        news = f"joined spot {record['merged_into']}"
    line = f"{moment}  {key}spot {record['id']} {record['event']:7}  {place}: {news}"
    return line if record["final"] else f"{line}  (not final)"
