"""These functions serialise event bodies as msgpack, and compute the digest that detects changes."""

import hashlib
from typing import Any

import msgpack

from eventstore.records import StoredEvent

# JSON from a model, and file names from the system, can hold lone surrogates.
_TEXT_ERRORS = "surrogatepass"


def pack(value: object) -> bytes:
    packed: bytes = msgpack.packb(value, unicode_errors=_TEXT_ERRORS)
    return packed


def unpack(body: bytes) -> Any:
    return msgpack.unpackb(body, unicode_errors=_TEXT_ERRORS)


def digest(stream: str, event: StoredEvent) -> bytes:
    """Hashes the event with its stream and number, so that moving it is detected too."""
    header = pack([stream, event.seq, event.type, event.version, float(event.at), event.topic])
    return hashlib.sha256(header + event.body).digest()[:16]
