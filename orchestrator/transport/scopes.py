"""What each scope of token may ask for. A verb or a field that is not named here is an admin's alone."""

import hashlib
import json
from pathlib import Path

from orchestrator.batch.events import PREFIX
from orchestrator.model.errors import BadInput
from orchestrator.model.listing import Approval
from orchestrator.model.tools import LEAVING
from orchestrator.tokens.register import Token
from orchestrator.transport.wire import local_only
from orchestrator.verbs.admin import engine
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.context import forks
from orchestrator.verbs.files import rewinds
from orchestrator.verbs.run import batches, sessions
from orchestrator.verbs.verb import Request
from orchestrator.verbs.workspace import tabs

_ANY_WORK = {"id", "detach", "live", "team", "max_cost"}
_MAY_GIVE: dict[type[Request], set[str]] = {
    sessions.Start: {*_ANY_WORK, "prompt", "attachments", "title", "tab"},
    batches.RunBatch: {
        *_ANY_WORK,
        "batch",
        "tasks",
        "file",
        "name",
        "concurrency",
        "timeout",
        "retry_failed",
    },
    batches.StopBatch: {"id", "batch"},
}
# These steer a session, but reach past it: to directories, to other people's edits, or to their tabs.
_MAY_NOT_GIVE: dict[type[Request], set[str]] = {
    sessions.Spawn: {"worktree"},
    forks.Fork: {"worktree"},
    rewinds.Rewind: {"force"},
    tabs.CloseTabs: {"which"},
}
_ABOUT_EVERYONE = (tabs.ReopenTab, engine.ReadEngineStatus)


def admit(verb: Request, token: Token, connection: Connection) -> Request:
    """The verb as it is to be carried out. Raises if the token may not ask for it."""
    if verb.access == "local":
        raise local_only()
    if token.scope == "admin":
        return verb
    if token.scope == "read":
        if verb.access != "read":
            raise _forbidden(token, "change anything")
        return verb
    kind = type(verb)
    if (verb.access == "admin" and kind not in _MAY_GIVE) or isinstance(verb, _ABOUT_EVERYONE):
        raise _forbidden(token, "do this")
    given = {
        name for name, value in verb if value != kind.model_fields[name].default and not _narrows(name, value)
    }
    if extra := (given - _MAY_GIVE.get(kind, given)) | (given & _MAY_NOT_GIVE.get(kind, set())):
        raise _forbidden(token, f"give `{min(extra)}`")
    if isinstance(verb, sessions.Start | batches.RunBatch) and verb.team not in connection.served.values():
        raise _forbidden(token, "start any agent but those that are served")
    if isinstance(verb, batches.RunBatch) and any(line.task.check or line.task.cwd for line in verb.tasks):
        raise _forbidden(token, "give a task a `check` or a `cwd`")
    if isinstance(verb, batches.RunBatch | batches.StopBatch | batches.ReadBatch):
        return verb.model_copy(update={"batch": _own_batch(verb.batch, token, connection)})
    return verb


def _narrows(name: str, value: object) -> bool:
    """It asks for nothing more than leaving it out would."""
    return (name, value) in (("cwd", Path()), ("sandbox", True))


def vet_approval(token: Token, admin_approves: bool, asked: Approval) -> None:
    """For the very request that is being answered: another may have come since the verb was admitted."""
    if token.scope == "admin" or asked["question"]:
        return
    if admin_approves:
        raise _forbidden(token, "approve calls on this server")
    if asked["reason"] == LEAVING:
        raise _forbidden(token, "let a command out of the sandbox")
    if "host" in asked:
        raise _forbidden(token, "let a confined command reach another host")


def _own_batch(batch: str, token: Token, connection: Connection) -> str:
    """Each token has its own names for batches, so that it can neither see nor change another's."""
    settings = batches.load(connection.archive, batch).settings if batch.startswith(PREFIX) else None
    if settings and settings.setup.owner == token.id:
        return batch
    return PREFIX + hashlib.sha256(json.dumps([token.id, batch]).encode()).hexdigest()[:12]


def _forbidden(token: Token, what: str) -> BadInput:
    return BadInput(f"A token with the scope `{token.scope}` may not {what}.", code="forbidden")
