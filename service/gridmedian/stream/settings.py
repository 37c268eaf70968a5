"""The settings that all engines share: which fields to read, event time, and how many keys to hold."""

from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
)

from gridmedian.errors import SettingsError
from gridmedian.ingest.settings import FieldParameters, name_value_pairs
from gridmedian.spans import Span, duration_or


def _parse_bounds(value: object) -> object:
    if isinstance(value, str):
        return {name: interval.split(":") for name, interval in name_value_pairs(value).items()}
    return value


def _rising(interval: tuple[float, float]) -> tuple[float, float]:
    if not 1e-50 <= interval[1] - interval[0] <= 1e100:
        raise ValueError("the high bound must be above the low one, as in a=0:1")
    return interval


Bounds = Annotated[dict[str, Annotated[tuple[float, float], AfterValidator(_rising)]], BeforeValidator(_parse_bounds)]
Grace = Annotated[Span | Literal["auto"], PlainValidator(duration_or("auto")), PlainSerializer(str)]
MaxAhead = Annotated[Span | Literal["none"], PlainValidator(duration_or("none")), PlainSerializer(str)]


class StreamParameters(FieldParameters):
    grace: Grace = Field(
        "auto",
        description="How long a time window waits for stragglers: a duration, or auto to follow the lateness "
        "that is seen, from 30s to 1h.",
    )
    max_ahead: MaxAhead = Field(
        Span(3_600_000, timed=True),
        description="How far past its arrival a tuple's time may be. With none, arrival has no say in event time.",
    )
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


def explain(error: ValidationError) -> SettingsError:
    """The first fault, as one line that quotes no value, since a value may be a secret."""
    fault = error.errors(include_input=False, include_url=False)[0]
    message = "unknown setting" if fault["type"] == "extra_forbidden" else fault["msg"].removeprefix("Value error, ")
    return SettingsError(f"{fault['loc'][0]}: {message}" if fault["loc"] else message)
