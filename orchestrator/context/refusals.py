"""Removes content that a provider refused from the context, so that the next request can succeed."""

from collections.abc import Callable, Sequence

from orchestrator.context import gauge
from orchestrator.context.exchanges import is_briefing, latest_reply, without_pins
from orchestrator.context.view import Context, Replacement, Rewrite
from orchestrator.model.answers import Failure
from orchestrator.model.items import Entry, Message, Ref, ToolResult

_NO_IMAGE = "[An image was set aside here, because the provider refused it.]"
_NO_TEXT = "[Set aside, because the provider refused it.]"

Input = Message | ToolResult


def refused_item(context: Context, failure: Failure) -> Rewrite | None:
    """Blanks the results or images that the error names. If it names none, the newest are blanked first."""
    view, newest = context.view, context.view[latest_reply(context.view) :]

    if failure.results:
        # The provider may have been sent a rewritten call id, which matches no result here.
        named = [it for it in view if isinstance(it.item, ToolResult) and it.item.call in failure.results]
        results = [it for it in newest if isinstance(it.item, ToolResult)]
        changes = _changes(named, _emptied) or _changes(results, _emptied)
    else:
        changes = (
            _changes(view, lambda item: _without_images(item, failure.images.__contains__))
            or _changes(newest, lambda item: _without_images(item, bool))
            or _changes(view, lambda item: _without_images(item, bool))
        )
    return _rewrite(context, changes, f"The provider refused it: {failure.message}")


def refused_turn(context: Context) -> Rewrite | None:
    """Blanks everything after the model's last reply, except pins and summaries."""
    newest = context.view[latest_reply(context.view) :]
    changes = _changes([entry for entry in without_pins(newest) if not is_briefing(entry.item)], _emptied)
    return _rewrite(context, changes, "The model refused what came after its last reply.")


def blocked_message(context: Context, ref: Ref, reason: str) -> Rewrite | None:
    blank = Message(origin="notice", text="A message was blocked here.")
    return _rewrite(context, [Replacement(ref=ref, item=blank)], reason)


def _emptied(item: Input) -> Input:
    return item.model_copy(update={"text": _NO_TEXT, "images": ()})


def _without_images(item: Input, refused: Callable[[str], bool]) -> Input:
    kept = tuple(image for image in item.images if not refused(image.blob))
    if kept == item.images:
        return item
    return item.model_copy(update={"text": f"{item.text}\n{_NO_IMAGE}".lstrip(), "images": kept})


def _changes(entries: Sequence[Entry], change: Callable[[Input], Input]) -> list[Replacement]:
    return [
        Replacement(ref=entry.ref, item=changed)
        for entry in entries
        if isinstance(entry.item, Input) and (changed := change(entry.item)) != entry.item
    ]


def _rewrite(context: Context, changes: Sequence[Replacement], reason: str) -> Rewrite | None:
    if not changes:
        return None
    return gauge.with_sizes(context, Rewrite(kind="aside", reason=reason, replace=tuple(changes)))
