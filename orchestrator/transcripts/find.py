"""Finds the transcripts that other agents keep for a directory."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orchestrator.model.errors import BadInput
from orchestrator.transcripts import claude_code, codex, pi
from orchestrator.transcripts.contract import Transcript
from orchestrator.transcripts.source import Lines
from orchestrator.transcripts.values import fields, text

_RECORDS_FOR_A_TITLE = 60


@dataclass(frozen=True, slots=True)
class Found:
    path: Path
    format: str
    title: str
    modified: float


def agent_home(format: str, env: Mapping[str, str]) -> Path | None:
    """Where an agent keeps its files, judging by `env` alone."""
    variable, default = {
        claude_code.FORMAT: ("CLAUDE_CONFIG_DIR", ".claude"),
        codex.FORMAT: ("CODEX_HOME", ".codex"),
        pi.FORMAT: ("PI_CODING_AGENT_DIR", ".pi/agent"),
    }[format]
    if env.get(variable):
        return Path(env[variable]).absolute()
    return Path(env["HOME"], default).absolute() if env.get("HOME") else None


def find_transcripts(cwd: Path, env: Mapping[str, str]) -> list[Found]:
    """Newest first. Only the start of each file is read, and one that cannot be read is left out."""
    spellings = {str(cwd.absolute()), str(cwd.resolve())}
    found = []
    for path, read in _candidates(spellings, env):
        try:
            status = path.stat()
            lines = Lines(path, status.st_size, most=_RECORDS_FOR_A_TITLE)
            # Codex files by date, so most of its sessions are ruled out by their first line.
            first = fields(next(iter(lines), {}).get("payload"))
            if "cwd" in first and text(first["cwd"]) not in spellings:
                continue
            transcript = read(lines)
            # Folder names are lossy: /a/b and /a-b share one.
            if transcript.cwd in spellings and next(transcript.read(), None):
                found.append(Found(path, transcript.format, transcript.title or path.stem, status.st_mtime))
        except (BadInput, OSError):
            continue
    return sorted(found, key=lambda one: (-one.modified, one.path))


def _candidates(
    spellings: set[str], env: Mapping[str, str]
) -> Iterator[tuple[Path, Callable[[Lines], Transcript]]]:
    if home := agent_home(claude_code.FORMAT, env):
        names = {claude_code.project_name(cwd) for cwd in spellings}
        for path in (path for name in names for path in home.glob(f"projects/{name}/*.jsonl")):
            if not path.name.startswith("agent-"):
                yield path, partial(claude_code.read, with_children=False)
    if home := agent_home(codex.FORMAT, env):
        yield from ((path, codex.read) for path in home.glob("sessions/**/rollout-*.jsonl"))
    if home := agent_home(pi.FORMAT, env):
        names = {"--" + cwd.removeprefix("/").replace("/", "-").replace(":", "-") + "--" for cwd in spellings}
        yield from ((path, pi.read) for name in names for path in (home / "sessions" / name).glob("*.jsonl"))
