"""The providers that an agent file can name without defining them."""

import functools
from dataclasses import dataclass

from orchestrator.model.errors import BadInput
from orchestrator.model.provider import ModelProvider
from orchestrator.model.team import Api


@dataclass(frozen=True)
class Service:
    api: Api = "plugin"
    base_url: str | None = None
    token_key: str | None = None
    command: tuple[str, ...] = ()
    auto_model: str | None = None
    """What `model: auto` picks when this is the first provider with a key."""
    provider: ModelProvider | None = None
    """The code behind a service that speaks none of the built-in APIs."""


BUILT_IN = {
    "anthropic": Service("anthropic", None, "ANTHROPIC_API_KEY", auto_model="claude-sonnet-5-5"),
    "openai": Service("responses", None, "OPENAI_API_KEY", auto_model="gpt-5"),
    "google": Service(
        "chat",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GOOGLE_API_KEY",
        auto_model="gemini-2.5-flash",
    ),
    "gemini": Service(
        "chat",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        auto_model="gemini-2.5-flash",
    ),
    "mistral": Service(
        "chat", "https://api.mistral.ai/v1", "MISTRAL_API_KEY", auto_model="mistral-small-latest"
    ),
    "openrouter": Service(
        "chat", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", auto_model="openrouter/auto"
    ),
    "xai": Service("chat", "https://api.x.ai/v1", "XAI_API_KEY"),
    "nebius": Service("chat", "https://api.studio.nebius.com/v1", "NEBIUS_API_KEY"),
    "dmr": Service("chat", "http://127.0.0.1:12434/engines/v1"),
    "llama.cpp": Service("chat", "http://127.0.0.1:8080/v1"),
    "ollama": Service("chat", "http://127.0.0.1:11434/v1"),
    "vllm": Service("chat", "http://127.0.0.1:8000/v1"),
    "claude-code": Service("acp", command=("claude-agent-acp",)),
    "codex": Service("acp", command=("codex-acp",)),
}

SPELLINGS = {"llamacpp": "llama.cpp", "llama-cpp": "llama.cpp", "llama_cpp": "llama.cpp"}

UNSUPPORTED = ("amazon-bedrock", "azure")

API_TYPES: dict[str, Api] = {"openai_chatcompletions": "chat", "openai_responses": "responses"}

KEY_NAMES = frozenset(built_in.token_key for built_in in BUILT_IN.values() if built_in.token_key)


@functools.cache
def installed(name: str) -> Service | None:
    """The service that a package adds under this name, through the entry point group `segue.providers`."""
    from importlib.metadata import entry_points  # Only an unknown name pays for the search.

    for entry in entry_points(group="segue.providers", name=name):
        remedy = f"Mend or remove the package that has {entry.value}."
        try:
            service = entry.load()
        except Exception as error:
            raise BadInput(f"The provider {name} could not be loaded: {error!r}.", remedy) from None
        if not isinstance(service, Service) or (service.api == "plugin") != bool(service.provider):
            raise BadInput(f"The provider {name} is not a `Service` with an `api` or a `provider`.", remedy)
        return service
    return None
