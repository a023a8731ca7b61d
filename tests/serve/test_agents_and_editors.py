import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import acp
import pytest
from acp import schema
from mcp import Client, StdioServerParameters

from tests.fake_model import FakeModel, refuse, say, spend_limit, use
from tests.harness import COMMAND, agent_file
from tests.tools.test_mcp import SCRIPT
from tests.transcripts import real_agents

TOOLS = [{"type": "shell"}, {"type": "filesystem"}]


class Editor:
    def __init__(self):
        self.updates, self.asked = [], []

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append(tool_call)
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id="once")
        )

    def of(self, kind):
        return [each for each in self.updates if each.session_update == kind]

    @property
    def said(self):
        return "".join(each.content.text for each in self.of("agent_message_chunk"))


@pytest.mark.long
def test_an_editor_approves_cancels_and_loads_the_session_again(segue, tmp_path):
    script = [use("write_file", path="new.txt", content="Text\n"), "Written.", say("Never.").after(600)]
    first, second = Editor(), Editor()

    async def work(file):
        async with acp.spawn_agent_process(first, COMMAND, "acp", str(file), env=segue.env) as (agent, _):
            await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
            session = (await agent.new_session(cwd=str(tmp_path), mcp_servers=[])).session_id

            def prompt(text):
                return agent.prompt(session_id=session, prompt=[schema.TextContentBlock(text=text)])

            assert (await prompt("Write it")).stop_reason == "end_turn"
            await prompt("/cost")
            slow = asyncio.ensure_future(prompt("Go on"))
            while model.count < 3:
                await asyncio.sleep(0.05)
            await agent.cancel(session_id=session)
            assert (await slow).stop_reason == "cancelled"
        async with acp.spawn_agent_process(second, *segue.command(), "acp", str(file), env=segue.env) as (
            agent,
            _,
        ):
            await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
            await agent.load_session(cwd=str(tmp_path), session_id=session, mcp_servers=[])

    segue.prepare()
    with FakeModel(script) as model:
        asyncio.run(asyncio.wait_for(work(agent_file(tmp_path, model, toolsets=TOOLS)), 90))
    assert first.asked[0].content[0].new_text == (tmp_path / "new.txt").read_text() == "Text\n"
    assert first.said.startswith("Written.") and "This session: $" in first.said
    assert first.of("usage_update")[-1].size == 200_000
    assert "compact" in [each.name for each in first.of("available_commands_update")[0].available_commands]
    assert second.said == "Written." and second.of("user_message_chunk")[0].content.text == "Write it"


def converse(segue, folder, script, prompts, kind=Editor, **agent_keys):
    """Returns the editor, the model and each prompt's stop reason."""
    editor = kind()

    async def work(file):
        async with acp.spawn_agent_process(editor, *segue.command(), "acp", str(file), env=segue.env) as (
            agent,
            _,
        ):
            await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
            session = (await agent.new_session(cwd=str(folder), mcp_servers=[])).session_id
            return [(await agent.prompt(session_id=session, prompt=[it])).stop_reason for it in prompts]

    segue.prepare()
    with FakeModel(script) as model:
        stops = asyncio.run(asyncio.wait_for(work(agent_file(folder, model, **agent_keys)), 90))
    return editor, model, stops


def test_an_editor_is_told_why_a_turn_stopped(segue, tmp_path):
    looks = [use("list_directory", path="."), use("list_directory", path="./")]
    script = [say("Half a").stopped("length"), "Whole.", refuse(), *looks]
    prompts = [schema.TextContentBlock(text=it) for it in "abcd"]
    editor, _, stops = converse(segue, tmp_path, script, prompts, toolsets=TOOLS, max_iterations=2)
    assert stops == ["max_tokens", "end_turn", "refusal", "max_turn_requests"]
    assert "This could enable harm" in editor.said


