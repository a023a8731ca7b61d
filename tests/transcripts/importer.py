"""Provides a minimal importer without a log, for checking what the readers produce."""

from dataclasses import replace

from orchestrator.model.items import CLEARED, Message, Reply, ToolResult
from orchestrator.transcripts.contract import ImportedItem
from orchestrator.transcripts.portable import paired


def news(transcript, known):
    """What an import that remembered each `ImportedItem.keys` and `Cut.key` has not seen.

    A reply that has grown since then comes as a further reply with the new blocks, and with no usage.
    """
    for event in transcript.read():
        if event.key not in known:
            yield event
        elif isinstance(event, ImportedItem) and isinstance(event.item, Reply):
            seen = sum(part in known for part in event.parts)
            if parts := event.parts[seen:]:
                rest = Reply(blocks=event.item.blocks[seen:])
                yield replace(event, key=parts[0], item=rest, usage=None, parts=parts[1:])


def fold(events):
    """Returns the items that are still in the context at the end of a transcript."""
    view = {}
    for event in events:
        if isinstance(event, ImportedItem):
            if event.live:
                view[event.key] = event.item
        elif event.compaction:
            kept = {key: view[key] for key in event.keep if key in view}
            view = {event.key: Message(origin="summary", text=event.summary), **kept}
        else:
            for key in event.drop:
                view.pop(key, None)
            for key in event.clear:
                if isinstance(result := view.get(key), ToolResult):
                    view[key] = result.model_copy(update={"text": CLEARED, "images": ()})
    return list(view.values())


def live_items(transcript):
    """The context as the source last had it, with valid pairs."""
    return paired(fold(transcript.read()))
