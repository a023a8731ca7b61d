"""This module holds the one table of slash commands, which chat, the workspace and editors all use."""

import re
import shlex
from collections.abc import Callable
from typing import Any, NamedTuple

from orchestrator.config.problems import nearest
from orchestrator.config.slash import typed_command
from orchestrator.display.changes import rewind_lines, rewind_warning
from orchestrator.display.landing import landing_lines
from orchestrator.display.window import window_line
from orchestrator.model.errors import BadInput
from orchestrator.model.listing import Info
from orchestrator.model.team import AgentConfig
from orchestrator.model.text import fill, one_line, usd
from orchestrator.transport.protocol import Transport
from orchestrator.verbs.agents.skills import ListSkills
from orchestrator.verbs.context import compaction
from orchestrator.verbs.context.forks import Fork
from orchestrator.verbs.context.usage import MeasureContext
from orchestrator.verbs.files.changes import ReadDiff
from orchestrator.verbs.files.landing import Land
from orchestrator.verbs.files.rewinds import Rewind
from orchestrator.verbs.read.conversation import ReadCosts, ReadLog
from orchestrator.verbs.read.listing import FindSession, ListSessions
from orchestrator.verbs.read.search import Search
from orchestrator.verbs.run import control, sessions
from orchestrator.verbs.run.approvals import StopYolo
from orchestrator.verbs.run.models import SwitchModel
from orchestrator.verbs.run.queued_messages import Withdraw

_COMMAND = re.compile(r"/([\w-]+)(?:\s+(.*))?", re.DOTALL)
_LISTED = 20
EXITS = ("exit", "quit")
"""An agent file cannot override these, so that there is always a way out."""


class Confirmation(str):
    """Output that repeats an event which the command has recorded. Chat prints only the event."""


class CommandSpec(NamedTuple):
    takes: str
    """A hint at its arguments. Empty if it takes none."""
    about: str
    run: Callable[[Transport, Info, str], str] | None = None
    """Runs it and returns its output. None if only the front end itself can, or if it is a prompt."""


def _compact(transport: Transport, info: Info, rest: str) -> str:
    if rest == "undo":
        return _undo(transport, info, "")
    # An imported session has no model to write a summary, so its briefing is extracted by code.
    how: dict[str, Any] = {"instructions": rest, "force": True, "use_model": info.model is not None}
    if info.status in ("running", "waiting"):
        transport.call(compaction.QueueCompaction(session=info.session, **how))
        return "It will be compacted at its next safe point."
    done = transport.call(compaction.Compact(session=info.session, **how))
    rules = (f"\nStanding instruction: {rule}" for rule in (done.receipt.rules if done.receipt else ()))
    return f"Compacted: {done.tokens_before:,} → {done.tokens_after:,} tokens.{''.join(rules)}"


def _undo(transport: Transport, info: Info, rest: str) -> str:
    try:
        done = transport.call(compaction.UndoCompaction(session=info.session))
    except BadInput as error:
        error.remedy = error.remedy or "/rewind takes back the last turn and its edits."
        raise
    return f"Restored: {done.tokens_before:,} → {done.tokens_after:,} tokens."


def _context(transport: Transport, info: Info, rest: str) -> str:
    found = transport.call(MeasureContext(session=info.session))
    gauge = found.gauge
    rows = (f"  {name.replace('_', ' '):<16}{size:>10,}" for name, size in gauge.categories.items())
    window = window_line(gauge.window, found.window_source, found.automatic, gauge.trigger)
    return "\n".join([fill(gauge.tokens, gauge.window), *rows, window])


def _cost(transport: Transport, info: Info, rest: str) -> str:
    found = transport.call(ReadCosts(session=info.session))
    rows = (f"  {each.model}, {each.purpose}: {each.calls:,} calls, {usd(each.usd)}" for each in found.models)
    return "\n".join(
        [f"This session: {usd(found.own_usd)}. With its sub-agents: {usd(found.tree_usd)}.", *rows]
    )


def _pin(transport: Transport, info: Info, rest: str) -> str:
    if not rest:
        raise BadInput("/pin takes the text to keep.")
    transport.call(compaction.Pin(session=info.session, text=rest, detach=info.status != "idle"))
    return "Pinned."


def _model(transport: Transport, info: Info, rest: str) -> str:
    if not rest:
        return f"The model is {info.model}. /model PROVIDER/NAME switches it."
    done = transport.call(SwitchModel(session=info.session, model=rest))
    if done.queued:
        return f"From its next step, the model is {done.model}."
    return Confirmation(f"The model is {done.model}.")


def _diff(transport: Transport, info: Info, rest: str) -> str:
    found = transport.call(ReadDiff(session=info.session))
    return "\n".join([found.patch.decode(errors="replace").rstrip(), *found.notes]).lstrip("\n")


