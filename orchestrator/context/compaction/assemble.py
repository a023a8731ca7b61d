"""Builds the result of a compaction from the briefing and the kept messages, and reports what was lost."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.context import gauge, sizes
from orchestrator.context.compaction import briefing, ranking, rules, values
from orchestrator.context.compaction.digest import Digest
from orchestrator.context.compaction.keep import KeptEntries, keep
from orchestrator.context.compaction.limits import SizeLimits, size_limits
from orchestrator.context.compaction.names import NameFinder
from orchestrator.context.compaction.older_summary import older_summaries
from orchestrator.context.compaction.records import CannotShrink
from orchestrator.context.exchanges import is_pin, is_request
from orchestrator.context.view import Context, Receipt, Replacement, Rewrite
from orchestrator.model.items import Entry, Message, Rule

_LOST_SHOWN = 40
_ATTEMPTS = 6
_TOP_UPS = 3


def extractive(context: Context, *, reason: str, budget: int | None = None) -> Rewrite:
    """Compacts without a model. The same context always gives the same result."""
    limits = size_limits(context, budget, use_model=False)
    kept, carried = keep(limits, context.mid_turn), rules.carried(context.view)
    return assemble(context, limits, kept, reason, "", carried, Receipt(method="extractive"))


def groundwork(context: Context, kept: KeptEntries) -> briefing.Material:
    """Does the part of `assemble` that needs no summary, which is most of it."""
    history, finder = tuple(context.history), NameFinder()
    said = ranking.ranked(history), ranking.reports(history), values.latest(history, finder)
    sources = briefing.Sources(replace(context, history=history), "", (), (), *said, finder)
    return briefing.gather(sources, _in_order(kept))


def _in_order(kept: KeptEntries) -> list[Entry]:
    return [kept.entries[at] for at in sorted(kept.entries)]


def assemble(
    context: Context,
    limits: SizeLimits,
    kept: KeptEntries,
    reason: str,
    summary: str,
    standing: Sequence[Rule],
    receipt: Receipt,
    material: briefing.Material | None = None,
) -> Rewrite:
    """Builds the rewrite. If the user gave a budget, whatever the briefing leaves goes to a longer tail.

    `material` is an earlier result of `groundwork`, which is used if it still holds.
    """
    by_model = receipt.method == "model"
    older = [] if by_model else list(older_summaries(context.view, context.history, briefing.OPENING))
    if not (
        material
        and material.sources.context.history == tuple(context.history)
        and material.visible == _in_order(kept)
    ):
        material = groundwork(context, kept)
    sources = replace(material.sources, context=context, summary=summary, older=older, rules=standing)
    rewrite = _with_briefing(replace(material, sources=sources), limits, kept, reason, receipt)
    for _ in range(_TOP_UPS if limits.budgeted else 0):
        assert rewrite.briefing
        spare = limits.target - kept.tokens - limits.tokenizer.count(rewrite.briefing.text)
        if spare < 0.08 * limits.target:
            break
        tail = sizes.exact((kept.entries[at] for at in kept.entries if at >= kept.start), limits.tokenizer)
        longer = keep(replace(limits, tail=tail + spare - 50), context.mid_turn, fill=True)
        if longer.tokens <= kept.tokens or longer.start > kept.start:
            break
        material = briefing.gather(sources, _in_order(longer))
        try:
            kept, rewrite = longer, _with_briefing(material, limits, longer, reason, receipt)
        except CannotShrink:
            break
    return rewrite


def _with_briefing(
    material: briefing.Material, limits: SizeLimits, kept: KeptEntries, reason: str, receipt: Receipt
) -> Rewrite:
    sources = material.sources
    context, view = sources.context, limits.view
    require_gain(limits, kept)
    edit = Rewrite(
        kind="compaction",
        reason=reason,
        drop=tuple(entry.ref for at, entry in enumerate(view) if at not in kept.entries),
        replace=tuple(
            Replacement(ref=entry.ref, item=entry.item)
            for at, entry in sorted(kept.entries.items())
            if entry is not view[at]
        ),
        before=view[kept.start].ref if kept.start < len(view) else None,
        tokens_before=gauge.tokens(context),
    )

    frame = sizes.size(Entry("", Message(origin="summary", text="")), context.tokenizer)
    maximum = min(limits.maximum, int(0.95 * limits.current)) - kept.tokens - frame
    count = limits.tokenizer.count
    standing = rules.quoted(sources.rules, context.history)
    # What has to stay whole gets room of its own.
    extra = [sources.summary, *standing.values(), *(entry.item.text for entry in material.skills.values())]
    tokens = max(limits.target - kept.tokens, limits.target // 2) + sum(count(it) + 30 for it in extra if it)
    fresh = sum(int(count(older.text) / 0.6) + 40 for older in sources.older if not older.requests)
    tokens = min(maximum, max(tokens, fresh))
    for _ in range(_ATTEMPTS):
        brief = briefing.write(material, tokens)
        message = Message(origin="summary", text=brief.text, rules=tuple(sources.rules))
        rewrite = edit.model_copy(update={"briefing": message, "summary": brief.summary})
        result = gauge.after(context, rewrite)
        after = gauge.tokens(result)
        # Lines are counted one by one, and their sum differs slightly from the count of the whole text.
        if limits.limit is None or after <= limits.limit:
            break
        tokens -= 2 * (after - limits.limit) + 4
    else:
        raise CannotShrink(f"The context cannot be cut to {limits.limit:,} tokens.", "Give it more room.")
    no_smaller = not limits.short and sizes.total(result.view, context.tokenizer) >= sizes.total(
        context.view, context.tokenizer
    )
    # In a small context, the need to shrink can leave no room for the task. That is not worth the gain.
    roomy = context.by_request and not limits.budgeted and limits.maximum >= 0.95 * limits.current
    if no_smaller or (sources.summary and (not brief.summary or (roomy and brief.lacks_task))):
        raise CannotShrink(_NO_GAIN)

    whole = [entry.item for at, entry in kept.entries.items() if entry is view[at]]
    counts = brief.kept | {
        "user_messages": brief.kept["user_messages"] + sum(map(is_request, whole)),
        "pins": sum(map(is_pin, whole)),
        "recent_items": len(view) - kept.start,
    }
    lifted = (rule for rule in rules.standing(context.view) if rule not in sources.rules)
    told = {
        "kept": {kind: number for kind, number in counts.items() if number},
        "rules": tuple(rule.text for rule in standing),
        "rules_lifted": tuple(
            rule.text for rule in lifted if not any(rule.text in it.text for it in standing)
        ),
        "rules_left_out": brief.rules_left_out,
    }
    receipt = receipt.model_copy(update=told | _losses(view, result.view, material.facts, sources.finder))
    return rewrite.model_copy(update={"tokens_after": after, "receipt": receipt})


_NO_GAIN = (
    "Compacting would not make the context smaller: there is little in it beyond the prompt, the pins, "
    "the latest request and the latest exchange, which are kept."
)


def require_gain(limits: SizeLimits, kept: KeptEntries) -> None:
    if limits.short:
        gains = any(kept.entries.get(at) is not entry for at, entry in enumerate(limits.view))
    else:
        gains = limits.current - kept.tokens > limits.tokenizer.count(briefing.OPENING) + 30
    if not gains:
        raise CannotShrink(_NO_GAIN)


def _losses(
    before: Sequence[Entry], after: Sequence[Entry], facts: Digest, finder: NameFinder
) -> dict[str, object]:
    still = finder.implied(name for entry in after for name in finder.in_entry(entry))
    were = {name for entry in before for name in finder.in_entry(entry)}
    lost = [name for name in were - still if not finder.names[name].weak]
    lost.sort(key=lambda name: (-facts.scores.get(name, 0), name))
    paths = [name for name in lost if finder.names[name].is_path]
    identifiers = [name for name in lost if not finder.names[name].is_path]
    return {
        "lost_paths": tuple(paths[:_LOST_SHOWN]),
        "lost_identifiers": tuple(identifiers[:_LOST_SHOWN]),
        "lost_total": len(lost),
    }
