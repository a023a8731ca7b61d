"""This module tells which schemas for a final reply an API can enforce without changing what they allow."""

from collections.abc import Iterator

from orchestrator.providers.turns import Json

_COMBINED = ("anyOf", "oneOf", "allOf")
_OPEN = {"patternProperties", "prefixItems"}


def fits_a_grammar(schema: Json) -> bool:
    """Whether every value has a type and every key a name, and nothing contains itself."""
    try:
        return all(_is_definite(part) for part in _parts(schema, schema, recursion=False))
    except (LookupError, TypeError, AttributeError):
        return False


def fits_strict_mode(schema: Json) -> bool:
    """OpenAI's strict mode allows recursion, but needs each object closed and each key required."""
    try:
        return all(_is_definite(it) and _is_exact(it) for it in _parts(schema, schema, recursion=True))
    except (LookupError, TypeError, AttributeError):
        return False


def _parts(schema: Json, root: Json, recursion: bool) -> Iterator[Json]:
    """Yields each schema within. Raises LookupError at a reference that cannot be followed."""
    done: set[str] = set()

    def walk(part: Json, within: tuple[str, ...]) -> Iterator[Json]:
        if (name := part.get("$ref")) is None:
            yield part
            inner = [*part.get("properties", {}).values(), *(it for k in _COMBINED for it in part.get(k, ()))]
            for each in [*inner, part["items"]] if "items" in part else inner:
                yield from walk(each, within)
        elif name in within and not recursion:
            raise LookupError(name)
        elif name not in done and name not in within:
            yield from walk(root["$defs"][name.removeprefix("#/$defs/")], (*within, name))
            done.add(name)

    return walk(schema, ("#",))


def _kinds(part: Json) -> list[str]:
    kind = part.get("type", [])
    return kind if isinstance(kind, list) else [kind]


def _is_definite(part: Json) -> bool:
    if literals := [part["const"]] if "const" in part else part.get("enum"):
        return not any(isinstance(each, dict | list) for each in literals)
    if part.keys() & _COMBINED:
        return not part.keys() & {"type", "properties"}
    if part.keys() & _OPEN or ("array" in _kinds(part) and "items" not in part):
        return False
    if "object" in _kinds(part):
        # A schema that names some keys, and says nothing of others, loses nothing when it is closed.
        return part.get("additionalProperties", not part.get("properties")) is False
    return bool(_kinds(part))


def _is_exact(part: Json) -> bool:
    if "object" not in _kinds(part):
        return not part.keys() & {"oneOf", "allOf"}
    return "additionalProperties" in part and part.get("properties", {}).keys() <= {*part.get("required", ())}
