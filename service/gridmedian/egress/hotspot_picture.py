"""A picture of a run's hot spots: where each was at its peak, and when."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure

from gridmedian.egress.escaping import plain
from gridmedian.egress.picture import Canvas, Picture
from gridmedian.egress.tables import Record
from gridmedian.job import Job
from gridmedian.stream.engine import Key

_MOST_SPOTS, _MOST_NUMBERED = 500, 12
# As a share of the spread of all the spots.
_ROOM_FOR_A_NUMBER = 0.05


@dataclass
class _Life:
    peak: Record
    last_time: int

    @property
    def excess(self) -> float:
        return float(self.peak["count"] - self.peak["expected"])


class HotspotPicture(Picture):
    caption = (
        "Grey: the whole stream's cells. Circles: each spot at its peak, sized by count and coloured by time.\n"
        "Dots: the patches of the largest spots, which are numbered."
    )

    def __init__(self, path: Path, job: Job) -> None:
        super().__init__(path, job)
        self._lives: dict[Key, dict[int, _Life]] = defaultdict(dict)

    def add_results(self, records: list[Record]) -> None:
        for record in records:
            if record["key"] not in self._pools:
                continue
            lives = self._lives[record["key"]]
            life = lives.setdefault(record["id"], _Life(record, record["time"]))
            life.peak, life.last_time = max(life.peak, record, key=lambda own: own["count"]), record["time"]
            if len(lives) > 2 * _MOST_SPOTS:
                self._lives[record["key"]] = {life.peak["id"]: life for life in self._largest(record["key"])}

    def _largest(self, key: Key) -> list[_Life]:
        return sorted(self._lives[key].values(), key=lambda life: -life.excess)[:_MOST_SPOTS]

    def _fill(self, figure: Figure) -> None:
        lines = len(self._pools) or 1
        figure.set_size_inches(14, 1 + 6.5 * lines**0.75)
        for key, (where, when) in zip(self._pools, figure.subplots(lines, 2, squeeze=False), strict=False):
            lives = self._largest(key)
            where.set_title(plain(key or ""), parse_math=False)
            starts = np.array([life.peak["started"] for life in lives])
            colours = list(colormaps["plasma"](0.85 * (starts - starts.min()) / (np.ptp(starts) or 1))) if lives else []
            self._draw_places(where, key, lives, colours)
            _draw_times(when, lives, colours)

    def _draw_places(self, axes: Axes, key: Key, lives: list[_Life], colours: list[Any]) -> None:
        canvas = Canvas(axes, self._pools[key].backdrop(), (*self._names, "count"), bool(self._job.stream.geo))
        canvas.draw_cells()

        def placed(entries: list[Record]) -> np.ndarray:
            """One feature is drawn against the count."""
            points = [[*entry["position"].values(), entry["count"]][:2] for entry in entries]
            return canvas.placed(np.array(points).reshape(-1, 2))

        places, counts = placed([life.peak for life in lives]), np.array([life.peak["count"] for life in lives])
        sizes = 15 + 600 * (counts / counts.max(initial=0)) ** 0.75
        axes.scatter(
            places[:, 0], places[:, 1], s=sizes, facecolors="none", edgecolors=colours, linewidths=1.3, zorder=3
        )
        for life, colour in zip(lives[:_MOST_NUMBERED], colours, strict=False):
            patches = placed(life.peak["patches"])
            axes.scatter(patches[:, 0], patches[:, 1], s=9, color=colour, zorder=4)
        _number(axes, lives, places)
        canvas.frame(places, np.empty((0, 2)))


def _draw_times(axes: Axes, lives: list[_Life], colours: list[Any]) -> None:
    if not lives:
        axes.text(0.5, 0.5, "No hot spots", horizontalalignment="center")
        axes.set_axis_off()
        return
    spans = np.array([(life.peak["started"], life.last_time) for life in lives]).astype("datetime64[ms]")
    counts = [life.peak["count"] for life in lives]
    axes.hlines(counts, spans[:, 0], spans[:, 1], colors=colours)
    axes.scatter(spans[:, 0], counts, s=14, c=colours)
    _number(axes, lives, np.column_stack((date2num(spans[:, 0]), counts)))  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator := AutoDateLocator())  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    axes.set(yscale="log", xlabel="from start to end, in UTC", ylabel="count at its peak")


def _number(axes: Axes, lives: list[_Life], places: np.ndarray) -> None:
    """The largest spots, but for those whose numbers would overlap."""
    for index, life in enumerate(lives[:_MOST_NUMBERED]):
        is_near = np.abs(places[:index] - places[index]) <= _ROOM_FOR_A_NUMBER * np.ptp(places, axis=0)
        if not is_near.all(axis=1).any():
            axes.annotate(str(life.peak["id"]), places[index], xytext=(7, 7), textcoords="offset points", weight="bold")
