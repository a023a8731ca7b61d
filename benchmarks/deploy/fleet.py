"""The product's processes: two workers, `segue serve`, and the engine that whichever needs it starts."""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx2

import segue
from benchmarks.chaos.cluster import PROGRAMS, until
from benchmarks.deploy.evidence import KEYS

ROOT = Path(__file__).absolute().parents[2]


class Service:
    """A process on a port of its own, as a service manager would keep it."""

    def __init__(self, command: list[str], health: str, env: dict[str, str], log: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url, self.version, self.log = f"http://127.0.0.1:{port}", "1", log
        self._command, self._health, self._env = [*command, f"--port={port}"], health, env
        self.process: subprocess.Popen[bytes]
        self.draining: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        env = {**self._env, "SHOP_VERSION": self.version}
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self._command, env=env, cwd=self.log.parent, stdout=log, stderr=log
            )

    def await_ready(self) -> None:
        def answers() -> bool:
            assert self.process.poll() is None, self.log.read_text()[-2000:]
            with suppress(httpx2.TransportError):
                return httpx2.get(self.url + self._health, verify=False, trust_env=False).is_success
            return False

        until(answers, self.log.stem)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def drain(self) -> int:
        self.draining = self.process
        self.process.terminate()
        return self.process.wait(120)


class Fleet:
    def __init__(self, root: Path, model_url: str, database: str | None, plant: str | None) -> None:
        (work := root / "work").mkdir()
        self.ledger = work / "ledger.jsonl"
        self._env = {
            **{name: os.environ[name] for name in ("PATH", "TIKTOKEN_CACHE_DIR") if name in os.environ},
            **({"SEGUE_DATABASE_URL": database} if database else {}),
            "HOME": str(root),
            "LANG": "C.UTF-8",
            "PYTHONPATH": os.pathsep.join(map(str, (ROOT / "examples", ROOT))),
            "SEGUE_HOME": str(root / "state"),
            "SEGUE_OFFLINE": "1",
            "SHOP_MODEL": "anthropic/claude-haiku-4-5",
            "ANTHROPIC_BASE_URL": model_url,
        }
        self._users = root / "users.json"
        self._client = segue.Client(env=self._env, home=root / "state")
        serve = [str(PROGRAMS / "segue"), "serve", "shop:support", "--deps=shop:account_for"]
        self.server = Service(
            [*serve, "--drain-seconds=6"],
            "/healthz",
            {**self._env, "ANTHROPIC_API_KEY": KEYS["bob"]},
            work / "server.log",
        )
        app = ["--factory", f"benchmarks.deploy.plants:{plant}"] if plant else ["shop:app"]
        uvicorn = [sys.executable, "-m", "uvicorn", *app, "--timeout-graceful-shutdown=3"]
        env = {**self._env, "SHOP_USERS": str(self._users)}
        self.workers = [Service(uvicorn, "/docs", env, work / f"worker-{n}.log") for n in (1, 2)]
        self._started: list[Service] = []

    def start(self) -> None:
        create = [str(PROGRAMS / "segue"), "token", "create", "shop", "--scope=admin"]
        token = subprocess.check_output(create, env=self._env, text=True, stderr=subprocess.DEVNULL).strip()
        users = {"alice": {"key": KEYS["alice"]}, "bob": {"url": self.server.url, "token": token}}
        self._users.write_text(json.dumps(users))
        for service in (self.server, *self.workers):
            service.start()
            self._started.append(service)
        for service in self._started:
            service.await_ready()

    def engine(self) -> int | None:
        with suppress(segue.SegueError):
            return self._client.status().pid
        return None

    def close(self) -> None:
        for service in self._started:
            service.kill()
        with self._client:
            self._client.down()
