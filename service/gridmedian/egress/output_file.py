"""What the files that commands write have in common."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

import polars as pl

from gridmedian.egress.escaping import plain_field
from gridmedian.errors import GridmedianError, SettingsError

TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%.3fZ"
# Where a cell may start: a spreadsheet set to semicolons or tabs splits inside our quotes.
_FORMULA = r"(^|[;\t\r\n])([ \x22]*[-=+@＝＋－＠])"


def spreadsheet_text(values: Iterable[str | None]) -> pl.Series:
    """Users' text for a CSV file, where it must not run as a formula."""
    texts = [value and plain_field(value) for value in values]
    return pl.Series(texts, dtype=pl.String).str.replace_all(_FORMULA, "${1}'${2}")


class OutputFile:
    """A context manager. An earlier file stays as it is until there is something to write, or the work is done."""

    def __init__(self, path: str | Path, contents: str, suffixes: tuple[str, ...]) -> None:
        self._path = Path(path)
        self._suffix = self._path.suffix.lower()
        if self._suffix not in suffixes:
            choices = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
            raise SettingsError(f"{path}: the name of a {contents} file must end in {choices}")
        self._file: BinaryIO | None = None
        self._handles = ExitStack()

    def __enter__(self) -> Self:
        try:
            self._handles.enter_context(self._path.open("ab"))
        except OSError as error:
            raise SettingsError(f"{self._path}: {error.strerror}") from None
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if self._file or not failure:
                with self._writing():
                    self._finish()
        finally:
            with suppress(OSError):  # `_writing` has reported it
                self._handles.close()

    def _finish(self) -> None:
        """Write what must come last."""

    @contextmanager
    def _writing(self) -> Iterator[BinaryIO]:
        try:
            self._file = self._file or self._handles.enter_context(self._path.open("wb"))
            yield self._file
            self._file.flush()
        except OSError as error:
            raise GridmedianError(f"{self._path}: {error.strerror or error}") from None
