"""Puts the runner's decisions into lines of text, so that two playbacks can be compared with a diff."""

import difflib
import hmac
import json
import re
import secrets
from collections.abc import Iterator
from pathlib import Path

from orchestrator.config.withholding import may_be_secret, withheld
from orchestrator.model.binding import CONDITIONAL
from orchestrator.model.items import Prompt, PromptFile
from orchestrator.providers import api
from orchestrator.runtime.active import ActiveSession
from orchestrator.session import events as e
from orchestrator.session.python_tools import entry_of
from orchestrator.tools.registry import preview

_DATE = re.compile(r"\b\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::[\d.]+)?)?")
_DIFF_LINES = 200
_MARK_KEY = secrets.token_bytes()
_ACT_ON_RESULTS = {
    *("allow_list", "deny_list", "allowed_domains", "blocked_domains", "allow_private"),
    *("post_edit", "scripts", "env", "ignore_vcs", "sandboxed"),
}


def without_dates(text: str) -> str:
    return _DATE.sub("<date>", text)


def difference(recorded: str, today: str) -> str:
    """Returns a diff, which is empty if the texts are equal."""
    lines = difflib.unified_diff(
        recorded.split("\n"), today.split("\n"), "recorded", "today", lineterm="", n=2
    )
    shown = [line[:500] for line in lines]
    more = [f"[{len(shown) - _DIFF_LINES:,} more lines]"] * (len(shown) > _DIFF_LINES)
    return "\n".join([*shown[:_DIFF_LINES], *more])


def describe(today: bool, session: ActiveSession, event: e.Event, recorded: e.Event) -> Iterator[str]:
    """Leaves out what cannot change a request, such as a price."""
    match event:
        case e.PromptFrozen():
            had = recorded.prompt.files if isinstance(recorded, e.PromptFrozen) else event.prompt.files
            yield from _prompt(session, event.prompt, had, today)
        case e.RequestSent():
            yield f"{event.model} is asked for {'a summary' if event.job else 'a reply'}."
        case e.ToolStarted() if call := session.state.calls.get(event.call):
            yield f"{call.call.name} {call.call.arguments[:200]} runs."
        case e.ApprovalRequested():
            yield f"The user is asked: {event.reason}"
        case e.ToolFinished(result=result):
            whole = session.journal.unsaved.blobs[result.full].decode() if result.full else result.text
            clipped = f", clipped to {len(result.text):,} characters" * bool(result.full)
            yield f"{result.name}: {result.verdict}{clipped}\n{without_dates(whole)}"
        case e.MessageAdded():
            yield event.message.text
        case e.CompactionStarted():
            yield "The context is compacted first."
        case e.PreparationStarted():
            yield "Summaries are written for a later compaction."
        case e.ContextRewritten():
            yield from _lines(
                "context", event.rewrite.model_dump(exclude={"reason", "tokens_before", "tokens_after"})
            )
        case e.SessionChanged(agent=str(agent)):
            yield f"{agent} takes over."
        case e.TurnPaused():
            yield f"The turn is paused. {event.reason}"
        case e.TurnClosing() | e.TurnEnded():
            yield f"The turn is over: {event.outcome}. {event.reason}"


def _prompt(
    session: ActiveSession, prompt: Prompt, had: tuple[PromptFile, ...], today: bool
) -> Iterator[str]:
    """Both playbacks read today's prompt files. One that is not here counts as it was recorded."""
    state, model, found = session.state, prompt.facts.model, prompt.files if today else ()
    wanted = {Path(name).name for name in state.agent.prompt_files} - {Path(it.path).name for it in found}
    files = (*found, *(it for it in had if not today or Path(it.path).name in wanted))
    named = sorted((PromptFile(path=Path(it.path).name, text=it.text) for it in files), key=str)
    prompt = prompt.model_copy(update={"files": tuple(named)})
    body = (
        prompt.model_dump() if model.external else json.loads(api.encoder(prompt, lambda _: b"").encode([]))
    )
    # No hook, tool, server or sandbox runs in a playback, so any change to their settings counts.
    toolsets = [
        withheld(it, _mark).model_dump(
            include=None if preview(it).load else _ACT_ON_RESULTS, exclude={"origin", "url"}
        )
        for it in state.agent.toolsets
    ]
    unplayed = state.agent.model_dump(include={"hooks", "redaction", "worktree"}) | {"toolsets": toolsets}
    for hook in unplayed["hooks"]:
        hook["env"] = {k: _mark(v) if may_be_secret("env", k, v) else v for k, v in hook["env"].items()}
    # Nor does a predicate, so the recording says which of its calls ask.
    entries = ((it.name, entry_of(state.agent, it.name) or {}) for it in prompt.tools)
    yield from (
        f"{name} has a predicate for approval." for name, it in entries if it.get("approval") == CONDITIONAL
    )
    yield from _lines("", {"provider": model.provider, "sandbox": state.confined, **body, "agent": unplayed})


def _mark(secret: str) -> str:
    """Stands for a value, so that a diff shows only that it changed. The key keeps it from being guessed."""
    return f"[withheld {hmac.digest(_MARK_KEY, secret.encode(errors='replace'), 'sha256').hex()[:12]}]"


def _lines(path: str, value: object) -> Iterator[str]:
    match value:
        case dict() if value:
            for key, each in value.items():
                yield from _lines(f"{path}.{key}".lstrip("."), each)
        case list() | tuple() if value:
            for each in value:
                name = each.get("function", each).get("name", "") if isinstance(each, dict) else ""
                yield from _lines(f"{path}[{name}]", each)
        case str():
            yield from (f"{path}: {line}" for line in value.split("\n"))
        case float() if value.is_integer():  # A default of 60 is stored as nothing, and read as an integer.
            yield f"{path}: {value:.0f}"
        case _:
            yield f"{path}: {json.dumps(value)}"
