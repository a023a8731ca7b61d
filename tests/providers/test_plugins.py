import sys
from textwrap import dedent

import pytest

from orchestrator.agent_file.load import load_team
from orchestrator.config.services import installed
from orchestrator.model.errors import BadInput
from tests.providers.scenes import ask, user

PACKAGE = """
from orchestrator.config.services import Service
from orchestrator.model.answers import ModelResponse
from orchestrator.model.items import ModelFacts, Reply, Text

class Echo:
    async def describe(self, model, key):
        return ModelFacts(model=model, max_tokens=100)

    def encoder(self, prompt, image):
        return self

    def encode(self, view):
        return view[-1].item.text.encode()

    async def call(self, model, body, key, on_delta):
        assert body != b"crash", key
        return ModelResponse(reply=Reply(blocks=(Text(text=body.decode().upper()),)), stop="end")

echo = Service(provider=Echo(), token_key="ECHO_KEY")
gateway = Service("chat", "https://gateway.test/v1", "GATEWAY_KEY")
helper = Service("acp", command=("helper", "--acp"))
"""


@pytest.fixture
def named(tmp_path, monkeypatch):
    """Installs a package as pip would, and gives the model that an agent file's reference names."""
    (tmp_path / "echo_plugin.py").write_text(dedent(PACKAGE))
    (info := tmp_path / "echo_plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: echo-plugin\nVersion: 1\n")
    lines = [f"{name} = echo_plugin:{name}" for name in ("echo", "gateway", "helper", "absent")]
    (info / "entry_points.txt").write_text("\n".join(["[segue.providers]", *lines]))
    monkeypatch.syspath_prepend(tmp_path)
    installed.cache_clear()

    def named(reference):
        (path := tmp_path / "agent.yaml").write_text(f"agents: {{root: {{model: {reference}}}}}")
        return load_team(path, env={}).agents["root"].choices[0].model

    yield named
    installed.cache_clear()
    sys.modules.pop("echo_plugin", None)


def test_a_package_adds_a_provider_that_agent_files_name(named):
    model = named("echo/loud")
    assert (model.token_key, model.external) == ("ECHO_KEY", False)
    assert ask(model, user("hello")).reply.text == "HELLO"


def test_a_package_adds_a_compatible_server_or_an_external_agent_as_data(named):
    assert (named("gateway/x").api, named("gateway/x").base_url) == ("chat", "https://gateway.test/v1")
    assert named("helper").external and named("helper").command == ("helper", "--acp")


def test_a_fault_in_a_provider_fails_the_request_and_hides_the_key(named):
    failure = ask(named("echo/loud"), user("crash"))
    assert (failure.kind, failure.message) == ("invalid", "AssertionError: [key]")


def test_a_broken_package_is_named(named):
    with pytest.raises(BadInput, match=r"absent could not be loaded.*echo_plugin:absent"):
        named("absent/x")
