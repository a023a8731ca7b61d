"""Creates, diffs and removes a sub-agent's git worktree, without touching the parent's files or branches."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.model.errors import SegueError
from orchestrator.system.process import run_program

GIT_SECONDS = 600
INCLUDE = ".worktreeinclude"
DIFF_LIMIT = 100_000_000

_BASE = "refs/worktree/segue-base"
"""Private to each worktree. It is written last, so it also says that the worktree is whole."""
_OTHER_REPOSITORY = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"}
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Segue"), ("EMAIL", "segue@localhost"))
}


async def create(
    cwd: Path,
    target: Path,
    env: Mapping[str, str],
    adjust: Callable[[Path], None] | None = None,
    extras: Sequence[str] = (),
) -> Path:
    """Copy the repository of `cwd` to `target`, as it is now, and return the place of `cwd` in the copy.

    Ignored files are left out, but for those that `extras` or a `.worktreeinclude` file name, as patterns.
    A second call finds the first one's worktree, and leaves it as it is.
    What `adjust` does in the place of `cwd` is part of the start.
    """
    try:
        top = await _top(cwd, env)
    except SegueError as error:
        raise SegueError(
            f"A worktree needs a git repository at {cwd}. Run `git init` there, or turn `worktree` off. "
            f"({error})"
        ) from None
    target = target.absolute()
    inside = target / cwd.resolve().relative_to(top)
    begun = (target / ".git").is_file()
    if not (begun and await _commit(target, env, _BASE)):
        if begun:
            await _git(top, env, "worktree", "remove", "--force", "--force", str(target))
        parent = ["-p", head] if (head := await _commit(top, env, "HEAD")) else []
        base = await _start(top, env, parent)
        await _git(top, env, "worktree", "add", "--force", "--force", "--detach", str(target), base)
        await _copy_submodules(top, target, env)
        if adjust:
            inside.mkdir(parents=True, exist_ok=True)
            adjust(inside)
            await _git(target, env, "reset", "--quiet", base := await _start(target, env, parent))
        if await _inner_repositories(target, env):
            base = await _start(target, env, parent, flat=True)
        await _copy_extras(top, target, env, extras)
        await _git(target, env, "update-ref", _BASE, base)
    inside.mkdir(parents=True, exist_ok=True)  # Git keeps no empty directory.
    return inside


async def _copy_extras(top: Path, target: Path, env: Mapping[str, str], extras: Sequence[str]) -> None:
    patterns = [f"--exclude={pattern}" for pattern in extras]
    patterns += [f"--exclude-from={INCLUDE}"] if (top / INCLUDE).is_file() else []
    listed = await _git(top, env, "ls-files", "-z", "--others", "--ignored", *patterns) if patterns else ""
    await _copy(top, target, listed)


async def _copy(top: Path, target: Path, listed: str) -> None:
    for name in filter(None, listed.split("\0")):
        if ((top / name).is_file() or (top / name).is_symlink()) and not os.path.lexists(target / name):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            await asyncio.to_thread(shutil.copy2, top / name, target / name, follow_symlinks=False)


async def diff(cwd: Path, env: Mapping[str, str]) -> bytes:
    """Every change since `create`, committed or not, for `git apply` at the top of the repository."""
    top = await _own_top(cwd, env)
    tree = await _snapshot(top, env, flat=True)
    with tempfile.TemporaryDirectory() as folder:
        patch = Path(folder, "patch")
        options = ("--patch", "--binary", "--ignore-submodules", f"--output={patch}")
        await _git(top, env, "diff-tree", *options, _BASE, tree)
        if patch.stat().st_size > DIFF_LIMIT:
            raise SegueError(f"The changes are larger than {DIFF_LIMIT:,} bytes. Take them from {top}.")
        return patch.read_bytes()


async def remove(cwd: Path, env: Mapping[str, str]) -> None:
    """Delete the worktree that holds `cwd`, if it is still there."""
    if cwd.exists():
        top = await _own_top(cwd, env)
        await _git(top, env, "worktree", "remove", "--force", "--force", str(top))


async def _start(top: Path, env: Mapping[str, str], parent: list[str], flat: bool = False) -> str:
    tree = await _snapshot(top, env, flat)
    return await _git(top, {**env, **_IDENTITY}, "commit-tree", tree, *parent, "-m", "Start a worktree")


async def _git(cwd: Path, env: Mapping[str, str], *arguments: str, index: Path | None = None) -> str:
    env = {name: value for name, value in env.items() if name not in _OTHER_REPOSITORY}
    if index:
        env["GIT_INDEX_FILE"] = str(index)
    argv = ["git", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", *arguments]
    try:
        ran = await run_program(argv, cwd=cwd, env=env, timeout=GIT_SECONDS, split=True)
    except OSError as error:
        raise SegueError(f"git could not start: {error}") from None
    if ran.status:
        why = f"no answer in {GIT_SECONDS} s" if ran.timed_out else ran.errors.strip()
        raise SegueError(f"git {arguments[0]} failed: {why}")
    return ran.text.removesuffix("\n")


async def _top(cwd: Path, env: Mapping[str, str]) -> Path:
    return (cwd / await _git(cwd, env, "rev-parse", "--show-toplevel")).resolve()


async def _own_top(cwd: Path, env: Mapping[str, str]) -> Path:
    top = await _top(cwd, env)
    if not await _commit(top, env, _BASE):
        raise SegueError(f"{top} is not a worktree that Segue made.")
    return top


async def _commit(top: Path, env: Mapping[str, str], name: str) -> str:
    """Returns the commit that a name stands for, or an empty string."""
    return await _git(top, env, "rev-list", "--ignore-missing", "--max-count=1", name, "--")


async def _snapshot(top: Path, env: Mapping[str, str], flat: bool = False) -> str:
    """A tree of the files as they are, staged in a copy of the index.

    `flat`: with the files of submodules and other inner repositories as plain files.
    """
    real = top / await _git(top, env, "rev-parse", "--git-path", "index")
    with tempfile.TemporaryDirectory() as folder:
        index = Path(folder, "index")
        with suppress(FileNotFoundError):
            shutil.copy2(real, index)
        while flat and (inner := await _inner_repositories(top, env, index)):
            # Git enters one only if the index has a file under it. `add` then finds that this one is missing.
            empty = await _git(top, env, "hash-object", "-w", os.devnull)
            for path in inner:
                stand_in = f"100644,{empty},{path}/.segue-entered"
                await _git(
                    top, env, "update-index", "--add", "--replace", "--cacheinfo", stand_in, index=index
                )
        await _git(top, env, "add", "--all", index=index)
        return await _git(top, env, "write-tree", index=index)


async def _inner_repositories(top: Path, env: Mapping[str, str], index: Path | None = None) -> list[str]:
    staged = await _git(top, env, "ls-files", "-z", "--stage", index=index)
    others = await _git(top, env, "ls-files", "-z", "--others", "--exclude-standard", index=index)
    links = [line.partition("\t")[2] for line in staged.split("\0") if line.startswith("160000 ")]
    return [*links, *(path[:-1] for path in others.split("\0") if path.endswith("/"))]


async def _copy_submodules(top: Path, target: Path, env: Mapping[str, str]) -> None:
    """Copies submodules as plain files, since a new worktree has only their empty folders."""
    for inner in await _inner_repositories(top, env):
        if (top / inner / ".git").exists():
            files = await _git(
                top / inner, env, "ls-files", "-z", "--cached", "--others", "--exclude-standard"
            )
            await _copy(top / inner, target / inner, files)
            await _copy_submodules(top / inner, target / inner, env)
