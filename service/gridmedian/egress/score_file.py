"""Scores to a CSV or JSON Lines file, a row for each tuple."""

from pathlib import Path

import polars as pl

from gridmedian.batch import NO_CENTER, UNKNOWN, Scores
from gridmedian.egress.escaping import plain_json
from gridmedian.egress.output_file import TIME_FORMAT, OutputFile, spreadsheet_text


class ScoreFile(OutputFile):
    """Each `write` reaches the file at once."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(path, "scores", (".csv", ".jsonl", ".ndjson"))
        self._is_json, self._started = self._suffix != ".csv", False

    def write(self, scores: Scores) -> None:
        if not len(scores.batch):
            return
        frame = self._frame(scores)
        with self._writing() as file:
            if self._is_json:
                file.write(plain_json(frame.write_ndjson()).encode())
            else:
                frame.write_csv(file, include_header=not self._started)
        self._started = True

    def _frame(self, scores: Scores) -> pl.DataFrame:
        batch = scores.batch
        scored = pl.Series(scores.center != NO_CENTER)

        def known(column: pl.Series) -> pl.Series:
            return column.zip_with(scored, column.clear(len(column)))

        columns = {"line": pl.Series(batch.origin)}
        if batch.key is not None:
            columns["key"] = self._text(list(batch.keys)).gather(batch.key)
        if batch.time is not None:
            columns["time"] = pl.Series(batch.time).cast(pl.Datetime("ms")).dt.to_string(TIME_FORMAT)
        columns["center"] = known(pl.Series(scores.center))
        columns["distance"] = known(pl.Series(scores.distance))
        columns["feature"] = self._text(list(batch.names)).gather(known(pl.Series(scores.feature)))
        columns["outlier"] = known(pl.Series(scores.outlier).replace(UNKNOWN, None).cast(pl.Boolean))
        columns["window_end"] = known(pl.Series(scores.window_end))
        return pl.DataFrame(columns)

    def _text(self, values: list[str]) -> pl.Series:
        return pl.Series(values, dtype=pl.String) if self._is_json else spreadsheet_text(values)
