"""Works out which sessions a purge deletes and which must stay, in time that is linear in their number."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from eventstore.codec import unpack
from eventstore.reader import Reader
from orchestrator.model.errors import BadInput
from orchestrator.model.filters import SessionFilter
from orchestrator.model.listing import Info
from orchestrator.queries import schedules
from orchestrator.queries.finding import find, info_of, queued
from orchestrator.session.rewinding import named

_FOREIGN = "A session that this token did not start depends on it. An admin can purge both."


class PurgePlan(NamedTuple):
    sessions: list[str]
    """Those that were asked for come first."""
    sub_agents: list[str]
    dependants: list[str]
    """Forks, merges and transfers, which hold their history by reference."""
    skipped: dict[str, str]
    """The matches of a filter that stay, each with the reason."""

    def without(self, kept: Collection[str]) -> "PurgePlan":
        sessions, sub_agents, dependants = ([it for it in each if it not in kept] for each in self[:3])
        late = dict.fromkeys(sorted(kept), "It changed just now.")
        return PurgePlan(sessions, sub_agents, dependants, self.skipped | late)


class _Graph:
    """Says what depends on a session. Queued sub-agents, forks, merges and transfers count too."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._queued = {info.session: info for _, info in queued(reader)}
        self._starting: dict[str | None, list[str]] = {}
        self._adopting: dict[str, list[str]] = {}
        for info in self._queued.values():
            self._starting.setdefault(info.parent, []).append(info.session)
        for each in reader.open_commands("adopt"):
            self._adopting.setdefault(unpack(each.body)["source"], []).append(each.stream)
        self.info, self.children = cache(self._info), cache(self._children)
        self.dependants = cache(self._dependants)

    @cached_property
    def scheduled(self) -> set[str]:
        """The sessions that a schedule writes to."""
        return {it.definition.session for it in schedules.defined(self.reader).values() if it.definition}

    def _info(self, session: str) -> Info:
        listed = self.reader.listing_row(session)
        return info_of(listed) if listed else self._queued.get(session) or Info(session, status="idle")

    def _children(self, session: str) -> list[str]:
        return [*(row.stream for row in self.reader.rows_under(session)), *self._starting.get(session, ())]

    def _dependants(self, session: str) -> list[str]:
        return [*self.reader.dependants(session), *self._adopting.get(session, ())]

    def both(self, session: str) -> list[str]:
        return self.children(session) + self.dependants(session)

    def busy(self, session: str, purged: Collection[str], ending_tasks: bool = False) -> str | None:
        """With `ending_tasks`, the caller tells a batch that its waiting task is gone."""
        info, stop = self.info(session), f"with `segue interrupt {session}`, then purge."
        if not info.parked and (info.due or info.status == "running"):
            return f"Session {session} is running. Stop it {stop}"
        listener = info.parent or (None if ending_tasks else info.batch)
        if not listener or listener in purged:
            return None
        mapping = info.parent and info.batch and self.info(listener).map == info.batch
        if info.status == "waiting" or mapping or session in self.info(listener).awaits:
            return f"{listener} is waiting for {session}. End that {stop}"
        return None

    def plan(self, asked: Sequence[str], skipped: dict[str, str]) -> PurgePlan:
        family, sessions = _reachable(asked, self.children), _reachable(asked, self.both)
        dependants = [each for each in sessions if each not in family]
        return PurgePlan(list(sessions), list(family)[len(asked) :], dependants, skipped)


def _reachable(starts: Iterable[str], beyond: Callable[[str], Iterable[str]]) -> dict[str, None]:
    reached = dict.fromkeys(starts)
    pending = list(reached)
    while pending:
        new = [each for each in beyond(pending.pop()) if each not in reached]
        reached.update(dict.fromkeys(new))
        pending += new
    return reached


def plan(
    reader: Reader, session: str, cascade: bool = False, shows: Callable[[str], bool] = lambda session: True
) -> PurgePlan:
    """Raises BadInput if it cannot be purged now. `shows` says which sessions are the caller's."""
    with reader.snapshot():
        graph = _Graph(reader)
        planned = graph.plan([session], {})
        if not all(map(shows, planned.sessions)):
            raise BadInput(_FOREIGN, code="conflict")
        if planned.dependants and not cascade:
            raise BadInput(
                f"Other sessions depend on {session} by a fork, merge or transfer, and would still show its "
                f"text: {named(planned.dependants)}. Add --cascade to purge them too. To keep one, export it "
                "as JSON, take out what must go, and import that first.",
                code="conflict",
            )
        purged = set(planned.sessions)
        for each in planned.sessions:
            if reason := graph.busy(each, purged):
                raise BadInput(reason, code="conflict")
    return planned


def require_narrow(wanted: SessionFilter) -> None:
    if not wanted or wanted.older_than == 0:
        remedy = "Give a session, a label, a status or an age above 0."
        raise BadInput("A purge needs to be told which sessions.", remedy)


