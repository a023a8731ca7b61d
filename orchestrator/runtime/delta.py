"""Recording a request as what it adds to the one before."""

import base64
import hashlib
from collections.abc import Callable, Mapping

from orchestrator.model.text import shared_length
from orchestrator.session.events import BlobPart

_INLINE = 32_000


def parts(
    tail: bytes, images: Mapping[str, bytes], keep: Callable[[bytes], str]
) -> tuple[bytes | BlobPart, ...]:
    """Images are named, since they are stored already, and long stretches become blobs."""
    pieces: list[bytes | BlobPart] = [tail]
    for name, image in images.items():
        if 100 < len(image) < len(tail):
            encoded, named = base64.b64encode(image), BlobPart(blob=name, base64=True)
            pieces = [each for piece in pieces for each in _split(piece, encoded, named)]
    return tuple(
        BlobPart(blob=keep(piece)) if isinstance(piece, bytes) and len(piece) > _INLINE else piece
        for piece in pieces
        if piece
    )


def _split(piece: bytes | BlobPart, encoded: bytes, named: BlobPart) -> list[bytes | BlobPart]:
    if isinstance(piece, BlobPart):
        return [piece]
    first, *rest = piece.split(encoded)
    return [first, *(each for after in rest for each in (named, after))]


class Chain:
    """The last step's request, and a hash of most of it, so that a step costs what it adds."""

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
