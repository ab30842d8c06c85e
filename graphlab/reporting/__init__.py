"""`report`: one file that tells a colleague what happened."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from graphlab.core.model import Model
from graphlab.pipeline.trace import Trace
from graphlab.reporting import layers, results
from graphlab.reporting.results import Tables, read_results
from graphlab.splitting import Split
from graphlab.support.files import require_ending, user_path, write_atomically
from graphlab.support.progress import showing
from graphlab.workloads.shapes import Shapes

__all__ = ["read_results", "report"]

REPORT_ENDINGS = (".html", ".htm", ".json", ".md")


@showing("report")
def report(
    subject: Trace | Sequence[Trace] | Mapping[str, Trace] | pd.DataFrame,
    path: str | os.PathLike[str],
    *,
    verification: Tables = None,
    batch_size: int | None = None,
    benchmark: Tables = None,
    profile: Tables = None,
    shapes: Shapes | None = None,
    before: Model | None = None,
    pieces: Split | None = None,
) -> Path:
    """Write a report, and return its path. Nothing in the model is executed.

    Args:
        subject: A trace; several traces of one model, to compare; or the table of `sweep` or
            of `compare`.
        path: `.html` is a page that opens offline, `.json` has the same figures for programs,
            and `.md` is a short summary for a pull request.
        verification: The table from `verify`, or one for each trace.
        batch_size: The first size of inputs that leave it open.
        benchmark: The table from `benchmark(trace)`, or one for each trace.
        profile: The table from `profile(trace.model)`, or one for each trace.
        shapes: Sizes for inputs, such as `{"x": (8, 224, 224, 3)}`, for FLOPs, memory and the
            schedule. The default is those that were timed, or else the file's own.
        before: With the table of `compare`, its first model, for a map of the errors.
        pieces: What `split` gave for the trace's model.
    """
    target = user_path(path)
    if isinstance(subject, pd.DataFrame) and layers.is_comparison(subject):
        kind = require_ending(target, *REPORT_ENDINGS)
        layers.require_whole(subject)
        as_text = {".json": layers.as_json, ".md": layers.summary}.get(kind)
        return _write(as_text(subject) if as_text else layers.page(subject, before), target)
    if isinstance(subject, pd.DataFrame):
        from graphlab.reporting import sweeps  # The command line does without plotly.

        require_ending(target, ".html", ".htm")
        return _write(sweeps.sweep_page(subject), target)
    require_ending(target, *REPORT_ENDINGS)
    traces = results.named(subject)
    evidence = results.evidence_for(len(traces), verification, benchmark, profile)
    found = results.collect(traces, evidence, batch_size, shapes)
    return write_report(found if pieces is None else results.with_pieces(found, pieces), target)


@showing("report")
def write_report(found: results.Report, target: Path) -> Path:
    from graphlab.reporting import pages  # The command line does without plotly.

    kind = require_ending(target, *REPORT_ENDINGS)
    if kind == ".json":
        return _write(results.as_json(found.results), target)
    return _write(pages.summary(found.results) if kind == ".md" else pages.page(found), target)


def _write(text: str, target: Path) -> Path:
    write_atomically(target, [text.encode(errors="backslashreplace")])
    return target
