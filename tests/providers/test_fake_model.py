"""Tests that the fake model server rejects invalid requests, and that the SDKs can parse its replies."""

import json

import pytest

from tests.fake_model import FakeModel, check, say, think, use
from tests.providers.scenes import KEY


def text(words="Hi.", **fields):
    return {"type": "text", "text": words, **fields}


def user(*content):
    return {"role": "user", "content": list(content or [text()])}


def assistant(*content):
    return {"role": "assistant", "content": list(content or [text()])}


def call(id="a"):
    return {"type": "tool_use", "id": id, "name": "t", "input": {}}


def result(id="a"):
    return {"type": "tool_result", "tool_use_id": id, "content": "ok"}


def messages(*items, **fields):
    tools = [{"name": "t", "input_schema": {"type": "object"}}]
    body = {"model": "claude-sonnet-5-5", "max_tokens": 2000, "tools": tools, "messages": items or [user()]}
    return "anthropic", body | fields


def responses(*items, **fields):
    return "responses", {"model": "gpt-5", "input": [{"role": "user", "content": "Hi."}, *items], **fields}


def chat(*items):
    return "chat", {"model": "qwen", "messages": [user(), *items]}


def calling(arguments="{}", id="a"):
    return {
        "role": "assistant",
        "tool_calls": [{"id": id, "function": {"name": "t", "arguments": arguments}}],
    }


LOOP = (user(), assistant(call()), user(result()))
BUDGET = {"type": "enabled", "budget_tokens": 1024}
TOOL = {"role": "tool", "tool_call_id": "a", "content": "ok"}
FORGED = {"type": "thinking", "thinking": "Hm.", "signature": "forged"}


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        (messages(*LOOP), None),
        (messages(user(), assistant(call()), user()), "without results"),
        (messages(user(result())), "unexpected or repeated"),
        (messages(user(), assistant(call()), user(result(), result())), "unexpected or repeated"),
        (messages(user(), assistant(call()), user(text(), result())), "must come first"),
        (messages(user(), assistant(call("a.b")), user(result("a.b"))), "pattern"),
        (messages(*LOOP, *LOOP[1:]), "unique"),
        (messages(*LOOP, tools=[]), "must define `tools`"),
        (messages(user(text(" \n"))), "non-whitespace"),
        (messages(user(text("\ud83d"))), "not valid"),
        (messages(user(), assistant()), "end with a user"),
        (messages(assistant(), user()), "first message"),
        (messages(user(*[text(cache_control={"type": "ephemeral"})] * 5)), "maximum of 4"),
        (messages(temperature=0), "temperature"),
        (messages(invented=1), "Extra inputs"),
        (messages(tool_choice={"type": "any"}), "forced"),
        (messages(thinking={"type": "disabled"}), "disabled"),
        (messages(user(), assistant(FORGED, text()), user()), "bound to a different conversation"),
        (messages(*LOOP, model="claude-haiku-4-5", thinking=BUDGET), "must start with a thinking block"),
        (responses(), None),
        (responses(temperature=1), "temperature"),
        (responses({"type": "function_call_output", "call_id": "a", "output": ""}), "unexpected"),
        (responses({"type": "reasoning", "summary": [], "encrypted_content": "x"}), "could not be verified"),
        (chat(calling(), TOOL), None),
        (chat(TOOL), "must follow"),
        (chat(calling("{"), TOOL), "not valid"),
        (chat(calling(id="x" * 450), {**TOOL, "tool_call_id": "x" * 450}), "longer"),
        (chat(calling(), user()), "without results"),
    ],
)
def test_it_refuses_what_the_hosted_apis_refuse(request_, reason):
    api, body = request_
    found = check(api, json.dumps(body).encode())
    assert found is None if reason is None else reason in found


def test_a_signature_covers_system_prompt_tools_and_messages():
    def verdict(*items, **fields):
        return check("anthropic", json.dumps(messages(*items, **fields)[1]).encode())

    response = FakeModel([think() + say("Yes.")]).answer("anthropic", json.dumps(messages()[1]).encode())
    thought = assistant(*json.loads(response.body)["content"])
    assert verdict(user(text(cache_control={"type": "ephemeral"})), thought, user()) is None
    assert verdict(user(text("Other.")), thought, user())
    assert verdict(user(), thought, user(), system="New.")
    assert verdict(user(), thought, user(), tools=[])


def test_the_sdks_read_its_replies_streamed_or_whole():
    import anthropic
    import openai

    with FakeModel(lambda _: think() + say("Let me look at it.") + use("t", path="a/b.txt")) as server:
        with anthropic.Anthropic(api_key=KEY, base_url=server.url) as client:
            with client.messages.stream(**messages()[1]) as stream:
                found = [stream.get_final_message(), client.messages.create(**messages()[1])]
            arguments = [json.dumps(message.content[2].input) for message in found]
        with openai.OpenAI(api_key=KEY, base_url=f"{server.url}/v1") as client:
            with client.responses.stream(**responses()[1]) as stream:
                found = [stream.get_final_response(), client.responses.create(**responses()[1])]
            arguments += [response.output[2].arguments for response in found]
            with client.chat.completions.stream(**chat()[1]) as stream:
                found = [stream.get_final_completion(), client.chat.completions.create(**chat()[1])]
            arguments += [reply.choices[0].message.tool_calls[0].function.arguments for reply in found]
    assert arguments == ['{"path": "a/b.txt"}'] * 6


def test_a_script_that_raises_fails_the_test():
    with pytest.raises(ZeroDivisionError), FakeModel(lambda _: 1 / 0) as server:
        assert server.answer("chat", json.dumps(chat()[1]).encode()).status == 400
