"""Judges a tool call: whether it worked, whether its effect lasts, and what would count as its retry."""

import re
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from orchestrator.context import shell
from orchestrator.context.calls import CallInfo, action, outline, unwrap_output
from orchestrator.context.clip import EXIT, find_errors
from orchestrator.context.compaction.names import NameFinder
from orchestrator.context.exchanges import with_calls
from orchestrator.model.items import CLEARED, UNRECORDED, Call, Entry, Ref, Reply, ToolResult

Verdict = Literal["succeeded", "failed", "not run", "outcome unknown"]

_LASTING_COMMAND = (
    r"git (?:commit|merge|rebase|revert|cherry-pick|reset --hard|clean -\w*f|stash (?:drop|clear))(?= |$)"
    r"|git (?:push\b|tag (?!-l|--(?:list|sort|contains|points))|branch -[dDmM]).*"
    r"|(?:gh|glab) \w+ (?:create|merge|close|comment|delete|edit|review|run|upload)\b(?: \d+)?"
    r"|(?:kubectl|helm|terraform|tofu|pulumi|alembic|aws \w+|gcloud(?: \w+)+|az(?: \w+)+|docker|podman) "
    r"(?:apply|delete|destroy|install|uninstall|upgrade|downgrade|up|scale|create|put|push|rm|sync|terminate)"
    r"\b.*"
    r"|(?:curl|http|gh api) .*(?:\b(?:POST|PUT|PATCH|DELETE)\b|(?<!\S)(?:-d|--data\S*|--json) ).*"
    r"|(?:psql|mysql|sqlite3|mongosh|redis-cli) .*\b(?i:drop|delete|truncate|update|insert|alter|flush).*"
    r"|(?:scp|rsync|sendmail|mail|dropdb) .*"
    r"|(?:\S+ ){0,3}(?:\S*[/:_-])?(?:deploy|publish|release|migrate|upload|rollback)(?:[:_.-]\S*)?(?= |$).*"
    r"|rm (?!(?:-\S+ )*/tmp/).*"
)
_LASTING_TOOL = (
    r"send|post|publish|deploy|release|push|commit|merge|submit|book|cancel|refund|pay|charge|transfer|order"
    r"|create|update|delete|remove|drop|close|approve|invite|upload|migrate"
)
_READING_TOOL = r"(?:^|__)(?:get|list|search|find|read|fetch|view|check|look|describe)"
_BOOKKEEPING = r"todo|task|plan|memor|directory"
_LOOKING = (
    r"(?:cd|ls|cat|head|tail|nl|sed|awk|e?grep|rg|find|echo|printf|pwd|wc|which|test|\[|diff|sleep|export|set"
    r"|for|source|true|mkdir|chmod|git (?:add|status|log|diff|show|grep|blame))(?= |$)"
)
_TRIAL = r"--dry-run|--help|:dry\b|^(?:\S+ ){0,2}(?:pytest|vitest|jest|ruff|mypy|eslint|test)\b"
_PREFIX = r"^(?:(?:\w+=\S*|sudo|time|env|timeout \S+|npx|(?:uv|poetry) run) )+|(?<=^git )(?:-[Cc] \S+ )+"
_PRINTED_ERROR = (
    r"(?m)\berror TS\d|^npm (?:error|ERR!)|^(?:FAILED|FAIL|ERROR)\b|^Traceback |^(?:fatal|error)[:\[]"
    r"|\b[1-9]\d* (?:failed|failing|errors?)\b|! \[rejected\]|: error:|command not found|^make.*\*\*\*"
    r"|(?i:\berror: |\btimed out\b|\baborted\b|permission denied).*\s*\Z"
)
_NOT_RUN = r"Not run\b|The user doesn't want|\[Request interrupted"
_PROMPT = r"^bash-\$\s*$|^\((?:Open file|Current directory): "
_RECEIPT = r"^\[\S+ (?:\(.*\) )?[0-9a-f]{7,}\]| -> |https?://\S+/\d+$"
"""Matches the line of output that names a commit, a push or a pull request."""


