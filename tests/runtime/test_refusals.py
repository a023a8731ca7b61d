"""Providers that fail, refuse or say nothing."""

import pytest

from orchestrator.session import commands as c
from orchestrator.session import events as e
from tests.fake_model import Reply, error, rate_limited, refuse, say, spend_limit, think, use
from tests.harness import model_entry
from tests.providers.scenes import png
from tests.runtime.world import is_summary

FILES = [{"type": "filesystem"}]
LOOK = use("list_directory", path=".")


def with_spare(world):
    models = {"main": model_entry(world.model), "spare": model_entry(world.model, model="spare-model")}
    return {"fallback": {"models": ["spare"]}, "top": {"models": models}}


def waits(world, session):
    return [failed.retry_in for failed in world.events(session, e.RequestFailed)]


@pytest.mark.parametrize("trouble", [error(529), rate_limited(0)])
def test_an_outage_of_minutes_is_waited_out(world, trouble):
    world.serve([trouble] * 15 + ["Back."])
    session = world.run()
    assert world.state(session).conversation.reply == "Back."
    assert sum(waits(world, session)) > 180 and max(waits(world, session)) < 40


def test_sessions_that_fail_together_come_back_apart_and_give_up_in_the_end(world):
    world.serve(lambda _: error(529))
    first, second = world.begin(), world.begin()
    world.settle()
    assert waits(world, first) != waits(world, second)
    assert "after 25 tries" in world.state(first).ended.reason


def test_a_given_number_of_retries_holds_although_it_is_the_usual_one(world):
    world.serve(lambda _: error(529))
    assert "after 5 tries" in world.state(world.run(fallback={"retries": 4})).ended.reason


def test_a_fallback_is_not_kept_waiting(world):
    world.serve(lambda request: "Spare." if request.model == "spare-model" else error(529))
    assert len(waits(world, world.run(**with_spare(world)))) == 5


@pytest.mark.parametrize("nothing", [Reply(), say(" \n"), think("Hm.")])
def test_an_empty_reply_is_asked_for_again_and_is_never_done(world, nothing):
    world.serve([LOOK, nothing, "Found.", LOOK, nothing, nothing, nothing])
    session = world.run(toolsets=FILES)
    assert world.state(session).conversation.reply == "Found."
    world.send(session, "Again.")
    ended = world.state(session).ended
    assert ended.outcome == "failed" and "empty" in ended.reason and len(world.turns) == 7
    assert all(failed.cost for failed in world.events(session, e.RequestFailed))


@pytest.mark.parametrize("status", [400, 429])
def test_a_spending_limit_leaves_the_session_waiting(world, status):
    world.serve([spend_limit(status), "Paid."])
    session = world.run()
    state = world.state(session)
    assert state.status == "waiting" and "spending limit" in state.turn.paused.reason
    assert "2027-01-01" in state.turn.paused.reason and len(world.turns) == 1
    world.apply(session, c.Resume())
    assert world.state(session).conversation.reply == "Paid."


def test_a_refusal_goes_to_the_fallback_and_its_calls_never_run(world):
    refused = use("write_file", path="a.txt", content="a").stopped("refusal")
    world.serve(lambda request: "Spare." if request.model == "spare-model" else refused)
    session = world.run(toolsets=FILES, **with_spare(world))
    assert world.state(session).conversation.reply == "Spare." and not (world.cwd / "a.txt").exists()


def test_what_was_refused_is_not_sent_again_even_in_a_briefing_until_it_is_asked_for(world):
    world.serve(lambda request: refuse() if b"forbidden" in request.body else "Fine. " * 400)
    session = world.run("Hello.")
    world.send(session, "Something forbidden.")
    assert "This could enable harm" in world.state(session).ended.reason
    for _ in range(6):
        world.send(session, "Something else.")
    world.apply(session, c.Compact(use_model=False))
    world.send(session, "More.")
    assert world.state(session).status == "idle"
    assert world.events(session, e.ContextRewritten)[-1].rewrite.receipt.method == "extractive"
    assert [each.rewrite.kind for each in world.events(session, e.ContextRewritten)] == [
        "aside",
        "compaction",
    ]
    world.apply(session, c.Undo()), world.apply(session, c.Undo())
    assert any("forbidden" in entry.item.text for entry in world.state(session).view)


def test_an_image_that_the_provider_refuses_is_set_aside_and_earlier_ones_stay(world):
    (world.cwd / "a.png").write_bytes(png(10, 10))
    (world.cwd / "b.png").write_bytes(png(20, 20))
    reads = [use("read_file", path=name) for name in ("a.png", "b.png")]
    world.serve([*reads, error(400, "Could not process image"), "Seen one."])
    session = world.run(toolsets=FILES)
    state = world.state(session)
    assert state.conversation.reply == "Seen one."
    assert [len(entry.item.images) for entry in state.view if hasattr(entry.item, "call")] == [1, 0]
    assert "Could not process image" in world.events(session, e.ContextRewritten)[0].rewrite.reason


WRITTEN = '<tool_call>{"name": "write_file", "arguments": {"path": "a.txt", "content": "a"}}</tool_call>'


def on_model(world, **entry):
    entry = model_entry(world.model, provider="openai") | entry
    return {"top": {"models": {"main": {key: value for key, value in entry.items() if value is not None}}}}


