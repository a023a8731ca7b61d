"""Running Segue and its peers as their users would, each in a directory and environment of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.model import SUMMARISER, Failed, Job, Model
from benchmarks.peers import INSTRUCTION, KEY, MAX_TOKENS, MODEL
from orchestrator.transport.link import Link

ROOT = Path(__file__).parent.parent
COMMAND = str(Path(sys.executable).with_name("segue"))
LANGGRAPH, PYDANTIC_AI, DELTA, FLOOR = "LangGraph", "Pydantic AI", "LangGraph, delta channel", "bare loop"
DBOS, OPENHANDS = "Pydantic AI on DBOS", "OpenHands SDK"
PEERS = (LANGGRAPH, PYDANTIC_AI, DBOS, OPENHANDS)
DURABLE = (LANGGRAPH, DELTA, DBOS, OPENHANDS)
MB = 1e6

_PROGRAMS = {
    LANGGRAPH: ["benchmarks.peers.langgraph_agent"],
    DELTA: ["benchmarks.peers.langgraph_agent", "--delta"],
    PYDANTIC_AI: ["benchmarks.peers.pydantic_agent"],
    DBOS: ["benchmarks.peers.dbos_agent"],
    OPENHANDS: ["benchmarks.peers.openhands_agent"],
    FLOOR: ["benchmarks.peers.floor"],
}
_SAMPLE_SECONDS = 2
_PATIENCE_SECONDS = 900


class Ran(NamedTuple):
    began: float
    seconds: float
    output: str
    samples: Sequence[float]
    """Of memory, in MB."""

    @property
    def memory(self) -> float:
        return max(self.samples, default=0)


def pythons(peers: Path) -> dict[str, Path]:
    """Each peer's Python, as `scripts/peers` installs them."""
    return {
        name: peers / ("openhands" if name == OPENHANDS else "common") / "bin/python" for name in _PROGRAMS
    }


def memory(processes: Iterable[psutil.Process]) -> float:
    """Proportional set size in MB: a page that several processes share is divided among them."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            usage = process.memory_full_info()
            total += getattr(usage, "pss", usage.uss)  # Only Linux can tell the shared part.
    return total / MB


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

    def sized(self, full: int, least: int = 2) -> int:
        return max(least, round(full * self.scale))

    def rivals(self, *names: str) -> list[str]:
        """Those of `names` that can run. The bare loop needs only the SDK, which Segue has too."""
        return [name for name in names if self.peers or name == FLOOR]

    @property
    def env(self) -> dict[str, str]:
        """None of the caller's keys, proxies or tracing settings."""
        kept = {name: os.environ[name] for name in ("PATH", "TIKTOKEN_CACHE_DIR") if name in os.environ}
        return kept | {"HOME": str(self.directory), "LANG": "C.UTF-8", "SEGUE_OFFLINE": "1", **self.variables}

    def peer(
        self, name: str, jobs: Sequence[Job], at_once: int | None = None, *, sample: bool = False
    ) -> tuple[Ran, Path]:
        """Runs the jobs in a new process. Returns the directory of its database too."""
        state = Path(tempfile.mkdtemp(dir=self.directory))
        python = pythons(self.peers)[name] if self.peers else sys.executable
        prompts = [job.prompt for job in jobs]
        orders = json.dumps([self.model.url, prompts, str(state / "peer.db"), at_once or len(jobs)])
        command = [str(python), "-m", *_PROGRAMS[name]]
        return self.run(command, {"PYTHONPATH": str(ROOT)}, orders, sample=sample), state

    def run(
        self,
        command: Sequence[str],
        env: Mapping[str, str] = {},
        given: str = "",
        *,
        sample: bool = False,
        engine: "Segue | None" = None,
    ) -> Ran:
        """`sample` watches the memory of the command and its `engine`, which takes CPU from them."""
        began, samples, pipe = time.monotonic(), list[float](), subprocess.PIPE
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
                        output, errors = process.communicate(timeout=_SAMPLE_SECONDS)
                        break
                    if sample:
                        others = engine.processes() if engine else []
                        samples.append(memory([psutil.Process(process.pid), *others]))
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

    def __call__(self, *arguments: object, sample: bool = False) -> Ran:
        command = [COMMAND, *map(str, arguments)]
        env = {"SEGUE_HOME": str(self.home), "BENCHMARK_KEY": KEY}
        return self.bench.run(command, env, sample=sample, engine=self)

    def json(self, *arguments: object) -> Any:
        return json.loads(self(*arguments, "--json").output)

    def batch(
        self, jobs: Sequence[Job], share: int, at_once: int | None = None, *, sample: bool = False
    ) -> Ran:
        tasks = self.bench.directory / f"tasks-{jobs[0].number}.jsonl"
        tasks.write_text(
            "".join(json.dumps({"id": str(job.number), "prompt": job.prompt}) + "\n" for job in jobs)
        )
        options = ("--concurrency", at_once or len(jobs), "--sessions-per-actor", share, "--json")
        return self("batch", self.bench.agent_file(), tasks, *options, sample=sample)

    def status(self) -> dict[str, Any]:
        return Link(self.home).status().model_dump()

    def processes(self) -> list[psutil.Process]:
        """The engine with Ray and every actor."""
        engine = psutil.Process(self.status()["pid"] or -1)
        return [engine, *engine.children(recursive=True)]

    def cpu(self) -> float:
        """Seconds that the engine's living processes have used."""
        total = 0.0
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:2])
        return total

    def warm(self) -> None:
        """Starts the engine, and waits until it has finished warming its spare processes."""
        self("up")
        for _ in range(120):
            before = self.cpu()
            time.sleep(0.5)
            if self.cpu() - before < 0.05:
                return
        raise Failed("The engine stays busy with nothing to do.")
