"""A saved model as the first state of a service."""

from collections.abc import Callable
from pathlib import Path

from gridmedian.errors import SettingsError
from gridmedian.job import Job
from gridmedian.saved import PER_CALL, open_saved
from gridmedian.stream.engine import Key
from gridmedian.stream.pipeline import HEAD, Head, Pipeline
from gridmedian.stream.task import differences


def seeded_pipeline(path: Path, job: Job, is_own: Callable[[Key], bool]) -> Pipeline:
    """With this shard's keys. The file and the topic may name their times, keys and weights differently."""
    try:
        saved, parts, held = open_saved(path.read_bytes(), path)
    except OSError as error:
        raise SettingsError(f"seed: cannot read {path}: {error.strerror}") from None
    if HEAD not in parts:
        raise SettingsError(f"seed: the model in {path} has had no tuples")
    head, current = parts.take(HEAD, Head), job.binding_settings()
    if not set(head.settings["engines"]) & set(current["engines"]):
        raise SettingsError(f"seed: {path} holds a {saved.kind}, and that engine is not among --engines")
    if saved.keyed != bool(job.stream.key):
        raise SettingsError(f"seed: the model in {path} and the service must both have keys, or neither")
    head.settings |= {name: current[name] for name in ("engines", *PER_CALL)}
    if not (head.settings["features"] or head.settings["geo"]):
        head.settings["features"] = list(head.features)
    if changes := differences(head.settings, current):
        raise SettingsError(f"seed: the model in {path} does not fit these settings: {changes}")
    pipeline = Pipeline.restore(job, parts.with_part(HEAD, head))
    if held:
        pipeline.add_untimed(held)
    pipeline.keep_only(is_own)
    return pipeline
