"""What a user may choose about the hot spot engine."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gridmedian.spans import Duration, parse_span

MAX_HOTSPOT_FEATURES = 3
LEAST_CELLS = 16
_LEAST_RECENT = 1000
_LEAST_BASELINE_IN_RECENTS = 4


class HotspotParameters(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    recent: Duration = Field(parse_span("1h"), description="The span of event time in which activity is counted.")
    baseline: Duration = Field(
        parse_span("14d"), description="The span before that, which shows what is usual for each place."
    )
    sensitivity: float = Field(
        1, ge=0.1, le=3, description="Higher finds weaker spots, sooner, and raises more alerts. 2 halves the evidence."
    )
    hotspot_cells: int = Field(
        2048, ge=LEAST_CELLS, le=65_536, description="The most cells that one key's baseline is kept in."
    )

    @model_validator(mode="after")
    def _check_spans(self) -> Self:
        if self.recent.length < _LEAST_RECENT:
            raise ValueError(f"recent ({self.recent}) must be at least 1s")
        if self.baseline.length < _LEAST_BASELINE_IN_RECENTS * self.recent.length:
            raise ValueError(
                f"baseline ({self.baseline}) must be at least {_LEAST_BASELINE_IN_RECENTS} times recent ({self.recent})"
            )
        return self
