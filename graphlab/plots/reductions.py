"""What shrank."""

import pandas as pd

from graphlab.analysis.summaries import op_counts
from graphlab.pipeline.trace import Trace
from graphlab.plots import theme
from graphlab.plots.steps import StepRows
from graphlab.support.arguments import takes, whole_number
from graphlab.support.wording import counted


@takes("Trace")
def nodes_by_step(trace: Trace) -> theme.Figure:
    """The nodes after each step that changed the model, stacked by op type."""
    rows = StepRows(trace)
    ops = [step.model.graph.op for step in rows.steps]
    return rows.stacked("Nodes by step", ops, others="other op type")


@takes("Trace")
def nodes_by_op(trace: Trace, *, most: int = 12, since: int = 0) -> theme.Figure:
    """The op types whose count changed most, from step `since` to the last step."""
    title = "Nodes by op type"
    ends = {"before": trace[since].model, "after": trace.model}
    counts = {end: op_counts(model).set_index("op")["nodes"] for end, model in ends.items()}
    table = pd.DataFrame(counts).fillna(0).astype(int)
    if table.empty:
        return theme.message(title, "The model has no nodes.")
    table["change"] = (table["after"] - table["before"]).abs()
    shown = table.sort_values(["change", "before"], ascending=False, kind="stable")
    shown = shown.head(whole_number("most", most))
    before, after = shown["before"], shown["after"]

    order = "largest change" if shown["change"].any() else "commonest"
    subtitle = f"{len(shown)} of {counted(len(table), 'type')}, {order} first."
    labels = theme.texts(shown.index, 32)
    plot = theme.rows(title, subtitle, labels, "nodes", pitch=22, legend=3)
    parts = {
        "stayed": (before.clip(upper=after), theme.BLUE),
        "went": ((before - after).clip(lower=0), theme.ORANGE),
        "came": ((after - before).clip(lower=0), theme.GREEN),
    }
    for name, (values, colour) in parts.items():
        if values.any():
            theme.add_bars(plot, name, values.tolist(), colour)
    totals = [f"{a:,}" if a == b else f"{a:,} → {b:,}" for a, b in zip(before, after, strict=True)]
    theme.add_totals(plot, before.clip(lower=after).tolist(), totals)
    return plot
