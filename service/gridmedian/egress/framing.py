"""How an output message says which schema wrote it."""

from gridmedian.ingest.messages.avro.schemas import own_schema
from gridmedian.ingest.messages.framing import CONFLUENT_MARKER
from gridmedian.ingest.messages.registry import Registry


def output_prefix(schema_name: str, topic: str, registry: Registry | None) -> bytes:
    """What goes before each Avro body. With a registry, this registers the schema."""
    schema = own_schema(schema_name)
    if registry is None:
        return schema.single_object_prefix
    return CONFLUENT_MARKER + registry.register(f"{topic}-value", schema.text).to_bytes(4)
