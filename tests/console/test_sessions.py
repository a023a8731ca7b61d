"""Working with sessions in the browser, against a real engine."""

import io
import re
import threading

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.console.browser import PHONE, command, fill, follow, inspect, press, ready
from tests.fake_model import FakeModel, error, say, think, use
from tests.harness import agent_file, eventually
from tests.schedule.test_notifications import phone as phone

pytestmark = [pytest.mark.ray, pytest.mark.slow]
TOOLS = [{"type": "shell"}, {"type": "filesystem"}, {"type": "user_prompt"}]
FIX = use("edit_file", path="calc.py", edits=[{"oldText": "a - b", "newText": "a + b"}])


def echo(request):
    return f"You said: {request.last_text}"


def write(page, text):
    fill(page, "Message", text)
    page.get_by_label("Message").press("Enter")
    expect(page.get_by_label("Message")).to_have_value("")


def session_of(page):
    page.wait_for_url(re.compile(r"/sessions/\w+$"))
    return page.url.rpartition("/")[2]


def test_a_session_from_its_start_to_a_rewind(console, tmp_path):
    (code := tmp_path / "calc.py").write_text("def add(a, b):\n    return a - b\n")
    Image.new("RGB", (30, 20), "red").save(picture := io.BytesIO(), "PNG")
    steps = [
        think("The sign looks wrong.") + say("I will **look**.") + use("read_file", path="calc.py"),
        FIX,
        use("shell", cmd="echo collected $((1+2)) tests; sleep 600"),
    ]
    with FakeModel(lambda request: steps.pop(0) if steps else "Stopped.") as model:
        console.start(agent_file(tmp_path, model, toolsets=TOOLS))
        page = console.browser()
        page.goto(console.link)
        expect(page.get_by_text("No sessions yet")).to_be_visible()
        inspect(page, "fleet-new")
        follow(page, "Start a session")
        fill(page, "Task", "Mend add")
        page.get_by_label("Attach").set_input_files(
            [
                {"name": "failure.log", "mimeType": "text/plain", "buffer": b"expected 5"},
                {"name": "shot.png", "mimeType": "image/png", "buffer": picture.getvalue()},
            ]
        )
        press(page, "Start")
        session, talk = session_of(page), page.locator("#conversation")
        expect(talk.locator("strong")).to_have_text("look")
        expect(talk).to_contain_text("The sign looks wrong.")
        expect(talk.locator("img")).to_have_js_property("naturalWidth", 30)
        expect(page.locator(".ask .added")).to_have_text("+    return a + b")
        expect(page).to_have_title(re.compile(r"^\(1\) Mend add"))
        press(page, "Approve")
        expect(talk.locator(".diff .added")).to_have_text("+a + b")
        expect(page.locator(".ask")).to_contain_text("sleep 600")
        press(page, "Approve")
        expect(page.locator("#draft")).to_contain_text("collected 3 tests")
        write(page, "Never mind this")
        expect(page.locator(".queued")).to_contain_text("Never mind this")
        inspect(page, "session-running")
        press(page, "Withdraw")
        expect(page.locator(".queued")).to_have_count(0)
        expect(page.get_by_label("Message")).to_have_value("Never mind this")
        press(page, "Interrupt")
        expect(page.locator("#session-title")).to_contain_text("interrupted")

        follow(page, "Changes")
        expect(page.locator(".added")).to_have_text("+    return a + b")
        follow(page, "Rewind")
        expect(page.locator("#preview")).to_contain_text("calc.py")
        code.write_text(edited := code.read_text().replace("a + b", "b + a"))
        press(page, "Rewind")
        expect(page.get_by_role("alert").first).to_contain_text("changed since this preview")
        expect(page.locator("#preview")).to_contain_text("edited since")
        assert code.read_text() == edited
        page.get_by_label("Also overwrite later edits").check()
        page.wait_for_url(re.compile("force=1"))
        press(page, "Rewind")
        expect(page.locator("#preview")).to_contain_text("Took the conversation and 1 file back")
        assert "a - b" in code.read_text()
        other = page.context.new_page()
        other.goto(page.url.partition("/rewind")[0])
        expect(other.locator(".rewound").first).to_contain_text("Mend add")
        expect(other.locator("#conversation > :not(.rewound)").last).to_contain_text("Took the conversation")
        inspect(other, "session-rewound")
        follow(page, "Undo")
        press(page, "Undo the rewind")
        eventually(lambda: code.read_text() == edited)
        other.bring_to_front()
        expect(other.locator(".rewound")).to_have_count(0)
    assert "expected 5" in model.requests[0].last_text and b"image/png" in model.requests[0].body
    assert not any(b"Never mind" in it.body for it in model.requests)
    assert "via=console token=console" in console.segue("log", session).stdout


