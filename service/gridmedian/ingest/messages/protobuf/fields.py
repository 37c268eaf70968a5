"""The wanted fields of Protobuf messages of one type, each picked for all of them at once."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message_factory import GetMessageClass

from gridmedian.arrays import Flags
from gridmedian.ingest.messages import connect
from gridmedian.ingest.messages.connect import Route
from gridmedian.ingest.messages.routes import routes_of
from gridmedian.ingest.objects import column_of
from gridmedian.ingest.table import ABSENT, ARRAY, MILLIS, OTHER, Column

_LISTED_DEPTH = 4
_WRAPPERS = "google/protobuf/wrappers.proto"


class _Place(NamedTuple):
    """What a route leads to."""

    message: Descriptor | None
    field: FieldDescriptor | None = None
    is_array: bool = False
    is_map: bool = False


def _step(place: _Place, step: str | int) -> _Place | None:
    if place.is_array:
        return place._replace(is_array=False) if isinstance(step, int) else None
    if place.message is None or isinstance(step, int):
        return None
    if place.is_map and place.message.fields_by_name["key"].type != FieldDescriptor.TYPE_STRING:
        return None
    if (field := place.message.fields_by_name.get("value" if place.is_map else step)) is None:
        return None
    is_map = field.message_type is not None and field.message_type.GetOptions().map_entry
    return _Place(field.message_type, field, field.is_repeated and not is_map, is_map)


def _place_of(message: Descriptor, route: Route) -> _Place | None:
    place: _Place | None = _Place(message)
    for step in route:
        place = place and _step(place, step)
    return place


def route_in(message: Descriptor, path: str) -> Route | None:
    routes = routes_of(connect.path_in(path, message.fields_by_name))
    return next((route for route in routes if _place_of(message, route)), None)


def paths_in(message: Descriptor, prefix: str = "", depth: int = 0) -> Iterator[str]:
    for field in message.fields:
        inner = field.message_type
        if inner and not field.is_repeated and not inner.file.name.startswith("google/") and depth < _LISTED_DEPTH:
            yield from paths_in(inner, f"{prefix}{field.name}.", depth + 1)
        else:
            yield prefix + field.name


class Messages:
    """A field that is not set reads as its default. Only where its type can show that does it count as absent."""

    def __init__(self, descriptor: Descriptor, messages: list[Any]) -> None:
        self._descriptor, self._count = descriptor, len(messages)
        self._found: dict[Route, tuple[Sequence[Any], Flags | None]] = {(): (messages, None)}

    def column(self, route: Route | None) -> Column:
        if route is None or (place := _place_of(self._descriptor, route)) is None:
            return Column.absent(self._count)
        values, is_present = self._at(route)
        column = _cells(place, values)
        if is_present is not None:
            column.kinds[~is_present] = ABSENT
        return column

    def _at(self, route: Route) -> tuple[Sequence[Any], Flags | None]:
        if route not in self._found:
            (parents, is_present), step = self._at(route[:-1]), route[-1]
            parent, place = _place_of(self._descriptor, route[:-1]), _place_of(self._descriptor, route)
            assert parent and place and place.field
            has: Any = None
            if parent.is_array or parent.is_map:
                has = [step < len(one) if isinstance(step, int) else step in one for one in parents]
                default = _default(place)
                values = [one[step] if is_there else default for one, is_there in zip(parents, has, strict=True)]
            else:
                values = list(map(attrgetter(str(step)), parents))
                if place.field.has_presence and parents:
                    has = list(map(type(parents[0]).HasField, parents, repeat(step)))
            if has is not None and not all(has):
                is_present = np.array(has) if is_present is None else is_present & has
            self._found[route] = values, is_present
        return self._found[route]


def _default(place: _Place) -> Any:
    return GetMessageClass(place.message)() if place.message else 0


def _integers(values: Sequence[Any], name: str) -> np.ndarray:
    return np.fromiter(map(attrgetter(name), values), np.int64, len(values))


def _cells(place: _Place, values: Sequence[Any]) -> Column:
    if place.is_array:
        return Column.of_kind(ARRAY, np.fromiter(map(len, values), np.int64, len(values)))
    if place.field and (enum := place.field.enum_type):
        names = {value.number: value.name for value in enum.values}
        return column_of(list(map(names.get, values, values)))
    if place.message is None:
        return column_of(values)
    if place.message.file.name == _WRAPPERS:
        return column_of(list(map(attrgetter("value"), values)))
    match place.message.full_name:
        case "google.protobuf.Timestamp":
            seconds = _integers(values, "seconds").clip(-(2**50), 2**50)
            return Column.of_kind(MILLIS, 1000 * seconds + _integers(values, "nanos") // 10**6)
        case "google.type.Date":
            return column_of([f"{day.year:04}-{day.month:02}-{day.day:02}" for day in values])
        case "confluent.type.Decimal":
            return column_of([connect.decimal(number.value, number.scale) for number in values])
    return Column.of_kind(OTHER, np.zeros(len(values), np.int64))
