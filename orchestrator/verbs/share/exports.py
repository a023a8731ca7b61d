"""These verbs export a session as text in one of several formats, or as a Claude Code or Codex session."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from orchestrator.config.keys import Keys
from orchestrator.config.settings import load_settings
from orchestrator.model.errors import BadInput
from orchestrator.model.text import without_surrogates
from orchestrator.queries.conversation import conversation
from orchestrator.session.state import State
from orchestrator.transcripts.contract import SessionHistory
from orchestrator.transcripts.redact import Redaction, redact_conversation
from orchestrator.transcripts.segue_json import to_json
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.context import hand_over
from orchestrator.verbs.context.forks import at_safe_point
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.share import otlp
from orchestrator.verbs.verb import Data, SessionRequest

TRAJECTORIES = {"atif": ".atif.json", "openai": ".openai.jsonl"}
TEXTS = {"html": ".html", "markdown": ".md", "json": ".json", "otlp": ".otlp.json", **TRAJECTORIES}


def file_name(session: str, format: str) -> str:
    """The name leaves out the title, which is a prompt's first words and may be a secret."""
    return f"segue-{session}{TEXTS.get(format, '.segue' if format == 'bundle' else '.jsonl')}"


def _secrets(connection: Connection, state: State) -> list[str]:
    return Keys(state.setup.team, connection.env, folders=[state.setup.cwd]).values


class Exported(Data):
    session: str
    format: str
    redacted: int = 0
    """How many secrets were removed."""
    path: str | None = None
    url: str | None = None
    copied: bool = False
    resume: str | None = None
    losses: Sequence[str] = ()


class Rendered(Data):
    session: str
    text: str
    redacted: int


class Render(SessionRequest, access="read"):
    """Returns a session as HTML, Markdown, JSON, OTLP, ATIF or OpenAI chat text."""

    format: Allowed[str]
    redact: Allowed[bool] = True
    theme: Allowed[str | None] = None
    """The theme of an HTML page. The default is in the settings."""

    def handle(self, connection: Connection) -> Rendered:
        session = connection.archive.resolve(self.session)
        if self.format == "otlp":
            spans = otlp.spans_of_tree(connection.archive, session, connection.env)
            text = otlp.encode(spans, connection.env, as_json=True).decode()
            return Rendered(session=session, text=f"{text}\n", redacted=0)
        if self.format in TRAJECTORIES:
            from orchestrator.verbs.share.trajectories import render

            secrets = partial(_secrets, connection) if self.redact else None
            text, count = render(connection.archive, session, self.format, secrets)
            return Rendered(session=session, text=text, redacted=count)
        whole, state = conversation(connection.archive, session)
        count = 0
        if self.redact:
            whole, count = redact_conversation(whole, _secrets(connection, state))
        text = without_surrogates(self._text(whole, connection.home))
        return Rendered(session=state.id, text=text, redacted=count)

    def _text(self, whole: SessionHistory, home: Path) -> str:
        match self.format:
            case "html":
                from orchestrator.transcripts.html import theme_colours, to_html

                return to_html(whole, theme_colours(self.theme or load_settings(home).theme))
            case "markdown":
                from orchestrator.transcripts.markdown import to_markdown

                return to_markdown(whole)
            case "json":
                return to_json(whole)
        raise BadInput(f"There is no text format `{self.format}`.", f"Use one of {', '.join(TEXTS)}.")


class ExportNative(SessionRequest, access="local"):
    """Writes the whole context as a session of Claude Code or Codex, by default where they keep theirs."""

    format: str
    path: Path | None = None
    redact: bool = True

    def handle(self, connection: Connection) -> Exported:
        state = at_safe_point(connection, connection.archive.resolve(self.session))
        load, count = hand_over.payload(state, clean=False, budget=None), 0
        items, title, path = load.items, state.setup.title, self.path
        if self.redact:
            redaction = Redaction(_secrets(connection, state))
            items, title = list(map(redaction.item, items)), redaction.text(title)
            count = redaction.count
        if path and path.is_dir():
            path /= file_name(state.id, self.format)
        written = hand_over.hand_over(
            connection, state.id, self.format, items, title=title, cwd=state.setup.cwd, path=path
        )
        return Exported(
            session=state.id,
            format=self.format,
            redacted=count,
            path=str(written.path),
            resume=written.resume,
            losses=load.losses,
        )