def test_a_selection_reaches_the_model_with_its_lines(segue, tmp_path):
    selected = schema.TextResourceContents(uri="file:///a%20b/big.py#L120:121", text="x = 1\ny = 2")
    prompts = [
        schema.EmbeddedResourceContentBlock(resource=selected),
        schema.ResourceContentBlock(name="f", uri="file:///a%23b.py?symbol=f#L7"),
    ]
    _, model, _ = converse(segue, tmp_path, ["One.", "Two."], prompts)
    sent = model.requests[-1].body.decode()
    assert '<attached file=\\"/a b/big.py#L120-121\\">' in sent and "/a#b.py#L7" in sent


@pytest.mark.parametrize("allowed", [[], ["write_file"]])
def test_an_editor_is_shown_the_text_that_an_overwrite_replaces(segue, tmp_path, allowed):
    (tmp_path / "old.txt").write_text("Before\n")
    script = [*(use("write_file", path=it, content="After\n") for it in ("old.txt", "new.txt")), "Done."]
    prompts = [schema.TextContentBlock(text="Write")]
    editor, _, _ = converse(
        segue, tmp_path, script, prompts, toolsets=TOOLS, top={"permissions": {"allow": allowed}}
    )

    def diffs(calls):
        parts = [part for call in calls for part in call.content or () if part.type == "diff"]
        return [(Path(it.path).name, it.old_text, it.new_text) for it in parts]

    expected = [("old.txt", "Before\n", "After\n"), ("new.txt", None, "After\n")]
    assert diffs(editor.of("tool_call") + editor.of("tool_call_update")) == expected
    assert diffs(editor.asked) == ([] if allowed else expected)


def test_the_documented_setting_has_the_type_that_zed_requires():
    page = (Path(__file__).parents[2] / "docs/serving.md").read_text()
    setting = json.loads(re.search(r'^\{"agent_servers".*', page, re.MULTILINE)[0])
    assert setting["agent_servers"]["Segue"]["type"] == "custom"


def test_an_editor_sees_the_turn_that_it_resumes(segue, tmp_path):
    prompts = [schema.TextContentBlock(text=it) for it in ("Hello", "/resume")]
    editor, _, _ = converse(segue, tmp_path, [spend_limit(), "Paid."], prompts)
    assert editor.said.endswith("Paid.")


@pytest.mark.long
def test_an_mcp_client_hands_work_over_and_cannot_approve(segue, tmp_path):
    script = [say("The heron is in the attic.").after(2), use("shell", cmd="touch made")]

    async def work(file):
        server = StdioServerParameters(command=COMMAND, args=["mcp", str(file)], env=segue.env, cwd=tmp_path)
        async with Client(server) as client:

            async def call(name, **arguments):
                return (await client.call_tool(name, arguments, progress_callback=note)).structured_content

            async def note(*progress):
                told.append(progress)

            names = {tool.name for tool in (await client.list_tools()).tools}
            assert names == {"start", "send", "wait", "interrupt", "compact", "search"}
            began = await call("start", prompt="Where?", seconds=0)
            assert began["status"] == "running"
            session = began["session"]
            assert (await call("wait", session=session))["reply"] == "The heron is in the attic."
            assert (await call("search", text="heron", session=session))["result"][0]["session"] == session
            assert (await call("send", session=session, text="Go"))["status"] == "waiting"
            assert (await client.call_tool("wait", {"session": "nobody"})).is_error

    told = []
    segue.prepare()
    with FakeModel(script) as model:
        asyncio.run(asyncio.wait_for(work(agent_file(tmp_path, model, toolsets=TOOLS)), 90))
    assert told and not (tmp_path / "made").exists()


