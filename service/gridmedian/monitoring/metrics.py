"""Prometheus metrics. Labels stay bounded: centers go by rank, and only a few keys have series of their own."""

import time
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple, get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gridmedian.batch import Decoded, Reason
from gridmedian.egress.escaping import plain
from gridmedian.hotspots.result import Event, Hotspot
from gridmedian.kmedian.proof import certified_ratio
from gridmedian.settings import Settings
from gridmedian.stream.output import Output, Status
from gridmedian.stream.pipeline import Pipeline

MAX_RANKS = 32
MAX_FEATURES = 16
_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_GAUGES = {
    "broker_up": "1 if a broker answered the last check.",
    "topic_missing": "1 if this topic of the service has been deleted.",
    "shards_owned": "Shards that this replica runs. 0 on a standby.",
    "shards": "Shards that the service has in all.",
    "keys_limit": "max_keys, per shard.",
    "state_limit_bytes": "max_memory, per shard.",
    "heartbeat_timestamp_seconds": "When the service loop last refreshed these gauges.",
    "last_result_timestamp_seconds": "When this replica last made a result.",
    "last_commit_timestamp_seconds": "When this replica last committed.",
    "lag_messages": "Input messages that the shard has yet to commit.",
    "stalled_seconds": "How long the shard has had work waiting and committed none of it.",
    "keys": "Live keys.",
    "state_bytes": "Memory held by the shard's models.",
    "event_time_seconds": "How far event time has got.",
    "grace_seconds": "How long time windows now wait for stragglers.",
    "window_tuples": "Tuples in the last window.",
    "omega": "The last window's cells a side.",
    "cells": "The last window's occupied cells.",
    "grid_capped": "1 if a cap kept the last window's grid coarser than was wanted.",
    "cost": "The last window's cost on its cells.",
    "cost_upper": "A proven upper bound on the centers' cost.",
    "optimum_lower": "A proven lower bound on the best possible cost.",
    "optimum_lower_sampled": "A lower bound from a sample, where that is the better one.",
    "certified_ratio": "cost_upper over the better lower bound, where that is above zero.",
    "certified_by_sample": "1 if certified_ratio rests on the sampled bound, and 0 if on the certain one.",
    "holdout_cost": "The mean distance from the last step's new tuples to the centers from before it.",
    "shift": "The share of weight that moved in the last step, or 0 if noise explains it.",
    "stray_share": "The share of the last window's weight that was set aside as strays.",
    "centers": "How many centers the last window has.",
    "center_position": "A center's coordinate, in the input's units. Rank 1 is the heaviest.",
    "center_id": "The id of the center at this rank.",
    "center_weight": "The weight of a center's members.",
    "center_share": "A center's share of the window's weight.",
    "center_radius": "The median distance of a center's members.",
    "center_drift": "How far the center moved in the last step.",
    "subspace_clusters": "Current subspace clusters.",
    "subspace_emerging": "Regions that are expected to become clusters.",
    "subspace_cells": "Cells in the monitoring tree.",
    "subspace_budget_reached": "1 if the tree is at its memory budget.",
    "subspace_cluster_id": "The id of the subspace cluster at this rank.",
    "subspace_cluster_support": "A subspace cluster's share of the rows.",
    "subspace_cluster_lift": "How many times as dense a subspace cluster is as independent features would make it.",
    "subspace_cluster_mean": "A subspace cluster's mean, for each feature of its subspace.",
    "subspace_emerging_id": "The id of the emerging region at this rank.",
    "subspace_emerging_support": "An emerging region's share of the rows.",
    "subspace_emerging_lift": "The same for an emerging region, among the most recent rows.",
    "subspace_emerging_mean": "An emerging region's mean, for each feature of its subspace.",
    "subspace_emerging_expected_rows": "In how many rows an emerging region is expected to become a cluster.",
    "hotspots": "Hot spots that have started and not ended, over all the shard's keys.",
    "hotspot_id": "The id of the hot spot at this rank. Rank 1 is the furthest above what was expected.",
    "hotspot_position": "A hot spot's coordinate, in the input's units.",
    "hotspot_radius": "The distance that holds nine tenths of a hot spot.",
    "hotspot_count": "A hot spot's weight in the recent span.",
    "hotspot_expected": "What was expected of that weight.",
}
Sample = tuple[str, dict[str, str], float | None]


class ShardStatus(NamedTuple):
    lag: int
    progress_at: float
    """When it last committed some work, or had none waiting, on the monotonic clock."""
    is_open: bool
    pipeline: Pipeline | None
    models: Status


