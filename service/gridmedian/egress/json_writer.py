"""Write many JSON objects at once, from columns."""

from collections.abc import Iterable
from typing import Any

import msgspec

from gridmedian.ingest.messages.json_fields import struct_type

_ENCODER = msgspec.json.Encoder()


def write_objects(columns: dict[str, Iterable[Any]]) -> list[bytes]:
    """An object for each row. NaN and infinity become null."""
    row_type = struct_type(tuple((name, Any) for name in columns))
    return list(map(_ENCODER.encode, map(row_type, *columns.values())))
