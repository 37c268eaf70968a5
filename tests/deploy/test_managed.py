"""What managed clusters bring, on one real broker: topic policies, standard configs, the new group protocol, OAuth."""

import logging
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from confluent_kafka import Consumer, ConsumerGroupType
from confluent_kafka.admin import ConfigResource, ConfigSource

from gridmedian.cli.main import main
from gridmedian.errors import SettingsError
from gridmedian.kafka import clients
from gridmedian.kafka.clients import MAX_RECORD_BYTES, Clients
from gridmedian.kafka.cluster import Cluster
from gridmedian.service.context import STATE_TOPIC_CONFIG
from gridmedian.settings import Settings
from tests.broker import HOST, SMALL_JAVA, LocalKafka, free_ports
from tests.conftest import enter_or_skip
from tests.deploy import issuer
from tests.registry_double import RegistryDouble
from tests.service.conftest import _brisk_timers  # noqa: F401
from tests.service.harness import Deployment, event, to_flags

pytestmark = [pytest.mark.broker, pytest.mark.usefixtures("_brisk_timers"), pytest.mark.xdist_group("managed")]
OAUTH = {"security.protocol": "sasl_plaintext", "sasl.mechanism": "OAUTHBEARER"}
NEW_PROTOCOL = {"group.protocol": "consumer"}
WINDOW = [event((n % 2, 0)) for n in range(100)]


@pytest.fixture(scope="module")
def managed():
    """An open listener, and one that wants a token and hangs up when it expires."""
    broker = LocalKafka(java_options=SMALL_JAVA, plugin=Path(__file__).with_name("ManagedPolicy.java"))
    oauth = f"{HOST}:{free_ports(1)[0]}"
    broker.properties["listeners"] += f",SASL_PLAINTEXT://{oauth}"
    broker.properties["listener.security.protocol.map"] += ",SASL_PLAINTEXT:SASL_PLAINTEXT"
    broker.properties |= {
        "create.topic.policy.class.name": "ManagedPolicy",
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config": (
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker";'
        ),
        "connections.max.reauth.ms": 3_600_000,
        "group.consumer.min.session.timeout.ms": 2000,
        "group.consumer.session.timeout.ms": 2000,
        "group.consumer.min.heartbeat.interval.ms": 200,
        "group.consumer.heartbeat.interval.ms": 200,
    }
    with ExitStack() as stack:
        enter_or_skip(stack, broker)
        yield SimpleNamespace(open=broker.address, oauth=oauth)


@pytest.fixture
def deploy(managed):
    """`deploy(cluster, **settings)`: a Deployment whose topics fall under that cluster's policy."""
    with ExitStack() as stack:

        def make(cluster="plain", **settings):
            deployment = stack.enter_context(Deployment(managed.open, features="x,y", k=2, window=100))
            deployment.name = f"{cluster}-{deployment.name}"
            deployment.input = deployment.topic("events")
            deployment.settings |= {"name": deployment.name, **settings}
            return deployment.create_input()

        yield make


def pass_a_window(deployment):
    """Sends one, and returns the ends of all windows so far."""
    before = len(deployment.results())
    deployment.send(WINDOW)
    return [result["window_end"] for result in deployment.results(at_least=before + 1)]


def command(deployment, *words, **changes):
    """In this process, to save its start-up."""
    connection = ("brokers", "name", "kafka", "oauth_callback")
    main([*map(str, words), *to_flags({name: deployment.settings.get(name) for name in connection} | changes)])


def own_settings(deployment, suffix):
    resource = ConfigResource(ConfigResource.Type.TOPIC, deployment.topic(suffix))
    found = deployment.admin.describe_configs([resource])[resource].result(60).values()
    return {entry.name: entry.value for entry in found if entry.source == ConfigSource.DYNAMIC_TOPIC_CONFIG.value}


def group(deployment):
    return deployment.admin.describe_consumer_groups([deployment.name])[deployment.name].result(60)


@pytest.mark.parametrize(
    ("cluster", "refused"),
    [
        ("plain", set()),
        ("confluent", {"segment.bytes", "min.cleanable.dirty.ratio"}),
        ("serverless", {*STATE_TOPIC_CONFIG, "max.message.bytes"} - {"cleanup.policy"}),
    ],
)
def test_the_first_start_keeps_all_the_tuning_that_the_cluster_allows(deploy, caplog, cluster, refused):
    deployment = deploy(cluster)
    deployment.start_thread()
    assert pass_a_window(deployment) == [100]
    for suffix, wanted in {
        "state": STATE_TOPIC_CONFIG,
        "centers": {"max.message.bytes": str(MAX_RECORD_BYTES)},
    }.items():
        assert own_settings(deployment, suffix) == {name: wanted[name] for name in wanted.keys() - refused}
        lines = [r.refused for r in caplog.records if hasattr(r, "refused") and r.topic == deployment.topic(suffix)]
        assert lines == ([sorted(refused & wanted.keys())] if refused & wanted.keys() else [])


