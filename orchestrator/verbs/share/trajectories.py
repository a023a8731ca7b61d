"""Renders a session for other tools (`atif`) or for fine-tuning (`openai`)."""

import json
from collections.abc import Callable

from orchestrator.model.errors import BadInput
from orchestrator.queries.archive import Archive
from orchestrator.queries.trajectory import trajectory
from orchestrator.session.state import State
from orchestrator.transcripts.redact import NoRedaction, Redaction
from orchestrator.verbs.share.atif import Atif
from orchestrator.verbs.share.fine_tuning import example


def render(
    archive: Archive, session: str, format: str, secrets: Callable[[State], list[str]] | None
) -> tuple[str, int]:
    """Returns the text, and how many secrets were removed. Without `secrets`, nothing is redacted."""
    below = [info.session for _, info in archive.tree(session)] if format == "atif" else []
    family = {each: found for each in (session, *below) if (found := trajectory(archive, each)).steps}
    if session not in family:
        raise BadInput(f"Session {session} has no messages yet, so there is nothing to export as {format}.")
    redaction: Redaction = NoRedaction(())
    if secrets:
        redaction = Redaction({secret for each in family.values() for secret in secrets(each.state)})
    if format == "atif":
        text = json.dumps(Atif(family, redaction, archive.reader.blob).document(session), indent=2)
    else:
        text = json.dumps(example(family[session], redaction, archive.reader.blob))
    return f"{text}\n", redaction.count
