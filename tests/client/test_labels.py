"""Who may set a label, who inherits it, and how a session is named by the caller's own id."""

import itertools
import json

import pytest

import segue
from segue.testing import ScriptedModel, call

ALICE, BOB = {"user": "alice-4471"}, {"user": "bob"}


def agent(*first, **more):
    return segue.Agent(
        "clerk", model=ScriptedModel(itertools.chain(first, itertools.repeat("Done."))), **more
    )


def labels_of(client):
    return {info.session: info.labels for info in client.sessions()}


def test_children_forks_merges_and_tasks_inherit_labels_that_the_model_never_sees(client):
    model = ScriptedModel([call("transfer_task", agent="helper", task="Count."), *["Done."] * 4])
    clerk = segue.Agent("clerk", model=model, sub_agents=[segue.Agent("helper", model=model)])
    first = client.run(clerk, "Go", labels=ALICE).session
    second = client.run(clerk, "Other", labels=ALICE | {"ticket": "7"}).session
    copy, merged = client.fork(first), client.merge(second, first).session
    [task] = client.batch(clerk, {"a": "Go"}, name="night", labels=ALICE).tasks
    found = labels_of(client)
    assert found.pop(second) == found.pop(merged) == ALICE | {"ticket": "7"}
    assert {first, copy, task.session} < set(found) and list(found.values()) == [ALICE] * 4
    assert len(model.requests) == 5 and "4471" not in json.dumps(model.requests)


def test_a_message_adds_labels_and_is_refused_whole_if_it_would_change_one(client):
    clerk = agent()
    session = client.run(clerk, "Go", labels=ALICE).session
    assert client.send(session, "More", labels=ALICE | {"ticket": "7"}).labels == ALICE | {"ticket": "7"}
    with pytest.raises(segue.BadInput, match="never changes") as refusal:
        client.send(session, "Bob's question", labels=BOB | {"extra": "1"}, detach=True)
    assert "alice" not in str(refusal.value)
    assert labels_of(client) == {session: ALICE | {"ticket": "7"}}
    assert [it.text for it in client.history(session) if it.role == "user"] == ["Go", "More"]
    assert [it.session for it in client.sessions(labels={"ticket": "7"})] == [session]


def test_of_two_queued_messages_that_claim_a_session_only_the_first_arrives(client):
    clerk = agent(call("refund"), tools=[segue.tool(approval=True)(refund)])
    session = client.run(clerk, "Go").session
    client.send(session, "From Alice", labels=ALICE, detach=True)
    client.send(session, "From Bob", labels=BOB, detach=True)
    client.deny(session)
    client.wait(session)
    assert labels_of(client) == {session: ALICE}
    assert [it.text for it in client.history(session) if it.role == "user"] == ["Go", "From Alice"]


def refund() -> str:
    """Refund."""
    return "Refunded."


def test_a_fork_from_before_a_label_was_added_has_it(client):
    clerk = agent()
    session = client.run(clerk, "Go").session
    before = client.sessions()[0].seq
    client.send(session, "More", labels=ALICE)
    copy = client.fork(session, at=before)
    assert labels_of(client)[copy] == ALICE


def test_two_users_sessions_are_neither_merged_nor_transferred(client):
    clerk = agent()
    hers, his, plain = (client.run(clerk, "Go", labels=each).session for each in (ALICE, BOB, {}))
    for move in (client.merge, client.transfer):
        with pytest.raises(segue.BadInput, match="`user`"):
            move(hers, his)
    client.transfer(hers, plain)
    assert labels_of(client) == {hers: ALICE, his: BOB, plain: {}}
    assert len(client.history(his)) == 2


def test_a_repeat_with_other_labels_never_gets_the_first_users_result(client):
    clerk = agent("Your balance is 7.")
    first = client.run(clerk, "Balance?", id="ticket-7", labels=ALICE | {"a": "1"})
    assert client.run(clerk, "Balance?", id="ticket-7", labels={"a": "1"} | ALICE) == first
    client.send("ticket-7", "More", id="more", labels=ALICE)
    client.batch(clerk, {"a": "Go"}, name="night", labels=ALICE)
    for labels in (BOB, None):
        with pytest.raises(segue.BadInput, match="other input"):
            client.run(clerk, "Balance?", id="ticket-7", labels=labels)
        with pytest.raises(segue.BadInput, match="other input"):
            client.send("ticket-7", "More", id="more", labels=labels)
        with pytest.raises(segue.BadInput, match="other labels"):
            client.batch(clerk, {"a": "Go"}, name="night", labels=labels)


