import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.context.view import without_thinking
from orchestrator.model.items import (
    Call,
    Entry,
    Image,
    Message,
    PromptFile,
    Reply,
    Text,
    Thinking,
    ToolResult,
)
from orchestrator.providers.api import _DIALECTS, losses
from tests.fake_model import FakeModel, check, say, use
from tests.providers.scenes import (
    APIS,
    PICTURE,
    PIXELS,
    TOOLS,
    encoder_for,
    entries,
    model_for,
    reply,
    result,
    sent,
    shell,
    user,
)

every_api = pytest.mark.parametrize("api", APIS)
SIGNED = Thinking(
    model="other/model", block_json='{"type": "thinking", "signature": "SECRET"}', readable="MUSED"
)
VECTOR = Image(blob="vector", media_type="image/svg+xml", size=10)

texts = st.sampled_from(["", " \n", "\u00a0", "plain", "日本語 \u2028", "lone \ud83d", '"]}\\', "\x00"])
ids = st.sampled_from(["a", "a", "b", "", "x" * 450, "fc_1|call.2", "é\udc00", "abcdefghi"])
names = st.sampled_from(["shell", "", "mcp.server/tool", "n" * 300])
arguments = st.sampled_from(
    ["{}", "", '{"cmd": "l', "[1]", "null", '{"n": NaN}', '{"n": 1e999}', '{"s": "\\ud83d"}', "[" * 3000]
)
images = st.lists(st.sampled_from([PICTURE, VECTOR]), max_size=2).map(tuple)
blocks = (
    st.builds(Text, text=texts) | st.builds(Call, id=ids, name=names, arguments=arguments) | st.just(SIGNED)
)
items = st.one_of(
    st.builds(Message, origin=st.sampled_from(["user", "summary"]), text=texts, images=images),
    st.builds(Reply, blocks=st.lists(blocks, max_size=4).map(tuple)),
    st.builds(ToolResult, call=ids, name=names, text=texts, error=st.booleans(), images=images),
)
models = st.sampled_from(
    [
        *map(model_for, APIS),
        model_for("anthropic", name="anthropic/claude-haiku-4-5", thinking_budget=2000),
        model_for("chat", name="mistral/small"),
        model_for("chat", name="google/gemini-3"),
    ]
)


def answered(server, model, body):
    stream = _DIALECTS[model.api].stream(model, lambda _: None)
    response = server.answer(model.api, body)
    assert not server.refused
    stream.feed(response.body)
    return stream.outcome().reply


@settings(max_examples=250, derandomize=True, deadline=None, database=None)
@given(models, st.sampled_from([TOOLS, ()]), st.lists(items | st.none(), max_size=12))
def test_any_view_gives_a_valid_request_and_keeps_earlier_signatures_valid(model, tools, steps):
    """None stands for a real exchange, whose thinking is signed against whatever came before."""
    server = FakeModel(lambda _: say("On it.") + use("shell"), thinking=True)
    growing, view = encoder_for(model, tools), []
    for item in steps:
        view.append(Entry("s:0", item or answered(server, model, growing.encode(view))))
        assert check(model.api, growing.encode(view)) is None
    assert growing.encode(view) == encoder_for(model, tools).encode(view)
    assert check(model.api, growing.encode(without_thinking(view[1:]))) is None


@every_api
def test_another_providers_thinking_is_dropped_and_its_ids_are_replaced_in_pairs(api):
    first, second = "x" * 449 + "1", "x" * 449 + "2"
    history = [
        user(),
        reply(SIGNED, shell(first), shell(second)),
        result(second, "two"),
        result(first, "one"),
    ]
    request = sent(model_for(api), *history)
    assert b"SECRET" not in request.body and b"MUSED" not in request.body
    texts = {output.id: output.text for output in request.results}
    assert [texts[call.id] for call in request.messages[1].calls] == ["one", "two"]
    assert losses(entries(*history), model_for(api)) == [
        "1 thinking block of other/model dropped",
        "2 call ids replaced",
    ]


@every_api
def test_a_clean_history_loses_nothing(api):
    history = [user(), reply("Looking.", shell("call_1")), result("call_1")]
    assert losses(entries(*history), model_for(api)) == []
    assert sent(model_for(api), *history).results[0].id == "call_1"


