"""From fetched messages to a batch in stream order, with what only Kafka knows: keys, stamps, partitions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import confluent_kafka
import numpy as np
from confluent_kafka import Message

from gridmedian.batch import KAFKA_KEY, KAFKA_TIME, Batch, Decoded, Reason, Reject
from gridmedian.ingest.keys import key_bytes
from gridmedian.ingest.layout import Layout
from gridmedian.ingest.messages.decoder import Decoder, Encoding
from gridmedian.ingest.messages.registry import Registry
from gridmedian.ingest.packing import pack
from gridmedian.ingest.schema import Schema
from gridmedian.ingest.table import ABSENT, MILLIS, Column, Table
from gridmedian.job import Job
from gridmedian.kafka.source import Fetched
from gridmedian.settings import Settings
from gridmedian.stream.checks import reject_where

_PARTITIONERS = {
    "murmur2": confluent_kafka.murmur2,
    "crc32": confluent_kafka.consistent,
    "fnv1a": confluent_kafka.fnv1a,
}


class Intake:
    def __init__(self, settings: Settings, job: Job, registry: Registry | None, schema: Schema | None = None) -> None:
        self._settings, self._is_timed, self._key = settings, job.timed, job.stream.key
        fields = replace(job.fields, time=job.stream.time or (KAFKA_TIME if job.timed else None))
        # Scaled out, two spellings of a key would lie on two partitions.
        schema = schema or Schema(has_exact_keys=settings.scale_out)
        encoding = Encoding(settings.format, settings.schema_file, registry, settings.message)
        self._decoder = Decoder(fields, encoding, schema, job.lead)
        self.reader = self._decoder.reader

    def read(self, fetched: Fetched, shard: int, shards: int, at_end: bool = False) -> Decoded:
        """`origin` is an index into the fetched messages."""
        messages, complete = fetched.messages, partial(self._complete, fetched)
        decoded = self._decoder.decode(fetched.values, lambda index: messages[index].headers(), complete, at_end)
        if shards > 1 and len(decoded.batch):
            decoded.batch = self._without_misplaced(decoded.batch, shard, shards, decoded.rejects)
        return decoded

    def _complete(self, fetched: Fetched, table: Table, layout: Layout) -> Table:
        if fetched.order is not None and fetched.partitions is not None:
            order = fetched.order[table.origin]
            if (np.diff(order) < 0).any():
                table = table.take(np.argsort(order, kind="stable"))
            table.partition = fetched.partitions[table.origin]
        if self._is_timed:
            table.arrival = table.origin[:0] if fetched.stamps is None else fetched.stamps[table.origin]
        for slot in layout.slots:
            if slot.path == KAFKA_KEY:
                table.columns[slot] = Column.of_texts(pack(list(map(Message.key, fetched.messages)))).take(table.origin)
            elif slot.path == KAFKA_TIME and table.arrival is not None:
                table.columns[slot] = Column(
                    np.where(table.arrival < 0, np.uint8(ABSENT), np.uint8(MILLIS)), table.arrival
                )
        return table

    def homes(self, keys: Sequence[str], shards: int) -> list[int]:
        """Each key's shard."""
        return [_PARTITIONERS[self._settings.partitioner](key, shards) for key in key_bytes(keys, self._key)]

    def _without_misplaced(self, batch: Batch, shard: int, shards: int, rejects: list[Reject]) -> Batch:
        """A key on two partitions would get two models, each with part of its tuples."""
        assert batch.key is not None
        partitioner = self._settings.partitioner
        detail = f"it is on partition {shard}, but --partitioner {partitioner} puts its key on partition {{}}"
        home = np.array(self.homes(batch.keys, shards), np.int64)[batch.key]
        return reject_where(batch, home != shard, Reason.WRONG_PARTITION, detail, home, rejects)
