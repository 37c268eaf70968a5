"""One line per event on standard error: JSON for collectors, or text for people."""

import json
import logging
import math
import sys
import time
from collections.abc import Mapping
from datetime import UTC, datetime

_STANDARD = {*logging.makeLogRecord({}).__dict__, "message", "asctime"}
_REPEAT_SECONDS = 30


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        head = {"time": moment, "level": record.levelname.lower(), "event": record.getMessage()}
        facts = {name: value for name, value in record.__dict__.items() if name not in _STANDARD}
        # JSON quoting also keeps users' text from forging a line or steering a terminal.
        if self._as_json:
            return json.dumps(head | facts, default=str)
        return " ".join(
            [*head.values(), *(f"{name}={json.dumps(value, default=str)}" for name, value in facts.items())]
        )


class Sparingly:
    """Writes a line that keeps coming only twice a minute."""

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._written_at: dict[tuple[str, object], float] = {}

    def warn(self, event: str, **facts: object) -> None:
        self.write(logging.WARNING, event, None, facts)

    def write(self, level: int, event: str, kind: object, facts: Mapping[str, object]) -> bool:
        """Lines of another `kind` are counted apart. Returns whether it was written."""
        if time.monotonic() - self._written_at.get((event, kind), -math.inf) < _REPEAT_SECONDS:
            return False
        self._written_at[event, kind] = time.monotonic()
        self._logger.log(level, event, extra=facts)
        return True


def configure_logs(log_format: str, debug_kafka: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(log_format == "json" or (log_format == "auto" and not sys.stderr.isatty())))
    for name, level in (
        ("gridmedian", logging.INFO),
        ("librdkafka", logging.DEBUG if debug_kafka else logging.ERROR),
    ):
        logging.getLogger(name).setLevel(level)
        logging.getLogger(name).addHandler(handler)
