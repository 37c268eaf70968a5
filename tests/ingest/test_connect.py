"""Topics that Kafka Connect and Debezium write, in the forms that their converters give them."""

import base64
import json

import pytest

from gridmedian.batch import Fields
from tests.ingest.messages import NOW, Topic, array, as_json, bare, logical, record, tuples

DAY = NOW - 12 * 3_600_000
DECIMAL = "org.apache.kafka.connect.data.Decimal"
TIMES = {
    "io.debezium.time.Date": (DAY // 86_400_000, DAY),
    "io.debezium.time.Timestamp": (NOW, NOW),
    "io.debezium.time.MicroTimestamp": (NOW * 1000 + 7, NOW),
    "io.debezium.time.NanoTimestamp": (NOW * 10**6 + 7, NOW),
    "org.apache.kafka.connect.data.Date": (-3, -3 * 86_400_000),
    "org.apache.kafka.connect.data.Timestamp": (5, 5),
}
KW, VARIABLE = (-1234).to_bytes(2, signed=True), {"scale": 1, "value": (130).to_bytes(2)}


def changes(row):
    source = {"connector": "postgresql"}
    return [
        {"before": None, "after": row, "source": source, "op": "r"},
        {"before": row, "after": None, "source": source, "op": "d"},
        {"before": None, "after": None, "source": source, "op": "t"},
        {"before": row, "after": row, "source": source, "op": "u"},
    ]


def in_avro(name, schema_file):
    kw = logical("decimal", "bytes", precision=64, scale=2) | {
        "connect.name": DECIMAL,
        "connect.parameters": {"scale": "2"},
    }
    variable = record("VariableScaleDecimal", scale="int", value="bytes")
    unused = logical("decimal", "bytes", precision=64, scale=127)
    value = record(
        "Value", t=["null", {"type": "long", "connect.name": name}], kw=kw, amps=["null", variable], spare=unused
    )
    envelope = record(
        "Envelope",
        before=["null", value],
        after=["null", "Value"],
        source=record("Source", connector="string"),
        op="string",
    )
    plain = json.loads(json.dumps(envelope).replace("logicalType", "doc"))
    row = {"t": TIMES[name][0], "kw": KW, "amps": VARIABLE, "spare": b"\1"}
    return [bare(plain, change) for change in changes(row)], ("avro", schema_file(json.dumps(envelope)))


def in_json(name, _):
    columns = [
        {"field": "t", "type": "int64", "name": name},
        {"field": "kw", "type": "bytes", "name": DECIMAL, "parameters": {"scale": "2"}},
    ]
    schema = {
        "type": "struct",
        "fields": [{"field": side, "type": "struct", "fields": columns} for side in ("before", "after")],
    }
    text = {"kw": base64.b64encode(KW).decode(), "amps": VARIABLE | {"value": "AII="}}
    return [as_json({"schema": schema, "payload": change}) for change in changes({"t": TIMES[name][0], **text})], (
        "json",
    )


@pytest.mark.parametrize("prefix", ["", "after."])
@pytest.mark.parametrize("name", TIMES)
@pytest.mark.parametrize("write", [in_avro, in_json])
def test_declared_types_decide_and_deletes_are_counted(write, name, prefix, schema_file):
    messages, encoding = write(name, schema_file)
    fields = Fields((f"{prefix}kw", f"{prefix}amps"), f"{prefix}t", time_unit="s", allow_missing=True)
    decoded = Topic(fields, *encoding).decode([*messages, None])
    assert tuples(decoded) == [(-12.34, 13, TIMES[name][1])] * 2
    assert (decoded.deletes, decoded.tombstones, decoded.rejects) == (2, 1, [])


def test_change_events_with_no_schema_or_flattened(schema_file):
    decoded = Topic(Fields(("kw",), "t"), "json").decode([*map(as_json, changes({"kw": 2, "t": NOW * 1000}) * 2)])
    assert (tuples(decoded), decoded.deletes) == ([(2, NOW)] * 4, 4)
    flat, rows = (
        record("Flat", kw="double", __deleted="string"),
        [{"kw": 1, "__deleted": mark} for mark in ("false", "true")],
    )
    for messages, encoding in (
        ([bare(flat, row) for row in rows], ("avro", schema_file(json.dumps(flat)))),
        ([as_json(row) for row in rows], ("json",)),
        ([as_json({"schema": None, "payload": row}) for row in rows], ("json",)),
    ):
        decoded = Topic(Fields(("kw",)), *encoding).decode(messages)
        assert (tuples(decoded), decoded.deletes) == ([(1,)], 1)


def test_ordinary_fields_with_an_envelopes_names_stay_ordinary():
    messages = [{"x": 1, "op": "d", "payload": "text", "schema": 2, "after": [3]}, {"op": "d"}]
    decoded = Topic(Fields(("x", "schema"), key="op"), "json").decode([*map(as_json, messages)])
    assert (tuples(decoded), decoded.deletes, len(decoded.rejects)) == ([(1, 2, "d")], 0, 1)


def test_an_index_may_stand_anywhere_in_a_path(schema_file):
    schema, datum = (
        record("Up", gateways=array(record("G", rssi="int", at=array("double")))),
        {"gateways": [{"rssi": -70, "at": []}, {"rssi": -80, "at": [1, 2]}]},
    )
    fields = Fields(("gateways[0].rssi", "gateways[1].at"))
    assert tuples(Topic(fields, "avro", schema_file(json.dumps(schema))).decode([bare(schema, datum)])) == [(-70, 1, 2)]
    assert tuples(Topic(fields, "json").decode([as_json(datum)])) == [(-70, 1, 2)]
