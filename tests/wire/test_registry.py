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
from gridmedian.wire import registry as registry_module
from gridmedian.wire.decoder import Decoder
from gridmedian.wire.registry import Registry
from tests.registry_double import HANG_UP, RegistryDouble
from tests.wire.messages import EVENT, bare, confluent, reasons, record, single_object, tuples

XY = Fields(("x", "y"))
POINT = record("Point", x="double", y="double")
SECRET = "hunter2secret"


def serializer(double, schema, **settings):
    """confluent-kafka's own, as a function from a record to its value and headers."""
    write = AvroSerializer(SchemaRegistryClient({"url": double.url}), json.dumps(schema), conf=settings)

    def serialize(datum):
        context = SerializationContext("in", MessageField.VALUE, headers=[("trace", b"1")])
        return write(datum, context), context.headers

    return serialize


def decode(decoder, messages):
    return decoder.decode([value for value, _ in messages], lambda index: messages[index][1])


def test_confluent_messages_are_read_while_their_schema_evolves(double, registry):
    first = serializer(double, POINT)
    second = serializer(double, record("Point", id="string", y=["null", "float"], x="long"))
    third = serializer(double, record("Point", x="double", height="double"))
    event = serializer(double, EVENT)
    decoder = Decoder(XY, "avro", registry=registry)
    assert tuples(decode(decoder, [first({"x": 1, "y": 2})])) == [(1, 2)]
    messages = [second({"id": "a", "x": 3, "y": 4}), first({"x": 5, "y": 6}), third({"x": 0, "height": 0})]
    decoded = decode(decoder, [*messages, event({"features": {"y": 8, "x": 7}})])
    assert tuples(decoded) == [(3, 4), (5, 6), (7, 8)]
    assert decoded.rejects[0].detail == "field 'y' is absent or null; the schema has 'x', 'height'"


def test_known_prefixes_need_no_headers_and_no_requests(double, registry):
    messages = [confluent(double.add("in-value", POINT), POINT, {"x": 1, "y": 2})] * 100
    decoder = Decoder(XY, "avro", registry=registry)
    decoder.decode(messages)
    assert len(decoder.decode([*messages, None], lambda _: pytest.fail("asked for headers")).batch) == 100
    assert len(double.requests) == 1


def test_header_framing_is_read_even_where_the_body_looks_like_a_prefix(double, registry):
    schema = record("Counts", a="long", b="long", c="long", x="long", y="long")
    prefixed = serializer(double, schema)
    headed = serializer(double, schema, **{"schema.id.serializer": header_schema_id_serializer})
    tricky = {"a": 0, "b": 0, "c": 0, "x": 0, "y": -1}
    assert headed(tricky)[0] == prefixed(tricky)[0][:5]
    decoder = Decoder(XY, "avro", registry=registry)
    assert tuples(decode(decoder, [prefixed(tricky | {"x": 5})])) == [(5, -1)]
    for _ in range(2):
        decoded = decode(decoder, [headed(tricky), (None, None), prefixed(tricky | {"x": 6}), (b"\x02", None)])
        assert (tuples(decoded), decoded.tombstones) == ([(0, -1), (6, -1)], 1)
        assert reasons(decoded) == [(3, Reason.UNDECODABLE)]


def test_a_faulty_header_is_a_reject(double, registry, monkeypatch):
    monkeypatch.setattr(registry_module, "NEW_ID_SECONDS", 0)
    body = bare(POINT, {"x": 1, "y": 2})
    headers = [b"\x01" + double.guid(9).bytes, b"junk", b"\0" + double.add("in-value", POINT).to_bytes(4)]
    decoded = decode(Decoder(XY, "avro", registry=registry), [(body, [("__value_schema_id", h)]) for h in headers])
    assert (tuples(decoded), len(decoded.rejects)) == ([(1, 2)], 2)


def test_references_are_followed(double, registry):
    def reference(name):
        return {"name": name, "subject": f"shared/{name}", "version": 1}

    place, trip = record("Place", at="Point"), record("Trip", start="Place", end="Point")
    double.add("shared/Point", POINT)
    double.add("shared/Place", place, [reference("Point")])
    whole = double.add("in-value", trip, [reference("Place"), reference("Point")])
    broken = double.add("other-value", trip, [reference("Lost")])
    body = bare(POINT, {"x": 1, "y": 2}) + bare(POINT, {"x": 3, "y": 4})
    decoder = Decoder(Fields(("start.at.y", "end.x")), "avro", registry=registry)
    decoded = decoder.decode([b"\0" + schema_id.to_bytes(4) + body for schema_id in (whole, broken)])
    assert tuples(decoded) == [(2, 3)]
    assert "shared/Lost" in decoded.rejects[0].detail


@pytest.fixture
def pass_time(monkeypatch):
    """`pass_time(seconds)`, for the registry client."""
    now = [1000.0]
    monkeypatch.setattr(registry_module, "time", SimpleNamespace(monotonic=lambda: now[0]))
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


