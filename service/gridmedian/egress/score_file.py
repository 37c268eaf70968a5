"""Scores to a CSV or JSON Lines file, a row for each tuple."""

from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self

import polars as pl

from gridmedian.batch import NO_CENTER, UNKNOWN, Scores
from gridmedian.egress.escaping import plain_field, plain_json
from gridmedian.errors import GridmedianError, SettingsError

_JSON_SUFFIXES = (".jsonl", ".ndjson")
# Where a cell may start: a spreadsheet set to semicolons or tabs splits inside our quotes.
_FORMULA = r"(^|[;\t\r\n])([ \x22]*[-=+@＝＋－＠])"


class ScoreFile:
    """A context manager. The file is created on entry, and each `write` reaches it at once."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path)
        if self._path.suffix.lower() not in (".csv", *_JSON_SUFFIXES):
            raise SettingsError(f"{path}: the name of a scores file must end in .csv, .jsonl or .ndjson")
        self._is_json = self._path.suffix.lower() in _JSON_SUFFIXES
        self._started = False
        self._file: BinaryIO

    def __enter__(self) -> Self:
        try:
            self._file = self._path.open("wb")
        except OSError as error:
            raise SettingsError(f"{self._path}: {error.strerror}") from None
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # `write` has reported it
            self._file.close()

    def write(self, scores: Scores) -> None:
        if not len(scores.batch):
            return
        frame = self._frame(scores)
        try:
            if self._is_json:
                self._file.write(plain_json(frame.write_ndjson()).encode())
            else:
                frame.write_csv(self._file, include_header=not self._started)
            self._file.flush()
        except OSError as error:
            raise GridmedianError(f"{self._path}: {error.strerror or error}") from None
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
            columns["time"] = pl.Series(batch.time).cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ")
        columns["center"] = known(pl.Series(scores.center))
        columns["distance"] = known(pl.Series(scores.distance))
        columns["feature"] = self._text(list(batch.names)).gather(known(pl.Series(scores.feature)))
        columns["outlier"] = known(pl.Series(scores.outlier).replace(UNKNOWN, None).cast(pl.Boolean))
        columns["window_end"] = known(pl.Series(scores.window_end))
        return pl.DataFrame(columns)

    def _text(self, values: list[str]) -> pl.Series:
        if self._is_json:
            return pl.Series(values, dtype=pl.String)
        return pl.Series(list(map(plain_field, values)), dtype=pl.String).str.replace_all(_FORMULA, "${1}'${2}")
