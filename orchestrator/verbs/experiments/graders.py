"""Works out which files belong to a check, so that a trial can neither read nor change them."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from eventstore.codec import pack
from orchestrator.model.changes import TEST_FILE, is_under

_GRADES = re.compile(r"check(s|er)?|grad(er?s?|ing)|verif(y|ier)|validate|eval(s|uate)?|scor(er?|ing)|judge")
_HOLDS_ANSWERS = re.compile(r"expect(ed)?|gold(en)?|hidden")
_INTERPRETER = re.compile(r"(ba|z|da)?sh|python[\d.]*|node|deno|bun|tsx|ruby|perl|php|Rscript|source|\.|run")
_RUNS_TESTS = re.compile(r"\b(pytest|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|tests?)\b")
_RECIPES = {"make": ("Makefile",), "just": ("justfile",)} | dict.fromkeys(
    ("npm", "pnpm", "yarn"), ("package.json",)
)
"""These say what a check runs, and honest work often changes them too."""
_SETS_UP_TESTS = ("conftest.py", "pytest.ini", "sitecustomize.py")


@dataclass(frozen=True)
class Check:
    command: str
    origin: str
    graders: tuple[str, ...] = ()
    """Absolute paths. A trial is graded with these as they are today."""
    hidden: tuple[str, ...] = ()
    """Those of them that a trial does not get."""
    others: tuple[str, ...] = ()
    """The other files that the command names."""
    editable: tuple[str, ...] = ()

    @property
    def runs_tests(self) -> bool:
        return bool(_RUNS_TESTS.search(re.sub(r"(^|[;&|(!]\s*)test\s", " ", self.command)))

    @property
    def inside(self) -> list[str]:
        return [os.path.relpath(it, self.origin) for it in self.graders if is_under(it, self.origin)]

    def undoes(self, path: str, existed: bool) -> bool:
        """Whether a trial's change of this path is taken back before the check runs."""
        if _among(path, self.editable):
            return False
        is_test = TEST_FILE.search(path) or TEST_FILE.search(f"{path}/")
        protected = (existed and is_test) or os.path.basename(path) in _SETS_UP_TESTS
        return any(is_under(path, it) for it in self.inside) or (self.runs_tests and bool(protected))

    @cached_property
    def digest(self) -> str:
        found = hashlib.sha256(pack([self.command, self.editable]))
        for top in map(Path, self.graders):
            for file in sorted([top, *top.rglob("*")]):
                with suppress(OSError):
                    if file.is_file() and "__pycache__" not in file.parts:
                        with file.open("rb") as opened:
                            found.update(os.fsencode(file) + hashlib.file_digest(opened, "sha256").digest())
        return found.hexdigest()[:12]


def check_for(command: str, origin: str, said: str, named: Sequence[str], editable: Sequence[str]) -> Check:
    """`named` are the graders that the user gave. Any other is hidden too, unless `said` mentions it."""
    graders, hidden, others = list(named), list(named), []
    for word, is_run in _words(command):
        path = os.path.normpath(os.path.join(origin, word))
        relative = os.path.relpath(path, origin)
        if not os.path.exists(path) or is_under(origin, path) or _among(relative, editable):
            continue
        if word.startswith("../"):  # Nothing is beside the copy.
            command = re.sub(rf"(?<![\w./]){re.escape(word)}", lambda _: shlex.quote(path), command)  # noqa: B023
        inside, folder = is_under(path, origin), os.path.dirname(path)
        if not is_under(origin, folder) and (_is_named(folder, _GRADES) or _is_named(folder, _HOLDS_ANSWERS)):
            path = folder
        elif not (
            _is_named(path, _HOLDS_ANSWERS)
            or (is_run and _is_named(path, _GRADES))
            or TEST_FILE.search((relative if inside else os.path.basename(path)) + "/" * os.path.isdir(path))
        ):
            others.append(path)
            continue
        graders.append(path)
        if not re.search(rf"(?<![\w-]){re.escape(os.path.basename(path))}(?![\w-])", said):
            hidden.append(path)
    recipes = (name for word, is_run in _words(command) if is_run for name in _RECIPES.get(word, ()))
    others += filter(os.path.exists, (os.path.join(origin, name) for name in recipes))
    others = [it for it in others if it not in graders]
    editable = [*editable, *(f"*{name}" for name in _SETS_UP_TESTS if name in said)]
    once = [tuple(dict.fromkeys(each)) for each in (graders, hidden, others, editable)]
    return Check(command, origin, *once)


def _words(command: str) -> Iterator[tuple[str, bool]]:
    """Yields what may be a path, and whether the command runs it."""
    lexer, runs_next = shlex.shlex(command, posix=True, punctuation_chars=True), True
    lexer.whitespace_split = True
    with suppress(ValueError):
        for word in lexer:
            if 0 < len(path := word.partition("::")[0].rpartition("=")[2]) < 256 and "\n" not in path:
                yield path, runs_next
            stays = runs_next and (word.startswith("-") or "=" in word)
            runs_next = (
                stays or not word.strip(";&|(") or bool(_INTERPRETER.fullmatch(os.path.basename(word)))
            )


def _is_named(path: str, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.fullmatch, re.split(r"[^a-z]+", os.path.basename(path).lower())))


def _among(path: str, patterns: Sequence[str]) -> bool:
    return any(is_under(path, it) or fnmatchcase(path, it) for it in map(os.path.normpath, patterns))
