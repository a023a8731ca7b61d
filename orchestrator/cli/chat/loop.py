"""This module runs chat's input loop, which pauses only to ask for an approval.

The prompt is drawn first. The rest of Segue is imported, and the agent file read, while the user types.
"""

import asyncio
import threading
from collections.abc import Callable, Iterable
from contextlib import closing, redirect_stderr, redirect_stdout, suppress
from queue import Queue
from typing import TYPE_CHECKING, TextIO, cast

from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples

from orchestrator.cli.chat.editor import editor
from orchestrator.cli.chat.output import ChatOutput
from orchestrator.cli.chat.status import above_the_prompt
from orchestrator.cli.output import note
from orchestrator.system.threads import start_thread

if TYPE_CHECKING:
    from orchestrator.cli.chat.session import ChatSession
    from orchestrator.verbs.run.sessions import Start

_PROMPT_ROWS = 12
"""The rows that a reply's draft leaves for the status, the input and its completions."""
FindTarget = Callable[[], "str | Start"]
"""Returns an existing session's id, or the request that will start one with the first message."""


def run_chat(find_target: FindTarget, first: str | None = None) -> None:
    note("/help lists the keys and commands. @PATH attaches a file. Ctrl-D exits.")
    prompt = _Prompt(find_target, first)
    # Not `asyncio.run`, which would intercept Ctrl-C at an approval prompt.
    with closing(asyncio.new_event_loop()) as loop:
        loop.run_until_complete(prompt.run())
    if prompt.failure:
        raise prompt.failure
    if (chat := prompt.chat) and chat.session:
        note(f"{'It is still working. ' * chat.busy}`segue chat {chat.session}` continues it.")


class _Prompt:
    def __init__(self, find_target: FindTarget, first: str | None) -> None:
        self.chat: ChatSession | None = None
        self.failure: Exception | None = None
        self._find_target, self._typed, self._prepared = find_target, Queue[str](), threading.Event()
        if first and first.strip():
            self._typed.put(" " * first.startswith("!") + first)  # An argument is never a shell command.
        self._editor = editor(
            self._above,
            lambda: self.chat.commands() if self.chat else (),
            self._prompts,
            lambda: bool(self.chat and self.chat.interrupt()),
        )
        self._draft = ""
        self._screen: ChatOutput

    def _work(self) -> None:
        from orchestrator.cli.chat.session import ChatSession

        try:
            self.chat = ChatSession(self._find_target(), self._typed, lambda: self._width - 1)
            self._prepared.set()
            self.chat.work()
        except Exception as error:
            self.failure = error

    @property
    def _width(self) -> int:
        return max(self._editor.output.get_size().columns, 20)

    def _above(self) -> StyleAndTextTuples:
        if (chat := self.chat) is None:
            return [("class:quiet", "\nstarting\n"), ("bold", "> ")]
        model = chat.agent.choices[0].model.name if chat.agent else ""
        height = max(self._editor.output.get_size().rows - _PROMPT_ROWS, 1)
        draft, partial_line = chat.markdown.draft(height) if chat.markdown else [], self._screen.partial_line
        return above_the_prompt(
            draft, partial_line, chat.queued, chat.info, chat.below, model, chat.busy, self._width
        )

    def _prompts(self) -> Iterable[str]:
        self._prepared.wait()
        return self.chat.prompts() if self.chat else ()

    async def run(self) -> None:
        self._screen = screen = ChatOutput()
        duties = [
            asyncio.ensure_future(each) for each in (screen.keep_printing(), self._watch_for_approvals())
        ]
        asyncio.get_running_loop().call_later(0.05, start_thread, self._work)
        stream = cast(TextIO, screen)
        with redirect_stdout(stream), redirect_stderr(stream), suppress(EOFError, KeyboardInterrupt):
            while (text := await self._read()) is None or text.strip().lower() not in ("/exit", "/quit"):
                if text is None:
                    await self._ask()
                elif text.strip():
                    self._typed.put(text.replace("\r\n", "\n"))
        await self._finish()
        self._prepared.set()
        for duty in (left := asyncio.all_tasks() - {asyncio.current_task()} | {*duties}):
            duty.cancel()
        await asyncio.wait(left)
        screen.write("\n" * bool(screen.partial_line))
        if self.chat and self.chat.markdown:
            with redirect_stdout(stream), redirect_stderr(stream):
                self.chat.markdown.finish()
        screen.drain()

    async def _finish(self) -> None:
        while self._typed.unfinished_tasks and not self.failure:
            if self.chat:
                self.chat.stop_command()
            await asyncio.sleep(0.02)

    async def _read(self) -> str | None:
        draft, self._draft = self._draft, ""
        return await self._editor.prompt_async(default=draft, handle_sigint=False)

    async def _watch_for_approvals(self) -> None:
        app, buffer = self._editor.app, self._editor.default_buffer
        while True:
            await asyncio.sleep(0.05)
            # While $EDITOR has the terminal, the prompt is running and not being drawn.
            if not app.is_running or app.is_done or app._running_in_terminal:
                continue
            if self.failure:
                app.exit(exception=EOFError)
            elif (chat := self.chat) and chat.next_approval():
                self._draft = buffer.text
                app.exit(result=None)
            elif chat and chat.unsent and not self._typed.unfinished_tasks:
                buffer.document, chat.unsent = Document(buffer.text or chat.unsent), ""

    async def _ask(self) -> None:
        from orchestrator.cli.approval_prompt import TerminalPrompt

        if not (self.chat and (request := self.chat.next_approval())):
            return
        async with self._screen.held:
            asker, given = TerminalPrompt(), None
            with self._screen.direct(), suppress(KeyboardInterrupt, EOFError):
                given = asker.ask(request)
            self.chat.answer(request, given)
            asker.settle()  # A repeated Enter must not send the draft.
            self._draft += asker.draft
