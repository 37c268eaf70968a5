"""A shard: some input partitions, the models they feed, a state partition and a transactional id."""

import logging
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from gridmedian.batch import Decoded
from gridmedian.errors import InputError, SettingsError, UnavailableError, UnsettledError
from gridmedian.kafka.source import Fetched, Source
from gridmedian.service.allowance import Allowance
from gridmedian.service.context import Context
from gridmedian.service.delivery import Delivery
from gridmedian.service.idleness import Idleness
from gridmedian.service.intake import Intake
from gridmedian.service.outbox import Outbox
from gridmedian.service.position import POSITION, Position, binding, compare_partitioners, resumable, starting_places
from gridmedian.service.rejections import Rejections
from gridmedian.service.restore import restore
from gridmedian.service.seed import seeded_pipeline
from gridmedian.service.timing import Cadence, Countdown
from gridmedian.stream.clock.state import Silence
from gridmedian.stream.output import Limit, Output, Status
from gridmedian.stream.parts import Parts
from gridmedian.stream.pipeline import Pipeline
from gridmedian.stream.relay import Relay

_REGISTRY_RETRY_SECONDS = 0.25
_MOST_WAITING_BYTES = 64 << 20
log = logging.getLogger(__name__)
Turns = Iterator[bool]
"""Work that gives way after each bounded piece, and says whether more is at hand."""


