"""The figures of a step, how each is written and compared, and how names are quoted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from graphlab.support.terminal import printable
from graphlab.support.wording import byte_size, coverage, duration, short_count, shorten

Row: TypeAlias = Mapping[str, Any]

_MINUS = "\N{MINUS SIGN}"


@dataclass(frozen=True)
class StepFigure:
    """A key of a run's steps. None is unknown."""

    key: str
    title: str
    spell: Callable[[Any], str] = "{:,}".format
    is_always_shown: bool = False  # Others are left out where every step has none.

    def is_shown(self, steps: Sequence[Row]) -> bool:
        return self.is_always_shown or any(step[self.key] != 0 for step in steps)

    def is_shown_by_step(self, steps: Sequence[Row]) -> bool:
        return True

    def caveat(self, step: Row) -> str:
        """Say what the figure leaves out."""
        return ""

    def amount(self, step: Row) -> str:
        return "unknown" if step[self.key] is None else self.spell(step[self.key])

    def text(self, step: Row) -> str:
        caveat = self.caveat(step)
        return self.amount(step) + (f" ({caveat})" if caveat else "")

    def compares(self, *steps: Row) -> bool:
        return all(step[self.key] is not None and not self.caveat(step) for step in steps)

    def change(self, earlier: Row, later: Row) -> str:
        """Return the signed difference, or nothing where it is zero or unknown."""
        before, after = earlier[self.key], later[self.key]
        if before == after or not self.compares(earlier, later):
            return ""
        return ("+" if after > before else _MINUS) + self.spell(abs(after - before))

    def share(self, earlier: Row, later: Row) -> str:
        """Return the difference as a share of the earlier value."""
        change, before = self.change(earlier, later), earlier[self.key]
        if not (change and before):
            return change and "from none"
        share = 100 * abs(later[self.key] - before) / before
        if share < 0.05 or 99.95 < share < 100:  # Neither none nor all.
            return "≈ 0%" if share < 1 else f"≈ {change[0]}100%"
        return f"{change[0]}{share:,.{int(share < 1 or 99 < share < 100)}f}%"


@dataclass(frozen=True)
class _Estimate(StepFigure):
    """A sum over the nodes whose shapes and formulas are known."""

    share_key: str = ""

    def is_shown(self, steps: Sequence[Row]) -> bool:
        return any(step[self.key] for step in steps)

    def is_shown_by_step(self, steps: Sequence[Row]) -> bool:
        return self.compares(*steps)

    def caveat(self, step: Row) -> str:
        if step[self.key] is None:
            return ""
        caveats = [f"{coverage(step[self.share_key])} known"] if step[self.share_key] < 1 else []
        if self.key == "flops" and step["counted_once"]:
            caveats.append("loops and branches once")
        return ", ".join(caveats)


class _Latency(StepFigure):
    """Two times differ only where the benchmark says so. They have a section of their own."""

    def is_shown(self, steps: Sequence[Row]) -> bool:
        return any(step[self.key] for step in steps)

    def is_shown_by_step(self, steps: Sequence[Row]) -> bool:
        return False

    def share(self, earlier: Row, later: Row) -> str:
        speed = later["speed"] or ""
        return time_change(later["latency_ratio"]) if speed in ("faster", "slower") else speed


COUNTS = (
    StepFigure("nodes", "Nodes", is_always_shown=True),
    StepFigure("data_edges", "Data edges"),
    StepFigure("control_edges", "Control edges"),
    StepFigure("cross_device_edges", "Crossing edges"),
    StepFigure("transfers", "Send/Recv pairs"),
    StepFigure("weight_bytes", "Constants and weights", byte_size),
)
FLOPS = _Estimate("flops", "FLOPs", short_count, share_key="flops_share")
PEAK = _Estimate("peak_bytes", "Peak activations", byte_size, share_key="peak_share")
LATENCY = _Latency("latency", "Measured time", duration)

# The opening table, the table of steps and the Markdown summary all have these, in this order.
FIGURES = (*COUNTS, FLOPS, PEAK, LATENCY)


def figures_of(runs: Sequence[Row]) -> list[StepFigure]:
    steps = [step for run in runs for step in run["steps"]]
    return [figure for figure in FIGURES if figure.is_shown(steps)]


def time_change(ratio: float) -> str:
    return f"{ratio - 1:+,.0%}".replace("-", _MINUS) if abs(ratio - 1) > 0.005 else "0%"


def code(name: str, most: int = 120) -> str:
    """Quote a name so that nothing in it can end the quotation, or the line."""
    line = " ".join(shorten(name, most).replace("`", "'").split())
    return f"`{printable(line) or ' '}`"


def joined(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
