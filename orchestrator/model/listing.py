"""Defines a session's row in the listing. It is not a `Record`: pydantic would double the time to list."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import NotRequired, Self

from typing_extensions import TypedDict  # Before Python 3.12, pydantic reads only this one.

from eventstore.codec import pack, unpack
from eventstore.records import ListingEntry, ListingRow, Terms
from orchestrator.model.errors import Remedy
from orchestrator.model.statuses import ListedNeed, Status, TurnOutcome
from orchestrator.model.text import without_surrogates

SESSION_ID_LENGTH = 12
TOP, AGE = "top", "age"
"""The terms of a session that has no parent, and of every session, ranked by its last event."""
STANDALONE = "standalone"


def is_session(stream: str) -> bool:
    return len(stream) == SESSION_ID_LENGTH and not stream.strip("0123456789abcdef")


def term(kind: str, value: str) -> str:
    """Returns a term of the index. It is cut to fit there, so the index may find too much."""
    return f"{kind}:{without_surrogates(value[:400])}"


def label_terms(labels: Mapping[str, str]) -> list[str]:
    return [term("label", f"{key}={value}") for key, value in labels.items()]


class ListedApproval(TypedDict):
    id: str
    tool: str
    arguments: str
    reason: str
    question: bool
    host: NotRequired[str]
    """The host that a sandboxed command asks to reach."""


class CallForProgram(TypedDict):
    called: int
    key: str
    root: str
    tool: str
    """Empty for a check of the final reply."""
    arguments: str
    program: str
    """Empty until a program claims the call."""
    reserved: str
    """The only program that may claim it, if there is one."""
    home: str
    """The program that began the turn."""
    binding: str
    caller: dict[str, str]
    token: NotRequired[str]
    deps: bool
    definition: str
    """The digest of the tool as the model was shown it."""
    identity: str
    """What another program's tool must be, to take over. Empty if none may."""
    approved: bool
    edited: bool
    """Whoever approved it gave these arguments."""


@dataclass(frozen=True)
class Info:
    session: str
    title: str = ""
    agent: str = ""
    file: str = ""
    """The name of its agent file, without the suffix."""
    name: str = ""
    """What tells a sub-agent from its parent's others."""
    worktree: bool = False
    parent: str | None = None
    batch: str | None = None
    owner: str | None = None
    """The access token that started it."""
    labels: dict[str, str] = field(default_factory=dict)
    quoted_title: bool = False
    """It has labels, and its title is the start of its prompt."""
    status: Status = "running"
    outcome: TurnOutcome | None = None
    need: ListedNeed | None = None
    reason: str = ""
    remedy: Remedy | None = None
    """The suggested fix for how the last turn ended, or for a wait for its own keys."""
    approvals: list[ListedApproval] = field(default_factory=list)
    yolo: bool = False
    """Tools run without approval, for the session or this turn."""
    plan_mode: bool = False
    sandbox: bool = False
    redacts: bool = False
    """Credentials are redacted from the user's messages."""
    program_calls: list[CallForProgram] = field(default_factory=list)
    version: str = ""
    """The version of its Python agent."""
    code: str = ""
    """The `Code.id` of its Python agent."""
    turn: str | None = None
    binding: str = ""
    home: str = ""
    """These three are the `turn`, `id` and `program` of the open turn's `Binding`."""
    unreported: list[str] = field(default_factory=list)
    """Its sub-agents that are still on their task."""
    awaits: list[str] = field(default_factory=list)
    map: str | None = None
    """The batch of the `map_agents` call that it waits for."""
    waits_for: str = ""
    """What its `wait_for` call waits for, or its next try at a request."""
    until: float | None = None
    """When that wait ends at the latest."""
    firings: list[tuple[str, int]] = field(default_factory=list)
    """The stream and number of each schedule's firing that waits for its result."""
    model: str | None = None
    key: str | None = None
    key_variables: list[str] | None = None
    """The variables that its fingerprint covers, if they are known without reading the log."""
    cwd: str = ""
    local: bool = False
    """It must run on the node that has its directory."""
    share: int = 1
    tokens: int = 0
    window: int | None = None
    gauge: str = "normal"
    """`normal`, `warning`, `critical` or `compacting`."""
    compacting: bool = False
    cost: float | None = 0
    entries: int = 0
    seq: int = 0
    output_seq: int = 0
    reply_seq: int = 0
    started: float = 0
    updated: float = 0
    due: bool = False
    """It has pending work or commands, whatever `status` says."""
    parked: bool = False

    @property
    def called(self) -> str:
        return self.name or self.agent

    @property
    def waits_for_own_keys(self) -> bool:
        return self.need == "key" and self.remedy == Remedy("give_keys", self.session)

    @property
    def untitled(self) -> bool:
        """Whether it began with no prompt, and is named after its id until the first one comes."""
        return self.status == "idle" and not self.outcome and self.title.endswith(self.session[:6])

    @classmethod
    def of(cls, listed: ListingEntry) -> Self:
        """Decodes a row, ignoring fields from newer releases."""
        body = unpack(listed.body)
        known = {name: value for name, value in body.items() if name in _STORED}
        if call := body.get("program_call"):  # Earlier releases stored a single call.
            known["program_calls"] = [call]
        if remedy := known.get("remedy"):
            known["remedy"] = Remedy(**remedy)
        return cls(listed.stream, due=listed.due, parked=bool(listed.parked), **known)

    def terms(self) -> Terms:
        """Returns what the index finds it by. None of it changes from one step to the next."""
        terms = [*label_terms(self.labels), term("status", self.status)]
        if self.parent is None:
            terms += [TOP] if self.batch else [TOP, STANDALONE]
        terms += [term("agent", name) for name in (self.agent, self.file) if name]
        if self.version or self.code:
            terms.append(term("version", self.version))
        if self.owner:
            terms += [term("owner", self.owner), term("title", f"{self.owner} {self.title}")]
        # A running session ranks as oldest, so a search by age always comes to it, and checks its real age.
        return dict.fromkeys(terms) | {AGE: 0.0 if self.status == "running" else self.updated}

    def row(self) -> ListingRow:
        body = {name: value for name, value in vars(self).items() if name in _STORED}
        body["remedy"] = self.remedy and vars(self.remedy)
        # A database takes only well-formed text, and a title comes from a prompt.
        title = without_surrogates(self.title)
        attention = (self.status == "waiting" and self.need != "wait") or bool(self.program_calls)
        return ListingRow(self.parent, title, attention, pack(body), self.terms())


_STORED = {each.name for each in fields(Info)} - {"session", "due", "parked"}