@dataclass(frozen=True, slots=True)
class Outcome:
    verdict: Verdict
    output: str
    """Without the wrapper that agents add."""
    lasting: bool
    """Whether the call does something that cannot simply be taken back, such as a push."""
    programs: frozenset[str]
    """Its commands that do more than look at files, wherever they ran."""
    needs: frozenset[Hashable]
    """What has to succeed later for a failure to be over."""
    proves: frozenset[Hashable]
    """What this call shows to work."""
    exact: Hashable
    """The command word for word. If that succeeds, it makes up for its own failure, whatever it hides."""
    gist: str
    """One line: the call and how it ended."""


def home(calls: Iterable[CallInfo]) -> str:
    """Returns the absolute directory that most commands name. Those that name none are taken to run there."""
    named = Counter(it.directory for info in calls for it in info.script.commands if it.directory[:1] == "/")
    return next((path for path, times in named.most_common(1) if 2 * times > named.total()), "")


def starting_directories(entries: Iterable[tuple[Entry, Call | None]], finder: NameFinder) -> dict[Ref, str]:
    """Returns where each command began, by its result, in Claude Code's shell, which keeps its directory."""
    found, here = dict[Ref, str](), ""
    for entry, call in entries:
        if call and call.name == "Bash" and isinstance(result := entry.item, ToolResult):
            found[entry.ref], tail = here, result.text[-300:]
            if "Shell cwd was reset to" in tail:
                here = ""
            elif not result.error:
                here = shell.directory_after(finder.action(call).command, here)
    return found


def outcome(info: CallInfo, result: ToolResult, home: str = "", start: str = "") -> Outcome:
    """`start` is where an earlier command left the shell, if one did."""
    output, status = unwrap_output(result.text)
    commands = info.script.commands if info.command else []
    lines = [re.sub(_PREFIX, "", " ".join(command.words)) for command in commands]
    working = [at for at, line in enumerate(lines) if commands[at].first and not re.match(_LOOKING, line)]
    actions = {at: key for at in working if (key := _lasting_part(lines[at]))}
    places = {at: _directory(commands[at], shell.joined(home, start) if start else home) for at in working}
    keys: dict[int, Hashable] = {
        at: (places[at], actions.get(at) or _without_options(lines[at])) for at in working
    }
    if not keys:
        files = ("changed", info.changed) if info.changed else ("read", info.read) if info.read else None
        keys = {-1: files or (result.name, info.text)}

    hidden = [at for at in working if _hides_status(commands[at:])]
    verdict = _verdict(info, result, output, status, works=bool(working), hidden=bool(hidden))
    filtered = any(re.match(r"e?grep|rg|head|wc", line) for line in lines[min(hidden, default=len(lines)) :])
    recorded = output not in (CLEARED, UNRECORDED)
    proven = (key for at, key in keys.items() if recorded and not (at in hidden and filtered))
    lasting = bool(actions) or (not commands and _is_lasting_tool(result.name, info))
    ending = _ending(verdict, output, info, sure=lasting and recorded and not hidden)
    if verdict == "failed" and lasting and len(working) > 1:
        ending += " (an earlier part of the command may have run)"
    elif verdict == "succeeded" and any(commands[at].then == "|" for at in working):
        ending += " (a pipe hid its exit status)"
    # An action names its directory whenever one is known, since a session may span repositories.
    named = [places[at] for at in actions if commands[at].directory or start]
    named += [place for place in places.values() if place != (home or ".")]
    return Outcome(
        verdict=verdict,
        output=output,
        lasting=lasting,
        programs=frozenset(lines[at] for at in working),
        needs=frozenset(keys[at] for at in actions or keys),
        proves=frozenset(proven if verdict == "succeeded" else ()),
        exact=(info.script.directory or start or home, info.command) if info.command and recorded else None,
        gist=_gist(info, [lines[at] for at in actions], next(iter(named), "")) + ending,
    )


