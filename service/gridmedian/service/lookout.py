"""Watching the service's topics from a thread of its own, which a slow commit does not hold up."""

import logging
import math
import threading
import time
from typing import NamedTuple

from gridmedian.errors import GridmedianError, UnavailableError
from gridmedian.monitoring.health import Health
from gridmedian.monitoring.logs import Sparingly
from gridmedian.service.context import Context, Topics
from gridmedian.service.position import look_for_models
from gridmedian.service.restore import lost_state

_LOOK_SECONDS = 5.0
log = logging.getLogger(__name__)


class Sight(NamedTuple):
    """Assigned partitions get no notice of new ones, or of a new topic."""

    taken_at: float
    topics: Topics
    ends: dict[int, int]


class Lookout:
    def __init__(self, context: Context, health: Health) -> None:
        self.sight: Sight | None = None
        self.missing: list[str] = []
        """The topics that do not exist."""
        self.failure: GridmedianError | None = None
        self._health = health
        self._context, self._warnings, self._leaving = context, Sparingly(log), threading.Event()
        threading.Thread(target=self._watch, name="lookout", daemon=True).start()

    def leave(self) -> None:
        self._leaving.set()

    def _watch(self) -> None:
        context = self._context
        while not self._leaving.is_set():
            try:
                self._look()
                context.metrics.broker_up = True
            except UnavailableError as error:
                context.metrics.broker_up = False
                self._warnings.warn("waiting for Kafka", cause=context.cluster.clients.redact(str(error)))
            except GridmedianError as error:
                self.failure = error
            self._leaving.wait(_LOOK_SECONDS)

    def _look(self) -> None:
        context, settings, now = self._context, self._context.settings, time.monotonic()
        before = self.missing
        self.missing = [topic for topic in settings.topics if not context.cluster.partition_count(topic)]
        context.metrics.missing_topics = self.missing
        if settings.state in before and settings.state in self.missing:
            raise lost_state(f"topic {settings.state}, which holds the state, has been deleted")
        if self.missing:
            self._health.ready_until = -math.inf  # The loop may be held up in a commit to that very topic.
            self._warnings.warn("waiting for a topic that has been deleted", topics=self.missing)
            return
        topics = context.describe_topics()
        self.sight = Sight(now, topics, context.cluster.offsets(settings.events, range(topics.partitions), latest=True))
        if settings.scale_out and not context.proven.is_set():
            look_for_models(context)
