"""SASL/SCRAM over TLS, and the least ACLs, on a real broker with Kafka's own authorizer."""

import base64
import json
import secrets
import time
import tomllib
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from confluent_kafka import admin as kafka

from gridmedian.cli.main import main
from gridmedian.errors import SettingsError
from gridmedian.kafka import cluster
from gridmedian.kafka.clients import Clients
from gridmedian.settings import load_settings
from gridmedian.web.view import View
from tests.broker import LocalKafka, free_ports
from tests.conftest import enter_or_skip
from tests.deploy.tools import ROOT, run
from tests.service.harness import Deployment, Replica, Threaded, event, gridmedian, wait_for

pytestmark = pytest.mark.broker
PASSWORD = secrets.token_hex(12)
# docs/security.md lists these.
LEAST = [
    ("TOPIC", "-events", "READ"),
    ("TOPIC", "-centers", "WRITE"),
    ("TOPIC", "-dead-letters", "WRITE"),
    ("TOPIC", "-state", "READ"),
    ("TOPIC", "-state", "WRITE"),
    ("TOPIC", "-state", "DESCRIBE_CONFIGS"),
    ("GROUP", "", "READ"),
    ("TRANSACTIONAL_ID", "-", "WRITE"),
]
TO_WATCH = [("TOPIC", "-centers", "READ"), ("GROUP", "", "DESCRIBE")]
TO_SERVE = [*TO_WATCH, ("TOPIC", "-state", "READ")]


