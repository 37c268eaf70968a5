"""Liveness and readiness, served over HTTP beside the metrics."""

import math
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler

from gridmedian.errors import SettingsError

# Longer than the largest window takes to solve.
HUNG_SECONDS = 600
# Twice the time after which a commit is given up.
STALLED_SECONDS = 60


class Health:
    def __init__(self) -> None:
        self.ready_until = -math.inf
        """The loop keeps putting this off, so that readiness also ends while it is held up."""
        self.beat()

    @property
    def is_ready(self) -> bool:
        return time.monotonic() < self.ready_until

    def beat(self) -> None:
        self._beat_at = time.monotonic()

    def is_live(self) -> bool:
        """An outage is no reason to restart, so only a hung loop fails this."""
        return time.monotonic() - self._beat_at < HUNG_SECONDS


@contextmanager
def serve(host: str, port: int, health: Health, metrics: CollectorRegistry) -> Iterator[int]:
    """Yields the port."""

    class Handler(MetricsHandler):
        registry = metrics
        timeout = 10

        def do_GET(self) -> None:  # noqa: N802
            path = self.path.partition("?")[0]
            if path == "/metrics":
                return super().do_GET()
            passed = {"/livez": health.is_live(), "/readyz": health.is_ready}.get(path)
            status = {True: HTTPStatus.OK, False: HTTPStatus.SERVICE_UNAVAILABLE, None: HTTPStatus.NOT_FOUND}[passed]
            self.send_response(status)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(f"{status.phrase}\n".encode())
            return None

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, *_: Any) -> None:
            """A scraper that hangs up is not worth a traceback."""

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise SettingsError(
            f"cannot serve metrics on {host}:{port}: {error.strerror}. Choose another --metrics-port, or 0 for any"
        ) from None
    threading.Thread(target=server.serve_forever, args=(0.1,), name="http", daemon=True).start()
    with server:
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
