"""Reads an agent's `skills` setting. tools/skills.py finds skill folders when the session starts."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from orchestrator.config.core_tools import CORE_TOOLSETS
from orchestrator.config.values import Value, json_text
from orchestrator.model.team import AgentConfig, Toolset
from orchestrator.tools.definitions import read_only
from orchestrator.tools.registry import preview


@dataclass(frozen=True)
class InlineSkill:
    name: str
    description: str
    text: str
    fork: bool
    """It runs as a sub-agent."""
    allowed: tuple[str, ...]
    toolsets: tuple[Toolset, ...]


@dataclass(frozen=True)
class Skills:
    local: bool = False
    only: tuple[str, ...] = ()
    inline: tuple[InlineSkill, ...] = ()

    def __add__(self, other: "Skills") -> "Skills":
        own = {skill.name for skill in self.inline}
        more = (skill for skill in other.inline if skill.name not in own)
        return Skills(self.local or other.local, self.only + other.only, (*self.inline, *more))


def read_skills(value: Value, toolsets: Mapping[str, tuple[Toolset, ...]]) -> Skills:
    if not value.is_list:
        return Skills(local=value.flag())
    found = Skills()
    for item in value.items():
        if item.is_mapping:
            found += Skills(inline=(_read_inline(item, toolsets),))
        elif re.match("(?i)https?://", name := item.required("`local`, or a skill's name")):
            item.lacking("loading skills from a URL", "Put the skill's folder under .agents/skills.")
        else:
            found += Skills(local=True, only=() if name.lower() == "local" else (name,))
    return found


def _read_inline(item: Value, toolsets: Mapping[str, tuple[Toolset, ...]]) -> InlineSkill:
    with item.section() as keys:
        keys["model"].lacking("a model for one skill", "Define a sub-agent with that model.")
        fork = keys["context"].one_of(("fork",), "context") is not None
        if not fork and keys["toolsets"].given:
            keys["toolsets"].error("applies only with `context: fork`.")
        if not fork and keys["allowed_tools"].given:
            keys["allowed_tools"].warn("limits nothing without `context: fork`.")
        for each in keys["toolsets"].items():
            if each.name() not in toolsets:
                each.unknown("toolset", each.name(), toolsets)
        keys["instructions"].required("what the skill tells the agent to do")
        return InlineSkill(
            keys["name"].required("the skill's name"),
            keys["description"].required("a line on when to use the skill"),
            keys["instructions"].prose(),
            fork,
            keys.limit("allowed_tools").names(),
            tuple(toolset for name in keys["toolsets"].names() for toolset in toolsets.get(name, ())),
        )


def with_skills(agent: AgentConfig, skills: Skills, *, readonly: bool) -> dict[str, AgentConfig]:
    forks = {f"{agent.name}.{skill.name}": skill for skill in skills.inline if skill.fork}
    apart = {name: _sub_agent(agent, name, skill, readonly) for name, skill in forks.items()}
    inline = {each.name: [each.description, each.text] for each in skills.inline if not each.fork}
    toolsets = agent.toolsets
    if skills.local or inline:
        options = {"local": skills.local, "only": skills.only, "inline": inline}
        toolsets += (Toolset(type="skills", options_json=json_text(options)),)
    own = agent.model_copy(update={"toolsets": toolsets, "sub_agents": (*agent.sub_agents, *apart)})
    return {agent.name: own} | apart


def _sub_agent(agent: AgentConfig, name: str, skill: InlineSkill, readonly: bool) -> AgentConfig:
    """Builds a sub-agent with the agent's model, limits and hooks, and only the skill's tools."""
    toolsets = (*_narrowed(agent.toolsets, skill.allowed), *skill.toolsets)
    own = {"name": name, "description": skill.description, "instruction": skill.text}
    alone = {"sub_agents": (), "handoffs": (), "force_handoff": "", "commands": (), "output": None}
    return agent.model_copy(update=own | alone | {"toolsets": read_only(toolsets) if readonly else toolsets})


def _narrowed(toolsets: tuple[Toolset, ...], allowed: tuple[str, ...]) -> Iterator[Toolset]:
    for toolset in toolsets:
        if not allowed:
            yield toolset
            continue
        known = toolset.tools or CORE_TOOLSETS.get(toolset.type) or [t.name for t in preview(toolset).tools]
        # A server lists its tools only once it runs, so only exact names can select among them.
        if kept := [name for name in known or allowed if any(fnmatchcase(name, it) for it in allowed)]:
            yield toolset.model_copy(update={"tools": tuple(kept)})
