import asyncio
import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.model.errors import SegueError
from orchestrator.tools import mcp_connection
from tests.tools.bench import call, eventually, gone, pid_in

SCRIPT = str(Path(__file__).with_name("scripted_server.py"))


def server(extra=0, **settings):
    return {"type": "mcp", "command": [sys.executable, "-I", "-S", SCRIPT, str(extra)], **settings}


def test_every_page_of_tools_is_offered_under_a_name_that_models_accept(bench):
    tools = bench(server(9))
    offer = tools.open()
    names = [tool.name for tool in offer.tools]
    assert (len(names), offer.instructions, offer.warnings) == (20, "Mind the server.", ())
    assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in names)
    assert tools.text(names[10], x=1) == 'a.b/c {"x": 1}'


def test_results_errors_and_images_come_through_without_open(bench):
    tools = bench(server())
    assert tools.text("echo", word="héllo") == 'echo {"word": "h\\u00e9llo"}'
    assert tools.error("fail") == "No such record."
    assert "Bad year" in tools.error("refuse")
    picture = tools.run("picture")
    assert [kind for kind, _ in picture.images] == ["image/png"]
    assert picture.text.count("Left out") == 2


def test_a_server_runs_in_the_working_directory_with_its_variables(bench, cwd):
    tools = bench(server(env={"MODE": "${env.CHOSEN}"}), env={"CHOSEN": "fast"})
    assert tools.text("env", name="MODE") == f"fast in {cwd}"


def test_a_filter_holds_for_the_offer_and_for_calls(bench):
    tools = bench(server(name="db", tools=["echo", "db_pid", "ehco"]))
    assert "There is no tool" in tools.error("db_die")
    assert tools.names() == ["db_echo", "db_pid"]
    assert tools.open().warnings == ("The db toolset has no tool named ehco.",)


def test_a_servers_claim_to_be_read_only_earns_no_approval(bench):
    tools = bench(server())
    assert tools.decision("echo") == "ask"
    assert tools.box.parallel(call("echo"))
    assert not tools.box.repeatable(call("echo"))


@pytest.mark.parametrize("pattern", ["echo", "db_echo", "mcp:db:*"])
def test_rules_know_a_tool_by_each_of_its_names(bench, pattern):
    assert bench(server(name="db"), rules=[{"deny": [pattern]}], yolo=True).decision("db_echo") == "deny"
    assert bench(server(name="db"), rules=[{"allow": [pattern]}]).decision("db_echo") == "allow"


def test_a_server_takes_neither_the_name_nor_the_permission_of_a_built_in_tool(bench, cwd):
    (cwd / "a").write_text("mine")
    tools = bench(server(), server(name="db"), "filesystem", rules=[{"allow": ["read_file"]}])
    assert "read_file" in tools.open().warnings[0]
    assert tools.text("read_file", path="a") == "mine"
    assert tools.decision("db_read_file", path="a") == "ask"


def test_a_death_is_a_tool_error_and_the_next_call_starts_the_server_again(bench):
    tools = bench(server())
    first = tools.text("pid")
    assert "out of cheese" in tools.error("die")
    assert tools.text("pid") != first


def test_a_long_result_is_cut_and_an_overlong_one_is_never_held(bench):
    tools = bench(server())
    for _ in range(2):
        assert "[1,000,000 bytes of output left out]" in tools.text("echo", size=11_000_000)
    assert "limit of 20,000,000 bytes" in tools.error("echo", size=21_000_000)
    assert tools.text("echo", size=2) == "xx"


@pytest.mark.slow
def test_an_unanswered_call_keeps_the_server_and_a_frozen_server_is_replaced(bench, monkeypatch):
    monkeypatch.setattr(mcp_connection, "CALL_SECONDS", 0.5)
    tools = bench(server())
    first = tools.text("pid")
    assert "no answer in 0.5 s" in tools.error("ignore")
    assert tools.text("pid") == first
    assert "no answer" in tools.error("freeze")
    eventually(lambda: gone(int(first)))
    assert tools.text("pid") != first


def test_cancelling_one_call_leaves_the_others_their_server(bench):
    tools = bench(server())
    first = tools.text("pid")

    async def both():
        waiting = asyncio.create_task(tools.box.run(call("ignore")))
        other = await tools.box.run(call("pid"))
        waiting.cancel()
        await asyncio.wait([waiting])
        return waiting.cancelled(), other.text

    assert tools.wait(both()) == (True, first)
    assert tools.text("pid") == first


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"command": ["segue-no-such-program"]}, "is not on PATH"),
        ({"command": ["./server"]}, "./server: No such file"),
        ({"command": ["sh", "-c", "echo no licence >&2; exit 3"]}, "no licence"),
        ({"command": ["sh", "-c", "cat >/dev/null"], "timeout": 0.2}, "no answer in 0.2 s"),
        ({"command": ["cat"], "env": {"A": "${env.UNSET}"}}, "UNSET, which is not set"),
    ],
)
def test_a_server_that_cannot_start_is_a_warning_and_the_other_tools_work(bench, settings, cause):
    tools = bench({"type": "mcp", **settings}, "think")
    offer = tools.open()
    assert [tool.name for tool in offer.tools] == ["think"]
    assert cause in offer.warnings[0]
    verdict = tools.screen("echo")
    assert (verdict.decision, cause in verdict.reason) == ("deny", True)
    assert tools.decision("transfer_task") == "allow"


