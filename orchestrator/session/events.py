"""This module defines a session's events. They are the stored format: add to them, but never change them."""

from typing import Any, Literal

from orchestrator.context.compaction.records import CompactionPlan
from orchestrator.context.view import Rewrite
from orchestrator.model.answers import Failure, Stop
from orchestrator.model.binding import Binding
from orchestrator.model.changes import Overwritten
from orchestrator.model.errors import Remedy
from orchestrator.model.fingerprint import Fingerprint
from orchestrator.model.firing import Firing
from orchestrator.model.items import Item, Message, ModelFacts, Prompt, Reply, ToolResult, Usage
from orchestrator.model.record import Catalogue, Record
from orchestrator.model.statuses import Need, TurnOutcome
from orchestrator.model.team import Budget, Choice, Permissions, Team
from orchestrator.model.tools import Note, RunsIn
from orchestrator.model.trial import Change, Trial
from orchestrator.model.work import Work

ChildLink = Literal["transfer", "background", "spawn"]
MoveKind = Literal["fork", "merge", "transfer"]


class Setup(Record):
    """A session's initial settings."""

    title: str
    cwd: str
    team: Team | None = None
    """None in an imported session that has no agent yet."""
    agent: str = ""
    name: str = ""
    """What tells a sub-agent from its parent's others."""
    yolo: bool = False
    plan_mode: bool = False
    """The agent may only read."""
    parent: str | None = None
    root: str | None = None
    depth: int = 0
    rules: tuple[Permissions, ...] = ()
    """The permission rules inherited from parent sessions."""
    pots: dict[str, Budget] = {}
    """The budgets shared with other sessions, by name."""
    batch: str | None = None
    """The stream of the batch that this session is a task of."""
    worktree: bool = False
    worktree_files: tuple[str, ...] = ()
    """Patterns of ignored files to copy into the worktree."""
    check: str | None = None
    """A command that must succeed for the task to count as done."""
    tries: int = 0
    """How often in a turn the output of a check that failed goes back to the agent."""
    timeout: float | None = None
    requests_per_minute: float | None = None
    share: int = 1
    """How many sessions the user asked to have in this one's actor. With 1, the engine decides."""
    source: str | None = None
    """`format:id` of the transcript that this session was imported from."""
    sandbox: bool | None = None
    """None leaves it to the agent file."""
    tree: str | None = None
    """The user's turn that this sub-agent descends from. Sub-agents are limited per such turn."""
    owner: str | None = None
    """The network token that started this session or its root."""
    fingerprint: Fingerprint | None = None
    """Of the keys that the session runs with. Earlier releases stored none."""
    labels: dict[str, str] = {}
    quoted_title: bool = False
    """It has labels, and its title is the start of its prompt, which its user or a model wrote."""
    trial: Trial | None = None


class SessionStarted(Record):
    setup: Setup
    salt: str = ""
    """Goes into its calls' keys, since a session in another store may have the same id."""


class SessionChanged(Record):
    """Only the fields that are given change."""

    title: str | None = None
    cwd: str | None = None
    team: Team | None = None
    agent: str | None = None
    yolo: bool | None = None
    plan_mode: bool | None = None
    choice: int | None = None
    """Which of the agent's models to use: 0, or a fallback."""
    worktree: bool = False
    """`cwd` is the session's new worktree."""
    choices: tuple[Choice, ...] | None = None
    """The agent's models from now on."""
    goes_on: bool = False
    """The previous agent has answered, and `agent` continues the turn."""
    labels: dict[str, str] | None = None
    """All its labels from now on. They include those that it had."""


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
    """Tools run without approval until the turn ends or the next message comes."""
    fingerprint: Fingerprint | None = None
    binding: Binding | None = None
    """Without one, a message that joins a turn leaves the turn's as it is."""
    late_for: int | None = None
    """It tells the late result of the call that this `ProgramCalled` event gave to a program."""
    traceparent: str | None = None
    """The sender's span, as a W3C header."""
    firing: Firing | None = None
    """A schedule sent it. The cap holds until the turn ends or the next message comes."""
    replayed: bool = False
    """It is the next of the trial's `later` messages."""


class MessageVetted(Record):
    """The agent's hooks have checked a user message."""

    message: str
    passed: bool


class BlobPart(Record):
    blob: str
    base64: bool = False


