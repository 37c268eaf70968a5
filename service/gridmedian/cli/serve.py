"""`gridmedian serve`: the HTTP API and the live page."""

import gc
import logging
import signal
import sys
import threading
from argparse import Namespace

from gridmedian.kafka.clients import Clients
from gridmedian.kafka.cluster import Cluster
from gridmedian.monitoring.logs import configure_logs
from gridmedian.settings import Settings
from gridmedian.web.server import serving
from gridmedian.web.view import View

# A request waits for the threads that read Kafka no longer than this at a time.
_SWITCH_SECONDS = 0.0005
log = logging.getLogger(__name__)


def run(settings: Settings, _: Namespace) -> None:
    configure_logs(settings.log_format, "debug" in settings.kafka)
    sys.setswitchinterval(_SWITCH_SECONDS)
    stopping, cluster = threading.Event(), Cluster(Clients(settings))
    cluster.connect()
    for ending in (signal.SIGTERM, signal.SIGINT):
        signal.signal(ending, lambda *_: stopping.set())
    with serving(view := View(settings, cluster)) as address:
        gc.freeze()  # Or each full collection would go through all the modules while requests wait.
        log.info("serving", extra={"address": address, "topic": settings.centers})
        while not stopping.wait(0.1):
            if failure := view.results.failure:
                raise failure
