"""This module freezes a sandboxed command while the user decides whether it may reach a host."""

import asyncio
from dataclasses import dataclass
from typing import Any

from orchestrator.files.sandbox.gate import Gate
from orchestrator.model.items import Call
from orchestrator.model.tools import Output
from orchestrator.tools.launch import Printout

_HEAD_START = 0.3
"""Seconds for the host to answer before the command is unfrozen, and sees that its timeout has passed."""


@dataclass(frozen=True)
class SandboxedCommand:
    call: Call
    running: asyncio.Future[Output]
    printout: Printout

    async def next_host(self, gate: Gate) -> str | None:
        """Returns the next address that the command wants to reach, or None once it has ended."""
        gate.review()
        if self.printout.frozen:
            await asyncio.sleep(_HEAD_START)
            self.printout.freeze(False)
        question = asyncio.ensure_future(gate.question())
        try:
            either: list[asyncio.Future[Any]] = [self.running, question]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            question.cancel()
        if self.running.done():
            gate.review()
            return None
        self.printout.freeze(True)
        return question.result()

    async def stop(self) -> None:
        self.running.cancel()
        await asyncio.wait([self.running])
