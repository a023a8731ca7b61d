"""This module turns a Python function into a tool: it defines `@tool`, and builds the JSON Schema."""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import UnionType
from typing import (
    Annotated,
    Any,
    Generic,
    TypedDict,
    TypeVar,
    Union,
    Unpack,
    cast,
    get_args,
    get_origin,
    overload,
)

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypeVar as TypeVarWithDefault

from orchestrator.client import signatures
from orchestrator.client.remote_tools import Resources, locate
from orchestrator.client.slots import slots_of
from orchestrator.model.binding import CONDITIONAL
from orchestrator.model.errors import BadInput
from orchestrator.model.remote import Remote

F = TypeVar("F", bound=Callable[..., Any])
Deps = TypeVarWithDefault("Deps", default=Any, covariant=True)

_FLAGS = ("repeatable", "approval", "writes", "sequential")
_A_YEAR = 365 * 86_400
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


@dataclass(frozen=True)
class ToolCall(Generic[Deps]):
    """Identifies the current call. A tool gets it in a parameter of this type, hidden from the model."""

    key: str
    """An idempotency key: it is the same on every retry of this call."""
    session: str
    deps: Deps = field(default=cast(Any, None), compare=False, repr=False)
    """What the call that began the turn gave as `deps`, or what `serve` made."""
    caller: Mapping[str, str] = field(default_factory=dict, hash=False)
    """What came with the message that this turn answers."""
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The session's labels."""
    token: str | None = None
    """The name of the API token that began the turn, if it came through a server. It cannot be forged."""


def _is_tool_call(hint: object) -> bool:
    kinds = [each for each in get_args(hint) if each is not type(None)]
    optional = get_origin(hint) in (Union, UnionType) and len(kinds) == 1
    return _is_tool_call(kinds[0]) if optional else (get_origin(hint) or hint) is ToolCall


def _wants_deps(parameter: inspect.Parameter) -> bool:
    return bool(re.search(r"\bToolCall\[(?!(None|NoneType|(typing\.)?Any)\])", str(parameter.annotation)))


class _Options(TypedDict, total=False):
    name: str | None
    repeatable: bool
    approval: bool | Callable[..., object]
    writes: bool
    sequential: bool
    timeout: float | None
    concurrency: int | None
    remote: Resources


