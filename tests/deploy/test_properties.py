"""librdkafka properties: what passes through, what is refused, and where secrets come from."""

import pytest

from gridmedian.errors import SettingsError
from gridmedian.kafka import clients
from gridmedian.kafka.clients import Clients
from gridmedian.settings import load_settings

SECRET = "correct-horse-battery"
SASL = {"security.protocol": "sasl_ssl", "sasl.mechanism": "PLAIN", "sasl.username": "me"}


def with_properties(properties):
    return Clients(load_settings(None, {}, {"kafka": properties}))


@pytest.fixture
def producer_settings(monkeypatch):
    """What a producer would be made with."""
    monkeypatch.setattr(clients, "Producer", dict)
    return lambda settings: Clients(settings).producer()


def test_properties_pass_through_from_all_three_places(tmp_path, producer_settings):
    (config := tmp_path / "settings.toml").write_text("[kafka]\nlinger.ms = 1\nbatch.size = 2\nclient.rack = 'a'\n")
    environment = {"GRIDMEDIAN_KAFKA_BATCH_SIZE": "20", "GRIDMEDIAN_KAFKA_CLIENT_RACK": "b"}
    made = producer_settings(load_settings(config, environment, {"kafka": {"client.rack": "c"}}))
    assert (made["linger.ms"], made["batch.size"], made["client.rack"]) == ("1", "20", "c")


@pytest.mark.parametrize(
    "name", ["acks", "topic.acks", "acks.file", "isolation.level", "auto.offset.reset", "group.id"]
)
def test_what_would_break_a_guarantee_is_refused_by_name(name):
    with pytest.raises(SettingsError, match=f"{name} cannot be set"):
        with_properties({name: "1"})


def test_a_refused_property_is_accepted_at_the_value_that_is_used_anyway():
    agreeing = {"acks": "-1", "enable.idempotence": True, "enable.auto.commit": "False", "group.id": "mine"}
    flags = {"name": "mine", "brokers": "a:1", "kafka": agreeing | {"bootstrap.servers": "a:1"}}
    assert load_settings(None, {}, flags).client_properties() == {}
    with pytest.raises(SettingsError, match="use --brokers"):
        load_settings(None, {}, flags | {"brokers": "b:1"})
    with pytest.raises(SettingsError, match="cannot be set to anything but true"):
        with_properties({"enable.idempotence": False})


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({}, 30_000),
        ({"socket.timeout.ms": 5000}, 30_000),
        ({"socket.timeout.ms": 60_000}, 60_000),
        ({"socket.timeout.ms": 60_000, "delivery.timeout.ms": 120_000}, 120_000),
        ({"socket.timeout.ms": 5000, "transaction.timeout.ms": 10_000}, 10_000),
    ],
)
def test_the_transaction_timeout_makes_room_for_the_users(monkeypatch, properties, expected):
    monkeypatch.setattr(clients, "Producer", dict)
    made = with_properties(properties).producer(**{"transactional.id": "a"})
    assert int(made["transaction.timeout.ms"]) == expected


def test_a_secret_comes_from_a_file_and_stays_out_of_the_settings_text(tmp_path, producer_settings):
    (tmp_path / "password").write_text(f"{SECRET}\r\n")
    environment = {"GRIDMEDIAN_KAFKA_SASL_PASSWORD_FILE": str(tmp_path / "password")}
    assert producer_settings(load_settings(None, environment, {"kafka": SASL}))["sasl.password"] == SECRET
    settings = load_settings(None, {}, {"kafka": SASL | {"sasl.password": SECRET}, "registry_password": SECRET})
    assert SECRET not in repr(settings) + settings.model_dump_json()


def test_the_later_of_a_secret_and_its_file_wins(tmp_path, producer_settings):
    (config := tmp_path / "settings.toml").write_text(f"[kafka]\nsasl.password.file = '{tmp_path / 'password'}'\n")
    (tmp_path / "password").write_text("old")
    made = producer_settings(load_settings(config, {}, {"kafka": SASL | {"sasl.password": SECRET}}))
    assert made["sasl.password"] == SECRET


@pytest.mark.parametrize(
    ("properties", "cause"),
    [
        ({"sasl.password": SECRET}, "sasl.password has no effect unless security.protocol"),
        ({"security.protocol": "sasl_plaintext", "ssl.key.password": SECRET}, "unless security.protocol is ssl"),
        (SASL | {"sasl.pasword": SECRET}, "sasl.pasword"),
        (SASL | {"sasl.jaas.config": f'password="{SECRET}"'}, "JAAS"),
        (SASL | {"sasl.password.file": SECRET}, "cannot read the file"),
        ({"security.protocol": "ssl", "ssl.key.pem": SECRET}, "ssl.key.pem"),
        ({"stats_cb": SECRET}, "stats_cb"),
    ],
)
def test_a_mistake_is_named_without_its_value(properties, cause):
    with pytest.raises(SettingsError, match=cause) as caught:
        with_properties(properties).producer()
    assert SECRET not in str(caught.value)
