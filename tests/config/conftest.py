from textwrap import dedent

import pytest

from orchestrator.agent_file.load import load_agent_file
from orchestrator.model.errors import BadInput


@pytest.fixture
def write(tmp_path):
    def write(text):
        path = tmp_path / "agent.yaml"
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode())
        return path

    return write


@pytest.fixture
def check(write):
    return lambda text: load_agent_file(write(text))


@pytest.fixture
def refusal(check, tmp_path):
    """The message with which a file is refused, without the directory."""

    def refusal(text):
        with pytest.raises(BadInput) as caught:
            check(text)
        return str(caught.value).replace(f"{tmp_path}/", "")

    return refusal


@pytest.fixture
def solo():
    """A file with one agent, given further keys of the agent in flow style and further top-level lines."""
    return lambda keys="", top="", model="openai/gpt-5": (
        f"agents:\n  root: {{model: {model}, {keys}}}\n{top}\n"
    )
