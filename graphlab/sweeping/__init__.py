"""`sweep`: every pipeline on every model."""

import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from graphlab.backends.discovery import find_models
from graphlab.passes import Pass
from graphlab.pipeline.runner import Pipeline, resolve
from graphlab.pipeline.variants import by_text
from graphlab.support.arguments import whole_number
from graphlab.support.errors import UsageError
from graphlab.support.files import user_path
from graphlab.sweeping import recipe
from graphlab.sweeping.executors import on_dask, on_processes
from graphlab.sweeping.jobs import COLUMNS, Options, jobs_for
from graphlab.sweeping.journal import Journal
from graphlab.workloads.shapes import Shapes, plain_shapes

__all__ = ["sweep"]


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
        progress: Show a progress bar.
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
        bar = tqdm(total=len(jobs), initial=len(rows), unit="run", disable=not progress)
        with bar, closing(results):
            for job, row in results:
                rows[job] = row
                record.add(job, row)
                bar.update()
    in_order = [{"model": job.model, "pipeline": job.name} | rows[job] for job in jobs]
    table = pd.DataFrame(in_order, columns=list(COLUMNS), dtype=object).astype(COLUMNS)
    recipe.attach(table, places, named, options)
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
