"""The HTTP API on a real broker."""

import json
import uuid

import numpy as np
import pytest
from confluent_kafka import Producer

from gridmedian import StreamingKMedian
from gridmedian.egress.records import RecordEncoder
from gridmedian.kafka.clients import send_all
from tests.hotspots import cities
from tests.service.harness import event, wait_for
from tests.streams import blobs, records

pytestmark = pytest.mark.broker

AWKWARD = '<img src=x onerror=alert(1)> "&/?#%00é'
ENCODER = RecordEncoder("result", "avro", "")


def a_result(**changes):
    return StreamingKMedian(2, window=50, features="x,y").update(blobs(50))[0].to_record() | changes


def publish(brokers, topic, results, partition=0, encoder=ENCODER):
    producer = Producer({"bootstrap.servers": brokers})
    keys = [result["key"] and result["key"].encode() for result in results]
    send_all(producer, topic, keys, [encoder.encode(result) for result in results], partition)
    assert producer.flush(60) == 0


def test_it_answers_as_the_library_does_and_learns_the_geometry_from_the_service(deploy, serve):
    places = np.random.default_rng(0).normal((65, 179.5), (1, 2), (400, 2))
    places[:, 1] = (places[:, 1] + 180) % 360 - 180
    keys, model = [AWKWARD, "007"] * 200, StreamingKMedian(4, window=100, features="x,y", geo=True)
    expected = records(model.update(places, key=keys))
    deployment = deploy(k=4, window=100, geo="x,y", key="key")
    client = serve(name=deployment.name)
    assert client.get("/v1/centers").json() == {"detail": "there is no result yet"}
    deployment.send(event(place, key=key) for place, key in zip(places, keys, strict=True))
    deployment.start_thread()
    wait_for(lambda: client.get("/v1/centers", params={"key": "007"}).json() == expected[-1])

    assert client.get("/v1/keys").json() == {"keys": ["007", AWKWARD], "complete": True}
    assert client.get("/v1/history", params={"key": AWKWARD}).json()["results"] == expected[::2]
    answers = [client.get("/v1/nearest", params={"key": "007", "x": x, "y": y}).json() for x, y in places[:40]]
    assert [answer["id"] for answer in answers] == model.predict(places[:40], "007").tolist()
    assert answers[0]["unit"] == "metres" and 1e3 < answers[0]["distance"] < 1e6
    assert client.get("/v1/nearest", params={"key": "007", "point": "{},{}".format(*places[0])}).json() == answers[0]
    [first, *_] = client.get("/v1/centers?key=007&format=geojson").json()["features"]
    assert first["geometry"]["coordinates"] == [expected[-1]["centers"][0]["position"][name] for name in "yx"]
    assert "from -90 to 90" in client.get("/v1/nearest?key=007&point=91,0").json()["detail"]


def test_bad_requests_get_a_clear_refusal(brokers, make_topic, serve):
    publish(brokers, topic := make_topic(), [a_result(key="a"), a_result(key="gone", centers=[])])
    client = serve(output_topic=topic, features="x,y")
    for path, status, detail in [
        ("centers", 400, "name one with key="),
        ("centers?key=b", 404, "no result for this key"),
        ("centers?key=a&format=xml", 400, "format: "),
        ("centers?key=a&format=geojson", 400, "GeoJSON needs geo"),
        (f"centers?key={'a' * 5000}", 400, "key: "),
        ("nearest?key=a&x=1", 400, "each of x, y"),
        ("nearest?key=a&point=1,two", 400, "each of x, y"),
        ("nearest?key=a&point=1,nan", 400, "y is nan"),
        ("nearest?key=a&point=1,1e999", 400, "y is inf"),
        ("nearest?key=gone&point=1,1", 404, "empty"),
        ("keys?limit=0", 400, "limit: "),
        ("coast?west=1&east=0&south=0&north=1", 400, "west must be below east"),
        ("nothing", 404, "Not Found"),
    ]:
        answer = client.get(f"/v1/{path}")
        assert answer.status_code == status and detail in answer.json()["detail"], path
    assert client.post("/v1/keys").status_code == 405
    assert client.get("/v1/keys", headers={"Host": "rebound.example"}).status_code == 400
    assert client.base_url.host == "127.0.0.1"
    assert {"/v1/keys", "/v1/centers", "/v1/nearest", "/v1/hotspots"} <= client.get("/openapi.json").json()[
        "paths"
    ].keys()


