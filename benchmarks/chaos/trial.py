"""Runs the batch as a user would, and does the damage."""

import json
import os
import random
import secrets
import signal
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.chaos.cluster import HEAD, PROGRAMS, RAY_ADDRESS, WORKERS, Cluster, until
from benchmarks.chaos.workload import BEAT, BEAT_SECONDS, KEY, SCHEDULE, SIGNAL, Model
from eventstore.opening import open_reader
from eventstore.reader import Reader
from eventstore.records import Head
from orchestrator.session.commands import COMMANDS, Pin, Signal
from orchestrator.session.events import SignalReceived
from orchestrator.system.home import database
from orchestrator.transport.link import Link

_EVENTS_OF_A_LIVE_ONE = 20
USD_A_TASK = 0.02
"""Too little to finish with, so the cap is reached and raised several times."""


class Trial:
    nodes: Sequence[str] = (HEAD, *WORKERS)
    calls_between = range(10, 40)
    sharing: Sequence[str] = ("--sessions-per-actor=2",)

    def __init__(self, cluster: Cluster, model: Model, work: Path, tasks: int, seed: int) -> None:
        self.cluster, self.model, self.work, self.tasks = cluster, model, work, tasks
        self.home = cluster.root / "state"
        self.link = Link(self.home)
        self.location = database(self.home)
        self.reader: Reader
        self.cap = tasks * USD_A_TASK
        self.caps_reached = 0
        self.overspent = 0.0
        self.kills: Counter[str] = Counter()
        self.recoveries: dict[str, list[float]] = defaultdict(list)
        self.acknowledged: dict[str, str] = {}
        """The session of each command that the engine said was on disk."""
        self.seen: dict[tuple[str, int], bytes | None] = {}
        """The digests of events that were in the log just before a kill."""
        self.refusal: str | None = ""
        self._env = {**cluster.env, "SEGUE_HOME": str(self.home), "CHAOS_KEY": KEY}
        self._random = random.Random(seed)
        self._batch: subprocess.Popen[bytes] | None = None
        self._finished = False

    def _command(self, *arguments: str) -> list[str]:
        return [str(PROGRAMS / "segue"), *arguments]

    def segue(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(self._command(*arguments), env=self._env, cwd=self.work, capture_output=True)

    def stop(self) -> None:
        self.segue("down")

    def stop_batch(self) -> None:
        """Only the command. Its tasks go on."""
        if self._batch:
            self._batch.kill()
            self._batch.wait()

    def close(self) -> None:
        self.stop_batch()

    def _disasters(self, kills: int) -> list[Callable[[], None]]:
        return [self._kill_worker, self._freeze_worker, self._restart_head]

    def _running(self) -> list[dict[str, Any]]:
        return [actor.model_dump() for actor in self.link.status().actors]

    def run(self, kills: int) -> list[dict[str, Any]]:
        """Returns the batch's table of tasks."""
        self._boot()
        reader = open_reader(self.location)
        assert reader
        self.reader = reader
        timing = [f"--every={BEAT_SECONDS}s", "--overlap=allow"]
        self._require("schedule", "add", SCHEDULE, "agent.yaml", BEAT, *timing)
        parts = len(disasters := self._disasters(kills)) + 1
        for done in range(kills):
            while disasters and done >= kills * (parts - len(disasters)) // parts:
                self._prepare()
                disasters.pop(0)()
            self._prepare()
            self._kill_something()
            # Some tasks stay back, so that every node has sessions until the last kill.
            self.model.may_end = (self.tasks - min(self.tasks // 2, 12)) * (done + 1) // kills
            print(f"{done + 1}/{kills} kills, ${self.model.spent:.2f} of ${self.cap:.2f}", flush=True)
        self.model.may_end = self.tasks
        self._until(lambda: self._finished, "the batch to finish", 900)
        self._require("schedule", "pause", SCHEDULE)
        self._until(lambda: not self.reader.due(), "the last commands")
        return list(json.loads((self.work / "batch.json").read_text())["tasks"])

    def _boot(self) -> None:
        for address in (HEAD, *WORKERS):
            self.cluster.start(address)
        self._require("up", "--ray-address", RAY_ADDRESS)

    def _require(self, *arguments: str) -> None:
        done = self.segue(*arguments)
        assert done.returncode == 0, done.stderr

    def _until(self, look: Callable[[], Any], what: str, seconds: float = 180) -> Any:
        def tend_and_look() -> Any:
            self._tend_batch()
            return look()

        return until(tend_and_look, what, seconds)

    def _tend_batch(self) -> None:
        """Runs the same command again whenever it ends unfinished, with a higher cap if it reached one."""
        self.overspent = max(self.overspent, self.model.spent - self.cap)
        code = self._batch.poll() if self._batch else -1
        if code is None or self._finished:
            return
        if code in (0, 1, 2):
            assert code != 2, (self.work / "batch.log").read_text()[-2000:]
            self._finished = True
            return
        if code == 3:
            self.caps_reached += 1
            self.cap += self.tasks * USD_A_TASK
        options = [
            "--concurrency=12",
            *self.sharing,
            f"--max-cost={self.cap:.4f}",
            "--yolo",
            "--json",
        ]
        with (self.work / "batch.json").open("w") as table, (self.work / "batch.log").open("a") as log:
            command = self._command("batch", "agent.yaml", "tasks.jsonl", *options)
            self._batch = subprocess.Popen(command, env=self._env, cwd=self.work, stdout=table, stderr=log)

    def _actors(self, node: str | None = None) -> list[dict[str, Any]]:
        def look() -> list[dict[str, Any]]:
            assert not self._finished, "The batch ended early."
            return [actor for actor in self._running() if node in (None, actor["node"])]

        return list(self._until(look, f"a session on {node or 'any node'}"))

    def _prepare(self) -> None:
        """Lets work go on for a while, then sends a command and notes what the log holds."""
        calls = len(self.model.received) + self._random.choice(self.calls_between)
        self._until(lambda: len(self.model.received) >= calls, "work to go on")
        time.sleep(self._random.random() * self.calls_between.stop / 40)
        sessions = [actor["session"] for actor in self._actors()]
        for session in sessions:
            if head := self.reader.head(session):
                self.seen[session, head.seq] = self.reader.digest(session, head.seq)
        name, session = secrets.token_hex(6), self._random.choice(sessions)
        wake = Signal(received=SignalReceived(name=SIGNAL, payload=name))
        sent = COMMANDS.envelope(
            name, session, Pin(text=f"Note {name}") if self._random.randrange(2) else wake
        )
        for _ in range(2):  # A repeat must count once.
            self.link.send([sent])
        self.acknowledged[name] = session

    def _kill_something(self) -> None:
        actors, status = self._actors(), self.link.status().model_dump()
        kind = self._random.choices(["actor", "store", "engine"], [94, 4, 2])[0]
        victim = self._random.choice(actors)["pid"]
        pid = {"actor": victim, "store": status["store_pid"], "engine": status["pid"]}[kind]
        self.kills[kind] += 1
        if kind == "actor":
            hit = [each for each in actors if each["pid"] == pid]
            spared = any(
                spare["warm"] and spare["node"] == hit[0]["node"] for spare in status["spare_actors"]
            )
            earlier = len(self.recoveries[kind])
            self._time(kind, hit, lambda: os.kill(pid, 9))
            if spared:
                self.recoveries["actor whose node had its spare"] += self.recoveries[kind][earlier:]
        else:
            os.kill(pid, signal.SIGKILL)
            self._until(
                lambda: self.link.status().model_dump().get("store_pid") not in (None, status["store_pid"]),
                kind,
            )

    def _time(
        self, kind: str, actors: Sequence[dict[str, Any]], harm: Callable[[], None], tend: bool = True
    ) -> None:
        """From the harm until another actor has taken each of these sessions over."""
        harm()
        began = time.monotonic()

        def head(session: str) -> Head:
            found = self.reader.head(session)
            assert found
            return found

        cut_off = {each["session"]: head(each["session"]) for each in actors}

        def all_back() -> bool:
            for session, before in list(cut_off.items()):
                now = head(session)
                if now.epoch > before.epoch:
                    self.recoveries[kind].append(time.monotonic() - began)
                # If it goes on in the same epoch, another engine had it already, and the victim was a zombie.
                if now.epoch > before.epoch or not now.due or now.seq > before.seq + _EVENTS_OF_A_LIVE_ONE:
                    del cut_off[session]
            return not cut_off

        (self._until if tend else until)(all_back, f"sessions to recover from a lost {kind}")

    def _node_becomes(self, address: str, state: str) -> dict[str, Any]:
        def look() -> dict[str, Any] | None:
            nodes = self.link.status().model_dump()["nodes"]
            return next(
                (node for node in nodes if (node["address"], node["state"]) == (address, state)), None
            )

        return dict(self._until(look, f"{address} to be {state}"))

    def _kill_worker(self) -> None:
        node = WORKERS[0]
        self._time("killed node", self._actors(node), lambda: self.cluster.signal(node, signal.SIGKILL))
        self.cluster.start(node, release="0.0.1")
        self.refusal = self._node_becomes(node, "refused")["problem"]
        self.cluster.signal(node, signal.SIGKILL)
        self.cluster.start(node)
        self._node_becomes(node, "ready")

    def _freeze_worker(self) -> None:
        node = WORKERS[1]
        self._time("frozen node", self._actors(node), lambda: self.cluster.signal(node, signal.SIGSTOP))
        # The session actors wake first, so that they try to write before Ray can end them.
        for process in self.cluster.processes(node):
            with suppress(psutil.Error):
                if process.cmdline()[0].startswith("ray::Session"):
                    process.resume()
        time.sleep(1)
        self.cluster.signal(node, signal.SIGCONT)

    def _restart_head(self) -> None:
        # Ray's workers do not survive their head. A service manager would start them again too.
        for address in (HEAD, *WORKERS):
            self.cluster.signal(address, signal.SIGKILL)
        self._boot()
