"""How much longer the console takes to open a long session or list than one a hundredth the size."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks import logs
from benchmarks.contenders import COMMAND, Bench
from benchmarks.model import Failed
from benchmarks.rows import Row, Target
from eventstore.opening import open_writer
from orchestrator.model.items import Message, Reply, Text
from orchestrator.session import events as e
from orchestrator.system.home import database
from orchestrator.tabs import workspace as tabs
from orchestrator.transport.link import Link

_TRIALS, _EVENTS_A_STEP, _SESSION, _SMALL = 9, 4, "f" * 12, "a hundredth the size"


def _fill(home: Path, steps: int, sessions: int) -> None:
    """Every session has a tab, as those of `segue run` do. One in twenty has failed."""
    home.mkdir(mode=0o700)
    prose, streams = logs.Prose(), dict[str, list[tuple[str, int, bytes]]]()
    for n in range(sessions):
        events: list[e.Event] = [
            e.SessionStarted(setup=e.Setup(title=prose(5), cwd="/project", labels={"user": f"u{n % 5}"})),
            e.MessageAdded(message=Message(origin="user", text=prose(20)), starts_turn=True),
            e.RequestSent(number=1, model="scripted", sha256="", parts=(b"x" * 400,)),
            e.ReplyReceived(request=1, reply=Reply(blocks=(Text(text=prose(40)),)), stop="end", cost=0.01),
            e.TurnEnded(outcome="done" if n % 20 else "failed"),
        ]
        streams[f"{n:012x}"] = list(map(e.EVENTS.encode, events))
    streams[tabs.STREAM] = [tabs.EVENTS.encode(tabs.TabOpened(session=name)) for name in streams]
    with closing(open_writer(database(home))) as writer:
        logs.write_streams(writer, streams)
        logs.write(
            writer,
            _SESSION,
            2 + _EVENTS_A_STEP * steps + steps // logs.ROUNDS_TO_COMPACTION,
            prose,
            release=True,
        )


@contextmanager
def _signed_in(bench: Bench, browser: Browser, home: Path) -> Iterator[Page]:
    command, env = [COMMAND, "web", "--port", "0", "--no-open"], bench.env | {"SEGUE_HOME": str(home)}
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as web:
        try:
            assert web.stdout
            url = (link := web.stdout.readline().strip()).partition("/signin")[0]
            page = browser.new_page(base_url=url, viewport={"width": 1440, "height": 900})
            page.goto(link)
            page.wait_for_url(f"{url}/")
            yield page
        finally:
            web.kill()
            Link(home).down()


def _ms(page: Page, address: str, shown: str) -> float:
    """From the navigation's start until the page has loaded and been drawn."""
    page.goto("about:blank")
    began = time.perf_counter()
    page.goto(address)
    page.evaluate("new Promise(requestAnimationFrame)")
    took = (time.perf_counter() - began) * 1000
    if not page.locator(shown).count():
        raise Failed(f"{address} does not show {shown}.")
    page.goto("about:blank")
    return took


def console(bench: Bench) -> list[Row]:
    if not (program := os.environ.get("SEGUE_CHROMIUM") or shutil.which("chromium")):
        raise Failed("It needs Chromium. Name one with SEGUE_CHROMIUM.")
    steps, sessions = bench.sized(5000, 100), bench.sized(10_000, 100)
    _fill(large := bench.directory / "large", steps, sessions)
    _fill(small := bench.directory / "small", steps // 100, sessions // 100)
    session, aim = f"/sessions/{_SESSION}", Target(2, (_SMALL,))
    views = {
        f"A session of {steps:,} steps": (session, "#conversation details.done", aim),
        f"A list of {sessions:,} sessions": ("/", "#group-Finished li", aim),
        "That list, by a label": ("/?label=user%3Du3", "#group-Finished li", aim),
        "That session's debug view": (f"{session}/debug?event=4", ".column", None),
    }
    rows = []
    with (
        sync_playwright() as driver,
        closing(driver.chromium.launch(executable_path=program)) as browser,
        _signed_in(bench, browser, large) as one,
        _signed_in(bench, browser, small) as other,
    ):
        for name, (address, shown, target) in views.items():
            pairs = [[_ms(page, address, shown) for page in (one, other)] for _ in range(_TRIALS + 1)]
            many, few = map(median, zip(*pairs[1:], strict=True))
            rows.append(Row(name, "ms", many, {_SMALL: few}, target))
    return rows
