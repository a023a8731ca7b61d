"""The same batch on two engines, each with its own Ray head, over a primary and its standby."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks.chaos.cluster import HEAD, WORKERS, Cluster, until
from benchmarks.chaos.trial import Trial
from benchmarks.chaos.workload import Model
from eventstore.location import Server
from orchestrator.transport.link import Link
from tests import servers

_DISASTERS_IN_A_HUNDRED = 3
_SHORT_FREEZE_SECONDS = 0.3


class Failover(Trial):
    nodes = WORKERS
    calls_between = range(1, 5)
    sharing = ()  # The engines decide.

    def __init__(self, cluster: Cluster, model: Model, work: Path, tasks: int, seed: int) -> None:
        super().__init__(cluster, model, work, tasks, seed)
        self._primary = servers.Postgres(host=HEAD)
        self._standby = servers.Postgres(self._primary, host=HEAD)
        url = self._env["SEGUE_DATABASE_URL"] = servers.url(self._primary.port, self._standby.port, host=HEAD)
        self.location = Server(url, cluster.root)
        self._links = {node: Link(self._home(node), self.location) for node in WORKERS}
        self.refusal, self._node = None, WORKERS[0]

    def _home(self, node: str) -> Path:
        return self.cluster.root / f"state-{node[-1]}"

    def _command(self, *arguments: str) -> list[str]:
        place = ["env", "-C", str(self.work), f"SEGUE_HOME={self._home(self._node)}"]
        return [*self.cluster.inside(self._node), *place, *super()._command(*arguments)]

    def _boot(self) -> None:
        for node in WORKERS:
            self._go_to(node)

    def _go_to(self, node: str) -> None:
        """Commands run there from now on."""
        self._node, self.link = node, self._links[node]
        until(lambda: not self.segue("up").returncode, f"an engine on {node}")

    def stop(self) -> None:
        for node in WORKERS:
            self._node = node
            super().stop()

    def close(self) -> None:
        super().close()
        for server in (self._primary, self._standby):
            server.close()

    def _running(self) -> list[dict[str, Any]]:
        return [
            actor.model_dump() | {"node": node}
            for node, link in self._links.items()
            for actor in link.status().actors
        ]

    def _disasters(self, kills: int) -> list[Callable[[], None]]:
        freeze, thaw, kill = (
            partial(self.cluster.signal, number=each)
            for each in (signal.SIGSTOP, signal.SIGCONT, signal.SIGKILL)
        )
        cut, mend = (partial(self.cluster.wire, up=up) for up in (False, True))
        kinds: list[Callable[[], None]] = [
            partial(self._lose_engine, "killed engine", self._kill_engine, None),
            self._lose_primary,
            partial(self._lose_engine, "frozen node", freeze, thaw),
            partial(self._lose_engine, "cut network", cut, mend),
            partial(self._lose_engine, "killed Ray head", self._kill_ray_head, None),
            self._freeze_primary,
            partial(self._lose_engine, "killed node", kill, None),
        ]
        return kinds * max(1, kills * _DISASTERS_IN_A_HUNDRED // 100 // len(kinds))

    def _kill_something(self) -> None:
        pid = self._random.choice(actors := self._actors())["pid"]
        kind = self._random.choice(["actor", "briefly frozen actor"])
        with suppress(ProcessLookupError):
            if kind == "actor":
                self._time(kind, [each for each in actors if each["pid"] == pid], lambda: os.kill(pid, 9))
            else:
                os.kill(pid, signal.SIGSTOP)
                time.sleep(_SHORT_FREEZE_SECONDS)
                os.kill(pid, signal.SIGCONT)
            self.kills[kind] += 1

    def _kill_engine(self, node: str) -> None:
        psutil.Process(self._links[node].status().pid or -1).kill()

    def _kill_ray_head(self, node: str) -> None:
        for process in self.cluster.processes(node):
            with suppress(psutil.Error):
                if process.name() in ("gcs_server", "raylet"):
                    process.kill()

    def _lose_engine(
        self, kind: str, harm: Callable[[str], None], heal: Callable[[str], None] | None
    ) -> None:
        """No command runs until the sessions are back, since one would start the engine again."""
        node = self._random.choice(actors := self._actors())["node"]
        self.kills[kind] += 1
        self.stop_batch()
        self._time(kind, [each for each in actors if each["node"] == node], lambda: harm(node), tend=False)
        if heal:
            heal(node)
        self._go_to(node)

    def _lose_primary(self) -> None:
        self.kills["killed primary"] += 1
        lost, self._primary = self._primary, self._standby
        lost.kill()
        time.sleep(self._random.random())
        self._primary.promote()
        lost.close()
        self._standby = servers.Postgres(self._primary, port=lost.port, host=HEAD)

    def _freeze_primary(self) -> None:
        self.kills["frozen primary"] += 1
        self._primary.send(signal.SIGSTOP)
        time.sleep(self._random.uniform(2, 12))
        self._primary.send(signal.SIGCONT)