def test_a_phone_is_signed_in_notified_and_answers_with_its_thumb_until_it_is_revoked(
    console, phone, tmp_path
):
    steps = [
        use("shell", cmd="touch made"),
        use("user_prompt", message="Which colour?"),
        use("shell", cmd="rm made"),
    ]
    with FakeModel(lambda request: steps.pop(0) if steps else "Done.") as model:
        console.start(file := agent_file(tmp_path, model, toolsets=TOOLS))
        desk, page = console.signed_in(), console.browser(PHONE)
        command(desk, "phone")
        press(desk, "Show a QR code")
        expect(desk.locator("svg.qr")).to_be_visible()
        page.goto(desk.locator("#link code").inner_text())
        page.wait_for_url(f"{console.url}/")
        session = console.segue.json("run", file, "Go", code=3)["session"]
        page.goto(re.search(r"http\S+", eventually(lambda: phone.got)[0])[0])
        expect(page.locator(".ask")).to_contain_text("cmd: touch made")
        console.segue("send", session, "Be careful.", "--detach")
        expect(page.locator(".ask")).to_contain_text("Be careful.")
        box = (button := page.get_by_role("button", name="Approve")).bounding_box()
        assert box["height"] >= 44 and box["width"] > 150 and box["y"] > 0.8 * PHONE["height"]
        button.tap()
        follow(page, "See what else waits (1)")
        fill(page, "Your answer", "Green")
        page.reload()
        page.get_by_role("button", name="Answer").tap()
        page.get_by_text("give a reason to deny").tap()
        fill(page, "The agent is told this", "Keep it.")
        page.get_by_role("button", name="Deny").tap()
        expect(page.locator("#group-Finished")).to_contain_text("Go")
    told = model.requests[-1].body
    assert (
        (tmp_path / "made").exists() and b"Green" in told and b"Keep it." in told and b"Be careful." in told
    )
    console.segue("token", "revoke", "console")
    for each in (page, desk):
        expect(each.get_by_role("heading", name="Sign in", exact=True)).to_be_visible()


def test_a_tap_cannot_answer_an_approval_that_has_only_just_come(console, tmp_path):
    with FakeModel(lambda request: use("shell", cmd="touch made")) as model:
        console.start(file := agent_file(tmp_path, model, toolsets=TOOLS))
        page = console.signed_in()
        page.evaluate("""document.addEventListener("changed", () => queueMicrotask(() => {
            const button = document.querySelector("[value=approve]");
            if (button && !window.tapped) { window.tapped = true; button.click(); }
        }))""")
        posts = []
        page.on("request", lambda it: it.method == "POST" and posts.append(it.url))
        console.segue("run", file, "Go", code=3)
        expect(page.get_by_role("button", name="Approve")).to_be_enabled()
    assert page.evaluate("window.tapped") and not posts


def test_a_lost_connection_says_so_and_resumes_with_no_gap_or_repeat(console, tmp_path):
    gates = {3: threading.Event(), 9: threading.Event()}

    def script(request):
        if request.round in gates:
            gates[request.round].wait(120)
        step = say(f"Step {request.round}.")
        return step + use("shell", cmd=f"echo {request.round}") if request.round < 12 else step.slowly(0.05)

    with FakeModel(script) as model:
        console.start(file := agent_file(tmp_path, model, toolsets=TOOLS))
        page = console.signed_in()
        page.goto(f"/sessions/{console.segue.json('run', file, 'Go', '--yolo', '--detach')['session']}")
        expect(page.locator("#draft")).to_contain_text("Thinking")
        expect(page.locator("#conversation")).to_contain_text("Step 2.")
        console.stop()
        expect(page.get_by_text("The connection is lost")).to_be_visible()
        fill(page, "Message", "Half a thought")
        press(page, "Send")
        expect(page.get_by_role("alert")).to_contain_text("did not answer")
        inspect(page, "connection-lost")
        gates[3].set()
        eventually(lambda: len(model.requests) >= 9)
        console.start(file)
        expect(page.get_by_text("The connection is lost")).to_be_hidden()
        gates[9].set()
        for _ in range(2):
            expect(page.locator("#conversation .reply .prose")).to_have_text(
                [f"Step {n}." for n in range(13)]
            )
            expect(page.locator("#conversation details.done")).to_have_count(12)
            expect(page.get_by_label("Message")).to_have_value("Half a thought")
            page.reload()


