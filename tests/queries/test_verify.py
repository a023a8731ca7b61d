import sys

import pytest

from orchestrator.context.view import Rewrite
from orchestrator.model.items import Message
from orchestrator.providers import api
from orchestrator.queries.verify import verify
from orchestrator.session import commands as c
from orchestrator.session import events as e
from tests.fake_model import say
from tests.queries.scene import filler


@pytest.fixture
def session(scene):
    made = scene.reading(filler("big", 900), *map(filler, "abcdefg"), max_tool_result_tokens=2000)
    scene.apply(made, c.Pin(text="Mind the gap."))
    scene.apply(made, c.Compact(force=True, budget=5000))
    scene.send(made, "And now?")
    return made


def damage(scene, session):
    return scene.cli("replay", session, "--verify", code=1)


def test_a_sound_log_verifies_without_todays_encoder(scene, session, monkeypatch):
    monkeypatch.delattr(api, "encoder")
    counts = scene.json("replay", session, "--verify")
    assert counts["ok"] and counts["requests"] == len(scene.model.requests)
    assert counts["events"] == scene.writer.head(session).seq and counts["blobs"] and counts["rewrites"] == 1


@pytest.mark.parametrize(
    "change",
    [
        "body = (SELECT body FROM events WHERE seq = 1)",
        "at = at + 1",
        "type = 'x'",
        # Only SQLite stores a value of the wrong type.
        pytest.param("at = 'noon'", marks=pytest.mark.sqlite),
        pytest.param("body = 7", marks=pytest.mark.sqlite),
    ],
)
def test_the_first_altered_event_is_named(scene, session, change):
    scene.sql(f"UPDATE events SET {change} WHERE seq IN (9, 20)")
    assert f"Event 9 of {session}" in damage(scene, session)


def test_a_missing_last_event_and_an_extra_one_both_show(scene, session):
    last = scene.writer.head(session).seq
    scene.sql("UPDATE streams SET seq = seq + 1")
    assert f"Event {last + 1} of {session} is missing" in damage(scene, session)
    scene.sql("UPDATE streams SET seq = seq - 2")
    assert f"Event {last} of {session} lies past" in damage(scene, session)


@pytest.mark.parametrize(
    ("change", "word"),
    [(["DELETE FROM blobs"], "missing"), (["UPDATE blobs SET data = ?1", b"\0"], "altered")],
)
def test_a_bad_blob_is_traced_to_its_event(scene, session, change, word):
    scene.sql(*change)
    problem = damage(scene, session)
    assert f"Event {scene.seqs(session, 'tool_finished')[0]} " in problem and word in problem


def rewrite(**fields):
    return e.ContextRewritten(rewrite=Rewrite(**{"kind": "trim", "reason": "Test."} | fields))


FORGERIES = {
    "other bytes": ("request_sent", lambda body: body.update(prefix=body["prefix"] - 1)),
    "does not come before": ("request_sent", lambda body: body.update(base=99)),
    "was due": ("request_sent", lambda body: body.update(number=7)),
    "an outcome already": ("reply_received", lambda body: body.update(request=1)),
    "never sent": ("reply_received", lambda body: body.update(request=50)),
    "cost never falls": ("reply_received", lambda body: body.update(cost=-1.0)),
    "cannot be read": ("reply_received", lambda body: body.pop("reply")),
    "not open": ("tool_finished", lambda body: body["result"].update(call="other")),
    "inside a round": ("tool_finished", rewrite()),
    "has no outcome": ("reply_received", e.MessageAdded(message=Message(origin="user", text="Hi"))),
}


@pytest.mark.parametrize("problem", FORGERIES)
def test_an_event_that_breaks_a_rule_is_named(scene, problem):
    session, (kind, change) = scene.reading("a", "b"), FORGERIES[problem]
    seq = scene.seqs(session, kind)[1]
    scene.forge(session, seq, change)
    found = damage(scene, session)
    assert f"Event {seq} " in found and problem in found


def test_a_rewrite_accounts_for_every_item(scene, session):
    [seq] = scene.seqs(session, "context_rewritten")
    result, pin = (f"{session}:{scene.seqs(session, kind)[1]}" for kind in ("tool_finished", "message_added"))
    for problem, event in {
        "from its result": rewrite(drop=(result,)),
        "not in the context": rewrite(drop=(f"{session}:1",)),
        "pinned": rewrite(drop=(pin,)),
        "no briefing": rewrite(kind="compaction", drop=(result,)),
    }.items():
        scene.forge(session, seq, event)
        assert f"Event {seq} " in (found := damage(scene, session)) and problem in found


def test_damage_in_a_forks_source_counts_only_up_to_the_fork(scene, session):
    at = scene.seqs(session, "tool_finished")[1]
    copy = scene.fork(session, at)
    scene.sql("DELETE FROM events WHERE stream = ?1 AND seq = ?2", session, at + 1)
    assert verify(scene.archive.reader, copy).references == 1
    scene.sql("DELETE FROM events WHERE stream = ?1 AND seq = 4", session)
    assert f"Event 2 of {copy}" in (found := damage(scene, copy)) and f"Event 4 of {session}" in found


def test_a_gap_is_reported_and_a_fork_from_before_it_goes_on_as_if_unbroken(scene):
    session = scene.reading("a", "b", "c")
    unbroken, safe = scene.model.requests[2].body, scene.seqs(session, "tool_finished")[1]
    scene.sql("DELETE FROM events WHERE seq = ?1", safe + 2)
    for command in ("show", "replay"):
        assert f"Event {safe + 2} of {session} is missing" in scene.cli(command, session, code=1)
    assert f"segue fork {session} --at {safe}`" in damage(scene, session)
    assert scene.cli("replay", session, "--request", 3) == unbroken.decode()
    scene.send(scene.fork(session, safe), "Go on.")
    assert scene.model.requests[-1].body.startswith(unbroken.removesuffix(b"]}]}"))


def test_a_listing_that_disagrees_with_the_log_is_reported(scene, session):
    other = scene.reading()
    scene.sql("UPDATE cards SET body = (SELECT body FROM cards WHERE stream = ?1)", other)
    assert "segue reindex" in damage(scene, session)


@pytest.mark.parametrize(
    "options",
    [
        ("--at", 3, "--request", 1),
        ("--verify", "--diff", 1, 2),
        ("--at", 0, "--verify"),
        ("--full",),
        ("--request", 0),
        ("--diff", 1, 9),
        ("--at", 99),
        ("--at", 10**30),
        ("--at", -(10**30)),
    ],
)
def test_options_that_cannot_work_are_refused(scene, options):
    assert scene.cli("replay", scene.reading(), *options, code=2) and not scene.printed.out


def test_a_request_is_exact_in_a_pipe_and_harmless_on_a_terminal(scene, monkeypatch):
    scene.serve([say("Hi.")])
    session = scene.run("Go \x9b2J \u202e")
    assert scene.cli("replay", session, "--request", 1).encode() == scene.model.requests[0].body
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    shown = scene.cli("replay", session, "--request", 1)
    assert "2J" in shown and not {"\x9b", "\u202e"} & set(shown)
