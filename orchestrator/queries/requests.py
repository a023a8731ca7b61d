"""Rebuilds the exact bytes of a model request from the deltas stored in the log."""

import base64
import hashlib
from collections.abc import Callable, Mapping

from eventstore.errors import Damaged
from eventstore.reader import Reader
from orchestrator.model.errors import BadInput
from orchestrator.session.events import BlobPart, Quote, RequestPart, RequestSent
from orchestrator.session.fold import decode
from orchestrator.session.quotes import spelled_out


def recorded(reader: Reader, session: str) -> dict[int, RequestSent]:
    """Returns the requests with their quotes resolved. Each has a digest, so other damage is harmless."""
    bodies: dict[int, bytes] = {}
    requests: dict[int, RequestSent] = {}
    for stored in reader.scan(session):
        if stored.type == "request_sent" and isinstance(event := decode(stored), RequestSent):
            requests[event.number] = spelled_out(event, bodies)
        else:
            bodies[stored.seq] = stored.body
    return requests


def added_bytes(request: RequestSent, blob: Callable[[str], bytes]) -> bytes:
    return b"".join(_bytes(part, blob) for part in request.parts)


def _bytes(part: RequestPart, blob: Callable[[str], bytes]) -> bytes:
    match part:
        case bytes():
            return part
        case BlobPart():
            return base64.b64encode(blob(part.blob)) if part.base64 else blob(part.blob)
        case Quote():
            return b""  # The quote could not be resolved.


def assemble(requests: Mapping[int, RequestSent], number: int, blob: Callable[[str], bytes]) -> bytes:
    """Does not check the digest."""
    request = requests[number]
    pieces, missing = [added_bytes(request, blob)], request.prefix
    while missing and request.base and request.base in requests and request.base < request.number:
        request = requests[request.base]
        if request.prefix < missing:
            pieces.append(added_bytes(request, blob)[: missing - request.prefix])
            missing = request.prefix
    return b"".join(reversed(pieces))


def rebuild(requests: Mapping[int, RequestSent], number: int, blob: Callable[[str], bytes]) -> bytes:
    if number not in requests:
        if 0 < number < max(requests, default=0):
            raise Damaged(f"Request {number} is missing from the log. `segue replay --verify` finds the gap.")
        made = f"requests 1 to {max(requests)}" if requests else "made no model request"
        raise BadInput(f"There is no request {number}: the session has {made}.")
    body = assemble(requests, number, blob)
    if hashlib.sha256(body).hexdigest() != requests[number].sha256:
        raise Damaged(f"Request {number} does not match its digest. `segue replay --verify` finds the cause.")
    return body
