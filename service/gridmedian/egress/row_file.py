"""Flat rows to a CSV, Parquet or GeoJSON file."""

from pathlib import Path

import msgspec
import polars as pl

from gridmedian.egress.escaping import plain_json
from gridmedian.egress.frames import frame_of
from gridmedian.egress.output_file import TIME_FORMAT, OutputFile, spreadsheet_text
from gridmedian.egress.rows import RowShape
from gridmedian.egress.tables import Record

_GEOJSON_START, _GEOJSON_END = b'{"type": "FeatureCollection", "features": [', b"\n]}\n"


class RowFile(OutputFile):
    """Parquet and GeoJSON are whole once the context has been left, also after a failure."""

    def __init__(self, path: Path, is_geo: bool) -> None:
        super().__init__(path, "rows", (".csv", ".parquet", ".geojson"))
        self._is_geo, self._has_rows = is_geo, False
        self._frames: list[pl.DataFrame] = []

    def write(self, records: list[Record]) -> None:
        if records:
            self._write(RowShape.of_record(records[0]), records)

    def ensure_columns(self, shape: RowShape) -> None:
        """Finding nothing is a result too."""
        if not (self._has_rows or self._frames or self._suffix == ".geojson"):
            self._write(shape, [])

    def _write(self, shape: RowShape, records: list[Record]) -> None:
        with self._writing() as file:
            if self._suffix == ".parquet":
                self._frames.append(frame_of(shape, records))
            elif self._suffix == ".csv":
                frame = frame_of(shape, records).with_columns(pl.col("key").map_batches(spreadsheet_text, pl.String))
                frame.columns = spreadsheet_text(frame.columns).to_list()
                frame.write_csv(file, include_header=not self._has_rows, datetime_format=TIME_FORMAT)
                self._has_rows = True
            else:
                for feature in (own for record in records for own in shape.geojson_features(record, self._is_geo)):
                    file.write(b",\n" if self._has_rows else _GEOJSON_START + b"\n")
                    file.write(plain_json(msgspec.json.encode(feature).decode()).encode())
                    self._has_rows = True

    def _finish(self) -> None:
        with self._writing() as file:
            if self._suffix == ".parquet":
                pl.concat(self._frames or [pl.DataFrame()], rechunk=True).write_parquet(file)
            elif self._suffix == ".geojson":
                file.write(_GEOJSON_END if self._has_rows else _GEOJSON_START + _GEOJSON_END)
