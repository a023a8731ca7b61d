"""One entry under `agents`."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from orchestrator.config.model_settings import read_threshold
from orchestrator.config.models import Models
from orchestrator.config.problems import quoted, suggest
from orchestrator.config.rules import read_permissions
from orchestrator.config.slash import COMMAND_PLACEHOLDER
from orchestrator.config.toolset_types import Fields
from orchestrator.config.toolsets import read_toolsets
from orchestrator.config.values import Section, Value, json_text
from orchestrator.model.team import Agent, Hook, HookEvent, OutputSchema, Permissions, SlashCommand

_BANG = re.compile(r"(?<!\S)!(?:`[^`\n]+`|\w+\([^)\n]{0,60}\)?)")
_SWITCHES = ("worktree", "add_date", "add_environment_info", "add_description_parameter")
_LIMITS = (
    "max_iterations",
    "max_consecutive_tool_calls",
    "max_tool_result_tokens",
    "max_old_tool_call_tokens",
    "num_history_items",
)
_NOT_EXTERNAL = (
    *("toolsets", "sub_agents", "handoffs", "structured_output", "add_description_parameter"),
    *_LIMITS,
)


@dataclass(frozen=True)
class Scope:
    """What an agent's references may point to."""

    file: Path
    models: Models
    servers: dict[str, Fields]
    agents: Collection[str]
    budgets: Collection[str]


def read_agent(name: str, value: Value, scope: Scope, override: Value | None) -> Agent:
    if not name.strip() or not name.isprintable():
        value.error("not a name for an agent. Use printable text, such as `reviewer`.")
    with value.section() as keys:
        keys["rag"].unsupported("RAG", "Use an MCP server for retrieval.")
        keys["code_mode_tools"].unsupported("code mode")
        keys["skills"].unsupported("loading skills", "Name their files in `add_prompt_files`.")
        fields: Fields = {
            "name": name,
            "description": keys["description"].prose(),
            "instruction": keys["instruction"].prose(),
            "welcome_message": keys["welcome_message"].prose(),
            "toolsets": read_toolsets(keys["toolsets"], scope.servers, scope.file),
            "sub_agents": _read_references(keys["sub_agents"], scope.agents, "agent"),
            "handoffs": _read_references(keys["handoffs"], scope.agents, "agent"),
            "budgets": _read_references(keys["budgets"], scope.budgets, "budget"),
            "permissions": _read_own_rules(keys["permissions"]),
            "hooks": _read_hooks(keys["hooks"]),
            "commands": _read_commands(keys["commands"]),
            "output": _read_output(keys["structured_output"]),
            "prompt_files": keys["add_prompt_files"].names(),
            "session_compaction": keys["session_compaction"].flag(True),
        }
        for item in keys["add_prompt_files"].items():
            item.literal()
        fields |= {key: keys[key].flag() for key in _SWITCHES}
        # Both 0 and -1 switch a limit off.
        fields |= {key: max(keys.limit(key).integer(-1) or 0, 0) for key in _LIMITS}
        fields |= _read_models(keys, scope.models, override)
    agent = Agent.model_validate(fields)
    if not agent.sub_agents and any(toolset.type == "background_agents" for toolset in agent.toolsets):
        keys["toolsets"].warn("`background_agents` has no agent to start. List some in `sub_agents`.")
    if agent.choices and (model := agent.choices[0].model).external:
        for key in _NOT_EXTERNAL:
            if keys[key].node.content:
                keys[key].warn(
                    f"has no effect on {model.provider}, which has its own tools and context. "
                    "Restrict it with `permissions`."
                )
    return agent


