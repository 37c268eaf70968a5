"""JSON Lines and GeoJSON, through the parser of JSON messages, so that a topic and its dump read alike."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import msgspec
import numpy as np

from gridmedian.arrays import Ints
from gridmedian.batch import Fields
from gridmedian.errors import InputError
from gridmedian.ingest.files.columns import MAX_COLUMNS, Columns
from gridmedian.ingest.files.sample import SAMPLE_ROWS, is_one_width, spells_number
from gridmedian.ingest.files.source import Block
from gridmedian.ingest.layout import POINT_NAMES, Layout
from gridmedian.ingest.messages.json_parser import JsonParser
from gridmedian.ingest.reader import wanted
from gridmedian.ingest.table import Table

MAX_DOCUMENT_CHARACTERS = 2**28
GEOMETRY = "geometry"
_ENVELOPES = ("payload.", "after.", "payload.after.", "properties.")
_MAX_PATH_STEPS = 32
_CHUNK_RECORDS = 2**15


class Lines(NamedTuple):
    texts: list[Any]
    origin: Ints
    last: bool
    done: float | None

    def followed_by(self, other: "Lines") -> "Lines":
        return other._replace(texts=self.texts + other.texts, origin=np.concatenate((self.origin, other.origin)))


class _Collection(msgspec.Struct):
    features: list[msgspec.Raw]


class JsonFile:
    usual_mark, leftover, total_line = ".", None, None

    def __init__(self, head: Lines, chunks: Iterator[Lines], fields: Fields) -> None:
        self.chunks, self._parsers = chain([head], chunks), dict[tuple[int, ...], JsonParser]()
        if not head.texts:
            raise InputError("it is empty")
        sample = head.texts[:SAMPLE_ROWS]
        is_one_array = 2 * sum(text.endswith(b",") for text in sample) >= len(sample)
        if sample[0] in (b"[", b"{") or is_one_array or not _records(sample):
            fix = "`jq -c '.[]'` makes that of an array" if head.texts[0][:1] == b"[" else "`jq -c .` undoes indenting"
            raise InputError(
                f"line {head.origin[0]}: {head.texts[0].decode()[:60]!r} is not a whole JSON object. "
                f"JSON Lines has one on each line, and {fix}"
            )
        try:
            self._choose(sample, fields)
        except InputError:
            try:
                self._choose(head.texts, fields)  # A field may be absent at first.
            except InputError:
                if head.last or not fields.features or len(head.texts) < SAMPLE_ROWS:
                    raise

    def _choose(self, texts: list[Any], fields: Fields) -> None:
        self._columns = Columns(list(leaves := _leaves_of(texts)), _ENVELOPES)
        if fields.where and not fields.features:
            layout = Layout(Fields((), where=fields.where))
            rows = wanted(JsonParser(layout, False, self._spell).parse(texts), layout)[0].origin
            leaves = {name: list[Any]() for name in leaves} | _leaves_of([texts[row] for row in rows.tolist()])
        # Numbers in quotes are often codes, so by default they count only where there are no others.
        found = [
            [p for p, own in enumerate(leaves.values()) if p < MAX_COLUMNS and _are_numbers(own, quoted)]
            for quoted in (False, True)
        ]
        used = {self._columns.place(slot.path) for slot in Layout(replace(fields, features=())).slots}
        self.fields = self._columns.choose(fields, found[0] if set(found[0]) - used else found[1])
        self._columns.require(self.fields)

    def _spell(self, path: str) -> str:
        return self._columns.spelling(path) or path

    def parse(self, lines: Lines, layout: Layout, mark: str | None) -> Table:
        if layout.widths not in self._parsers:
            self._parsers[layout.widths] = JsonParser(layout, False, self._spell)
        table = self._parsers[layout.widths].parse(lines.texts)
        list_fields, table.origin = table.list_fields, lines.origin[table.origin]
        table.rejects = [reject._replace(origin=int(lines.origin[reject.origin])) for reject in table.rejects]
        if list_fields:
            table.list_fields = lambda line: list_fields(int(lines.origin.searchsorted(line)))
        return table


def lines_of(block: Block) -> Lines:
    """Without the empty ones."""
    texts = list(map(bytes.strip, block.data.split(b"\n")))
    filled = np.flatnonzero(np.fromiter(map(bool, texts), np.bool_, len(texts)))
    return Lines(list(filter(None, texts)), block.first_line + filled, block.last, block.done)


def open_geojson(text: Iterable[str], fields: Fields) -> JsonFile:
    """A FeatureCollection, as if each of its features were a line. By default its points are clustered."""
    pieces, size = [], 0
    for piece in text:
        pieces.append(piece)
        if (size := size + len(piece)) > MAX_DOCUMENT_CHARACTERS:
            raise InputError(f"GeoJSON is limited to {MAX_DOCUMENT_CHARACTERS:,} characters; JSON Lines is not")
    try:
        features = msgspec.json.decode("".join(pieces), type=_Collection).features
    except (ValueError, RecursionError) as error:
        raise InputError(f"not a GeoJSON FeatureCollection: {error!s:.200}") from None

    def chunk(start: int) -> Lines:
        own = list(map(bytes, features[start : start + _CHUNK_RECORDS]))
        end = start + len(own)
        return Lines(own, np.arange(start + 1, end + 1), end == len(features), end / max(len(features), 1))

    fields = fields if fields.features else replace(fields, features=POINT_NAMES, point=GEOMETRY)
    return JsonFile(chunk(0), map(chunk, range(_CHUNK_RECORDS, len(features), _CHUNK_RECORDS)), fields)


def _records(texts: list[Any]) -> list[dict[str, Any]]:
    records = []
    for text in texts:
        with suppress(ValueError, RecursionError):
            value = json.loads(text)
            records += [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, dict)]
    return records


def _leaves_of(texts: list[Any]) -> dict[str, list[Any]]:
    return dict(islice(_leaves(_records(texts), "", 0), MAX_COLUMNS))


def _leaves(values: list[Any], path: str, depth: int) -> Iterator[tuple[str, list[Any]]]:
    """Each path that ends in plain values or arrays, and those."""
    values = [value for value in values if value is not None]
    objects = [value for value in values if isinstance(value, dict) and not (depth and _is_decimal(value))]
    if 2 * len(objects) > len(values) and depth < _MAX_PATH_STEPS:
        members = defaultdict(list)
        for name, member in chain.from_iterable(value.items() for value in objects):
            members[name.encode(errors="replace").decode()].append(member)
        for name, found in members.items():
            yield from _leaves(found, f"{path}.{name}" if depth else name, depth + 1)
    elif depth:
        yield path, values[:SAMPLE_ROWS]


def _is_decimal(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"scale", "value"} and isinstance(value["value"], str)


def _are_numbers(values: list[Any], quoted: bool) -> bool:
    items = [item for value in values for item in (value if isinstance(value, list) else [value]) if item is not None]
    numbers = (
        type(item) in (int, float)
        or _is_decimal(item)
        or (quoted and isinstance(item, str) and spells_number(item[:400]))
        for item in items
    )
    lengths = [len(value) for value in values if isinstance(value, list)]
    return bool(items) and is_one_width(lengths) and 2 * sum(numbers) >= len(items)
