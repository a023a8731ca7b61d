"""These functions find the sessions in a tree that are blocked on the user, and say what each needs."""

from collections.abc import Iterator

from orchestrator.model.errors import Remedy, RemedyAction
from orchestrator.model.listing import Info
from orchestrator.model.text import brief
from orchestrator.queries.archive import Archive

_REMEDIES: dict[str | None, RemedyAction] = {
    "key": "set_key",
    "program": "run_program",
    "budget": "raise_budget",
    "directory": "give_directory",
    "credit": "wait",
    "remote": "fix_remote",
    "wait": "wake",
}


def family(archive: Archive, session: str) -> Iterator[Info]:
    """Yields a session and all of its descendants that have started."""
    yield archive.info(session)
    for listed in archive.reader.rows_under(session):
        yield from family(archive, listed.stream)


def blockers(archive: Archive, session: str) -> list[Info]:
    """Returns the sessions, this one or those that it waits for, that cannot go on without the user."""
    with archive.reader.snapshot():
        info = archive.info(session)
        if info.due:
            return []
        if info.parked or info.status == "waiting":
            return [info]
        return [found for child in archive.awaited(info) for found in blockers(archive, child)]


def blocker(archive: Archive, session: str) -> Info | None:
    return next(iter(blockers(archive, session)), None)


def explain(info: Info) -> tuple[str, Remedy | None]:
    """Returns what a blocked session needs, and how to supply it."""
    if info.approvals and not info.parked:
        first = info.approvals[0]
        if first["question"]:
            return f"{info.agent} asks: {first['reason']}", Remedy("answer", first["id"])
        call = f"{first['tool']} {brief(first['arguments'], 200)}"
        if "host" in first:
            return f"{info.agent} waits to reach {first['host']}, in {call}", Remedy("approve", first["id"])
        refusal = f"\n{info.reason}" if info.reason and info.need == "approval" else ""
        return f"{info.agent} waits for approval of {call}{refusal}", Remedy("approve", first["id"])
    if info.waits_for_own_keys:
        return info.reason, info.remedy
    return info.reason, Remedy(_REMEDIES[info.need], info.session) if info.need in _REMEDIES else None
