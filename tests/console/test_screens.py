"""Every screen, as `segue demo` leaves it, at both sizes and in both themes."""

import pytest

from tests.console.browser import DESKTOP, PHONE, follow, inspect, press

pytestmark = [pytest.mark.ray, pytest.mark.slow]


def addresses(segue):
    rows = segue.json("ls", "--limit", "100")
    asking, failed, reader, guide, sleeping = (
        next(it["session"] for it in rows if words in it["title"])
        for words in ("Gross prices", "(a failed run)", "Say what each", "(scripted model)", "Release the")
    )
    approval, question = (
        next(it["id"] for it in segue.json("approvals") if it["question"] == n) for n in (0, 1)
    )
    events = segue.events(reader)
    run = f"/sessions/{failed}"
    return {
        "fleet": ("/", "Leave the VAT rate as it is."),
        "fleet-filtered": ("/?label=demo%3Dshop&status=failed", "Translate the catalogue"),
        "fleet-empty": ("/?agent=nobody", "No session matches"),
        "approval": (f"/approvals/{approval}", "+    return round(net * (1 + VAT), 2)"),
        "question": (f"/approvals/{question}", "Which currency should come first"),
        "search": ("/search?q=port+6543", "(a failed run)"),
        "new": ("/new", "coder"),
        "session": (f"/sessions/{asking}", "cuts off the cents"),
        "session-tree": (f"/sessions/{guide}", "The reader reports"),
        "session-sleeping": (f"/sessions/{sleeping}", "It waits for the signal ci"),
        "changes": (f"{run}/changes", "+DB_PORT=5432"),
        "request": (f"{run}/debug?why=6543&request=5", "The prompt cache broke"),
        "compaction": (f"/sessions/{reader}/debug?event={events.index('context_rewritten') + 1}", "Lost: "),
        "events": (f"/sessions/{guide}/debug?events=1&event=2", "What if"),
        "what-if": (f"{run}/whatif?at=20", "Keep what this removed"),
        "spawn": (f"/sessions/{guide}/spawn", "Reads files"),
        "compact": (f"/sessions/{reader}/compact?extract=1", "Names lost"),
        "pin": (f"{run}/pin", "Nothing is pinned"),
        "rewind": (f"{run}/rewind", "staging.env"),
        "fork": (f"{run}/fork?at=12", "It gets"),
        "merge": (f"{run}/merge?target={guide}", "tokens go across"),
        "transfer": (f"{run}/transfer?target={guide}&clean=1", "tokens go across"),
        "export": (f"{run}/export", "staging.env"),
        "batches": ("/batches", "Bisection"),
        "schedules": ("/schedules", "demo-nightly"),
        "schedule": ("/schedules/demo-nightly", "if it is resumed"),
        "tabs": ("/tabs", "Translate the catalogue"),
        "missing": ("/sessions/000000000000", "There is no session"),
    }


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_every_screen_has_something_to_see_and_no_serious_fault(demo, size, scheme):
    page = demo.signed_in(size, color_scheme=scheme)

    def see(name, words):
        page.locator("main").get_by_text(words).first.wait_for(state="attached")
        inspect(page, name)

    for name, (address, words) in addresses(demo.segue).items():
        page.goto(address)
        see(name, words)
    for name, title, words in (
        ("bisection", "bisect", "Event 20, a trim"),
        ("what-if-result", "whatif", "changed against control: better"),
        ("evaluation", "customer questions", "careful against brief"),
    ):
        page.goto("/batches")
        page.locator("main").get_by_role("link", name=title).click()
        see(name, words)
    follow(page, "Now passes: compare")
    see("compare", "They first differ at step 2")
    page.goto("/batches")
    page.get_by_role("link", name="shop backlog").click()
    see("batch", "free-postage")
    follow(page, "Review")
    see("review", "edited tests")
    follow(page, "Land")
    see("land", "would be held")
    page.goto("/account")
    press(page, "Show a QR code")
    see("account", "/signin?code=")
    page.keyboard.press("Control+k")
    page.keyboard.type("pri")
    page.get_by_role("option", name="Gross prices").wait_for()
    inspect(page, "palette")
    page.keyboard.press("Escape")
    if size == PHONE:
        press(page, "Menu")
        inspect(page, "menu")
    page = demo.browser(size, color_scheme=scheme)
    page.goto("/")
    see("sign-in", "Sign in")
