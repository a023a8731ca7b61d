"""What toolsets are written with: schemas, errors and placeholders."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from orchestrator.config.expand import ENV_PLACEHOLDER, expand, value_of
from orchestrator.model.errors import SegueError
from orchestrator.model.tools import Arguments, Schema


class ToolError(SegueError):
    """Trouble that the model is told about, in words that help it to do better."""


def string(description: str) -> Schema:
    return {"type": "string", "description": description}


def strings(description: str) -> Schema:
    return {"type": "array", "items": {"type": "string"}, "description": description}


def fields(optional: Collection[str] = (), /, **properties: Schema) -> Schema:
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required}


def parse_arguments(text: str) -> Arguments:
    try:
        arguments = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments are not valid JSON ({error}). Send one JSON object.") from None
    if not isinstance(arguments, dict):
        raise ToolError("The arguments must be one JSON object, with a key for each parameter.")
    return arguments


_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}


def checked(value: Any, schema: Schema, where: str = "") -> Any:
    """The value without null fields, if it fits the few schema keywords that built-in tools use.

    jsonschema would cost every actor its import, and every call more than most tools take.
    """
    kind = schema.get("type")
    if isinstance(kind, str) and kind in _TYPES and type(value) not in _TYPES[kind]:
        raise ToolError(f"`{where}` must be of type {kind}.")
    if "enum" in schema and value not in schema["enum"]:
        raise ToolError(f"`{where}` must be one of: {', '.join(map(str, schema['enum']))}.")
    if kind in ("integer", "number") and "minimum" in schema and not value >= schema["minimum"]:
        raise ToolError(f"`{where}` must be at least {schema['minimum']}.")
    if kind == "array" and isinstance(schema.get("items"), dict):
        return [checked(item, schema["items"], f"{where}[{index}]") for index, item in enumerate(value)]
    if kind == "object" and "properties" in schema:
        known, prefix = schema["properties"], f"{where}." if where else ""
        given = {key: item for key, item in value.items() if item is not None}
        problems = [f"`{prefix}{key}` is missing." for key in schema.get("required", ()) if key not in given]
        problems += [f"`{prefix}{key}` is not a parameter." for key in given if key not in known]
        if problems:
            raise ToolError(f"{' '.join(problems)} The parameters are: {', '.join(known) or 'none'}.")
        return {key: checked(item, known[key], prefix + key) for key, item in given.items()}
    return value


def expanded(values: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """Settings with `${env.X}` filled in."""
    return {name: expand(value, env) for name, value in values.items()}


def bound(command: str, env: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """A command and its environment, with each `${env.X}` made a shell variable, so no value is run."""
    variables = dict(env)

    def bind(placeholder: re.Match[str]) -> str:
        name = f"SEGUE_VALUE_{placeholder.start()}"
        variables[name] = value_of(placeholder, env)
        return f"${{{name}}}"

    return ENV_PLACEHOLDER.sub(bind, command), variables
