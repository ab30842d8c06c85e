"""One pipeline on one model: the work that a worker does."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from graphlab.backends.loading import load
from graphlab.backends.running.memory import VARIABLE
from graphlab.core.columns import TEXT
from graphlab.core.model import Model
from graphlab.core.tables import records
from graphlab.costing.costs import Totals, fitting, overview
from graphlab.pipeline.runner import run
from graphlab.pipeline.trace import Trace
from graphlab.support.errors import GraphlabError, MissingExtraError
from graphlab.support.files import user_path
from graphlab.support.progress import showing
from graphlab.workloads.shapes import Shapes

Row: TypeAlias = dict[str, Any]

_FIGURES = ("nodes", "data_edges", "control_edges", "transfers", "weight_bytes")
COLUMNS = (
    dict.fromkeys(["model", "pipeline", "status", "error", "format"], TEXT)
    | {"safe": "boolean", "steps": "Int64"}
    | {f"{figure}_{end}": "Int64" for figure in _FIGURES for end in ("before", "after")}
    | {"seconds": "Float64"}
    | {"flops_before": "Int64", "flops_after": "Int64", "flops_share": "Float64"}
    | {"counted_once": "Int64"}
    | {"peak_bytes_before": "Int64", "peak_bytes_after": "Int64", "peak_share": "Float64"}
    | dict.fromkeys(["latency_before", "latency_after", "latency_ratio"], "Float64")
    | dict.fromkeys(["speed", "speed_detail"], TEXT)
)


class Options(NamedTuple):
    shapes: Shapes | None = None
    benchmark: bool = False


@dataclass(frozen=True, eq=False)
class SweepJob:
    model: str  # As the user gave it.
    location: Path  # Absolute, since a worker may have another working directory.
    stamp: str  # Changes when the file does.
    name: str
    entries: list[Any]
    options: Options


def jobs_for(model: Path, pipelines: Mapping[str, list[Any]], options: Options) -> list[SweepJob]:
    location = user_path(model).absolute()
    label, stamp = _storable(str(model)), _stamp(location)
    return [
        SweepJob(label, location, stamp, name, entries, options)
        for name, entries in pipelines.items()
    ]


@showing("", False)  # A worker shares its terminal with the sweep.
def perform(job: SweepJob) -> Row:
    try:
        trace = run(_input(job.location, job.stamp), job.entries)
        return _row(trace) | _performance(trace, job.options)
    except (Exception, SystemExit) as error:  # On Dask, sys.exit in a pass would end the worker.
        return failure(error)


def failure(cause: BaseException | str) -> Row:
    if isinstance(cause, MemoryError) or isinstance(getattr(cause, "__cause__", None), MemoryError):
        cause = f"The run needs more memory than the limit ({VARIABLE} sets it)."
    kind = "" if isinstance(cause, GraphlabError | str) else f"{type(cause).__name__}: "
    return {"status": "error", "error": _storable(f"{kind}{cause}")}


def _row(trace: Trace) -> Row:
    ends = {"before": trace[0].figures, "after": trace[-1].figures}
    return {
        "status": "ok",
        "format": trace.model.format,
        "safe": all(step.safe for step in trace),
        "steps": len(trace) - 1,
        **{f"{figure}_{end}": _held(ends[end][figure]) for figure in _FIGURES for end in ends},
        "seconds": sum(step.seconds or 0 for step in trace),
    }


def _performance(trace: Trace, options: Options) -> Row:
    first, last = trace[0].model, trace.model
    shapes = None if options.shapes is None else fitting(first, options.shapes)
    row: Row = {}
    if options.benchmark:
        row, timed = _speed(trace, shapes)
        shapes = timed or shapes
    sizes = None if shapes is None else tuple(shapes.items())
    before, after = _totals(first, sizes), _totals(last, sizes)
    return row | {
        "flops_before": before.flops,
        "flops_after": after.flops,
        "flops_share": min(before.flops_share, after.flops_share),
        "counted_once": max(before.counted_once, after.counted_once),
        "peak_bytes_before": before.peak_bytes,
        "peak_bytes_after": after.peak_bytes,
        "peak_share": min(before.peak_share, after.peak_share),
    }


@lru_cache(maxsize=2)  # The input is counted once for all pipelines.
def _totals(model: Model, sizes: tuple[tuple[str, Any], ...] | None) -> Totals:
    return overview(model, None if sizes is None else dict(sizes)).totals


def _speed(trace: Trace, shapes: Shapes | None) -> tuple[Row, Shapes]:
    """Return the figures, and the sizes that were timed."""
    from graphlab.measuring.benchmark import benchmark

    ends = {"the input": trace[0].model, "the result": trace.model}
    try:
        table = benchmark(ends, shapes=shapes)
    except MissingExtraError as error:
        return {"speed_detail": _storable(str(error))}, {}
    before, after = records(table)
    details = dict.fromkeys(filter(None, (before["detail"], after["detail"])))
    return {
        "latency_before": before["seconds"],
        "latency_after": after["seconds"],
        "latency_ratio": after["ratio"],
        "speed": after["change"],
        "speed_detail": _storable(" ".join(details)),
    }, table.attrs["inputs"]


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
