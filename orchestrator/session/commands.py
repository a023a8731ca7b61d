"""This module defines the commands that a session accepts. They wait on disk, so they are a stored format."""

from typing import Literal

from eventstore.codec import pack
from eventstore.records import Envelope
from orchestrator.model.binding import Binding, Code
from orchestrator.model.fingerprint import Fingerprint
from orchestrator.model.firing import Firing
from orchestrator.model.items import Message
from orchestrator.model.record import Catalogue, Record
from orchestrator.model.statuses import TurnOutcome
from orchestrator.model.team import Budget, Team
from orchestrator.session import events as e


class Start(Record):
    setup: e.Setup
    message: Message | None = None
    yolo: bool = False
    """For the first turn only."""
    binding: Binding | None = None
    traceparent: str | None = None
    firing: Firing | None = None
    data: Message | None = None
    """It follows the message, as a webhook's body does."""


class Send(Record):
    message: Message
    starts_turn: bool = True
    yolo: bool = False
    fingerprint: Fingerprint | None = None
    """Of the sender's keys, which the session runs with once it takes the message."""
    labels: dict[str, str] = {}
    """Added to the session's. If one has another value there, the message is rejected."""
    binding: Binding | None = None
    traceparent: str | None = None
    firing: Firing | None = None
    data: Message | None = None
    at: float | None = None
    """It stays in the inbox until then."""
    unless_message: bool = False
    """It is dropped if the user writes before it is delivered."""

    def is_due(self, now: float) -> bool:
        return self.at is None or self.at <= now


class Signal(Record):
    received: e.SignalReceived


class Held(Record):
    """Outside data that cannot be cleared of secrets yet, because the session's environment is missing.

    It stays in the inbox, and so out of the log, until the environment is back.
    """

    signal: e.SignalReceived | None = None
    data: Message | None = None


class Wake(Record):
    """Changes nothing. The session looks again at what it waits for."""


class Withdraw(Record):
    message: str
    """The id of a `Send` that is still queued."""


class Spawn(Record):
    child: str
    agent: str
    task: str
    worktree: bool = False
    name: str = ""
    fingerprint: Fingerprint | None = None
    """Of the sub-agent's keys, if they are not to be its parent's."""
    binding: Binding | None = None
    code: Code | None = None
    """The child's, if the sender has another `Agent` object for it than the parent's."""
    traceparent: str | None = None


class Report(Record):
    """Tells a parent how a session's first turn ended, or a batch how any turn did."""

    child: str
    outcome: TurnOutcome
    report: str
    reason: str = ""
    patch: str | None = None


class FiringReport(Record):
    """Tells a schedule how one of its firings ended."""

    number: int
    outcome: TurnOutcome
    reason: str = ""
    """It never quotes a conversation, so that a purge leaves none in the schedule."""


def firing_report(stream: str, number: int, outcome: TurnOutcome, reason: str = "") -> Envelope:
    """Its id is the firing's, so only the first report counts."""
    report = FiringReport(number=number, outcome=outcome, reason=reason)
    return Envelope(f"{stream}:{number}:report", stream, "firing_report", 1, pack(report.model_dump()))


class Interrupt(Record):
    reason: str = "Interrupted by the user."
    firing: Firing | None = None
    """It stops only the work of this firing."""


class Approve(Record):
    asked: int
    """The `ApprovalRequested` event. Models reuse call ids, so an id could match a later call."""
    approved: bool
    text: str = ""
    always: bool = False
    by: e.Answerer | None = None
    arguments: str | None = None
    """What to run the call with, in place of the model's arguments. The runner checks them first."""
    seen: tuple[str, ...] | None = None
    """The queued messages that the approver was shown. Any other one in the inbox refuses the command."""


class Revoke(Record):
    added: int
    """The event that added the rule."""


class SetYolo(Record):
    on: bool


class Take(Record):
    """A program claims an offered call. From the program that already has the call, it renews the lease."""

    called: int
    """The `ProgramCalled` event."""
    program: str


class Delay(Record):
    """A program's call still waits for a slot or a predicate. With `over`, it asks to begin."""

    called: int
    over: bool = False


class Return(Record):
    """A program's answer to a call."""

    called: int
    text: str = ""
    error: bool = False
    unfinished: Literal["declined", "lost", "ask"] | None = None
    """The program is closing, and either did not start the call or cancelled it. Or it did not start the
    call because a person must approve it, and `text` may say why."""
    running: bool = False
    """The tool is past its time limit and cannot be stopped, so its own result may follow."""
    images: tuple[tuple[str, bytes], ...] = ()
    """Media type and bytes. They become blobs only once the hooks have let the result through."""


class Rebind(Record):
    """Gives the turn that `binding.turn` names, with its sub-agents, to another call of a program."""

    binding: Binding


class Upgrade(Record):
    """Replaces the agents of the session and its running sub-agents, even while calls wait."""

    team: Team


class Resume(Record):
    fingerprint: Fingerprint | None = None
    """Of other keys, which the turn is to go on with."""


class Compact(Record):
    use_model: bool = True
    instructions: str = ""
    budget: int | None = None
    force: bool = False
    fingerprint: Fingerprint | None = None
    """Of the sender's keys. A turn that has working keys keeps them."""


class Undo(Record):
    pass


class Rewind(Record):
    rewind: e.RewindStarted
    seen: int
    """The session's last event when the rewind was requested."""


class Land(Record):
    landing: e.LandingStarted


class Review(Record):
    reviewed: e.WorkReviewed


class Pin(Record):
    text: str


class Unpin(Record):
    text: str | None = None
    """The text of a pin or a standing instruction, or a part of it. None removes every pin."""


class UpdateSession(Record):
    change: e.SessionChanged
    binding: Binding | None = None
    """That of the message which follows. The change waits for as long as the message does."""


class SetCap(Record):
    pot: str
    """The name of the budget whose limits change."""
    budget: Budget


class Adopt(Record):
    """Adds the context that `source` had at event `at`, for a fork, a merge or a transfer."""

    move: e.MoveKind
    source: str
    at: int
    label: str = ""
    clean: bool = False
    budget: int | None = None
    """The most tokens that may be added."""
    room: int | None = None
    """The most tokens that the whole context may take afterwards."""
    foreign: bool = False


class Continue(Record):
    """Makes a fork go on from where `source` was after event `at`."""

    source: str
    at: int
    fingerprint: Fingerprint | None = None
    binding: Binding | None = None


class Cut(Record):
    """A compaction or trim that happened in an imported transcript. It names items by their keys."""

    key: str
    reason: str
    compaction: bool = True
    summary: str = ""
    keep: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    clear: tuple[str, ...] = ()


class Import(Record):
    source: str
    steps: tuple[e.ItemImported | Cut | e.CostImported, ...]


class Export(Record):
    written: e.ContextExported


Command = (
    Start
    | Send
    | Signal
    | Held
    | Wake
    | Spawn
    | Report
    | Interrupt
    | Approve
    | Revoke
    | SetYolo
    | Withdraw
    | Take
    | Delay
    | Return
    | Rebind
    | Upgrade
    | Resume
    | Compact
    | Undo
    | Rewind
    | Land
    | Review
    | Pin
    | Unpin
    | UpdateSession
    | SetCap
    | Adopt
    | Continue
    | Import
    | Export
)

COMMANDS = Catalogue[Command](
    Command, take_call=Take, return_call=Return, change=UpdateSession, import_steps=Import
)