@overload
def tool(function: F, /, **options: Unpack[_Options]) -> F: ...
@overload
def tool(**options: Unpack[_Options]) -> Callable[[F], F]: ...
def tool(function: F | None = None, /, **options: Unpack[_Options]) -> F | Callable[[F], F]:
    """Sets a tool's options. The function can still be called directly.

    `name`: what the model calls it. `repeatable`: it may run again after a crash. `approval`: each call needs
    a person's approval, or those for which this predicate on the arguments is true. `writes`: it changes the
    working directory, so it gets checkpoints and runs alone. `sequential`: it runs alone, and not together
    with the reply's other calls. `timeout`: the seconds that a call may take. `concurrency`: how many calls
    may run at once in this program. `remote`: it runs as a Ray task with these resources, and not here.
    """
    if unknown := options.keys() - _Options.__optional_keys__:
        raise TypeError(f"tool() got an unexpected keyword argument {min(unknown)!r}")

    def mark(plain: F) -> F:
        def call(*args: Any, **kwargs: Any) -> Any:
            return plain(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await plain(*args, **kwargs)

        marked = functools.wraps(plain)(call_async if inspect.iscoroutinefunction(plain) else call)
        vars(marked)["__segue_tool__"] = options_of(plain) | options
        if (resources := options.get("remote")) is not None:
            vars(marked)["__segue_remote__"] = locate(plain, resources)
        return cast(F, marked)

    return mark if function is None else mark(function)


def options_of(function: Callable[..., Any]) -> _Options:
    marks = (getattr(each, "__segue_tool__", None) for each in signatures.layers(function))
    return next((it for it in marks if isinstance(it, dict)), _Options())  # type: ignore[return-value]


def _is_remote(function: object) -> bool:
    return type(function).__module__.startswith("ray.") or hasattr(function, "__ray_metadata__")


class Untitled(GenerateJsonSchema):
    """Leaves out the titles of fields, which only repeat their names and cost tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def problems_in(error: ValidationError) -> str:
    found = error.errors(include_url=False)[:10]
    return "\n".join(
        ": ".join(filter(None, (".".join(map(str, each["loc"])), each["msg"]))) for each in found
    )


class Function:
    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise BadInput(f"A tool is a function, and {function!r} is not one.")
        layers = signatures.layers(function)
        self._function, self._options = function, options_of(function)
        self.name = self._options.get("name") or getattr(layers[-1], "__name__", type(layers[-1]).__name__)
        if remote := next(filter(_is_remote, layers), None):
            name = getattr(remote, "_function_name", self.name)
            remedy = "Put `@segue.tool(remote={...})` in place of `@ray.remote`."
            raise BadInput(f"{name} cannot be a tool, since only Ray can call it.", remedy)
        if not _NAME.fullmatch(self.name):
            remedy = "Give it 1 to 64 ASCII letters, digits, `_` or `-`, with `segue.tool(name=...)`."
            raise BadInput(f"`{self.name}` cannot be a tool's name.", remedy)
        self._description, described = signatures.read_docstring(function)
        try:
            self._parameters = _typed_parameters(self.name, function)
            self._arguments = _arguments(self._parameters, described)
            self._schema = self._arguments.model_json_schema(schema_generator=Untitled)
        except (NameError, TypeError, ValueError, PydanticUserError) as error:
            cause = str(error).partition("\n")[0]
            raise BadInput(f"The parameters of the tool {self.name} have no schema: {cause}") from error
        del self._schema["title"]
        self.timeout, limit = self._options.get("timeout"), self._options.get("concurrency")
        if not (self.timeout is None or (type(self.timeout) in (int, float) and 0 < self.timeout < _A_YEAR)):
            raise BadInput(f"The `timeout` of the tool {self.name} is not a positive number of seconds.")
        if not (limit is None or (type(limit) is int and limit > 0)):
            raise BadInput(f"The `concurrency` of the tool {self.name} is not a positive whole number.")
        # The closures that one `def` makes, such as one for each user, share the limit.
        code: object = getattr(layers[-1], "__code__", type(layers[-1]))
        self.slots = slots_of((code, self.name), limit) if limit else None
        approval = self._options.get("approval")
        self._predicate = approval if callable(approval) else None
        self._judged = self._predicates_parameters(self._predicate) if self._predicate else []
        places = (getattr(each, "__segue_remote__", None) for each in layers)
        self.remote = next((self._completed(each) for each in places if isinstance(each, Remote)), None)

    def _completed(self, remote: Remote) -> Remote:
        """Adds what is known only once the function is a tool, and refuses what a task cannot have."""
        if any(map(_wants_deps, signatures.parameters_of(self._function))):
            remedy = "Take a plain `ToolCall`, and use its `caller` or `labels`."
            raise BadInput(f"The tool {self.name} is remote, and `deps` stay in the program.", remedy)
        if self.slots:
            remedy = "Its resources limit how many calls run at once."
            raise BadInput(f"The tool {self.name} is remote, so it cannot have a `concurrency`.", remedy)
        found: Any = sys.modules.get(remote.module)
        for name in remote.name.split("."):
            found = getattr(found, name, None)
        approval = options_of(found).get("approval", False)
        known = {"timeout": self.timeout, "approval": CONDITIONAL if callable(approval) else approval}
        return remote.model_copy(update=known)

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self._function)

    @property
    def has_predicate(self) -> bool:
        return self._predicate is not None

    def _predicates_parameters(self, predicate: Callable[..., object]) -> list[inspect.Parameter]:
        """Annotates with `ToolCall` those that get it, and refuses any that the tool cannot supply."""
        known = [*(it.name for it in self._parameters), *signatures.bound_in(self._function)]
        found: list[inspect.Parameter] = []
        for each in signatures.parameters_of(predicate):
            if each.kind == each.VAR_KEYWORD:
                named = {it.name for it in found}
                given = (it.name for it in self._parameters if not _is_tool_call(it.annotation))
                found += [inspect.Parameter(it, each.KEYWORD_ONLY) for it in given if it not in named]
            elif each.name in known and each.kind != each.VAR_POSITIONAL:
                found.append(each.replace(annotation=each.empty))
            elif each.name == "call" or "ToolCall" in str(each.annotation):
                found.append(each.replace(annotation=ToolCall))
            else:
                problem = (
                    f"The `approval` of the tool {self.name} takes `{each}`, which the tool does not have."
                )
                raise BadInput(problem, f"It may take: {', '.join(dict.fromkeys([*known, 'call']))}.")
        return found

    def entry(self) -> dict[str, object]:
        """Returns the function's entry in the `program` toolset."""
        flags = {it: self._options.get(it, False) for it in _FLAGS}
        flags |= {"approval": CONDITIONAL} if self._predicate else {}
        remote = {"remote": self.remote.model_dump()} if self.remote else {}
        return {"description": self._description, "parameters": self._schema, **flags, **remote}

    def prepared(self, arguments: str, call: ToolCall) -> Callable[[], Any]:
        """Binds the model's arguments to the function. Raises ValidationError if they do not fit."""
        return _bound(self._function, self._parameters, self._values(arguments, call))

    def prepared_predicate(self, arguments: str, call: ToolCall) -> Callable[[], Any]:
        """Like `prepared`, for the predicate. It gets its own copy of the values."""
        assert self._predicate
        values = signatures.bound_in(self._function) | self._values(arguments, call)
        calls = {each.name: call for each in self._judged if each.annotation is ToolCall}
        return _bound(self._predicate, self._judged, values | calls)

    def _values(self, arguments: str, call: ToolCall) -> dict[str, Any]:
        values = vars(self._arguments.model_validate_json(arguments))
        return {each.name: values.get(f"p{n}", call) for n, each in enumerate(self._parameters)}


def _bound(
    function: Callable[..., Any], parameters: list[inspect.Parameter], values: dict[str, Any]
) -> Callable[[], Any]:
    return functools.partial(
        function,
        *(values[each.name] for each in parameters if each.kind == each.POSITIONAL_ONLY),
        **{each.name: values[each.name] for each in parameters if each.kind != each.POSITIONAL_ONLY},
    )


def _typed_parameters(name: str, function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Returns the named parameters with their types evaluated, and refuses those that no model can fill."""
    found, every = [], signatures.parameters_of(function)
    for each in every:
        if signatures.is_variadic(each):
            untyped = each.annotation in (each.empty, Any, object, "Any", "typing.Any", "object")
            if not untyped or all(map(signatures.is_variadic, every)):
                remedy = "Name the parameters, or take a list or a dict. A decorator needs `functools.wraps`."
                raise BadInput(f"A model cannot fill `{each}` of the tool {name}.", remedy)
        elif each is every[0] and each.name in ("self", "cls") and each.annotation is each.empty:
            raise BadInput(f"The tool {name} is a method without its object.", f"Pass `instance.{name}`.")
        else:
            try:
                found.append(each.replace(annotation=signatures.type_of(each, function)))
            except (NameError, AttributeError, SyntaxError) as error:
                problem = f"The type of `{each.name}` in the tool {name} cannot be found: {error}."
                raise BadInput(problem, "Define or import it at the top level of the module.") from error
    return found


def _arguments(parameters: list[inspect.Parameter], described: dict[str, str]) -> type[BaseModel]:
    """Builds a model of the parameters. Its fields are numbered, because pydantic reserves some names."""
    fields: dict[str, Any] = {}
    for n, each in enumerate(parameters):
        if not _is_tool_call(each.annotation):
            hint = each.annotation
            words = described.get(each.name) or signatures.remark_in(hint)
            about: dict[str, Any] = {"description": words} if words else {}
            said = Field(alias=each.name, **about)
            fields[f"p{n}"] = (Annotated[hint, said], ... if each.default is each.empty else each.default)
    return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
