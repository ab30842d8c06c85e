"""One pipeline on one model: the work that a worker does."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

from graphlab.core.columns import TEXT
from graphlab.formats.loading import load
from graphlab.pipeline.runner import run
from graphlab.pipeline.trace import Trace
from graphlab.support.errors import GraphlabError
from graphlab.support.files import user_path

Row: TypeAlias = dict[str, Any]

_FIGURES = ("nodes", "data_edges", "control_edges", "transfers", "weight_bytes")
COLUMNS = (
    dict.fromkeys(["model", "pipeline", "status", "error", "format"], TEXT)
    | {"safe": "boolean", "steps": "Int64"}
    | {f"{figure}_{end}": "Int64" for figure in _FIGURES for end in ("before", "after")}
    | {"seconds": "Float64"}
)


@dataclass(frozen=True, eq=False)
class Job:
    model: str  # As the user gave it.
    location: Path  # Absolute, since a worker may have another working directory.
    stamp: str  # Changes when the file does.
    name: str
    entries: list[Any]


def jobs_for(model: Path, pipelines: Mapping[str, list[Any]]) -> list[Job]:
    location = user_path(model).absolute()
    label, stamp = _storable(str(model)), _stamp(location)
    return [Job(label, location, stamp, name, entries) for name, entries in pipelines.items()]


def perform(job: Job) -> Row:
    try:
        return _row(run(_input(job.location, job.stamp), job.entries))
    except (Exception, SystemExit) as error:  # On Dask, sys.exit in a pass would end the worker.
        return failure(error)


def failure(cause: BaseException | str) -> Row:
    kind = "" if isinstance(cause, GraphlabError | str) else f"{type(cause).__name__}: "
    return {"status": "error", "error": _storable(f"{kind}{cause}")}


def _row(trace: Trace) -> Row:
    ends = {"before": trace[0]._figures, "after": trace[-1]._figures}
    return {
        "status": "ok",
        "format": trace.model.format,
        "safe": all(step.safe for step in trace),
        "steps": len(trace) - 1,
        **{f"{figure}_{end}": _held(ends[end][figure]) for figure in _FIGURES for end in ends},
        "seconds": sum(step.seconds or 0 for step in trace),
    }


def _storable(text: str) -> str:
    """Spell out the bytes of a file name that are not UTF-8, which a table cannot hold."""
    return text.encode(errors="backslashreplace").decode()


def _stamp(location: Path) -> str:
    try:
        checkpoint = Path(f"{location}.meta")  # It may be named by its prefix.
        files = location.iterdir() if location.is_dir() else [location, checkpoint]
        stats = [file.stat() for file in files if file.is_file()]
    except OSError:
        return ""  # Loading will say why.
    return f"{sum(s.st_size for s in stats)}@{max((s.st_mtime_ns for s in stats), default=0)}"


def _held(figure: int | None) -> int | None:
    return figure if figure is not None and figure < 2**63 else None


@lru_cache(maxsize=1)  # Jobs arrive model by model.
def _input(location: Path, stamp: str) -> Trace:
    return run(load(location), [])
