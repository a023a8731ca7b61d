"""Other people's JSON schemas, in the form that every model API takes for a tool. Pure."""

import json
import re
from dataclasses import dataclass
from typing import Any

from orchestrator.model.tools import Arguments, Schema
from orchestrator.tools.tool import ToolError, pointed_at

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
    """What the schema can no longer say, for the tool's description."""
    renamed: tuple[tuple[str, str], ...] = ()
    """Each parameter whose name APIs refuse: as it is offered, and as it was."""

    def restored(self, arguments: Arguments) -> Arguments:
        names = dict(self.renamed)
        return {names.get(name, name): value for name, value in arguments.items()}


def adapt(schema: Schema) -> Adapted:
    """Raises ToolError with the reason if no API would take it. Whoever runs the tool checks its calls."""
    from jsonschema import Draft202012Validator, FormatChecker
    from jsonschema.exceptions import SchemaError

    try:
        root = _mended(schema, schema)
        flattener = _Flattener(root)
        flat = {"type": "object", "properties": {}} | flattener.flat(root, ()) | {"type": "object"}
        flat = _mended(flat, flat)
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


def _mended(schema: Any, root: Schema) -> Any:
    """Older drafts' and OpenAPI's spellings as today's draft has them, and no `$ref` to nowhere."""
    if not isinstance(schema, dict):
        return schema
    mended = {key: value for key, value in schema.items() if value is not None or key in ("default", "const")}
    if "$ref" in mended and pointed_at(mended["$ref"], root) is None:
        del mended["$ref"]
    if isinstance(mended.get("items"), list):
        mended["prefixItems"], mended["items"] = mended["items"], {}
    for key, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(mended.get(key), bool) and mended.pop(key) and bound in mended:
            mended[key] = mended.pop(bound)
    for key in ("required", "examples"):
        if not isinstance(mended.get(key, []), list):
            del mended[key]
    if "required" in mended:
        mended["required"] = list(dict.fromkeys(mended["required"]))
    if isinstance(kind := mended.get("type"), str):
        mended["type"] = _TYPES.get(kind.lower(), kind.lower())
    if "array" in _types(mended):
        mended.setdefault("items", {})
    for key, value in mended.items():
        if key in _NAMED and isinstance(value, dict):
            mended[key] = {name: _mended(each, root) for name, each in value.items()}
        elif key in (*_COMBINERS, "prefixItems") and isinstance(value, list):
            mended[key] = [_mended(each, root) for each in value]
        elif key in _SINGLE:
            mended[key] = _mended(value, root)
    return mended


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
            parts.append(self.flat(pointed_at(reference, self._root), (*inside, reference)))
        parts += [self._either(schema[key], inside) for key in ("anyOf", "oneOf") if key in schema]
        own = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
        if not parts:
            return own
        required = [name for part in (own, *parts) for name in part.get("required", ())]
        properties = _gathered([own, *parts], "allOf")
        return own | {"properties": properties, "required": list(dict.fromkeys(required))}

    def _either(self, choices: list[Any], inside: tuple[str, ...]) -> Schema:
        objects = [each for each in choices if not isinstance(each, dict) or "object" in _types(each)]
        if not (forms := [self.flat(each, inside) for each in objects]):
            raise ToolError("its arguments are not an object")
        if len(told := list(dict.fromkeys(map(_form, forms)))) > 1:
            self.remarks.append(f"Give the arguments in one of these forms: {'; '.join(told)}.")
        needs = [form.get("required", ()) for form in forms]
        required = [name for name in needs[0] if all(name in need for need in needs)]
        return {"properties": _gathered(forms, "anyOf"), "required": required}


def _gathered(parts: list[Schema], combiner: str) -> Schema:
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

    def told(name: str) -> str:
        own = properties.get(name)
        fixed = [own["const"]] if isinstance(own, dict) and "const" in own else []
        if isinstance(own, dict) and len(own.get("enum", ())) == 1:
            fixed = own["enum"]
        return name + "".join(f"={json.dumps(value)}" for value in fixed) + "?" * (name not in required)

    return f"({', '.join(map(told, dict.fromkeys([*required, *properties])))})"


def _acceptable(names: list[str]) -> dict[str, str]:
    taken, chosen = set(names), {}
    for position, name in enumerate(names):
        plain = re.sub(r"[^A-Za-z0-9_.-]", "_", name)[:_KEY_LIMIT] or "_"
        while plain != name and plain in taken:
            plain = f"{position}_{plain}"[:_KEY_LIMIT]
        taken.add(plain)
        chosen[name] = plain
    return chosen
