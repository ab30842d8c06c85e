"""`graphlab check`: whether a changed model still computes the same, and what it costs."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import graphlab as gl
from graphlab.cli import status
from graphlab.cli.printing import CHECK_TITLE, say
from graphlab.cli.requests import Loader, Timer, Verifier, check_shapes
from graphlab.core.tables import records
from graphlab.costing.costs import overview, sizes_for
from graphlab.reporting.figures import FLOPS, LATENCY, PEAK, Row, code, time_change
from graphlab.reporting.performance import interval, speed_words
from graphlab.support.files import require_ending, write_atomically
from graphlab.support.wording import byte_size

_HEADLINES = {
    "equal": "The outputs are equal, on the inputs that were tried.",
    "different": "The outputs are different.",
    "inconclusive": "Nothing was confirmed: the comparison is inconclusive.",
    "not_run": "Nothing was confirmed: the models were not run.",
}
_LONGEST_DETAIL = 2000


class LimitedFigure(NamedTuple):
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


class Speed(NamedTuple):
    """The two rows of a benchmark."""

    base: Row
    new: Row
    limit: float | None  # In percent.

    @property
    def is_past_limit(self) -> bool:
        """Noise must not fail a check, so all of the interval has to be past it."""
        if self.limit is None or self.new["change"] != "slower":
            return False
        return bool(self.new["ratio_low"] > 1 + self.limit / 100)

    @property
    def is_confirmed(self) -> bool:
        """Tell whether the limit was kept, as far as the runs can tell."""
        from graphlab.measuring.latency import MARGIN

        if self.limit is None:
            return True
        ratio = self.new["ratio"]
        return ratio is not None and ratio <= 1 + max(self.limit / 100, MARGIN)

    def remarks(self) -> Iterator[str]:
        if self.is_past_limit:
            yield f"**It slowed down past the limit of {self.limit:g}%.**"
        elif not self.is_confirmed:
            why = "The models were not timed" if self.new["ratio"] is None else "The times vary"
            yield f"**{why}, so the limit of {self.limit:g}% on slowdown is not confirmed.**"
        if self.new["ratio"] is not None:
            yield f"Measured: {speed_words(self.new)}, with a 95% interval of {interval(self.new)}."
        for title, row in (("Base", self.base), ("New", self.new)):
            if row["detail"]:
                yield f"{title}: {code(row['detail'], _LONGEST_DETAIL)}"

    def cells(self) -> list[str]:
        times = [LATENCY.text({"latency": row["seconds"]}) for row in (self.base, self.new)]
        change = self.new["change"] or "unknown"
        if change in ("faster", "slower"):
            change = time_change(self.new["ratio"])
        return [LATENCY.title, *times, change]


def run_check(
    base: Path,
    new: Path,
    max_growth: float | None,
    max_slowdown: float | None,
    output: Path | None,
    as_json: bool,
    options: dict[str, Any],
) -> None:
    if output is not None:
        require_ending(output, ".md")
    models = [Loader.take(options).load(path, to_run=True) for path in (base, new)]
    timer, speed, timed = Timer.take(options), None, None
    check_shapes(models[0], timer.shapes)
    [verdict] = records(Verifier.take(options).verify(*models))
    figures = _figures(*models, limit=max_growth)
    if timer.is_asked or max_slowdown is not None:
        table = timer.race({"BASE": models[0], "NEW": models[1]}, models[0])
        before, after = records(table)
        speed, timed = Speed(before, after, max_slowdown), table.attrs["inputs"] or None
    sizes = sizes_for(models[0], timer.shapes, timer.batch_size, timed)
    costs: list[Row] = [overview(model, sizes).figures for model in models]
    summary = "\n".join(_markdown(base, new, verdict, figures, costs, speed))
    if output is not None:
        write_atomically(output, [f"{summary}\n".encode(errors="backslashreplace")])
    ending = _status(verdict["verdict"], figures, speed)
    say(_json(ending, verdict, figures, costs, speed) if as_json else summary)
    sys.exit(ending)


def _figures(base: gl.Model, new: gl.Model, *, limit: float | None) -> list[LimitedFigure]:
    old, now = (
        (int(model.graph.ops.sum()), model.source.weight_bytes(model.graph))
        for model in (base, new)
    )
    return [
        LimitedFigure("nodes", "Nodes", old[0], now[0], limit),
        LimitedFigure("weight_bytes", "Weights", old[1], now[1], limit),
    ]


def _status(verdict: str, figures: list[LimitedFigure], speed: Speed | None) -> int:
    limited: list[LimitedFigure | Speed] = [*figures, *([speed] if speed else [])]
    if verdict == "different" or any(figure.is_past_limit for figure in limited):
        return status.DIFFERENT
    if speed and not speed.is_confirmed:
        return status.UNCONFIRMED
    is_measured = all(figure.is_known or figure.limit is None for figure in figures)
    return 0 if verdict == "equal" and is_measured else status.UNCONFIRMED


def _markdown(
    base: Path,
    new: Path,
    verdict: dict[str, Any],
    figures: list[LimitedFigure],
    costs: list[Row],
    speed: Speed | None,
) -> Iterator[str]:
    yield f"{CHECK_TITLE}: {code(str(base))} to {code(str(new))}\n"
    yield f"- **{_HEADLINES[verdict['verdict']]}** {code(verdict['detail'], _LONGEST_DETAIL)}"
    for figure in figures:
        if figure.is_past_limit:
            yield f"- **{figure.title} grew past the limit of {figure.limit:g}%.**"
        elif figure.limit is not None and not figure.is_known:
            yield f"- **{figure.title} are of unknown size, so their limit was not checked.**"
    yield from (f"- {remark}" for remark in (speed.remarks() if speed else ()))
    rows = [figure.cells() for figure in figures]
    for cost in (cost for cost in (FLOPS, PEAK) if cost.is_shown(costs)):
        change = cost.share(*costs) or ("none" if cost.compares(*costs) else "unknown")
        rows.append([cost.title, *map(cost.text, costs), change])
    if speed:
        rows.append(speed.cells())
    yield "\n| | Base | New | Change |\n|---|--:|--:|--:|"
    yield from (f"| {' | '.join(cells)} |" for cells in rows)


def _json(
    ending: int,
    verdict: dict[str, Any],
    figures: list[LimitedFigure],
    costs: list[Row],
    speed: Speed | None,
) -> str:
    found = {"status": ending} | {
        k: verdict[k] for k in ("verdict", "tensor", "max_error", "culprit", "detail")
    }
    for figure in figures:
        found[figure.name] = {
            "base": figure.base,
            "new": figure.new,
            "past_limit": figure.is_past_limit,
        }
    found["costs"] = dict(zip(("base", "new"), costs, strict=True))
    found["benchmark"] = speed and {
        "base": speed.base,
        "new": speed.new,
        "past_limit": speed.is_past_limit,
    }
    return json.dumps(found, indent=1)
