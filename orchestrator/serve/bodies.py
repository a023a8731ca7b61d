"""These models describe the HTTP routes' request and response bodies, for validation and OpenAPI."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from orchestrator.verbs.run.attachments import Attachment
from orchestrator.verbs.verb import Data

ForAdmins = Field(description="Only for a token with the scope `admin`.")


class _Detachable(Data):
    detach: bool = Field(default=False, description="Answer as soon as the command is on disk.")


class SessionBody(_Detachable):
    agent: str = Field(description="The name of a served agent.")
    prompt: str
    attachments: tuple[Attachment, ...] = ()
    title: str | None = None
    max_cost: float | None = None
    sandbox: bool | None = None
    cwd: Annotated[Path | None, ForAdmins] = None
    yolo: Annotated[bool, ForAdmins] = False


class MessageBody(_Detachable):
    text: str
    attachments: tuple[Attachment, ...] = ()


class ChildBody(_Detachable):
    agent: str = Field(description="An agent in the session's file.")
    task: str


class NewCompaction(_Detachable):
    instructions: str = ""
    budget: int | None = None
    use_model: bool = True
    force: bool = False
    dry_run: bool = False


class Approving(_Detachable):
    answer: str = Field(default="", description="The answer, if the request is a question.")
    always: bool = False


class Denying(_Detachable):
    reason: str = ""


class BatchBody(_Detachable):
    agent: str = Field(description="The name of a served agent.")
    name: str = Field(description="Reusing a name runs only the unfinished tasks.")
    tasks: list[dict[str, Any]] = Field(description="Each has `id` and `prompt`.")
    concurrency: int = 8
    max_cost: float | None = None
    retry_failed: bool = False
    cwd: Annotated[Path | None, ForAdmins] = None
    yolo: Annotated[bool, ForAdmins] = False


class SessionResponse(BaseModel):
    """A session, with the keys of `segue ls --json`."""

    model_config = ConfigDict(extra="allow")
    session: str
    title: str
    agent: str
    parent: str | None
    status: str
    cost_usd: float | None
