"""From fetched messages to a batch in stream order, with what only Kafka knows: keys, stamps, partitions."""

from dataclasses import replace

import confluent_kafka
import numpy as np
from confluent_kafka import Message

from gridmedian.batch import MAX_KEY_BYTES, Batch, Decoded, Fields, Reason, Reject
from gridmedian.kafka.source import Fetched
from gridmedian.service.settings import KAFKA_KEY
from gridmedian.settings import Settings
from gridmedian.stream.checks import reject_where
from gridmedian.wire.decoder import Decoder
from gridmedian.wire.keys import NO_KEY, decode_keys
from gridmedian.wire.registry import Registry

_PARTITIONERS = {
    "murmur2": confluent_kafka.murmur2,
    "crc32": confluent_kafka.consistent,
    "fnv1a": confluent_kafka.fnv1a,
}


class Intake:
    def __init__(
        self,
        settings: Settings,
        fields: Fields,
        registry: Registry | None,
        names: tuple[str, ...] | None = None,
    ) -> None:
        self._settings, self._kafka_key = settings, fields.key == KAFKA_KEY
        in_value = replace(fields, key=None) if self._kafka_key else fields
        self._decoder = Decoder(in_value, settings.format, settings.schema_file, registry, names)

    def read(self, fetched: Fetched, need_time: bool, shard: int, shards: int) -> Decoded:
        """`origin` is an index into the fetched messages."""
        messages = fetched.messages
        decoded = self._decoder.decode(fetched.values, lambda index: messages[index].headers())
        batch, rejects = decoded.batch, decoded.rejects
        if not len(batch):
            return decoded
        if fetched.order is not None and fetched.partitions is not None:
            order = fetched.order[batch.origin]
            if (np.diff(order) < 0).any():
                batch = batch.take(np.argsort(order, kind="stable"))
            batch.partition = fetched.partitions[batch.origin]
        if need_time and fetched.stamps is not None:
            batch.arrival = fetched.stamps[batch.origin]
        if batch.arrival is not None and batch.time is None:
            batch.time = batch.arrival
            detail = "the record has no Kafka timestamp; name a field with --time"
            batch = reject_where(batch, batch.time < 0, Reason.BAD_TIME, detail, batch.time, rejects)
        if self._kafka_key:
            codes, batch.keys = decode_keys(list(map(Message.key, messages)))
            batch.key = codes[batch.origin]
            detail = f"the Kafka key is missing, or longer than {MAX_KEY_BYTES} bytes"
            batch = reject_where(batch, batch.key == NO_KEY, Reason.MISSING_FIELD, detail, batch.key, rejects)
        if shards > 1:
            batch = self._without_misplaced(batch, fetched, shard, shards, rejects)
        return Decoded(batch, rejects, decoded.tombstones)

    def _without_misplaced(
        self, batch: Batch, fetched: Fetched, shard: int, shards: int, rejects: list[Reject]
    ) -> Batch:
        """A key on two partitions would get two models, each with part of its tuples."""
        assert batch.key is not None
        partitioner, homes = self._settings.partitioner, np.zeros(len(batch.keys), np.int64)
        examples = np.full(len(batch.keys), -1)
        examples[batch.key] = batch.origin
        for code, origin in enumerate(examples.tolist()):
            if origin >= 0:
                key = fetched.messages[origin].key() if self._kafka_key else batch.keys[code].encode()
                homes[code] = _PARTITIONERS[partitioner](key, shards)
        detail = f"it is on partition {shard}, but --partitioner {partitioner} puts its key on partition {{}}"
        home = homes[batch.key]
        return reject_where(batch, home != shard, Reason.WRONG_PARTITION, detail, home, rejects)