class Metrics(Collector):
    """Counts are of work done, so what is done again after a fault counts again."""

    def __init__(self, settings: Settings) -> None:
        self.registry = CollectorRegistry()
        self._settings = settings
        self.broker_up, self.shard_count = False, 0
        self.missing_topics: list[str] = []
        self._statuses: dict[int, tuple[ShardStatus, Status]] = {}
        self._latest: dict[str, dict[str | None, tuple[int, Any]]] = {"kmedian": {}, "subspace": {}}
        self._spot_counts: dict[int, int] = {}
        self._spots: list[list[Hotspot]] = []
        """Of the first few keys that have any."""
        self._heartbeat_at: float | None = None
        self._result_at: float | None = None
        self._commit_at: float | None = None
        self._messages = self._counter("messages", "Input messages read.")
        skipped = self._counter("skipped", "Records that are left out on purpose: by where, or as deletes.", "reason")
        self._skipped_deletes, self._skipped_by_where = skipped.labels("delete"), skipped.labels("where")
        self._tombstones = self._counter("tombstones", "Input messages with no value, which are skipped.")
        self.recoveries = self._counter("recoveries", "Times that a fault made a shard open again.")
        self.gaps = self._counter("gaps", "Stretches of expired input that accept_gap let pass.")
        self._tuples = self._counter("tuples", "Tuples accepted.")
        self._stragglers = self._counter("stragglers", "Accepted tuples that missed some of their windows.")
        self._rejects = self._counter("rejects", "Tuples or messages sent to the dead-letter topic.", "reason")
        self._windows = self._counter("windows", "Results made.", "engine", "final")
        self._spot_events = self._counter("hotspot_events", "Final events of hot spots.", "event")
        self._state_written = self._counter("state_written_bytes", "State written to Kafka, before compression.")
        self._insertion = self._histogram("insertion_seconds", "Time to insert a batch into the models.")
        self._clustering = self._histogram("clustering_seconds", "Time to solve one k-median window.")
        self._commits = self._histogram("commit_seconds", "Time to commit a transaction.")
        # Series that start at zero let the first event show as an increase.
        for reason in Reason:
            self._rejects.labels(reason)
        for engine in settings.engines:
            self._windows.labels(engine, "true")
        for event in get_args(Event):
            self._spot_events.labels(event)
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"gridmedian_{name}", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str) -> Histogram:
        return Histogram(f"gridmedian_{name}", meaning, buckets=_BUCKETS, registry=self.registry)

    def count_input(self, messages: int, decoded: Decoded) -> None:
        self._messages.inc(messages)
        self._tombstones.inc(decoded.tombstones)
        self._skipped_deletes.inc(decoded.deletes)
        self._skipped_by_where.inc(decoded.filtered)

    def observe(self, shard: int, out: Output, seconds: float) -> None:
        """`seconds` is how long the pipeline took over this output."""
        solves = [result.solve_seconds for result in out.results.get("kmedian", ())]
        if out.accepted:
            self._tuples.inc(out.accepted)
            self._stragglers.inc(out.stragglers)
            self._insertion.observe(seconds - sum(solves))
        for reject in out.rejects:
            self._rejects.labels(reject.reason).inc()
        for pooled in out.turned_away:
            self._rejects.labels(pooled.reason).inc(pooled.tuples)
        for solve in solves:
            self._clustering.observe(solve)
        for engine, results in out.results.items():
            if results:
                self._result_at, finals = time.time(), sum(result.final for result in results)
                self._windows.labels(engine, "true").inc(finals)
                self._windows.labels(engine, "false").inc(len(results) - finals)
        for engine, latest in self._latest.items():
            for result in out.results.get(engine, ()):
                if result.key in latest or len(latest) < self._settings.metric_keys:
                    latest[result.key] = shard, result
        for spot in out.results.get("hotspots", ()):
            if spot.final:
                self._spot_events.labels(spot.event).inc()

    def committed(self, seconds: float, state_bytes: int) -> None:
        self._commits.observe(seconds)
        self._state_written.inc(state_bytes)
        self._commit_at = time.time()

    def set_shards(self, statuses: dict[int, ShardStatus]) -> None:
        """Also frees the series of keys that have gone, or gone to another replica."""
        self._heartbeat_at = time.time()
        self._statuses = {shard: (status._replace(pipeline=None), status.models) for shard, status in statuses.items()}
        for latest in self._latest.values():
            for key, (shard, _) in list(latest.items()):
                if shard not in statuses or key not in (statuses[shard].pipeline or ()):
                    del latest[key]
        if "hotspots" in self._settings.engines:
            self._note_spots({shard: status.pipeline for shard, status in statuses.items() if status.pipeline})

    def _note_spots(self, pipelines: dict[int, Pipeline]) -> None:
        """From the models, not from events, so that a restart loses none."""
        models = {shard: pipeline.awake_models("hotspots") for shard, pipeline in pipelines.items()}
        self._spot_counts = {shard: sum(model.spot_count for model in own) for shard, own in models.items()}
        with_spots = (model for own in models.values() for model in own if model.spot_count)
        self._spots = [model.current() for model in islice(with_spots, self._settings.metric_keys)]

    def collect(self) -> Iterator[Metric]:
        families = {name: GaugeMetricFamily(f"gridmedian_{name}", meaning) for name, meaning in _GAUGES.items()}
        for name, labels, value in self._samples():
            if value is not None:
                families[name].add_sample(f"gridmedian_{name}", labels, float(value))
        yield from families.values()

    def _samples(self) -> Iterator[Sample]:
        yield "broker_up", {}, self.broker_up
        yield "shards", {}, self.shard_count
        yield "shards_owned", {}, sum(status.is_open for status, _ in self._statuses.values())
        for topic in self._settings.topics:
            yield "topic_missing", {"topic": topic}, topic in self.missing_topics
        yield "keys_limit", {}, self._settings.max_keys
        yield "state_limit_bytes", {}, self._settings.max_memory * 1e6
        yield "heartbeat_timestamp_seconds", {}, self._heartbeat_at
        yield "last_result_timestamp_seconds", {}, self._result_at
        yield "last_commit_timestamp_seconds", {}, self._commit_at
        for shard, (status, models) in self._statuses.items():
            yield from _shard_samples(status, models, {"shard": str(shard)})
        for engine, describe in (("kmedian", _kmedian_samples), ("subspace", _subspace_samples)):
            # A copy, since scrapes come on other threads.
            for label, (_, result) in {
                plain(key or ""): own for key, own in self._latest[engine].copy().items()
            }.items():
                yield from describe(result.to_record(), {"key": label})
        for shard, count in self._spot_counts.items():
            yield "hotspots", {"shard": str(shard)}, count
        for label, spots in {plain(own[0].key or ""): own for own in self._spots}.items():
            yield from _hotspot_samples(spots, {"key": label})


