"""Running Segue and its peers as their users would, each in a directory and environment of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil

from benchmarks import servers
from benchmarks.meters import MB, Cpu, Meter, family, settle
from benchmarks.model import SUMMARISER, Failed, Job, Model
from benchmarks.peers import INSTRUCTION, KEY, MAX_TOKENS, MODEL
from benchmarks.rows import SEGUE
from orchestrator.transport.link import Link

ROOT = Path(__file__).parent.parent
COMMAND = str(Path(sys.executable).with_name("segue"))
LANGGRAPH, PYDANTIC_AI, DELTA, FLOOR = "LangGraph", "Pydantic AI", "LangGraph, delta channel", "bare loop"
DBOS, OPENHANDS = "Pydantic AI on DBOS", "OpenHands SDK"
PEERS = (LANGGRAPH, PYDANTIC_AI, DBOS, OPENHANDS)
DURABLE = (LANGGRAPH, DELTA, DBOS, OPENHANDS)
RESTATE, TEMPORAL, DBOS_POSTGRES = "Restate", "Temporal", "DBOS on PostgreSQL"
LOOPS = (RESTATE, TEMPORAL, DBOS_POSTGRES)
"""Hand-written loops on durable runtimes, each with a server."""
SHORT_NAMES = {
    "restate": RESTATE,
    "temporal": TEMPORAL,
    "dbos": DBOS_POSTGRES,
    "langgraph": LANGGRAPH,
    "langgraph-delta": DELTA,
    "pydantic-ai": PYDANTIC_AI,
    "pydantic-ai-dbos": DBOS,
    "openhands": OPENHANDS,
}

_PROGRAMS = {
    LANGGRAPH: ["benchmarks.peers.langgraph_agent"],
    DELTA: ["benchmarks.peers.langgraph_agent", "--delta"],
    PYDANTIC_AI: ["benchmarks.peers.pydantic_agent"],
    DBOS: ["benchmarks.peers.dbos_agent"],
    OPENHANDS: ["benchmarks.peers.openhands_agent"],
    FLOOR: ["benchmarks.peers.floor"],
    RESTATE: ["benchmarks.peers.restate_loop"],
    TEMPORAL: ["benchmarks.peers.temporal_loop"],
    DBOS_POSTGRES: ["benchmarks.peers.dbos_loop"],
}
_SERVERS = {RESTATE: servers.restate, TEMPORAL: servers.temporal, DBOS_POSTGRES: servers.postgres}
_PATIENCE_SECONDS = 900
_TURNS = 3

T = TypeVar("T")


class Sample(NamedTuple):
    at: float
    value: float


class Ran(NamedTuple):
    began: float
    seconds: float
    output: str
    samples: Sequence[Sample]

    @property
    def peak(self) -> float:
        return max((sample.value for sample in self.samples), default=0)


def pythons(peers: Path) -> dict[str, Path]:
    """Each peer's Python, as `scripts/peers` installs them."""
    return {
        name: peers / ("openhands" if name == OPENHANDS else "common") / "bin/python" for name in _PROGRAMS
    }


def disk(directory: Path) -> float:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / MB


