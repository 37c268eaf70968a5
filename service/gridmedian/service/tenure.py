"""A replica's hold on one shard, through any number of faults."""

import logging
import time
from collections.abc import Callable, Mapping

from gridmedian.errors import UnavailableError
from gridmedian.monitoring.metrics import ShardStatus
from gridmedian.service.allowance import Allowance
from gridmedian.service.context import Context
from gridmedian.service.merging import MergingShard
from gridmedian.service.shard import Shard
from gridmedian.stream.output import Status

_RETRY_SECONDS = 1.0
log = logging.getLogger(__name__)


class Tenure:
    def __init__(self, context: Context, number: int, keep_going: Callable[[], bool]) -> None:
        self.shard: Shard | None = None
        self.opened_at = self._retry_at = 0.0
        self._context, self._number, self._keep_going = context, number, keep_going
        self._allowance = Allowance()
        self._committed: dict[int, int] = {}
        self._progress_at = time.monotonic()

    def step(self, timeout: float) -> bool:
        """Every passing fault has one cure: drop the shard, and open it again from what was committed."""
        try:
            if self.shard:
                return self._advance(self.shard, timeout)
            if time.monotonic() >= self._retry_at and self._keep_going():
                self._open()
        except UnavailableError:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self.close("fault")
            raise
        return False

    def _advance(self, shard: Shard, timeout: float) -> bool:
        commits, has_more = shard.commits, shard.step(timeout)
        if shard.commits != commits and (shard.is_busy or shard.committed != self._committed):
            self._committed, self._progress_at = shard.committed, time.monotonic()
        return has_more

    def _open(self) -> None:
        started = time.monotonic()
        kind = MergingShard if self._context.settings.merge else Shard
        self.shard = kind(self._context, self._number, self._allowance, self._keep_going)
        self.opened_at = time.monotonic()
        if self.shard.committed != self._committed:
            self._committed, self._progress_at = self.shard.committed, self.opened_at
        log.info("took over a shard", extra={"shard": self._number, "seconds": round(self.opened_at - started, 2)})

    def close(self, why: str) -> None:
        shard, self.shard = self.shard, None
        if shard:
            shard.close()
            log.info("left a shard", extra={"shard": self._number, "why": why})

    def status(self, known_ends: Mapping[int, int]) -> ShardStatus:
        """The lag counts every message that is not committed, whether it has been fetched or not."""
        shard, lag = self.shard, 0
        heard_ends = shard.ends() if shard else {}
        for partition, offset in self._committed.items():
            lag += max(known_ends.get(partition, 0), heard_ends.get(partition, 0), offset) - offset
        if shard and (shard.is_waiting or not (lag or shard.is_busy)):
            self._progress_at = time.monotonic()
        if shard is None:
            return ShardStatus(lag, self._progress_at, False, None, Status())
        return ShardStatus(lag, self._progress_at, True, shard.pipeline, shard.status())
