import re
import subprocess

import psutil
import pytest
import yaml

from tests.fake_model import FakeModel, say, spend_limit, think, use
from tests.harness import KEY, KEY_NAME, agent_file, eventually, model_entry
from tests.terminal import CTRL_C, CTRL_D, CTRL_G, CTRL_R, ENTER, UP, Terminal, pasted

TOOLS = [{"type": "shell"}, {"type": "filesystem"}, {"type": "todo"}]
BUGGY = "def add(a, b):\n    return a - b\n"
FIX = use("edit_file", path="calc.py", edits=[{"oldText": "a - b", "newText": "a + b"}])
SLOW_TESTS = use("shell", cmd="echo collected $((1 + 2)) tests; sleep 600")


def test_with_no_prompt_on_a_terminal_it_is_a_chat(segue, tmp_path):
    keys = {"welcome_message": "Welcome aboard.", "commands": {"tidy": "Tidy up $1 now.", "help": "Explain."}}
    with (
        FakeModel([use("shell", cmd="touch made"), "Made it.", "Fine.", "Gladly."]) as model,
        Terminal(segue, "run", agent_file(tmp_path, model, toolsets=TOOLS, **keys)) as terminal,
    ):
        terminal.send("Make a file.")
        terminal.see("Allow?")
        terminal.type("y\n")
        terminal.see("Made it.")
        for typed, shown in [
            ("/context", "tool definitions"),
            ("/tidy attic", "Fine."),
            ("/help", "Gladly."),
        ]:
            terminal.send(typed)
            terminal.see(shown)
        terminal.send("/exit")
        assert terminal.exit_code() == 0
    assert "Welcome aboard." in terminal.text and (tmp_path / "made").exists()
    assert [request.last_text for request in model.requests[2:]] == ["Tidy up attic now.", "Explain."]


@pytest.mark.long
@pytest.mark.parametrize("size", [(80, 24), (200, 50)])
def test_a_whole_bug_fix(segue, tmp_path, size):
    (code := tmp_path / "calc.py").write_text(BUGGY)
    (tmp_path / "failure.log").write_text("".join(f"line {n}: expected 5, got -1\n" for n in range(1500)))
    todos = use("create_todos", descriptions=["Mend add", "Run the tests"])
    steps = [
        think("The sign looks wrong.") + use("read_file", path="calc.py") + use("list_directory", path="."),
        todos,
        FIX,
        SLOW_TESTS,
    ]

    def script(request):
        if not request.json.get("tools"):
            return "The user wants add mended."
        return steps.pop(0) if steps else f"You said: {request.last_text[-20:]}"

    with FakeModel(script) as model:
        with Terminal(segue, "run", agent_file(tmp_path, model, toolsets=TOOLS), size=size) as terminal:
            terminal.ready()
            terminal.type("Mend what @fail")
            terminal.see("failure.log")
            terminal.picture("chat-1-attach")
            terminal.type("\t shows" + ENTER)
            terminal.see("Allow?")
            terminal.picture("chat-2-approve")
            for shown in ("attached failure.log", "read_file calc.py: ", "☐ Mend add", "+    return a + b"):
                assert shown in terminal.text
            terminal.type("y\n")
            terminal.see("Allow?", 2)
            terminal.type("y\n")
            terminal.see("│ collected 3 tests")
            terminal.type("Never mind this" + ENTER)
            terminal.see("queued: Never mind this")
            terminal.picture("chat-3-running")
            terminal.type("/withdraw" + ENTER)
            terminal.see("Withdrawn: Never mind this")
            terminal.type(CTRL_C)
            terminal.send("/diff")
            terminal.see("+++ b/calc.py")
            assert "a + b" in code.read_text()
            terminal.send("/compact")
            terminal.see("Compacted from")
            terminal.picture("chat-4-compacted")
            terminal.send("/rewind")
            terminal.until(lambda: code.read_text() == BUGGY)
            terminal.send("Think again")
            terminal.see("You said:")
            terminal.ready()
            terminal.picture("chat-5-rewound")
            assert "$" in terminal.screen.split("\nready ")[1] and "░" in terminal.screen
            terminal.type(CTRL_D)
            assert terminal.exit_code() == 0
        with Terminal(segue, "chat", "--continue", size=size) as terminal:
            terminal.see("> Think again")
            assert "attached failure.log" not in terminal.text
            terminal.send("And on")
            terminal.see("You said:", 2)
            terminal.picture("chat-6-resumed")
    assert "line 1499: expected 5" in model.requests[0].last_text and not model.refused
    assert not any(b"Never mind" in request.body for request in model.requests)
    assert "collected 3 tests" in segue("show", re.findall(r"Session (\w+):", terminal.text)[0]).stdout


