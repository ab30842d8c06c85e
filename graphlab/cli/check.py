"""`graphlab check`: whether a changed model still computes the same, and how much it grew."""

import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click

import graphlab as gl
from graphlab.cli import status
from graphlab.cli.options import (
    PATH,
    Loader,
    Verifier,
    as_json,
    output,
    root_options,
    verify_options,
)
from graphlab.cli.printing import say
from graphlab.core.tables import records
from graphlab.reporting.findings import code
from graphlab.support.files import require_ending, write_atomically
from graphlab.support.wording import byte_size

_HEADLINES = {
    "equal": "The outputs are equal, on the inputs that were tried.",
    "different": "The outputs are different.",
    "inconclusive": "Nothing was confirmed: the comparison is inconclusive.",
    "not_run": "Nothing was confirmed: the models were not run.",
}
_LONGEST_DETAIL = 2000


class Figure(NamedTuple):
    """Something that is measured on both models, and may be limited. None is unknown."""

    name: str
    title: str
    base: int | None
    new: int | None
    limit: float | None  # In percent.

    @property
    def is_known(self) -> bool:
        return self.base is not None and self.new is not None

    @property
    def is_past_limit(self) -> bool:
        if self.base is None or self.new is None or self.limit is None:
            return False
        return (self.new - self.base) * 100 > self.limit * self.base

    def cells(self) -> list[str]:
        def show(value: int | None) -> str:
            is_count = value is not None and not self.name.endswith("bytes")
            return f"{value:,}" if is_count else byte_size(value)

        change = "unknown"
        if self.base is not None and self.new is not None:
            change = "none" if self.new == self.base else "from nothing"
            if self.base and self.new != self.base:
                change = f"{(self.new - self.base) / self.base:+,.2%}"
        return [self.title, show(self.base), show(self.new), change]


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


@click.command()
@click.argument("base", type=PATH)
@click.argument("new", type=PATH)
@click.option(
    "--max-growth",
    callback=_percent,
    metavar="PERCENT",
    help="Fail if the nodes or the weights grew by more.",
)
@root_options
@verify_options
@output("Also write the summary to this .md file.", required=False)
@as_json
def check(
    base: Path,
    new: Path,
    max_growth: float | None,
    output: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Check that NEW computes what BASE does, and print a Markdown summary.

    The status is 0 if the outputs are equal, 1 if they differ or the model grew past the limit,
    2 for bad input, and 3 if nothing could be confirmed.
    """
    if output is not None:
        require_ending(output, ".md")
    models = [Loader.take(options).load(path) for path in (base, new)]
    [verdict] = records(Verifier.take(options).verify(*models))
    figures = _figures(*models, limit=max_growth)
    summary = "\n".join(_markdown(base, new, verdict, figures))
    if output is not None:
        write_atomically(output, [f"{summary}\n".encode(errors="backslashreplace")])
    ending = _status(verdict["verdict"], figures)
    say(_json(ending, verdict, figures) if as_json else summary)
    sys.exit(ending)


def _figures(base: gl.Model, new: gl.Model, *, limit: float | None) -> list[Figure]:
    old, now = (
        (int(model._graph.ops.sum()), model._source.weight_bytes(model._graph))
        for model in (base, new)
    )
    return [
        Figure("nodes", "Nodes", old[0], now[0], limit),
        Figure("weight_bytes", "Weights", old[1], now[1], limit),
    ]


def _status(verdict: str, figures: list[Figure]) -> int:
    if verdict == "different" or any(figure.is_past_limit for figure in figures):
        return status.DIFFERENT
    is_measured = all(figure.is_known or figure.limit is None for figure in figures)
    return 0 if verdict == "equal" and is_measured else status.UNCONFIRMED


def _markdown(
    base: Path, new: Path, verdict: dict[str, Any], figures: list[Figure]
) -> Iterator[str]:
    yield f"### graphlab check: {code(str(base))} to {code(str(new))}\n"
    yield f"- **{_HEADLINES[verdict['verdict']]}** {code(verdict['detail'], _LONGEST_DETAIL)}"
    for figure in figures:
        if figure.is_past_limit:
            yield f"- **{figure.title} grew past the limit of {figure.limit:g}%.**"
        elif figure.limit is not None and not figure.is_known:
            yield f"- **{figure.title} are of unknown size, so their limit was not checked.**"
    yield "\n| | Base | New | Change |\n|---|--:|--:|--:|"
    yield from (f"| {' | '.join(figure.cells())} |" for figure in figures)


def _json(ending: int, verdict: dict[str, Any], figures: list[Figure]) -> str:
    found = {"status": ending} | {
        k: verdict[k] for k in ("verdict", "tensor", "max_error", "detail")
    }
    for figure in figures:
        found[figure.name] = {
            "base": figure.base,
            "new": figure.new,
            "past_limit": figure.is_past_limit,
        }
    return json.dumps(found, indent=1)
