"""This module decides on pins, and on dropping a standing instruction that a compaction has recorded."""

from orchestrator.context.compaction import rules
from orchestrator.context.gauge import measure
from orchestrator.context.view import Replacement, Rewrite
from orchestrator.model.errors import BadInput
from orchestrator.model.items import Message, Rule
from orchestrator.session import events as e
from orchestrator.session.draft import Draft

_SHARE = 0.25


def pin(draft: Draft, text: str) -> None:
    pins = [pinned for _, pinned in draft.state.pins]
    if text in pins:
        return
    window = draft.context().window
    if window and sum(map(draft.facts.sizes.count, [*pins, text])) > window * _SHARE:
        raise BadInput(f"Pins may take {_SHARE:.0%} of the window. Shorten this one, or unpin another.")
    draft.record(e.MessageAdded(message=Message(origin="pin", text=text)))


def unpin(draft: Draft, text: str | None) -> None:
    """Without a text it removes every pin. A standing instruction goes only when it is named."""
    pins, standing = draft.state.pins, rules.standing(draft.state.view)
    pinned = [words for _, words in pins]
    chosen = pinned if text is None else _named(text, pinned) or _named(text, [it.text for it in standing])
    if not chosen:
        if text is None and standing:
            raise BadInput(
                "This session has no pins. To drop a standing instruction, give a part of its text."
            )
        nothing = "No pin or standing instruction contains that text."
        raise BadInput(nothing if pins or standing else "This session has no pins.")
    lifted = [rule for rule in standing if text is not None and rule.text in chosen]
    before = measure(draft.context()).tokens
    rewrite = Rewrite(
        kind="unpin",
        reason="Unpinned by the user.",
        drop=tuple(ref for ref, words in pins if words in chosen),
        replace=tuple(
            Replacement(ref=entry.ref, item=changed.item)
            for entry in draft.state.view
            if (changed := rules.unpinned(entry, lifted)) is not entry
        ),
        tokens_before=before,
        tokens_after=before - sum(map(draft.facts.sizes.count, chosen)),
    )
    draft.record(e.ContextRewritten(rewrite=rewrite))
    # A recent message may still show the instruction, and an external agent keeps its own copy.
    if lifted and (draft.state.external or any(lifted[0].text in it.item.text for it in draft.state.view)):
        _withdraw(draft, lifted[0])


def undo_rewrite(draft: Draft) -> None:
    """The messages that come back may show an instruction that was unpinned in the meantime."""
    said = draft.state.conversation
    dropped = rules.dropped(said.view, said.history)
    draft.record(e.RewriteUndone(seq=said.undo_points[-1].seq))
    for rule in dropped:
        if any(rule.text in entry.item.text for entry in draft.state.view):
            _withdraw(draft, rule)


def _withdraw(draft: Draft, rule: Rule) -> None:
    draft.notify(f"The user has withdrawn this instruction: {rule.text}")


def _named(text: str, among: list[str]) -> list[str]:
    found = {each for each in among if text and text.casefold() in each.casefold()}
    if len(found) > 1 and text not in found:
        raise BadInput(f"{len(found)} pins contain that text. Give more of it.")
    return [text] if text in found else list(found)
