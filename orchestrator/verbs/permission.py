"""A verb declares which API tokens may call it and set its fields, and `authorize` refuses the rest.

Write `class Pin(SessionWrite, access="run")`, and mark each field `Allowed[...]` or give it a `Permit`.
Whatever has no declaration is for admin tokens only, so a new verb or field starts closed. Whatever
the verb, `queries/concealment.py` decides what a `run` token is shown of an agent.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import BaseModel

from orchestrator.model.errors import BadInput

if TYPE_CHECKING:  # Listing sessions would start more slowly with these.
    from orchestrator.model.team import Team
    from orchestrator.queries.archive import Archive
    from orchestrator.tokens.register import Scope, Token

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

Access = Literal["read", "read_all", "inspect", "run", "admin", "local"]
_SCOPES: dict[Access, tuple["Scope", ...]] = {
    "read": ("read", "run", "admin"),  # It changes nothing. A `run` token sees only its own sessions.
    "read_all": ("read", "admin"),  # It changes nothing, and reports on everyone's work.
    "inspect": ("read", "admin"),  # It changes nothing, and is of no use without the agent's definition.
    "run": ("run", "admin"),  # It starts or steers a session, and chooses no code to run.
    "admin": ("admin",),
    "local": (),  # It uses the caller's own files or processes, so no server can execute it.
}


@dataclass(frozen=True)
class Caller:
    """The holder of an API token, and what the server offers to it."""

    token: "Token"
    archive: "Archive"
    """The sessions that the token may see."""
    served: Mapping[str, "Team"]
    """The agent files that the server offers, by name."""
    admin_approves: bool
    """Only an admin token may approve tool calls."""
    run_approves: bool = False
    """A `run` token may also approve its sessions' calls that no sandbox confines."""

    def forbidden(self, action: str) -> BadInput:
        return _forbidden(self.token, action)


@dataclass(frozen=True)
class Permit:
    """Annotates a field that a token below admin may set."""

    only: tuple[object, ...] | None = None
    """The values that it may give, if it may not give just any."""
    check: Callable[[Any, Caller], object] = lambda value, caller: value
    """Returns the value to use, or raises `caller.forbidden(...)`."""


Allowed = Annotated[T, Permit()]


def local_only() -> BadInput:
    return BadInput(
        "This cannot be done through a server, since it needs the files or processes of the log's machine.",
        "Do it there, without SEGUE_URL.",
        code="forbidden",
    )


def _forbidden(token: "Token", action: str) -> BadInput:
    return BadInput(f"A token with the scope `{token.scope}` may not {action}.", code="forbidden")


def has_access(token: "Token", access: Access) -> bool:
    return token.scope in _SCOPES[access]


def require_access(token: "Token", access: Access) -> None:
    """Checks the scope alone, so a server can do it before it reads the request's body."""
    if access == "local":
        raise local_only()
    if not has_access(token, access):
        raise _forbidden(token, "change anything" if token.scope == "read" else "do this")


def authorize(verb: M, access: Access, caller: Caller) -> M:
    """Returns the verb as it is to be executed, or raises if the caller may not ask for it."""
    require_access(caller.token, access)
    if caller.token.scope == "admin":
        return verb
    checked = {}
    for name, field in type(verb).model_fields.items():
        if (value := getattr(verb, name)) != field.get_default(call_default_factory=True):
            permit = next((each for each in field.metadata if isinstance(each, Permit)), Permit(only=()))
            if permit.only is not None and value not in permit.only:
                raise caller.forbidden(f"give `{name}`")
            checked[name] = permit.check(value, caller)
    return verb.model_copy(update=checked)


def permits(token: "Token", verb: type[Any], *fields: str) -> bool:
    """Whether the token may call the verb and choose those fields, so that a front end may offer it."""
    declared = (verb.model_fields[name].metadata for name in fields)
    free = all(any(isinstance(it, Permit) and it.only is None for it in each) for each in declared)
    return has_access(token, verb.access) and (free or token.scope == "admin")
