"""This module tells whether tools in two programs are the same, so that one may stand in for the other."""

import hashlib
import inspect
import pickle
import sys
from pathlib import Path
from types import FunctionType, ModuleType

from orchestrator.client import functions

_MOST_BYTES = 1_000_000


def import_name(code: object) -> str:
    """Returns the name by which a function or class is imported, or "" if importing cannot give it."""
    code, predicate = _unmarked(code), _predicate_of(code)
    if not isinstance(code, FunctionType | type):
        return ""
    found: object = (module := sys.modules.get(code.__module__))
    for name in code.__qualname__.split("."):
        found = getattr(found, name, None)
    # A predicate that was added later may hold one user's limit.
    same = _unmarked(found) is code and predicate in (None, _predicate_of(found))
    return f"{_name_of(module)}:{code.__qualname__}" if same else ""


def _predicate_of(code: object) -> object:
    approval = functions.options_of(code).get("approval") if callable(code) else None
    return approval if callable(approval) else None


def _unmarked(code: object) -> object:
    """Takes off the wrappers of `segue.tool`, which only add options."""
    marked = isinstance(code, FunctionType) and code.__globals__ is vars(functions)
    return _unmarked(vars(code)["__wrapped__"]) if marked and "__wrapped__" in vars(code) else code


def _name_of(module: ModuleType | None) -> str:
    """A script has the name that importing it would give."""
    if module is None or module.__name__ not in ("__main__", "__mp_main__"):
        return module.__name__ if module else ""
    return module.__spec__.name if module.__spec__ else Path(getattr(module, "__file__", "") or "").stem


def fingerprint(code: object) -> str | None:
    """Returns a digest of a tool with everything that it holds, or None if that cannot be compared.

    Two closures with one fingerprint hold equal data, so neither is for another user than the other.
    """
    try:
        return _Digest().of(code)
    except Exception:  # It holds a connection, a lock, a cycle, or too much.
        return None


def salted(fingerprint: str | None, salt: str) -> str:
    return hashlib.sha256(f"{salt}:{fingerprint}".encode()).hexdigest()[:32] if fingerprint else ""


class _Digest(pickle.Pickler):
    """Hashes an object's pickle, and keeps none of it."""

    def __init__(self) -> None:
        super().__init__(self, 4)
        self.fast = True  # The bytes then depend on values alone, and not on which objects are shared.
        self._hash, self._size = hashlib.sha256(), 0

    def of(self, value: object) -> str:
        self.dump(value)
        return self._hash.hexdigest()

    def write(self, data: bytes) -> None:
        self._size += len(data)
        if self._size > _MOST_BYTES:
            raise OverflowError
        self._hash.update(data)

    def persistent_id(self, value: object) -> object:
        if type(value) in (set, frozenset):
            assert isinstance(value, set | frozenset)
            return sorted(_Digest().of(each) for each in value)
        if isinstance(value, ModuleType):
            return _name_of(value)
        if not isinstance(value, FunctionType | type):
            return None
        if name := import_name(value):
            return name
        if isinstance(value, type):
            return None  # Pickle refuses a local class, whose methods may hold anything.
        held = inspect.getclosurevars(value).nonlocals
        place = _name_of(sys.modules.get(value.__globals__["__name__"])), value.__code__.co_qualname
        return _Digest().of((place, held, value.__defaults__, value.__kwdefaults__, _predicate_of(value)))
