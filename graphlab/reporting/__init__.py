"""`report`: one file that tells a colleague what happened."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from graphlab.pipeline.trace import Trace
from graphlab.reporting import results
from graphlab.reporting.results import read_results
from graphlab.support.files import require_ending, user_path, write_atomically

__all__ = ["read_results", "report"]

REPORT_ENDINGS = (".html", ".htm", ".json", ".md")


def report(
    subject: Trace | Sequence[Trace] | Mapping[str, Trace] | pd.DataFrame,
    path: str | os.PathLike[str],
    *,
    verification: pd.DataFrame | Sequence[pd.DataFrame | None] | None = None,
    batch_size: int | None = None,
) -> Path:
    """Write a report, and return its path. Nothing in the model is executed.

    Args:
        subject: A trace; several traces of one model, to compare; or the table of a sweep.
        path: `.html` is a page that opens offline, `.json` has the same figures for programs,
            and `.md` is a short summary for a pull request.
        verification: The table from `verify`, or one for each trace.
        batch_size: For the bytes that cross devices.
    """
    from graphlab.reporting import pages, sweeps  # The command line does without plotly.

    target = user_path(path)
    if isinstance(subject, pd.DataFrame):
        require_ending(target, ".html", ".htm")
        text = sweeps.sweep_page(subject)
    else:
        kind = require_ending(target, *REPORT_ENDINGS)
        traces = results.named(subject)
        verdicts = [verification] if isinstance(verification, pd.DataFrame) else verification
        found = results.collect(traces, verdicts, batch_size)
        if kind == ".json":
            text = results.as_json(found)
        else:
            text = pages.summary(found) if kind == ".md" else pages.page(found, traces)
    write_atomically(target, [text.encode(errors="backslashreplace")])
    return target
