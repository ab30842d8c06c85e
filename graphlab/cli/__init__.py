"""The `graphlab` command. `status` has its exit statuses.

Each command imports what it needs when it runs, so that help and usage errors come at once.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import graphlab as gl
from graphlab.cli import notebooks, status
from graphlab.cli.compare import check, compare
from graphlab.cli.options import (
    COUNT,
    PATH,
    as_json,
    benchmark,
    job_options,
    model_options,
    output,
    plugins,
    shapes,
    timing_options,
)
from graphlab.cli.printing import (
    as_flag,
    cost_lines,
    for_terminal,
    say,
    say_failures,
    say_table,
    say_verdicts,
)
from graphlab.cli.split import split
from graphlab.cli.tune import tune
from graphlab.support.errors import did_you_mean
from graphlab.support.files import require_ending, user_path
from graphlab.support.notes import worded_within

if TYPE_CHECKING:
    import pandas as pd

    from graphlab.reporting import results
    from graphlab.workloads.shapes import Shapes


@click.group(cls=status.Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(gl.__version__, prog_name="graphlab")
def main() -> None:
    """Optimize TensorFlow, TFLite, ONNX and PyTorch graphs, with every decision explained."""


for command in (check, compare, split, tune):
    main.add_command(command)


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[MODEL] [JUPYTER_OPTIONS]")
@click.option("--dir", "folder", type=PATH, help="The default is ./graphlab-notebooks.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="PORT", help="The default is 8888.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def lab(arguments: Sequence[str], folder: Path | None, port: int | None, no_browser: bool) -> None:
    """Open the tour in JupyterLab, on your model or a sample.

    Notebooks that the folder already has are left as they are. Other options go to JupyterLab.
    """
    model = None
    if arguments and not arguments[0].startswith("-"):
        model, arguments = user_path(arguments[0]), arguments[1:]
        gl.load(model)  # Fails here, and not in the notebook.
    tour = notebooks.prepare_notebooks(folder or notebooks.default_folder(), model)
    chosen = [] if port is None else [f"--port={port}"]
    if no_browser:
        chosen.append("--no-browser")
    say(f"Opening {tour}")
    command = notebooks.jupyter_command(tour, [*chosen, *arguments])
    os.execve(sys.executable, command, notebooks.jupyter_environment())


@main.command()
@model_options
@shapes
@as_json
def summary(model: Path, shapes: Shapes | None, as_json: bool, **options: Any) -> None:
    """Show a model's ops, FLOPs, memory, inputs, outputs, devices and problems."""
    from graphlab.cli.requests import Loader, check_shapes
    from graphlab.costing.costs import overview

    loaded = Loader.take(options).load(model)
    check_shapes(loaded, shapes)
    found, costs = gl.analysis.summary(loaded), overview(loaded, shapes)
    if as_json:
        more = {
            "flops_by_op": costs.flops_by_op,
            "notes": list(map(for_terminal, costs.totals.notes)),
        }
        say(json.dumps(found.to_dict() | {"costs": costs.figures | more}, indent=1))
        return
    counts, gap, tables = repr(found).partition("\n\n")
    say("\n".join([counts, *cost_lines(costs)]) + gap + tables)


@main.command()
@job_options
@shapes
@output("The model to write. Its ending chooses the container.")
def optimize(output: Path, as_json: bool, **options: Any) -> None:
    """Run passes and save the result.

    Repeated --passes run one after another. If --verify finds a difference, nothing is written.
    If it cannot confirm every step, the model is written and the status is 3.
    """
    from graphlab.backends.loading import write
    from graphlab.cli.requests import Request

    options["passes"] = [",".join(filter(str.strip, options["passes"]))]
    job = Request(options)
    [trace] = job.run()
    verdicts = job.check(trace)
    written, needs = (None, None) if _differs(verdicts) else write(trace.model, output)
    if needs:
        say(needs, to_errors=True)
    found = None
    if as_json:
        from graphlab.reporting import performance, results

        found = results.collect(results.named([trace]), [performance.Evidence(verdicts)])
    _finish([trace], [verdicts], as_json, written, found)


@main.command()
@job_options
@timing_options
@output("The report to write: .html, .json or .md.")
def report(output: Path, as_json: bool, **options: Any) -> None:
    """Run passes and write a report. Repeat --passes to compare pipelines."""
    from graphlab.cli.requests import Request, Timer
    from graphlab.reporting import REPORT_ENDINGS, results, write_report
    from graphlab.reporting.performance import Evidence

    require_ending(output, *REPORT_ENDINGS)
    job = Request(options)
    traces, timer = job.run(), Timer.take(options)
    evidence = [Evidence(job.check(trace), *timer.evidence(trace)) for trace in traces]
    found = results.collect(results.named(traces), evidence, timer.batch_size, timer.shapes)
    found = found._replace(results=worded_within(found.results, as_flag))
    write_report(found, output)
    _finish(traces, [tables.verification for tables in evidence], as_json, output, found)