def test_back_and_reload_keep_the_place_in_a_long_conversation(console, tmp_path):
    def script(request):
        return say(f"Step {request.round}.") + (
            use("think", thought=str(request.round)) if request.round < 90 else say("End.")
        )

    with FakeModel(script) as model:
        console.start(file := agent_file(tmp_path, model, toolsets=[{"type": "think"}]))
        session, page = console.segue.json("run", file, "Go")["session"], console.signed_in()
    page.goto(f"/sessions/{session}")
    expect(page.get_by_text("End.")).to_be_in_viewport()
    follow(page, "Show earlier")
    (step := page.get_by_text("Step 45.")).evaluate("it => it.scrollIntoView({block: 'center'})")
    page.wait_for_function("""() => history.state
        && document.getElementById(history.state.id).getBoundingClientRect().top === history.state.top""")
    place = step.bounding_box()["y"]
    for leave in (page.reload, lambda: (follow(page, "Batches"), page.go_back())):
        leave()
        expect(step).to_be_in_viewport()
        assert abs(step.bounding_box()["y"] - place) < 2
    command(page, "step 17.")
    page.locator(".hit a").first.click()
    expect(page.locator(".selected")).to_contain_text("Step 17.")
    expect(page.locator(".selected")).to_be_in_viewport()
    expect(page.locator("details.unanswered")).to_have_count(0)


def test_sub_agents_pins_moves_exports_and_tabs_by_keyboard(console, tmp_path):
    with FakeModel(lambda request: echo(request) + " Words." * 400) as model:
        console.start(file := agent_file(tmp_path, model, sub_agents=["helper"], agents={"helper": {}}))
        other = console.segue.json("run", file, "Another topic", "--label", "team=web")["session"]
        session, page = console.segue.json("run", file, "Plan it")["session"], console.signed_in()
        fill(page, "Labels", "team=web")
        fill(page, "Agent", "agent")
        page.keyboard.press("Enter")
        expect(page.locator(".rows .what > a:first-child")).to_have_text(["Another topic"])
        page.wait_for_load_state()
        page.keyboard.press("Control+k")
        page.keyboard.type("plan")
        expect(page.get_by_role("option").filter(has_text="Plan it")).to_be_visible()
        page.keyboard.press("Enter")
        assert session_of(page) == session

        command(page, "spawn")
        fill(page, "Task", "Count the files")
        page.keyboard.press("Control+Enter")
        expect(page.locator(".tree .gauge")).to_have_count(2)
        follow(page, "Tell helper-1")
        expect(page.get_by_label("Message")).to_be_focused()
        write(page, "And the folders")
        expect(page.locator("#conversation")).to_contain_text("You said: And the folders")
        expect(page.locator("#session-title")).to_contain_text("idle")
        child = page.url.partition("#")[0].rpartition("/")[2]
        follow(page, "Compact helper-1")
        page.get_by_label("Extract a summary by code").check()
        expect(page.locator("#preview")).to_contain_text("Extracted by code")
        press(page, "Compact")
        expect(page.locator("#inspector")).to_contain_text("Lost: ")
        assert "context_rewritten" in console.segue.events(child)

        page.goto(f"/sessions/{session}")
        fill(page, "Message", "/pin")
        page.keyboard.press("Enter")
        fill(page, "A rule or a fact", "Use British spelling.")
        press(page, "Pin")
        expect(page.locator("#pins")).to_contain_text("Use British spelling.")
        command(page, "fork")
        press(page, "Fork")
        fork = session_of(page)
        expect(page.locator("#conversation")).to_contain_text("Use British spelling.")
        for move in ("Merge", "Transfer"):
            page.goto(f"/sessions/{fork}")
            command(page, move)
            ready(page.locator("select")).select_option(other)
            expect(page.locator("#preview")).to_contain_text("tokens go across")
            press(page, move)
            assert (session_of(page) == other) == (move == "Transfer")
            for words in ("Another topic", "Plan it"):
                expect(page.locator("#conversation")).to_contain_text(f"You said: {words}")
    command(page, "export")
    ready(page.get_by_label("Format")).select_option("html")
    page.wait_for_url(re.compile("format=html"))
    with page.expect_download() as saved:
        follow(page, "Download")
    assert (
        saved.value.suggested_filename == f"segue-{other}.html"
        and "Plan it" in saved.value.path().read_text()
    )

    def tabs():
        return [it["session"] for it in console.segue.json("tab", "ls")]

    before = tabs()
    press(page, "Close the tab Another topic")
    expect(page.locator(f"#tab-{other}")).to_have_count(0)
    assert other in before and other not in tabs()
    command(page, "reopen")
    assert session_of(page) == other and tabs() == before
    console.segue("tab", "rename", other, "Renamed elsewhere")
    expect(page.locator(f"#tab-{other}")).to_contain_text("Renamed elsewhere")


