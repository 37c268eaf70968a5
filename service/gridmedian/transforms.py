"""Features as users name them: `pm`, `log(pm)`, `log1p(pm)` or `angle(wind)`."""

import re
from collections.abc import Sequence

_CALL = re.compile(r"(log|log1p|angle)\((.+)\)", re.DOTALL)
_ELEMENT = re.compile(r"\[[0-9]+\]$")


def field_of(feature: str) -> str:
    return match[2] if (match := _CALL.fullmatch(feature)) else feature


def transforms_of(names: Sequence[str], features: Sequence[str]) -> list[str | None]:
    """For each of a batch's names. An array's elements share its transform."""
    # A column that is itself called `log(pm)` keeps that name, and is read as it is.
    calls = {match[2]: match[1] for match in map(_CALL.fullmatch, features) if match and match[0] not in names}
    return [calls.get(name) or calls.get(_ELEMENT.sub("", name)) for name in names]
