"""Restarts: what is stored, which settings may change, and input that is gone."""

import json

import pytest
from confluent_kafka.admin import NewTopic

from gridmedian.errors import InputError, SettingsError
from gridmedian.kafka.source import Source
from gridmedian.service import shard
from tests.service.harness import event
from tests.service.streams import blobs, library_records

pytestmark = pytest.mark.broker

POINTS = blobs(1000)


def run_over(deployment, points, **changes):
    """One life of the service."""
    deployment.send(map(event, points))
    service = deployment.start_thread(**changes)
    deployment.wait_until_read()
    service.stop()
    return service


def test_a_restart_goes_on_with_the_same_ids_scale_and_grid_though_the_input_has_expired(deploy):
    points, windows = blobs(30_000), {"window": 12_000, "step": 3000}
    deployment = deploy(**windows)
    for part in (points[:7001], points[7001:19_500], points[19_500:]):
        run_over(deployment, part)
        deployment.expire_input()
    expected = library_records(points, **windows)
    assert deployment.results() == expected
    assert all(record["cells"] < record["count"] and record["scale"]["y"] > 100 for record in expected)


def test_settings_that_do_not_fit_are_refused_by_name_and_others_go_through(deploy, make_topic):
    deployment = deploy(window=200)
    run_over(deployment, POINTS[:300])
    unfit = {"window": 100, "features": "y,x", "key": "key", "scale": "none", "input_topic": make_topic()}
    for name, value in (unfit | {"engines": "kmedian,subspace", "scale_out": True}).items():
        with pytest.raises(SettingsError, match=f"{name} was .* and is now .*gridmedian reset"):
            deployment.start_thread(**{name: value}).wait()
    run_over(deployment, POINTS[300:400], k=2, certify=True, score_topic=deployment.topic("scores"))
    summary = [(r["window_start"], r["count"], len(r["centers"])) for r in deployment.results()]
    assert summary == [(0, 200, 3), (200, 200, 2)]


def test_expired_input_stops_the_service_until_the_gap_is_accepted(deploy):
    deployment = deploy(window=100)
    run_over(deployment, POINTS[:150])
    deployment.send(map(event, POINTS[150:400]))
    deployment.expire_input(before=250)
    with pytest.raises(InputError, match=r"offsets 150 to 249 .* expired .*--accept-gap"):
        deployment.start_thread().wait()
    assert run_over(deployment, [], accept_gap=True).metric("gaps_total") == 1
    assert deployment.results() == library_records([*POINTS[:150], *POINTS[250:400]], window=100)


def test_input_that_expires_under_a_running_service_stops_it(deploy, monkeypatch):
    def expire_then_fetch(*arguments, **keywords):
        deployment.send(map(event, POINTS[:100]))
        deployment.expire_input(before=50)
        return Source(*arguments, **keywords)

    deployment = deploy(window=100)
    monkeypatch.setattr(shard, "Source", expire_then_fetch)
    with pytest.raises(InputError, match="offsets 0 to 49"):
        deployment.start_thread().wait()


def test_a_topic_made_anew_is_a_gap(deploy):
    deployment = deploy(window=100)
    deployment.send(map(event, POINTS[:100]))
    service = deployment.start_thread()
    deployment.results(1)
    deployment.admin.delete_topics([deployment.input])[deployment.input].result(60)
    deployment.create_input()
    with pytest.raises(InputError, match="made anew"):
        service.wait()


def test_from_latest_counts_on_the_first_start_only(deploy):
    deployment = deploy(window=100, **{"from": "latest"})
    run_over(deployment, POINTS[:250])
    run_over(deployment, POINTS[250:350])
    assert deployment.results() == library_records(POINTS[250:350], window=100)


def test_a_start_that_read_nothing_binds_nothing(deploy, make_topic):
    deployment = deploy(window=100)
    mistaken = deployment.start_thread(input_topic=make_topic(), window=7)
    deployment.read(deployment.topic("state"), 1)
    mistaken.stop()
    run_over(deployment, POINTS[:100])
    assert deployment.results() == library_records(POINTS[:100], window=100)


def test_added_partitions_are_picked_up(deploy):
    deployment = deploy(window=100)
    deployment.send(map(event, POINTS[:150]))
    deployment.start_thread()
    deployment.results(1)
    deployment.add_partitions(3)
    deployment.send(map(event, POINTS[150:300]), partition=2)
    assert deployment.results(3) == library_records(POINTS[:300], window=100)


def test_only_what_changed_is_written(deploy):
    deployment = deploy(key="key", window=1000, step=10)
    deployment.send(event(point, key=f"key-{row % 20}") for row, point in enumerate(POINTS))
    run_over(deployment, [])
    before = deployment.read(deployment.topic("state"))
    deployment.send([event((0, 0), key="key-7")])
    run_over(deployment, [])
    names = [json.loads(message.key()) for message in deployment.read(deployment.topic("state"))[len(before) :]]
    assert len(before) > 60
    assert {tuple(name[:4]) for name in names} == {
        ("model", "key-7"),
        *(("model", "key-7", "kmedian", part) for part in ("inbox", "head")),
        ("stream",),
        ("position",),
        ("manifest",),
    }


def test_a_state_topic_that_is_not_compacted_is_refused(deploy):
    deployment = deploy()
    state = deployment.topic("state")
    deployment.admin.create_topics([NewTopic(state, 1)])[state].result(60)
    deployment.wait_for(lambda: deployment.partitions(state))
    with pytest.raises(SettingsError, match=r"cleanup.policy=delete"):
        deployment.start_thread().wait()
