"""A spreadsheet's last row may sum up the others, and would pass for a wild point."""

import re

import numpy as np

from gridmedian.arrays import Floats, kernel
from gridmedian.batch import Decoded, Reason, Reject
from gridmedian.ingest.files.source import Block

_LABEL = re.compile(rb'(?i)[ ,;|\t"]*(?:(?:grand |sub)?totals?|sum):?[ "]*[,;|\t]')
_ROUNDING = 1e-3


def labelled_total(block: Block) -> int | None:
    """The line of the file's last row, if it is in this block and starts with a word such as Total."""
    start = block.data.rfind(b"\n", 0, len(block.data.rstrip(b'\n ,;|\t"'))) + 1 if block.last else len(block.data)
    return block.first_line + block.data.count(b"\n", 0, start) if _LABEL.match(block.data, start) else None


class Totals:
    """Total is also a brand and a place, so the row's numbers must bear its label out."""

    def __init__(self) -> None:
        self._summary = np.empty((3, 0))

    def drop(self, decoded: Decoded, line: int | None) -> None:
        """Takes every batch of the file."""
        batch = decoded.batch
        is_labelled = bool(len(batch)) and batch.origin[-1] == line
        numbers = batch.points if batch.weight is None else np.column_stack((batch.points, batch.weight))
        self._add(numbers[:-1] if is_labelled else numbers)
        if line and is_labelled and self._is_sum(numbers[-1]):
            decoded.batch = batch.take(slice(-1))
            decoded.rejects.append(Reject(line, Reason.BAD_VALUE, "the last row is the total of the others"))

    def _add(self, points: Floats) -> None:
        if len(points) and not self._summary.size:
            self._summary = np.array([[0.0], [np.inf], [-np.inf]]).repeat(points.shape[1], axis=1)
        _summarise(points, self._summary)

    def _is_sum(self, point: Floats) -> bool:
        """Rows that were left out make the sum inexact, so it need only be nearer than the other rows are."""
        if not self._summary.size:
            return False
        total, low, high = self._summary
        beyond, error = np.maximum(low - point, point - high), np.abs(point - total)
        return bool(((error < beyond) | (error < _ROUNDING * np.abs(total))).any())


@kernel
def _summarise(points: Floats, summary: Floats) -> None:
    """Add to each feature's sum, least and greatest value."""
    for row in range(len(points)):
        for feature in range(points.shape[1]):
            value = points[row, feature]
            if np.isfinite(value):
                summary[0, feature] += value
                summary[1, feature] = min(summary[1, feature], value)
                summary[2, feature] = max(summary[2, feature], value)
