"""Writes a conversation as a session file that Claude Code or Codex can resume."""

import json
import os
import shlex
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.items import Item, ReadBlob
from orchestrator.transcripts import claude_code, codex
from orchestrator.transcripts.contract import ImportedItem
from orchestrator.transcripts.find import agent_home
from orchestrator.transcripts.native_records import Header, claude_code_records, codex_records
from orchestrator.transcripts.portable import portable
from orchestrator.transcripts.read import open_transcript
from orchestrator.transcripts.values import Json, headline, text

FORMATS = (claude_code.FORMAT, codex.FORMAT)


@dataclass(frozen=True, slots=True)
class NativeFile:
    path: Path
    source_id: str
    resume: str
    """A shell command."""
    losses: Sequence[str]
    keys: Sequence[str]
    """The keys of the written items, so that a later import adds only what the other agent added."""


def write_native(
    format: str,
    items: Iterable[Item],
    *,
    cwd: str | Path,
    env: Mapping[str, str],
    blob: ReadBlob,
    now: float,
    title: str,
    path: Path | None = None,
) -> NativeFile:
    """Creates one new file, at `path` or else where the agent looks for its sessions."""
    if format not in FORMATS:
        raise BadInput(f"Segue cannot write sessions for '{headline(format)}'. Use {' or '.join(FORMATS)}.")
    history, lost = portable(items)
    if not history:
        raise BadInput("There is nothing to hand over: the context is empty.")
    # Both agents identify a directory by its real path.
    header = Header(_session_id(now), str(Path(cwd).resolve()), headline(title), now)
    home = agent_home(format, env)
    usual = home and home / _place(format, header)
    target = Path(path).absolute() if path else usual
    if target is None:
        raise BadInput(f"Cannot tell where {format} keeps its sessions. Set HOME, or name a file to write.")
    records = claude_code_records if format == claude_code.FORMAT else codex_records
    _create(target, records(history, header, blob))
    try:
        # Reading it back validates the file, and gives exactly the keys that a later import will see.
        transcript = open_transcript(target)
        keys = [
            key for e in transcript.read() for key in (e.keys if isinstance(e, ImportedItem) else [e.key])
        ]
    except BadInput:
        target.unlink()
        raise
    return NativeFile(target, transcript.source_id, _resume(format, header, target, usual), lost, keys)


def _session_id(now: float) -> str:
    """Returns a version 7 UUID, because Codex orders sessions and turns by the time in their ids."""
    random = uuid.uuid4().hex
    return str(uuid.UUID(f"{int(now * 1000):012x}7{random[13:]}"))


def _place(format: str, header: Header) -> str:
    if format == claude_code.FORMAT:
        return f"projects/{claude_code.project_name(header.cwd)}/{header.session}.jsonl"
    when = datetime.fromtimestamp(header.now, UTC).astimezone()
    return f"sessions/{when:%Y/%m/%d}/rollout-{when:%Y-%m-%dT%H-%M-%S}-{header.session}.jsonl"


def _resume(format: str, header: Header, path: Path, usual: Path | None) -> str:
    steps = [shlex.join(["cd", header.cwd])]
    if format == claude_code.FORMAT:
        steps.append(shlex.join(["claude", "--resume", header.session if path == usual else str(path)]))
        return " && ".join(steps)
    if path != usual:
        # Codex resumes only files in its own folder, and this file may be meant for another machine.
        place, home = Path(_place(format, header)), '"${CODEX_HOME:-$HOME/.codex}"'
        steps += [f"mkdir -p {home}/{place.parent}", f"cp -n {shlex.quote(str(path))} {home}/{place}"]
    return " && ".join([*steps, f"codex resume {header.session}"])


def _create(path: Path, records: Iterator[Json]) -> None:
    try:
        if os.path.lexists(path):
            raise BadInput(f"{path} exists, and Segue never overwrites a session. Name a new file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with open(descriptor, "w", encoding="utf-8", newline="\n") as file:
                for record in records:
                    # Claude Code scans some files for exact bytes, with no space after the colons.
                    file.write(text(json.dumps(record, ensure_ascii=False, separators=(",", ":"))) + "\n")
        except BaseException:
            path.unlink()
            raise
    except OSError as error:
        raise SegueError(f"Cannot write {path}: {error.strerror}.") from None
