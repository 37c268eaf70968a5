"""State or topics that are lost or damaged never become a silent first start."""

import pytest
from confluent_kafka import Producer

from gridmedian.cli.main import main
from gridmedian.errors import InputError
from tests.service.harness import event, to_flags
from tests.service.streams import blobs, library_records

pytestmark = pytest.mark.broker

POINTS = blobs(400)


@pytest.fixture
def stopped(deploy):
    """A service that has read 170 tuples."""
    deployment = deploy(window=100, step=50)
    deployment.send(map(event, POINTS[:170]))
    service = deployment.start_thread()
    deployment.wait_until_read()
    service.stop()
    return deployment


def stored(deployment):
    return {message.key(): message.value() for message in deployment.read(deployment.topic("state"))}


def stops(deployment, cause):
    with pytest.raises(InputError, match=f"{deployment.topic('state')}.*{cause}.*gridmedian reset"):
        deployment.start_thread().wait()


def test_a_record_that_is_gone_or_garbage_is_named_and_putting_it_back_mends_it(stopped):
    key = b'["model",null,"kmedian",0,2]'
    value = stored(stopped)[key]
    for damaged, cause in ((None, "is missing"), (b"\x03garbage, garbage", "does not match its checksum")):
        stopped.write_state([(key, damaged)])
        stops(stopped, rf'damaged: its record \["model",null,"kmedian",0,2\] {cause}')
    stopped.write_state([(key, value)])
    stopped.send(map(event, POINTS[170:]))
    stopped.start_thread()
    assert stopped.results(7) == library_records(POINTS, window=100, step=50)


def test_a_deleted_state_topic_stops_the_service_until_a_reset(stopped, brokers):
    service = stopped.start_thread()
    stopped.wait_for(lambda: service.service.health.is_ready)
    stopped.delete(stopped.topic("state"))
    with pytest.raises(InputError, match="has been deleted"):
        service.wait()
    stops(stopped, "all of it is missing, though group .* has offsets")
    assert len(stopped.results()) == 2

    stopped.wait_until_stopped()
    main(["reset", "--yes", *to_flags({"brokers": brokers, "name": stopped.name})])
    stopped.start_thread()
    assert [result["window_start"] for result in stopped.results(4)] == [0, 50, 0, 50]


def test_a_state_topic_that_has_lost_its_last_commits_is_noticed(stopped):
    earlier = stored(stopped)
    stopped.send(map(event, POINTS[170:]))
    service = stopped.start_thread()
    stopped.wait_until_read()
    service.stop()
    stopped.write_state((key, earlier.get(key)) for key in stored(stopped))
    stops(stopped, r"it ends with commit \d+, and those up to \d+ are missing")


def test_a_deleted_output_topic_is_named_and_the_service_is_not_ready_until_it_is_back(stopped, caplog):
    service, centers = stopped.start_thread(), stopped.topic("centers")
    stopped.wait_for(lambda: service.service.health.is_ready)
    stopped.delete(centers)
    stopped.wait_for(lambda: service.metric("topic_missing", topic=centers) and not service.service.health.is_ready)
    assert [centers] in [getattr(record, "topics", None) for record in caplog.records]
    stopped.send(map(event, POINTS[170:]))
    stopped.create(centers)
    assert stopped.results(5) == library_records(POINTS, window=100, step=50)[2:]
    stopped.wait_for(lambda: service.service.health.is_ready)


def test_an_open_transaction_on_the_state_topic_hides_nothing_from_a_restore(stopped):
    def leave_open(transactional_id):
        producer = Producer(stopped.client | {"transactional.id": transactional_id})
        producer.list_topics(stopped.input, timeout=60)
        producer.init_transactions(60)
        producer.begin_transaction()
        producer.produce(stopped.topic("state"), b"never committed", b'["stream"]', partition=0)
        assert producer.flush(60) == 0
        return producer

    owner = stopped.start_thread()
    stopped.wait_for(lambda: owner.service.health.is_ready)
    stranger = leave_open(stopped.topic("stranger"))
    stopped.send(map(event, POINTS[170:270]))
    stopped.wait_until_read()  # These commits lie behind the open transaction.
    owner.stop()
    _dead_owner = leave_open(f"{stopped.name}-0")
    stopped.send(map(event, POINTS[270:]))
    heir = stopped.start_thread()
    stopped.wait_for(lambda: heir.metric("stalled_seconds") > 0 or heir.service._tenures)
    stopped.wait_for(lambda: not heir.service.health.is_ready)  # As a standby it was, until its next report.
    assert len(stopped.results()) == 4
    stranger.abort_transaction(60)
    assert stopped.results(7) == library_records(POINTS, window=100, step=50)