@dataclass(frozen=True)
class Bench:
    """What one benchmark works with. `directory` is empty at first, and is removed afterwards."""

    model: Model
    directory: Path
    peers: Path | None
    """Where the peers' virtual environments are. None leaves them out."""
    scale: float = 1
    variables: Mapping[str, str] = field(default_factory=dict)
    chosen: Collection[str] = tuple(_PROGRAMS)
    """The peers to run."""

    def sized(self, full: int, least: int = 2) -> int:
        return max(least, round(full * self.scale))

    def rivals(self, *names: str) -> list[str]:
        """Those of `names` that can run. The bare loop needs only the SDK, which Segue has too."""
        return [name for name in names if (self.peers and name in self.chosen) or name == FLOOR]

    def in_turn(
        self, run: Callable[[str], T], peers: Sequence[str], figure: Callable[[T], float]
    ) -> dict[str, T]:
        """Runs Segue and each peer. Segue and Restate are close, and a machine's speed drifts, so those two
        take turns, and the median run of each counts."""
        rivals = self.rivals(*peers)
        close = (SEGUE, RESTATE) * _TURNS if RESTATE in rivals else (SEGUE,)
        runs: dict[str, list[T]] = {name: [] for name in (SEGUE, *rivals)}
        for name in (*close, *(it for it in rivals if it != RESTATE)):
            runs[name].append(run(name))
        return {name: sorted(each, key=figure)[len(each) // 2] for name, each in runs.items()}

    @property
    def env(self) -> dict[str, str]:
        """None of the caller's keys, proxies or tracing settings."""
        kept = {name: os.environ[name] for name in ("PATH", "TIKTOKEN_CACHE_DIR") if name in os.environ}
        return kept | {"HOME": str(self.directory), "LANG": "C.UTF-8", "SEGUE_OFFLINE": "1", **self.variables}

    def peer(
        self, name: str, jobs: Sequence[Job], at_once: int | None = None, *, meter: Meter | None = None
    ) -> tuple[Ran, Path]:
        """Runs the jobs in a new process, on a new server if it has one. Returns its directory too."""
        state = Path(tempfile.mkdtemp(dir=self.directory))
        python = pythons(self.peers)[name] if self.peers else sys.executable
        prompts = [job.prompt for job in jobs]
        command = [str(python), "-m", *_PROGRAMS[name]]
        with _SERVERS.get(name, servers.embedded)(self.peers or Path(), state) as server:
            orders = json.dumps([self.model.url, prompts, server.address, at_once or len(jobs)])
            env = {"PYTHONPATH": str(ROOT)}
            return self.run(command, env, orders, meter=meter, beside=server.processes), state

    def run(
        self,
        command: Sequence[str],
        env: Mapping[str, str] = {},
        given: str = "",
        *,
        meter: Meter | None = None,
        beside: Sequence[psutil.Process] = (),
    ) -> Ran:
        """`meter` watches the command, the servers `beside` it, and all that they start."""
        began, samples, pipe = time.monotonic(), list[Sample](), subprocess.PIPE
        # After a timeout, `communicate` sends no more of its input, so a long one has to be a file.
        orders = tempfile.TemporaryFile("w+", dir=self.directory)  # noqa: SIM115
        orders.write(given)
        orders.seek(0)
        with (
            orders,
            subprocess.Popen(
                command,
                cwd=self.directory,
                env={**self.env, **env},
                stdin=orders,
                stdout=pipe,
                stderr=pipe,
                text=True,
            ) as process,
        ):
            try:
                while time.monotonic() - began < _PATIENCE_SECONDS:
                    with suppress(subprocess.TimeoutExpired):
                        output, errors = process.communicate(timeout=meter.every if meter else 2)
                        break
                    if meter:
                        watched = family(psutil.Process(process.pid), *beside)
                        samples.append(Sample(time.monotonic(), meter.read(watched)))
                else:
                    output, errors = "", f"It did not end in {_PATIENCE_SECONDS} s."
            finally:
                process.kill()
        if process.returncode:
            raise Failed(f"`{' '.join(command)}` ended with {process.returncode}: {errors[-2000:] or output}")
        return Ran(began, time.monotonic() - began, output, samples)

    @contextmanager
    def segue(self, **settings: int) -> Iterator["Segue"]:
        """A new state directory. Whatever engine it gets is stopped at the end."""
        segue = Segue(self, Path(tempfile.mkdtemp(dir=self.directory)))
        if settings:
            text = "".join(f"{name} = {value}\n" for name, value in settings.items())
            (segue.home / "settings.toml").write_text(text)
        try:
            yield segue
        finally:
            Link(segue.home).down()

    def agent_file(self, window: int = 10_000_000, **agent: object) -> str:
        """The default window is never reached, because the peers do not compact."""
        model = {
            "provider": "anthropic",
            "model": MODEL,
            "base_url": self.model.url,
            "token_key": "BENCHMARK_KEY",
            "max_tokens": MAX_TOKENS,
            "provider_opts": {"context_size": window},
            "cost": {"input": 1.0, "output": 5.0},
        }
        root = {
            "model": "main",
            "compaction_model": SUMMARISER,
            "description": "A reader",
            "instruction": INSTRUCTION,
            "toolsets": [{"type": "filesystem", "tools": ["read_file"]}],
        }
        models = {"main": model, SUMMARISER: model | {"model": SUMMARISER, "max_tokens": 8192}}
        (self.directory / "agent.yaml").write_text(
            json.dumps({"models": models, "agents": {"root": root | agent}})
        )
        return "agent.yaml"


@dataclass(frozen=True)
class Segue:
    """The installed command."""

    bench: Bench
    home: Path

    def __call__(self, *arguments: object, meter: Meter | None = None) -> Ran:
        command = [COMMAND, *map(str, arguments)]
        env = {"SEGUE_HOME": str(self.home), "BENCHMARK_KEY": KEY}
        return self.bench.run(command, env, meter=meter, beside=[self._engine()] if meter else [])

    def json(self, *arguments: object) -> Any:
        return json.loads(self(*arguments, "--json").output)

    def batch(
        self, jobs: Sequence[Job], *options: object, at_once: int | None = None, meter: Meter | None = None
    ) -> Ran:
        tasks = self.bench.directory / f"tasks-{jobs[0].number}.jsonl"
        tasks.write_text(
            "".join(json.dumps({"id": str(job.number), "prompt": job.prompt}) + "\n" for job in jobs)
        )
        options = ("--concurrency", at_once or len(jobs), "--json", *options)
        return self("batch", self.bench.agent_file(), tasks, *options, meter=meter)

    def status(self) -> dict[str, Any]:
        return Link(self.home).status().model_dump()

    def _engine(self) -> psutil.Process:
        return psutil.Process(self.status()["pid"] or -1)

    def processes(self) -> list[psutil.Process]:
        """The engine with Ray and every actor."""
        return family(self._engine())

    def cpu(self) -> float:
        """Seconds that the engine's living processes have used."""
        return Cpu()(self.processes())

    def warm(self) -> None:
        """Starts the engine, and waits until it has finished warming its spare processes."""
        self("up")
        settle(self._engine(), "The engine")
