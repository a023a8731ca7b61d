"""Several processes of one product: a call runs only for its own user, on its own definition, and once."""

import json
import signal
import time
from contextlib import closing

import pytest

import segue
from orchestrator.runtime import python_tools
from orchestrator.system.presence import is_closing
from tests.client import shop
from tests.client.shop import ran
from tests.fake_model import FakeModel
from tests.harness import agent_file, eventually, model_entry
from tests.serve.conftest import Server


@pytest.fixture
def start(place, client, monkeypatch):
    """Starts a process of the product. The engine is in this one."""
    started = []
    monkeypatch.setattr(python_tools, "OFFER_SECONDS", 0.5)
    with FakeModel(shop.script) as model:
        monkeypatch.setenv("MODEL", json.dumps(model_entry(model)))
        client.up()
        yield lambda name, env=place.env: started.append(shop.Process(name, env)) or started[-1]
        for each in started:
            each.kill()


def approve(client):
    (request,) = client.approvals()
    return client.approve(request.id)


def test_a_call_goes_to_the_closure_that_began_its_turn(client, start):
    a, b = start("a"), start("b")
    a("client.serve(agent_for('bob'), block=False)")
    replies = b("[client.run(agent_for('alice'), 'balance').reply for _ in range(20)]")
    assert replies == ["balance of alice"] * 20 and set(ran()) == {"b balance of alice"}

    session = a("client.run(agent_for('bob'), 'balance')")["session"]
    assert b(f"client.send('{session}', 'balance', agent=agent_for('alice'))")["reply"] == "balance of alice"
    # The first process still has Bob's agent for this session, and must not use it.
    refused = a(f"client.send('{session}', 'balance')")
    assert refused["status"] == "waiting" and "balance is not defined at the top" in refused["reason"]
    assert ran()[20:] == ["a balance of bob", "b balance of alice"]


def test_each_turn_has_its_own_context_and_deps_even_after_an_approval_elsewhere(client, start):
    a, b = start("a"), start("b")
    for each in (a, b):
        each("client.serve(it := agent(whoami, confirm), deps=lambda call: 'made', block=False)")
    session = a("USER.set('ann') and client.run(it, 'whoami', deps=1, caller={'user': 'ann'})")["session"]
    b(f"USER.set('ben') and client.send('{session}', 'confirm', deps=2, caller={{'user': 'ben'}})")
    b("USER.set('later') and None")
    assert approve(client).status == "idle"
    assert ran() == ["a ann 1 ann", "b ben 2 ben"]


def test_a_plain_function_is_taken_over_in_a_clean_context_and_only_with_deps(client, start):
    a, b = start("a"), start("b")
    b("USER.set('worker') and client.serve(agent(confirm, instruction='Edited.'), block=False)")
    session = a("USER.set('ann') and client.run(agent(confirm), 'confirm', deps=1, caller={'user': 'ann'})")
    a.kill()
    result = approve(client)
    assert result.status == "waiting" and "also needs a `deps` function" in result.reason and not ran()
    b("client.serve(agent(confirm), deps=lambda call: call.caller['user'] * 2, block=False)")
    eventually(ran)
    assert client.wait(session["session"]).status == "idle" and ran() == ["b nobody annann ann"]


def test_a_served_closure_is_taken_over_only_by_one_that_holds_the_same_data(client, start):
    a, b = start("a"), start("b")
    for each, user in ((a, "alice"), (b, "bob")):
        each(f"client.serve(it := agent_for('{user}', approval=True), block=False)")
    session = a("client.run(it, 'balance')")["session"]
    a.kill()
    assert approve(client).status == "waiting" and not ran()
    assert "may not be the code" in b(f"client.wait('{session}')")["reason"]
    b("client.serve(agent_for('alice', approval=True), block=False)")
    eventually(ran)
    assert client.wait(session).status == "idle" and ran() == ["b balance of alice"]


def test_a_killed_script_takes_its_turn_back_and_can_send_more(client, start):
    run = "client.run(agent_for('alice', approval=True), 'balance', id='one')"
    first, second, third = map(start, ("first", "second", "third"))
    first(run)
    first.kill()
    assert approve(client).status == "waiting"
    assert second(run)["reply"] == "balance of alice"
    second.kill()
    assert third(run)["reply"] == "balance of alice"
    third("client.send('one', 'balance')")
    assert approve(client).status == "idle"
    assert ran() == ["second balance of alice", "third balance of alice"]


@pytest.mark.long
def test_a_call_runs_only_on_the_definition_that_the_model_was_shown(client, start):
    old, new = start("old"), start("new")
    new("client.serve(agent(Dollars.refund), block=False)")
    session = old("client.run(agent(Cents.refund), 'refund')")["session"]
    old.kill()
    assert approve(client).status == "waiting"
    for how in ("wait(%r, agent=it)", "send(%r, 'refund', agent=it)"):
        result = new(f"(it := agent(Dollars.refund)) and client.{how % session}")
        assert result["status"] == "waiting" and "has another description" in result["reason"]
    assert not ran()
    new("client.serve(agent(Cents.refund), block=False)")
    assert eventually(ran) == ["new 2400 cents"]


