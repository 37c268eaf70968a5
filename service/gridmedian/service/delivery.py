"""Fetched messages while the pipeline works through them, which can take several commits."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from confluent_kafka import Message

from gridmedian.arrays import Flags, Ints
from gridmedian.batch import Batch, Decoded, Reject
from gridmedian.kafka.source import Fetched, Place


class Delivery:
    """Each partition's tuples are taken in order, so one place for each says exactly which are done."""

    def __init__(self, fetched: Fetched, decoded: Decoded, start: Mapping[int, Place]) -> None:
        self.messages, self._fetched = fetched.messages, fetched
        self.batch, self._rejects = decoded.batch, decoded.rejects
        self._addresses: tuple[Ints, Ints] | None = None
        self._start = start
        if any(place.item for place in start.values()):
            self._drop_done(start)

    def addresses(self, origins: Ints) -> tuple[Ints, Ints]:
        """The partitions and offsets of these messages."""
        if self._addresses is None:
            partitions, offsets = map(Message.partition, self.messages), map(Message.offset, self.messages)
            self._addresses = np.fromiter(partitions, np.int64), np.fromiter(offsets, np.int64)
        return self._addresses[0][origins], self._addresses[1][origins]

    def advance(self, remaining: Batch | None, rejects: list[Reject]) -> tuple[dict[int, Place], list[Reject]]:
        """Where to go on from if only these tuples remain, and the rejects that lie before that."""
        places, self._rejects = dict(self._fetched.ends), self._rejects + rejects
        for partition, place in self._start.items():
            if place.offset == places[partition].offset:  # Nothing was fetched from it.
                places[partition] = place
        if remaining is None:
            due, self._rejects = self._rejects, []
            return places, due
        partitions, offsets = self.addresses(remaining.origin)
        for row in np.unique(partitions, return_index=True)[1].tolist():
            partition, item = int(partitions[row]), 0 if remaining.item is None else int(remaining.item[row])
            places[partition] = replace(places[partition], offset=int(offsets[row]), item=item)
        due = [reject for reject in self._rejects if self._is_before(reject, places)]
        self._rejects = [reject for reject in self._rejects if not self._is_before(reject, places)]
        return places, due

    def are_before(self, places: Mapping[int, Place], origins: Ints, items: Ints | None) -> Flags:
        (partitions, offsets), before = self.addresses(origins), np.zeros(len(origins), np.bool_)
        for partition, place in places.items():
            is_done_item = (offsets == place.offset) & ((0 if items is None else items) < place.item)
            before |= (partitions == partition) & ((offsets < place.offset) | is_done_item)
        return before

    def _is_before(self, reject: Reject, places: Mapping[int, Place]) -> bool:
        message = self.messages[reject.origin]
        place = places[message.partition()]
        return (message.offset(), reject.item) < (place.offset, place.item)

    def _drop_done(self, start: Mapping[int, Place]) -> None:
        """The last owner stopped in the middle of a message."""
        self._rejects = [reject for reject in self._rejects if not self._is_before(reject, start)]
        self.batch = self.batch.without(self.are_before(start, self.batch.origin, self.batch.item))
