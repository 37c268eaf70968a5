"""A picture of a run: the stream's cells, each center's path, and where the centers ended."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from gridmedian.arrays import Floats
from gridmedian.batch import Batch
from gridmedian.egress.escaping import plain
from gridmedian.egress.tables import Record
from gridmedian.errors import SettingsError
from gridmedian.grid.cells import MAX_HALVINGS, NO_FINER, pack, pool
from gridmedian.kmedian.samples import usual_range
from gridmedian.stream.checks import check, value_limits
from gridmedian.stream.engine import Key
from gridmedian.stream.grouping import group_by_key

MAX_PANELS = 6
_CELLS = 8000
_MAX_ENDED_PATHS, _PATH_STEPS = 20, 150
_TRIMMED = 0.002
_COLOURS = colormaps["tab10"]


@dataclass
class _Panel:
    """One key, in its first two features."""

    cells: Floats = field(default_factory=lambda: np.empty((0, 6)))
    span: Floats = field(default_factory=lambda: np.zeros(2))
    paths: dict[int, deque[list[float]]] = field(
        default_factory=lambda: defaultdict(partial(deque, maxlen=_PATH_STEPS))
    )
    last: Record | None = None


class Picture:
    def __init__(self, path: Path, is_geo: bool) -> None:
        if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg") or not path.parent.is_dir():
            raise SettingsError(f"cannot draw to {path}: name a .png, .svg, .pdf or .jpg in a folder that exists")
        self._path, self._is_geo = path, is_geo
        self._panels: dict[Key, _Panel] = {}
        self._names: tuple[str, ...] = ()

    def add_tuples(self, batch: Batch) -> Batch:
        """Returns the batch, to pass it on."""
        self._names, valid = (
            batch.names,
            check(batch, value_limits([None] * len(batch.names), self._is_geo), False, []),
        )
        points = np.zeros((len(valid), 2))
        points[:, : len(self._names)] = valid.points[:, :2]
        for key, chosen in group_by_key(valid, 0, len(valid)):
            if len(chosen) and (key in self._panels or len(self._panels) < MAX_PANELS):
                panel = self._panels.setdefault(key, _Panel())
                rows = pack(points, np.empty(0), np.empty(0, np.int64), chosen, 0)
                panel.span = np.maximum(panel.span, usual_range(rows)[1])
                lattice = np.zeros(2), np.where(panel.span > 0, panel.span, 1.0), np.arange(2)
                panel.cells, _ = pool(panel.cells, rows, *lattice, 16, 2 * MAX_HALVINGS, NO_FINER, _CELLS)
        return batch

    def add_results(self, records: list[Record]) -> None:
        for record in records:
            if (panel := self._panels.get(record["key"])) and record["centers"]:
                panel.last = record
                for center_id in record["returned"]:
                    panel.paths[center_id].append([np.nan, np.nan])  # Its line breaks while it is away.
                for center in record["centers"]:
                    panel.paths[center["id"]].append(self._place(center, record))

    def _place(self, entry: Record, record: Record) -> list[float]:
        """One feature is drawn against the window's end."""
        return [*(entry["position"][name] for name in self._names[:2]), record["window_end"]][:2]

    def save(self, title: str) -> None:
        columns = min(len(self._panels), 2) or 1
        lines = -(-len(self._panels) // columns) or 1
        figure = Figure(figsize=(12, 1 + 6 * lines / columns**0.5), layout="constrained")
        figure.suptitle(plain(title), parse_math=False)
        for place, (key, panel) in enumerate(self._panels.items(), 1):
            axes = figure.add_subplot(lines, columns, place)
            self._draw(axes, panel)
            axes.set_title(plain(key or ""), parse_math=False)
        figure.supxlabel(
            "Grey: the whole stream's cells. Lines: each center's recent path. Dots: where it ended.\n"
            "Numbered: the last window's centers, by share. Crosses: its strays, which may lie beyond the edge.",
            fontsize=9,
        )
        try:
            figure.savefig(self._path, dpi=120)
        except OSError as error:
            raise SettingsError(f"cannot write {self._path}: {error.strerror}") from None

    def _draw(self, axes: Axes, panel: _Panel) -> None:
        cells, weights = panel.cells[:, 1:3].copy(), panel.cells[:, 0]
        shares = {center["id"]: center["share"] for center in panel.last["centers"]} if panel.last else {}
        longest = sorted(panel.paths, key=lambda center_id: -len(panel.paths[center_id]))[:_MAX_ENDED_PATHS]
        paths = {center_id: np.array(panel.paths[center_id]) for center_id in [*longest, *shares]}
        strays = np.array([self._place(stray, panel.last) for stray in panel.last["strays"]] if panel.last else [])
        strays = strays.reshape(-1, 2)
        if self._is_geo:
            seam = _emptiest_longitude(cells[:, 1], weights)
            cells, paths = (_as_map(cells, seam), {center_id: _as_map(path, seam) for center_id, path in paths.items()})
            strays = _as_map(strays, seam)
            axes.xaxis.set_major_formatter(FuncFormatter(lambda longitude, _: f"{(longitude + 180) % 360 - 180:g}"))
            axes.xaxis.set_major_locator(MaxNLocator(steps=[1, 2, 3, 6, 10]))
            axes.set_aspect(1 / max(np.cos(np.radians(np.average(cells[:, 1], weights=weights))), 0.3), "datalim")
        elif len(self._names) == 1 and paths:
            cells[:, 1] = min(path[0, 1] for path in paths.values())
        order, shade = np.argsort(weights), np.log2(1 + weights)
        greys = colormaps["Greys"](0.2 + 0.45 * shade[order] / shade.max())
        axes.scatter(cells[order, 0], cells[order, 1], s=8, c=greys, marker="s", linewidths=0)
        for center_id, path in paths.items():
            colour = _COLOURS((center_id % 9 + 8) % 10)  # all but the grey
            # A step across the map's edge is left out, or it would streak across the whole picture.
            crossings = np.flatnonzero((np.abs(np.diff(path[:, 0])) > 180) & self._is_geo) + 1
            axes.plot(*np.insert(path, crossings, np.nan, axis=0).T, color=colour, linewidth=1.2, alpha=0.85)
            size = 80 + 700 * shares[center_id] if center_id in shares else 14
            axes.scatter(path[-1, 0], path[-1, 1], s=size, color=colour, edgecolors="white", zorder=3)
            if center_id in shares:
                axes.annotate(str(center_id), path[-1], xytext=(7, 7), textcoords="offset points", weight="bold")
        ends = np.array([paths[center_id][-1] for center_id in shares]).reshape(-1, 2)
        _frame(axes, cells, weights, np.vstack((ends, *paths.values())) if len(self._names) == 1 else ends, strays)
        names = self._names[::-1] if self._is_geo else (*self._names, "window end")
        axes.set_xlabel(plain(names[0]), parse_math=False)
        axes.set_ylabel(plain(names[1]), parse_math=False)


def _frame(axes: Axes, cells: Floats, weights: Floats, centers: Floats, strays: Floats) -> None:
    """The axes hold nearly all the weight and every center. A stray beyond them is marked at their edge."""
    is_usual = weights > 0
    if len(strays):  # A code may have more weight than is trimmed.
        distances = np.abs(cells[:, None] - np.vstack((strays, centers))).sum(axis=2)
        is_usual = np.nanargmin(distances, axis=1) >= len(strays)
    ends = np.quantile(
        cells[is_usual], [_TRIMMED, 1 - _TRIMMED], axis=0, weights=weights[is_usual], method="inverted_cdf"
    )
    corners = np.vstack((ends, centers))
    low, high = np.nanmin(corners, axis=0), np.nanmax(corners, axis=0)
    axes.dataLim.set_points(np.array([low, high]))
    axes.margins(0.08)
    axes.scatter(*np.clip(strays, low, high).T, marker="x", color="black", zorder=4)


def _emptiest_longitude(longitudes: Floats, weights: Floats) -> float:
    """Where the map is cut: in the middle of the emptiest 30 degrees."""
    counts = np.bincount((longitudes % 360).astype(int) % 360, weights, 360)
    nearby = np.convolve(np.tile(counts, 3), np.ones(31), "same")[360:720]
    return float(np.argmin(nearby))


def _as_map(degrees: Floats, seam: float) -> Floats:
    return np.column_stack(((degrees[:, 1] - seam) % 360 + seam, degrees[:, 0]))
