"""The settings of the k-median engine."""

from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    model_validator,
)

from gridmedian.ingest.settings import name_value_pairs
from gridmedian.spans import Extent, Span, parse_span

MAX_STEPS_PER_WINDOW = 20_000
MAX_CELLS = 2**22
MAX_CENTERS = 1000
MAX_HALF_LIVES = 100
"""Weights fade no further than this at a time, so that they cannot underflow."""
_SEASONS_PER_WINDOW = 7
_FADES_PER_WINDOW = 10  # What is older would have a thousandth of the weight.
DEFAULT_ETA = 0.5
# A tight lower bound needs a finer grid than good centers do.
CERTIFIED_ETA = 0.125
CERTIFIED_CELL_FACTOR = 4


def _centers(value: object) -> object:
    if value == "auto":
        return value
    with suppress(ValueError):
        if 1 <= (count := TypeAdapter(int).validate_python(value)) <= MAX_CENTERS:
            return count
    raise ValueError(f"must be auto, or a whole number from 1 to {MAX_CENTERS}")


def _parse_scale(value: object) -> object:
    if isinstance(value, str) and value not in ("auto", "none"):
        if "=" not in value:
            raise ValueError(f"expected auto, none or pairs such as a=5,b=100, not {value!r}")
        return name_value_pairs(value)
    return value


def _usable_divisor(divisor: float) -> float:
    if not 1e-50 <= divisor <= 1e100:
        raise ValueError("a divisor must be from 1e-50 to 1e100")
    return divisor


Scale = Annotated[
    dict[str, Annotated[float, AfterValidator(_usable_divisor)]] | Literal["auto", "none"],
    BeforeValidator(_parse_scale),
]


class KMedianParameters(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    k: Annotated[int | Literal["auto"], PlainValidator(_centers)] = Field(
        5, description="How many centers to find, or auto for as many as each key has clusters."
    )
    max_k: int = Field(32, ge=1, le=MAX_CENTERS, description="The most centers that auto may choose.")
    window: Extent = Field(
        Span(100_000, timed=False),
        description="What each result covers: a number of tuples, or event time such as 5m, 1h or 7d.",
    )
    step: Extent | None = Field(None, description="How far apart results are. Default: the window.")
    fade: Extent | None = Field(
        None,
        description="The age at which a tuple's weight has halved. With no window given, the window is "
        f"{_FADES_PER_WINDOW} times this, and the step is this.",
    )
    season: Extent | None = Field(
        None,
        description="With fade: how often the stream repeats itself, as 1d. What came at this time of earlier "
        f"seasons then counts too. With no window given, the window is {_SEASONS_PER_WINDOW} seasons.",
    )
    strays: float = Field(
        0.05, ge=0, le=0.4, description="The most weight that may be set aside as strays. 0 clusters every tuple."
    )
    scale: Scale = Field(
        "auto",
        description="How features are made comparable: auto divides each by its range, none leaves them "
        "as they are, and a=5,b=100 gives the divisors.",
    )
    omega: int | None = Field(
        None, ge=1, le=2**40, description="Fix the grid at this many cells a side, instead of adapting it."
    )
    max_omega: int | None = Field(None, ge=1, le=2**40, description="The finest that the adaptive grid may get.")
    eta: float | None = Field(
        None,
        ge=1e-6,
        le=100,
        description="The most that a cell's diagonal may be, as a share of the cost. Lower is finer. "
        f"Default: {DEFAULT_ETA}, or {CERTIFIED_ETA} with certify.",
    )
    max_cells: int | None = Field(
        None, ge=1, le=MAX_CELLS, description="The most cells in a window. Default: by k and the features."
    )
    grid: bool = Field(True, description="Without the grid, local search runs on the raw tuples, slowly.")
    certify: bool | None = Field(
        None,
        description="Spend more time on a tight proof, or with --no-certify none on any. Default: a quick proof.",
    )
    effort: int = Field(1, ge=1, le=1000, description="Multiplies the time spent searching for better centers.")
    stability: float | None = Field(
        None,
        ge=0,
        lt=1,
        description="The share of the cost that moving a center elsewhere must save, as 0.01 for 1%. "
        "Default: about the window's sampling noise.",
    )
    outlier_rate: float = Field(
        0.001, ge=1e-6, lt=1, description="The share of ordinary tuples that scoring flags as outliers."
    )

    @model_validator(mode="before")
    @classmethod
    def _window_from_fade(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("fade") is None or "window" in given:
            return given
        try:
            fade, season = parse_span(given["fade"]), given.get("season") and parse_span(given["season"])
        except ValueError:  # The field's own check says what is wrong.
            return given
        length = _SEASONS_PER_WINDOW * season.length if season else _FADES_PER_WINDOW * fade.length
        return given | {"window": Span(length, fade.timed), "step": given.get("step") or fade} if length else given

    @model_validator(mode="after")
    def _check_windows_and_grid(self) -> Self:
        window, step = self.window, self.stride
        if step.timed != window.timed:
            raise ValueError(f"window ({window}) and step ({step}) must both count tuples or both be durations")
        if step.length > window.length:
            raise ValueError(f"step ({step}) is longer than window ({window}), so tuples would be skipped")
        if window.length > MAX_STEPS_PER_WINDOW * step.length:
            raise ValueError(f"window ({window}) may be at most {MAX_STEPS_PER_WINDOW:,} steps ({step}) long")
        if self.max_cells is not None and self.max_cells < self.most_centers:
            raise ValueError(f"max_cells ({self.max_cells}) must be at least k ({self.most_centers})")
        if self.omega and self.max_omega and self.omega > self.max_omega:
            raise ValueError(f"omega ({self.omega}) is above max_omega ({self.max_omega})")
        if self.omega and not self.grid:
            raise ValueError("omega needs the grid")
        return self

    @model_validator(mode="after")
    def _check_fading(self) -> Self:
        window, step, fade, season = self.window, self.stride, self.fade, self.season
        if any(span and span.timed != window.timed for span in (fade, season)):
            raise ValueError(f"window ({window}), fade and season must all count tuples or all be durations")
        if fade and step.length > MAX_HALF_LIVES * fade.length:
            raise ValueError(f"step ({step}) may be at most {MAX_HALF_LIVES} times fade ({fade})")
        if season and not (fade and 2 * max(fade.length, step.length) <= season.length <= window.length):
            raise ValueError(
                f"season ({season}) needs a fade and a step of at most half of it, and a window that holds it"
            )
        if season and season.length % step.length:
            raise ValueError(f"season ({season}) must be a whole number of steps ({step})")
        return self

    @property
    def most_centers(self) -> int:
        return self.max_k if self.k == "auto" else self.k

    @property
    def stride(self) -> Span:
        return self.step or self.window

    @property
    def fineness(self) -> float:
        """The paper's η."""
        return self.eta or (CERTIFIED_ETA if self.certify else DEFAULT_ETA)

    def cell_budget(self, features: int) -> int:
        if self.max_cells:
            return self.max_cells
        if not self.grid:
            return MAX_CELLS
        # The most that auto may choose is rarely reached.
        budget = min(
            max(128 * self.max_k if self.k == "auto" else 512 * self.k, 2048 if features <= 2 else 6144), 32_768
        )
        if self.omega or self.eta:
            # The user asked for a certain grid, so the budget should rarely overrule it.
            return 65_536
        return budget * CERTIFIED_CELL_FACTOR if self.certify else budget
