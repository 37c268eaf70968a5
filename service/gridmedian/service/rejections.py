"""Telling people about rejected messages and distrusted times, without a line for each."""

import logging
import threading
from collections import Counter
from collections.abc import Sequence
from typing import Any

from gridmedian.batch import Decoded
from gridmedian.monitoring.logs import Sparingly
from gridmedian.stream.output import Output

PROBATION_MESSAGES = 1000
# Fewer rejected messages in a row are no sign that all are.
_ALL_AFTER = 10
log = logging.getLogger(__name__)


class Rejections:
    def __init__(self, shard: int, proven: threading.Event) -> None:
        self._shard, self._proven, self._lines = shard, proven, Sparingly(log)
        self._failed_in_a_row, self._example = 0, ""
        self._filtered_in_a_row = 0
        self._counts: Counter[str] = Counter()

    @property
    def failure(self) -> str | None:
        """Why the shard reads no more, as long as these settings have not read a tuple on any shard."""
        if self._failed_in_a_row < PROBATION_MESSAGES or self._proven.is_set():
            return None
        count = self._failed_in_a_row
        return f"the first {count:,} messages were all rejected, so nothing was committed: {self._example}"

    def note_skipped(self, decoded: Decoded) -> None:
        """A mistyped condition would leave the service silent."""
        self._filtered_in_a_row = 0 if len(decoded.batch) else self._filtered_in_a_row + decoded.filtered
        if self._filtered_in_a_row >= PROBATION_MESSAGES and not self._proven.is_set():
            self._lines.warn("no message has met --where yet", shard=self._shard, skipped=self._filtered_in_a_row)

    def note_pooled(self, out: Output) -> None:
        for pooled in out.turned_away:
            facts = {"shard": self._shard, "reason": pooled.reason, "count": pooled.tuples, "example": pooled.cause}
            self._lines.write(logging.WARNING, "rejected pooled tuples", pooled.reason, facts)

    def note(self, out: Output, messages: Sequence[Any]) -> None:
        for doubt in out.doubts:
            where = {"shard": self._shard, "partition": messages[doubt.origin].partition(), "key": doubt.key}
            facts = where | {"jump_seconds": doubt.jump / 1000, "detail": doubt.detail}
            self._lines.write(logging.WARNING, "distrusted a time", doubt.verdict, facts)
        if out.accepted:
            self._proven.set()
            self._failed_in_a_row = 0
        else:
            self._failed_in_a_row += len({reject.origin for reject in out.rejects})
        counts = Counter(reject.reason for reject in out.rejects)
        self._counts.update(counts)
        for reason, _ in reversed(counts.most_common()):
            self._example = next(reject.detail for reject in out.rejects if reject.reason == reason)
            facts = {"shard": self._shard, "reason": reason, "count": self._counts[reason], "example": self._example}
            if self._lines.write(*self._level_and_event(), reason, facts):
                del self._counts[reason]

    def _level_and_event(self) -> tuple[int, str]:
        if not self._proven.is_set():
            return logging.ERROR, "every message is being rejected; nothing is committed until one is usable"
        if self._failed_in_a_row >= _ALL_AFTER:
            return logging.ERROR, "every message is being rejected"
        return logging.WARNING, "rejected tuples"
