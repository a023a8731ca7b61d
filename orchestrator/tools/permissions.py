"""Decides whether a tool call is allowed, denied or needs approval, by the permission rules."""

import glob
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from posixpath import basename, isabs, join, normpath

from orchestrator.model.team import Permissions
from orchestrator.model.tools import Verdict
from orchestrator.tools.commands import TooComplex, commands_in, expands, is_simple

CONDITION = re.compile(r":\s*([\w-]+)=")
PATH_KEYS = {"path", "paths", "cwd", "file_path", "source", "destination"}
"""The arguments that rules match as paths."""
_COMMAND_KEYS = {"cmd", "command"}
_INCIDENTAL = {"description", "timeout"}
_LONGEST_RULE = 2000
_PLURALS = {"path": "paths", "url": "urls"}


def decide(
    name: str,
    arguments: Mapping[str, object],
    rules: Sequence[Permissions],
    *,
    cwd: Path,
    yolo: bool = False,
    free: bool = False,
    aliases: Sequence[str] = (),
    related: Sequence[str] = (),
    home: str = "~",
    resolve: Callable[[str], str] = normpath,
) -> Verdict:
    """Checks a call against layers of rules, outermost first.

    Any layer can deny or ask. To run unasked, a call must be `free`, or be allowed by the first layer and by
    each later one that has an allow list, so a layer can only narrow those above it. Rules for `aliases` hold
    as if they named this tool; those for `related` only restrict it. Links are followed if `resolve` does.
    """
    call = _Call(arguments, str(cwd), home, resolve)
    names = [name, *aliases]
    for pattern in (pattern for layer in rules for pattern in layer.deny):
        if call.touches(pattern, [*names, *related]):
            return Verdict("deny", f"The permission rule `{pattern}` denies this call.")
    if yolo:
        return Verdict("allow")
    for pattern in (pattern for layer in rules for pattern in layer.ask):
        if call.touches(pattern, [*names, *related]):
            return Verdict("ask", f"The permission rule `{pattern}` asks for approval.")
    lists = [layer.allow for depth, layer in enumerate(rules) if layer.allow or depth == 0]
    if free:
        return Verdict("allow")
    if lists and all(any(call.within(pattern, names) for pattern in allow) for allow in lists):
        for pattern in (pattern for layer in rules for pattern in (*layer.deny, *layer.ask)):
            if call.could_expand_to(pattern, [*names, *related]):
                return Verdict("ask", f"Once the shell has expanded it, this may match `{pattern}`.")
        return Verdict("allow")
    return Verdict("ask", f"No permission rule allows this call of {name}.", rule=call.narrowest(name))


def expand_home(path: str, home: str) -> str:
    return home + path[1:] if path == "~" or path.startswith("~/") else path


def _conditions(pattern: str, names: Sequence[str]) -> list[tuple[str, str]] | None:
    """Returns a pattern's conditions on arguments, or None if it is about another tool."""
    tool, *rest = CONDITION.split(pattern.strip())
    if not any(fnmatchcase(name.lower(), tool.strip().lower()) for name in names):
        return None
    return list(zip(rest[::2], rest[1::2], strict=True))


