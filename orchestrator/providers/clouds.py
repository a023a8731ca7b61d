"""Sends requests to Bedrock, Vertex AI, Azure OpenAI and Anthropic's identity federation through their SDKs.

The SDK clients sign a request and send its body unchanged. Each SDK is imported only when needed.
"""

import asyncio
import functools
import json
import subprocess
from collections.abc import AsyncIterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote
from weakref import WeakKeyDictionary

import httpx2

from orchestrator.config.tuning import anthropic_version
from orchestrator.model.errors import SegueError
from orchestrator.model.team import Cloud, ModelConfig
from orchestrator.providers import clients

_EXTRAS = {"bedrock": "botocore", "vertex": "google.auth"}
_TOKEN_SECONDS = 30

_built: WeakKeyDictionary[httpx2.AsyncClient, dict[tuple[ModelConfig, str | None], Any]] = WeakKeyDictionary()


class NoCredentials(Exception):
    """The platform's credentials could not be found or renewed."""


async def post(
    http: httpx2.AsyncClient, model: ModelConfig, key: str | None, path: str, body: bytes
) -> httpx2.Response:
    """`path` is the API's standard path. Raises the SDK's errors, which carry the response."""
    assert model.cloud
    known = _built.setdefault(http, {})
    if (model, key) not in known:
        # An SDK takes seconds to import, and other sessions share this process.
        known[model, key] = await asyncio.to_thread(_client, http, model, model.cloud, key)
    headers = clients.own_headers(model)
    if model.cloud.kind == "bedrock":
        headers.pop("anthropic-beta", None)  # They are in the body.
    elif model.cloud.kind == "federation":
        headers.setdefault("anthropic-version", anthropic_version(model))
    elif model.cloud.kind == "vertex":
        token = key or await asyncio.to_thread(_google_token, model.cloud["credentials_file"])
        headers["Authorization"] = f"Bearer {token}"
    options = {"headers": headers, "timeout": clients.timeout(model)}
    try:
        response: httpx2.Response = await known[model, key].post(
            _path(model, model.cloud, path),
            cast_to=httpx2.Response,
            content=body,
            options=options,
            stream=True,
        )
    except Exception as error:
        signing = type(error).__module__.startswith(("botocore", "anthropic.lib.credentials"))
        if signing or isinstance(error, RuntimeError):
            raise NoCredentials(error) from error
        raise
    return response


