"""Builds a schedule's state from its events."""

from collections.abc import Iterable
from typing import assert_never

from eventstore.records import StoredEvent
from orchestrator.schedule import events as e


def evolve(schedule: e.Schedule, event: e.Event) -> e.Schedule:
    return event if isinstance(event, e.Schedule) else schedule.model_copy(update=_changes(schedule, event))


def _changes(schedule: e.Schedule, event: e.Event) -> dict[str, object]:
    match event:
        case e.Defined():
            return {"definition": event.definition, "failures": 0}
        case e.Planned():
            return {"next": event.next}
        case e.Fired():
            running = (*schedule.running, event)
            return _came(schedule, event) | {"running": running, "fired": event.firing.number, "queued": None}
        case e.Queued():
            return _came(schedule, event) | {"queued": event}
        case e.Skipped():
            dropped = schedule.queued == e.Queued(at=event.at, source=event.source)
            return _came(schedule, event) | {"queued": None if dropped else schedule.queued}
        case e.FiringEnded():
            others = tuple(it for it in schedule.running if it.firing.number != event.number)
            failures = 0 if event.outcome == "done" else schedule.failures + has_failed(event.outcome)
            return {"running": others, "failures": failures, "outcome": event.outcome}
        case e.Paused():
            return {"paused": event, "next": None}
        case e.Resumed():
            assert schedule.definition
            keys = {"fingerprint": event.fingerprint} if event.fingerprint else {}
            return {"paused": None, "failures": 0, "definition": schedule.definition.model_copy(update=keys)}
        case e.Removed():
            return dict.fromkeys(("definition", "next", "queued", "paused", "outcome")) | {"running": ()}
        case e.Missed() | e.Schedule():
            return {}
        case _:
            assert_never(event)


def _came(schedule: e.Schedule, event: e.Fired | e.Queued | e.Skipped) -> dict[str, object]:
    return {"last": max(schedule.last, event.at)} if event.source == "time" else {}


def has_failed(outcome: e.FiringOutcome) -> bool:
    return outcome in ("failed", "refused")


def decode(stored: StoredEvent) -> e.Event:
    return e.EVENTS.decode(stored.type, stored.version, stored.body)


def fold(events: Iterable[StoredEvent]) -> e.Schedule:
    schedule = e.Schedule()
    for stored in events:
        schedule = evolve(schedule, decode(stored))
    return schedule
