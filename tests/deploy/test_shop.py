"""examples/shop.py with no key, as docs/shop.md walks through it."""

import json
from contextlib import contextmanager

import httpx2
import pytest

from benchmarks.deploy.evidence import read_ledger
from benchmarks.deploy.fleet import ROOT, Service


@pytest.mark.long
def test_an_approval_crosses_a_deploy_and_only_its_user_reaches_it(own_segue, tmp_path):
    own_segue.prepare()
    command = [*own_segue.python(), "-m", "uvicorn", "shop:app", f"--app-dir={ROOT / 'examples'}"]
    worker = Service(command, "/docs", own_segue.env, tmp_path / "worker.log")

    @contextmanager
    def serving(version):
        worker.version = version
        worker.start()
        try:
            worker.await_ready()
            yield
        finally:
            worker.drain()

    def ask(method, path, body=None, user="alice", status=200):
        headers = {"X-User": user, "Idempotency-Key": "1"}
        response = httpx2.request(method, worker.url + path, json=body, headers=headers, timeout=60)
        assert response.status_code == status, response.text
        return [json.loads(line) for line in response.text.splitlines()]

    with serving("1"):
        *_, asked, _ = ask("POST", "/messages", message := {"text": "Order 7 came broken"})
        chat, old = f"/chats/{asked['session']}", {"approval": asked["approval"]["id"], "approved": True}
        assert ask("POST", "/messages", message)[-2] == asked
        ask("POST", "/messages", {"text": "Something else"}, status=409)
        assert ask("GET", "/chats", user="bob") == [{}]
        ask("GET", chat, user="bob", status=404)
        ask("POST", f"{chat}/decisions", old, user="bob", status=404)
        ask("POST", "/messages", message | {"chat": asked["session"]}, user="bob", status=404)
        ask("GET", "/chats", user="carol", status=401)
    with serving("2"):
        assert ask("POST", "/admin/upgrade?old=1") == [1]
        again = ask("GET", chat)[-2]["approval"]
        assert "in cents" in again["reason"] and "in dollars" in again["reason"]
        ask("POST", f"{chat}/decisions", old, status=409)
        new = {"approval": again["id"], "approved": True, "arguments": {"order": 7, "amount": 24}}
        ask("POST", f"{chat}/decisions", new, status=202)
        assert "Refunded 24 dollars." in ask("GET", chat)[-1]["result"]["reply"]
    done = [
        (it.user, it.version, it.action, it.cents) for it in read_ledger(tmp_path / "ledger.jsonl") if it.done
    ]
    assert done == [("alice", "1", "find_order", None), ("alice", "2", "refund", 2400)]