def test_a_bundle_brings_no_labels_in(client, tmp_path):
    clerk = agent()
    session = client.run(clerk, "Go", labels=ALICE).session
    before = client.sessions()[0].seq
    client.export(session, tmp_path / "one.segue", format="bundle")
    client.purge(session)
    client.import_file(tmp_path / "one.segue")
    copy = client.fork(session, at=before)
    assert labels_of(client) == {session: {}, copy: {}} and not client.sessions(labels=ALICE)


@pytest.mark.parametrize(
    "labels",
    [
        {"user": 7},
        {"user": None},
        {"user": ""},
        {"user": "a\nb"},
        {"user": "\ud800"},
        {"user": "x" * 257},
        {"a=b": "c"},
        {"k" * 65: "v"},
        {f"k{n}": "v" for n in range(33)},
        ["user=alice"],
    ],
)
def test_labels_past_a_limit_are_refused(client, labels):
    for use in (lambda: client.run(agent(), "Go", labels=labels), lambda: client.purge(labels=labels)):
        with pytest.raises(segue.BadInput, match=r"(?i)label"):
            use()
    assert not client.sessions()


def test_the_callers_own_id_names_its_session_before_any_title_or_prefix(client):
    clerk = agent()
    decoy = client.run(clerk, "ticket-7").session
    for name in ("ticket-7", decoy[:4], "0123456789ab", "order:7"):
        session = client.run(clerk, "Go", id=name).session
        assert client.send(name, "More").session == session != decoy
    client.purge("ticket-7")
    with pytest.raises(segue.BadInput, match="no session"):
        client.send("ticket-7", "More")
    assert client.run(clerk, "Afresh", id="ticket-7").session == client.wait("ticket-7").session


def test_an_own_id_with_a_colon_names_the_approvals_of_its_session(client):
    clerk = agent(call("refund"), call("refund"), tools=[segue.tool(approval=True)(refund)])
    other = client.run(clerk, "Go", id="order").session
    client.run(clerk, "Go", id=(name := "order:" + client.approvals()[0].id.partition(":")[2]))
    assert client.approve(name).session != other
    assert [it.session for it in client.approvals()] == [other]


def test_an_unused_id_does_not_fall_to_a_labelled_sessions_prompt_or_short_prefix(client):
    clerk = agent()
    his = client.run(clerk, "ticket-8", labels=BOB).session
    named = client.run(clerk, "Go", labels=BOB, title="orchard").session
    for name in ("ticket-8", his[:7]):
        with pytest.raises(segue.BadInput, match="no session"):
            client.send(name, "Alice's question")
    assert (client.wait(his[:8]).session, client.wait("orchard").session) == (his, named)


def test_a_user_is_listed_in_pages_and_purged_with_what_was_remembered(client, place, tmp_path):
    remembering = [call("add_memory", memory="Alice likes quince."), "Done."]
    recalling = [call("get_memories"), "Done."]
    clerk = agent(*remembering, *recalling, *recalling, toolsets=[{"type": "memory", "path": "notes"}])
    hers = [client.run(clerk, "Go", labels=ALICE).session for _ in range(2)]
    assert "quince" in str(client.history(hers[1]))
    newest = client.sessions(labels=ALICE, limit=1)
    older = client.sessions(labels=ALICE, limit=1, cursor=newest.cursor)
    assert [older[0].session, newest[0].session, older.cursor] == [*hers, None]
    assert client.purge(labels=ALICE, dry_run=True) == client.purge(labels=ALICE) == hers
    assert "No memories" in str(client.history(client.run(clerk, "Go", labels=ALICE).session))
    assert not [it for it in place.home.rglob("*") if it.is_file() and b"quince" in it.read_bytes()]


def test_an_id_that_is_used_again_after_a_purge_shares_no_key_or_approval_with_the_old(client):
    keys, asked = [], []

    @segue.tool(approval=True)
    def pay(call: segue.ToolCall) -> None:
        keys.append(call.key)

    for _ in range(6):
        clerk = agent(call("pay"), tools=[pay])
        session = client.run(clerk, "Go", id="chat").session
        for stale in asked:
            with pytest.raises(segue.BadInput):
                client.approve(stale)
        asked.append(client.approvals("chat")[0].id)
        assert client.approve(asked[-1]).reply == "Done."
        assert client.run(clerk, "Go", id="chat").session == session
        assert client.purge("chat") == [session]
    assert len(keys) == len(set(keys)) == 6


def test_a_label_cannot_claim_a_session_from_its_last_caller(client):
    clerk = agent()
    session = client.run(clerk, "Go", caller=ALICE).session
    with pytest.raises(segue.BadInput, match="caller"):
        client.send(session, "Mine", labels=BOB, caller=BOB)
    assert client.send(session, "More", labels=ALICE, caller=ALICE).labels == ALICE
