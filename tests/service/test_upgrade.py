"""A state topic as release 0.1.0 left it. The records in stored/ are never written again."""

from collections import Counter

import msgspec
import pytest
from confluent_kafka import TopicCollection

from gridmedian.errors import InputError, UnavailableError
from gridmedian.service import allowance, outbox
from tests.service.harness import decode, event
from tests.service.streams import START, blobs, published_counts, window_counts
from tests.stream.test_stored_formats import STORED

pytestmark = pytest.mark.broker

SETTINGS = {
    "time": "time",
    "key": "key",
    "window": "1m",
    "step": "30s",
    "engines": "kmedian,subspace",
    "units": 10,
    "subspace_step": 50,
}
# It had read the first 200 and this one, which it held back, and had published the windows up to the one from 90 s.
HELD = (1, 2), START + 250_000, "a"
READINGS = [(point, START + 1000 * second, "ab"[second % 2]) for second, point in enumerate(blobs(400))]


def as_release_one_left_it(deployment, without=None):
    records = msgspec.msgpack.decode((STORED / "service-1.records").read_bytes())
    shard = msgspec.msgpack.decode(records[b'["shard"]'][1:])
    [topic] = deployment.admin.describe_topics(TopicCollection([deployment.input])).values()
    shard["topic_id"], shard["settings"]["input_topic"] = str(topic.result(60).topic_id), deployment.input
    records[b'["shard"]'] = b"\x01" + msgspec.msgpack.encode(shard)
    deployment.create(deployment.topic("state"), cleanup_policy="compact")
    deployment.write_state((key, value) for key, value in records.items() if key != without)
    deployment.send(event(*reading) for reading in [*READINGS[:200], HELD, *READINGS[200:]])
    deployment.expire_input(before=201)


@pytest.mark.parametrize("failing_commit", [None, 2, 7, 10])
def test_the_service_goes_on_with_no_window_lost_or_repeated(deploy, monkeypatch, failing_commit):
    commit, commits = outbox.Outbox.commit, []

    def fail_once(self, state):
        commits.append(len(state))
        if len(commits) == failing_commit:
            raise UnavailableError("timed out")
        commit(self, state)

    monkeypatch.setattr(outbox.Outbox, "commit", fail_once)
    monkeypatch.setattr(allowance, "_FIRST_BYTES", 2500)
    monkeypatch.setattr(allowance, "_MOST_BYTES", 2500)
    deployment = deploy(**SETTINGS)
    as_release_one_left_it(deployment)
    service = deployment.start_thread(score_topic=deployment.topic("scores"))
    deployment.wait_until_read()
    assert service.metric("recoveries_total") == (failing_commit is not None)

    _, times, keys = zip(*READINGS, HELD, strict=True)
    expected = window_counts(keys, times, 60_000, 30_000)
    results = deployment.results()
    assert published_counts(results) == {at: n for at, n in expected.items() if 120_000 <= at[1] - START <= 300_000}
    assert not any(result["appeared"] for result in results[:2]), "the centers keep their ids"
    steps = [decode(message, "subspace_result") for message in deployment.read(deployment.topic("subspace"))]
    assert Counter(step["rows"] for step in steps if step["final"]) == {150: 2, 200: 2}
    scored = [decode(message, "score")["offset"] for message in deployment.read(deployment.topic("scores"))]
    assert scored == list(range(200, 401))
    latest = {message.key(): message.value() for message in deployment.read(deployment.topic("state"))}
    assert {value[0] for value in latest.values() if value} == {2}


@pytest.mark.parametrize("record", [b'["shard"]', b'["pipeline"]', b'["key","a","model"]', b'["key","b","seen"]'])
def test_a_loss_is_noticed_in_the_old_format_too(deploy, record):
    deployment = deploy(**SETTINGS)
    as_release_one_left_it(deployment, without=record)
    with pytest.raises(InputError, match=r"damaged: .* is missing"):
        deployment.start_thread().wait()
