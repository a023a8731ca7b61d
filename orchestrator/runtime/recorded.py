"""A model provider and a toolbox that answer from a session's log, with no key and no side effect."""

import re
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from eventstore.reader import Reader
from orchestrator.model.answers import Failure, ModelResponse, OnDelta
from orchestrator.model.items import Call, ModelFacts, Reply, Text
from orchestrator.model.ports import ModelCall
from orchestrator.model.team import ModelConfig
from orchestrator.model.tools import Note, Output, Place, Run, Verdict
from orchestrator.providers.facts import default_max_tokens
from orchestrator.runtime.provider import LiveProvider
from orchestrator.session import events as e
from orchestrator.session.fold import decode
from orchestrator.session.results import preface
from orchestrator.session.state import State
from orchestrator.tools.launch import Printout
from orchestrator.tools.registry import preview
from orchestrator.tools.toolbox import Toolbox

RunLive = Callable[[Call, Output], Awaitable[Output]]
"""Runs a call for real, given its recorded output."""


class RecordedEvent(NamedTuple):
    seq: int
    at: float
    event: e.Event


class Recording:
    """Indexes one session's log. Models reuse call ids, so a call's key includes its request's number."""

    def __init__(self, reader: Reader, session: str) -> None:
        self.reader, self.session = reader, session
        self.events = [RecordedEvent(it.seq, it.at, decode(it)) for it in reader.events(session)]
        self.requests: dict[int, e.RequestSent] = {}
        self.answers: dict[int, ModelResponse | Failure] = {}
        self.facts: dict[str, ModelFacts] = {}
        self.started: dict[tuple[int, str], float] = {}
        self.results: dict[tuple[int, str], tuple[e.ToolFinished, tuple[Note, ...]]] = {}
        self.directories: list[str] = []
        request, notes = 0, list[Note]()
        for _, at, event in self.events:
            match event:
                case e.SessionStarted(setup=e.Setup(cwd=cwd)) | e.SessionChanged(cwd=str(cwd)):
                    self.directories.append(cwd)
                case e.PromptFrozen():  # A budget may have shortened the first one's `max_tokens`.
                    self.facts |= {it.model.name: it for it in (event.prompt.facts, event.summariser)}
                case e.RequestSent():
                    self.requests[event.number] = event
                case e.ReplyReceived(request=request):
                    self.answers[request] = ModelResponse(
                        reply=event.reply, stop=event.stop, usage=event.usage
                    )
                case e.SummaryReceived():
                    summary = Reply(blocks=(Text(text=event.text),))
                    self.answers[event.request] = ModelResponse(reply=summary, stop="end", usage=event.usage)
                case e.RequestFailed():
                    self.answers[event.request] = event.failure
                case e.NoteWritten():
                    notes.append(event.note)
                case e.ToolStarted():
                    self.started[request, event.call] = at
                case e.ToolFinished():
                    self.results[request, event.result.call], notes = (event, tuple(notes)), []

    def moved(self, call: Call, directory: Path) -> Call:
        """Returns the call with `directory` in place of the recorded working directory."""
        paths = "|".join(map(re.escape, sorted({*self.directories} - {"/", ""}, key=len, reverse=True)))
        arguments = re.sub(paths, lambda _: str(directory), call.arguments) if paths else call.arguments
        return call.model_copy(update={"arguments": arguments})


class RecordedProvider(LiveProvider):
    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def credentials(self, model: ModelConfig, env: Mapping[str, str]) -> tuple[ModelConfig, str | None]:
        return model, None

    async def describe(self, model: ModelConfig, key: str | None) -> ModelFacts:
        """The model's settings apply. The recording supplies what its server said."""
        known = self._recording.facts.get(model.name) or ModelFacts(model=model, max_tokens=0)
        window = model.context_size or (None if known.model.context_size else known.window)
        limit = None if known.model.max_tokens else known.max_tokens
        room = model.max_tokens or default_max_tokens(model, window, limit)
        return ModelFacts(model=model, max_tokens=room, window=window, price=model.price or known.price)

    async def call(self, request: int, call: ModelCall, on_delta: OnDelta) -> ModelResponse | Failure:
        return self._recording.answers.get(request) or Failure(kind="lost", message="It was not answered.")


class RecordedToolbox(Toolbox):
    """Offers the agent's tools and applies its permission rules, but starts no server, hook or tool."""

    def __init__(self, recording: Recording, state: State, place: Place, live: RunLive | None) -> None:
        built_in = tuple(each for each in state.agent.toolsets if not preview(each).load)
        agent = state.agent.model_copy(update={"toolsets": built_in, "hooks": ()})
        super().__init__(agent, place, state.rules, state.yolo)
        self._recording, self._state, self._live = recording, state, live

    async def screen(self, call: Call) -> Verdict:
        return await super().screen(self._recording.moved(call, self.place.cwd))

    async def run(self, call: Call, printout: Printout | None = None, runner: Run | None = None) -> Output:
        step, blob = self._state.requests.last_step, self._recording.reader.blob
        if not (step and (found := self._recording.results.get((step.number, call.id)))):
            return Output("The recording has no result for this call.", error=True)
        (finished, notes), result = found, found[0].result
        text = blob(result.full).decode() if result.full else result.text
        output = Output(
            text.removeprefix(preface(self._state, call)),
            result.error,
            tuple((image.media_type, blob(image.blob)) for image in result.images),
            notes,
            finished.add_tools,
            dict(result.seen),
            denied=result.denied,
        )
        return (
            await self._live(call, output) if self._live and not (result.denied or finished.lost) else output
        )

    async def with_diff(self, call: Call, verdict: Verdict) -> None:
        """Today's files say nothing about the recorded ones."""

    def repeatable(self, call: Call) -> bool:
        return True

    def for_program(self, call: Call) -> None:
        return None

    def maps(self, call: Call) -> bool:
        return False

    def parallel(self, call: Call) -> bool:
        return False

    def writes(self, call: Call) -> bool:
        return False

    def may_ask_for_hosts(self, call: Call) -> bool:
        return False