def _rewind(transport: Transport, info: Info, rest: str) -> str:
    options, _, paths = f" {rest} ".partition(" keep ")
    words = set(options.lower().split())
    turns = [int(word) for word in words if word.isdecimal() and len(word) < 9]
    if len(words - {"undo", "force", "files", "conversation", "yes"}) > len(turns[:1]):
        raise BadInput(
            "/rewind takes a number of turns, `files` or `conversation`, `yes`, `force` or `undo`, "
            "and last `keep PATH...`."
        )
    try:
        keep = tuple(shlex.split(paths))
    except ValueError:
        raise BadInput("A quotation mark after `keep` is not closed.") from None
    wishes: dict[str, Any] = {"files": "conversation" not in words, "conversation": "files" not in words}
    undo, force = "undo" in words, "force" in words
    verb = Rewind(
        session=info.session, turns=next(iter(turns), None), undo=undo, force=force, keep=keep, **wishes
    )
    if not (undo or "yes" in words):
        preview = transport.call(verb.model_copy(update={"dry_run": True}))
        if lines := rewind_warning(preview, force):
            again = f"`/rewind yes {rest}".rstrip() + "` goes ahead"
            return "\n".join([*lines, f"Nothing is changed yet. {again}. Add `keep PATH...` to spare some."])
    done = transport.call(verb)
    unwritten = [f"These could not be written: {', '.join(done.left)}."] * bool(done.left)
    return "\n".join([*rewind_lines(done, undo=undo), *done.not_covered, *unwritten])


def _spawn(transport: Transport, info: Info, rest: str) -> str:
    agent, task, name, worktree = "", rest, "", False
    while found := re.match(r"--name[= ](\S+)\s*|(--\S+)\s*" + ("" if agent else r"|(\S+)\s*"), task):
        if found[2] not in (None, "--worktree"):
            raise BadInput(f"/spawn has no option {found[2]}. It takes --worktree and --name NAME.")
        name, worktree, task = found[1] or name, worktree or bool(found[2]), task[found.end() :]
        agent = agent or found[3] or ""
    if task.endswith(" --worktree"):
        task, worktree = task.removesuffix(" --worktree"), True
    if not task.strip():
        raise BadInput("/spawn takes an agent and its task.")
    how: dict[str, Any] = {"name": name, "worktree": worktree, "detach": True}
    child = transport.call(sessions.Spawn(session=info.session, agent=agent, task=task.strip(), **how))
    return Confirmation(f"Started {name or agent} ({child.session}). Its report will join this conversation.")


def _tell(transport: Transport, info: Info, rest: str) -> str:
    name, _, text = rest.partition(" ")
    below = [each for _, each in transport.call(ListSessions(under=info.session)).rows if not each.batch]
    found = [each for each in below if name and each.name.casefold() == name.casefold()]
    found = found or [
        each for each in below if name and (each.agent == name or each.session.startswith(name))
    ]
    if len(found) != 1:
        known = ", ".join(f"{each.called} ({each.session})" for each in (found or below)[-12:]) or "none"
        problem = (
            f"`{name}` could mean several" if found else "/tell takes a sub-agent and a message. There are"
        )
        raise BadInput(f"{problem}: {known}.")
    transport.call(sessions.Send(session=found[0].session, text=text, detach=True))
    return f"Sent to {found[0].called} ({found[0].session})."


def _plan(transport: Transport, info: Info, rest: str) -> str:
    if rest.lower() not in ("", "on", "off"):
        raise BadInput("/plan takes `on`, `off` or nothing. Then send your message.")
    on = rest.lower() == "on" if rest else not info.plan_mode
    transport.call(control.SetPlanMode(session=info.session, on=on))
    said = "Plan mode is on, so the agent only reads. /plan ends it." if on else "Plan mode is off."
    return said if info.status in ("idle", "failed") else f"From its next step: {said}"


def _land(transport: Transport, info: Info, rest: str) -> str:
    undo = rest.lower() == "undo"
    done = transport.call(Land(target=info.session, only=() if undo else tuple(rest.split()), undo=undo))
    return "\n".join([*(line for line, _ in landing_lines(done, dry_run=False)), *done.notes])


def _withdraw(transport: Transport, info: Info, rest: str) -> str:
    return f"Withdrawn: {one_line(transport.call(Withdraw(session=info.session)).text, 200)}"


def _fork(transport: Transport, info: Info, rest: str) -> str:
    copy = transport.call(Fork(session=info.session))
    return f"Forked as session {copy}. `segue chat {copy}` opens it."


