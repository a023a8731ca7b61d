"""What the tools, the model server, the users and the operator each saw. None of it is from Segue's log."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

KEYS = {"alice": "dummy-key-of-alice", "bob": "dummy-key-of-bob"}
"""Alice's is in the workers. Bob's is only in `segue serve`, which the workers use for his chats."""

Victim = Literal["worker", "server", "engine"]


def dollars_paid(order: int) -> int:
    return 17 + order % 50


@dataclass(frozen=True)
class Entry:
    """A line of the example's ledger. A call writes one as it begins, and one when it is done."""

    user: str
    version: str
    key: str
    action: str
    process: int
    order: int
    done: bool
    at: float
    amount: int | None = None
    cents: int | None = None


def read_ledger(file: Path) -> list[Entry]:
    whole_lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return [Entry(**json.loads(line)) for line in whole_lines]


def unfinished(ledger: list[Entry]) -> list[Entry]:
    open_calls: dict[tuple[str, int], Entry] = {}
    for entry in ledger:
        if entry.done:
            open_calls.pop((entry.key, entry.process), None)
        else:
            open_calls[entry.key, entry.process] = entry
    return list(open_calls.values())


@dataclass(frozen=True)
class Asked:
    """A request to the model server, and the call that it answered with."""

    key: str
    orders: tuple[int, ...]
    """Those of the conversation's messages. The last is this turn's."""
    version: str
    """The version that its description of `refund` belongs to."""
    lookups: tuple[str, ...]
    """The ids of this turn's earlier calls of `find_order`."""
    action: str = ""
    amount: int | None = None


@dataclass
class Turn:
    """Each turn is a complaint about an order of its own."""

    order: int
    user: str
    approves: bool = True
    holds_until: int = 0
    """The stage of the deploy that a version 1 approval is left waiting for."""
    converts: bool = False
    """Asked again after an upgrade, the user corrects the amount. Otherwise the model is told to."""
    chat: str | None = None
    began: float = 0
    ended: float = 0
    reply: str | None = None
    last_seen: str = ""
    asked_at: float = 0
    asked_again: bool = False
    approved: list[tuple[float, int]] = field(default_factory=list)
    """When each approval was sent, and its amount."""
    retries: int = 0


@dataclass(frozen=True)
class Kill:
    victim: Victim
    process: int
    at: float
    replies_cut: int


@dataclass
class Evidence:
    turns: list[Turn]
    ledger: list[Entry] = field(default_factory=list)
    asked: list[Asked] = field(default_factory=list)
    kills: list[Kill] = field(default_factory=list)
    stages: list[float] = field(default_factory=list)
    """When the first worker had version 2, when no process had version 1, and when upgrading began."""
    chats: dict[str, str] = field(default_factory=dict)
    """The status of every chat that the example lists at the end."""
    errors: list[str] = field(default_factory=list)
    """Answers and exits that a user or an operator should never get."""
