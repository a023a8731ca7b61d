"""Turns a schedule's commands, and the passing of time, into events and the commands that start its work."""

import hashlib
from datetime import datetime
from typing import assert_never
from zoneinfo import ZoneInfo

from eventstore.records import Envelope
from orchestrator.batch import events as batch
from orchestrator.model.errors import BadInput
from orchestrator.model.firing import PREFIX, Firing
from orchestrator.model.items import Message
from orchestrator.model.listing import SESSION_ID_LENGTH
from orchestrator.schedule import events as e
from orchestrator.schedule.state import evolve
from orchestrator.session import commands as c

MAX_FAILURES = 3
MAX_RUNNING = 32
"""With the overlap `allow`."""
_STILL_RUNS = "The last firing still ran."
_REPLACED = "Stopped, since its schedule fired again."


def no_schedule(name: str) -> BadInput:
    return BadInput(f"There is no schedule `{name}`.", "`segue schedule ls` lists them.", code="not_found")


def is_ready(schedule: e.Schedule, command: e.Command) -> bool:
    """A webhook's request waits in the inbox until it can fire."""
    if not (isinstance(command, e.Fire) and command.data and schedule.definition):
        return True
    return not (schedule.paused or (_is_full(schedule) and schedule.definition.overlap in ("queue", "allow")))


def _is_full(schedule: e.Schedule) -> bool:
    assert schedule.definition
    return len(schedule.running) >= (MAX_RUNNING if schedule.definition.overlap == "allow" else 1)


class Decision:
    """Recording an event folds it at once, so each step sees the ones before it."""

    def __init__(self, stream: str, schedule: e.Schedule, now: float) -> None:
        self._stream, self.schedule, self._now = stream, schedule, now
        self._name = stream.removeprefix(PREFIX)
        self.events: list[e.Event] = []
        self.envelopes: list[Envelope] = []

    def record(self, event: e.Event) -> None:
        self.schedule = evolve(self.schedule, event)
        self.events.append(event)

    @property
    def _definition(self) -> e.Definition:
        if self.schedule.definition is None:
            raise no_schedule(self._name)
        return self.schedule.definition

    def apply(self, command: e.Command) -> None:
        """Raises BadInput, before it records anything, to reject the command."""
        if isinstance(command, e.Add):
            self._add(command)
            return
        schedule, definition = self.schedule, self._definition
        match command:
            case e.Fire(data=None):
                self._due(self._now, "hand")
            case e.Fire():
                if not definition.webhook:
                    raise BadInput(f"The schedule `{self._name}` takes no webhook.", code="conflict")
                self._due(self._now, "webhook", command.data)
            case c.FiringReport():
                if any(it.firing.number == command.number for it in schedule.running):
                    self.record(e.FiringEnded(**dict(command)))
                    if self.schedule.failures >= MAX_FAILURES and not schedule.paused:
                        self._pause(e.Paused(failures=self.schedule.failures))
            case e.Paused():
                if not schedule.paused:
                    self._pause(command)
            case e.Resumed():
                self.record(command)
                if schedule.paused:
                    self._plan()
            case e.Removed():
                self.record(command)
            case _:
                assert_never(command)
        self._go_on()

    def tick(self) -> None:
        """Fires the latest nominal time that has come."""
        if (first := self.schedule.next) is None or first > self._now:
            return
        timing = self._definition.timing
        if (at := timing.latest(first, self._now)) > first:
            self.record(e.Missed(at=first, count=timing.count(first, at)))
        self._due(at, "time")
        self._plan()
        self._go_on()

    def _add(self, command: e.Add) -> None:
        old = self.schedule.definition
        if old and not command.replace:
            remedy = "Replace it, or choose another name."
            raise BadInput(f"There is a schedule `{self._name}` already.", remedy, code="conflict")
        new = command.definition
        if (
            old
            and new.timing.every
            and (new.timing.every, new.timing.end) == (old.timing.every, old.timing.end)
        ):
            # A program that declares its schedule at each start must not put it off each time.
            timing = new.timing.model_copy(update={"start": old.timing.start})
            new = new.model_copy(update={"timing": timing})
        self.record(e.Defined(definition=new))
        if not self.schedule.paused and not (old and old.timing == new.timing):
            self._plan(min(self._now, (new.timing.start or self._now) - 1))

    def _plan(self, after: float | None = None) -> None:
        moment = max(self._now if after is None else after, self.schedule.last)
        self.record(e.Planned(next=self._definition.timing.next_after(moment)))

    def _pause(self, paused: e.Paused) -> None:
        if queued := self.schedule.queued:
            self.record(e.Skipped(**dict(queued), reason="The schedule was paused."))
        self.record(paused)

    def _go_on(self) -> None:
        schedule, definition = self.schedule, self.schedule.definition
        if definition and schedule.queued and not _is_full(schedule):
            self._fire(schedule.queued.at, schedule.queued.source)
        elif (
            definition and definition.by_agent and not (schedule.next or schedule.running or schedule.paused)
        ):
            self.record(e.Removed())

    def _due(self, at: float, source: e.Source, data: Message | None = None) -> None:
        overlap = self._definition.overlap
        for each in self.schedule.running if overlap == "replace" else ():
            self.record(e.FiringEnded(number=each.firing.number, outcome="replaced"))
            stop = c.Interrupt(reason=_REPLACED, firing=each.firing if each.firing.joins else None)
            self.envelopes.append(
                c.COMMANDS.envelope(f"{self._stream}:{each.firing.number}:stop", each.target, stop)
            )
        if not _is_full(self.schedule):
            self._fire(at, source, data)
        elif overlap == "queue":
            if earlier := self.schedule.queued:
                self.record(e.Skipped(**dict(earlier), reason="A later one took its place in the queue."))
            self.record(e.Queued(at=at, source=source))
        else:
            self.record(e.Skipped(at=at, source=source, reason=_STILL_RUNS))

    def _fire(self, at: float, source: e.Source, data: Message | None = None) -> None:
        it = self._definition
        firing = Firing(
            stream=self._stream, number=self.schedule.fired + 1, cap=it.cap, joins=bool(it.session)
        )
        id = f"{self._stream}:{firing.number}:{at!r}"
        target = (
            it.session
            or batch.PREFIX * bool(it.tasks) + hashlib.sha256(id.encode()).hexdigest()[:SESSION_ID_LENGTH]
        )
        self.record(e.Fired(firing=firing, at=at, source=source, target=target, batch=bool(it.tasks)))
        if it.setup is None:
            assert it.message
            send = c.Send(
                message=it.message, yolo=it.yolo, fingerprint=it.fingerprint, firing=firing, data=data
            )
            self.envelopes.append(c.COMMANDS.envelope(id, target, send))
            return
        title = f"{it.setup.title} {datetime.fromtimestamp(at, ZoneInfo(it.timing.zone)):%Y-%m-%d %H:%M:%S}"
        own = {"title": title, "fingerprint": it.fingerprint, "pots": firing.pots if it.tasks else {}}
        setup = it.setup.model_copy(update=own)
        if it.tasks:
            settings = batch.Configured(setup=setup, concurrency=it.concurrency, firing=firing)
            self.envelopes.append(
                batch.COMMANDS.envelope(id, target, batch.Submit(settings=settings, tasks=it.tasks))
            )
        else:
            start = c.Start(setup=setup, message=it.message, firing=firing, data=data)
            self.envelopes.append(c.COMMANDS.envelope(id, target, start))
