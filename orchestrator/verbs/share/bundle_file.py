"""This module encodes and decodes bundle files, which carry sessions between machines.

This is a stored format: every later release reads version 1. A file is a line `segue bundle VERSION`, the
SHA-256 of the rest, and then one zlib stream of msgpack arrays: `["session", id]`, its events as
`["event", type, version, at, body]`, and `["blob", data]`. The first session is the one that was exported,
and a sub-agent comes after its parent.
"""

import hashlib
import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgpack

from eventstore.records import StoredEvent
from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.items import blob_name
from orchestrator.model.listing import is_session

VERSION = 1
MAX_BYTES = 256 * 2**20
"""The limit for the file, and for its decompressed content."""
MAX_RECORDS = 1_000_000
_MAGIC = b"segue bundle "
_LATEST_TIME = 2**37
_LIMITS = f"the limit of {MAX_BYTES // 2**20} MiB or {MAX_RECORDS:,} records for a bundle"


@dataclass(frozen=True)
class Bundle:
    sessions: dict[str, list[StoredEvent]] = field(default_factory=dict)
    blobs: dict[str, bytes] = field(default_factory=dict)


def is_bundle(path: Path) -> bool:
    """An unreadable file counts as no bundle, so that the transcript reader reports the error."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(_MAGIC)) == _MAGIC
    except OSError:
        return False


def encode(bundle: Bundle) -> bytes:
    def records() -> Iterator[object]:
        for session, events in bundle.sessions.items():
            yield ["session", session]
            yield from (["event", each.type, each.version, float(each.at), each.body] for each in events)
        yield from (["blob", data] for data in bundle.blobs.values())

    packed = [msgpack.packb(record) for record in records()]
    if len(packed) > MAX_RECORDS or sum(map(len, packed)) > MAX_BYTES:
        raise BadInput(f"This session is over {_LIMITS}.", Remedy("back_up"))
    body = zlib.compress(b"".join(packed))
    return b"%s%d\n%s%s" % (_MAGIC, VERSION, hashlib.sha256(body).digest(), body)


def load(path: Path) -> bytes:
    """Reads the file, but only slightly past the size limit, which `decode` enforces."""
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 128)


def decode(content: bytes, path: str) -> Bundle:
    damaged = BadInput(f"{path} is a damaged bundle: it was cut short or altered. Copy or export it again.")
    with io.BytesIO(content) as file:
        version = file.readline(32).removeprefix(_MAGIC).removesuffix(b"\n")
        digest, body = file.read(32), file.read(MAX_BYTES + 1)
    if version.isdigit() and int(version) > VERSION:
        raise BadInput(f"{path} is a bundle of version {int(version)}, newer than {VERSION}. Upgrade Segue.")
    if len(body) > MAX_BYTES:
        raise BadInput(f"{path} is over {_LIMITS}.")
    if version != b"%d" % VERSION or hashlib.sha256(body).digest() != digest:
        raise damaged
    try:
        inflater = zlib.decompressobj()
        data = inflater.decompress(body, MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise BadInput(f"{path} is over {_LIMITS}.")
        if not inflater.eof:
            raise damaged
        return _decode(data, path)
    except (zlib.error, ValueError, msgpack.UnpackException):
        raise damaged from None


def _decode(data: bytes, path: str) -> Bundle:
    bundle, events, end = Bundle(), None, 0
    records = msgpack.Unpacker(max_buffer_size=MAX_BYTES, max_array_len=5, max_map_len=0)
    records.feed(data)
    for count, record in enumerate(records):
        if count >= MAX_RECORDS:
            raise BadInput(f"{path} is over {_LIMITS}.")
        match record:
            case ["session", str(session)] if is_session(session) and session not in bundle.sessions:
                events = bundle.sessions[session] = list[StoredEvent]()
            case ["event", str(kind), int(version), float(at), bytes(body)] if (
                events is not None and 0 <= at < _LATEST_TIME
            ):
                events.append(StoredEvent(len(events) + 1, kind, version, at, body))
            case ["blob", bytes(blob)]:
                bundle.blobs[blob_name(blob)] = blob
            case _:
                raise ValueError
        end = records.tell()
    if end != len(data) or not bundle.sessions or not all(bundle.sessions.values()):
        raise ValueError
    return bundle
