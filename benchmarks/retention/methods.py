"""The ways of getting a history into a budget. Each gives the text that a model would then see."""

import asyncio
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.retention.cuts import text_of
from orchestrator.agent_file.load import load_team
from orchestrator.context import sizes
from orchestrator.context.compaction import assemble, summarise
from orchestrator.context.compaction.records import CannotShrink, SummaryJob
from orchestrator.context.view import Context, rewritten
from orchestrator.model.answers import Failure
from orchestrator.model.errors import SegueError
from orchestrator.model.items import Entry, Message, ModelFacts, Prompt, Reply, ToolResult
from orchestrator.providers import api
from orchestrator.system.tokenizer import TOKENIZER

Method = Callable[[Sequence[Entry], int], tuple[str, int]]
"""From entries and a budget, to a text and its tokens."""

UNMASKED = 3


def tail(entries: Sequence[Entry], budget: int) -> tuple[str, int]:
    """The newest items. The oldest of them is cut, so that none of the budget is wasted."""
    texts: list[str] = []
    left = budget
    for entry in reversed(entries):
        text, size = text_of([entry.item]), sizes.size(entry, TOKENIZER)
        texts.append(text if size <= left else text[len(text) - len(text) * left // size :])
        left -= min(size, left)
        if not left:
            break
    return "\n".join(reversed(texts)), budget - left


def masking(entries: Sequence[Entry], budget: int) -> tuple[str, int]:
    """All tool output but the latest is replaced by a placeholder, and then the newest items are kept."""
    results = [entry.ref for entry in entries if isinstance(entry.item, ToolResult)]
    old = set(results[:-UNMASKED])
    mask = ToolResult(call="", name="", text="[omitted]")
    return tail([Entry(entry.ref, mask) if entry.ref in old else entry for entry in entries], budget)


def extractive(entries: Sequence[Entry], budget: int, times: int = 1) -> tuple[str, int]:
    """The history arrives in `times` equal parts, and is compacted after each."""
    replies = [at for at, entry in enumerate(entries) if isinstance(entry.item, Reply)]
    ends = [replies[len(replies) * part // times] for part in range(1, times)]
    view: list[Entry] = []
    for start, end in zip([0, *ends], [*ends, len(entries)], strict=True):
        view = [*view, *entries[start:end]]
        with suppress(CannotShrink):
            context = Context(view=view, history=entries[:end], mid_turn=True, tokenizer=TOKENIZER)
            rewrite = assemble.extractive(context, reason="benchmark", budget=budget)
            view = rewritten(view, rewrite, f"briefing:{end}")
    return _seen(view, budget)


@contextmanager
def by_model(agent_file: Path) -> Iterator[Method]:
    """Compaction by the summariser of the file's default agent. Every cut costs real calls."""
    team = load_team(agent_file, env=os.environ)
    model = team.agents[team.default_agent].choices[0].summariser
    key = os.environ.get(model.token_key or "")
    runner = asyncio.Runner()  # The providers keep their clients for the life of a loop.

    def method(entries: Sequence[Entry], budget: int) -> tuple[str, int]:
        facts = runner.run(api.describe(model, key))
        context = Context(
            view=entries, history=entries, summariser_window=facts.window, mid_turn=True, tokenizer=TOKENIZER
        )
        plan = summarise.plan(context, reason="benchmark", budget=budget)
        summaries: dict[str, str] = {}
        while owed := summarise.jobs(plan, context, summaries):
            for job in owed:
                summaries[job.key] = runner.run(_summary(job, facts, key))
        return _seen(rewritten(entries, summarise.finish(plan, context, summaries), "briefing:0"), budget)

    with runner:
        yield method


async def _summary(job: SummaryJob, facts: ModelFacts, key: str | None) -> str:
    limited = facts.model_copy(update={"max_tokens": min(job.max_tokens, facts.max_tokens)})
    encoder = api.encoder(Prompt(facts=limited, system=job.system), lambda _: b"")
    body = encoder.encode([Entry("job:1", Message(origin="user", text=job.text))])
    answer = await api.call(facts.model, body, key, lambda _: None)
    if isinstance(answer, Failure):
        raise SegueError(answer.message)
    if problem := summarise.unusable(answer.reply.text, answer.stop):
        raise SegueError(f"{job.label}: {problem}.")
    return answer.reply.text


def _seen(view: Sequence[Entry], budget: int) -> tuple[str, int]:
    tokens = sizes.total(view, TOKENIZER)
    if tokens > budget:
        raise SegueError(f"A compaction took {tokens} tokens of a budget of {budget}.")
    return text_of([entry.item for entry in view]), tokens
