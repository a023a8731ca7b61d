import json
from typing import Any, Literal

import pytest
from pydantic import BaseModel, create_model

from orchestrator.config.tuning import adjustments, betas
from orchestrator.model.team import OutputSchema
from tests.providers.scenes import APIS, PICTURE, SCHEMA, encoder_for, entries, model_for, sent, user

OLDER = "anthropic/claude-sonnet-4-5"
ADAPTIVE = {"type": "adaptive", "display": "summarized"}


@pytest.mark.parametrize(
    ("api", "name", "budget", "fields", "warned"),
    [
        ("anthropic", None, "high", {"thinking": ADAPTIVE, "output_config": {"effort": "high"}}, False),
        ("anthropic", None, -1, {"thinking": ADAPTIVE, "output_config": None}, False),
        ("anthropic", None, 8000, {"output_config": {"effort": "medium"}}, True),
        ("anthropic", None, "none", {"thinking": {"type": "between_tools"}, "output_config": None}, False),
        ("anthropic", "anthropic/claude-opus-5-5", "none", {"output_config": {"effort": "low"}}, True),
        ("anthropic", "anthropic/claude-sonnet-5-6", 0, {"output_config": {"effort": "low"}}, True),
        ("anthropic", "anthropic/claude-fable-5", 0, {"output_config": {"effort": "low"}}, True),
        ("anthropic", "anthropic/claude-haiku-5-5", 0, {"thinking": {"type": "disabled"}}, False),
        ("anthropic", "anthropic/claude-sonnet-5", "none", {"thinking": {"type": "disabled"}}, False),
        ("anthropic", "anthropic/claude-opus-4-6", "none", {"thinking": {"type": "disabled"}}, False),
        ("anthropic", "anthropic/claude-opus-4-6", "max", {"thinking": {"type": "adaptive"}}, False),
        ("anthropic", "anthropic/claude-opus-4-8", None, {"thinking": None}, False),
        ("anthropic", "anthropic/claude-opus-4-8", "adaptive", {"thinking": ADAPTIVE}, False),
        ("anthropic", "anthropic/claude-3-7-sonnet-latest", "none", {"thinking": None}, False),
        ("anthropic", OLDER, 2000, {"thinking": {"type": "enabled", "budget_tokens": 2000}}, False),
        ("anthropic", OLDER, 10, {"thinking": {"type": "enabled", "budget_tokens": 1024}}, True),
        ("anthropic", OLDER, 32000, {"thinking": {"type": "enabled", "budget_tokens": 2048}}, True),
        ("anthropic", OLDER, 0, {"thinking": None}, False),
        ("anthropic", "anthropic/claude-sonnet-4-20250514", "none", {"thinking": None}, False),
        ("anthropic", "anthropic/claude-sonnet-4-5-20250929", "none", {"thinking": None}, False),
        ("responses", None, "minimal", {"reasoning": {"effort": "minimal", "summary": "auto"}}, False),
        (
            "responses",
            None,
            32000,
            {"reasoning": {"effort": "high", "summary": "auto"}, "store": False},
            True,
        ),
        ("responses", None, "none", {"reasoning": {"effort": "minimal", "summary": "auto"}}, True),
        ("responses", "openai/o3", 0, {"reasoning": {"effort": "low", "summary": "auto"}}, True),
        ("responses", "openai/gpt-5.6", "none", {"reasoning": {"effort": "none"}}, False),
        ("chat", "deepseek/deepseek-v4-pro", 0, {"thinking": {"type": "disabled"}}, False),
        ("chat", "google/gemini-3.8-flash", 0, {"reasoning_effort": "low"}, True),
        ("responses", "openai/gpt-4o", "high", {"reasoning": None, "include": None}, True),
        ("chat", None, "low", {"reasoning_effort": "low"}, False),
        ("chat", None, 0, {"reasoning_effort": "none"}, False),
        ("chat", "openrouter/x", 3000, {"reasoning": {"max_tokens": 3000}}, False),
        (
            "chat",
            "google/x",
            0,
            {"extra_body": {"google": {"thinking_config": {"thinking_budget": 0}}}},
            False,
        ),
    ],
)
def test_thinking_budget_is_sent_in_the_form_that_the_model_takes(api, name, budget, fields, warned):
    model = model_for(api, name=name, thinking_budget=budget, max_tokens=4096)
    body = sent(model).json
    assert {key: body.get(key) for key in fields} == fields
    assert bool(adjustments(model)) == warned


@pytest.mark.parametrize(
    ("api", "name", "taken"),
    [
        ("anthropic", None, False),
        ("responses", None, False),
        ("responses", "openai/gpt-4o", True),
        ("chat", None, True),
    ],
)
def test_temperature_is_sent_or_warned_about(api, name, taken):
    model = model_for(api, name=name, temperature=0, top_p=0.5)
    body = sent(model).json
    assert (body.get("temperature"), body.get("top_p")) == ((0, 0.5) if taken else (None, None))
    assert len(adjustments(model)) == (0 if taken else 2)


