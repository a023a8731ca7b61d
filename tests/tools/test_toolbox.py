import json

import jsonschema
import pytest

from orchestrator.model.items import Call
from tests.tools.bench import call

BUILT_IN = ("filesystem", "shell", "think", "todo", "memory", "fetch")


def test_the_offer_is_valid_and_the_same_every_time(bench):
    offer = bench(*BUILT_IN).open()
    assert offer == bench(*BUILT_IN).open()
    assert (len(offer.tools), offer.warnings) == (27, ())
    for tool in offer.tools:
        jsonschema.Draft202012Validator.check_schema(json.loads(tool.parameters_json))


def test_a_filtered_tool_is_neither_offered_nor_run(bench, cwd):
    tools = bench({"type": "filesystem", "tools": ["read_file"]}, yolo=True)
    assert tools.names() == ["read_file"]
    assert "There is no tool" in tools.error("write_file", path="a", content="")
    assert not (cwd / "a").exists()


def test_an_instruction_replaces_or_extends_the_built_in_one(bench):
    original = bench("think").open().instructions
    assert bench({"type": "think", "instruction": "Be brief."}).open().instructions == "Be brief."
    extended = {"type": "think", "instruction": "{ORIGINAL_INSTRUCTIONS} Ask ${env.WHO} about $HOME."}
    assert bench(extended, env={"WHO": "ops"}).open().instructions == f"{original} Ask ops about $HOME."


def test_a_description_is_offered_and_kept_from_the_tool_unless_it_has_its_own(bench):
    tools = bench("shell", "todo", add_description_parameter=True)
    assert "description" in json.loads(tools.open().tools[0].parameters_json)["properties"]
    assert tools.decision("shell", cmd="echo hi", description="Greet") == "ask"
    assert tools.text("shell", cmd="echo hi", description="Greet").startswith("hi")
    assert tools.text("create_todo", description="Greet").endswith("Greet")


def test_some_tools_of_a_toolset_can_be_deferred(bench):
    tools = bench({"type": "filesystem", "tools": ["read_file", "write_file"], "defer": ["write_file"]})
    assert tools.names() == ["read_file", "search_tool", "add_tool"]
    assert tools.text("search_tool", query="file").startswith("write_file: ")
    assert "write_file" in tools.error("add_tool", name="writefile")
    assert tools.run("add_tool", name="edit_file").add_tools == ()
    assert "write_file" in tools.names("write_file")
    assert tools.decision("write_file", path="a", content="") == "ask"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ('{"cmd": "touch ran', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('["touch ran"]', "one JSON object"),
        ('{"command": "touch ran"}', "`cmd` is missing"),
        ('{"cmd": ["touch ran"]}', "not of type 'string'"),
        ('{"cmd": "touch ran", "timeout": -1}', "`timeout`: -1 is less than the minimum of 0"),
        ('{"cmd": "touch ran", "timeout": NaN}', "not valid JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_arguments_are_a_tool_error_that_troubles_no_user(bench, cwd, arguments, cause):
    tools, bad = bench("shell"), Call(id="1", name="shell", arguments=arguments)
    assert tools.wait(tools.box.screen(bad)).decision == "allow"
    output = tools.wait(tools.box.run(bad))
    assert (output.error, cause in output.text) == (True, True)
    assert not (cwd / "ran").exists()


def test_only_calls_without_lasting_effects_are_repeated_or_run_together(bench):
    box = bench(*BUILT_IN).box
    assert box.repeatable(call("read_file"))
    assert box.parallel(call("read_file"))
    for name in ("shell", "run_background_job", "write_file", "edit_file", "unknown"):
        assert (box.repeatable(call(name)), box.parallel(call(name))) == (False, False)


def test_readonly_leaves_no_tool_that_changes_anything(bench, cwd):
    tools = bench(
        *({"type": kind, "readonly": True} for kind in ("filesystem", "shell", "memory")), yolo=True
    )
    assert tools.names() == [
        *("read_file", "read_multiple_files", "list_directory", "directory_tree", "find_files"),
        *("search_files_content", "list_background_jobs", "view_background_job"),
        *("get_memories", "search_memories"),
    ]
    assert "There is no tool" in tools.error("shell", cmd="touch a")


def test_values_that_arrive_as_json_in_a_string_are_read_before_the_rules_see_them(bench, cwd):
    (cwd / "a").write_text("one\n[2]\n")
    tools, change = bench("filesystem", rules=[{"deny": ["read_file:path=.env"]}]), {"oldText": "one"}
    tools.text("edit_file", path="a", edits=json.dumps([change | {"newText": "1"}]))
    tools.text("edit_file", path="a", edits=['{"oldText": "[2]", "newText": "2\n3", "replace_all": "true"}'])
    assert tools.text("read_file", path="a", line="2", limit="2") == "2\n3"
    assert tools.decision("read_multiple_files", paths='[".env"]') == "deny"
    assert "not of type 'array'" in tools.error("edit_file", path="a", edits="[{")
    twice = Call(id="1", name="read_file", arguments=json.dumps('{"path": "a"}'))
    assert tools.wait(tools.box.run(twice)).text == "1\n2\n3\n"
