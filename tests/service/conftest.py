from contextlib import ExitStack

import pytest

from gridmedian.service import lookout, loop, tenure, timing
from tests.service.harness import Deployment


@pytest.fixture
def _brisk_timers(monkeypatch):
    """For services on threads. Processes keep the real timers."""
    monkeypatch.setattr(timing, "_CHECKPOINT_SECONDS", 0.1)
    monkeypatch.setattr(timing, "_WORK_PER_COMMIT", 1)
    monkeypatch.setattr(loop, "_REPORT_SECONDS", 0.02)
    monkeypatch.setattr(lookout, "_LOOK_SECONDS", 0.3)
    monkeypatch.setattr(loop, "_RETRY_SECONDS", 0.1)
    monkeypatch.setattr(tenure, "_RETRY_SECONDS", 0.1)


@pytest.fixture
def deploy(brokers, _brisk_timers):
    """`deploy(partitions, **settings)`: a Deployment with its input topic, and no replica yet."""
    with ExitStack() as stack:

        def make(partitions=1, **settings):
            defaults = {"k": 3} | ({} if "geo" in settings else {"features": "x,y"})
            return stack.enter_context(Deployment(brokers, **defaults | settings)).create_input(partitions)

        yield make
