"""The providers and tools that need no definition in an agent file."""

from dataclasses import dataclass

from orchestrator.model.team import Api


@dataclass(frozen=True)
class BuiltIn:
    api: Api
    base_url: str | None = None
    token_key: str | None = None
    command: tuple[str, ...] = ()
    auto_model: str | None = None
    """What `model: auto` picks when this is the first provider with a key."""


BUILT_IN = {
    "anthropic": BuiltIn("anthropic", None, "ANTHROPIC_API_KEY", auto_model="claude-sonnet-5-5"),
    "openai": BuiltIn("responses", None, "OPENAI_API_KEY", auto_model="gpt-5"),
    "google": BuiltIn(
        "chat",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GOOGLE_API_KEY",
        auto_model="gemini-2.5-flash",
    ),
    "gemini": BuiltIn(
        "chat",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        auto_model="gemini-2.5-flash",
    ),
    "mistral": BuiltIn(
        "chat", "https://api.mistral.ai/v1", "MISTRAL_API_KEY", auto_model="mistral-small-latest"
    ),
    "openrouter": BuiltIn(
        "chat", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", auto_model="openrouter/auto"
    ),
    "xai": BuiltIn("chat", "https://api.x.ai/v1", "XAI_API_KEY"),
    "nebius": BuiltIn("chat", "https://api.studio.nebius.com/v1", "NEBIUS_API_KEY"),
    "dmr": BuiltIn("chat", "http://127.0.0.1:12434/engines/v1"),
    "llama.cpp": BuiltIn("chat", "http://127.0.0.1:8080/v1"),
    "ollama": BuiltIn("chat", "http://127.0.0.1:11434/v1"),
    "vllm": BuiltIn("chat", "http://127.0.0.1:8000/v1"),
    "claude-code": BuiltIn("acp", command=("claude-agent-acp",)),
    "codex": BuiltIn("acp", command=("codex-acp",)),
}

SPELLINGS = {"llamacpp": "llama.cpp", "llama-cpp": "llama.cpp", "llama_cpp": "llama.cpp"}

UNSUPPORTED = ("amazon-bedrock", "azure")

API_TYPES: dict[str, Api] = {"openai_chatcompletions": "chat", "openai_responses": "responses"}

KEY_NAMES = frozenset(built_in.token_key for built_in in BUILT_IN.values() if built_in.token_key)

CORE_TOOLSETS = {
    "user_prompt": ("user_prompt",),
    "background_agents": (
        *("run_background_agent", "list_background_agents", "view_background_agent"),
        *("stop_background_agent", "wait_background_agents"),
    ),
}
CORE_TOOLS = frozenset(["transfer_task", "handoff", "recall"]).union(*CORE_TOOLSETS.values())
"""The runner offers and runs these itself, so no toolset may take their names."""
