"""Reports how full the context window was at each of a session's model requests."""

from orchestrator.queries.archive import Archive
from orchestrator.session import events as e
from orchestrator.session.fold import decode
from orchestrator.transcripts.contract import Fill

_TYPES = ("prompt_frozen", "reply_received", "item_imported", "context_rewritten", "rewound")


def fills(archive: Archive, session: str) -> list[Fill]:
    """Uses the provider's token counts, so a reply that reported none is left out."""
    found: list[Fill] = []
    window, after = None, ""
    for stored in archive.reader.scan(session, _TYPES):
        match event := decode(stored):
            case e.PromptFrozen():
                window = event.prompt.facts.window
            case e.ContextRewritten() if event.rewrite.kind in ("compaction", "trim"):
                after = event.rewrite.kind
            case e.Rewound(conversation=True):
                after = "rewind"
            case e.ReplyReceived() | e.ItemImported() if event.usage and event.usage.context:
                number = event.request if isinstance(event, e.ReplyReceived) else len(found) + 1
                found.append(Fill(number, event.usage.context, event.usage.cache_read, window, after))
                after = ""
    return found