class Quote(Record):
    """A reference to a text in event `seq` of this session. `quotes.py` defines the numbering."""

    seq: int
    text: int = 0


RequestPart = bytes | BlobPart | Quote


class RequestSent(Record):
    """The body is the first `prefix` bytes of request `base`, then `parts`."""

    number: int
    model: str
    sha256: str
    parts: tuple[RequestPart, ...]
    base: int | None = None
    prefix: int = 0
    job: str | None = None
    """The key of the requested summary, or None for a step of the turn."""
    label: str = ""
    ahead: bool = False
    """It is a background summary for a later compaction."""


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
    """An external agent opened a new, empty session of its own."""

    session: str
    note: str = ""


class ExternalMeasured(Record):
    """An external agent's context usage, and its session's total cost in USD."""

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
    """It was a background summary."""


class ApprovalRequested(Record):
    call: str
    reason: str
    arguments: str | None = None
    """What a hook put in place of the model's arguments."""
    question: bool = False
    """The agent asks the user a question, and not for permission."""
    rule: str | None = None
    """What an answer of "always" would allow."""
    diff: str | None = None
    host: str | None = None
    """The call is running in the sandbox, and waits to reach this `host:port`."""
    leaves_sandbox: bool = False
    """The command asks to run outside the sandbox."""
    runs_in: RunsIn | None = None
    again: bool = False
    """The tool refused the arguments that came with the last approval. The request keeps its id."""


class Answerer(Record):
    """Identifies who answered an approval: a network token, or else a local process."""

    via: str = ""
    """The front end, as it names itself."""
    token: str | None = None
    uid: int | None = None
    pid: int | None = None
    terminal: str | None = None


class ApprovalAnswered(Record):
    call: str
    approved: bool
    text: str = ""
    by: Answerer | None = None
    arguments: str | None = None
    """What the approver put in place of the model's arguments."""


class RuleAdded(Record):
    """The user allowed this session's calls that match exactly this rule to run without approval."""

    rule: str


class RuleRevoked(Record):
    rule: str


class ToolStarted(Record):
    call: str
    arguments: str | None = None
    waits_for: tuple[str, ...] = ()
    """Children whose reports will be this call's result."""


class ToolDeclined(Record):
    """The task of a remote tool did not run the call, which may therefore start again."""

    call: str
    approved: bool = False
    """The tool asked for approval, and a rule, a hook or yolo gave it."""


class ToolFinished(Record):
    result: ToolResult
    add_tools: tuple[str, ...] = ()
    lost: bool = False
    """The process died while the tool ran."""
    abandoned: bool = False
    """A program may still be running the call."""


class ProgramCalled(Record):
    """The user's program is asked to run a Python tool or, with no `call`, to validate the final reply."""

    call: str = ""
    arguments: str | None = None
    program: str = ""
    """The copy of the program that has the call. Empty while it is offered."""
    reserved: str = ""
    """The one program that it is offered to. Empty if it is offered to all."""
    declined: bool = False
    """The program that had it did not start it."""
    approved: bool = False
    """The tool asked for approval, and a rule, a hook or yolo gave it."""


class CallDelayed(Record):
    """The program that has the call has not begun it, and will not until an event with `over` is stored."""

    call: str
    over: bool = False


class TurnRebound(Record):
    """Another call of a program has taken the turn, on purpose."""

    binding: Binding


class CallsOutdated(Record):
    """An upgrade changed the tools of these open calls. Each id has a sentence on what changed."""

    calls: dict[str, str]
    """The empty id stands for the check of the final reply."""


class OutputChecked(Record):
    problems: str = ""
    """How the final reply fails the agent's `structured_output`."""
    completed: str = ""
    """The reply's JSON with the defaults that its program made, if it made any."""


class NoteWritten(Record):
    note: Note


class ChildStarted(Record):
    child: str
    agent: str
    task: str
    link: ChildLink
    name: str = ""
    worktree: bool = False

    @property
    def called(self) -> str:
        return self.name or self.agent


class ChildFinished(Record):
    child: str
    outcome: TurnOutcome
    report: str


class MapStarted(Record):
    """The call waits for a batch that the session owns."""

    call: str
    batch: str
    items: str
    """The blob that lists each item with its task's id, in order."""
    count: int
    reused: int = 0
    arguments: str | None = None


class MapFinished(Record):
    """The batch has ended, so the call can collect its results."""

    call: str


