"""How a recorded request points at text that an earlier event holds. It is part of the stored format."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from eventstore.codec import unpack
from orchestrator.model.text import utf8
from orchestrator.session.events import Quote, RequestSent

_SHORTEST = 64
_JSON_FIELDS = ("arguments", "block_json")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')


def quotable(fields: object) -> Iterator[str]:
    """The long strings of an event, in order. One that is JSON comes after those inside it."""
    pending: list[object] = [fields]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            if len(value) >= _SHORTEST:
                yield value
        elif isinstance(value, list | tuple):
            pending += reversed(value)
        elif isinstance(value, dict):
            for name, each in reversed(value.items()):
                pending.append(each)
                if name in _JSON_FIELDS and isinstance(each, str) and len(each) > _SHORTEST:
                    pending.append(_inside(each))


def _inside(text: str) -> list[str]:
    """Not by parsing it all: how deep that can go differs between processes, and each must count alike."""
    with suppress(ValueError):
        return [json.loads(found) for found in _STRING.findall(text) if len(found) > _SHORTEST]
    return []


def spelled(text: str) -> bytes:
    """As it stands between the quotation marks of a JSON body."""
    return utf8(json.encoder.encode_basestring(text)[1:-1])


def spelled_out(request: RequestSent, bodies: Mapping[int, bytes]) -> RequestSent:
    """With each quote replaced by its bytes. One whose event is lost stays, and the digest then tells."""
    parts = list(request.parts)
    for at, part in enumerate(parts):
        if isinstance(part, Quote):
            with suppress(ValueError, TypeError, LookupError):
                parts[at] = spelled(list(quotable(unpack(bodies[part.seq])))[part.text])
    return request.model_copy(update={"parts": tuple(parts)})
