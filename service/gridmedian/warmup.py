"""Loading kernels ahead of need, which compiles them the first time. `python -m gridmedian.warmup` does all."""

from dataclasses import replace
from importlib.resources import files

import numpy as np

from gridmedian.batch import Batch, Fields
from gridmedian.egress.events import EventEncoder
from gridmedian.egress.scores import ScoreEncoder
from gridmedian.hotspots.settings import HotspotParameters
from gridmedian.ingest.messages.decoder import Decoder, Encoding
from gridmedian.job import Job
from gridmedian.kmedian.certificate.effort import MAX_SEARCH_DIMENSIONS
from gridmedian.kmedian.settings import KMedianParameters
from gridmedian.stream.clock.state import Silence
from gridmedian.stream.pipeline import Pipeline
from gridmedian.stream.settings import StreamParameters
from gridmedian.subspace.settings import SubspaceParameters

_ROWS = 3000
_APART_MS = 100


def warm_up(job: Job, form: str) -> None:
    """Run made-up messages through a small job that uses the same features as this one."""
    if job.hotspots:
        _warm_up_hotspots(bool(job.stream.geo))
    names = ("a", "b") if job.stream.geo else ("a", "b", "c", "d")
    # With seconds as the unit, JSON carries its times as text.
    fields, rows = Fields(names, "time", "key", "weight", "s"), np.arange(_ROWS)
    points = np.random.default_rng(0).normal(size=(_ROWS, len(names)))
    points[0, 0], points[1::50] = np.inf, 80.0  # a reject, and strays
    batch = Batch(names, points, rows, None, rows * _APART_MS, np.ones(_ROWS), rows // 2500, ["x", "y"])
    form = "avro" if form == "avro" else "json"
    encoder, decoder = EventEncoder(fields, form, "warm-up"), Decoder(fields, Encoding(form))
    decoder.decode([*encoder.encode(batch.take(slice(20)), 5 if form == "avro" else 1), b"?", None])
    _warm_up_text(job)
    small = {"k": 2, "window": "120s" if job.time_windows else 1200, "max_cells": 400, "scale": "auto"}
    kmedian = job.kmedian and KMedianParameters.model_validate(small | _same_features(job.kmedian))
    stream = StreamParameters(geo=names if job.stream.geo else ())
    subspace = job.subspace and SubspaceParameters(units=5, half_life=1000)
    pipeline = Pipeline(replace(job, stream=stream, kmedian=kmedian, subspace=subspace, hotspots=None), names)
    decoded = decoder.decode([*encoder.encode(batch)]).batch
    assert decoded.time is not None
    for lap in range(6 if subspace else 1):
        later = replace(decoded, time=decoded.time + lap * _ROWS * _APART_MS)
        scores = pipeline.update(later).scores
    list(pipeline.settle(Silence.END))
    list(pipeline.preview())
    if scores:
        ScoreEncoder(form, "warm-up").encode(scores, scores.batch.origin, scores.batch.origin)


def _warm_up_hotspots(is_geo: bool) -> None:
    """A crowd comes and goes."""
    names, rows = ("a", "b"), np.arange(_ROWS)
    points = np.random.default_rng(0).normal(size=(_ROWS, len(names)))
    points[2000:2050], points[2010:2040:3] = 5.0, 6.0
    job = Job(
        StreamParameters(geo=names if is_geo else ()), hotspots=HotspotParameters.model_validate({"recent": "5s"})
    )
    pipeline = Pipeline(job, names)
    pipeline.update(Batch(names, points, rows, time=rows * _APART_MS))
    list(pipeline.settle(Silence.END))


def _same_features(parameters: KMedianParameters) -> dict[str, object]:
    fade = parameters.fade and ("60s" if parameters.fade.timed else 600)
    return {"certify": parameters.certify, "fade": fade} | ({"k": "auto"} if parameters.k == "auto" else {})


def _warm_up_text(job: Job) -> None:
    """Any message may hold a number or a time as text."""
    stream = job.stream
    fields = Fields(
        ("a",), "day+clock", fill={"a": "last"} if stream.fill else {}, time_zone=stream.time_zone and "Europe/Oslo"
    )
    message = b'[{"a": "0.5", "day": "2025-10-26", "clock": "02:30"}, {}]'
    decoder = Decoder(fields, Encoding("json"))
    decoder.decode([message], at_end=True)
    decoder.reader.carry.advance()


def warm_up_everything() -> None:
    for stream, window in (
        (StreamParameters(), "100"),
        (StreamParameters(geo=("a", "b"), fill={"a": "last"}, time_zone="UTC"), "1m"),
    ):
        kmedian = KMedianParameters.model_validate({"window": window, "fade": window, "k": "auto", "certify": True})
        for form in ("avro", "json"):
            warm_up(Job(stream, kmedian, SubspaceParameters(), hotspots=HotspotParameters(), scoring=True), form)
    _warm_up_files()
    _warm_up_library()


def _warm_up_files() -> None:
    # Imported here and below, so that the service does not load what it never uses.
    from gridmedian.ingest.files.options import FileOptions
    from gridmedian.ingest.files.reader import read_file

    storms = files("gridmedian") / "data" / "atlantic_storms.csv.gz"
    list(read_file(str(storms), Fields(("lat", "lon"), "time", "storm"), FileOptions()))


def _warm_up_library() -> None:
    """Single rows take a path of their own, and so does a certificate in many dimensions."""
    from gridmedian.library.kmedian import StreamingKMedian

    points = np.random.default_rng(0).normal(size=(60, MAX_SEARCH_DIMENSIONS + 1))
    model = StreamingKMedian(k=2, window=len(points), certify=True)
    for point in points:
        model.update([point])


if __name__ == "__main__":
    warm_up_everything()
