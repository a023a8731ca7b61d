import json
import os
import subprocess
import sys

import pytest

from orchestrator.context import gauge, sizes
from orchestrator.model.items import PromptFile, Reply, Text, Thinking, ToolDef
from orchestrator.system import tokenizer
from orchestrator.system.tokenizer import TOKENIZER
from tests.context.session import Session, prompt, prose

DENSE = {
    "chinese": "请先阅读配置文件，再修改数据库连接的超时设置。" * 40,
    "json": json.dumps([{"id": at * 7919, "ok": True, "tags": ["a", "b"]} for at in range(60)]),
    "source": "".join(f"{at:6}\t    x{at} = f(y[{at}], z)\n" for at in range(80)),
}


def test_the_gauge_is_occupancy_and_is_right_at_once_after_a_compaction(compact):
    session = Session(100_000)
    session.say(prose(500))
    session.work(70)
    for _ in range(10):
        reported = session.report(1.3)
        session.work(1, 10)
    assert reported < gauge.measure(session.context).tokens < reported + 200
    rewrite = compact(session)
    shown = gauge.measure(session.context).tokens
    assert shown == rewrite.tokens_after < rewrite.tokens_before / 2 + 200
    assert shown == pytest.approx(session.report(1.3), rel=0.02)


def test_unknown_is_not_zero():
    session = Session(None)
    session.say(prose(500))
    session.report(input=0)
    shown = gauge.measure(session.context)
    assert shown.tokens > 400 and shown.basis.startswith("estimated")
    assert (shown.window, shown.trigger, shown.state) == (None, None, "normal")
    assert not gauge.must_compact(session.context)


def test_cached_tokens_occupy_the_window():
    session = Session()
    session.say("Go.")
    session.report(input=10, cache_read=5000, cache_write=300, output=77)
    assert gauge.measure(session.context).tokens == gauge.rough(session.context) == 5310


@pytest.mark.parametrize("text", DENSE.values(), ids=DENSE)
def test_estimates_are_calibrated_on_reported_usage(text):
    session = Session(None)
    session.say(text * 5)
    session.report(1.6)
    session.round(text * 5)
    guess, rough, most = (read(session.context) for read in (gauge.tokens, gauge.rough, gauge.ceiling))
    true = session.report(1.6)
    assert guess == pytest.approx(true, rel=0.03)
    assert rough == pytest.approx(true, rel=0.05)
    assert most >= true
    assert TOKENIZER.count(text) > 1.2 * len(text) / 4


def test_categories_include_tool_schemas_and_add_up():
    tools = (ToolDef(name="search", description="Find.", parameters_json=DENSE["json"]),)
    session = Session(prompt=prompt(tools=tools, files=(PromptFile(path="AGENTS.md", text=prose(100)),)))
    session.say("Use tabs.", "pin")
    session.say("Earlier.", "summary")
    session.say("Go.")
    session.work(2)
    session.report(1.2)
    shown = gauge.measure(session.context)
    assert len(shown.categories) == 7 and all(shown.categories.values())
    assert shown.categories["tool_definitions"] > TOKENIZER.count(DENSE["json"])
    assert sum(shown.categories.values()) == shown.tokens


@pytest.mark.parametrize(
    ("used", "state"), [(5999, "normal"), (6000, "warning"), (7599, "warning"), (7600, "critical")]
)
def test_states_scale_with_the_threshold(used, state):
    session = Session(10_000, threshold=0.8)
    session.say("Go.")
    session.report(input=used)
    assert gauge.measure(session.context).state == state
    assert gauge.measure(session.context, compacting=True).state == "compacting"


@pytest.mark.parametrize(
    ("settings", "trigger"),
    [
        ({}, 18_000),
        ({"summariser_window": 10_000}, 9000),
        ({"summariser_window": 90_000}, 18_000),
        ({"prompt": prompt(max_tokens=8000)}, 12_000),
        ({"prompt": prompt(prose(3000)), "summariser_window": 2000}, 18_000),
    ],
)
def test_the_context_must_be_compacted_just_past_its_trigger(settings, trigger):
    session = Session(**settings)
    session.say("Go.")
    session.report(input=trigger)
    assert gauge.measure(session.context).trigger == trigger
    assert not gauge.must_compact(session.context)
    session.say("More.")
    assert gauge.must_compact(session.context)


