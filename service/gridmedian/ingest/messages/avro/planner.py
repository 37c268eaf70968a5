"""Turn a writer's schema and the wanted paths into a program for the machine.

Programs are built back to front: each method takes where to go afterwards, and returns where to start.
"""

import re
from collections import defaultdict
from typing import Any

import numpy as np

from gridmedian.batch import MAX_FEATURES
from gridmedian.errors import InputError
from gridmedian.ingest import table as cell
from gridmedian.ingest.layout import Layout, Role, Slot
from gridmedian.ingest.messages import connect
from gridmedian.ingest.messages.avro import machine as op
from gridmedian.ingest.messages.avro.machine import NONE
from gridmedian.ingest.messages.avro.schemas import LOGICAL_TYPE, RECORD_TYPES, AvroSchema, default_event, own_schema
from gridmedian.ingest.messages.framing import MAX_MESSAGE_BYTES

MAX_STEPS = 100_000

Wanted = dict[str, int]
"""Slots by the rest of their path: `.b.c`, `[2]`, or nothing for the value at hand."""

_EVENT_FIELDS = {Role.TIME: ".time", Role.KEY: ".key", Role.WEIGHT: ".weight"}
_FIRST_NAME = re.compile(r"\.([^.[]*)(.*)", re.DOTALL)
_FIRST_INDEX = re.compile(r"\[([0-9]{1,4})\](.*)", re.DOTALL)
_RUNS = {"null": 0, "float": 4, "double": 8, "int": op.LONGS, "long": op.LONGS, "string": op.STRINGS}
_COLUMN_ITEMS = {"double": cell.REAL, "long": cell.MILLIS, "string": cell.TEXT}
_TIME_KINDS = {
    "date": cell.LOCAL_DAYS,
    "timestamp-millis": cell.MILLIS,
    "timestamp-micros": cell.MICROS,
    "timestamp-nanos": cell.NANOS,
    "local-timestamp-millis": cell.LOCAL_MILLIS,
    "local-timestamp-micros": cell.LOCAL_MICROS,
    "local-timestamp-nanos": cell.LOCAL_NANOS,
}


