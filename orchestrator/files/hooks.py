"""Which of a session's changes the user's git hooks would go on to run.

The sandbox holds the hooks themselves. It cannot hold the packages that they start, or nothing could
be installed.
"""

import json
import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

_SECONDS = 10
_BYTES = 100_000
_NODE = re.compile(r"\b(?:npm|npx|pnpm|yarn|bunx?|node_modules)\b")


def run_by_hooks(directory: Path, paths: Iterable[str], env: Mapping[str, str]) -> list[str]:
    """Those of `paths` that a hook names, or that a package script does which a hook names."""
    text = "\n".join(_hooks(directory, env))
    if _NODE.search(text):
        text += "\npackage.json node_modules/"
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            scripts = json.loads((directory / "package.json").read_bytes())["scripts"]
            text += "".join(f"\n{line}" for name, line in scripts.items() if name in text.split())
    return [
        path
        for path in paths
        if text and re.search(rf"(?<![\w.-]){re.escape(path)}(?:(?<=/)|(?![\w.]))", text)
    ]


def _hooks(directory: Path, env: Mapping[str, str]) -> Iterable[str]:
    with suppress(OSError, subprocess.TimeoutExpired):
        line, own = ["git", "rev-parse", "--git-path", "hooks"], {"PATH": os.environ.get("PATH", os.defpath)}
        said = subprocess.run(line, cwd=directory, env={**env, **own}, capture_output=True, timeout=_SECONDS)
        folder = directory / os.fsdecode(said.stdout.rstrip(b"\n"))
        # Husky's hooks only call those beside their folder.
        for file in () if said.returncode else (folder.parent if folder.name == "_" else folder).iterdir():
            if file.is_file() and not file.suffix:
                with file.open(errors="replace") as opened:
                    yield opened.read(_BYTES)
