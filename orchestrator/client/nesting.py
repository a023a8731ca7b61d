"""This module ties the sessions that a Python tool starts to the tool's call."""

import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar

from orchestrator.model.errors import SegueError
from orchestrator.model.labels import checked
from orchestrator.verbs.verb import Update

Stop = Callable[[], None]
"""Interrupts a session or a batch. It does not block."""


class OuterCall:
    """A tool's call, as the sessions that the tool starts see it."""

    def __init__(self, labels: Mapping[str, str], caller: Mapping[str, str]) -> None:
        self.labels, self.caller = dict(labels), dict(caller)
        self.lock, self.given_up = threading.Lock(), False
        self.stops: dict[InnerWait, Stop] = {}

    def give_up(self) -> None:
        """Interrupts what the tool is waiting for. Cancelling the tool ends the waits, so do this first."""
        with self.lock:
            self.given_up, stops, self.stops = True, self.stops, {}
        for stop in stops.values():
            stop()


OUTER = ContextVar[OuterCall | None]("outer", default=None)
"""The call of the tool that this code runs in."""


class InnerWait:
    """A tool's wait for a session or a batch that it starts."""

    def __init__(self, outer: OuterCall, stop_for: Callable[[Update], Stop | None]) -> None:
        """`stop_for` returns None for an update that does not show that the work has begun."""
        if outer.given_up:
            raise SegueError(
                "This tool's call was interrupted or ran out of time, so it cannot start an agent.",
                "Pass `detach=True` for one that must run anyway.",
            )
        self.outer, self._stop_for, self._begun = outer, stop_for, False

    def observe(self, update: Update) -> None:
        if self._begun or not (stop := self._stop_for(update)):
            return
        self._begun = True
        with self.outer.lock:
            if not self.outer.given_up:
                self.outer.stops[self] = stop
                return
        stop()  # The call was given up while the command was on its way.

    def end(self) -> None:
        with self.outer.lock:
            self.outer.stops.pop(self, None)


def inherited_labels(given: Mapping[str, str] | None) -> dict[str, str]:
    """A session's labels do not change while it has an open call, so every try of a call gets the same."""
    return checked((outer.labels if (outer := OUTER.get()) else {}) | checked(given))


def inherited_caller(given: Mapping[str, str] | None) -> Mapping[str, str] | None:
    return outer.caller if given is None and (outer := OUTER.get()) else given
