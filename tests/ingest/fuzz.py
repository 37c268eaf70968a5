"""Random schemas, records and damage, read by the Decoder and by fastavro or json.

python -m tests.ingest.fuzz FIRST_SEED COUNT
"""

import json
import math
import random
import re
import sys
import tempfile
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from io import BytesIO
from itertools import count
from pathlib import Path

import fastavro

from gridmedian.batch import MAX_KEY_BYTES, Fields, Reason
from gridmedian.errors import SettingsError
from tests.ingest.messages import BATCH, EVENT, Topic, array, as_json, bare, long, record, tuples

NAMES = ["a", "b", "a_name_of_several_words", "a_name_of_several_wordz"]
PRIMITIVES = ["null", "boolean", "int", "long", "float", "double", "double", "bytes", "string"]
EXTREMES = [long(n) for n in (-1, -2, 2**22, 2**31, 2**62, -(2**62), 2**63 - 1, -(2**63))] + [b"\xff" * 12]
UNREADABLE = object()


def random_type(rng, depth, numbers, enclosing, in_union=False):
    choice = rng.choice(["primitive"] * 4 + ["enum", "fixed"] + ["record", "array", "map", "union"] * (depth < 4))
    name = f"Named{next(numbers)}"
    if choice == "record":
        return random_record(rng, depth, numbers, enclosing)
    if choice in ("array", "map"):
        inner = random_type(rng, depth + 1, numbers, enclosing)
        return array(inner) if choice == "array" else {"type": "map", "values": inner}
    if choice == "union" and not in_union:
        branches = ["null"] * (rng.random() < 0.8)
        branches += [random_type(rng, depth + 1, numbers, enclosing, True) for _ in range(rng.randint(1, 3))]
        if rng.random() < 0.2:
            branches += ["null", rng.choice(enclosing)]
        distinct = {b if isinstance(b, str) else b.get("name", b["type"]): b for b in branches}
        return rng.sample(list(distinct.values()), len(distinct))
    if choice == "enum":
        return {"type": "enum", "name": name, "symbols": ["RED", "GREEN", "BLUE"]}
    if choice == "fixed":
        return {"type": "fixed", "name": name, "size": rng.randint(1, 5)}
    return rng.choice(PRIMITIVES)


def random_record(rng, depth, numbers, enclosing):
    name = f"Record{next(numbers)}"
    names = rng.sample(NAMES, rng.randint(0 if depth else 2, 4))
    return record(name, **{n: random_type(rng, depth + 1, numbers, [*enclosing, name]) for n in names})


def random_body(rng, node, named, depth=0):
    """Written by hand, to use what fastavro never writes: several blocks, sized blocks, repeated map keys."""
    node = named.get(node, {"type": node}) if isinstance(node, str) else node
    if isinstance(node, list):
        index = node.index("null") if depth > 5 and "null" in node else rng.randrange(len(node))
        return long(index) + random_body(rng, node[index], named, depth)
    kind = node["type"]
    if kind == "record":
        return b"".join(random_body(rng, field["type"], named, depth + 1) for field in node["fields"])
    if kind in ("array", "map"):
        body = b""
        for _ in range(rng.choice([0, 1, 1, 2]) if depth < 6 else 0):
            size, block = rng.randint(1, 3), b""
            for _ in range(size):
                block += bare("string", rng.choice([*NAMES, "", "é"])) if kind == "map" else b""
                block += random_body(rng, node.get("items") or node["values"], named, depth + 1)
            body += (long(size) if rng.random() < 0.7 else long(-size) + long(len(block))) + block
        return body + long(0)
    if kind in ("enum", "fixed"):
        return long(rng.randrange(3)) if kind == "enum" else rng.randbytes(node["size"])
    return bare(kind, random_scalar(rng, kind))


def random_scalar(rng, kind):
    bits = rng.randint(1, 31 if kind == "int" else 63)
    number, text = rng.randrange(-(2**bits), 2**bits), rng.choice(["", "7", "é☃", "x" * rng.randrange(300)])
    scalars = {"boolean": number > 0, "int": number, "long": number, "string": text, "bytes": text.encode()}
    return rng.gauss(0, 1e3) if kind in ("float", "double") else scalars.get(kind)


def damage(rng, body):
    place = rng.randint(0, len(body))
    middle = rng.choice([b"", rng.randbytes(1), rng.randbytes(3), bytes([rng.randrange(8)]), rng.choice(EXTREMES)])
    return body[:place] + middle + rng.choice([b"", body[place:], body[place + 1 :], body[place + 1 :]])


