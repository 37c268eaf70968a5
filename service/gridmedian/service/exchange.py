"""What shards send each other through the panes topic: cut into records, numbered, and put together again."""

from collections.abc import Iterator

import msgspec

from gridmedian.errors import InputError
from gridmedian.ingest.schema import Schema
from gridmedian.kafka.source import Place, Source
from gridmedian.service.context import Context
from gridmedian.service.position import note_gap
from gridmedian.stream.parts import Parts, encode_part, unpack_array
from gridmedian.stream.relay import Dispatch

EXCHANGE = ("exchange",)
# Within the record size that every cluster allows.
_PIECE_BYTES = 512 << 10
_POLL_RECORDS, _POLL_BYTES = 256, 16 << 20


class Letter(msgspec.Struct):
    """A dispatch, with what a shard that has read no tuple needs to make its models."""

    features: tuple[str, ...]
    schema: Schema
    dispatch: Dispatch


class Piece(msgspec.Struct):
    """One record."""

    era: str
    sender: int
    letter: int
    """Its number among the sender's, from 1."""
    index: int
    is_last: bool
    content: bytes


class StoredExchange(msgspec.Struct):
    era: str
    """It changes with every reset, so that what was sent before one is passed over."""
    sent: int = 0
    topic_id: str = ""
    offset: int = 0
    received: dict[int, int] = {}
    """By sender, the number of the last whole letter."""
    pieces: dict[int, list[bytes]] = {}
    """By sender, the start of the next."""


class Exchange:
    def __init__(self, context: Context, shard: int, parts: Parts, state_id: str) -> None:
        self._context, self._shard, self._topic = context, shard, context.settings.panes
        self.stored = parts.take_if_there(EXCHANGE, StoredExchange) or StoredExchange(state_id)
        cluster, stored = context.cluster, self.stored
        first, end = (cluster.offsets(self._topic, [shard], latest)[shard] for latest in (False, True))
        topic_id = cluster.topic_id(self._topic)
        if stored.topic_id != topic_id or not first <= stored.offset <= end:
            # The letters' numbers show whether any has been lost.
            stored.topic_id, stored.offset, stored.pieces = topic_id, first, {}
        self._source = Source(cluster.clients, self._topic, {shard: Place(stored.offset)}, {shard: end}, False)

    def records(self, letters: list[Letter]) -> list[list[bytes]]:
        """The values for each partition, given a letter for each."""
        self.stored.sent += 1
        return [list(map(encode_part, self._cut(encode_part(letter)))) for letter in letters]

    def _cut(self, encoded: bytes) -> Iterator[Piece]:
        for index, start in enumerate(range(0, len(encoded), _PIECE_BYTES)):
            stop = start + _PIECE_BYTES
            yield Piece(
                self.stored.era, self._shard, self.stored.sent, index, stop >= len(encoded), encoded[start:stop]
            )

    def letters(self) -> Iterator[tuple[int, Letter]]:
        """Those that have come, with their senders. Each counts as read once it is yielded."""
        while messages := self._source.poll(0, 1, _POLL_RECORDS, _POLL_BYTES).messages:
            for message in messages:
                try:
                    piece = msgspec.msgpack.decode(message.value() or b"", type=Piece)
                except msgspec.DecodeError:
                    place = f"offset {message.offset()} of {self._topic}[{self._shard}]"
                    note_gap(self._context, f"{place} was not written by this service, or has been damaged")
                    continue
                encoded = self._join(piece)
                self.stored.offset = message.offset() + 1
                if encoded:
                    yield piece.sender, self._open(encoded)

    def _join(self, piece: Piece) -> bytes | None:
        stored, sender = self.stored, piece.sender
        expected = stored.received.get(sender, 0) + 1
        if piece.era != stored.era or piece.letter < expected:
            return None
        held = stored.pieces.pop(sender, [])
        if (piece.letter, piece.index) != (expected, len(held)):
            lost = f"panes that shard {sender} sent to {self._topic}[{self._shard}] were gone before they were read"
            note_gap(self._context, lost)
            held = []
            if piece.index:
                stored.received[sender] = piece.letter
                return None
        if not piece.is_last:
            stored.pieces[sender], stored.received[sender] = [*held, piece.content], piece.letter - 1
            return None
        stored.received[sender] = piece.letter
        return b"".join([*held, piece.content])

    def _open(self, encoded: bytes) -> Letter:
        try:
            return msgspec.msgpack.decode(encoded, type=Letter, ext_hook=unpack_array)
        except msgspec.DecodeError as error:
            raise InputError(f"topic {self._topic} holds panes that this release cannot read: {error}") from None

    def close(self) -> None:
        self._source.close()