def certificate(folder, name):
    key, own = folder / f"{name}.key", folder / f"{name}.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=broker"
    run("openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", own)
    return key, own


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """An open listener stands for the cluster's administrators; the service gets examples/secured.toml."""
    folder, broker, (port,) = tmp_path_factory.mktemp("secured"), LocalKafka(), free_ports(1)
    (folder / "keystore.pem").write_text("".join(path.read_text() for path in certificate(folder, "ca")))
    (folder / "password").write_text(f"{PASSWORD}\n")
    broker.properties["listeners"] += f",SASL_SSL://127.0.0.1:{port}"
    broker.properties |= {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "keystore.pem",
        "sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
            "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        ),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    text = (ROOT / "examples/secured.toml").read_text().replace("/etc/gridmedian", str(folder))
    config = folder / "gridmedian.toml"
    config.write_text(text.replace("kafka.example.com:9093", f"127.0.0.1:{port}"))
    with ExitStack() as stack:
        enter_or_skip(stack, broker)
        admin = kafka.AdminClient({"bootstrap.servers": broker.address})
        scram = kafka.ScramCredentialInfo(kafka.ScramMechanism.SCRAM_SHA_512, 4096)
        user = kafka.UserScramCredentialUpsertion("gridmedian", scram, PASSWORD.encode())
        admin.alter_user_scram_credentials([user])["gridmedian"].result(60)
        yield SimpleNamespace(open=broker.address, config=config, folder=folder)


def prepare(stack, secured, grants, topics=("-centers", "-dead-letters", "-state")):
    """Someone else makes the topics and ACLs, and sends a window of events and one bad message."""
    deployment = stack.enter_context(Deployment(secured.open))
    admin, name = deployment.admin, deployment.name
    bindings = [
        kafka.AclBinding(
            kind, name + suffix, "PREFIXED" if suffix == "-" else "LITERAL", "User:gridmedian", "*", action, "ALLOW"
        )
        for kind, suffix, action in grants
    ]
    for done in admin.create_acls(bindings).values():
        done.result(60)
    for suffix in topics:
        policy = {"cleanup.policy": "compact" if suffix == "-state" else "delete"}
        admin.create_topics([kafka.NewTopic(name + suffix, 1, config=policy)])[name + suffix].result(60)
    # The broker applies changes in order, so once it knows this topic it knows all of the above.
    deployment.create_input().send([b"?", *(event((n % 2, 0)) for n in range(500))])
    return deployment


def service(secured, deployment):
    properties = load_settings(secured.config, {}, {}).client_properties()
    return Threaded(**tomllib.loads(secured.config.read_text()) | {"name": deployment.name, "kafka": properties})


def test_the_least_acls_are_enough_and_no_secret_is_printed(secured):
    with ExitStack() as stack:
        deployment = prepare(stack, secured, LEAST)
        debug = {"debug": "conf,security,broker"}
        replica = stack.enter_context(Replica(config=secured.config, name=deployment.name, kafka=debug))
        replica.wait_for("took over")
        [result] = deployment.results(at_least=1)
        assert sorted(center["position"]["x"] for center in result["centers"]) == [0, 1]
        assert len(deployment.read(deployment.topic("dead-letters"), at_least=1)) == 1
        metrics = replica.get("/metrics").text
        assert replica.stop() == 0
        printed = metrics + "".join(replica.lines)
        assert "SCRAM" in printed and PASSWORD not in printed
        assert base64.b64encode(PASSWORD.encode()).decode() not in printed
        assert all(json.loads(line)["event"] for line in replica.lines)

        # Restoring needs nothing more.
        stack.enter_context(service(secured, deployment))
        deployment.send(event((n % 2, 0)) for n in range(500))
        assert [result["window_end"] for result in deployment.results(at_least=2)] == [500, 1000]


@pytest.mark.parametrize("missing", LEAST, ids=" ".join)
def test_each_acl_is_needed_and_its_lack_is_named(secured, missing):
    with ExitStack() as stack:
        deployment = prepare(stack, secured, [grant for grant in LEAST if grant != missing])
        with pytest.raises(SettingsError, match="authorization failed"):
            for _ in range(2):  # The state is first read by the second run.
                with service(secured, deployment) as running:
                    wait_for(lambda running=running: running.metric("commit_seconds_count"), "a commit")
                deployment.send([event((0, 0))])


def test_with_leave_to_create_it_makes_its_own_topics(secured):
    with ExitStack() as stack:
        deployment = prepare(stack, secured, [*LEAST, ("TOPIC", "-", "CREATE")], topics=())
        running = stack.enter_context(service(secured, deployment))
        wait_for(lambda: running.metric("commit_seconds_count"), "a commit")
        assert len(deployment.results(at_least=1)) == 1


def test_without_it_a_missing_topic_is_named(secured):
    with ExitStack() as stack:
        deployment = prepare(stack, secured, LEAST, topics=("-state", "-centers"))
        with pytest.raises(SettingsError, match=f"missing topic {deployment.topic('dead-letters')}"):
            stack.enter_context(service(secured, deployment)).wait()


def with_a_result(stack, secured, grants):
    """The service runs as an administrator, so the user has only these grants."""
    deployment = prepare(stack, secured, grants)
    with deployment.start_thread(features="x,y", k=2, window=500):
        deployment.results(at_least=1)
    return deployment


@pytest.mark.parametrize("missing", [None, *TO_WATCH], ids=str)
def test_watch_needs_just_its_acls(secured, capsys, missing):
    with ExitStack() as stack:
        deployment = with_a_result(stack, secured, [grant for grant in TO_WATCH if grant != missing])
        words = ["watch", "--json", "--timeout=2", f"--config={secured.config}", f"--name={deployment.name}"]
        if missing:
            with pytest.raises(SystemExit, match="2"):
                main(words)
            assert f"{missing[0].title()} authorization failed" in capsys.readouterr().err
        else:
            main(words)
            assert len(json.loads(capsys.readouterr().out)["centers"]) == 2


def view(secured, deployment, **flags):
    """What `serve` answers from. The example's features are left out, since they stand in for the state topic."""
    settings = load_settings(secured.config, {}, {"name": deployment.name, "features": ()} | flags)
    return View(settings, cluster.Cluster(Clients(settings)))


def wait_until_served(served):
    wait_for(lambda: served.results.failure or served.results.store.keys(), "a result")
    time.sleep(1)  # A consumer hears of the group's refusal beside its first records.
    if served.results.failure:
        raise served.results.failure


def test_serve_needs_no_more_than_its_acls(secured):
    with ExitStack() as stack:
        served = stack.enter_context(view(secured, with_a_result(stack, secured, TO_SERVE)))
        wait_until_served(served)
        assert served.geometry.features == ("x", "y")


@pytest.mark.parametrize("missing", TO_SERVE, ids=" ".join)
def test_serve_needs_each_of_its_acls(secured, missing):
    with ExitStack() as stack:
        deployment = with_a_result(stack, secured, [grant for grant in TO_SERVE if grant != missing])
        with pytest.raises(SettingsError, match=f"{missing[0].title()} authorization failed"):
            wait_until_served(stack.enter_context(view(secured, deployment)))


def test_told_the_features_serve_needs_no_state_topic(secured):
    with ExitStack() as stack:
        served = stack.enter_context(view(secured, with_a_result(stack, secured, TO_WATCH), features="x,y"))
        wait_until_served(served)
        assert list(served.results.store.keys()) == [None]


def test_a_wrong_password_is_one_line_without_it(secured, tmp_path):
    (tmp_path / "wrong").write_text(wrong := secrets.token_hex(12))
    done = gridmedian("run", config=secured.config, metrics_port=0, kafka={"sasl.password.file": tmp_path / "wrong"})
    [line] = done.stderr.splitlines()
    assert done.returncode == 2 and "invalid credentials" in line and wrong not in line + done.stdout


def test_a_broker_with_another_certificate_is_not_trusted(secured, tmp_path):
    _, other = certificate(tmp_path, "other")
    settings = load_settings(secured.config, {"GRIDMEDIAN_KAFKA_SSL_CA_LOCATION": str(other)}, {})
    with pytest.raises(SettingsError, match="certificate verify failed"):
        cluster.Cluster(Clients(settings)).connect()
