"""What a pipeline is asked to do, and which parts of that its stored state depends on."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from gridmedian.arrays import Floats
from gridmedian.errors import SettingsError
from gridmedian.spans import parse_span
from gridmedian.stream.engine import Engine
from gridmedian.stream.settings import StreamParameters

_UNSET_IN_FORMAT_1 = ("time_zone", "fade", "season")


class Task(Protocol):
    @property
    def stream(self) -> StreamParameters: ...

    @property
    def scoring(self) -> bool: ...

    @property
    def allows_missing(self) -> bool:
        """Whether a feature may be NaN."""

    @property
    def time_windows(self) -> tuple[int, int] | None:
        """The length and step that its timed engines share."""

    @property
    def recent(self) -> int | None:
        """How far back from the watermark its following engines look."""

    @property
    def day_zone(self) -> str | None:
        """The zone on whose clocks those are counted."""

    def limits(self, names: tuple[str, ...]) -> Floats:
        """Rows of each feature's least and greatest value."""

    def engines(self, features: tuple[str, ...]) -> Sequence[Engine]: ...

    def binding_settings(self) -> dict[str, Any]:
        """The settings that stored state cannot outlive. Any other may change between runs."""


def added_steps(stored: Mapping[str, Any], current: Mapping[str, Any]) -> int:
    """By how many steps the window has grown. 0 if it has not changed by whole steps, which would cut other panes."""
    if not ("window" in stored and "window" in current) or stored["step"] != current["step"]:
        return 0
    before, now, step = (parse_span(text).length for text in (stored["window"], current["window"], current["step"]))
    return 0 if (now - before) % step else (now - before) // step


def differences(stored: Mapping[str, Any], current: Mapping[str, Any]) -> str:
    """In words. Empty if state with the stored settings can go on with the current ones."""
    if added_steps(stored, current):
        stored = {**stored, "window": current["window"]}
    changes = {
        name: f"{name} was {value!r} and is now {current[name]!r}"
        for name, value in {**dict.fromkeys(_UNSET_IN_FORMAT_1), **stored}.items()
        if name in current and current[name] != value
    }
    if "window" in changes and "step" not in changes:
        changes["window"] += f", and it can change only by whole steps of {current['step']}"
    return "; ".join(changes.values())


def check_unchanged(stored: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    if changes := differences(stored, current):
        raise SettingsError(
            f"the stored state does not fit these settings: {changes}. Put that back, or start over "
            "(for the service, with `gridmedian reset` or another --name)"
        )
