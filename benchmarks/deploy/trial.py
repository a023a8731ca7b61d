"""The operator: rolls version 2 out while the users are at work, and kills processes at seeded points."""

import itertools
import math
import os
import random
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import get_args

import httpx2

from benchmarks.chaos.cluster import until
from benchmarks.deploy.evidence import KEYS, Evidence, Kill, Turn, Victim, read_ledger, unfinished
from benchmarks.deploy.fleet import Fleet, Service
from benchmarks.deploy.model import Model
from benchmarks.deploy.users import Users

_LEAD = 4
"""How many turns may begin while a step waits for its moment."""
_AIM_SECONDS = 30


class Trial:
    def __init__(self, fleet: Fleet, model: Model, evidence: Evidence, seed: int, patience: float) -> None:
        self._fleet, self._model, self._evidence = fleet, model, evidence
        self._random, self._patience = random.Random(seed), patience
        self._users = Users(fleet.workers, evidence, seed, patience)
        self._actions = itertools.cycle(("refund", "find_order"))
        self._upgrader = threading.Thread(target=self._keep_upgrading, daemon=True)

    def run(self, chats: list[list[Turn]], kills: int) -> None:
        fleet, users, turns = self._fleet, self._users, len(self._evidence.turns)
        fleet.start()
        with ThreadPoolExecutor(1) as pool:
            try:
                talking = pool.submit(users.run, chats)
                for point, name, step in self._steps(turns, kills):
                    users.allowed = max(users.allowed, point)
                    self._await_turn(point)
                    users.allowed = max(users.allowed, point + _LEAD)
                    print(f"{time.strftime('%X')} turn {users.begun}/{turns}: {name}", flush=True)
                    users.disturbed = math.inf
                    step()
                    users.disturbed = time.time()
                users.allowed = turns
                talking.result()
            finally:
                users.stopping.set()
        self._upgrader.join()
        for user in KEYS:
            listed = users.http.get(f"{fleet.workers[0].url}/chats", headers={"X-User": user})
            self._evidence.chats |= listed.raise_for_status().json()
        self._evidence.ledger = read_ledger(fleet.ledger)

    def _await_turn(self, point: int) -> None:
        until(lambda: self._users.begun >= point, f"turn {point}", 10 * self._patience)

    def _steps(self, turns: int, kills: int) -> list[tuple[int, str, Callable[[], None]]]:
        """Each step comes once its number of turns have begun. Half of the kills are of workers."""
        victims: list[Victim] = [*get_args(Victim), "worker"] * kills
        self._random.shuffle(victims := victims[:kills])
        steps: list[tuple[int, str, Callable[[], None]]] = [
            (int((n + self._random.random()) / kills * (turns - 2 * _LEAD)), f"kill {victim}", kill)
            for n, victim in enumerate(victims)
            for kill in [partial(self._kill, victim, self._random.random())]
        ]
        steps += [
            (turns * 35 // 100, "deploy the first worker", self._deploy_first),
            (turns * 50 // 100, "deploy the server", partial(self._replace, self._fleet.server)),
            (turns * 65 // 100, "deploy the second worker, and upgrade", self._deploy_last),
        ]
        return sorted(steps, key=lambda step: step[0])

    def _replace(self, service: Service) -> None:
        # uvicorn ends by the signal that it got.
        if (code := service.drain()) not in (0, -signal.SIGTERM):
            self._evidence.errors.append(f"{service.log.stem} exited {code} from a drain.")
        service.version = "2"
        service.start()
        service.await_ready()

    def _deploy_first(self) -> None:
        self._replace(self._fleet.workers[0])
        self._evidence.stages.append(time.time())

    def _deploy_last(self) -> None:
        self._replace(self._fleet.workers[1])
        self._evidence.stages.append(time.time())
        time.sleep(2)  # Some approvals come while nobody can run their calls.
        self._upgrader.start()

    def _keep_upgrading(self) -> None:
        """It repeats, because a worker may be down, and a message to version 1 may still be queued."""
        self._evidence.stages.append(time.time())
        while not self._users.stopping.is_set():
            for worker in self._fleet.workers:
                with suppress(httpx2.TransportError):
                    self._users.http.post(f"{worker.url}/admin/upgrade", params={"old": "1"})
                self._users.stopping.wait(1)

    def _kill(self, victim: Victim, chance: float) -> None:
        """A worker dies in the middle of a tool call, the others while the model is replying."""
        fleet = self._fleet
        if victim == "engine":
            process = until(fleet.engine, "the engine")
            self._aim(self._model.replying, chance)
            self._record(victim, process)
            os.kill(process, signal.SIGKILL)
            until(lambda: fleet.engine() not in (None, process), "a worker or the server to start the engine")
            return
        service = fleet.server if victim == "server" else fleet.workers[chance < 0.5]
        if victim == "server":
            self._aim(self._model.replying, chance)
        else:
            self._aim(partial(self._runs, service, next(self._actions)), chance)
        self._record(victim, service.process.pid)
        service.kill()
        service.start()
        service.await_ready()

    def _runs(self, service: Service, action: str) -> bool:
        """Whether it has only just begun such a call."""
        return any(
            (it.process, it.action) == (service.process.pid, action) and time.time() < it.at + 0.15
            for it in unfinished(read_ledger(self._fleet.ledger))
        )

    def _aim(self, busy: Callable[[], object], chance: float) -> None:
        """Lets a further turn begin each second, in case the work has run out."""
        for _ in range(_AIM_SECONDS):
            with suppress(TimeoutError):
                until(busy, "work", 1)
                break
            if all(turn.ended for turn in self._evidence.turns):
                break
            self._users.allowed += 1
        time.sleep(chance * 10 % 1 / 10)

    def _record(self, victim: Victim, process: int) -> None:
        cut = self._model.replying() if victim == "engine" else 0
        self._evidence.kills.append(Kill(victim, process, time.time(), cut))
