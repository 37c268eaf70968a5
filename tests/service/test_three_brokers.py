"""What only a replicated cluster can show. The tests share one, whose default replication factor is 1."""

from contextlib import ExitStack

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic

from gridmedian.errors import InputError
from gridmedian.service import lookout
from tests.broker import LocalCluster
from tests.conftest import enter_or_skip
from tests.service.harness import Deployment, event, wait_for
from tests.service.streams import blobs, library_records

pytestmark = [pytest.mark.broker, pytest.mark.usefixtures("_brisk_timers"), pytest.mark.xdist_group("three brokers")]

POINTS = blobs(1000)


@pytest.fixture(scope="module")
def kafka():
    with ExitStack() as stack:
        yield enter_or_skip(stack, LocalCluster({"default.replication.factor": 1}))


def deploy(kafka, replicas, **config):
    deployment = Deployment(kafka.address, features="x,y", k=3, window=100, kafka={})
    topic = NewTopic(deployment.input, 1, replica_assignment=[replicas], config=config)
    deployment.admin.create_topics([topic])[deployment.input].result(60)
    wait_for(lambda: deployment.partitions(deployment.input))
    return deployment


def test_a_standby_takes_over_after_the_state_has_changed_its_leader(kafka, monkeypatch):
    with deploy(kafka, [1, 2, 3]) as deployment:
        deployment.send(map(event, POINTS[:150]))
        owner, state = deployment.start_thread(), deployment.topic("state")
        deployment.wait_until_read()
        assert len(kafka.partition(state).replicas) == len(kafka.partition(deployment.topic("centers")).replicas) == 3

        kafka.restart(kafka.partition(state).leader)
        # Or its looks at the topics would tell the client of the new leader.
        monkeypatch.setattr(lookout, "_LOOK_SECONDS", 600)
        standby = deployment.start_thread()
        deployment.wait_for(lambda: standby.service.health.is_ready)
        kafka.move_leader(state)
        assert standby.service._cluster.offsets(state, [0], latest=True)[0] > 0

        owner.stop()
        deployment.send(map(event, POINTS[150:350]))
        assert deployment.results(3) == library_records(POINTS[:300], window=100)
        assert standby.metric("recoveries_total") == 0


def test_an_input_that_an_unclean_election_cut_back_is_a_gap_though_it_has_regrown(kafka):
    with deploy(kafka, [1, 2], **{"min.insync.replicas": "1"}) as deployment:
        deployment.send(map(event, POINTS[:200]))
        service = deployment.start_thread()
        deployment.wait_until_read()
        kafka.brokers[2].stop()
        deployment.send(map(event, POINTS[200:350]))
        deployment.wait_until_read()
        service.stop()
        kafka.brokers[1].stop(kill=True)
        kafka.brokers[2].start()
        kafka.elect(deployment.input, "unclean", winner=2)
        kafka.brokers[1].start()
        kafka.wait_until_healthy()
        deployment.producer = Producer(deployment.client)
        deployment.send(map(event, POINTS[350:600]))
        with pytest.raises(InputError, match=r"read up to offset 350, but has been cut back to 200.*--accept-gap"):
            deployment.start_thread().wait()
        deployment.start_thread(accept_gap=True)
        assert deployment.results(6) == library_records(POINTS[:600], window=100)
