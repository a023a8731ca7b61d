"""Resolves a path from a model, and enforces the sandbox, `allow_list` and `deny_list` on it."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.config.expand import expand_path
from orchestrator.model.team import Toolset
from orchestrator.model.tools import Place
from orchestrator.tools.permissions import expand_home
from orchestrator.tools.tool import ToolError


def locate(path: str, place: Place) -> Path:
    """Resolves a path without checking access."""
    found = Path(os.path.realpath(place.cwd / expand_home(path, place.env.get("HOME", "~"))))
    return place.sandbox.real(found) if place.sandbox else found


def working_directory(setting: str | None, place: Place) -> Path:
    if not (found := locate(expand_path(setting or ".", place.env), place)).is_dir():
        raise ToolError(f"There is no directory {found} to run in.")
    return found


@dataclass(frozen=True)
class Reach:
    """Decides which files a tool may use, by the sandbox and the toolsets' lists."""

    place: Place
    toolsets: Iterable[Toolset] = ()

    def resolve(self, path: str, *, writing: bool = False) -> Path:
        real = locate(path, self.place)
        if refusal := self._judge(writing)(real):
            raise ToolError(f"{path} is {refusal}.")
        return real

    def visible(self) -> Callable[[str], bool] | None:
        """Returns a filter for the paths of a directory walk, or None if all would pass."""
        if not self.place.sandbox and not any(each.allow_list or each.deny_list for each in self.toolsets):
            return None
        judge = self._judge(writing=False)
        return lambda path: not judge(Path(path))

    def _judge(self, writing: bool) -> Callable[[Path], str | None]:
        allowed = [self._roots(each.allow_list) for each in self.toolsets if each.allow_list]
        # Some file systems ignore letter case, so a denial does too.
        denied = [_folded(root) for each in self.toolsets for root in self._roots(each.deny_list)]
        sandbox = self.place.sandbox

        def refusal(real: Path) -> str | None:
            if any(_folded(real).is_relative_to(root) for root in denied):
                return "in a folder that the toolset's deny_list names"
            for roots in allowed:
                if not any(real.is_relative_to(root) for root in roots):
                    return f"outside the toolset's allow_list: {', '.join(map(str, roots))}"
            if sandbox and not (sandbox.writable(real) if writing else sandbox.readable(real)):
                if writing and real.is_relative_to(os.path.realpath(self.place.cwd)):
                    return (
                        "read-only in the sandbox: the user's git would "
                        "run or obey it, or no checkpoint could "
                        "bring it back. A shell command with outside_sandbox asks the user"
                    )
                return f"outside what the sandbox lets you {'write' if writing else 'read'}"
            return None

        return refusal

    def _roots(self, settings: Iterable[str]) -> list[Path]:
        return [locate(expand_path(each, self.place.env, strict=True), self.place) for each in settings]


def _folded(path: Path) -> Path:
    return Path(str(path).casefold())
