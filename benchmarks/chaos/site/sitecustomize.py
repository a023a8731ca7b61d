"""Loaded by every Python process of the test cluster, so that Ray takes the address that its node was given.

Left alone, several of them connect towards a public resolver to learn it, whatever `ray start` was told.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType


class Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["node_ip_address_from_perspective"] = lambda _=None: os.environ["NODE_ADDRESS"]


class Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "ray._private.services" else None
        if spec and spec.origin:
            spec.loader = Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, Finder())
