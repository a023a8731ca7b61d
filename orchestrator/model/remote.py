"""Defines a call of a Python tool that runs as a task on the cluster, and how such a call can end."""

from typing import Literal

from pydantic import ConfigDict

from orchestrator.model.record import Record


class Remote(Record):
    """Where a task finds a tool's function, and what it needs to run it."""

    module: str
    name: str
    """The function's qualified name."""
    root: str = ""
    """The folder that the module was imported from."""
    code: str = ""
    """A digest of the function's source, and of the project's code that it uses."""
    resources: dict[str, float] = {}
    """By Ray's names, such as `CPU`, `GPU` and `memory`."""
    timeout: float | None = None
    approval: bool | str = False
    """As the module has it. The program may have given the tool another."""

    @property
    def deadline(self) -> float | None:
        """Seconds until the task is killed. It keeps its own time, unless an import or C code hangs it."""
        return self.timeout and self.timeout + 120


class RemoteCall(Record):
    remote: Remote
    agent: str
    version: str
    tool: str
    definition: str
    """The tool as the model was shown it, as JSON."""
    arguments: str
    approved: bool
    edited: bool
    """Whoever approved it gave these arguments."""
    key: str
    session: str
    caller: dict[str, str]
    labels: dict[str, str]
    cwd: str


class RemoteResult(Record):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    text: str
    error: bool = False
    images: tuple[tuple[str, bytes], ...] = ()
    unfinished: Literal["declined", "ask"] | None = None
    """The tool did not run, and `text` says why."""


class TaskLost(Exception):
    """The task's process or node ended, so the tool may or may not have run."""


class Declined(Exception):
    """The tool did not run, and cannot until someone has acted on the message."""


class WantsApproval(Declined):
    """The tool's predicate asks for a person's approval of these arguments."""
