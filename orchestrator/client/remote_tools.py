"""This module reads a tool's `remote=` option, and works out where a task will find the function."""

import math
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypedDict

from orchestrator.client.source_digest import source_digest
from orchestrator.model.errors import BadInput
from orchestrator.model.remote import Remote

_RAY_NAMES = {"num_cpus": "CPU", "num_gpus": "GPU", "memory": "memory"}


class Resources(TypedDict, total=False):
    num_cpus: float
    num_gpus: float
    memory: float
    """Bytes."""
    resources: Mapping[str, float]
    """The cluster's custom resources."""


def not_importable(name: str) -> BadInput:
    return BadInput(
        f"The tool {name} cannot be remote, because a task cannot import it by name.",
        "Make it a plain function at the top of a module, other than the script that you run.",
    )


def locate(function: Callable[..., Any], resources: Resources) -> Remote:
    """Call it when the function is defined, since a deploy may change its file while the program runs."""
    name = getattr(function, "__qualname__", None) or getattr(function, "func", type(function)).__qualname__
    module = sys.modules.get(getattr(function, "__module__", ""))
    file = getattr(module, "__file__", None)
    if not (module and file) or module.__name__ in ("__main__", "__mp_main__") or "<" in name:
        raise not_importable(name)
    path, amounts = Path(file).absolute(), _amounts(name, resources)
    root = path.parents[module.__name__.count(".") + (path.stem == "__init__")]
    return Remote(
        module=module.__name__,
        name=name,
        root=str(root),
        code=source_digest(root, module.__name__, name.partition(".")[0]),
        resources=amounts,
    )


def _amounts(tool: str, given: object) -> dict[str, float]:
    custom = given.get("resources", {}) if isinstance(given, Mapping) else None
    if not (isinstance(given, Mapping) and isinstance(custom, Mapping)):
        raise BadInput(f'`remote` of the tool {tool} is a dict, such as {{"num_cpus": 1}}.')
    if unknown := given.keys() - {*_RAY_NAMES, "resources"}:
        remedy = "It takes num_cpus, num_gpus, memory and resources."
        raise BadInput(f"`remote` of the tool {tool} cannot have `{min(map(str, unknown))}`.", remedy)
    found = {"CPU": 1, **custom, **{ray: given[key] for key, ray in _RAY_NAMES.items() if key in given}}
    for name, amount in found.items():
        if not (isinstance(name, str) and type(amount) in (int, float) and 0 <= amount < math.inf):
            raise BadInput(
                f"The tool {tool} cannot ask for {amount!r} of {name}.", "Give a number from 0 up."
            )
    return {name: amount for name, amount in found.items() if amount or name == "CPU"}
