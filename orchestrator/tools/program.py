"""The `program` toolset declares Python function tools, which run in the user's own program."""

import json

from pydantic import ValidationError

from orchestrator.config.values import Fields, Section, Source, Value, json_text
from orchestrator.model.binding import CONDITIONAL
from orchestrator.model.remote import Remote
from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Output, Site, Tool
from orchestrator.tools.tool import ToolError


def read(keys: Section, source: Source) -> Fields:
    return {
        "options_json": json_text(
            {name: _function(value) for name, value in keys["functions"].entries().items()}
        )
    }


def _function(value: Value) -> dict[str, object]:
    with value.section() as keys:
        schema = keys["parameters"].mapping()
        entry = {
            "description": keys["description"].text(),
            "parameters": {"type": "object", "properties": {}} | schema,
            "approval": CONDITIONAL if keys["approval"].data() == CONDITIONAL else keys["approval"].flag(),
            "repeatable": keys["repeatable"].flag(),
        }
        flags = {name: True for name in ("writes", "sequential") if keys[name].flag()}
        return {**entry, **flags, **_remote(keys["remote"])}


def _remote(value: Value) -> dict[str, object]:
    if not (given := value.mapping()):
        return {}
    try:
        return {"remote": Remote.model_validate(given).model_dump(exclude_defaults=True)}
    except ValidationError:
        value.error("must be as `segue.tool(remote=...)` writes it")
        return {}


async def _elsewhere(arguments: Arguments) -> Output:
    raise ToolError("This tool runs only in the program that defined it.")


def kit(toolset: Toolset, site: Site) -> Kit:
    return Kit(
        tuple(
            Tool(
                name,
                function["description"],
                function["parameters"],
                _elsewhere,
                writes=function.get("writes", False),
                free=function["approval"] is not True,
                may_ask=function["approval"] == CONDITIONAL,
                parallel=not (function.get("writes") or function.get("sequential")),
                repeatable=function["repeatable"],
                remote_name=name,
                in_program=True,
                as_task="remote" in function,
            )
            for name, function in json.loads(toolset.options_json).items()
        )
    )
