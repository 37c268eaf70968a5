"""From fetched messages to a batch in stream order, with what only Kafka knows: keys, stamps, partitions."""

from dataclasses import replace
from functools import partial

import numpy as np
from confluent_kafka import Message

from gridmedian.batch import KAFKA_KEY, KAFKA_TIME, Decoded
from gridmedian.ingest.layout import Layout
from gridmedian.ingest.messages.decoder import Decoder, Encoding
from gridmedian.ingest.messages.registry import Registry
from gridmedian.ingest.packing import pack
from gridmedian.ingest.schema import Schema
from gridmedian.ingest.table import ABSENT, MILLIS, Column, Table
from gridmedian.job import Job
from gridmedian.kafka.source import Fetched
from gridmedian.settings import Settings


class Intake:
    def __init__(self, settings: Settings, job: Job, registry: Registry | None, schema: Schema | None = None) -> None:
        self._is_timed = job.timed
        fields = replace(job.fields, time=job.stream.time or (KAFKA_TIME if job.timed else None))
        # Scaled out, two spellings of a key would lie on two partitions.
        schema = schema or Schema(has_exact_keys=settings.splits_by_key)
        encoding = Encoding(settings.format, settings.schema_file, registry, settings.message)
        self._decoder = Decoder(fields, encoding, schema, job.lead)
        self.reader = self._decoder.reader

    def read(self, fetched: Fetched, at_end: bool = False) -> Decoded:
        """`origin` is an index into the fetched messages."""
        messages, complete = fetched.messages, partial(self._complete, fetched)
        return self._decoder.decode(fetched.values, lambda index: messages[index].headers(), complete, at_end)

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
