import asyncio
import json
import socket
import subprocess
import sys
import threading
from dataclasses import asdict

import pytest

from orchestrator.context.view import without_thinking
from orchestrator.providers.api import call
from orchestrator.providers.chat import ChatStream
from orchestrator.providers.clients import headers, is_loopback
from orchestrator.providers.facts import default_max_tokens
from orchestrator.providers.failures import refusal
from tests.fake_model import FakeModel, error, rate_limited, raw_call, say, think, too_large, use
from tests.providers.scenes import APIS, KEY, ask, encoder_for, entries, model_for, result, sent, user

every_api = pytest.mark.parametrize("api", APIS)
PROSE = "Grüße, 世界 🌍\u2028 and a second\nline."


@every_api
def test_a_tool_loop_streams_sends_our_bytes_and_reuses_cache_and_connection(api):
    script = [think("Hm.") + say(PROSE) + use("shell", cmd="ls") + use("shell"), think() + say("Done.")]
    deltas, bodies = [], []

    async def loop(model):
        growing, view = encoder_for(model), entries(user("word " * 2000))
        bodies.append(growing.encode(view))
        first = await call(model, bodies[0], KEY, deltas.append)
        view += entries(first.reply, *(result(c.id) for c in first.reply.calls))
        bodies.append(growing.encode(view))
        return first, await call(model, bodies[1], KEY, lambda _: None)

    with FakeModel(script) as server:
        first, second = asyncio.run(loop(model_for(api, server)))
    assert (first.stop, second.stop, second.reply.text) == ("tools", "end", "Done.")
    texts = [piece.text for piece in deltas if piece.kind == "text"]
    assert len(texts) > 1 and "".join(texts) == first.reply.text == PROSE
    assert [json.loads(c.arguments) for c in first.reply.calls] == [{"cmd": "ls"}, {}]
    assert [request.body for request in server.requests] == bodies
    assert server.requests[1].messages[1].thinking == [first.reply.blocks[0].readable] == ["Hm."]
    assert [a.usage.model_dump() for a in (first, second)] == [asdict(r.usage) for r in server.requests]
    assert second.usage.cache_read > 2000 and server.connections == 1


@pytest.mark.parametrize(
    ("api", "stop"),
    [("anthropic", stop) for stop in ("pause", "schema", "window")]
    + [(api, stop) for api in APIS for stop in ("length", "refusal")],
)
def test_stop_reasons(api, stop):
    with FakeModel([say("Partly").stopped(stop)]) as server:
        answer = ask(model_for(api, server))
    assert (answer.stop, answer.reply.text) == (stop, "Partly")


@every_api
@pytest.mark.parametrize("arguments", ['{"cmd": "rm -r build", "cwd": "sub"}', ""])
def test_a_call_cut_by_the_token_limit_never_looks_whole(api, arguments):
    with FakeModel([raw_call("shell", arguments).stopped("length")]) as server:
        answer = ask(model_for(api, server))
    assert answer.stop == "length"
    with pytest.raises(json.JSONDecodeError):
        json.loads(answer.reply.calls[0].arguments)


@every_api
@pytest.mark.parametrize("fault", ["cut", "dropped", "broken"])
def test_a_stream_that_does_not_finish_is_a_failure_that_may_have_been_billed(api, fault):
    with FakeModel([getattr(say("Half an answer") + use("shell"), fault)()]) as server:
        failure = ask(model_for(api, server))
    assert (failure.kind, failure.refused) == ("transient", False)
    assert ("Overloaded" in failure.message) == (fault == "broken")
    assert (failure.usage is not None) == (api == "anthropic")


@every_api
def test_error_statuses_are_sorted_and_never_retried(api):
    script = [rate_limited(7), error(529), error(404, "No such model"), too_large()]
    with FakeModel(script) as server:
        failures = [ask(model_for(api, server)) for _ in script]
    assert [f.kind for f in failures] == ["rate_limit", "transient", "invalid", "overflow"]
    assert failures[0].retry_after == 7 and failures[2].message == "HTTP 404: No such model"
    assert all(f.refused for f in failures) and len(server.requests) == 4


@every_api
def test_overflow_names_the_window_where_the_server_does(api):
    with FakeModel(window=500) as server:
        failure = ask(model_for(api, server), user("word " * 1000))
    assert (failure.kind, failure.window) == ("overflow", None if api == "responses" else 500)


def test_thinking_after_a_changed_prefix_is_refused_until_it_is_dropped():
    with FakeModel(lambda _: say("Yes."), thinking=True) as server:
        model = model_for("anthropic", server)
        rewritten = entries(user("A summary."), ask(model).reply, user())
        assert ask(model, *(e.item for e in rewritten)).kind == "thinking"
        assert ask(model, *(e.item for e in without_thinking(rewritten))).stop == "end"


