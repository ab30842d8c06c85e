"""`sweep`: every pipeline on every model."""

import json
import os
from collections import deque
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, TypeAlias

import loky
import pandas as pd

from graphlab.backends.loading import find_models
from graphlab.backends.running.memory import memory_limit, within_memory
from graphlab.costing.costs import shape_flags
from graphlab.passes import Pass
from graphlab.pipeline.ablation import by_text
from graphlab.pipeline.catalog import built_in_passes, plugin_of
from graphlab.pipeline.presets import Preset
from graphlab.pipeline.recipe import shell_line
from graphlab.pipeline.runner import Pipeline, resolve
from graphlab.support.arguments import whole_number
from graphlab.support.errors import FormatError, UsageError, import_extra
from graphlab.support.files import user_path
from graphlab.support.progress import showing
from graphlab.support.version import __version__
from graphlab.sweeping.jobs import COLUMNS, Options, Row, SweepJob, failure, jobs_for, perform
from graphlab.workloads.shapes import Shapes, plain_shapes

__all__ = ["sweep"]
_KEY = "graphlab"


def sweep(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    pipelines: str | Pass | Iterable[Pipeline] | Mapping[str, Pipeline] = "cleanup",
    *,
    workers: int | None = None,
    client: Any = None,
    journal: str | os.PathLike[str] | None = None,
    progress: bool = True,
    shapes: Shapes | None = None,
    benchmark: bool = False,
) -> pd.DataFrame:
    """Run every pipeline on every model, and return one row for each pair.

    A file that cannot be read, a pass that fails or a worker that dies gives a row whose `status`
    is "error", and costs no other row.

    Args:
        paths: Models, or folders to search for them.
        pipelines: One pipeline, a list of pipelines, or a dict of them by name.
        workers: The number of processes. The default is one a core.
        client: A Dask client or scheduler address, to use instead of processes. Its workers need
            graphlab, and the files under the same paths.
        journal: A file that records each row as it ends. A sweep with the same journal resumes.
        progress: False shows none.
        shapes: Sizes for inputs, by name, for FLOPs, memory and time. Each model takes those that
            fit it.
        benchmark: Also run each model, and time it before and after.
    """
    workers = None if workers is None else whole_number("workers", workers)
    named, places = _named(pipelines), _paths(paths)
    options = Options(None if shapes is None else plain_shapes(shapes), bool(benchmark))
    jobs = [job for model in find_models(places) for job in jobs_for(model, named, options)]

    with closing(Journal(None if journal is None else user_path(journal))) as record:
        rows = {job: row for job in jobs if (row := record.find(job))}
        pending = [job for job in jobs if job not in rows]
        results = on_processes(pending, workers) if client is None else on_dask(pending, client)
        with showing("sweep", progress) as advance, closing(results):
            for job, row in results:
                rows[job] = row
                record.add(job, row)
                advance(len(rows) / len(jobs))
    in_order = [{"model": job.model, "pipeline": job.name} | rows[job] for job in jobs]
    table = pd.DataFrame(in_order, columns=list(COLUMNS), dtype=object).astype(COLUMNS)
    attach(table, places, named, options)
    return table


def _paths(given: Any) -> list[Path]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    paths = list(given) if is_list else [given]
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(
                f"sweep takes paths, which each worker opens, not a {type(path).__name__}. "
                "gl.save writes a model to a file."
            )
    return [Path(path) for path in paths]


def _named(pipelines: Any) -> dict[str, list[Any]]:
    if isinstance(pipelines, Mapping):
        named = {str(name): resolve(pipeline) for name, pipeline in pipelines.items()}
    else:
        is_list = isinstance(pipelines, Iterable) and not isinstance(pipelines, str)
        named = by_text(map(resolve, pipelines if is_list else [pipelines]))
    if not named:
        raise UsageError('A sweep needs at least one pipeline, such as "cleanup".')
    return named


# The finished rows of a sweep, one JSON line each, so that an interrupted sweep can resume.


_HEADER = b'{"format": "graphlab-sweep-journal", "version": 1}'


