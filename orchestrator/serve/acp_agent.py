"""This module serves an agent to editors over the Agent Client Protocol (ACP), for `segue acp`."""

import asyncio
import base64
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import unquote, urlsplit

import acp
from acp import schema as s

from orchestrator.client import slash
from orchestrator.config.text_files import read_text
from orchestrator.display.approvals import approval_text, unread
from orchestrator.display.remedies import error_message, with_advice
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.items import Call, Message, Reply, ToolResult
from orchestrator.model.team import Team
from orchestrator.model.text import one_line
from orchestrator.serve.acp_servers import give_variables, with_servers
from orchestrator.serve.acp_updates import Translator, described, diff, fenced, said, whole_file
from orchestrator.serve.threads import Replied, updates_of
from orchestrator.system.threads import in_thread
from orchestrator.transport.protocol import Transport, Verb
from orchestrator.verbs.files.changes import ReadReplaced
from orchestrator.verbs.read.conversation import ReadConversation
from orchestrator.verbs.read.listing import FindSession, ListSessions
from orchestrator.verbs.run import control, follow, sessions
from orchestrator.verbs.run.approvals import Answer, ApprovalRequest, ListApprovals
from orchestrator.verbs.run.attachments import Attachment

R = TypeVar("R")

_LINES = re.compile(r"L(\d+)(?:[:-]L?(\d+))?")
_OUT_OF_REQUESTS = re.compile(r"Stopped at max_iterations|\S+ stopped at its limit on requests")
_STOPS: dict[str, s.StopReason] = {"length": "max_tokens", "refusal": "refusal"}


def serve_editor(transport: Transport, team: Team, sandbox: bool | None) -> None:
    async def serve() -> None:
        # Each running turn holds a thread of this pool.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(256))
        await acp.run_agent(cast(acp.Agent, Editor(transport, team, sandbox)), use_unstable_protocol=True)

    asyncio.run(serve())


@contextmanager
def _as_rpc_error() -> Iterator[None]:
    try:
        yield
    except SegueError as error:
        code = -32602 if isinstance(error, BadInput) else -32603
        raise acp.RequestError(code, error_message(error)) from None


