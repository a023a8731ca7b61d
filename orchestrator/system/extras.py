"""What only some users need is an extra of the package."""

from importlib.util import find_spec

from orchestrator.model.errors import BadInput


def require(extra: str, purpose: str, *packages: str) -> None:
    for package in packages:
        try:
            found = find_spec(package)
        except ModuleNotFoundError:
            found = None
        if found is None:
            raise BadInput(f"{purpose} needs the extra `{extra}`.", f"Run `pip install 'segue[{extra}]'`.")
