"""Scores to output messages."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridmedian.arrays import Flags, Ints
from gridmedian.batch import NO_CENTER, UNKNOWN, Scores
from gridmedian.egress.avro_writer import Writer
from gridmedian.egress.framing import output_prefix
from gridmedian.egress.json_writer import write_objects
from gridmedian.ingest.messages.registry import Registry


class ScoreEncoder:
    """With a registry, making one registers the schema, and may raise UnavailableError."""

    def __init__(self, format: str, topic: str, registry: Registry | None = None) -> None:
        self._prefix = output_prefix("score", topic, registry) if format == "avro" else None

    def encode(self, scores: Scores, partitions: Ints, offsets: Ints) -> list[bytes]:
        """A message for each tuple. `partitions` and `offsets` have an entry for each tuple too."""
        if not len(partitions) == len(offsets) == len(scores.batch):
            raise ValueError("partitions and offsets need one entry for each scored tuple")
        if self._prefix is None:
            return write_objects(_json_columns(scores, partitions, offsets))
        batch, scored = scores.batch, scores.center != NO_CENTER
        judged = scored & (scores.outlier != UNKNOWN)
        writer = Writer(len(batch))
        writer.literal(self._prefix)
        writer.long(partitions)
        writer.long(offsets)
        writer.long(0 if batch.item is None else batch.item)
        writer.branch(batch.key is not None)
        if batch.key is not None:
            writer.string(batch.keys, batch.key)
        writer.branch(batch.time is not None)
        if batch.time is not None:
            writer.long(batch.time)
        writer.branch(scored)
        writer.long(scores.center, scored)
        writer.branch(scored)
        writer.double(scores.distance, scored)
        writer.branch(scored)
        writer.string(batch.names, scores.feature, scored)
        writer.branch(judged)
        writer.boolean(scores.outlier == 1, judged)
        writer.branch(scored)
        writer.long(scores.window_end, scored)
        return writer.messages()


def _json_columns(scores: Scores, partitions: Ints, offsets: Ints) -> dict[str, Iterable[Any]]:
    batch, scored = scores.batch, scores.center != NO_CENTER
    return {
        "partition": partitions.tolist(),
        "offset": offsets.tolist(),
        "item": repeat(0) if batch.item is None else batch.item.tolist(),
        "key": repeat(None) if batch.key is None else _texts(batch.keys, batch.key),
        "time": repeat(None) if batch.time is None else batch.time.tolist(),
        "center": _nullable(scores.center, scored),
        "distance": _nullable(scores.distance, scored),
        "feature": _texts([*batch.names, None], np.where(scored, scores.feature, -1)),
        "outlier": _nullable(scores.outlier == 1, scored & (scores.outlier != UNKNOWN)),
        "window_end": _nullable(scores.window_end, scored),
    }


def _texts(texts: Sequence[str | None], codes: Ints) -> Iterable[str | None]:
    return map(texts.__getitem__, codes.tolist())


def _nullable(values: NDArray[Any], present: Flags) -> Iterable[Any]:
    objects = values.astype(object)
    objects[~present] = None
    return list(objects.tolist())
