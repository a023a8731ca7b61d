"""Reads and validates one agent's entry under `agents` in an agent file."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TypeVar

from orchestrator.agent_file.commands import read_commands
from orchestrator.agent_file.hooks import with_hooks
from orchestrator.agent_file.model_settings import EFFORTS, read_threshold
from orchestrator.agent_file.models import Models
from orchestrator.agent_file.permissions import read_permissions
from orchestrator.agent_file.skills import Skills, read_skills, with_skills
from orchestrator.config.document import YamlNode
from orchestrator.config.expand import expand_path
from orchestrator.config.problems import quoted
from orchestrator.config.secrets import check_prompt
from orchestrator.config.text_files import read_text
from orchestrator.config.values import Fields, Section, Value, json_text
from orchestrator.model.errors import BadInput
from orchestrator.model.team import (
    AgentConfig,
    Choice,
    ModelConfig,
    OutputSchema,
    Permissions,
    SlashCommand,
    Toolset,
)
from orchestrator.tools.definitions import read_only, read_toolsets

Shared = TypeVar("Shared")

_SWITCHES = ("worktree", "add_date", "add_environment_info", "add_description_parameter")
_LIMITS = (
    "max_iterations",
    "max_consecutive_tool_calls",
    "max_tool_result_tokens",
    "max_old_tool_call_tokens",
    "num_history_items",
)
_NOT_EXTERNAL = (
    *("toolsets", "use_toolsets", "sub_agents", "handoffs", "structured_output", "add_description_parameter"),
    *("skills", "use_skills", *_LIMITS),
)


@dataclass(frozen=True)
class Definitions:
    """The definitions that an agent can refer to by name."""

    file: Path
    models: Models
    servers: dict[str, Fields]
    agents: Collection[str]
    budgets: Collection[str]
    env: Mapping[str, str] | None
    """None while the file is only being checked."""
    toolsets: Mapping[str, tuple[Toolset, ...]]
    commands: Mapping[str, Mapping[str, SlashCommand]]
    skills: Mapping[str, Skills]


def read_agent(name: str, value: Value, scope: Definitions, override: Value | None) -> dict[str, AgentConfig]:
    """Returns the agent, and a sub-agent for each of its skills with `context: fork`."""
    if not name.strip() or not name.isprintable():
        value.error("not a name for an agent. Use printable text, such as `reviewer`.")
    with value.section() as keys:
        keys["rag"].lacking("RAG", "Use an MCP server for retrieval.")
        keys["code_mode_tools"].lacking("code mode")
        with keys["cache"].section() as cache:
            cache["enabled"].lacking("answering from a cache of replies")
            cache["case_sensitive"].flag(), cache["trim_spaces"].flag(), cache["path"].text()
        commands = {k: v for group in _shared(keys, "commands", scope.commands) for k, v in group.items()}
        successor = keys["force_handoff"]
        fields: Fields = {
            "name": name,
            "description": keys["description"].prose(),
            "instruction": _read_instruction(keys, scope),
            "welcome_message": keys["welcome_message"].prose(),
            "toolsets": _read_toolsets(keys, scope),
            "sub_agents": _read_references(keys["sub_agents"].items(), scope.agents, "agent"),
            "handoffs": _read_references(keys["handoffs"].items(), scope.agents, "agent"),
            "force_handoff": "".join(_read_references([successor] * successor.given, scope.agents, "agent")),
            "budgets": _read_references(keys["budgets"].items(), scope.budgets, "budget"),
            "permissions": _read_own_rules(keys["permissions"], scope),
            "commands": tuple((commands | read_commands(keys["commands"], scope.agents)).values()),
            "output": _read_output(keys["structured_output"]),
            "prompt_files": keys["add_prompt_files"].names(),
            "session_compaction": keys["session_compaction"].flag(True),
            "background_compaction": keys["background_compaction"].flag(True),
        }
        for item in keys["add_prompt_files"].items():
            item.template()
        fields |= {key: keys[key].flag() for key in _SWITCHES}
        # Both 0 and -1 switch a limit off.
        fields |= {key: max(keys.limit(key).integer(-1) or 0, 0) for key in _LIMITS}
        fields |= _read_models(keys, scope.models, override)
        redact = keys["redact_secrets"]
        fields["redaction"] = ("all" if redact.flag() else "off") if redact.given else "results"
        skills = sum(_shared(keys, "skills", scope.skills), read_skills(keys["skills"], scope.toolsets))
        agent = with_hooks(AgentConfig.model_validate(fields), keys["hooks"])
    if not agent.sub_agents and any(toolset.type == "background_agents" for toolset in agent.toolsets):
        keys["toolsets"].warn("`background_agents` has no agent to start. List some in `sub_agents`.")
    _check_external(agent, keys)
    return with_skills(agent, skills, readonly=keys["readonly"].flag())


def _check_external(agent: AgentConfig, keys: Section) -> None:
    for position, choice in enumerate(agent.choices):
        if not choice.model.external:
            continue
        why = f"{choice.model.provider}, which has its own tools and context. Restrict it with `permissions`."
        hooks = Section(keys["hooks"])
        for value, given in (
            (keys["readonly"], keys["readonly"].flag()),
            (keys["redact_secrets"], agent.redaction == "all"),
            (hooks["permission_request"], agent.hooked("permission_request")),
            (hooks["tool_response_transform"], agent.hooked("tool_response_transform")),
        ):
            if given:
                value.error(f"cannot be enforced on {why}")
        for key in () if position else _NOT_EXTERNAL:
            if keys[key].node.content:
                keys[key].warn(f"has no effect on {why}")


def _shared(keys: Section, kind: str, defined: Mapping[str, Shared]) -> list[Shared]:
    """Returns the definitions that `use_<kind>` names."""
    value = keys[f"use_{kind}"]
    found = [defined[name] for name in _read_references(value.items(), defined, kind.removesuffix("s"))]
    value.copies(sum(len(str(each)) for each in found))
    return found


def _read_toolsets(keys: Section, scope: Definitions) -> tuple[Toolset, ...]:
    own = read_toolsets(keys["toolsets"].items(), scope.servers, scope.file)
    toolsets = (*own, *chain.from_iterable(_shared(keys, "toolsets", scope.toolsets)))
    return read_only(toolsets) if keys.limit("readonly").flag() else toolsets


def _read_instruction(keys: Section, scope: Definitions) -> str:
    files = keys["instruction_file"]
    if not files.given:
        return keys["instruction"].prose()
    if keys["instruction"].name():
        files.error("cannot go with `instruction`. Keep one of the two.")
    texts = []
    for item in files.items() if files.is_list else [files]:
        if not item.required("the path of a text file") or (scope.env is None and "$" in item.template()):
            continue
        try:
            text = read_text(scope.file.parent / expand_path(item.name(), scope.env or {}))
        except BadInput as error:
            item.error(f"{error} A relative path starts at the agent file's folder.")
            continue
        item.copies(len(text))
        content = replace(item, node=YamlNode(text, item.node.line))
        check_prompt(content, ())
        texts.append(content.prose().strip("\n"))
    return "\n\n".join(texts)


def _read_harness(value: Value, models: Models) -> ModelConfig | None:
    with value.section() as keys:
        keys["agent"].lacking("choosing one of opencode's agents")
        keys["thinking"].lacking("opencode's thinking output")
        effort = keys["effort"].one_of(EFFORTS, "level")
        keys["type"].required("claude-code or codex")
        kind = keys["type"].one_of(("claude-code", "codex", "pi", "opencode"), "harness")
        name = keys["model"].template().strip()
    if kind in ("pi", "opencode"):
        keys["type"].lacking(f"the {kind} harness", "Use claude-code or codex.")
    elif kind:
        reference = replace(value, node=YamlNode(f"{kind}/{name}" if name else kind, value.node.line))
        for choice in models.choices(reference, None, None):
            return choice.model.model_copy(update={"thinking_budget": effort})
    return None


def _read_models(keys: Section, models: Models, override: Value | None) -> Fields:
    summariser, threshold = models.summariser(keys["compaction_model"]), read_threshold(keys)
    own, harness = keys["model"], keys["harness"]
    external = _read_harness(harness, models) if harness.given else None
    if harness.given and not override:
        if own.given:
            own.warn("has no effect beside `harness`. Name the model in `harness.model`.")
        choices = [Choice(model=external, summariser=summariser or external)] if external else []
    else:
        choices = models.choices(override or own, summariser, threshold)
    with keys["fallback"].section() as fallback:
        for each in fallback["models"].items():
            choices += models.choices(each, summariser, threshold)
        fields: Fields = {"choices": choices}
        # 0 asks for the default, and -1 for none.
        if retries := fallback["retries"].integer(-1):
            fields |= {"retries": max(retries, 0), "retries_given": True}
        if (cooldown := fallback["cooldown"].duration()) is not None:
            fields["cooldown"] = cooldown
    return fields


def _read_references(items: Iterable[Value], known: Collection[str], kind: str) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for item in items:
        name = item.required(f"the {kind}'s name")
        if name in known:
            names[name] = None
        elif kind == "agent" and "/" in name:
            item.lacking("loading agents from a registry or URL", f"Define {quoted(name)} in this file.")
        elif name:
            item.unknown(kind, name, known, f"Define it under `{kind}s`.")
    return tuple(names)


def _read_own_rules(value: Value, scope: Definitions) -> Permissions | None:
    if not value.given:
        return None
    rules = read_permissions(value, scope.env)
    if rules.allow:
        Section(value)["allow"].warn(
            "grants nothing: an agent's own list only narrows what the top-level `permissions` allow."
        )
    return rules


def _read_output(value: Value) -> OutputSchema | None:
    if not value.given:
        return None
    with value.section() as keys:
        schema = keys["schema"].mapping()
        if schema.get("type") != "object":
            keys["schema"].error("does not describe an object. Give a JSON Schema with `type: object`.")
        return OutputSchema(
            name=keys["name"].required("a name for the schema"),
            json_text=json_text(schema),
            description=keys["description"].text(),
            strict=keys["strict"].flag(),
            by_program=keys["by_program"].flag(),
        )
