"""The commands, as a user runs them."""

import json

import pytest

from gridmedian.cli.main import main
from gridmedian.kafka import cluster
from tests.broker import free_ports
from tests.service.harness import event, to_flags
from tests.service.streams import MINUTE, START, blobs, library_records

pytestmark = pytest.mark.broker


@pytest.fixture
def refusal(capsys):
    """The exit status and the one line of a command that fails. In this process, to save its start-up."""

    def run(*words, **settings):
        with pytest.raises(SystemExit) as ending:
            main([*words, *to_flags(settings)])
        [line] = capsys.readouterr().err.splitlines()
        return ending.value.code, line

    return run


def test_produce_run_and_watch(deploy, tmp_path):
    points, times = blobs(1000), [START + 500 * row for row in range(1000)]
    rows = (f"{time},{x!r},{y!r}\n" for time, (x, y) in zip(times, points.tolist(), strict=True))
    (file := tmp_path / "old.csv").write_text("time,x,y\n" + "".join(rows))
    deployment = deploy(time="time", window="2m", step="1m")
    replica = deployment.start()
    assert deployment.command("produce", file, features="x,y", time="time").returncode == 0
    stamps = [message.timestamp()[1] for message in deployment.read(deployment.input)]
    assert len(stamps) == 1000 and min(stamps) >= deployment.now

    expected = library_records(points, time=times, window="2m", step="1m")
    assert [record["window_end"] for record in expected] == [START + MINUTE * n for n in range(1, 8)]
    assert deployment.results(7) == expected
    for start, shown in (([], expected[-1:]), (["--from", "earliest"], expected), (["--from", "1h"], expected)):
        lines = deployment.command("watch", *start, json=True, count=len(shown)).stdout.splitlines()
        assert list(map(json.loads, lines)) == shown

    deployment.wait_until_read()
    deployment.wait_for(lambda: replica.get("/readyz").status_code == 200)
    assert replica.metric("tuples_total") == 1000 and replica.metric("clustering_seconds_count") >= 7
    assert replica.metric("windows_total", final="true") == 7
    assert replica.stop() == 0
    events = [json.loads(line)["event"] for line in replica.lines]
    assert events[:1] + events[-2:] == ["started", "left a shard", "stopped"]


def test_run_without_its_topic_says_so_in_one_line(deploy):
    done = deploy().command("run", features="x,y", input_topic="nowhere", metrics_port=0)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2 and "nowhere does not exist" in line


def test_mistakes_get_one_line(deploy, brokers, refusal, monkeypatch):
    own = {"brokers": brokers, "name": deploy().name}
    assert refusal("run", window=10, step=20, **own)[1].endswith("so tuples would be skipped")
    assert refusal("run", kafka={"acks": 1}, **own)[1].endswith("exactly-once delivery depends on it")
    assert "does not exist" in refusal("watch", **own)[1]
    assert "--count" in refusal("watch", count=-1, **own)[1]
    assert "no state to erase" in refusal("reset", yes=True, **own)[1]
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0)
    status, line = refusal("watch", brokers=(address := f"127.0.0.1:{free_ports(1)[0]}"))
    assert status == 1 and f"cannot reach Kafka at {address}" in line


def test_reset_starts_over_but_only_on_purpose(deploy, brokers, refusal):
    deployment, points = deploy(window=100), blobs(250)
    own = {"brokers": brokers, "name": deployment.name}
    deployment.send(map(event, points))
    service = deployment.start_thread()
    deployment.results(2)
    assert "stop them first" in refusal("reset", yes=True, **own)[1]
    service.stop()
    deployment.wait_until_stopped()
    assert "--yes" in refusal("reset", **own)[1]
    main(["reset", "--yes", *to_flags(own)])
    deployment.start_thread(window=80)
    assert deployment.results(5) == library_records(points, window=100) + library_records(points, window=80)
