"""Random histories, windows and settings, each through ten compactions."""

import json
import random

import pytest

from eventstore.codec import pack
from orchestrator.context import gauge
from orchestrator.context.clean import clean
from orchestrator.context.clip import allowance, clip
from orchestrator.context.compaction.quoting import words
from orchestrator.context.recall import recall
from orchestrator.context.trim import trim
from orchestrator.model.items import Image, Reply, Text, Thinking, handle
from orchestrator.system.tokenizer import TOKENIZER
from tests.context.session import Session, assert_paired, prompt

WORDS = [
    "the",
    "build",
    "error:",
    "src/a/b.py",
    "parseConfig",
    "数据库",
    "0x7f3a",
    "\n",
    '{"k":',
    "🙂",
    "never",
]


def text(rng, tokens):
    count = 1 + int(rng.random() ** 3 * tokens / 2.5)
    return " ".join(rng.choices([*WORDS, f"name_{rng.randrange(999)}"], k=count)) + "."


def grow(session, rng, window):
    kind = rng.random()
    if not session.context.mid_turn or kind < 0.08:
        origin = rng.choice(["user", "user", "imported", "parent", "child", "notice", "summary"])
        session.say(text(rng, window * rng.choice([0.02, 0.02, 0.3, 1.5])), origin)
    elif kind < 0.2:
        session.answer(text(rng, window * 0.3))
    else:
        calls = rng.choice([1, 1, 1, 2, 3, 12])
        limit = allowance(session.context, calls, rng.choice([0, 0, 300])) if kind < 0.9 else 10**9
        session.round(
            *[clip(text(rng, window * 0.6), limit, "a:1") for _ in range(calls)],
            name=rng.choice(["shell", "read_file", "edit_file"]),
            arguments={"path": f"f{rng.randrange(30)}.py", "content": text(rng, window * 0.2 / calls)},
            blocks=rng.sample([Thinking(model="m", block_json="x" * 300), Text(text="Next.")], k=calls % 3),
            error=rng.random() < 0.1,
            images=(Image(blob="b", media_type="image/png", size=9000),) * (rng.random() < 0.04),
        )


def compact(session, rng, window, ratio):
    before = list(session.view)
    budget = rng.choice([None, None, int(gauge.trigger(session.context) * rng.uniform(0.6, 1.5))])
    by_model = rng.random() < 0.5
    if by_model:
        rewrite = session.summarise(lambda job: text(rng, job.max_tokens), budget=budget)
    else:
        rewrite = session.extract(budget=budget)
    pack(rewrite.model_dump())
    assert rewrite.tokens_after == gauge.tokens(session.context) < rewrite.tokens_before
    assert rewrite.tokens_after <= min(budget or window, 0.92 * gauge.trigger(session.context))

    changed = {*rewrite.drop, *(change.ref for change in rewrite.replace)}
    assert [entry.ref for entry in before if entry.ref not in rewrite.drop] == [
        entry.ref for entry in session.view if entry.item is not rewrite.briefing
    ]
    if by_model:
        read = "".join(job.text for job in session.asked)
        for job in session.asked:
            size = ratio * TOKENIZER.count(job.system + job.text) + job.max_tokens
            assert size <= (session.context.summariser_window or window)
        for entry in before:
            if entry.ref in changed:
                assert f'at="{handle(entry.ref)}">{words(entry)[:3]}' in read


@pytest.mark.parametrize("seed", range(30))
def test_every_request_is_valid_and_fits_and_every_item_is_accounted_for(seed):
    rng = random.Random(seed)
    window, ratio = rng.choice([2000, 4000, 8000, 16_000]), rng.choice([0.8, 1.0, 1.3])
    session = Session(
        window,
        prompt=prompt(text(rng, window * 0.12), max_tokens=rng.choice([50, window // 5])),
        threshold=rng.choice([0.6, 0.9, 1.0]),
        summariser_window=rng.choice([None, None, max(2000, window // 2), window * 4]),
        todos=[text(rng, 40) for _ in range(rng.randrange(4))],
    )
    limits = {
        "max_old_tool_call_tokens": rng.choice([0, 0, window // 2]),
        "num_history_items": rng.choice([0, 0, 25]),
    }
    pin = session.say("Never touch migrations/", "pin")
    session.say("Do the task.")
    session.report(ratio)
    compactions = 0
    while compactions < 10:
        grow(session, rng, window)
        if rewrite := trim(session.context, **limits) or (
            rng.random() < 0.03 and clean(session.view, TOKENIZER)
        ):
            session.apply(rewrite)
        if gauge.must_compact(session.context):
            compact(session, rng, window, ratio)
            compactions += 1
        assert not gauge.must_compact(session.context)
        assert gauge.tokens(session.context) + session.context.prompt.facts.max_tokens <= window
        assert_paired(session.view)
        assert pin in session.view
        most = gauge.ceiling(session.context)
        assert session.report(ratio) <= most

    history = session.context.history
    assert {entry.ref for entry in session.view} <= {entry.ref for entry in history}
    for entry in rng.sample(history, 25):
        answer, error = recall(history, json.dumps({"handle": handle(entry.ref)}), str, 500)
        assert not error and entry.item.text[:200] in answer
        assert not isinstance(entry.item, Reply) or all(c.name in answer for c in entry.item.calls[:1])
