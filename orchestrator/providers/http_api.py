"""Sends one request to a model API over HTTP, streams the reply, and turns any error into a `Failure`."""

import asyncio
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import httpx2

from orchestrator.config.secrets import secret_parts
from orchestrator.config.services import SECRET_SETTINGS
from orchestrator.model.answers import Failure, ModelResponse, OnDelta, Piece
from orchestrator.model.team import ModelConfig
from orchestrator.model.text import fix_surrogates
from orchestrator.providers import clients, clouds, direct, failures, rejected_settings
from orchestrator.providers.rejected_content import blamed, over_quota
from orchestrator.providers.stream import ReplyStream

STALL_SECONDS = 30.0
_MAX_MESSAGE = 1000
_MIN_SECRET = 8

_Response = httpx2.Response | direct.Response


class StallTimer:
    """Sends a notice when a server has sent nothing for a long time. One timer serves a whole reply."""

    def __init__(self, model: ModelConfig, on_delta: OnDelta) -> None:
        self._model, self._on_delta = model, on_delta
        self._loop = asyncio.get_running_loop()
        self._since = self._loop.time()
        self._timer = self._loop.call_later(STALL_SECONDS, self._check)

    def close(self) -> None:
        self._timer.cancel()

    def reset(self) -> None:
        self._since = self._loop.time()

    def _check(self) -> None:
        silent = self._loop.time() - self._since
        if silent >= STALL_SECONDS:
            limit = f"The call times out after {self._model.stall_timeout:g} s."
            self._on_delta(Piece(f"{self._model.name} has been silent for {silent:.0f} s. {limit}", "notice"))
        self._timer = self._loop.call_later(
            silent if silent >= STALL_SECONDS else STALL_SECONDS - silent, self._check
        )


async def call(path: str, body: bytes, key: str | None, stream: ReplyStream) -> ModelResponse | Failure:
    model, key = stream.model, (key or "").strip()
    for name, value in ((model.token_key or "The key", key), *model.headers):
        if not (value.isascii() and value.isprintable()):
            message = f"{name} contains characters that are not valid in a key or header. Copy it again."
            return Failure(kind="auth", message=message, refused=True)
    try:
        with closing(StallTimer(model, stream.on_delta)) as timer, ExitStack() as held:
            sent = await (_post_signed if model.cloud else _post)(held, model, key or None, path, body)
            outcome = sent if isinstance(sent, Failure) else await _read(sent, body, stream, timer)
    except Exception as error:
        outcome = Failure(kind="invalid", message=f"Cannot call {model.name}: {_cause(error)}", refused=True)
    if isinstance(outcome, ModelResponse):
        return outcome
    return explained(outcome, model, body, key)


def explained(failure: Failure, model: ModelConfig, body: bytes, key: str) -> Failure:
    """Adds what the request tells about the cause, and what to do about it."""
    failure = rejected_settings.with_correction(over_quota(failure, body), model, body)
    return _redacted_with_advice(blamed(failure, body), model, key)


async def _post(
    held: ExitStack, model: ModelConfig, key: str | None, path: str, body: bytes
) -> _Response | Failure:
    url, headers = clients.url(model, path), clients.headers(model, key)
    try:
        if direct.reaches(clients.base_url(model)):
            return await direct.post(url, headers, body, model.stall_timeout)
        client, timeout = held.enter_context(clients.borrow(model)), clients.timeout(model)
        request = client.build_request("POST", url, content=body, headers=headers, timeout=timeout)
        return await client.send(request, stream=True)
    except (httpx2.HTTPError, OSError) as error:
        return _connection_failure(model, error)


