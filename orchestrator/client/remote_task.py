"""`perform` runs one call of a `remote=` tool, in a process that is used for nothing else afterwards.

It imports the function, and runs it only if it is the one that the model was shown. Without Ray, the engine
runs this module as a program.
"""

import asyncio
import json
import os
import socket
import sys
from collections.abc import Coroutine
from contextlib import suppress
from functools import reduce
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from orchestrator.client.agents import Agent, members
from orchestrator.client.functions import ToolCall
from orchestrator.client.invoke import Ask, run_tool, screen
from orchestrator.client.remote_tools import locate
from orchestrator.model.binding import DEFINING, defining
from orchestrator.model.errors import SegueError
from orchestrator.model.remote import RemoteCall, RemoteResult
from orchestrator.model.text import without_surrogates


class _WithoutDeps(ToolCall[None]):
    def __getattribute__(self, name: str) -> Any:
        if name == "deps":
            raise SegueError("A remote tool has no `deps`, since those stay in the program.")
        return super().__getattribute__(name)

    def __repr__(self) -> str:
        return f"<ToolCall {self.key}>"


def perform(call: RemoteCall) -> RemoteResult:
    remote, where = call.remote, f"on {socket.gethostname()}"
    # A relative entry would let files in the session's directory pass for modules.
    folders = [remote.root, *os.environ.get("PYTHONPATH", "").split(os.pathsep), *sys.path]
    sys.path[:] = filter(os.path.isabs, folders)
    with suppress(OSError):  # This node may lack it.
        os.chdir(call.cwd)
    try:
        module = import_module(remote.module)
        imported: Any = reduce(getattr, remote.name.split("."), module)
        agent = Agent(call.agent, tools=[imported])
        problem = _difference(call, module, agent)
    except (Exception, SystemExit) as error:
        problem = f"cannot be imported. {type(error).__name__}: {str(error)[:1000].rstrip('.')}"
    if problem:
        text = f"{remote.module}.{remote.name} {where} {problem}."
        return RemoteResult(text=without_surrogates(text), unfinished="declined")
    [function] = agent._functions.values()
    function.timeout = remote.timeout
    about = _WithoutDeps(call.key, call.session, None, call.caller, call.labels)
    held = screen(function, call.arguments, about, approved=call.approved, edited=call.edited)
    held = asyncio.run(held) if isinstance(held, Coroutine) else held
    if isinstance(held, Ask):
        return RemoteResult(text=held.reason, unfinished="ask")
    output = held or run_tool(agent, function.name, call.arguments, about)
    return RemoteResult(text=output.text, error=output.error, images=output.images)


def _difference(call: RemoteCall, module: ModuleType, agent: Agent) -> str:
    [function] = agent._functions.values()
    shown = json.loads(call.definition) | {"approval": call.remote.approval}
    found = defining(function.entry())
    if parts := [name for key, name in DEFINING.items() if found[key] != shown[key]]:
        return f"has another {' and '.join(parts)} than the model was shown"
    if (versions := _versions(module, call.agent)) and call.version not in versions:
        return f"belongs to version {min(versions)}, and the session has {call.version or 'none'}"
    # The agent is often made elsewhere, so the code must stand for its version.
    if call.version and (function.remote or locate(function._function, {})).code != call.remote.code:
        return f"is not the code that version {call.version} had"
    return ""


def _versions(module: ModuleType, name: str) -> set[str]:
    tops = [each for each in vars(module).values() if isinstance(each, Agent)]
    return {agent.version or top.version for top in tops if (agent := members(top).get(name))} - {""}


if __name__ == "__main__":
    result = perform(RemoteCall.model_validate_json(sys.stdin.buffer.read()))
    Path(sys.argv[1]).write_text(result.model_dump_json(), encoding="utf-8")
    os._exit(0)  # A thread that the tool left must not hold back its result.
