"""Runs the pinned Claude Code and Codex against a server on loopback, with nothing of the caller's.

`scripts/agents/prepare.sh DIR` installs them, and SEGUE_AGENTS names DIR.
"""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

needs_agents = pytest.mark.skipif(not os.environ.get("SEGUE_AGENTS"), reason="SEGUE_AGENTS is not set")

CLAUDE_MODEL = "claude-sonnet-5-5"
CODEX_MODEL = "fake-codex"

_CODEX_CONFIG = """\
model = "{model}"
model_provider = "loopback"
check_for_update_on_startup = false

[model_providers.loopback]
name = "loopback"
base_url = "{url}/v1"
env_key = "LOOPBACK_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0

[analytics]
enabled = false

[feedback]
enabled = false

[otel]
exporter = "none"
trace_exporter = "none"
metrics_exporter = "none"

[features]
plugins = false
remote_plugin = false
apps = false
in_app_updates = false
daemon_auto_start = false
model_catalog_lookup = false
"""


def program(name):
    """The pinned `claude`, `codex`, `claude-agent-acp` or `codex-acp`."""
    return Path(os.environ["SEGUE_AGENTS"], "node_modules", ".bin", name).absolute()


def environment(home, url, key="dummy-key"):
    """The whole environment for either agent or its adapter. It makes `home` and Codex's settings."""
    (home / ".codex").mkdir(parents=True, exist_ok=True)
    (home / ".codex" / "config.toml").write_text(_CODEX_CONFIG.format(model=CODEX_MODEL, url=url))
    node = Path(os.environ["SEGUE_AGENTS"], "node", "bin").absolute()
    return {
        "HOME": str(home),
        "PATH": os.pathsep.join([str(program("claude").parent), str(node), os.defpath]),
        "LANG": "C.UTF-8",
        # Each adapter would otherwise run an older copy that came with it.
        "CLAUDE_CODE_EXECUTABLE": str(program("claude")),
        "CODEX_PATH": str(program("codex")),
        "LOOPBACK_KEY": key,
        "ANTHROPIC_API_KEY": key,
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_MODEL": CLAUDE_MODEL,
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
        "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_TELEMETRY": "1",
    }


@dataclass(frozen=True)
class Agent:
    """One of the two, without its interface. Each method returns what the agent printed."""

    format: str
    cwd: Path
    env: dict

    def start(self, prompt):
        start = "claude --print" if self.format == "claude-code" else "codex exec --skip-git-repo-check"
        return self._run(start, prompt)

    def resume(self, command, prompt):
        """Runs the command that Segue printed, changed only to need no terminal."""
        command = command.replace("&& claude --resume", "&& claude --print --resume")
        return self._run(
            command.replace("&& codex resume", "&& codex exec --skip-git-repo-check resume"), prompt
        )

    def _run(self, command, prompt):
        # Another copy on PATH must never stand in for a pinned one that is missing.
        assert program("claude").exists() and program("codex").exists(), "Run scripts/agents/prepare.sh"
        done = subprocess.run(
            ["/bin/sh", "-c", f'{command} "$1"', "sh", prompt],
            cwd=self.cwd,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout
