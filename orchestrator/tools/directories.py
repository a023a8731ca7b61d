"""Lists, globs and searches directories for the `filesystem` toolset. These functions block."""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

from orchestrator.system.git_root import folders_from_git_root
from orchestrator.tools.files import as_text, load
from orchestrator.tools.tool import ToolError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern
    from regex import Pattern

ENTRY_LIMIT = 10_000
MATCH_LIMIT = 2_000
SEARCH_SECONDS = 30
_PREVIEW = 300
_GLOB_LIMIT = 100
_STAR_LIMIT = 8

_Ignores = tuple[tuple[str, "GitIgnoreSpec"], ...]
"""Each .gitignore's directory and patterns, outermost first."""


@dataclass(frozen=True)
class Walk:
    root: Path
    ignore_vcs: bool
    exclude: Sequence[str] = ()
    visible: Callable[[str], bool] | None = None
    cancelled: Event = field(default_factory=Event)

    def entries(self, depth: int | None = None) -> Iterator[tuple[int, os.DirEntry[str]]]:
        """Yields entries with their depth, in name order. Links to directories are not followed."""
        pending = self._children(str(self.root), 1, self._inherited())
        while pending and not self.cancelled.is_set():
            level, entry, ignores = pending.pop()
            yield level, entry
            if level != depth and entry.is_dir(follow_symlinks=False):
                with suppress(OSError):
                    pending += self._children(entry.path, level + 1, ignores)

    def _inherited(self) -> _Ignores:
        above = folders_from_git_root(self.root)[:-1]
        ignores = tuple(item for folder in above for item in self._rules(str(folder)))
        # An ignored directory is still listed when it is asked for by name.
        return () if _ignored(f"{self.root}/", ignores) else ignores

    def _rules(self, folder: str) -> _Ignores:
        if not self.ignore_vcs or not os.path.isfile(file := os.path.join(folder, ".gitignore")):
            return ()
        from pathspec import GitIgnoreSpec

        try:
            lines = as_text(load(Path(file))).splitlines()
        except (OSError, ToolError):
            return ()
        patterns: list[GitIgnoreSpecPattern] = []
        for line in lines:
            with suppress(ValueError):  # Git passes over a malformed pattern too.
                patterns += GitIgnoreSpec.from_lines([line]).patterns
        return ((os.path.join(folder, ""), GitIgnoreSpec(patterns)),)

    def _children(
        self, folder: str, level: int, ignores: _Ignores
    ) -> list[tuple[int, os.DirEntry[str], _Ignores]]:
        ignores += self._rules(folder)
        with os.scandir(folder) as scan:
            shown = [entry for entry in scan if self._shown(entry, ignores)]
        return [(level, entry, ignores) for entry in sorted(shown, key=lambda e: e.name, reverse=True)]

    def _shown(self, entry: os.DirEntry[str], ignores: _Ignores) -> bool:
        slash = "/" if entry.is_dir(follow_symlinks=False) else ""
        if self.ignore_vcs and (entry.name == ".git" or _ignored(entry.path + slash, ignores)):
            return False
        if self.visible and not self.visible(entry.path):
            return False
        names = (entry.name, entry.path.removeprefix(f"{self.root}/"))
        return not any(fnmatchcase(name, glob.rstrip("/")) for glob in self.exclude for name in names)


def _ignored(path: str, ignores: _Ignores) -> bool:
    for folder, spec in reversed(ignores):
        if (verdict := spec.check_file(path.removeprefix(folder)).include) is not None:
            return verdict
    return False


def tree(walk: Walk, depth: int | None) -> str:
    lines = [
        "  " * (level - 1) + entry.name + ("/" if os.path.isdir(entry) else "")
        for level, entry in islice(walk.entries(depth), ENTRY_LIMIT + 1)
    ]
    if len(lines) > ENTRY_LIMIT:
        lines[-1] = f"[Stopped at the limit of {ENTRY_LIMIT:,} entries. Choose a smaller directory or depth.]"
    return "\n".join(lines) or "(The directory is empty.)"


