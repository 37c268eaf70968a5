"""What reading carries from one record to the next: each key's last values, and where in a repeated hour it is."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from gridmedian.arrays import Flags, Floats, Ints, kernel
from gridmedian.ingest.keys import Keys
from gridmedian.ingest.table import Table
from gridmedian.stream.parts import Name, Part, Parts
from gridmedian.zones import instants_of

_LAST, _CLOCKS = "last values", ("last times",)
# A tuple further than this from a repeated hour says nothing about it.
_NEAR = 3 * 3_600_000

IsDone = Callable[[Ints, Ints | None], Flags]
"""Given their origins and items, which tuples are done with."""


class StoredValues(msgspec.Struct):
    values: dict[str, float]
    turn: int
    """Rises with each reading, so that the key with the oldest is forgotten first."""


class StoredTimes(msgspec.Struct):
    by_partition: dict[int, int]


class _Readings(NamedTuple):
    table: Table
    names: Sequence[str]
    values: Floats
    keys: Keys


class Carry:
    """It moves on only as tuples are done with, so that it can be stored in the middle of a batch."""

    def __init__(self, max_keys: int) -> None:
        self._max_keys, self._turn = max_keys, 0
        self._last: dict[str, StoredValues] = {}
        self._times: dict[int, int] = {}
        self._changed: set[str] = set()
        self._new_readings: _Readings | None = None
        self._new_times: tuple[Table, Ints, Flags] | None = None

    def fill(self, table: Table, names: Sequence[str], values: Floats, keys: Keys) -> Floats:
        """With each NaN replaced by the key's last value, if it has one. A row with no key is left as it is."""
        self._new_readings = _Readings(table, names, values, keys)
        return _fill_forward(values, keys.codes, self._last_values(names, keys.texts))

    def place(self, table: Table, times: Ints, is_local: Flags, is_sound: Flags, zone: str) -> Ints:
        """Local times as instants. Of two that read the same, it is the one nearer to the tuple before."""
        first, second = (np.where(is_local, instants, times) for instants in instants_of(times, zone))
        partitions = _partitions(table)
        for partition in np.unique(partitions[(first != second) & is_sound]).tolist():
            rows = np.flatnonzero((partitions == partition) & is_sound)
            first[rows] = _nearest(first[rows], second[rows], self._times.get(partition, int(first[rows[0]])))
        self._new_times = table, first, is_sound
        return first

    def advance(self, is_done: IsDone | None = None) -> None:
        """Take in the last batch, or the part of it that is done."""
        if self._new_readings:
            table, names, values, keys = self._new_readings
            codes = keys.codes if is_done is None else np.where(is_done(table.origin, table.item), keys.codes, -1)
            self._remember(names, values, Keys(codes, keys.texts))
        if self._new_times:
            table, times, counts = self._new_times
            counts = counts if is_done is None else counts & is_done(table.origin, table.item)
            partitions, lasts = np.unique(_partitions(table)[counts][::-1], return_index=True)
            self._times |= dict(zip(partitions.tolist(), times[counts][::-1][lasts].tolist(), strict=True))
        if is_done is None:
            self._new_readings = self._new_times = None

    def _last_values(self, names: Sequence[str], keys: Sequence[str]) -> Floats:
        stored = [self._last[key].values if key in self._last else {} for key in keys]
        return np.array([[own.get(name, np.nan) for name in names] for own in stored]).reshape(-1, len(names))

    def _remember(self, names: Sequence[str], values: Floats, keys: Keys) -> None:
        last = self._last_values(names, keys.texts)
        _fill_forward(values, keys.codes, last)
        codes, from_end = np.unique(keys.codes[::-1], return_index=True)
        for code in codes[np.argsort(-from_end)].tolist():
            if code >= 0:
                key, self._turn = keys.texts[code], self._turn + 1
                self._last.pop(key, None)
                self._last[key] = StoredValues(dict(zip(names, last[code].tolist(), strict=True)), self._turn)
                self._changed.add(key)
        for key in list(self._last)[: -self._max_keys] if len(self._last) > self._max_keys else ():
            del self._last[key]
            self._changed.add(key)

    def parts(self) -> dict[Name, Part]:
        parts: dict[Name, Part] = {(_LAST, key): stored for key, stored in self._last.items()}
        return parts | ({_CLOCKS: StoredTimes(dict(self._times))} if self._times else {})

    def changes(self) -> dict[Name, Part | None]:
        changes: dict[Name, Part | None] = {(_LAST, key): self._last.get(key) for key in self._changed}
        self._changed = set()
        return changes | ({_CLOCKS: StoredTimes(dict(self._times))} if self._times else {})

    def load(self, parts: Parts) -> None:
        stored = {key: own.take((), StoredValues) for key, own in parts.split(_LAST).items()}
        self._last = dict(sorted(stored.items(), key=lambda pair: pair[1].turn))
        self._turn = max((own.turn for own in stored.values()), default=0)
        if times := parts.take_if_there(_CLOCKS, StoredTimes):
            self._times = times.by_partition


def _partitions(table: Table) -> Ints:
    return np.zeros(len(table), np.int64) if table.partition is None else table.partition


@kernel
def _fill_forward(values: Floats, codes: Ints, last: Floats) -> Floats:
    """Also brings `last` up to date."""
    filled = values.copy()
    for row in range(len(codes)):
        for feature in range(values.shape[1] if codes[row] >= 0 else 0):
            if np.isnan(values[row, feature]):
                filled[row, feature] = last[codes[row], feature]
            elif np.isfinite(values[row, feature]):
                last[codes[row], feature] = values[row, feature]
    return filled


@kernel
def _nearest(first: Ints, second: Ints, before: int) -> Ints:
    chosen = first.copy()
    for row in range(len(first)):
        if abs(second[row] - before) <= min(abs(first[row] - before), _NEAR):
            chosen[row] = second[row]
        before = chosen[row]
    return chosen
