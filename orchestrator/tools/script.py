"""The `script` toolset: fixed commands, whose arguments travel as environment variables."""

import json

from orchestrator.config.expand import expand
from orchestrator.model.team import Script, Toolset
from orchestrator.model.tools import Output, Place
from orchestrator.system.process import run_command
from orchestrator.tools.filesystem import locate
from orchestrator.tools.shell import DEFAULT_SECONDS, report
from orchestrator.tools.tool import Arguments, Kit, Tool, ToolError, bound, expanded


def kit(toolset: Toolset, place: Place) -> Kit:
    return Kit(tuple(_tool(script, toolset, place) for script in toolset.scripts))


def _tool(script: Script, toolset: Toolset, place: Place) -> Tool:
    declared = {name: {"type": "string"} | schema for name, schema in json.loads(script.args_json).items()}
    defaults = {name: schema["default"] for name, schema in declared.items() if "default" in schema}

    async def run(arguments: Arguments) -> Output:
        cwd = locate(expand(script.working_dir or ".", place.env), place)
        if not cwd.is_dir():
            raise ToolError(f"There is no directory {cwd} to run {script.name} in.")
        command, env = bound(script.cmd, {**place.env, **expanded(toolset.env | script.env, place.env)})
        # An argument that was left out must not pick up the caller's variable of the same name.
        for name in declared.keys() - toolset.env.keys() - script.env.keys():
            env.pop(name, None)
        for name, value in (defaults | arguments).items():
            env[name] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        timeout = toolset.timeout or DEFAULT_SECONDS
        return report(await run_command(command, cwd=cwd, env=env, timeout=timeout), timeout)

    parameters = {"type": "object", "properties": declared, "required": list(script.required)}
    return Tool(script.name, script.description or f"Run the script {script.name}.", parameters, run)
