"""This module reads a function that is to be a tool: its parameters, their types and its docstring."""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

_ARGUMENTS = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:(?:[ \t]+.*)?(?:\n|\Z))*)", re.MULTILINE)
_GOOGLE = re.compile(r"^([ \t]+)(\w+)(?: \(.*?\))?:(.*(?:\n\1[ \t]+.*)*)", re.MULTILINE)
_SPHINX = re.compile(r"^:param (?:[^:\n]* )?(\w+):(.*(?:\n[ \t]+.*)*)\n?", re.MULTILINE)
_TYPE_OF_DEPS = re.compile(r"(?<=\bToolCall)\[(?:[^][]|\[[^]]*\])*\]")

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _signature = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _signature = inspect.signature


def layers(function: Any) -> list[Any]:
    """Returns the function and each function that it wraps, outermost first."""
    inner = (
        function.func if isinstance(function, functools.partial) else getattr(function, "__wrapped__", None)
    )
    return [function, *(layers(inner) if inner else ())]


def bound_in(function: Callable[..., Any]) -> dict[str, Any]:
    """Returns the keyword arguments that partials have bound."""
    partials = (it for it in reversed(layers(function)) if isinstance(it, functools.partial))
    return {name: value for it in partials for name, value in it.keywords.items()}


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Returns the parameters that a caller must fill. Those that a partial has bound are not among them."""
    bound = bound_in(function)
    return [each for each in _signature(function).parameters.values() if each.name not in bound]


def is_variadic(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)


def type_of(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    """Evaluates one annotation. The others, such as the return type, may exist only for a type checker."""
    if (hint := parameter.annotation) is parameter.empty:
        return Any
    if isinstance(text := getattr(hint, "__forward_arg__", hint), str):
        hint = _TYPE_OF_DEPS.sub("", text)
    source, holder = _source(function), SimpleNamespace(__annotations__={"it": hint})
    names = getattr(source, "__globals__", {})
    return get_type_hints(holder, names, dict(_local_names(source)), include_extras=True)["it"]


def _source(function: Any) -> Any:
    """Returns the `def` that has the parameters."""
    inner = layers(function)[-1]
    if inspect.isroutine(inner):
        return inner
    kind, name = (inner, "__init__") if isinstance(inner, type) else (type(inner), "__call__")
    return inspect.unwrap(getattr(kind, name))


def _local_names(source: Any) -> Iterator[tuple[str, object]]:
    """Yields the variables of the functions that enclose a `def`, as far as they still exist."""
    if not (code := getattr(source, "__code__", None)):
        return
    frames, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        outer = frame.f_code
        if outer.co_filename == code.co_filename and code.co_qualname.startswith(f"{outer.co_qualname}."):
            frames.append(frame)
    for frame in reversed(frames):
        yield from frame.f_locals.items()
    for name, cell in zip(code.co_freevars, source.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            yield name, cell.cell_contents


def remark_in(hint: Any) -> str:
    """Returns the text of `Annotated[int, "text"]`, also if that is made optional."""
    if get_origin(hint) is Annotated:
        return " ".join(each for each in hint.__metadata__ if isinstance(each, str))
    return " ".join(filter(None, map(remark_in, get_args(hint)))) if type(None) in get_args(hint) else ""


def read_docstring(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """Returns the description, and each parameter's text from an `Args:` section or `:param` lines."""
    inner = layers(function)[-1]
    method = None if inspect.isroutine(inner) or isinstance(inner, type) else _source(inner)
    text = inspect.getdoc(method if inspect.isfunction(method) and method.__doc__ else inner) or ""
    section = _ARGUMENTS.search(text)
    found = [each[1:] for each in _GOOGLE.findall(section[1])] if section else _SPHINX.findall(text)
    rest = _SPHINX.sub("", _ARGUMENTS.sub("", text))
    return rest.strip(), {name: " ".join(words.split()) for name, words in found}
