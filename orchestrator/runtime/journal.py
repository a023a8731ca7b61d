"""This module defines `Journal`, which holds a running session's state and inbox, and calls `decide`."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from eventstore.records import Activation, InboxEntry, ListingRow, StoredEvent
from orchestrator.model.errors import BadInput, rejected
from orchestrator.model.fingerprint import Fingerprint
from orchestrator.model.items import Message, blob_name
from orchestrator.model.ports import Store
from orchestrator.model.team import Team
from orchestrator.runtime import batch_slots
from orchestrator.runtime.delta import Quotes
from orchestrator.runtime.loop import Stream
from orchestrator.session.binding import held_back
from orchestrator.session.commands import (
    COMMANDS,
    Adopt,
    Approve,
    Command,
    Held,
    Interrupt,
    Return,
    Send,
    Signal,
    Start,
    Take,
    Withdraw,
    firing_report,
)
from orchestrator.session.decide import decide, immediate, jumps_queue, takes_commands
from orchestrator.session.draft import Facts
from orchestrator.session.events import Event, SignalReceived
from orchestrator.session.fold import Lineage
from orchestrator.session.listing import listing_row
from orchestrator.session.outcomes import Outcome
from orchestrator.session.python_tools import is_awaited, is_late
from orchestrator.session.state import State
from orchestrator.session.waits import require_room
from orchestrator.system.tokenizer import TOKENIZER

JOB_LOOK_SECONDS = 30
"""A job's end wakes its session. This finds out that the job's process has died instead."""
_LAST = 2**62
_QUOTED_ON_LOAD = 1000
"""Only this many recent events are indexed on load, so that a long session opens quickly."""


class Journal(Stream[Command]):
    def __init__(self, name: str, store: Store) -> None:
        super().__init__(name, store, COMMANDS)
        self.state = State(name)
        self.wakeup = asyncio.Event()
        """Set when the runner must check whether to stop the running effect."""
        self._arrival = asyncio.Event()
        self.keys_changed = False
        """A command has given the session other keys since it was taken over."""
        self.without_secrets: Callable[[str, Team | None], str] = lambda text, team: text
        """Removes the secrets that only the session's own environment has, from what others send."""
        self.has_keys: Callable[[Fingerprint | None], bool] = lambda fingerprint: True
        self.hook_backlog: list[tuple[Event, str]] = []
        """Events whose hooks have not run yet, each with the agent that was current."""

    def load(self, activation: Activation) -> None:
        self._sources: dict[str, Sequence[StoredEvent]] = dict(activation.sources)
        self._lineage = Lineage(lambda stream, at: self._sources.get(stream, ())[:at])
        self.state = self._lineage.fold(State(self.name), activation.events)
        self.quotes = Quotes()
        self.quotes.note(activation.events[-_QUOTED_ON_LOAD:])

    def next_immediate(self) -> str | None:
        """No command is applied before the session's `Start`."""
        return next(
            (name for name, it in self.inbox.items() if self.state.seq and immediate(self.state, it)), None
        )

    def next_command(self) -> str | None:
        if (name := self.next_immediate()) is not None:
            return name
        free = self.inbox and takes_commands(self.state)
        ready = (name for name, it in self._due() if free or jumps_queue(self.state, it))
        ready = (name for name in ready if not held_back(self.state, self.inbox[name]))
        return next((name for name in ready if not self._needs_io(self.inbox[name])), None)

    def _due(self) -> Iterator[tuple[str, Command]]:
        """Yields the inbox without the messages that are for later, and what is held for the keys."""
        now = time.time()
        for name, it in self.inbox.items():
            if isinstance(it, Held) and not self.has_keys(self.state.setup.fingerprint):
                continue
            if not isinstance(it, Send) or it.is_due(now):
                yield name, it

    @property
    def due_messages(self) -> dict[str, Send]:
        return {name: it for name, it in self._due() if isinstance(it, Send)}

    def alarm(self, now: float) -> float | None:
        state, wait = self.state, self.state.wait
        # One that is due already waits for something else, which will wake the session.
        times = [it.at for it in self.inbox.values() if isinstance(it, Send) and it.at and it.at > now]
        if wait and not (state.turn and state.turn.paused):
            times.append(min(wait.until, now + JOB_LOOK_SECONDS) if wait.job else wait.until)
        if state.backoff > now:
            times.append(state.backoff)
        return min(times, default=None)

    def _needs_io(self, command: Command) -> bool:
        edits = isinstance(command, Approve) and command.arguments is not None
        return edits or is_awaited(self.state, command) or is_late(self.state, command)

    def next_edit(self) -> tuple[str, Approve] | None:
        """Returns an approval with other arguments. The runner applies it, once it has checked them."""
        for name, command in self.inbox.items():
            if isinstance(command, Approve) and command.arguments is not None:
                return name, command
        return None

    def next_from_program(self) -> tuple[str, Take | Return] | None:
        """Returns a command for the awaited call, or a late result. The runner applies it, after some I/O."""
        state = self.state
        for name, it in self.inbox.items():
            if isinstance(it, Take | Return) and (
                is_awaited(state, it) or (is_late(state, it) and takes_commands(state))
            ):
                return name, it
        return None

    @property
    def has_command(self) -> bool:
        """Whether any command can be applied now."""
        return bool(self.next_command() or self.next_from_program() or self.next_edit())

    async def wait_for_command(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not self.has_command:
                    self._arrival.clear()
                    await self._arrival.wait()
        return self.has_command

    async def apply(self, command: Command) -> dict[str, object]:
        outcome: dict[str, object] = {}
        if isinstance(command, Adopt):
            for name, events in (await self.store.lineage(command.source, command.at)).items():
                self._sources[name] = max(self._sources.get(name, ()), events, key=len)
        elif isinstance(command, Approve) and command.seen is not None:
            if self.due_messages.keys() - set(command.seen):
                problem = (
                    "Not approved: a message has just been sent to the session, and you have not seen it."
                )
                raise BadInput(problem, "List the approvals again.", code="conflict")
        elif isinstance(command, Signal) and self.state.seq:
            if self.held_signals or (
                command.received.payload and not self.has_keys(self.state.setup.fingerprint)
            ):
                require_room(self.state, command.received, self.held_signals)
                self._hold(Held(signal=command.received))
                return outcome
            command = Signal(received=self._clean_signal(command.received))
        elif isinstance(command, Start | Send) and command.data:
            setup = (command if isinstance(command, Start) else self.state).setup
            keys = (isinstance(command, Send) and command.fingerprint) or setup.fingerprint
            data: Message | None = self._clean_data(command.data, setup.team)
            if not self.has_keys(keys):
                self.decide(command.model_copy(update={"data": None}))
                self._hold(Held(data=data))
                return outcome
            command = command.model_copy(update={"data": data})
        elif isinstance(command, Held):
            signal, data = command.signal, command.data
            command = Held(
                signal=signal and self._clean_signal(signal),
                data=data and self._clean_data(data, self.state.setup.team),
            )
        elif isinstance(command, Withdraw):
            if not isinstance(self.inbox.get(command.message), Send):
                raise BadInput("That message has been delivered.", code="conflict")
            self._drop(command.message, "The message was withdrawn.")
            outcome["withdrawn"] = command.message  # For a repeated request. The text must not be kept.
        before = self.state.setup.fingerprint
        self.decide(command)
        self.keys_changed |= before is not None and before is not self.state.setup.fingerprint
        return outcome

    def _clean_signal(self, signal: SignalReceived) -> SignalReceived:
        return signal.model_copy(
            update={"payload": self.without_secrets(signal.payload, self.state.setup.team)}
        )

    def _clean_data(self, data: Message, team: Team | None) -> Message:
        return data.model_copy(update={"text": self.without_secrets(data.text, team)})

    def _hold(self, held: Held) -> None:
        self.unsaved.envelopes.append(COMMANDS.envelope(secrets.token_hex(12), self.name, held))

    @property
    def held_signals(self) -> list[SignalReceived]:
        return [it.signal for it in self.inbox.values() if isinstance(it, Held) and it.signal]

    async def process(self, name: str, command: Command | None = None) -> None:
        await super().process(name, command)
        if any(it.type == "held" for it in self.unsaved.envelopes):
            await self.commit()  # It must be in the inbox before the next command or request.

    def decide(self, given: Command | Outcome) -> list[Event]:
        assert self.state.seq == self.seq, "A decision failed after it had recorded something."
        agent, before = self.state.setup.agent, batch_slots.standing(self.state)
        draft = decide(self.state, given, Facts(time.time(), TOKENIZER, self._lineage.resolve))
        if agent and self.state.setup.team and self.state.agent.hooks:
            self.hook_backlog += [(event, agent) for event in draft.events]
        known = len(self.unsaved.events)
        draft.add_to(self.unsaved)
        self.unsaved.envelopes += batch_slots.on_change(self.state, *before)
        self.quotes.note(self.unsaved.events[known:])
        return draft.events

    def listing_row(self) -> ListingRow:
        return listing_row(self.state)

    @property
    def interrupted(self) -> bool:
        return any(isinstance(command, Interrupt) for command in self.inbox.values())

    def receive(self, arrived: Iterable[InboxEntry]) -> None:
        before = len(self.inbox)
        super().receive(arrived)
        if len(self.inbox) > before:
            self._arrival.set()
            self._drop_superseded()
        if self.interrupted or self.next_immediate():
            self.wakeup.set()

    def _drop_superseded(self) -> None:
        """Drops the messages that the user has overtaken, and those of a firing that is to stop."""
        overtaken = False
        for name, it in reversed(list(self.inbox.items())):
            if isinstance(it, Send) and it.unless_message and overtaken:
                self._drop(name, "The user wrote first.")
            elif isinstance(it, Send):
                overtaken |= it.message.origin == "user" and not (it.at or it.firing)
            elif isinstance(it, Interrupt) and it.firing and it.firing not in self.state.firings:
                waiting = [k for k, v in self.inbox.items() if isinstance(v, Send) and v.firing == it.firing]
                for each in (*waiting, name):
                    self._drop(each, it.reason)

    def _drop(self, name: str, reason: str) -> None:
        if isinstance(it := self.inbox.get(name), Send) and it.firing:
            self.unsaved.envelopes.append(firing_report(it.firing.stream, it.firing.number, "interrupted"))
        self.settle(name, rejected(BadInput(reason)))

    def settle(self, command: str, outcome: Mapping[str, object]) -> None:
        if "error" in outcome and isinstance(it := self.inbox.get(command), Send) and it.firing:
            report = firing_report(it.firing.stream, it.firing.number, "failed", str(outcome["error"]))
            self.unsaved.envelopes.append(report)
        super().settle(command, outcome)

    def keep(self, data: bytes) -> str:
        """Stores a blob with the next commit, and returns its name."""
        self.unsaved.blobs[name := blob_name(data)] = data
        return name

    async def blob(self, name: str) -> bytes:
        return self.unsaved.blobs.get(name) or await self.store.blob(name)

    async def topic(self, name: str) -> Sequence[StoredEvent]:
        """Returns a topic's events. It commits first, so that they include this session's latest."""
        await self.commit()
        return await self.store.topic(name)

    async def events_of(self, stream: str) -> Sequence[StoredEvent]:
        return (await self.store.lineage(stream, _LAST)).get(stream, ())

    async def peek(self, stream: str) -> State:
        """Returns another session's current state."""
        found = await self.store.lineage(stream, _LAST)
        lineage = Lineage(lambda name, at: found[name][:at])
        return lineage.fold(State(stream), found.get(stream, ()))
