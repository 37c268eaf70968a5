"""A file or pipe as blocks of whole UTF-8 lines, read and decompressed ahead in a thread."""

import codecs
import gzip
import io
import queue
import sys
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from isal import igzip, isal_zlib

from gridmedian.errors import InputError
from gridmedian.ingest.keys import NOT_TEXT

MAX_LINE_BYTES = 1 << 20
BLOCK_BYTES = 4 << 20
_PIECE_BYTES = 256 << 10  # Even re-encoded, a piece is below the line limit.
_LINGER_SECONDS = 0.1
_GZIP_MAGIC = b"\x1f\x8b"
_MARK_UNDECODED = "gridmedian.mark"
codecs.register_error(_MARK_UNDECODED, lambda error: (NOT_TEXT, error.end))

Item = TypeVar("Item")


class Block(NamedTuple):
    data: bytes
    """Whole lines, each ending in a line feed."""
    first_line: int
    lines: int
    last: bool
    done: float | None
    """The fraction of the file that has been read, where its size is known."""

    def followed_by(self, other: "Block") -> "Block":
        return Block(self.data + other.data, self.first_line, self.lines + other.lines, other.last, other.done)

    def cut(self, size: int) -> tuple["Block", "Block"]:
        """After the first line that ends beyond so many bytes."""
        start = self.data[: self.data.find(b"\n", size) + 1 or len(self.data)]
        lines = start.count(b"\n")
        rest = self._replace(data=self.data[len(start) :], first_line=self.first_line + lines, lines=self.lines - lines)
        return self._replace(data=start, lines=lines, last=False), rest


class Source:
    """Opened once and read once, since it may be a pipe."""

    def __init__(self, path: str) -> None:
        self._size = Path(path).stat().st_size if path != "-" and Path(path).is_file() else None
        self.is_live, self._position = self._size is None, 0
        # With a buffer of its own, so that the reading thread holds no lock of sys.stdin's when the program exits.
        raw: Any = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer) if path == "-" else io.FileIO(path)
        self._file = stream = io.BufferedReader(raw)
        is_compressed = self._file.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC)
        if is_compressed:
            # The standard library's is slower, but hands over what has arrived without waiting for more.
            arrived: Any = SimpleNamespace(read=self._file.read1)
            stream = gzip.open(arrived) if self.is_live else igzip.open(self._file)  # type: ignore[assignment, no-untyped-call]  # noqa: SIM115
        self.seekable = not self.is_live and not is_compressed
        pieces = self._read(stream)
        self.start = next(pieces, b"")
        self.pieces = chain([self.start], pieces)

    def _read(self, stream: io.BufferedReader) -> Iterator[bytes]:
        try:
            with self._file:
                while piece := stream.read1(_PIECE_BYTES):
                    self._position = 0 if self.is_live else self._file.tell()
                    yield piece
        except EOFError:
            raise InputError("the gzip data ends early: the file is cut short") from None
        except (gzip.BadGzipFile, zlib.error, isal_zlib.error) as error:  # type: ignore[misc]
            raise InputError(f"the gzip data is damaged ({error})") from None

    def text(self, encoding: str) -> Iterator[str]:
        """Every kind of line end becomes a line feed. What is not text costs only a field that holds it."""
        codec = codecs.getincrementaldecoder("utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding)
        decoder = io.IncrementalNewlineDecoder(codec(_MARK_UNDECODED), translate=True)
        try:
            yield from map(decoder.decode, self.pieces)
            yield decoder.decode(b"", final=True)
        except UnicodeError as error:
            raise InputError(f"not {encoding} text ({error}); name the file's --encoding") from None

    def blocks(self, encoding: str) -> Iterator[Block]:
        """Ends with a `last` block, which may be empty. A pipe's lines wait only briefly for company."""
        parts: list[bytes] = []
        size, line, done = 0, 1, None

        def cut(last: bool = False) -> Block:
            nonlocal size, line
            data = b"".join(parts)
            parts.clear()
            count = count_bytes(data, "\n")
            size, line = 0, line + count
            return Block(data, line - count, count, last, done)

        try:
            for piece in _ahead(self._lines(encoding), patient=not self.is_live):
                if size and (piece is None or size >= BLOCK_BYTES):
                    yield cut()
                if piece is not None:
                    text, done = piece
                    parts.append(text)
                    size += len(text)
        except InputError as error:
            if size:
                yield cut()
            raise InputError(f"line {line}: {error}") from None
        yield cut(last=True)

    def _lines(self, encoding: str) -> Iterator[tuple[bytes, float | None]]:
        """Runs of whole lines, and the fraction that is done."""
        unfinished = b""
        for text in map(str.encode, self.text(encoding)):
            end = text.rfind(b"\n") + 1
            if len(unfinished) + (text.find(b"\n") if end else len(text)) > MAX_LINE_BYTES:
                fix = "; `jq -c '.[]'` makes lines of a JSON array" if unfinished.startswith(b"[") else ""
                raise InputError(f"longer than the limit of {MAX_LINE_BYTES:,} bytes{fix}")
            if end:
                yield b"".join([unfinished, memoryview(text)[:end]]), self._size and self._position / self._size
                unfinished = b""
            unfinished += text[end:]
        if unfinished:
            yield unfinished + b"\n", self._size and 1.0


def count_bytes(data: bytes, character: str) -> int:
    """Several times faster than bytes.count."""
    values, wanted = np.frombuffer(data, np.uint8), ord(character)
    starts = range(0, len(values), _PIECE_BYTES)
    return sum(int(np.count_nonzero(values[at : at + _PIECE_BYTES] == wanted)) for at in starts)


def _ahead(items: Iterator[Item], patient: bool) -> Iterator[Item | None]:
    """`items`, made in a thread. Unless `patient`, None marks that those before it have waited enough."""
    ready: queue.Queue[Item | Exception] = queue.Queue(2 * BLOCK_BYTES // _PIECE_BYTES + 1)
    abandoned = threading.Event()

    def fill() -> None:
        try:
            while not abandoned.is_set():
                ready.put(next(items))
        except Exception as error:  # StopIteration too.
            if not abandoned.is_set():
                ready.put(error)

    threading.Thread(target=fill, name="file-reader", daemon=True).start()
    deadline = None
    try:
        while True:
            try:
                item = ready.get(timeout=None if deadline is None else max(0, deadline - time.monotonic()))
            except queue.Empty:
                deadline = None
                yield None
                continue
            if isinstance(item, StopIteration):
                return
            if isinstance(item, Exception):
                raise item
            yield item
            if deadline is None and not patient:
                deadline = time.monotonic() + _LINGER_SECONDS
    finally:
        abandoned.set()
        with suppress(queue.Empty):
            ready.get_nowait()
