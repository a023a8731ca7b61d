"""A session as a page, a document, another tool's session or a bundle."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.config.keys import Keys
from orchestrator.config.settings import load_settings
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.queries.conversation import conversation
from orchestrator.transcripts.gist import publish_gist
from orchestrator.transcripts.native import FORMATS as NATIVE
from orchestrator.transcripts.redact import Redaction, redact_conversation
from orchestrator.verbs import native
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.forks import at_safe_point

TEXTS = {"html": ".html", "markdown": ".md", "json": ".json"}
FORMATS = (*TEXTS, *NATIVE, "bundle")
_ENDINGS = {ending: format for format, ending in TEXTS.items()} | {".htm": "html", ".segue": "bundle"}
_ENDINGS |= dict.fromkeys(("", ".markdown", ".txt"), "markdown")


@dataclass(frozen=True)
class Exported:
    session: str
    format: str
    redacted: int = 0
    """How many secrets were removed."""
    path: str | None = None
    url: str | None = None
    copied: bool = False
    resume: str | None = None
    losses: Sequence[str] = ()


def render(
    connection: Connection, session: str, format: str, *, redact: bool = True, theme: str | None = None
) -> tuple[str, int]:
    """The text in one of TEXTS, and how many secrets were removed. The settings give the default theme."""
    whole, state = conversation(connection.archive, session)
    count = 0
    if redact:
        whole, count = redact_conversation(whole, Keys(state.setup.team, connection.env).values)
    if format == "html":
        from orchestrator.transcripts.html import theme_colours, to_html

        text = to_html(whole, theme_colours(theme or load_settings(connection.home).theme))
    elif format == "markdown":
        from orchestrator.transcripts.markdown import to_markdown

        text = to_markdown(whole)
    else:
        from orchestrator.transcripts.segue_json import to_json

        text = to_json(whole)
    return text.encode(errors="replace").decode(), count


def file_name(session: str, format: str) -> str:
    """It holds no title, since a title is a prompt's first words and may be a secret."""
    return f"segue-{session}{TEXTS.get(format, '.segue' if format == 'bundle' else '.jsonl')}"


def format_named(name: str | None, path: Path | None) -> str:
    """With no name, the file's ending decides."""
    if name is None:
        ending = path.suffix.lower() if path and not path.expanduser().is_dir() else ""
        if ending not in _ENDINGS:
            raise BadInput(f"The ending {ending} names no format. Add --format: {', '.join(FORMATS)}.")
        return _ENDINGS[ending]
    format = re.sub(r"[ _]", "-", name.strip().lower())
    if (format := "markdown" if format == "md" else format) not in FORMATS:
        raise BadInput(f"There is no format `{name}`. Use one of {', '.join(FORMATS)}.")
    return format


def export(
    connection: Connection,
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
    """With no destination it writes `file_name` here, or where Claude Code or Codex keeps its sessions."""
    format, path = format_named(format, None), path and path.expanduser().absolute()
    if public and not gist:
        raise BadInput("--public is for a gist. Add --gist.")
    if format not in TEXTS and (clipboard or gist):
        raise BadInput(f"The clipboard and gists take {', '.join(TEXTS)}. Write {format} to a file with -o.")
    if path and path.is_dir():
        path /= file_name(session, format)
    if format in NATIVE:
        return _native(connection, session, format, path, redact)
    if not (path or clipboard or gist):
        path = Path(file_name(session, format)).absolute()
    if path and not overwrite and path.is_file():
        raise BadInput(f"{path} exists. Name another file, or pass --force to replace it.")
    done = Exported(session, format, path=str(path) if path else None)
    if format == "bundle":
        from orchestrator.verbs.bundles import bundle

        assert path
        _write(path, bundle(connection, session, allow_secrets=not redact))
        return done
    text, count = render(connection, session, format, redact=redact, theme=theme)
    if path:
        _write(path, text.encode())
    if clipboard:
        copy(text)
    url = publish_gist(text, file_name(session, format), public=public, env=connection.env) if gist else None
    return replace(done, redacted=count, copied=clipboard, url=url)


def copy(text: str) -> None:
    import pyperclip

    try:
        pyperclip.copy(text)
    except pyperclip.PyperclipException:
        raise SegueError("There is no clipboard. Install wl-clipboard or xclip, or use -o PATH.") from None


def _write(path: Path, data: bytes) -> None:
    try:
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from None


def _native(connection: Connection, session: str, format: str, path: Path | None, redact: bool) -> Exported:
    state = at_safe_point(connection, session)
    load, count = native.payload(state, clean=False, budget=None), 0
    items, title = load.items, state.setup.title
    if redact:
        redaction = Redaction(Keys(state.setup.team, connection.env).values)
        items, title = list(map(redaction.item, items)), redaction.text(title)
        count = redaction.count
    written = native.hand_over(
        connection, session, format, items, title=title, cwd=state.setup.cwd, path=path
    )
    return Exported(session, format, count, str(written.path), resume=written.resume, losses=load.losses)
