"""The settings that all engines share: which fields to read, event time, and how many keys to hold."""

from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    model_validator,
)

from gridmedian.errors import SettingsError
from gridmedian.spans import Span, duration_or


def name_value_pairs(text: str) -> dict[str, str]:
    pairs = [pair.rpartition("=") for pair in text.split(",")]
    if not all(name for name, _, _ in pairs):
        raise ValueError(f"expected name=value pairs separated by commas, not {text!r}")
    return {name.strip(): value.strip() for name, _, value in pairs}


def split_commas(value: object) -> object:
    return tuple(name.strip() for name in value.split(",")) if isinstance(value, str) else value


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if not all(names) or len(set(names)) < len(names):
        raise ValueError("names must be distinct and not empty")
    return names


def _parse_bounds(value: object) -> object:
    if isinstance(value, str):
        return {name: interval.split(":") for name, interval in name_value_pairs(value).items()}
    return value


def _rising(interval: tuple[float, float]) -> tuple[float, float]:
    if not 1e-50 <= interval[1] - interval[0] <= 1e100:
        raise ValueError("the high bound must be above the low one, as in a=0:1")
    return interval


Names = Annotated[tuple[str, ...], BeforeValidator(split_commas), AfterValidator(_distinct)]
Bounds = Annotated[dict[str, Annotated[tuple[float, float], AfterValidator(_rising)]], BeforeValidator(_parse_bounds)]
Grace = Annotated[Span | Literal["auto"], PlainValidator(duration_or("auto")), PlainSerializer(str)]
MaxAhead = Annotated[Span | Literal["none"], PlainValidator(duration_or("none")), PlainSerializer(str)]


class StreamParameters(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    features: Names = Field((), description="The fields to cluster, as a,b. A nested one is a dotted path.")
    geo: Names = Field((), description="Instead, the latitude and longitude fields, in degrees. Costs are in metres.")
    time: str | None = Field(None, description="The event-time field. Default: the Kafka timestamp.")
    time_unit: Literal["s", "ms", "us", "ns"] = Field("ms", description="What a plain number in it counts since 1970.")
    grace: Grace = Field(
        "auto",
        description="How long a time window waits for stragglers: a duration, or auto to follow the lateness "
        "that is seen, from 30s to 1h.",
    )
    max_ahead: MaxAhead = Field(
        Span(3_600_000, timed=True),
        description="How far past its arrival a tuple's time may be. With none, arrival has no say in event time.",
    )
    key: str | None = Field(None, description="Keep a model per value of this field; @key is the Kafka key.")
    weight: str | None = Field(None, description="The field that holds each tuple's weight.")
    bounds: Bounds = Field({}, description="Known ranges, as a=0:1,b=0:9. Values beyond them still count.")
    max_keys: int = Field(100_000, ge=1, description="With this many live keys, new ones are rejected.")
    max_memory: float = Field(
        1024,
        gt=0,
        description="The most MB that the models may hold. Near it they get coarser, and then new keys are rejected.",
    )
    retire_after: int | None = Field(
        None,
        ge=1,
        description="Retire a key that is absent from this many tuples in a row. Time windows retire keys by "
        "themselves.",
    )

    @model_validator(mode="after")
    def _check_geo(self) -> Self:
        if self.geo and (len(self.geo) != 2 or self.features):
            raise ValueError("geo takes exactly two fields, as lat,lon, and replaces features")
        return self


def explain(error: ValidationError) -> SettingsError:
    """The first fault, as one line that quotes no value, since a value may be a secret."""
    fault = error.errors(include_input=False, include_url=False)[0]
    message = "unknown setting" if fault["type"] == "extra_forbidden" else fault["msg"].removeprefix("Value error, ")
    return SettingsError(f"{fault['loc'][0]}: {message}" if fault["loc"] else message)