@pytest.mark.parametrize(
    ("name", "settings", "taken"),
    [
        (OLDER, {"temperature": 0}, {"temperature"}),
        ("anthropic/claude-sonnet-4-6", {"top_p": 0.5, "options_json": '{"top_k": 4}'}, {"top_p", "top_k"}),
        ("anthropic/claude-haiku-4-5", {"temperature": 0.2, "top_p": 0.5}, {"temperature"}),
        (OLDER, {"temperature": 0.2, "thinking_budget": 2000}, set()),
        (OLDER, {"temperature": 0.2, "thinking_budget": "none"}, {"temperature"}),
        (OLDER, {"temperature": 1.5}, set()),
        ("anthropic/claude-opus-4-7", {"temperature": 0.2, "options_json": '{"top_k": 4}'}, set()),
    ],
)
def test_a_claude_gets_the_sampling_that_it_takes(name, settings, taken):
    body = sent(model_for("anthropic", name=name, **settings)).json
    assert body.keys() & {"temperature", "top_p", "top_k"} == taken


def test_a_task_budget_comes_with_its_beta_beside_the_files_own():
    model = model_for("anthropic", task_budget=64000, headers=(("anthropic-beta", "a, b"),))
    body = json.loads(encoder_for(model).encode(entries(user())))
    assert body["output_config"] == {"task_budget": {"type": "tokens", "total": 64000}}
    assert betas(model) == ["a", "b", "task-budgets-2026-03-13"]


def test_caching_and_images_can_be_switched_off():
    model = model_for("anthropic", images=False, options_json='{"disable_prompt_caching": true}')
    request = sent(model, user(images=(PICTURE,)))
    assert b"cach" not in request.body and request.messages[0].images == 0 and "image" in request.last_text


@pytest.mark.parametrize("api", APIS)
def test_parallel_calls_can_be_switched_off_and_a_summary_request_stays_valid(api):
    model = model_for(api, parallel_tool_calls=False)
    body = sent(model).json
    assert (
        body["tool_choice"]["disable_parallel_tool_use"]
        if api == "anthropic"
        else not body["parallel_tool_calls"]
    )
    assert sent(model, tools=()).json.keys().isdisjoint({"tools", "tool_choice", "parallel_tool_calls"})


def test_options_join_the_body_but_cannot_replace_the_conversation():
    options = {"reasoning": {"summary": "auto"}, "service_tier": "flex", "input": "x", "stream": False}
    model = model_for("responses", thinking_budget="low", options_json=json.dumps(options))
    request = sent(model)
    assert request.json["reasoning"] == {"effort": "low", "summary": "auto"}
    assert (request.json["service_tier"], request.json["stream"], request.last_text) == ("flex", True, "Go.")
    assert len(adjustments(model)) == 2


@pytest.mark.parametrize("wanted", [True, False])
def test_interleaved_thinking_is_a_header(wanted):
    options = json.dumps({"interleaved_thinking": wanted})
    model = model_for("anthropic", name=OLDER, thinking_budget=2000, options_json=options)
    assert "interleaved_thinking" not in sent(model).json
    assert bool(betas(model)) == wanted


def test_structured_output_reaches_each_api():
    output = OutputSchema(name="my plan", json_text=json.dumps(SCHEMA), description="A plan.", strict=True)
    anthropic, responses, chat = (
        sent(model_for(api, thinking_budget="low"), output=output).json for api in APIS
    )
    closed = {**SCHEMA, "description": "A plan.", "additionalProperties": False}
    assert anthropic["output_config"] == {
        "effort": "low",
        "format": {"type": "json_schema", "schema": closed},
    }
    named = {"name": "my_plan", "strict": False, "description": "A plan.", "schema": SCHEMA}
    assert responses["text"]["format"] == {"type": "json_schema", **named}
    assert chat["response_format"] == {"type": "json_schema", "json_schema": named}


class Node(BaseModel, extra="forbid"):
    below: list["Node"]


class Leaf(BaseModel, extra="forbid"):
    kind: Literal["a", "b"]


class Open(BaseModel, extra="allow"):
    name: str


@pytest.mark.parametrize(
    ("field", "enforced", "strict"),
    [
        (tuple[Leaf | None, ...], True, True),
        (dict[str, int], False, False),
        (list[dict[str, Leaf]] | None, False, False),
        (Any, False, False),
        (list, False, False),
        (tuple[int, str], False, False),
        (Open, False, False),
        (Node, False, True),
    ],
)
def test_a_schema_is_enforced_only_where_the_model_could_still_fill_it(field, enforced, strict):
    schema = create_model("Reply", __config__={"extra": "forbid"}, it=(field, ...)).model_json_schema()
    output = OutputSchema(name="reply", json_text=json.dumps(schema), strict=True)
    anthropic, responses, chat = (sent(model_for(api), output=output).json for api in APIS)
    assert ("format" in anthropic.get("output_config", {})) == enforced
    assert (json.dumps(schema) in anthropic["system"][0]["text"]) != enforced
    for asked in (responses["text"]["format"], chat["response_format"]["json_schema"]):
        assert (asked["strict"], asked["schema"]) == (strict, schema)


def test_usage_is_asked_for_unless_tracking_is_off():
    assert sent(model_for("chat")).json["stream_options"] == {"include_usage": True}
    assert "stream_options" not in sent(model_for("chat", track_usage=False)).json
