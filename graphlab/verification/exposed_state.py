"""Closing the loop that `expose_state` leaves to callers, so that state is judged as before."""

import numpy as np

from graphlab.core.editing.apply import apply
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.meaning.dialect import NodeSpec
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.passes.expose_state import STATE


def with_state_stored(before: Model, after: Model) -> Model:
    """Let each new input read its variable, and each new output write it."""
    graph, roots, edit = after.graph, after.root_table, Edit(after)
    ids = np.flatnonzero(graph.has(Trait.VARIABLE) & (graph.scope == MAIN))
    variables = dict(zip(graph.names_of(ids), ids.tolist(), strict=True))
    is_new = (roots["id"] >= before.graph.size) & roots["role"].isin(["feed", "fetch"])
    for name, role, node in roots[is_new][["name", "role", "id"]].drop_duplicates().to_numpy():
        stem = name.rpartition("/")[0]
        while stem not in variables and stem.endswith("_1"):  # Added to a name that was taken.
            stem = stem.removesuffix("_1")
        variable, dtype = variables[stem], after.source.output_type(graph, Tensor(node)).dtype
        if graph.node_has(variable, Trait.REF_OUTPUT):
            spec = NodeSpec("Identity" if role == "feed" else "Assign", {"T": dtype})
        else:
            op = "ReadVariableOp" if role == "feed" else "AssignVariableOp"
            spec = NodeSpec(op, {"dtype": dtype})
        values = graph.inputs(node)
        edit.replace_with([node], spec, STATE).disconnect(graph.edges.into(node))
        for port, tensor in enumerate([Tensor(variable), *values]):
            edit.connect(*tensor, node, port)
    return apply(edit.drop_roots(is_new & (roots["role"] == "feed"))).model
