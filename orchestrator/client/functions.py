"""This module turns a Python function into a tool: it defines `@tool`, and builds the JSON Schema."""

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

_FLAGS = ("repeatable", "approval", "writes", "sequential")
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_ARGUMENTS = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:(?:[ \t]+.*)?(?:\n|\Z))*)", re.MULTILINE)
_GOOGLE = re.compile(r"^([ \t]+)(\w+)(?: \(.*?\))?:(.*(?:\n\1[ \t]+.*)*)", re.MULTILINE)
_SPHINX = re.compile(r"^:param (?:[^:\n]* )?(\w+):(.*(?:\n[ \t]+.*)*)\n?", re.MULTILINE)


@dataclass(frozen=True)
class ToolCall:
    """Identifies the current call. A tool gets it in a parameter of this type, hidden from the model."""

    key: str
    """An idempotency key: it is the same on every retry of this call."""
    session: str


class _Options(TypedDict, total=False):
    name: str | None
    repeatable: bool
    approval: bool
    writes: bool
    sequential: bool


@overload
def tool(function: F, /, **options: Unpack[_Options]) -> F: ...
@overload
def tool(**options: Unpack[_Options]) -> Callable[[F], F]: ...
def tool(function: F | None = None, /, **options: Unpack[_Options]) -> F | Callable[[F], F]:
    """Sets a tool's options. The function can still be called directly.

    `name`: what the model calls it. `repeatable`: it may run again after a crash. `approval`: each call needs
    a person's approval. `writes`: it changes the working directory, so it gets checkpoints and runs alone.
    `sequential`: it runs alone, and not together with the reply's other calls.
    """
    if unknown := options.keys() - _Options.__optional_keys__:
        raise TypeError(f"tool() got an unexpected keyword argument {min(unknown)!r}")

    def mark(plain: F) -> F:
        def call(*args: Any, **kwargs: Any) -> Any:
            return plain(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await plain(*args, **kwargs)

        marked = functools.wraps(plain)(call_async if inspect.iscoroutinefunction(plain) else call)
        vars(marked)["__segue_tool__"] = options
        return cast(F, marked)

    return mark if function is None else mark(function)


class Untitled(GenerateJsonSchema):
    """Leaves out the titles of fields, which only repeat their names and cost tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def problems_in(error: ValidationError) -> str:
    found = error.errors(include_url=False)[:10]
    return "\n".join(
        ": ".join(filter(None, (".".join(map(str, each["loc"])), each["msg"]))) for each in found
    )


def _layers(function: Any) -> list[Any]:
    """Returns the function and each function that it wraps, outermost first."""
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
        self._function, self._options = function, next((it for it in marks if it is not None), _Options())
        self.name = self._options.get("name") or getattr(layers[-1], "__name__", type(layers[-1]).__name__)
        if not _NAME.fullmatch(self.name):
            remedy = "Give it 1 to 64 ASCII letters, digits, `_` or `-`, with `segue.tool(name=...)`."
            raise BadInput(f"`{self.name}` cannot be a tool's name.", remedy)
        self._description, described = _read_docstring(inspect.getdoc(layers[-1]) or "")
        # The model must not override the arguments that a partial has bound.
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
        """Returns the function's entry in the `program` toolset."""
        flags = {it: self._options.get(it, False) for it in _FLAGS}
        return {"description": self._description, "parameters": self._schema, **flags}

    def prepared(self, arguments: str, call: ToolCall) -> Callable[[], Any]:
        """Binds the model's arguments to the function. Raises ValidationError if they do not fit."""
        values = vars(self._arguments.model_validate_json(arguments))
        given = [(each, values.get(f"p{n}", call)) for n, each in enumerate(self._parameters)]
        return functools.partial(
            self._function,
            *(value for each, value in given if each.kind == each.POSITIONAL_ONLY),
            **{each.name: value for each, value in given if each.kind != each.POSITIONAL_ONLY},
        )


def _arguments(parameters: list[inspect.Parameter], described: dict[str, str]) -> type[BaseModel]:
    """Builds a model of the parameters. Its fields are numbered, because pydantic reserves some names."""
    fields: dict[str, Any] = {}
    for n, each in enumerate(parameters):
        if each.annotation not in (ToolCall, ToolCall | None):
            hint = Any if each.annotation is each.empty else each.annotation
            about: dict[str, Any] = {"description": described[each.name]} if each.name in described else {}
            said = Field(alias=each.name, **about)
            fields[f"p{n}"] = (Annotated[hint, said], ... if each.default is each.empty else each.default)
    return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Returns the description, and each parameter's text from an `Args:` section or `:param` lines."""
    section = _ARGUMENTS.search(text)
    found = [each[1:] for each in _GOOGLE.findall(section[1])] if section else _SPHINX.findall(text)
    rest = _SPHINX.sub("", _ARGUMENTS.sub("", text))
    return rest.strip(), {name: " ".join(words.split()) for name, words in found}
