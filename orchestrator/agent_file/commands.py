"""Reads the slash commands that an agent file defines under `commands`."""

import re
from collections.abc import Collection

from orchestrator.config.problems import quoted
from orchestrator.config.slash import COMMAND_PLACEHOLDER
from orchestrator.config.values import Value
from orchestrator.model.team import SlashCommand

_BANG = re.compile(r"(?<!\S)!(?:`[^`\n]+`|\w+\([^)\n]{0,60}\)?)")


def read_commands(value: Value, agents: Collection[str]) -> dict[str, SlashCommand]:
    commands: dict[str, SlashCommand] = {}
    for group in value.items() if value.is_list else [value]:
        for written, entry in group.entries().items():
            name = written.removeprefix("/")
            if name in commands:
                entry.error("given twice. Keep one, or rename the other.")
            if name.split() != [name]:
                entry.error("cannot be typed as `/name`. Use one word.")
            commands[name] = _read_command(name, entry, agents)
    return commands


def _read_command(name: str, entry: Value, agents: Collection[str]) -> SlashCommand:
    prompt, description, agent, link = entry, "", "", False
    if entry.is_mapping:
        with entry.section() as keys:
            prompt, description, agent = keys["instruction"], keys["description"].text(), keys["agent"].name()
            keys["url"].lacking("opening a browser from a command", "Put the link in `welcome_message`.")
            link = bool(keys["url"].name())
            if agent and agent not in agents:
                keys["agent"].unknown("agent", agent, agents)
    if not (agent or link):
        prompt.required("the prompt that the command stands for")
    instruction = prompt.template(COMMAND_PLACEHOLDER, quotes_code=True)
    for bang in _BANG.findall(instruction):
        prompt.lacking(f"running {quoted(bang)} from a prompt", "Ask the agent to run it.")
    return SlashCommand(name=name, instruction=instruction, description=description, agent=agent)
