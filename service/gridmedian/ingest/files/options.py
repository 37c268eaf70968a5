"""What to say about a file when its content leaves doubt."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator


class FileOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    file_format: Literal["csv", "jsonl", "geojson", "parquet"] | None = Field(
        None, description="The file's format, if its name and first bytes don't show it."
    )
    separator: str | None = Field(
        None, description="The character between CSV fields, or 'tab' or 'space'. Default: from the header."
    )
    header_line: int | None = Field(
        None, ge=0, description="The line of a CSV's column names. 0: none, and the columns are 1, 2, 3, ..."
    )
    encoding: str = Field("utf-8", description="The text encoding, such as cp1252 or utf-16.")

    @field_validator("separator")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        if given is None:
            return None
        separator = {"tab": "\t", r"\t": "\t", "space": " "}.get(given, given)
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
            raise ValueError("must be 'tab', 'space' or one ASCII character other than a quote")
        return separator

    @field_validator("encoding")
    @classmethod
    def _text_encoding(cls, given: str) -> str:
        try:
            "".encode(given)
        except LookupError:
            raise ValueError("must name a text encoding, such as utf-8, cp1252 or utf-16") from None
        return given
