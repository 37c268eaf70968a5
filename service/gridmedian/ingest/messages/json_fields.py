"""The wanted fields of JSON records. msgspec builds objects of just those, and each is then picked for all at once."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice, repeat, zip_longest
from operator import attrgetter, is_not
from typing import Any

import msgspec

from gridmedian.errors import SettingsError
from gridmedian.ingest.messages import connect
from gridmedian.ingest.messages.connect import Route
from gridmedian.ingest.objects import any_column_of, plain_column_of, plain_columns_of
from gridmedian.ingest.table import ABSENT, Column

SCHEMA, PAYLOAD = "schema", "payload"
_NO_SCHEMA = msgspec.Raw(b"null")


@dataclass
class Node:
    """A place in a record, with those below it that are wanted."""

    members: dict[str, "Node"] = field(default_factory=dict)
    element: "Node | None" = None
    elements: int = 0
    is_end: bool = False
    is_exact: bool = False
    """Integers stay integers, as times and keys need."""

    def want(self, route: Route, is_exact: bool = False) -> None:
        if not route:
            self.is_end, self.is_exact = True, self.is_exact or is_exact
        elif isinstance(route[0], str):
            self.members.setdefault(route[0], Node()).want(route[1:], is_exact)
        else:
            self.element, self.elements = self.element or Node(), max(self.elements, route[0] + 1)
            self.element.want(route[1:], is_exact)

    def at(self, route: Route) -> "Node":
        below = self if not route else self.members[route[0]] if isinstance(route[0], str) else self.element
        assert below is not None
        return below.at(route[1:]) if route else below

    def struct(self, **more: Any) -> Any:
        annotations = {name: node.annotation() for name, node in self.members.items()}
        return struct_type(tuple((more | annotations).items()))

    def annotation(self) -> Any:
        """Takes any value, so that a wrong one costs only what it is used for."""
        scalar: Any = (int | float if self.is_exact else float) | str | bool | None
        element: Any = self.element.annotation() if self.element else msgspec.Raw
        return scalar | list[element] | (self.struct(scale=Any, value=Any) if self.is_end else self.struct())


def attribute_of(name: str) -> str:
    return f"field_{name.encode().hex()}"


@cache
def struct_type(annotations: tuple[tuple[str, Any], ...]) -> type[msgspec.Struct]:
    """The names need not be identifiers. A field that is absent is None."""
    for name, _ in annotations:
        if re.search(r'["\\\x00-\x1f]', name):
            raise SettingsError(f"a JSON field's name cannot have a quote, backslash or control code: {name!r}")
    fields = [(attribute_of(name), annotation, None) for name, annotation in annotations]
    return msgspec.defstruct("Record", fields, rename={attribute_of(name): name for name, _ in annotations}, gc=False)


class Records:
    def __init__(self, root: Node, records: list[Any]) -> None:
        self._root, self._count = root, len(records)
        self._values: dict[Route, Sequence[Any] | None] = {(): records}
        self._rows_by_schema: dict[bytes, list[int]] | None = None
        is_flat = not any(node.members or node.element for node in root.members.values())
        columns = plain_columns_of(records) if is_flat and records else None
        self._flat = dict(zip(root.members, columns, strict=True)) if columns else {}

    def column(self, routes: Iterable[Route], is_time: bool = False) -> Column:
        """In each record, the value at the first route that has one."""
        if self._flat:
            return self._flat[str(next(iter(routes))[0])]
        values: Sequence[Any] | None = None
        column = None
        for route in routes:
            if (found := self.at(route)) is None:
                continue
            found = self._as_declared(route, found, is_time) if route[0] == PAYLOAD else found
            values = [own if old is None else old for old, own in zip(values, found, strict=True)] if values else found
            column = plain_column_of(values) or any_column_of(list(map(_decimal_or_same, values)))
            if ABSENT not in column.kinds_held():
                break
        return column or Column.absent(self._count)

    def at(self, route: Route) -> Sequence[Any] | None:
        """None if no record has it."""
        if route not in self._values:
            parents, step = self.at(route[:-1]), route[-1]
            if parents is None:
                return None
            if isinstance(step, int):
                self._spread(route[:-1], parents)
            elif len(route) == 1:
                self._note(route, list(map(attrgetter(attribute_of(step)), parents)))
            else:
                self._note(route, list(map(getattr, parents, repeat(attribute_of(step)), repeat(None))))
        return self._values.setdefault(route, None)

    def _note(self, route: Route, values: Sequence[Any]) -> None:
        self._values[route] = values if any(map(is_not, values, repeat(None))) else None

    def _spread(self, route: Route, parents: Sequence[Any]) -> None:
        count, arrays = self._root.at(route).elements, [value if type(value) is list else () for value in parents]
        self._values |= {(*route, index): None for index in range(count)}
        for index, values in enumerate(islice(zip_longest(*arrays), count)):
            self._note((*route, index), values)

    def _as_declared(self, route: Route, values: Sequence[Any], is_time: bool) -> Sequence[Any]:
        if self._rows_by_schema is None:
            self._rows_by_schema = defaultdict(list)
            for row, schema in enumerate(self.at((SCHEMA,)) or ()):
                self._rows_by_schema[bytes(schema if type(schema) is msgspec.Raw else _NO_SCHEMA)].append(row)
        within, values = tuple(step if isinstance(step, str) else 0 for step in route[1:]), list(values)
        for schema, rows in self._rows_by_schema.items():
            if declared := connect.declared_types(schema).get(within):
                read = connect.as_declared([values[row] for row in rows], declared, is_time)
                for row, value in zip(rows, read, strict=True):
                    values[row] = value
        return values


_SCALE, _UNSCALED = attribute_of("scale"), attribute_of("value")


def _decimal_or_same(value: Any) -> Any:
    """Debezium writes a decimal of no fixed scale as {"scale": 2, "value": "BNI="}."""
    if not isinstance(value, msgspec.Struct):
        return value
    number = connect.decimal(getattr(value, _UNSCALED, None), getattr(value, _SCALE, None))
    return value if number is None else number
