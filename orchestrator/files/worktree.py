"""Creates, reads and removes a session's git worktree, without touching the user's files or branches."""

import asyncio
import filecmp
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from orchestrator.files import shared_dependencies
from orchestrator.files.omissions import rebuildable
from orchestrator.files.trees import Trees
from orchestrator.model.errors import SegueError
from orchestrator.model.work import Work
from orchestrator.system.git_root import git_root
from orchestrator.system.process import run_program

GIT_SECONDS = 600
INCLUDE = ".worktreeinclude"
SETUP = ".worktreesetup"
"""A script that prepares each new worktree. Without one, the project's dependencies are shared."""

_BASE = "refs/worktree/segue-base"
"""Private to each worktree. It is written last, so it also says that the worktree is whole."""
_LITTER = re.compile(r"(?:\.py[co]|\.egg-info/|\.tsbuildinfo|(?:^|/)\.(?:coverage|DS_Store|hypothesis/))$")
_OTHER_REPOSITORY = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"}
IDENTITY = {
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
    work: Work | None = None,
) -> Path:
    """Copies the repository of `cwd` to `target`, as it is now, and returns the place of `cwd` in the copy.

    Ignored files are left out, but for those that `extras` or a `.worktreeinclude` file name, as patterns.
    A second call finds the first one's worktree, and leaves it as it is.
    What `adjust` does in the place of `cwd` is part of the start.
    """
    try:
        top = await top_of(cwd, env)
    except SegueError as error:
        raise SegueError(
            f"A worktree needs a git repository at {cwd}. Run `git init` there, or turn `worktree` off. "
            f"({error})"
        ) from None
    target = target.absolute()
    inside = target / cwd.resolve().relative_to(top)
    begun = (target / ".git").is_file()
    if not (begun and await commit_named(target, env, _BASE)):
        if begun:
            await git(top, env, "worktree", "remove", "--force", "--force", str(target))
        parent = ["-p", head] if (head := await commit_named(top, env, "HEAD")) else []
        base = await _start(top, env, parent)
        await git(top, env, "worktree", "add", "--force", "--force", "--detach", str(target), base)
        await _copy_submodules(top, target, env)
        if adjust:
            inside.mkdir(parents=True, exist_ok=True)
            adjust(inside)
            await git(target, env, "reset", "--quiet", base := await _start(target, env, parent))
        if await _inner_repositories(target, env):
            base = await _start(target, env, parent, flat=True)
        await _copy_extras(top, target, env, extras)
        if not (target / SETUP).is_file():
            listed = await git(top, env, "ls-files", "-z", "-oi", "--exclude-standard", "--directory")
            # A folder that ignores all of itself, as a virtual environment may, is listed by its contents.
            paths = {
                it[:-1] if it[-1] == "/" else it.removesuffix("/pyvenv.cfg")
                for it in listed.split("\0")
                if it
            }
            await asyncio.to_thread(shared_dependencies.share, top, target, sorted(paths))
        if work:
            await _hold(target, env, work, head)
        else:
            await git(target, env, "update-ref", _BASE, base)
    inside.mkdir(parents=True, exist_ok=True)  # Git keeps no empty directory.
    return inside


async def _copy_extras(top: Path, target: Path, env: Mapping[str, str], extras: Sequence[str]) -> None:
    patterns = [f"--exclude={pattern}" for pattern in extras]
    patterns += [f"--exclude-from={INCLUDE}"] if (top / INCLUDE).is_file() else []
    listed = await git(top, env, "ls-files", "-z", "--others", "--ignored", *patterns) if patterns else ""
    await _copy(top, target, listed)


async def _copy(top: Path, target: Path, listed: str) -> None:
    for name in filter(None, listed.split("\0")):
        if ((top / name).is_file() or (top / name).is_symlink()) and not os.path.lexists(target / name):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            await asyncio.to_thread(shutil.copy2, top / name, target / name, follow_symlinks=False)


async def work_in(cwd: Path, env: Mapping[str, str], earlier: Work | None = None) -> Work:
    """Every change since `create`, committed or not, but for what the check of the `earlier` work left.

    If the worktree has been removed, that is the earlier work.
    """
    if not cwd.is_dir():
        if earlier is None:
            raise SegueError(f"Its worktree, {cwd}, is not there any more.")
        return earlier
    top = await _own_top(cwd, env)
    base, tree = await git(top, env, "rev-parse", f"{_BASE}^{{tree}}"), await snapshot(top, env, flat=True)
    if earlier and earlier.base == base and earlier.after_check not in ("", earlier.tree):
        trees = Trees.at(top)
        if trees.has(earlier.tree, earlier.after_check):
            own = await asyncio.to_thread(trees.merge, earlier.after_check, earlier.tree, tree)
            return Work(base=base, tree=tree if own.conflicts else own.tree, after_check=tree)
    return Work(base=base, tree=tree)


async def ignored_output(cwd: Path, env: Mapping[str, str], origin: Path) -> list[str]:
    """Returns what is in the worktree but not in its work, since git ignores it. It leaves caches out."""
    if not (cwd.is_dir() and (top := git_root(cwd))):
        return []
    source, found = git_root(origin) or origin, []
    listed = await git(top, env, "ls-files", "-z", "-oi", "--exclude-standard", "--directory")
    # A folder that holds only ignored files comes just before them.
    paths = [it for it, then in pairwise(listed.split("\0")) if not (it[-1] == "/" and then.startswith(it))]
    for path in paths:
        folders = (it for it in (top / path, *(top / path).parents) if it.is_relative_to(top) and it.is_dir())
        rebuilt = any(rebuildable(it.name, os.listdir(it)) for it in folders)
        if not (rebuilt or _LITTER.search(path) or _is_copy(top / path, source / path)):
            found.append(path)
    return found


