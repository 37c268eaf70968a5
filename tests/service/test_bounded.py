"""Transactions stay small enough to commit, and a stall shows."""

import numpy as np
import pytest

from gridmedian.batch import Batch, Fields
from gridmedian.egress.events import EventEncoder
from gridmedian.errors import UnavailableError
from gridmedian.service import allowance, loop, outbox
from tests.service.harness import decode, event, facts
from tests.service.streams import START, blobs, library_records

pytestmark = pytest.mark.broker


@pytest.fixture
def commit_sizes(monkeypatch):
    """Kafka as if it timed out on any transaction over `limit[0]` bytes. Yields the limit and the sizes tried."""
    commit, limit, sizes = outbox.Outbox.commit, [10**9], []

    def refuse_large(self, state):
        sizes.append(self.nbytes + sum(len(key) + len(value or b"") for key, value in state))
        if sizes[-1] > limit[0]:
            self._allowance.note_failure()
            raise UnavailableError("timed out")
        commit(self, state)

    monkeypatch.setattr(outbox.Outbox, "commit", refuse_large)
    return limit, sizes


@pytest.mark.parametrize("partitions", [1, 2])
def test_a_failed_transaction_is_retried_smaller_even_within_one_message(deploy, commit_sizes, partitions):
    (limit, sizes), points = commit_sizes, blobs(3000)
    limit[0], points[[5, 1400, 2990], 0] = 30_000, np.inf
    deployment, batch = deploy(partitions, window=100, step=20), Batch(("x", "y"), points, np.arange(len(points)))
    first, second = EventEncoder(Fields(batch.names), "avro", deployment.input).encode(batch, 1500)
    stamps = [deployment.now + place for place in range(3)]
    deployment.send([first, b"junk", second], partition=[0, 0, partitions - 1], timestamp=stamps)
    service = deployment.start_thread(score_topic=deployment.topic("scores"))
    deployment.wait_until_read()
    assert service.metric("recoveries_total") >= 4 and len(sizes) > 20
    assert deployment.results() == library_records(points[np.isfinite(points[:, 0])], window=100, step=20)
    scores = [decode(message, "score") for message in deployment.read(deployment.topic("scores"))]
    assert len({(score["partition"], score["offset"], score["item"]) for score in scores}) == len(scores) == 2997
    letters = map(facts, deployment.read(deployment.topic("dead-letters")))
    assert [letter["items"] for letter in letters] == ["5", "1400", "0", "1490"]


def test_the_windows_of_a_gap_are_spread_over_commits_and_restarts(deploy, commit_sizes, monkeypatch):
    monkeypatch.setattr(allowance, "_FIRST_BYTES", 30_000)
    (limit, sizes), times = commit_sizes, [START] * 20 + [START + 8 * 3_600_000] * 400
    limit[0] = 50_000  # The allowance keeps growing past this, and each time the shard is opened again.
    deployment = deploy(time="time", key="key", window="1h", step="1m")
    deployment.send(event((row, 0), time, f"key-{row % 20}") for row, time in enumerate(times))
    service = deployment.start_thread()
    published = [(result["window_end"], result["key"]) for result in deployment.results(20 * 61)]
    assert published == sorted(set(published)) and len(published) == 20 * 61
    assert len(sizes) > 8 and service.metric("recoveries_total") >= 1


def test_readiness_and_the_lag_tell_of_a_stall(deploy, commit_sizes, monkeypatch):
    monkeypatch.setattr(loop, "STALLED_SECONDS", 0.5)
    (limit, _), deployment = commit_sizes, deploy(window=100)
    service = deployment.start_thread()
    deployment.wait_for(lambda: service.service.health.is_ready)
    limit[0] = 700  # The commit that opens the shard still passes.
    deployment.send(map(event, blobs(300)))
    deployment.wait_for(lambda: service.metric("stalled_seconds") > 1)
    assert not service.service.health.is_ready and service.metric("lag_messages") == 300
    limit[0] = 10**9
    deployment.wait_for(lambda: service.service.health.is_ready and service.metric("lag_messages") == 0)
    assert deployment.results() == library_records(blobs(300), window=100)
