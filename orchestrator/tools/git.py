"""The `git` toolset shows status, branches, log, commits and blame. It only reads."""

from dataclasses import replace

from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Output, Site, Tool
from orchestrator.tools import launch
from orchestrator.tools.paths import Reach
from orchestrator.tools.tool import ToolError, fields, harmless, string

_SECONDS = 60
# A repository's own settings could name programs for git to run.
_GIT = ("git", "--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false")
_PLAIN = ("--no-ext-diff", "--no-textconv", "--no-show-signature")
_REVISION = string("A commit, branch or tag; by default HEAD")
_PATH = string("A file, relative to the working directory")


def kit(toolset: Toolset, site: Site) -> Kit:
    place = site.place

    async def git(*words: str) -> Output:
        ran = await launch.run(
            place, [*_GIT, *words], env=launch.environment(place, {}), timeout=_SECONDS, quiet=True
        )
        if ran.status:
            raise ToolError(f"git gave no answer in {_SECONDS} s." if ran.timed_out else ran.errors.strip())
        return Output(ran.text.rstrip() or "Nothing.")

    async def log(arguments: Arguments) -> Output:
        shape = f"-n{arguments.get('limit', 20)}", "--date=short", "--format=%h %ad %an: %s"
        return await git(
            "log", *_PLAIN, *shape, _revision(arguments), "--", *filter(None, [arguments.get("path")])
        )

    async def show(arguments: Arguments) -> Output:
        # No patch, which could hold the text of a file that the rules keep from the agent.
        return await git("show", *_PLAIN, "--stat=200", f"{_revision(arguments)}^{{commit}}", "--")

    async def blame(arguments: Arguments) -> Output:
        path = Reach(place, site.toolsets).resolve(arguments["path"])
        return await git("blame", "--no-textconv", "--date=short", _revision(arguments), "--", str(path))

    tools = (
        Tool(
            "git_status", "Show the branch and the changed files.", fields(), lambda _: git("status", "-sb")
        ),
        Tool("git_branches", "List the branches.", fields(), lambda _: git("branch", "--list", "-v")),
        Tool(
            "git_log",
            "List commits, newest first.",
            fields(
                ["limit", "path", "ref"], limit={"type": "integer", "minimum": 1}, path=_PATH, ref=_REVISION
            ),
            log,
        ),
        Tool(
            "git_show", "Show a commit and the files that it changed.", fields(["ref"], ref=_REVISION), show
        ),
        Tool(
            "git_blame",
            "Show who last changed each line of a file.",
            fields(["ref"], path=_PATH, ref=_REVISION),
            blame,
            related=("read_file",),
        ),
    )
    return Kit(tuple(replace(tool, confined=True) for tool in harmless(*tools, parallel=True)))


def _revision(arguments: Arguments) -> str:
    revision: str = arguments.get("ref", "").strip() or "HEAD"
    if revision.startswith("-") or ":" in revision:
        raise ToolError("`ref` must be a commit, a branch or a tag.")
    return revision
