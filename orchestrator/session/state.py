"""This module defines `State`, a session as computed from its events. Only `evolve` changes it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Literal, NamedTuple

from orchestrator.context.compaction.outcomes import without_abandoned
from orchestrator.context.compaction.records import CompactionPlan
from orchestrator.context.tokens import BYTES, Tokenizer
from orchestrator.context.view import Context, Replacement, TokenCount
from orchestrator.model.answers import Stop
from orchestrator.model.binding import Binding
from orchestrator.model.firing import Firing
from orchestrator.model.items import Call, Entry, Message, ModelFacts, Ref
from orchestrator.model.statuses import Status
from orchestrator.model.team import DEFAULT_THRESHOLD, AgentConfig, Budget, Choice, Permissions
from orchestrator.model.tools import Note
from orchestrator.session import events as e
from orchestrator.session.files_state import Files, UndoPoint
from orchestrator.session.work_state import WorkState

SHORT_WAIT = 60
"""A caller sits out a wait of up to this many seconds."""
SHORT_BACKOFF = 5
"""A session keeps its actor through a backoff of up to this many seconds."""


class OpenRequest(NamedTuple):
    """A model call, with the view that it was made from: the first `length` of `entries`."""

    number: int
    model: str
    sha256: str
    job: str | None
    at: float
    entries: Sequence[Entry]
    length: int


class Assignment(NamedTuple):
    """A tool call or an output check that the user's program has to answer."""

    program: str
    """The copy of the program that has it. Empty while it is offered."""
    reserved: str
    """The one program that it is offered to. Empty if it is offered to all."""
    seqs: tuple[int, ...]
    """Its `ProgramCalled` events, which `Take` and `Return` name."""
    tries: tuple[int, ...]
    """Those of them under which a program may have run it."""
    delay: Literal["none", "open", "over"] = "none"
    """While it is open, the program is known not to have begun the call."""

    @property
    def seq(self) -> int:
        return self.seqs[-1]


@dataclass(slots=True)
class OpenCall:
    """A tool call that has no result yet."""

    call: Call
    stage: Literal["new", "asked", "approved", "offered", "running", "waiting"] = "new"
    """`offered`: no copy of the user's program has taken it. `waiting`: for sub-agents, a map or `wait`."""
    asked: tuple[int, e.ApprovalRequested] | None = None
    since: float = 0
    first_start: int = 0
    """Its first `ToolStarted` event."""
    waits_for: tuple[str, ...] = ()
    map: e.MapStarted | None = None
    wait: e.WaitStarted | None = None
    hosts: tuple[str, ...] = ()
    """The hosts that the user has allowed this call to reach."""
    assignment: Assignment | None = None
    """Set for a call to a Python tool."""
    handed_back: Assignment | None = None
    """The assignment before the program asked for approval. The next one continues it, with the same key."""
    approved: bool = False
    replaced: str | None = None
    """The arguments that were asked about, if whoever approved the call gave others."""
    outdated: str = ""
    """How an upgrade has changed its tool, until someone has been asked about that."""

    def new_arguments(self, call: Call) -> str | None:
        """Returns the arguments of `call` if a hook has changed them."""
        return None if call.arguments == self.call.arguments else call.arguments

    @property
    def held(self) -> bool:
        """Whether the call started, and then needed permission to reach a host."""
        return self.asked is not None and self.asked[1].host is not None


@dataclass(slots=True)
class Turn:
    worked_before: float
    began: int = 0
    yolo: bool = False
    firing: Firing | None = None
    """The firing whose cap is in force."""
    woken: bool = False
    """A message has ended its wait, and is yet to be delivered."""
    replies: int = 0
    final: Stop | None = None
    """The stop reason of the turn's final reply, once that has come."""
    paused: e.TurnPaused | None = None
    output_check: Assignment | None = None
    """Set while the user's program validates the final reply."""
    checked: e.OutputChecked | None = None
    """The result of validating the latest final reply."""
    invalid_replies: int = 0
    checks: int = 0
    """How often the check has run."""
    closing: e.TurnClosing | None = None
    failures: Counter[str] = field(default_factory=Counter)
    """Counts failures by kind since the last reply."""
    last_calls: tuple[tuple[str, str], ...] = ()
    repeats: int = 0
    results: set[tuple[str, str, str]] = field(default_factory=set)
    """Every tool name, arguments and result seen in this turn."""
    stalls: dict[tuple[str, str, str], set[int]] = field(default_factory=dict)
    """For each failed result, the replies that have got it since the last new result."""
    compacted: bool = False
    """An automatic compaction has ended, successfully or not, since the last reply."""
    stuck: str = ""
    """Why automatic compaction could not help."""
    denied_hosts: dict[str, str] = field(default_factory=dict)
    """The hosts that the user denied, with the reasons."""
    cut: str = ""
    """Why a trial cannot go on."""


