"""A shard under --merge: it sends its panes to the keys' owners, and solves what the others send it."""

import time
from collections.abc import Generator
from dataclasses import replace
from typing import Any

import numpy as np

from gridmedian.batch import Decoded
from gridmedian.kafka.source import Fetched
from gridmedian.service.exchange import EXCHANGE, Exchange, Letter
from gridmedian.service.intake import Intake
from gridmedian.service.shard import Shard, Turns
from gridmedian.stream.clock.state import Silence
from gridmedian.stream.engine import Key
from gridmedian.stream.output import Status
from gridmedian.stream.parts import Parts
from gridmedian.stream.pipeline import Pipeline
from gridmedian.stream.relay import Relay, Seat, owner_of


class MergingShard(Shard):
    _front: Relay | None

    def _prepare(self, parts: Parts) -> None:
        self._parts = parts
        self._exchange = Exchange(self._context, self._number, parts, self.topics.state_id)

    def _is_own(self, key: Key) -> bool:
        return owner_of(key, self._context.shards) == self._number

    def _adopt(self, pipeline: Pipeline) -> None:
        seat = Seat(self._number, self._context.shards, self.topics.partitions)
        self.pipeline, self._front = pipeline, Relay(self._context.job, pipeline, seat, self._parts)

    def _read(self, fetched: Fetched, at_end: bool) -> Decoded:
        """The clock knows every partition by its number, even a shard's only one."""
        decoded = super()._read(fetched, at_end)
        if decoded.batch.partition is None:
            decoded.batch = replace(decoded.batch, partition=np.full(len(decoded.batch), self._number))
        return decoded

    def _before_poll(self) -> Turns:
        yield from self._receive()
        while self._front and self._front.must_wait():
            self.is_waiting = True
            yield from self._watch_partitions(self._source.lagging())
            self._commit_if_due(backlog=False)
            yield False
            yield from self._receive()
        self.is_waiting = False

    def _await_more(self, held: Fetched) -> Generator[bool, None, Fetched]:
        """Or for the schema that another shard has settled."""
        intake = self._intake
        while not (later := self._poll()).messages and self._intake is intake:
            self.is_waiting = True
            yield from self._receive()
            self._commit_if_due(backlog=False)
            yield False
        self.is_waiting = False
        return later

    def _receive(self) -> Turns:
        context = self._context
        for sender, letter in self._exchange.letters():
            if self._intake.reader.schema.tuples < letter.schema.tuples:
                self._intake = Intake(context.settings, context.job, context.registry, letter.schema)
            if self.pipeline is None:
                self._adopt(Pipeline(context.job, letter.features))
                context.proven.set()
            assert self._front is not None
            self._check_features(letter.features)
            if letter.dispatch.gathered.parcels or letter.dispatch.times["is_heard"].any():
                self._note_traffic()
            yield from self._publish(self._front.receive(sender, letter.dispatch, self._limit()))
            # First who is idle, since a stream that wakes must hold the watermark for this shard's partitions too.
            yield from self._watch_partitions(self._source.lagging())
            yield from self._publish(self._front.settle(Silence.NONE, self._limit()))

    def _active_partitions(self, waiting: set[int]) -> dict[int, bool]:
        assert self._front is not None
        heard, last = self._front.take_heard_partitions(), self._front.last_heard_partitions()
        return self._idleness.active(heard, waiting, self._offsets(), time.monotonic(), last)

    def _has_output(self) -> bool:
        return super()._has_output() or bool(self._front and self._front.has_new_promise)

    def _changes(self) -> dict[Any, Any]:
        if self._front and self.pipeline and (dispatches := self._front.dispatches()):
            letters = [Letter(self.pipeline.names, self._intake.reader.schema, one) for one in dispatches]
            self._outbox.add_panes(self._exchange.records(letters))
        return super()._changes() | {EXCHANGE: self._exchange.stored}

    def _watch_partitions(self, waiting: set[int]) -> Turns:
        before = self._active
        yield from super()._watch_partitions(waiting)
        self._unsaved |= self._active != before  # The other shards must hear of it.

    def _heed_silence(self) -> Turns:
        had_rung = self._pause.has_rung, self._long_silence.has_rung
        yield from super()._heed_silence()
        self._unsaved |= had_rung != (self._pause.has_rung, self._long_silence.has_rung)

    def status(self) -> Status:
        if self._front is None:
            return Status()
        event_time, grace = self._front.event_time()
        return super().status()._replace(event_time=event_time, grace=grace)

    def close(self) -> None:
        super().close()
        self._exchange.close()
