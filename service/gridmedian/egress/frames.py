"""Results as a data frame."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from gridmedian.egress.rows import RowShape
from gridmedian.egress.tables import Record
from gridmedian.stream.engine import Result

_TYPES = {"text": pl.String, "integer": pl.Int64, "number": pl.Float64, "boolean": pl.Boolean, "time": pl.Int64}


def to_frame(results: Iterable[Result], *, pandas: bool = False) -> Any:
    """A row for each center of each result, or for each hot spot event. It is a polars frame, or with `pandas` theirs.

    >>> from gridmedian import StreamingKMedian
    >>> results = StreamingKMedian(k=2, window=4, features="x").update([[0], [0], [0], [5]])
    >>> to_frame(results).select("window_end", "id", "x", "share").rows()
    [(4, 0, 0.0, 0.75), (4, 1, 5.0, 0.25)]
    """
    records = [result.to_record() for result in results]
    frame = frame_of(RowShape.of_record(records[0]) if records else RowShape("kmedian", ()), records)
    if not pandas:
        return frame
    import pandas as pd

    # polars' own conversion needs pyarrow.
    columns = {column.name: pd.Series(column.to_numpy()) for column in frame}
    return pd.DataFrame(
        {name: own.dt.tz_localize("UTC") if own.dtype.kind == "M" else own for name, own in columns.items()}
    )


def frame_of(shape: RowShape, records: Iterable[Record]) -> pl.DataFrame:
    rows = [row for record in records for row in shape.rows(record)]
    frame = pl.DataFrame(rows, {column.name: _TYPES[column.kind] for column in shape.columns}, orient="row")
    return frame.cast({column.name: pl.Datetime("ms", "UTC") for column in shape.columns if column.kind == "time"})