class WaitStarted(Record):
    """A call of `wait_for` is open until the first of these."""

    call: str
    until: float
    signal: str = ""
    job: str = ""
    child: str = ""


WaitCause = Literal["time", "signal", "job", "child", "message"]


class WaitEnded(Record):
    """A wait that a signal ends consumes the oldest signal of that name."""

    call: str
    by: WaitCause


class SignalReceived(Record):
    """The session keeps a signal until a wait takes it."""

    name: str
    payload: str = ""


class ScheduleCreated(Record):
    """The agent has made a schedule that writes to this session."""

    name: str


class ScheduleForgotten(Record):
    """One of the agent's schedules has ended."""

    name: str


class CompactionStarted(Record):
    reason: str
    automatic: bool = False
    use_model: bool = True
    instructions: str = ""
    budget: int | None = None
    fingerprint: Fingerprint | None = None


class CompactionPlanned(Record):
    plan: CompactionPlan
    prepared: bool = False
    """The compaction takes over the background summaries."""
    resumed: bool = False
    """Whether it takes over the summaries of a compaction that was paused."""


class PreparationStarted(Record):
    """Summaries for this plan are requested in the background, while the turn continues."""

    plan: CompactionPlan


class PreparationDropped(Record):
    """The background summaries are discarded. Requests in flight are still recorded and charged."""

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
    """Another session's view at event `at` is appended by reference, except for entries already here."""

    move: MoveKind
    source: str
    at: int
    cleaning: Rewrite | None = None
    fitting: Rewrite | None = None
    foreign: bool = False
    """At that event the source was on another machine, so its prompts lack the user's authority."""
    tokens_before: int = 0
    tokens_after: int = 0


class ContextChanged(Record):
    """A trial alters what it has just adopted from `source`."""

    source: str
    change: Change


class TurnContinued(Record):
    """A fork takes up the turn that was open in its source, with no new message."""

    replies: int = 0
    fingerprint: Fingerprint | None = None
    binding: Binding | None = None


class TrialCut(Record):
    """The trial cannot go on as the real run would, so it is not graded."""

    reason: str


class ItemImported(Record):
    key: str
    item: Item
    parts: tuple[str, ...] = ()
    """Further keys that this item stands for."""
    source: str = ""
    """`format:id` of the transcript."""
    continues: str | None = None
    """The key of the reply that this one continues."""
    live: bool = True
    said_at: float | None = None
    model: str | None = None
    usage: Usage | None = None
    thinking: str = ""
    """It is displayed, but never sent to a model."""


class CostImported(Record):
    """The imported conversation's total cost in USD, or None if the transcript does not say."""

    source: str
    cost: float | None


class ContextExported(Record):
    """The view was written as another tool's session. Importing that file skips `keys`."""

    source: str
    path: str
    keys: tuple[str, ...] = ()


class SessionRestored(Record):
    """The earlier events came from a bundle. Their permissions and unfinished work do not apply here."""

    cwd: str
    parent: str | None = None


class CheckpointTaken(Record):
    """The directory was recorded before these calls, or before an external agent's run."""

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
    """The calls are sandboxed, so they cannot move a file in from outside."""
    background: bool = False
    """It reuses the checkpoint that ended an earlier step, whose background jobs kept running."""
    format: int = 2
    """The commit's format. From 3 on it includes ignored files and git's own, and lists what it omits."""


class FilesChanged(Record):
    """The changes since the last checkpoint. The lists may be truncated."""

    commit: str = ""
    changes: str | None = None
    """The blob with every change."""
    paths: tuple[str, ...] = ()
    count: int = 0
    uncovered: tuple[str, ...] = ()
    problem: str = ""
    watched: bool = False
    """Background jobs are still running, so later changes may be the session's too."""
    overwritten: tuple[Overwritten, ...] = ()


class RewindStarted(Record):
    to: int
    conversation: bool = True
    steps: tuple[str, ...] = ()
    """The steps to undo, including those of sub-agents."""
    changes: tuple[str, ...] = ()
    """Their blobs, oldest first."""
    kept: tuple[str, ...] = ()
    """Files that keep their changes although the conversation is rewound."""
    force: bool = False
    undoes: int | None = None
    keeps_pins: bool = False


class RewindPlanned(Record):
    changes: str
    collisions: tuple[str, ...] = ()
    missed: str | None = None
    """The blob that lists every path that will not be restored, with the reason."""
    kept: tuple[str, ...] = ()
    """The first few of those paths."""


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


