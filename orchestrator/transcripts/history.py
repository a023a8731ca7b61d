"""Pure folds over a transcript: what is live in it, and a history that an API accepts."""

from collections.abc import Iterable

from orchestrator.model.items import CLEARED, Call, Item, Message, Reply, Result
from orchestrator.transcripts.contract import Boundary, Said

UNANSWERED = "[No result was recorded for this call. Its outcome is unknown.]"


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
