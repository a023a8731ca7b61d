"""Faults to plant in the workers, to show that the audit finds them. Each returns the example's app."""

import secrets
from importlib import import_module
from typing import Any

PLANTS = ("any_deps", "any_version", "any_key", "no_ids", "no_upgrade")


def _shop() -> Any:
    return import_module("shop")


def any_deps() -> Any:
    """A call runs with whatever the process was given last."""
    from orchestrator.client.bindings import Bindings

    target, account, latest = Bindings.target, _shop().Account, list[object]()

    def remembered(user: str) -> object:
        latest[:] = [account(user)]
        return latest[0]

    def planted(self: Bindings, call: Any) -> Any:
        found = target(self, call)
        return found._replace(deps=latest[0]) if latest and not isinstance(found, str) else found

    _shop().Account = remembered
    Bindings.target = planted  # type: ignore[method-assign]
    return _shop().app


def any_version() -> Any:
    """A call runs on any tool of its name."""
    from orchestrator.client import bindings

    bindings._difference = lambda top, agent, call: ""
    return _shop().app


def any_key() -> Any:
    """A user's sessions go on under the key that the engine's other user has."""
    from benchmarks.deploy.evidence import KEYS

    connect = _shop().connect
    if _shop().VERSION == "2":
        _shop().connect = lambda user: connect(user | {"key": KEYS["bob"]})
    return _shop().app


def no_ids() -> Any:
    """A repeated message is not recognised."""
    from segue import AsyncClient

    stream: Any = AsyncClient.stream

    def planted(self: AsyncClient, *arguments: Any, **keywords: Any) -> Any:
        return stream(self, *arguments, **keywords | {"id": keywords.get("id") and secrets.token_hex(8)})

    AsyncClient.stream = planted
    return _shop().app


def no_upgrade() -> Any:
    """Sessions of the old version are left waiting."""
    from segue import AsyncClient

    async def planted(*_: Any, **__: Any) -> None:
        pass

    AsyncClient.upgrade = planted  # type: ignore[assignment]
    return _shop().app
