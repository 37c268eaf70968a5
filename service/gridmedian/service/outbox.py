"""A shard's effects, and the one place where they are committed."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import repeat

from gridmedian.batch import Scores
from gridmedian.egress.flat import FlatEncoder
from gridmedian.egress.records import SCHEMAS, RecordEncoder
from gridmedian.egress.scores import ScoreEncoder
from gridmedian.errors import UnavailableError
from gridmedian.ingest.keys import key_bytes
from gridmedian.ingest.messages.registry import Registry
from gridmedian.kafka.clients import BY_KEY, Clients, send, send_all, translated
from gridmedian.service.allowance import Allowance
from gridmedian.service.dead_letters import DeadLetter, dead_letters, pooled_dead_letter
from gridmedian.service.delivery import Delivery
from gridmedian.settings import Settings
from gridmedian.stream.ledger import Record
from gridmedian.stream.output import Output

_CALL_SECONDS = 10
_COMMIT_SECONDS = 30
_RECORD_OVERHEAD_BYTES = 100


class Encoders:
    """Made once, before any input is read, since making them registers schemas."""

    def __init__(self, settings: Settings, key: str | None, registry: Registry | None) -> None:
        """`key` is the field that the models' keys come from."""
        self.key = key
        form = settings.output_format
        self.results = {
            engine: (topic, RecordEncoder(SCHEMAS[engine], form, topic, registry))
            for engine, topic in settings.result_topics.items()
        }
        self.flat = (
            FlatEncoder(settings.flat_topic, registry if form == "avro" else None) if settings.flat_topic else None
        )
        self.scores = ScoreEncoder(form, settings.score_topic, registry) if settings.score_topic else None


@dataclass
class _Effects:
    records: list[tuple[str, Iterable[bytes | None], list[bytes], int]] = field(default_factory=list)
    """Topic, keys, values and partition."""
    dead_letters: list[DeadLetter] = field(default_factory=list)
    nbytes: int = 0


class Outbox:
    def __init__(self, clients: Clients, settings: Settings, shard: int, allowance: Allowance) -> None:
        """Fences every earlier owner of the shard, and settles the transaction that one may have left."""
        self._settings, self._shard, self._allowance, self._effects = settings, shard, allowance, _Effects()
        self._producer = clients.producer(**{"transactional.id": f"{settings.name}-{shard}"})
        with translated("start transactions"):
            # Without a connection at hand, the client would look for its coordinator half a second later.
            self._producer.list_topics(settings.state, timeout=_CALL_SECONDS)
            self._producer.init_transactions(_CALL_SECONDS)

    @property
    def nbytes(self) -> int:
        return self._effects.nbytes

    @property
    def has_dead_letters(self) -> bool:
        return bool(self._effects.dead_letters)

    def add(self, out: Output, encoders: Encoders, delivery: Delivery | None) -> None:
        for engine, results in out.results.items():
            if results:
                topic, encoder = encoders.results[engine]
                records = [result.to_record() for result in results]
                self._add_keyed(topic, [(record["key"], encoder.encode(record)) for record in records], encoders.key)
                if engine == "kmedian" and encoders.flat and (flat_topic := self._settings.flat_topic):
                    finals = (record for record in records if record["final"])
                    rows = [(record["key"], row) for record in finals for row in encoders.flat.encode(record)]
                    self._add_keyed(flat_topic, rows, encoders.key)
        self._add_dead_letters(pooled_dead_letter(self._settings.panes, self._shard, one) for one in out.turned_away)
        if delivery is None:
            return
        if out.scores and len(out.scores.batch) and encoders.scores:
            self._add_scores(out.scores, encoders.scores, encoders.key, delivery)
        self._add_dead_letters(dead_letters(self._settings.events, delivery.messages, out.rejects))

    def add_panes(self, by_partition: list[list[bytes]]) -> None:
        for partition, values in enumerate(by_partition):
            self._add(self._settings.panes, repeat(None), values, partition)

    def _add_dead_letters(self, letters: Iterable[DeadLetter]) -> None:
        for letter in letters:
            self._effects.dead_letters.append(letter)
            self._effects.nbytes += letter.nbytes + _RECORD_OVERHEAD_BYTES

    def _add_keyed(self, topic: str, messages: list[tuple[str, bytes]], key_field: str | None) -> None:
        values = [value for _, value in messages]
        if key_field:
            self._add(topic, key_bytes((key for key, _ in messages), key_field), values, BY_KEY)
        else:  # They would be scattered over the partitions, and read out of order.
            self._add(topic, repeat(None), values, 0)

    def _add_scores(self, scores: Scores, encoder: ScoreEncoder, key: str | None, delivery: Delivery) -> None:
        batch, topic = scores.batch, self._settings.score_topic
        assert topic is not None
        encoded = key_bytes(batch.keys, key)
        keys = repeat(None) if batch.key is None else map(encoded.__getitem__, batch.key.tolist())
        self._add(topic, keys, encoder.encode(scores, *delivery.addresses(batch.origin)), BY_KEY)

    def _add(self, topic: str, keys: Iterable[bytes | None], values: list[bytes], partition: int) -> None:
        self._effects.records.append((topic, keys, values, partition))
        self._effects.nbytes += sum(map(len, values)) + len(values) * _RECORD_OVERHEAD_BYTES

    def commit(self, state: list[Record]) -> None:
        """Results, scores, dead letters and the state, which holds the input offsets: all or none.

        After any failure the outcome is unknown. The shard must then be opened again, which finds out.
        """
        producer, settings, started = self._producer, self._settings, time.monotonic()
        effects, self._effects = self._effects, _Effects()
        try:
            with translated("commit"):
                producer.begin_transaction()
                for records in effects.records:
                    send_all(producer, *records)
                for key, value, headers in effects.dead_letters:
                    send(producer, settings.dead_letters, key, value, headers=headers)
                for name, part in state:
                    send(producer, settings.state, name, part, partition=self._shard)
                producer.commit_transaction(_COMMIT_SECONDS)
        except UnavailableError:
            self._allowance.note_failure()
            raise
        self._allowance.note_commit(effects.nbytes + sum(map(_size, state)), time.monotonic() - started)

    def commit_in_pieces(self, state: Iterable[Record], keep_going: Callable[[], bool]) -> None:
        """For records that need not land together."""
        piece, nbytes = [], 0
        for record in state:
            piece.append(record)
            nbytes += _size(record)
            if nbytes >= self._allowance.nbytes:
                self.commit(piece)
                piece, nbytes = [], 0
                if not keep_going():
                    raise UnavailableError("the shard is no longer this replica's")
        if piece:
            self.commit(piece)

    def close(self) -> None:
        self._producer.purge(blocking=False)


def _size(record: Record) -> int:
    key, value = record
    return len(key) + len(value or b"") + _RECORD_OVERHEAD_BYTES
