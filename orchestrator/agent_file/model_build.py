"""Builds a `ModelConfig` from its provider's defaults and the agent file's settings."""

import re

from orchestrator.agent_file.model_settings import Layer, secret_variables
from orchestrator.config.claude import claude
from orchestrator.config.services import CLOUD_OPTIONS, CLOUD_SECRETS, Service
from orchestrator.config.tuning import SAMPLING, adjustments, is_reasoning_model
from orchestrator.config.values import Value, json_text
from orchestrator.model.team import Api, Cloud, CloudKind, ModelConfig

_LOCAL = re.compile(r"(?i)https?://(localhost|127(\.\d+){3}|\[::1\])([:/]|$)")
_PENALTIES = ("frequency_penalty", "presence_penalty")
_UNSUPPORTED: dict[Api, tuple[str, ...]] = {
    "anthropic": _PENALTIES,
    "responses": (*_PENALTIES, "task_budget"),
    "chat": ("task_budget",),
    "plugin": (),
    "acp": (*SAMPLING, "max_tokens", "thinking_budget", "task_budget", "parallel_tool_calls", "base_url"),
}


def build_model(provider: str, service: Service, name: str, layer: Layer, at: Value) -> ModelConfig:
    cloud = _cloud(provider, service, layer, at)
    api, token_key = _api(provider, service, name, layer), None if cloud else service.token_key
    base_url = layer.fields.get("base_url")
    if provider == "openai" and base_url and not str(base_url).startswith("https://api.openai.com/"):
        # Here `openai` names only the protocol, so OpenAI's key must not be sent.
        api, token_key = "chat", None
        if "token_key" not in layer.fields and not layer.headers and not _LOCAL.match(str(base_url)):
            at.warn('no key is sent to this server. Name one with `token_key`, or write `token_key: ""`.')
    if layer.api and api not in ("chat", "responses"):
        at.error(f"`api_type` does not apply to {provider}. Remove it, or use `provider: openai`.")
    api = layer.api or api
    fields = dict(layer.fields)
    for key in _UNSUPPORTED[api]:
        if fields.pop(key, None) is not None:
            at.warn(f"`{key}` has no effect, because {provider} does not take it. Remove it.")
    if service.command:
        if layer.options or layer.headers:
            at.warn(f"{provider} takes only `command` and `context_size` as options, and no headers.")
    elif not name:
        at.error("has no `model`. Give the name by which the provider knows it.")
    elif "command" in fields:
        at.error("`provider_opts.command` starts an external agent. Use provider claude-code or codex.")
    if provider == "ollama" and "context_size" not in fields:
        at.warn(
            "Ollama cuts long prompts silently, so this model will not run without its window. "
            "Set `provider_opts.context_size` under `models`."
        )
    headers = service.headers | layer.headers
    # For other providers, `region` and the like are ordinary request fields.
    options = layer.options if cloud else layer.cloud | layer.options
    identity = {
        "api": api,
        "provider": provider,
        "model": name or "default",
        "options_json": json_text(options),
        "headers": tuple(headers.items()),
        "cloud": cloud,
        "other_keys": (
            *secret_variables(headers | layer.federation),
            *(CLOUD_SECRETS[cloud.kind] if cloud else ()),
        ),
    }
    defaults = {"base_url": service.base_url, "token_key": token_key, "command": service.command}
    model = ModelConfig.model_validate(defaults | fields | identity)
    for note in adjustments(model):
        at.warn(note)
    return model


def _api(provider: str, service: Service, name: str, layer: Layer) -> Api:
    """Picks the API, which for some providers depends on the model."""
    if service.cloud == "bedrock":
        return "anthropic" if claude(name) or name.startswith("arn:") else "chat"
    if service.cloud == "vertex":
        return "anthropic" if claude(name) or layer.cloud.get("publisher") == "anthropic" else "chat"
    if service == Service("chat"):
        return service.api
    if provider.startswith("opencode") and claude(name):
        return "anthropic"
    if provider in ("azure", "github-copilot", "opencode-zen") and is_reasoning_model(name):
        return "responses"
    return service.api


def _cloud(provider: str, service: Service, layer: Layer, at: Value) -> Cloud | None:
    kind: CloudKind | None = service.cloud
    if layer.federation:
        if provider != "anthropic":
            at.error(f"`auth` does not apply to {provider}. Remove it, or use `provider: anthropic`.")
        return Cloud(kind="federation", settings=tuple(layer.federation.items()))
    if kind is None:
        return None
    for key in layer.cloud.keys() - set(CLOUD_OPTIONS[kind]):
        at.error(f"`provider_opts.{key}` does not apply to {provider}. Use {', '.join(CLOUD_OPTIONS[kind])}.")
    return Cloud(kind=kind, settings=tuple(layer.cloud.items()))
