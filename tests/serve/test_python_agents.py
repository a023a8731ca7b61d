"""`segue serve module:agent` runs an agent's Python tools, for the right caller and on the right version."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from copy import copy

import pytest

from tests.fake_model import FakeModel, use
from tests.harness import eventually, model_entry

SHOP = '''
import os, time
from pathlib import Path

import segue


def whoami(call: segue.ToolCall[str]) -> list:
    """Say who calls."""
    return [call.deps, dict(call.caller), dict(call.labels), call.token, os.getpid()]


@segue.tool(approval=True)
def refund(amount: int) -> str:
    """Refund an amount, in {unit}."""
    with open("paid", "a") as file:
        print(amount, "{unit}", file=file)
    return "Paid"


def slow() -> str:
    """Take a while."""
    with open("begun", "a") as file:
        print("begun", file=file)
    while not Path("go").exists():
        time.sleep(0.02)
    return "Finished"


async def make_deps(call):
    return f"orders of {{call.caller.get('user')}}"


support = segue.Agent(
    "support", version="{version}", model=segue.Model(**{model!r}), tools=[whoami, refund, slow]
)
'''


late = threading.Event()


def script(request):
    if request.last_text == "late":
        assert late.wait(60)
        return use("whoami")
    if request.results:
        return request.results[0].text
    return use("refund", amount=2400) if request.last_text == "refund" else use(request.last_text)


@pytest.fixture
def shop(tmp_path):
    """Writes a version of the program into a folder of its own, and returns the arguments that serve it."""
    with FakeModel(script) as model:

        def write(version="1", unit="cents"):
            (file := tmp_path / f"v{version}" / "shop.py").parent.mkdir()
            file.write_text(SHOP.format(version=version, unit=unit, model=model_entry(model)))
            return f"v{version}/shop.py:support", "--deps", "shop:make_deps"

        yield write


def start(server, prompt, token="run", headers=None, **more):
    return server(token, "POST", "/v1/sessions", {"agent": "support", "prompt": prompt} | more, headers)


def send(server, session, text, token="run", **more):
    return server(token, "POST", f"/v1/sessions/{session}/messages", {"text": text} | more).json()


def test_a_tool_gets_its_own_turns_caller_deps_and_token(server, shop, tmp_path_factory):
    server.start(*shop())
    users = [(f"user{number}", ("run", "other")[number % 2]) for number in range(12)]

    def ask(user, token):
        claimed = {"user": user, "token": "admin"}
        result = start(server, "whoami", token, caller=claimed, labels={"user": user}).json()
        assert json.loads(result["reply"])[:4] == [f"orders of {user}", claimed, {"user": user}, token]
        return result["session"]

    with ThreadPoolExecutor(6) as threads:
        session, *_ = threads.map(ask, *zip(*users, strict=True))
    again = send(server, session, "whoami", "admin")
    assert json.loads(again["reply"])[:4] == ["orders of None", {}, {"user": "user0"}, "admin"]
    forged = {"session": session, "text": "whoami", "binding": {"token": "other"}}
    assert server("run", "POST", "/v1/verbs/send", forged).status_code == 403
    assert start(server, "whoami", caller={"user": "a\nb"}).status_code == 400

    tasks = [{"id": "a", "prompt": "whoami"}]
    batch = server("other", "POST", "/v1/batches", {"agent": "support", "name": "b", "tasks": tasks}).json()
    assert json.loads(batch["tasks"][0]["reply"])[3] == "other"
    away = server.client(tmp_path_factory.mktemp("away"))
    assert json.loads(away.json("run", "support", "whoami")["reply"])[3] == "run"


def test_another_tokens_message_does_not_join_a_turn(server, shop, tmp_path):
    server.start(*shop())
    session = start(server, "slow", detach=True).json()["session"]
    send(server, session, "whoami", "admin", detach=True)
    (tmp_path / "go").touch()
    done = server("run", "POST", f"/v1/sessions/{session}/wait").json()
    assert json.loads(done["reply"])[3] == "admin"


@pytest.mark.long
def test_during_a_deploy_a_call_runs_only_on_the_version_that_the_model_saw(server, shop, tmp_path):
    old, new = server, copy(server)
    with closing(new):
        old.start(*shop("1", "cents"))
        new.start(*shop("2", "dollars"))
        first, second = (start(old, "refund").json()["session"] for _ in range(2))
        assert new("admin", "POST", f"/v1/approvals/{first}/approve").json()["reply"] == "Paid"
        assert (
            json.loads(send(new, first, "whoami")["reply"])[4]
            != json.loads(start(new, "whoami").json()["reply"])[4]
        )
        assert (tmp_path / "paid").read_text() == "2400 cents\n"

        third = start(old, "refund").json()["session"]
        old.process.terminate()
        assert old.process.wait(60) == 0
        stuck = new("admin", "POST", f"/v1/approvals/{second}/approve").json()
        assert (
            stuck["status"] == "waiting" and "version 1" in stuck["reason"] and "version 2" in stuck["reason"]
        )
        upgrade = f"/v1/sessions/{third}/upgrade", {"agent": "support"}
        assert new("run", "POST", *upgrade).status_code == 403
        assert new("admin", "POST", *upgrade).json()["status"] == "waiting"
        [asked] = new("admin", "GET", f"/v1/approvals?session={third}").json()
        assert "cents" in asked["reason"] and "dollars" in asked["reason"]
        new("admin", "POST", f"/v1/approvals/{asked['id']}/approve", {"arguments": {"amount": 24}})

        old.close()
        old.start("v1/shop.py:support", "--deps", "shop:make_deps")
        assert new("run", "POST", f"/v1/sessions/{second}/wait").json()["reply"] == "Paid"
    assert (tmp_path / "paid").read_text() == "2400 cents\n24 dollars\n2400 cents\n"


def test_sigterm_waits_for_a_tool_that_no_request_waits_for(server, shop, tmp_path):
    server.start(*(served := shop()))
    key = {"Idempotency-Key": "k"}
    start(server, "slow", headers=key, detach=True)
    eventually((tmp_path / "begun").exists)
    server.process.terminate()
    assert "Waiting for 1 running tool" in "".join(server.process.stderr.readline() for _ in range(2))
    (tmp_path / "go").touch()
    assert server.process.wait(60) == 0
    server.close()
    server.start(*served)
    assert start(server, "slow", headers=key).json()["reply"] == "Finished"
    assert (tmp_path / "begun").read_text() == "begun\n"


@pytest.mark.long
def test_a_call_that_comes_late_in_the_drain_is_left_to_the_next_server(server, shop, tmp_path):
    server.start(*(served := shop()), "--drain-seconds", 3)
    key = {"Idempotency-Key": "k"}
    start(server, "slow", detach=True)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(start, server, "late", headers=key)
        eventually(
            lambda: (tmp_path / "begun").exists() and len(server("run", "GET", "/v1/sessions").json()) == 2
        )
        server.process.terminate()
        assert "Waiting for 1 running tool" in "".join(server.process.stderr.readline() for _ in range(2))
        late.set()
        (tmp_path / "go").touch()
        assert waiting.result().status_code == 503 and waiting.result().json()["retry"]
    server.process.wait(60)
    server.close()
    server.start(*served)
    reply = start(server, "late", headers=key).json()["reply"]
    assert json.loads(reply)[4] == json.loads(start(server, "whoami").json()["reply"])[4]


def test_a_clients_start_can_be_repeated_on_the_next_server(server, shop):
    server.start(*(served := shop()))
    team = server("run", "POST", "/v1/verbs/read_served", {"name": "support"}).json()
    body = {"team": team, "prompt": "whoami", "id": "k", "detach": True}
    first = server("run", "POST", "/v1/verbs/start", body)
    server.close()
    server.start(*served)
    again = server("run", "POST", "/v1/verbs/start", body)
    assert first.is_success and again.is_success and "problem" not in again.text, again.text
    assert len(server("run", "GET", "/v1/sessions").json()) == 1


def test_a_tool_that_never_returns_does_not_keep_the_server_or_run_twice(server, shop, tmp_path):
    server.start(*(served := shop()), "--drain-seconds", 0)
    session = start(server, "slow", detach=True).json()["session"]
    eventually((tmp_path / "begun").exists)
    server.process.terminate()
    assert server.process.wait(60) == 1
    server.close()
    server.start(*served)
    assert "unknown" in server("run", "POST", f"/v1/sessions/{session}/wait").json()["reply"].lower()
    assert (tmp_path / "begun").read_text() == "begun\n"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["missing:support"], "No module named 'missing'"),
        (["broken:support"], "broken.py, line 2"),
        (["json.py:support"], "Rename json.py"),
        (["v1.shop:absent"], "has no `absent`"),
        (["v1.shop:whoami"], "not a `segue.Agent`"),
        (["v1.shop:support", "--deps", "v1.shop:os"], "not a function"),
        (["v1.shop:support", "v1.shop:support"], "Two agents"),
    ],
)
def test_a_reference_that_cannot_be_served_is_explained(segue, shop, tmp_path, arguments, said):
    shop()
    (tmp_path / "broken.py").write_text("\n1 / 0\n")
    (tmp_path / "json.py").touch()
    assert said in " ".join(segue("serve", *arguments, "--port", 0, code=2).stderr.split())
