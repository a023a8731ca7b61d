"""This module lets a stored request refer to text in earlier events. It is part of the stored format."""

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
    """Yields an event's long strings in order. A JSON string comes after the strings inside it."""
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
    """Uses a regex, because a parser's depth limit varies by process, and the numbering must not."""
    with suppress(ValueError):
        return [json.loads(found) for found in _STRING.findall(text) if len(found) > _SHORTEST]
    return []


def spelled(text: str) -> bytes:
    """Returns the text as it appears between the quotation marks of a JSON body."""
    return utf8(json.encoder.encode_basestring(text)[1:-1])


def spelled_out(request: RequestSent, bodies: Mapping[int, bytes]) -> RequestSent:
    """Replaces each quote with its bytes. A quote of a lost event stays, so the hash check fails."""
    parts = list(request.parts)
    for at, part in enumerate(parts):
        if isinstance(part, Quote):
            with suppress(ValueError, TypeError, LookupError):
                parts[at] = spelled(list(quotable(unpack(bodies[part.seq])))[part.text])
    return request.model_copy(update={"parts": tuple(parts)})
