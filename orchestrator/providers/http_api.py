"""A model API that is reached over HTTP, and answers with a stream of events."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from orchestrator.config.tuning import headers
from orchestrator.model.answers import Answer, Encoder, Failure, OnDelta
from orchestrator.model.items import ModelFacts, Prompt
from orchestrator.model.team import Model
from orchestrator.providers import clients, failures
from orchestrator.providers.encoding import Body
from orchestrator.providers.facts import describe
from orchestrator.providers.stream import Stream, whole
from orchestrator.providers.turns import Json

_LONGEST_MESSAGE = 1000


@dataclass(frozen=True)
class HttpApi:
    path: str
    body: type[Body]
    stream: type[Stream]

    async def describe(self, model: Model, key: str | None) -> ModelFacts:
        return await describe(model, key)

    def encoder(self, prompt: Prompt, image: Callable[[str], bytes]) -> Encoder:
        return self.body(prompt, image)

    async def call(self, model: Model, body: bytes, key: str | None, on_delta: OnDelta) -> Answer | Failure:
        key = (key or "").strip()
        if not (key.isascii() and key.isprintable()):
            message = f"{model.token_key} holds characters that no key has. Copy the key again."
            return Failure(kind="auth", message=message, refused=True)
        try:
            with await clients.lease(model, key or None) as client:
                options = {"headers": clients.auth(model, key) | headers(model)}
                outcome = await self._send(client, model, body, options, on_delta)
        except Exception as error:
            outcome = Failure(
                kind="invalid", message=f"Cannot call {model.name}: {_cause(error)}", refused=True
            )
        if isinstance(outcome, Answer):
            return outcome
        # Servers quote the key that they refuse. It is removed before the cut could leave half of it.
        message = outcome.message.replace(key, "[key]") if key else outcome.message
        message = " ".join(whole(message[:_LONGEST_MESSAGE]).split())
        if outcome.kind == "auth":
            remedy = f"Check {model.token_key}." if model.token_key else "Name a key with `token_key`."
            message = f"{message.rstrip('.')}. {remedy}"
        return outcome.model_copy(update={"message": message})

    async def _send(
        self, client: Any, model: Model, body: bytes, options: Json, on_delta: OnDelta
    ) -> Answer | Failure:
        import httpx2

        try:
            response = await client.post(
                self.path, cast_to=httpx2.Response, content=body, options=options, stream=True
            )
        except Exception as error:
            return _unanswered(model, error)
        stream = self.stream(model, on_delta)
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
