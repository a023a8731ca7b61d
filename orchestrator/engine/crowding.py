"""These functions decide when sessions share an actor, from the cores, the memory and the load."""

import math
from collections.abc import Collection

import psutil

OWN_ACTORS_A_CORE = 4
LOW_MEMORY = 256 * 2**20


def sessions_each(demand: int, cores: Collection[int], pool_size: int, most: int) -> int:
    """Returns how many of `demand` sessions go in one actor, given each usable node's cores.

    While there is room, each has its own. A crowd is spread over one actor for each core, since an actor uses
    one core at most, and more of them would only take memory.
    """
    if demand <= sum(min(OWN_ACTORS_A_CORE * each, pool_size) for each in cores):
        return 1
    return min(most, math.ceil(demand / max(sum(min(each, pool_size) for each in cores), 1)))


def memory_is_low() -> bool:
    return psutil.virtual_memory().available < LOW_MEMORY
