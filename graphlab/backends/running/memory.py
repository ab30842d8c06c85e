"""In the child process: a limit on the memory that one job may take."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_FOR_THE_RUNTIME = 1 << 30  # Its threads' stacks and arenas count too, though barely touched.


def within_memory(most_bytes: int, function: Callable[..., T], *arguments: object) -> T:
    """Call a function, whose allocations fail past the limit. Only Linux enforces it."""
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