async def _post_signed(
    held: ExitStack, model: ModelConfig, key: str | None, path: str, body: bytes
) -> _Response | Failure:
    client = held.enter_context(clients.borrow(model))
    try:
        return await clouds.post(client, model, key, path, body)
    except Exception as error:
        causes = list(_causes(error))
        if lost := next((each for each in causes if isinstance(each, httpx2.TransportError)), None):
            return _connection_failure(model, lost)
        if any(isinstance(each, clouds.NoCredentials) for each in causes):
            return Failure(kind="auth", message=_cause(error), refused=True)
        if isinstance(response := getattr(error, "response", None), httpx2.Response):
            return failures.refusal(response.status_code, response.text, response.headers)
        if any(isinstance(each, OSError) for each in causes):
            return _connection_failure(model, error)
        raise


async def _read(
    response: _Response, body: bytes, stream: ReplyStream, timer: StallTimer
) -> ModelResponse | Failure:
    model, kind = stream.model, response.headers.get("content-type", "")
    try:
        try:
            chunks = response.aiter_bytes()
            if response.status_code // 100 != 2:
                text = b"".join([chunk async for chunk in chunks]).decode(errors="replace")
                return failures.refusal(response.status_code, text, response.headers)
            async for chunk in clouds.events(chunks) if "amazon.eventstream" in kind else chunks:
                timer.reset()
                stream.feed(chunk)
        except Exception as error:
            return stream.outcome(body, _stalled(model, error) or f"The reply broke off: {_cause(error)}")
        finally:
            await response.aclose()
        if not stream.events and "event-stream" not in kind and "eventstream" not in kind:
            message = f"{_host(model)} did not answer with a stream of events. Check `base_url`."
            return Failure(kind="invalid", message=message)
        return stream.outcome(body)
    except Exception as error:
        return Failure(kind="transient", message=f"The reply could not be read: {_cause(error)}")


def _redacted_with_advice(failure: Failure, model: ModelConfig, key: str) -> Failure:
    message = failure.message
    others = [value for _, value in model.headers if model.other_keys]
    others += [model.cloud[name] for name in SECRET_SETTINGS] if model.cloud else []
    secrets = [word for value in others for word in value.split() if len(word) >= _MIN_SECRET]
    settings = *model.headers, ("", model.base_url or "")
    secrets += [text[it.start : it.end] for name, text in settings for it in secret_parts(name, text)]
    # Servers quote a rejected key. Redact it before truncating, which could leave half of it.
    for secret in filter(None, (key, *secrets)):
        message = message.replace(secret, "[key]")
    message = " ".join(fix_surrogates(message[:_MAX_MESSAGE]).split())
    advice = rejected_settings.advice(failure, model)
    if failure.kind == "auth" and not advice:
        source = model.token_key or ("the credentials" if model.cloud else ", ".join(model.other_keys))
        advice = f"Check {source}." if source else "Name a key with `token_key`."
    return failure.model_copy(update={"message": f"{message.rstrip('.')}. {advice}" if advice else message})


def _connection_failure(model: ModelConfig, error: BaseException) -> Failure:
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in _causes(error)):
        message = f"The certificate of {_host(model)} is not trusted ({_cause(error)}). Check SSL_CERT_FILE."
        return Failure(kind="invalid", message=message, refused=True)
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        message = f"Cannot reach {_host(model)} ({_cause(error)}). Check the server and `base_url`."
        return Failure(kind="transient", message=message, refused=True, unreached=True)
    message = _stalled(model, error) or f"{_host(model)} did not answer: {_cause(error)}"
    return Failure(kind="transient", message=message)


def _stalled(model: ModelConfig, error: BaseException) -> str:
    if isinstance(error, httpx2.ReadTimeout):
        return f"{_host(model)} was silent for {model.stall_timeout:g} s, which is its `stall_timeout`."
    return ""


def _host(model: ModelConfig) -> str:
    """The rest of the URL may hold a secret."""
    if model.cloud and not model.base_url:
        return model.provider
    return urlsplit(clients.base_url(model)).netloc.rpartition("@")[2]


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _cause(error: BaseException) -> str:
    return str(error) or type(error).__name__