def test_two_versions_serve_and_each_runs_its_own_until_an_upgrade(client, start, monkeypatch):
    monkeypatch.setattr(python_tools, "OFFER_SECONDS", 60)  # However slow a worker is to take its call.
    one, two, web = start("one"), start("two"), start("web")
    one("client.serve(agent(confirm, version='1'), block=False)")
    two("client.serve(agent(confirm, version='2'), block=False)")
    sessions = web("[client.run(agent(confirm, version=it), 'confirm').session for it in '1211']")
    web.kill()
    for session in sessions[:3]:
        client.approve(client.approvals(session)[0].id)
    assert [line.split()[0] for line in ran()] == ["one", "two", "one"]
    (left,) = client.sessions(version="1", status="waiting")
    (request,) = client.approvals()
    two(f"client.upgrade('{left.session}', agent(confirm, version='2'))")
    with pytest.raises(segue.BadInput):
        client.approve(request.id)
    (request,) = client.approvals()
    assert "from version 1 to 2" in request.reason
    assert approve(client).status == "idle" and ran()[3].startswith("two ")
    assert [len(client.sessions(version=it)) for it in "12"] == [2, 2]


@pytest.mark.parametrize("serve", ["client.serve", "serve_async"])
def test_sigterm_drains_a_worker(place, client, start, tmp_path, serve):
    web, worker = start("web"), start("worker")
    session = web("client.run(agent(segue.tool(approval=True)(slow)), 'slow')")["session"]
    web.kill()
    worker.begin(f"{serve}(agent(segue.tool(approval=True)(slow)))")
    client.approve(client.approvals()[0].id, detach=True)
    eventually(lambda: ran() == ["worker began"])
    worker.process.send_signal(signal.SIGTERM)
    scratch = place.home / "scratch"
    eventually(lambda: any(is_closing(scratch, it.name) for it in (scratch / "programs").iterdir()))
    (tmp_path / "go").touch()
    assert worker.answer() is None
    worker.close()
    assert worker.process.returncode == 0 and client.wait(session).reply == "charged"


@pytest.fixture
def server(place, start, tmp_path, monkeypatch):
    monkeypatch.setattr(python_tools, "LEASE_SECONDS", 6)  # The server renews it every five.
    with closing(Server(place)) as made, made.http, FakeModel([]) as unused:
        made.file = agent_file(tmp_path, unused)
        made.start(made.file)
        made.env = place.env | {"SEGUE_URL": made.url, "SEGUE_TOKEN": made.tokens["admin"]}
        yield made


@pytest.mark.long
def test_a_result_is_delivered_when_the_server_is_back(client, start, server, tmp_path, monkeypatch):
    (remote := start("remote", server.env)).begin("client.run(agent(slow), 'slow')")
    eventually(ran)
    server.close()
    monkeypatch.setattr(python_tools, "LEASE_SECONDS", 0.5)
    (tmp_path / "go").touch()
    time.sleep(2)
    monkeypatch.setattr(python_tools, "LEASE_SECONDS", 6)
    server.start(server.file)
    assert remote.answer()["reply"] == "charged" and ran() == ["remote began", "remote charged"]


def test_a_result_that_comes_after_its_lease_still_reaches_the_model(
    client, start, server, tmp_path, monkeypatch
):
    remote = start("remote", server.env)
    session = remote("client.run(agent(slow), 'slow', detach=True)")["session"]
    eventually(ran)
    monkeypatch.setattr(python_tools, "LEASE_SECONDS", 0)
    assert client.wait(session).reply.startswith("Outcome unknown")
    (tmp_path / "go").touch()
    eventually(lambda: client.history(session)[-1].text.endswith("output.\ncharged"))
    assert remote("None") is None and ran() == ["remote began", "remote charged"]
    client.verify(session)


def test_a_remote_program_keeps_its_calls_until_it_closes(client, start, server, monkeypatch):
    monkeypatch.setattr(python_tools, "LEASE_SECONDS", 3600)
    monkeypatch.setattr(python_tools, "OFFER_SECONDS", 60)  # However slow the worker is to take its call.
    remote, worker = start("remote", server.env), start("worker")
    worker("client.serve(agent(whoami, confirm), block=False)")
    remote(
        "USER.set('ann') and [client.run(agent(whoami, confirm), it) for it in ['whoami'] * 5 + ['confirm']]"
    )
    remote.close()
    assert approve(client).status == "idle"
    assert ran() == ["remote ann None None"] * 5 + ["worker nobody None None"]
