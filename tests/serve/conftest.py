import re
from contextlib import ExitStack, closing

import httpx2
import pytest

from orchestrator.agent_file.load import load_team
from tests.fake_model import FakeModel
from tests.harness import Segue, agent_file
from tests.serve.in_process import SCOPES, serving


class Server:
    """`segue serve`, with a token of each scope and a second for `run`."""

    def __init__(self, segue):
        self.segue, self.process, self.url = segue, None, ":0"
        self.tokens = {
            name: segue.json("token", "create", name, "--scope", scope)["token"]
            for name, scope in SCOPES.items()
        }
        self.http = httpx2.Client(timeout=60)

    def start(self, *arguments):
        """On the port that it had before, if any."""
        self.process = self.segue.start("serve", *arguments, "--port", self.url.rpartition(":")[2])
        line = self.process.stderr.readline()
        found = re.search(r"at (http\S+)", line)
        assert found, line + self.process.stderr.read()
        self.url = found[1]

    def close(self):
        if self.process:
            self.process.kill()
            said, self.process = self.process.communicate()[1], None
            assert "Traceback" not in said, said

    def headers(self, token):
        return {"Authorization": f"Bearer {self.tokens.get(token, token)}"} if token else {}

    def __call__(self, token, method, path, body=None, headers=None, **more):
        return self.http.request(
            method, self.url + path, json=body, headers=self.headers(token) | (headers or {}), **more
        )

    def stream(self, token, path, headers=None):
        return self.http.stream("GET", self.url + path, headers=self.headers(token) | (headers or {}))

    def client(self, base, token="run"):
        """The command elsewhere: with a state directory of its own, and no model's key."""
        away = Segue(base, base)
        away.env = {name: away.env[name] for name in ("PATH", "HOME", "LANG", "SEGUE_HOME")}
        away.env |= {"SEGUE_URL": self.url, "SEGUE_TOKEN": self.tokens[token]}
        return away


@pytest.fixture
def server(own_segue):
    with closing(Server(own_segue)) as made, made.http:
        yield made


@pytest.fixture
def serve(local, tmp_path, monkeypatch):
    """Starts a server in this process, with one agent that has a shell and a helper."""
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:

        def start(script=lambda request: "Fine.", **options):
            model = stack.enter_context(FakeModel(script))
            file = agent_file(
                tmp_path, model, toolsets=[{"type": "shell"}], sub_agents=["helper"], agents={"helper": {}}
            )
            return stack.enter_context(serving(local, {"agent": load_team(file, env=local.env)}, **options))

        yield start
