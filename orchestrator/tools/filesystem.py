"""The `filesystem` toolset."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from orchestrator.config.toolset_types import Fields, Source
from orchestrator.config.values import Section, Value
from orchestrator.model.team import PostEdit, Toolset
from orchestrator.model.tools import Arguments, Kit, Output, Place, Site, Tool
from orchestrator.system.process import shell_argv
from orchestrator.tools import directories, files, launch
from orchestrator.tools.permissions import expand_home
from orchestrator.tools.tool import ToolError, bound, fields, string, strings

PATHS_LIMIT = 100
POST_EDIT_SECONDS = 60
_SMALL_FILE = 256_000
"""Bytes that take less time to read than to hand to a thread."""

_INSTRUCTIONS = """\
Files: relative paths start at the working directory. Read a file before you change it, and prefer \
editing it to rewriting it."""

_PATH = string("Absolute, or relative to the working directory")
_COUNT = {"type": "integer", "minimum": 1}
_EDIT = fields(oldText=string("Text that occurs exactly once"), newText=string("Its replacement"))


def _read_post_edit(value: Value) -> PostEdit:
    with value.section() as keys:
        keys["path"].literal()
        return PostEdit(
            path=keys["path"].required('a pattern, such as "*.py"'), cmd=keys["cmd"].required("a command")
        )


def read(keys: Section, source: Source) -> Fields:
    return {
        "post_edit": [_read_post_edit(item) for item in keys["post_edit"].items()],
        "ignore_vcs": keys["ignore_vcs"].flag(True),
    }


def kit(toolset: Toolset, site: Site) -> Kit:
    disk = _Disk(toolset, site.place, site.readable)
    reading = (
        Tool(
            "read_file",
            "Read a text file, whole or in part, or look at an image.",
            fields(
                ["line", "limit"],
                path=_PATH,
                line=_COUNT | {"description": "The first line to read, from 1"},
                limit=_COUNT | {"description": "How many lines to read"},
            ),
            disk.read,
        ),
        Tool(
            "read_multiple_files",
            "Read several files at once.",
            fields(paths=strings("The files")),
            disk.read_many,
            aliases=("read_file",),
        ),
        Tool("list_directory", "List a directory.", fields(["path"], path=_PATH), disk.list_one),
        Tool(
            "directory_tree",
            "List a directory and everything below it.",
            fields(["path", "max_depth"], path=_PATH, max_depth=_COUNT),
            disk.tree,
        ),
        Tool(
            "search_files_content",
            "Find the lines that contain some text, in a file or below a directory.",
            fields(
                ["path", "is_regex", "excludePatterns"],
                path=_PATH,
                query=string("The text to find; letter case matters"),
                is_regex={"type": "boolean", "description": "Read the query as a regular expression"},
                excludePatterns=strings("Globs of files and directories to skip"),
            ),
            disk.search,
        ),
    )
    folders = fields(["path", "paths"], path=_PATH, paths=strings("Several directories, in place of path"))
    changing = (
        Tool(
            "write_file",
            "Create or replace a file, and any directories that it needs.",
            fields(path=_PATH, content=string("The whole text")),
            disk.write,
            targets=disk.targets,
        ),
        Tool(
            "edit_file",
            "Replace pieces of a file, in order. If one edit fails, none is made.",
            fields(path=_PATH, edits={"type": "array", "items": _EDIT}),
            disk.edit,
            targets=disk.targets,
        ),
        Tool(
            "create_directory", "Create a directory and its parents.", folders, disk.create, repeatable=True
        ),
        Tool("remove_directory", "Remove an empty directory.", folders, disk.remove),
    )
    harmless = [
        replace(tool, writes=False, free=disk.inside, parallel=True, repeatable=True) for tool in reading
    ]
    return Kit((*harmless, *changing), _INSTRUCTIONS)


def locate(path: str, place: Place) -> Path:
    """The real file that a path from a model names."""
    return Path(os.path.realpath(place.cwd / expand_home(path, place.env.get("HOME", "~"))))


def _paths(arguments: Arguments) -> list[str]:
    paths = [*([arguments["path"]] if "path" in arguments else []), *arguments.get("paths", [])]
    if not 0 < len(paths) <= PATHS_LIMIT:
        raise ToolError(f"Give from 1 to {PATHS_LIMIT} paths.")
    return paths


@dataclass(frozen=True)
class _Disk:
    toolset: Toolset
    place: Place
    readable: Callable[[str], bool]

    @cached_property
    def _cwd(self) -> Path:
        return locate(".", self.place)

    def _path(self, arguments: Arguments) -> Path:
        return locate(arguments.get("path", "."), self.place)

    def targets(self, arguments: Arguments) -> list[Path]:
        return [self._path(arguments)]

    def inside(self, arguments: Arguments) -> bool:
        paths = _paths(arguments) if "paths" in arguments else [arguments.get("path", ".")]
        return all(locate(path, self.place).is_relative_to(self._cwd) for path in paths)

    async def read(self, arguments: Arguments) -> Output:
        path, line, limit = self._path(arguments), arguments.get("line", 1), arguments.get("limit")
        if path.stat().st_size <= _SMALL_FILE:
            return files.read(path, line, limit)
        return await asyncio.to_thread(files.read, path, line, limit)

    async def read_many(self, arguments: Arguments) -> Output:
        parts: list[Output] = []
        room = files.FILE_LIMIT
        for path in _paths(arguments):
            try:
                part = await self.read({"path": path})
            except (OSError, ValueError, ToolError) as error:
                part = Output(str(error), error=True)
            if (size := len(part.text) + sum(len(data) for _, data in part.images)) > room:
                part = Output(f"Left out: one call reads at most {files.FILE_LIMIT:,} bytes.", error=True)
            else:
                room -= size
            parts.append(replace(part, text=f"=== {path} ===\n{part.text}"))
        return Output(
            "\n\n".join(part.text for part in parts),
            error=all(part.error for part in parts),
            images=tuple(image for part in parts for image in part.images),
        )

    async def _walk(self, arguments: Arguments, visit: Callable[[directories.Walk], str]) -> Output:
        exclude = arguments.get("excludePatterns", ())
        walk = directories.Walk(self._path(arguments), self.toolset.ignore_vcs, exclude)
        try:
            return Output(await asyncio.to_thread(visit, walk))
        finally:
            walk.cancelled.set()

    async def list_one(self, arguments: Arguments) -> Output:
        return await self.tree(arguments | {"max_depth": 1})

    async def tree(self, arguments: Arguments) -> Output:
        return await self._walk(arguments, lambda walk: directories.tree(walk, arguments.get("max_depth")))

    async def search(self, arguments: Arguments) -> Output:
        query, is_regex = arguments["query"], arguments.get("is_regex", False)
        if not query:
            raise ToolError("`query` is empty.")
        return await self._walk(
            arguments, lambda walk: directories.search(walk, query, is_regex, self._cwd, self.readable)
        )

    async def write(self, arguments: Arguments) -> Output:
        path = self._path(arguments)
        await asyncio.to_thread(files.write, path, arguments["content"])
        return await self._post_edit(path, f"Wrote {arguments['path']}.")

    async def edit(self, arguments: Arguments) -> Output:
        path = self._path(arguments)
        await asyncio.to_thread(files.edit, path, arguments["edits"])
        return await self._post_edit(path, f"Edited {arguments['path']}.")

    async def _post_edit(self, path: Path, done: str) -> Output:
        for step in self.toolset.post_edit:
            relative = os.path.relpath(path, self._cwd)
            if not any(
                fnmatchcase(name, step.path) for name in (path.name, relative, f"./{relative}", str(path))
            ):
                continue
            command, env = bound(step.cmd, self.place.env)
            env["path"] = env["file"] = str(path)
            # Agent files write a bare $path, which must stay one word whatever the file is called.
            command = f"IFS=; set -f; {command}"
            ran = await launch.run(self.place, shell_argv(command), env=env, timeout=POST_EDIT_SECONDS)
            if ran.status:
                how = "timed out" if ran.timed_out else f"failed with exit status {ran.status}"
                return Output(
                    f"{done} Then the post_edit command `{step.cmd}` {how}:\n{ran.text}", error=True
                )
        return Output(done)

    async def create(self, arguments: Arguments) -> Output:
        for path in (paths := _paths(arguments)):
            await asyncio.to_thread(locate(path, self.place).mkdir, parents=True, exist_ok=True)
        return Output(f"Created {', '.join(paths)}.")

    async def remove(self, arguments: Arguments) -> Output:
        for path in (paths := _paths(arguments)):
            await asyncio.to_thread(locate(path, self.place).rmdir)
        return Output(f"Removed {', '.join(paths)}.")