class Shard:
    """After an UnavailableError it is spent, and must be opened again."""

    def __init__(self, context: Context, number: int, allowance: Allowance, keep_going: Callable[[], bool]) -> None:
        """Take the shard over: fence first, and only then read the state, which can no longer change."""
        settings, cluster, job = context.settings, context.cluster, context.job
        self._context, self._number, self._allowance = context, number, allowance
        self._outbox = Outbox(cluster.clients, settings, number, allowance)
        self.topics = context.describe_topics()
        self._ledger, position, pipeline, self._intake, parts = restore(context, number, self._outbox, keep_going)
        partitions = list(range(number, self.topics.partitions, context.shards))
        read_ends = partial(cluster.offsets, settings.events, latest=True)
        stored, ends = resumable(context, position, self.topics.input_id), read_ends(partitions)
        self._places = starting_places(context, stored, self.topics.input_id, ends)
        self.committed, self.commits = self._offsets(), position.commits if position else 0
        self.rejections = Rejections(number, context.proven)
        if stored and stored.partitioners and context.placement.is_inferred:
            context.placement.keep(stored.partitioners, number)
        self.pipeline: Pipeline | None = None
        self._front: Pipeline | Relay | None = None
        """What takes the tuples."""
        self._prepare(parts)
        if pipeline:
            context.proven.set()
            self._adopt(pipeline)
        now = time.monotonic()
        self._idleness, self._cadence = Idleness(partitions, settings.idle_after.seconds, now, read_ends), Cadence(now)
        self._pause = Countdown(settings.preview_after.seconds, now)
        self._long_silence = Countdown(max(settings.preview_after.seconds, settings.idle_after.seconds), now)
        self._active: dict[int, bool] = {}
        self._delivery: Delivery | None = None
        self.is_stored, self.is_busy, self._unsaved = False, False, True
        self.is_waiting = False
        """For enough messages to settle the schema, or for a slower shard. That is no stall."""
        # At once, or a crash would move the start on, past events that came meanwhile.
        if stored or settings.start != "earliest" or self.committed == ends:
            self.commit()
        # After that commit, which would otherwise bind the state to settings that have read nothing yet.
        if settings.seed and not pipeline:
            self._adopt(seeded_pipeline(settings.seed, job, self._is_own))
            log.info("started from the seed", extra={"shard": number, "keys": self.status().keys})
        self._source = Source(cluster.clients, settings.events, self._places, ends, need_stamps=job.timed)
        self._timeout, self._turns = 0.0, self._run()

    def _prepare(self, parts: Parts) -> None:
        """For a kind of shard that stores more."""

    def _adopt(self, pipeline: Pipeline) -> None:
        self.pipeline = self._front = pipeline

    def _is_own(self, key: str | None) -> bool:
        placement = self._context.placement
        return not placement.is_needed or placement.homes([key or ""]) == [self._number]

    def step(self, timeout: float) -> bool:
        """Do one bounded piece of work, and commit if that is due. Returns whether more is at hand."""
        self._timeout = timeout
        return next(self._turns)

    def _run(self) -> Turns:
        yield from self._watch_partitions(set(self._places))  # also finishes what the last owner left
        while True:
            yield from self._before_poll()
            fetched = self._poll()
            moved = {number for number, end in fetched.ends.items() if end.offset != self._places[number].offset}
            if moved:
                yield from self._process(fetched, moved)
            lagging = self._source.lagging()
            yield from self._watch_partitions(lagging)
            if not lagging:
                yield from self._heed_silence()
            self._commit_if_due(self._source.backlog)
            yield bool(moved) or self._source.backlog
            while self.rejections.failure:
                yield False

    def _before_poll(self) -> Turns:
        return iter(())

    def _poll(self) -> Fetched:
        keys = self.pipeline.status().keys if self.pipeline else 1
        return self._source.poll(self._timeout, keys, self._limit().tuples, self._allowance.nbytes)

    def _process(self, fetched: Fetched, moved: set[int]) -> Turns:
        fetched, decoded = yield from self._decode(fetched)
        self._context.metrics.count_input(len(fetched.messages), decoded)
        self.rejections.note_skipped(decoded)
        delivery = self._delivery = Delivery(fetched, decoded, self._places)
        if len(delivery.batch):
            self._agree_on_partitioner()
            if self.pipeline is None:
                log.info(
                    "settled the input's schema",
                    extra=msgspec.structs.asdict(self._intake.reader.schema) | {"shard": self._number},
                )
                self._adopt(Pipeline(self._context.job, delivery.batch.names))
            self._check_features(delivery.batch.names)
        # Before the batch, so that a partition that wakes holds the watermark for its own tuples.
        yield from self._watch_partitions(self._source.lagging() | moved)
        if self._front and len(delivery.batch):
            self._note_traffic()
            yield from self._publish(self._front.process(delivery.batch, self._limit()), delivery)
        else:
            yield from self._publish([Output()], delivery)
        self._delivery = None

    def _agree_on_partitioner(self) -> None:
        """Say first, and look then, so that of two replicas that disagree at least one finds out before it goes on."""
        placement = self._context.placement
        if placement.is_inferred and placement.agreed != placement.candidates:
            self._context.proven.set()
            self._unsaved = True
            self.commit()
            compare_partitioners(self._context, self.topics.input_id)
            placement.agreed = placement.candidates

    def _check_features(self, names: tuple[str, ...]) -> None:
        if self.pipeline and names != self.pipeline.names:
            raise SettingsError(f"the input has the features {names}, and the models {self.pipeline.names}")

    def _note_traffic(self) -> None:
        for countdown in (self._pause, self._long_silence):
            countdown.wind(time.monotonic())

    def _read(self, fetched: Fetched, at_end: bool) -> Decoded:
        decoded = self._intake.read(fetched, at_end)
        self._context.placement.check(decoded, self._number)
        return decoded

    def _decode(self, fetched: Fetched) -> Generator[bool, None, tuple[Fetched, Decoded]]:
        """Messages wait while the registry is out of reach, or they are too few to settle the schema."""
        causes, at_end = set(), False
        while True:
            try:
                return fetched, self._read(fetched, at_end)
            except (UnavailableError, UnsettledError) as error:
                lacking = "more messages" if isinstance(error, UnsettledError) else "the registry"
                if lacking not in causes:
                    log.warning(f"waiting for {lacking}", extra={"cause": str(error)})
            causes.add(lacking)
            self.commit()
            if lacking == "more messages":
                fetched = fetched.followed_by((yield from self._await_more(fetched)))
                at_end = sum(map(len, filter(None, fetched.values))) > _MOST_WAITING_BYTES
                continue
            retry_at = time.monotonic() + _REGISTRY_RETRY_SECONDS
            while time.monotonic() < retry_at:
                yield False

    def _await_more(self, held: Fetched) -> Generator[bool, None, Fetched]:
        self._pause.wind(time.monotonic())
        while not (later := self._poll()).messages:
            self.is_waiting = True
            if self._pause.rings(time.monotonic()):
                self._preview_unsettled(held)
            yield False
        self.is_waiting = False
        return later

    def _preview_unsettled(self, held: Fetched) -> None:
        """What the messages would give if no more came. Nothing is kept of it, and no result is final."""
        context = self._context
        with suppress(InputError, UnavailableError):
            intake = Intake(context.settings, context.job, context.registry, self._intake.reader.schema)
            context.placement.check(decoded := intake.read(held, at_end=True), self._number)
            if not len(batch := decoded.batch):
                return
            scratch = Pipeline(context.job, batch.names)
            for out in (scratch.update(batch), *scratch.preview()):
                results = {engine: [replace(one, final=False) for one in own] for engine, own in out.results.items()}
                self._outbox.add(Output(results), context.encoders, None)
            context.proven.set()
        self._unsaved = True
        self.commit()

    def _heed_silence(self) -> Turns:
        """It bears out a jump in time, and shows the open windows."""
        if self._front and self._pause.rings(time.monotonic()):
            yield from self._publish(self._front.settle(Silence.PAUSE, self._limit()))
            yield from self._publish(self._front.preview_news(self._limit()))
        if self._front and self._long_silence.rings(time.monotonic()):
            yield from self._publish(self._front.settle(Silence.LONG, self._limit()))

    def _watch_partitions(self, waiting: set[int]) -> Turns:
        """Tell the pipeline which partitions are idle."""
        if self._front and (active := self._active_partitions(waiting)) != self._active:
            self._active = active
            self._front.set_partitions(active)
            yield from self._publish(self._front.settle(Silence.NONE, self._limit()))

    def _active_partitions(self, waiting: set[int]) -> dict[int, bool]:
        """A lone one is the pipeline's partition 0, and never idle."""
        if not (self._front and len(self._places) > 1 and self._context.job.timed):
            return {0: True}
        return self._idleness.active(self._front.take_heard_partitions(), waiting, self._offsets(), time.monotonic())

    def _publish(self, outputs: Iterable[Output], delivery: Delivery | None = None) -> Turns:
        started = time.perf_counter()
        for out in outputs:
            seconds = time.perf_counter() - started
            if delivery:
                self._places, out.rejects = delivery.advance(out.remaining, out.rejects)
                self.rejections.note(out, delivery.messages)
            self.rejections.note_pooled(out)
            self._outbox.add(out, self._context.encoders, delivery)
            self._context.metrics.observe(self._number, out, seconds)
            self._unsaved |= delivery is not None or self._outbox.nbytes > 0 or not out.is_last
            self.is_busy = not out.is_last
            if self.is_busy:
                self._commit_if_due(backlog=True)
                yield True
            started = time.perf_counter()

    def _limit(self) -> Limit:
        features = len(self.pipeline.names) if self.pipeline else 1
        return self._allowance.limit(self._context.result_bytes(features))

    def _offsets(self) -> dict[int, int]:
        return {number: place.offset for number, place in self._places.items()}

    def _commit_if_due(self, backlog: bool) -> None:
        nbytes = self._outbox.nbytes + (self._front.unsaved_bytes if self._front else 0)
        is_due = self._cadence.is_due(self._has_output(), backlog, time.monotonic())
        if is_due or nbytes >= self._allowance.nbytes:
            self.commit()

    def _has_output(self) -> bool:
        return self._outbox.nbytes > 0

    def _changes(self) -> dict[Any, Any]:
        return self._front.changes() if self._front else {}

    def commit(self) -> None:
        context, has_models, has_output = self._context, self.pipeline is not None, self._outbox.nbytes > 0
        if not self._unsaved or (self._outbox.has_dead_letters and not context.proven.is_set()):
            return
        started = time.monotonic()
        if context.settings.splits_by_key and has_output:
            context.count_partitions()  # after a change, keys have moved and these results may be partial
        changes = self._changes()
        settings = binding(context, has_models)
        reader = self._intake.reader
        reader.carry.advance(partial(self._delivery.are_before, self._places) if self._delivery else None)
        changes |= reader.carry.changes()
        schema = reader.schema if has_models else None
        partitioners = context.placement.candidates if context.placement.is_inferred else None
        changes[POSITION] = Position(
            settings, has_models, self.topics.input_id, self._places, self.commits + 1, schema, partitioners
        )
        state = [*self._ledger.write(changes), self._ledger.manifest()]
        self._outbox.commit(state)
        self.committed, self.commits = self._offsets(), self.commits + 1
        self.is_stored, self._unsaved, finished = True, False, time.monotonic()
        self._cadence.note_commit(started, finished)
        context.metrics.committed(finished - started, sum(len(value or b"") for _, value in state))

    def status(self) -> Status:
        return self.pipeline.status() if self.pipeline else Status()

    def ends(self) -> dict[int, int]:
        """As far as the consumer has heard."""
        return self._source.ends()

    def close(self) -> None:
        self._outbox.close()
        self._source.close()
        self._turns = iter(())  # It refers back to the shard, and would keep the models in memory.
