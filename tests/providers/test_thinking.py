"""Tests that thinking is requested, shown, and sent back where a provider needs it."""

import json

import pytest

from orchestrator.context.view import without_thinking
from orchestrator.model.items import Thinking
from tests.fake_model import FakeModel, say, think, use
from tests.providers.scenes import APIS, ask, entries, model_for, result, sent, user


def thought(answer):
    return "".join(block.readable for block in answer.reply.blocks if isinstance(block, Thinking))


@pytest.mark.parametrize("api", APIS)
def test_thinking_streams_marked_as_such_with_no_setting(api):
    pieces = []
    with FakeModel([think("I will look at the files first.") + say("Done.")]) as server:
        answer = ask(model_for(api, server), on_delta=pieces.append)
    shown = "".join(piece.text for piece in pieces if piece.kind == "thinking")
    assert shown == thought(answer) == "I will look at the files first."
    assert pieces[-1] == ("Done.", "text")


@pytest.mark.parametrize("api", ["anthropic", "responses"])
def test_thinking_that_is_omitted_still_goes_back(api):
    with FakeModel([think() + use("shell"), "Done."]) as server:
        model = model_for(api, server, options_json=json.dumps({"thinking_display": "omitted"}))
        first = ask(model)
        assert thought(first) == "" and ask(model, user(), first.reply).stop == "end"
    assert (
        server.requests[1].messages[1].thinking == [""] and b"thinking_display" not in server.requests[0].body
    )


@pytest.mark.parametrize(
    "name", ["deepseek/deepseek-v4-pro", "openai/deepseek-v4-pro", "mine/deepseek-v4-pro"]
)
def test_deepseek_gets_reasoning_on_every_reply_even_after_a_rewrite(name):
    with FakeModel([think("Hm.") + use("shell")]) as server:
        first = ask(model := model_for("chat", server, name))
    items = [user(), first.reply, result(first.reply.calls[0].id)]
    assert sent(model, *items).items[2]["reasoning_content"] == "Hm."
    rewritten = [entry.item for entry in without_thinking(entries(*items))]
    assert sent(model, *rewritten).items[2]["reasoning_content"] == " "
    assert "reasoning_content" not in sent(model_for("chat", name="groq/kimi-k2"), *rewritten).items[2]


def test_openai_gets_each_messages_phase_back():
    with FakeModel([say("Looking.", "commentary") + say("Found.", "final_answer") + say("Plain.")]) as server:
        answer = ask(model := model_for("responses", server))
    phases = [item.get("phase") for item in sent(model, user(), answer.reply).items[1:4]]
    assert phases == ["commentary", "final_answer", None]
    assert b"phase" not in sent(model_for("anthropic"), user(), answer.reply).body


def test_claude_through_openrouter_uses_the_cache_and_gets_its_signed_thinking_back():
    with FakeModel([think("A long thought, in several parts.") + use("shell"), "Done."]) as server:
        model = model_for(
            "chat", name="openrouter/anthropic/claude-sonnet-5.5", base_url=f"{server.url}/api/v1"
        )
        first = ask(model, prompt := user("word " * 2000))
        second = ask(model, prompt, first.reply, result(first.reply.calls[0].id))
    assert (
        server.requests[1].messages[1].thinking == [thought(first)] == ["A long thought, in several parts."]
    )
    assert second.usage.cache_read > 2000
    assert "cache_control" not in sent(model_for("chat", name="openrouter/openai/gpt-5")).json
