import json

import pytest

from orchestrator.config.tuning import adjustments, headers
from orchestrator.model.team import OutputSchema
from tests.providers.scenes import APIS, SCHEMA, model_for, sent

OLDER = "anthropic/claude-sonnet-4-5"
ADAPTIVE = {"type": "adaptive"}


@pytest.mark.parametrize(
    ("api", "name", "budget", "fields", "warned"),
    [
        ("anthropic", None, "high", {"thinking": ADAPTIVE, "output_config": {"effort": "high"}}, False),
        ("anthropic", None, -1, {"thinking": ADAPTIVE, "output_config": None}, False),
        ("anthropic", None, 8000, {"output_config": {"effort": "medium"}}, True),
        ("anthropic", None, "none", {"output_config": {"effort": "low"}}, True),
        ("anthropic", "anthropic/claude-opus-4-6", "max", {"thinking": ADAPTIVE}, False),
        ("anthropic", OLDER, 2000, {"thinking": {"type": "enabled", "budget_tokens": 2000}}, False),
        ("anthropic", OLDER, 10, {"thinking": {"type": "enabled", "budget_tokens": 1024}}, True),
        ("anthropic", OLDER, 32000, {"thinking": {"type": "enabled", "budget_tokens": 2048}}, True),
        ("anthropic", OLDER, 0, {"thinking": None}, False),
        ("anthropic", "anthropic/claude-sonnet-4-20250514", "none", {"thinking": None}, False),
        ("anthropic", "anthropic/claude-sonnet-4-5-20250929", "none", {"thinking": None}, False),
        ("responses", None, "minimal", {"reasoning": {"effort": "minimal"}, "store": False}, False),
        ("responses", None, 32000, {"reasoning": {"effort": "high"}}, True),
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
    assert ("anthropic-beta" in headers(model)) == wanted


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
    named = {"name": "my_plan", "strict": True, "description": "A plan.", "schema": SCHEMA}
    assert responses["text"]["format"] == {"type": "json_schema", **named}
    assert chat["response_format"] == {"type": "json_schema", "json_schema": named}


def test_a_schema_that_the_sdk_cannot_adapt_is_left_for_the_api_to_judge():
    body = sent(model_for("anthropic"), output=OutputSchema(name="any", json_text='{"title": "Any"}')).json
    assert body["output_config"]["format"]["schema"] == {"title": "Any"}


def test_usage_is_asked_for_unless_tracking_is_off():
    assert sent(model_for("chat")).json["stream_options"] == {"include_usage": True}
    assert "stream_options" not in sent(model_for("chat", track_usage=False)).json
