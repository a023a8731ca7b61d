"""What an agent is told about the place where it runs."""

import os
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.model.errors import BadInput
from orchestrator.model.items import PromptFile
from orchestrator.tools.files import as_text, load
from orchestrator.tools.permissions import expand_home
from orchestrator.tools.tool import ToolError

PROMPT_FILE_LIMIT = 1_000_000


def prompt_files(names: Sequence[str], cwd: Path, env: Mapping[str, str]) -> tuple[PromptFile, ...]:
    """For each name, the nearest such file at or above `cwd`, then the one in the home directory.

    A missing file is no error, because one agent file serves projects with and without an AGENTS.md.
    """
    home = env.get("HOME")
    found: dict[Path, Path] = {}
    for name in (expand_home(name, home or "~") for name in names):
        for folders in ([cwd, *cwd.parents], [Path(home)] if home else []):
            if path := next((folder / name for folder in folders if os.path.isfile(folder / name)), None):
                found.setdefault(path.resolve(), path)
    return tuple(PromptFile(path=str(path), text=_text(path)) for path in found.values())


def _text(path: Path) -> str:
    remedy = "Mend it, or take it out of `add_prompt_files`."
    try:
        text = as_text(load(path, PROMPT_FILE_LIMIT))
    except ToolError as error:
        raise BadInput(error.reason, remedy) from None
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.", remedy) from None
    if "\0" in text:
        raise BadInput(f"{path} is not a text file.", remedy)
    return text


def environment_info(cwd: Path) -> str:
    in_git = any(os.path.exists(folder / ".git") for folder in (cwd, *cwd.parents))
    return (
        f"Working directory: {cwd}\n"
        f"In a git repository: {'yes' if in_git else 'no'}\n"
        f"System: {platform.system()} on {platform.machine()}"
    )
