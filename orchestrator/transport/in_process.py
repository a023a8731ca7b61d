"""`InProcess` runs the engine as a thread of the calling program, with no Ray.

It starts at once, and ends with the program.
"""

import asyncio
import atexit
import logging
import math
import os
import socket
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from eventstore.location import Location
from orchestrator.config.settings import load_settings
from orchestrator.engine.driver import Driver
from orchestrator.engine.one_process import OneProcess
from orchestrator.model.errors import BadInput
from orchestrator.system.engine_files import EngineFiles, log_to, open_private
from orchestrator.system.home import database
from orchestrator.transport.link import Link, connect


class InProcess(Link):
    """Holds the engine lock and serves the usual socket, so other clients can follow and steer its work.

    It refuses to start beside another engine, and never hands work to one.
    """

    def __init__(self, home: Path, location: Location | None = None) -> None:
        super().__init__(home, location)
        self._guard = threading.RLock()
        self._thread: threading.Thread | None = None
        self._stop: Callable[[], object] = lambda: None

    def close(self) -> None:
        """Stops this engine, if it runs. Interrupted work resumes when any engine next starts."""
        with self._guard:
            if self._thread:
                with suppress(RuntimeError):  # It has stopped already.
                    self._stop()
                self._thread.join()
                self._thread = None
                atexit.unregister(self.close)

    def _connect_or_start(
        self, env: Mapping[str, str] | None, ray_address: str | None = None
    ) -> socket.socket | None:
        if ray_address:
            raise BadInput("An engine in the caller's process cannot join a Ray cluster.")
        with self._guard:
            if self._thread and self._thread.is_alive() and (connection := connect(self.files)):
                return connection
            self.close()
            started: Future[Callable[[], object]] = Future()
            arguments = (self.files, self._for_engine(env), started)
            with self._start_lock():
                self._thread = threading.Thread(target=run, args=arguments, name="segue-engine", daemon=True)
                self._thread.start()
                atexit.register(self.close)
                self._stop = started.result()
                self.files.stopped.unlink(missing_ok=True)
            return connect(self.files)


def run(files: EngineFiles, env: Mapping[str, str], started: Future[Callable[[], object]]) -> None:
    """Runs the engine until it stops. `started` gets a function that stops it, or its start-up error."""

    async def serve(directory: Path) -> None:
        driver = Driver(files, directory, settings, OneProcess(files.home, database(files.home, env)))
        stop = partial(asyncio.get_running_loop().call_soon_threadsafe, driver.stopping.set)
        await driver.serve(env, lambda: started.set_result(stop))

    try:
        # An actor costs nothing here, and an idle engine no more than a thread.
        settings = replace(load_settings(files.home), warm_actors=0, idle_minutes=math.inf)
        with (
            files.occupied() as (_, directory),
            open(open_private(files.log, os.O_APPEND), "w") as file,
            closing(log_to(file)) as handler,
        ):
            thread = threading.get_ident()
            handler.addFilter(lambda record: record.thread == thread)
            try:
                asyncio.run(serve(directory))
            finally:
                logging.getLogger("segue").removeHandler(handler)
    except BaseException as error:
        if started.done():
            raise
        started.set_exception(error)