@dataclass(slots=True)
class Compaction:
    started: e.CompactionStarted
    plan: CompactionPlan | None = None
    plans: int = 0
    window: int | None = None
    """The summariser's context window, as known when the plan was made."""
    summaries: dict[str, str] = field(default_factory=dict)
    attempts: Counter[str] = field(default_factory=Counter)
    """Failed attempts, by job."""
    last_failures: dict[str, e.SummaryReceived | e.RequestFailed] = field(default_factory=dict)
    """The latest failure of each job that has no summary yet."""


@dataclass(slots=True)
class Preparation:
    """Summaries that are written in the background, before the context reaches its trigger."""

    work: Compaction
    covered: list[Ref]
    """The entries being summarised: the start of the view, without the pins."""
    asked: set[int] = field(default_factory=set)
    """Its requests that have no outcome yet."""
    retry_at: float = 0


@dataclass(slots=True)
class External:
    """An external agent's own session."""

    session: str
    basis: tuple[object, ...]
    told: set[Ref] = field(default_factory=set)
    instruction: str = ""
    answered: int = 0
    """The last request that is known to have reached it."""
    cut_off: bool = False
    spent: float = 0
    granted: set[str] = field(default_factory=set)
    """Calls that the user approved after the process that asked had gone. Each may run once."""


@dataclass(slots=True)
class Conversation:
    """The whole `history`, and the `view` of it that the model still sees."""

    view: list[Entry] = field(default_factory=list)
    history: list[Entry] = field(default_factory=list)
    undo_points: list[UndoPoint] = field(default_factory=list)
    unpinned: set[Ref] = field(default_factory=set)
    abandoned: set[Ref] = field(default_factory=set)
    """The entries on branches that an imported transcript had left."""
    vetted: set[Ref] = field(default_factory=set)
    aside: dict[Ref, tuple[Replacement, ...]] = field(default_factory=dict)
    """The replacements for items that a provider refused, by the event that replaced them."""
    notes: list[Note] = field(default_factory=list)
    reply: str = ""
    reply_seq: int = 0
    lineage: int = 0
    """How many forks, merges and transfers deep its history goes."""


@dataclass(slots=True)
class Imports:
    """Tracks what was imported from other tools' transcripts."""

    keys: dict[tuple[str, str], Ref] = field(default_factory=dict)
    """The items already imported, by transcript and key."""
    brought_by: dict[Ref, str] = field(default_factory=dict)
    """The transcript that each imported entry came from."""
    grown: dict[Ref, list[Ref]] = field(default_factory=dict)
    """For a reply that was imported before it was complete, the entries with the rest of it."""


@dataclass(slots=True)
class Prompting:
    """The current model and prompt, and the token counts that its server reported."""

    frozen: e.PromptFrozen | None = None
    stale: bool = True
    """The prompt must be frozen again before the next request."""
    added_tools: tuple[str, ...] = ()
    choice: int = 0
    choice_since: float = 0
    choice_seq: int = 0
    learned_windows: dict[str, int] = field(default_factory=dict)
    corrections: dict[str, dict[str, str | int | None]] = field(default_factory=dict)
    """For each model, the settings that replace those that its server rejected."""
    reading: TokenCount | None = None


@dataclass(slots=True)
class Requests:
    sent: int = 0
    open: dict[int, OpenRequest] = field(default_factory=dict)
    ahead: dict[int, OpenRequest] = field(default_factory=dict)
    """Background summary requests. They do not keep the session from a safe point."""
    last_step: OpenRequest | None = None
    retry: e.RequestFailed | None = None
    """The failure that asks for the longest wait before the next request."""
    retry_at: float = 0
    """When that wait ends, if it is so long that the session rests meanwhile."""

    def unanswered(self, number: int) -> OpenRequest | None:
        return self.open.get(number) or self.ahead.get(number)


@dataclass(slots=True)
class Family:
    children: dict[str, e.ChildStarted] = field(default_factory=dict)
    reports: dict[str, e.ChildFinished] = field(default_factory=dict)
    inherited: dict[str, e.ChildStarted] = field(default_factory=dict)
    """The finished workers of the session that this is a fork of. It may merge their work."""
    owes_report: bool = False
    """The parent or the batch still waits for the result of the first turn."""

    @property
    def unreported(self) -> list[str]:
        return [child for child in self.children if child not in self.reports]


@dataclass(slots=True)
class Spending:
    caps: dict[str, Budget] = field(default_factory=dict)
    """Limits that were changed since the start, by budget."""
    cost: float = 0
    unpriced: bool = False
    worked: float = 0
    """Seconds spent in model calls and tools."""
    worked_until: float = 0
    imported: dict[str, float | None] = field(default_factory=dict)
    """What other tools spent, by transcript."""

    @property
    def total(self) -> float | None:
        """Returns the total in USD, or None if any part is unknown."""
        known = not self.unpriced and None not in self.imported.values()
        return self.cost + sum(filter(None, self.imported.values())) if known else None


