"""The `git` toolset shows status, branches, log, commits and blame. It only reads."""

from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Output, Site
from orchestrator.tools import launch
from orchestrator.tools.paths import Reach
from orchestrator.tools.tool import COUNT, HARMLESS, ToolError, ToolList, fields, string

_SECONDS = 60
# A repository's own settings could name programs for git to run.
_GIT = ("git", "--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false")
_PLAIN = ("--no-ext-diff", "--no-textconv", "--no-show-signature")
_REVISION = string("A commit, branch or tag; by default HEAD")
_PATH = string("A file, relative to the working directory")


def kit(toolset: Toolset, site: Site) -> Kit:
    place = site.place
    tools = ToolList(**HARMLESS, parallel=True, confined=True)

    async def git(*words: str) -> Output:
        ran = await launch.run(
            place, [*_GIT, *words], env=launch.environment(place, {}), timeout=_SECONDS, quiet=True
        )
        if ran.status:
            raise ToolError(f"git gave no answer in {_SECONDS} s." if ran.timed_out else ran.errors.strip())
        return Output(ran.text.rstrip() or "Nothing.")

    @tools.add("Show the branch and the changed files.", fields())
    async def git_status(arguments: Arguments) -> Output:
        return await git("status", "-sb")

    @tools.add("List the branches.", fields())
    async def git_branches(arguments: Arguments) -> Output:
        return await git("branch", "--list", "-v")

    @tools.add(
        "List commits, newest first.",
        fields(["limit", "path", "ref"], limit=COUNT, path=_PATH, ref=_REVISION),
    )
    async def git_log(arguments: Arguments) -> Output:
        shape = f"-n{arguments.get('limit', 20)}", "--date=short", "--format=%h %ad %an: %s"
        paths = filter(None, [arguments.get("path")])
        return await git("log", *_PLAIN, *shape, _revision(arguments), "--", *paths)

    @tools.add("Show a commit and the files that it changed.", fields(["ref"], ref=_REVISION))
    async def git_show(arguments: Arguments) -> Output:
        # No patch, which could hold the text of a file that the rules keep from the agent.
        return await git("show", *_PLAIN, "--stat=200", f"{_revision(arguments)}^{{commit}}", "--")

    @tools.add(
        "Show who last changed each line of a file.",
        fields(["ref"], path=_PATH, ref=_REVISION),
        related=("read_file",),
    )
    async def git_blame(arguments: Arguments) -> Output:
        path = Reach(place, site.toolsets).resolve(arguments["path"])
        return await git("blame", "--no-textconv", "--date=short", _revision(arguments), "--", str(path))

    return Kit(tuple(tools))


def _revision(arguments: Arguments) -> str:
    revision: str = arguments.get("ref", "").strip() or "HEAD"
    if revision.startswith("-") or ":" in revision:
        raise ToolError("`ref` must be a commit, a branch or a tag.")
    return revision
