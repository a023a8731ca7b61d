"""Loads the built-in coding agent with the user's `[coder]` settings. Project files cannot change it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from orchestrator.agent_file.load import LoadedTeam, load_agent_file
from orchestrator.config.services import BUILT_IN
from orchestrator.config.settings import FILE_NAME, load_settings, mcp_toolsets
from orchestrator.model.errors import BadInput

FILE = Path(__file__).parents[1] / "config" / "coder.yaml"
"""Stored sessions identify the built-in agent by this path, so the file must not move."""


def load(home: Path, env: Mapping[str, str], models: Sequence[str] = ()) -> LoadedTeam:
    own = load_settings(home).coder
    keys = [service.token_key for service in BUILT_IN.values() if service.auto_model and service.token_key]
    if not (models or "model" in own or any(env.get(key, "").strip() for key in keys)):
        raise BadInput(
            "The coding agent needs a model.",
            f"Set one of {', '.join(keys)}, or run `segue --model PROVIDER/NAME`.",
        )
    document = yaml.safe_load(FILE.read_text(encoding="utf-8"))
    root, runtime = document["agents"]["root"], document["runtime"]
    runtime |= {"network_allowlist": own.get("hosts", []), "writable_paths": own.get("writable_paths", [])}
    for toolset in (it for agent in document["agents"].values() for it in agent["toolsets"]):
        if toolset["type"] in ("shell", "background_jobs"):
            toolset["env"] = {name: f"${{env.{name}}}" for name in own.get("env", ()) if name in env}
    root["toolsets"][:0] = mcp_toolsets(own)  # Secrets in them are read again by their place in this list.
    models = _choose_model(document, own, models)
    try:
        checked = load_agent_file(home / FILE_NAME, env=env, models=models, data=document)
    except BadInput as error:
        raise BadInput(_in_the_settings(error.reason, own, home), error.remedy) from None
    warnings = tuple(_in_the_settings(each, own, home) for each in checked.warnings)
    return LoadedTeam(checked.team.model_copy(update={"path": str(FILE)}), warnings)


def _in_the_settings(problems: str, own: Mapping[str, Any], home: Path) -> str:
    """Rewrites each problem's location to the setting that caused it."""
    places = {f"agents.root.toolsets[{n}]": f"mcp.{name}" for n, name in enumerate(own.get("mcp", ()))}
    places |= {
        "runtime.network_allowlist": "hosts",
        "runtime.": "",
        "models.default.": "",
        "models.default": "model",
    }
    lines = f"\n{problems}"
    for place, setting in places.items():
        lines = lines.replace(f"\n{place}", f"\n{home / FILE_NAME}: coder.{setting}")
    return lines[1:]


def _choose_model(document: dict[str, Any], own: Mapping[str, Any], given: Sequence[str]) -> Sequence[str]:
    """A gateway serves every model of the provider that it is set for. Returns the overrides that remain."""
    if "model" not in own:
        return given
    provider, _, name = own["model"].partition("/")
    gateway = {key: own[key] for key in ("base_url", "token_key") if key in own}
    window = {"provider_opts": {"context_size": own["context_size"]}} if "context_size" in own else {}
    document["models"] = {"default": {"provider": provider, "model": name, **gateway, **window}}
    for agent in document["agents"].values():
        agent["model"] = "default"
    overrides = []
    for number, override in enumerate(given):
        agent, equals, reference = override.rpartition("=")
        if gateway and "," not in override and reference.startswith(f"{provider}/"):
            name, reference = reference.partition("/")[2], f"given-{number}"
            document["models"][reference] = {"provider": provider, "model": name, **gateway}
        overrides.append(f"{agent}{equals}{reference}")
    return overrides