class CheckRan(Record):
    passed: bool
    work: Work | None = None
    """In a worktree, what it ran on."""
    again: bool = False
    """It failed, and the turn goes on."""


class WorkMerged(Record):
    """The agent took a sub-agent's work into its own directory."""

    child: str
    work: Work


class WorkReviewed(Record):
    """The user's verdict on the work in the worktree. It holds until the next turn ends."""

    verdict: Literal["accepted", "rejected"]


class LandingStarted(Record):
    """The work in the worktree is to go into the directory that it came from."""

    branch: str = ""
    """A commit is made there, and the working tree stays as it is."""
    checks: tuple[str, ...] = ()
    resolve: bool = False
    """What cannot land goes back to the agent."""
    again: bool = False
    """It has landed there before, and has since been taken out."""
    undo: bool = False


class WorkSetAside(Record):
    """The worktree is about to hold the merged result in place of this work."""

    work: Work


class LandingPlanned(Record):
    work: Work
    changes: str | None = None
    """The blob with every change to the working tree."""
    old: str = ""
    new: str = ""
    """The branch's commit before and after. Empty where there is no such branch."""


class LandingEnded(Record):
    outcome: Literal["landed", "held", "sent_back", "undone"]
    reason: str = ""
    work: Work | None = None
    """The work as the worktree holds it now. If it was sent back, that is on the new base."""
    mendable: bool = False
    """The agent could mend what holds it."""


class TurnPaused(Record):
    need: Need
    reason: str
    own_keys: bool = False
    """No environment at hand fits the session's fingerprint. Such a pause can come between safe points."""


class TurnResumed(Record):
    fingerprint: Fingerprint | None = None


class TurnClosing(Record):
    """The turn is over, except for its patch and its last hooks."""

    outcome: TurnOutcome
    reason: str = ""
    remedy: Remedy | None = None
    hooks: bool = False
    """The hooks start now. They are not run again after a crash."""


class TurnEnded(Record):
    outcome: TurnOutcome
    reason: str = ""
    patch: str | None = None
    """The blob with what the session changed in its worktree."""
    remedy: Remedy | None = None
    typed: bool = False
    """The final reply holds JSON that fits the agent's `structured_output`."""
    completed: str = ""
    """That JSON with the defaults that its program made, if it made any."""
    agent: str = ""
    work: Work | None = None
    tries: int = 0
    """How often the check ran."""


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
    | ToolDeclined
    | ToolFinished
    | ProgramCalled
    | CallDelayed
    | TurnRebound
    | CallsOutdated
    | OutputChecked
    | NoteWritten
    | ChildStarted
    | ChildFinished
    | MapStarted
    | MapFinished
    | WaitStarted
    | WaitEnded
    | SignalReceived
    | ScheduleCreated
    | ScheduleForgotten
    | CompactionStarted
    | CompactionPlanned
    | CompactionFailed
    | PreparationStarted
    | PreparationDropped
    | ContextRewritten
    | RewriteUndone
    | ContextAdopted
    | ContextChanged
    | TurnContinued
    | TrialCut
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
    | CheckRan
    | WorkMerged
    | WorkReviewed
    | LandingStarted
    | WorkSetAside
    | LandingPlanned
    | LandingEnded
    | TurnPaused
    | TurnResumed
    | TurnClosing
    | TurnEnded
)


def fingerprint_in(event: Event) -> Fingerprint | None:
    """Returns the fingerprint of the keys that the session runs with from this event on, if they change."""
    if isinstance(event, SessionStarted):
        return event.setup.fingerprint
    gives_keys = MessageAdded | TurnResumed | TurnContinued | CompactionStarted
    return event.fingerprint if isinstance(event, gives_keys) else None


def _add_leaves_sandbox(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 1 of `approval_requested` showed this only by its reason, which was always this sentence."""
    leaves = fields["reason"] == "This command asks to run OUTSIDE the sandbox, with all your rights."
    return fields | {"leaves_sandbox": leaves and not fields.get("question")}


EVENTS = Catalogue[Event](
    Event,
    {
        # Version 2 may contain quotes. The number tells older releases that it is newer, not damaged.
        "request_sent": [lambda fields: fields],
        "approval_requested": [_add_leaves_sandbox],
    },
)
