"""What shrank: by step, by op type, and by name scope as a treemap."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphlab.analysis.summaries import op_counts
from graphlab.core.columns import Mask
from graphlab.core.graph import MAIN
from graphlab.core.model import Model
from graphlab.core.provenance import paths_in_modules
from graphlab.core.tables import names_or_blank
from graphlab.pipeline.trace import Trace
from graphlab.plots import theme
from graphlab.plots.theme import StepRows
from graphlab.support.arguments import takes, whole_number
from graphlab.support.wording import counted, shared_scope, shorten_apart, without_tracing_prefix

_DEPTH = 5
_SMALLEST_SHARE = 1 / 200  # Bounds the tiles of a level, whatever the size of the graph.
_CROWD = 20  # With more tiles at the top, their insides wait for a zoom, and labels get the room.
_LEAST = 0.001  # Even one removed node tints its scope.
_TOTALS = {"nodes": ("nodes", "sum"), "gone": ("gone", "sum"), "example": ("example", "first")}
_SHADES = [  # They are translucent, so that the page's own colour shows through, light or dark.
    [0, "rgba(86, 150, 200, 0.16)"],
    [_LEAST, "rgba(230, 159, 0, 0.16)"],
    [1, "rgba(230, 140, 0, 0.8)"],
]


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


@takes("Trace")
def name_scopes(trace: Trace, *, since: int = 0) -> theme.Figure:
    """Modules and functions by size, shaded by the share that went after step `since`."""
    title, graph = "Name scopes", trace[since].model.graph
    if not graph.ops.any():
        return theme.message(title, "The model has no nodes.")
    gone = graph.ops & ~trace.model.graph.alive[: graph.size]
    tiles = _tiles(trace[since].model, gone)
    is_crowded = (tiles["parent"] == "0").sum() > _CROWD
    first, last = trace[since].index + 1, len(trace) - 1
    steps = f"step {last}" if first == last else f"steps {first} to {last}"
    shading = f" Orange marks where {steps} removed nodes, deeper for a larger share." * (
        first <= last
    )
    plot = theme.figure(title, f"Area is nodes.{shading}", height=420)
    plot.add_treemap(
        ids=tiles["id"].tolist(),
        parents=tiles["parent"].tolist(),
        labels=_labels(tiles, is_crowded),
        values=tiles["nodes"].tolist(),
        customdata=[f"node:{node}" for node in tiles["example"]],
        hovertext=[
            f"{theme.text(path)}<br>{counted(nodes, 'node')}, {removed:,} removed"
            for path, nodes, removed in zip(
                tiles["path"], tiles["nodes"], tiles["gone"], strict=True
            )
        ],
        hoverinfo="text",
        branchvalues="total",
        maxdepth=2 if is_crowded else 3,
        marker={
            "colors": (tiles["gone"] / tiles["nodes"])
            .clip(lower=_LEAST * (tiles["gone"] > 0))
            .tolist(),
            "colorscale": _SHADES,
            "cmin": 0,
            "cmax": 1,
            "line": {"color": "rgba(128, 128, 128, 0.45)", "width": 1},
            "pad": {"t": 20, "l": 3, "r": 3, "b": 3},
        },
        textfont_color=theme.INK,
    )
    # The margin leaves room under the subtitle for the bar that leads out of a zoom.
    return plot.update_layout(uniformtext={"minsize": 8, "mode": "hide"}, margin_t=88)


def _labels(tiles: pd.DataFrame, is_crowded: bool) -> list[str]:
    """Fit labels to the likely size of their tiles: plotly hides those that overflow."""
    sides = np.sqrt(tiles["nodes"] / tiles["nodes"].max())
    widths = (64 * sides).clip(8, 36).astype(int)
    above_leaves = [""] if is_crowded else ["", "0"]
    is_heading = tiles["id"].isin(tiles["parent"]) & tiles["parent"].isin(above_leaves)
    room = widths * (36 * sides).clip(3, 6).astype(int).mask(is_heading, 1)
    names = tiles["label"].map(without_tracing_prefix)
    apart: dict[tuple[str, int], dict[str, str]] = {}
    labels = []
    for name, parent, most in zip(names, tiles["parent"], room, strict=True):
        if (parent, most) not in apart:
            siblings = names[tiles["parent"] == parent].tolist()
            apart[parent, most] = dict(zip(siblings, shorten_apart(siblings, most), strict=True))
        labels.append(apart[parent, most][name])
    return [
        "<br>".join(map(theme.text, _lines(label, width)))
        for label, width in zip(labels, widths, strict=True)
    ]


def _lines(label: str, width: int) -> list[str]:
    """Break a label after underscores where it can be, and else where the line is full."""
    return re.findall(rf".{{1,{width}}}(?:(?<=_)|$)|.{{1,{width}}}", label)


def _tiles(model: Model, gone: Mask) -> pd.DataFrame:
    """Return one row a tile, parents first. Small scopes share one tile under their parent."""
    nodes = np.flatnonzero(model.graph.ops)
    nodes = nodes[np.argsort(~gone[nodes], kind="stable")]  # A tile's example is a removed node.
    paths = _paths(model, nodes)
    # A scope that holds everything would fill the levels in view with one tile.
    shared = shared_scope(pc.min_max(paths).as_py().values())
    parts = pc.split_pattern(pc.utf8_slice_codeunits(paths, len(shared)), "/", max_splits=_DEPTH)
    starts, lengths = np.asarray(parts.offsets)[:-1], np.asarray(pc.list_value_length(parts))
    table = pd.DataFrame({"example": nodes, "nodes": 1, "gone": gone[nodes], "parent": 0})
    least = _SMALLEST_SHARE * len(nodes)
    whole = {"parent": "", "label": shared or "all", "path": shared or "all", "example": nodes[0]}
    tiles: list[dict[str, Any]] = [whole | {"nodes": len(nodes), "gone": gone.sum()}]

    for depth in range(_DEPTH):
        table = table[lengths[table.index] > depth]
        table["label"] = pd.array(parts.values.take(starts[table.index] + depth), "str")
        groups = table.groupby(["parent", "label"], sort=False)
        scopes = groups.agg(**_TOTALS).reset_index()
        scopes["label"] = _numbered_together(scopes, least)
        pools = scopes.groupby(["parent", "label"], sort=False)
        scopes = pools.agg(**_TOTALS).reset_index()
        is_large = (scopes["nodes"] >= least).to_numpy()
        tile_of_group = np.where(is_large, len(tiles) + is_large.cumsum() - 1, -1)
        rest = scopes[~is_large & scopes["parent"].isin(scopes["parent"][is_large | (depth == 0)])]
        others = rest.groupby("parent").agg(
            label=("label", lambda labels: f"{len(labels):,} more"), **_TOTALS
        )
        for tile in pd.concat([scopes[is_large], others.reset_index()]).to_dict("records"):
            above = f"{tiles[tile['parent']]['path']}/" if depth else shared
            tiles.append({**tile, "path": above + tile["label"]})  # type: ignore[dict-item]
        table["parent"] = tile_of_group[pools.ngroup()][groups.ngroup()]
        table = table[table["parent"] >= 0]
    return pd.DataFrame(tiles).rename_axis("id").reset_index().astype({"id": str, "parent": str})


def _numbered_together(scopes: pd.DataFrame, least: float) -> pd.Series:
    """Label `cell_1`, `cell_2` and so on as `cell_*`, where only together they get a tile."""
    labels = scopes["label"]
    starred = labels.str.replace(r"[0-9]+(\(\))?$", r"*\1", regex=True)  # Functions end in ().
    pooled = labels.mask(scopes["nodes"] < least, starred)
    sizes = scopes["nodes"].groupby([scopes["parent"], pooled]).transform("sum")
    return pooled.where(sizes >= least, labels)


def _paths(model: Model, nodes: np.ndarray) -> Any:
    """Return the names in their modules, with a body's nodes under their function."""
    graph, nothing = model.graph, pa.scalar("", pa.large_string())
    names = paths_in_modules(graph.name, model.provenance.scope).take(nodes)
    if (graph.scope[nodes] == MAIN).all():
        return names
    functions = pc.replace_substring(names_or_blank(graph, graph.scope[nodes]), "/", ".")
    inside = pc.binary_join_element_wise(functions, pa.scalar("()/", nothing.type), names, nothing)
    return pc.if_else(graph.scope[nodes] == MAIN, names, inside)
