"""These models describe the HTTP routes' request bodies, for validation and OpenAPI."""

from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import ConfigDict, Field

from orchestrator.config.task_file import MAX_TASKS
from orchestrator.schedule.events import Overlap
from orchestrator.verbs.context.compaction import Compact
from orchestrator.verbs.run.approvals import Answer
from orchestrator.verbs.run.attachments import MAX_FILES, Attachment
from orchestrator.verbs.run.batches import RunBatch
from orchestrator.verbs.run.control import Upgrade
from orchestrator.verbs.run.sessions import Send, Spawn, Start
from orchestrator.verbs.schedules.scheduling import AddSchedule, ResumeSchedule
from orchestrator.verbs.verb import Data, Request

ForAdmins = Field(description="Only for a token with the scope `admin`.")
Attachments = Annotated[tuple[Attachment, ...], Field(max_length=MAX_FILES)]
Labels = Annotated[dict[str, str], Field(description="Stored with the session. A label never changes.")]
Caller = Annotated[dict[str, str], Field(description="Stored with this turn, for its Python tools to read.")]


class Body(Data):
    model_config = ConfigDict(defer_build=False)  # FastAPI's late build of a schema would warn.
    verb: ClassVar[type[Request]]
    """The verb that the body is for. It is read only if the token has that verb's `access`."""
    detach: bool = Field(default=False, description="Answer as soon as the command is on disk.")

    def __init_subclass__(cls, verb: type[Request]) -> None:
        cls.verb = verb


class SessionBody(Body, verb=Start):
    agent: str = Field(description="The name of a served agent.")
    prompt: str
    attachments: Attachments = ()
    title: str | None = None
    caller: Caller = {}
    labels: Labels = {}
    max_cost: float | None = None
    sandbox: bool | None = None
    cwd: Annotated[Path | None, ForAdmins] = None
    yolo: Annotated[bool, ForAdmins] = False


class MessageBody(Body, verb=Send):
    text: str
    caller: Caller = {}
    attachments: Attachments = ()
    labels: Labels = {}
    after: str | None = Field(None, description="Deliver it after this duration, such as `24h`.")
    at: str | None = Field(None, description="Deliver it at this time, in ISO 8601.")
    unless_message: bool = Field(False, description="Drop a message for later if the user writes first.")


class ChildBody(Body, verb=Spawn):
    agent: str = Field(description="An agent in the session's file.")
    task: str
    caller: Caller = {}


class UpgradeBody(Body, verb=Upgrade):
    agent: str = Field(description="The name of the served agent that the session moves to.")


class NewCompaction(Body, verb=Compact):
    instructions: str = ""
    budget: int | None = None
    use_model: bool = True
    force: bool = False
    dry_run: bool = False


class Approving(Body, verb=Answer):
    answer: str = Field(default="", description="The answer, if the request is a question.")
    always: bool = False
    arguments: dict[str, Any] | None = Field(default=None, description="They replace all of the call's.")


class Denying(Body, verb=Answer):
    reason: str = ""


class BatchBody(Body, verb=RunBatch):
    agent: str = Field(description="The name of a served agent.")
    name: str = Field(description="Reusing a name runs only the unfinished tasks.")
    tasks: list[dict[str, Any]] = Field(max_length=MAX_TASKS, description="Each has `id` and `prompt`.")
    labels: Labels = {}
    concurrency: int = 8
    max_cost: float | None = None
    retry_failed: bool = False
    keep_done: bool = Field(False, description="Keep the tasks that another definition of the agent began.")
    redo: bool = Field(False, description="Run those tasks again. With neither, they make this a 409.")
    cwd: Annotated[Path | None, ForAdmins] = None
    yolo: Annotated[bool, ForAdmins] = False


class ScheduleBody(Body, verb=AddSchedule):
    name: str
    agent: str | None = Field(None, description="The name of a served agent, unless `session` is given.")
    prompt: str | None = None
    tasks: list[dict[str, Any]] | None = Field(None, max_length=MAX_TASKS, description="For a batch.")
    session: str | None = Field(None, description="Write to this session, and start none.")
    cron: str | None = None
    every: str | None = Field(None, description="A duration, such as `10m`.")
    webhook: bool = False
    secret_env: str | None = Field(None, description="The server's variable with the webhook's secret.")
    tz: str | None = Field(None, description="By default, the server's time zone.")
    overlap: Overlap | None = None
    max_cost: float | None = None
    max_tokens: int | None = None
    replace: bool = False
    labels: Labels = {}
    cwd: Path | None = None
    yolo: bool = False
    sandbox: bool | None = None


class Resuming(Body, verb=ResumeSchedule):
    use_my_keys: bool = Field(default=False, description="Fire with this server's keys from now on.")