def _shard_samples(status: ShardStatus, models: Status, labels: dict[str, str]) -> Iterator[Sample]:
    yield "lag_messages", labels, status.lag
    yield "stalled_seconds", labels, time.monotonic() - status.progress_at
    yield "keys", labels, models.keys
    yield "state_bytes", labels, models.state_bytes
    yield "event_time_seconds", labels, models.event_time and models.event_time / 1000
    yield "grace_seconds", labels, models.grace and models.grace / 1000


def _kmedian_samples(record: dict[str, Any], labels: dict[str, str]) -> Iterator[Sample]:
    yield from ((name, labels, record[name]) for name in ("omega", "cells", "cost", "cost_upper", "optimum_lower"))
    yield from ((name, labels, record[name]) for name in ("holdout_cost", "shift"))
    yield "stray_share", labels, sum(stray["share"] for stray in record["strays"])
    yield "centers", labels, len(record["centers"])
    yield "window_tuples", labels, record["count"]
    yield "grid_capped", labels, record["capped"]
    yield "optimum_lower_sampled", labels, (sampled := record["optimum_lower_sampled"])
    yield "certified_ratio", labels, certified_ratio(record["cost_upper"], record["optimum_lower"], sampled)
    yield "certified_by_sample", labels, sampled is not None
    for ranked, center in _ranked(record["centers"], labels):
        yield from ((f"center_{name}", ranked, center[name]) for name in ("id", "weight", "share", "radius", "drift"))
        yield from _by_feature("center_position", ranked, center["position"])


def _subspace_samples(record: dict[str, Any], labels: dict[str, str]) -> Iterator[Sample]:
    for name in ("clusters", "emerging"):
        yield f"subspace_{name}", labels, len(record[name]) + record[f"{name}_omitted"]
    yield from ((f"subspace_{name}", labels, record[name]) for name in ("cells", "budget_reached"))
    for kind, regions in (("cluster", record["clusters"]), ("emerging", record["emerging"])):
        for ranked, region in _ranked(regions, labels):
            yield from ((f"subspace_{kind}_{name}", ranked, region[name]) for name in ("id", "support", "lift"))
            yield from _by_feature(f"subspace_{kind}_mean", ranked, region["mean"])
            if kind == "emerging":
                yield "subspace_emerging_expected_rows", ranked, region["expected_in"]


def _hotspot_samples(spots: list[Hotspot], labels: dict[str, str]) -> Iterator[Sample]:
    for ranked, spot in _ranked(sorted(spots, key=lambda spot: spot.expected / spot.count), labels):
        yield from ((f"hotspot_{name}", ranked, getattr(spot, name)) for name in ("id", "radius", "count", "expected"))
        yield from _by_feature("hotspot_position", ranked, spot.position)


def _by_feature(name: str, labels: dict[str, str], values: dict[str, float]) -> Iterator[Sample]:
    return (
        (name, labels | {"feature": plain(feature)}, value) for feature, value in islice(values.items(), MAX_FEATURES)
    )


def _ranked(entries: list[Any], labels: dict[str, str]) -> Iterator[tuple[dict[str, str], Any]]:
    return ((labels | {"rank": str(rank)}, entry) for rank, entry in enumerate(entries[:MAX_RANKS], 1))