def _is_copy(path: Path, source: Path) -> bool:
    if path.is_dir() and not path.is_symlink():
        return all(_is_copy(it, source / it.name) for it in path.iterdir())
    return not path.is_file() or (source.is_file() and filecmp.cmp(path, source, shallow=False))


async def checked(cwd: Path, env: Mapping[str, str], work: Work) -> Work:
    """Notes what a check has just left in the worktree."""
    return work.model_copy(update={"after_check": await snapshot(await _own_top(cwd, env), env, flat=True)})


async def rebase(cwd: Path, env: Mapping[str, str], work: Work, parent: str) -> None:
    """Makes the worktree hold `work`, as uncommitted changes. `parent` is the commit to put its base on."""
    await _hold(await _own_top(cwd, env), env, work, parent)


async def _hold(top: Path, env: Mapping[str, str], work: Work, parent: str) -> None:
    base = await _commit_tree(top, env, work.base, ["-p", parent] if parent else [])
    await git(top, env, "add", "--all")
    await git(top, env, "read-tree", "--reset", "-u", work.tree)
    await git(top, env, "read-tree", "--reset", base)
    await git(top, env, "update-ref", "--no-deref", "HEAD", base)
    await git(top, env, "update-ref", _BASE, base)


async def remove(cwd: Path, env: Mapping[str, str]) -> None:
    """Deletes the worktree that holds `cwd`, if it is still there."""
    if cwd.exists():
        top = await _own_top(cwd, env)
        await git(top, env, "worktree", "remove", "--force", "--force", str(top))


async def _start(top: Path, env: Mapping[str, str], parent: list[str], flat: bool = False) -> str:
    return await _commit_tree(top, env, await snapshot(top, env, flat), parent)


async def _commit_tree(top: Path, env: Mapping[str, str], tree: str, parent: list[str]) -> str:
    return await git(top, {**env, **IDENTITY}, "commit-tree", tree, *parent, "-m", "Start a worktree")


async def git(cwd: Path, env: Mapping[str, str], *arguments: str, index: Path | None = None) -> str:
    env = {name: value for name, value in env.items() if name not in _OTHER_REPOSITORY}
    if index:
        env["GIT_INDEX_FILE"] = str(index)
    argv = ["git", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", *arguments]
    for pause in (0, 0.05, 0.25, 1, 3):
        await asyncio.sleep(pause)
        try:
            ran = await run_program(argv, cwd=cwd, env=env, timeout=GIT_SECONDS, split=True)
        except OSError as error:
            raise SegueError(f"git could not start: {error}") from None
        # Git takes no lock on the list of worktrees, and gives up if it meets one that is half made.
        if not (ran.status and "/commondir" in ran.errors):
            break
    if ran.status:
        why = f"no answer in {GIT_SECONDS} s" if ran.timed_out else ran.errors.strip()
        raise SegueError(f"git {arguments[0]} failed: {why}")
    return ran.text.removesuffix("\n")


async def top_of(cwd: Path, env: Mapping[str, str]) -> Path:
    return (cwd / await git(cwd, env, "rev-parse", "--show-toplevel")).resolve()


async def _own_top(cwd: Path, env: Mapping[str, str]) -> Path:
    top = await top_of(cwd, env)
    if not await commit_named(top, env, _BASE):
        raise SegueError(f"{top} is not a worktree that Segue made.")
    return top


async def commit_named(top: Path, env: Mapping[str, str], name: str) -> str:
    """Returns the commit that a name stands for, or an empty string."""
    return await git(top, env, "rev-list", "--ignore-missing", "--max-count=1", name, "--")


async def snapshot(top: Path, env: Mapping[str, str], flat: bool = False) -> str:
    """A tree of the files as they are, staged in a copy of the index.

    `flat`: with the files of submodules and other inner repositories as plain files.
    """
    real = top / await git(top, env, "rev-parse", "--git-path", "index")
    with tempfile.TemporaryDirectory() as folder:
        index = Path(folder, "index")
        with suppress(FileNotFoundError):
            shutil.copy2(real, index)
        while flat and (inner := await _inner_repositories(top, env, index)):
            # Git enters one only if the index has a file under it. `add` then finds that this one is missing.
            empty = await git(top, env, "hash-object", "-w", os.devnull)
            for path in inner:
                stand_in = f"100644,{empty},{path}/.segue-entered"
                await git(
                    top, env, "update-index", "--add", "--replace", "--cacheinfo", stand_in, index=index
                )
        await git(top, env, "add", "--all", index=index)
        return await git(top, env, "write-tree", index=index)


async def _inner_repositories(top: Path, env: Mapping[str, str], index: Path | None = None) -> list[str]:
    staged = await git(top, env, "ls-files", "-z", "--stage", index=index)
    others = await git(top, env, "ls-files", "-z", "--others", "--exclude-standard", index=index)
    links = [line.partition("\t")[2] for line in staged.split("\0") if line.startswith("160000 ")]
    return [*links, *(path[:-1] for path in others.split("\0") if path.endswith("/"))]


async def _copy_submodules(top: Path, target: Path, env: Mapping[str, str]) -> None:
    """Copies submodules as plain files, since a new worktree has only their empty folders."""
    for inner in await _inner_repositories(top, env):
        if (top / inner / ".git").exists():
            files = await git(
                top / inner, env, "ls-files", "-z", "--cached", "--others", "--exclude-standard"
            )
            await _copy(top / inner, target / inner, files)
            await _copy_submodules(top / inner, target / inner, env)
