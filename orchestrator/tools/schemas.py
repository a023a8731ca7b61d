"""Rewrites the JSON schemas of MCP tools into a form that every model API accepts."""

import json
import re
from dataclasses import dataclass
from typing import Any

from orchestrator.model.tools import Arguments, Schema
from orchestrator.tools.tool import ToolError, resolve_ref

_COMBINERS = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_TOP = ("enum", "const", "not", "$schema", "$id", "$ref", *_COMBINERS)
_NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_SINGLE = ("items", "additionalProperties", "contains", "propertyNames", "not", "if", "then", "else")
_TYPES = {"int": "integer", "float": "number", "bool": "boolean", "str": "string", "file": "string"}
_KEY_LIMIT = 64
_STEP_LIMIT = 20_000


@dataclass(frozen=True)
class Adapted:
    schema: Schema
    remark: str = ""
    """The constraints that the schema no longer expresses, for the tool's description."""
    renamed: tuple[tuple[str, str], ...] = ()
    """The new and the original name of each parameter that had to be renamed."""

    def restored(self, arguments: Arguments) -> Arguments:
        names = dict(self.renamed)
        return {names.get(name, name): value for name, value in arguments.items()}


def adapt(schema: Schema) -> Adapted:
    """Raises ToolError if no API would accept it. The tool's server still validates the calls."""
    from jsonschema import Draft202012Validator, FormatChecker
    from jsonschema.exceptions import SchemaError

    try:
        root = _normalised(schema, schema)
        flattener = _Flattener(root)
        flat = {"type": "object", "properties": {}} | flattener.flat(root, ()) | {"type": "object"}
        flat = _normalised(flat, flat)
        # Patterns are in JavaScript's dialect, which a format check would hold to Python's.
        Draft202012Validator.check_schema(flat, format_checker=FormatChecker(()))
        json.dumps(flat, allow_nan=False)
    except SchemaError as error:
        raise ToolError(f"its schema is not valid at {error.json_path}: {error.message[:200]}") from None
    except RecursionError:
        raise ToolError("its schema is nested too deeply") from None
    except (TypeError, AttributeError, ValueError):
        raise ToolError("its schema is not valid") from None
    names = _acceptable(list(flat["properties"]))
    flat["properties"] = {names[name]: value for name, value in flat["properties"].items()}
    if "required" in flat:
        flat["required"] = [names.get(name, name) for name in flat["required"]]
    renamed = tuple((new, old) for old, new in names.items() if new != old)
    return Adapted(flat, " ".join(flattener.remarks), renamed)


def _normalised(schema: Any, root: Schema) -> Any:
    """Converts older drafts and OpenAPI's dialect to draft 2020-12, and drops dangling `$ref`s."""
    if not isinstance(schema, dict):
        return schema
    normal = {key: value for key, value in schema.items() if value is not None or key in ("default", "const")}
    if "$ref" in normal and resolve_ref(normal["$ref"], root) is None:
        del normal["$ref"]
    if isinstance(normal.get("items"), list):
        normal["prefixItems"], normal["items"] = normal["items"], {}
    for key, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(normal.get(key), bool) and normal.pop(key) and bound in normal:
            normal[key] = normal.pop(bound)
    for key in ("required", "examples"):
        if not isinstance(normal.get(key, []), list):
            del normal[key]
    if "required" in normal:
        normal["required"] = list(dict.fromkeys(normal["required"]))
    if isinstance(kind := normal.get("type"), str):
        normal["type"] = _TYPES.get(kind.lower(), kind.lower())
    if "array" in _types(normal):
        normal.setdefault("items", {})
    for key, value in normal.items():
        if key in _NAMED and isinstance(value, dict):
            normal[key] = {name: _normalised(each, root) for name, each in value.items()}
        elif key in (*_COMBINERS, "prefixItems") and isinstance(value, list):
            normal[key] = [_normalised(each, root) for each in value]
        elif key in _SINGLE:
            normal[key] = _normalised(value, root)
    return normal


def _types(schema: Schema) -> list[str]:
    kind = schema.get("type", "object")
    return kind if isinstance(kind, list) else [kind]


class _Flattener:
    """Turns a choice or a combination of objects into one object, which accepts all that they did."""

    def __init__(self, root: Schema) -> None:
        self._root, self._steps = root, 0
        self.remarks: list[str] = []

    def flat(self, schema: Any, inside: tuple[str, ...]) -> Schema:
        self._steps += 1
        if self._steps > _STEP_LIMIT:
            raise ToolError("its schema is too intricate")
        if not isinstance(schema, dict):
            return {}
        if "object" not in _types(schema):
            raise ToolError("its arguments are not an object")
        parts = [self.flat(part, inside) for part in schema.get("allOf", ())]
        if (reference := schema.get("$ref")) and reference not in inside:
            parts.append(self.flat(resolve_ref(reference, self._root), (*inside, reference)))
        parts += [self._either(schema[key], inside) for key in ("anyOf", "oneOf") if key in schema]
        own = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
        if not parts:
            return own
        required = [name for part in (own, *parts) for name in part.get("required", ())]
        properties = _merged_properties([own, *parts], "allOf")
        return own | {"properties": properties, "required": list(dict.fromkeys(required))}

    def _either(self, choices: list[Any], inside: tuple[str, ...]) -> Schema:
        objects = [each for each in choices if not isinstance(each, dict) or "object" in _types(each)]
        if not (forms := [self.flat(each, inside) for each in objects]):
            raise ToolError("its arguments are not an object")
        if len(described := list(dict.fromkeys(map(_form, forms)))) > 1:
            self.remarks.append(f"Give the arguments in one of these forms: {'; '.join(described)}.")
        needs = [form.get("required", ()) for form in forms]
        required = [name for name in needs[0] if all(name in need for need in needs)]
        return {"properties": _merged_properties(forms, "anyOf"), "required": required}


def _merged_properties(parts: list[Schema], combiner: str) -> Schema:
    found: dict[str, dict[str, Any]] = {}
    for part in parts:
        for name, schema in part.get("properties", {}).items():
            found.setdefault(name, {})[json.dumps(schema, sort_keys=True)] = schema
    return {
        name: next(iter(each.values())) if len(each) == 1 else {combiner: list(each.values())}
        for name, each in found.items()
    }


def _form(schema: Schema) -> str:
    required, properties = schema.get("required", ()), schema.get("properties", {})

    def described(name: str) -> str:
        own = properties.get(name)
        fixed = [own["const"]] if isinstance(own, dict) and "const" in own else []
        if isinstance(own, dict) and len(own.get("enum", ())) == 1:
            fixed = own["enum"]
        return name + "".join(f"={json.dumps(value)}" for value in fixed) + "?" * (name not in required)

    return f"({', '.join(map(described, dict.fromkeys([*required, *properties])))})"


def _acceptable(names: list[str]) -> dict[str, str]:
    taken, chosen = set(names), {}
    for position, name in enumerate(names):
        plain = re.sub(r"[^A-Za-z0-9_.-]", "_", name)[:_KEY_LIMIT] or "_"
        while plain != name and plain in taken:
            plain = f"{position}_{plain}"[:_KEY_LIMIT]
        taken.add(plain)
        chosen[name] = plain
    return chosen
