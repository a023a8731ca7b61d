import jsonschema
import pytest

from orchestrator.tools.schemas import adapt
from orchestrator.tools.tool import ToolError, fields, string

CAT = fields(kind={"const": "cat"}, lives={"type": "integer"})
DOG = fields(["name"], kind={"const": "dog"}, name=string("Its name"))


@pytest.mark.parametrize("combiner", ["anyOf", "oneOf"])
def test_a_choice_at_the_top_becomes_one_object_that_takes_every_form(combiner):
    adapted = adapt({combiner: [{"$ref": "#/$defs/cat"}, DOG, {"type": "null"}], "$defs": {"cat": CAT}})
    assert adapted.schema.keys() == {"type", "properties", "required", "$defs"}
    assert adapted.schema["required"] == ["kind"]
    assert adapted.remark.endswith('(kind="cat", lives); (kind="dog", name?).')
    valid = jsonschema.Draft202012Validator(adapted.schema).is_valid
    assert [valid({"kind": kind, "lives": 9}) for kind in ("cat", "dog", "cow")] == [True, True, False]


def test_parts_that_all_hold_are_merged_however_they_nest():
    schema = adapt({"allOf": [fields(a=string("")), {"$ref": "#"}, {"allOf": [{"oneOf": [CAT]}]}]}).schema
    assert (list(schema["properties"]), schema["required"]) == (["a", "kind", "lives"],) * 2


def test_a_plain_schema_is_left_as_it_is():
    schema = fields(a={"anyOf": [CAT, DOG]}, required={"type": "string", "pattern": r"\p{L}"})
    assert adapt(schema).schema == schema


def test_older_spellings_are_brought_up_to_date():
    old = {
        "n": {"type": "number", "minimum": 0, "exclusiveMinimum": True, "required": True},
        "list": {"type": "array"},
        "lost": {"$ref": "#/nowhere"},
    }
    assert adapt({"properties": old, "required": None, "not": {}}).schema == {
        "type": "object",
        "properties": {
            "n": {"type": "number", "exclusiveMinimum": 0},
            "list": {"type": "array", "items": {}},
            "lost": {},
        },
    }


def test_names_that_apis_refuse_are_changed_and_changed_back():
    adapted = adapt(fields(**{"a b": {}, "a_b": {}, "x" * 70: {}}))
    assert adapted.schema["required"] == ["0_a_b", "a_b", "x" * 64]
    assert adapted.restored({"0_a_b": 1, "a_b": 2}) == {"a b": 1, "a_b": 2}


def test_a_schema_that_doubles_at_each_level_is_refused():
    levels = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    with pytest.raises(ToolError, match="too intricate"):
        adapt({"$ref": "#/$defs/0", "$defs": levels})
