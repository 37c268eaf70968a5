"""What a user may choose about the subspace engine."""

from pydantic import BaseModel, ConfigDict, Field

LEAST_TREE_MEMORY = 0.01


class SubspaceParameters(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    units: int = Field(50, ge=2, le=1000, description="How many equal units each feature's range is cut into.")
    min_support: float = Field(
        0.01, ge=1e-6, le=1, description="The share of rows that makes a unit dense: 0.01 is 1%."
    )
    min_lift: float = Field(
        1.5,
        ge=0,
        description="Report clusters that are this many times as dense as independent features would make them. "
        "0 reports all of CLIQUE's.",
    )
    half_life: int | None = Field(None, ge=100, le=10**15, description="After how many rows a row counts half as much.")
    horizon: int = Field(50_000, ge=1, le=10**15, description="Announce clusters expected within this many rows.")
    min_dimensions: int = Field(2, ge=1, le=64, description="Report clusters in at least this many features.")
    tree_memory: float = Field(
        16, ge=LEAST_TREE_MEMORY, le=1024, description="The most that one model's monitoring tree may hold, in MB."
    )
