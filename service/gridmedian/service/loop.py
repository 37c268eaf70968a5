"""The service loop: run the shards that the lease gives this replica."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from gridmedian.errors import DamagedStateError, SettingsError, UnavailableError
from gridmedian.kafka.cluster import Cluster
from gridmedian.kafka.lease import Lease
from gridmedian.monitoring.health import STALLED_SECONDS, Health
from gridmedian.monitoring.logs import Sparingly
from gridmedian.monitoring.metrics import Metrics
from gridmedian.service.context import Context, prepare_topics, service_job
from gridmedian.service.intake import Intake
from gridmedian.service.lookout import Lookout
from gridmedian.service.outbox import Encoders
from gridmedian.service.placement import Placement
from gridmedian.service.position import look_for_models
from gridmedian.service.seed import seeded_pipeline
from gridmedian.service.survey import survey_keys
from gridmedian.service.tenure import Tenure
from gridmedian.settings import Settings
from gridmedian.warmup import warm_up

_POLL_SECONDS = 0.005
_RETRY_SECONDS = 1.0
_REPORT_SECONDS = 0.5
log = logging.getLogger(__name__)
Made = TypeVar("Made")


class Service:
    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self.is_stopping = False
        self.health, self.metrics = Health(), Metrics(settings)
        self._settings, self._cluster, self._job = settings, cluster, service_job(settings)
        self._tenures: dict[int, Tenure] = {}
        self._reported_at, self._warnings = -math.inf, Sparingly(log)

    def stop(self) -> None:
        """Safe in a signal handler, and from another thread."""
        self.is_stopping = True

    def run(self, **facts: object) -> None:
        """Until stopped. Raises only for faults that waiting cannot cure. `facts` go into the first log line."""
        if (context := self._start()) is None:
            return
        log.info("started", extra={"input": self._settings.events, "shards": context.shards, **facts})
        lease, lookout = Lease(self._cluster.clients, self.health.is_live), Lookout(context, self.health)
        try:
            while not self.is_stopping:
                self.health.beat()
                if failure := lease.failure or lookout.failure:
                    raise failure
                self._follow_lease(context, lease)
                if lookout.missing or not self._step():
                    time.sleep(_POLL_SECONDS if len(self._tenures) != 1 else 0.001)
                if time.monotonic() - self._reported_at >= _REPORT_SECONDS:
                    self._inspect(context, lookout)
                    self._report(lease, lookout)
            self._follow_lease(context, lease)
            for tenure in self._tenures.values():
                with suppress(UnavailableError):  # the next owner does that work again
                    if tenure.shard:
                        tenure.shard.commit()
            self._report(lease, lookout)
        finally:
            self.health.ready_until = -math.inf
            lookout.leave()
            lease.leave()
            for tenure in self._tenures.values():
                tenure.close("stopping")

    def _follow_lease(self, context: Context, lease: Lease) -> None:
        leased = lease.shards
        for number in self._tenures.keys() - leased:
            self._tenures.pop(number).close("lease ended")
        for number in sorted(leased - self._tenures.keys()):
            if number < context.shards:
                self._tenures[number] = Tenure(context, number, partial(self._still_wanted, lease, number))

    def _still_wanted(self, lease: Lease, number: int) -> bool:
        self.health.beat()
        return number in lease.shards and not self.is_stopping

    def _step(self) -> bool:
        """A turn for each shard. Returns whether any has more work at hand."""
        has_more = False
        for tenure in self._tenures.values():
            try:
                has_more |= tenure.step(_POLL_SECONDS if len(self._tenures) == 1 else 0)
            except UnavailableError as error:
                self.metrics.recoveries.inc()
                self._warn("will open the shard again", error)
        return has_more

    def _inspect(self, context: Context, lookout: Lookout) -> None:
        sight, failures = lookout.sight, []
        for tenure in self._tenures.values():
            if tenure.shard and tenure.shard.rejections.failure:
                failures.append(tenure.shard.rejections.failure)
            if tenure.shard and sight and sight.taken_at > tenure.opened_at and sight.topics != tenure.shard.topics:
                tenure.close("a topic changed")
        # One partition may hold nothing but junk. If all do, the settings are wrong.
        if len(failures) == context.shards:
            raise SettingsError(failures[0])

    def _report(self, lease: Lease, lookout: Lookout) -> None:
        self._reported_at, ends = time.monotonic(), lookout.sight.ends if lookout.sight else {}
        for tenure in self._tenures.values():
            if tenure.shard and tenure.shard.is_stored:
                lease.report(tenure.shard.committed, tenure.shard.commits)
        statuses = {number: tenure.status(ends) for number, tenure in self._tenures.items()}
        self.metrics.set_shards(statuses)
        is_ready = self.metrics.broker_up and lease.joined and not lookout.missing
        is_ready = is_ready and all(status.is_open for status in statuses.values())
        progress_at = min((status.progress_at for status in statuses.values()), default=math.inf)
        self.health.ready_until = progress_at + STALLED_SECONDS if is_ready else -math.inf

    def _start(self) -> Context | None:
        settings, cluster, job = self._settings, self._cluster, self._job
        registry = cluster.clients.registry()
        Intake(settings, job, registry)  # refuses a wrong schema before anything is created
        cluster.connect()
        shards = self._patiently("Kafka", lambda: prepare_topics(settings, cluster))
        encoders = self._patiently("the registry", lambda: Encoders(settings, job.stream.key, registry))
        if shards is None or encoders is None:
            return None
        self.metrics.shard_count = shards
        placement = Placement(settings, job.stream.key, shards)
        context = Context(settings, job, cluster, registry, encoders, self.metrics, shards, placement)
        # Before joining the group, or a standby with the wrong settings would fail only when it is needed.
        with suppress(UnavailableError, DamagedStateError):  # opening a shard checks again
            if not look_for_models(context):
                if settings.seed:
                    seeded_pipeline(settings.seed, job, lambda _: False)
                if placement.is_inferred:
                    survey_keys(context, self.health.beat)
        # A standby that loads its kernels now takes over sooner.
        warm_up(job, settings.format)
        return context

    def _patiently(self, what: str, make: Callable[[], Made]) -> Made | None:
        while not self.is_stopping:
            self.health.beat()
            try:
                return make()
            except UnavailableError as error:
                self._warn(f"waiting for {what}", error)
                time.sleep(_RETRY_SECONDS)
        return None

    def _warn(self, event: str, error: Exception) -> None:
        self._warnings.warn(event, cause=self._cluster.clients.redact(str(error)))
