"""The settings of `gridmedian serve` alone."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field


def _tile_template(url: str) -> str:
    parts = urlsplit(url)
    is_plain_host = (parts.hostname or "").replace(".", "").replace("-", "").isalnum() and "@" not in parts.netloc
    if parts.scheme not in ("http", "https") or not is_plain_host or not all(f"{{{axis}}}" in url for axis in "zxy"):
        raise ValueError("must be like https://tiles.example.org/{z}/{x}/{y}.png")
    return url


class WebParameters(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    host: str = Field("127.0.0.1", description="The address that serve listens on. It has no authentication.")
    port: int = Field(8080, ge=0, le=65_535, description="Its port. 0 picks a free one.")
    tile_url: Annotated[str, AfterValidator(_tile_template)] | None = Field(
        None, description="Map tiles for the live page, with {z}, {x} and {y}. Visitors' browsers fetch them."
    )
    tile_credit: str = Field("", description="The credit that the tiles' maker asks for.")
