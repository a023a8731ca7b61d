"""What only some users need is an extra of the package."""

from importlib.util import find_spec

from orchestrator.model.errors import BadInput


def how_to_install(extra: str) -> str:
    """By path: the name `segue` in the package index is another project's."""
    return f"In Segue's checkout, run `pip install '.[{extra}]'`."


def require(extra: str, purpose: str, *packages: str) -> None:
    for package in packages:
        try:
            found = find_spec(package)
        except ModuleNotFoundError:
            found = None
        if found is None:
            raise BadInput(f"{purpose} needs the extra `{extra}`.", how_to_install(extra))