def test_a_paste_is_one_message_and_history_and_the_editor_bring_text_back(segue, tmp_path):
    (editor := tmp_path / "editor").write_text('#!/bin/sh\nprintf " and more" >> "$1"\n')
    editor.chmod(0o755)
    with FakeModel(lambda request: "Noted.") as model:
        file = agent_file(tmp_path, model)
        segue("run", file, "An earlier prompt")
        with Terminal(segue, "run", file, env={"EDITOR": str(editor)}) as terminal:
            keys = [
                pasted("one\r\ntwo\r\n@nofile"),
                "first\\" + ENTER + "second",
                UP,
                CTRL_R + "earlier" + ENTER,
            ]
            for count, typed in enumerate(keys, 1):
                terminal.send(typed)
                terminal.see("Noted.", count)
                terminal.ready()
                for _ in range(4):
                    terminal.read()
            terminal.type("Some" + CTRL_G)
            terminal.see("Some and more")
            terminal.send("")
            terminal.see("Noted.", 5)
    said = [request.last_text for request in model.requests[1:]]
    assert said == [
        "one\ntwo\n@nofile",
        "first\nsecond",
        "first\nsecond",
        "An earlier prompt",
        "Some and more",
    ]


def test_a_misspelt_command_is_not_sent_and_a_models_escapes_stay_text(segue, tmp_path):
    with (
        FakeModel([say("Look \x1b]0;owned\x07 here.").slowly(0.05)]) as model,
        Terminal(segue, "run", agent_file(tmp_path, model)) as terminal,
    ):
        terminal.send("Hello")
        terminal.see("here.")
        terminal.send("/compcat")
        terminal.see("Did you mean /compact?")
    assert model.count == 1 and b"\x1b]0" not in terminal.raw


def test_chat_has_the_commands_of_the_workspace(segue, tmp_path):
    steps = ["The heron is in the attic.", SLOW_TESTS]
    with (
        FakeModel(lambda request: steps.pop(0) if request.json.get("tools") else "A summary.") as model,
        Terminal(segue, "run", agent_file(tmp_path, model, toolsets=TOOLS), "--yolo") as terminal,
    ):
        for typed, shown in [
            ("Where?", "in the attic."),
            ("/find HERON", "assistant: "),
            ("/timeline", "turn_ended"),
            ("/fork", "Forked as session"),
            ("/undo the last edit", "takes no arguments"),
            ("/undo", "/rewind takes back the last turn"),
            ("/compact", "Compacted from"),
            ("/undo", "Restored: "),
            ("/resume", "Nothing here has stopped."),
            ("Test it", "collected 3 tests"),
        ]:
            terminal.send(typed)
            terminal.see(shown)
        terminal.until(lambda: "\nworking " in terminal.screen)
        terminal.type("/rewind" + ENTER)
        terminal.see("press Ctrl-C")
        terminal.type(CTRL_C)
        terminal.send("/ask")
        terminal.see("Tools now need approval.")
        terminal.picture("chat-7-commands")


