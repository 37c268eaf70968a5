import base64
import datetime
import ipaddress
import json
import socket
import ssl
import traceback
from types import SimpleNamespace

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gridmedian.batch import Fields, Reason
from gridmedian.errors import SettingsError, UnavailableError
from gridmedian.ingest.messages import registry as registry_module
from gridmedian.ingest.messages.registry import Registry
from gridmedian.kafka.clients import Clients
from gridmedian.settings import Settings
from tests.apicurio import new_topic
from tests.ingest.messages import EVENT, Topic, bare, confluent, reasons, record, single_object, tuples
from tests.registry_double import HANG_UP, RegistryDouble

XY = Fields(("x", "y"))
POINT = record("Point", x="double", y="double")
SECRET = "hunter2secret"


@pytest.fixture
def double():
    with RegistryDouble() as double:
        yield double


@pytest.fixture
def faulty(double):
    return Registry(double.url)


def serializer(server, schema, **settings):
    """confluent-kafka's own, as a function from a record to its value and headers."""
    write = AvroSerializer(SchemaRegistryClient({"url": server.url}), json.dumps(schema), conf=settings)

    topic = new_topic()

    def serialize(datum):
        context = SerializationContext(topic, MessageField.VALUE, headers=[("trace", b"1")])
        return write(datum, context), context.headers

    return serialize


def decode(decoder, messages):
    return decoder.decode([value for value, _ in messages], lambda index: messages[index][1])


def test_confluent_messages_are_read_while_their_schema_evolves(apicurio, registry):
    first = serializer(apicurio, POINT)
    second = serializer(apicurio, record("Point", id="string", y=["null", "float"], x="long"))
    third = serializer(apicurio, record("Point", x="double", height="double"))
    event = serializer(apicurio, EVENT)
    decoder = Topic(XY, "avro", registry=registry)
    assert tuples(decode(decoder, [first({"x": 1, "y": 2})])) == [(1, 2)]
    messages = [second({"id": "a", "x": 3, "y": 4}), first({"x": 5, "y": 6}), third({"x": 0, "height": 0})]
    decoded = decode(decoder, [*messages, event({"features": {"y": 8, "x": 7}})])
    assert tuples(decoded) == [(3, 4), (5, 6), (7, 8)]
    assert decoded.rejects[0].detail.startswith("'y' has no value; the schema has 'x', 'height'.")


def test_known_prefixes_need_no_headers_and_no_requests(double, faulty):
    messages = [confluent(double.add(POINT), POINT, {"x": 1, "y": 2})] * 100
    decoder = Topic(XY, "avro", registry=faulty)
    decoder.decode(messages)
    assert len(decoder.decode([*messages, None], lambda _: pytest.fail("asked for headers")).batch) == 100
    assert len(double.requests) == 1


def test_header_framing_is_read_even_where_the_body_looks_like_a_prefix(double, faulty):
    schema = record("Counts", a="long", b="long", c="long", x="long", y="long")
    prefixed = serializer(double, schema)
    headed = serializer(double, schema, **{"schema.id.serializer": header_schema_id_serializer})
    tricky = {"a": 0, "b": 0, "c": 0, "x": 0, "y": -1}
    assert headed(tricky)[0] == prefixed(tricky)[0][:5]
    decoder = Topic(XY, "avro", registry=faulty)
    assert tuples(decode(decoder, [prefixed(tricky | {"x": 5})])) == [(5, -1)]
    for _ in range(2):
        decoded = decode(decoder, [headed(tricky), (None, None), prefixed(tricky | {"x": 6}), (b"\x02", None)])
        assert (tuples(decoded), decoded.tombstones) == ([(0, -1), (6, -1)], 1)
        assert reasons(decoded) == [(3, Reason.UNDECODABLE)]


def test_a_faulty_header_is_a_reject(double, faulty, monkeypatch):
    monkeypatch.setattr(registry_module, "NEW_ID_SECONDS", 0)
    body = bare(POINT, {"x": 1, "y": 2})
    headers = [b"\x01" + double.guid(9).bytes, b"junk", b"\0" + double.add(POINT).to_bytes(4)]
    decoded = decode(Topic(XY, "avro", registry=faulty), [(body, [("__value_schema_id", h)]) for h in headers])
    assert (tuples(decoded), len(decoded.rejects)) == ([(1, 2)], 2)


