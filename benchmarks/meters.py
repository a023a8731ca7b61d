"""The memory and CPU of a group of processes."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import psutil

from benchmarks.model import Failed

MB = 1e6


class Meter(NamedTuple):
    """Reading one takes CPU from the processes that it watches."""

    read: Callable[[Iterable[psutil.Process]], float]
    every: float
    """Seconds."""


def family(*parents: psutil.Process) -> list[psutil.Process]:
    """These and all their descendants."""
    found = set(parents)
    for parent in parents:
        with suppress(psutil.NoSuchProcess):
            found.update(parent.children(recursive=True))
    return list(found)


def memory(processes: Iterable[psutil.Process]) -> float:
    """Proportional set size in MB: a page that several processes share is divided among them."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            usage = process.memory_full_info()
            total += getattr(usage, "pss", usage.uss)  # Only Linux can tell the shared part.
    return total / MB


MEMORY = Meter(memory, 2)


class Cpu:
    """Adds up seconds of CPU. A process that has ended counts with what it had used when last seen."""

    def __init__(self) -> None:
        self._used: dict[psutil.Process, float] = {}

    def __call__(self, processes: Iterable[psutil.Process]) -> float:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                self._used[process] = sum(process.cpu_times()[:2])
        return sum(self._used.values())


def settle(server: psutil.Process, name: str) -> None:
    """Waits until a server has finished starting, and uses under a tenth of a core."""
    cpu = Cpu()
    for _ in range(120):
        before = cpu(family(server))
        time.sleep(0.5)
        if cpu(family(server)) - before < 0.05:
            return
    raise Failed(f"{name} stays busy with nothing to do.")
