"""`graphlab tune`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import graphlab as gl
from graphlab.cli import status
from graphlab.cli.options import (
    COUNT,
    PATH,
    as_json,
    model_options,
    output,
    plugins,
    shapes,
)
from graphlab.cli.printing import as_flag, say, say_table
from graphlab.support.files import require_ending
from graphlab.support.notes import worded, worded_within


@click.command()
@model_options
@output("The model to write. Its ending chooses the container.")
@shapes
@click.option("--inputs", type=PATH, metavar="FILE.npz", help="Time with these values, by name.")
@click.option("--opset", type=COUNT, metavar="N", help="An opset that the result may have.")
@click.option("--threads", type=COUNT, default=1, metavar="N", help="The default is 1.")
@click.option("--seconds", type=float, default=60, help="How long it may take. The default is 60.")
@plugins
@click.option("--rule", "rules", multiple=True, metavar="PASS", help="Also try this. Repeatable.")
@click.option("--device", default="cpu", metavar="NAME", help="Where PyTorch runs, as in cuda:0.")
@click.option("--allow-side-effects", is_flag=True, help="Run ops that write files or call Python.")
@click.option("--report", "page", type=PATH, help="Also write a report: .html, .json or .md.")
@as_json
def tune(
    model: Path,
    output: Path,
    inputs: Path | None,
    rules: Sequence[str],
    page: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Find the fastest form of a model on this machine, and save it.

    Ctrl-C saves the best so far. If the result is not both verified and confirmed, the status is 3.
    """
    from graphlab.backends.loading import write
    from graphlab.cli.requests import Loader, read_inputs
    from graphlab.pipeline.runner import resolve
    from graphlab.pipeline.trace import tuning_summary
    from graphlab.reporting import REPORT_ENDINGS, results, write_report
    from graphlab.reporting.performance import Evidence

    if page is not None:
        require_ending(page, *REPORT_ENDINGS)
    own, values = resolve(rules), None if inputs is None else read_inputs(inputs)
    names = ("shapes", "opset", "threads", "seconds", "device", "allow_side_effects")
    settings = {name: options[name] for name in names}
    loaded = Loader.take(options).load(model, to_run=True)
    trace = gl.tune(loaded, values, rules=own, **settings)
    written, needs = write(trace.model, output)
    if needs:
        say(needs, to_errors=True)

    table = trace.tuning
    assert table is not None
    if page or as_json:
        found = results.collect(results.named(trace), [Evidence()])
        found = found._replace(results=worded_within(found.results, as_flag))
        if page:
            write_report(found, page)
    if as_json:
        say(results.as_json(found.results))
    else:
        say(tuning_summary(table.attrs))
        if len(table):
            say_table(table[["form", "nodes", "outcome", "ratio"]].round(2))
        for warning in trace.warnings:
            say(worded(warning, as_flag))
        say(f"Pipeline: {trace.pipeline or 'empty'}")
        say(f"Wrote {written}")
    result = table.attrs["change"], table.attrs["verdict"]
    sys.exit(0 if result in (("same", None), ("faster", "equal")) else status.UNCONFIRMED)
