"""This dialog starts a new session from an agent file."""

from pathlib import Path

from textual import on
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.suggester import SuggestFromList
from textual.widgets import Button, Input, Static

from orchestrator.agent_file.load import load_agent_file
from orchestrator.config.expand import expand_prose
from orchestrator.config.keys import Keys
from orchestrator.display.content import muted
from orchestrator.model.errors import BadInput
from orchestrator.model.text import visible
from orchestrator.system.threads import in_thread
from orchestrator.transport.protocol import Transport
from orchestrator.tui.errors import FAILURES
from orchestrator.tui.screens.dialog import Dialog, Frame, TickBox, field, typed_path
from orchestrator.verbs.run import inputs, sessions


def nearby_files() -> list[str]:
    found = [visible(path.name) for path in Path().glob("*.y*ml") if not path.name.startswith(".")]
    return sorted(found, key=lambda name: ("agent" not in name and "team" not in name, name))


class NewSession(Dialog[str]):
    def __init__(self, transport: Transport) -> None:
        super().__init__()
        self._transport = transport
        self._starting = False

    def compose(self) -> ComposeResult:
        files = nearby_files()
        first, suggester = files[0] if files else "", SuggestFromList(files)
        file = Input(first, "agent.yaml", id="file", suggester=suggester, compact=True)
        with Frame("New Session", "Enter starts · Esc cancels"):
            yield field("Agent file", file)
            yield field("Agent", Input(placeholder="the file's default", id="agent", compact=True))
            yield field("Directory", Input(placeholder="the current one", id="directory", compact=True))
            yield TickBox("Run tools without asking")
            yield Static(classes="problem")
            with Horizontal(classes="buttons"):
                yield Button("Start", "primary", compact=True)

    @on(Input.Submitted)
    @on(Button.Pressed)
    def _accept(self) -> None:
        if not self._starting:
            self._starting = True
            self.run_worker(self._submit())

    async def _submit(self) -> None:
        file, agent, directory = (box.value.strip() for box in self.query(Input))
        self.query_one(".problem", Static).update(muted("Starting…"))
        try:
            session = await in_thread(self._start, file, agent, directory, self.query_one(TickBox).value)
        except FAILURES as error:
            self._starting = False
            self.complain(error)
        else:
            self.finish(session)

    def _start(self, file: str, agent: str, directory: str, yolo: bool) -> str:
        if not file:
            raise BadInput("Name an agent file.")
        transport = self._transport
        checked = load_agent_file(typed_path(file), env=transport.env)
        chosen, cwd = inputs.choose_agent(checked.team, agent or None), typed_path(directory)
        started = transport.call(sessions.Start(team=checked.team, agent=chosen.name, cwd=cwd, yolo=yolo))
        for warning in checked.warnings:
            self.notify(warning, severity="warning", timeout=12)
        if chosen.welcome_message:
            self.notify(
                expand_prose(chosen.welcome_message, Keys(None, transport.env).env_without), timeout=12
            )
        return started.session