def test_compaction_is_never_given_up(deploy):
    deployment = deploy("uncompacted")
    with pytest.raises(SettingsError, match="no topic may be compacted"):
        deployment.start_thread().wait()
    assert not deployment.partitions(deployment.topic("state"))


def test_a_pasted_standard_config_works(deploy, managed):
    pasted = {
        "bootstrap.servers": managed.open,
        "session.timeout.ms": 45_000,
        "socket.timeout.ms": 60_000,
        "client.dns.lookup": "use_all_dns_ips",
        "acks": "all",
        "enable.idempotence": "true",
        "isolation.level": "read_committed",
    }
    deployment = deploy(kafka=pasted)
    deployment.start_thread()
    assert pass_a_window(deployment) == [100]


def test_the_lease_keeps_its_protocol_when_the_clients_default_changes(deploy, monkeypatch):
    monkeypatch.setattr(clients, "Consumer", lambda config: Consumer(NEW_PROTOCOL | config))
    deployment = deploy()
    deployment.start_thread()
    assert pass_a_window(deployment) == [100]
    assert group(deployment).type == ConsumerGroupType.CLASSIC


def test_the_new_group_protocol_with_a_takeover_and_a_reset(deploy, capsys):
    deployment = deploy(kafka=NEW_PROTOCOL)
    owner = deployment.start()
    assert pass_a_window(deployment) == [100]
    standby = deployment.start_thread()
    deployment.wait_for(lambda: standby.service.health.ready_until > time.monotonic(), "the standby to be ready")
    assert group(deployment).type == ConsumerGroupType.CONSUMER and owner.shards == 1
    with pytest.raises(SystemExit):
        command(deployment, "reset", "--yes")
    assert "2 replica(s)" in capsys.readouterr().err

    owner.kill()
    assert pass_a_window(deployment) == [100, 200]
    deployment.wait_until_read()
    standby.stop()
    command(deployment, "reset", "--yes")
    assert "Erased" in capsys.readouterr().err


def test_tokens_are_renewed_and_an_outage_of_their_issuer_passes(deploy, managed, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(issuer, "seconds", 2)
    monkeypatch.setattr(issuer, "issued", [])
    deployment = deploy(brokers=managed.oauth, kafka=OAUTH | {"debug": "security"}, oauth_callback=issuer.CALLBACK)
    service = deployment.start_thread()
    assert pass_a_window(deployment) == [100]

    # Every client now outlives the token that it began with.
    time.sleep(lifetime := issuer.seconds + issuer.GRACE_SECONDS)
    assert pass_a_window(deployment) == [100, 200]
    deployment.wait_until_read()
    assert service.metric("recoveries_total") == 0
    assert not [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]

    monkeypatch.setattr(issuer, "is_down", True)
    time.sleep(lifetime)
    deployment.send(WINDOW)
    deployment.wait_for(lambda: not service.service.metrics.broker_up, "the broker to refuse")
    assert len(deployment.results()) == 2
    monkeypatch.setattr(issuer, "is_down", False)
    assert [result["window_end"] for result in deployment.results(at_least=3)] == [100, 200, 300]

    causes = [record.cause for record in caplog.records if hasattr(record, "cause")]
    assert "raised ConnectionRefusedError" in causes[0] and "transport failure" not in "".join(causes)
    logged = "".join(str(vars(record)) for record in caplog.records)
    assert "OAUTHBEARER" in logged and not any(secret in logged for secret in [issuer.SECRET, *issuer.issued])


def test_a_token_that_the_broker_refuses_is_one_line_without_it(deploy, managed, monkeypatch, capsys):
    monkeypatch.setattr(issuer, "subject", "")
    deployment = deploy(brokers=managed.oauth, kafka=OAUTH, oauth_callback=issuer.CALLBACK)
    with pytest.raises(SystemExit) as ending:
        command(deployment, "watch")
    [line] = capsys.readouterr().err.splitlines()
    assert ending.value.code == 2 and "cannot sign in" in line and "invalid_token" in line
    assert issuer.issued[-1] not in line


def test_an_oidc_endpoint_that_refuses_is_named(managed):
    with RegistryDouble() as endpoint:
        endpoint.outage = 401
        oidc = {"method": "oidc", "client.id": "me", "client.secret": issuer.SECRET, "token.endpoint.url": endpoint.url}
        settings = Settings(brokers=managed.oauth, kafka=OAUTH | {"sasl.oauthbearer": oidc})
        with pytest.raises(SettingsError, match=r"cannot sign in.*Failed to acquire") as caught:
            Cluster(Clients(settings)).connect()
    assert issuer.SECRET not in str(caught.value)
