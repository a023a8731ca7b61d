"""This module imports an object that a command line names, as `module:name` or `file.py:name`."""

import re
import sys
import traceback
from functools import reduce
from importlib import import_module
from pathlib import Path

from orchestrator.model.errors import BadInput

_REFERENCE = re.compile(r"(.+\.py|\w+(?:\.\w+)*):(\w+(?:\.\w+)*)")


def is_reference(text: str) -> bool:
    return bool(_REFERENCE.fullmatch(text)) and not Path(text).exists()


def import_object(text: str) -> object:
    """Looks in the working directory first, as `python -m` does, or else in the file's folder."""
    if not (found := _REFERENCE.fullmatch(text)):
        raise BadInput(f"`{text}` names no Python object.", "Write MODULE:NAME, such as shop:support.")
    name, folder, file = found[1], Path.cwd(), None
    if name.endswith(".py"):
        if not (file := Path(name).resolve()).is_file():
            raise BadInput(f"There is no file {name}.")
        name, folder = file.stem, file.parent
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        module = import_module(name)
    except (Exception, SystemExit) as error:
        frames = [it for it in traceback.extract_tb(error.__traceback__) if "importlib" not in it.filename]
        place = f" ({frames[1].filename}, line {frames[1].lineno})" if len(frames) > 1 else ""
        raise BadInput(f"{found[1]} cannot be imported{place}: {type(error).__name__}: {error}") from None
    if file and Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise BadInput(f"Another module is already called `{name}`.", f"Rename {found[1]}.")
    try:
        return reduce(getattr, found[2].split("."), module)
    except AttributeError:
        raise BadInput(f"{found[1]} has no `{found[2]}`.") from None
