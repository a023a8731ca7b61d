"""What can happen to a session. These records are the stored format: add to them, never change them."""

from typing import Any, Literal

from orchestrator.context.compaction.records import CompactionPlan
from orchestrator.context.view import Rewrite
from orchestrator.model.answers import Failure, Stop
from orchestrator.model.errors import Remedy
from orchestrator.model.items import Item, Message, ModelFacts, Prompt, Reply, Result, Usage
from orchestrator.model.record import Catalogue, Record
from orchestrator.model.team import Budget, Choice, Permissions, Team
from orchestrator.model.tools import Note

Outcome = Literal["done", "failed", "refused", "interrupted"]
"""`refused`: the session's settings cannot work as they are."""
Need = Literal["key", "budget", "directory", "credit", "program"]
Link = Literal["transfer", "background", "spawn"]
Move = Literal["fork", "merge", "transfer"]


class Setup(Record):
    """What a session is given when it starts."""

    title: str
    cwd: str
    team: Team | None = None
    """None in an imported session that has no agent yet."""
    agent: str = ""
    yolo: bool = False
    parent: str | None = None
    root: str | None = None
    depth: int = 0
    rules: tuple[Permissions, ...] = ()
    """The rules of the agents above this one."""
    pots: dict[str, Budget] = {}
    """Budgets that are shared with other sessions, by name."""
    batch: str | None = None
    """The stream of the batch that this session is a task of."""
    worktree: bool = False
    worktree_files: tuple[str, ...] = ()
    """Patterns of ignored files that the worktree gets too."""
    check: str | None = None
    """A command that must succeed for the task to count as done."""
    timeout: float | None = None
    requests_per_minute: float | None = None
    share: int = 1
    """How many sessions may share this one's actor."""
    source: str | None = None
    """`format:id` of the transcript that this session was imported from."""
    sandbox: bool | None = None
    """None: as the agent file says."""
    tree: str | None = None
    """The user's turn that this session descends from, by which such sessions are counted."""
    owner: str | None = None
    """The network token that started this session, or the top of its tree."""


class SessionStarted(Record):
    setup: Setup


class SessionChanged(Record):
    """Only the fields that are given change."""

    title: str | None = None
    cwd: str | None = None
    team: Team | None = None
    agent: str | None = None
    yolo: bool | None = None
    choice: int | None = None
    """Which of the agent's models to use: 0, or a fallback."""
    worktree: bool = False
    """`cwd` is the worktree that the session was to get."""
    choices: tuple[Choice, ...] | None = None
    """The agent's models from now on."""
    goes_on: bool = False
    """The last agent had answered, and `agent` carries the turn on."""


class CapChanged(Record):
    pot: str
    budget: Budget


class PromptFrozen(Record):
    prompt: Prompt
    summariser: ModelFacts
    threshold: float
    warnings: tuple[str, ...] = ()


class MessageAdded(Record):
    message: Message
    starts_turn: bool = False
    yolo: bool = False
    """Tools run unasked until the turn ends or the next message comes."""


class MessageVetted(Record):
    """The agent's hooks have seen a message of the user's."""

    message: str
    passed: bool


class BlobPart(Record):
    blob: str
    base64: bool = False


class Quote(Record):
    """One of the texts in event `seq` of this session. `quotes.py` says which, and how it is spelled."""

    seq: int
    text: int = 0


Part = bytes | BlobPart | Quote


class RequestSent(Record):
    """The body is the first `prefix` bytes of request `base`, then `parts`."""

    number: int
    model: str
    sha256: str
    parts: tuple[Part, ...]
    base: int | None = None
    prefix: int = 0
    job: str | None = None
    """The summary that is asked for, or None for a step of the turn."""
    label: str = ""
    ahead: bool = False
    """The summary is for a later compaction, and the turn goes on meanwhile."""


class ReplyReceived(Record):
    request: int
    reply: Reply
    stop: Stop
    usage: Usage | None = None
    cost: float | None = None
    warning: str = ""
    ongoing: bool = False
    """An external agent has more to say, so the request stays open."""


class ExternalOpened(Record):
    """An external agent made a session of its own, which knows nothing yet."""

    session: str
    note: str = ""


class ExternalMeasured(Record):
    """An external agent's gauge, and the USD that its session has cost in all."""

    used: int
    size: int
    spent: float | None = None


class SummaryReceived(Record):
    request: int
    text: str
    usage: Usage | None = None
    cost: float | None = None
    problem: str = ""
    """Why the summary cannot be used."""


class RequestFailed(Record):
    request: int
    failure: Failure
    cost: float | None = None
    retry_in: float | None = None
    ahead: bool = False
    """Nothing was waiting for it."""


class ApprovalRequested(Record):
    call: str
    reason: str
    arguments: str | None = None
    """What a hook put in place of the model's arguments."""
    question: bool = False
    """The tool wants an answer from the user, not leave to run."""
    rule: str | None = None
    """What an answer of "always" would allow."""
    diff: str | None = None
    host: str | None = None
    """The call is running, confined, and waits to reach this `host:port`."""
    leaves_sandbox: bool = False
    """The command asks to run outside the sandbox."""


