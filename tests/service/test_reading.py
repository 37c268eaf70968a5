"""What the service adds to reading: waiting for a schema, storing it, counting skips, and keys as bytes."""

import json

import pytest

from gridmedian.errors import InputError, SettingsError, UnavailableError
from gridmedian.service import allowance
from gridmedian.service.outbox import Outbox
from gridmedian.stream.output import Limit
from tests.service.harness import decode, event, facts

pytestmark = pytest.mark.broker


def test_a_lone_first_message_is_previewed_and_fixes_nothing(deploy):
    deployment = deploy(format="json", features="v", window=500, preview_after="200ms")
    deployment.send([b'{"v":[1,2,3]}'])
    service = deployment.start_thread()
    [preview] = map(decode, deployment.read(deployment.topic("centers"), 1))
    assert (preview["final"], len(preview["centers"][0]["position"])) == (False, 3)
    assert service.metric("stalled_seconds") < 1
    service.stop()
    deployment.start_thread()
    deployment.send([b'{"v":[1,2]}'] * 1000)
    assert [(r["count"], len(r["centers"][0]["position"])) for r in deployment.results(2)] == [(500, 2)] * 2
    assert [facts(letter)["offset"] for letter in deployment.read(deployment.topic("dead-letters"), 1)] == ["0"]


def test_the_settled_schema_outlasts_a_restart(deploy):
    deployment = deploy(format="json", features="x", time="t", window="1d", k=1)
    for days, x in ((range(13, 29), "0,5"), ([1, 2], "1.234")):
        month = 3 if x == "0,5" else 4
        deployment.send(json.dumps({"x": x, "t": f"{day:02}/{month:02}/2024 12:00"}) for day in days for _ in range(10))
        service = deployment.start_thread(preview_after="100ms")
        deployment.wait_until_read()
        results = deployment.results(15 if month == 3 else 18)
        service.stop()
    assert (results[-1]["window_start"], results[-1]["centers"][0]["position"]) == (1_711_929_600_000, {"x": 1234})


def test_times_in_doubt_stop_the_service_before_it_commits(deploy):
    deployment = deploy(format="json", features="x", time="day", window="1d")
    deployment.send(json.dumps({"x": 1, "day": 20150 + row // 50}) for row in range(100))
    with pytest.raises(InputError, match="--time-unit d"):
        deployment.start_thread().wait()
    deployment.start_thread(time_unit="d", grace="0s", preview_after="100ms")
    assert [(r["window_start"], r["count"]) for r in deployment.results(1)] == [(20150 * 86_400_000, 50)]
    assert deployment.read(deployment.topic("dead-letters")) == []


def test_heartbeats_first_name_the_fix_and_are_then_skipped_and_counted(deploy):
    deployment = deploy(format="json", features="x", window=10)
    delete = b'{"before":{"x":1},"after":null,"op":"d"}'
    deployment.send([b'{"type":"heartbeat"}'] * 1200)
    with pytest.raises(SettingsError, match="--where"):
        deployment.start_thread().wait()
    deployment.send([delete, *[b'{"type":"reading","x":1}'] * 10])
    service = deployment.start_thread(where="type=reading")
    assert [result["count"] for result in deployment.results(1)] == [10]
    assert [service.metric("skipped_total", reason=reason) for reason in ("where", "delete")] == [1200, 1]
    assert deployment.read(deployment.topic("dead-letters")) == []


def test_a_binary_key_leaves_with_the_bytes_it_came_with(deploy):
    keys = [b"\0\0\0\0\x01\xff\x02", b"\\xff", "o\u0308".encode(), "\xf6".encode()]
    deployment = deploy(key="@key", window=2)
    deployment.send([event((1, 2))] * 8, key=keys * 2)
    deployment.start_thread(score_topic=deployment.topic("scores"))
    assert [message.key() for message in deployment.read(deployment.topic("centers"), 4)] == keys
    assert [message.key() for message in deployment.read(deployment.topic("scores"), 8)] == keys * 2


def test_last_values_are_stored_as_of_the_commit_and_not_of_the_batch(deploy, monkeypatch):
    commit, commits = Outbox.commit, []

    def fail_every_third(outbox, state):
        commits.append(state)
        if len(commits) % 3 == 0:
            raise UnavailableError("a fault")
        commit(outbox, state)

    monkeypatch.setattr(Outbox, "commit", fail_every_third)
    monkeypatch.setattr(allowance.Allowance, "limit", lambda *_: Limit(results=3, unsaved_bytes=1))
    monkeypatch.setattr(allowance.Allowance, "nbytes", property(lambda _: 4000, lambda *_: None), raising=False)
    deployment = deploy(format="json", features="x", fill="x=last", window=1, k=1)
    deployment.send(json.dumps({"x": None if row % 8 else row}) for row in range(24))
    deployment.start_thread()
    assert [result["centers"][0]["position"]["x"] for result in deployment.results(24)] == [
        row // 8 * 8 for row in range(24)
    ]
    assert len(commits) > 3