@dataclass(frozen=True)
class _Call:
    arguments: Mapping[str, object]
    cwd: str
    home: str
    resolve: Callable[[str], str]

    def touches(self, pattern: str, names: Sequence[str]) -> bool:
        """For `deny` and `ask`: any interpretation of any value is enough, in any letter case."""
        conditions = _conditions(pattern, names)
        return conditions is not None and all(
            any(self._may_match(key, value, wanted) for value in self._values(key))
            for key, wanted in conditions
        )

    def within(self, pattern: str, names: Sequence[str]) -> bool:
        """For `allow`: every value must match, as it will really be used."""
        conditions = _conditions(pattern, names)
        return conditions is not None and all(
            (values := self._values(key)) and all(self._surely_matches(key, v, wanted) for v in values)
            for key, wanted in conditions
        )

    def could_expand_to(self, pattern: str, names: Sequence[str]) -> bool:
        """Returns whether a rule restricts this program's arguments, and the shell will expand some."""
        return any(
            fnmatchcase(basename(line.split()[0]), wanted.split()[0]) and expands(line)
            for key, wanted in _conditions(pattern, names) or ()
            if key in _COMMAND_KEYS and wanted.strip()
            for line in self._values(key)
            if line.strip() and is_simple(line)
        )

    def narrowest(self, name: str) -> str | None:
        """Returns the rule that "always allow" saves: this command, these files or URLs, or the whole tool.

        It is compared as plain text with a later call's, so nothing in it is a wildcard.
        """
        given = self.arguments
        keys = given.keys() & (PATH_KEYS | {"url", "urls"})
        if given.keys() & _COMMAND_KEYS:
            keys = given.keys() - _INCIDENTAL
        parts = [name]
        for key in sorted(keys):
            paths = self._values(key) if key in PATH_KEYS else []
            values = [self._real(self._absolute(path)) for path in paths]
            value = values[0] if len(values) == 1 else values or given[key]
            label = key if key.isidentifier() else json.dumps(key)
            parts.append(f"{label}={json.dumps(value, ensure_ascii=False)}")
        rule = " ".join(parts)
        return rule if len(rule) <= _LONGEST_RULE else None

    def _values(self, key: str) -> list[str]:
        given = [self.arguments.get(key), self.arguments.get(_PLURALS.get(key, ""))]
        flat = [item for value in given for item in (value if isinstance(value, list) else [value])]
        values = [item if isinstance(item, str) else json.dumps(item) for item in flat if item is not None]
        return values or (["."] if key in ("path", "cwd") else [])

    @cached_property
    def _commands(self) -> set[str] | None:
        try:
            lines = [line for key in _COMMAND_KEYS for line in self._values(key)]
            return {command.lower() for line in lines for command in commands_in(line)}
        except TooComplex:
            return None

    def _may_match(self, key: str, value: str, wanted: str) -> bool:
        if key in _COMMAND_KEYS:
            wanted = " ".join(wanted.lower().split())
            # The added space lets `rm *` catch the bare `rm` of `xargs rm`.
            return self._commands is None or any(
                fnmatchcase(command, wanted) or fnmatchcase(command + " ", wanted)
                for command in self._commands
            )
        values, patterns = {value}, {wanted}
        if key in PATH_KEYS:
            path = self._absolute(value)
            values = {normpath(path), self._real(path)}
            # With the slash, `secrets/*` covers the directory itself.
            values |= {value + "/" for value in values}
            patterns |= {self._anchored(wanted, self.cwd), self._anchored(wanted, self._real(self.cwd))}
            patterns |= {self._real(pattern) for pattern in patterns if isabs(pattern)}
            if not Path(self._real(path)).is_relative_to(self._real(self.cwd)):
                # A sub-agent that works elsewhere must not reach what the rule hides from its parent.
                patterns.add(join("*", normpath(wanted)))
            if wanted.endswith("/"):
                patterns = {pattern.rstrip("/") + "/*" for pattern in patterns}
        return any(fnmatchcase(v.lower(), p.lower()) for v in values for p in patterns)

    def _surely_matches(self, key: str, value: str, wanted: str) -> bool:
        if key in _COMMAND_KEYS:
            line = value.strip()
            return wanted in ("*", line) or (is_simple(line) and fnmatchcase(line, wanted))
        if key in PATH_KEYS:
            pattern = self._anchored(wanted, self._real(self.cwd))
            if isabs(expand_home(wanted, self.home)):
                pattern = self._real(pattern)
            return fnmatchcase(self._real(self._absolute(value)), pattern)
        return fnmatchcase(value, wanted)

    def _absolute(self, path: str) -> str:
        return join(self.cwd, expand_home(path, self.home))

    def _anchored(self, pattern: str, directory: str) -> str:
        return normpath(join(glob.escape(directory), expand_home(pattern, glob.escape(self.home))))

    def _real(self, path: str) -> str:
        try:
            return self.resolve(path)
        except ValueError:  # No file can have this name.
            return path
