"""How an output message says which schema wrote it."""

from gridmedian.ingest.messages.avro.schemas import own_schema
from gridmedian.ingest.messages.framing import CONFLUENT_MARKER
from gridmedian.ingest.messages.registry import Registry


def output_prefix(schema_name: str, topic: str, registry: Registry | None) -> bytes:
    """What goes before each Avro body. With a registry, this registers the schema."""
    schema = own_schema(schema_name)
    return confluent_prefix(schema.text, topic, registry) if registry else schema.single_object_prefix


def confluent_prefix(schema_text: str, topic: str, registry: Registry) -> bytes:
    return CONFLUENT_MARKER + registry.register(f"{topic}-value", schema_text).to_bytes(4)
