"""The settings that say which fields to read, and how. They are the same for topics, files and the library."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from gridmedian.transforms import field_of

_CONDITION = re.compile(r"\s*(.+?)\s*(!?)==?(.*)", re.DOTALL)
_PAIR = re.compile(r"([^=]*=[^,]*|.+),?")  # A name may hold a comma.
_LATITUDE = re.compile(r"(?:.*[\W_])?lat(?:itude)?(?:[\W_\d].*)?|.*coordinates\[1\]")
_LONGITUDE = re.compile(r"(?:.*[\W_])?(?:lon|lng|long|longitude)(?:[\W_\d].*)?|.*coordinates\[0\]")
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")


def named_coordinates(names: Sequence[str]) -> tuple[str, str] | None:
    """The first of the names that look like a latitude and a longitude."""
    words = {name: _WORD_START.sub("_", name).lower() for name in names}
    latitude, longitude = (
        next((name for name in names if pattern.fullmatch(words[name])), None) for pattern in (_LATITUDE, _LONGITUDE)
    )
    return (latitude, longitude) if latitude and longitude and latitude != longitude else None


def name_value_pairs(text: str) -> dict[str, str]:
    pairs = [pair.rpartition("=") for pair in _PAIR.findall(text) or [text]]
    if not all(name for name, _, _ in pairs):
        raise ValueError(f"expected name=value pairs separated by commas, not {text!r}")
    return {name.strip(): value.strip() for name, _, value in pairs}


def split_commas(value: object) -> object:
    return tuple(name.strip() for name in value.split(",")) if isinstance(value, str) else value


def read_condition(text: str) -> tuple[str, tuple[str, ...], bool]:
    """Its field, its values, and whether it asks for none of them."""
    if not (match := _CONDITION.fullmatch(text)) or match[1].endswith(("<", ">")):
        raise ValueError(f"expected field=value, field=a|b or field!=value, not {text!r}")
    values = tuple(unicodedata.normalize("NFC", value.strip()) for value in match[3].split("|"))
    return match[1], values, bool(match[2])


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if not all(names) or len(set(map(field_of, names))) < len(names):
        raise ValueError("names must be distinct and not empty")
    return names


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _texts(value: object) -> tuple[str, ...]:
    values = split_commas(value) if isinstance(value, Iterable) else [value]
    return tuple(map(_as_text, values))  # type: ignore[call-overload]


def _conditions(value: object) -> object:
    if isinstance(value, Mapping):
        value = [f"{name}={own if isinstance(own, str) else '|'.join(_texts(own))}" for name, own in value.items()]
    return tuple(text for text in _texts(value) if read_condition(text))


def _stand_ins(value: object) -> object:
    pairs = name_value_pairs(value) if isinstance(value, str) else value
    for own in pairs.values() if isinstance(pairs, Mapping) else ():
        try:
            own == "last" or float(own)
        except (TypeError, ValueError):
            raise ValueError(f"expected a number or last, as in speed=0,temp=last, not {own!r}") from None
    return pairs


def _time_format(given: str) -> str:
    if given in ("dmy", "mdy", "ymd", "number", "excel") or "%" in given:
        return given
    raise ValueError("must be dmy, mdy, ymd, number, excel or a pattern such as '%d.%m.%Y %H:%M'")


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError("must name a time zone, such as Europe/Oslo or UTC") from None


Names = Annotated[tuple[str, ...], BeforeValidator(split_commas), AfterValidator(_distinct)]


class FieldParameters(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    features: Names = Field(
        (),
        description="The fields to cluster, as a,b. A nested one is a dotted path. log(a) or log1p(a) suits a skewed "
        "one, and angle(a) one in degrees that wraps.",
    )
    geo: Names = Field(
        (),
        description="Instead, the latitude and longitude fields, in degrees, or one field of points. "
        "Costs are in metres.",
    )
    time: str | None = Field(
        None, description="The event-time field, or two as day+clock. Default: the Kafka timestamp."
    )
    time_unit: Literal["d", "s", "ms", "us", "ns"] | None = Field(
        None,
        description="What a plain number in it counts since 1970: d, s, ms, us or ns. "
        "Default: the unit that the first ones show.",
    )
    time_format: Annotated[str, AfterValidator(_time_format)] | None = Field(
        None,
        description="How times are written, where they leave it open: dmy, mdy, ymd, number (since 1970), "
        "excel (serial days), or a pattern such as '%d.%m.%Y %H:%M'.",
    )
    time_zone: Annotated[str, BeforeValidator(str), AfterValidator(_zone)] | None = Field(
        None,
        description="The zone of times that name none, and of windows of whole days, as Europe/Oslo. Default: UTC.",
    )
    key: str | None = Field(None, description="Keep a model per value of this field; @key is the Kafka key.")
    weight: str | None = Field(None, description="The field that holds each tuple's weight.")
    decimal: Literal[".", ","] | None = Field(
        None, description="The decimal mark, where numbers in text leave it open (1.234 or 1,234)."
    )
    missing: Annotated[tuple[str, ...], BeforeValidator(_texts)] = Field(
        (), description="Numbers or words that mean 'no data', as --missing=-999,ERR."
    )
    fill: Annotated[dict[str, float | Literal["last"]], BeforeValidator(_stand_ins)] = Field(
        {}, description="What stands in for a missing feature, as speed=0,temp=last. last is the key's last value."
    )
    where: Annotated[tuple[str, ...], BeforeValidator(_conditions)] = Field(
        (), description="Read only the records that meet all these conditions, as type=reading,site=a|b,state!=off."
    )

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if self.geo and (len(self.geo) > 2 or self.features):
            raise ValueError("geo takes two fields, as lat,lon, or one of points, and replaces features")
        if any(field_of(name) != name for name in self.geo):
            raise ValueError("geo takes plain fields, with no log() or angle()")
        if len(self.geo) == 2 and named_coordinates(self.geo) == self.geo[::-1]:
            raise ValueError(f"geo: the fields look swapped. Latitude comes first: --geo '{self.geo[1]},{self.geo[0]}'")
        if self.fill.get(self.weight or "") == "last":
            raise ValueError("fill: a weight's stand-in must be a number")
        return self
