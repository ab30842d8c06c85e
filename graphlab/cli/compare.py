"""`graphlab compare`: the layers at which two models part."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import graphlab as gl
from graphlab.cli.options import PATH, Loader, as_json, output, read_inputs, root_options, shapes
from graphlab.cli.printing import as_flag, say, say_table
from graphlab.reporting import REPORT_ENDINGS, layers, spreadsheets
from graphlab.support.files import require_ending
from graphlab.support.notes import worded_within
from graphlab.support.terminal import printable_line


@click.command()
@click.argument("before", type=PATH)
@click.argument("after", type=PATH)
@click.option(
    "--inputs",
    multiple=True,
    type=PATH,
    metavar="FILE.npz",
    help="Run on these values, by BEFORE's input names. Repeat it for several calls.",
)
@shapes
@click.option("--timing", is_flag=True, help="Also say which modules gained or lost time.")
@root_options
@click.option("--seed", type=int, metavar="N", help="For the inputs that are made up.")
@click.option("--timeout", type=float, metavar="SECONDS", help="How long one model may run.")
@click.option("--allow-side-effects", is_flag=True, help="Run ops that write files or call Python.")
@click.option("--device", metavar="NAME", help="Where PyTorch runs, such as cuda:0.")
@output("The report to write: .html, .json or .md; or the table: .csv or .parquet.", required=False)
@as_json
def compare(
    before: Path,
    after: Path,
    inputs: Sequence[Path],
    output: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run two models on the same inputs, and show which layers add the error.

    Their formats may differ. The status is 0 however large the error is: `check` gives a verdict.
    """
    ending = output and require_ending(output, *REPORT_ENDINGS, *spreadsheets.ENDINGS)
    loader = Loader.take(options)
    chosen = {k: v for k, v in options.items() if v is not None and k not in vars(loader)}
    calls, first = [*map(read_inputs, inputs)], loader.load(before)
    table = gl.compare(first, loader.load(after), calls or None, **chosen)
    table.attrs = worded_within(table.attrs, as_flag)
    if output is not None and ending in spreadsheets.ENDINGS:
        spreadsheets.write_table(table, output)
    elif output is not None:
        gl.report(table, output, before=first)
    if as_json:
        say(layers.as_json(table))
        return
    for line in (layers.headline(table).replace("`", "'"), *table.attrs["notes"]):
        say(printable_line(line))
    if len(worst := layers.worst_layers(table)):
        errors = {key: worst[key].map(layers.error_text) for key in ("own_error", "error")}
        say("")
        say_table(worst[["name", "op"]].assign(**errors))
    if output is not None:
        say(f"Wrote {output}")
