"""The arrays, lists and data frames that the library is given, as a table."""

import sys
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gridmedian.arrays import Floats, Ints, for_kernels
from gridmedian.errors import InputError
from gridmedian.ingest import table as cell
from gridmedian.ingest.layout import Layout, Role, Slot, split_index
from gridmedian.ingest.objects import column_of
from gridmedian.ingest.schema import LEAD
from gridmedian.ingest.table import ABSENT, Column, Table, listing

_STAMPS = {"D": cell.LOCAL_DAYS, "ms": cell.LOCAL_MILLIS, "us": cell.LOCAL_MICROS, "ns": cell.LOCAL_NANOS}
_ARRAYS = (list, tuple, np.ndarray)
_ARGUMENTS = {Role.TIME: "time", Role.WEIGHT: "weight", Role.KEY: "key"}


class Call(NamedTuple):
    """Each of time, weight and key is one value for all points, one for each, or the name of a frame's column."""

    points: Any
    time: Any = None
    weight: Any = None
    key: Any = None
    arrival: Ints | None = None

    @property
    def columns(self) -> dict[str, Any]:
        """A frame's labels, by their text."""
        labels = getattr(self.points, "columns", ())
        if len(columns := {str(label): label for label in labels}) < len(labels):
            raise InputError(f"two columns have the same name, among {listing(map(str, labels))}")
        return columns

    @property
    def rows(self) -> int:
        try:
            return len(self.points)
        except TypeError:
            raise InputError("points must be an array, a list or a data frame, with a row per tuple") from None

    def default_features(self, used: list[str]) -> tuple[str, ...]:
        """A frame's columns that are no times and have no other use, or else x0, x1, ..."""
        if columns := self.columns:
            used = used + [given for given in (self.time, self.weight, self.key) if isinstance(given, str)]
            unused = (name for name in columns if name not in used)
            return tuple(
                name for name in unused if _cells(self.points[columns[name]].head(LEAD)).kinds.max() < cell.MILLIS
            )
        return tuple(f"x{place}" for place in range(_as_rows(self.points, None).shape[1]))

    def parse(self, layout: Layout, first: int) -> Table:
        """`first` is the first tuple's origin."""
        columns = self.columns
        table = Table({}, np.arange(first, first + len(self.points)), arrival=self.arrival)
        if columns:
            own = {slot.path: slot for slot in layout.slots if slot.role not in _ARGUMENTS}
            table.points = (
                None if layout.point else _as_floats(self.points, [columns.get(name) for name in layout.names])
            )
            if absent := layout.first_absent(lambda slot: slot.path not in own or _label(slot, columns) is not None):
                raise InputError(f"there is no column {absent!r} among {listing(columns)}")
        else:
            rows = _as_rows(self.points, len(layout.names))
            table.points = rows if rows.dtype == np.float64 else None
        for slot in layout.slots:
            if slot.role in _ARGUMENTS:
                table.columns[slot] = self._argument(_ARGUMENTS[slot.role], columns)
            elif slot.role is Role.FEATURE and table.points is not None:
                continue
            elif columns:
                table.columns[slot] = self._from_frame(slot, columns)
            elif slot.path in layout.names:
                table.columns[slot] = _cells(rows[:, layout.names.index(slot.path)])
            else:
                raise InputError(f"{slot.path!r} is not among the features, so the points must be a data frame")
        return table

    def _from_frame(self, slot: Slot, columns: dict[str, Any]) -> Column:
        if (name := _label(slot, columns)) is None:
            return Column.absent(len(self.points))
        if name == slot.path:
            return _cells(self.points[columns[name]])
        index, arrays = split_index(slot.path)[1] or 0, self.points[columns[name]].to_list()
        return column_of([one[index] if isinstance(one, _ARRAYS) and len(one) > index else None for one in arrays])

    def _argument(self, name: str, columns: dict[str, Any]) -> Column:
        given, rows = getattr(self, name), len(self.points)
        if isinstance(given, str) and given in columns:
            given = self.points[columns[given]]
        if isinstance(given, str | bytes) or not hasattr(given, "__len__") or getattr(given, "ndim", 1) == 0:
            one = _cells(given.reshape(1) if isinstance(given, np.ndarray | np.generic) else [given])
            return Column(one.kinds.repeat(rows), one.values.repeat(rows), one.buffer)
        if len(given) != rows or getattr(given, "ndim", 1) != 1:
            shape = getattr(given, "shape", (len(given),))
            raise InputError(f"{name} must have one value, or one for each of the {rows} points, not shape {shape}")
        return _cells(given)


def _label(slot: Slot, columns: dict[str, Any]) -> str | None:
    return next((name for name in (slot.path, split_index(slot.path)[0]) if name in columns), None)


def _as_floats(frame: Any, labels: list[Any]) -> Floats | None:
    """If these columns are all there, and hold nothing but numbers."""
    with suppress(TypeError, ValueError):
        if None not in labels and (array := np.asarray(frame[labels])).dtype.kind in "fiub":
            return for_kernels(array.astype(np.float64, copy=False))
    return None


def _as_rows(points: Any, width: int | None) -> np.ndarray:
    """Of floats if they are all numbers, or else of objects."""
    if isinstance(points, np.ma.MaskedArray):
        points = np.where(np.ma.getmaskarray(points), np.nan, points.data)
    try:
        rows = np.asarray(points)
    except ValueError:
        raise InputError("points must have the same number of values in every row") from None
    is_numeric = rows.dtype.kind in "fiub"
    rows = for_kernels(rows.astype(np.float64, copy=False)) if is_numeric else np.array(points, object)
    if rows.ndim != 2 or width not in (None, rows.shape[1]):
        raise InputError(f"points must have shape (n, {width or 'd'}), a row per tuple, not {rows.shape}")
    return rows


def _cells(values: Any) -> Column:
    if (polars := sys.modules.get("polars")) and isinstance(values, polars.Series):
        from gridmedian.ingest.series import from_series

        return from_series(values)
    if isinstance(values, np.ma.MaskedArray):
        column = _cells(values.data)
        column.kinds[np.ma.getmaskarray(values)] = ABSENT
        return column
    dtype = getattr(values, "dtype", None)
    if getattr(dtype, "tz", None):  # Of pandas.
        column = _cells(values.to_numpy("datetime64[us]"))
        column.kinds[column.kinds != ABSENT] = cell.MICROS
        return column
    if not isinstance(dtype, np.dtype) or dtype.kind not in "fibM":
        # As a list, a span of nanoseconds would be a bare number.
        is_span = getattr(dtype, "kind", None) == "m"
        return column_of(values.tolist() if hasattr(values, "tolist") and not is_span else list(values))
    array = np.asarray(values)
    if dtype.kind == "M":
        unit = np.datetime_data(dtype)[0]
        unit = unit if unit in _STAMPS else "ms"
        column = Column.of_kind(_STAMPS[unit], array.astype(f"datetime64[{unit}]", copy=False).view(np.int64))
        column.kinds[np.isnat(array)] = ABSENT
        return column
    if dtype.kind == "f":
        return Column.of_kind(cell.REAL, array.astype(np.float64, copy=False))
    return Column.of_kind(cell.INTEGER if dtype.kind == "i" else cell.BOOLEAN, array.astype(np.int64, copy=False))