def test_a_command_that_changes_the_session_is_confirmed_once(segue, tmp_path):
    with FakeModel(lambda request: "Hello there.") as model:
        models = {"main": model_entry(model), "other": model_entry(model, model="second")}
        file = agent_file(
            tmp_path, model, sub_agents=["helper"], agents={"helper": {}}, top={"models": models}
        )
        with Terminal(segue, "run", file, "--yolo", size=(120, 50)) as terminal:
            for typed, shown in [
                ("Hello", "Hello there."),
                ("/model other", "The model is now anthropic/second."),
                ("/ask", "Tools now need approval."),
                ("/spawn helper Search the cellar", "[Report]"),
                ("/model", "/model PROVIDER/NAME switches it."),
            ]:
                terminal.send(typed)
                terminal.see(shown)
    assert terminal.text.count("The model is") == 2  # The switch, and the answer to the bare /model.
    assert terminal.text.count("Started helper") == 1 and "Yolo is off" not in terminal.text


def test_resume_continues_a_paused_turn(segue, tmp_path):
    with (
        FakeModel([spend_limit(), "Paid."]) as model,
        Terminal(segue, "run", agent_file(tmp_path, model)) as terminal,
    ):
        terminal.send("Hello")
        terminal.until(lambda: "\nwaiting " in terminal.screen)
        terminal.type("/resume" + ENTER)
        terminal.see("Paid.")


def test_a_spawned_sub_agent_can_be_told_more_and_its_parent_hears_of_it(segue, tmp_path):
    def script(request):
        if "You are helper" not in request.system:
            return "Parent here."
        if "Also the attic" in request.last_text:
            return "Both searched."
        return use("shell", cmd="echo waiting; until [ -e go ]; do sleep 0.1; done")

    with FakeModel(script) as model:
        file = agent_file(tmp_path, model, sub_agents=["helper"], agents={"helper": {"toolsets": TOOLS}})
        with Terminal(segue, "run", file, "--yolo") as terminal:
            terminal.send("Hello")
            terminal.see("Parent here.")
            terminal.send("/spawn helper Search the cellar")
            terminal.see("[helper-1] → shell")
            terminal.send("/tell helper Also the attic")
            terminal.see("Sent to helper")
            (tmp_path / "go").touch()
            terminal.see("Both searched.")
            terminal.send("And?")
            terminal.see("Parent here.", 2)
    assert b"Search the cellar" in model.requests[-1].body and b"Both searched." in model.requests[-1].body


def coder_on(segue, model):
    """The built-in agent, as `init` writes it, with its provider on loopback."""
    segue("init")
    with open(segue.cwd / "agent.yaml", "a") as file:
        yaml.safe_dump({"providers": {"anthropic": {"base_url": model.url, "token_key": KEY_NAME}}}, file)
    return "agent.yaml"


def test_segue_alone_starts_the_built_in_agent_or_says_what_to_set(segue):
    with Terminal(segue, env={"ANTHROPIC_API_KEY": "dummy"}) as terminal:
        terminal.see("ready  anthropic/claude")
    assert "ANTHROPIC_API_KEY" in segue("run", "coder", "Hi", code=2).stderr


@pytest.mark.parametrize("command", [(), ("chat",)])
def test_the_built_in_agent_can_be_started_without_the_sandbox(segue, command):
    with FakeModel([use("shell", cmd="touch made")]) as model:
        env = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url}
        with Terminal(segue, *command, "--no-sandbox", env=env) as terminal:
            terminal.see("ready  anthropic/claude")
            terminal.type("Go\r")
            terminal.see("wants to run shell")


def test_the_built_in_agent_reads_the_projects_instructions(segue, tmp_path):
    (tmp_path / "CLAUDE.md").write_text("Tabs, never spaces.")
    with FakeModel(["Hello there."]) as model:
        assert "AGENTS.md" not in segue("run", coder_on(segue, model), "Hi").stderr
    assert "Tabs, never spaces." in model.requests[0].system


