"""These functions keep Ray's log folder small, since Ray leaves three files behind for every worker."""

import re
import time
from contextlib import suppress
from pathlib import Path

import psutil
import ray

from orchestrator.system.engine_files import trim

KEPT_WORKERS = 20
"""How many dead workers' logs are kept, to find out why they died."""

_next_sweep = 0.0


def sweep(logs: Path, job: str) -> None:
    """Trims or deletes the logs of this job's workers only, since the cluster may have other users."""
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
    """Sweeps at most twice a minute, however often it is called."""
    global _next_sweep
    if time.monotonic() > _next_sweep:
        _next_sweep = time.monotonic() + 30
        logs = ray._private.worker._global_node.get_logs_dir_path()  # type: ignore[attr-defined]
        sweep(Path(logs), ray.get_runtime_context().get_job_id())
