"""Results as flat rows: one for each center, or for each event of a hot spot."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from gridmedian.egress.tables import Record, engine_of
from gridmedian.errors import InputError
from gridmedian.ingest.settings import named_coordinates
from gridmedian.kmedian.proof import certified_ratio

Kind = Literal["text", "integer", "number", "boolean", "time"]


class Column(NamedTuple):
    name: str
    kind: Kind
    may_be_null: bool = False


_KEY = Column("key", "text", True)
_BEFORE_FEATURES = {
    "kmedian": [
        _KEY,
        Column("window_start", "integer"),
        Column("window_end", "integer"),
        Column("time", "time", True),
        Column("final", "boolean"),
        Column("id", "integer"),
    ],
    "hotspots": [
        _KEY,
        Column("time", "time"),
        Column("final", "boolean"),
        Column("event", "text"),
        Column("id", "integer"),
    ],
}
_AFTER_FEATURES = {
    "kmedian": [
        *(Column(name, "number") for name in ("weight", "share", "radius", "radius_p90", "drift")),
        Column("count", "integer"),
        *(Column(name, "number") for name in ("cost", "shift")),
        *(Column(name, "number", True) for name in ("holdout_cost", "certified_ratio")),
    ],
    "hotspots": [
        *(Column(name, "number") for name in ("radius", "count", "expected")),
        Column("started", "time"),
        Column("merged_into", "integer", True),
    ],
}


class RowShape:
    """The columns of one engine's rows, for a stream with these features."""

    def __init__(self, engine: str, features: Sequence[str], plain_names: bool = False) -> None:
        """With `plain_names`, features' columns are named as Avro and SQL allow."""
        if engine not in _BEFORE_FEATURES:
            raise InputError("only centers and hot spots have flat rows")
        self.features, self._before, self._after = tuple(features), _BEFORE_FEATURES[engine], _AFTER_FEATURES[engine]
        taken, own = {column.name for column in (*self._before, *self._after)}, []
        for name in features:
            name = (
                re.sub(r"^(?=\d|$)", "_", re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")) if plain_names else name
            )
            while name.lower() in taken:  # SQL does not tell capitals apart.
                name = f"position_{name}"
            taken.add(name.lower())
            own.append(Column(name, "number"))
        self.columns = [*self._before, *own, *self._after]

    @classmethod
    def of_record(cls, record: Record) -> "RowShape":
        return cls(engine_of(record) or "", features_of(record))

    def rows(self, record: Record) -> Iterator[list[Any]]:
        """In the order of `columns`. Times are epoch milliseconds."""
        for entry in _entries(record):
            position = [entry["position"][name] for name in self.features]
            yield [*(entry[own.name] for own in self._before), *position, *(entry[own.name] for own in self._after)]

    def geojson_features(self, record: Record, is_geo: bool) -> list[Record]:
        if (axes := geo_axes(self.features, is_geo)) is None:
            raise InputError("GeoJSON needs geo, or features that are named like a latitude and a longitude")
        latitude, longitude = (len(self._before) + self.features.index(name) for name in axes)
        return [
            {
                "type": "Feature",
                "geometry": {"type": "Point", "coordinates": [row[longitude], row[latitude]]},
                "properties": {column.name: value for column, value in zip(self.columns, row, strict=True)},
            }
            for row in self.rows(record)
        ]


def features_of(record: Record) -> tuple[str, ...]:
    return tuple(record.get("scale") or record.get("position") or ())


def geo_axes(features: Sequence[str], is_geo: bool) -> tuple[str, str] | None:
    """The features that are the latitude and the longitude."""
    return (features[0], features[1]) if is_geo else named_coordinates(features)


def _entries(record: Record) -> list[Record]:
    if engine_of(record) == "hotspots":
        return [record]
    window = record | {
        "time": record["window_end"] if record["window_unit"] == "milliseconds" else None,
        "certified_ratio": certified_ratio(
            record["cost_upper"], record["optimum_lower"], record["optimum_lower_sampled"]
        ),
    }
    return [window | center for center in record["centers"]]