@every_api
@pytest.mark.parametrize("key", ["sk-wrong-secret", "sk-wrong\nsecret", "sk-wrong-sécret"])
def test_a_bad_key_is_named_by_its_variable_only(api, key):
    with FakeModel() as server:
        failure = ask(model_for(api, server), key=key)
    assert failure.kind == "auth" and "TEST_KEY" in failure.message and "sk-wrong" not in failure.message


@every_api
@pytest.mark.parametrize("key", [KEY, None])
def test_nothing_is_taken_from_the_environment(api, key, monkeypatch):
    with FakeModel(["Hi."], key=None) as server, FakeModel() as decoy:
        for sdk in ("ANTHROPIC", "OPENAI"):
            for name in ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
                monkeypatch.setenv(f"{sdk}_{name}", "ambient")
            monkeypatch.setenv(f"{sdk}_CUSTOM_HEADERS", "Authorization: ambient\nX-Other: ambient")
            monkeypatch.setenv(f"{sdk}_BASE_URL", decoy.url)
        monkeypatch.setenv("http_proxy", decoy.url)
        monkeypatch.setenv("no_proxy", "")
        assert ask(model_for(api, server), key=key).stop == "end"
    headers = server.requests[0].headers
    assert "ambient" not in str(headers) and decoy.connections == 0
    assert headers.get("authorization") == (key and f"Bearer {key}")


@every_api
def test_an_unreachable_server_is_named_without_the_rest_of_its_url(api):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{unused.getsockname()[1]}"
        failure = ask(model_for(api, base_url=f"http://me:secret@{host}/secret/v1"))
    assert (failure.kind, failure.refused) == ("transient", True)
    assert host in failure.message and "secret" not in failure.message


@pytest.mark.parametrize("url", ["no-scheme/v1", "http://[broken", "http://127.0.0.1:port"])
def test_a_broken_url_is_not_worth_retrying(url):
    assert ask(model_for("chat", base_url=url)).kind == "invalid"


def test_a_server_that_does_not_stream_is_reported():
    with FakeModel(["Hi."]) as server:
        model = model_for("chat", server)
        body = json.dumps({"model": "qwen", "messages": [{"role": "user", "content": "Go."}]}).encode()
        failure = asyncio.run(call(model, body, KEY, print))
    assert failure.kind == "invalid" and "base_url" in failure.message


def test_a_call_can_be_cancelled_in_mid_stream():
    async def interrupt(model):
        started = asyncio.Event()
        task = asyncio.create_task(call(model, sent(model).body, KEY, lambda _: started.set()))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return await call(model, sent(model).body, KEY, lambda _: None)

    with FakeModel([say("word " * 50).slowly(0.1), "Again."]) as server:
        assert asyncio.run(interrupt(model_for("chat", server))).reply.text == "Again."


def test_many_calls_are_open_at_once():
    together = threading.Barrier(150, timeout=30)

    async def crowd(model):
        body = sent(model).body
        return await asyncio.gather(*(call(model, body, KEY, lambda _: None) for _ in range(150)))

    with FakeModel(lambda _: say(str(together.wait())), strict=False) as server:
        assert (
            len({answer.reply.text for answer in asyncio.run(crowd(model_for("anthropic", server)))}) == 150
        )


def chat_outcome(model, *deltas):
    """Fed a byte at a time, with the line endings and comments that proxies add."""
    events = [{"choices": [{"delta": delta}]} for delta in deltas] + [
        {"choices": [{"finish_reason": "stop"}]}
    ]
    stream = ChatStream(model, lambda piece: piece.text.encode())
    for byte in "".join(f": ping\r\ndata:{json.dumps(event)}\r\n\r\n" for event in events).encode():
        stream.feed(bytes([byte]))
    return stream.outcome()


def test_surrogates_split_between_deltas_are_joined():
    deltas = [{"content": text} for text in ("\ud83c", "\udf0d", " \ud83c")]
    assert chat_outcome(model_for("chat"), *deltas).reply.text == "🌍 \ufffd"


def test_calls_without_ids_or_indexes_are_told_apart_and_keep_their_signature():
    model = model_for("chat", name="google/gemini-3")
    plain = {"id": "", "function": {"name": "shell", "arguments": "{}"}}
    signed = {**plain, "extra_content": {"google": {"thought_signature": "sig"}}}
    answer = chat_outcome(model, {"tool_calls": [signed]}, {"tool_calls": [plain]})
    assert answer.stop == "tools" and len({c.id for c in answer.reply.calls}) == 2
    returned = sent(model, user(), answer.reply).items[2]["tool_calls"]
    assert [c.get("extra_content") for c in returned] == [signed["extra_content"], None]


@pytest.mark.parametrize(
    ("status", "text", "kind", "window"),
    [
        (400, '{"error": {"type": "exceed_context_size_error", "n_ctx": 1024}}', "overflow", 1024),
        (400, '{"message": "This model\'s maximum context length is 32768 tokens."}', "overflow", 32768),
        (429, "This would exceed the context limit of your plan per minute", "rate_limit", None),
        (502, "<html>Bad gateway</html>", "transient", None),
        (302, "", "invalid", None),
    ],
)
def test_other_servers_errors(status, text, kind, window):
    failure = refusal(status, text, {})
    assert (failure.kind, failure.window) == (kind, window)


