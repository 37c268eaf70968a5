"""The OAuth callback without a broker: what it may return, and what its failures say."""

import time
from types import SimpleNamespace

import pytest

from gridmedian.cli.flags import parse
from gridmedian.errors import SettingsError, UnavailableError
from gridmedian.kafka import clients, oauth
from gridmedian.kafka.clients import Clients
from gridmedian.settings import load_settings
from tests.deploy import issuer
from tests.deploy.issuer import SECRET

OAUTH = {"security.protocol": "sasl_ssl", "sasl.mechanism": "OAUTHBEARER"}
FAR_AHEAD = 4_000_000_000


@pytest.fixture
def sign_in(monkeypatch):
    """`sign_in(callback, properties)`: Clients whose producers are just their configs."""
    monkeypatch.setattr(clients, "Producer", dict)
    return lambda name=issuer.CALLBACK, kafka=OAUTH: Clients(
        load_settings(None, {}, {"oauth_callback": name, "kafka": kafka})
    )


@pytest.mark.parametrize("words", [["run"], ["produce", "-"], ["watch"], ["serve"], ["reset"]])
def test_each_command_that_reaches_kafka_takes_the_flag(words):
    settings, _ = parse(words[0], "summary", [*words[1:], "--oauth-callback", "a.b:c"])
    assert settings.oauth_callback == "a.b:c"


def test_the_function_gets_its_config_and_may_add_extensions(sign_in, monkeypatch):
    monkeypatch.setattr(issuer, "token", lambda config: (config, FAR_AHEAD, "me", {"logicalCluster": "lkc-1"}))
    made = sign_in(kafka=OAUTH | {"sasl.oauthbearer.config": "eu-west-1"}).producer()
    assert made["oauth_cb"]("eu-west-1") == ("eu-west-1", FAR_AHEAD, "me", {"logicalCluster": "lkc-1"})


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (SECRET, "must return"),
        ((SECRET.encode(), FAR_AHEAD), "must return"),
        ((f"{SECRET}\n", FAR_AHEAD), "line break"),
        ((SECRET, 1000 * FAR_AHEAD), "milliseconds"),
        ((SECRET, 900), "has passed"),
        ((SECRET, FAR_AHEAD, "me", {"pool-id": SECRET}), "extension"),
    ],
)
def test_a_wrong_answer_is_named_without_the_token(sign_in, monkeypatch, answer, cause):
    monkeypatch.setattr(issuer, "token", lambda _: answer)
    with pytest.raises(SettingsError, match=cause) as caught:
        sign_in().producer()
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "kafka", "cause"),
    [
        ("no_such_module:token", OAUTH, r"ModuleNotFoundError \(no_such_module\).*PYTHONPATH"),
        (f"{issuer.__name__}:typo", OAUTH, r"AttributeError \(typo\)"),
        (f"{issuer.__name__}:SECRET", OAUTH, "not a function"),
        ("token", OAUTH, "oauth_callback"),
        (issuer.CALLBACK, {}, "unless the Kafka property sasl.mechanism"),
        (issuer.CALLBACK, OAUTH | {"sasl.oauthbearer.method": "oidc"}, "not both"),
        (None, OAUTH | {"oauth_cb": issuer.CALLBACK}, "use --oauth-callback"),
    ],
)
def test_a_callback_that_cannot_be_used_is_refused(sign_in, name, kafka, cause):
    with pytest.raises(SettingsError, match=cause):
        sign_in(name, kafka)


def test_an_exception_is_named_without_its_message(sign_in, monkeypatch):
    monkeypatch.setattr(issuer, "is_down", True)
    with pytest.raises(SettingsError, match=r"ConnectionRefusedError \(Connection refused\) at issuer.py:\d+$"):
        sign_in().producer()


def test_a_token_is_shared_and_outlasts_a_failed_renewal(sign_in, monkeypatch, caplog):
    def after(seconds):
        monkeypatch.setattr(oauth, "time", SimpleNamespace(time=lambda: time.time() + seconds))
        return own.producer()["oauth_cb"](None)

    own = sign_in()
    first = after(0)
    assert after(0.4 * issuer.seconds) == first
    assert own.redact(f"refused {first.value}") == "refused [secret]"
    monkeypatch.setattr(issuer, "is_down", True)
    assert after(0.9 * issuer.seconds) == first
    with pytest.raises(UnavailableError, match="ConnectionRefusedError"):
        after(1.1 * issuer.seconds)
    assert caplog.messages == ["cannot renew the OAuth token"]
    monkeypatch.setattr(issuer, "is_down", False)
    assert after(0.9 * issuer.seconds) != first