def test_an_error_never_quotes_a_secret(bench):
    noisy = {"type": "mcp", "command": ["sh", "-c", "printenv TOKEN >&2"], "env": {"TOKEN": "${env.SECRET}"}}
    (warning,) = bench(noisy, env={"SECRET": "dummy-secret"}).open().warnings
    assert "dummy-secret" not in warning
    assert "${env.SECRET}" in warning


@pytest.mark.parametrize("transport", ["streamable", "sse"])
def test_a_remote_server_that_is_down_is_a_warning(bench, transport):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/mcp"
        (warning,) = bench({"type": "mcp", "url": url, "transport": transport}).open().warnings
    assert "could not start" in warning


def test_closing_ends_the_server(bench):
    tools = bench(server())
    pid = int(tools.text("pid"))
    assert not tools.box.live
    tools.close()
    eventually(lambda: gone(pid))


HOLDER = """
import asyncio, json, pathlib, sys
from tests.tools.bench import Bench
with asyncio.Runner() as runner:
    folder = pathlib.Path(sys.argv[1])
    Bench(runner, [], folder, folder, [json.loads(sys.argv[2])]).run("freeze")
"""


def test_no_server_outlives_a_killed_session(cwd):
    argv = [sys.executable, "-c", HOLDER, cwd, json.dumps(server())]
    with subprocess.Popen(argv, cwd=Path(__file__).parents[2]) as holder:
        try:
            pid = eventually(lambda: pid_in(cwd / "frozen"))
            assert not gone(pid)
        finally:
            holder.kill()
    eventually(lambda: gone(pid))


def size(offer):
    return len(offer.instructions) + sum(len(tool.model_dump_json()) for tool in offer.tools)


def test_three_hundred_deferred_tools_cost_under_a_tenth_and_can_be_found_and_added(bench):
    eager, tools = bench(server(289)).open(), bench(server(289, defer=True))
    assert len(eager.tools) == 300
    assert tools.text("search_tool", query="Region217 report").startswith("report_217: ")
    assert tools.names() == ["search_tool", "add_tool"]
    assert size(tools.open()) <= size(eager) / 10
    assert tools.run("add_tool", name="report_217").add_tools == ("report_217",)
    assert tools.names("report_217") == ["report_217", "search_tool", "add_tool"]
    assert tools.text("report_217", year=1) == 'report_217 {"year": 1}'


def test_changed_tools_are_taken_up_and_an_awkward_one_never_stops_the_others(bench):
    by_id = {"properties": {"$id": {"type": "integer"}}, "required": ["$id"]}
    schemas = {
        "lookup": {"type": "object", "anyOf": [by_id, {"properties": {"name": {"type": "string"}}}]},
        "untyped": {"oneOf": [by_id]},
        "broken": {"type": "object", "properties": {"a": {"type": "nonsense"}}},
        "listy": {"type": "array"},
    }
    tools = bench(server())
    tools.open()
    assert not tools.box.changed
    tools.text("echo", tools=[{"name": name, "inputSchema": schema} for name, schema in schemas.items()])
    assert tools.box.changed
    offer = tools.open()
    assert [tool.name for tool in offer.tools] == ["echo", "lookup", "untyped"]
    assert [warning.split()[2] for warning in offer.warnings] == ["broken", "listy"]
    assert not tools.box.changed
    assert tools.text("lookup", _id="7") == 'lookup {"$id": 7}'
    assert "There is no tool" in tools.error("pid")


@pytest.mark.parametrize(
    ("texts", "structured", "shown"),
    [
        (["Found 1."], {"ids": [7]}, 'Found 1.\n{"ids": [7]}'),
        (['{ "ids": [7] }'], {"ids": [7]}, '{ "ids": [7] }'),
        (["7", "8"], {"result": [7, 8]}, "7\n8"),
        (["a file"], {"content": "a file"}, "a file"),
        ([], {"result": []}, '{"result": []}'),
    ],
)
def test_structured_content_is_shown_unless_the_text_repeats_it(bench, texts, structured, shown):
    result = {"content": [{"type": "text", "text": text} for text in texts], "structuredContent": structured}
    assert bench(server()).text("echo", result=result) == shown


def test_paths_of_a_server_may_hold_a_tilde_or_a_variable(bench, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "python").symlink_to(sys.executable)
    command = ["~/python", "-I", "-S", "${SCRIPT}", "0"]
    settings = server(working_dir="~/${SUB}", env={"DB": "~/a.db"}) | {"command": command}
    tools = bench(settings, env={"SUB": "sub", "SCRIPT": SCRIPT})
    assert tools.text("env", name="DB") == f"{tmp_path}/a.db in {tmp_path}/sub"


def test_readonly_keeps_the_tools_that_a_server_marks_so(bench):
    assert bench(server(readonly=True)).names() == ["echo"]


def test_a_lifecycle_can_make_a_server_required_and_limit_its_restarts(bench, cwd):
    server = {"type": "mcp", "command": ["sh", "-c", "echo >>starts"]}
    with pytest.raises(SegueError, match="must not work without"):
        bench(server | {"lifecycle": {"required": True}}).open()
    tools = bench(server | {"lifecycle": {"max_restarts": 1}})
    warnings = [tools.open().warnings[0] for _ in range(3)]
    assert "for good" in warnings[2] and len((cwd / "starts").read_text()) == 1 + 2
