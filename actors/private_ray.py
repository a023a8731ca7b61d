"""These functions start a private Ray that contacts no other host, or join the user's Ray cluster.

Only this user can reach the private Ray. Ray reads its settings on import, so nothing may import it before
`start` or `join` runs.
"""

import importlib
import logging
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from actors import fork_server
from orchestrator.model.errors import SegueError
from orchestrator.system.engine_files import write_private

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ROTATION_MAX_BYTES": str(4 * 2**20),
    "RAY_ROTATION_BACKUP_COUNT": "1",
    # Otherwise Ray starts its workers through `uv run` when Segue was, which resolves packages again.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}

_PRELOADED = ("actors.preloaded",)

_AGENTS = ("--dashboard_agent_command", "--runtime_env_agent_command")
_AGENT_PORTS = {
    "metrics_agent_port": -1,
    "metrics_export_port": -1,
    "dashboard_agent_listen_port": -1,
    "runtime_env_agent_port": 9,  # It must be a real one, and is never called.
}

_SYSTEM = {
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    # Every process stays in the engine's group, which is killed as one.
    "process_group_cleanup_enabled": False,
    # Ray would kill a worker when memory is low, even if other programs are the cause.
    "memory_monitor_refresh_ms": 0,
    # There is no other node to go to, so a slow or sleeping machine must not be declared dead.
    "health_check_failure_threshold": 1000,
    "local_fs_capacity_threshold": 1.0,
    # Ray runs its workers, and so their tools, at a low priority.
    "worker_niceness": 0,
    "num_workers_soft_limit": 4,
    # The raylet often connects to its own object store a moment too early, and would then wait a second.
    "raylet_client_connect_timeout_milliseconds": 25,
    "raylet_client_num_connect_attempts": 400,
    # One node needs none of these checks often. At Ray's rates they would keep an idle engine busy.
    "raylet_report_resources_period_milliseconds": 2000,
    "raylet_check_gc_period_milliseconds": 5000,
    "object_manager_timer_freq_ms": 2000,
    "gcs_pull_resource_loads_period_milliseconds": 30_000,
    "health_check_period_ms": 30_000,
    "kill_idle_workers_interval_ms": 2000,
    "local_fs_monitor_interval_ms": 30_000,
    "debug_dump_period_milliseconds": 0,
    "worker_maximum_startup_concurrency": max(2, os.cpu_count() or 2),
}


def start(directory: Path, meanwhile: Callable[[], object]) -> None:
    """Starts Ray on this machine. `meanwhile` is called while Ray's processes start."""
    token = directory / "token"
    write_private(token, secrets.token_hex(32).encode())
    os.environ.update(
        _QUIET,
        RAY_AUTH_MODE="token",
        RAY_USE_UVLOOP="0",  # Otherwise another package's choice of dependencies changes the event loop.
        RAY_AUTH_TOKEN_PATH=str(token),
        # Otherwise Ray finds its address by connecting towards a public resolver, and listens there.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    )
    os.chdir(directory)  # Ray puts this directory first on its workers' import path.
    import ray

    # On macOS it is not safe to fork a process that has loaded system frameworks.
    forked = fork_server.start(str(directory / "forks"), _PRELOADED) if sys.platform == "linux" else None
    _disable_services(forked)
    _overlap_startup(meanwhile)
    ray.init(
        "local",
        _node_ip_address="127.0.0.1",
        _temp_dir=str(directory / "ray"),  # Ray opens its directory to everyone, so it lies inside ours.
        _system_config=dict(_SYSTEM),
        # Ray finds CPUs and GPUs on this machine, but would ask a cloud's metadata service about TPUs.
        resources={"TPU": 0},
        object_store_memory=256 * 2**20,
        include_dashboard=False,
        log_to_driver=False,
        logging_level=logging.ERROR,
    )


def is_running() -> bool:
    """Returns whether all the processes that `start` made are alive."""
    worker: Any = importlib.import_module("ray._private.worker")
    return not worker._global_node.dead_processes()


def end_idle_workers() -> None:
    """Ends the workers that Ray keeps for later tasks. It starts others when it needs them."""
    import psutil

    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.name() == "ray::IDLE":
                process.kill()


def join(address: str) -> None:
    os.environ.update(_QUIET)
    import ray

    host, _, port = address.rpartition(":")
    try:
        if host:  # Ray itself would keep trying for minutes.
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        find_own_address_towards(address if host else "127.0.0.1:9")
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")[:300]
        raise SegueError(
            f"The Ray cluster at {address} cannot be joined: {cause}. Run this on one of its nodes, with "
            f"its token in RAY_AUTH_TOKEN_PATH. `segue down` goes back to this machine alone."
        ) from None


def find_own_address_towards(peer: str) -> None:
    """Makes Ray find its own address by connecting towards `peer`, instead of a public resolver."""
    services: Any = importlib.import_module("ray._private.services")
    perspective = services.node_ip_address_from_perspective
    services.node_ip_address_from_perspective = lambda given=None: perspective(given or peer)


def _overlap_startup(meanwhile: Callable[[], object]) -> None:
    """Runs `meanwhile`, then polls for the raylet, because Ray itself checks only once a second."""
    node_class: Any = importlib.import_module("ray._private.node").Node
    start_processes = node_class.start_ray_processes

    def start_and_wait(node: Any) -> None:
        start_processes(node)
        meanwhile()
        for _ in range(500):  # After that Ray goes on waiting, and reports the failure.
            if node.get_gcs_client().get_all_node_info():
                break
            time.sleep(0.01)

    node_class.start_ray_processes = start_and_wait


def _disable_services(worker_command: list[str] | None) -> None:
    """Patches out services that Ray has no setting for. This is why Ray's version is pinned."""
    from ray._private import services
    from ray._private.node import Node
    from ray._raylet import persist_port  # type: ignore[attr-defined]

    # The API server asks cloud metadata services where it runs and posts a usage report, whatever the
    # settings. The other two serve the autoscaler and the terminal, and cost a process each.
    for name in ("start_api_server", "start_monitor", "start_log_monitor"):
        getattr(Node, name)
        setattr(Node, name, lambda *_, **__: None)

    start_process = services.start_ray_process

    # The dashboard's agent would open ports, and no worker has a runtime environment. Each agent costs a
    # second of CPU. The raylet insists on some process in the place of each, and on being told which ports it
    # chose.
    def start_without_agents(command: list[str], *arguments: Any, **options: Any) -> Any:
        flags = dict(word.partition("=")[::2] for word in command)
        if worker := flags.get("--python_worker_command"):
            changed = dict.fromkeys(_AGENTS, '/bin/sh -c "read -r _"')
            changed["--num_prestart_python_workers"] = "2"  # The store's, and the first session's.
            if worker_command:
                usual = worker.removeprefix(subprocess.list2cmdline([sys.executable]))
                changed["--python_worker_command"] = subprocess.list2cmdline(worker_command) + usual
            for flag, value in changed.items():
                command[command.index(f"{flag}={flags[flag]}")] = f"{flag}={value}"
            for name, port in _AGENT_PORTS.items():
                persist_port(flags["--session_dir"], flags["--node_id"], name, port)
        return start_process(command, *arguments, **options)

    services.start_ray_process = start_without_agents