class Answerer(Record):
    """Where an answer came from: a network token, or else a process on the machine that took it."""

    via: str = ""
    """The front end, by its own account."""
    token: str | None = None
    uid: int | None = None
    pid: int | None = None
    terminal: str | None = None


class ApprovalAnswered(Record):
    call: str
    approved: bool
    text: str = ""
    by: Answerer | None = None


class RuleAdded(Record):
    """The user lets this session's calls run unasked where they come to exactly this rule."""

    rule: str


class RuleRevoked(Record):
    rule: str


class ToolStarted(Record):
    call: str
    arguments: str | None = None
    waits_for: tuple[str, ...] = ()
    """Children whose reports will be this call's result."""


class ToolFinished(Record):
    result: Result
    add_tools: tuple[str, ...] = ()
    lost: bool = False
    """The process died while the tool ran."""


class ProgramCalled(Record):
    """A user's program is to run one of its own tools or, with no `call`, to check the final reply."""

    call: str = ""
    arguments: str | None = None
    program: str = ""
    """The one copy of the program that may do it. Empty: it is offered to all."""


class OutputChecked(Record):
    problems: str = ""
    """How the final reply fails the agent's `structured_output`."""


class NoteWritten(Record):
    note: Note


class ChildStarted(Record):
    child: str
    agent: str
    task: str
    link: Link


class ChildFinished(Record):
    child: str
    outcome: Outcome
    report: str


class CompactionStarted(Record):
    reason: str
    automatic: bool = False
    use_model: bool = True
    instructions: str = ""
    budget: int | None = None


class CompactionPlanned(Record):
    plan: CompactionPlan
    prepared: bool = False
    """It takes over the summaries that were asked for ahead."""


class PreparationStarted(Record):
    """The summaries of this plan are asked for while the turn goes on."""

    plan: CompactionPlan


class PreparationDropped(Record):
    """They will not be used. Calls that are still open are answered and paid for all the same."""

    reason: str


class CompactionFailed(Record):
    reason: str
    kind: Literal["failed", "vetoed", "stuck", "paused"] = "failed"
    """`stuck`: nothing can shrink. `paused`: it can succeed once a key or more budget is there."""
    remedy: Remedy | None = None


class ContextRewritten(Record):
    rewrite: Rewrite
    key: str | None = None
    """Set when the rewrite happened in an imported transcript."""
    source: str = ""
    """`format:id` of that transcript."""


class RewriteUndone(Record):
    seq: int


class ContextAdopted(Record):
    """Another session's view at event `at` is appended by reference, less what is already here."""

    move: Move
    source: str
    at: int
    cleaning: Rewrite | None = None
    fitting: Rewrite | None = None
    foreign: bool = False
    """At that event the source was still on another machine, so its prompts are history here."""
    tokens_before: int = 0
    tokens_after: int = 0


class ItemImported(Record):
    key: str
    item: Item
    parts: tuple[str, ...] = ()
    """Further keys that this item stands for."""
    source: str = ""
    """`format:id` of the transcript."""
    continues: str | None = None
    """The key of the reply that this one is the rest of."""
    live: bool = True
    said_at: float | None = None
    model: str | None = None
    usage: Usage | None = None
    thinking: str = ""
    """It is only shown."""


class CostImported(Record):
    """What the transcript's conversation has cost in all, in USD. None: it does not say."""

    source: str
    cost: float | None


class ContextExported(Record):
    """The view was written as another tool's session. Importing that file skips `keys`."""

    source: str
    path: str
    keys: tuple[str, ...] = ()


class SessionRestored(Record):
    """The events before this one came in a bundle. Nothing that they allowed or began holds here."""

    cwd: str
    parent: str | None = None


class CheckpointTaken(Record):
    """The directory as it was before these calls, or before an external agent went to work."""

    directory: str
    commit: str
    calls: tuple[str, ...] = ()
    named: tuple[str, ...] = ()
    """The paths that file tools name."""
    exact: bool = False
    """The calls write nothing else."""
    outside: tuple[str, ...] = ()
    """The paths that file tools name, and that no checkpoint can hold."""
    problem: str = ""
    sealed: bool = False
    """The calls are confined, so they cannot move a file in from outside."""
    background: bool = False
    """It is the checkpoint that ended an earlier step, whose jobs went on."""
    format: int = 2
    """Of the commit. From 3 on it has ignored files and git's own, and says what it left out."""


class FilesChanged(Record):
    """What differs from the last checkpoint. Its lists may be cut short."""

    commit: str = ""
    changes: str | None = None
    """The blob with every change."""
    paths: tuple[str, ...] = ()
    count: int = 0
    uncovered: tuple[str, ...] = ()
    problem: str = ""
    watched: bool = False
    """What changes from `commit` on may be the session's work too, since its jobs go on."""


