"""Reads an agent file's `permissions`, and reports rules and hook matchers that can never match a tool."""

import glob
import re
from collections.abc import Collection, Mapping
from functools import cached_property

from orchestrator.agent_file.hooks import FOR_TOOLS
from orchestrator.config.core_tools import CORE_TOOLS, CORE_TOOLSETS
from orchestrator.config.expand import PLACEHOLDER, expand_path
from orchestrator.config.keys import Keys
from orchestrator.config.problems import nearest, quoted, suggest
from orchestrator.config.values import Section, Value
from orchestrator.model.errors import BadInput
from orchestrator.model.team import AgentConfig, Permissions, Toolset
from orchestrator.model.tools import Tool
from orchestrator.tools.permissions import CONDITION, PATH_KEYS
from orchestrator.tools.registry import BUILT_IN_TOOLSETS, preview

_TOOL = re.compile(r"(?i)(mcp:([\w*?\[\]!./ -]+:)?)?[\w*?\[\]!./-]+")
_CLAUDE_CODE_NAMES = {"bash": "shell", "read": "read_file", "write": "write_file", "edit": "edit_file"}


def read_permissions(value: Value, env: Mapping[str, str] | None) -> Permissions:
    with value.section() as keys:
        rules = {
            kind: [_read_rule(item, env) for item in keys[kind].items()] for kind in ("allow", "ask", "deny")
        }
    return Permissions.model_validate(rules)


def _read_rule(item: Value, env: Mapping[str, str] | None) -> str:
    rule = item.required("a name, or remove the item")
    tool, *conditions = CONDITION.split(rule)
    if rule and not (_TOOL.fullmatch(tool.strip()) and all(conditions)):
        item.expected("one rule, as `tool` or `tool:argument=pattern`, such as `shell:cmd=git push*`")
    pairs = list(zip(conditions[::2], conditions[1::2], strict=True))
    if "${env." in tool or any(
        key not in PATH_KEYS
        and ("${env." in pattern or (key != "cmd" and "$HOME" in pattern.replace("{", "")))
        for key, pattern in pairs
    ):
        item.error("variables are filled in only in a path. Write the value out.")
    if env is None or "$" not in rule:
        return rule

    def fill(match: re.Match[str]) -> str:
        """Expands at load time, so that a later environment cannot change what a rule protects."""
        if match["bare"] and match["bare"] not in env:
            item.warn(f"{quoted(match[0])} is not set, so it is taken as part of the name.")
            return match[0]
        try:
            return glob.escape(expand_path(match[0], Keys(None, env).env_without, strict=True))
        except BadInput as error:
            item.error(str(error))
            return ""

    filled = (f":{key}={PLACEHOLDER.sub(fill, text) if key in PATH_KEYS else text}" for key, text in pairs)
    return tool + "".join(filled)


class ToolNames:
    def __init__(self, agents: Collection[AgentConfig]) -> None:
        self.toolsets = [
            each for agent in agents for each in agent.toolsets if each.type not in CORE_TOOLSETS
        ]
        self.servers = dict.fromkeys(
            (each.name or "").lower() for each in self.toolsets if each.type == "mcp"
        )
        self.external = any(choice.model.external for agent in agents for choice in agent.choices)

    @cached_property
    def complete(self) -> bool:
        """False if an MCP server or an external agent adds names that are known only once it runs."""
        return not self.external and not any(
            kit.load and not kit.tools for kit in map(preview, self.toolsets)
        )

    @cached_property
    def known(self) -> dict[str, tuple[str, ...] | None]:
        """Each tool's arguments, or None where they are not checked."""
        given = {tool.name: None for toolset in self.toolsets for tool in preview(toolset).tools}
        own = {
            tool.name: _arguments(tool)
            for kind in BUILT_IN_TOOLSETS
            for tool in preview(Toolset(type=kind)).tools
        }
        scripts = {script.name: None for toolset in self.toolsets for script in toolset.scripts}
        return (
            dict.fromkeys([*sorted(CORE_TOOLS), "wait_for", "search_tool", "add_tool"])
            | given
            | own
            | scripts
        )

    @cached_property
    def _spelling(self) -> dict[str, str]:
        """Rules ignore letter case; hook matchers do not."""
        return {name.lower(): name for name in self.known}

    def check_rules(self, permissions: Value) -> None:
        for kind in ("allow", "ask", "deny"):
            for item in Section(permissions)[kind].items():
                tool, *conditions = CONDITION.split(item.name())
                tool = self._spelling.get(tool.strip().lower(), tool.strip())
                self._check_server(item, tool)
                self._check_name(item, tool, restricts=kind != "allow")
                arguments = self.known.get(tool)
                for key in conditions[::2]:
                    if arguments is not None and key not in arguments:
                        report = item.error if self.complete and kind != "allow" else item.warn
                        report(f"{tool} has no argument {quoted(key)}. {suggest(key, arguments)}")

    def check_hooks(self, hooks: Value) -> None:
        for event in FOR_TOOLS:
            for item in Section(hooks)[event].items():
                matcher = Section(item)["matcher"]
                if re.fullmatch(r"[\w| -]+", matcher.name()):
                    for tool in matcher.name().split("|"):
                        self._check_name(matcher, tool, restricts=event != "post_tool_use")
                        if event == "post_tool_use" and tool in CORE_TOOLS:
                            matcher.warn(f"has no effect for {quoted(tool)}, which has only `pre_tool_use`.")

    def _check_server(self, at: Value, tool: str) -> None:
        named = re.fullmatch(r"mcp:([\w./ -]+):.*", tool.lower())
        if named and not self.external and not at.problems.enough_warnings and named[1] not in self.servers:
            remedy = suggest(named[1], filter(None, self.servers), "Give the toolset that `name`.")
            at.warn(f"has no effect: no MCP toolset is called {quoted(named[1])}. {remedy}")

    def _check_name(self, at: Value, tool: str, *, restricts: bool) -> None:
        if tool in self.known or not re.fullmatch(r"[\w -]+", tool) or at.problems.enough_warnings:
            return
        report = at.error if self.complete and restricts else at.warn
        close = None if self.external else _CLAUDE_CODE_NAMES.get(tool.lower())
        if tool.lower() not in self.known and (names := _tools_of(tool.lower())):
            report(f"{quoted(tool)} is a toolset. Name its tools: {', '.join(names)}.")
        elif close := close or nearest(tool, self.known, cutoff=0.8 if self.complete else 0.88):
            report(f"there is no built-in tool {quoted(tool)}. Did you mean {quoted(close)}?")
        elif self.complete:
            at.warn(f"has no effect for {quoted(tool)}: this team has no such tool. Check the name.")


def _arguments(tool: Tool) -> tuple[str, ...] | None:
    names = tuple(tool.parameters["properties"])
    # A rule on `path` or `url` also covers `paths` or `urls`.
    return (
        None if tool.free is True else (*names, *{n[:-1] for n in names if n in ("paths", "urls")} - {*names})
    )


def _tools_of(kind: str) -> tuple[str, ...]:
    if kind in BUILT_IN_TOOLSETS:
        return tuple(tool.name for tool in preview(Toolset(type=kind)).tools)
    return CORE_TOOLSETS.get(kind, ())
