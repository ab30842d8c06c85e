"""What a report leads with: a run's outcome in a few words."""

from graphlab.reporting.figures import Row
from graphlab.reporting.speed import gain, hot_spot, left_out
from graphlab.reporting.verdicts import Verdicts
from graphlab.support.wording import percent


def is_safe(run: Row) -> bool:
    return all(step["safe"] for step in run["steps"])


def differs(run: Row) -> bool:
    return outputs(run) == "differ"


def outputs(run: Row) -> str:
    return Verdicts.of_run(run).outputs


def tone(run: Row) -> str:
    """How far the result can be trusted, as a class of the page's style."""
    if differs(run):
        return "bad"
    if not is_safe(run) or outputs(run) == "not confirmed":
        return "doubtful"
    return "good" if outputs(run) == "equal" else "neutral"


def headline(run: Row) -> str:
    """Such as "41% fewer nodes, the same speed, outputs equal; `MatMul` is 84% of the time"."""
    text = ", ".join(filter(None, (clause(run) for clause in _CLAUSES)))
    return "; ".join(filter(None, [text[0].upper() + text[1:], left_out(run) or hot_spot(run)]))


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


def _gain(run: Row) -> str:
    return "" if _size(run) == "nothing changed" else gain(run)


def _trust(run: Row) -> str:
    is_moot = outputs(run) == "not checked" and _size(run) == "nothing changed"
    return "" if is_moot else f"outputs {outputs(run)}"


def _risk(run: Row) -> str:
    return "" if is_safe(run) else "unsafe options"


_CLAUSES = (_size, _gain, _trust, _risk)
