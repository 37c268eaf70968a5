"""The values that a tuple may hold. Past this point, kernels trust their input."""

from collections.abc import Sequence

import numpy as np

from gridmedian.arrays import Flags, Floats, kernel
from gridmedian.batch import Batch, Reason, Reject
from gridmedian.logarithms import LOGARITHMS

# Within these limits, no weighted square of a scaled distance overflows.
MAX_VALUE = 1e100
MIN_WEIGHT, MAX_WEIGHT = 1e-50, 1e50
_LOG_FIX = "; log1p() in place of log() takes 0 too"


def value_limits(transforms: Sequence[str | None], is_geo: bool) -> Floats:
    """Rows of each feature's least and greatest value."""
    if is_geo:
        return np.array([[-90.0, -180.0], [90.0, 360.0]])
    least = [LOGARITHMS[name].least if name in LOGARITHMS else -MAX_VALUE for name in transforms]
    return np.array([least, [MAX_VALUE] * len(least)])


@kernel
def _all_within(values: Floats, limits: Floats) -> bool:
    """Of the narrowest limits, which is quick."""
    low, high, outside = limits[0].max(), limits[1].min(), 0
    for i in range(len(values)):
        outside += not ((values[i] >= low) & (values[i] <= high))
    return outside == 0


@kernel
def _faulty_rows(points: Floats, limits: Floats, allow_missing: bool) -> Flags:
    faulty = np.zeros(len(points), np.bool_)
    for i in range(len(points)):
        for j in range(points.shape[1]):
            value = points[i, j]
            faulty[i] |= (value < limits[0, j]) | (value > limits[1, j]) | (np.isnan(value) & (not allow_missing))
    return faulty


def check(batch: Batch, limits: Floats, allow_missing: bool, rejects: list[Reject]) -> Batch:
    """The batch without its unusable tuples, which are added to `rejects`."""
    if not _all_within(batch.points.reshape(-1), limits):
        faulty = _faulty_rows(batch.points, limits, allow_missing)
        for row in np.flatnonzero(faulty).tolist():
            rejects.append(batch.reject(row, Reason.BAD_VALUE, _explain(batch, row, limits, allow_missing)))
        batch = batch.without(faulty) if faulty.any() else batch
    if (weight := batch.weight) is not None:
        faulty = ~(((weight >= MIN_WEIGHT) & (weight <= MAX_WEIGHT)) | (weight == 0))
        detail = f"the weight is {{}}, and must be 0 or from {MIN_WEIGHT:g} to {MAX_WEIGHT:g}"
        batch = reject_where(batch, faulty, Reason.BAD_VALUE, detail, weight, rejects)
    return batch


def reject_where(
    batch: Batch, faulty: Flags, reason: Reason, detail: str, values: np.ndarray, rejects: list[Reject]
) -> Batch:
    """`detail` may hold {} for each tuple's entry of `values`."""
    if not faulty.any():
        return batch
    rejects.extend(batch.reject(row, reason, detail.format(values[row])) for row in np.flatnonzero(faulty).tolist())
    return batch.without(faulty)


def _explain(batch: Batch, row: int, limits: Floats, allow_missing: bool) -> str:
    values = zip(batch.names, batch.points[row].tolist(), *limits.tolist(), strict=True)
    return next(
        f"{name} is {value}, and must be a number from {low:g} to {high:g}{_LOG_FIX if value == 0 else ''}"
        for name, value, low, high in values
        if not (low <= value <= high or (allow_missing and value != value))
    )