@main.command()
@click.argument("before", type=PATH)
@click.argument("after", type=PATH)
@output("Write every change to a .csv or .parquet file.", required=False)
@as_json
def diff(before: Path, after: Path, output: Path | None, as_json: bool) -> None:
    """Show the nodes that differ between two models."""
    from graphlab.core.tables import records
    from graphlab.reporting import spreadsheets

    if output is not None:
        require_ending(output, *spreadsheets.ENDINGS)
    changes = gl.diff(gl.load(before), gl.load(after))
    if output is not None:
        spreadsheets.write_table(changes, output)
    if as_json:
        say(json.dumps(records(changes), indent=1))
        return
    counts = [f"{count:,} {change}" for change, count in changes["change"].value_counts().items()]
    say(", ".join(counts) or "No differences.")
    say_table(changes)


@main.command()
@click.argument("paths", nargs=-1, required=True, type=PATH)
@click.option("--passes", multiple=True, metavar="PIPELINE", help="A pipeline. Repeatable.")
@click.option("--orders", multiple=True, metavar="PASSES", help="Every order of these passes.")
@click.option("--ablate", multiple=True, metavar="PASS", help="The pass with each guard off.")
@plugins
@shapes
@benchmark
@output("The table to write: .csv or .parquet.", required=False)
@click.option("--report", "page", type=PATH, help="The .html report to write.")
@click.option("--workers", type=COUNT, metavar="N", help="Processes. The default is one a core.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster instead.")
def sweep(
    paths: Sequence[Path],
    passes: Sequence[str],
    orders: Sequence[str],
    ablate: Sequence[str],
    shapes: Shapes | None,
    benchmark: bool,
    output: Path | None,
    page: Path | None,
    workers: int | None,
    scheduler: str | None,
) -> None:
    """Run every pipeline on every model.

    Folders are searched for models, and the default pipeline is cleanup. With -o, an interrupted
    sweep resumes when the same command is run again.
    """
    from graphlab.reporting import spreadsheets

    pipelines: dict[str, Any] = {text: text for text in passes}
    for found in (*map(gl.every_order, orders), *map(gl.every_ablation, ablate)):
        pipelines |= found
    if page is not None:
        require_ending(page, ".html", ".htm")
    journal = None
    if output is not None:
        require_ending(output, *spreadsheets.ENDINGS)
        journal = output.with_name(f"{output.name}.journal")
    table = gl.sweep(
        paths,
        pipelines or "cleanup",
        workers=workers,
        client=scheduler,
        journal=journal,
        shapes=shapes,
        benchmark=benchmark,
    )
    if output is None:
        is_whole = (table["flops_share"] == 1) & (table["counted_once"] == 0)
        flops = table[["flops_before", "flops_after"]].where(is_whole.fillna(False), axis="index")
        counts = table[["model", "pipeline", "status", "nodes_before", "nodes_after"]]
        say_table(counts.join(flops).join(table["speed"]))
    else:
        spreadsheets.write_table(table, output)
    if page is not None:
        gl.report(table, page)
    if journal is not None:
        journal.unlink(missing_ok=True)
    say_failures(table)
    sys.exit(0 if (table["status"] == "ok").any() else status.BAD_INPUT)


@main.command()
@click.argument("name", required=False)
@click.option("--markdown", is_flag=True, help="Print the whole reference.")
@plugins
def passes(name: str | None, markdown: bool) -> None:
    """List the passes and presets, or describe one."""
    from graphlab.cli import reference
    from graphlab.pipeline.catalog import built_in_passes, user_passes
    from graphlab.pipeline.presets import PRESETS

    known = user_passes() | built_in_passes()
    if name is None:
        say(reference.whole_reference() if markdown else reference.overview())
    elif name in known:
        say(reference.section(known[name]))
    elif name in PRESETS:
        say(PRESETS[name].summary)
    else:
        raise gl.UsageError(f"There is no pass {name!r}.{did_you_mean(name, [*known, *PRESETS])}")


def _finish(
    traces: list[gl.Trace],
    verdicts: list[pd.DataFrame | None],
    as_json: bool,
    written: Path | None,
    found: results.Report | None,
) -> None:
    if as_json and found is not None:
        from graphlab.reporting import results

        say(results.as_json(worded_within(found.results, as_flag)))
    else:
        for number, (trace, table) in enumerate(zip(traces, verdicts, strict=True)):
            say(trace.text(as_flag))
            if table is not None:
                say_verdicts(table)
            if found is not None:
                say(f"{found.runs[number]['headline']}.")
        say(f"Wrote {written}" if written else "Nothing was written.")
    if any(map(_differs, verdicts)):
        sys.exit(status.DIFFERENT)
    is_confirmed = all(table is None or (table["verdict"] == "equal").all() for table in verdicts)
    sys.exit(0 if is_confirmed else status.UNCONFIRMED)


def _differs(verdicts: pd.DataFrame | None) -> bool:
    return verdicts is not None and bool((verdicts["verdict"] == "different").any())
