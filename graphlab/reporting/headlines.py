"""What a report leads with: the figures of a step, and a run's outcome in a few words."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from graphlab.support.wording import byte_size, percent

Row: TypeAlias = Mapping[str, Any]

_MINUS = "\N{MINUS SIGN}"


class Figure(NamedTuple):
    """A key of a run's steps, and how it is written. None is unknown."""

    key: str
    title: str
    spell: Callable[[int], str] = "{:,}".format
    is_always_shown: bool = False  # Others are left out where every step has none.

    def text(self, step: Row) -> str:
        return "unknown" if step[self.key] is None else self.spell(step[self.key])

    def change(self, earlier: Row, later: Row) -> str:
        """Return the signed difference, or nothing where it is zero or unknown."""
        before, after = earlier[self.key], later[self.key]
        if None in (before, after) or before == after:
            return ""
        return ("+" if after > before else _MINUS) + self.spell(abs(after - before))

    def share(self, earlier: Row, later: Row) -> str:
        """Return the difference as a share of the earlier value, or itself where that was zero."""
        change, before = self.change(earlier, later), earlier[self.key]
        if not (change and before):
            return change
        share = percent(abs(later[self.key] - before), before)
        return change[0] + share if share[0].isdigit() else change


# The opening table, the table of steps and the Markdown summary all have these, in this order.
FIGURES = (
    Figure("nodes", "Nodes", is_always_shown=True),
    Figure("data_edges", "Data edges"),
    Figure("control_edges", "Control edges"),
    Figure("cross_device_edges", "Crossing edges"),
    Figure("transfers", "Send/Recv pairs"),
    Figure("weight_bytes", "Constants and weights", byte_size),
)


def figures_of(runs: Sequence[Row]) -> list[Figure]:
    steps = [step for run in runs for step in run["steps"]]
    return [
        figure
        for figure in FIGURES
        if figure.is_always_shown or any(step[figure.key] != 0 for step in steps)
    ]


def is_safe(run: Row) -> bool:
    return all(step["safe"] for step in run["steps"])


def differs(run: Row) -> bool:
    return outputs(run) == "differ"


def outputs(run: Row) -> str:
    """Complete "outputs ...": differ, equal, not confirmed or not checked."""
    verdicts = {row["verdict"] for row in run["verification"] or ()}
    if "different" in verdicts:
        return "differ"
    if not verdicts:
        return "not checked"
    return "equal" if verdicts == {"equal"} else "not confirmed"


def tone(run: Row) -> str:
    """How far the result can be trusted, as a class of the page's style."""
    if differs(run):
        return "bad"
    if not is_safe(run) or outputs(run) == "not confirmed":
        return "doubtful"
    return "good" if outputs(run) == "equal" else "neutral"


def headline(run: Row) -> str:
    """Such as "41% fewer nodes, outputs equal"."""
    text = ", ".join(filter(None, (clause(run) for clause in _CLAUSES)))
    return text[0].upper() + text[1:]


def node_change(before: int, after: int) -> str:
    if before == after:
        return "the same number of nodes"
    if not before:
        return "more nodes"
    return f"{percent(abs(after - before), before)} {'fewer' if after < before else 'more'} nodes"


def _size(run: Row) -> str:
    if not any(step["status"] == "changed" for step in run["steps"]):
        return "nothing changed"
    return node_change(run["steps"][0]["nodes"], run["steps"][-1]["nodes"])


def _trust(run: Row) -> str:
    is_moot = outputs(run) == "not checked" and _size(run) == "nothing changed"
    return "" if is_moot else f"outputs {outputs(run)}"


def _risk(run: Row) -> str:
    return "" if is_safe(run) else "unsafe options"


_CLAUSES = (_size, _trust, _risk)
