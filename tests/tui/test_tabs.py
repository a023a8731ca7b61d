import pytest

from orchestrator.config.settings import load_settings
from orchestrator.tui.actions import ACTIONS, TAB_MENU
from orchestrator.tui.status import hints
from orchestrator.tui.widgets.tab_bar import TabLabel
from orchestrator.verbs.run import sessions
from orchestrator.verbs.workspace import tabs
from tests.fake_model import FakeModel
from tests.harness import agent_file
from tests.tui.driver import Window, alone, start


@pytest.fixture
def four(segue, tmp_path):
    with FakeModel(lambda request: f"Answer to {request.last_text}") as model:
        file = agent_file(tmp_path, model)
        first = alone(segue, start(segue, file, title="ant"))
        yield {"ant": first} | {name: start(segue, file, title=name) for name in ("bee", "cat", "dog")}


def ordered(ui, titles):
    ui.until(lambda: ui.order() == titles.split())


def disabled(ui):
    ui.press("ctrl+g")
    ui.see("Copy Session ID")
    found = ui.do(
        lambda: {each.id for each in ui.app.screen.query_one("OptionList").options if each.disabled}
    )
    ui.press("escape")
    return found


@pytest.mark.long
def test_tabs_are_renamed_starred_moved_closed_and_reopened(segue, four):
    with Window(segue, four["bee"]) as ui:
        ui.press("f2")
        ui.see("Rename Tab")
        ui.enter("busy-bee")
        ordered(ui, "ant busy-bee cat dog")
        assert ui.connection.archive.resolve("busy-bee") == four["bee"]
        ui.click("cat", button=3)
        ui.click("Star Session")
        ui.see("★ cat")
        ui.command("copy session id")
        ui.until(lambda: ui.app.clipboard == four["bee"])
        ui.press("alt+home")
        ordered(ui, "busy-bee ant cat dog")
        ui.command("move to last")
        ordered(ui, "ant cat dog busy-bee")
        ui.click("cat")
        for key, left in (("alt+l", "cat dog busy-bee"), ("alt+r", "cat")):
            ui.press(key)
            ordered(ui, left)
        for key, back in (("ctrl+shift+t", "cat busy-bee"), ("ctrl+t", "cat dog busy-bee")):
            ui.press(key)
            ordered(ui, back)
        ui.see("dog ▾")
        ui.press("alt+w")
        ui.see("busy-bee ▾")
        ui.command("close others")
        ordered(ui, "busy-bee")
        ui.press("ctrl+o")
        rows = ui.see("Search by title", "★ cat").split("Search by title")[1].split("\n")
        assert "★ cat" in rows[2]
        ui.enter(four["ant"][:8])
        ui.see("ant ▾")


def test_with_the_unread_filter_only_visible_tabs_close(segue, four):
    with Window(segue, four["dog"]) as ui:
        ui.press("alt+u")
        ui.see("dog •")
        ui.press("f8")
        segue.call(sessions.Send(session=four["bee"], text="this"))
        ui.see("ant ▾", "bee •")
        ui.press("f3")
        ordered(ui, "ant bee dog")
        ui.press("alt+r")
        ordered(ui, "ant")
        ui.press("f3")
        ordered(ui, "ant cat")
        ui.press("ctrl+t")
        ui.see("dog ▾")
        ui.press("ctrl+t")
        ui.see("Answer to this")
        ui.until(lambda: not any(each.unread for each in segue.call(tabs.ListTabs())))


@pytest.mark.long
def test_the_menu_disables_what_does_not_apply_and_shows_the_keys(segue, four):
    empty = {"export", "copy", "gist", "compact"}
    with Window(segue, four["ant"]) as ui:
        assert disabled(ui) - {"reopen"} == empty | {"first", "close_left"}
        ui.press("f7")
        ui.see("dog ▾")
        assert disabled(ui) - {"reopen"} == empty | {"last", "close_right"}
        ui.press("alt+o")
        ordered(ui, "dog")
        single = {"first", "last", "close", "close_others", "close_left", "close_right"}
        for entries, more in ((2, {"compact"}), (4, {"compact"}), (6, set())):
            segue.call(sessions.Send(session=four["dog"], text="Hello"))
            ui.until(lambda entries=entries: ui.workspace.tab.info.entries == entries)
            assert disabled(ui) == single | more
        ui.press("alt+w")
        ui.see("The only tab cannot be closed.")
        ui.press("alt+c")
        assert "--force" not in ui.see("too small to compact", "window.")
        ui.press("ctrl+k")
        ui.see("Close Others")
        assert not ui.do(lambda: ui.app.screen.query("Toast"))
        rows = ui.see("Type a command", "Ctrl+Shift+T / Ctrl+T").split("\n")
        foot = next(number for number, row in enumerate(rows) if "Esc closes" in row)
        assert rows[foot - 1].split("│")[-2].strip()
        assert all(any(each.label in row and each.shortcut in row for row in rows) for each in TAB_MENU)


def test_a_narrow_tab_keeps_the_start_of_its_title_and_a_sign_of_being_a_copy():
    label = TabLabel("id", "Fix invoice rounding (compacted)", "idle", False, False, False)
    assert label.drawn(28).plain.strip() == "Fix invoice rou… (compacted)"
    assert label.drawn(12).plain.strip() == "Fix inv… (c)"


def test_only_whole_hints_are_shown_and_quitting_is_among_them():
    assert hints(25).plain == "^K Commands  ^Q Quit"
    assert hints(158).plain.endswith("F12 Settings")


def test_no_key_has_two_meanings():
    keys = [key for action in ACTIONS.values() for key in action.keys]
    assert len(keys) == len(set(keys))


@pytest.mark.long
def test_settings_are_checked_saved_and_reach_another_window(segue, four):
    with Window(segue, four["ant"]) as ui, Window(segue, four["ant"]) as other:
        try:
            ui.press("f12")
            ui.see("Yellow at")
            ui.press("tab")
            ui.enter("90")
            ui.see("above the red one")
            ui.press("ctrl+u")
            ui.type("50%")
            ui.click("textual-dark")
            ui.press("down", "enter")
            ui.click("Save")
            other.until(lambda: (other.workspace.settings.yellow, other.app.theme) == (0.5, "textual-light"))
            assert load_settings(segue.home).red == 0.8
        finally:
            (segue.home / "settings.toml").unlink(missing_ok=True)
        ui.press("f9")
        ui.lose("Agents")
