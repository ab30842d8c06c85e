"""What the commands print. A terminal shows all of it, and obeys none."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING

import click

from graphlab.support.notes import Option, as_argument, worded
from graphlab.support.progress import clear_progress
from graphlab.support.terminal import printable, printable_line
from graphlab.support.wording import counted, shorten

if TYPE_CHECKING:
    import pandas as pd

    from graphlab.costing.costs import Overview

CHECK_TITLE = "### graphlab check"
_ROWS_SHOWN, _ERRORS_SHOWN = 40, 10
_WIDEST_CELL = 70


def for_terminal(remark: object) -> str:
    """Word a note or an error so that it names flags where Python names arguments."""
    return worded(remark, as_flag)


def as_flag(option: Option) -> str:
    """An option that the command has no flag for is a pass's, and stays as in pipeline text."""
    if option.name == "non_differentiable_rewrites":
        return "--keep-gradients"
    context = click.get_current_context(silent=True)
    flags = {param.name: param.opts[-1] for param in context.command.params} if context else {}
    if (flag := flags.get(option.name)) is None:
        return as_argument(option)
    if isinstance(option.value, Mapping):
        from graphlab.workloads.workload import spell_sizes

        pairs = (f"{name}={spell_sizes(sizes)}" for name, sizes in option.value.items())
        return " ".join(f"{flag} {shlex.quote(pair)}" for pair in pairs)
    return flag if option.value is None or option.value is True else f"{flag} {option.value}"


def with_worded_details(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(detail=table["detail"].map(for_terminal, na_action="ignore"))


def say(text: object, *, to_errors: bool = False) -> None:
    clear_progress()
    click.echo(printable(for_terminal(text)), err=to_errors)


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
    from graphlab.reporting.performance import leaders

    texts = costs.totals.texts()
    lines = [f"FLOPs: {texts['FLOPs']}", f"peak activations: {texts['peak memory']}"]
    if by_op := costs.flops_by_op:
        lines.insert(1, f"most FLOPs: {leaders(by_op).replace('`', '')}")
    return list(map(printable_line, lines + [f"  {for_terminal(n)}" for n in costs.totals.notes]))


def say_verdicts(verdicts: pd.DataFrame) -> None:
    from graphlab.core.tables import records
    from graphlab.reporting.findings import Verdicts

    say(Verdicts(records(verdicts), ()).sentence)
    doubts = verdicts[verdicts["verdict"] != "equal"]
    for row in records((doubts if len(doubts) else verdicts.tail(1)).drop_duplicates("detail")):
        say(f"  Step {row['step']}, {row['verdict']}: {printable_line(row['detail'])}")


def say_failures(sweep: pd.DataFrame) -> None:
    failed = sweep[sweep["status"] != "ok"]
    say(f"{counted(len(sweep), 'run')}, {len(failed):,} failed.")
    causes = failed.drop_duplicates(["model", "error"])
    for row in causes.head(_ERRORS_SHOWN).to_dict("records"):
        subject = "" if row["model"] in row["error"] else f"{row['model']}: "
        say(f"  {printable_line(subject + row['error'])}")
    if len(causes) > _ERRORS_SHOWN:
        say(f"  and {len(causes) - _ERRORS_SHOWN:,} more.")


def _column(title: str, values: pd.Series) -> list[str]:
    is_number = values.dtype.kind in "iu"
    texts = [
        "" if is_gap else f"{value:,}" if is_number else printable_line(str(value))
        for value, is_gap in zip(values, values.isna(), strict=True)
    ]
    cells = [title, *(shorten(text, _WIDEST_CELL) for text in texts)]
    width = max(map(len, cells))
    return [cell.rjust(width) if is_number else cell.ljust(width) for cell in cells]