class Editor:
    def __init__(self, transport: Transport, team: Team, sandbox: bool | None) -> None:
        self._transport, self._team, self._sandbox = transport, team, sandbox
        self._open: dict[str, Translator] = {}
        self._cancelled: set[str] = set()
        self._stops: dict[str, str] = {}
        """How the latest request of each session's turn ended."""
        self._later: set[asyncio.Future[None]] = set()

    def on_connect(self, conn: acp.Client) -> None:
        self._client = conn

    async def _do(self, verb: Verb[R]) -> R:
        with _as_rpc_error():
            return await in_thread(self._transport.call, verb)

    async def initialize(self, protocol_version: int, **_: Any) -> s.InitializeResponse:
        able = s.AgentCapabilities(
            load_session=True,
            prompt_capabilities=s.PromptCapabilities(image=True, embedded_context=True),
            session_capabilities=s.SessionCapabilities(list=s.SessionListCapabilities()),
        )
        me = s.Implementation(name="segue", title="Segue", version=version("segue"))
        return s.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION, agent_capabilities=able, agent_info=me
        )

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> s.NewSessionResponse:
        team = with_servers(self._team, mcp_servers or (), self._transport)
        here = None if self._transport.remote else Path(cwd)
        start = sessions.Start(team=team, cwd=here, sandbox=self._sandbox, tab=False)
        session = (await self._do(start)).session
        self._open[session] = Translator(session, cwd)
        # The editor must know of the session before it hears of its commands.
        self._later.add(offer := asyncio.ensure_future(self._offer_commands(session)))
        offer.add_done_callback(self._later.discard)
        return s.NewSessionResponse(session_id=session)

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> s.LoadSessionResponse:
        if agent := await self._do(control.ReadAgent(session=session_id, default=True)):
            give_variables(agent.toolsets, mcp_servers or (), self._transport)
        found = await self._do(ReadConversation(session=session_id))
        translator = self._open[session_id] = Translator(found.info.session, found.info.cwd)
        for line in found.lines:
            if isinstance(line.content, Message | Reply | ToolResult):
                for update in translator.history(line.content):
                    await self._client.session_update(session_id, update)
        await self._offer_commands(session_id)
        await self._show_usage(session_id)
        return s.LoadSessionResponse()

    async def list_sessions(self, cwd: str | None = None, **_: Any) -> s.ListSessionsResponse:
        rows = (await self._do(ListSessions(limit=500))).rows
        found = [
            s.SessionInfo(
                session_id=it.session,
                cwd=it.cwd,
                title=it.title,
                updated_at=datetime.fromtimestamp(it.updated, UTC).isoformat(),
            )
            for depth, it in reversed(rows)
            if not (depth or it.batch) and it.entries and (cwd is None or Path(cwd).resolve() == Path(it.cwd))
        ]
        return s.ListSessionsResponse(sessions=found)

    async def _offer_commands(self, session: str) -> None:
        agent = await self._do(control.ReadAgent(session=session))
        offered = [
            s.AvailableCommand(
                name=name,
                description=about,
                input=s.AvailableCommandInput(s.UnstructuredCommandInput(hint=takes)) if takes else None,
            )
            for name, (takes, about, run) in slash.offered(agent).items()
            if run or takes  # An editor has its own help, and its own way to exit.
        ]
        await self._client.session_update(session, s.AvailableCommandsUpdate(available_commands=offered))

    async def _show_usage(self, session: str) -> None:
        if (info := await self._do(FindSession(session=session))).window:
            cost = None if info.cost is None else s.Cost(amount=info.cost, currency="USD")
            await self._client.session_update(
                session, s.UsageUpdate(used=info.tokens, size=info.window, cost=cost)
            )

    async def cancel(self, session_id: str, **_: Any) -> None:
        self._cancelled.add(session_id)
        await self._do(control.Interrupt(session=session_id))

    async def prompt(self, session_id: str, prompt: Sequence[Any], **_: Any) -> s.PromptResponse:
        if session_id not in self._open:
            raise acp.RequestError(-32602, "That session is not open. Load it first.")
        self._cancelled.discard(session_id)
        self._stops.pop(session_id, None)
        text, attached = _message(prompt)
        info = await self._do(FindSession(session=session_id))
        command = None
        # A mention of a file begins with a slash too.
        if text.startswith("/") and isinstance(prompt[0], s.TextContentBlock) and prompt[0].text.strip():
            agent = await self._do(control.ReadAgent(session=session_id))
            with _as_rpc_error():
                command = await in_thread(slash.parse, self._transport, session_id, agent, text)
        if command == ("resume", ""):  # `Wait` resumes too, and follows the turn from its first event.
            return await self._finish_turn(session_id, control.Wait(session=session_id, live=True))
        if command:
            with _as_rpc_error():
                output = await in_thread(slash.run, self._transport, session_id, *command)
            await self._client.session_update(session_id, said(f"````\n{output}\n````\n"))
            await self._show_usage(session_id)
            return s.PromptResponse(stop_reason="end_turn")
        asked = await self._do(ListApprovals(session=session_id))
        verb: Verb[follow.Result] = sessions.Send(
            session=session_id, text=text, attachments=attached, entitle=not info.entries, live=True
        )
        if asked and asked[0].question:
            verb = Answer(request=asked[0].id, text=text, via="editor", top=info.session, live=True)
        return await self._finish_turn(session_id, verb)

    async def _finish_turn(self, session: str, verb: Verb[follow.Result]) -> s.PromptResponse:
        result = await self._follow(session, verb)
        while session not in self._cancelled and result.status == "waiting":
            asked = await self._do(ListApprovals(session=session))
            if not asked or asked[0].question:
                words = asked[0].reason if asked else with_advice(result.reason, result.remedy)
                await self._client.session_update(session, said(f"\n\n{words}"))
                break
            if answer := await self._ask(session, asked[0]):
                try:
                    result = await self._follow(session, answer)
                except acp.RequestError:
                    # If a message came meanwhile, the user is asked again, and sees it.
                    now = await self._do(ListApprovals(session=session))
                    if not any(it.queued and it.id != answer.request for it in now):
                        raise
            else:
                await self.cancel(session)
        if session in self._cancelled or result.outcome == "interrupted":
            return s.PromptResponse(stop_reason="cancelled")
        stop = _stop_reason(result, self._stops.get(session, ""))
        why = with_advice(result.reason, result.remedy)
        if stop != "end_turn":
            await self._client.session_update(session, said(f"\n\n{why}"))
        elif result.status == "failed":
            raise acp.RequestError(-32603, why)
        return s.PromptResponse(stop_reason=stop)

    async def _follow(self, session: str, verb: Verb[follow.Result]) -> follow.Result:
        with _as_rpc_error():
            async with aclosing(updates_of(partial(self._transport.call, verb))) as news:
                while not isinstance(each := await anext(news), Replied):
                    for update in self._open[session].live(each):
                        await self._client.session_update(session, update)
                    if isinstance(each, follow.Happened):
                        await self._notice(session, each)
        return each.reply

    async def _notice(self, session: str, event: follow.Happened) -> None:
        if event.type == "reply_received":
            await self._show_usage(session)
        if event.type == "files_changed":
            await self._show_writes(session, event)
        elif event.session == session and event.type in ("reply_received", "request_failed"):
            self._stops[session] = event.data.get("stop") or event.data["failure"]["kind"]

    async def _show_writes(self, session: str, event: follow.Happened) -> None:
        """Shows whole files as diffs from their checkpoint. The disk may have the new text already."""
        translator, latest = self._open[session], dict[str, str]()
        for id, (path, content) in translator.writes.pop(event.session, {}).items():
            with suppress(acp.RequestError):  # It was not recorded, so it stays shown as text.
                old = await self._do(ReadReplaced(session=event.session, seq=event.seq, path=path))
                shown = diff(old.path, latest.get(old.path, old.text), content)
                await self._client.session_update(session, s.ToolCallProgress(tool_call_id=id, content=shown))
                latest[old.path] = content

    def _proposed(self, asked: ApprovalRequest, path: str, content: str) -> list[Any]:
        """Returns the diff of a whole file whose call waits, so that the disk still has the old text."""
        file = Path(asked.cwd, os.path.expanduser(path))
        if not self._transport.remote:
            with suppress(BadInput):
                return diff(str(file), read_text(file) if os.path.exists(file) else None, content)
        return fenced(asked.diff or content)

    async def _ask(self, session: str, asked: ApprovalRequest) -> Answer | None:
        """Asks the editor for permission. Returns None if the user cancelled the turn instead."""
        translator, shown = self._open[session], approval_text(asked)
        call = described(made := Call(id="", name=asked.tool, arguments=asked.arguments), asked.cwd)
        if written := whole_file(made):
            call["content"] = await in_thread(self._proposed, asked, *written)
        if not call["content"]:
            whole = "\n".join([*(line for line, _ in shown.lines), shown.reason])
            call["content"] = fenced(whole)
        elif asked.queued:
            call["content"] = [*fenced("\n".join(line for line, _ in unread(asked))), *call["content"]]
        if asked.queued:  # An editor may show only the title.
            call["title"] = f"Unread message: {one_line(asked.queued[-1], 100)} | {call['title']}"
        options = [
            s.PermissionOption(option_id="once", name="Allow", kind="allow_once"),
            s.PermissionOption(option_id="always", name=f"Always allow {shown.always}", kind="allow_always"),
            s.PermissionOption(option_id="deny", name="Deny", kind="reject_once"),
        ]
        options = [each for each in options if shown.always or each.option_id != "always"]
        given = await self._client.request_permission(
            session, s.ToolCallUpdate(tool_call_id=translator.call_id(asked), **call), options
        )
        if not isinstance(given.outcome, s.AllowedOutcome):
            return None
        choice = given.outcome.option_id
        return Answer(
            request=asked.id,
            approved=choice in ("once", "always"),
            always=choice == "always",
            via="editor",
            top=translator.session,
            live=True,
        )


