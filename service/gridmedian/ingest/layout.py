"""Which values to pick out of each record, whatever its format."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import IntEnum, auto
from typing import NamedTuple

from gridmedian.batch import KAFKA_KEY, KAFKA_TIME, Fields
from gridmedian.errors import SettingsError
from gridmedian.transforms import field_of

SCALAR = 0
"""The width of a feature that is not an array."""
POINT_NAMES = ("lat", "lon")


class Role(IntEnum):
    FEATURE = auto()
    ARRAY = auto()
    """An array of features as a whole, for its length."""
    POINT = auto()
    WEIGHT = auto()
    TIME = auto()
    KEY = auto()
    CONDITION = auto()


class Slot(NamedTuple):
    path: str
    role: Role


class Layout:
    """The slots to read, given the width of each feature."""

    def __init__(self, fields: Fields, widths: Sequence[int] | None = None) -> None:
        self.fields = fields
        self.widths = tuple(widths or [SCALAR] * len(fields.features))
        self.arrays = {
            Slot(path, Role.ARRAY): width for path, width in zip(fields.features, self.widths, strict=True) if width
        }
        paths: list[str] = []
        for path, width in zip(fields.features, self.widths, strict=True):
            paths += [f"{path}[{index}]" for index in range(width)] or [path]
        self.names = POINT_NAMES if fields.point else tuple(paths)
        self.features = [Slot(path, Role.FEATURE) for path in (coordinates_of(fields.point) or paths)]
        self.point = Slot(fields.point, Role.POINT) if fields.point else None
        self.weight = Slot(fields.weight, Role.WEIGHT) if fields.weight else None
        self.key = Slot(fields.key, Role.KEY) if fields.key else None
        self.times = [Slot(path, Role.TIME) for path in _time_paths(fields.time)]
        self.conditions = [Slot(condition.path, Role.CONDITION) for condition in fields.where]
        singles = filter(None, [self.point, self.weight, self.key])
        self.slots = list(dict.fromkeys([*self.arrays, *self.features, *singles, *self.times, *self.conditions]))

    def in_value(self) -> "Layout":
        """Without the slots that Kafka itself fills."""
        fields = self.fields
        where = tuple(condition for condition in fields.where if condition.path != KAFKA_KEY)
        time, key = (None if path in (KAFKA_TIME, KAFKA_KEY) else path for path in (fields.time, fields.key))
        return Layout(replace(fields, time=time, key=key, where=where), self.widths)

    def first_absent(self, has: Callable[[Slot], bool]) -> str | None:
        """The first field that was asked for, and that input with these slots does not have."""
        day_and_clock = self.times[1:]
        optional = {self.times[0]} if day_and_clock and all(map(has, day_and_clock)) else set(day_and_clock)
        if self.point:
            optional |= {self.point} if all(map(has, self.features)) else set(self.features)
        return next((slot.path for slot in self.slots if slot not in optional and not has(slot)), None)


def layout_of(fields: Fields, names: Sequence[str]) -> Layout:
    """The layout whose batches have these names."""
    stems = [split_index(name)[0] for name in names if name not in fields.features]
    layout = Layout(fields, [stems.count(feature) for feature in fields.features])
    if layout.names != tuple(names):
        raise SettingsError(f"the features {', '.join(fields.features)} cannot give {', '.join(names)}")
    return layout


def plain_features(features: Sequence[str], names: Sequence[str] = ()) -> tuple[str, ...]:
    """Without their transforms, unless one is among the `names` that the input is known to have."""
    return tuple(feature if feature in names else field_of(feature) for feature in features)


def coordinates_of(point: str | None) -> list[str]:
    """Where GeoJSON has a point's latitude and longitude."""
    return [f"{point}.coordinates[1]", f"{point}.coordinates[0]"] if point else []


def split_index(path: str) -> tuple[str, int | None]:
    """`v[2]` is ("v", 2), and `x` is ("x", None)."""
    match = re.fullmatch(r"(.*)\[(0|[1-9][0-9]{0,3})\]", path, re.DOTALL)
    return (match[1], int(match[2])) if match else (path, None)


def _time_paths(time: str | None) -> list[str]:
    """`day+clock` is two fields, or one of that name."""
    if time is None:
        return []
    day, plus, clock = time.partition("+")
    return [time, day, clock] if day and plus and clock else [time]
