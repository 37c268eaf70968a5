import pytest

from gridmedian.batch import Fields, Reason
from gridmedian.errors import SettingsError
from tests.ingest.messages import EVENT, Topic, as_json, confluent, reasons, single_object, tuples


def read(*messages, features=("x",)):
    return Topic(Fields(features), "json").decode(list(messages))


def test_a_dotted_name_may_be_nested_or_literal():
    decoded = read(b'{"a":{"b":{"c":1}}}', b'{"a.b.c":2,"a":7}', b'{"a":{"b.c":3}}', features=("a.b.c",))
    assert tuples(decoded) == [(1,), (2,), (3,)]


def test_names_need_not_be_identifiers():
    names = ("fare ($)", "class", "größe", "__init__")
    assert tuples(read(as_json(dict.fromkeys(names, 1)), features=names)) == [(1,) * len(names)]
    with pytest.raises(SettingsError, match="quote"):
        read(features=('a"b',))


def test_broken_messages_cannot_join_their_neighbours():
    decoded = read(b'{"x":1,"y":[', b"2]}", b'{"x":3}\n{"x":4}', b"[5]", b'{"x":Nan}', b'\n{"x":\n6}\n')
    assert tuples(decoded) == [(6,)]
    assert reasons(decoded) == [(origin, Reason.UNDECODABLE) for origin in range(5)]


def test_numbers_past_64_bits():
    decoded = read(b'{"x":100000000000000000000000}', b'{"x":1e999}')
    assert (tuples(decoded), reasons(decoded)) == ([(1e23,)], [(1, Reason.BAD_VALUE)])


def test_deep_nesting_is_refused():
    decoded = read(*(b'{"x":1,"y":%s%s}' % (b"[" * depth, b"]" * depth) for depth in (200, 1_000_000)))
    assert (tuples(decoded), reasons(decoded)) == ([(1,)], [(1, Reason.TOO_LARGE)])


@pytest.mark.parametrize(
    ("message", "fix"),
    [
        (b'\0\0\0\0\1{"x":1}', "try --registry URL"),
        (confluent(1, EVENT, {"features": {"x": 1}}), "try --format avro or protobuf, and --registry URL"),
        (single_object(EVENT, {"features": {"x": 1}}), "try --format avro"),
        (b"\x03\x00" + bytes(range(16)) + b'{"x":1}', "AWS Glue Schema Registry, which is not supported"),
        (b"\xff\xff\xff\xff" + bytes(60), "Arrow, which is not supported"),
    ],
)
def test_the_likely_cause_is_named(message, fix):
    assert read(message).rejects[0].detail.endswith(fix)


def test_names_in_a_detail_stay_short_text():
    detail = read(as_json({f"\x1b[2J\n{number}" + "a" * 1000: 1 for number in range(1000)})).rejects[0].detail
    assert detail.isprintable()
    assert len(detail) < 3000
