"""`graphlab compare` and `graphlab check`, which run two models."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import graphlab as gl
from graphlab.cli.options import (
    PATH,
    as_json,
    output,
    root_options,
    shapes,
    timing_options,
    verify_options,
)
from graphlab.cli.printing import CHECK_TITLE, as_flag, say, say_table
from graphlab.support.files import require_ending, write_atomically
from graphlab.support.notes import worded_within
from graphlab.support.terminal import printable_line

_UNFINISHED = "- **Nothing was confirmed: the check did not finish.**"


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
    from graphlab.cli.requests import Loader, read_inputs
    from graphlab.reporting import REPORT_ENDINGS, layers, spreadsheets

    ending = output and require_ending(output, *REPORT_ENDINGS, *spreadsheets.ENDINGS)
    loader = Loader.take(options)
    chosen = {k: v for k, v in options.items() if v is not None and k not in vars(loader)}
    calls, first = [*map(read_inputs, inputs)], loader.load(before, to_run=True)
    table = gl.compare(first, loader.load(after, to_run=True), calls or None, **chosen)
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


def _percent(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise click.BadParameter(f"{text!r} is not a percentage of 0 or more.")
    return number


class _Check(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """However this check ends, the verdict of an earlier one must not pass for its own."""
        finder = click.Command(None, params=[p for p in self.params if p.name == "output"])
        given = finder.make_context(
            None, list(args), resilient_parsing=True, ignore_unknown_options=True
        )
        path = given.params["output"]
        if path and not set(args) & set(ctx.help_option_names) and _is_summary(path):
            write_atomically(path, [f"{CHECK_TITLE}\n\n{_UNFINISHED}\n".encode()])
        return super().parse_args(ctx, args)


def _is_summary(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(CHECK_TITLE)) == CHECK_TITLE.encode()
    return False


@click.command(cls=_Check)
@click.argument("base", type=PATH)
@click.argument("new", type=PATH)
@click.option(
    "--max-growth",
    callback=_percent,
    metavar="PERCENT",
    help="Fail if the nodes or the weights grew by more.",
)
@click.option(
    "--max-slowdown",
    callback=_percent,
    metavar="PERCENT",
    help="Time both models, and fail if NEW is clearly slower by more.",
)
@root_options
@verify_options
@timing_options
@output("Also write the summary to this .md file.", required=False)
@as_json
def check(
    base: Path,
    new: Path,
    max_growth: float | None,
    max_slowdown: float | None,
    output: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Check that NEW computes what BASE does, and print a Markdown summary.

    The status is 0 if the outputs are equal, 1 if they differ or the model grew or slowed past a
    limit, 2 for bad input, and 3 if nothing could be confirmed.
    """
    from graphlab.cli.check import run_check

    run_check(base, new, max_growth, max_slowdown, output, as_json, options)
