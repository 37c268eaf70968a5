"""Kafka messages to a batch of tuples."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

from gridmedian.batch import MAX_FEATURES, Decoded, Fields
from gridmedian.errors import SettingsError
from gridmedian.ingest.layout import Layout, plain_features
from gridmedian.ingest.messages.avro.parser import AvroParser
from gridmedian.ingest.messages.framing import Headers, Values
from gridmedian.ingest.messages.json_parser import JsonParser
from gridmedian.ingest.messages.registry import Registry
from gridmedian.ingest.reader import Reader
from gridmedian.ingest.schema import LEAD, Patience, Schema
from gridmedian.ingest.table import Table


class Parser(Protocol):
    def parse(self, values: Values, headers: Headers | None) -> Table: ...


class Encoding(NamedTuple):
    format: str
    schema_file: Path | None = None
    registry: Registry | None = None
    message: str | None = None
    """Which of a Protobuf schema's."""

    def parser(self, layout: Layout) -> Parser:
        if self.format == "avro":
            return AvroParser(layout, self.schema_file, self.registry)
        if self.format == "protobuf":
            from gridmedian.ingest.messages.protobuf.parser import ProtobufParser  # Slow to import.

            return ProtobufParser(layout, self.schema_file, self.message, self.registry)
        if self.format != "json":
            raise SettingsError(f"the format is avro, json or protobuf, not {self.format!r}")
        if self.schema_file:
            raise SettingsError("JSON has no --schema: leave it out, or use --format avro or protobuf")
        return JsonParser(layout, self.registry is not None)


class Decoder:
    """Reads `fields` from the messages of one stream. `lead` is how many records it may wait for to settle them."""

    def __init__(self, fields: Fields, encoding: Encoding, schema: Schema | None = None, lead: int = LEAD) -> None:
        if not 1 <= len(fields.features) <= MAX_FEATURES:
            raise SettingsError(f"name 1 to {MAX_FEATURES} fields to cluster, with --features or --geo")
        fields = replace(fields, features=plain_features(fields.features))
        self._encoding, self._parsers = encoding, dict[tuple[int, ...], Parser]()
        self.reader = Reader(fields, Patience((lead,), asks_once=True), schema, is_typed=encoding.format != "json")
        self._parser(self.reader.layout)  # refuses a schema that does not fit

    def decode(
        self,
        values: Values,
        headers: Headers | None = None,
        complete: Callable[[Table, Layout], Table] = lambda table, _: table,
        at_end: bool = False,
    ) -> Decoded:
        """`headers(i)` gives the Kafka headers of `values[i]`, and `complete` adds what else only Kafka knows.

        After UnavailableError, call again. After UnsettledError, do so with more messages.
        """
        return self.reader.read(lambda layout: complete(self._parser(layout).parse(values, headers), layout), at_end)

    def _parser(self, layout: Layout) -> Parser:
        if layout.widths not in self._parsers:
            self._parsers[layout.widths] = self._encoding.parser(layout.in_value())
        return self._parsers[layout.widths]