class Program:
    """Reads one layout from any number of schemas. After the layout's slots comes one for what marks a delete."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.instructions = np.empty((0, op.C + 1), np.int64)
        self.tables = np.zeros(1, np.int64)
        self.symbols: list[bytes] = []

    def add(self, schema: AvroSchema) -> int:
        """Returns the entry for messages of this schema."""
        try:
            planner = _Planner(self, schema)
            entry = planner.plan()
        except (KeyError, TypeError, ValueError, OverflowError, RecursionError, AttributeError) as error:
            cause = error if isinstance(error, InputError) else f"it is malformed ({error!r:.100})"
            raise InputError(f"the schema cannot be used: {cause}") from error
        self.instructions = np.concatenate((self.instructions, np.array(planner.instructions, np.int64)))
        self.tables = np.concatenate((self.tables, np.array(planner.tables, np.int64)))
        self.symbols += planner.symbols
        return entry

    def kinds(self) -> dict[Slot, set[int]]:
        """What the program can put in each slot."""
        kinds: dict[int, set[int]] = defaultdict(set)
        for step in self.instructions:
            if step[op.OPERATION] != op.COPY and step[op.KIND] != cell.ABSENT:
                kinds[step[op.SLOT]].add(int(step[op.KIND]))
        for step in self.instructions[self.instructions[:, op.OPERATION] == op.COPY]:
            kinds[step[op.SLOT]] = kinds[step[op.A]]
        return {slot: kinds[number] for number, slot in enumerate(self.layout.slots)}


class _Planner:
    def __init__(self, program: Program, schema: AvroSchema) -> None:
        self.program = program
        self.event = default_event(schema)
        self.schema = self.event or schema
        self.instructions: list[list[int]] = []
        self.tables: list[int] = []
        self.symbols: list[bytes] = []
        self.open_records: list[str] = []
        self.subroutines: dict[str, int] = {}
        self.steps = self.depth = 0

    def plan(self) -> int:
        slots, root = self.program.layout.slots, self.schema.resolve(self.schema.root)
        names = {field["name"] for field in root.get("fields", ())} if isinstance(root, dict) else set()
        paths = [self.path_in_event(slot) if self.event else f".{connect.path_in(slot.path, names)}" for slot in slots]
        wanted: Wanted = {}
        then = self.emit(op.END, NONE)
        for number, path in enumerate([*paths, f".{connect.delete_mark_in(names)}"]):
            if wanted.setdefault(path, number) != number:
                then = self.emit(op.COPY, then, number, a=wanted[path])
        entry = self.value(self.schema.root, wanted, then)
        for number, (slot, path) in enumerate(zip(slots, paths, strict=True)):
            # An event has only features and a key, so `produce` has applied any other condition.
            if self.event and slot.role is Role.CONDITION and path != ".key":
                entry = self.emit(op.MARK, entry, number, cell.EXEMPT)
        return entry

    def path_in_event(self, slot: Slot) -> str:
        is_key = slot.role is Role.CONDITION and slot.path == self.program.layout.fields.key
        return ".key" if is_key else _EVENT_FIELDS.get(slot.role, f".features.{slot.path}")

    def emit(
        self,
        operation: int,
        then: int,
        slot: int = NONE,
        kind: int = cell.OTHER,
        a: int = 0,
        b: int = 0,
        c: int = 0,
    ) -> int:
        return self.append([operation, slot, kind, then, NONE, NONE, a, b, c])

    def append(self, instruction: list[int]) -> int:
        self.instructions.append(instruction)
        return len(self.program.instructions) + len(self.instructions) - 1

    def instruction(self, address: int) -> list[int]:
        return self.instructions[address - len(self.program.instructions)]

    def store(self, numbers: list[int]) -> int:
        self.tables += numbers
        return len(self.program.tables) + len(self.tables) - len(numbers)

    def value(self, node: Any, wanted: Wanted, then: int) -> int:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise InputError(f"it has over {MAX_STEPS:,} fields once its named types are spelt out")
        node = self.schema.resolve(node)
        if isinstance(node, list):
            return self.union(node, wanted, then)
        if node["type"] not in (*RECORD_TYPES, "array", "map"):
            return self.primitive(node, wanted.get("", NONE), then)
        self.depth += 1
        if self.depth > op.MAX_DEPTH:
            raise InputError(f"it nests over {op.MAX_DEPTH} deep")
        if node["type"] == "array":
            entry = self.array(node["items"], wanted, then)
        elif node["type"] == "map":
            entry = self.map(node["values"], wanted, then)
        else:
            entry = self.record(node, wanted, then)
        self.depth -= 1
        return entry

    def primitive(self, node: dict[str, Any], slot: int, then: int) -> int:
        name, logical = node["type"], str(node.get(LOGICAL_TYPE))
        size = node["size"] if name == "fixed" else NONE
        if name == "fixed" and not (isinstance(size, int) and 0 <= size <= MAX_MESSAGE_BYTES):
            raise InputError(f"a fixed type has the size {size!r:.30}")
        if name in ("bytes", "fixed") and slot != NONE and (scale := _decimal_scale(node)) is not None:
            return self.emit(op.DECIMAL, then, slot, cell.REAL, size, scale)
        match name:
            case "null":
                return then
            case "double" | "float":
                return self.emit(op.DOUBLE if name == "double" else op.FLOAT, then, slot, cell.REAL)
            case "int" | "long":
                kind = connect.TIME_KINDS.get(node.get("connect.name", "")) or _TIME_KINDS.get(logical, cell.INTEGER)
                return self.emit(op.LONG, then, slot, kind)
            case "string" | "bytes":
                return self.emit(op.STRING, then, slot, cell.TEXT if name == "string" else cell.BINARY)
            case "boolean":
                return self.emit(op.FLAG, then, slot, cell.BOOLEAN)
            case "enum":
                first = len(self.program.symbols) + len(self.symbols)
                self.symbols += map(str.encode, node["symbols"] if slot != NONE else [])
                return self.emit(op.CHOICE, then, slot, op.SYMBOL, len(node["symbols"]), first)
            case "fixed":
                return self.emit(op.FIXED, then, slot, a=size) if size else then
        raise InputError(f"the type {name!r:.60} is unknown")

    def union(self, branches: list[Any], wanted: Wanted, then: int) -> int:
        targets = [self.value(branch, wanted, then) for branch in branches]
        if len(targets) == 2 and targets.count(then) == 1:
            null = targets.index(then)
            other = self.instruction(targets[1 - null])
            if other[op.NULL] == NONE:
                return self.append([*other[: op.NULL], null, then, *other[op.A :]])
        return self.emit(op.UNION, NONE, a=len(targets), b=self.store(targets))

    def record(self, node: dict[str, Any], wanted: Wanted, then: int) -> int:
        if list(wanted) == [""] and _is_variable_decimal(node):
            return self.emit(op.DECIMAL, then, wanted[""], cell.REAL, NONE, c=True)
        if "" in wanted:
            then = self.emit(op.MARK, then, wanted[""])
        by_name = _by_first_step(wanted, _FIRST_NAME)
        if node["name"] in self.open_records and not by_name:
            return self.emit(op.CALL, then, a=self.subroutine(node))
        return self.fields(node, by_name, then)

    def fields(self, node: dict[str, Any], by_name: dict[str, Wanted], then: int) -> int:
        self.open_records.append(node["name"])
        for field in reversed(node["fields"]):
            then = self.value(field["type"], by_name.get(field["name"], {}), then)
        self.open_records.pop()
        return then

    def subroutine(self, node: dict[str, Any]) -> int:
        """Passes a record that contains itself."""
        if node["name"] not in self.subroutines:
            start = self.subroutines[node["name"]] = self.emit(op.MARK, NONE)
            self.instruction(start)[op.THEN] = self.fields(node, {}, self.emit(op.RETURN, NONE))
        return self.subroutines[node["name"]]

    def array(self, items: Any, wanted: Wanted, then: int) -> int:
        slot = wanted.get("", NONE)
        by_index = {int(index): own for index, own in _by_first_step(wanted, _FIRST_INDEX).items()}
        item = self.schema.resolve(items)
        if not by_index and isinstance(item, dict) and item["type"] in _RUNS:
            kind = op.COLUMN + _COLUMN_ITEMS[item["type"]] if self.event is own_schema("batch") else cell.ARRAY
            return self.emit(op.RUN, then, slot, kind, _RUNS[item["type"]])

        step = self.emit(op.NEXT, then, slot, cell.ARRAY)
        body = self.instruction(step)[op.A] = self.value(items, {}, step)
        if body == step and not by_index:
            # Items of no bytes: a loop over them would take time that the message's size does not bound.
            return self.emit(op.RUN, then, slot, cell.ARRAY, 0)
        for index in range(max(by_index, default=-1), -1, -1):
            body = self.value(items, by_index.get(index, {}), step)
            step = self.emit(op.NEXT, then, slot, cell.ARRAY, body)
        return self.emit(op.FIRST, then, slot, cell.ARRAY, body)

    def lengthenings(self, wanted: Wanted) -> dict[str, tuple[int, int]]:
        """An event spells an array out as `v[0]`, `v[1]`, ... For each name that makes `v` longer: slot and length."""
        layout, found = self.program.layout, {}
        for path, width in zip(layout.fields.features, layout.widths, strict=True) if self.event else ():
            for index in range(width, width + 1 if width else MAX_FEATURES + 1):
                found[f"{path}[{index}]"] = wanted[f".{path}"], index + 1
        return found

    def map(self, values: Any, wanted: Wanted, then: int) -> int:
        by_name = {} if self.event else _by_first_step(wanted, _FIRST_NAME)
        for path, slot in wanted.items():
            if path.startswith("."):
                by_name.setdefault(path[1:], {})[""] = slot
        lengthenings = self.lengthenings(wanted)
        by_name = {name: {} for name in lengthenings} | by_name

        step = self.emit(op.NEXT, then, wanted.get("", NONE))
        places = [0] * (1 << (4 * len(by_name)).bit_length())
        for name, own in by_name.items():
            target = self.value(values, own, step)
            if name in lengthenings:
                slot, length = lengthenings[name]
                target = self.emit(op.LENGTHEN, target, slot, cell.ARRAY, length)
            if values not in ("double", "float", "int", "long", "string"):
                for slot in own.values():  # Of two entries with one name, only the last counts.
                    target = self.emit(op.MARK, target, slot, cell.ABSENT)
            encoded = name.encode()
            words = np.frombuffer(encoded + bytes(-len(encoded) % 8), "<i8").tolist()
            place = _place(words)
            while places[place % len(places)]:
                place += 1
            places[place % len(places)] = self.store([target, len(encoded), *words])
        self.instruction(step)[op.A :] = self.value(values, {}, step), len(places), self.store(places)
        return self.append([op.FIRST, *self.instruction(step)[op.SLOT :]])


def _place(words: list[int]) -> int:
    """Where the machine starts to look for a name."""
    digest = 0
    for word in words:
        digest = ((digest + word) * op.HASH_FACTOR + 2**63) % 2**64 - 2**63
    return digest >> op.HASH_SHIFT ^ digest >> 2 * op.HASH_SHIFT


def _by_first_step(wanted: Wanted, step: re.Pattern[str]) -> dict[str, Wanted]:
    by_step: dict[str, Wanted] = defaultdict(dict)
    for path, slot in wanted.items():
        if match := step.fullmatch(path):
            by_step[match[1]][match[2]] = slot
    return by_step


def _decimal_scale(node: dict[str, Any]) -> int | None:
    """None if it is no decimal, or an invalid one. Connect's own may have a scale beyond its precision."""
    if node.get("connect.name") == connect.DECIMAL:
        return int(node.get("connect.parameters", node).get("scale", 0))
    scale, precision = node.get("scale", 0), node.get("precision")
    is_valid = isinstance(scale, int) and isinstance(precision, int) and 0 <= scale <= precision
    return scale if is_valid and node.get(LOGICAL_TYPE) == "decimal" else None


def _is_variable_decimal(node: dict[str, Any]) -> bool:
    return [(field["name"], field["type"]) for field in node["fields"]] == [("scale", "int"), ("value", "bytes")]