class RewindStarted(Record):
    to: int
    conversation: bool = True
    steps: tuple[str, ...] = ()
    """The steps to take back, which may be sub-agents'."""
    changes: tuple[str, ...] = ()
    """Their blobs, oldest first."""
    kept: tuple[str, ...] = ()
    """Files that keep changes which the conversation forgets."""
    force: bool = False
    undoes: int | None = None


class RewindPlanned(Record):
    changes: str
    collisions: tuple[str, ...] = ()
    missed: str | None = None
    """The blob with every path that will not be as it was, and why."""
    kept: tuple[str, ...] = ()
    """The first of those."""


class RewindFailed(Record):
    reason: str
    collisions: tuple[str, ...] = ()


class Rewound(Record):
    to: int
    conversation: bool = True
    undo: bool = False
    paths: tuple[str, ...] = ()
    count: int = 0
    left: tuple[str, ...] = ()


class TurnPaused(Record):
    need: Need
    reason: str


class TurnResumed(Record):
    pass


class TurnClosing(Record):
    """The turn is over, but for its patch and its last hooks."""

    outcome: Outcome
    reason: str = ""
    remedy: Remedy | None = None
    hooks: bool = False
    """The hooks start now. They are not run again after a crash."""


class TurnEnded(Record):
    outcome: Outcome
    reason: str = ""
    patch: str | None = None
    """The blob with what the session changed in its worktree."""
    remedy: Remedy | None = None
    typed: bool = False
    """The final reply holds JSON that fits the agent's `structured_output`."""


Event = (
    SessionStarted
    | SessionChanged
    | CapChanged
    | PromptFrozen
    | MessageAdded
    | MessageVetted
    | RequestSent
    | ReplyReceived
    | ExternalOpened
    | ExternalMeasured
    | SummaryReceived
    | RequestFailed
    | ApprovalRequested
    | ApprovalAnswered
    | RuleAdded
    | RuleRevoked
    | ToolStarted
    | ToolFinished
    | ProgramCalled
    | OutputChecked
    | NoteWritten
    | ChildStarted
    | ChildFinished
    | CompactionStarted
    | CompactionPlanned
    | CompactionFailed
    | PreparationStarted
    | PreparationDropped
    | ContextRewritten
    | RewriteUndone
    | ContextAdopted
    | ItemImported
    | CostImported
    | ContextExported
    | SessionRestored
    | CheckpointTaken
    | FilesChanged
    | RewindStarted
    | RewindPlanned
    | RewindFailed
    | Rewound
    | TurnPaused
    | TurnResumed
    | TurnClosing
    | TurnEnded
)


def _add_leaves_sandbox(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 1 of `approval_requested` showed this only by its reason, which was always this sentence."""
    leaves = fields["reason"] == "This command asks to run OUTSIDE the sandbox, with all your rights."
    return fields | {"leaves_sandbox": leaves and not fields.get("question")}


EVENTS = Catalogue[Event](
    {
        # Version 2 may quote. By its number, an earlier release knows that it is new and not damaged.
        "request_sent": [lambda fields: fields],
        "approval_requested": [_add_leaves_sandbox],
    },
    session_started=SessionStarted,
    session_changed=SessionChanged,
    cap_changed=CapChanged,
    prompt_frozen=PromptFrozen,
    message_added=MessageAdded,
    message_vetted=MessageVetted,
    request_sent=RequestSent,
    reply_received=ReplyReceived,
    external_opened=ExternalOpened,
    external_measured=ExternalMeasured,
    summary_received=SummaryReceived,
    request_failed=RequestFailed,
    approval_requested=ApprovalRequested,
    approval_answered=ApprovalAnswered,
    rule_added=RuleAdded,
    rule_revoked=RuleRevoked,
    tool_started=ToolStarted,
    tool_finished=ToolFinished,
    program_called=ProgramCalled,
    output_checked=OutputChecked,
    note_written=NoteWritten,
    child_started=ChildStarted,
    child_finished=ChildFinished,
    compaction_started=CompactionStarted,
    compaction_planned=CompactionPlanned,
    compaction_failed=CompactionFailed,
    preparation_started=PreparationStarted,
    preparation_dropped=PreparationDropped,
    context_rewritten=ContextRewritten,
    rewrite_undone=RewriteUndone,
    context_adopted=ContextAdopted,
    item_imported=ItemImported,
    cost_imported=CostImported,
    context_exported=ContextExported,
    session_restored=SessionRestored,
    checkpoint_taken=CheckpointTaken,
    files_changed=FilesChanged,
    rewind_started=RewindStarted,
    rewind_planned=RewindPlanned,
    rewind_failed=RewindFailed,
    rewound=Rewound,
    turn_paused=TurnPaused,
    turn_resumed=TurnResumed,
    turn_closing=TurnClosing,
    turn_ended=TurnEnded,
)
