"""Expands an agent's own slash command, `/name arguments`, into the prompt that it stands for."""

import re
from collections.abc import Mapping

from orchestrator.config.expand import MARKDOWN_CODE, PLACEHOLDER, value_of
from orchestrator.config.services import KEY_NAMES
from orchestrator.model.team import AgentConfig, SlashCommand

_ARGUMENT = (
    r"\$(?P<position>[1-9])(?!\d|[.,]\d)"  # $10 and $1.50 are prices.
    r"|\$\{args\[(?P<index>\d{1,3})\]\}"
    r"""|(?P<all>\$ARGUMENTS\b|\$\{args(?:\.join\((?:" "|' ')\))?\})"""
)
COMMAND_PLACEHOLDER = re.compile(f"{_ARGUMENT}|{PLACEHOLDER.pattern}")


def typed_command(agent: AgentConfig, text: str) -> SlashCommand | None:
    first = text.split(maxsplit=1)[:1]
    return next((command for command in agent.commands if [f"/{command.name}"] == first), None)


def addressee(agent: AgentConfig, text: str) -> str:
    """Returns the agent that should get `text`, since a command may name another."""
    return (command.agent if (command := typed_command(agent, text)) else "") or agent.name


def expand_command(agent: AgentConfig, text: str, env: Mapping[str, str]) -> str:
    """Text that names none of the agent's commands is returned unchanged."""
    if (command := typed_command(agent, text)) is None:
        return text
    arguments = "".join(text.split(maxsplit=1)[1:]).rstrip()
    words = _words(arguments)
    # The prompt goes into the log, where a key must never be.
    keys = {name for each in agent.choices for name in each.model.key_names | each.summariser.key_names}
    visible = {name: value for name, value in env.items() if name not in keys and name not in KEY_NAMES}
    unplaced = set(range(len(words)))
    code = MARKDOWN_CODE.sub(lambda found: "\0" * len(found[0]), command.instruction)

    def fill(match: re.Match[str]) -> str:
        if match["all"]:
            unplaced.clear()
            return arguments
        if match["position"] or match["index"]:
            index = int(match["position"]) - 1 if match["position"] else int(match["index"])
            unplaced.discard(index)
            return words[index] if index < len(words) else ""
        if match["braced"] and match["braced"] not in visible and code[match.start()] == "\0":
            return match[0]
        return value_of(match, visible)

    # One pass, so that a placeholder inside an argument or a variable stays text.
    prompt = COMMAND_PLACEHOLDER.sub(fill, command.instruction)
    left = arguments if len(unplaced) == len(words) else " ".join(words[i] for i in sorted(unplaced))
    return "\n\n".join(filter(None, (prompt.rstrip(), left))) if left else prompt


def _words(arguments: str) -> list[str]:
    """Splits at spaces, except inside double quotes. Apostrophes and backslashes are plain text."""
    if arguments.count('"') % 2:
        return arguments.split()
    return [word.replace('"', "") for word in re.findall(r'(?:[^\s"]+|"[^"]*")+', arguments)]
