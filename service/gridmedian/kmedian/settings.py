"""The settings of the k-median engine."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from gridmedian.ingest.settings import name_value_pairs
from gridmedian.spans import Extent, Span

MAX_STEPS_PER_WINDOW = 20_000
MAX_CELLS = 2**22
DEFAULT_ETA = 0.5
# A tight lower bound needs a finer grid than good centers do.
CERTIFIED_ETA = 0.125
CERTIFIED_CELL_FACTOR = 4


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

    k: int = Field(5, ge=1, le=1000, description="How many centers to find.")
    window: Extent = Field(
        Span(100_000, timed=False),
        description="What each result covers: a number of tuples, or event time such as 5m, 1h or 7d.",
    )
    step: Extent | None = Field(None, description="How far apart results are. Default: the window.")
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
    certify: bool = Field(False, description="Spend time on a tight optimum_lower.")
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

    @model_validator(mode="after")
    def _check_windows_and_grid(self) -> Self:
        window, step = self.window, self.stride
        if step.timed != window.timed:
            raise ValueError(f"window ({window}) and step ({step}) must both count tuples or both be durations")
        if step.length > window.length:
            raise ValueError(f"step ({step}) is longer than window ({window}), so tuples would be skipped")
        if window.length > MAX_STEPS_PER_WINDOW * step.length:
            raise ValueError(f"window ({window}) may be at most {MAX_STEPS_PER_WINDOW:,} steps ({step}) long")
        if self.max_cells is not None and self.max_cells < self.k:
            raise ValueError(f"max_cells ({self.max_cells}) must be at least k ({self.k})")
        if self.omega and self.max_omega and self.omega > self.max_omega:
            raise ValueError(f"omega ({self.omega}) is above max_omega ({self.max_omega})")
        if self.omega and not self.grid:
            raise ValueError("omega needs the grid")
        return self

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
        budget = min(max(512 * self.k, 2048 if features <= 2 else 6144), 32_768)
        if self.omega or self.eta:
            # The user asked for a certain grid, so the budget should rarely overrule it.
            return 65_536
        return budget * CERTIFIED_CELL_FACTOR if self.certify else budget
