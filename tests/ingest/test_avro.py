import json
import math
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pytest

from gridmedian.batch import Fields, Reason
from gridmedian.errors import SettingsError
from gridmedian.ingest.messages.avro.machine import MAX_DEPTH, MAX_ITEMS
from tests.ingest.messages import (
    BATCH,
    EVENT,
    NOW,
    Topic,
    array,
    bare,
    confluent,
    logical,
    long,
    reasons,
    record,
    single_object,
    tuples,
)

XY = record("Point", x="double", y="double")


@pytest.fixture
def decoder(schema_file):
    return lambda schema, *features, **named: Topic(Fields(features, **named), "avro", schema_file(json.dumps(schema)))


def test_events_are_read_by_name_whatever_the_settings_call_time_key_and_weight():
    event = {"features": {"z": 0, "y": 2, "pos.x": math.inf, "when": 5}, "time": NOW, "key": "a", "weight": 3}
    fields = Fields(("pos.x", "y", "when"), time="when", key="who", weight="much")
    decoded = Topic(fields, "avro").decode([bare(EVENT, event), single_object(EVENT, event)])
    assert tuples(decoded) == [(math.inf, 2, 5, NOW, "a", 3)] * 2


def test_an_event_that_lacks_a_feature_says_which_it_has():
    decoded = Topic(Fields(("x",)), "avro").decode([bare(EVENT, {"features": {"lat": 1}, "time": 2**62})])
    assert decoded.rejects[0].detail.partition(". ")[0] == "'x' has no value; the event has 'lat', 'time'"


def test_an_array_feature_of_events_keeps_its_width():
    events = [{"features": {f"v[{i}]": i for i in range(width)}} for width in (1, 2, 2, 3)]
    decoded = Topic(Fields(("v",)), "avro").decode([bare(EVENT, event) for event in events])
    assert tuples(decoded) == [(0, 1)] * 2
    assert reasons(decoded) == [(0, Reason.MISSING_FIELD), (3, Reason.BAD_VALUE)]


def test_batch_events_mix_with_others_and_reject_single_tuples(decoder):
    columns = {"features": {"y": [4, 5, 6], "x": [1, 2, 3]}, "time": [7, 2**62, 9]}
    own = record("Own", x="int", y="float", t="long")
    messages = [bare(own, {"x": 0, "y": 1, "t": 2}), single_object(BATCH, columns), None]
    messages.append(single_object(EVENT, {"features": {"x": 8, "y": 9}, "time": 1}))
    decoded = decoder(own, "x", "y", time="t", time_unit="ms").decode(messages)
    assert tuples(decoded) == [(0, 1, 2), (1, 4, 7), (3, 6, 9), (8, 9, 1)]
    assert (decoded.batch.origin.tolist(), decoded.batch.item.tolist()) == ([0, 1, 1, 3], [0, 0, 2, 0])
    assert [(r.origin, r.item, r.reason) for r in decoded.rejects] == [(1, 1, Reason.BAD_TIME)]


def test_a_faulty_batch_event_is_rejected_whole():
    columns = [{"x": [1, 2], "y": [3]}, {"x": [1, 2]}, {"x": [], "y": []}, {"x": [1], "y": [2], "unused": []}]
    messages = [single_object(BATCH, {"features": features}) for features in columns]
    decoded = Topic(Fields(("x", "y")), "avro").decode(messages)
    assert tuples(decoded) == [(1, 2)]
    assert reasons(decoded) == [
        (0, Reason.BAD_VALUE),
        (1, Reason.MISSING_FIELD),
        (1, Reason.MISSING_FIELD),
        (2, Reason.BAD_VALUE),
    ]
    lenient = Topic(Fields(("x", "y"), allow_missing=True), "avro").decode(messages[1:2])
    np.testing.assert_equal(tuples(lenient), [(1, math.nan), (2, math.nan)])


def test_a_confluent_message_on_a_bare_topic_is_rejected_not_read_as_zeros(decoder):
    integers = record("Point", x="long", y="long")
    for schema, reader in [(integers, decoder(integers, "x", "y")), (XY, Topic(Fields(("x",)), "avro"))]:
        decoded = reader.decode([confluent(1, schema, {"x": 3, "y": 4})])
        assert (tuples(decoded), reasons(decoded)) == ([], [(0, Reason.UNDECODABLE)])
        assert "--registry" in decoded.rejects[0].detail


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (b'{"x": 1, "y": 2}', "--format json"),
        (single_object(XY, {"x": 1, "y": 2}), "single-object"),
        (bare(XY, {"x": 1, "y": 2}), "--schema"),
        (single_object(EVENT, {"features": {"x": 1}}) + b"\0", "trailing bytes"),
        (single_object(EVENT, {"features": {"x": 1}})[:-1], "ends too soon"),
    ],
)
def test_the_likely_cause_is_named(message, cause):
    (reject,) = Topic(Fields(("x",)), "avro").decode([message]).rejects
    assert reject.reason == Reason.UNDECODABLE
    assert cause in reject.detail


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (logical("timestamp-millis"), datetime(2024, 5, 1, 12, tzinfo=UTC), NOW),
        (logical("timestamp-millis"), NOW // 1000, NOW // 1000),
        (logical("timestamp-micros"), datetime(2024, 5, 1, 12, tzinfo=UTC), NOW),
        (logical("local-timestamp-micros"), NOW * 1000, NOW),
        (logical("timestamp-nanos"), NOW * 10**6, NOW),
        (logical("date", "int"), datetime(2024, 5, 1).date(), NOW - 12 * 3_600_000),
    ],
)
def test_a_logical_time_carries_its_own_unit(decoder, kind, value, expected):
    schema = record("Timed", x="int", t=["null", kind])
    decoded = decoder(schema, "x", time="t", time_unit="s").decode([bare(schema, {"x": 0, "t": value})])
    assert tuples(decoded) == [(0, expected)]


