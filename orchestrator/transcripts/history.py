"""Pure folds over a transcript: what is new in it, what is live, and a history that an API accepts."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

from orchestrator.context.items import Call, Item, Message, Reply, Result
from orchestrator.transcripts.contract import Boundary, Said, Transcript

CLEARED = "[This result was cleared from the context.]"
UNANSWERED = "[No result was recorded for this call. Its outcome is unknown.]"


def news(transcript: Transcript, known: Container[str]) -> Iterator[Said | Boundary]:
    """What an import that remembered each `Said.keys` and `Boundary.key` has not seen.

    A reply that has grown since then comes as a further reply with the new blocks, and with no usage.
    """
    for event in transcript.read():
        if event.key not in known:
            yield event
        elif isinstance(event, Said) and isinstance(event.item, Reply):
            seen = sum(part in known for part in event.parts)
            if parts := event.parts[seen:]:
                rest = Reply(blocks=event.item.blocks[seen:])
                yield replace(event, key=parts[0], item=rest, usage=None, parts=parts[1:])


def live_items(transcript: Transcript) -> list[Item]:
    """The context as the source last had it, with valid pairs."""
    return paired(fold(transcript.read()))


def fold(events: Iterable[Said | Boundary]) -> list[Item]:
    view: dict[str, Item] = {}
    for event in events:
        if isinstance(event, Said):
            if event.live:
                view[event.key] = event.item
        elif event.compaction:
            kept = {key: view[key] for key in event.keep if key in view}
            view = {event.key: Message(origin="summary", text=event.summary), **kept}
        else:
            for key in event.drop:
                view.pop(key, None)
            for key in event.clear:
                if isinstance(result := view.get(key), Result):
                    view[key] = result.model_copy(update={"text": CLEARED, "images": ()})
    return list(view.values())


def paired(items: Iterable[Item]) -> list[Item]:
    """Every call directly followed by one result. A missing result says so; a stray one becomes a notice."""
    history: list[Item] = []
    waiting: dict[str, list[Call]] = {}
    later: list[Item] = []

    def close() -> None:
        for calls in waiting.values():
            history.extend(
                Result(call=call.id, name=call.name, text=UNANSWERED, error=True) for call in calls
            )
        history.extend(later)
        waiting.clear()
        later.clear()

    for item in items:
        if isinstance(item, Reply):
            close()
            history.append(item)
            for call in item.calls:
                waiting.setdefault(call.id, []).append(call)
        elif isinstance(item, Message):
            later.append(item)
        elif waiting.get(item.call):
            waiting[item.call].pop()
            history.append(item)
        else:
            words = f"Output of an earlier call of {item.name}:\n{item.text}"
            later.append(Message(origin="notice", text=words, images=item.images))
    close()
    return history
