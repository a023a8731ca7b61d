"""This module digests the source of a function, with the parts of its project that it uses.

It follows names through top-level statements and imports, without running anything. So comments, layout and
unrelated code, such as an agent's instruction in the same file, make no difference.
"""

import ast
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path

_ALL = "*"
_SHARED_ROOTS = ("site-packages", "dist-packages")

Use = tuple[str, str]
"""A module, and a name in it."""


def source_digest(root: Path, module: str, name: str) -> str:
    """The project is what is under `root`. In a folder of installed packages, it is the module's package."""
    package = module.partition(".")[0] if root.name in _SHARED_ROOTS else None
    sources: dict[str, _Source] = {}
    todo, seen, used = [(module, name)], set[Use](), set[tuple[str, int]]()
    for use in todo:
        if use in seen or package not in (None, use[0].partition(".")[0]):
            continue
        seen.add(use)
        source = sources[use[0]] = sources.get(use[0]) or _Source(root, use[0])
        for at, statement in enumerate(source.statements):
            if use[1] != _ALL and source.bound[at].isdisjoint((use[1], _ALL)):
                continue
            if isinstance(statement, ast.Import | ast.ImportFrom):
                todo += source.imported(statement, use[1])
            elif (use[0], at) not in used:
                used.add((use[0], at))
                todo += source.uses(statement)
    text = "\n".join(ast.unparse(sources[each].statements[at]) for each, at in sorted(used))
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


class _Source:
    def __init__(self, root: Path, module: str) -> None:
        self.module, self.package, self.statements = module, module, list[ast.stmt]()
        file = root.joinpath(*module.split("."), "__init__.py")
        if not file.is_file():
            file, self.package = file.parent.with_suffix(".py"), module.rpartition(".")[0]
        with suppress(OSError, SyntaxError, ValueError):  # It is a library's, or no module.
            self.statements = ast.parse(file.read_bytes()).body
        self.bound = [set(_bound(statement)) for statement in self.statements]

    def uses(self, statement: ast.stmt) -> Iterator[Use]:
        for node in ast.walk(statement):
            if isinstance(node, ast.Name):
                yield self.module, node.id
            elif isinstance(node, ast.Import | ast.ImportFrom):
                yield from self.imported(node, _ALL)

    def imported(self, statement: ast.Import | ast.ImportFrom, wanted: str) -> Iterator[Use]:
        for alias in statement.names:
            if wanted != _ALL and _local_name(alias) not in (wanted, _ALL):
                continue
            if isinstance(statement, ast.Import):
                yield alias.name, _ALL
                continue
            with suppress(ImportError):
                module = resolve_name("." * statement.level + (statement.module or ""), self.package)
                yield module, wanted if alias.name == _ALL else alias.name
                yield f"{module}.{alias.name}", _ALL


def _local_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _bound(node: ast.AST) -> Iterator[str]:
    """Yields the module's names that a statement defines, or whose items or attributes it assigns."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield node.name
        case ast.alias():
            yield _local_name(node)
        case (
            ast.Name(id=name, ctx=ast.Store())
            | ast.Attribute(value=ast.Name(id=name), ctx=ast.Store())
            | ast.Subscript(value=ast.Name(id=name), ctx=ast.Store())
        ):
            yield name
        case ast.comprehension() | ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _bound(child)
