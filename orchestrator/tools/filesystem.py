"""The `filesystem` toolset reads, searches, writes and edits files."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path

from orchestrator.config.expand import PLACEHOLDER, expand_path, with_literals
from orchestrator.config.values import Fields, Section, Source, Value
from orchestrator.model.errors import SegueError
from orchestrator.model.team import PostEdit, Toolset
from orchestrator.model.tools import Arguments, Kit, Output, Place, Site
from orchestrator.system.process import shell_argv
from orchestrator.tools import directories, files, launch
from orchestrator.tools.paths import Reach, locate
from orchestrator.tools.saving import open_directory
from orchestrator.tools.tool import (
    COUNT,
    ToolError,
    ToolList,
    bind_placeholders,
    fields,
    flag,
    joined,
    one_or_many,
    string,
    strings,
)

PATHS_LIMIT = 100
POST_EDIT_SECONDS = 60
_SMALL_FILE = 256_000
"""A file of up to this many bytes is quicker to read directly than in a thread."""

_INSTRUCTIONS = """\
Files: relative paths start at the working directory. Read a file before you change it, and prefer \
editing it to rewriting it."""

_PATH = string("Absolute, or relative to the working directory")
_GLOB = string("A glob: *.py at any depth, or src/**/*.{js,ts} from the directory")
_SKIP = strings("Globs of files and directories to skip")
_CONTEXT = {"type": "integer", "minimum": 0, "maximum": 50, "description": "Lines to show around each match"}
_EDIT = fields(
    ["replace_all"],
    oldText=string("Text that occurs exactly once"),
    newText=string("Its replacement"),
    replace_all=flag("Replace it wherever it occurs"),
)


def _read_post_edit(value: Value) -> PostEdit:
    with value.section() as keys:
        keys["path"].template()
        return PostEdit(
            path=keys["path"].required('a pattern, such as "*.py"'), cmd=keys["cmd"].required("a command")
        )


def _read_folders(value: Value) -> list[str]:
    for item in value.items():
        if item.required("a folder") and set(PLACEHOLDER.sub("", item.template())) & set("*?"):
            item.error("is a pattern, which would match nothing here. Name a folder, or use `permissions`.")
    return [item.name() for item in value.items()]


def read(keys: Section, source: Source) -> Fields:
    return {
        "post_edit": [_read_post_edit(item) for item in keys["post_edit"].items()],
        "ignore_vcs": keys["ignore_vcs"].flag(True),
        "allow_list": _read_folders(keys.limit("allow_list")),
        "deny_list": _read_folders(keys.limit("deny_list")),
    }


def kit(toolset: Toolset, site: Site) -> Kit:
    disk = _Disk(toolset, site.place, site.readable)
    return Kit((*_reading_tools(disk), *_changing_tools(disk)), _INSTRUCTIONS)


def _paths(arguments: Arguments) -> list[str]:
    return one_or_many(arguments, "path", PATHS_LIMIT, "paths")


@dataclass(frozen=True)
class _Disk:
    """Holds what the file tools share: resolving paths, walking directories and `post_edit` commands."""

    toolset: Toolset
    place: Place
    readable: Callable[[str], bool]

    @cached_property
    def cwd(self) -> Path:
        return locate(".", self.place)

    @cached_property
    def reach(self) -> Reach:
        return Reach(self.place, [self.toolset])

    def known(self, path: Path) -> files.LastSeen:
        seen = self.place.seen(str(path))
        return files.LastSeen(seen, path.is_relative_to(self.cwd) and self.readable(str(path)))

    def targets(self, arguments: Arguments) -> list[Path]:
        return [self.reach.resolve(path, writing=True) for path in _paths(arguments)]

    def inside(self, arguments: Arguments) -> bool:
        paths = _paths(arguments) if "paths" in arguments else [arguments.get("path", ".")]
        return all(locate(path, self.place).is_relative_to(self.cwd) for path in paths)

    async def walk(self, arguments: Arguments, visit: Callable[[directories.Walk], str]) -> Output:
        root, exclude = self.reach.resolve(arguments.get("path", ".")), arguments.get("excludePatterns", ())
        walk = directories.Walk(root, self.toolset.ignore_vcs, exclude, self.reach.visible())
        try:
            return Output(await asyncio.to_thread(visit, walk))
        finally:
            walk.cancelled.set()

    def preview(self, arguments: Arguments) -> str | None:
        [path] = self.targets(arguments)
        if "edits" in arguments:
            return files.preview(path, partial(files.edit, path, arguments["edits"], self.known(path)))
        return files.preview(path, partial(files.write, path, arguments["content"], self.known(path)))

    async def post_edit(self, path: Path, done: Output) -> Output:
        relative = os.path.relpath(path, self.cwd)
        names, ran_any = (path.name, relative, f"./{relative}", str(path)), False
        for step in self.toolset.post_edit:
            try:
                pattern = expand_path(step.path, self.place.env)
                if not any(fnmatchcase(name, pattern) for name in names):
                    continue
                ran_any = True
                await self._run_step(step, path)
            except SegueError as error:
                text = f"{done.text} Then the post_edit command `{step.cmd}` failed: {error}"
                done = replace(done, text=text, error=True)
                break
        if ran_any and done.seen:
            # The agent's own formatter must not count as an outside change.
            with suppress(OSError, ToolError):
                done = replace(done, seen={str(path): files.digest(files.load(path))})
        return done

    async def _run_step(self, step: PostEdit, path: Path) -> None:
        command = with_literals(step.cmd, self.place.env)
        command, env = bind_placeholders(command, launch.environment(self.place, {}))
        env["path"] = env["file"] = str(path)
        # Agent files write a bare $path, which must stay one word whatever the file is called.
        argv = shell_argv(f"IFS=; set -f; {command}")
        ran = await launch.run(self.place, argv, env=env, timeout=POST_EDIT_SECONDS)
        if ran.status:
            raise ToolError(f"{'it timed out' if ran.timed_out else f'exit status {ran.status}'}\n{ran.text}")


def _reading_tools(disk: _Disk) -> ToolList:
    tools = ToolList(
        writes=False, free=disk.inside, parallel=True, repeatable=True, confined=True, reads_locally=True
    )

    @tools.add(
        "Read a text file, whole or in part, or look at an image.",
        fields(
            ["line", "limit", "line_numbers"],
            path=_PATH,
            line=COUNT | {"description": "The first line to read, from 1"},
            limit=COUNT | {"description": "How many lines to read"},
            line_numbers=flag("Put its number and a tab before each line; leave those out of edits"),
        ),
    )
    async def read_file(arguments: Arguments) -> Output:
        path = disk.reach.resolve(arguments["path"])
        if files.holds_image(path):
            return await asyncio.to_thread(files.read_image, path)
        known = files.LastSeen(disk.place.seen(str(path)) if arguments.keys() & {"line", "limit"} else None)
        part = arguments.get("line", 1), arguments.get("limit"), arguments.get("line_numbers", False)
        if path.stat().st_size <= _SMALL_FILE:
            return files.read(path, known, *part)
        return await asyncio.to_thread(files.read, path, known, *part)

    @tools.add("Read several files at once.", fields(paths=strings("The files")), aliases=("read_file",))
    async def read_multiple_files(arguments: Arguments) -> Output:
        parts: list[Output] = []
        room = files.FILE_LIMIT
        for path in _paths(arguments):
            try:
                part = await read_file({"path": path})
            except (OSError, ValueError, SegueError) as error:
                part = Output(str(error), error=True)
            if (size := len(part.text) + sum(len(data) for _, data in part.images)) > room:
                part = Output(f"Left out: one call reads at most {files.FILE_LIMIT:,} bytes.", error=True)
            else:
                room -= size
            parts.append(replace(part, text=f"=== {path} ===\n{part.text}"))
        return joined(parts)

    @tools.add("List a directory.", fields(["path"], path=_PATH))
    async def list_directory(arguments: Arguments) -> Output:
        return await disk.walk(arguments, lambda walk: directories.tree(walk, 1))

    @tools.add(
        "List a directory and everything below it.",
        fields(["path", "max_depth"], path=_PATH, max_depth=COUNT),
    )
    async def directory_tree(arguments: Arguments) -> Output:
        return await disk.walk(arguments, lambda walk: directories.tree(walk, arguments.get("max_depth")))

    @tools.add(
        "Find files by name, below a directory.",
        fields(["path", "excludePatterns"], pattern=_GLOB, path=_PATH, excludePatterns=_SKIP),
        related=("list_directory", "directory_tree"),
    )
    async def find_files(arguments: Arguments) -> Output:
        if not arguments["pattern"].strip():
            raise ToolError("`pattern` is empty.")
        return await disk.walk(arguments, lambda walk: directories.find(walk, arguments["pattern"], disk.cwd))

    @tools.add(
        "Find the lines that contain some text, in a file or below a directory.",
        fields(
            ["path", "is_regex", "ignore_case", "context", "excludePatterns"],
            path=_PATH,
            query=string("The text to find"),
            is_regex=flag("Read the query as a regular expression"),
            ignore_case=flag("Match in any letter case"),
            context=_CONTEXT,
            excludePatterns=_SKIP,
        ),
    )
    async def search_files_content(arguments: Arguments) -> Output:
        if not arguments["query"]:
            raise ToolError("`query` is empty.")
        options = {key: arguments[key] for key in ("is_regex", "ignore_case", "context") if key in arguments}
        query = directories.Query(arguments["query"], **options)
        return await disk.walk(
            arguments, lambda walk: directories.search(walk, query, disk.cwd, disk.readable)
        )

    return tools


def _changing_tools(disk: _Disk) -> ToolList:
    tools = ToolList(targets=disk.targets, confined=True)
    folders = fields(["path", "paths"], path=_PATH, paths=strings("Several directories, in place of path"))

    @tools.add(
        "Create or replace a file, and any directories that it needs.",
        fields(path=_PATH, content=string("The whole text")),
        preview=disk.preview,
    )
    async def write_file(arguments: Arguments) -> Output:
        [path] = disk.targets(arguments)
        done = await asyncio.to_thread(files.write, path, arguments["content"], disk.known(path))
        return await disk.post_edit(
            path, replace(done, text=f"Wrote {arguments['path']}. {done.text}".strip())
        )

    @tools.add(
        "Replace pieces of a file, in order. If one edit fails, none is made.",
        fields(path=_PATH, edits={"type": "array", "items": _EDIT}),
        preview=disk.preview,
    )
    async def edit_file(arguments: Arguments) -> Output:
        [path] = disk.targets(arguments)
        done = await asyncio.to_thread(files.edit, path, arguments["edits"], disk.known(path))
        return await disk.post_edit(
            path, replace(done, text=f"Edited {arguments['path']}. {done.text}".strip())
        )

    @tools.add("Create a directory and its parents.", folders, repeatable=True)
    async def create_directory(arguments: Arguments) -> Output:
        for path in disk.targets(arguments):
            with open_directory(path.parent) as parent:
                (parent / path.name).mkdir(exist_ok=True)
        return Output(f"Created {', '.join(_paths(arguments))}.")

    @tools.add("Remove an empty directory.", folders)
    async def remove_directory(arguments: Arguments) -> Output:
        for path in disk.targets(arguments):
            path.stat()
            with open_directory(path.parent) as parent:
                (parent / path.name).rmdir()
        return Output(f"Removed {', '.join(_paths(arguments))}.")

    return tools
