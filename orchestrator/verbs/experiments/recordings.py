"""Reads a recorded session for what its trials need: where they can start, and what its user said later."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from orchestrator.files.repository import Repository
from orchestrator.files.trial_copy import edits_between
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.items import Message, Reply, Usage
from orchestrator.model.trial import Later
from orchestrator.queries.archive import Archive
from orchestrator.queries.changes import session_steps
from orchestrator.session import events as e
from orchestrator.session.evolve.files import mark_at
from orchestrator.session.evolve.trials import removed
from orchestrator.session.fold import decode
from orchestrator.session.state import State
from orchestrator.session.trials import replies_in
from orchestrator.system.home import checkpoints


class Recording:
    def __init__(self, archive: Archive, session: str) -> None:
        self.session, self._archive = session, archive
        self.work = session_steps(archive, session)
        self.last = self.work.family[0]
        if not self.last.setup.team or not self.last.requests.sent:
            raise BadInput(f"Session {session} has made no request of its own, so it cannot be run again.")
        self.events: dict[int, e.Event] = {}
        """The events that no rewind has taken back, by number."""
        self.first = 1
        """What came before this event is a bundle's, whose agent and permissions do not apply here."""
        self.points: list[int] = []
        """The safe point just before each request."""
        self._later: list[tuple[int, Later]] = []
        self._usage: list[tuple[int, Usage]] = []
        self.edited: dict[int, list[str]] = {}
        """The files that the user changed by hand, by the message that they came with."""
        self._read()
        self._find_edits()

    def _read(self) -> None:
        lineage, state = self._archive.lineage(), State(self.session)
        standing, before = {entry.ref for entry in self.last.history}, 0
        pending: dict[int, e.Event] = {}
        for stored in self._archive.reader.events(self.session):
            event, stands = decode(stored), f"{self.session}:{stored.seq}" in standing
            if isinstance(event, e.RequestSent) and event.job is None:
                before = state.safe_seq
            elif isinstance(event, e.ReplyReceived):
                self.events |= pending if stands else {}
                pending = {}
                if stands and not event.ongoing:
                    self.points.append(before)
                    self._usage.append((stored.seq, event.usage or Usage()))
            elif (
                isinstance(event, e.MessageAdded)
                and stands
                and (event.starts_turn or event.message.origin == "pin")
            ):
                replies = state.turn.replies if state.turn else None
                self._later.append((stored.seq, Later(message=event.message, replies=replies)))
            elif isinstance(event, e.SessionRestored):
                self.first, self.events, self.points, self._later, pending = stored.seq, {}, [], [], {}
            elif isinstance(event, e.Rewound) and event.conversation and not event.undo:
                pending = {seq: it for seq, it in pending.items() if seq <= event.to}
            if stands:
                self.events[stored.seq] = event
            elif isinstance(event, e.ContextRewritten) and event.rewrite.kind in ("trim", "compaction"):
                pending[stored.seq] = event
            lineage.apply(state, stored, event)
        self.events = dict(sorted((self.events | pending).items()))

    def _find_edits(self) -> None:
        """What changed between two steps goes with the first message between them."""
        work, rewinds = self.work, self.last.files.rewound_at
        repository = Repository.of(checkpoints(self._archive.home), work.directory)
        steps = [it for it in work.steps if it.ref not in work.taken_back and not it.after.problem]
        times = [mark_at(self.last, seq).at for seq, _ in self._later]
        for earlier, following in pairwise(steps):
            place, commits = (
                bisect_left(times, earlier.ended),
                (earlier.after.commit, following.before.commit),
            )
            between = place < len(times) and times[place] <= following.began
            if (
                between
                and commits[0] != commits[1]
                and not any(earlier.ended < it < following.began for it in rewinds)
            ):
                with suppress(SegueError):
                    if paths := list(edits_between(repository, *commits)):
                        seq, later = self._later[place]
                        self._later[place], self.edited[seq] = (
                            (seq, later.model_copy(update={"edits": commits})),
                            paths,
                        )

    @property
    def start(self) -> int:
        """The event after which it begins its own work. A fork or an import has a conversation by then."""
        first = min(
            self._later[0][0] - 1 if self._later else self.last.seq,
            *self.points[:1],
            self.last.seq,
        )
        return max(first, self.first)

    def state(self, seq: int) -> State:
        return self._archive.state(self.session, seq)

    def later(self, after: int) -> dict[int, Later]:
        return {seq: it for seq, it in self._later if seq > after}

    def usage(self, after: int) -> list[Usage]:
        return [it for seq, it in self._usage if seq > after]

    def said(self) -> str:
        """Returns all that the agent was told or has said, for telling which files it knew of."""
        return "\n".join(self._texts())

    def _texts(self) -> Iterator[str]:
        for entry in self.last.history:
            if isinstance(entry.item, Message):
                yield entry.item.text
            elif isinstance(entry.item, Reply):
                yield from (call.arguments for call in entry.item.calls)

    def places_removed(self, seq: int) -> list[int]:
        """Returns the places in the history of the replies whose exchanges a rewrite touched."""
        before = self.state(seq - 1)
        gone = {entry.ref for entry in removed(before.view, self.state(seq).view)}
        return [place for place, ref in enumerate(replies_in(before.history)) if ref in gone]
