"""Every key of Docker Agent's schema either works, or is named as a feature that Segue lacks."""

import json
import os
from pathlib import Path

import pytest

from orchestrator.agent_file.load import load_agent_file
from orchestrator.model.errors import BadInput

pytestmark = pytest.mark.skipif(not os.environ.get("SEGUE_CORPUS"), reason="SEGUE_CORPUS is not set")
AGENT, TOOLSET = ("agents", "root"), ("agents", "root", "toolsets", 0)
HOOK = (*AGENT, "hooks", "stop", 0)
# Where each definition stands, and what must be there for its keys to be read.
PLACES = {
    "": ((), {}),
    "AgentConfig": (AGENT, {}),
    "FallbackConfig": ((*AGENT, "fallback"), {}),
    "HarnessConfig": ((*AGENT, "harness"), {"type": "codex"}),
    "CacheConfig": ((*AGENT, "cache"), {}),
    "CommandConfig": ((*AGENT, "commands", "go"), {}),
    "InlineSkill": ((*AGENT, "skills", 0), {}),
    "HooksConfig": ((*AGENT, "hooks"), {}),
    "HookMatcherConfig": ((*AGENT, "hooks", "pre_tool_use", 0), {}),
    "HookDefinition": (HOOK, {}),
    "ModelConfig": (("models", "m"), {"provider": "openai", "model": "gpt-5"}),
    "CostConfig": (("models", "m", "cost"), {}),
    "CapabilitiesConfig": (("models", "m", "capabilities"), {}),
    "ProviderConfig": (("providers", "p"), {"base_url": "http://127.0.0.1:9"}),
    "RuntimeDefaults": (("runtime",), {}),
    "PermissionsConfig": (("permissions",), {}),
    "Metadata": (("metadata",), {}),
    "Toolset": (TOOLSET, {"type": "think"}),
    "MCPToolset": (("mcps", "s"), {}),
    "Remote": (("mcps", "s", "remote"), {}),
    "RemoteOAuthConfig": (("mcps", "s", "remote", "oauth"), {}),
    "Lifecycle": (("mcps", "s", "lifecycle"), {}),
    "ApiConfig": (("toolsets", "api", "api_config"), {}),
    "ScriptShellToolConfig": (("toolsets", "script", "shell", "go"), {}),
    "PostEditConfig": (("toolsets", "filesystem", "post_edit", 0), {}),
    "AuthConfig": (("models", "m", "auth"), {}),
    "FederationAuthConfig": (("models", "m", "auth", "workload_identity_federation"), {}),
    "IdentityTokenSourceConfig": (
        ("models", "m", "auth", "workload_identity_federation", "identity_token"),
        {},
    ),
}
INSIDE_WHAT_IS_LACKING = {"RoutingRule", "RAGConfig"}


def complaints(path, keys):
    document = {
        "agents": {"root": {"model": "openai/gpt-5"}},
        "models": {"m": {"provider": "anthropic", "model": "x"}},
    }
    part = document
    for step, following in zip(path, (*path[1:], ""), strict=False):
        part = part[0] if step == 0 else part.setdefault(step, [{}] if following == 0 else {})
    part.update(keys)
    for kind, toolset in document.get("toolsets", {}).items() if path else ():
        toolset["type"] = kind
    try:
        load_agent_file(Path("agent.yaml"), env={}, data=document)
    except BadInput as error:
        return str(error)
    return ""


@pytest.fixture
def definitions():
    schema = json.loads(Path(os.environ["SEGUE_CORPUS"], "agent-yaml/schema-2026-07.json").read_text())
    return {
        name: each["properties"]
        for name, each in {"": schema, **schema["definitions"]}.items()
        if "properties" in each
    }


def test_no_key_is_called_unknown(definitions):
    assert set(definitions) == set(PLACES) | INSIDE_WHAT_IS_LACKING
    assert "unknown key" in complaints(AGENT, {"invented": "x"})
    unknown = [
        (name, key)
        for name, (path, given) in PLACES.items()
        for key in definitions[name]
        if "unknown key" in complaints(path, {key: "x"} | given)
    ]
    assert unknown == []


def test_every_toolset_type_works_or_is_named_as_lacking(definitions):
    said = {kind: complaints(TOOLSET, {"type": kind}) for kind in definitions["Toolset"]["type"]["enum"]}
    assert not [kind for kind, text in said.items() if "unknown toolset" in text]
    lacking = {kind for kind, text in said.items() if "Segue lacks" in text}
    assert lacking == {
        "a2a",
        "lsp",
        "rag",
        "mcp_catalog",
        "model_picker",
        "open_url",
        "session_context",
    }
