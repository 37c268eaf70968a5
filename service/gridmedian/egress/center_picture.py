"""Pictures of k-median: the cells by their center, each center's path, and where the centers are now."""

import os
from collections import defaultdict, deque
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gridmedian.egress.escaping import plain
from gridmedian.egress.picture import Backdrop, Canvas, Picture, check_picture_path, new_figure, save_figure
from gridmedian.egress.tables import Record, window_title
from gridmedian.errors import InputError
from gridmedian.grid.space import FeatureSpace
from gridmedian.job import Job
from gridmedian.kmedian.nearest import CenterMap
from gridmedian.kmedian.result import Result
from gridmedian.stream.engine import Key

_MAX_ENDED_PATHS, _PATH_STEPS = 20, 150
# Ten strong colours and ten of the same hues, without their greys.
_COLOURS = colormaps["tab20"]([*range(0, 14, 2), 16, 18, *range(1, 14, 2), 17, 19])
_CAPTION = (
    "Cells have their nearest center's colour. Numbered: centers, by share. Crosses: strays, maybe beyond the edge."
)


class _Panel:
    """One key's results."""

    def __init__(self) -> None:
        self._paths: dict[int, deque[list[float]]] = defaultdict(lambda: deque(maxlen=_PATH_STEPS))
        self._last: Record = {"centers": [], "strays": []}

    def add(self, record: Record) -> None:
        self._last = record
        for center_id in record["returned"]:
            self._paths[center_id].append([np.nan, np.nan])  # Its line breaks while it is away.
        for center in record["centers"]:
            self._paths[center["id"]].append(self._place(center))

    def _place(self, entry: Record) -> list[float]:
        """One feature is drawn against the window's end."""
        return [*entry["position"].values(), self._last["window_end"]][:2]

    def draw(self, axes: Axes, backdrop: Backdrop, names: tuple[str, ...], space: FeatureSpace) -> None:
        shares = {center["id"]: center["share"] for center in self._last["centers"]}
        longest = sorted(self._paths, key=lambda center_id: -len(self._paths[center_id]))[:_MAX_ENDED_PATHS]
        paths = {center_id: np.array(self._paths[center_id]) for center_id in [*longest, *shares]}
        base = min((np.nanmin(path[:, 1]) for path in paths.values()), default=0)
        canvas = Canvas(axes, backdrop, (*names, "window end"), bool(space.radius), base)
        colours = {center_id: _COLOURS[place % len(_COLOURS)] for place, center_id in enumerate(shares)}
        nearest = CenterMap.of_record(space, self._last).nearest(backdrop.places) if shares else None
        canvas.draw_cells(None if nearest is None else np.array([*colours.values()])[nearest])
        paths = {center_id: canvas.placed(path) for center_id, path in paths.items()}
        for center_id, path in paths.items():
            _draw_path(axes, path, colours.get(center_id, "grey"), shares.get(center_id), bool(space.radius))
            if center_id in shares:
                axes.annotate(
                    str(center_id), path[-1], xytext=(7, 7), textcoords="offset points", weight="bold", zorder=5
                )
        ends = np.array([paths[center_id][-1] for center_id in shares]).reshape(-1, 2)
        strays = np.array([self._place(stray) for stray in self._last["strays"]]).reshape(-1, 2)
        canvas.frame(np.vstack((ends, *paths.values())) if len(names) == 1 else ends, canvas.placed(strays))


def _draw_path(axes: Axes, path: np.ndarray, colour: Any, share: float | None, is_geo: bool) -> None:
    # A step across the map's edge is left out, or it would streak across the whole picture.
    crossings = np.flatnonzero((np.abs(np.diff(path[:, 0])) > 180) & is_geo) + 1
    axes.plot(*np.insert(path, crossings, np.nan, axis=0).T, color=colour, linewidth=1.2, alpha=0.85)
    size = 14 if share is None else 80 + 700 * share
    axes.scatter(path[-1, 0], path[-1, 1], s=size, color=colour, edgecolors="black", linewidths=0.8, zorder=3)


class CenterPicture(Picture):
    caption = f"The whole stream's cells, the last centers and their recent paths, in grey if ended.\n{_CAPTION}"

    def __init__(self, path: Path, job: Job) -> None:
        super().__init__(path, job)
        self._panels: dict[Key, _Panel] = defaultdict(_Panel)

    def add_results(self, records: list[Record]) -> None:
        for record in records:
            if record["key"] in self._pools and record["centers"]:
                self._panels[record["key"]].add(record)

    def _fill(self, figure: Figure) -> None:
        columns = min(len(self._pools), 2) or 1
        lines = -(-len(self._pools) // columns) or 1
        figure.set_size_inches(12, 1 + 7 * lines / columns**0.5)
        for place, (key, pool) in enumerate(self._pools.items(), 1):
            axes = figure.add_subplot(lines, columns, place)
            self._panels[key].draw(axes, pool.backdrop(), self._names, self._job.space(self._names))
            axes.set_title(plain(key or ""), parse_math=False)


def plot_result(result: Result, path: str | os.PathLike[str] | None) -> Figure:
    space, cells, panel, record = result.space, result.window_cells, _Panel(), result.to_record()
    if space is None or not len(result.centers):
        raise InputError("the result has no centers to draw")
    if path is not None:
        check_picture_path(Path(path))
    backdrop = Backdrop(result.centers, result.weights)
    if cells is not None:
        backdrop = Backdrop(space.restore(cells[:, 1 : 1 + space.d].copy()), cells[:, 0])
    figure = new_figure(f"{result.key or ''}  {window_title(record)}".strip(), _CAPTION)
    figure.set_size_inches(10, 7.5)
    panel.add(record)
    panel.draw(figure.add_subplot(), backdrop, result.features, space)
    if path is not None:
        save_figure(figure, Path(path))
    return figure
