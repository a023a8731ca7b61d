import segue
from tests.fake_model import FakeModel
from tests.harness import agent_file


def test_a_served_agent_that_changed_makes_its_batch_a_conflict_until_told(server, tmp_path):
    body = {"agent": "agent", "name": "eval", "tasks": [{"id": "a", "prompt": "Go"}]}

    def post(**more):
        return server("run", "POST", "/v1/batches", body | more)

    with FakeModel(["one", "two", "three"]) as model:
        server.start(agent_file(tmp_path, model, instruction="Old."))
        post()
        server.close()
        server.start(agent_file(tmp_path, model, instruction="New."))
        refused = post()
        assert refused.status_code == 409 and "`keep_done`" in refused.json()["detail"]
        replies = [post(**{choice: True}).json()["tasks"][0]["reply"] for choice in ("keep_done", "redo")]
        assert replies == ["one", "two"]

        seen = []
        with segue.Client(url=server.url, token=server.tokens["run"]) as client:
            client.batch("agent", {"a": "Go", "b": "Go"}, name="eval", on_result=seen.append)
        assert [(task.id, task.reply) for task in seen] == [("a", "two"), ("b", "three")]