def _stop_reason(result: follow.Result, last_stop: str) -> s.StopReason:
    if not (result.outcome and result.reason):
        return "end_turn"
    return "max_turn_requests" if _OUT_OF_REQUESTS.match(result.reason) else _STOPS.get(last_stop, "end_turn")


def _message(blocks: Sequence[Any]) -> tuple[str, tuple[Attachment, ...]]:
    words, attached = [], []
    for block in blocks:
        match block:
            case s.TextContentBlock():
                words.append(block.text)
            case s.ImageContentBlock():
                attached.append(
                    Attachment(name=_path(block.uri or "pasted"), data=base64.b64decode(block.data))
                )
            case s.ResourceContentBlock():
                words.append(_path(block.uri))
            case s.EmbeddedResourceContentBlock(resource=it):
                data = (
                    it.text.encode() if isinstance(it, s.TextResourceContents) else base64.b64decode(it.blob)
                )
                words.append(_path(it.uri))
                attached.append(Attachment(name=_path(it.uri), data=data))
    return " ".join(words).strip(), tuple(attached)


def _path(uri: str) -> str:
    """Keeps the lines of a selection, as in `big.py#L120-121`, so that it is not taken for the whole file."""
    if not uri.startswith("file:"):
        return uri
    parts = urlsplit(uri)
    lines = _LINES.fullmatch(unquote(parts.fragment))
    return unquote(parts.path) + (f"#L{'-'.join(filter(None, lines.groups()))}" if lines else "")
