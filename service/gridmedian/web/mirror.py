"""Keeping a store in step with its topic, on a thread of its own."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing
from typing import Generic, TypeVar

from confluent_kafka import Message

from gridmedian.errors import GridmedianError, InputError, UnavailableError
from gridmedian.kafka.cluster import Cluster
from gridmedian.kafka.tail import backwards, forwards
from gridmedian.monitoring.logs import Sparingly
from gridmedian.web.store import ResultStore, SpotStore

_RETRY_SECONDS = 1.0
log = logging.getLogger(__name__)
Store = TypeVar("Store", ResultStore, SpotStore)


class Mirror(Generic[Store]):
    """It reads on from the topic's end, and back from there, so that a long history holds up no current answer."""

    def __init__(
        self, cluster: Cluster, topic: str, new_store: Callable[[], Store], before_adding: Callable[[], None]
    ) -> None:
        self._cluster, self._topic, self._before_adding = cluster, topic, before_adding
        self._new_store: Callable[[], Store] = new_store
        self.store: Store = new_store()
        self.is_whole = False
        """Whether the store has all that the topic had to say."""
        self.failure: GridmedianError | None = None
        """A fault that waiting cannot cure."""
        self._stopping, self._warnings = threading.Event(), Sparingly(log)
        self._thread = threading.Thread(target=self._run, name=topic, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(_RETRY_SECONDS)

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                if partitions := self._cluster.partition_count(self._topic):
                    self._follow(range(partitions))
                self.is_whole = True
            except UnavailableError as error:
                self._warn(f"will read topic {self._topic} again", error)
            except GridmedianError as error:
                self.failure, self.is_whole = error, True
                self._warn(f"cannot read topic {self._topic}", error)
                return
            self._stopping.wait(_RETRY_SECONDS)

    def _follow(self, partitions: range) -> None:
        ends = self._cluster.offsets(self._topic, partitions, latest=True, committed=True)
        store, older = self._new_store(), backwards(self._cluster, self._topic, ends)
        self.store, self.is_whole = store, False
        with closing(forwards(self._cluster, self._topic, ends, lambda: self.is_whole)) as newer, closing(older):
            for messages in newer:
                self._add(messages, lambda message: store.add_newer(message.value() or b""))
                if not self.is_whole:
                    messages_before = next(older, None) if store.needs_older else None
                    self._add(
                        messages_before or [], lambda message: store.add_older(message.key(), message.value() or b"")
                    )
                    self.is_whole = messages_before is None
                if self._stopping.is_set():
                    return

    def _add(self, messages: list[Message], add: Callable[[Message], None]) -> None:
        if messages:
            self._before_adding()
        for message in messages:
            try:
                add(message)
            except InputError as error:
                self._warn(f"skipped a message of topic {self._topic}", error)

    def _warn(self, event: str, error: Exception) -> None:
        self._warnings.warn(event, cause=self._cluster.clients.redact(str(error)))
