"""Builds the Seatbelt command line that runs a program in the sandbox on macOS. It has never run on a Mac."""

import os
from collections.abc import Sequence
from pathlib import Path

from orchestrator.files.sandbox.access import Table

PROGRAM = "/usr/bin/sandbox-exec"
REMEDY = "Run with --no-sandbox."

_USER_TEMP_DIR = 65537
"""`_CS_DARWIN_USER_TEMP_DIR`, which Python has no name for."""

# Go and Apple's own tools check certificates through trustd. A Mac has no private loopback.
_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork file-read* sysctl-read pseudo-tty ipc-posix-sem)
(allow signal process-info* (target same-sandbox))
(allow file-write-data file-ioctl (literal "/dev/null") (literal "/dev/tty") (regex #"^/dev/fd/"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow mach-lookup (global-name "com.apple.trustd") (global-name "com.apple.trustd.agent"))
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))
"""
# A rule for one operation beats any for a wildcard, in whatever order. So every rule names the same ones.
_RULES = {
    "hidden": "(deny file-read-data file-write* {0})",
    "read": "(allow file-read-data {0})\n(deny file-write* {0})",
    "write": "(allow file-read-data file-write* {0})",
}


def user_temporary() -> Path:
    """Where `mktemp -d` makes its folder, whatever TMPDIR says."""
    return Path(os.confstr(_USER_TEMP_DIR) or "/tmp").resolve()


def command(argv: Sequence[str], entries: Table, temporary: Path) -> list[str]:
    """The last rule that matches wins. Paths are parameters, so no name is ever read as a rule."""
    ordered = sorted(entries.items(), key=lambda entry: len(entry[0].parts))
    rules = [_RULES[kind].format(f'(subpath (param "P{n}"))') for n, (_, kind) in enumerate(ordered)]
    made_by_mktemp = _RULES["write"].format('(prefix (string-append (param "TEMP") "/tmp."))')
    rules.insert(sum(len(path.parts) <= len(temporary.parts) for path, _ in ordered), made_by_mktemp)
    rules += [
        f'(deny file-write-unlink (literal (param "P{n}")))'
        for n, (path, _) in enumerate(ordered)
        if path.name == ".git"
    ]
    parameters = [f"-DP{n}={path}" for n, (path, _) in enumerate(ordered)]
    return [PROGRAM, "-p", _BASE + "\n".join(rules), *parameters, f"-DTEMP={temporary}", "--", *argv]
