"""Every verb and every kind of update by name, for a transport that carries them as JSON."""

import pkgutil
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any, TypeVar, get_type_hints

from pydantic import TypeAdapter
from pydantic.alias_generators import to_snake

from orchestrator import verbs
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.verb import Data, Request, Update

D = TypeVar("D", bound=Data)


def name_of(kind: type[Data]) -> str:
    return to_snake(kind.__name__)


@cache
def all_verbs() -> dict[str, type[Request]]:
    return _by_name(kind for kind in _subclasses(Request) if hasattr(kind, "handle"))


@cache
def all_updates() -> dict[str, type[Update]]:
    return _by_name(_subclasses(Update))


@cache
def reply_of(verb: type[Request]) -> TypeAdapter[Any]:
    """Reads and writes the verb's reply."""
    handle = next(vars(kind)["handle"] for kind in verb.__mro__ if "handle" in vars(kind))
    return TypeAdapter(get_type_hints(handle, localns={"Connection": Connection})["return"])


def _subclasses(base: type[D]) -> Iterator[type[D]]:
    for module in pkgutil.walk_packages(verbs.__path__, f"{verbs.__name__}."):
        for kind in vars(import_module(module.name)).values():
            if isinstance(kind, type) and kind.__module__ == module.name and base in kind.__mro__[1:]:
                yield kind


def _by_name(kinds: Iterator[type[D]]) -> dict[str, type[D]]:
    found: dict[str, type[D]] = {}
    for kind in kinds:
        if (other := found.setdefault(name_of(kind), kind)) is not kind:
            raise TypeError(f"{other.__module__} and {kind.__module__} both define {kind.__name__}.")
    return found
