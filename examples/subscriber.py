"""Print gridmedian's centers as they come, with confluent-kafka and fastavro alone.

python examples/subscriber.py 127.0.0.1:9092 gridmedian-centers
"""

import io
import json
import sys
from contextlib import closing, suppress
from pathlib import Path

from confluent_kafka import Consumer
from fastavro import parse_schema, schemaless_reader
from fastavro.schema import fingerprint, to_parsing_canonical_form

brokers, topic = sys.argv[1:]
folder = Path(__file__).parents[1] / "schemas"
schema = parse_schema(json.loads((folder / "result.avsc").read_bytes()))
# Avro's single-object encoding starts with the fingerprint of the schema, which may be an earlier release's.
# With --registry, use Confluent's AvroDeserializer instead.
writers = {}
for path in folder.rglob("result.avsc"):
    writer = parse_schema(json.loads(path.read_bytes()))
    writers[b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(writer), "CRC-64-AVRO"))] = writer
settings = {
    "bootstrap.servers": brokers,
    "group.id": f"{topic}-example",
    "auto.offset.reset": "earliest",
    # Without this, results of aborted transactions show up as duplicates.
    "isolation.level": "read_committed",
}

with closing(Consumer(settings)) as consumer, suppress(KeyboardInterrupt):
    consumer.subscribe([topic])
    while True:
        if (message := consumer.poll(0.2)) is None:
            continue
        if error := message.error():
            sys.exit(error.str())
        prefix, body = message.value()[:10], message.value()[10:]
        if prefix not in writers:
            sys.exit("This is not a result in single-object Avro.")
        result = schemaless_reader(io.BytesIO(body), writers[prefix], schema)
        if result["final"]:
            centers = [{name: center[name] for name in ("id", "share", "position")} for center in result["centers"]]
            print(json.dumps({"window_end": result["window_end"], "centers": centers}), flush=True)
