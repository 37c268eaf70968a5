"""Which of a file's columns the user's fields mean."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gridmedian.batch import MAX_FEATURES, Fields
from gridmedian.errors import InputError
from gridmedian.ingest.keys import NOT_TEXT
from gridmedian.ingest.layout import Layout, plain_features
from gridmedian.ingest.table import listing
from gridmedian.transforms import field_of

MAX_COLUMNS = 4096


def fold(name: str) -> str:
    """A header that is written as a comment starts with #."""
    return unicodedata.normalize("NFKC", name).strip().removeprefix("#").strip().casefold()


def _require_sound(names: Iterable[str]) -> None:
    if unsound := [name.replace(NOT_TEXT, "?") for name in names if NOT_TEXT in name]:
        raise InputError(f"the name {unsound[0][:60]!r} is in another encoding; give that, as --encoding cp1252")


class Columns:
    """An empty name is a column without one. In a nested file, a name may be within one of the `envelopes`."""

    def __init__(self, names: Sequence[str], envelopes: Sequence[str] = ()) -> None:
        self.names, self._envelopes = names, ("", *envelopes)
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(names):
            self._places.setdefault(fold(name), []).append(place)

    def place(self, name: str) -> int | None:
        """Letter case and surrounding space matter only if two columns would fit."""
        for spelling in (envelope + name for envelope in self._envelopes):
            alike = self._places.get(fold(spelling), [])
            places = [place for place in alike if self.names[place] == spelling] or alike
            if len(places) > 1:
                raise InputError(f"{name!r} fits more than one column: {listing(self.names[p] for p in places)}")
            if places:
                return places[0]
        return int(name) - 1 if name.isascii() and name.isdigit() and 1 <= int(name) <= len(self.names) else None

    def spelling(self, path: str) -> str | None:
        """As the file has it. A path may go on into an array."""
        stems = [path, *(path[:end] for end in range(len(path) - 1, 0, -1) if path[end] == "[")]
        found = ((stem, place) for stem in stems if (place := self.place(stem)) is not None)
        return next((self.names[place] + path[len(stem) :] for stem, place in found), None)

    def elements(self, name: str) -> int:
        """How many columns spell out an array of this name."""
        return next(index for index in range(MAX_COLUMNS + 1) if self.place(f"{name}[{index}]") is None)

    def choose(self, fields: Fields, numeric: Iterable[int]) -> Fields:
        """With no features named, they are the `numeric` columns that have a name and no other use."""
        if not fields.features:
            used = {self.place(slot.path) for slot in Layout(fields).slots}
            features = tuple(self.names[place] for place in numeric if self.names[place] and place not in used)
            if not features:
                raise InputError(f"no column holds numbers; name the --features among {listing(self.names)}")
            if len(features) > MAX_FEATURES:
                raise InputError(f"more than {MAX_FEATURES} features; name fewer --features among {listing(features)}")
            _require_sound(features)
            return replace(fields, features=features)
        literal = [name for name in fields.features if field_of(name) != name and self.place(name) is not None]
        return replace(fields, features=plain_features(fields.features, literal))

    def first_absent(self, fields: Fields) -> str | None:
        return Layout(fields).first_absent(
            lambda slot: self.spelling(slot.path) is not None or self.elements(slot.path) > 0
        )

    def require(self, fields: Fields) -> None:
        if absent := self.first_absent(fields):
            _require_sound(() if absent.isascii() else self.names)
            unnamed = [
                f"; column {place} has no name, and goes by {place}" for place, n in enumerate(self.names, 1) if not n
            ]
            raise InputError(
                f"there is no column {absent!r}; the columns are {listing(self.names)}{''.join(unnamed[:1])}"
            )
