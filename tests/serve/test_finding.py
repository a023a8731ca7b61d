"""Labels, pages, purges and the caller's own ids, over HTTP and from the command."""

from urllib.parse import quote, urljoin

import pytest

from tests.fake_model import FakeModel
from tests.harness import agent_file, eventually

ALICE = {"user": "alice & co=1"}


@pytest.mark.long
def test_each_token_finds_pages_and_purges_only_its_own_sessions(server, tmp_path):
    def start(token, key, labels=ALICE):
        body = {"agent": "agent", "prompt": "Go", "labels": labels}
        return server(token, "POST", "/v1/sessions", body, {"Idempotency-Key": key}).json()["session"]

    def listed(token, **query):
        reply = server(token, "GET", "/v1/sessions", params=query)
        found = reply.json()
        while link := reply.links.get("next"):
            reply = server.http.get(urljoin(str(reply.url), link["url"]), headers=server.headers(token))
            assert len(reply.json()) == query["limit"]
            found = reply.json() + found
        return [each["session"] for each in found]

    with FakeModel(lambda _: "Done.") as model:
        server.start(file := agent_file(tmp_path, model))
        mine, theirs, admins = (start(token, "ticket-7") for token in ("run", "other", "admin"))
        second, his = start("run", "ticket-8"), start("run", "ticket-9", {"user": "bob"})
        for token, session in (("run", mine), ("other", theirs), ("admin", admins)):
            shown = server(token, "GET", "/v1/sessions/ticket-7").json()
            assert (shown["session"], shown["labels"]) == (session, ALICE)
        for token in ("other", "admin"):
            assert server(token, "GET", "/v1/sessions/ticket-8").status_code == 404
        claim = {"text": "More", "labels": {"user": "bob"}}
        assert server("run", "POST", "/v1/sessions/ticket-7/messages", claim).status_code == 409
        assert server("run", "POST", "/v1/sessions/ticket-9/messages", claim).json()["session"] == his

        label = "user=alice & co=1"
        assert listed("run", limit=1) == [mine, second, his]
        assert listed("run", limit=1, label=label, status="idle") == [mine, second]
        assert listed("read", limit=2, label=label) == [mine, theirs, admins, second]
        for bad in ({"user": "alice"}, {"status": "done"}, {"label": "user"}, {"older_than": "30"}):
            assert server("run", "GET", "/v1/sessions", params=bad).status_code == 422

        copy = server.segue.json("fork", second)["session"]
        for token, session, status in (("read", mine, 403), ("other", mine, 404), ("run", second, 409)):
            refused = server(token, "DELETE", f"/v1/sessions/{session}", params={"cascade": True})
            assert refused.status_code == status and copy not in refused.text
        assert server("run", "DELETE", "/v1/sessions/ticket-9").json()["sessions"] == [his]
        (tmp_path / "away").mkdir()
        purged = server.client(tmp_path / "away").json("purge", "--label", label, "--cascade")
        assert (purged["sessions"], list(purged["skipped"])) == ([mine], [second]) and copy not in str(purged)
        assert listed("admin") == [theirs, admins, second, copy]

        local, tasks = server.segue, tmp_path / "tasks.jsonl"
        tasks.write_text('{"id": "a", "prompt": "Go"}')
        local("batch", file, tasks, "--label", "plan=free")
        started = local.json("run", file, "Go", "--label", "user=carol", "--detach")
        assert started["labels"] == {"user": "carol"}
        session = started["session"]
        local("send", session, "More", "--label", "plan=free")
        free = local.json("ls", "--label", "plan=free")
        assert [each["labels"] for each in free] == [{"plan": "free"}, {"user": "carol", "plan": "free"}]
        (local.home / "settings.toml").write_text('[[expire]]\nolder_than = "1s"\nlabels = { plan = "free" }')
        eventually(lambda: listed("admin") == [theirs, admins, second, copy])
        eventually(lambda: session not in str(local.json("tab", "ls")))


def test_an_own_id_with_a_slash_is_encoded_in_a_path(serve):
    api, keys = serve(["Done."] * 6), ["acme", "acme/cost", "acme%2Fcost"]
    body = {"agent": "agent", "prompt": "Go"}
    started = [api("run", "POST", "/v1/sessions", body, {"Idempotency-Key": key}).json() for key in keys]
    for key, first in zip(keys, started, strict=True):
        path = f"/v1/sessions/{quote(key, safe='')}"
        shown = api("run", "GET", path).json()
        assert shown["session"] == first["session"] and "items" in shown
        assert api("run", "POST", f"{path}/messages", {"text": "More"}).json()["session"] == first["session"]
        assert api("other", "GET", path).status_code == 404
