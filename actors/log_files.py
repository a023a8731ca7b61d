"""Keeps logs small. Ray rotates some of its own, but leaves three files behind for every worker."""

import re
import time
from contextlib import suppress
from pathlib import Path

import psutil
import ray

MAX_LOG_BYTES = 4 * 2**20
KEPT_WORKERS = 20
"""Dead workers whose logs stay, for finding out why they died."""

_next_sweep = 0.0


def trim(log: Path) -> None:
    """Drops the older part of a log that has grown too large. Its writers append, so they lose no place."""
    with suppress(OSError):
        if log.stat().st_size > MAX_LOG_BYTES:
            with log.open("r+b") as file:
                file.seek(-MAX_LOG_BYTES // 4, 2)
                tail = file.read()
                file.seek(0)
                file.write(tail)
                file.truncate()


def sweep(logs: Path, job: str) -> None:
    """Touches only the files of this job's workers: the cluster may have other users."""
    dead = []
    with suppress(OSError):
        for output in logs.glob("worker-*.out"):
            if named := re.fullmatch(rf"worker-(\w+)-{job}-(\d+)", output.stem):
                if psutil.pid_exists(int(named[2])):
                    trim(output)
                    trim(output.with_suffix(".err"))
                else:
                    dead.append((output.stat().st_mtime, named[1], named[2]))
        for _, worker, pid in sorted(dead)[:-KEPT_WORKERS]:
            for file in [*logs.glob(f"*{worker}*"), *logs.glob(f"*/*_{pid}.log")]:
                file.unlink()


def sweep_ray_logs() -> None:
    """May be called often, and acts twice a minute."""
    global _next_sweep
    if time.monotonic() > _next_sweep:
        _next_sweep = time.monotonic() + 30
        logs = ray._private.worker._global_node.get_logs_dir_path()  # type: ignore[attr-defined]
        sweep(Path(logs), ray.get_runtime_context().get_job_id())
