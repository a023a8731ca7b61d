"""This table gives the server each verb by the name that remote clients call it."""

import pkgutil
from importlib import import_module

from orchestrator import verbs
from orchestrator.transport.wire import name_of
from orchestrator.verbs.verb import Request

VERBS: dict[str, type[Request]] = {
    name_of(kind): kind
    for module in pkgutil.walk_packages(verbs.__path__, f"{verbs.__name__}.")
    for kind in vars(import_module(module.name)).values()
    if isinstance(kind, type) and Request in kind.__mro__ and hasattr(kind, "handle")
}
