"""Coastlines for a stretch of the map, from GSHHG (Wessel and Smith) as the basemap-data packages hold it."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from gridmedian.arrays import Floats

# Finest first, each with the height in degrees of the largest view that needs it. The `maps` extra has the first two.
_RESOLUTIONS = {"f": 1.0, "h": 5.0, "i": 30.0, "l": 100.0, "c": np.inf}
# In a view that is smaller than this, their errors would mislead.
_SMALLEST_VIEW = {"h": 0.02, "i": 0.1}
_LAND, _LAKE, _ANTARCTICA = 1, 2, 5
# The area in km² below which an island or lake is left out, for each square degree in view.
_LEAST_AREA = 0.05


def coastlines(west: float, south: float, east: float, north: float) -> list[Floats]:
    """Lines of (longitude, latitude). The view may lie anywhere in longitude, and up to 360 degrees wide."""
    size = max(north - south, (east - west) / 2)
    resolution = next(name for name, largest in _RESOLUTIONS.items() if size <= largest and _find(f"gshhs_{name}.dat"))
    if size < _SMALLEST_VIEW.get(resolution, 0):
        return []
    (kinds, areas, counts, souths, norths, offsets), points = _read(resolution)
    is_wanted = np.isin(kinds, (_LAND, _LAKE, _ANTARCTICA)) & (norths >= south) & (souths <= north)
    middle, margin, lines = (west + east) / 2, size / 10, []
    for shape in np.flatnonzero(is_wanted & (areas >= _LEAST_AREA * size**2)):
        first = int(offsets[shape]) // points.strides[0]
        line = np.array(points[first : first + int(counts[shape])], float)
        # Large shapes are cut in two along a meridian, which is no coast.
        is_cut = np.isin(line[:, 0], (-180, 0, 180)) | (line[:, 1] <= -90)
        line[:, 0] = (line[:, 0] - middle + 180) % 360 + middle - 180
        is_seen = (np.abs(line[:, 0] - middle) <= (east - west) / 2 + margin) & (
            np.abs(line[:, 1] - (south + north) / 2) <= (north - south) / 2 + margin
        )
        if is_seen.any():
            is_drawn = (is_seen[1:] | is_seen[:-1]) & ~(is_cut[1:] & is_cut[:-1]) & (np.abs(np.diff(line[:, 0])) < 180)
            edges = np.flatnonzero(np.diff(is_drawn, prepend=False, append=False))
            lines += [line[start : stop + 1] for start, stop in edges.reshape(-1, 2)]
    return lines


def _find(name: str) -> Path | None:
    package = find_spec("mpl_toolkits.basemap_data")
    folders = package.submodule_search_locations or [] if package else []
    return next((path for folder in folders if (path := Path(folder, name)).exists()), None)


@cache
def _read(resolution: str) -> tuple[Floats, np.ndarray]:
    """The index, with a column for each shape, and all their points."""
    index, points = _find(f"gshhsmeta_{resolution}.dat"), _find(f"gshhs_{resolution}.dat")
    assert index and points
    return np.loadtxt(index, usecols=range(6), unpack=True), np.memmap(points, "<f4", "r").reshape(-1, 2)
