"""Defines a loaded agent file (`Team`): its agents, models, toolsets, hooks and budgets, fully resolved.

A session stores its `Team`, so it resumes on any node and after the file has changed. Nothing here holds a
secret: keys are named by variable, and `${env.X}` stays unexpanded until it is used.
"""

from typing import Literal

from orchestrator.model.binding import Code
from orchestrator.model.record import Record

Api = Literal["anthropic", "responses", "chat", "acp", "plugin"]
CloudKind = Literal["bedrock", "vertex", "azure", "federation"]
HookEvent = Literal[
    "pre_tool_use",
    "permission_request",
    "on_tool_approval_decision",
    "tool_response_transform",
    "post_tool_use",
    "pre_compact",
    "before_compaction",
    "after_compaction",
    "session_start",
    "session_end",
    "worktree_create",
    "user_prompt_submit",
    "user_steering_messages_submit",
    "user_followup_submit",
    "turn_start",
    "before_llm_call",
    "after_llm_call",
    "turn_end",
    "stop",
    "subagent_stop",
    "on_agent_switch",
    "on_user_input",
    "on_error",
    "on_max_iterations",
    "notification",
]

DEFAULT_RETRIES = 4
DEFAULT_THRESHOLD = 0.9
MAX_DEPTH = 10
"""How deep sub-agents may nest."""


class Price(Record):
    """USD per million tokens. A cache price of None means the input price."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    """None means `cache_write`."""
    tiers: tuple[tuple[int, "Price"], ...] = ()
    """In rising order: a call with more input tokens than the number pays that price for all its tokens."""


class Cloud(Record):
    """A cloud platform whose requests are signed by its vendor's SDK."""

    kind: CloudKind
    settings: tuple[tuple[str, str], ...] = ()

    def __getitem__(self, name: str) -> str:
        return dict(self.settings).get(name, "")


class ModelConfig(Record):
    api: Api
    provider: str
    model: str
    base_url: str | None = None
    token_key: str | None = None
    """The variable that holds the key, or None if the server needs none."""
    context_size: int | None = None
    max_tokens: int | None = None
    price: Price | None = None
    thinking_budget: int | str | None = None
    temperature: float | None = None
    top_p: float | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    parallel_tool_calls: bool | None = None
    track_usage: bool = True
    requests_per_minute: float | None = None
    options_json: str = "{}"
    """The remaining `provider_opts`."""
    command: tuple[str, ...] = ()
    """How to start an external agent that speaks ACP."""
    headers: tuple[tuple[str, str], ...] = ()
    cloud: Cloud | None = None
    other_keys: tuple[str, ...] = ()
    """The variables with secrets for `headers` and `cloud`."""
    task_budget: int | None = None
    images: bool = True
    stall_timeout: float = 600
    """The timeout in seconds for a silent server. A local one may read a prompt for minutes."""
    gateway: bool = False
    """`base_url` leads to the vendor's own model, even if it is on this machine."""

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def external(self) -> bool:
        """Whether it is a whole agent, which has its own tools and context and reports its cost."""
        return bool(self.command)

    @property
    def hosted(self) -> bool:
        """A server without credentials is self-hosted: its model may share only a name with others."""
        return bool(self.token_key or self.cloud)

    @property
    def key_names(self) -> set[str]:
        return {*self.other_keys, *filter(None, [self.token_key])}

    @property
    def endpoint(self) -> str:
        return self.base_url or self.provider


class Choice(Record):
    """A model that an agent may run on, with the compaction settings that hold while it does."""

    model: ModelConfig
    summariser: ModelConfig
    threshold: float = DEFAULT_THRESHOLD


class ScriptTool(Record):
    name: str
    cmd: str
    description: str = ""
    args_json: str = "{}"
    required: tuple[str, ...] = ()
    env: dict[str, str] = {}
    working_dir: str | None = None


class PostEdit(Record):
    path: str
    cmd: str


class OAuthClient(Record):
    """A client that was registered with an MCP server's authorization server beforehand."""

    client_id: str
    client_secret: str | None = None
    scopes: tuple[str, ...] = ()
    callback_port: int = 0
    redirect_url: str | None = None
    """Where the browser is sent, if the callback goes through another site."""


class Lifecycle(Record):
    """How an MCP server is started and restarted. Times are in seconds."""

    required: bool = False
    startup_timeout: float | None = None
    call_timeout: float | None = None
    max_restarts: int = -1
    """Consecutive restarts without a successful call. Negative means no limit."""
    first_wait: float = 0
    longest_wait: float = 32
    multiplier: float = 2
    jitter: float = 0