def _resume(transport: Transport, info: Info, rest: str) -> str:
    transport.call(control.Resume(session=info.session))
    return "Resumed."


def _ask(transport: Transport, info: Info, rest: str) -> str:
    transport.call(StopYolo(session=info.session))
    return Confirmation("Yolo is off.")


def _find(transport: Transport, info: Info, rest: str) -> str:
    if not rest:
        raise BadInput("/find takes the text to look for.")
    found = transport.call(Search(text=rest, session=info.session, limit=_LISTED))
    rows = [f"{hit.seq:>5}  {one_line(hit.source, 24)}: {hit.excerpt}" for hit in found.hits]
    return "\n".join(rows + ["`segue search` lists older matches."] * found.more) or "Nothing matches."


def _timeline(transport: Transport, info: Info, rest: str) -> str:
    log = transport.call(ReadLog(session=info.session, after=max(0, info.seq - _LISTED), gists=True))
    rows = (f"{it.seq:>5}  {it.type:<19} {gist}" for it, gist in zip(log.events, log.gists, strict=True))
    return "\n".join(rows)


COMMANDS = {
    "clear": CommandSpec("", "Start a new conversation, and keep this one"),
    "compact": CommandSpec("instructions, or undo", "Replace the older context with a summary", _compact),
    "context": CommandSpec("", "Show what fills the context", _context),
    "cost": CommandSpec("", "Show what the session has cost", _cost),
    "diff": CommandSpec("", "Show the session's changes to files", _diff),
    "rewind": CommandSpec("turns, files, yes, keep PATH, undo", "Undo the last turn and its edits", _rewind),
    "model": CommandSpec("provider/name", "Show or switch the model", _model),
    "pin": CommandSpec("text", "Keep text through every compaction", _pin),
    "undo": CommandSpec("", "Undo the latest compaction or trim", _undo),
    "fork": CommandSpec("", "Copy this session to a new one", _fork),
    "find": CommandSpec("text", "Find text in this conversation", _find),
    "timeline": CommandSpec("", "Show the session's events", _timeline),
    "spawn": CommandSpec("agent, --worktree, --name NAME, task", "Start a sub-agent", _spawn),
    "land": CommandSpec("workers, or undo", "Merge the workers' changes into your files", _land),
    "plan": CommandSpec("on or off", "Let the agent only read, or end that", _plan),
    "tell": CommandSpec("sub-agent message", "Send a message to a sub-agent", _tell),
    "withdraw": CommandSpec("", "Withdraw the latest queued message", _withdraw),
    "resume": CommandSpec("", "Retry work that paused or stopped", _resume),
    "ask": CommandSpec("", "Switch yolo off, so that tools ask for approval", _ask),
    "help": CommandSpec("", "List the keys and commands"),
    **dict.fromkeys(EXITS, CommandSpec("", "Exit. Agents keep running")),
}


def offered(agent: AgentConfig | None) -> dict[str, CommandSpec]:
    """Returns the table with the agent file's commands, which override those of the same name."""
    own = (each for each in (agent.commands if agent else ()) if each.name not in EXITS)
    return COMMANDS | {
        it.name: CommandSpec("…", one_line(it.description or it.instruction, 60)) for it in own
    }


def shell_command(text: str) -> str | None:
    """Returns the command in `!command`, or None for other text, such as a pasted Markdown image."""
    return text[1:].strip() if text.startswith("!") and not re.match(r"!\[\S", text) else None


def parse(
    transport: Transport, session: str | None, agent: AgentConfig | None, text: str
) -> tuple[str, str] | None:
    """Returns a built-in command's name and arguments, or None if the text should go to the model."""
    if not (typed := _COMMAND.fullmatch(text.rstrip())):
        return None
    name, rest = typed[1], (typed[2] or "").strip()
    if agent and name not in EXITS and typed_command(agent, text):
        return None
    as_text = "To send it as it is, begin with a space."
    if command := COMMANDS.get(name.lower()):
        if rest and not command.takes:
            raise BadInput(f"/{name} takes no arguments, so nothing was done.", as_text)
        return name.lower(), rest
    skills = transport.call(ListSkills(agent=agent, session=session)) if agent else []
    if name in skills:
        return None
    close = nearest(name, [*offered(agent), *skills])
    raise BadInput(
        f"There is no command /{name}, so nothing was sent.", f"Did you mean /{close}?" if close else as_text
    )


def run(transport: Transport, session: str | None, name: str, rest: str = "") -> str:
    """Runs a built-in command, and returns its output as plain text."""
    if (action := COMMANDS[name].run) is None:
        raise BadInput(f"/{name} works only in chat and the workspace.")
    if session is None:
        raise BadInput("Send a message first.")
    return action(transport, transport.call(FindSession(session=session)), rest)
