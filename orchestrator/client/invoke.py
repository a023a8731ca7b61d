"""This module calls one Python tool, and turns its value or its error into what the model sees."""

import asyncio
import inspect
import logging
import traceback
from collections.abc import AsyncIterator, Coroutine
from typing import Any

from pydantic import ValidationError

from orchestrator.client.agents import Agent
from orchestrator.client.functions import ToolCall, problems_in
from orchestrator.client.tool_results import Unsendable, drained, output_of
from orchestrator.model.text import without_surrogates
from orchestrator.model.tools import Output
from orchestrator.system.images import with_valid_images
from orchestrator.verbs.run.sessions import MAX_TEXT

log = logging.getLogger(__name__)


def run_tool(agent: Agent, name: str, arguments: str, call: ToolCall) -> Output:
    """Calls one of the agent's Python tools, and returns its result or error as the model sees it."""
    begun = begin_tool(agent, name, arguments, call)
    return begun if isinstance(begun, Output) else asyncio.run(begun)


def begin_tool(
    agent: Agent, name: str, arguments: str, call: ToolCall
) -> Output | Coroutine[Any, Any, Output]:
    """Like `run_tool`, but for an async tool it returns the rest of the work, for an event loop."""

    async def finish(value: object) -> Output:
        try:
            while inspect.isawaitable(value):
                value = await value
            output = output_of(await drained(value) if isinstance(value, AsyncIterator) else value)
            return await asyncio.to_thread(with_valid_images, output) if output.images else output
        except (Exception, SystemExit) as error:  # SystemExit would stop the event loop.
            return failure(name, error)
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return failure(name, error)  # It came from something that the tool awaited.

    try:
        try:
            run = agent._functions[name].prepared(arguments, call)
        except ValidationError as error:
            return Output(f"Not run. The arguments do not fit:\n{problems_in(error)}", error=True)
        if not (inspect.isawaitable(value := run()) or isinstance(value, AsyncIterator)):
            return with_valid_images(output_of(value))
    except (Exception, SystemExit) as error:
        return failure(name, error)
    return finish(value)


def failure(name: str, error: BaseException) -> Output:
    if isinstance(error, Unsendable):
        log.warning("%s: %s", name, error.output.text)
        return error.output
    text, place = f"{type(error).__name__}: {error}", traceback.extract_tb(error.__traceback__)[-1]
    log.warning("%s raised at %s:%s. %s", name, place.filename, place.lineno, text)
    log.debug("Its traceback:", exc_info=error)
    return Output(without_surrogates(text[:MAX_TEXT]), error=True)