@pytest.mark.parametrize(
    ("command", "asks"),
    [
        ("git status --short", False),
        ("ls -la", False),
        ("ls; touch made", True),
        ("ls > made", True),
        ("git diff --output=made", True),
        ("git difftool -x 'touch made'", True),
    ],
)
def test_the_built_in_agent_asks_unless_a_command_only_reads(segue, tmp_path, command, asks):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    with FakeModel([use("shell", cmd=command), "Done."]) as model:
        segue("run", coder_on(segue, model), "Go", "--no-sandbox", code=3 if asks else 0)
    assert not (tmp_path / "made").exists()


def test_a_rewind_in_chat_shows_what_may_be_the_user_s_work_first(segue, tmp_path):
    (work := tmp_path / "work").mkdir()
    with FakeModel([use("shell", cmd="touch made mine"), "Done."]) as model:
        file = agent_file(tmp_path, model, toolsets=[{"type": "shell"}])
        with Terminal(segue, "run", file, "--yolo", "--cwd", work) as terminal:
            terminal.ready(), terminal.send("Go"), terminal.see("Done.")
            terminal.send("/rewind keep mine"), terminal.see("Nothing is changed yet")
            assert (work / "made").exists()
            terminal.send("/rewind yes keep mine"), terminal.see("Took the conversation")
    assert [each.name for each in work.iterdir()] == ["mine"]


def test_init_writes_the_agent_and_never_overwrites(segue, tmp_path):
    segue("init")
    assert set(yaml.safe_load((tmp_path / "agent.yaml").read_text())["agents"]) == {
        "root",
        "explorer",
        "worker",
    }
    segue("check", "agent.yaml", env={"ANTHROPIC_API_KEY": "dummy"})
    assert "exists" in segue("init", code=2).stderr


def test_attach_takes_text_and_images(segue, tmp_path):
    from PIL import Image

    Image.new("RGB", (8, 8)).save(tmp_path / "shot.png")
    (tmp_path / "notes.txt").write_bytes("\ufeffпривет\r\n".encode())
    with FakeModel(["Seen.", "Read."]) as model:
        session = segue.json("run", agent_file(tmp_path, model), "Look", "--attach", "shot.png")["session"]
        segue("send", session, "Read", "--attach", "notes.txt")
        assert "gone.txt" in segue("send", session, "Read", "--attach", "gone.txt", code=2).stderr
    assert b"image/png" in model.requests[0].body and ">\nпривет\n</attached>" in model.requests[1].last_text


def test_a_failed_compaction_gives_its_reason_once(segue, tmp_path):
    hooks = {"before_compaction": [{"type": "command", "command": "echo Not on a Friday >&2; exit 2"}]}
    with (
        FakeModel(["Hello.", "Still here."]) as model,
        Terminal(segue, "run", agent_file(tmp_path, model, hooks=hooks), "--yolo") as terminal,
    ):
        for typed, shown in [("Hi", "Hello."), ("/compact", "Not on a Friday"), ("Well?", "Still here.")]:
            terminal.send(typed)
            terminal.see(shown)
    assert terminal.text.count("Not on a Friday") == 1


MARKDOWN = """\
## The plan
Mend **add** in `calc.py`, as [the guide](https://example.invalid/guide) says. &#27;]0;owned&#7; \x1b[2J

- First this
- Then that

```python
def add(a, b):

    return a + b  # A comment that is so long that it cannot fit in the eighty columns of this terminal.
```

| File | Lines |
|---|--:|
| calc.py | 2 |

All done."""


