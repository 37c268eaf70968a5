"""Results on standard output; progress and remarks on standard error."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import msgspec

from gridmedian.egress.escaping import plain, plain_json
from gridmedian.egress.tables import Record, format_record


def show(records: Iterable[Record], as_json: bool, zone: str | None = None) -> None:
    if text := "".join(f"{to_json(record) if as_json else format_record(record, zone)}\n" for record in records):
        print(text, end="", flush=True)


def to_json(record: Record) -> str:
    return plain_json(msgspec.json.encode(record).decode())


def remark(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


@contextmanager
def progress(description: str) -> Iterator[Callable[[float], None]]:
    """A bar, on a terminal only, and a function that takes the fraction done."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn(plain(description).replace("{", "{{").replace("}", "}}"), markup=False), BarColumn()
    console = Console(stderr=True, soft_wrap=True)
    with Progress(
        *columns,
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done: bar.update(task, total=1, completed=done)