def test_another_models_count_is_not_trusted_and_new_tools_are_added():
    session = Session()
    session.say(prose(1000))
    reported = session.report(2.0)
    session.set(prompt=prompt(tools=(ToolDef(name="t", description=prose(500), parameters_json="{}"),)))
    assert gauge.tokens(session.context) > reported + 800
    session.set(prompt=prompt(model="other"))
    assert gauge.tokens(session.context) == pytest.approx(reported / 2, abs=1)


def test_a_count_that_no_tokenizer_could_give_calibrates_nothing():
    session = Session()
    session.say(prose(5000))
    session.report(input=12)
    assert gauge.calibration(session.context) == 1


def test_hidden_thinking_is_counted_from_the_reported_output():
    session = Session()
    session.say("Go.")
    session.report(input=100, output=4000)
    session.add(Reply(blocks=(Thinking(model="m", block_json="{}"), Text(text="Yes."))))
    assert gauge.tokens(session.context) == 4100 <= gauge.ceiling(session.context)


def test_a_step_looks_only_at_what_it_added_and_loads_no_tokenizer(monkeypatch):
    session = Session(1_000_000)
    session.say("Go.")
    session.work(200, 20)
    session.report()
    gauge.rough(session.context)
    session.work(1, 20)
    looked, bulk = set(), sizes.bulk
    monkeypatch.setattr(sizes, "bulk", lambda entry: looked.add(entry.ref) or bulk(entry))
    monkeypatch.setattr(tokenizer, "_encoding", lambda: pytest.fail("The tokenizer was asked for."))
    assert not gauge.must_compact(session.context)
    assert gauge.rough(session.context) <= gauge.ceiling(session.context)
    assert looked == {entry.ref for entry in session.view[-2:]}


def test_a_sampled_total_is_close_to_the_whole_count():
    session = Session()
    for at in range(100):
        session.round(prose(400 + at * 7), *DENSE.values())
    assert sizes.total(session.view, TOKENIZER) == pytest.approx(
        sizes.exact(session.view, TOKENIZER), rel=0.03
    )


@pytest.mark.parametrize(
    "text", [" " * 1_000_000, "<|endoftext|>", "\ud800"], ids=["spaces", "special", "half"]
)
def test_any_text_can_be_counted(text):
    assert 0 < TOKENIZER.count(text) <= len(text) * 3


@pytest.mark.parametrize("damaged", [False, True])
def test_without_the_vocabulary_nothing_is_downloaded_and_the_gauge_says_so(tmp_path, damaged):
    if damaged:
        tokenizer._file_in(str(tmp_path)).write_text("torn")
    script = (
        "import sys; sys.modules['tiktoken'] = None\n"
        "from orchestrator.context import gauge, view\n"
        "from orchestrator.system.tokenizer import TOKENIZER, fetch_vocabulary\n"
        "fetch_vocabulary()\n"
        "context = view.Context([], [], tokenizer=TOKENIZER)\n"
        "print(TOKENIZER.count('Some words.'), gauge.measure(context).basis)"
    )
    env = os.environ | {"TIKTOKEN_CACHE_DIR": str(tmp_path), "SEGUE_OFFLINE": "1"}
    said = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True, check=True)
    assert int(said.stdout.split()[0]) > 0 and "from bytes" in said.stdout


def test_a_failed_download_is_no_error(tmp_path, monkeypatch):
    asked = []

    def unreachable(url):
        asked.append(url)
        raise ConnectionError

    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("SEGUE_OFFLINE", raising=False)
    monkeypatch.setattr("tiktoken.load.read_file", unreachable)
    tokenizer.fetch_vocabulary()
    assert len(asked) == 1 and TOKENIZER.name().startswith("bytes")


def test_states_follow_a_trigger_that_a_large_max_tokens_has_lowered():
    session = Session(200_000, prompt=prompt(max_tokens=64_000))
    session.say("Go.")
    session.report(input=131_891)
    found = gauge.measure(session.context)
    assert (found.trigger, found.state) == (136_000, "critical")
