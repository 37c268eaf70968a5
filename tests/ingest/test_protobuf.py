import base64

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext

from gridmedian.batch import Fields, Reason
from gridmedian.errors import SettingsError
from gridmedian.ingest.messages.registry import Registry
from tests.apicurio import new_topic
from tests.ingest.messages import NOW, Topic, reasons, tuples
from tests.ingest.protos import PLACE, RIDE, descriptor_set, message_class, write_protos
from tests.registry_double import RegistryDouble

X = Fields(("x",))


def ride(**fields):
    return message_class("Ride")(**fields)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    (path := tmp_path_factory.mktemp("protos") / "rides.binpb").write_bytes(descriptor_set())

    def read(fields, *messages):
        values = [m if m is None or isinstance(m, bytes) else m.SerializeToString() for m in messages]
        return Topic(fields, "protobuf", path, message="Ride").decode(values)

    return read


def test_an_omitted_zero_is_zero_and_only_what_can_show_its_absence_is_absent(read):
    assert ride(x=0).SerializeToString() == b""
    assert tuples(read(X, ride(x=0), ride(zone="a"), ride(x=-1.5))) == [(0,), (0,), (-1.5,)]
    for path, present in (
        ("y", ride(y=0)),
        ("at.lat", ride(at={})),
        ("tip", ride(tip={})),
        ("extra.a", ride(extra={"a": 0})),
    ):
        decoded = read(Fields((path,)), present, ride(x=1), None)
        assert (tuples(decoded), reasons(decoded), decoded.tombstones) == ([(0,)], [(1, Reason.MISSING_FIELD)], 1)


def test_every_kind_of_field(read):
    full = ride(
        v=[1, 2],
        stops=[{"wait": 9}, {"wait": -3}],
        time={"seconds": NOW // 1000, "nanos": 5_999_999},
        kind="POOL",
        y=0.5,
    )
    decoded = read(Fields(("v", "stops[1].wait"), "time", "kind", "y"), full, full, ride(v=[1, 2, 3]), ride(v=[1, 2]))
    assert tuples(decoded) == [(1, 2, -3, NOW + 5, "POOL", 0.5)] * 2
    assert reasons(decoded) == [(2, Reason.BAD_VALUE), (3, Reason.MISSING_FIELD)]
    assert tuples(read(Fields(("x",), key="id"), ride(id=2**64 - 1), ride(id=7))) == [(0, str(2**64 - 1)), (0, "7")]


def test_other_messages_are_rejected_and_not_read_as_zeros(read):
    strangers = [
        message_class("Heartbeat")(uptime=5),
        b"\xa8\x06\x01",
        b'{"x": 1}',
        b"\0\0\0\0\1\0\x08\x01",
        b"\x09\x01",
    ]
    decoded = read(X, *strangers, ride(x=2))
    assert (tuples(decoded), reasons(decoded)) == ([(2,)], [(origin, Reason.UNDECODABLE) for origin in range(5)])
    assert "--format json" in decoded.rejects[2].detail and "--registry" in decoded.rejects[3].detail


def test_a_proto_file_gives_the_only_message_with_the_fields(tmp_path):
    path = write_protos(tmp_path)
    message = ride(at={"lat": 1, "lon": 2}).SerializeToString()
    assert tuples(Topic(Fields(("at.lat", "at.lon")), "protobuf", path).decode([message])) == [(1, 2)]
    with pytest.raises(SettingsError, match=r"--message city\.Ride or --message city\.Row"):
        Topic(X, "protobuf", path)
    with pytest.raises(SettingsError, match=r"no field 'z'; Ride has 'x', 'y', 'at\.lat'"):
        Topic(Fields(("z",)), "protobuf", path, message="Ride")
    path.write_text("message {")
    with pytest.raises(SettingsError, match="not a valid Protobuf schema"):
        Topic(X, "protobuf", path)


def test_confluents_serializer_with_references_and_several_types(apicurio, registry):
    def serialize(message):
        return ProtobufSerializer(type(message), apicurio.client)(message, SerializationContext(new_topic(), "value"))

    row, stop = message_class("Row")(x=3, k="b"), message_class("Ride.Stop")(wait=1)
    messages = [*map(serialize, [ride(x=1, zone="a"), row, stop, ride(), row])]
    topic = Topic(X, "protobuf", registry=registry)
    for _ in range(2):
        decoded = topic.decode([*messages, messages[0][:5] + b"\x02\x7e"])
        assert tuples(decoded) == [(1,), (3,), (0,), (3,)]
        assert reasons(decoded) == [(2, Reason.MISSING_FIELD), (5, Reason.UNDECODABLE)]
    assert "the schema has 'wait'" in decoded.rejects[0].detail and "index" in decoded.rejects[1].detail


def test_schemas_that_are_registered_as_text_as_java_does(apicurio, registry):
    apicurio.add(PLACE, place := new_topic(), schema_type="PROTOBUF")
    prefix = b"\0" + apicurio.add(RIDE, None, {"place.proto": place}, "PROTOBUF").to_bytes(4) + b"\x02\x02"
    message = prefix + ride(at={"lon": 4}, zone="é").SerializeToString()
    assert tuples(Topic(Fields(("at.lon",), key="zone"), "protobuf", registry=registry).decode([message])) == [(4, "é")]


def test_the_schema_id_in_a_header_and_confluents_decimals():
    money = 'syntax = "proto3"; import "confluent/type/decimal.proto"; message Sale { confluent.type.Decimal lat = 1; }'
    with RegistryDouble() as double:
        settings = {"schema.id.serializer": header_schema_id_serializer}
        serialize = ProtobufSerializer(message_class("Place"), SchemaRegistryClient({"url": double.url}), settings)
        context = SerializationContext("in", "value", headers=[("trace", b"1")])
        place = serialize(message_class("Place")(lat=2), context)
        sale = (
            b"\0"
            + double.add(money, "PROTOBUF").to_bytes(4)
            + b"\0\x0a\x06\x0a\x02"
            + base64.b64decode("BNI=")
            + b"\x18\x02"
        )
        topic = Topic(Fields(("lat",)), "protobuf", registry=Registry(double.url))
        assert tuples(topic.decode([place, sale], [context.headers, None].__getitem__)) == [(2,), (12.34,)]