def _verdict(
    info: CallInfo, result: ToolResult, output: str, status: int, works: bool, hidden: bool
) -> Verdict:
    """`hidden` means that the command can exit with 0 although a part of it failed."""
    if result.denied or (result.error and re.match(_NOT_RUN, output)):
        return "not run"
    if result.error and re.match(r"Outcome unknown|\[No result was recorded", output):
        return "outcome unknown"
    if result.error or status != 0:  # A search that finds nothing exits with 1.
        nothing_found = info.command and not works and output.strip() in ("", "(no output)")
        return "succeeded" if nothing_found else "failed"
    if hidden and re.search(_PRINTED_ERROR, output[-20_000:]):
        return "failed"
    return "failed" if not (info.command or info.only_reads) and re.match(r"Error\b", output) else "succeeded"


def _directory(command: shell.Command, home: str) -> str:
    words = command.words
    inside = words[2] if words[:2] == ["git", "-C"] and len(words) > 2 else "."
    return shell.joined(home, shell.joined(command.directory, inside))


def _lasting_part(line: str) -> str:
    """Returns what identifies the action, without options: any later commit makes up for a failed one."""
    found = re.match(_LASTING_COMMAND, line[:300])
    if not found or re.search(_TRIAL, line[:300]):
        return ""
    return _without_options(found[0]) + ("" if found[0].startswith("git") else line[300:])


def _without_options(line: str) -> str:
    """Drops options that change how a command runs, and keeps those that may choose what it works on."""
    return re.sub(
        r" (?:-[qvxuf]+|--(?:quiet|verbose|silent|yes|force\S*|no-\S+|set-upstream))(?= |$)", "", line
    )


def _hides_status(rest: Sequence[shell.Command]) -> bool:
    """Whether the script can exit with 0 although the first of these commands failed."""
    return rest[0].then == "|" or any(command.then in (";", "||", "&") for command in rest[:-1])


def _is_lasting_tool(name: str, info: CallInfo) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if info.changed or re.search(f"{_READING_TOOL}|{_BOOKKEEPING}", words):
        return False
    return any(re.fullmatch(_LASTING_TOOL, word) for word in re.split(r"[\W_]+", words))


def _gist(info: CallInfo, actions: Sequence[str], directory: str) -> str:
    gist = info.gist
    if actions and gist.endswith("…"):  # In a long script, they could lie beyond the start that it shows.
        starts = (outline(line.partition(" ; ")[0], 70) for line in actions[:4])
        gist = f"{gist.split()[0]} {'; '.join(starts)}"
    if directory and not re.search(r"\bcd | -C ", gist):
        gist += f" (in {outline(re.sub(r'^/.+/(?=[^/]+/[^/]+$)', '…/', directory), 100)})"
    return gist


def _ending(verdict: Verdict, output: str, info: CallInfo, sure: bool) -> str:
    """Sums up a call's output by its first error if it failed, and otherwise by its last line."""
    if verdict == "succeeded" and (info.read or info.changed) and not sure:
        return ""
    lines = [line for line, times in Counter(output[-8000:].splitlines()[::-1]).items() if times == 1]
    if verdict == "failed":
        lines = [*find_errors(output[-8000:]), *lines]
    elif verdict != "succeeded":
        lines = [output[:400]]
    elif sure:
        lines = [*(line for line in lines if re.search(_RECEIPT, line)), *lines]
    elif len(lines) < 10 and (sought := re.search(r"\b(?:grep|rg) (?:-\S+ )*['\"]?(\w{4,})", info.command)):
        lines.sort(key=lambda line: sought[1] not in line)
    useful = (
        line for line in lines if re.search(r"\w", line) and not re.search(rf"{EXIT}|\.\.\.$|{_PROMPT}", line)
    )
    telling = outline(
        next(useful, "" if verdict == "succeeded" else output[-160:]), 100 if verdict == "succeeded" else 160
    )
    parts = [verdict] if sure or verdict != "succeeded" else []
    return f" -> {': '.join([*parts, telling] if telling else parts)}" if telling or parts else ""


def without_abandoned(history: Sequence[Entry], abandoned: Container[Ref]) -> list[Entry]:
    """Of a branch that the user rewound in another tool, only the lasting actions still count."""
    kept: list[Entry] = []
    for entry, call in with_calls(history):
        if entry.ref not in abandoned:
            kept.append(entry)
        elif call and isinstance(entry.item, ToolResult) and outcome(action(call), entry.item).lasting:
            kept += [Entry(entry.ref, Reply(blocks=(call,))), entry]
    return kept
