"""A Ray head and two workers, each with a network of its own. It needs Linux, `unshare` and `ip`."""

import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")

HEAD, WORKERS = "10.77.0.1", ("10.77.0.2", "10.77.0.3")
RAY_ADDRESS = f"{HEAD}:6379"
PROGRAMS = Path(sys.executable).parent


def isolated(command: Sequence[str]) -> list[str]:
    """`command` in namespaces with no way out. Every process that it can see is one that it started."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    namespaces = ["--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    # The shell stays as process 1, to reap orphans.
    return ["unshare", *as_root, *namespaces, "/bin/bash", "-c", '"$@"; exit', "chaos", *command]


def until(look: Callable[[], T | None], what: str, seconds: float = 180) -> T:
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting for {what}.")
        time.sleep(0.05)
    return found


def _network(pid: int) -> str | None:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/net")
    return None


def _ip(line: str, inside: Sequence[str] = ()) -> None:
    subprocess.run([*inside, "ip", *line.split()], check=True)


class Cluster:
    """The head shares this process's network. The workers see its files, except those in `head_only`."""

    def __init__(self, root: Path, head_only: Path) -> None:
        if os.getppid() != 1 or len(psutil.pids()) > 2:
            raise RuntimeError("This kills processes, so it runs only in a namespace of its own.")
        self.root = root
        (root / "user").mkdir()
        # Without these, Ray's API server asks cloud metadata services where it runs and posts a report.
        (root / "user" / "ray_bootstrap_config.yaml").write_text("{}")
        (root / "token").write_text(secrets.token_hex(32))
        self.env = {
            **{name: os.environ[name] for name in ("PATH", "TIKTOKEN_CACHE_DIR") if name in os.environ},
            "HOME": str(root / "user"),
            "LANG": "C.UTF-8",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(root / "token"),
            "RAY_worker_niceness": "0",
            "RAY_idle_worker_killing_time_threshold_ms": "60000",
            "SEGUE_OFFLINE": "1",
        }
        self._keepers = {HEAD: os.getpid()}
        _ip("link set lo up")
        _ip("link add name lan type bridge")
        _ip(f"addr add {HEAD}/24 dev lan")
        _ip("link set lan up")
        for number, address in enumerate(WORKERS):
            self._plug_in(address, f"wire{number}")
            subprocess.run([*self.inside(address), "mount", "-t", "tmpfs", "none", head_only], check=True)

    def _plug_in(self, address: str, wire: str) -> None:
        keeper = self._keepers[address] = subprocess.Popen(
            ["unshare", "--net", "--mount", "sleep", "inf"]
        ).pid
        until(lambda: psutil.Process(keeper).name() == "sleep", "a namespace")
        _ip(f"link add name {wire} type veth peer name eth0 netns {keeper}")
        _ip(f"link set {wire} master lan up")
        for line in ("link set lo up", f"addr add {address}/24 dev eth0", "link set eth0 up"):
            _ip(line, self.inside(address))

    def inside(self, address: str) -> list[str]:
        return (
            [] if address == HEAD else ["nsenter", f"--target={self._keepers[address]}", "--net", "--mount"]
        )

    def wire(self, address: str, *, up: bool) -> None:
        _ip(f"link set wire{WORKERS.index(address)} {'up' if up else 'down'}")

    def start(self, address: str, release: str | None = None) -> None:
        """With `release`, the node claims to have that release of Segue."""
        path = [Path(__file__).absolute().with_name("site")]
        if release:
            path.append(self.root / release)
            (record := self.root / release / f"segue-{release}.dist-info").mkdir(parents=True, exist_ok=True)
            (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: segue\nVersion: {release}\n")
        role = ["--head", "--include-dashboard=false", "--no-monitor"]
        with (self.root / "ray.log").open("a") as log:
            subprocess.run(
                [
                    *self.inside(address),
                    *(str(PROGRAMS / "ray"), "start", f"--node-ip-address={address}"),
                    *(role if address == HEAD else [f"--address={RAY_ADDRESS}"]),
                    f"--temp-dir={self.root}/{address[-1]}",
                    *("--num-cpus=2", "--num-gpus=0", '--resources={"TPU": 0}'),
                    *("--object-store-memory=100000000", "--include-log-monitor=false"),
                ],
                env={**self.env, "NODE_ADDRESS": address, "PYTHONPATH": os.pathsep.join(map(str, path))},
                cwd=self.root,
                stdout=log,
                stderr=log,
                start_new_session=True,
                check=True,
            )

    def processes(self, address: str) -> list[psutil.Process]:
        keeper = self._keepers[address]
        network = _network(keeper)
        return [
            each
            for each in psutil.process_iter()
            if each.pid not in (1, keeper) and _network(each.pid) == network
        ]

    def signal(self, address: str, number: signal.Signals) -> None:
        """Reaches all of a node, as a power cut or a paused virtual machine does."""
        reached: set[psutil.Process] = set()
        while fresh := set(self.processes(address)) - reached:
            for process in fresh:
                with suppress(psutil.Error):
                    process.send_signal(number)
            reached |= fresh
