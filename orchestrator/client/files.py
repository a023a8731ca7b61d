"""This module does the local part of import and export: files, the clipboard and gists."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from orchestrator.model.errors import BadInput, Remedy, SegueError
from orchestrator.model.team import Team
from orchestrator.transcripts.gist import publish_gist
from orchestrator.transcripts.native import FORMATS as NATIVE
from orchestrator.transport.protocol import Transport
from orchestrator.verbs.share import bundle_file
from orchestrator.verbs.share.bundles import PackBundle
from orchestrator.verbs.share.exports import TEXTS, Exported, ExportNative, Render, Rendered, file_name
from orchestrator.verbs.share.imports import ImportBundle, Imported, ImportTranscript

_FORMATS = (*TEXTS, *NATIVE, "bundle")
_ENDINGS = {ending: format for format, ending in TEXTS.items()} | {".htm": "html"}
_ENDINGS |= dict.fromkeys((".segue", ".bundle"), "bundle")
_ENDINGS |= dict.fromkeys(("", ".markdown", ".txt"), "markdown")


def import_file(
    transport: Transport,
    path: Path,
    team: Team | None = None,
    agent: str | None = None,
    cwd: Path | None = None,
) -> Imported:
    if bundle_file.is_bundle(path := path.expanduser()):
        data = bundle_file.load(path)
        return transport.call(ImportBundle(data=data, name=str(path), team=team, agent=agent, cwd=cwd))
    return transport.call(ImportTranscript(path=path, team=team, agent=agent, cwd=cwd))


def agent_file(target: str) -> tuple[Path, str | None] | None:
    """Returns the file and the agent, if the target is `FILE` or `FILE:AGENT`."""
    file, _, agent = target.rpartition(":")
    for name, chosen in ((target, None), (file, agent or None)):
        if os.path.isfile(path := os.path.expanduser(name.strip().strip("'\""))):
            return Path(path), chosen
    return None


def format_named(name: str | None, path: Path | None) -> str:
    """Returns the export format with this name, or else the one for the path's suffix."""
    if name is None:
        ending = path.suffix.lower() if path and not path.expanduser().is_dir() else ""
        if ending not in _ENDINGS:
            raise BadInput(
                f"The ending {ending} names no format.", Remedy("give_format", ", ".join(_FORMATS))
            )
        return _ENDINGS[ending]
    format = re.sub(r"[ _]", "-", name.strip().lower())
    if (format := "markdown" if format == "md" else format) not in _FORMATS:
        raise BadInput(f"There is no format `{name}`.", f"Use one of {', '.join(_FORMATS)}.")
    return format


def export(
    transport: Transport,
    session: str,
    format: str,
    *,
    path: Path | None = None,
    clipboard: bool = False,
    gist: bool = False,
    public: bool = False,
    redact: bool = True,
    overwrite: bool = False,
    theme: str | None = None,
) -> Exported:
    """Exports a session, by default to this directory or to where Claude Code or Codex keeps sessions."""
    format, path = format_named(format, None), path and path.expanduser().absolute()
    if format not in TEXTS and (clipboard or gist):
        raise BadInput(f"The clipboard and gists take {', '.join(TEXTS)}.", f"Write {format} to a file.")
    if format in NATIVE:
        return transport.call(ExportNative(session=session, format=format, path=path, redact=redact))
    if format == "bundle":
        packed = transport.call(PackBundle(session=session, allow_secrets=not redact))
        written = _write(path, file_name(packed.session, format), packed.data, overwrite)
        return Exported(session=packed.session, format=format, path=written)
    made = transport.call(Render(session=session, format=format, redact=redact, theme=theme))
    name, to_file = file_name(made.session, format), path or not (clipboard or gist)
    saved = _write(path, name, made.text.encode(), overwrite) if to_file else None
    if clipboard:
        copy(made.text)
    url = publish_gist(made.text, name, public=public, env=transport.env) if gist else None
    return Exported(
        session=made.session, format=format, redacted=made.redacted, path=saved, url=url, copied=clipboard
    )


def render_each(transport: Transport, sessions: Sequence[str], format: str, redact: bool) -> list[Rendered]:
    """A session that is named twice comes once."""
    made = (transport.call(Render(session=each, format=format, redact=redact)) for each in sessions)
    return list({each.session: each for each in made}.values())


def export_several(
    transport: Transport,
    sessions: Sequence[str],
    format: str,
    path: Path | None,
    redact: bool,
    overwrite: bool,
) -> list[Exported]:
    """Writes `openai` as one file, or `atif` as a file each. If a session is refused, nothing is written."""
    path = path and path.expanduser().absolute()
    made = render_each(transport, sessions, format, redact)
    if format == "atif":
        paths = _write_each(
            path or Path.cwd(), {file_name(it.session, format): it.text for it in made}, overwrite
        )
    else:
        lines = "".join(each.text for each in made).encode()
        paths = [_write(path, file_name("sessions", format), lines, overwrite)] * len(made)
    return [
        Exported(session=each.session, format=format, redacted=each.redacted, path=saved)
        for each, saved in zip(made, paths, strict=True)
    ]


def copy(text: str) -> None:
    import pyperclip

    try:
        pyperclip.copy(text)
    except pyperclip.PyperclipException:
        raise SegueError(
            "There is no clipboard.", "Install wl-clipboard or xclip, or write a file."
        ) from None


def _write_each(directory: Path, texts: dict[str, str], overwrite: bool) -> list[str]:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"Cannot make the directory {directory}: {error.strerror}.") from None
    for name in texts:
        _require_free(directory / name, overwrite)
    return [_write(directory, name, text.encode(), overwrite) for name, text in texts.items()]


def _require_free(path: Path, overwrite: bool) -> None:
    if not overwrite and path.is_file():
        raise BadInput(f"{path} exists.", Remedy("overwrite"))


def _write(path: Path | None, name: str, data: bytes, overwrite: bool) -> str:
    if (path := path or Path.cwd()).is_dir():
        path /= name
    _require_free(path, overwrite)
    try:
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from None
    return str(path)
