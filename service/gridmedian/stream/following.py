"""Bringing the models that follow the watermark up to it, by key, one model a step."""

from collections.abc import Iterable, Iterator, Sequence

from gridmedian.stream.clock.state import UNSET
from gridmedian.stream.engine import FollowingModel, Key, Result
from gridmedian.stream.keys import KeyTable


class Follower:
    """It stores nothing: each model knows how far it has got."""

    def __init__(self, keys: KeyTable, engines: Sequence[str]) -> None:
        self._keys, self._engines = keys, engines
        self.awake: set[Key] = set()
        """The keys that may have something to do."""
        self._reached = -UNSET  # So that it starts by looking at every key.

    def wake(self, key: Key) -> None:
        if self._engines:
            self.awake.add(key)

    def follow(self, watermark: int) -> Iterator[tuple[str, Iterable[Result]]]:
        """Yields an engine's name, and one model's results."""
        keys, has_gone_back = self._keys, watermark < self._reached
        if has_gone_back and self._engines:
            self.awake = set(keys.entries)
        self._reached, self.awake = watermark, {key for key in self.awake if key in keys.entries}
        for key in sorted(self.awake, key=lambda key: key or ""):
            entry, is_awake = keys.entries[key], False
            for engine in filter(entry.models.__contains__, self._engines):
                model: FollowingModel = entry.models[engine]
                if has_gone_back or (model.due is not None and model.due <= watermark):
                    results = model.follow(watermark)
                    keys.touch(entry)
                    yield engine, results
                is_awake |= model.due is not None
            if not is_awake:
                self.awake.remove(key)
