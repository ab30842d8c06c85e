"""Running jobs elsewhere, so that a worker's death costs only the job that it was doing."""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from typing import Any, TypeAlias

import loky

from graphlab.support.errors import UsageError, import_extra
from graphlab.sweeping.jobs import Job, Row, failure, perform

Results: TypeAlias = Generator[tuple[Job, Row], None, None]

_DIED = "The worker died. It may have run out of memory."
_CONNECT_SECONDS = 15
_IDLE_SECONDS = 20  # So that the workers of a sweep that was killed do not wait for ever.


def on_processes(jobs: Sequence[Job], workers: int | None) -> Results:
    """Each worker has a pool to itself, since one death fails all the work of a pool."""
    waiting = deque(jobs)
    idle = [_pool() for _ in jobs[: workers or loky.cpu_count()]]
    busy: dict[Future[Row], tuple[Job, Any]] = {}
    try:
        while waiting or busy:
            while waiting and idle:
                job, pool = waiting.popleft(), idle.pop()
                try:
                    future = pool.submit(perform, job)
                except loky.BrokenProcessPool:  # It died between two jobs.
                    future = (pool := _pool()).submit(perform, job)
                busy[future] = job, pool
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                job, pool = busy.pop(future)
                if (row := _outcome(future, loky.BrokenProcessPool)) is None:
                    pool.shutdown(kill_workers=True)
                    pool = _pool()
                idle.append(pool)
                yield job, row or failure(_DIED)
    finally:
        for pool in idle + [pool for _, pool in busy.values()]:
            pool.shutdown(kill_workers=True)


def on_dask(jobs: Sequence[Job], client: Any) -> Results:
    distributed = import_extra("distributed", "dask", "A sweep on Dask")
    with ExitStack() as cleanup:
        if isinstance(client, str):
            try:
                client = distributed.Client(client, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise UsageError(f"Cannot reach a Dask scheduler at {client}: {error}.") from error
            cleanup.enter_context(client)
        elif not isinstance(client, distributed.Client):
            raise UsageError(f"client takes a Dask client or a scheduler address, not {client!r}.")

        futures = {client.submit(perform, job, pure=False): job for job in jobs}
        cleanup.callback(client.cancel, list(futures))
        suspects = []
        for future in distributed.as_completed(futures, loop=client.loop):
            if row := _outcome(future, distributed.KilledWorker):
                yield futures[future], row
            else:
                suspects.append(futures[future])
        for job in suspects:  # Dask also blames the jobs that only shared the worker.
            future = client.submit(perform, job, pure=False)
            yield job, _outcome(future, distributed.KilledWorker) or failure(_DIED)


def _pool() -> Any:
    return loky.ProcessPoolExecutor(1, timeout=_IDLE_SECONDS)


def _outcome(future: Future[Row], death: type[Exception]) -> Row | None:
    """Return the job's row, or None if its worker died."""
    try:
        return future.result()
    except death:
        return None
    except Exception as error:  # The job could not be sent.
        return failure(error)
