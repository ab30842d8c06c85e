"""What the commands print. A terminal shows all of it, and obeys none."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import click
import pandas as pd

from graphlab.core.tables import records
from graphlab.measuring.overview import Overview
from graphlab.reporting.speed import leaders
from graphlab.reporting.verdicts import Verdicts
from graphlab.support.errors import UsageError
from graphlab.support.terminal import printable, printable_line
from graphlab.support.wording import counted, shorten

_ROWS_SHOWN, _ERRORS_SHOWN = 40, 10
_WIDEST_CELL = 70
_KEYWORD = re.compile(
    r"(?<![^ (])(inputs|fetch|feed|shapes|timeout|allow_side_effects)=(True)?(?=[ ).,]|$)"
)
_SHAPES = re.compile(r"shapes=\{(.*)\}")
_SHAPE = re.compile(r"""('[^']*'|"[^"]*"): \(([\d., ]*?),?\),?""")
_SUBJECT = re.compile(r"^(inputs|seed|batch_size|tolerance|timeout|threads)(?= (takes|names) )")


def with_flags(text: str) -> str:
    """Spell the keywords that a message names, such as `inputs=`, as the command line has them."""

    def flag(match: re.Match[str]) -> str:
        return "--shape" if match[1] == "shapes" else f"--{match[1].replace('_', '-')}"

    def shape(match: re.Match[str]) -> str:
        return f"--shape {match[1]}={match[2].replace(' ', '')}"

    text = _SHAPES.sub(lambda example: _SHAPE.sub(shape, example[1]), text)
    return _SUBJECT.sub(flag, _KEYWORD.sub(flag, text))


@contextmanager
def errors_with_flags() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(with_flags(str(error))) from error


def say(text: str, *, to_errors: bool = False) -> None:
    click.echo(printable(text), err=to_errors)


def say_table(table: pd.DataFrame) -> None:
    """Print the first rows, less the columns that are empty."""
    columns = [
        _column(str(title), values)
        for title, values in table.head(_ROWS_SHOWN).items()
        if (values.dropna().astype(str) != "").any()
    ]
    for cells in zip(*columns, strict=True):
        say("  ".join(cells).rstrip())
    if len(table) > _ROWS_SHOWN:
        say(f"and {len(table) - _ROWS_SHOWN:,} more. -o writes them all.")


def cost_lines(costs: Overview) -> list[str]:
    texts = costs.totals.texts()
    lines = [f"FLOPs: {texts['FLOPs']}", f"peak activations: {texts['peak memory']}"]
    if by_op := costs.flops_by_op:
        lines.insert(1, f"most FLOPs: {leaders(by_op).replace('`', '')}")
    return list(map(printable_line, lines + [f"  {with_flags(n)}" for n in costs.totals.notes]))


def say_verdicts(verdicts: pd.DataFrame) -> None:
    say(Verdicts(records(verdicts), ()).sentence)
    doubts = verdicts[verdicts["verdict"] != "equal"]
    for row in records((doubts if len(doubts) else verdicts.tail(1)).drop_duplicates("detail")):
        say(f"  Step {row['step']}, {row['verdict']}: {printable_line(row['detail'])}")


def say_failures(sweep: pd.DataFrame) -> None:
    failed = sweep[sweep["status"] != "ok"]
    say(f"{counted(len(sweep), 'run')}, {len(failed):,} failed.")
    causes = failed.drop_duplicates(["model", "error"])
    for row in records(causes.head(_ERRORS_SHOWN)):
        subject = "" if row["model"] in row["error"] else f"{row['model']}: "
        say(f"  {printable_line(subject + row['error'])}")
    if len(causes) > _ERRORS_SHOWN:
        say(f"  and {len(causes) - _ERRORS_SHOWN:,} more.")


def _column(title: str, values: pd.Series) -> list[str]:
    is_number = pd.api.types.is_integer_dtype(values)
    texts = [
        "" if pd.isna(value) else f"{value:,}" if is_number else printable_line(str(value))
        for value in values
    ]
    cells = [title, *(shorten(text, _WIDEST_CELL) for text in texts)]
    width = max(map(len, cells))
    return [cell.rjust(width) if is_number else cell.ljust(width) for cell in cells]
