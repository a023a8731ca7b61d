"""Describes a systemd user unit or a launchd agent: its file, and the commands that start and stop it."""

import os
import plistlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.model.errors import BadInput

_RESTART_SECONDS = 10


class Service(NamedTuple):
    file: Path
    content: bytes
    start: list[list[str]]
    stop: list[str]
    """It runs before the file is removed."""
    advice: str = ""


def systemd(suffix: str, argv: Sequence[str], variables: Mapping[str, str], config: Path) -> Service:
    name, control = f"segue{suffix}.service", ["systemctl", "--user"]
    lines = [
        *("[Unit]", "Description=Segue's engine", "", "[Service]"),
        # Only the arguments are searched for variables.
        "ExecStart=" + " ".join([_quoted(argv[0]), *(_quoted(it.replace("$", "$$")) for it in argv[1:])]),
        *(f"Environment={_quoted(f'{key}={value}')}" for key, value in variables.items()),
        *("Restart=on-failure", f"RestartSec={_RESTART_SECONDS}", "KillMode=mixed"),
        *("", "[Install]", "WantedBy=default.target", ""),
    ]
    return Service(
        config / "systemd/user" / name,
        os.fsencode("\n".join(lines)),
        [[*control, "daemon-reload"], [*control, "enable", name], [*control, "restart", name]],
        [*control, "disable", "--now", name],
        "It runs while you are logged in. `loginctl enable-linger` makes it start with the machine.",
    )


def _quoted(word: str) -> str:
    if not word.isprintable():
        raise BadInput(f"A unit cannot hold {word!a:.200}, which has a control character.")
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def launchd(suffix: str, argv: Sequence[str], variables: Mapping[str, str], home: Path, log: Path) -> Service:
    label, domain = f"segue.engine{suffix}", f"gui/{os.getuid()}"
    agent = {
        "Label": label,
        "ProgramArguments": list(argv),
        "EnvironmentVariables": dict(variables),
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ThrottleInterval": _RESTART_SECONDS,
        "StandardErrorPath": str(log),
    }
    file = home / "Library/LaunchAgents" / f"{label}.plist"
    start, stop = ["launchctl", "bootstrap", domain, str(file)], ["launchctl", "bootout", f"{domain}/{label}"]
    return Service(file, plistlib.dumps(agent), [start], stop, "It runs while you are logged in.")
