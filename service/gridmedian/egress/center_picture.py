"""A picture of k-median's run: each center's path, and where the centers ended."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gridmedian.egress.escaping import plain
from gridmedian.egress.picture import Canvas, Picture
from gridmedian.egress.tables import Record
from gridmedian.stream.engine import Key

_MAX_ENDED_PATHS, _PATH_STEPS = 20, 150
_COLOURS = colormaps["tab10"]


@dataclass
class _Panel:
    paths: dict[int, deque[list[float]]] = field(
        default_factory=lambda: defaultdict(partial(deque, maxlen=_PATH_STEPS))
    )
    last: Record | None = None


class CenterPicture(Picture):
    caption = (
        "Grey: the whole stream's cells. Lines: each center's recent path. Dots: where it ended.\n"
        "Numbered: the last window's centers, by share. Crosses: its strays, which may lie beyond the edge."
    )

    def __init__(self, path: Path, is_geo: bool) -> None:
        super().__init__(path, is_geo)
        self._panels: dict[Key, _Panel] = defaultdict(_Panel)

    def add_results(self, records: list[Record]) -> None:
        for record in records:
            if record["key"] in self._backdrops and record["centers"]:
                panel = self._panels[record["key"]]
                panel.last = record
                for center_id in record["returned"]:
                    panel.paths[center_id].append([np.nan, np.nan])  # Its line breaks while it is away.
                for center in record["centers"]:
                    panel.paths[center["id"]].append(self._place(center, record))

    def _place(self, entry: Record, record: Record) -> list[float]:
        """One feature is drawn against the window's end."""
        return [*(entry["position"][name] for name in self._names[:2]), record["window_end"]][:2]

    def _fill(self, figure: Figure) -> None:
        columns = min(len(self._backdrops), 2) or 1
        lines = -(-len(self._backdrops) // columns) or 1
        figure.set_size_inches(12, 1 + 6 * lines / columns**0.5)
        for place, key in enumerate(self._backdrops, 1):
            axes = figure.add_subplot(lines, columns, place)
            self._draw(axes, key)
            axes.set_title(plain(key or ""), parse_math=False)

    def _draw(self, axes: Axes, key: Key) -> None:
        panel = self._panels[key]
        shares = {center["id"]: center["share"] for center in panel.last["centers"]} if panel.last else {}
        longest = sorted(panel.paths, key=lambda center_id: -len(panel.paths[center_id]))[:_MAX_ENDED_PATHS]
        paths = {center_id: np.array(panel.paths[center_id]) for center_id in [*longest, *shares]}
        strays = np.array([self._place(stray, panel.last) for stray in panel.last["strays"]] if panel.last else [])
        base = min((path[0, 1] for path in paths.values()), default=0) if len(self._names) == 1 else 0
        canvas = Canvas(axes, self._backdrops[key], (*self._names, "window end"), self._is_geo, base)
        paths = {center_id: canvas.placed(path) for center_id, path in paths.items()}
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
        marks = np.vstack((ends, *paths.values())) if len(self._names) == 1 else ends
        canvas.frame(marks, canvas.placed(strays.reshape(-1, 2)))
