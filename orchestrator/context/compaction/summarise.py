"""Compacts with a model: plans the chunks, lists the summaries to request, and combines the results."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from orchestrator.context import gauge
from orchestrator.context.clip import clip_tokens
from orchestrator.context.compaction import chunks, rules
from orchestrator.context.compaction.assemble import assemble, extractive, groundwork, require_gain
from orchestrator.context.compaction.briefing import Material
from orchestrator.context.compaction.keep import KeptEntries, keep
from orchestrator.context.compaction.limits import CHUNK_TOKENS, PASS_GAIN, PASSES, SizeLimits, size_limits
from orchestrator.context.compaction.older_summary import as_past
from orchestrator.context.compaction.quoting import escape_tags
from orchestrator.context.compaction.records import CannotShrink, CompactionPlan, SummaryJob
from orchestrator.context.exchanges import without_pins
from orchestrator.context.tokens import BYTES, estimate_tokens
from orchestrator.context.view import Context, Receipt, Rewrite
from orchestrator.model.items import Entry, Ref, Rule

_MAX_TOKENS, _MOST_MAX_TOKENS = 8192, 32_000
"""Much more than a summary's length, because thinking counts too. Models with huge windows think longest."""
_ASKED_TOKENS = 2500
_MARGIN = 1.5
"""A safety factor: chunk sizes are estimated from bytes, and the model's tokenizer may be unknown."""
_SINCE = 0.8
"""The largest share of the result that entries added after a background plan may take."""
_MIN_CHUNK = 100
_TINY_MAX_TOKENS = 1000
"""Below this, the window is so small that the full instructions would crowd out the conversation."""


