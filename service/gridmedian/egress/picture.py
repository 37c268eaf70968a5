"""What all pictures of a run share: a panel for each key, with the stream's cells, and coastlines on a map."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from gridmedian.arrays import Floats
from gridmedian.batch import Batch
from gridmedian.egress.coast import coastlines
from gridmedian.egress.escaping import plain
from gridmedian.egress.tables import Record
from gridmedian.errors import SettingsError
from gridmedian.grid.cells import MAX_HALVINGS, NO_FINER, pack, pool
from gridmedian.job import Job
from gridmedian.kmedian.samples import usual_range
from gridmedian.stream.checks import check
from gridmedian.stream.engine import Key
from gridmedian.stream.grouping import group_by_key

MAX_PANELS = 6
_CELLS = 8000
_TRIMMED, _MARGIN = 0.002, 0.08
_LEAST_DEGREES, _LEAST_COSINE, _WIDEST_MAP = 0.002, 0.3, 2.0
_COAST = "#33475b"


class Backdrop(NamedTuple):
    """One key's cells."""

    places: Floats
    """(n, d), by feature."""
    weights: Floats


class _Pool:
    def __init__(self, d: int) -> None:
        self._cells, self._span = np.empty((0, 2 + 2 * d)), np.zeros(d)

    def add(self, rows: Floats) -> None:
        d, self._span = len(self._span), np.maximum(self._span, usual_range(rows)[1])
        lattice = np.zeros(d), np.where(self._span > 0, self._span, 1.0), np.arange(d)
        self._cells, _ = pool(self._cells, rows, *lattice, 16, d * MAX_HALVINGS, NO_FINER, _CELLS)

    def backdrop(self) -> Backdrop:
        return Backdrop(self._cells[:, 1 : 1 + len(self._span)].copy(), self._cells[:, 0])


class Picture(ABC):
    caption: str

    def __init__(self, path: Path, job: Job) -> None:
        check_picture_path(path)
        self._path, self._job = path, job
        self._pools: dict[Key, _Pool] = {}
        self._names: tuple[str, ...] = ()

    def add_tuples(self, batch: Batch) -> Batch:
        """Returns the batch, to pass it on."""
        self._names, valid = batch.names, check(batch, self._job.limits(batch.names), False, [])
        for key, chosen in group_by_key(valid, 0, len(valid)):
            if len(chosen) and (key in self._pools or len(self._pools) < MAX_PANELS):
                rows = pack(valid.points, np.empty(0), np.empty(0, np.int64), chosen, 0)
                self._pools.setdefault(key, _Pool(len(batch.names))).add(rows)
        return batch

    @abstractmethod
    def add_results(self, records: list[Record]) -> None: ...

    @abstractmethod
    def _fill(self, figure: Figure) -> None: ...

    def save(self, title: str) -> None:
        figure = new_figure(title, self.caption)
        self._fill(figure)
        save_figure(figure, self._path)


def check_picture_path(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg") or not path.parent.is_dir():
        raise SettingsError(f"cannot draw to {path}: name a .png, .svg, .pdf or .jpg in a folder that exists")


def new_figure(title: str, caption: str) -> Figure:
    figure = Figure(layout="constrained")
    figure.suptitle(plain(title), parse_math=False)
    figure.supxlabel(caption, fontsize=9)
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    try:
        figure.savefig(path, dpi=120)
    except OSError as error:
        raise SettingsError(f"cannot write {path}: {error.strerror}") from None


class Canvas:
    """Axes for the first two features of a key's cells. On a map, longitude goes across."""

    def __init__(self, axes: Axes, backdrop: Backdrop, names: tuple[str, ...], is_geo: bool, base: float = 0.0) -> None:
        """The cells of a single feature lie at the height `base`, and the second of `names` is that axis."""
        self._axes, self._weights = axes, backdrop.weights
        cells = np.column_stack((backdrop.places, np.full(len(self._weights), base)))[:, :2]
        self._seam = _emptiest_longitude(cells[:, 1], self._weights) if is_geo else None
        self._cells = self.placed(cells)
        axes.set_xlabel(plain(names[1] if is_geo else names[0]), parse_math=False)
        axes.set_ylabel(plain(names[0] if is_geo else names[1]), parse_math=False)

    def placed(self, points: Floats) -> Floats:
        """From (n, 2) features to the axes' own coordinates."""
        if self._seam is None:
            return points
        return np.column_stack(((points[:, 1] - self._seam) % 360 + self._seam, points[:, 0]))

    def draw_cells(self, colours: Floats | None = None) -> None:
        """Grey, or each in its own (n, 4) colour. Heavier cells are darker."""
        cells, order = self._cells, np.argsort(self._weights)
        shade = np.log2(1 + self._weights / np.median(self._weights))
        colours = np.tile(to_rgba("dimgrey"), (len(cells), 1)) if colours is None else colours.copy()
        colours[:, 3] = 0.18 + 0.6 * shade / shade.max()
        self._axes.scatter(cells[order, 0], cells[order, 1], s=9, c=colours[order], linewidths=0)

    def frame(self, marks: Floats, strays: Floats) -> None:
        """The axes hold nearly all the weight and every mark. A stray beyond them is shown at their edge."""
        axes, cells, weights = self._axes, self._cells, self._weights
        is_usual = weights > 0
        if len(strays):  # A code may have more weight than is trimmed.
            distances = np.abs(cells[:, None] - np.vstack((strays, marks))).sum(axis=2)
            is_usual &= np.nanargmin(distances, axis=1) >= len(strays)
        corners = marks
        if is_usual.any():
            shares = [_TRIMMED, 1 - _TRIMMED]
            ends = np.quantile(cells[is_usual], shares, axis=0, weights=weights[is_usual], method="inverted_cdf")
            corners = np.vstack((ends, marks))
        low, high = np.nanmin(corners, axis=0), np.nanmax(corners, axis=0)
        axes.scatter(*np.clip(strays, low, high).T, marker="x", color="black", zorder=4)
        if self._seam is None:
            axes.dataLim.set_points(np.array([low, high]))
            axes.margins(_MARGIN)
        else:
            self._make_map(low, high)

    def _make_map(self, low: Floats, high: Floats) -> None:
        """At least as large as this box, with true shapes in its middle."""
        axes, middle = self._axes, (low + high) / 2
        stretch = 1 / max(np.cos(np.radians(middle[1])), _LEAST_COSINE)
        width, height = np.maximum((high - low) * (1 + 2 * _MARGIN), _LEAST_DEGREES)
        width, height = min(max(width, height * stretch), 360), max(height, width / stretch / _WIDEST_MAP)
        west, east = middle[0] - width / 2, middle[0] + width / 2
        south, north = max(middle[1] - height / 2, -90), min(middle[1] + height / 2, 90)
        axes.add_collection(
            LineCollection(coastlines(west, south, east, north), color=_COAST, linewidths=0.6, zorder=2)
        )
        axes.set(xlim=(west, east), ylim=(south, north), aspect=stretch)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda longitude, _: f"{(longitude + 180) % 360 - 180:g}"))
        axes.xaxis.set_major_locator(MaxNLocator(steps=[1, 2, 3, 6, 10]))


def _emptiest_longitude(longitudes: Floats, weights: Floats) -> float:
    """Where the map is cut: in the middle of the emptiest 30 degrees."""
    counts = np.bincount((longitudes % 360).astype(int) % 360, weights, 360)
    nearby = np.convolve(np.tile(counts, 3), np.ones(31), "same")[360:720]
    return float(np.argmin(nearby))