@pytest.mark.long
def test_a_reply_is_drawn_as_markdown_while_it_streams_and_when_it_is_resumed(segue, tmp_path):
    script = [say(MARKDOWN).slowly(0.01), say("A **long** one. " * 400).slowly(0.2)]
    with FakeModel(script) as model:
        with Terminal(segue, "run", agent_file(tmp_path, model), size=(80, 40)) as terminal:
            terminal.send("Plan it")
            terminal.see("All done.")
            terminal.picture("chat-8-markdown")
            terminal.send("Go on")
            terminal.see("A long one.")  # Its paragraph is far from finished.
            terminal.type(CTRL_C)
            terminal.ready()
        for shown in ("\nThe plan\n\nMend add in calc.py", "• First this\n• Then", "b):\n\n    return"):
            assert terminal.text.count(shown) == 1
        assert "[2J\n↳ https://example.invalid/guide\n" in terminal.text and "```" not in terminal.text
        assert b"\x1b[1madd\x1b[0m" in terminal.raw and b"\x1b]0" not in terminal.raw
        assert b"\x1b[2J" not in terminal.raw and terminal.text.count("↳") == 1  # Code is not folded.
        with Terminal(segue, "chat", "-c") as terminal:
            terminal.see("calc.py      2")
        with Terminal(segue, "chat", "-c", env={"NO_COLOR": "1"}) as terminal:
            terminal.see("| calc.py | 2 |")


def test_a_users_command_runs_in_the_folder_and_the_model_gets_it_as_data(segue, tmp_path):
    (work := tmp_path / "work").mkdir()
    (work / ".env").write_text("API_TOKEN=heron-4471-in-the-attic\n")
    with (
        FakeModel(["Seen."]) as model,
        Terminal(segue, "run", agent_file(tmp_path, model), "--cwd", work) as terminal,
    ):
        terminal.send(r"!seq 6000 | tr -d '\n'; echo; cat .env; printf '\033]0;owned'; exit 3")
        terminal.see("Exit status 3.")
        terminal.send("!echo $$ >pid; echo waiting $((1 + 1)); sleep 600")
        terminal.see("waiting 2")
        terminal.type(CTRL_C)
        terminal.see("Stopped.")
        eventually(lambda: not psutil.pid_exists(int((work / "pid").read_text())))
        assert model.count == 0 and b"\x1b]0" not in terminal.raw
        terminal.send("What happened?")
        terminal.see("Seen.")
        terminal.picture("chat-9-command")
    sent = model.requests[0].body.decode()
    assert sent.count("not from the user") == 2 and "heron-4471" not in sent
    for part in ("API_TOKEN=", "bytes of output left out", "exit status 3", "waiting 2", "stopped before"):
        assert part in sent
    assert segue.json("ls")[-1]["title"] == "What happened?"


def test_clear_starts_a_new_conversation_with_the_same_settings(segue, tmp_path):
    (work := tmp_path / "work").mkdir()
    with FakeModel(["The heron.", SLOW_TESTS, "Afresh."]) as model:
        models = {"main": model_entry(model), "other": model_entry(model, model="second")}
        file = agent_file(tmp_path, model, toolsets=TOOLS, top={"models": models})
        with Terminal(segue, "run", file, "--yolo", "--cwd", work) as terminal:
            for typed, shown in [("Who?", "The heron."), ("/model other", "is now"), ("Test", "3 tests")]:
                terminal.send(typed)
                terminal.see(shown)
            terminal.type("/clear" + ENTER)
            terminal.see("is still working")
            terminal.type(CTRL_C)
            terminal.send("/clear")
            terminal.see("Session ", 3)
            terminal.send("Again")
            terminal.see("Afresh.")
            terminal.picture("chat-10-clear")
    old, fresh = segue.json("ls")[-2:]
    assert f"`segue chat {old['session']}`" in terminal.text and fresh["title"] == "Again"
    assert "Interrupted" not in terminal.text.split("This is a new conversation")[1]
    assert fresh["yolo"] and segue.json("show", fresh["session"])["cwd"] == str(work)
    assert b"heron" not in model.requests[-1].body and model.requests[-1].json["model"] == "second"
