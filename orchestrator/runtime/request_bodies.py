"""This module encodes the body of each model request, and records it in the log."""

import hashlib
from collections.abc import Mapping
from typing import Any

from orchestrator.model.answers import Encoder
from orchestrator.model.items import Entry, Prompt, Reply
from orchestrator.providers import api
from orchestrator.runtime import delta
from orchestrator.runtime.journal import Journal
from orchestrator.session.events import RequestSent


def record_whole(journal: Journal, body: bytes, images: Mapping[str, bytes], **fields: Any) -> int:
    """Records a request that does not build on an earlier one, and returns its number."""
    number, sha256 = journal.state.requests.sent + 1, hashlib.sha256(body).hexdigest()
    parts = delta.parts([body], images, journal.keep)
    journal.decide(RequestSent(number=number, sha256=sha256, parts=parts, **fields))
    return number


class RequestBodies:
    """Holds only caches: a new process builds the same bytes from the log."""

    def __init__(self) -> None:
        self._encoder: tuple[Prompt, Encoder] | None = None
        self._chain = delta.RequestChain()
        self._images: dict[str, bytes] = {}
        self._view: list[Entry] | None = None
        self._looked = 0

    async def encode(self, journal: Journal, prompt: Prompt) -> bytes:
        state = journal.state
        await self._load_images(journal)
        if self._encoder is None or self._encoder[0] is not prompt:
            self._encoder = prompt, api.encoder(prompt, lambda name: self._images[name])
        encoder, last = self._encoder[1], state.requests.last_step
        if self._chain.number != (last.number if last else None):
            # After a restart, the last request is rebuilt as the base of the next, if its hash matches.
            self._chain = delta.RequestChain()
            if last and last.entries is state.view:
                earlier = encoder.encode(last.entries[: last.length])
                if hashlib.sha256(earlier).hexdigest() == last.sha256:
                    self._chain.extend(last.number, earlier)
        return encoder.encode(state.view)

    def record(self, journal: Journal, body: bytes, model: str) -> int:
        number = journal.state.requests.sent + 1
        base, prefix, sha256 = self._chain.extend(number, body)
        parts = delta.parts(
            journal.quotes.split(body[prefix:], journal.state.view), self._images, journal.keep
        )
        journal.decide(
            RequestSent(number=number, model=model, sha256=sha256, parts=parts, base=base, prefix=prefix)
        )
        return number

    async def _load_images(self, journal: Journal) -> None:
        view, held = journal.state.view, self._images
        images, start = (held, self._looked) if view is self._view else ({}, 0)
        for entry in view[start:]:
            for image in () if isinstance(entry.item, Reply) else entry.item.images:
                name = image.blob
                images[name] = held.get(name) or await journal.blob(name)
        self._images, self._view, self._looked = images, view, len(view)