def leaves(datum, path=""):
    """Every value by its path."""
    if isinstance(datum, dict):
        for name, value in datum.items():
            yield from leaves(value, f"{path}.{name}")
    elif isinstance(datum, list):
        for index, value in enumerate(datum[:50]):
            yield from leaves(value, f"{path}[{index}]")
    yield path[1:], datum


def expected_number(value):
    """NaN if it is missing, and None if it is no number."""
    if value is None or value == "":
        return math.nan
    is_number = type(value) in (int, float, bool) or (isinstance(value, str) and value.isascii() and value.isdigit())
    return float(value) if is_number else None


def expected_tuple(datum, fields):
    """What the documentation says, or None for a reject."""
    found = dict(leaves(datum))
    point = tuple(expected_number(found.get(name)) for name in fields.features)
    if None in point or (not fields.allow_missing and any(map(math.isnan, point))):
        return None
    if fields.key is None:
        return point
    key = found.get(fields.key)
    if type(key) is float and abs(key) < 2**53:
        key = int(key) if key.is_integer() else repr(key)
    text = json.dumps(key) if type(key) in (bool, int) else key
    if not isinstance(text, str) or any("\ud800" <= letter <= "\udfff" for letter in text):
        return None
    return (*point, unicodedata.normalize("NFC", text)) if len(text.encode()) <= MAX_KEY_BYTES else None


def random_fields(rng, data):
    found = [(path, value) for datum in data for path, value in leaves(datum) if path]
    numeric = sorted({path for path, value in found if type(value) in (int, float)})
    if not numeric:
        return None
    features = tuple(rng.sample(numeric, rng.randint(1, min(3, len(numeric)))))
    return Fields(features, key=rng.choice([None, rng.choice(found)[0]]), allow_missing=rng.random() < 0.5)


def read_avro(schema, body):
    stream = BytesIO(body)
    try:
        datum = fastavro.schemaless_reader(stream, schema, handle_unicode_errors="surrogateescape")
    except Exception:
        return UNREADABLE
    return datum if stream.tell() == len(body) else UNREADABLE


def outcomes(decoder, messages):
    """Each message's tuple or reject. Alone, a message ends the buffer, where a stray read would be caught."""
    together = decoder.decode(messages)
    found = dict(zip(together.batch.origin.tolist(), tuples(together), strict=True))
    found |= {reject.origin: reject for reject in together.rejects}
    assert len(together.batch) + len(together.rejects) == len(found) == len(messages)
    for index, message in enumerate(messages):
        alone = decoder.decode([message])
        assert repr(tuples(alone) or [alone.rejects[0]._replace(origin=index)]) == repr([found[index]])
    return [found[index] for index in range(len(messages))]


def agree(outcome, datum, fields):
    assert datum is not UNREADABLE
    expected = expected_tuple(datum, fields)
    assert hasattr(outcome, "reason") if expected is None else repr(outcome) == repr(expected), (outcome, datum)
    return expected is not None


def is_unread(outcome):
    return getattr(outcome, "reason", None) in (Reason.UNDECODABLE, Reason.TOO_LARGE)


def fuzz_avro(rng, folder):
    """Returns how many tuples agreed."""
    schema, named = random_record(rng, 0, count(), []), {}
    parsed = fastavro.parse_schema(schema, named)
    sound = [random_body(rng, parsed, named) for _ in range(12)]
    if not (fields := random_fields(rng, [read_avro(parsed, body) for body in sound])):
        return 0
    (folder / "fuzz.avsc").write_text(json.dumps(schema))
    try:
        decoder = Topic(fields, "avro", folder / "fuzz.avsc", names=fields.features)
    except SettingsError:
        only_key = Fields((), key=fields.key)
        assert not any(expected_tuple(read_avro(parsed, body), only_key) for body in sound)
        return 0
    messages = sound + [damage(rng, rng.choice(sound)) for _ in range(40)]
    agreed = 0
    for message, outcome in zip(messages, outcomes(decoder, messages), strict=True):
        if not is_unread(outcome):
            agreed += agree(outcome, read_avro(parsed, message), fields)
        else:
            assert message not in sound, outcome
            # fastavro is laxer: it takes negative indices, overlong numbers and any byte for a boolean.
            if "too soon" in outcome.detail or "trailing" in outcome.detail:
                assert read_avro(parsed, message) is UNREADABLE, (outcome, message)
    return agreed


