from contextlib import ExitStack

import httpx
import pytest

from gridmedian.kafka.clients import Clients
from gridmedian.kafka.cluster import Cluster
from gridmedian.settings import Settings
from gridmedian.web.server import serving
from gridmedian.web.view import View
from tests.service.conftest import _brisk_timers, deploy  # noqa: F401


@pytest.fixture
def serve(brokers):
    """`serve(**settings)` runs the server in this process, and returns a client for it."""
    with ExitStack() as stack:

        def start(**given):
            settings = Settings(brokers=brokers, port=0, **given)
            address = stack.enter_context(serving(View(settings, Cluster(Clients(settings)))))
            return stack.enter_context(httpx.Client(base_url=address, trust_env=False, timeout=30))

        yield start