async def events(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Converts Bedrock's binary frames to server-sent events."""
    from anthropic._cloud_clients.bedrock._stream_decoder import AWSEventStreamDecoder

    async for event in AWSEventStreamDecoder().aiter_bytes(chunks):
        yield b"data: %b\n" % event.data.replace("\n", " ").encode()


def _path(model: ModelConfig, cloud: Cloud, usual: str) -> str:
    name = quote(model.model, safe=":@")
    match cloud.kind:
        case "bedrock" if model.api == "anthropic":
            return f"/model/{name}/invoke-with-response-stream"
        case "bedrock":
            return f"/openai/v1{usual}"
        case "vertex":
            project, location = (quote(part, safe=":") for part in (cloud["project"], _location(cloud)))
            place = f"/projects/{project}/locations/{location}"
            if model.api == "anthropic":
                return f"{place}/publishers/anthropic/models/{name}:streamRawPredict"
            return f"{place}/endpoints/openapi{usual}"
        case "azure" if cloud["api_version"][:1].isdigit():
            # Azure's older API has a date as its version, and the deployment in its path.
            return f"/deployments/{name}{usual}" if model.api == "chat" else usual
        case "azure" | "federation":
            return f"/v1{usual}"


def _location(cloud: Cloud) -> str:
    return cloud["location"] or "global"


def _client(http: httpx2.AsyncClient, model: ModelConfig, cloud: Cloud, key: str | None) -> Any:
    _require_extra(cloud)
    common: dict[str, Any] = {"max_retries": 0, "http_client": http}
    client: Any
    if cloud.kind == "azure":
        import openai

        endpoint = (model.base_url or "").rstrip("/").removesuffix("/v1").removesuffix("/openai")
        credential: dict[str, Any] = {"api_key": key} if key else {"azure_ad_token": cloud["entra_token"]}
        client = openai.AsyncAzureOpenAI(
            azure_endpoint=endpoint, api_version=cloud["api_version"] or "v1", **credential, **common
        )
        client.organization = client.project = None
    else:
        client = _anthropic_client(model, cloud, key, common | {"open_telemetry": False})
    # Both SDKs always read headers from the environment, which may hold another program's key.
    client._custom_headers = {}
    return client


def _anthropic_client(model: ModelConfig, cloud: Cloud, key: str | None, common: dict[str, Any]) -> Any:
    import anthropic

    if cloud.kind == "vertex":
        url = model.base_url and model.base_url.rstrip("/").removesuffix("/v1") + "/v1"
        return anthropic.AsyncAnthropicVertex(
            region=_location(cloud), project_id=cloud["project"], base_url=url, **common
        )
    if cloud.kind == "federation":
        url = clients.base_url(model).removesuffix("/v1")
        if key:
            return anthropic.AsyncAnthropic(api_key=key, base_url=url, **common)
        credentials = anthropic.WorkloadIdentityCredentials(
            identity_token_provider=lambda: _identity_token(cloud),
            federation_rule_id=cloud["federation_rule_id"],
            organization_id=cloud["organization_id"],
            service_account_id=cloud["service_account_id"] or None,
        )
        return anthropic.AsyncAnthropic(credentials=credentials, base_url=url, **common)
    signing: dict[str, Any] = {"aws_profile": cloud["profile"] or None}
    if key:
        signing = {"api_key": key}
    elif cloud["access_key"]:
        names = ("access_key", "secret_key", "session_token")
        signing = {f"aws_{name}": cloud[name] or None for name in names}
    region = cloud["region"] or _profile_region(signing.get("aws_profile")) or "us-east-1"
    return anthropic.AsyncAnthropicBedrock(aws_region=region, base_url=model.base_url, **signing, **common)


def _require_extra(cloud: Cloud) -> None:
    module = _EXTRAS.get(cloud.kind)
    if module and not (find_spec(module.partition(".")[0]) and find_spec(module)):
        # By path, because the name `segue` on PyPI belongs to another project.
        remedy = f"In Segue's checkout, run `pip install '.[{cloud.kind}]'`. Do so on every node."
        raise SegueError(f"{module} is not installed.", remedy)


def _profile_region(profile: str | None) -> str | None:
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    try:
        region: str | None = Session(profile=profile).get_config_variable("region")
    except BotoCoreError as error:
        raise NoCredentials(error) from error
    return region


@functools.cache
def _google_credentials(file: str) -> Any:
    import google.auth

    auth: Any = google.auth  # Its functions have no types.
    scopes = ["https://www.googleapis.com/auth/cloud-platform"]
    return (auth.load_credentials_from_file(file, scopes) if file else auth.default(scopes))[0]


def _google_token(file: str) -> str:
    from google.auth.exceptions import GoogleAuthError, TransportError
    from google.auth.transport.requests import Request

    try:
        credentials = _google_credentials(file)
        if not credentials.valid:
            credentials.refresh(Request())
    except TransportError:
        raise
    except GoogleAuthError as error:
        _google_credentials.cache_clear()  # The user may sign in again.
        raise NoCredentials(error) from error
    return str(credentials.token)


def _identity_token(cloud: Cloud) -> str:
    """Reads the token again for each exchange, since such tokens are rotated."""
    try:
        if cloud["token_file"]:
            return Path(cloud["token_file"]).expanduser().read_text().strip()
        if cloud["token_command"]:
            words = json.loads(cloud["token_command"])["words"]
            return subprocess.check_output(
                words, text=True, stdin=subprocess.DEVNULL, timeout=_TOKEN_SECONDS
            ).strip()
        if url := cloud["token_url"]:
            prefix = "token_header:"
            headers = {
                name.removeprefix(prefix): text for name, text in cloud.settings if name.startswith(prefix)
            }
            response = httpx2.get(
                url, headers=headers, timeout=_TOKEN_SECONDS, trust_env=not clients.is_loopback(url)
            )
            if not response.is_success:
                raise ValueError(f"its server answered {response.status_code}")
            return str(
                response.json()[cloud["token_field"]] if cloud["token_field"] else response.text
            ).strip()
    except (OSError, subprocess.SubprocessError, ValueError, KeyError) as error:
        raise NoCredentials(f"The identity token could not be read: {error}") from error
    return cloud["token"]