@pytest.mark.parametrize("bad", [WRITTEN, Reply().stopped("function_call_filter: MALFORMED_FUNCTION_CALL")])
def test_a_malformed_call_is_asked_for_again_twice_then_reported_and_never_run(world, bad):
    world.serve([bad, LOOK, "Found.", bad, bad, bad])
    session = world.run(toolsets=FILES, **on_model(world))
    assert world.state(session).conversation.reply == "Found." and "nothing ran" in world.turns[1].text
    world.send(session, "Again.")
    ended = world.state(session).ended
    assert ended.outcome == "failed" and "after 3 tries" in ended.reason and "tool call" in ended.reason
    assert not (world.cwd / "a.txt").exists()


def test_a_reply_with_an_unknown_finish_reason_is_not_done_and_its_calls_never_run(world):
    world.serve(lambda _: use("write_file", path="a.txt", content="a").stopped("brand_new"))
    ended = world.state(world.run(toolsets=FILES)).ended
    assert ended.outcome == "failed" and "brand_new" in ended.reason and len(world.turns) == 3
    assert not (world.cwd / "a.txt").exists()


@pytest.mark.parametrize("code", ["misalignment_policy_violation", "cyber_policy", "data_residency_mismatch"])
def test_a_block_in_the_middle_of_a_reply_is_not_sent_again(world, code):
    world.serve(lambda _: say("I will").broken("Blocked.", code))
    ended = world.state(world.run(**on_model(world, api_type="openai_responses"))).ended
    assert ended.outcome == "failed" and "Blocked" in ended.reason and len(world.turns) == 1


def test_an_image_that_is_rejected_by_its_code_alone_is_set_aside(world):
    (world.cwd / "a.png").write_bytes(png(10, 10))
    world.serve([use("read_file", path="a.png"), Reply().broken("Bad data.", "invalid_image"), "Unseen."])
    state = world.state(world.run(toolsets=FILES, **on_model(world, api_type="openai_responses")))
    assert state.conversation.reply == "Unseen." and not any(entry.item.images for entry in state.view)


def test_a_daily_quota_leaves_the_session_waiting(world):
    world.serve([error(429, "Rate limit reached on requests per day (RPD). Try again in 7h12m.")])
    assert world.state(world.run()).turn.paused.need == "credit" and len(world.turns) == 1


def test_a_request_over_the_limit_for_a_minute_is_made_to_fit(world):
    def limited(request):
        asked = request.tokens + request.json["max_output_tokens"]
        if asked > 12_000:
            return error(429, f"Request too large on tokens per min (TPM): Limit 12000, Requested {asked}.")
        return "A summary." if is_summary(request) else "Fine. " * 1200

    world.serve(limited)
    session = world.run(**on_model(world, api_type="openai_responses", max_tokens=None))
    for _ in range(8):
        world.send(session, "More.")
        assert world.state(session).ended.outcome == "done"
    assert len(world.events(session, e.RequestFailed)) == 1 and world.events(session, e.ContextRewritten)


def unverified(request):
    if "summary" in request.json.get("reasoning", {}):
        return error(400, "Your organization must be verified to generate reasoning summaries.")
    return "Fine. " * 400


def test_an_unverified_organisation_goes_on_without_reasoning_summaries(world):
    world.serve(unverified)
    session = world.run(**on_model(world, model="gpt-5", api_type="openai_responses"))
    for _ in range(5):
        world.send(session, "More.")
    world.apply(session, c.Compact())
    [failed] = world.events(session, e.RequestFailed)
    assert "thinking_display: omitted" in failed.failure.message
    assert world.events(session, e.ContextRewritten)[-1].rewrite.summary


def test_a_rejected_field_that_the_user_wrote_is_named_and_not_sent_again(world):
    world.serve(unverified)
    options = {"context_size": 200_000, "reasoning": {"summary": "auto"}}
    entry = on_model(world, model="gpt-5", api_type="openai_responses", provider_opts=options)
    assert "`provider_opts`" in world.state(world.run(**entry)).ended.reason and len(world.turns) == 1


@pytest.mark.parametrize(
    ("model", "effort", "tries"), [("gpt-6-astra", "low", 1), ("gpt-5.4-pro", "medium", 2)]
)
def test_a_model_that_cannot_stop_reasoning_gets_its_lowest_effort(world, model, effort, tries):
    world.serve(["Fine."])
    session = world.run(**on_model(world, model=model, api_type="openai_responses", thinking_budget="none"))
    assert world.state(session).conversation.reply == "Fine." and len(world.turns) == tries
    assert world.turns[-1].json["reasoning"]["effort"] == effort
    world.model.refused.clear()


def test_a_deployment_whose_name_hides_a_reasoning_model_works(world):
    def hidden(request):
        if "temperature" in request.json:
            return error(400, "Unsupported parameter: 'temperature' is not supported with this model.")
        if request.api == "chat":
            return error(400, "Function tools are not supported in /v1/chat/completions. Use /v1/responses.")
        return "Found." if request.messages[-1].results else think() + LOOK

    world.serve(hidden)
    session = world.run(toolsets=FILES, **on_model(world, model="production", temperature=0.2))
    assert world.state(session).conversation.reply == "Found." and len(world.turns) == 4


def test_tagged_reasoning_stays_out_of_a_summary(world):
    world.serve(
        lambda request: "<think>\nMusing.\n</think>\nThe gist." if is_summary(request) else "Fine. " * 400
    )
    session = world.run(**on_model(world))
    for _ in range(5):
        world.send(session, "More.")
    world.apply(session, c.Compact())
    assert [each.text for each in world.events(session, e.SummaryReceived)] == ["The gist."]
