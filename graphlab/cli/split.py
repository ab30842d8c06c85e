"""`graphlab split`: a model as pieces that run in turn."""

import json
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
    shapes,
)
from graphlab.cli.printing import as_flag, say, say_table
from graphlab.support.files import require_ending
from graphlab.support.notes import worded_within
from graphlab.support.terminal import printable_line

_STATUS = {"equal": 0, "different": status.DIFFERENT}


@click.command()
@model_options
@output("The folder to write the pieces into.")
@click.option("-n", "--pieces", "into", type=COUNT, metavar="N", help="How many pieces.")
@click.option(
    "--machine",
    metavar="TEXT",
    help="A piece for each device, as in \"{'devices': ['/gpu:0', '/gpu:1'], 'memory': 8e9}\".",
)
@click.option("--at", multiple=True, metavar="MODULE", help="Start a piece here. Repeatable.")
@click.option("--supported", metavar="OPS", help="An accelerator's op types, with commas between.")
@shapes
@click.option("--profile", "seconds", is_flag=True, help="Run the model, and balance its times.")
@click.option("--verify", is_flag=True, help="Run the pieces in turn, and compare with the whole.")
@click.option("--inputs", type=PATH, metavar="FILE.npz", help="Size and verify with these values.")
@click.option("--report", "page", type=PATH, help="Also write a report: .html, .json or .md.")
@as_json
def split(
    model: Path,
    output: Path,
    into: int | None,
    machine: str | None,
    at: Sequence[str],
    supported: str | None,
    inputs: Path | None,
    page: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Cut a model into pieces that run in turn, and write all of them or none.

    If --verify finds a difference, nothing is written. If it cannot confirm the pieces, they are
    written and the status is 3.
    """
    from graphlab.cli.requests import Loader, read_inputs
    from graphlab.pipeline.text import parse_value
    from graphlab.reporting import REPORT_ENDINGS, results, write_report
    from graphlab.reporting.performance import Evidence

    if (into and machine) or not (into or machine or at or supported):
        raise click.UsageError("Give --pieces or --machine, or else --at or --supported.")
    if page is not None:
        require_ending(page, *REPORT_ENDINGS)
    devices: Any = into if machine is None else parse_value(machine)
    to_run = bool(options["verify"] or options["seconds"] or inputs)
    loaded, sizes = Loader.take(options).load(model, to_run=to_run), options["shapes"]
    values = None if inputs is None else read_inputs(inputs)
    pieces = gl.split(
        loaded,
        devices,
        sizes,
        seconds=gl.profile(loaded, values, shapes=sizes) if options["seconds"] else None,
        inputs=values,
        at=at or None,
        supported=None if supported is None else supported.replace(",", " ").split(),
    )
    check = pieces.verify().iloc[0] if options["verify"] or inputs else None
    code = 0 if check is None else _STATUS.get(check["verdict"], status.UNCONFIRMED)
    files, needs = ([], "") if code == status.DIFFERENT else pieces.write(output)
    if needs:
        say(needs, to_errors=True)
    if page is not None:
        found = results.collect(results.named(gl.run(loaded, [])), [Evidence()], shapes=sizes)
        found = results.with_pieces(found, pieces)
        write_report(found._replace(results=worded_within(found.results, as_flag)), page)

    if as_json:
        printed = worded_within(pieces.figures(), as_flag) | {"files": list(map(str, files))}
        say(json.dumps(printed, indent=1))
    else:
        say(pieces.headline)
        say_table(pieces.readable_table().reset_index())
        for note in pieces.notes:
            say(f"  {printable_line(worded_within(note, as_flag))}")
        if check is not None:
            say(f"{check['verdict']}: {printable_line(worded_within(check['detail'], as_flag))}")
        say("\n".join(f"Wrote {file}" for file in files) or "Nothing was written.")
    sys.exit(code)
