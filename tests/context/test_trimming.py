import pytest

from orchestrator.context import gauge
from orchestrator.context.clip import allowance, clip
from orchestrator.context.trim import trim
from orchestrator.model.items import Message, ToolResult, handle
from tests.context.session import Session, assert_paired, prose


def test_the_one_error_in_a_long_log_shows_with_head_tail_status_and_handle():
    lines = [f"line {at}: tests/test_errors.py::test_{at} PASSED" for at in range(1, 10_001)]
    lines[4999] = "line 5000: ERROR disk quota exceeded"
    text = clip("\n".join([*lines, "[exit status 2]"]), 1500, "abcdef:7")
    for part in [lines[0], lines[4999], lines[-1], "[exit status 2]", "recall abcdef:7"]:
        assert part in text
    assert 1200 < len(text) <= 1500


def test_a_flood_of_one_error_does_not_hide_another_or_the_exit_status():
    lines = [f"warning: retry {at} failed" for at in range(5000)]
    lines[3000], lines[3300] = "KeyError: 'user'", "Process exited with code 3"
    text = clip("\n".join(lines), 600, "a:1")
    assert "KeyError: 'user'" in text and "exited with code 3" in text


def test_an_error_inside_one_endless_line_shows():
    assert "fatal: bad object" in clip("İ" * 90_000 + " fatal: bad object " + "y" * 90_000, 1200, "a:1")


@pytest.mark.parametrize("text", ["x" * 999, "error 数\n" * 150, "\n" * 999], ids=["line", "errors", "blank"])
def test_a_clipped_text_is_never_longer_than_its_limit(text):
    for limit in range(0, len(text), 7):
        shorter = clip(text, limit, "abcdef:12")
        assert len(shorter) <= limit
        assert limit < 22 or "abcdef:12" in shorter
    assert clip(text, len(text), "abcdef:12") == text


def test_ten_large_parallel_results_are_capped_as_a_batch(compact):
    session = Session(40_000)
    session.say("Go.")
    while gauge.tokens(session.context) < 28_000:
        session.work(1)
    limit = allowance(session.context, 10, 0)
    results = session.round(*[clip(prose(4000), limit, "a:1")] * 10)
    assert gauge.tokens(session.context) < 42_000
    assert gauge.must_compact(session.context)
    compact(session)
    assert not gauge.must_compact(session.context)
    assert session.view[-10:] == results


def test_the_limit_on_a_result_is_four_characters_a_token_and_off_by_default():
    assert allowance(Session(None).context, 1, 0) is None
    assert allowance(Session(None).context, 3, 2000) == allowance(Session(200_000).context, 3, 2000) == 8000


def run(rounds, **limits):
    """Yields the session after each round, and whether the round ended in a trim."""
    limits = {"max_old_tool_call_tokens": 0, "num_history_items": 0} | limits
    session = Session(None)
    session.say("Go.")
    for at in range(rounds):
        if at % 25 == 24:
            session.say(f"Note {at}.")
        latest = session.round(*[prose(60)] * (1 + at % 2), arguments={"cmd": "make " + "x" * 40})
        earlier = list(session.view)
        if rewrite := trim(session.context, **limits):
            session.apply(rewrite)
            assert next(name for name, limit in limits.items() if limit) in rewrite.reason
            assert rewrite.tokens_after < rewrite.tokens_before
        assert trim(session.context, **limits) is None
        assert session.view[-len(latest) - 1 :] == earlier[-len(latest) - 1 :]
        assert_paired(session.view)
        yield session, bool(rewrite)


def test_old_calls_are_cleared_in_batches_and_the_limit_always_holds():
    trims = 0
    for session, trimmed in run(100, max_old_tool_call_tokens=2000):
        trims += trimmed
        latest = max(at for at, entry in enumerate(session.view) if hasattr(entry.item, "calls"))
        old = [entry.item for entry in session.view[:latest]]
        texts = [item.text for item in old if isinstance(item, ToolResult)]
        texts += [call.arguments for item in old for call in getattr(item, "calls", ())]
        assert sum(len(text) for text in texts if "recall" not in text) / 4 <= 2000
    assert 3 <= trims <= 10
    reply, result = session.view[1:3]
    assert handle(reply.ref) in reply.item.calls[0].arguments and handle(result.ref) in result.item.text


def test_the_message_limit_neither_counts_nor_drops_the_users_messages():
    trims = 0
    for session, trimmed in run(100, num_history_items=30):
        trims += trimmed
        assert sum(not isinstance(entry.item, Message) for entry in session.view) <= 30
    assert 5 <= trims <= 16
    assert sum(isinstance(entry.item, Message) for entry in session.view) == 5


@pytest.mark.parametrize("limit", ["max_old_tool_call_tokens", "num_history_items"])
def test_the_latest_exchange_stays_under_any_limit(limit):
    assert [trimmed for _, trimmed in run(3, **{limit: 1})] == [False, True, True]


def test_nothing_is_trimmed_by_default():
    assert not any(trimmed for _, trimmed in run(30))
