"""Finds the start-up and history files of the user's shells, which often hold secrets."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.config.text_files import MAX_TEXT_BYTES, decode_text

_START_UP = re.compile(
    r"\.(?:bashrc|bash_(?:profile|login|aliases|exports)|z?profile|zshrc|zshenv|zlogin|kshrc|t?cshrc"
    r"|aliases|exports|extra|secrets)(?:[._~-].*)?"
)
_FISH = (".config/fish/config.fish", ".config/fish/conf.d", ".config/fish/fish_variables")
_HISTORY = re.compile(r"\..*history(?:[._~-].*)?|\.histfile|\.(?:zsh|bash)_sessions")
_ASSIGNMENT = re.compile(
    r"(?:(?<![\w-])([A-Z][A-Z0-9_]*+)=|\b(?:set(?: +-[\w-]+)*|setenv) +([A-Z][A-Z0-9_]*+) +)"
    r"""(?:'([^'\n]*+)'|"([^"$`\n]*+)"|([^\s"'$`;()]++)(?![$`(]))"""
)


def start_up_files(env: Mapping[str, str]) -> list[Path]:
    """Some of them are folders of such files."""
    fish = (Path(env["HOME"], name) for name in _FISH if env.get("HOME"))
    return [*_matching(_START_UP, env), *filter(os.path.exists, fish)]


def history_files(env: Mapping[str, str]) -> list[Path]:
    """Also those of interpreters and database clients."""
    named = Path(env.get("HISTFILE", ""))
    return [*_matching(_HISTORY, env), *([named] if named.is_absolute() and os.path.isfile(named) else [])]


def variables_at_start_up(env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yields the variables that the start-up files set to a literal value."""
    for path in start_up_files(env):
        with suppress(OSError):
            for file in filter(Path.is_file, path.iterdir() if path.is_dir() else [path]):
                with file.open("rb") as opened:
                    text = decode_text(opened.read(MAX_TEXT_BYTES), "", errors="replace")
                yield from ((it[1] or it[2], it[it.lastindex or 0]) for it in _ASSIGNMENT.finditer(text))


def _matching(pattern: re.Pattern[str], env: Mapping[str, str]) -> Iterator[Path]:
    for folder in {env.get("HOME"), env.get("ZDOTDIR")}:
        with suppress(OSError):
            yield from (
                (Path(folder, name) for name in os.listdir(folder) if pattern.fullmatch(name))
                if folder
                else ()
            )