@pytest.mark.parametrize(
    ("value", "seconds"),
    [("86400", 300), ("-1", 0), ("nan", None), ("soon", None), ("Wed, 21 Oct 2015 07:28:00 GMT", 0)],
)
def test_retry_after_is_bounded(value, seconds):
    assert refusal(429, "", {"retry-after": value}).retry_after == seconds


def test_only_this_machine_counts_as_loopback():
    assert all(map(is_loopback, ["http://localhost:1/v1", "http://127.0.0.2", "http://[::1]:80"]))
    assert not any(map(is_loopback, ["http://localhost.example", "http://127.0.0.1@example.com", "http://["]))


@pytest.mark.long
@every_api
def test_our_request_is_the_one_that_the_official_sdk_would_send(api):
    import anthropic
    import httpx2
    import openai

    sdk, root = (anthropic.Anthropic, "") if api == "anthropic" else (openai.OpenAI, "/v1")
    path = {"anthropic": "/v1/messages", "responses": "/responses", "chat": "/chat/completions"}[api]
    with FakeModel(lambda _: "Hi.") as server, httpx2.Client(trust_env=False) as http:
        ask(model_for(api, server))
        client = sdk(api_key=KEY, base_url=server.url + root, http_client=http)
        client.post(path, cast_to=httpx2.Response, content=server.requests[0].body)
    ours, theirs = (
        (
            r.path,
            r.body,
            {k: v for k, v in r.headers.items() if not k.startswith(("x-stainless", "user-agent"))},
        )
        for r in server.requests
    )
    if api == "anthropic":  # The fake is not Anthropic's own host.
        assert ours[2].pop("x-api-key") == KEY
    assert ours == theirs


def test_sampling_goes_with_the_version_of_the_api_that_has_it():
    with FakeModel(["Hi."]) as server:
        assert ask(model_for("anthropic", server, "anthropic/claude-sonnet-4-6", temperature=0)).stop == "end"
    assert server.requests[0].json["temperature"] == 0


@every_api
def test_a_models_headers_go_with_every_request(api):
    headers = (("anthropic-workspace-id", "wrkspc_1"), ("anthropic-beta", "mine"), ("user-agent", "ours"))
    with FakeModel(["Hi."]) as server:
        ask(model_for(api, server, headers=headers))
    assert server.requests[0].headers.items() >= set(headers)


def test_a_call_needs_no_sdk_and_complete_settings_no_price_list():
    program = """
import asyncio, sys
from orchestrator.model.team import ModelConfig, Price
from orchestrator.providers.api import call, describe
model = ModelConfig(
              api="anthropic", provider="anthropic", model="m", token_key="K", base_url=sys.argv[1],
              context_size=9000, price=Price(input=1, output=2))
assert asyncio.run(describe(model, "k")).window == 9000
assert "httpx2" not in sys.modules
assert asyncio.run(call(model, b'{"stream":true}', "k", print)).reply.text == "Hi."
assert not {"anthropic", "openai", "genai_prices"} & sys.modules.keys()
"""
    with FakeModel(["Hi."], key="k", strict=False) as server:
        subprocess.run([sys.executable, "-c", program, server.url], check=True)


@pytest.mark.parametrize(
    ("url", "key", "names"),
    [
        (None, KEY, {"authorization"}),
        ("https://opencode.ai/zen/v1", KEY, {"authorization", "x-api-key"}),
        ("https://mine.services.ai.azure.com/anthropic", KEY, {"x-api-key"}),
        ("https://mine.services.ai.azure.com/anthropic", "eyJ.entra.token", {"authorization"}),
    ],
)
def test_the_key_goes_in_the_header_that_each_host_of_claude_reads(url, key, names):
    sent = headers(model_for("anthropic", base_url=url), key)
    assert {name for name, value in sent.items() if key in value} == names


@pytest.mark.parametrize("api", ["responses", "chat"])
def test_only_openai_gets_a_cache_key_and_it_follows_the_prefix(api):
    def key(*items, url=None, **options):
        return sent(model_for(api, name="openai/gpt-5", base_url=url), *items, **options).json.get(
            "prompt_cache_key"
        )

    assert key() == key(user("More.")) != key(system="Be kind.") and len(key()) <= 64
    assert key(url="http://127.0.0.1:9/v1") is None


@pytest.mark.parametrize(
    ("name", "room"),
    [
        ("google/gemini-3.8-flash", 32000),
        ("openrouter/google/gemini-2.5-pro", 32000),
        ("google/gemini-2.0-flash", 8192),
    ],
)
def test_a_model_that_thinks_unasked_has_room_for_it(name, room):
    assert default_max_tokens(model_for("chat", name=name), 1_000_000, None) == room
