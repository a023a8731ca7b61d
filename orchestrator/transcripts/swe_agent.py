"""Reads SWE-agent's `.traj` files from their `history` field. (`trajectory` repeats it at every step.)"""

from dataclasses import replace

from orchestrator.transcripts import messages
from orchestrator.transcripts.contract import Transcript
from orchestrator.transcripts.source import Document

FORMAT = "swe-agent"


def recognises(document: Document) -> bool:
    return messages.recognises(document.first.get("history"))


def read(document: Document) -> Transcript:
    # Every run's first prompt starts with the same template, and the file is named for its task.
    return replace(messages.read_document(document, "history"), format=FORMAT, title="")
