"""What holds in every format."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest

from gridmedian.batch import MAX_KEY_BYTES, Fields, Reason
from gridmedian.errors import SettingsError
from gridmedian.ingest.keys import NO_KEY, TOO_LONG, key_bytes, to_keys
from gridmedian.ingest.messages.framing import MAX_MESSAGE_BYTES
from gridmedian.ingest.packing import pack
from gridmedian.ingest.table import Column
from tests.ingest.messages import NOW, Topic, array, as_json, bare, confluent, reasons, record, single_object, tuples

ANY = ["null", "boolean", "long", "double", "string", array(["null", "double", "string"])]
LOOSE = record("Loose", x=ANY, v=ANY, t=ANY, k=ANY, w=ANY, at=["null", record("At", y=ANY)])


@pytest.fixture(params=["json", "framed json", "bare", "single object", "confluent"])
def stream(request, schema_file):
    """Makes a function from records to what one Decoder reads of them. Bytes and None are sent as they are."""
    options = {"format": "json" if "json" in request.param else "avro"}
    if request.param in ("bare", "single object"):
        options["schema"] = schema_file(json.dumps(LOOSE))
    elif request.param != "json":
        options["registry"] = request.getfixturevalue("registry")
        schema_id = request.getfixturevalue("apicurio").add(LOOSE)
    write = {
        "json": as_json,
        "framed json": lambda datum: b"\0\0\0\0\7" + as_json(datum),
        "bare": lambda datum: bare(LOOSE, datum),
        "single object": lambda datum: single_object(LOOSE, datum),
        "confluent": lambda datum: confluent(schema_id, LOOSE, datum),
    }[request.param]

    def open_stream(fields, names=None):
        decoder = Topic(fields, names=names, **options)
        return lambda *data: decoder.decode([write(d) if isinstance(d, dict) else d for d in data])

    return open_stream


def test_every_column_is_read(stream):
    decoded = stream(Fields(("at.y", "v", "x"), "t", "k", "w"))(
        {"x": 1, "v": [2.5, 3.0], "at": {"y": -4.0}, "t": NOW, "k": "é", "w": 2},
        None,
        {"x": 0.1, "v": [0.0, 1e300], "at": {"y": 2**53}, "t": NOW + 1, "k": "b", "w": 0.5},
    )
    assert decoded.batch.names == ("at.y", "v[0]", "v[1]", "x")
    assert tuples(decoded) == [(-4, 2.5, 3, 1, NOW, "é", 2), (2**53, 0, 1e300, 0.1, NOW + 1, "b", 0.5)]
    assert (decoded.batch.origin.tolist(), decoded.tombstones, decoded.rejects) == ([0, 2], 1, [])
    for column in (decoded.batch.points, decoded.batch.origin, decoded.batch.time, decoded.batch.weight):
        assert column.flags.c_contiguous
        assert column.flags.writeable


def test_only_named_columns_are_set_even_in_an_empty_batch(stream):
    batch = stream(Fields(("x",)))({"x": 1, "t": NOW, "k": "a", "w": 1}).batch
    assert (batch.time, batch.key, batch.weight, batch.item) == (None, None, None, None)
    batch = stream(Fields(("x",), "t", "k", "w"), names=("x",))().batch
    assert (batch.points.shape, len(batch.time), len(batch.key), len(batch.weight)) == ((0, 1), 0, 0, 0)


def test_a_missing_or_textual_feature_is_rejected_by_name_and_its_neighbours_count(stream):
    decoded = stream(Fields(("x",)))({"x": 1}, {"w": 2}, {"x": "three"}, {"x": [3.0]}, b"", b"\xff\xfe", {"x": 4})
    assert tuples(decoded) == [(1,), (4,)]
    assert reasons(decoded) == [
        (1, Reason.MISSING_FIELD),
        (2, Reason.BAD_VALUE),
        (3, Reason.BAD_VALUE),
        (4, Reason.UNDECODABLE),
        (5, Reason.UNDECODABLE),
    ]
    absent, textual = (reject.detail for reject in decoded.rejects[:2])
    assert "'x' has no value" in absent
    assert "'w'" in absent
    assert textual == "'x': 'three' is not a number"


def test_allow_missing_is_for_features_only(stream):
    read = stream(Fields(("x", "v"), weight="w", allow_missing=True), names=("x", "v[0]", "v[1]"))
    decoded = read({"v": [1.0, None], "w": 1}, {"x": 2, "w": 1}, {"x": 2}, {"v": [1.0], "w": 1})
    np.testing.assert_equal(tuples(decoded), [(math.nan, 1, math.nan, 1), (2, math.nan, math.nan, 1)])
    assert reasons(decoded) == [(2, Reason.MISSING_FIELD), (3, Reason.BAD_VALUE)]


def test_an_array_takes_its_most_common_width_from_the_first_batch_that_has_one(stream):
    read = stream(Fields(("v",)))
    nothing = read({"x": 1}, {"v": None}, {"v": []}, {"v": [0.0] * 65})
    assert (len(nothing.batch), len(nothing.rejects)) == (0, 4)
    assert "an array of 65" in nothing.rejects[3].detail
    first = read({"v": [9.0] * 3}, {"v": [1.0, 2.0]}, {"v": 5.0}, {"v": [3.0, 4.0]})
    assert tuples(first) == [(1, 2), (3, 4)]
    assert "'v' is an array of 3, not an array of 2" in first.rejects[0].detail
    later = read({"v": [9.0] * 3}, {"v": [9.0] * 3})
    assert (later.batch.names, len(later.rejects)) == (("v[0]", "v[1]"), 2)


def test_given_names_fix_the_width(stream):
    decoded = stream(Fields(("v",)), names=("v[0]",))({"v": [1.0, 2.0]}, {"v": [1.0, 2.0]}, {"v": [3.0]})
    assert tuples(decoded) == [(3,)]
    with pytest.raises(SettingsError, match="cannot give"):
        stream(Fields(("v",)), names=("x",))


def test_up_to_64_features_are_read(stream):
    wide = {"v": [float(number) for number in range(64)], "x": 1}
    assert tuples(stream(Fields(("v",)))(wide)) == [tuple(range(64))]
    with pytest.raises(SettingsError, match="65 features"):
        stream(Fields(("v", "x")))(wide)


def test_elements_can_be_picked_and_a_field_can_have_several_uses(stream):
    assert tuples(stream(Fields(("v[2]", "v[0]")))({"v": [1.0, "a", 3.0, 4.0]})) == [(3, 1)]
    assert tuples(stream(Fields(("x",), "x", "x", "x", "ms"))({"x": 7})) == [(7, 7, "7", 7)]


def test_keys_have_the_same_text_in_every_format(stream):
    keys = ["7", 7, -(2**63), True, "true", False, "", "a" * MAX_KEY_BYTES, 1.5, "é" * 513, None]
    decoded = stream(Fields(("x",), key="k"))(*({"x": 0, "k": key} for key in keys))
    expected = ["7", "7", str(-(2**63)), "true", "true", "false", "", "a" * MAX_KEY_BYTES, "1.5"]
    assert [key for _, key in tuples(decoded)] == expected
    assert sorted(decoded.batch.keys) == sorted(set(expected))
    assert reasons(decoded) == [(9, Reason.TOO_LARGE), (10, Reason.MISSING_FIELD)]


def test_every_spelling_of_a_time_gives_the_same_one(stream):
    spellings = [NOW, float(NOW), "2024-05-01T12:00:00Z", "2024-05-01 12:00:00", "2024-05-01T14:00:00+02:00"]
    fields = Fields(("x",), time="t")
    decoded = stream(fields)(*({"x": 0, "t": time} for time in [*spellings, NOW // 1000, NOW * 1000, "noon", True]))
    assert decoded.batch.time.tolist() == [NOW] * 5
    assert reasons(decoded) == [(origin, Reason.BAD_TIME) for origin in range(5, 9)]
    for reject, cause in zip(
        decoded.rejects, ["--time-unit s", "--time-unit us", "such as 2024", "true is not a time"], strict=True
    ):
        assert cause in reject.detail
    assert tuples(stream(replace(fields, time_unit="ns"))({"x": 0, "t": NOW * 10**6 + 999_999})) == [(0, NOW)]


def test_a_message_over_the_size_limit_is_refused(stream):
    decoded = stream(Fields(("x",)))({"x": 1, "k": "a" * MAX_MESSAGE_BYTES}, {"x": 2, "k": "a" * 70_000})
    assert (tuples(decoded), reasons(decoded)) == ([(2,)], [(0, Reason.TOO_LARGE)])


@pytest.mark.parametrize("count", [15, 16, 2**16 - 1, 2**16])
def test_calls_of_any_length(count):
    decoded = Topic(Fields(("x",), key="x"), "json").decode([b'{"x":%d}' % x for x in range(count)])
    assert tuples(decoded) == [(x, str(x)) for x in range(count)]


def test_kafka_keys_become_distinct_text_and_the_same_bytes_again():
    keys = [b"a", b"", "é".encode(), b"\xe9", b"\\xe9", b"\\x5cxe9", b"\\\xe9", b"c:\\dir", b"\0", b"\0\0"]
    keys += [b"#" + number.to_bytes(2) for number in range(256, 2**16)]
    codes, texts = to_keys(Column.of_texts(pack([*keys, None, b"k" * (MAX_KEY_BYTES + 1), b"a"])), is_bytes=True)
    assert codes.tolist() == [*range(len(keys)), NO_KEY, TOO_LONG, 0]
    assert key_bytes(texts, "@key") == keys
    assert (texts[:4], texts[7]) == (["a", "", "é", "\\xe9"], "c:\\dir")


@pytest.mark.parametrize(
    ("fields", "format"), [(Fields(()), "json"), (Fields(("x",)), "xml"), (Fields(("x",)), "protobuf")]
)
def test_wrong_settings_are_refused(fields, format):
    with pytest.raises(SettingsError):
        Topic(fields, format)
