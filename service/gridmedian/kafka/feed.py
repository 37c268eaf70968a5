"""Sending batches to the input topic."""

import time
from itertools import repeat

from confluent_kafka import KafkaError, Message

from gridmedian.batch import Batch, Fields
from gridmedian.egress.events import EventEncoder
from gridmedian.kafka.clients import BY_KEY, Clients, send_all, translate, translated

_SLICE_TUPLES = 20_000
_PACED_SLICES_PER_SECOND = 50


class Feed:
    """Records are stamped with the time of sending. A file's old times would let retention delete them."""

    def __init__(self, clients: Clients, fields: Fields, per_message: int = 1, rate: float | None = None) -> None:
        settings = clients.settings
        self._topic, self._per_message, self._rate = settings.events, per_message, rate
        self._encoder = EventEncoder(fields, settings.format, self._topic, clients.registry())
        self._producer = clients.producer(on_delivery=self._note_failure, **{"delivery.report.only.error": True})
        self._failure: KafkaError | None = None
        self._started: float | None = None
        self.sent = 0

    def send(self, batch: Batch, partition: int = BY_KEY) -> None:
        tuples = self._rate / _PACED_SLICES_PER_SECOND if self._rate else _SLICE_TUPLES
        size = self._per_message * max(int(min(tuples, _SLICE_TUPLES)) // self._per_message, 1)
        encoded_keys = [key.encode() for key in batch.keys]
        for start in range(0, len(batch), size):
            part = batch.take(slice(start, start + size))
            values = self._encoder.encode(part, self._per_message)
            # A message of many tuples may hold many keys, so it has no Kafka key.
            keyed = part.key is not None and self._per_message == 1
            keys = map(encoded_keys.__getitem__, part.key.tolist()) if keyed and part.key is not None else repeat(None)
            self._pace()
            with translated(f"produce to topic {self._topic}"):
                send_all(self._producer, self._topic, keys, values, partition)
            self.sent += len(part)
            self._producer.poll(0)
            self._check()

    def finish(self) -> None:
        """Returns once the broker has everything."""
        while self._producer.flush(0.2):
            self._check()
        self._check()

    def _pace(self) -> None:
        self._started = self._started or time.monotonic()
        if self._rate:
            time.sleep(max(self._started + self.sent / self._rate - time.monotonic(), 0))

    def _note_failure(self, error: KafkaError | None, _: Message) -> None:
        self._failure = self._failure or error

    def _check(self) -> None:
        if self._failure:
            raise translate(self._failure, f"produce to topic {self._topic}")