class Journal:
    """A row is reused only for the same file, unchanged, the same pipeline and the same release."""

    def __init__(self, path: Path | None) -> None:
        self._rows: dict[str, Row] = {}
        self._file = None
        if path is None:
            return
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stored = path.read_bytes() if path.exists() else b""
            if stored and not stored.startswith(_HEADER):
                raise FormatError(f"{path} is not the journal of a sweep. Name another file.")
            self._file = path.open("ab", buffering=0)
        except OSError as error:
            raise FormatError(f"Cannot keep a journal in {path}: {error.strerror}.") from error
        if not stored:
            self._write(_HEADER)
        for line in stored.splitlines()[1:]:
            with suppress(ValueError, TypeError):  # The line that an interruption cut short.
                self._rows |= json.loads(line)

    def find(self, job: SweepJob) -> Row | None:
        return self._rows.get(_key(job))

    def add(self, job: SweepJob, row: Row) -> None:
        if row["status"] == "ok":  # An error may not come again, so it is tried anew.
            self._write(b"\n" + json.dumps({_key(job): row}).encode())

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _write(self, line: bytes) -> None:
        if self._file is not None:
            try:
                self._file.write(line)
            except OSError as error:
                raise FormatError(f"Cannot write {self._file.name}: {error.strerror}.") from error


def _key(job: SweepJob) -> str:
    """The name is part of it because two functions, such as lambdas, can print alike."""
    work = map(repr, [*job.entries, job.options])
    return " ".join([__version__, str(job.location), job.stamp, job.name, *work])


# Running jobs elsewhere, so that a worker's death costs only the job that it was doing.


Results: TypeAlias = Generator[tuple[SweepJob, Row], None, None]

_DIED = "The worker died. It may have run out of memory."
_CONNECT_SECONDS = 15
_IDLE_SECONDS = 20  # So that the workers of a sweep that was killed do not wait for ever.


def on_processes(jobs: Sequence[SweepJob], workers: int | None) -> Results:
    """Each worker has a pool to itself, since one death fails all the work of a pool."""
    waiting, most_bytes = deque(jobs), memory_limit()
    idle = [_pool() for _ in jobs[: workers or loky.cpu_count()]]
    busy: dict[Future[Row], tuple[SweepJob, Any]] = {}
    try:
        while waiting or busy:
            while waiting and idle:
                job, pool = waiting.popleft(), idle.pop()
                limited = within_memory, most_bytes, perform, job
                try:
                    future = pool.submit(*limited)
                except loky.BrokenProcessPool:  # It died between two jobs.
                    future = (pool := _pool()).submit(*limited)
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


def on_dask(jobs: Sequence[SweepJob], client: Any) -> Results:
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


# What repeats a sweep. Its table carries this in `attrs`, for the report.


def attach(
    table: pd.DataFrame, paths: Sequence[Path], pipelines: Mapping[str, list[Any]], options: Options
) -> None:
    """Attach nothing where a pipeline has a pass of the user's own that is from no plugin."""
    known = (Preset, *built_in_passes().values())
    own = [entry for entries in pipelines.values() for entry in entries if type(entry) not in known]
    files = dict.fromkeys(map(plugin_of, own))
    if None in files:
        return
    plugins = [word for file in files for word in ("--plugin", str(file))]
    places = [str(user_path(path).absolute()) for path in paths]
    texts = {name: ",".join(map(repr, entries)) for name, entries in pipelines.items()}
    passes = [word for text in texts.values() for word in ("--passes", text)]
    is_named_by_text = all(name == text for name, text in texts.items())
    argument = list(texts) if is_named_by_text else texts
    flags = shape_flags(options.shapes or {}) + ["--benchmark"] * options.benchmark
    given = "".join(f", {name}={value!r}" for name, value in options._asdict().items() if value)
    table.attrs[_KEY] = {
        "rows": len(table),
        "command": shell_line(["graphlab", "sweep", *places, *plugins, *passes, *flags]),
        "code": f"import graphlab as gl\n\ntable = gl.sweep({places!r}, {argument!r}{given})",
    }


def attached(table: pd.DataFrame) -> dict[str, Any] | None:
    """Return the `command` and `code`, unless rows were dropped or added since."""
    found: dict[str, Any] | None = table.attrs.get(_KEY)
    return found if found and found["rows"] == len(table) else None
