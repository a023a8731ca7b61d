"""Driving the workspace as a user would, from a test that is not itself asynchronous."""

import asyncio
import threading
import time
from concurrent.futures import Future

from textual.events import MouseDown, MouseMove, MouseUp, Paste

from orchestrator.agent_file.load import load_team
from orchestrator.tui.app import SegueApp
from orchestrator.verbs.run import sessions
from orchestrator.verbs.workspace import tabs


class Window:
    """`segue ui` under Textual's pilot, on a thread of its own, so that several can be open."""

    def __init__(self, segue, session=None, size=(120, 40)):
        self.connection = segue.connection()
        self._arguments, self._size = (segue.transport(), segue.home, session), size
        self._ready, self._ended, self._work = Future(), Future(), None

    async def _run(self):
        self.app, self._work = SegueApp(*self._arguments), asyncio.Queue()
        self.app.animation_level = "none"
        async with self.app.run_test(size=self._size, notifications=True) as self.pilot:
            self._ready.set_result(asyncio.get_running_loop())
            while job := await self._work.get():
                work, done = job
                try:
                    found = work()
                    done.set_result(await found if asyncio.iscoroutine(found) else found)
                except Exception as error:
                    done.set_exception(error)
            # Quit as a user does. `run_test` alone removes the widgets before it cancels their workers.
            self.app.exit()
            while self.app.is_running:
                await asyncio.sleep(0.005)

    def _main(self):
        try:
            self._ended.set_result(asyncio.run(self._run()))
        except BaseException as error:
            self._ended.set_exception(error)
            if not self._ready.done():
                self._ready.set_exception(error)

    def __enter__(self):
        threading.Thread(target=self._main, daemon=True).start()
        self._loop = self._ready.result(60)
        if session := self._arguments[2]:
            self.until(lambda: self.workspace.session == session and self.workspace.conversation.seq)
        return self

    def __exit__(self, *_):
        if not self._ended.done():
            self._loop.call_soon_threadsafe(self._work.put_nowait, None)
        self._ended.result(60)

    @property
    def workspace(self):
        return self.app.workspace

    def do(self, work):
        done = Future()
        self._loop.call_soon_threadsafe(self._work.put_nowait, (work, done))
        return done.result(60)

    def press(self, *keys):
        self.do(lambda: self.pilot.press(*keys))

    def type(self, text):
        """As one paste, since the pilot waits after each key."""
        self.do(lambda: self.app.post_message(Paste(text)))
        self.do(self.pilot.pause)

    def enter(self, text):
        self.type(text)
        self.press("enter")

    def click(self, text, button=1):
        """Clicks where the screen shows this text."""
        self.until(lambda: self.do(lambda: self._point(text, button)))
        self.do(self.pilot.pause)

    def drag(self, text, to):
        """Selects from the start of one text to the end of another."""
        self.until(lambda: self.do(lambda: self._point(text, 1, to)))
        self.do(self.pilot.pause)

    async def _point(self, text, button, to=None):
        """The pilot's own click waits between aiming and pressing, and by then the layout may have moved."""
        await self.pilot.pause()
        start, end = self._find(text), self._find(to or text)
        if not (start and end):
            return False
        steps = [(MouseDown, start), (MouseUp, start)]
        if to:
            end = end[0] + len(to), end[1]
            steps[1:] = [(MouseMove, end), (MouseUp, end)]
        for kind, (x, y) in steps:
            await self.app.on_event(kind(None, x, y, 0, 0, button, False, False, False, x, y))
        return True

    def _rows(self):
        screen = self.app.screen
        return [strip.text for strip in screen._compositor.render_strips(screen.size)]

    def _find(self, text):
        return next(((row.index(text), y) for y, row in enumerate(self._rows()) if text in row), None)

    def text(self):
        return "\n".join(self.do(self._rows))

    def until(self, look, seconds=60):
        """The limit only ends a hung test."""
        deadline = time.monotonic() + seconds
        while not (found := look()):
            if self.app._exception:
                raise self.app._exception
            assert time.monotonic() < deadline, f"It never happened. The screen:\n{self.text()}"
            time.sleep(0.03)
        return found

    def see(self, *texts):
        return self.until(lambda: all(map((shown := self.text()).__contains__, texts)) and shown)

    def lose(self, text):
        self.until(lambda: text not in self.text())

    def command(self, words):
        """Through the palette."""
        self.press("ctrl+k")
        self.see("Type a command")
        self.enter(words)

    def order(self):
        return [label.title for label in self.workspace.tab_bar.labels]


def start(segue, file, prompt=None, **options):
    connection = segue.connection()
    team = load_team(file, env=connection.env)
    return segue.call(sessions.Start(team=team, prompt=prompt, **{"cwd": file.parent} | options)).session


def alone(segue, session):
    """Closes the tabs of other tests on the shared engine."""
    if len(segue.call(tabs.ListTabs())) > 1:
        segue.call(tabs.CloseTabs(session=session, which="others"))
    return session
