"""A place in one field: well-known text or binary, as GIS programs and spatial databases write it."""

import re
import struct

import numpy as np

from gridmedian.arrays import Flags, Floats
from gridmedian.ingest.packing import unpack
from gridmedian.ingest.table import BINARY, TEXT, Column

_NUMBER = rb"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
_WKT = re.compile(rb"\s*(?:srid=4326;)?point\s*z?m?\s*\(\s*%s\s+%s(?:\s[^,()]*)?\)\s*" % (_NUMBER, _NUMBER), re.I)
_HEX = re.compile(rb"0[01](?:[0-9a-fA-F]{2}){20,40}")
_LONGEST = 200
_POINT, _HAS_SRID, _WGS_84 = 1, 0x2000_0000, 4326


def read_points(column: Column) -> tuple[Flags, Floats]:
    """Which cells hold text or bytes, and their latitudes and longitudes. NaN where that is no point."""
    is_written = (column.kinds == TEXT) | (column.kinds == BINARY)
    places = [_read(value[:_LONGEST]) or (np.nan, np.nan) for value in unpack(column.take(is_written).spans())]
    return is_written, np.array(places, np.float64).reshape(-1, 2)


def _read(value: bytes) -> tuple[float, float] | None:
    if match := _WKT.fullmatch(value):
        return float(match[2]), float(match[1])
    if _HEX.fullmatch(value):
        value = bytes.fromhex(value.decode())
    order = {b"\0": ">", b"\1": "<"}.get(value[:1])
    if order is None or len(value) < 21:
        return None
    shape, srid = struct.unpack_from(f"{order}II", value, 1)
    start = 9 if shape & _HAS_SRID else 5
    # A height or a measure adds a flag, or a multiple of 1,000.
    if (shape & 0xFFFF) % 1000 != _POINT or (shape & _HAS_SRID and srid != _WGS_84) or len(value) < start + 16:
        return None
    longitude, latitude = struct.unpack_from(f"{order}dd", value, start)
    return latitude, longitude
