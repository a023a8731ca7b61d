"""Reads an agent's `hooks`, and turns Docker Agent's built-in hooks into settings or commands."""

import re
from typing import get_args

from orchestrator.config.values import Section, Value, read_variables
from orchestrator.model.team import AgentConfig, Hook, HookEvent

FOR_TOOLS = ("pre_tool_use", "permission_request", "tool_response_transform", "post_tool_use")
_ADD_CONTEXT = ("session_start", "turn_start", "user_prompt_submit")
_COMMANDS = {
    "add_git_status": "git status --short --branch",
    "add_git_diff": "git diff --stat",
    "add_recent_commits": "git log --oneline -n 10",
    "add_directory_listing": "ls -p | head -n 100",
    "add_user_info": 'echo "User: $(id -un), on $(uname -n)"',
}
_SETTINGS = ("add_date", "add_environment_info", "add_prompt_files", "max_iterations", "redact_secrets")
_BUILT_IN = (*_COMMANDS, *_SETTINGS, "snapshot", "unload")


def with_hooks(agent: AgentConfig, value: Value) -> AgentConfig:
    with value.section() as events:
        events["on_session_resume"].lacking("asking to go past max_iterations", "Use `on_max_iterations`.")
        for event in get_args(HookEvent):
            for item in events[event].items():
                matcher, hooks = _read_matcher(item) if event in FOR_TOOLS else ("*", [item])
                for hook in hooks:
                    with hook.section() as keys:
                        agent = _with_hook(agent, event, matcher, keys)
    return agent


def _read_matcher(item: Value) -> tuple[str, list[Value]]:
    with item.section() as keys:
        keys["preempt_yolo"].flag()  # Every hook runs under --yolo anyway.
        matcher = keys["matcher"].name() or "*"
        try:
            re.compile("" if matcher == "*" else matcher)
        except (re.error, RecursionError, OverflowError):
            keys["matcher"].expected('a regular expression for tool names, such as `shell|edit_file`, or "*"')
        if not keys["hooks"].node.content:
            keys["hooks"].error("missing. List the commands to run for these tools.")
        return matcher, keys["hooks"].items()


def _with_hook(agent: AgentConfig, event: HookEvent, matcher: str, keys: Section) -> AgentConfig:
    kind = keys["type"].one_of(("command", "builtin", "model"), "hook type")
    if kind == "model":
        keys["type"].lacking("asking a model in a hook", "Use a command that asks one.")
        keys.rest()
        return agent
    for key in ("model", "prompt", "schema"):
        keys[key].lacking("asking a model in a hook")
    command = keys["command"].required("the command to run")
    fields = {
        "event": event,
        "matcher": matcher,
        "timeout": keys["timeout"].timeout() or 60,
        "name": keys["name"].name(),
        "env": read_variables(keys["env"]),
        "working_dir": keys["working_dir"].template().strip() or None,
        "on_error": keys["on_error"].one_of(("warn", "ignore", "block"), "choice") or "warn",
    }
    if kind != "builtin":
        if keys["args"].items():
            keys["args"].error("applies only to a built-in hook. Put them in `command`.")
    elif (name := keys["command"].one_of(_BUILT_IN, "built-in hook")) in _COMMANDS:
        if event not in _ADD_CONTEXT:
            keys["command"].warn(f"has no effect here. Put it under one of: {', '.join(_ADD_CONTEXT)}.")
        command, fields["on_error"] = _command_for(command.lower(), keys["args"]), "ignore"
    else:
        return agent.model_copy(update=_setting(agent, name, keys))
    return agent.model_copy(
        update={"hooks": (*agent.hooks, Hook.model_validate(fields | {"command": command}))}
    )


def _command_for(name: str, args: Value) -> str:
    for item in args.items():
        if name == "add_recent_commits":
            return f"git log --oneline -n {item.integer(1)}"
        if name == "add_git_diff" and item.one_of(("full",), "argument"):
            return "git diff --no-ext-diff | head -c 20000"
    return _COMMANDS[name]


def _setting(agent: AgentConfig, name: str | None, keys: Section) -> dict[str, object]:
    args = keys["args"]
    match name:
        case "add_date" | "add_environment_info":
            return {name: True}
        case "add_prompt_files":
            return {"prompt_files": (*agent.prompt_files, *args.names())}
        case "redact_secrets":
            return {"redaction": "all"}
        case "max_iterations":
            if len(limits := [item.integer(1) for item in args.items()]) != 1:
                args.error("needs the number of model calls, as in `args: ['20']`.")
            return {name: min(filter(None, (*limits, agent.max_iterations)), default=0)}
        case "unload":
            keys["command"].lacking("unloading a model from Docker Model Runner")
    return {}  # `snapshot` asks for what checkpoints always do.
