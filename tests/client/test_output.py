"""A final reply is held to its schema, whether code or an agent file gave it."""

import pytest
from pydantic import BaseModel, field_validator

import segue
from segue.testing import ScriptedModel
from tests.fake_model import FakeModel, say
from tests.harness import agent_file, model_entry


class Verdict(BaseModel):
    refunded: bool
    note: str


class Even(BaseModel):
    n: int

    @field_validator("n")
    @classmethod
    def even(cls, n):
        if n % 2:
            raise ValueError("must be even")
        return n


@pytest.mark.parametrize(
    ("output", "wrong", "told", "right"),
    [
        (Verdict, "Yes.", "not JSON", Verdict(refunded=True, note="")),
        (Verdict, {"refunded": True}, "'note' is a required", Verdict(refunded=True, note="ü")),
        (Even, {"n": 1}, "must be even", Even(n=2)),
    ],
)
def test_the_model_is_told_what_does_not_fit(client, output, wrong, told, right):
    model = ScriptedModel([wrong, right])
    result = client.run(segue.Agent("a", model=model, output=output), "Go.")
    assert result.output == right
    assert told in model.requests[1]["messages"][-1]["content"]
    client.verify(result.session)


def test_the_tries_are_bounded(client):
    model = ScriptedModel(["No."] * 9)
    result = client.run(segue.Agent("a", model=model, output=Verdict), "Go.")
    assert (result.status, result.output, len(model.requests)) == ("failed", None, 3)
    assert "did not fit" in result.reason


def test_an_agent_files_schema_is_held_to(segue, tmp_path):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    with FakeModel([say('{"n": "one"}'), say('```json\n{"n": 1}\n```')]) as model:
        file = agent_file(tmp_path, model, structured_output={"name": "count", "schema": schema})
        assert segue.json("run", file, "Count.")["output"] == {"n": 1}
    assert not model.refused


def test_claude_can_fill_a_map(client):
    class Counts(BaseModel):
        words: dict[str, int]

    with FakeModel([say('{"words": {"a": "one"}}'), say('{"words": {"a": 1}}')]) as model:
        agent = segue.Agent("a", model=segue.Model(**model_entry(model)), output=Counts)
        assert client.run(agent, "Count.").output == Counts(words={"a": 1})
    asked = model.requests[0]
    assert asked.api == "anthropic" and "format" not in asked.json.get("output_config", {})
    assert '"additionalProperties": {"type": "integer"}' in asked.system
