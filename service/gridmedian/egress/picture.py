"""What all pictures of a run share: a panel for each key, with the stream's cells in grey."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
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
_TRIMMED = 0.002


@dataclass
class Backdrop:
    """One key, in its first two features."""

    cells: Floats = field(default_factory=lambda: np.empty((0, 6)))
    span: Floats = field(default_factory=lambda: np.zeros(2))


class Picture(ABC):
    caption: str

    def __init__(self, path: Path, is_geo: bool) -> None:
        if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg") or not path.parent.is_dir():
            raise SettingsError(f"cannot draw to {path}: name a .png, .svg, .pdf or .jpg in a folder that exists")
        self._path, self._is_geo = path, is_geo
        self._backdrops: dict[Key, Backdrop] = {}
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
            if len(chosen) and (key in self._backdrops or len(self._backdrops) < MAX_PANELS):
                backdrop = self._backdrops.setdefault(key, Backdrop())
                rows = pack(points, np.empty(0), np.empty(0, np.int64), chosen, 0)
                backdrop.span = np.maximum(backdrop.span, usual_range(rows)[1])
                lattice = np.zeros(2), np.where(backdrop.span > 0, backdrop.span, 1.0), np.arange(2)
                backdrop.cells, _ = pool(backdrop.cells, rows, *lattice, 16, 2 * MAX_HALVINGS, NO_FINER, _CELLS)
        return batch

    @abstractmethod
    def add_results(self, records: list[Record]) -> None: ...

    @abstractmethod
    def _fill(self, figure: Figure) -> None: ...

    def save(self, title: str) -> None:
        figure = Figure(layout="constrained")
        figure.suptitle(plain(title), parse_math=False)
        self._fill(figure)
        figure.supxlabel(self.caption, fontsize=9)
        try:
            figure.savefig(self._path, dpi=120)
        except OSError as error:
            raise SettingsError(f"cannot write {self._path}: {error.strerror}") from None


class Canvas:
    """Axes with a key's cells on them. On a map, longitude goes across."""

    def __init__(self, axes: Axes, backdrop: Backdrop, names: tuple[str, ...], is_geo: bool, base: float = 0.0) -> None:
        """The cells of a single feature lie at the height `base`."""
        cells, self._weights = backdrop.cells[:, 1:3].copy(), backdrop.cells[:, 0]
        self._axes, self._seam = axes, _emptiest_longitude(cells[:, 1], self._weights) if is_geo else None
        self._cells = cells = self.placed(cells)
        if is_geo:
            axes.xaxis.set_major_formatter(FuncFormatter(lambda longitude, _: f"{(longitude + 180) % 360 - 180:g}"))
            axes.xaxis.set_major_locator(MaxNLocator(steps=[1, 2, 3, 6, 10]))
            axes.set_aspect(1 / max(np.cos(np.radians(np.average(cells[:, 1], weights=self._weights))), 0.3), "datalim")
        cells[:, 1] += base
        order, shade = np.argsort(self._weights), np.log2(1 + self._weights)
        greys = colormaps["Greys"](0.2 + 0.45 * shade[order] / shade.max())
        axes.scatter(cells[order, 0], cells[order, 1], s=8, c=greys, marker="s", linewidths=0)
        axes.set_xlabel(plain(names[1] if is_geo else names[0]), parse_math=False)
        axes.set_ylabel(plain(names[0] if is_geo else names[1]), parse_math=False)

    def placed(self, points: Floats) -> Floats:
        """From (n, 2) features to the axes' own coordinates."""
        if self._seam is None:
            return points
        return np.column_stack(((points[:, 1] - self._seam) % 360 + self._seam, points[:, 0]))

    def frame(self, marks: Floats, strays: Floats) -> None:
        """The axes hold nearly all the weight and every mark. A stray beyond them is shown at their edge."""
        axes, cells, weights = self._axes, self._cells, self._weights
        is_usual = weights > 0
        if len(strays):  # A code may have more weight than is trimmed.
            distances = np.abs(cells[:, None] - np.vstack((strays, marks))).sum(axis=2)
            is_usual = np.nanargmin(distances, axis=1) >= len(strays)
        ends = np.quantile(
            cells[is_usual], [_TRIMMED, 1 - _TRIMMED], axis=0, weights=weights[is_usual], method="inverted_cdf"
        )
        corners = np.vstack((ends, marks))
        low, high = np.nanmin(corners, axis=0), np.nanmax(corners, axis=0)
        axes.dataLim.set_points(np.array([low, high]))
        axes.margins(0.08)
        axes.scatter(*np.clip(strays, low, high).T, marker="x", color="black", zorder=4)


def _emptiest_longitude(longitudes: Floats, weights: Floats) -> float:
    """Where the map is cut: in the middle of the emptiest 30 degrees."""
    counts = np.bincount((longitudes % 360).astype(int) % 360, weights, 360)
    nearby = np.convolve(np.tile(counts, 3), np.ones(31), "same")[360:720]
    return float(np.argmin(nearby))