def test_decimals_are_numbers_and_enums_are_keys(decoder):
    schema = record(
        "Row",
        x=logical("decimal", "bytes", precision=9, scale=6),
        y=logical("decimal", "fixed", name="Money", size=16, precision=30, scale=2),
        k={"type": "enum", "name": "Colour", "symbols": ["RED", "GREEN"]},
    )
    rows = [("-73.985131", "-0.01", "GREEN"), ("0.000128", "12345.67", "RED")]
    messages = [bare(schema, {"x": Decimal(x), "y": Decimal(y), "k": k}) for x, y, k in rows]
    assert tuples(decoder(schema, "x", "y", key="k").decode(messages)) == [(float(x), float(y), k) for x, y, k in rows]


def test_a_key_that_is_not_utf8_is_rejected(decoder):
    messages = [long(1) + bare("bytes", key) for key in (b"a", b"\xff", "é".encode())]
    decoded = decoder(record("Row", x="int", k="string"), "x", key="k").decode(messages)
    assert (tuples(decoded), reasons(decoded)) == ([(1, "a"), (1, "é")], [(1, Reason.BAD_VALUE)])


@pytest.mark.parametrize(
    ("features", "named", "message"),
    [
        (["x", "z"], {}, "no field 'z'; it has 'x', 'id', 'at.x', 'at.y'"),
        (["x"], {"time": "at.t"}, "no field 'at.t'"),
        (["at"], {}, "'at' .* cannot be a feature"),
        (["x"], {"key": "at"}, "'at' .* cannot be a key"),
    ],
)
def test_a_schema_that_does_not_fit_the_fields_is_refused_at_once(decoder, features, named, message):
    with pytest.raises(SettingsError, match=message):
        decoder(record("Row", x="double", id="string", at=["null", XY]), *features, **named)


@pytest.mark.parametrize("text", ["", "{}", "[1]", '"Nothing"', '{"type":"fixed","name":"F","size":-1}', "[" * 10**5])
def test_a_malformed_schema_is_refused(schema_file, text):
    with pytest.raises(SettingsError, match="cannot read --schema"):
        Topic(Fields(("x",)), "avro", schema_file(text))


def test_schemas_past_the_limits_are_refused(decoder):
    doubling, deep = record("Level0", x="int"), "int"
    for level in range(40):
        doubling = record(f"Level{level + 1}", a=doubling, b=f"Level{level}")
        deep = array(array(deep))
    with pytest.raises(SettingsError, match="spelt out"):
        decoder(record("Row", x="int", y=doubling), "x")
    with pytest.raises(SettingsError, match="nests over"):
        decoder(record("Row", x="int", y=deep), "x")


def test_a_missing_field_of_a_doubling_schema_is_refused_quickly(decoder):
    wide = record("Level0", **{f"f{i}": "null" for i in range(10)})
    for level in range(3):
        wide = record(f"Level{level + 1}", a=wide, **{f"f{i}": f"Level{level}" for i in range(9)})
    with pytest.raises(SettingsError, match=r"no field 'x'.*\.\.\.$"):
        decoder(wide, "x")


def test_messages_past_the_limits_are_refused(decoder):
    schema = record("Chain", x="int", nothings=array(record("Empty")), next=["null", "Chain"])

    def chain(links, nothings=1):
        return long(1) + long(nothings) + long(0) + (long(1) + long(1) + long(0)) * links + long(0)

    messages = [
        chain(MAX_DEPTH),
        chain(MAX_DEPTH + 1),
        chain(0, MAX_ITEMS),
        chain(0, MAX_ITEMS + 1),
        chain(0, 2**63 - 1),
    ]
    decoded = decoder(schema, "x").decode(messages)
    assert decoded.batch.origin.tolist() == [0, 2]
    assert ["nests" in reject.detail for reject in decoded.rejects] == [True, False, False]
    assert f"{MAX_ITEMS:,}" in decoded.rejects[2].detail


def test_batch_event_columns_may_come_in_several_blocks():
    def column(kind, first, *rest):
        block = b"".join(bare(kind, value) for value in rest)
        return long(1) + bare(kind, first) + long(-len(rest)) + long(len(block)) + block + long(0)

    prefix = single_object(BATCH, {"features": {}})[:10]
    features = long(1) + bare("string", "x") + column("double", 1, 2, 3) + long(0)
    others = long(1) + column("long", NOW, -5, 0) + long(1) + column("string", "a", "", "é") + long(0)
    decoded = Topic(Fields(("x",), "t", "k"), "avro").decode([prefix + features + others])
    assert tuples(decoded) == [(1, NOW, "a"), (2, -5, ""), (3, 0, "é")]
