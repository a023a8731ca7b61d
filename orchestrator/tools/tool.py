"""Provides what toolsets share: JSON schema builders, argument validation and placeholder expansion."""

import hashlib
import json
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from orchestrator.config.expand import ENV_PLACEHOLDER, expand, expand_path, value_of
from orchestrator.model.errors import SegueError
from orchestrator.model.tools import Arguments, Output, Schema, Tool

COUNT: Schema = {"type": "integer", "minimum": 1}
HARMLESS = {"writes": False, "free": True, "repeatable": True}
"""The flags of a tool that writes no files, needs no approval and is safe to run again after a crash."""

_Run = Callable[[Arguments], Awaitable[Output]]
_NAME_LIMIT = 64
_JSON_TYPES: dict[type, tuple[str, ...]] = {
    list: ("array",),
    dict: ("object",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
}


class ToolError(SegueError):
    """An error that is returned to the model, worded to help it correct the call."""


def string(description: str) -> Schema:
    return {"type": "string", "description": description}


def strings(description: str) -> Schema:
    return {"type": "array", "items": {"type": "string"}, "description": description}


def flag(description: str) -> Schema:
    return {"type": "boolean", "description": description}


def seconds(usual: float) -> Schema:
    return {"type": "number", "minimum": 0, "description": f"Seconds; by default {usual:g}"}


def fields(optional: Collection[str] = (), /, **properties: Schema) -> Schema:
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required}


class ToolList(list[Tool]):
    """Collects a toolset's tools in order. `flags` are the fields of `Tool` that they have in common."""

    def __init__(self, **flags: Any) -> None:
        self._flags = flags

    def add(self, description: str, parameters: Schema, **flags: Any) -> Callable[[_Run], _Run]:
        """Decorates a function to make it a tool. The function's name is the name that the model sees."""

        def register(run: _Run) -> _Run:
            self.append(Tool(run.__name__, description, parameters, run, **self._flags | flags))
            return run

        return register


def one_or_many(arguments: Arguments, key: str, limit: int, noun: str) -> list[str]:
    """Joins an argument such as `path` with its plural, `paths`."""
    values = [*([arguments[key]] if key in arguments else []), *arguments.get(f"{key}s", [])]
    if not 0 < len(values) <= limit:
        raise ToolError(f"Give from 1 to {limit} {noun}.")
    return values


def tool_name(name: str) -> str:
    """Returns a name that model APIs accept. Different names stay different."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if plain == name and 0 < len(name) <= _NAME_LIMIT:
        return name
    return f"{plain[: _NAME_LIMIT - 7]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def joined(parts: Sequence[Output]) -> Output:
    """Combines several outputs into one, which is an error only if they all are."""
    return Output(
        "\n\n".join(part.text for part in parts),
        error=all(part.error for part in parts),
        images=tuple(image for part in parts for image in part.images),
        seen={path: digest for part in parts for path, digest in part.seen.items()},
    )


def parse_arguments(text: str) -> Arguments:
    try:
        arguments = json.loads(text.strip() or "{}", parse_constant=int)
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments are not valid JSON ({error}). Send one JSON object.") from None
    if not isinstance(arguments := unquoted(arguments, {"type": "object"}), dict):
        raise ToolError("The arguments must be one JSON object, with a key for each parameter.")
    return arguments


def checked(arguments: Arguments, schema: Schema) -> Arguments:
    """Validates the arguments against the schema, and returns them without null fields."""
    tidied: Arguments = _tidied(unquoted(arguments, schema), schema)
    # A script's arguments become variables, so no stray one may pass, whatever its schema says.
    known = schema.get("properties", {})
    problems = [f"`{key}` is missing." for key in schema.get("required", ()) if key not in tidied]
    if problems := problems + [f"`{key}` is not a parameter." for key in tidied if key not in known]:
        raise ToolError(f"{' '.join(problems)} The parameters are: {', '.join(known) or 'none'}.")
    require_fit(tidied, schema)
    return tidied


def require_fit(arguments: Arguments, schema: Schema) -> None:
    # Imported at the first call, so that a session without one never pays for it.
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import UnknownType
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # The empty registry fetches no `$ref`. A slip in a hand-written schema stops no call.
    with suppress(UnknownType, Unresolvable, TypeError, AttributeError, re.error):
        for error in Draft202012Validator(schema, registry=Registry()).iter_errors(arguments):
            where = f"`{error.json_path.removeprefix('$.')}`: " if error.path else ""
            raise ToolError(f"{where}{error.message[-300:]}.")


def unquoted(value: Any, schema: Any, root: Any = None) -> Any:
    """Decodes lists, objects and numbers that a model sent as JSON strings, as models often do."""
    root = root or schema
    forms = _forms(schema, root)
    kinds = [form.get("type") for form in forms if not form.keys() & {"$ref", "anyOf", "oneOf", "allOf"}]
    kinds = [each for kind in kinds for each in (kind if isinstance(kind, list) else [kind])]
    if isinstance(value, str) and "string" not in kinds:
        with suppress(ValueError, RecursionError):
            parsed = json.loads(value, strict=False, parse_constant=int)
            if any(kind in kinds for kind in _JSON_TYPES.get(type(parsed), ())):
                value = parsed
    for form in forms:
        match value, form:
            case list(), {"items": items}:
                value = [unquoted(item, items, root) for item in value]
            case dict(), {"properties": dict(known)}:
                value = {key: unquoted(item, known.get(key), root) for key, item in value.items()}
    return value


def _forms(schema: Any, root: Any) -> list[Schema]:
    """Returns a schema with those that it refers to or combines."""
    forms = [schema] if isinstance(schema, dict) else []
    for form in forms:
        more = [
            each for key in ("anyOf", "oneOf", "allOf") if type(form.get(key)) is list for each in form[key]
        ]
        for other in (*more, resolve_ref(form.get("$ref"), root)):
            if isinstance(other, dict) and not any(other is known for known in forms):
                forms.append(other)
    return forms


def resolve_ref(reference: object, document: object) -> Any:
    if not isinstance(reference, str) or not re.match(r"#(/|$)", reference):
        return None
    for part in unquote(reference).split("/")[1:]:
        key = part.replace("~1", "/").replace("~0", "~")
        if isinstance(document, list):
            document = {str(index): item for index, item in enumerate(document)}
        document = document.get(key) if isinstance(document, dict) else None
    return document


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
    return {name: expand(value, env) for name, value in values.items()}


def variables(values: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """Expands a process's variables, whose values may be paths that begin with `~/`."""
    return {name: expand_word(value, env) for name, value in values.items()}


def expand_word(text: str, env: Mapping[str, str]) -> str:
    """Expands placeholders in a value or an argument, and `~` where a path would begin."""
    if found := re.fullmatch(r"(--?[\w-]+=)?(~(?:[\w.-]*/.*)?)", text):
        return (found[1] or "") + expand_path(found[2], env)
    return expand(text, env)


def bind_placeholders(command: str, env: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """Turns each `${env.X}` in a command into a shell variable, so that no value is run as code."""
    variables = dict(env)

    def bind(placeholder: re.Match[str]) -> str:
        name = f"SEGUE_VALUE_{placeholder.start()}"
        variables[name] = value_of(placeholder, env)
        return f"${{{name}}}"

    return ENV_PLACEHOLDER.sub(bind, command), variables
