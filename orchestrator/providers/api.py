"""The runner's way to every model API. No SDK is imported until a call, or `warm`, needs it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from orchestrator.model.answers import Answer, Encoder, Failure, OnDelta
from orchestrator.model.items import Call, Entry, Prompt, Reply, Thinking
from orchestrator.model.team import Api, Model
from orchestrator.providers import clients, failures
from orchestrator.providers.anthropic import MessagesBody, MessagesStream
from orchestrator.providers.chat import ChatBody, ChatStream
from orchestrator.providers.clients import warm
from orchestrator.providers.encoding import Body
from orchestrator.providers.facts import describe
from orchestrator.providers.responses import ResponsesBody, ResponsesStream
from orchestrator.providers.stream import Stream, whole
from orchestrator.providers.tuning import adjustments, headers
from orchestrator.providers.turns import Json, arguments, sendable

__all__ = ["adjustments", "call", "describe", "encoder", "losses", "warm"]

_LONGEST_MESSAGE = 1000


@dataclass(frozen=True)
class _Dialect:
    path: str
    body: type[Body]
    stream: type[Stream]


_DIALECTS: dict[Api, _Dialect] = {
    "anthropic": _Dialect("/messages", MessagesBody, MessagesStream),
    "responses": _Dialect("/responses", ResponsesBody, ResponsesStream),
    "chat": _Dialect("/chat/completions", ChatBody, ChatStream),
}


def encoder(prompt: Prompt, image: Callable[[str], bytes]) -> Encoder:
    """`image` gives the bytes of a blob by its name."""
    return _DIALECTS[prompt.facts.model.api].body(prompt, image)


async def call(model: Model, body: bytes, key: str | None, on_delta: OnDelta) -> Answer | Failure:
    """Sends exactly `body`, once. Only cancellation raises."""
    key = (key or "").strip()
    if not (key.isascii() and key.isprintable()):
        message = f"{model.token_key} holds characters that no key has. Copy the key again."
        return Failure(kind="auth", message=message, refused=True)
    try:
        with await clients.lease(model, key or None) as client:
            options = {"headers": clients.auth(model, key) | headers(model)}
            outcome = await _send(client, model, body, options, on_delta)
    except Exception as error:
        outcome = Failure(kind="invalid", message=f"Cannot call {model.name}: {_cause(error)}", refused=True)
    if isinstance(outcome, Answer):
        return outcome
    # Servers quote the key that they refuse. It is removed before the cut could leave half of it.
    message = outcome.message.replace(key, "[key]") if key else outcome.message
    message = " ".join(whole(message[:_LONGEST_MESSAGE]).split())
    if outcome.kind == "auth":
        remedy = f"Check {model.token_key}." if model.token_key else "Name a key with `token_key`."
        message = f"{message.rstrip('.')}. {remedy}"
    return outcome.model_copy(update={"message": message})


async def _send(client: Any, model: Model, body: bytes, options: Json, on_delta: OnDelta) -> Answer | Failure:
    import httpx2

    dialect = _DIALECTS[model.api]
    try:
        response = await client.post(
            dialect.path, cast_to=httpx2.Response, content=body, options=options, stream=True
        )
    except Exception as error:
        return _unanswered(model, error)
    stream = dialect.stream(model, on_delta)
    try:
        try:
            async for chunk in response.aiter_bytes():
                stream.feed(chunk)
        except Exception as error:
            return stream.outcome(f"The reply broke off: {_cause(error)}")
        finally:
            await response.aclose()
        if not stream.events and "event-stream" not in response.headers.get("content-type", ""):
            message = f"{_host(model)} did not answer with a stream of events. Check `base_url`."
            return Failure(kind="invalid", message=message)
        stream.check_limit(body)
        return stream.outcome()
    except Exception as error:
        return Failure(kind="transient", message=f"The reply could not be read: {_cause(error)}")


def _unanswered(model: Model, error: Exception) -> Failure:
    import httpx2

    if isinstance(response := getattr(error, "response", None), httpx2.Response):
        try:
            text = response.text
        except httpx2.StreamError:
            text = ""
        return failures.refusal(response.status_code, text, response.headers)
    cause = error.__cause__ or error
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        message = f"Cannot reach {_host(model)} ({_cause(cause)}). Check the server and `base_url`."
        return Failure(kind="transient", message=message, refused=True)
    return Failure(kind="transient", message=f"{_host(model)} did not answer: {_cause(cause)}")


def _host(model: Model) -> str:
    """The rest of the URL may hold a secret."""
    return urlsplit(clients.base_url(model)).netloc.rpartition("@")[2]


def _cause(error: BaseException) -> str:
    return str(error) or type(error).__name__


def losses(view: Sequence[Entry], model: Model) -> list[str]:
    """What `model` would not get as it stands in `view`, one phrase for each kind of thing."""
    # An external agent takes no more than the plainest API does.
    body = _DIALECTS.get(model.api, _DIALECTS["chat"]).body
    legal, ids = body.legal_id(model), set[str]()
    lost: Counter[tuple[str, str]] = Counter()
    for entry in view:
        if not isinstance(entry.item, Reply):
            unsendable = sum(not sendable(image) for image in entry.item.images)
            lost["image", "left out: too large, or not PNG, JPEG, GIF or WebP"] += unsendable
            continue
        for block in entry.item.blocks:
            if isinstance(block, Thinking) and not body.own(block, model):
                lost["thinking block", f"of {block.model or 'another model'} dropped"] += 1
            elif isinstance(block, Call):
                lost["call id", "replaced"] += block.id in ids or not legal.fullmatch(block.id)
                lost["call", "with malformed arguments quoted"] += arguments(block) is None
                ids.add(block.id)
    return [f"{n} {noun}{'s' * (n > 1)} {fate}" for (noun, fate), n in lost.items() if n]
