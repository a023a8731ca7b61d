"""Writes docs/cli.md from the commands themselves. A test fails while the page is out of date."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

from orchestrator.cli.app import app

PAGE = Path(__file__).parents[1] / "docs" / "cli.md"
HEAD = """\
# Command reference

`just docs` generates this page from the commands. [Sessions](sessions.md) explains what they share: names,
exit codes and JSON.
"""


def _argument(parameter: Any) -> str:
    return _name(parameter) if parameter.required else f"[{_name(parameter)}]"


def _name(parameter: Any) -> str:
    name = str(parameter.metavar or parameter.name.upper())
    return name[1:-1] if name.startswith("[") and name.endswith("]") else name


def _row(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        name = _name(parameter)
    else:
        value = "" if parameter.is_flag else f" {parameter.metavar or parameter.name.upper()}"
        name = ", ".join([*parameter.opts, *parameter.secondary_opts]) + value
    default = f" Default: {parameter.default}." if parameter.default and parameter.default is not True else ""
    return (
        "| "
        + " | ".join(cell.replace("|", "\\|") for cell in (f"`{name}`", f"{parameter.help or ''}{default}"))
        + " |"
    )


def _section(path: str, command: Any) -> Iterator[str]:
    if hasattr(command, "commands"):
        for name, member in command.commands.items():
            yield from _section(f"{path} {name}", member)
        return
    arguments = [_argument(each) for each in command.params if each.param_type_name == "argument"]
    yield f"### `{' '.join([path, *arguments])}`\n\n{inspect.cleandoc(command.help)}\n"
    if command.params:
        yield "\n".join(["| | |", "|---|---|", *map(_row, command.params), ""])


def render() -> str:
    root: Any = get_command(app)
    panels: dict[str, list[str]] = {}
    for name, command in root.commands.items():
        panels.setdefault(command.rich_help_panel, []).extend(_section(f"segue {name}", command))
    return "\n".join([HEAD, *(part for panel, parts in panels.items() for part in (f"## {panel}\n", *parts))])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