def plan(
    context: Context, *, reason: str, instructions: str = "", budget: int | None = None, ahead: bool = False
) -> CompactionPlan:
    limits = size_limits(context, budget, use_model=True)
    view, kept = limits.view, keep(limits, context.mid_turn)
    require_gain(limits, kept)
    # An entry that is kept only in shortened form is summarised too.
    end = max([kept.start, *(at + 1 for at, entry in kept.entries.items() if entry is not view[at])])
    covered = without_pins(view[: kept.start if ahead else end])

    window = context.summariser_window or context.window
    max_tokens, chunk_tokens = _MAX_TOKENS, CHUNK_TOKENS
    if window is not None:
        max_tokens = min(max(max_tokens, window // 32), _MOST_MAX_TOKENS, window // 4)
        margin = max(_MARGIN, 1.2 * gauge.calibration(context, BYTES))
        framing = estimate_tokens(_system("summarise", instructions, max_tokens)) + 40
        chunk_tokens = min(chunk_tokens, int((window - max_tokens) / margin) - framing)
        chunk_tokens -= estimate_tokens(_standing(context, chunk_tokens))
    if chunk_tokens < _MIN_CHUNK:
        raise CannotShrink(
            f"The summariser's window of {window:,} tokens has no room beside its instructions.",
            "Choose another compaction_model, or compact without a model.",
        )
    return CompactionPlan(
        reason=reason,
        cuts=chunks.cuts(covered, chunk_tokens),
        last=covered[-1].ref if covered else None,
        tail=view[kept.start].ref if kept.start < len(view) else None,
        chunk_tokens=chunk_tokens,
        summary_tokens=limits.summary,
        max_tokens=max_tokens,
        instructions=instructions,
        budget=budget,
        ahead=ahead,
    )


def caught_up(early: CompactionPlan, context: Context, reason: str) -> CompactionPlan:
    """Updates a background plan. If too much was added since to keep it all, that gets further chunks."""
    if _verbatim(early, context, size_limits(context, None, use_model=True)):
        return early.model_copy(update={"reason": reason})
    fresh = plan(context, reason=reason)
    entries = without_pins(context.view)
    since = entries[_after(early.last, entries) : _after(fresh.last, entries)]
    cuts = early.cuts + chunks.cuts(since, early.chunk_tokens)
    return fresh.model_copy(update={"cuts": cuts, "last": fresh.last if since else early.last})


def same_jobs(plan: CompactionPlan, other: CompactionPlan | None) -> bool:
    """Whether the summaries that were written for the other plan serve this one."""
    fields = {"cuts", "last", "chunk_tokens", "summary_tokens", "instructions"}
    return other is not None and plan.model_dump(include=fields) == other.model_dump(include=fields)


def _after(ref: Ref | None, entries: Sequence[Entry]) -> int:
    return next((at + 1 for at, entry in enumerate(entries) if entry.ref == ref), 0)


def _verbatim(early: CompactionPlan, context: Context, limits: SizeLimits) -> KeptEntries | None:
    """Returns everything that the plan does not cover, or None if that leaves no room for a briefing."""
    start = _after(early.last, limits.view)
    kept = keep(replace(limits, tail=int(_SINCE * limits.maximum)), context.mid_turn, start)
    whole = all(kept.entries.get(at) is limits.view[at] for at in range(start, len(limits.view)))
    return kept if whole and kept.tokens <= _SINCE * limits.maximum else None


def jobs(plan: CompactionPlan, context: Context, summaries: Mapping[str, str]) -> list[SummaryJob]:
    """Returns the summaries still needed, which can run in parallel. Call again when they are done."""
    missing = [at for at in range(len(plan.cuts)) if _key(at) not in summaries]
    if not missing:
        return _consolidate(plan, summaries).pending
    entries = without_pins(context.view)
    places = {entry.ref: at for at, entry in enumerate(entries)}
    listed = _standing(context, plan.chunk_tokens)
    return [_chunk_job(plan, at, entries, places, listed) for at in missing]


def unusable(text: str, stop: str) -> str:
    """Returns why a summary cannot be used, or "" if it can."""
    if stop in ("length", "window"):
        return "the summary was cut off by its length limit"
    if stop == "refusal":
        return "the summariser refused"
    if stop != "end":
        return "the summariser stopped before it had finished"
    if not re.search(r"\w", text):
        return "the summary is blank"
    error = r"""\W*(?:(?:api |server )?error\b\W{0,2}[:(\d]|type\W+error|error["']|internal server error)"""
    refusal = r"\W*(?:i['’]m sorry|i am sorry|sorry,|i can(?:not|['’]t) )"
    if len(text) < 1000 and "\n#" not in text and re.match(f"{error}|{refusal}", text, re.IGNORECASE):
        return "the summary is an error message"
    return ""


def prepare(plan: CompactionPlan, context: Context) -> Material | None:
    """Does what `finish` can do before the summaries have come."""
    kept = _kept(plan, context, size_limits(context, plan.budget, use_model=True))
    return groundwork(context, kept) if kept else None


def finish(
    plan: CompactionPlan, context: Context, summaries: Mapping[str, str], prepared: Material | None = None
) -> Rewrite:
    """Builds the rewrite. Every chunk must have its summary; an unfinished consolidation pass is skipped."""
    progress = _consolidate(plan, summaries)
    parts = progress.parts
    if (size := sum(map(estimate_tokens, parts))) > plan.summary_tokens:
        # Shorten every part in proportion, so that no part of the conversation is lost entirely.
        share = plan.summary_tokens / size
        parts = [
            clip_tokens(part, int(estimate_tokens(part) * share), "by query", estimate_tokens)
            for part in parts
        ]
    receipt = Receipt(method="model", chunks=len(plan.cuts), passes=progress.passes)
    quoting = (summaries[_key(at)] for at in range(len(plan.cuts)))
    standing = rules.updated(rules.carried(context.view), quoting, context.history)
    return _assembled(plan, context, _numbered(parts), standing, receipt, prepared)


def preview(
    context: Context, *, use_model: bool, instructions: str = "", budget: int | None = None
) -> Rewrite:
    """A model's summary is counted at its requested length."""
    if not use_model:
        return extractive(context, reason="preview", budget=budget)
    planned = plan(context, reason="preview", instructions=instructions, budget=budget)
    count = len(planned.cuts)
    receipt = Receipt(method="model", chunks=count)
    rewrite = _assembled(
        planned, context, "(A model would write this.)", rules.carried(context.view), receipt
    )
    asked = min(
        _requested_tokens(planned, count) * count, (rewrite.tokens_before - rewrite.tokens_after) // 2
    )
    after = rewrite.tokens_after + max(asked, 0)
    return rewrite.model_copy(update={"tokens_after": min(after, budget or after), "summary": ""})


def _kept(plan: CompactionPlan, context: Context, limits: SizeLimits) -> KeptEntries | None:
    start = next((at for at, entry in enumerate(limits.view) if entry.ref == plan.tail), len(limits.view))
    return _verbatim(plan, context, limits) if plan.ahead else keep(limits, context.mid_turn, start)


def _assembled(
    plan: CompactionPlan,
    context: Context,
    summary: str,
    standing: Sequence[Rule],
    receipt: Receipt,
    prepared: Material | None = None,
) -> Rewrite:
    limits = size_limits(context, plan.budget, use_model=True)
    if (kept := _kept(plan, context, limits)) is None:
        raise CannotShrink("What came after the summarised part leaves no room for its summary.")
    return assemble(context, limits, kept, plan.reason, summary, standing, receipt, prepared)


@dataclass(frozen=True, slots=True)
class _Progress:
    parts: list[str]
    passes: int
    pending: list[SummaryJob]


def _consolidate(plan: CompactionPlan, summaries: Mapping[str, str]) -> _Progress:
    # Sizes come from bytes, so the same summaries lead to the same jobs on every machine.
    parts = [rules.without_quotations(summaries[_key(at)]) for at in range(len(plan.cuts))]
    for done in range(PASSES):
        size = sum(map(estimate_tokens, parts))
        if size <= plan.summary_tokens:
            return _Progress(parts, done, [])
        pieces = [piece for part in parts for _, piece in chunks.split(part, plan.chunk_tokens - 10)]
        starts = chunks.pack([estimate_tokens(piece) + 10 for piece in pieces], plan.chunk_tokens)
        asked = [
            SummaryJob(
                key=f"pass-{done + 1}-{number}",
                label=f"Consolidation pass {done + 1}/{PASSES}",
                system=_system("consolidate", plan.instructions, plan.max_tokens),
                text=_request(escape_tags(_numbered(pieces[start:end])), plan, len(starts)),
                max_tokens=plan.max_tokens,
            )
            for number, (start, end) in enumerate(zip(starts, [*starts[1:], None], strict=True), 1)
        ]
        if pending := [job for job in asked if job.key not in summaries]:
            return _Progress(parts, done, pending)
        shorter = [rules.without_quotations(summaries[job.key]) for job in asked]
        if sum(map(estimate_tokens, shorter)) > (1 - PASS_GAIN) * size:
            return _Progress(parts, done, [])
        parts = shorter
    return _Progress(parts, PASSES, [])


def _chunk_job(
    plan: CompactionPlan, at: int, entries: Sequence[Entry], places: Mapping[str, int], standing: str
) -> SummaryJob:
    cut, count = plan.cuts[at], len(plan.cuts)
    following = plan.cuts[at + 1] if at + 1 < count else None
    last = places[following.ref if following else plan.last or cut.ref]
    text = chunks.text(
        entries[places[cut.ref] : last + 1], cut.offset, following.offset if following else None
    )
    return SummaryJob(
        key=_key(at),
        label=f"Summarizing chunk {at + 1}/{count}",
        system=_system("summarise", plan.instructions, plan.max_tokens),
        text=_request(f"{standing}Stretch {at + 1} of {count}:\n\n{text}", plan, count),
        max_tokens=plan.max_tokens,
    )


def _standing(context: Context, chunk_tokens: int) -> str:
    """Every chunk is told the rules in force, since any of them may hold the words that lift one."""
    lines = "\n".join(rules.quoted(rules.carried(context.view), context.history).values())
    lines = clip_tokens(lines, chunk_tokens // 4, "by query", estimate_tokens)
    return f"Standing instructions already on record:\n{lines}\n\n" if lines else ""


def _key(at: int) -> str:
    return f"chunk-{at + 1}"


def _requested_tokens(plan: CompactionPlan, count: int) -> int:
    return min(_ASKED_TOKENS, plan.max_tokens // 2, int(0.8 * plan.summary_tokens / max(count, 1)))


def _request(material: str, plan: CompactionPlan, count: int) -> str:
    words = max(30, _requested_tokens(plan, count) // 2)  # Notes full of identifiers take two tokens a word.
    return f"{material}\n\nThat is the end of the material. Write the summary now, in at most {words} words."


def _numbered(parts: Sequence[str]) -> str:
    if len(parts) == 1:
        return parts[0]
    parts = [*map(as_past, parts[:-1]), *parts[-1:]]
    return "\n\n".join(f"# Part {number} of {len(parts)}\n{part}" for number, part in enumerate(parts, 1))


def _system(task: str, instructions: str, max_tokens: int) -> str:
    steer = f"\nThe user asks this of the summary:\n{instructions}\n" if instructions.strip() else ""
    if max_tokens < _TINY_MAX_TOKENS:
        return _prompt("tiny") + steer
    quoting = f"\n{_prompt('rules')}" if task == "summarise" else ""
    return f"{_prompt(task)}\n{_prompt('sections')}{quoting}\n{_prompt('caution')}{steer}"


@cache
def _prompt(name: str) -> str:
    return (Path(__file__).parent / "prompts" / f"{name}.txt").read_text(encoding="utf-8")