def test_messages_wait_for_an_id_that_is_registered_just_after_its_first_use(double, registry, pass_time):
    messages, decoder = [confluent(1, POINT, {"x": 1, "y": 2})] * 50, Decoder(XY, "avro", registry=registry)
    with pytest.raises(UnavailableError, match="does not know schema id 1 yet"):
        decoder.decode(messages)
    pass_time(0.3)
    double.add("in-value", POINT)
    assert len(decoder.decode(messages).batch) == 50


def test_an_id_that_stays_unknown_is_rejected_and_asked_for_again_later(double, registry, pass_time):
    messages, decoder = [confluent(1, POINT, {"x": 1, "y": 2})] * 50, Decoder(XY, "avro", registry=registry)
    with pytest.raises(UnavailableError):
        decoder.decode(messages)
    pass_time(registry_module.NEW_ID_SECONDS)
    for _ in range(3):
        assert ["schema id 1" in reject.detail for reject in decoder.decode(messages).rejects] == [True] * 50
    assert len(double.requests) == 2
    double.add("in-value", POINT)
    pass_time(registry_module.RECHECK_SECONDS)
    assert len(decoder.decode(messages).batch) == 50


def test_junk_with_ever_new_ids_is_waited_for_only_a_few_times(double, registry, pass_time):
    messages = [confluent(schema_id, POINT, {"x": 1, "y": 2}) for schema_id in range(1, 30)]
    decoder, waited = Decoder(XY, "avro", registry=registry), 0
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
def test_a_bare_refusal_of_one_id_costs_only_its_message(double, registry, monkeypatch, answer, in_header):
    monkeypatch.setattr(registry_module, "NEW_ID_SECONDS", 0)
    usual, known, body = double.answer, double.add("in-value", POINT), bare(POINT, {"x": 1, "y": 2})
    refused = "/77", str(double.guid(77))
    double.answer = lambda method, path, *rest: answer if path.endswith(refused) else usual(method, path, *rest)
    odd = (
        (body, [("__value_schema_id", b"\x01" + double.guid(77).bytes)])
        if in_header
        else (b"\0\0\0\0\x4d" + body, None)
    )
    decoded = decode(Decoder(XY, "avro", registry=registry), [odd, (b"\0" + known.to_bytes(4) + body, None)])
    assert (tuples(decoded), [reject.origin for reject in decoded.rejects]) == ([(1, 2)], [0])


def test_other_encodings_are_rejected_with_their_cause(double, registry):
    json_schema, malformed = double.add("a", {"type": "object"}, schema_type="JSON"), double.add("b", {"type": "x"})
    messages = {
        b"\0" + json_schema.to_bytes(4) + b'{"x":1}': "--format json",
        b"\0" + malformed.to_bytes(4): "not a valid Avro schema",
        single_object(EVENT, {"features": {}}): "leave out --registry",
        bare(POINT, {"x": 0.1, "y": 2}): "no Confluent schema id",
    }
    rejects = Decoder(XY, "avro", registry=registry).decode(list(messages)).rejects
    for reject, cause in zip(rejects, messages.values(), strict=True):
        assert cause in reject.detail


@pytest.mark.parametrize("outage", [500, 503, 429, HANG_UP])
def test_an_outage_rejects_nothing_and_the_same_call_works_later(double, registry, outage):
    messages = [confluent(double.add("in-value", POINT), POINT, {"x": 1, "y": 2})]
    decoder = Decoder(XY, "avro", registry=registry)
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


def test_a_wrong_path_is_a_setting_not_an_unknown_id(double):
    with pytest.raises(SettingsError, match="check the URL"):
        Registry(f"{double.url}/wrong").schema(1)


def test_credentials_are_sent(double):
    double.add("in-value", POINT)
    double.authorization = "Basic " + base64.b64encode(b"me:p@ss/word").decode()
    assert Registry(double.url, user="me", password="p@ss/word").schema(1).root["name"] == "Point"
    assert Registry(double.url.replace("//", "//me:p%40ss%2Fword@")).schema(1).root["name"] == "Point"
    double.authorization = "Bearer abc"
    assert Registry(double.url, token="abc").schema(1).root["name"] == "Point"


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


def test_registering(double, registry):
    assert registry.register("out-value", json.dumps(POINT)) == 1
    double.read_only = True
    assert registry.register("out-value", json.dumps(POINT)) == 1
    double.read_only, double.incompatible = False, {"out-value"}
    with pytest.raises(SettingsError, match="incompatible"):
        registry.register("out-value", json.dumps(EVENT))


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
        secure.add("in-value", POINT)
        assert Registry(secure.url, ca=server[0], certificate=certificate, key=key).schema(1).root["name"] == "Point"
        with pytest.raises(SettingsError, match="self-signed"):
            Registry(secure.url, certificate=certificate, key=key).schema(1)
        with pytest.raises(SettingsError, match="TLS"):
            Registry(secure.url, ca=server[0]).schema(1)
        with pytest.raises(SettingsError, match="PEM"):
            Registry(secure.url, ca=tmp_path / "absent.crt")
    with pytest.raises(SettingsError, match="TLS"):
        Registry(double.url.replace("http", "https")).schema(1)
