"""What the pipeline asks of an engine. It knows none by name."""

from collections.abc import Iterable
from enum import Enum
from typing import Any, Protocol

from gridmedian.arrays import Ints
from gridmedian.batch import Batch, Scores
from gridmedian.stream.calendar import Calendar
from gridmedian.stream.parts import Name, Part, Parts

Key = str | None


class Pace(Enum):
    """What makes an engine's results come."""

    TUPLES = "a key's own tuples"
    WINDOWS = "the calendar's windows, as they close"
    WATERMARK = "the watermark, however little it moves"


class Result(Protocol):
    @property
    def key(self) -> Key: ...

    @property
    def final(self) -> bool: ...

    def to_record(self) -> dict[str, Any]: ...


class Model(Protocol):
    """One engine's state for one key."""

    @property
    def nbytes(self) -> int: ...

    @property
    def written_bytes(self) -> int:
        """A running total of the parts that it has made or replaced."""

    @property
    def next_id(self) -> int:
        """Above every cluster id that it has used."""

    @property
    def room(self) -> int:
        """How many more tuples are sure to yield no result from `add`."""

    def add(self, columns: Any, rows: Ints, scores: Scores | None) -> Iterable[tuple[int, Result]]:
        """Take these rows of what `Engine.read` made. Yields each result with the row that completed it."""

    def preview(self, until: int) -> Iterable[Result]:
        """What is in no final result yet, but for time windows that start after `until`. Changes nothing."""

    def coarsen(self) -> bool:
        """Keep less detail, to save memory. False if it cannot."""

    def refine(self) -> None:
        """There is memory to spare again."""

    def parts(self) -> dict[Name, Part]:
        """The stored form. A part that has not changed is the same object as before."""

    def load(self, parts: Parts) -> None: ...


class WindowedModel(Model, Protocol):
    """Of the engine that the task's `window` is for."""

    def resize(self, added_steps: int) -> None:
        """The window is so many steps longer than it was when the model was stored, or shorter."""


class CountingModel(Model, Protocol):
    """Its results follow the key's own tuples, so it lives until it is retired."""

    def retire(self) -> Iterable[Result]:
        """Its last results."""


class TimedModel(Model, Protocol):
    """Its results follow the calendar, and it is forgotten once its windows have emptied."""

    def close(self, window: int) -> Result | None:
        """The final result of the calendar's first open window, if there is anything to say."""

    def next_due(self, window: int) -> int | None:
        """The first unpublished window from this one on that has a result. None if it has emptied."""

    @property
    def tuples(self) -> int:
        """How many it has taken."""

    def share(self) -> bytes:
        """What it holds, for `absorb`. Changes nothing."""

    def absorb(self, share: bytes) -> int:
        """Add what another model holds. Returns how many of those tuples are in no window that is open here."""


class FollowingModel(CountingModel, Protocol):
    """Its results follow the watermark. Like a counting model, it lives until it is retired."""

    @property
    def due(self) -> int | None:
        """Before this watermark it has nothing to do. None if only a tuple can change that."""

    def follow(self, watermark: int) -> Iterable[Result]:
        """Bring it to the watermark, which may have gone back."""


class Engine(Protocol):
    name: str
    pace: Pace
    has_windows: bool
    """Whether it makes windowed models."""
    tuples_per_result: int
    """The fewest of a key's tuples between two results from `add`."""

    def read(self, batch: Batch, watermarks: Ints | None) -> Any:
        """The batch in the form that its models take. A row's watermark is filled in before the row is added."""

    def new_model(self, key: Key, first_id: int, calendar: Calendar | None) -> CountingModel | TimedModel: ...
