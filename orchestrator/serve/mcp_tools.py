"""This module offers Segue's agents as the tools of an MCP server.

No tool approves a call: that is left to a person.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Annotated, Any, TypeVar

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field

from orchestrator.display.remedies import error_message, with_advice
from orchestrator.model.errors import SegueError
from orchestrator.model.text import brief
from orchestrator.serve.threads import Replied, updates_of
from orchestrator.session.events import ReplyReceived
from orchestrator.transport.protocol import Transport, Verb
from orchestrator.verbs.context.compaction import Compact
from orchestrator.verbs.read.listing import FindSession
from orchestrator.verbs.read.search import Search
from orchestrator.verbs.run.control import Interrupt, Wait
from orchestrator.verbs.run.follow import Happened, Result
from orchestrator.verbs.run.sessions import Send, Start

R = TypeVar("R")
Session = Annotated[str, Field(description="From `start`")]
Seconds = Annotated[float, Field(ge=0, le=3600, description="How long to wait. The work goes on after that")]
_USUAL_WAIT = 45
"""Clients commonly time a call out after a minute."""
_READS = ToolAnnotations(read_only_hint=True)


class Standing(BaseModel):
    session: str
    status: str
    reply: str = ""
    note: str = ""
    cost_usd: float | None = None


def _standing(result: Result) -> Standing:
    note = with_advice(result.reason, result.remedy)
    if result.status == "waiting" and not (result.remedy and result.remedy.action == "wake"):
        note += "\nOnly the user can do that. Tell them, and then call `wait`."
    return Standing(
        session=result.session, status=result.status, reply=result.reply, note=note, cost_usd=result.cost_usd
    )


@contextmanager
def _as_tool_errors() -> Iterator[None]:
    try:
        yield
    except SegueError as error:
        raise ToolError(error_message(error)) from None


def serve_agents(transport: Transport, template: Start) -> None:
    team = template.team
    agents = "\n".join(f"- {name}: {agent.description}" for name, agent in team.agents.items())
    server = MCPServer(
        "segue",
        instructions="Hand work to agents whose sessions outlast this connection.",
        log_level="WARNING",
    )

    async def do(verb: Verb[R]) -> R:
        with _as_tool_errors():
            return await asyncio.to_thread(transport.call, verb)

    async def steerable(session: str) -> str:
        """Refuses another agent file's session, which may have permissions that this server lacks."""
        info = await do(FindSession(session=session))
        if info.agent not in team.agents or (info.yolo and not template.yolo):
            raise ToolError(f"Session {info.session} is not one that this server may steer.")
        return info.session

    @server.tool(
        description=f"Give a task to an agent. It sees nothing but the prompt. The agents:\n{agents}"
    )
    async def start(
        prompt: str, context: Context[Any], agent: str = team.default_agent, seconds: Seconds = _USUAL_WAIT
    ) -> Standing:
        began = await do(template.model_copy(update={"prompt": prompt, "agent": agent}))
        return await wait(began.session, context, seconds)

    @server.tool()
    async def send(
        session: Session, text: str, context: Context[Any], seconds: Seconds = _USUAL_WAIT
    ) -> Standing:
        """Send a further message. A busy session takes it between two steps."""
        sent = await do(Send(session=await steerable(session), text=text, detach=True))
        return await wait(sent.session, context, seconds)

    @server.tool(annotations=_READS)
    async def wait(session: Session, context: Context[Any], seconds: Seconds = _USUAL_WAIT) -> Standing:
        """Wait for a session's answer. While its status is `running`, call this again."""
        session, deadline, steps = await steerable(session), time.monotonic() + seconds, 0
        news = updates_of(partial(transport.call, Wait(session=session, live=True)))
        with _as_tool_errors():
            async with aclosing(news):
                async for each in news:
                    if isinstance(each, Replied):
                        return _standing(each.reply)
                    if isinstance(each, Happened) and isinstance(event := each.event, ReplyReceived):
                        doing = "; ".join(f"{it.name} {brief(it.arguments, 80)}" for it in event.reply.calls)
                        await context.report_progress(steps := steps + 1, message=doing or "Answering")
                    if time.monotonic() > deadline:
                        break
        return Standing(session=session, status="running", note="It goes on. Call `wait` for its answer.")

    @server.tool()
    async def interrupt(session: Session) -> Standing:
        """Stop a session's turn."""
        return _standing(await do(Interrupt(session=await steerable(session))))

    @server.tool()
    async def compact(session: Session, instructions: str = "") -> dict[str, Any]:
        """Shrink a session's context to a briefing. `instructions` say what the summary should attend to."""
        done = await do(Compact(session=await steerable(session), instructions=instructions))
        return {key: vars(done)[key] for key in ("session", "tokens_before", "tokens_after")}

    @server.tool(annotations=_READS)
    async def search(text: str, session: str | None = None) -> list[dict[str, Any]]:
        """Find text in one session or in all, even where it was compacted away."""
        hits = (await do(Search(text=text, session=session))).hits
        return [{key: vars(hit)[key] for key in ("session", "title", "seq", "excerpt")} for hit in hits]

    server.run()
