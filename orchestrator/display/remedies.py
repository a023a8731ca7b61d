"""How each front end words a remedy."""

from typing import Literal, NamedTuple

from orchestrator.model.errors import Action, Remedy, SegueError

FrontEnd = Literal["command", "screen", "program"]


class _Words(NamedTuple):
    """`{0}` is the subject, and `{flag}` its flag. None: as on the command line. Empty: nothing to say."""

    command: str
    screen: str | None = None
    program: str | None = None


_WORDS: dict[Action, _Words] = {
    "allow_secrets": _Words(
        "Share `--format json`, which is redacted, or pass --no-redact.",
        program="Export it as JSON, which is redacted, or allow secrets.",
    ),
    "answer": _Words("Answer with `segue approve {0} --answer TEXT`.", "", "Approve {0} with an answer."),
    "approve": _Words("Run `segue approve {0}`, or `segue deny {0}`.", "", "Approve or deny {0}."),
    "back_up": _Words("Export it as JSON, or use `segue backup`."),
    "cascade": _Words("Pass --cascade to purge them too.", program="Set `cascade` to purge them too."),
    "check_option": _Words("Check {flag}.", "", "Check `{0}`."),
    "compact": _Words(
        "Run `segue compact {0}`, then send a message.",
        "Compact it, then send a message.",
        "Compact it, then send a message.",
    ),
    "doctor": _Words("Run `segue doctor`."),
    "force": _Words("Pass --force to try anyway.", "", "Set `force` to try anyway."),
    "force_rewind": _Words(
        "--keep PATH leaves one as it is (`.git` for branches). --force overwrites them, and can be undone.",
        "Forcing it overwrites them, and can be undone.",
        "`force` overwrites them, and can be undone.",
    ),
    "fork": _Words("`segue fork` makes a copy.", "A fork makes a copy.", "A fork makes a copy."),
    "give_agent": _Words("Give it one with --agent-file.", program="Send it a message with an agent file."),
    "give_directory": _Words("Give it another with `segue wait {0} --cwd DIR`."),
    "give_option": _Words("Add {flag}.", "", "Set `{0}`."),
    "give_format": _Words("Add --format: {0}.", "Use one of {0}.", "Give one of {0}."),
    "interrupt": _Words(
        "Let it finish, or run `segue interrupt {0}`.",
        "Let it finish, or interrupt it.",
        "Interrupt it first.",
    ),
    "list_approvals": _Words("`segue approvals` lists those that are.", "", ""),
    "list_rules": _Words("`segue rules {0}` lists them.", "", ""),
    "list_sessions": _Words("`segue ls` lists them.", "", ""),
    "no_model": _Words("--no-model needs no summary.", "", "With `use_model` off it needs no summary."),
    "overwrite": _Words("Name another file, or pass --force to replace it.", "", "Name another file."),
    "open_tab": _Words("`segue tab open {0}` gives it one.", "", ""),
    "or_option": _Words("Or pass {flag}.", "", "Or set `{0}`."),
    "raise_budget": _Words("Raise it with `segue budget {0}`.", program="Raise the budget of {0}."),
    "repeat": _Words("The same command goes on from here.", program="The same call goes on from here."),
    "restart_engine": _Words("Run `segue down`, then try again."),
    "run_program": _Words("Run that program again.", program="Wait for it with its `agent`, or serve that."),
    "set_key": _Words("Set it, then run `segue wait {0}`.", program="Set it, then wait for the session."),
    "start_session": _Words("Start one with `segue run`, or try `segue demo`.", "", ""),
    "verify": _Words("`segue replay --verify` finds it."),
    "wait": _Words("`segue wait {0}` goes on from here.", program="Waiting for {0} goes on from here."),
}


def advised(reason: str, remedy: Remedy | str | None, front_end: FrontEnd = "command") -> str:
    """The reason, and then what to do about it."""
    if isinstance(remedy, Remedy):
        words = _WORDS[remedy.action]
        own = {"command": words.command, "screen": words.screen, "program": words.program}[front_end]
        flag = "--" + remedy.subject.replace("_", "-")
        advice = (words.command if own is None else own).format(remedy.subject, flag=flag)
        # These two follow a model's own words, which end in no full stop.
        return f"{reason}{chr(10) if remedy.action in ('answer', 'approve') else ' '}{advice}".strip()
    return f"{reason} {remedy or ''}".strip()


def worded(error: BaseException, front_end: FrontEnd = "command") -> str:
    return advised(error.reason, error.remedy, front_end) if isinstance(error, SegueError) else str(error)
