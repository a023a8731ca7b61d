"""Finds the project's files that git hooks run, by following the paths in their text.

It does not parse a shell's syntax. Any word that may be a path is tried against each folder that it may
start from, and the words before it say whether it is run or only read.
"""

import glob
import json
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, chain, dropwhile, islice, product
from pathlib import Path
from typing import NamedTuple

from orchestrator.files.disk import head

_MAX_FILES = 500
_MAX_VALUES = 20
_MAX_NAME = 250
_MAX_CHARACTERS = 50_000
_WORD = re.compile(r"[\w@+$*?./~=-]+")
_PATH = re.compile(r"/|\.sh$")
_SCRIPT = re.compile(r"(?:\$\w+/)*[\w./-]*(?:/[\w.-]+\.(?:sh|py|[cm]?js|rb)|venv/bin/[\w.-]+)")
"""A word that means a script even if there is no such file yet."""
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)|`([^`]*)`")
_ASSIGNMENT = re.compile(r"\bfor (\w+) in ([^;\n]*)|(?<![\w-])(\w+)=(\S*)")
_BEFORE_A_COMMAND = re.compile(r"if|then|elif|else|do|while|until|exec|command|env|time|-.*|\w+=.*")
_INTERPRETER = re.compile(
    r"(?:ba|da|z|k)?sh|source|python[\d.]*|node|tsx|ts-node|deno|bun|ruby|perl|php|pwsh|run-parts|run"
)
_SYNTAX_CHECK = {"-n", "-l", "--check"}
_READERS = {
    *("shellcheck", "shfmt", "ruff", "flake8", "black", "isort", "mypy", "pylint", "pyright", "py_compile"),
    *("eslint", "prettier", "rubocop", "codespell", "git", "grep", "cat", "test", "chmod"),
}
_INSTALLED = re.compile(r"(?:^|/)(?:node_modules|\.?venv)/")
_BUILT = re.compile(r"(?:^|/)(?:vendor|dist|build|target)/(?!.*\.sh$)")
_TEST = re.compile(r"(?:^|/)(?:tests?/|__tests__/|spec/|(?:test_\w+|conftest)\.py)|[._](?:test|spec)\.\w+$")
_TEST_RUNNER = re.compile(r"\b(?:pytest|unittest|tox|nox|jest|vitest|mocha|rspec|(?:go|cargo|node) -*test)\b")
_NODE = re.compile(r"\b(?:npm|npx|pnpm|yarn|bunx?|node_modules)\b")
_RECIPES = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "just": ("justfile", "Justfile"),
    "task": ("Taskfile.yml",),
    "rake": ("Rakefile",),
    "tox": ("tox.ini",),
    "nox": ("noxfile.py",),
}
_IMPORT = re.compile(
    r"""(?m)^[ \t]*(?:from (?P<package>[\w.]+) )?import (?P<names>[\w., ]+)$"""
    r"""|\b(?:from|import|require)[ (]+["'](?P<file>\.[^"']+)"""
)


class Scripts(NamedTuple):
    protected: set[Path]
    """The scripts that hooks run, whether or not they exist, and folders in which they run every script."""
    writable: set[Path]
    """What else they run, and ordinary work must be able to change: recipes, modules, packages and tests."""
    tests: bool
    """Whether they start a test runner."""

    def include(self, path: Path, tree: Path) -> bool:
        """Whether hooks run this file, or something in this folder."""
        related = (
            it for it in self.protected | self.writable if path.is_relative_to(it) or path in it.parents
        )
        return any(related) or (self.tests and bool(_TEST.search(os.path.relpath(path, tree))))


def search(tree: Path, hooks: Iterable[Path], commands: Iterable[str], whole: bool) -> Scripts:
    """Follows hooks, and the commands in git's settings. Only a `whole` search enters writable files."""
    protected, writable, imported = set[Path](), set[Path](), set[Path]()
    followed, tests = set[str](), False
    waiting = deque((_text(hook), hook, True) for hook in hooks)
    waiting += ((command, tree / "config", True) for command in commands)
    while waiting and len(protected) + len(writable) < _MAX_FILES:
        text, file, guarded = waiting.popleft()
        text = re.sub(r"(?m)(?:^|\s)#.*", "", text)
        found = [(path, False) for path in _imports(text, file, tree)] if whole else []
        # The words of a library are rarely commands, and there may be hundreds.
        if file in imported and not guarded:
            text = ""
        imported.update(path for path, _ in found)
        tests = tests or bool(_TEST_RUNNER.search(text))
        found += [(path, guarded and not _is_worked_on(path, tree)) for path in _run_by(text, file, tree)]
        found += [(path, False) for path in _recipes(text, tree)] if whole else []
        for path, protect in found:
            if path not in (known := protected if protect else writable):
                known.add(path)
                own = tree in path.parents and not _INSTALLED.search(str(path.relative_to(tree)))
                if own and (protect or whole):
                    waiting.append((_text(path), path, protect))
        if whole and _NODE.search(text) and text not in followed:
            followed.add(text)  # Package scripts can call each other in a circle.
            writable |= {tree / "package.json", tree / "node_modules"}
            waiting.append((_package_scripts(tree / "package.json", text), tree / "package.json", False))
    return Scripts(protected, writable, tests)


def _text(file: Path) -> str:
    content = head(file)[:_MAX_CHARACTERS]
    return "" if b"\0" in content else os.fsdecode(content).replace("\r\n", "\n").replace("\\\n", " ")


def _is_worked_on(path: Path, tree: Path) -> bool:
    inside = os.path.relpath(path, tree) + "/" * os.path.isdir(path)
    return bool(_INSTALLED.search(inside) or _TEST.search(inside) or _BUILT.search(inside))


def _commands(text: str) -> Iterator[list[str]]:
    """Yields each command's words. A variable gives way to each value that the text assigns to it."""
    text, count = re.sub(r"\$\{(\w+)[^}]*\}", r"$\1", re.sub("[\"']", "", text)), 1
    while count:
        inner = [it[1] or it[2] or "" for it in _SUBSTITUTION.finditer(text)]
        text, count = _SUBSTITUTION.subn("$_", text)
        text = "\n".join([text, *inner])
    values: dict[str, list[str]] = {}

    def expanded(word: str) -> list[str]:
        known = next((it for it in re.finditer(r"\$(\w+)", word) if values.get(it[1])), None)
        return [word.replace(known[0], it, 1) for it in values[known[1]][:_MAX_VALUES]] if known else [word]

    for it in _ASSIGNMENT.finditer(text):
        words = [each for word in _WORD.findall(it[2] or it[4] or "") for each in expanded(word)]
        values.setdefault(it[1] or it[3], []).extend(words)
    for command in re.split(r"[;&\n]|\|(?! *xargs)", text):
        words = list(dropwhile(_BEFORE_A_COMMAND.fullmatch, _WORD.findall(command)))
        if words and words[0] not in ("for", "echo", "printf"):
            for variant in islice(product(*map(expanded, words)), _MAX_VALUES):
                # A pattern that a loop puts first is run. One that is written there is a `case` label.
                yield ["sh"] * ("*" in variant[0] and "*" not in words[0]) + list(variant)


def _run_by(text: str, file: Path, tree: Path) -> Iterator[Path]:
    commands = list(_commands(text))
    starts = {tree, file.parent, Path(os.path.realpath(file)).parent}
    named = (it for word in {*chain(*commands)} if "*" not in word for it in _paths(word, starts))
    folders = starts | {Path(it) for it in named if it.startswith(f"{tree}/") and os.path.isdir(it)}
    for words in commands:
        programs = [os.path.basename(word) for word in words]
        only_read, interpreted = not _READERS.isdisjoint(programs), False
        for n, word in enumerate(words):
            if word.startswith("-"):
                if interpreted and word in _SYNTAX_CHECK:
                    break
                continue
            option, found = words[n - 1] if n and words[n - 1][0] == "-" else "", []
            if interpreted and option == "-m":
                for ending in (".py", "/__main__.py"):
                    found += _existing(word.replace(".", "/") + ending, folders, tree)
            elif interpreted:
                found = _existing(f"{word}/*" if "run-parts" in programs else word, folders, tree)
            # A pattern anywhere else is more often a filter for file names than a list of scripts.
            elif (n == 0 or not only_read) and _PATH.search(word) and ("*" not in word or "find" in programs):
                found = [it for it in _existing(word, folders, tree) if _is_script(it)]
            if not found and (interpreted or n == 0) and _SCRIPT.fullmatch(word):
                found = [*map(Path, _paths(word, starts if "$" in word else [tree]))]
            yield from found
            still_to_come = interpreted and option not in ("", "-m", "-c") and not (found or only_read)
            interpreted = still_to_come or bool(_INTERPRETER.fullmatch(programs[n])) or (n, word) == (0, ".")


def _paths(word: str, folders: Iterable[Path]) -> set[str]:
    """Returns the paths that a word may mean. Leading variables go, and others become wildcards."""
    rest = re.sub(r"(?:\$\w+|\*)+", "*", re.sub(r"^(?:\$\w+/)+", "", word))
    usable = len(rest) < _MAX_NAME and re.search(r"\w|\.\.", rest)
    return {os.path.normpath(os.path.join(folder, rest)) for folder in folders if usable}


def _existing(word: str, folders: Iterable[Path], tree: Path) -> list[Path]:
    """Returns the files that a word matches. A pattern gives its folder too, where a new file would match."""
    found: list[str] = []
    for path in _paths(word, folders):
        if "*" not in path:
            found += [path] * os.path.isfile(path)
        elif (pattern := path.removeprefix(f"{tree}/")) not in (path, "*"):
            matches = (f"{tree}/{it}" for it in islice(glob.iglob(pattern, root_dir=tree), _MAX_FILES))
            found += filter(os.path.isfile, matches)
            found += filter(os.path.isdir, [os.path.dirname(path)] * ("/" in pattern and "/" in word))
    return [*map(Path, found)]


def _is_script(path: Path) -> bool:
    return path.is_file() and (path.suffix == ".sh" or os.access(path, os.X_OK))


def _recipes(text: str, tree: Path) -> Iterator[Path]:
    """Yields the files of the task runners that the text starts, also in a folder that the line names."""
    for words in map(_WORD.findall, text.splitlines()):
        for name in (name for word in words for name in _RECIPES.get(word, ())):
            for word in (".", *words):
                yield from filter(Path.is_file, _existing(f"{word}/{name}", [tree], tree))


def _imports(text: str, file: Path, tree: Path) -> Iterator[Path]:
    """Yields the project's modules that Python or JavaScript code imports."""
    names: set[str] = set()
    for it in _IMPORT.finditer(text):
        names.update(it["file"] + ending for ending in ("", ".js", ".ts", "/index.js") if it["file"])
        for name in re.findall(r"[\w.]+", it["names"] or ""):
            for module in accumulate(re.findall(r"\w+", f"{it['package'] or ''}.{name}"), "{}/{}".format):
                names.update((f"{module}.py", f"{module}/__init__.py"))
    folders = {tree, file.parent}
    return (it for name in names for it in _existing(name, folders, tree))


def _package_scripts(package: Path, text: str) -> str:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        scripts = json.loads(head(package))["scripts"]
        return "\n".join(line for name, line in scripts.items() if name in text.split())
    return ""