def test_references_are_followed(apicurio, registry):
    apicurio.add(POINT, "shared-point")
    apicurio.add(record("Place", at="Point"), "shared-place", {"Point": "shared-point"})
    trip = apicurio.add(
        record("Trip", start="Place", end="Point"), None, {"Place": "shared-place", "Point": "shared-point"}
    )
    message = b"\0" + trip.to_bytes(4) + bare(POINT, {"x": 1, "y": 2}) + bare(POINT, {"x": 3, "y": 4})
    assert tuples(Topic(Fields(("start.at.y", "end.x")), "avro", registry=registry).decode([message])) == [(2, 3)]


def test_a_lost_reference_or_a_malformed_schema_is_named(double, faulty):
    lost = double.add(record("Trip", end="Lost"), references=[{"name": "Lost", "subject": "shared/Lost", "version": 1}])
    messages = [b"\0" + schema_id.to_bytes(4) for schema_id in (lost, double.add({"type": "x"}))]
    first, second = Topic(XY, "avro", registry=faulty).decode(messages).rejects
    assert "shared/Lost" in first.detail and "not a valid Avro schema" in second.detail


def from_settings(double, **settings):
    return Clients(Settings(registry=double.url, **settings)).registry()


@pytest.mark.parametrize(
    ("context", "point"), [("staging", (2, 1)), (".staging", (2, 1)), (".", (1, 2)), (None, (1, 2))]
)
def test_an_id_means_the_schema_of_the_chosen_context(double, context, point):
    assert double.add(POINT) == double.add(record("Point", y="double", x="double"), subject=":.staging:points") == 1
    decoder = Topic(XY, "avro", registry=from_settings(double, registry_context=context))
    assert tuples(decoder.decode([confluent(1, POINT, {"x": 1, "y": 2})])) == [point]


def test_a_reference_is_in_the_context_of_its_schema_unless_it_names_one(double):
    def uses(**subjects):
        return [{"name": name, "subject": subject, "version": 1} for name, subject in subjects.items()]

    for context in ("", ":.staging:", ":.shared:"):
        double.add(f"point of {context}", subject=f"{context}point")
    double.add("place", references=uses(Far="point"), subject=":.shared:place")
    trip = double.add("trip", references=uses(Near="point", Place=":.shared:place"), subject=":.staging:trip")
    found = from_settings(double, registry_context="staging").schema(trip).references
    assert dict(found) == {"Near": "point of :.staging:", "Far": "point of :.shared:", "Place": "place"}


def test_output_schemas_are_registered_and_found_in_the_context(double):
    double.add(EVENT), double.add(POINT)
    for double.read_only in (False, True):
        assert from_settings(double, registry_context="staging").register("out-value", json.dumps(POINT)) == 1
    assert ":.staging:out-value" in double.versions


def test_confluent_clouds_headers_go_with_a_token(double):
    cloud, schema_id = {"registry_cluster": "lsrc-1", "registry_identity_pool": "pool-2"}, double.add(POINT)
    from_settings(double, registry_token="abc", **cloud).schema(schema_id)
    sent = [double.headers[name] for name in ("Authorization", "target-sr-cluster", "Confluent-Identity-Pool-Id")]
    assert sent == ["Bearer abc", "lsrc-1", "pool-2"]
    from_settings(double, registry_token="abc").schema(schema_id)
    assert "Confluent-Identity-Pool-Id" not in double.headers
    with pytest.raises(SettingsError, match="without a token"):
        from_settings(double, **cloud)


def test_a_real_registry_rejects_an_unknown_id_or_guid(registry, monkeypatch):
    monkeypatch.setattr(registry_module, "NEW_ID_SECONDS", 0)
    messages = [
        (confluent(999_999, POINT, {"x": 1, "y": 2}), None),
        (b"", [("__value_schema_id", b"\x01" + bytes(16))]),
    ]
    rejects = decode(Topic(XY, "avro", registry=registry), messages).rejects
    assert ["does not know it" in reject.detail for reject in rejects] == [True, True]


