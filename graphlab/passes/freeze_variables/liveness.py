"""What still runs once the variables have their values, and which of them it writes."""

import numpy as np

from graphlab.core.columns import Mask
from graphlab.core.editing.edit import Edit
from graphlab.core.model import Model
from graphlab.core.roots import ITERATORS
from graphlab.core.traits import Trait
from graphlab.core.variables import Variables
from graphlab.core.walks import fan_in, reach
from graphlab.passes.freeze_variables.variable_uses import Uses, VariableUses
from graphlab.passes.inline_functions import InlineFunctions


def inline_calls_with(model: Model, variables: Mask) -> Edit:
    """Open the calls that the fetches need, and that are handed one of these variables."""
    graph, edges = model.graph, model.graph.edges
    handed_on = edges[graph.has(Trait.IDENTITY)[edges.dst] & edges.data]
    handles = reach(variables, handed_on.src, handed_on.dst)
    calls = graph.has(Trait.CALL) & graph.consumers(handles[edges.src] & edges.data)
    return InlineFunctions().inline(model, calls & fan_in(graph, model.in_role("fetch")))


def init_ops(model: Model) -> Mask:
    roots = model.root_table
    return model.graph.mask(roots["id"][(roots["role"] == "init") & ~roots["sets_variable"]])


def live_nodes(model: Model, stored: Variables) -> Mask:
    """Select what still runs once the stored variables have their values."""
    graph, roots = model.graph, model.root_table
    starts = graph.mask(roots["id"][roots["source"] == ITERATORS])
    live = fan_in(graph, model.in_role("fetch", "queue") | init_ops(model) | starts)
    edges = graph.edges
    initializes = edges[graph.mask(roots["id"][roots["sets_variable"]])[edges.dst]]
    initializes = initializes[initializes.dst_port == 0]
    while True:  # A variable that has no value still needs its initializer, and all that it reads.
        unset = [
            variable
            for variable in np.flatnonzero(live & graph.has(Trait.VARIABLE)).tolist()
            if not has_value(stored, variable)
        ]
        needed = graph.mask(initializes.dst[graph.mask(unset)[initializes.src]])
        if not (needed & ~live).any():
            return live
        live |= fan_in(graph, needed)


def is_written(stored: Variables, tracer: VariableUses, variable: int, uses: Uses) -> bool:
    """Tell whether a write to the variable makes a difference to anything."""
    if not uses.writers:
        return False
    arriving = stored.type(variable)
    writes = [use for use in uses.ports if use.node in uses.writers]
    if any(stored.by_value(node, {port: arriving}) is None for node, port in writes):
        return True
    if uses.writers == [stored.constant_initializer(variable)]:
        return False
    return not stored.is_seed(variable) or tracer.is_observed(variable, uses)


def has_value(stored: Variables, variable: int) -> bool:
    return stored.is_stored(variable) or stored.constant_initializer(variable) is not None
