"""A Python function as a tool: its schema, and its arguments and result as the model has them."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict, TypeVar, Unpack, cast, overload

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from orchestrator.model.errors import BadInput

F = TypeVar("F", bound=Callable[..., Any])

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_ARGUMENTS = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:(?:[ \t]+.*)?(?:\n|\Z))*)", re.MULTILINE)
_GOOGLE = re.compile(r"^([ \t]+)(\w+)(?: \(.*?\))?:(.*(?:\n\1[ \t]+.*)*)", re.MULTILINE)
_SPHINX = re.compile(r"^:param (?:[^:\n]* )?(\w+):(.*(?:\n[ \t]+.*)*)\n?", re.MULTILINE)


@dataclass(frozen=True)
class ToolCall:
    """What a tool gets in a parameter of this type. The model does not see that parameter."""

    key: str
    """The same on every repeat of this call, and different for every other call."""
    session: str


@dataclass(frozen=True)
class _Options:
    name: str | None = None
    repeatable: bool = False
    approval: bool = False
    writes: bool = False
    sequential: bool = False


class _Given(TypedDict, total=False):
    name: str | None
    repeatable: bool
    approval: bool
    writes: bool
    sequential: bool


@overload
def tool(function: F, /, **options: Unpack[_Given]) -> F: ...
@overload
def tool(**options: Unpack[_Given]) -> Callable[[F], F]: ...
def tool(function: F | None = None, /, **options: Unpack[_Given]) -> F | Callable[[F], F]:
    """Says how a function is to be run as a tool. It can still be called as before.

    `name`: what the model calls it. `repeatable`: it may run again if its program died while it ran.
    `approval`: each call waits for a person. `writes`: it changes the working directory, so a rewind
    must take that back. `sequential`: it never runs together with the reply's other calls, as
    `writes` also implies.
    """
    chosen = _Options(**options)

    def mark(plain: F) -> F:
        def call(*args: Any, **kwargs: Any) -> Any:
            return plain(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await plain(*args, **kwargs)

        marked = functools.wraps(plain)(call_async if inspect.iscoroutinefunction(plain) else call)
        vars(marked)["__segue_tool__"] = chosen
        return cast(F, marked)

    return mark if function is None else mark(function)


class Untitled(GenerateJsonSchema):
    """A title that repeats a field's name only costs tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def problems_in(error: ValidationError) -> str:
    found = error.errors(include_url=False)[:10]
    return "\n".join(
        ": ".join(filter(None, (".".join(map(str, each["loc"])), each["msg"]))) for each in found
    )


def _layers(function: Any) -> list[Any]:
    """The function, then what it wraps, down to the one that was written."""
    inner = (
        function.func if isinstance(function, functools.partial) else getattr(function, "__wrapped__", None)
    )
    return [function, *(_layers(inner) if inner else ())]


class Function:
    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise BadInput(f"A tool is a function, and {function!r} is not one.")
        layers = _layers(function)
        marks = (getattr(each, "__segue_tool__", None) for each in layers)
        self._function, self._options = function, next(filter(None, marks), _Options())
        self.name = self._options.name or getattr(layers[-1], "__name__", type(layers[-1]).__name__)
        if not _NAME.fullmatch(self.name):
            remedy = "Give it 1 to 64 ASCII letters, digits, `_` or `-`, with `segue.tool(name=...)`."
            raise BadInput(f"`{self.name}` cannot be a tool's name.", remedy)
        self._description, described = _read_docstring(inspect.getdoc(layers[-1]) or "")
        # What a partial has bound is the program's choice, which the model must not overrule.
        bound = {name for each in layers if isinstance(each, functools.partial) for name in each.keywords}
        try:
            parameters = inspect.signature(function, eval_str=True).parameters.values()
            self._parameters = [
                each
                for each in parameters
                if each.name not in bound and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            ]
            self._arguments = _arguments(self._parameters, described)
            self._schema = self._arguments.model_json_schema(schema_generator=Untitled)
        except (NameError, ValueError, PydanticUserError) as error:
            cause = str(error).partition("\n")[0]
            raise BadInput(f"The parameters of the tool {self.name} have no schema: {cause}") from error
        del self._schema["title"]

    def entry(self) -> dict[str, object]:
        """As the `program` toolset lists it."""
        return {
            "description": self._description,
            "parameters": self._schema,
            "repeatable": self._options.repeatable,
            "approval": self._options.approval,
            "writes": self._options.writes,
            "sequential": self._options.sequential,
        }

    def prepared(self, arguments: str, call: ToolCall) -> Callable[[], Any]:
        """Raises ValidationError if the model's arguments do not fit."""
        values = vars(self._arguments.model_validate_json(arguments))
        given = [(each, values.get(f"p{n}", call)) for n, each in enumerate(self._parameters)]
        return functools.partial(
            self._function,
            *(value for each, value in given if each.kind == each.POSITIONAL_ONLY),
            **{each.name: value for each, value in given if each.kind != each.POSITIONAL_ONLY},
        )


def _arguments(parameters: list[inspect.Parameter], described: dict[str, str]) -> type[BaseModel]:
    """The fields go by number, since a parameter may have a name that a pydantic model keeps for itself."""
    fields: dict[str, Any] = {}
    for n, each in enumerate(parameters):
        if each.annotation not in (ToolCall, ToolCall | None):
            hint = Any if each.annotation is each.empty else each.annotation
            said = (
                Field(alias=each.name, description=described[each.name])
                if each.name in described
                else Field(alias=each.name)
            )
            fields[f"p{n}"] = (Annotated[hint, said], ... if each.default is each.empty else each.default)
    return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The description, and what an `Args:` section or `:param` lines say of each parameter."""
    section = _ARGUMENTS.search(text)
    found = [each[1:] for each in _GOOGLE.findall(section[1])] if section else _SPHINX.findall(text)
    rest = _SPHINX.sub("", _ARGUMENTS.sub("", text))
    return rest.strip(), {name: " ".join(words.split()) for name, words in found}