@pytest.fixture
def pass_time(monkeypatch):
    """`pass_time(seconds)`, for the registry client."""
    now = [1000.0]
    monkeypatch.setattr(registry_module, "time", SimpleNamespace(monotonic=lambda: now[0]))
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


def test_messages_wait_for_an_id_that_is_registered_just_after_its_first_use(double, faulty, pass_time):
    messages, decoder = [confluent(1, POINT, {"x": 1, "y": 2})] * 50, Topic(XY, "avro", registry=faulty)
    with pytest.raises(UnavailableError, match="does not know schema id 1 yet"):
        decoder.decode(messages)
    pass_time(0.3)
    double.add(POINT)
    assert len(decoder.decode(messages).batch) == 50


def test_an_id_that_stays_unknown_is_rejected_and_asked_for_again_later(double, faulty, pass_time):
    messages, decoder = [confluent(1, POINT, {"x": 1, "y": 2})] * 50, Topic(XY, "avro", registry=faulty)
    with pytest.raises(UnavailableError):
        decoder.decode(messages)
    pass_time(registry_module.NEW_ID_SECONDS)
    for _ in range(3):
        assert ["schema id 1" in reject.detail for reject in decoder.decode(messages).rejects] == [True] * 50
    assert len(double.requests) == 2
    double.add(POINT)
    pass_time(registry_module.RECHECK_SECONDS)
    assert len(decoder.decode(messages).batch) == 50


def test_junk_with_ever_new_ids_is_waited_for_only_a_few_times(double, faulty, pass_time):
    messages = [confluent(schema_id, POINT, {"x": 1, "y": 2}) for schema_id in range(1, 30)]
    decoder, waited = Topic(XY, "avro", registry=faulty), 0
    while True:
        try:
            decoded = decoder.decode(messages)
            break
        except UnavailableError:
            pass_time(1)
            waited += 1
    assert len(decoded.rejects) == 29 and waited <= 15


@pytest.mark.parametrize("answer", [(404, "Not Found"), (403, {"error_code": 403, "message": "Forbidden"})])
@pytest.mark.parametrize("in_header", [False, True])
def test_a_bare_refusal_of_one_id_costs_only_its_message(double, faulty, monkeypatch, answer, in_header):
    monkeypatch.setattr(registry_module, "NEW_ID_SECONDS", 0)
    usual, known, body = double.answer, double.add(POINT), bare(POINT, {"x": 1, "y": 2})
    refused = "/77", str(double.guid(77))
    double.answer = lambda method, path, *rest: answer if path.endswith(refused) else usual(method, path, *rest)
    odd = (
        (body, [("__value_schema_id", b"\x01" + double.guid(77).bytes)])
        if in_header
        else (b"\0\0\0\0\x4d" + body, None)
    )
    decoded = decode(Topic(XY, "avro", registry=faulty), [odd, (b"\0" + known.to_bytes(4) + body, None)])
    assert (tuples(decoded), [reject.origin for reject in decoded.rejects]) == ([(1, 2)], [0])


def test_other_encodings_are_rejected_with_their_cause(apicurio, registry):
    json_schema = apicurio.add(
        {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}, schema_type="JSON"
    )
    protobuf = apicurio.add('syntax = "proto3"; message Odd { double x = 1; }', schema_type="PROTOBUF")
    messages = {
        b"\0" + json_schema.to_bytes(4) + b'{"x":1}': "--format json",
        b"\0" + protobuf.to_bytes(4) + b"\0": "--format protobuf",
        b"\x03\x00" + bytes(range(16)) + bare(POINT, {"x": 1, "y": 2}): "AWS Glue",
        single_object(EVENT, {"features": {}}): "leave out --registry",
        bare(POINT, {"x": 0.1, "y": 2}): "no Confluent schema id",
    }
    rejects = Topic(XY, "avro", registry=registry).decode(list(messages)).rejects
    for reject, cause in zip(rejects, messages.values(), strict=True):
        assert cause in reject.detail


