"""Under plain --scale-out: making sure that each key lies on one partition, or it would get several models."""

from collections.abc import Iterable, Sequence

import confluent_kafka
import numpy as np

from gridmedian.batch import Batch, Decoded, Reason
from gridmedian.errors import SettingsError
from gridmedian.ingest.keys import key_bytes
from gridmedian.settings import Settings
from gridmedian.stream.checks import reject_where

_PARTITIONERS = {
    "murmur2": confluent_kafka.murmur2,
    "crc32": confluent_kafka.consistent,
    "fnv1a": confluent_kafka.fnv1a,
}


class Placement:
    """No key is on two partitions as long as one partitioner explains where all of them are."""

    def __init__(self, settings: Settings, key_field: str | None, partitions: int) -> None:
        self._settings, self._key_field, self._partitions = settings, key_field, partitions
        self.is_needed = settings.splits_by_key and partitions > 1
        self.candidates: list[str] = [settings.partitioner] if settings.partitioner else list(_PARTITIONERS)
        """The partitioners that explain every key so far."""
        self.agreed: list[str] | None = None
        """The same, when they were last compared with the other replicas'."""

    @property
    def is_inferred(self) -> bool:
        return self.is_needed and not self._settings.partitioner

    def homes(self, keys: Sequence[str], partitioner: str | None = None) -> list[int]:
        place = _PARTITIONERS[partitioner or self.candidates[0]]
        return [place(key, self._partitions) for key in key_bytes(keys, self._key_field)]

    def check(self, decoded: Decoded, partition: int) -> None:
        """With --partitioner, a key that is elsewhere is rejected. Without, it stops the service."""
        batch = decoded.batch
        if not (self.is_needed and len(batch)):
            return
        assert batch.key is not None
        if self.is_inferred:
            self.narrow(batch, partition)
            return
        detail = (
            f"it is on partition {partition}, but --partitioner {self.candidates[0]} puts its key on partition {{}}"
        )
        home = np.array(self.homes(batch.keys), np.int64)[batch.key]
        decoded.batch = reject_where(batch, home != partition, Reason.WRONG_PARTITION, detail, home, decoded.rejects)

    def narrow(self, batch: Batch, partition: int) -> None:
        assert batch.key is not None
        keys = [batch.keys[code] for code in np.flatnonzero(np.bincount(batch.key)).tolist()]
        self.keep([name for name in self.candidates if set(self.homes(keys, name)) == {partition}], partition)

    def keep(self, partitioners: Iterable[str], partition: int) -> None:
        """Those that explain a partition."""
        if not (left := [name for name in self.candidates if name in partitioners]):
            raise SettingsError(
                f"keys are spread over the partitions of {self._settings.events}: no known partitioner explains those "
                f"on partition {partition} and the others, so a key would get several models. Add --merge, which "
                "takes any partitioning, after `gridmedian reset --scale-out` if models are stored. If only a few "
                "events are misplaced, name the producers' --partitioner, and those are dead-lettered"
            )
        self.candidates = left
