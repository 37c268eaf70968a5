"""Putting off small calls that can neither close a window nor be rejected: a batch costs far more than a tuple.

Batching never changes a result, so callers cannot tell.
"""

import math
from array import array
from time import time as seconds_now
from typing import Any

import numpy as np

from gridmedian.arrays import Floats, kernel
from gridmedian.ingest.frames import Call
from gridmedian.ingest.reader import Reader
from gridmedian.ingest.time_units import NANOSECONDS
from gridmedian.job import Job
from gridmedian.stream.checks import MAX_WEIGHT, MIN_WEIGHT
from gridmedian.stream.pipeline import Pipeline

_ROWS = 2048
_SEQUENCES = {np.ndarray, list, tuple}
_KEYS = {str, int, np.str_, np.int64}
_NUMBERS = {int, float, np.int64, np.float64}
_MILLISECOND = np.timedelta64(1, "ms")
_EPOCH = np.datetime64(0, "ms")


class Buffer:
    def __init__(self, pipeline: Pipeline, reader: Reader, job: Job) -> None:
        self._pipeline, self._reader, self._timed, self._stated_unit = pipeline, reader, job.timed, job.stream.time_unit
        self._per_unit = math.nan
        self._d = len(pipeline.names)
        self._limit_rows = job.limits(pipeline.names)
        self._limits = self._limit_rows.T.tolist()
        self._values = array("d", bytes(8 * _ROWS * self._d))
        self._filled = self._earliest = self._latest = 0
        self._calls: list[tuple[int, Any, float, str | None, float]] = []
        self._rooms: dict[str | None, int] = {}

    @staticmethod
    def suits(job: Job) -> bool:
        """Whether a valid point and time are read as they stand."""
        return not (job.stream.missing or job.stream.where or job.stream.time_zone or job.stream.time_format)

    def __len__(self) -> int:
        return self._filled

    def offer(self, points: Any, time: Any, weight: Any, key: Any) -> bool:
        """Take the call if it is a plain one: few points, with one time, weight and key for all."""
        filled, rooms = self._filled, self._rooms
        if type(points) not in _SEQUENCES or not 0 < (n := len(points)) <= _ROWS - filled:
            return False
        if type(time := _single(time, n)) in _SEQUENCES or type(key := _single(key, n)) in _SEQUENCES:
            return False
        if not filled:
            self._earliest, self._latest = self._pipeline.uneventful_times()
            unit = self._reader.schema.time_unit and (self._stated_unit or self._reader.schema.time_unit)
            self._per_unit = NANOSECONDS[unit] / NANOSECONDS["ms"] if unit else math.nan
            rooms.clear()
        if weight is None:
            weight = 1.0
        elif type(weight := _single(weight, n)) not in _NUMBERS or not MIN_WEIGHT <= weight <= MAX_WEIGHT:
            return False
        if key is not None:
            if type(key) not in _KEYS:
                return False
            key = str(key)
        room = rooms[key] if key in rooms else self._pipeline.uneventful_tuples(key)
        if n > room or not (self._is_uneventful(time) if self._timed else time is None):
            return False
        if not self._copy(points, n):
            return False
        rooms[key], self._filled = room - n, filled + n
        self._calls.append((n, time, weight, key, seconds_now()))
        return True

    def _copy(self, points: Any, n: int) -> bool:
        """Whether the points are valid, and now in the buffer."""
        d, row = self._d, points[0]
        try:
            if n == 1 and type(row) is list and len(row) == d:
                # For one short row, plain Python beats a call to NumPy.
                place = self._filled * d
                for value, (low, high) in zip(row, self._limits):  # noqa: B905 (a keyword would slow it)
                    if not low <= value <= high:
                        return False
                    self._values[place] = value
                    place += 1
                return True
            given = np.asarray(points).astype(np.float64, order="C", casting="safe")  # Text needs the reader.
        except (TypeError, ValueError):
            return False
        return given.ndim == 2 and _copy_if_valid(given, self._limit_rows, self._values, self._filled)

    def take(self) -> Call:
        """All the calls as one. Its points are valid until the next offer."""
        points = np.frombuffer(self._values, count=self._filled * self._d).reshape(-1, self._d)
        sizes, times, weights, keys, arrivals = zip(*self._calls, strict=True)
        self._filled, self._calls = 0, []

        def per_tuple(values: Any, dtype: Any = None) -> Any:
            column = np.array(values, dtype)
            return column if len(sizes) == len(points) else column.repeat(sizes)

        time, key = per_tuple(times) if self._timed else None, None if keys[0] is None else per_tuple(keys, object)
        return Call(points, time, per_tuple(weights, np.float64), key, (1000 * per_tuple(arrivals)).astype(np.int64))

    def _is_uneventful(self, time: Any) -> bool:
        if self._calls and type(time) is not type(self._calls[0][1]):
            return False
        if type(time) is np.datetime64:
            milliseconds = float((time - _EPOCH) / _MILLISECOND)
        elif type(time) in _NUMBERS:
            milliseconds = float(time) * self._per_unit
        else:
            return False
        # A millisecond's margin leaves the rounding to the exact conversion.
        return self._earliest + 1 <= milliseconds < self._latest - 1


def _single(value: Any, n: int) -> Any:
    is_sequence = type(value) in _SEQUENCES and getattr(value, "ndim", 1) == 1
    return value[0] if is_sequence and n == len(value) == 1 else value


@kernel
def _copy_if_valid(points: Floats, limits: Floats, values: "array[float]", filled: int) -> bool:
    d = limits.shape[1]
    if points.shape[1] != d:
        return False
    for i in range(len(points)):
        for j in range(d):
            if not limits[0, j] <= points[i, j] <= limits[1, j]:
                return False
            values[(filled + i) * d + j] = points[i, j]
    return True