def fuzz_batch_events(rng):
    fields, size = Fields(("x", "y"), "t", "k", "w"), rng.randint(1, 5)
    columns = {
        "features": {name: [rng.random() for _ in range(size)] for name in ("y", "z", "x")},
        "time": [rng.randrange(2**41) for _ in range(size)],
        "key": [random_scalar(rng, "string") for _ in range(size)],
        "weight": [rng.random() for _ in range(size)],
    }
    plain = fastavro.parse_schema(json.loads(json.dumps(BATCH).replace("logicalType", "doc")))
    decoder = Topic(fields, "avro", Path(__file__).parents[2] / "schemas" / "batch.avsc", names=("x", "y"))
    for message in [damage(rng, bare(plain, columns)) for _ in range(30)]:
        decoded = decoder.decode([message])
        assert len(decoded.batch) or decoded.rejects
        if len(decoded.batch):
            read = read_avro(plain, message)
            rows = list(
                zip(*(read["features"][n] for n in "xy"), read["time"], read["key"], read["weight"], strict=True)
            )
            assert len(decoded.batch) + len(decoded.rejects) == len(rows)
            ours = [(x, y, int(time), key, float(weight)) for x, y, time, key, weight in tuples(decoded)]
            assert repr(ours) == repr([rows[item] for item in decoded.batch.item])
    event = bare(EVENT, {"features": {"x": 1, "y": 2}, "time": 5, "key": "k", "weight": 1})
    outcomes(Topic(fields, "avro", names=("x", "y")), [damage(rng, event) for _ in range(10)])


def random_json(rng, depth):
    if depth == 0 or (depth < 3 and rng.random() < 0.3):
        return {name: random_json(rng, depth + 1) for name in rng.sample(NAMES, rng.randint(1, 4))}
    scalars = [random_scalar(rng, rng.choice([*PRIMITIVES[:-2], "string"])) for _ in range(rng.randint(1, 20))]
    return scalars if rng.random() < 0.2 else scalars[0]


def fuzz_json(rng):
    data = [random_json(rng, 0) for _ in range(30)]
    if not (fields := random_fields(rng, data[:2])):
        return 0
    sound = [json.dumps(datum, ensure_ascii=rng.random() < 0.5).encode() for datum in data]
    messages = sound + [damage(rng, rng.choice(sound)) for _ in range(20)]
    agreed = 0
    decoder = Topic(fields, "json", names=fields.features)
    for message, outcome in zip(messages, outcomes(decoder, messages), strict=True):
        if message in sound:
            assert not is_unread(outcome)
            agreed += agree(outcome, json.loads(message), fields)
        elif not hasattr(outcome, "reason"):
            agreed += agree(outcome, json.loads(message.decode(errors="surrogateescape"), strict=False), fields)
    return agreed


def fuzz_texts(rng, count):
    """Damaged times and numbers. What Python's own parsers take of them must have the same value here."""
    times = [
        damage_text(rng, rng.choice(["2024-05-01T14:00:00.25+02:00", "1/31/24 5:24 PM", "2024-05-01"]))
        for _ in range(count)
    ]
    numbers = [damage_text(rng, repr(round(rng.gauss(0, 1e4), rng.randrange(20)))) for _ in range(count)]
    agreed = 0
    for fields, texts in ((Fields(("x",), "t"), times), (Fields(("t",), decimal="."), numbers)):
        batch = (
            Topic(fields, "json").decode([as_json({"x": 0, "t": text}) for text in ["2020-01-01"] * 3 + texts]).batch
        )
        for row, origin in enumerate(batch.origin.tolist()):
            with suppress(ValueError):
                text = texts[origin - 3] if origin >= 3 else "none"
                if not fields.time:
                    assert batch.points[row, 0] == float(text), text
                elif re.fullmatch(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d+)?([-+]\d\d:\d\d)?)?", text):
                    moment = datetime.fromisoformat(text)
                    since = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
                    assert batch.time[row] == since // timedelta(milliseconds=1), text
                agreed += 1
    return agreed


def damage_text(rng, text):
    place = rng.randint(0, len(text))
    return text[:place] + rng.choice(["", *"0123456789-+:., TZe["]) + rng.choice(["", text[place:], text[place + 1 :]])


def main(first, seeds):
    agreed = {"avro": 0, "json": 0, "texts": fuzz_texts(random.Random(first), 20 * seeds)}
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + seeds):
            try:
                agreed["avro"] += fuzz_avro(random.Random(seed), Path(folder))
                if seed % 4 == 0:
                    agreed["json"] += fuzz_json(random.Random(seed))
                    fuzz_batch_events(random.Random(seed))
            except Exception as error:
                error.add_note(f"seed {seed}")
                raise
    print(json.dumps(agreed))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