def test_only_committed_results_show_and_junk_is_skipped(brokers, make_topic, serve):
    topic, producer = make_topic(), Producer({"bootstrap.servers": brokers, "transactional.id": uuid.uuid4().hex})
    producer.init_transactions(60)

    def write(*values):
        producer.begin_transaction()
        send_all(producer, topic, [None] * len(values), list(values), 0)
        producer.flush(60)

    write(b"junk", ENCODER.encode(a_result(count=1)), b"{}", ENCODER.encode(a_result(count=9, final=False)))
    producer.commit_transaction(60)
    write(ENCODER.encode(a_result(count=2)))
    producer.abort_transaction(60)
    write(json.dumps(a_result(count=3)).encode())
    client = serve(output_topic=topic)
    assert [client.get(f"/v1/centers?{more}").json()["count"] for more in ("", "previews=true")] == [1, 9]
    producer.commit_transaction(60)
    wait_for(lambda: client.get("/v1/centers").json()["count"] == 3)
    assert [result["count"] for result in client.get("/v1/history").json()["results"]] == [1, 3]


def test_a_key_that_has_long_been_silent_is_found_on_any_partition(brokers, make_topic, serve):
    topic, result = make_topic(3), a_result()
    publish(brokers, topic, [result | {"key": "silent"}], 1)
    publish(brokers, topic, [result | {"key": f"k{n % 7}", "count": n} for n in range(7000)], 1)
    publish(brokers, topic, [result | {"key": "elsewhere"}], 2)
    client = serve(output_topic=topic)
    wait_for(lambda: client.get("/v1/keys").json()["complete"])
    assert client.get("/v1/keys?after=k4&limit=2").json() == {"keys": ["k5", "k6"], "complete": False}
    assert [client.get(f"/v1/centers?key={key}").status_code for key in ("silent", "elsewhere")] == [200, 200]
    assert [result["count"] for result in client.get("/v1/history?key=k6").json()["results"]] == [*range(5606, 7000, 7)]


def test_the_hot_spots_are_those_that_have_not_ended(brokers, make_topic, serve):
    crowds = cities.crowd((70, 80), 20), cities.crowd((20, 75), 23.5)
    points, times = cities.merged(cities.steady(26), *crowds)
    events = records(cities.watch(points / 2, times, features="lat,lon", geo=True))
    topic, encoder = make_topic(), RecordEncoder("hotspot", "avro", "")
    publish(brokers, topic, events[:-1], encoder=encoder)
    client = serve(hotspot_topic=topic)
    assert client.get("/v1/hotspots").json() == {"hotspots": [events[-2]], "complete": True}
    [feature] = client.get("/v1/hotspots?format=geojson").json()["features"]
    assert feature["geometry"]["coordinates"] == pytest.approx([37.5, 10], abs=0.2)
    publish(brokers, topic, events[-1:], encoder=encoder)
    wait_for(lambda: client.get("/v1/hotspots").json()["hotspots"] == [])


def test_it_does_not_guess_how_distance_is_measured(brokers, make_topic, serve):
    publish(brokers, topic := make_topic(), [a_result()])
    answer = serve(output_topic=topic, name="another").get("/v1/nearest?point=1,2")
    assert answer.status_code == 503 and "--geo or --features" in answer.json()["detail"]


def test_at_its_limit_it_forgets_the_key_that_was_silent_longest(brokers, make_topic, serve):
    publish(brokers, topic := make_topic(), [a_result(key=key) for key in ("old", "mid", "Zürich")])
    client = serve(output_topic=topic, max_keys=3)
    wait_for(lambda: client.get("/v1/keys").json()["complete"])
    publish(brokers, topic, [a_result(key="new")])
    wait_for(lambda: "new" in client.get("/v1/keys").json()["keys"])
    assert sorted(client.get("/v1/keys").json()["keys"]) == ["Zürich", "mid", "new"]
    assert client.get("/v1/centers", params={"key": "Zu\u0308rich"}).json()["key"] == "Zürich"
