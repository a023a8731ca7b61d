"""Debugging and reviewing in the browser, on what `segue demo` leaves."""

import re
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

from orchestrator.queries.archive import Archive
from tests.console.browser import fill, follow, inspect, press, ready
from tests.fake_model import FakeModel, error
from tests.harness import agent_file

pytestmark = [pytest.mark.ray, pytest.mark.slow]


def open_batch(page, title):
    page.goto("/batches")
    page.locator("main").get_by_role("link", name=title).last.click()


def test_from_a_bisection_to_the_request_and_a_what_if_that_outlasts_the_page(demo):
    page = demo.signed_in()
    open_batch(page, "bisect")
    expect(page.locator(".rates circle.without")).to_have_count(1)
    follow(page, "See what left the context")
    inspector, session = page.locator("#inspector"), page.url.split("/")[4]
    expect(inspector.locator(".removed").filter(has_text="port 6543")).to_have_count(1)
    ready(page.get_by_placeholder("Follow a text")).fill("6543")
    page.keyboard.press("Enter")
    expect(page.locator(".story")).to_contain_text("Requests that contained it: 2-4")
    expect(page.locator("rect.holds")).to_have_count(3)
    page.locator(".column:has(.cache-break)").click()
    expect(inspector).to_contain_text("Since request 4")
    expect(inspector).to_contain_text("Event 20 is the cause")
    exact = page.request.get(
        inspector.get_by_role("link", name="The exact bytes").get_attribute("href")
    ).body()
    assert exact.strip() == demo.segue("replay", session, "--request", "5", text=False).stdout.strip()
    page.locator(".waterfall").get_by_role("link", name="NOTES.md").press("Enter")
    expect(inspector).to_contain_text("Tool started")
    expect(page.locator(".waterfall [aria-current]")).to_be_focused()
    page.go_back()
    expect(inspector).to_contain_text("Since request 4")

    follow(page, "trim 20")
    expect(inspector.get_by_role("heading", name="Trim", exact=True)).to_be_visible()
    follow(page, "What if")
    page.get_by_label("Keep what this removed").check()
    fill(page, "Check", "grep -q 6543 staging.env")
    fill(page, "Trials on each side", "2")
    page.get_by_text("If this machine has no sandbox").click()
    page.get_by_label("Run without one").check()
    press(page, "Estimate the cost")
    expect(page.locator("#estimate")).to_contain_text("Trials to run, 4 of 4")
    inspect(page, "estimate")
    fill(page, "Trials on each side", "3")
    press(page, "Run the trials")
    expect(page.locator("#estimate")).to_contain_text("Trials to run, 6 of 6")
    press(page, "Run the trials")
    page.wait_for_url(re.compile("/batches/"))
    page.goto("/")
    page.go_back()
    expect(page.locator(".tasks td b")).to_have_text(["0/3", "3/3"], timeout=120_000)
    follow(page, "Now passes: compare")
    expect(page.locator(".sides.first")).to_contain_text("DB_PORT=5432")
    expect(page.locator(".sides.first")).to_contain_text("DB_PORT=6543")

    page.goto(f"/sessions/{session}/debug?event=11")
    follow(page, "Fork here")
    press(page, "Fork")
    expect(page.locator("#conversation summary")).to_contain_text(["NOTES.md", "api.yaml"])
    expect(page.locator("#conversation")).not_to_contain_text("worker.yaml")


def test_a_batch_is_reviewed_sent_back_landed_and_undone(demo):
    page = demo.signed_in()
    shop = Path(next(it["cwd"] for it in demo.segue.json("approvals")))
    open_batch(page, "shop backlog")
    follow(page, "Review")

    def piece(name):
        return page.locator(".piece").filter(has=page.get_by_role("heading", name=name))

    expect(piece("free-postage").locator(".tag")).to_have_text(["edited tests", "overlaps postage-rate"])
    for name, choice, standing in (
        ("free-postage", "Accept", "accepted"),
        ("postage-rate", "Reject", "rejected"),
    ):
        press(page, choice, piece(name))
        expect(piece(name).locator(".status")).to_have_text(standing)
    expect(piece("free-postage")).to_contain_text("overlaps postage-rate")
    piece("discounts").get_by_text("Send it back").click()
    piece("discounts").get_by_label("What should change").fill("Before VAT.")
    press(page, "Send back", piece("discounts"))
    expect(page.locator("#said")).to_contain_text("Sent back")
    follow(page, "Land")
    expect(page.locator("#preview")).to_contain_text("1 piece would land")
    tasks = demo.segue.json("review", page.url.split("/")[4])["tasks"]
    worktree = Archive(demo.segue.home).info(tasks[0]["session"]).cwd
    Path(worktree, "unseen.py").write_text("print()\n")
    press(page, "Land")
    expect(page.locator("#preview")).to_contain_text("free-postage is held. It has changed since the preview")
    assert not (shop / "unseen.py").exists()
    page.reload()
    expect(page.locator("#preview")).to_contain_text("unseen.py")
    press(page, "Land")
    expect(page.locator("#preview")).to_contain_text("1 piece landed")
    expect(page.locator("#preview")).not_to_contain_text("--check")
    assert ">= FREE_FROM else 5" in (shop / "shipping.py").read_text()
    assert "VAT" not in (shop / "README.md").read_text()
    follow(page, "Undo")
    press(page, "Undo")
    expect(page.locator("#preview")).to_contain_text("1 piece taken back")
    assert "> FREE_FROM" in (shop / "shipping.py").read_text()
    assert demo.segue.json("search", "Before VAT.")


def test_a_schedule_is_run_resumed_and_paused(demo):
    page = demo.signed_in()
    follow(page, "Schedules")
    follow(page, "demo-nightly")
    press(page, "Run now")
    expect(page.locator(".rows .status")).to_have_text(["done", "done"])
    press(page, "Resume")
    expect(page.get_by_role("heading", name="Next times", exact=True)).to_be_visible()
    times = [it.get_attribute("datetime") for it in page.locator(".times time").all()]
    assert times == demo.segue.json("schedule", "show", "demo-nightly")["next"]
    press(page, "Pause")
    expect(page.locator(".meta .status")).to_have_text("paused")


def test_a_batch_s_grid_follows_its_tasks(console, tmp_path):
    go = threading.Event()
    (tasks := tmp_path / "tasks.csv").write_text("id,prompt\n" + "".join(f"{n},Task {n}\n" for n in range(6)))

    def script(request):
        go.wait(120)
        return error(400, "It broke.") if request.last_text == "Task 1" else "Done."

    with FakeModel(script) as model:
        console.start(file := agent_file(tmp_path, model))
        page = console.signed_in()
        console.segue("batch", file, tasks, "--name", "night", "--concurrency", "2", "--detach")
        expect(page.locator("#group-Running li")).to_have_count(2)
        follow(page, "night")
        expect(page.locator(".tiles .status")).to_have_text(["running"] * 2 + ["queued"] * 4)
        go.set()
        expect(page.locator(".tiles .status")).to_have_text(["done", "failed"] + ["done"] * 4)
    expect(page.locator(".tiles .is-failed").first).to_contain_text("It broke.")
