"""Adds up what a session and its sub-agents have cost, by model call and by model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from orchestrator.model.costs import total
from orchestrator.model.items import Usage
from orchestrator.model.text import usd
from orchestrator.queries.archive import Archive
from orchestrator.session import events as e
from orchestrator.session.fold import decode

_KINDS = ("input", "cache_read", "cache_write", "output")
_TYPES = {"request_sent", "reply_received", "summary_received", "request_failed"}
_TYPES |= {"preparation_started", "preparation_dropped"}


@dataclass(frozen=True)
class TokenCost:
    model: str
    purpose: str
    """`turn` or `compaction`."""
    input: int
    cache_read: int
    cache_write: int
    output: int
    usd: float | None

    @property
    def figures(self) -> list[str]:
        return [*(f"{vars(self)[kind]:,}" for kind in _KINDS), usd(self.usd)]


@dataclass(frozen=True)
class CallCost(TokenCost):
    request: int
    outcome: str


@dataclass(frozen=True)
class Subtotal(TokenCost):
    calls: int


@dataclass(frozen=True)
class SubAgentCost:
    session: str
    agent: str
    parent: str | None
    own_usd: float | None
    depth: int


@dataclass(frozen=True)
class Costs:
    session: str
    own_usd: float | None
    tree_usd: float | None
    compaction_usd: float | None
    unknown_calls: int
    """Calls that were cut off before the provider said what they cost."""
    models: list[Subtotal]
    calls: list[CallCost]
    children: list[SubAgentCost]


def costs(archive: Archive, session: str) -> Costs:
    with archive.reader.snapshot():
        own, children = archive.info(session).cost, archive.tree(session)
        events = [decode(stored) for stored in archive.reader.events(session) if stored.type in _TYPES]
    sent: dict[int, e.RequestSent] = {}
    calls: list[CallCost] = []
    prepared: list[int] = []
    dropped: set[int] = set()
    for event in events:
        match event:
            case e.RequestSent():
                sent[event.number] = event
                prepared += [event.number] * event.ahead
                continue
            case e.PreparationStarted():
                prepared = []
                continue
            case e.PreparationDropped():
                dropped.update(prepared)
                continue
            case e.RequestFailed(failure=failure):
                outcome = "refused" if failure.refused else "failed" if failure.usage else "unknown"
                usage, paid = failure.usage, event.cost if failure.usage else 0.0
            case e.SummaryReceived():
                outcome, usage, paid = "unusable" if event.problem else "done", event.usage, event.cost
            case e.ReplyReceived(ongoing=False):
                outcome, usage, paid = "done", event.usage, event.cost
            case _:
                continue
        request = sent.pop(event.request)
        purpose = "turn" if request.job is None else "compaction"
        tokens = (usage or Usage()).model_dump(exclude={"cache_write_1h"})
        calls.append(
            CallCost(request.model, purpose, usd=paid, request=request.number, outcome=outcome, **tokens)
        )
    calls = [
        replace(call, outcome="dropped") if call.request in dropped and call.outcome == "done" else call
        for call in calls
    ]
    return Costs(
        session,
        own,
        tree_usd=total([own, *(info.cost for _, info in children)]),
        compaction_usd=total(call.usd for call in calls if call.purpose == "compaction"),
        unknown_calls=sum(call.outcome == "unknown" for call in calls),
        models=_by_model(calls),
        calls=calls,
        children=[
            SubAgentCost(info.session, info.agent, info.parent, info.cost, depth) for depth, info in children
        ],
    )


def _by_model(calls: Iterable[CallCost]) -> list[Subtotal]:
    groups: dict[tuple[str, str], list[CallCost]] = {}
    for call in calls:
        groups.setdefault((call.model, call.purpose), []).append(call)
    return [
        Subtotal(
            model,
            purpose,
            usd=total(call.usd for call in group),
            calls=len(group),
            **{kind: sum(vars(call)[kind] for call in group) for kind in _KINDS},
        )
        for (model, purpose), group in groups.items()
    ]