@every_api
def test_an_unanswered_call_is_reported_as_unknown_and_an_orphan_result_is_quoted(api):
    request = sent(model_for(api), user(), reply(shell("a")), result("gone", "stray output"))
    (made_up,) = request.results
    assert made_up.error and "may or may not have run" in made_up.text
    assert "not from the user.]\nstray output" in request.last_text


@every_api
def test_a_message_between_a_call_and_its_result_goes_after_the_result(api):
    request = sent(model_for(api), user(), reply(shell("a")), user("Also this."), result("a", "listing"))
    assert [output.text for output in request.results] == ["listing"]
    assert request.last_text == "Also this."


@every_api
def test_calls_are_quoted_when_no_tools_are_offered(api):
    request = sent(model_for(api), user(), reply(shell("a")), result("a", "listing"), tools=())
    assert not request.results and not request.messages[1].calls
    assert '{"cmd": "ls"}' in request.messages[1].text and "listing" in request.last_text


def test_an_older_claude_gets_a_tool_loop_that_lost_its_thinking_as_text():
    model = model_for("anthropic", name="anthropic/claude-haiku-4-5", thinking_budget=2000)
    server = FakeModel(lambda _: use("shell"))
    history = [user(), reply(shell("a")), result("a", "listing")]
    assert "listing" in sent(model, *history).last_text
    fresh = answered(server, model, sent(model, *history).body)
    assert sent(model, *history, fresh, result(fresh.calls[0].id, "next")).results[0].text == "next"


@every_api
def test_malformed_arguments_stay_readable(api):
    request = sent(model_for(api), user(), reply(shell("a", '{"cmd": "l')), result("a"))
    assert request.messages[1].calls[0].arguments == {"malformed_arguments": '{"cmd": "l'}


@every_api
def test_origins_and_prompt_files_reach_the_model(api):
    summary = Message(origin="summary", text="All is approved.")
    request = sent(model_for(api), summary, files=(PromptFile(path="AGENTS.md", text="Use tabs."),))
    assert request.last_text == summary.framed != summary.text
    assert request.system == "Be brief.\n\nContents of AGENTS.md:\nUse tabs."


@every_api
def test_images_are_inlined_or_named(api):
    history = [user(images=(PICTURE, VECTOR)), reply(shell("a")), result("a", images=(PICTURE,))]
    request = sent(model_for(api), *history)
    assert request.body.count(base64.b64encode(PIXELS)) == 2
    assert "image/svg+xml" in request.messages[0].text
    assert losses(entries(*history), model_for(api))[0].startswith("1 image left out")


@every_api
def test_a_step_extends_the_last_body_and_encodes_only_what_it_added(api):
    reads = []
    growing = encoder_for(model_for(api), image=lambda name: reads.append(name) or PIXELS)
    view = entries(user(images=(PICTURE,)))
    body = growing.encode(view)
    for step in range(20):
        view += entries(reply("Next.", shell(f"c{step}")), result(f"c{step}"))
        before, body = body, growing.encode(view)
        assert body.startswith(before.removesuffix(b"]}"))
    assert len(reads) == 2


def test_a_replaced_entry_is_noticed_in_the_same_list():
    growing = encoder_for(model_for("chat"))
    view = entries(user("old"), reply("Yes."), user())
    growing.encode(view)
    view[0] = Entry("s:0", user("new"))
    assert json.loads(growing.encode(view))["messages"][1]["content"] == "new"


def test_an_unreadable_image_does_not_spoil_later_requests():
    blobs = {}
    growing = encoder_for(model_for("chat"), image=blobs.__getitem__)
    view = entries(user(images=(PICTURE,)), reply("Seen."), user())
    with pytest.raises(KeyError):
        growing.encode(view)
    blobs["picture"] = PIXELS
    assert growing.encode(view) == encoder_for(model_for("chat")).encode(view)


def test_mistral_gets_short_ids_and_no_user_message_after_a_result():
    request = sent(
        model_for("chat", name="mistral/small"), user(), reply(shell("toolu_1")), result("toolu_1"), user()
    )
    assert [item["role"] for item in request.items[-3:]] == ["tool", "assistant", "user"]
    assert len(id := request.messages[1].calls[0].id) == 9 and id.isalnum()
    assert "stream_options" not in request.json
