"""These classes record how a session's run ended, and decide when repeated failures park it."""

import logging
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from eventstore.errors import Stale, Unreadable

CachedSessions = dict[str, bool]
"""The idle sessions that an actor keeps in memory, and whether each still has processes there."""

ALONE_AFTER = 2
PARK_AFTER = 8
PROGRESS_EVENTS = 12
"""A run must write this many events to count as progress, since recovering from a crash writes a few."""


class StoreLost(Exception):
    """The store actor died, so nobody knows whether the write landed. Only a new activation can tell."""


class RunResult(NamedTuple):
    kind: Literal["released", "dropped", "damaged", "failed", "crashed"]
    """`dropped`: cut short through no fault of its own, as by the loss of a node."""
    reason: str = ""

    @classmethod
    def of_error(cls, stream: str, error: BaseException) -> "RunResult":
        """Classifies the exception that ended a run, and logs it if it is unexpected."""
        match error:
            case BaseExceptionGroup():
                return cls.of_error(stream, error.exceptions[0])
            case Stale() | StoreLost():
                return cls("dropped")
            case Unreadable():
                return cls("damaged", str(error))
        logging.getLogger("segue").error("%s failed.", stream, exc_info=error)
        places = traceback.extract_tb(error.__traceback__)
        place = f" at {Path(places[-1].filename).name}:{places[-1].lineno}" if places else ""
        return cls("failed", f"{type(error).__name__}{place}: {str(error)[:300]}")


@dataclass
class FailureCount:
    """Counts a stream's consecutive failed runs."""

    count: int = 0

    @property
    def alone(self) -> bool:
        """Whether it needs its own actor, so that its crashes neither hurt others nor are blamed on them."""
        return self.count >= ALONE_AFTER

    def verdict(self, ending: RunResult, events_written: int) -> str | None:
        """Records an ending, and returns the reason to park the stream if there is one now."""
        if events_written >= PROGRESS_EVENTS:
            self.count = 0
        match ending.kind:
            case "released":
                self.count = 0
            case "dropped":
                pass
            case "damaged":
                return ending.reason
            case "failed":
                # Unlike a crash, an exception cannot come from a neighbour, so it counts for more.
                self.count += 3
                if self.count >= PARK_AFTER:
                    return f"It keeps failing with {ending.reason}. Send it a message to try again."
            case "crashed":
                self.count += 1
                if self.count >= PARK_AFTER:
                    return (
                        f"It keeps crashing its actor without making progress ({ending.reason}). "
                        f"Send it a message to try again, or fork it from an earlier point."
                    )
        return None
