"""CSV, JSON Lines, GeoJSON or Parquet, plain or gzipped, from a path or a pipe, as batches."""

import re
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from gridmedian.batch import Decoded, Fields
from gridmedian.errors import InputError, UnsettledError
from gridmedian.ingest.files.csv_parser import CsvFile
from gridmedian.ingest.files.json_lines import JsonFile, lines_of, open_geojson
from gridmedian.ingest.files.options import FileOptions
from gridmedian.ingest.files.parquet import ParquetFile
from gridmedian.ingest.files.source import Block, Source
from gridmedian.ingest.files.totals import Totals
from gridmedian.ingest.layout import Layout
from gridmedian.ingest.reader import Reader
from gridmedian.ingest.schema import FILE, LEAD, Schema
from gridmedian.ingest.table import Table

_PATIENCE_LINES = 20
_SUFFIXES = {".csv": "csv", ".tsv": "csv", ".json": "jsonl", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_UNSUPPORTED = {
    rb"PK\x03\x04": "a zip archive or a workbook",
    rb"\xd0\xcf\x11\xe0": "a workbook",
    rb"ARROW1|\xff\xff\xff\xff|FEA1": "Arrow (Feather)",
    rb"(?i)(?:\s|%[^\n]*\n)*+@relation\s": "ARFF",
    rb"Obj\x01": "an Avro container file",
    rb"ORC[\x00-\x08\x0a\x11]": "ORC",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    rb"BZh[1-9]1AY": "compressed with bzip2",
    rb"\xfd7zXZ": "compressed with xz",
    rb"SQLite format 3\x00": "a SQLite database",
    rb"\x89HDF|CDF[\x01\x02]": "HDF5 or NetCDF",
    rb"\x93NUMPY": "a NumPy array",
}
_GEOJSON = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{.*?"type"\s*:\s*"FeatureCollection"', re.DOTALL)
_TWO_RECORDS = re.compile(rb"\}\r?\n\{")


class OpenFile(Protocol):
    """Its chunks have `last`, `done` and `followed_by`."""

    @property
    def fields(self) -> Fields:
        """With the features that it chose."""

    @property
    def chunks(self) -> Iterator[Any]: ...

    @property
    def usual_mark(self) -> str | None: ...

    @property
    def leftover(self) -> Any:
        """The end of the last chunk parsed, if it needs the next one."""

    @property
    def total_line(self) -> int | None: ...

    def parse(self, chunk: Any, layout: Layout, mark: str | None) -> Table: ...


Step = tuple[Decoded, float | None]


def read_file(
    path: str,
    fields: Fields,
    options: FileOptions,
    progress: Callable[[float], None] | None = None,
    remark: Callable[[str], None] = lambda _: None,
    lead: int = LEAD,
) -> Iterator[Decoded]:
    """The rows in file order, a bounded chunk at a time. "-" is standard input.

    `origin` is the line that a row starts on, or its number in Parquet and GeoJSON, counted from 1. `progress` gets
    the fraction done, where the size is known. A pipe waits for `lead` rows at first, if they must settle something.
    Raises InputError when the file cannot be read or could be misread; that may happen after some chunks.
    """
    name = "standard input" if path == "-" else path
    try:
        source = Source(path)
        steps = _read(
            source, path, fields, options, partial(_convert, remark=remark, lead=lead if source.is_live else None)
        )
        for decoded, done in steps if source.is_live else _one_ahead(steps):
            if len(decoded.batch) or decoded.rejects or decoded.deletes or decoded.filtered:
                yield decoded
            if progress is not None and done is not None:
                progress(done)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None


def _one_ahead(steps: Iterator[Step]) -> Iterator[Step]:
    """Parse the next chunk while the caller works on this one. Not for pipes: leaving waits for the parse."""
    with ThreadPoolExecutor(1, "file-parser") as pool:
        coming = pool.submit(next, steps, None)
        while (step := coming.result()) is not None:
            coming = pool.submit(next, steps, None)
            yield step


def _read(
    source: Source, path: str, fields: Fields, options: FileOptions, convert: Callable[[OpenFile], Iterator[Step]]
) -> Iterator[Step]:
    kind = options.file_format or _format_of(source.start, Path(path.lower().removesuffix(".gz")).suffix, options)
    if kind == "geojson":
        yield from convert(open_geojson(source.text(options.encoding), fields))
    elif kind != "parquet":
        yield from convert(_open_text(source.blocks(options.encoding), kind, fields, options))
    elif source.seekable:
        try:
            yield from convert(ParquetFile(Path(path), fields))
        except pl.exceptions.PolarsError as error:
            cause = str(error).splitlines()[0]
            if "LogicalType union" in cause:
                cause = (
                    "a column has a type that is not supported, such as GEOMETRY; leave it out, or save it as binary"
                )
            raise InputError(f"not readable as Parquet: {cause}") from None
    else:
        with tempfile.TemporaryDirectory(prefix="gridmedian-") as folder:  # Parquet's index is at its end.
            copy = Path(folder, "input.parquet")
            with copy.open("wb") as file:
                file.writelines(source.pieces)
            yield from _read(Source(str(copy)), str(copy), fields, options, convert)


def _format_of(start: bytes, suffix: str, options: FileOptions) -> str | None:
    for magic, name in _UNSUPPORTED.items() if options.header_line is None else ():
        if re.match(magic, start):
            raise InputError(f"it is {name}, which is not supported; unpack it, or save it as CSV or Parquet")
    if start.startswith((b"\xff\xfe", b"\xfe\xff")) and options.encoding == "utf-8":
        raise InputError("it is not UTF-8 text; give --encoding utf-16")
    if start.startswith(b"PAR1"):
        return "parquet"
    is_geojson = _GEOJSON.match(start[:4096]) or (suffix == ".geojson" and b'"features"' in start)
    return (
        "geojson"
        if is_geojson and not _TWO_RECORDS.search(start) and suffix not in (".jsonl", ".ndjson")
        else _SUFFIXES.get(suffix)
    )


def _open_text(blocks: Iterator[Block], kind: str | None, fields: Fields, options: FileOptions) -> OpenFile:
    head = next(blocks)
    while True:
        try:
            if kind == "jsonl" or (kind is None and head.data.lstrip().startswith((b"{", b"[{", b"[\n"))):
                return JsonFile(lines_of(head), map(lines_of, blocks), fields)
            return CsvFile(head, blocks, fields, options)
        except InputError:
            # A live pipe's first few lines may not show enough yet.
            if head.last or head.lines >= (LEAD if head.data.startswith((b"{", b"#")) else _PATIENCE_LINES) + (
                options.header_line or 0
            ):
                raise
            head = head.followed_by(next(blocks))


def _convert(file: OpenFile, remark: Callable[[str], None], lead: int | None) -> Iterator[Step]:
    patience = FILE._replace(horizons=(lead, *FILE.horizons)) if lead else FILE
    reader, totals = (
        Reader(file.fields, patience, usual_mark=file.usual_mark, is_typed=not isinstance(file, JsonFile)),
        Totals(),
    )
    held, has_waited = None, False
    for chunk in file.chunks:
        chunk, before = held.followed_by(chunk) if held else chunk, reader.schema
        mark = file.fields.decimal or before.decimal
        try:
            decoded = reader.read(partial(file.parse, chunk, mark=mark), at_end=chunk.last)
        except UnsettledError as doubt:
            if lead and held and not has_waited:
                remark(f"Waiting for more rows: {doubt}")
            held, has_waited = chunk, has_waited or held is not None
            continue
        held = file.leftover
        totals.drop(decoded, file.total_line)
        _remark_on_unit(before, reader.schema, file.fields, remark)
        yield decoded, chunk.done


def _remark_on_unit(before: Schema, after: Schema, fields: Fields, remark: Callable[[str], None]) -> None:
    if after.time_unit not in (before.time_unit, fields.time_unit, "ms"):
        remark(f"Reading {fields.time!r} as {after.time_unit} since 1970. --time-unit chooses another unit.")