@pytest.mark.parametrize("outage", [500, 503, 429, HANG_UP])
def test_an_outage_rejects_nothing_and_the_same_call_works_later(double, faulty, outage):
    messages = [confluent(double.add(POINT), POINT, {"x": 1, "y": 2})]
    decoder = Topic(XY, "avro", registry=faulty)
    double.outage = outage
    with pytest.raises(UnavailableError):
        decoder.decode(messages)
    double.outage = None
    assert tuples(decoder.decode(messages)) == [(1, 2)]
    double.outage = outage
    assert tuples(decoder.decode(messages)) == [(1, 2)]


def test_a_silent_registry_is_an_outage(monkeypatch):
    monkeypatch.setattr(registry_module, "TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(UnavailableError, match="Timeout"):
        Registry(f"http://127.0.0.1:{silent.getsockname()[1]}").schema(1)


def test_a_wrong_path_is_a_setting_not_an_unknown_id(apicurio):
    with pytest.raises(SettingsError, match="check the URL"):
        Registry(f"{apicurio.url}/wrong").schema(1)


def test_credentials_are_sent(double):
    double.add(POINT)
    double.authorization = "Basic " + base64.b64encode(b"me:p@ss/word").decode()
    assert Registry(double.url, user="me", password="p@ss/word").schema(1).text == json.dumps(POINT)
    assert Registry(double.url.replace("//", "//me:p%40ss%2Fword@")).schema(1).text == json.dumps(POINT)
    double.authorization = "Bearer abc"
    assert Registry(double.url, token="abc").schema(1).text == json.dumps(POINT)


@pytest.mark.parametrize(
    ("userinfo", "options"),
    [
        (f"me:{SECRET}@", {}),
        (f"me:{SECRET}/x@", {}),
        (f"ADDRESS/{SECRET}@", {}),
        ("", {"user": "me", "password": SECRET}),
        ("", {"token": SECRET}),
        ("", {"token": f"{SECRET}\n"}),
        ("", {"token": SECRET, "user": "me"}),
    ],
)
def test_wrong_credentials_are_a_settings_error_with_no_secret(double, caplog, userinfo, options):
    caplog.set_level("DEBUG")
    double.authorization = "Bearer right"
    userinfo = userinfo.replace("ADDRESS", double.url.removeprefix("http://"))
    with pytest.raises(SettingsError) as caught:
        Registry(double.url.replace("//", f"//{userinfo}"), **options).schema(1)
    assert SECRET not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_registering(apicurio, registry):
    subject = new_topic()
    assert registry.register(subject, json.dumps(POINT)) == apicurio.client.get_latest_version(subject).schema_id
    apicurio.client.set_compatibility(subject, "BACKWARD")
    with pytest.raises(SettingsError, match=r"refused the schema .*Incompatible"):
        registry.register(subject, json.dumps(EVENT))


def test_an_account_that_may_only_read_uses_what_is_registered(double, faulty):
    double.add(POINT)
    double.read_only = True
    assert faulty.register("out-value", json.dumps(POINT)) == 1
    with pytest.raises(SettingsError, match="this account's rights"):
        faulty.register("out-value", json.dumps(EVENT))


def self_signed(folder, name):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject, day = x509.Name.from_rfc4514_string(f"CN={name}"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / f"{name}.crt").write_bytes(certificate.public_bytes(pem))
    (folder / f"{name}.key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    return folder / f"{name}.crt", folder / f"{name}.key"


def test_tls_with_a_private_authority_and_a_client_certificate(tmp_path, double):
    server, (certificate, key) = self_signed(tmp_path, "server"), self_signed(tmp_path, "client")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    context.load_cert_chain(*server)
    context.verify_mode = ssl.CERT_REQUIRED
    with RegistryDouble(tls=context) as secure:
        secure.add(POINT)
        assert Registry(secure.url, ca=server[0], certificate=certificate, key=key).schema(1).text == json.dumps(POINT)
        with pytest.raises(SettingsError, match="self-signed"):
            Registry(secure.url, certificate=certificate, key=key).schema(1)
        with pytest.raises(SettingsError, match="TLS"):
            Registry(secure.url, ca=server[0]).schema(1)
        with pytest.raises(SettingsError, match="PEM"):
            Registry(secure.url, ca=tmp_path / "absent.crt")
    with pytest.raises(SettingsError, match="TLS"):
        Registry(double.url.replace("http", "https")).schema(1)
