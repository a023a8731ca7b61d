"""`ChatSession` sends chat's messages and slash commands to a session, and prints what happens."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Queue

from orchestrator.cli import options as o
from orchestrator.cli.approval_prompt import TypedAnswer
from orchestrator.cli.chat.editor import KEYS
from orchestrator.cli.markdown import MarkdownPrinter
from orchestrator.cli.output import note, print_passages, say, takes_colour, write
from orchestrator.cli.printer import Printer, print_message
from orchestrator.client.mentions import mentioned
from orchestrator.config.expand import expand_prose
from orchestrator.config.keys import Keys
from orchestrator.display.diffs import patch_lines
from orchestrator.display.remedies import error_message, with_advice
from orchestrator.model.errors import SegueError
from orchestrator.model.items import Message, Reply
from orchestrator.model.listing import Info
from orchestrator.model.team import AgentConfig
from orchestrator.model.text import one_line
from orchestrator.system.threads import start_thread
from orchestrator.transport.protocol import Verb
from orchestrator.verbs.admin.engine import StartEngine
from orchestrator.verbs.read.listing import FindSession, ListPrompts, ListSessions
from orchestrator.verbs.run.approvals import Answer, ApprovalRequest, ListApprovals
from orchestrator.verbs.run.control import Interrupt, ReadAgent, Wait
from orchestrator.verbs.run.follow import Began, Follow, Happened, Result
from orchestrator.verbs.run.inputs import choose_agent
from orchestrator.verbs.run.queued_messages import ListQueued
from orchestrator.verbs.run.sessions import Send, Start
from orchestrator.verbs.run.user_commands import CommandPrinted, RunCommand
from orchestrator.verbs.verb import Tick, Update
from orchestrator.verbs.workspace.tabs import MarkPrinted

_FOLLOW_AGAIN_SECONDS = 5
_RECENT_ITEMS, _RECENT_LINES = 6, 12


class _Unwanted(Exception):
    """An observer raises this to end its verb."""


@contextmanager
def _printing_errors() -> Iterator[None]:
    try:
        yield
    except SegueError as error:
        note(error_message(error, "chat"), "red")


class ChatSession:
    def __init__(self, session: str | Start, typed: Queue[str], width: Callable[[], int]) -> None:
        self._transport, self._start = o.transport(), session
        self.below: list[Info] = []
        """Its sub-agents."""
        self.agent: AgentConfig | None = (
            choose_agent(session.team, session.agent)
            if isinstance(session, Start)
            else self._transport.call(ReadAgent(session=session))
        )
        self.markdown = MarkdownPrinter(width) if takes_colour(sys.stdout) else None
        self._printer = Printer(False, chat=True, markdown=self.markdown)
        self._refreshed_at, self._latest = 0.0, object()
        self._answered: set[str] = set()
        self._printed: dict[str, int] = {}
        """The last event that was printed of each session that is followed."""
        self._command_wanted = False
        self._attached = session.attachments if isinstance(session, Start) else ()
        """The files from `--attach`, which go with the first message."""
        self.session: str | None = None
        self.info: Info | None = None
        self.typed = typed
        self.queued: list[str] = []
        self.approvals: list[ApprovalRequest] = []
        self.unsent = ""
        """A message that was refused, which the prompt offers again."""

    @property
    def busy(self) -> bool:
        return bool(self.typed.unfinished_tasks or (self.info and self.info.status == "running"))

    def commands(self) -> list[tuple[str, str, str]]:
        from orchestrator.client import slash

        return [(name, takes, about) for name, (takes, about, _) in slash.offered(self.agent).items()]

    def prompts(self) -> list[str]:
        with suppress(SegueError):
            return self._transport.call(ListPrompts())
        return []

    def _start_engine(self) -> None:
        with suppress(SegueError):  # The first message reports it.
            self._transport.call(StartEngine())

    def work(self) -> None:
        """Handles the typed lines in order. It runs in a thread, because verbs block."""
        if isinstance(self._start, str):
            with _printing_errors():
                self._resume(self._start)
        elif self.agent and self.agent.welcome_message:
            say(
                expand_prose(self.agent.welcome_message, Keys(None, self._transport.env).env_without).rstrip()
            )
        start_thread(self._start_engine)
        while True:
            text = self.typed.get()
            with _printing_errors():
                self._take(text)
            self.typed.task_done()

    def _resume(self, session: str) -> None:
        from orchestrator.verbs.read.conversation import ReadConversation

        found = self._transport.call(ReadConversation(session=session))
        note(f"Session {session}: {one_line(found.info.title, 100)}")
        items = [line.content for line in found.lines if line.live]
        said = [
            it for it in items if (isinstance(it, Reply) and it.text) or getattr(it, "origin", "") == "user"
        ]
        for item in said[-_RECENT_ITEMS:]:
            if isinstance(item, Message):
                print_message(item)
            elif isinstance(item, Reply) and self.markdown:
                self.markdown.show_end(item.text, _RECENT_LINES)
            elif isinstance(item, Reply):
                lines = item.text.split("\n")
                say("\n".join(["…"] * (len(lines) > _RECENT_LINES) + lines[-_RECENT_LINES:]))
        self._watch(session, found.info.seq)
        if found.info.due or found.info.status in ("running", "waiting"):
            self._turn(Wait(session=session))

    def _watch(self, session: str, after: int) -> None:
        self.session = self._printer.session = session
        self._printed = printed = {session: after}
        news, due = True, 0.0

        def observe(update: Update) -> None:
            nonlocal news, due
            if self.session != session:
                raise _Unwanted
            self._printer(update)
            if isinstance(update, Happened):
                printed[update.session] = update.seq
            news = news or isinstance(update, Happened)
            if isinstance(update, Happened) and update.session == session and "agent" in update.data:
                self.agent = self._transport.call(ReadAgent(session=session))
            if isinstance(update, Tick):
                began = time.monotonic()
                mapping = self.info and self.info.map and began > due  # Its items' events are not followed.
                if news or self.queued or mapping or began - self._refreshed_at > 2:
                    self._refresh(session)
                    due = began + max(1, 20 * (time.monotonic() - began))
                news, self._refreshed_at = False, time.monotonic()

        def follow() -> None:
            while self.session == session:
                with _printing_errors(), suppress(_Unwanted):
                    verb = Follow(session=session, after=printed[session], sub_agents=True)
                    self._transport.call(verb, observe)
                for each in printed.keys() - {session}:  # The next call skips what they did meanwhile.
                    del printed[each]
                time.sleep(_FOLLOW_AGAIN_SECONDS)

        start_thread(follow)

    def _refresh(self, session: str) -> None:
        call = self._transport.call
        info = call(FindSession(session=session))
        if session != self.session:
            return
        self.info = info
        self.below = [each for _, each in call(ListSessions(under=session)).rows] if info.seq else []
        self.queued = [each.shown for each in call(ListQueued(session=session))] if info.seq else []
        self.approvals = [it for it in call(ListApprovals(session=session)) if it.id not in self._answered]

    def _take(self, text: str) -> None:
        if text.startswith(("/", "!")) and self._command(text):
            return
        self.unsent = text
        given = (*self._attached, *o.attachments(mentioned(text)))
        if self.session:
            entitle = self._transport.call(FindSession(session=self.session)).untitled
            self._turn(Send(session=self.session, text=text.strip(), attachments=given, entitle=entitle))
            self._refresh(self.session)
        elif isinstance(self._start, Start):
            self._turn(
                self._start.model_copy(update={"prompt": text.strip(), "attachments": given, "live": False})
            )
        if not self.unsent:
            self._attached = ()

    def _open(self, session: str) -> None:
        """Turns to a session that has just begun."""
        note(f"Session {session}")
        self._watch(session, 0)
        self._refresh(session)

    def _begun(self) -> str:
        """Returns the session, and starts one without a message if there is none yet."""
        if not self.session and isinstance(self._start, Start):
            empty = self._start.model_copy(update={"prompt": None, "attachments": (), "live": False})
            self._open(self._transport.call(empty).session)
        assert self.session
        return self.session

    def _clear(self) -> None:
        from orchestrator.verbs.context.forks import Clear

        if not (old := self.session):
            say("The conversation is empty already.")
            return
        fresh = self._transport.call(Clear(session=old))
        self._let_events_print()
        self._latest, self.session = object(), fresh
        say(f"This is a new conversation. `segue chat {old}` continues the last one.")
        if any(each.worktree for each in self.below):
            say(f"Its workers stay with it: `segue land {old}` merges what is left of their work.")
        self._open(fresh)

    def _run_command(self, command: str) -> None:
        ended_line = True

        def observe(update: Update) -> None:
            nonlocal ended_line
            if isinstance(update, CommandPrinted):
                write(update.text, "", sys.stdout, end="")
                ended_line = update.text.endswith("\n")
            elif not self._command_wanted:
                raise _Unwanted

        note(f"\n! {command}", "bold")
        self._command_wanted = True
        try:
            status = self._transport.call(RunCommand(session=self._begun(), command=command), observe)
            problem = f"Exit status {status}." if status else ""
        except _Unwanted:
            problem = "Stopped."
        finally:
            self._command_wanted = False
            if not ended_line:
                say()
        if problem:
            note(problem, "yellow")

    def stop_command(self) -> bool:
        """Stops the user's `!command`, and returns whether one was running."""
        running, self._command_wanted = self._command_wanted, False
        return running

    def _command(self, text: str) -> bool:
        from orchestrator.client import slash

        if (line := slash.shell_command(text)) is not None:
            self._run_command(line)
            return True
        if not (command := slash.parse(self._transport, self.session, self.agent, text)):
            return False
        if (name := command[0]) == "help":
            rows = (f"  {f'/{name} {takes}':<28} {about}" for name, takes, about in sorted(self.commands()))
            say("\n".join([KEYS, *rows]))
            return True
        note(f"\n> {text}", "bold")
        if name in ("plan", "spawn"):
            self._begun()
        if name == "compact" and self.info and self.info.status in ("idle", "failed"):
            self._compact_now(command[1])
        elif name == "clear":
            self._clear()
        elif name == "diff":
            print_passages(patch_lines(slash.run(self._transport, self.session, *command)))
        elif isinstance(output := slash.run(self._transport, self.session, *command), slash.Confirmation):
            self._let_events_print()
        else:
            say(output)
        if name == "resume" and self.session:
            self._turn(Wait(session=self.session))
        return True

    def _compact_now(self, rest: str) -> None:
        """Reports success through the compaction's own event, and failure through the error alone."""
        from orchestrator.client import slash

        self._printer.hides_failed_compaction = True
        try:
            slash.run(self._transport, self.session, "compact", rest)
        finally:
            self._let_events_print()
            self._printer.hides_failed_compaction = False

    def _turn(self, verb: Verb[Result]) -> None:
        """Returns once the command is stored. Only the most recent verb reports how the turn ended."""
        posted, self._latest = threading.Event(), verb

        def observe(update: Update) -> None:
            if isinstance(update, Began):
                self.unsent = ""
                if self.session is None:
                    self._open(update.session)
                posted.set()
            elif self._latest is verb:
                self._printer(update)

        def wait() -> None:
            try:
                result = self._transport.call(verb, observe)
            except SegueError:
                if isinstance(verb, Answer) and self.session:  # If the call still waits, it is asked again.
                    self.approvals = []
                    self._answered.discard(verb.request)
                    self._refresh(self.session)
                raise
            finally:
                posted.set()
            if self._latest is verb:
                self._conclude(result)

        start_thread(_printing_errors()(wait))
        posted.wait()

    def _let_events_print(self) -> None:
        ended = time.monotonic()
        while self._refreshed_at < ended + 0.05 and time.monotonic() < ended + 2:
            time.sleep(0.02)

    def _conclude(self, result: Result) -> None:
        self._let_events_print()
        if (
            result.reason
            and not self._transport.call(ListApprovals(session=result.session))
            and result.session == self.session
        ):
            note(
                with_advice(result.reason, result.remedy, "chat"),
                "red" if result.status == "failed" else "yellow",
            )
        with suppress(SegueError):
            self._transport.call(MarkPrinted(session=result.session))

    def next_approval(self) -> ApprovalRequest | None:
        """A request waits until what led to it has been printed."""
        shown = (it for it in self.approvals if self._printed.get(it.session, it.seq) >= it.seq)
        return next((each for each in shown if each.id not in self._answered), None)

    def answer(self, request: ApprovalRequest, given: TypedAnswer | None) -> None:
        """Sends the user's answer. None interrupts the session that asked."""
        self._answered.add(request.id)
        if given is None:
            sessions = dict.fromkeys(filter(None, (self.session, request.session)))
            self._send(*(Interrupt(session=each) for each in sessions))
            note("Interrupted.", "yellow")
        else:
            answer = Answer(request=request.id, via="chat", top=self.session, **given._asdict())
            start_thread(lambda: self._turn(answer))

    def interrupt(self) -> bool:
        if self.stop_command():
            return True
        if not ((self.busy or (self.info and self.info.status == "waiting")) and (session := self.session)):
            return False
        self._send(Interrupt(session=session))
        return True

    def _send(self, *verbs: Interrupt) -> None:
        start_thread(_printing_errors()(lambda: [self._transport.call(verb) for verb in verbs]))
