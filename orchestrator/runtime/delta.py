"""This module stores a model request compactly, as its difference from the previous request."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence

from eventstore.codec import unpack
from eventstore.records import StoredEvent
from orchestrator.model.items import Entry, Reply
from orchestrator.model.text import shared_length
from orchestrator.session.events import BlobPart, Quote, RequestPart
from orchestrator.session.quotes import quotable, spelled

_INLINE = 32_000
_QUOTED = {"message_added", "reply_received", "tool_finished", "child_finished", "item_imported"}
_FRAMING = 20
"""A lower bound on the bytes that any provider adds around an entry."""


def parts(
    pieces: Sequence[RequestPart], images: Mapping[str, bytes], keep: Callable[[bytes], str]
) -> tuple[RequestPart, ...]:
    """Replaces images with references to their blobs, and moves long pieces into new blobs."""
    longest = max((len(piece) for piece in pieces if isinstance(piece, bytes)), default=0)
    for name, image in images.items():
        if 100 < len(image) < longest:
            encoded, named = base64.b64encode(image), BlobPart(blob=name, base64=True)
            pieces = [each for piece in pieces for each in _split(piece, encoded, named)]
    return tuple(
        BlobPart(blob=keep(piece)) if isinstance(piece, bytes) and len(piece) > _INLINE else piece
        for piece in pieces
        if piece
    )


def _split(piece: RequestPart, encoded: bytes, named: BlobPart) -> list[RequestPart]:
    if not isinstance(piece, bytes):
        return [piece]
    first, *rest = piece.split(encoded)
    return [first, *(each for after in rest for each in (named, after))]


class Quotes:
    """Indexes the long texts of stored events, so that a request can refer to them and not repeat them."""

    def __init__(self) -> None:
        self._places: dict[int, tuple[int, int]] = {}

    def note(self, events: Iterable[StoredEvent]) -> None:
        for stored in events:
            if stored.type in _QUOTED:
                for number, text in enumerate(quotable(unpack(stored.body))):
                    self._places[hash(text)] = stored.seq, number

    def split(self, tail: bytes, view: Sequence[Entry]) -> list[RequestPart]:
        """Splits the request's new bytes into literals and quotes, searching backwards from the end."""
        pieces: list[RequestPart] = []
        end, passed = len(tail), 0
        for entry in reversed(view):
            if passed >= end:
                break
            texts = list(quotable(entry.item.model_dump()))
            pictures = 0 if isinstance(entry.item, Reply) else sum(image.size for image in entry.item.images)
            reach = 16 * (passed + pictures + sum(map(len, texts))) + _INLINE
            passed += _FRAMING + pictures + max(map(len, texts), default=0)
            for text in reversed(texts):
                if len(text) <= end and (place := self._places.get(hash(text))):
                    at = tail.rfind(wanted := spelled(text), max(0, end - reach), end)
                    if at >= 0:
                        pieces += tail[at + len(wanted) : end], Quote(seq=place[0], text=place[1])
                        end, passed = at, 0
        return [tail[:end], *reversed(pieces)]


class RequestChain:
    """Keeps the last request and a running hash, so that each step hashes only its new bytes."""

    def __init__(self) -> None:
        self.number: int | None = None
        self._body = b""
        self._hashed, self._hash = 0, hashlib.sha256()

    def extend(self, number: int, body: bytes) -> tuple[int | None, int, str]:
        """Returns the base request, the bytes shared with it, and the SHA-256 of `body`."""
        base, prefix = self.number, shared_length(self._body, body)
        if prefix < self._hashed:
            self._hashed, self._hash = 0, hashlib.sha256()
        self._hash.update(memoryview(body)[self._hashed : prefix])
        whole = self._hash.copy()
        whole.update(memoryview(body)[prefix:])
        self.number, self._body, self._hashed = number, body, prefix
        return base if prefix else None, prefix, whole.hexdigest()
