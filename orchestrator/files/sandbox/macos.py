"""The command line that confines a program on macOS, with Seatbelt. It has never been run on a Mac."""

from collections.abc import Sequence

from orchestrator.files.sandbox.access import Table

PROGRAM = "/usr/bin/sandbox-exec"
REMEDY = "Run without the sandbox."

_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork file-read* sysctl-read pseudo-tty ipc-posix-sem)
(allow signal process-info* (target same-sandbox))
(allow file-write-data file-ioctl (literal "/dev/null") (literal "/dev/tty") (regex #"^/dev/fd/"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
"""
_RULES = {
    "hidden": "(deny file-read-data file-write* {0})",
    "read": "(allow file-read* {0})\n(deny file-write* {0})",
    "write": "(allow file-read* file-write* {0})",
}


def command(argv: Sequence[str], entries: Table, proxy_port: int | None) -> list[str]:
    """The last rule that matches wins. Paths are parameters, so no name is ever read as a rule."""
    ordered = sorted(entries.items(), key=lambda entry: len(entry[0].parts))
    rules = [_RULES[kind].format(f'(subpath (param "P{n}"))') for n, (_, kind) in enumerate(ordered)]
    rules += [
        f'(deny file-write-unlink (literal (param "P{n}")))'
        for n, (path, _) in enumerate(ordered)
        if path.name == ".git"
    ]
    if proxy_port:
        rules.append(f'(allow network-outbound (remote ip "localhost:{proxy_port}"))')
    parameters = [f"-DP{n}={path}" for n, (path, _) in enumerate(ordered)]
    return [PROGRAM, "-p", _BASE + "\n".join(rules), *parameters, "--", *argv]