def test_a_session_that_reached_its_budget_goes_on_from_the_fleet(console, tmp_path):
    with FakeModel(echo) as model:
        console.start(file := agent_file(tmp_path, model))
        console.segue("run", file, "Go", "--max-cost", "0.00001", code=3)
        page = console.signed_in()
        follow(page, "Raise the budget")
        inspect(page, "budget")
        fill(page, "Cost limit", "2")
        press(page, "Change it, and go on")
        expect(page.locator("#conversation")).to_contain_text("You said: Go")


def test_a_cost_has_its_sub_agents_and_enter_answers_and_a_failure_is_tried_again(console, tmp_path):
    steps = [
        use("transfer_task", agent="helper", task="Count."),
        "Three.",
        use("user_prompt", message="Which colour?"),
        error(400, "It broke."),
        use("write_file", path="colour", content="green\n"),
        "Done.",
    ]
    with FakeModel(steps) as model:
        file = agent_file(tmp_path, model, toolsets=TOOLS, sub_agents=["helper"], agents={"helper": {}})
        console.start(file)
        session = console.segue.json("run", file, "Mend __init__.py", code=3)["session"]
        page, whole = console.signed_in(), console.segue("cost", session).stdout
        whole = re.search(r"With its sub-agents: (\$[\d.]*\d)", whole)[1]
        expect(page.locator(".ask .meta")).to_contain_text(whole)
        page.goto(f"/sessions/{session}")
        expect(page.locator("#session-title")).to_contain_text(f"{whole} with its sub-agents")
        expect(page.locator("#conversation .prompt")).to_contain_text("Mend __init__.py")
        fill(page, "Your answer", "Green")
        expect(page.get_by_role("button", name="Answer")).to_be_enabled()
        page.keyboard.press("Enter")
        press(page, "Tell it to try again")
        press(page, "Approve")
        expect(page.locator("#conversation .diff")).to_have_text("The whole file becomes:green")


def test_attachments_add_up_and_a_refused_one_can_be_removed(console, tmp_path):
    with FakeModel(echo) as model:
        console.start(agent := agent_file(tmp_path, model))
        session = console.segue.json("run", agent, "Hello")["session"]
        page = console.browser()
        page.goto(console.link)
        follow(page, "Hello")
        for name, data in (("one.csv", b"first"), ("paper.pdf", b"%PDF-1.7\n\xff"), ("two.csv", b"second")):
            page.get_by_label("Attach").set_input_files({"name": name, "mimeType": "", "buffer": data})
        fill(page, "Message", "Read these")
        inspect(page, "session-attachments")
        press(page, "Send")
        expect(page.get_by_role("alert").first).to_contain_text("paper.pdf cannot be attached")
        press(page, "Remove paper.pdf")
        press(page, "Send")
        expect(page.locator("[data-files] button")).to_have_count(0)
        eventually(lambda: model.count == 2)
        write(page, "Nothing more")
        console.segue("wait", session)
    first, second = (it.last_text for it in model.requests[1:])
    assert "first" in first and "second" in first and second == "Nothing more"
