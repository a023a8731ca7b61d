"""What an approver sees, and what an approval can change."""

import pytest

import segue
from orchestrator.verbs.run import approvals
from segue.testing import ScriptedModel, call
from tests.client.test_tools import results

STOP = "Stop, do not refund"


@pytest.fixture
def paid():
    return []


@pytest.fixture
def shop(paid):
    @segue.tool(approval=True)
    def refund(cents: int, note: str | None = "none") -> str:
        paid.append((cents, note))
        return "Paid."

    def make(**keys):
        model = ScriptedModel([call("refund", cents=2400), "Done.", "Noted."])
        return segue.Agent("shop", model=model, tools=[refund], **keys)

    return make


def test_a_message_sent_after_the_list_was_read_is_not_overtaken(client, shop, paid):
    session = client.run(shop(), "Refund.").session
    (stale,) = client.approvals()
    client.send(session, STOP, detach=True)
    for name in (stale.id, session):
        with pytest.raises(segue.BadInput, match=STOP):
            client.approve(name)
    (seen,) = client.approvals()
    client.send(session, "Or do.", detach=True)
    with pytest.raises(segue.BadInput, match="Or do"):
        client.approve(seen.id)
    (latest,) = client.approvals()
    assert (stale.queued, seen.queued, latest.queued, paid) == ((), (STOP,), (STOP, "Or do."), [])
    client.approve(latest.id)
    assert paid == [(2400, "none")]


def test_a_message_that_arrives_while_the_approval_is_on_its_way_stops_it(client, shop, paid, monkeypatch):
    session = client.run(shop(), "Refund.").session
    make = approvals.command

    def slow(*given):
        client.send(session, STOP, detach=True)
        return make(*given)

    monkeypatch.setattr(approvals, "command", slow)
    with pytest.raises(segue.BadInput, match="you have not seen it"):
        client.approve(session)
    assert (paid, client.approvals()[0].queued) == ([], (STOP,))


def test_a_sub_agents_approver_sees_a_message_to_its_parent_and_can_always_deny(client, shop, paid):
    model = ScriptedModel([call("transfer_task", agent="shop", task="Refund."), "Left."])
    session = client.run(segue.Agent("lead", model=model, sub_agents=[shop()]), "Go.").session
    (stale,) = client.approvals()
    client.send(session, STOP, detach=True)
    assert client.approvals()[0].queued == (STOP,)
    with pytest.raises(segue.BadInput, match=STOP):
        client.approve(stale.id)
    assert (client.deny(stale.id).reply, paid) == ("Left.", [])


def test_text_that_an_approval_cannot_use_is_refused(client, shop, paid):
    session = client.run(shop(), "Refund.").session
    with pytest.raises(segue.BadInput, match="approve it with `arguments`"):
        client.approve(session, '{"cents": 100}')
    assert (paid, len(client.approvals())) == ([], 1)


def test_other_arguments_are_checked_run_recorded_and_told(client, shop, paid):
    hook = {"type": "command", "command": "if grep -q hooked; then echo The hook says no >&2; exit 2; fi"}
    agent = shop(permissions={"deny": ["refund:cents=13"]}, hooks={"pre_tool_use": [{"hooks": [hook]}]})
    session = client.run(agent, "Refund.").session
    (request,) = client.approvals()
    for arguments, why in [
        ({"cents": "many"}, "not of type 'integer'"),
        ({}, "'cents' is a required"),
        ({"cents": 1, "to": "me"}, "'to' was unexpected"),
        ({"cents": 13}, "refund:cents=13"),
        ({"cents": 1, "note": "hooked"}, "The hook says no"),
        ('{"cents": 1}', "must be a mapping"),
    ]:
        with pytest.raises(segue.BadInput, match=why):
            client.approve(request.id, arguments=arguments)
        assert (client.approvals(), paid) == ([request], [])
    assert client.approve(request.id, arguments={"cents": 100, "note": None}).reply == "Done."
    ran = '{"cents":100,"note":null}'
    assert paid == [(100, None)]
    assert results(client, session) == [
        (f"[The user approved this call with other arguments, which replaced yours: {ran}]\nPaid.", False)
    ]
    log = client.events(session, follow=False)
    assert [each.data["arguments"] for each in log if each.type == "approval_answered"] == [ran]
    client.verify(session)
    assert client.rerun(session, agent=agent).same