def find(walk: Walk, pattern: str, cwd: Path) -> str:
    """Patterns use .gitignore syntax, plus `{a,b}` for a choice."""
    from pathspec import GitIgnoreSpec

    globs = [pattern.strip().removeprefix(f"{walk.root}/").removeprefix("./")]
    while choice := re.search(r"\{([^{}]*,[^{}]*)\}", globs[0]):
        glob = globs.pop(0)
        globs += [glob[: choice.start()] + word + glob[choice.end() :] for word in choice[1].split(",")]
        globs.sort(key=lambda glob: -glob.count(","))
        if len(globs) > _GLOB_LIMIT:
            raise ToolError(f"`pattern` stands for more than {_GLOB_LIMIT} patterns.")
    if any(glob.count("*") > _STAR_LIMIT for glob in globs):
        raise ToolError(f"`pattern` has more than {_STAR_LIMIT} stars.")
    # A .gitignore reads these as a comment and as an exception.
    spec = GitIgnoreSpec.from_lines(re.sub(r"^[#!]", r"\\\g<0>", glob) for glob in globs)
    deadline = time.monotonic() + SEARCH_SECONDS
    found: list[str] = []
    for _, entry in walk.entries():
        if time.monotonic() > deadline:
            found.append(f"[Stopped after {SEARCH_SECONDS} s. Choose a smaller directory.]")
            break
        if not entry.is_dir(follow_symlinks=False) and spec.match_file(os.path.relpath(entry, walk.root)):
            if len(found) == MATCH_LIMIT:
                found.append(f"[Stopped at the limit of {MATCH_LIMIT:,} files.]")
                break
            found.append(entry.path.removeprefix(f"{cwd}/"))
    return "\n".join(found) or "No files match."


@dataclass(frozen=True)
class Query:
    text: str
    is_regex: bool = False
    ignore_case: bool = False
    context: int = 0
    """How many lines to show before and after each match."""


def search(walk: Walk, query: Query, cwd: Path, readable: Callable[[str], bool]) -> str:
    # Unlike `re`, this can time out and releases the GIL, so a bad pattern stalls no other session.
    import regex

    try:
        flags = regex.MULTILINE | (regex.IGNORECASE if query.ignore_case else 0)
        pattern = regex.compile(query.text if query.is_regex else regex.escape(query.text), flags)
    except regex.error as error:
        raise ToolError(f"`query` is not a valid regular expression: {error}.") from None
    deadline = time.monotonic() + SEARCH_SECONDS
    found: list[str] = []
    skipped = withheld = 0
    files = (entry.path for _, entry in walk.entries() if entry.is_file(follow_symlinks=False))
    try:
        for file in [str(walk.root)] if walk.root.is_file() else files:
            _left(deadline)
            if not readable(file):
                withheld += 1
                continue
            try:
                text = as_text(load(Path(file)))
            except (OSError, ToolError):
                skipped += 1
                continue
            if "\0" in text:
                continue
            matches = dict(islice(_matching_lines(pattern, text, deadline), MATCH_LIMIT + 1))
            for line in _shown(file.removeprefix(f"{cwd}/"), text, matches, query.context):
                if len(found) == MATCH_LIMIT:
                    what = "lines" if query.context else "matching lines"
                    return "\n".join([*found, f"[Stopped at the limit of {MATCH_LIMIT:,} {what}.]"])
                found.append(line)
    except TimeoutError:
        found.append(f"[Stopped after {SEARCH_SECONDS} s. Choose a smaller directory or a simpler query.]")
    if skipped:
        found.append(f"[{skipped} files were too large or could not be read.]")
    if withheld:
        found.append(f"[Permission rules kept {withheld} files out of the search.]")
    return "\n".join(found) or "No matches."


def _matching_lines(pattern: "Pattern[str]", text: str, deadline: float) -> Iterator[tuple[int, str]]:
    """Yields the number of each line that matches, and the part of it around the match."""
    position, number = 0, 1
    while position < len(text) and (
        match := pattern.search(text, position, concurrent=True, timeout=_left(deadline))
    ):
        at = match.start()
        number += text.count("\n", position, at)
        start = max(text.rfind("\n", 0, at) + 1, at - _PREVIEW)
        end = len(text) if (end := text.find("\n", at)) < 0 else end
        yield number, text[start : min(end, at + _PREVIEW)]
        position, number = end + 1, number + 1


def _shown(name: str, text: str, matches: dict[int, str], context: int) -> Iterator[str]:
    """Marks a match with `:` and a line of its context with `-`, as grep does."""
    lines = text.removesuffix("\n").split("\n") if context and matches else []
    for number in sorted({near for at in matches for near in range(at - context, at + context + 1)}):
        if number in matches:
            yield f"{name}:{number}: {matches[number]}"
        elif 0 < number <= len(lines):
            yield f"{name}-{number}- {lines[number - 1][:_PREVIEW]}"


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds
