"""Publishes text as a GitHub gist, using the user's `gh` command."""

import shutil
import subprocess
from collections.abc import Mapping
from pathlib import PurePath

from orchestrator.model.errors import BadInput, SegueError
from orchestrator.transcripts.values import headline

_SECONDS = 120


def publish_gist(text: str, filename: str, *, public: bool, env: Mapping[str, str]) -> str:
    """Returns the gist's address. The text goes through a pipe, so it is in no file and no command line."""
    program = shutil.which("gh", path=env.get("PATH", ""))
    if program is None:
        raise BadInput("Publishing a gist needs GitHub's `gh` command. Install it and run `gh auth login`.")
    name = PurePath(headline(filename, 200)).name or "conversation.md"
    command = [program, "gist", "create", f"--filename={name}", *["--public"] * public, "-"]
    try:
        done = subprocess.run(
            command,
            input=text,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env={**env, "GH_PROMPT_DISABLED": "1"},
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise SegueError(f"gh timed out after {_SECONDS} s. Check `gh gist list` before retrying.") from None
    except OSError as error:
        raise SegueError(f"Cannot run {program}: {error.strerror}.") from None
    if done.returncode:
        reason = headline(done.stderr, 300) or f"exit status {done.returncode}"
        raise SegueError(f"gh could not create the gist: {reason}\nCheck `gh auth status`.")
    addresses = [word for word in done.stdout.split() if word.startswith(("https://", "http://"))]
    if not addresses:
        raise SegueError("gh gave no address for the gist. Check `gh gist list` before retrying.")
    return headline(addresses[-1], 500)
