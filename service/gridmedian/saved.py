"""A saved model: a pipeline's parts, and what the library needs to go on reading where it stopped."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from pydantic import BaseModel

from gridmedian.batch import Batch
from gridmedian.hotspots.settings import HotspotParameters
from gridmedian.ingest.schema import Schema
from gridmedian.job import Job
from gridmedian.kmedian.settings import KMedianParameters
from gridmedian.migration import is_format_1, migrate
from gridmedian.stream.ledger import Ledger
from gridmedian.stream.parts import Parts
from gridmedian.stream.pipeline import wall_clock
from gridmedian.stream.settings import StreamParameters
from gridmedian.stream.state_file import read_records
from gridmedian.subspace.settings import SubspaceParameters

SAVED = ("saved",)
PER_CALL = ("time", "key", "weight")
"""Settings that the library takes as values, and not as fields' names."""


class Saved(msgspec.Struct):
    """What a file holds beside the pipeline's parts."""

    kind: str = msgspec.field(name="class")
    keywords: dict[str, Any]
    tuples: int
    keyed: bool | None
    schema: Schema | None = None
    features: tuple[str, ...] = ()
    """As they are read: an array under its own name."""


class Opened(NamedTuple):
    saved: Saved
    parts: Parts
    held: Batch | None = None
    """Tuples that format 1 kept apart."""


def describe(job: Job, tuples: int, keyed: bool | None) -> Saved:
    """Of a job with one engine."""
    keywords = job.stream.model_dump(mode="json", include=StreamParameters.model_fields.keys() - PER_CALL)
    if job.kmedian:
        kind, own = "StreamingKMedian", _dump(job.kmedian, KMedianParameters) | {"score": job.scoring}
    elif job.subspace:
        kind, own = "SubspaceMonitor", _dump(job.subspace, SubspaceParameters) | {"step": job.subspace_step}
    else:
        assert job.hotspots
        kind, own = "HotspotMonitor", _dump(job.hotspots, HotspotParameters)
    return Saved(kind, keywords | own, tuples, keyed)


def _dump(parameters: BaseModel, section: type[BaseModel]) -> dict[str, Any]:
    return parameters.model_dump(mode="json", include=set(section.model_fields))


def open_saved(content: bytes, name: Path | str) -> Opened:
    records = read_records(content, name)
    if any(map(is_format_1, records)):
        old = migrate(records, wall_clock())
        return Opened(msgspec.convert(old.owner, Saved), Parts(old.encoded), old.held)
    parts = Ledger().read(records)
    return Opened(parts.take(SAVED, Saved), parts)
