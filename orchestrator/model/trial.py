"""Defines `Trial`: what makes a session one confined try at a task, in a copy of the files."""

import json
import os
import re
from contextlib import suppress
from fnmatch import fnmatchcase

from orchestrator.model.items import Call, Message
from orchestrator.model.record import Record


class Later(Record):
    """A message of the recorded user, which the trial gets as the recording did."""

    message: Message
    replies: int | None = None
    """How many replies its turn had by then. None if it came between turns."""
    edits: tuple[str, str] | None = None
    """Two checkpoints, between which the user changed files by hand."""


class Change(Record):
    """What a trial alters in its source's conversation. The numbers are that session's events."""

    pins: tuple[str, ...] = ()
    results: tuple[tuple[int, str], ...] = ()
    without: tuple[int, ...] = ()
    """Messages."""
    restored: tuple[int, ...] = ()
    """Trims and compactions."""


class Snapshot(Record):
    """The files that a trial starts with."""

    origin: str
    """The directory as the model knows it."""
    project: str = ""
    """If `origin` is a worktree, the project that its dependencies lead into."""
    store: str = ""
    """The directory whose checkpoints have `commit`."""
    commit: str = ""
    """Empty if the agent uses no files."""
    shared: tuple[str, ...] = ()
    """Dependencies and large files, which no checkpoint has. They are read in `origin`."""
    inner: str = ""
    """Where `origin` is in its git repository, if that begins above it."""
    objects: str = ""
    """Where git keeps its objects, if `origin` is in a repository."""
    of_today: bool = False
    """It was taken for the batch, and not by a session."""

    @property
    def without_files(self) -> "Snapshot":
        return Snapshot(origin=self.origin)


class Trial(Record):
    files: Snapshot
    hidden: tuple[str, ...] = ()
    """The graders' files, as absolute paths."""
    history: bool = True
    """Whether the copy gets git's history, which it does not if that has a hidden file."""
    source: str = ""
    at: int = 0
    """It begins as a fork of `source`, after this event."""
    change: Change = Change()
    keep: tuple[int, ...] | None = None
    """The replies that no trim may touch, with their results, by their place in the history."""
    answers: dict[str, str] = {}
    """Results that replace the real ones, by `call_key`."""
    later: tuple[Later, ...] = ()
    live: tuple[str, ...] = ()
    """Patterns of the tools that may reach outside."""
    checkpoints: bool = False
    folder: str = ""
    """The trial's own scratch folder, from when it starts."""

    @property
    def copy_path(self) -> str:
        return os.path.normpath(os.path.join(self.folder, "trial", self.files.inner))

    @property
    def for_children(self) -> "Trial":
        return self.model_copy(update={"at": 0, "change": Change(), "keep": None, "later": ()})

    def is_live(self, *names: str) -> bool:
        return any(fnmatchcase(name, pattern) for name in names for pattern in self.live)

    def in_copy(self, text: str) -> str:
        """The model goes on using the paths that it knows, and they lead into the copy."""
        return _moved(text, self.files.origin, self.copy_path)

    def in_origin(self, text: str) -> str:
        return _moved(text, self.copy_path, self.files.origin)


def _moved(text: str, old: str, new: str) -> str:
    if old not in text:
        return text
    # One of the two may begin with the other.
    either = "|".join(map(re.escape, sorted((old, new), key=len, reverse=True)))
    return re.sub(rf"(?<![\w.~-])(?:{either})(?![\w-]|\.\w)", lambda _: new, text)


def call_key(call: Call) -> str:
    """Is equal for two calls of one tool whose arguments are the same JSON."""
    with suppress(ValueError, RecursionError):
        return f"{call.name} {json.dumps(json.loads(call.arguments or '{}'), sort_keys=True)}"
    return f"{call.name} {call.arguments}"