def _read_models(keys: Section, models: Models, override: Value | None) -> Fields:
    summariser, threshold = models.summariser(keys["compaction_model"]), read_threshold(keys)
    own = keys["model"]
    with keys["fallback"].section() as fallback:
        references = [override or own, *fallback["models"].items()]
        fields: Fields = {
            "choices": [
                choice for each in references for choice in models.choices(each, summariser, threshold)
            ]
        }
        # 0 asks for the default, and -1 for none.
        if retries := fallback["retries"].integer(-1):
            fields |= {"retries": max(retries, 0), "retries_given": True}
        if (cooldown := fallback["cooldown"].duration()) is not None:
            fields["cooldown"] = cooldown
    return fields


def _read_references(value: Value, known: Collection[str], kind: str) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for item in value.items():
        name = item.required(f"the {kind}'s name")
        if name in known:
            names[name] = None
        elif kind == "agent" and "/" in name:
            item.error(
                f"agents from a registry or URL are not supported. Define {quoted(name)} in this file."
            )
        elif name:
            item.error(
                f"unknown {kind} {quoted(name)}. {suggest(name, known, f'Define it under `{kind}s`.')}"
            )
    return tuple(names)


def _read_own_rules(value: Value) -> Permissions | None:
    if not value.given:
        return None
    rules = read_permissions(value)
    if rules.allow:
        Section(value)["allow"].warn(
            "grants nothing: an agent's own list only narrows what the top-level `permissions` allow."
        )
    return rules


def _read_hooks(value: Value) -> list[Hook]:
    hooks = []
    with value.section() as events:
        for event in get_args(HookEvent):
            for item in events[event].items():
                if event in ("pre_tool_use", "post_tool_use"):
                    with item.section() as keys:
                        matcher = _read_matcher(keys["matcher"])
                        if not keys["hooks"].node.content:
                            keys["hooks"].error("missing. List the commands to run for these tools.")
                        hooks += [_read_hook(event, each, matcher) for each in keys["hooks"].items()]
                else:
                    hooks.append(_read_hook(event, item, "*"))
    return hooks


def _read_matcher(value: Value) -> str:
    matcher = value.name() or "*"
    if matcher != "*":
        try:
            re.compile(matcher)
        except (re.error, RecursionError, OverflowError):
            value.expected('a regular expression for tool names, such as `shell|edit_file`, or "*"')
    return matcher


def _read_hook(event: HookEvent, value: Value, matcher: str) -> Hook:
    with value.section() as keys:
        keys["type"].one_of(("command",), "hook type")
        return Hook(
            event=event,
            command=keys["command"].required("the command to run"),
            matcher=matcher,
            timeout=keys["timeout"].timeout() or 60,
        )


def _read_commands(value: Value) -> list[SlashCommand]:
    commands: dict[str, SlashCommand] = {}
    for group in value.items() if value.is_list else [value]:
        for written, entry in group.entries().items():
            name = written.removeprefix("/")
            if name in commands:
                entry.error("given twice. Keep one, or rename the other.")
            if name.split() != [name]:
                entry.error("cannot be typed as `/name`. Use one word.")
            prompt, description = entry, ""
            if entry.is_mapping:
                with entry.section() as keys:
                    prompt, description = keys["instruction"], keys["description"].text()
            prompt.required("the prompt that the command stands for")
            instruction = prompt.template(COMMAND_PLACEHOLDER)
            for bang in _BANG.findall(instruction):
                prompt.error(
                    f"running {quoted(bang)} from a prompt is not supported. Ask the agent to run it."
                )
            commands[name] = SlashCommand(name=name, instruction=instruction, description=description)
    return list(commands.values())


def _read_output(value: Value) -> OutputSchema | None:
    if not value.given:
        return None
    with value.section() as keys:
        schema = {key: entry.data() for key, entry in keys["schema"].entries().items()}
        if schema.get("type") != "object":
            keys["schema"].error("does not describe an object. Give a JSON Schema with `type: object`.")
        return OutputSchema(
            name=keys["name"].required("a name for the schema"),
            json_text=json_text(schema),
            description=keys["description"].text(),
            strict=keys["strict"].flag(),
        )
