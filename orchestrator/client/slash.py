"""The slash commands that chat and editors have in common. Each answers with plain text."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from orchestrator.config.problems import nearest
from orchestrator.config.slash import typed_command
from orchestrator.display.changes import doubts, rewind_lines
from orchestrator.display.window import window_line
from orchestrator.model.errors import BadInput
from orchestrator.model.listing import Info
from orchestrator.model.team import Agent
from orchestrator.model.text import fill, one_line, usd
from orchestrator.verbs.agents.skills import ListSkills
from orchestrator.verbs.context import compaction
from orchestrator.verbs.context.usage import MeasureContext
from orchestrator.verbs.files.changes import ReadDiff
from orchestrator.verbs.files.rewinds import Rewind
from orchestrator.verbs.read.conversation import ReadCosts
from orchestrator.verbs.run import sessions
from orchestrator.verbs.run.models import SwitchModel
from orchestrator.verbs.run.queued_messages import Withdraw
from orchestrator.verbs.verb import Transport

Do = Callable[[Transport, Info, str], str]
_COMMAND = re.compile(r"/([\w-]+)(?:\s+(.*))?", re.DOTALL)


class Offered(NamedTuple):
    name: str
    takes: str
    about: str


def _compact(transport: Transport, info: Info, rest: str) -> str:
    if rest == "undo":
        done = transport.call(compaction.UndoCompaction(session=info.session))
    elif info.status == "running":
        transport.call(compaction.QueueCompaction(session=info.session, instructions=rest, force=True))
        return "It will be compacted at its next safe point."
    else:
        done = transport.call(compaction.Compact(session=info.session, instructions=rest, force=True))
    what = "Restored" if rest == "undo" else "Compacted"
    return f"{what}: {done.tokens_before:,} → {done.tokens_after:,} tokens."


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
    transport.call(compaction.Pin(session=info.session, text=rest, detach=info.status != "idle"))
    return "Pinned."


def _model(transport: Transport, info: Info, rest: str) -> str:
    if not rest:
        return f"The model is {info.model}. /model PROVIDER/NAME switches it."
    done = transport.call(SwitchModel(session=info.session, model=rest))
    return f"{'From its next step, the' if done.queued else 'The'} model is {done.model}."


def _diff(transport: Transport, info: Info, rest: str) -> str:
    found = transport.call(ReadDiff(session=info.session))
    nothing = [] if found.files or found.git else ["No file was changed."]
    return "\n".join([found.patch.decode(errors="replace").rstrip(), *nothing, *found.not_covered]).lstrip(
        "\n"
    )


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
        if lines := doubts(preview, force):
            again = f"`/rewind yes {rest}".rstrip() + "` goes ahead"
            return "\n".join([*lines, f"Nothing is changed yet. {again}. Add `keep PATH...` to spare some."])
    done = transport.call(verb)
    unwritten = [f"These could not be written: {', '.join(done.left)}."] * bool(done.left)
    return "\n".join([*rewind_lines(done, undo=undo), *done.not_covered, *unwritten])


def _spawn(transport: Transport, info: Info, rest: str) -> str:
    agent, _, task = rest.partition(" ")
    if not task.strip():
        raise BadInput("/spawn takes an agent and its task.")
    child = transport.call(sessions.Spawn(session=info.session, agent=agent, task=task.strip(), detach=True))
    return f"Started {agent} ({child.session}). Its report will join this conversation."


def _tell(transport: Transport, info: Info, rest: str) -> str:
    from orchestrator.verbs.read.listing import ListSessions

    name, _, text = rest.partition(" ")
    below = [each for _, each in transport.call(ListSessions(under=info.session)).rows]
    named = [each for each in below if name and (each.agent == name or each.session.startswith(name))]
    if not (found := [each for each in named if each.status == "running"] or named):
        known = ", ".join(f"{each.agent} ({each.session})" for each in below[-8:]) or "none"
        raise BadInput(f"/tell takes a sub-agent and a message. This session's are: {known}.")
    transport.call(sessions.Send(session=found[-1].session, text=text, detach=True))
    return f"Sent to {found[-1].agent} ({found[-1].session})."


def _withdraw(transport: Transport, info: Info, rest: str) -> str:
    return f"Withdrawn: {one_line(transport.call(Withdraw(session=info.session)).text, 200)}"


COMMANDS: dict[str, tuple[str, str, Do]] = {
    "compact": ("what to attend to, or undo", "Shrink the context to a briefing", _compact),
    "context": ("", "Show how full the context is", _context),
    "cost": ("", "Show what the session has cost", _cost),
    "diff": ("", "Show what the session changed", _diff),
    "model": ("provider/name", "Show or switch the model", _model),
    "pin": ("text", "Keep text through every compaction", _pin),
    "rewind": ("turns, files, yes, keep PATH, undo", "Take back the last turn and its edits", _rewind),
    "spawn": ("agent task", "Start a sub-agent", _spawn),
    "tell": ("sub-agent message", "Send a message to a sub-agent", _tell),
    "withdraw": ("", "Take back the latest queued message", _withdraw),
}


def offered(agent: Agent | None) -> Iterator[Offered]:
    """The agent file's commands win over Segue's."""
    own = {each.name: each for each in (agent.commands if agent else ())}
    yield from (
        Offered(name, takes, about) for name, (takes, about, _) in COMMANDS.items() if name not in own
    )
    yield from (
        Offered(name, "…", one_line(it.description or it.instruction, 60)) for name, it in own.items()
    )


def carry_out(
    transport: Transport, info: Info | None, agent: Agent | None, text: str, more: Iterable[str] = ()
) -> str | None:
    """None if the text is for the model. `more` are the front end's own commands, for a suggestion."""
    if not (typed := _COMMAND.fullmatch(text.rstrip())) or (agent and typed_command(agent, text)):
        return None
    name, rest = typed[1], (typed[2] or "").strip()
    if name.lower() in COMMANDS:
        if info is None:
            raise BadInput("Send a message first.")
        return COMMANDS[name.lower()][2](transport, info, rest)
    skills = transport.call(ListSkills(agent=agent, session=info.session if info else None)) if agent else []
    if name in skills:
        return None
    close = nearest(name, [*(each.name for each in offered(agent)), *skills, *more])
    advice = f"Did you mean /{close}?" if close else "To send it as it is, begin with a space."
    raise BadInput(f"There is no command /{name}, so nothing was sent.", advice)
