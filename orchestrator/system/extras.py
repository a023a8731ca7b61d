"""Checks that an optional dependency (a pip extra) is installed, and says how to install it."""

from importlib.util import find_spec

from orchestrator.model.errors import BadInput


def how_to_install(extra: str) -> str:
    """Installs by path, because the name `segue` on PyPI belongs to another project."""
    return f"In Segue's checkout, run `pip install '.[{extra}]'`."


def require(extra: str, purpose: str, *packages: str) -> None:
    if not all(map(find_spec, packages)):
        raise BadInput(f"{purpose} needs the extra `{extra}`.", how_to_install(extra))
