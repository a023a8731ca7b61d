"""What toolsets are written with: schemas, errors and placeholders."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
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
        arguments = json.loads(text.strip() or "{}", parse_constant=int)
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments are not valid JSON ({error}). Send one JSON object.") from None
    if not isinstance(arguments, dict):
        raise ToolError("The arguments must be one JSON object, with a key for each parameter.")
    return arguments


def checked(arguments: Arguments, schema: Schema) -> Arguments:
    """The arguments without null fields, if they fit the schema."""
    # Imported at the first call, so that a session without one never pays for it.
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import UnknownType
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    tidied: Arguments = _tidied(arguments, schema)
    # A script's arguments become variables, so no stray one may pass, whatever its schema says.
    known = schema.get("properties", {})
    problems = [f"`{key}` is missing." for key in schema.get("required", ()) if key not in tidied]
    if problems := problems + [f"`{key}` is not a parameter." for key in tidied if key not in known]:
        raise ToolError(f"{' '.join(problems)} The parameters are: {', '.join(known) or 'none'}.")
    # The empty registry fetches no `$ref`. A slip in a hand-written schema stops no call.
    with suppress(UnknownType, Unresolvable, TypeError, AttributeError, re.error):
        for error in Draft202012Validator(schema, registry=Registry()).iter_errors(tidied):
            raise ToolError(f"`{error.json_path.removeprefix('$.')}`: {error.message[-300:]}.")
    return tidied


def _tidied(value: Any, schema: Any) -> Any:
    match value, schema:
        case float(), {"type": "integer"} if value.is_integer():
            return int(value)
        case list(), {"items": items}:
            return [_tidied(item, items) for item in value]
        case dict(), {"properties": dict(known)}:
            return {key: _tidied(item, known.get(key)) for key, item in value.items() if item is not None}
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
