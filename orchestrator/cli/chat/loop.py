"""The prompt, which gives the keyboard up only for an approval."""

import asyncio
from collections.abc import Iterable
from contextlib import closing, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import TextIO, cast

from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples

from orchestrator.cli.chat.conversation import Conversation, aside
from orchestrator.cli.chat.editor import editor
from orchestrator.cli.chat.screen import Screen
from orchestrator.cli.chat.status import above_the_prompt
from orchestrator.cli.output import note, say
from orchestrator.cli.question import Asker
from orchestrator.config.expand import expand_prose
from orchestrator.config.keys import Keys
from orchestrator.model.errors import SegueError
from orchestrator.model.team import Agent
from orchestrator.verbs.engine import StartEngine
from orchestrator.verbs.listing import ListPrompts
from orchestrator.verbs.sessions import Start
from orchestrator.verbs.verb import Transport


def converse(transport: Transport, session: str | Start, agent: Agent | None) -> None:
    """`session` is an id, or how to start one from the first message."""
    if agent and agent.welcome_message and isinstance(session, Start):
        say(expand_prose(agent.welcome_message, Keys(None, transport.env).env_without).rstrip())
    note("/help lists the keys and commands. @PATH attaches a file. Ctrl-D leaves.")
    talk = Conversation(transport, session, agent)
    # Not `asyncio.run`, which would take Ctrl-C from an approval's question.
    with closing(asyncio.new_event_loop()) as loop:
        loop.run_until_complete(_Prompt(transport, talk).run())
    if talk.session:
        note(f"{'It is still working. ' * talk.busy}`segue chat {talk.session}` goes on.")


class _Prompt:
    def __init__(self, transport: Transport, talk: Conversation) -> None:
        self._transport, self._talk = transport, talk
        self._editor = editor(self._above, talk.commands, self._prompts, talk.interrupt)
        self._draft = ""
        self._screen: Screen

    def _above(self) -> StyleAndTextTuples:
        talk, width = self._talk, self._editor.output.get_size().columns
        model = talk.agent.choices[0].model.name if talk.agent else ""
        return above_the_prompt(
            self._screen.unended, talk.queued, talk.info, model, talk.busy, max(width, 20)
        )

    def _prompts(self) -> Iterable[str]:
        with suppress(SegueError):
            return self._transport.call(ListPrompts(cwd=None if self._transport.remote else str(Path.cwd())))
        return ()

    def _start_engine(self) -> None:
        with suppress(SegueError):  # The first message reports it.
            self._transport.call(StartEngine())

    async def run(self) -> None:
        self._screen = screen = Screen()
        duties = [asyncio.ensure_future(each) for each in (screen.keep_printing(), self._yield_to_news())]
        asyncio.get_running_loop().call_later(0.2, aside, self._start_engine)
        stream, talk = cast(TextIO, screen), self._talk
        with redirect_stdout(stream), redirect_stderr(stream), suppress(EOFError, KeyboardInterrupt):
            aside(talk.work)
            while (text := await self._read()) is None or text.strip().lower() not in ("/exit", "/quit"):
                if text is None:
                    await self._ask()
                elif text.strip():
                    talk.typed.put(text.replace("\r\n", "\n"))
        with suppress(KeyboardInterrupt):
            while talk.typed.unfinished_tasks:
                await asyncio.sleep(0.02)
        for duty in (left := asyncio.all_tasks() - {asyncio.current_task()} | {*duties}):
            duty.cancel()
        await asyncio.wait(left)
        screen.write("\n" * bool(screen.unended))
        screen.drain()

    async def _read(self) -> str | None:
        draft, self._draft = self._draft, ""
        return await self._editor.prompt_async(default=draft, handle_sigint=False)

    async def _yield_to_news(self) -> None:
        app, talk = self._editor.app, self._talk
        while True:
            await asyncio.sleep(0.05)
            buffer = self._editor.default_buffer
            # While $EDITOR has the terminal, the prompt is running and not being drawn.
            if not app.is_running or app.is_done or app._running_in_terminal:
                continue
            if talk.next_approval():
                self._draft = buffer.text
                app.exit(result=None)
            elif talk.unsent and not talk.typed.unfinished_tasks:
                buffer.document, talk.unsent = Document(buffer.text or talk.unsent), ""

    async def _ask(self) -> None:
        if (request := self._talk.next_approval()) is None:
            return
        async with self._screen.held:
            asker, given = Asker(), None
            with self._screen.direct(), suppress(KeyboardInterrupt, EOFError):
                given = asker.ask(request)
            self._talk.answer(request, given)
            asker.settle()  # A doubled key must not send the draft.
            self._draft += asker.draft
