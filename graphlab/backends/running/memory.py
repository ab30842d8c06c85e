"""The limit on the memory that one job of a child process may take. Only Linux enforces it."""

import math
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from graphlab.support.errors import UsageError

T = TypeVar("T")

VARIABLE = "GRAPHLAB_MEMORY_GB"
_FOR_THE_RUNTIME = 1 << 30  # Its threads' stacks and arenas count too, though barely touched.


def memory_limit() -> int:
    """Return the bytes that the user allows, or else half of the machine's or the container's."""
    if text := os.environ.get(VARIABLE):
        with suppress(ValueError):
            if 0 < float(text) < 1e9:
                return math.ceil(float(text) * 1e9)
        raise UsageError(f"{VARIABLE} takes a number of gigabytes above 0, not {text!r}.")
    if sys.platform != "linux":
        return sys.maxsize
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # It is missing, or says "max".
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total // 2


def within_memory(most_bytes: int, function: Callable[..., T], *arguments: object) -> T:
    """In the child process: call a function, whose allocations fail past the limit."""
    if sys.platform != "linux":
        return function(*arguments)
    import resource

    before = soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    limit = in_use + most_bytes + _FOR_THE_RUNTIME
    resource.setrlimit(resource.RLIMIT_DATA, (limit if soft < 0 else min(limit, soft), hard))
    try:
        return function(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