def run_real(arguments, cwd, env):
    done = subprocess.run(arguments, cwd=cwd, env=env, input="", capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@real_agents.needs_agents
def test_acpx(segue, tmp_path):
    segue.prepare()
    with FakeModel([use("shell", cmd="touch made"), "Made it."]) as model:
        file = agent_file(tmp_path, model, toolsets=TOOLS)
        env = segue.env | real_agents.environment(tmp_path / "home", model.url)
        arguments = [
            real_agents.program("acpx"),
            "--agent",
            f"{COMMAND} acp {file}",
            "--approve-all",
            "exec",
            "Go",
        ]
        assert "Made it." in run_real(arguments, tmp_path, env)
    assert (tmp_path / "made").exists()


@real_agents.needs_agents
def test_claude_code_hands_work_over(segue, tmp_path):
    def claude(request):
        if b"In the attic" in request.body:
            return "Segue says: the attic."
        return use("mcp__segue__start", prompt="Where?") if b"mcp__segue__start" in request.body else "Hm."

    segue.prepare()
    with FakeModel(["In the attic."]) as ours, FakeModel(claude, strict=False) as theirs:
        server = {"command": COMMAND, "args": ["mcp", str(agent_file(tmp_path, ours))], "env": segue.env}
        config = json.dumps({"mcpServers": {"segue": server}})
        arguments = ["--print", "Ask Segue", "--mcp-config", config, "--allowedTools", "mcp__segue__start"]
        env = real_agents.environment(tmp_path / "home", theirs.url)
        assert "the attic" in run_real([real_agents.program("claude"), *arguments], tmp_path, env)
    assert ours.requests[0].last_text == "Where?"


def test_an_editor_is_asked_again_with_a_message_that_came_meanwhile(segue, tmp_path):
    class Overtaken(Editor):
        async def request_permission(self, session_id, tool_call, options, **_):
            if not self.asked:
                await asyncio.to_thread(segue, "send", session_id, "Keep it short", "--detach")
            assert not (tmp_path / "new.txt").exists()
            return await super().request_permission(session_id, tool_call, options)

    script = [use("write_file", path="new.txt", content="Text\n"), "Written."]
    prompts = [schema.TextContentBlock(text="Write it")]
    editor, _, _ = converse(segue, tmp_path, script, prompts, Overtaken, toolsets=TOOLS)
    first, second = editor.asked
    assert "Keep it short" in second.content[0].content.text and second.tool_call_id == first.tool_call_id
    assert (tmp_path / "new.txt").exists()


@pytest.mark.long
def test_each_session_keeps_the_variables_of_its_own_mcp_servers(own_segue, tmp_path):
    def server(name, place):
        values = {"PLACE": place, "API_TOKEN": f"{place}-7f3a9c1e5b2d8046"}
        env = [schema.EnvVariable(name=key, value=value) for key, value in values.items()]
        return schema.McpServerStdio(name=name, command=sys.executable, args=[SCRIPT, "0"], env=env)

    def answer(request):
        if request.last_text == "Look":
            return use("shop_env", name="PLACE") + use("shop_env", name="API_TOKEN")
        return "Seen."

    async def work(file, sessions):
        command = *own_segue.command(), "acp", str(file)
        async with acp.spawn_agent_process(Editor(), *command, env=own_segue.env) as (agent, _):
            await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
            for place in ("north", "south"):
                servers = [server("shop", place)]
                if place in sessions:  # The editor has gained a server since.
                    servers.insert(0, server("other", "west"))
                    await agent.load_session(
                        cwd=str(tmp_path), session_id=sessions[place], mcp_servers=servers
                    )
                else:
                    sessions[place] = (
                        await agent.new_session(cwd=str(tmp_path), mcp_servers=servers)
                    ).session_id
            for place, session in sessions.items():
                await agent.prompt(session_id=session, prompt=[schema.TextContentBlock(text="Look")])
                assert model.requests[-1].results[0].text.startswith(f"{place} in ")
        return sessions

    with FakeModel(answer) as model:
        file = agent_file(tmp_path, model)
        sessions = asyncio.run(asyncio.wait_for(work(file, {}), 90))
        own_segue("down")
        asyncio.run(asyncio.wait_for(work(file, sessions), 90))
    assert not any("7f3a9c1e5b2d8046" in request.text for request in model.requests)
