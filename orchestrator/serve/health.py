"""`Health` checks API tokens against the store, and knows whether the server can do its work."""

import asyncio
import logging
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from orchestrator.model.engine import EngineStatus
from orchestrator.model.errors import DatabaseDown
from orchestrator.tokens.register import Token
from orchestrator.transport.host import VerbServer
from orchestrator.transport.monitor import StoreMonitor

_ANSWER_SECONDS = 4
"""A database that is silent for this long counts as down."""

log = logging.getLogger("segue")


class Health:
    def __init__(self, host: VerbServer, store: StoreMonitor) -> None:
        self._host, self._store = host, store
        self._threads = ThreadPoolExecutor(2, "segue-tokens")  # No other work can delay these.
        self.known: Mapping[str, Token] = {}
        """The valid tokens by digest, as of `checked_at`."""
        self.checked_at = 0.0
        self.engine = EngineStatus()
        self._problems: dict[str, str | None] = {"store": None, "engine": None}
        self._down = False

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    @property
    def ready(self) -> bool:
        return not any(self._problems.values())

    async def tokens(self) -> Mapping[str, Token]:
        """Returns the tokens that are valid now. While the database is down, it raises at once."""
        if self._down:
            raise DatabaseDown
        return await self._read_tokens()

    async def _read_tokens(self) -> Mapping[str, Token]:
        reading = asyncio.get_running_loop().run_in_executor(self._threads, self._store.tokens)
        try:
            return await asyncio.wait_for(reading, _ANSWER_SECONDS)
        except TimeoutError:
            raise DatabaseDown(f"The database has not answered for {_ANSWER_SECONDS} s.") from None

    async def check_store(self) -> None:
        began = time.monotonic()
        try:
            self.known, self.checked_at, self._down = await self._read_tokens(), began, False
            self._note("store", None)
        except Exception as error:  # If the checks ended, revoked tokens would keep their streams.
            self._down = isinstance(error, DatabaseDown)
            self._note("store", repr(error))

    async def check_engine(self) -> None:
        try:
            self.engine = await asyncio.to_thread(self._host.tend)
            self._note("engine", self.engine.problem)
        except Exception as error:
            self._note("engine", repr(error))

    def _note(self, part: str, problem: str | None) -> None:
        if problem and not self._problems[part]:
            log.warning("The server is not ready: %s", problem)
        self._problems[part] = problem