class Toolset(Record):
    type: str
    name: str | None = None
    instruction: str | None = None
    tools: tuple[str, ...] = ()
    """Offer only these tools; empty offers all."""
    defer: bool | tuple[str, ...] = False
    env: dict[str, str] = {}
    shared: bool = False
    path: str | None = None
    """The name under which sessions share their memories or tasks."""
    owner_labels: tuple[str, ...] | None = None
    """The labels that sessions must agree on to share those. None means all labels."""
    post_edit: tuple[PostEdit, ...] = ()
    ignore_vcs: bool = True
    scripts: tuple[ScriptTool, ...] = ()
    timeout: float | None = None
    allow_private: bool = False
    sandboxed: bool = False
    """For `fetch`: in the sandbox, it follows the rule for hosts, and its calls need no other approval."""
    command: tuple[str, ...] = ()
    """For `mcp` over stdio: the whole command line, with `ref: docker:NAME` already spelled out."""
    url: str | None = None
    transport: Literal["streamable", "sse"] = "streamable"
    headers: dict[str, str] = {}
    options_json: str = "{}"
    """The settings specific to its type."""
    readonly: bool = False
    """Offer only the tools that change nothing."""
    allow_list: tuple[str, ...] = ()
    deny_list: tuple[str, ...] = ()
    allowed_domains: tuple[str, ...] = ()
    blocked_domains: tuple[str, ...] = ()
    oauth: OAuthClient | None = None
    lifecycle: Lifecycle = Lifecycle()
    origin: tuple[str | int, ...] = ()
    """If values were withheld from the log: their file, then the key path within it."""
    working_dir: str | None = None
    """Where an MCP server runs, or where a relative `path` starts."""


class Permissions(Record):
    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


class Hook(Record):
    event: HookEvent
    command: str
    matcher: str = "*"
    timeout: float = 60
    name: str = ""
    env: dict[str, str] = {}
    working_dir: str | None = None
    on_error: Literal["warn", "ignore", "block"] = "warn"


class Budget(Record):
    max_cost: float | None = None
    max_tokens: int | None = None
    max_time: float | None = None
    """Seconds."""

    def changed(self, given: "Budget") -> "Budget":
        """Returns a copy with the limits that `given` sets."""
        return self.model_copy(update=given.model_dump(exclude_none=True))


class SlashCommand(Record):
    name: str
    instruction: str
    description: str = ""
    agent: str = ""
    """The agent that takes the conversation over first."""


class OutputSchema(Record):
    name: str
    json_text: str
    description: str = ""
    strict: bool = False
    by_program: bool = False
    """Whether the program that defined the agent validates the output, with rules beyond the schema."""


class AgentConfig(Record):
    name: str
    choices: tuple[Choice, ...]
    """The agent's model, then its fallbacks."""
    description: str = ""
    instruction: str = ""
    retries: int = DEFAULT_RETRIES
    retries_given: bool = False
    cooldown: float = 60
    """Seconds to stay on a fallback before the first model is tried again."""
    toolsets: tuple[Toolset, ...] = ()
    sub_agents: tuple[str, ...] = ()
    handoffs: tuple[str, ...] = ()
    force_handoff: str = ""
    """The agent that gets the conversation whenever this one has answered."""
    worktree: bool = False
    """As a sub-agent, work in a git worktree of its own."""
    permissions: Permissions | None = None
    """Further rules for this agent and everything below it."""
    hooks: tuple[Hook, ...] = ()
    redaction: Literal["off", "results", "all"] = "off"
    """`results`: vendors' tokens in tool results. `all`: any credential, in prompts and calls too."""
    commands: tuple[SlashCommand, ...] = ()
    output: OutputSchema | None = None
    welcome_message: str = ""
    add_date: bool = False
    add_environment_info: bool = False
    add_description_parameter: bool = False
    prompt_files: tuple[str, ...] = ()
    max_iterations: int = 0
    max_consecutive_tool_calls: int = 0
    session_compaction: bool = True
    background_compaction: bool = True
    max_tool_result_tokens: int = 0
    max_old_tool_call_tokens: int = 0
    num_history_items: int = 0
    budgets: tuple[str, ...] = ()
    version: str = ""
    """Only a program with this version runs the agent's Python tools."""

    def hooked(self, *events: HookEvent) -> bool:
        return any(hook.event in events for hook in self.hooks)

    @property
    def successors(self) -> set[str]:
        """The agents that the conversation may pass to."""
        return {*self.handoffs, self.force_handoff, *(command.agent for command in self.commands)} - {""}


class Team(Record):
    path: str
    agents: dict[str, AgentConfig]
    default_agent: str = "root"
    permissions: Permissions = Permissions()
    budget: Budget | None = None
    budgets: dict[str, Budget] = {}
    sandbox: bool = False
    network_allowlist: tuple[str, ...] = ()
    writable_paths: tuple[str, ...] = ()
    """Where confined tools may write, beside the working directory."""
    code: Code | None = None
    """Set if a program has its tools or output types. It differs between two copies of one definition."""

    @property
    def definition(self) -> "Team":
        """Returns the team without `code`, for comparing."""
        return self.model_copy(update={"code": None}) if self.code else self

    def running_on(self, agent: str, choices: tuple[Choice, ...]) -> "Team":
        changed = self.agents[agent].model_copy(update={"choices": choices})
        return self.model_copy(update={"agents": self.agents | {agent: changed}})

    def key_names(self) -> set[str]:
        """The variables that hold this team's API keys."""
        choices = [choice for agent in self.agents.values() for choice in agent.choices]
        return {name for c in choices for model in (c.model, c.summariser) for name in model.key_names}
