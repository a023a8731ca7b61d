"""A final reply is held to its schema, whether code or an agent file gave it."""

from dataclasses import dataclass, field
from datetime import datetime
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, field_validator

import segue
from segue.testing import ScriptedModel, assert_rerun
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


@pytest.mark.long
def test_claude_can_fill_a_map(client):
    class Counts(BaseModel):
        words: dict[str, int]

    with FakeModel([say('{"words": {"a": "one"}}'), say('{"words": {"a": 1}}')]) as model:
        agent = segue.Agent("a", model=segue.Model(**model_entry(model)), output=Counts)
        assert client.run(agent, "Count.").output == Counts(words={"a": 1})
    asked = model.requests[0]
    assert asked.api == "anthropic" and "format" not in asked.json.get("output_config", {})
    assert '"additionalProperties": {"type": "integer"}' in asked.system


@dataclass
class Stamp:
    at: datetime = field(default_factory=datetime.now)


class Line(BaseModel):
    key: str = Field(default_factory=lambda: uuid4().hex, alias="lineKey")


class Invoice(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    lines: dict[int, list[Line]]
    stamp: Stamp
    cents: int = Field(default_factory=lambda: 5)
    note: str = Field(default_factory=lambda: "", min_length=1)

    @field_validator("cents")
    @classmethod
    def from_dollars(cls, dollars):
        return dollars * 100


def test_made_defaults_are_the_same_in_every_repeat(client):
    reply = {"lines": {"1": [{}, {"lineKey": "given"}]}, "stamp": {}}
    agent = segue.Agent("a", model=ScriptedModel([reply] * 3), output=Invoice)
    first, again = (client.run(agent, "Go.", id="once") for _ in range(2))
    assert first.output == again.output == client.wait("once").output
    assert (first.output.cents, first.output.note, first.output.lines[1][1].key) == (5, "", "given")
    assert client.run(agent, "Go.").output.id != first.output.id
    one, two = (client.batch(agent, {"a": "Go."}, name="eval").tasks[0].output for _ in range(2))
    assert one == two
    client.verify(first.session)


@pytest.mark.parametrize("recorded_by_program", [True, False])
def test_a_factory_is_reason_enough_to_ask_the_program(client, tmp_path, monkeypatch, recorded_by_program):
    def agent():
        return segue.Agent("a", model=ScriptedModel(["{}"] * 2), output=Line)

    with monkeypatch.context() as patch:
        if not recorded_by_program:  # As an earlier release did.
            patch.setattr("orchestrator.client.agents.may_vary", lambda _: False)
        first = client.run(agent(), "Go.", id="once")
        client.batch(agent(), {"a": "Go."}, name="eval")
    again = client.run(agent(), "Go.", id="once")
    assert (again.output == first.output, again.made_by) == (recorded_by_program, "")
    assert client.batch(agent(), {"a": "Go."}, name="eval").tasks[0].status == "done"
    client.export(first.session, bundle := tmp_path / "recorded.bundle")
    assert_rerun(agent(), bundle)
