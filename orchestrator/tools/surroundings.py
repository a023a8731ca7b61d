"""Gathers prompt files, such as AGENTS.md, and facts about the machine for an agent's system prompt."""

import os
import platform
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.config import problems
from orchestrator.config.expand import expand_path
from orchestrator.config.text_files import read_text
from orchestrator.model.errors import BadInput
from orchestrator.model.items import PromptFile
from orchestrator.system.git_root import git_root

_CUSTOMARY = {"AGENTS.md", "CLAUDE.md"}
"""If an agent names both, it is normal for either to be missing."""
LEFT_OUT = "it leads out of the project, or a permission rule holds it back."
Loadable = Callable[[Path, Path], bool]
"""Says whether a file may go into the prompt, given its path and its project's folder."""


def prompt_files(
    names: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    agent_file: Path,
    loadable: Loadable = lambda path, project: True,
) -> tuple[tuple[PromptFile, ...], tuple[str, ...]]:
    """Finds, for each name, the nearest such file at or above `cwd`, then the one in the home directory.

    A missing file is only a warning, because one agent file serves projects with and without an AGENTS.md.
    """
    home = [Path(env["HOME"])] if env.get("HOME") else []
    found: dict[Path, Path] = {}
    warnings = []
    for name in (expand_path(name, env) for name in names):
        nearest = [
            next((folder / name for folder in folders if os.path.isfile(folder / name)), None)
            for folders in ([cwd, *cwd.parents], home)
        ]
        for path in filter(None, nearest):
            # The user chose what is in their home directory, and any absolute path in an agent file.
            if path != nearest[1] and not os.path.isabs(name) and not loadable(path, _project_of(path, name)):
                warnings.append(f"{path} is left out of the prompt: {LEFT_OUT}")
                continue
            found.setdefault(path.resolve(), path)
        if not any(nearest) and not (name in _CUSTOMARY and _CUSTOMARY.issubset(names)):
            warnings.append(_missing(name, cwd, agent_file.parent))
    return tuple(PromptFile(path=str(path), text=_text(path)) for path in found.values()), tuple(warnings)


def _project_of(path: Path, name: str) -> Path:
    folder = path.parents[len(Path(name).parts) - 1]
    return git_root(folder) or folder


def _missing(name: str, cwd: Path, beside: Path) -> str:
    where = "" if os.path.isabs(name) else f" in {cwd}, above it or in your home directory"
    wanted, hint = cwd / name, ""
    if os.path.isfile(beside / name):
        hint = f" There is one beside the agent file: write {beside / name}, or use `instruction_file`."
    elif os.path.isdir(wanted):
        hint = " That is a directory: name the files in it."
    else:
        with suppress(OSError, ValueError):
            close = problems.nearest(wanted.name, sorted(set(os.listdir(wanted.parent)) - {wanted.name}), 0.8)
            hint = f" Did you mean {Path(name).with_name(close)}?" if close else ""
    return f"add_prompt_files: there is no file {name}{where}, so the agent goes without it.{hint}"


def _text(path: Path) -> str:
    try:
        return read_text(path)
    except BadInput as error:
        raise BadInput(str(error), "It is named in `add_prompt_files`.") from None


def environment_info(cwd: Path) -> str:
    return (
        f"Working directory: {cwd}\n"
        f"In a git repository: {'yes' if git_root(cwd) else 'no'}\n"
        f"System: {platform.system()} on {platform.machine()}"
    )
