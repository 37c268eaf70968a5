"""The models of every live key: what they cost, and what of them has changed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from gridmedian.stream.calendar import Calendar
from gridmedian.stream.engine import Engine, Key
from gridmedian.stream.parts import Name, Part, Parts, blaming

KEY = "model"
"""The names of a key's parts start with this and the key."""
# An entry with its text, its place in the tables, and what is remembered of its stored parts.
_ENTRY_BYTES = 1000
# The small parts that every changed key writes again.
_HEAD_BYTES = 400


class StoredKey(msgspec.Struct):
    last_seen: int


@dataclass(slots=True)
class Entry:
    key: Key
    models: dict[str, Any] = field(default_factory=dict)
    """By the engine's name."""
    last_seen: int = 0
    """The number of this key's last tuple in the whole stream."""
    nbytes: int = 0
    saved: dict[str, dict[Name, Part]] | None = None
    """Each engine's parts as they were last stored."""
    written_when_saved: int = 0
    unsaved_bytes: int = 0


class KeyTable:
    def __init__(self, engines: Sequence[Engine], calendar: Calendar | None) -> None:
        self.entries: dict[Key, Entry] = {}
        self.nbytes = 0
        self.unsaved_bytes = 0
        """About how much `changes` would hold."""
        self.first_free_id = 0
        """Above every id of a model that is gone, so that a key that comes back reuses none."""
        self.unpreviewed: set[Key] = set()
        self._engines, self._calendar = engines, calendar
        self._unsaved: dict[Key, Entry] = {}

    def open(self, key: Key) -> Entry:
        """The key's entry, with a model for each engine."""
        entry = self.entries.get(key)
        if entry is None:
            # One that has gone since the last save still knows which of its parts are stored.
            entry = self.entries[key] = self._unsaved.get(key) or Entry(key)
        if len(entry.models) < len(self._engines):
            for engine in self._engines:
                if engine.name not in entry.models:
                    entry.models[engine.name] = engine.new_model(key, self.first_free_id, self._calendar)
        self.unpreviewed.add(key)
        return entry

    def touch(self, entry: Entry) -> None:
        """Note that the entry has changed, and forget it if no model is left."""
        nbytes = written = 0
        for model in entry.models.values():
            nbytes += model.nbytes
            written += model.written_bytes
        unsaved = _HEAD_BYTES + min(max(written - entry.written_when_saved, 0), nbytes)
        if entry.models:
            nbytes += _ENTRY_BYTES + len(entry.key or "")
        self.nbytes += nbytes - entry.nbytes
        self.unsaved_bytes += unsaved - entry.unsaved_bytes
        entry.nbytes, entry.unsaved_bytes = nbytes, unsaved
        self._unsaved[entry.key] = entry
        if not entry.models:
            del self.entries[entry.key]
            self.unpreviewed.discard(entry.key)
            if entry.saved is None:
                del self._unsaved[entry.key]
                self.unsaved_bytes -= unsaved

    def drop(self, entry: Entry, engine: str) -> None:
        self.first_free_id = max(self.first_free_id, entry.models.pop(engine).next_id)
        entry.written_when_saved = 0
        self.touch(entry)

    def in_order(self) -> list[Entry]:
        """By key, since the order in which keys came can depend on batching and restarts."""
        return sorted(self.entries.values(), key=lambda entry: entry.key or "")

    def parts(self) -> dict[Name, Part]:
        parts: dict[Name, Part] = {}
        for key, entry in self.entries.items():
            parts[KEY, key] = StoredKey(entry.last_seen)
            for engine, model in entry.models.items():
                parts |= {(KEY, key, engine, *name): part for name, part in model.parts().items()}
        return parts

    def changes(self) -> dict[Name, Part | None]:
        """The parts that are new since the last call; None for those that are gone."""
        changes: dict[Name, Part | None] = {}
        for key, entry in self._unsaved.items():
            changes[KEY, key] = StoredKey(entry.last_seen) if entry.models else None
            saved, current = entry.saved or {}, _note_saved(entry)
            for engine in saved.keys() | current.keys():
                before, after = saved.get(engine, {}), current.get(engine, {})
                changes |= {(KEY, key, engine, *name): None for name in before.keys() - after.keys()}
                changes |= {
                    (KEY, key, engine, *name): new for name, new in after.items() if before.get(name) is not new
                }
        self._unsaved, self.unsaved_bytes = {}, 0
        return changes

    def load(self, parts: Parts) -> None:
        by_key = parts.split(KEY)
        while by_key:
            key, own = by_key.popitem()
            entry = self.entries[key] = Entry(key, last_seen=own.take((), StoredKey).last_seen)
            by_engine = own.split()
            for engine in self._engines:
                if stored := by_engine.get(engine.name):
                    model = entry.models[engine.name] = engine.new_model(key, 0, self._calendar)
                    with blaming(stored.prefix):
                        model.load(stored)
            self.unpreviewed.add(key)
            self.touch(entry)

    def note_stored(self) -> None:
        for entry in self._unsaved.values():
            _note_saved(entry)
        self._unsaved, self.unsaved_bytes = {}, 0


def _note_saved(entry: Entry) -> dict[str, dict[Name, Part]]:
    entry.saved = {engine: model.parts() for engine, model in entry.models.items()}
    entry.written_when_saved = sum(model.written_bytes for model in entry.models.values())
    entry.unsaved_bytes = 0
    return entry.saved
