"""Replicas and brokers that crash, freeze and come back."""

import signal

import pytest

from benchmarks.chaos import chaos
from gridmedian.errors import SettingsError, UnavailableError
from gridmedian.service import outbox
from gridmedian.service.allowance import Allowance
from gridmedian.service.shard import Shard
from tests.broker import LocalKafka
from tests.service.harness import QUICK_GROUP, Deployment, event
from tests.service.streams import blobs, library_records

pytestmark = pytest.mark.broker

POINTS = blobs(1000)


def expected(rows):
    return library_records(POINTS[:rows], window=100)


def test_a_standby_takes_over_and_a_frozen_owner_wakes_to_publish_nothing(deploy):
    deployment = deploy(window=100)
    owner = deployment.start()
    deployment.send(map(event, POINTS[:150]))
    deployment.results(1)
    with pytest.raises(SettingsError, match="window was"):
        deployment.start_thread(window=99).wait()
    standby = deployment.start_thread()
    deployment.wait_for(lambda: standby.service.health.is_ready)

    owner.freeze()
    deployment.send(map(event, POINTS[150:350]))
    assert deployment.results(3) == expected(300)
    owner.thaw()
    owner.wait_for("left a shard")
    deployment.send(map(event, POINTS[350:450]))
    assert deployment.results(4) == expected(400)

    standby.stop()
    deployment.send(map(event, POINTS[450:550]))
    assert deployment.results(5) == expected(500)


def test_a_replica_that_wrongly_believes_in_its_lease_is_fenced(deploy):
    deployment = deploy(window=100)
    deployment.send(map(event, POINTS[:150]))
    service = deployment.start_thread()
    deployment.wait_until_read()
    context = service.service._tenures[0]._context
    service.stop()
    zombie, heir = (Shard(context, 0, Allowance(), lambda: True) for _ in range(2))
    deployment.send(map(event, POINTS[150:250]))
    with pytest.raises(UnavailableError, match=r"fenced|epoch"):
        deployment.wait_for(lambda: zombie.step(0.01) and False)
    assert deployment.results() == expected(100)
    deployment.wait_for(lambda: not heir.step(0.01) and heir.committed == {0: 250})
    assert deployment.results() == expected(200)
    zombie.close()
    heir.close()


def test_a_commit_whose_answer_is_lost_is_not_repeated(deploy, monkeypatch):
    commit, lost = outbox.Outbox.commit, []

    def lose_first_answer(self, state):
        commit(self, state)
        if not lost:
            lost.append(state)
            raise UnavailableError("timed out")

    monkeypatch.setattr(outbox.Outbox, "commit", lose_first_answer)
    deployment = deploy(window=100)
    deployment.send(map(event, POINTS[:250]))
    service = deployment.start_thread()
    deployment.wait_for(lambda: service.metric("recoveries_total") >= 1)
    deployment.send(map(event, POINTS[250:350]))
    deployment.wait_until_read()
    assert deployment.results() == expected(300)


def test_a_broker_outage_is_waited_out_and_sigterm_still_ends_a_replica(own_kafka, monkeypatch):
    kafka, commit, stalled = own_kafka(LocalKafka()), outbox.Outbox.commit, []

    def stall_broker_once(self, state):
        if deployment.results() and not stalled:
            stalled.append(kafka.process.send_signal(signal.SIGSTOP))
        commit(self, state)

    monkeypatch.setattr(outbox.Outbox, "commit", stall_broker_once)
    monkeypatch.setattr(outbox, "_COMMIT_SECONDS", 2)
    settings = {"features": "x,y", "k": 3, "window": 100, "kafka": QUICK_GROUP}
    with Deployment(kafka.address, **settings) as deployment, Deployment(kafka.address, **settings) as other:
        leaver = other.create_input().start()
        deployment.create_input().send(map(event, POINTS[:150]))
        leaver.wait_for("took over")
        service = deployment.start_thread()
        deployment.wait_for(lambda: service.metric("tuples_total") >= 150)
        deployment.producer.produce(deployment.input, event(POINTS[150]))
        deployment.wait_for(lambda: stalled)
        assert leaver.stop() == 0
        deployment.wait_for(lambda: service.metric("recoveries_total") >= 1)
        assert service.service.health.is_live()

        kafka.stop(kill=True)
        kafka.start()
        deployment.send(map(event, POINTS[151:350]))
        deployment.wait_until_read()
        assert deployment.results() == expected(300)


@pytest.mark.parametrize(
    ("partitions", "scale_out", "faults"),
    [(1, False, ["kill", "freeze", "leave"]), (3, True, ["leave", "join", "kill"]), (4, False, ["kill"])],
)
def test_chaos(brokers, partitions, scale_out, faults):
    figures, checks = chaos(brokers, faults, seed=1, partitions=partitions, scale_out=scale_out)
    assert [check for check, holds in checks.items() if not holds] == []
    assert figures["takeovers"] > 1 and figures["windows"] > 0