def plan_matching(
    reader: Reader,
    wanted: SessionFilter,
    cascade: bool = False,
    *,
    scope: Sequence[str] = (),
    among: Collection[str] | None = None,
    spare: Callable[[str], str | None] = lambda session: None,
) -> PurgePlan:
    """Plans to purge the matches that have the terms `scope`, each with all its sub-agents or not at all.

    `among` is an earlier plan's sessions, and no other goes. `spare` gives a reason to keep a session.
    """
    require_narrow(wanted)
    with reader.snapshot():
        graph, required = _Graph(reader), set(scope)
        # A sub-agent goes with its parent, unless only the sub-agent has the labels.
        asked = [
            info.session
            for _, info in find(reader, wanted, scope)
            if not (info.parent and wanted.labels.items() <= graph.info(info.parent).labels.items())
        ][::-1]

        def taken_along(session: str) -> list[str]:
            dependants = (each for each in graph.dependants(session) if cascade or each in (among or ()))
            return [*graph.children(session), *dependants]

        reach = _reachable(asked, taken_along)

        def obstacle(session: str) -> str | None:
            if scope and any(required - {*graph.info(it).terms()} for it in (session, *graph.both(session))):
                return _FOREIGN
            if others := [each for each in graph.dependants(session) if each not in reach]:
                return f"Other sessions depend on {session} by a fork, merge or transfer: {named(others)}."
            busy = graph.busy(session, reach, ending_tasks=True)
            if reason := busy or _in_use(graph, graph.info(session), wanted) or spare(session):
                return reason
            return None if among is None or session in among else f"Session {session} was not in the preview."

        staying = _staying(graph, reach, obstacle)
        skipped = {each: staying[each] for each in asked if each in staying}
        return graph.plan([each for each in asked if each not in staying], skipped)


def _in_use(graph: _Graph, info: Info, wanted: SessionFilter) -> str | None:
    """Says why a purge by age must keep a session, though it or its parent matches."""
    if wanted.older_than is None:
        return None
    if info.status == "waiting" and wanted.status != "waiting":
        return f"Session {info.session} is waiting. Ask for that status to purge it by age."
    if info.status != "waiting" and (info.session in graph.scheduled or graph.reader.has_alarm(info.session)):
        return f"Session {info.session} has a message or a schedule to come."
    if info.updated > time.time() - wanted.older_than:
        return f"Session {info.session} is not that old."
    return None


def _staying(graph: _Graph, reach: Collection[str], obstacle: Callable[[str], str | None]) -> dict[str, str]:
    """Maps each session that must stay to the reason. It keeps its family, and all that it draws on."""
    keeps = {each: list(graph.children(each)) for each in reach}
    for session in reach:
        for each in graph.both(session):
            keeps.setdefault(each, []).append(session)
    staying = {each: reason for each in reach if (reason := obstacle(each))}
    pending = [(each, each) for each in staying]
    while pending:
        session, cause = pending.pop()
        for each in keeps[session]:
            if each not in staying:
                foreign = staying[cause] == _FOREIGN
                staying[each] = _FOREIGN if foreign else f"It stays with {cause}. {staying[cause]}"
                pending.append((each, cause))
    return staying


def worktree(home: Path, session: str) -> Path:
    return home / "scratch" / session / "worktree"


def notes(reader: Reader, sessions: Sequence[str], home: Path) -> list[str]:
    """Tells the user what remains elsewhere, goes with the sessions, or changes for others."""
    purged = set(sessions)
    return list(dict.fromkeys(note for each in sessions for note in _notes(reader, each, purged, home)))


def _notes(reader: Reader, session: str, purged: Collection[str], home: Path) -> Iterator[str]:
    info = Info.of(listed) if (listed := reader.listing_row(session)) else Info(session)
    if (parent := info.parent) and parent not in purged:
        yield f"Its parent {parent} still holds its task and report. `segue purge {parent}` removes those."
    if (batch := info.batch) and info.parent not in purged:  # A map goes with its session.
        yield (
            f"It was a task of {batch}, which keeps the task's id and outcome. "
            "The task file and any other attempt at that task still hold its prompt."
        )
    for stored in reader.scan(session, ["note_written", "context_exported"]):
        kind, _, scope = (stored.topic or "").split("\n")[0].partition(":")
        if kind == "memory":
            yield (
                f"What it added to the shared memory {scope}, or changed there, is undone. Sessions that "
                "read those memories keep their copy: `segue search` finds them."
            )
        if stored.type == "context_exported":
            with suppress(ValueError, TypeError, LookupError):
                yield f"It was transferred to {unpack(stored.body)['path']}. Delete that file yourself."
    if (folder := worktree(home, session)).exists():
        yield f"The worktree {folder} is deleted too, with any work that is only there."
