"""Messages written without the code under test, and ways to look at what it makes of them."""

import json
from io import BytesIO
from pathlib import Path

import fastavro
from avro.schema import parse as apache_parse

from gridmedian.ingest.messages.decoder import Decoder, Encoding
from gridmedian.ingest.schema import Schema

SCHEMAS = Path(__file__).parents[2] / "schemas"
EVENT, BATCH, SCORE = (json.loads((SCHEMAS / f"{name}.avsc").read_text()) for name in ("event", "batch", "score"))
NOW = 1_714_564_800_000


def record(name, /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def array(items):
    return {"type": "array", "items": items}


def logical(name, base="long", /, **attributes):
    return {"type": base, "logicalType": name, **attributes}


def bare(schema, datum):
    fastavro.schemaless_writer(stream := BytesIO(), schema, datum)
    return stream.getvalue()


def long(number):
    return bare("long", number)


def confluent(schema_id, schema, datum):
    return b"\0" + schema_id.to_bytes(4) + bare(schema, datum)


def single_object(schema, datum):
    # Apache's Python library wrongly keeps the braces of a logical type in the canonical form.
    plain = json.loads(json.dumps(schema), object_hook=lambda n: n["type"] if "logicalType" in n else n)
    return b"\xc3\x01" + apache_parse(json.dumps(plain)).fingerprint() + bare(schema, datum)


def as_json(datum):
    return json.dumps(datum).encode()


def tuples(decoded):
    """Each as (features..., time, key, weight), leaving out the columns that the batch lacks."""
    batch = decoded.batch
    keys = None if batch.key is None else [batch.keys[code] for code in batch.key]
    columns = [column for column in (batch.time, keys, batch.weight) if column is not None]
    return [(*point, *rest) for point, *rest in zip(batch.points.tolist(), *columns, strict=True)]


def reasons(decoded):
    return [(reject.origin, reject.reason) for reject in decoded.rejects]


class Topic:
    """A decoder that takes each call's messages for all there are, so that it never waits for more."""

    def __init__(self, fields, format, schema=None, registry=None, names=None, message=None):
        self.decoder = Decoder(fields, Encoding(format, schema, registry, message), names and Schema(names))

    def decode(self, values, headers=None):
        return self.decoder.decode(values, headers, at_end=True)
