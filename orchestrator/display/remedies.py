"""This module words the advice that follows an error, such as "Run `segue doctor`.", for each front end."""

from typing import Literal, NamedTuple

from orchestrator.model.errors import Remedy, RemedyAction, SegueError

FrontEnd = Literal["command", "screen", "program", "chat", "web"]


class _Advice(NamedTuple):
    """One text for each front end. None means the same as `command`, and an empty text means no advice.

    `{0}` is the remedy's subject, and `{flag}` is that subject as a command-line flag.
    """

    command: str
    screen: str | None = None
    program: str | None = None
    chat: str | None = None


_ADVICE: dict[RemedyAction, _Advice] = {
    "allow_secrets": _Advice(
        "Share `--format json`, which is redacted, or pass --no-redact.",
        program="Export it as JSON, which is redacted, or allow secrets.",
    ),
    "answer": _Advice("Answer with `segue approve {0} --answer TEXT`.", "", "Approve {0} with an answer."),
    "approve": _Advice("Run `segue approve {0}`, or `segue deny {0}`.", "", "Approve or deny {0}."),
    "back_up": _Advice("Export it as JSON, or use `segue backup`."),
    "cascade": _Advice("Pass --cascade to purge them too.", program="Set `cascade` to purge them too."),
    "check_option": _Advice("Check {flag}.", "", "Check `{0}`."),
    "compact": _Advice(
        "Run `segue compact {0}`, then send a message.",
        "Type /compact, then send a message.",
        "Compact it, then send a message.",
        "Type /compact, then send a message.",
    ),
    "doctor": _Advice("Run `segue doctor`."),
    "fix_remote": _Advice(
        "Put that right and run `segue wait {0}`, or upgrade the session from its program.",
        program="Put that right and wait for {0}, or upgrade it.",
    ),
    "force": _Advice("Pass --force to try anyway.", "", "Set `force` to try anyway."),
    "force_rewind": _Advice(
        "--keep PATH leaves one as it is (`.git` for branches). --force overwrites them, and can be undone.",
        "`/rewind force` overwrites them, and can be undone.",
        "`force` overwrites them, and can be undone.",
        "`/rewind force` overwrites them, and can be undone.",
    ),
    "fork": _Advice("`segue fork` makes a copy.", "A fork makes a copy.", "A fork makes a copy."),
    "give_agent": _Advice("Give it one with --agent-file.", program="Send it a message with an agent file."),
    "give_directory": _Advice("Give it another with `segue wait {0} --cwd DIR`."),
    "give_keys": _Advice(
        "Run `segue wait {0}` where those are set, or `segue wait {0} --use-my-keys` to go on with yours.",
        program="Wait for {0} from a client that has those, or with `use_my_keys=True` to go on with yours.",
    ),
    "give_option": _Advice("Add {flag}.", "", "Set `{0}`."),
    "give_format": _Advice("Add --format: {0}.", "Use one of {0}.", "Give one of {0}."),
    "interrupt": _Advice(
        "Let it finish, or run `segue interrupt {0}`.",
        "Let it finish, or press Esc to interrupt it.",
        "Interrupt it first.",
        "Let it finish, or press Ctrl-C to interrupt it.",
    ),
    "keep_or_redo": _Advice(
        "Pass --keep-done to keep them, or --redo to run them again.",
        program="Set `keep_done` to keep them, or `redo` to run them again.",
    ),
    "list_approvals": _Advice("`segue approvals` lists those that are.", "", ""),
    "list_rules": _Advice("`segue rules {0}` lists them.", "", ""),
    "list_sessions": _Advice("`segue ls` lists them.", "", ""),
    "no_model": _Advice("--no-model needs no summary.", "", "With `use_model` off it needs no summary.", ""),
    "overwrite": _Advice("Name another file, or pass --force to replace it.", "", "Name another file."),
    "open_tab": _Advice("`segue tab open {0}` gives it one.", "", ""),
    "or_option": _Advice("Or pass {flag}.", "", "Or set `{0}`."),
    "raise_budget": _Advice("Raise it with `segue budget {0}`.", program="Raise the budget of {0}."),
    "repeat": _Advice("Run the same command to continue.", program="Repeat the call to continue."),
    "restart_engine": _Advice("Run `segue down`, then try again."),
    "run_program": _Advice(
        "Run that program again.", program="Wait for it with its `agent` and `deps`, or `upgrade` it."
    ),
    "set_key": _Advice("Set it, then run `segue wait {0}`.", program="Set it, then wait for the session."),
    "start_session": _Advice("Start one with `segue run`, or try `segue demo`.", "", ""),
    "verify": _Advice("`segue replay --verify` finds it."),
    "wait": _Advice("Run `segue wait {0}` to continue.", program="Wait for {0} to continue."),
    "wake": _Advice(
        "It goes on by itself. `segue send {0} TEXT` ends the wait sooner.",
        *["It goes on by itself. A message ends the wait sooner."] * 3,
    ),
}


_ON_THE_WEB: dict[RemedyAction, str] = {
    **dict.fromkeys(("answer", "approve", "check_option", "force", "give_option", "or_option"), ""),
    **dict.fromkeys(("list_approvals", "list_rules", "list_sessions", "open_tab", "raise_budget"), ""),
    "compact": "Compact it, then send a message.",
    "force_rewind": "Keep those files, or choose to overwrite them.",
    "fork": "A fork makes a copy.",
    "interrupt": "Let it finish, or interrupt it.",
    "no_model": "An extract needs no model.",
    "wait": "Then resume it.",
    "wake": "A message ends the wait sooner.",
}
"""The console has buttons for these. For the rest it names the command."""


def with_advice(reason: str, remedy: Remedy | str | None, front_end: FrontEnd = "command") -> str:
    """Returns the reason, followed by advice on what to do about it."""
    if isinstance(remedy, Remedy):
        advice = _ADVICE[remedy.action]
        own = _ON_THE_WEB.get(remedy.action) if front_end == "web" else getattr(advice, front_end)
        flag = "--" + remedy.subject.replace("_", "-")
        text = (advice.command if own is None else own).format(remedy.subject, flag=flag)
        # These two follow a model's own words, which end in no full stop.
        return f"{reason}{chr(10) if remedy.action in ('answer', 'approve') else ' '}{text}".strip()
    return f"{reason} {remedy or ''}".strip()


def error_message(error: BaseException, front_end: FrontEnd = "command") -> str:
    return with_advice(error.reason, error.remedy, front_end) if isinstance(error, SegueError) else str(error)
