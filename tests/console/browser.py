"""The console in Chromium, which SEGUE_CHROMIUM names. SEGUE_PICTURES may name a folder for screens."""

import json
import os
import signal
from pathlib import Path

from axe_playwright_python.sync_playwright import Axe

DESKTOP, PHONE = {"width": 1440, "height": 900}, {"width": 390, "height": 844}


class Console:
    """`segue web`, and the browsers that are signed in to it."""

    def __init__(self, segue, browser):
        self.segue, self._browser, self.process, self.url = segue, browser, None, ":0"
        self._contexts, self.faults = [], []

    def start(self, *arguments):
        """On the port that it had before, if any."""
        port = self.url.rpartition(":")[2]
        self.process = self.segue.start("web", *arguments, "--port", port, "--no-open", "--json")
        printed = ""
        while not printed.endswith("}\n"):
            printed += (line := self.process.stdout.readline())
            assert line, self.process.stderr.read()
        self.url, self.link = (json.loads(printed)[key] for key in ("url", "link"))

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        said, self.process = self.process.communicate()[1], None
        assert "Traceback" not in said, said

    def close(self):
        for context in self._contexts:
            context.close()
        if self.process:
            self.stop()
        assert not self.faults

    def browser(self, size=DESKTOP, **options):
        """A page in a browser of its own, which has not signed in."""
        touch = {"is_mobile": True, "has_touch": True} if size == PHONE else {}
        context = self._browser.new_context(base_url=self.url, viewport=size, **touch, **options)
        context.set_default_timeout(30_000)
        context.on("weberror", lambda it: self.faults.append(str(it.error)))
        context.on("console", lambda it: "Content Security Policy" in it.text and self.faults.append(it.text))
        context.on("request", lambda it: it.url.startswith(self.url) or self.faults.append(it.url))
        self._contexts.append(context)
        return context.new_page()

    def signed_in(self, size=DESKTOP, token="console", **options):
        page = self.browser(size, **options)
        page.goto(self.segue.json("token", "link", token)["link"])
        page.wait_for_url(f"{self.url}/")
        return page


def press(page, name, within=None):
    (within or page).get_by_role("button", name=name, exact=True).click()


def follow(page, name, within=None):
    (within or page).get_by_role("link", name=name, exact=True).first.click()
    page.wait_for_load_state()


def ready(field):
    """Waits for the page's script too, as a person must: the page is not drawn before it has run."""
    field.wait_for()
    field.page.wait_for_load_state()
    return field


def fill(page, label, text):
    ready(page.get_by_label(label)).fill(text)


def command(page, typed):
    """Runs the palette's first match."""
    page.wait_for_load_state()
    page.keyboard.press("Control+k")
    page.keyboard.type(typed)
    page.keyboard.press("Enter")


def inspect(page, name):
    """Asserts that axe finds no serious fault, and that nothing sticks out sideways."""
    page.wait_for_load_state()
    page.wait_for_function("() => !document.querySelector('[aria-disabled]')")
    if folder := os.environ.get("SEGUE_PICTURES"):
        scheme = page.evaluate("matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light'")
        page.screenshot(path=Path(folder, f"{name}-{page.viewport_size['width']}-{scheme}.png"))
    found = Axe().run(page, options={"resultTypes": ["violations"], "preload": False}).response["violations"]
    serious = [
        (it["id"], node["html"][:200], node["failureSummary"])
        for it in found
        if it["impact"] in ("serious", "critical")
        for node in it["nodes"][:3]
    ]
    assert not serious, (name, serious)
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"], name