@dataclass(slots=True)
class State:
    id: str
    setup: e.Setup = field(default_factory=lambda: e.Setup(title="", cwd=""))
    """The settings, with every later change applied."""
    key_variables: tuple[str, ...] | None = None
    """The fingerprint's variables, unless the agent file or a model has changed since it was taken."""
    in_worktree: bool = False
    came_from: str = ""
    """The previous working directory."""
    salt: str = ""
    seq: int = 0
    safe_seq: int = 0
    """The last event after which the session was at a safe point."""
    output_seq: int = 0
    started: float = 0
    updated: float = 0

    conversation: Conversation = field(default_factory=Conversation)
    imports: Imports = field(default_factory=Imports)
    prompting: Prompting = field(default_factory=Prompting)
    requests: Requests = field(default_factory=Requests)
    family: Family = field(default_factory=Family)
    spending: Spending = field(default_factory=Spending)
    files: Files = field(default_factory=Files)
    work: WorkState = field(default_factory=WorkState)

    turn: Turn | None = None
    ended: e.TurnEnded | None = None
    calls: dict[str, OpenCall] = field(default_factory=dict)
    always: dict[str, int] = field(default_factory=dict)
    """The "always allow" rules, each with the event that added it."""
    compaction: Compaction | None = None
    preparation: Preparation | None = None
    paused_compaction: Compaction | None = None
    """One that stopped for a budget or a key. Its summaries are paid for, so the next one may take them."""
    external: External | None = None
    binding: Binding = field(default_factory=Binding)
    """The binding of the open turn, or else of the last one."""
    program_away: bool = False
    """The binding's program did not take the last call that was offered to it."""
    abandoned: dict[int, Call] = field(default_factory=dict)
    """Python calls that were closed without their result, by each `ProgramCalled` event that tried them."""
    signals: list[tuple[float, e.SignalReceived]] = field(default_factory=list)
    """The signals that no wait has taken, each with its time, oldest first."""
    firings: list[Firing] = field(default_factory=list)
    """The firings that the open turn works for."""
    schedules: list[str] = field(default_factory=list)
    """The names of the schedules that the agent made."""
    continued: int = 0
    """The event with which it took up its source's turn."""
    replayed: int = 0
    """How many of its trial's later messages it has had."""

    @property
    def view(self) -> list[Entry]:
        return self.conversation.view

    @property
    def history(self) -> list[Entry]:
        return self.conversation.history

    @property
    def to_brief(self) -> list[Entry]:
        """The history for a briefing, which must not bring back what was refused or rewound."""
        said = self.conversation
        aside = {each.ref: Entry(each.ref, each.item) for each in chain(*said.aside.values())}
        history = [aside.get(entry.ref, entry) for entry in self.history] if aside else self.history
        abandoned = said.abandoned and said.abandoned - {entry.ref for entry in self.view}
        return without_abandoned(history, abandoned) if abandoned else history

    @property
    def safe(self) -> bool:
        return not (self.requests.open or self.calls or self.compaction or self.changing_files)

    @property
    def changing_files(self) -> bool:
        """Whether a rewind or a landing is under way."""
        return bool(self.files.rewinding or self.work.landing)

    @property
    def merges_work(self) -> bool:
        """Whether it has, or may start, sub-agents that work in worktrees."""
        team = self.setup.team
        may_start = team and any(team.agents[name].worktree for name in self.agent.sub_agents)
        return bool(may_start) or any(it.worktree for it in self.family.children.values())

    @property
    def root(self) -> str:
        return self.setup.root or self.id

    @property
    def agent(self) -> AgentConfig:
        assert self.setup.team is not None, "Only a session with an agent starts turns."
        return self.setup.team.agents[self.setup.agent]

    @property
    def chosen(self) -> Choice:
        return self.agent.choices[self.prompting.choice]

    @property
    def yolo(self) -> bool:
        return self.setup.yolo or bool(self.turn and self.turn.yolo)

    @property
    def tree(self) -> str:
        """Returns the topic shared by all sub-agents that were started for one turn of the user's."""
        inherited = self.setup.tree if self.family.owes_report else None
        return inherited or f"tree:{self.id}:{self.turn.began if self.turn else 0}"

    @property
    def rules(self) -> tuple[Permissions, ...]:
        team = [self.setup.team.permissions] if self.setup.team else []
        own = [self.agent.permissions] if self.agent.permissions else []
        return tuple(dict.fromkeys([*self.setup.rules, *team, *own]))

    @property
    def confined(self) -> bool:
        given, team = self.setup.sandbox, self.setup.team
        return bool(team and team.sandbox) if given is None else given

    @property
    def budgets(self) -> dict[str, Budget]:
        """Returns every budget that this session draws on. Sub-agents share the agent file's budgets."""
        team, found = self.setup.team, self.setup.pots
        if team:
            named = {f"{self.root}/budgets.{name}": team.budgets[name] for name in self.agent.budgets}
            found = named | ({f"{self.root}/budget": team.budget} if team.budget else {}) | found
        if self.turn and self.turn.firing:
            found = found | self.turn.firing.pots
        changed = self.spending.caps.items()
        return found | {name: found[name].changed(new) for name, new in changed if name in found}

    @property
    def capped(self) -> bool:
        """Whether any budget has a limit. One without only counts, so it needs no reservation."""
        return any(budget != Budget() for budget in self.budgets.values())

    @property
    def approvals(self) -> list[OpenCall]:
        return [call for call in self.calls.values() if call.stage == "asked"]

    @property
    def wait(self) -> e.WaitStarted | None:
        """The calls after a `wait_for` wait too, so there is at most one."""
        return next((call.wait for call in self.calls.values() if call.wait), None)

    @property
    def asleep(self) -> bool:
        """Whether it waits for a signal or a long time, while no work goes on for it."""
        if not (wait := self.wait) or wait.job:
            return False
        is_long = bool(wait.signal) or wait.until - self.calls[wait.call].since > SHORT_WAIT
        return is_long and not any(each.waits_for for each in self.calls.values())

    @property
    def backoff(self) -> float:
        """When the next request may be tried, if the session rests until then. Otherwise 0."""
        at_work = self.compaction or (self.turn and not (self.turn.paused or self.turn.closing))
        return self.requests.retry_at if at_work and not self.requests.open else 0

    @property
    def pins(self) -> list[tuple[Ref, str]]:
        messages = ((entry.ref, entry.item) for entry in self.view if isinstance(entry.item, Message))
        return [(ref, message.text) for ref, message in messages if message.origin == "pin"]

    @property
    def status(self) -> Status:
        if self.compaction or self.changing_files:
            return "running"
        if self.turn:
            return "waiting" if self.turn.paused or self.approvals or self.asleep else "running"
        return "failed" if self.ended and self.ended.outcome in ("failed", "refused") else "idle"

    @property
    def time_left(self) -> float | None:
        if self.turn is None or self.setup.timeout is None:
            return None
        return self.setup.timeout - (self.spending.worked - self.turn.worked_before)

    def call_key(self, seq: int) -> str:
        """Returns the `ToolCall.key` of the call that first started at this event."""
        return "-".join(filter(None, (self.id, str(seq), self.salt)))

    def window_of(self, facts: ModelFacts) -> int | None:
        """Returns the context window. A limit from the server's overflow error overrides a larger one."""
        return min(
            filter(None, (facts.window, self.prompting.learned_windows.get(facts.model.name))), default=None
        )

    @property
    def window_source(self) -> str:
        if self.prompting.frozen is None:
            return "settings" if self.context().window else "unknown"
        facts = self.prompting.frozen.prompt.facts
        if facts.model.external and self.window_of(facts) != facts.window:
            return facts.model.provider
        return facts.window_source if self.window_of(facts) == facts.window else "an overflow message"

    def context(self, tokenizer: Tokenizer = BYTES) -> Context:
        frozen = self.prompting.frozen
        if frozen:
            window, summariser = self.window_of(frozen.prompt.facts), self.window_of(frozen.summariser)
            threshold = frozen.threshold
        elif self.setup.team:
            chosen = self.chosen
            window, summariser = chosen.model.context_size, chosen.summariser.context_size
            threshold = chosen.threshold
        else:
            window, summariser, threshold = None, None, DEFAULT_THRESHOLD
        return Context(
            view=self.view,
            history=self.history,
            prompt=frozen.prompt if frozen else None,
            reading=self.prompting.reading,
            window=window,
            summariser_window=summariser,
            threshold=threshold,
            mid_turn=self.turn is not None,
            tokenizer=tokenizer,
        )

    def context_to_compact(self, tokenizer: Tokenizer, shared: Iterable[Note] = ()) -> Context:
        """Returns `context`, with the open todos and running sub-agents that a briefing lists."""
        latest = {
            (note.scope, note.key): note
            for note in (*self.conversation.notes, *shared)
            if note.kind == "todo"
        }
        todos = [
            f"{note.key} ({note.status}): {note.text}"
            for note in latest.values()
            if note.status in ("pending", "in-progress")
        ]
        children = [
            f"{child.child} ({child.called}): {child.task}"
            for child in self.family.children.values()
            if child.child not in self.family.reports
        ]
        automatic = self.compaction is not None and self.compaction.started.automatic
        context = self.context(tokenizer)
        return replace(
            context, history=self.to_brief, todos=todos, children=children, by_request=not automatic
        )
