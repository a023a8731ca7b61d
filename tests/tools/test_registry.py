import pytest

from orchestrator.agent_file.load import load_agent_file
from orchestrator.model.errors import BadInput
from orchestrator.tools.registry import toolset_type
from tests.tools.bench import call

PLUGIN = """
import json
from orchestrator.model.tools import Kit, Output, Tool

def read(keys, source):
    return {"options_json": json.dumps({"word": keys["word"].required("a greeting")})}

def kit(toolset, site):
    async def greet(arguments):
        return Output(f"{json.loads(toolset.options_json)['word']}, {arguments['who']}")

    parameters = {"type": "object", "properties": {"who": {"type": "string"}}}
    return Kit((Tool("greet", "Greet someone.", parameters, greet, writes=False),))
"""


@pytest.fixture
def checked(tmp_path, monkeypatch):
    """Checks an agent file, with a package installed that adds the types `greeter` and `broken`."""
    (info := tmp_path / "greeter-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: greeter\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[segue.toolsets]\ngreeter = greeter\nbroken = not_there\n")
    (tmp_path / "greeter.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)

    def check(toolset, top=""):
        (file := tmp_path / "a.yaml").write_text(
            f"agents: {{root: {{model: openai/gpt-5, toolsets: [{toolset}]}}}}\n{top}"
        )
        return load_agent_file(file)

    yield check
    toolset_type.cache_clear()


def test_another_package_adds_a_type_that_agent_files_name(checked, bench):
    result = checked("{type: greeter, word: Hello}", "permissions: {deny: ['greet:who=Eve']}")
    assert result.warnings == ()
    toolset = result.team.agents["root"].toolsets[0].model_dump()
    tools = bench(toolset, rules=[result.team.permissions.model_dump()])
    assert tools.text("greet", who="Ada") == "Hello, Ada"
    assert tools.decision("greet", who="Eve") == "deny"


@pytest.mark.parametrize(
    ("toolset", "cause"),
    [
        ("{type: greeter, word: Hi, wrod: x}", "Did you mean `word`"),
        ("{type: greter}", "Did you mean `greeter`"),
        ("{type: broken}", r"a.yaml:1.*cannot be loaded.*not_there"),
    ],
)
def test_its_mistakes_are_reported_like_any_other(checked, toolset, cause):
    with pytest.raises(BadInput, match=cause):
        checked(toolset)


def test_each_call_says_whether_it_may_write_files_and_which(bench, cwd):
    tools = bench("filesystem", "shell", "think", "todo", "memory", "fetch")
    assert {name for name in tools.names() if tools.box.writes(call(name))} == {
        "wait_background_job",
        *("write_file", "edit_file", "create_directory", "remove_directory"),
        *("shell", "run_background_job", "stop_background_job"),
    }
    assert tools.box.targets(call("write_file", path="a", content="")) == [cwd / "a"]
    assert tools.box.targets(call("write_file")) == []
